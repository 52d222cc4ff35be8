import numpy as np
import pytest
from scipy import stats

import stlkit
from stlkit.engine import initial_robustness
from stlkit.errors import DataError, SpecError
from stlkit.language import ast
from stlkit.plugin import PlainContext
from stlkit.signals import Traces
from stlkit_plugins.kong import Kong, Labelled, Trends
from stlkit_plugins.kong.structures import evaluate_structures, list_structures


def learn_model(signals, labels, **options):
    return Kong(**options).learn(Traces.from_arrays(signals, labels), PlainContext())


def find_intervals_naively(values, min_count, max_count):
    traces, signals, steps = values.shape
    rows = [(trace, signal) for trace in range(traces) for signal in range(signals)]
    pairs = [(a, b) for a in rows for b in rows if a[0] < b[0] and (a[1] < b[1] or signals == 1)]
    intervals = set()
    for count in range(min_count, max_count + 1):
        for index in range(count):
            start, stop = steps * index // count, steps * (index + 1) // count
            for first, second in pairs:
                x, y = values[first][start:stop], values[second][start:stop]
                if np.corrcoef(x, y)[0, 1] ** 2 >= 0.65 and stats.ttest_ind(x, y).pvalue <= 0.05:
                    intervals.add((start, stop - 1))
    return sorted(intervals)


@pytest.mark.parametrize("signals", [1, 2])
def test_trends_match_naive_algorithm_1(signals):
    values = np.random.default_rng(signals).normal(size=(3, signals, 40)).cumsum(axis=2)
    expected = find_intervals_naively(values, 2, 7)
    assert 0 < len(expected) < 27
    assert Trends(2, 7).find_intervals(values) == expected


def test_paper_example_4_learns_always_formula():
    model = learn_model({"d1": [[1, 1, 2, 2, 2], [-1, -1, -2, -2, -2]]}, [1, -1], intervals=((2, 4),))
    assert model.candidates == (stlkit.parse("G[2 steps, 4 steps] (d1 > 0)"),)


def test_paper_example_3_instantiates_structure():
    fever = [101] * 4
    positive, negative = [[*fever, 99, 101], [*fever, 101, 99]], [[*fever, 101, 101]]
    model = learn_model({"d2": positive + negative}, [1, 1, -1], intervals=((4, 5),))
    assert model.candidates == (stlkit.parse("F[4 steps, 5 steps] (d2 < 100)"),)


def test_structure_values_match_formula_robustness():
    values = np.random.default_rng(0).normal(size=(4, 30))
    structures = list_structures(25, 3)
    table = evaluate_structures(values[None, :, 5:], structures)[0]
    for structure, column in zip(structures, table, strict=True):
        for comparison, sign in ((">", 1), ("<", -1)):
            formula = structure.build_formula(ast.Compare(comparison, ast.Name("x"), ast.Number(0)), 5)
            assert initial_robustness(formula, Traces.from_arrays({"x": values})) == pytest.approx(sign * column)


@pytest.mark.parametrize(
    "true_formula",
    [
        "G[0, 11] (x < 1.8) and F[12, 23] (y > 1.2)",
        "F[0, 5] (x > 1.5) or G[18, 23] (y > -0.8)",
        "F[0, 21] (G[0, 2] (x > 0.3))",
        "G[0, 20] (F[0, 3] (y > -0.2))",
    ],
)
def test_learns_classifier_for_each_structure(true_formula):
    x, y = np.random.default_rng(0).normal(size=(2, 600, 24))
    labels = np.where(stlkit.robustness(true_formula, {"x": x, "y": y}, at=0) > 0, "ok", "bad")
    model = learn_model({"x": x[:400], "y": y[:400]}, labels[:400])
    losses = model.losses(Traces.from_arrays({"x": x[400:], "y": y[400:]}))
    assert np.mean(np.array(model.classes)[losses.argmin(axis=1)] == labels[400:]) > 0.93


def test_model_survives_calibration_saving_and_loading(tmp_path):
    saved = (tmp_path / "ward.stl").as_posix()
    results = stlkit.run(f"""
        data ward = drug_trial(n=200)
        split ward into train 40%, cal 30%, test 30%
        learn cured = kong(intervals=trends(min=1, max=2)) on train
        score sets = conformal(cured, alpha=0.1) on cal
        evaluate sets on test
        save sets to "{saved}"
    """)
    assert results["evaluate sets on test"].accuracy == 1
    reloaded = stlkit.run(f'include "{saved}"\ndata new = drug_trial(n=50, seed=1)\nevaluate sets on new')
    assert reloaded["evaluate sets on new"].accuracy == 1


def test_labelled_joins_two_data_sets():
    moving, idle = (Traces.from_arrays({"x": np.ones((count, 5))}) for count in (2, 1))
    assert Labelled(moving, idle).load().labels == ("positive", "positive", "negative")


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (None, {}, "needs labelled"),
        (list("aaa"), {}, "has 1"),
        (list("abc"), {}, "has 3"),
        (list("aab"), {"positive": "c"}, "No trace has the label"),
        (list("aab"), {"intervals": ((2, 9),)}, "Invalid interval"),
    ],
)
def test_rejects_invalid_labels_and_intervals(labels, options, message):
    with pytest.raises(DataError, match=message):
        learn_model({"x": np.eye(3)}, labels, **options)


def test_rejects_missing_values_short_traces_and_reversed_segment_range():
    with pytest.raises(DataError, match="step 1 of trace 0"):
        learn_model({"x": [[1, np.nan], [0, 0]]}, [1, 0])
    with pytest.raises(DataError, match="has 2 steps"):
        learn_model({"x": [[0, 0, 1], [0, 0, 0]]}, [1, 0]).losses(Traces.from_arrays({"x": [0, 1]}))
    with pytest.raises(SpecError, match="greater than `max`"):
        Trends(5, 2)
