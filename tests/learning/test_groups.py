from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from stlkit import STLClassifier, StlkitError
from stlkit.pipeline.splits import split_for_learning, split_traces
from stlkit.plugin import PlainContext
from stlkit.signals import Traces
from stlkit.signals.groups import assign_groups
from stlkit_plugins.conformal import Conformal
from tests.learning.samples import IdentityModel, make_bump_data, make_loss_traces, write_recordings

MODEL = IdentityModel(("a", "b"))


def simulate_subjects(rng, count):
    """Each subject has a loss level of its own, and subjects with low losses have more traces."""
    levels = rng.normal(size=count)
    groups = np.repeat(np.arange(count), np.where(levels > 0, 4, 30))
    losses = levels[groups, None] + rng.normal(0, 0.2, (len(groups), 2))
    return assign_groups(make_loss_traces(losses, np.resize(MODEL.classes, len(groups))), groups)


def estimate_coverage(is_grouped=True, **options):
    rng, coverages = np.random.default_rng(0), []
    new_losses = rng.normal(0, np.hypot(1, 0.2), 5000)
    for seed in range(300):
        traces = simulate_subjects(rng, 19)
        traces = traces if is_grouped else replace(traces, groups=None, group_name=None)
        thresholds = Conformal(MODEL, seed=seed, **options).calibrate(traces, PlainContext()).thresholds
        coverages.append(np.mean(new_losses <= thresholds["a"]))
    return np.mean(coverages)


def test_only_calibration_over_groups_covers_a_new_group():
    assert estimate_coverage(is_grouped=False) < 0.75
    assert 0.89 < estimate_coverage() < 0.94
    assert 0.89 < estimate_coverage(method="pooled") < 0.94
    assert estimate_coverage(per_group="sampled") == pytest.approx(0.9, abs=0.012)


@pytest.mark.parametrize("method", ["classwise", "pooled", "clustered"])
def test_too_few_groups_give_no_threshold(method):
    context, traces = PlainContext(), simulate_subjects(np.random.default_rng(0), 8)
    assert set(Conformal(MODEL, method=method).calibrate(traces, context).thresholds.values()) == {np.inf}
    assert "needs 9 groups" in context.blocks[1].text


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("is_mixed", [False, True])
def test_splits_keep_groups_apart_and_every_class_in_training(seed, is_mixed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(60, size=600)
    labels = rng.choice(["a", "b"], 600, p=[0.9, 0.1]) if is_mixed else np.where(groups < 25, "a", "b")
    traces = assign_groups(Traces.from_arrays(np.zeros((600, 1)), labels), groups)
    learning_parts = split_for_learning(traces, 0.1, True, seed)[0]
    for parts in (learning_parts, split_traces(traces, {"train": 0.5, "cal": 0.3, "test": 0.2}, seed)):
        assert sum(map(len, parts.values())) == 600
        assert sum(len(set(part.groups)) for part in parts.values()) == 60
        assert set(parts["train"].labels) == {"a", "b"}
    pairs = set(zip(learning_parts["cal"].labels, learning_parts["cal"].groups, strict=True))
    assert min(sum(label == name for label, _ in pairs) for name in "ab") >= 9


def test_learn_says_how_many_recordings_are_needed(run_cli):
    write_recordings("runs", 6)
    report = run_cli("learn runs --label state --window 20s --no-derived -o m.stl")
    assert "each class needs 19 recordings, 9 of them for calibration, and leak has 6" in report
    assert "class_sets" not in Path("m.stl").read_text()


@pytest.mark.parametrize("header", ["trace,subject", "other,subject", "trace,day"])
def test_group_column_is_no_signal(run_cli, header):
    """Without `trace`, the reader takes `subject` as the trace ID."""
    (X, y), column = make_bump_data(), header.split(",")[1]
    keys = [f"{n},{n % 20}" if "trace" in header else f"0,{n}" for n in range(60)]
    rows = [f"{keys[n]},{a},{b},{y[n]}" for n in range(60) for a, b in X[n].T]
    Path("data.csv").write_text("\n".join([f"{header},a,b,label", *rows]))
    steps = run_cli(f"learn data.csv --group {column} --no-derived --no-tighten --json")["steps"]
    assert f"a trace of a new `{column}`" in steps["test"]["guarantee"]
    assert column not in str(steps["formulas"]["formulas"])
    Path("s.stl").write_text(f'data d = table("data.csv")\nsplit d into train 50%, test 50% by {column} seed 1')
    parts = run_cli("run s.stl --json")["steps"]["split d"]["parts"]
    assert set(parts["train"]["groups"]).isdisjoint(parts["test"]["groups"])
    assert "exactly one value" in run_cli("learn data.csv --group a", 2)


def test_classifier_needs_new_groups_for_calibration(tmp_path):
    (X, y), new, groups = make_bump_data(), make_bump_data(seed=1)[0], np.arange(60) % 10
    model = STLClassifier(derived=False).fit(X, y, groups=groups)
    model.save(tmp_path / "m.stl")
    with pytest.raises(StlkitError, match="Pass `groups=`"):
        STLClassifier.load(tmp_path / "m.stl").calibrate(new, y)
    with pytest.raises(StlkitError, match=r"calibration groups \(such as `9`\)"):
        model.calibrate(new, y, groups=groups + 9)
    with pytest.raises(ValueError, match="groups have shape"):
        model.calibrate(new, y, groups=groups[:5])
    assert "a trace of a new group" in model.calibrate(new, y, groups=groups + 10).model_.guarantee
