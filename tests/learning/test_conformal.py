import math
from fractions import Fraction

import numpy as np
import pytest
from crepes import ConformalClassifier

from stlkit import StlkitError
from stlkit.checking.quantile import compute_conformal_rank, compute_min_score_count, to_exact_fraction
from stlkit.plugin import PlainContext
from stlkit.results.evaluation import compute_wilson_interval, evaluate_model
from stlkit_plugins.conformal import Conformal
from tests.learning.samples import IdentityModel, make_loss_traces

MODEL = IdentityModel(("a", "b", "c"))


def calibrate_model(losses, labels, model=MODEL, **options):
    context = PlainContext()
    return Conformal(model, **options).calibrate(make_loss_traces(losses, labels), context), context.blocks


def test_conformal_rank_is_exact():
    assert math.ceil(150 * (1 - 0.18)) == 124
    assert compute_conformal_rank(149, 1 - to_exact_fraction(0.18)) == 123
    assert [compute_min_score_count(Fraction(level)) for level in ("0.9", "0.95", "0.82", "0.5")] == [9, 19, 5, 1]


@pytest.mark.parametrize("method", ["classwise", "pooled"])
@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.18, 0.5])
def test_sets_match_crepes(alpha, method):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [149, 30, 8])
    losses, new = (np.maximum(rng.normal(size=(n, 3)), 0).round(2) for n in (len(labels), 2000))
    sets = calibrate_model(losses, np.array(MODEL.classes)[labels], alpha=alpha, method=method)[0].sets(
        make_loss_traces(new)
    )
    bins = labels * (method == "classwise")
    oracle = ConformalClassifier().fit(losses[np.arange(len(labels)), labels], bins=bins)
    for index in range(3):
        test_bins = np.full(len(new), index * (method == "classwise"))
        expected = oracle.predict_p(new, test_bins, smoothing=False)[:, index] > alpha
        np.testing.assert_array_equal(sets[:, index], expected)


def estimate_coverage(class_size, spreads, **options):
    """Return each class's mean coverage over many calibrations, with scores uniform on [0, spread]."""
    rng, model = np.random.default_rng(0), IdentityModel(tuple(f"c{n}" for n in range(len(spreads))))
    labels, coverages = np.repeat(model.classes, class_size), []
    for _ in range(40):
        sets = calibrate_model(rng.random((len(labels), len(spreads))) * spreads, labels, model, **options)[0]
        coverages.append(np.minimum(np.array(list(sets.thresholds.values())) / spreads, 1))
    return np.mean(coverages, axis=0)


def test_only_classwise_calibration_covers_high_loss_class():
    assert estimate_coverage(19, [1, 1, 5]) == pytest.approx([0.9] * 3, abs=0.025)
    assert estimate_coverage(19, [1, 1, 5], method="pooled")[2] < 0.8


def test_clustering_improves_coverage_of_small_classes():
    spreads = [1] * 15 + [10] * 5
    clustered = estimate_coverage(8, spreads, method="clustered", clusters=2)
    assert 0.88 < clustered.mean() < 0.97
    assert clustered[15:].mean() > estimate_coverage(8, spreads, method="pooled")[15:].mean() + 0.1


def test_class_with_too_few_traces_is_in_every_set():
    sets, blocks = calibrate_model(np.ones((17, 3)), ["a"] * 9 + ["b"] * 8)
    assert sets.thresholds == {"a": 1, "b": math.inf, "c": math.inf}
    assert "Every set holds b, c" in blocks[1].text
    assert "needs 9 traces per class for calibration" in blocks[1].text


def test_recalibration_wraps_the_base_model():
    first = calibrate_model(np.ones((9, 3)), ["a"] * 9)[0]
    assert calibrate_model(np.ones((9, 3)), ["a"] * 9, first)[0].model is MODEL


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["z"], {}, "no class `z`"),
        (None, {}, "no labels"),
        (["a"], {"score": "capped"}, "needs a model of codewords"),
    ],
)
def test_invalid_calibration_is_rejected(labels, options, message):
    with pytest.raises(StlkitError, match=message):
        calibrate_model(np.ones((1, 3)), labels, **options)


def test_evaluation_reports_accuracy_coverage_and_confusion():
    sets = calibrate_model(np.ones((27, 3)), list("abc") * 9)[0]
    result = evaluate_model(sets, make_loss_traces([[0, 1, 2], [3, 2, 4], [5, 0, 5], [0, 5, 5]], list("aabz")))
    data = result.to_json()
    assert (data["accuracy"], data["coverage"], data["set_size"], data["empty_sets"]) == (0.5, 0.5, 1, 1)
    assert (data["worst_class"], data["classes"]["a"]["coverage"]) == ("z", 0.5)
    assert data["confusion"] == {"a": {"a": 1, "b": 1}, "b": {"b": 1}, "z": {"a": 1}}
    assert "always wrong: z" in " ".join(str(result).split())
    assert result.get_figures()[0].categories == ["a", "b", "z"]
    assert compute_wilson_interval(9, 10) == pytest.approx((0.5958, 0.9821), abs=1e-4)
