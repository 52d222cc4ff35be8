import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import stlkit

RULE = "expect works = dose > 0 -> eventually[1, 2] (relief > 0) at least 85%"


def make_dose_signals(outcomes):
    """Return signals with a dose every fifth step, followed by relief where `outcomes` is true."""
    dose, relief = np.zeros((2, len(outcomes), 5))
    dose[:, 0], relief[:, 2] = 1, outcomes
    return {"dose": dose.ravel(), "relief": relief.ravel()}


@pytest.mark.parametrize(
    ("followed", "verdict"), [(20, "pass"), (16, "inconclusive"), (13, "inconclusive"), (12, "fail"), (0, "fail")]
)
def test_independent_occurrences_match_binomial_test(followed, verdict):
    result = stlkit.check(RULE, make_dose_signals(np.arange(20) < followed))
    frequency = result.worst.frequency
    assert (result.verdict, frequency.occurrences, frequency.followed) == (verdict, 20, followed)
    assert frequency.p_value == pytest.approx(binom.cdf(followed, 20, 0.85))


def test_failure_reports_counts_and_counterexample():
    explanation = stlkit.check(RULE, make_dose_signals([1, 0, 0, 0, 0, 0])).explanation
    assert "followed 1 of 6 occurrences (16.7%), against at least 85%" in explanation
    assert "dose rose above 0 at step 5; relief had to exceed 0" in explanation


def test_overlapping_occurrences_count_once():
    signals = {"dose": np.arange(100) < 20, "relief": np.zeros(100)}
    result = stlkit.check("expect e = dose -> F[0, 30] (relief > 0) at least 85%", signals)
    assert (result.verdict, result.worst.frequency.independent) == ("inconclusive", 1)


def test_continuously_true_cause_can_fail():
    assert stlkit.check(RULE, {"dose": np.ones(300), "relief": np.zeros(300)}).verdict == "fail"


def test_error_rates_with_autocorrelated_outcomes():
    rng = np.random.default_rng(0)

    def sample_verdict(rate):
        relief = np.repeat(rng.random(100) < rate, 25)
        return stlkit.check("expect e = dose -> relief at least 85%", {"dose": relief | True, "relief": relief}).verdict

    assert [sample_verdict(0.85) for _ in range(200)].count("fail") <= 6
    assert [sample_verdict(0.6) for _ in range(50)].count("fail") >= 45


def test_traces_are_pooled():
    single_trace = make_dose_signals([0])
    assert stlkit.check(RULE, single_trace).verdict == "inconclusive"
    (outcome,) = stlkit.check(RULE, {name: np.tile(values, (10, 1)) for name, values in single_trace.items()})
    assert (outcome.verdict, outcome.frequency.occurrences) == ("fail", 10)


def test_no_occurrence_passes_vacuously():
    assert stlkit.check(RULE, {"dose": np.zeros(9), "relief": np.zeros(9)}).vacuous


def test_occurrences_truncated_by_end_of_log_are_not_counted():
    signals = {"dose": [0, 0, 0, 1], "relief": np.zeros(4)}
    assert stlkit.check(RULE, signals).causes[0].kind == "pending"
    assert stlkit.check(RULE, signals, allow_pending=True).verdict == "pass"


@pytest.mark.parametrize("missing_signal", ["dose", "relief"])
def test_mostly_missing_signal_is_inconclusive(missing_signal):
    signals = make_dose_signals(np.ones(20))
    signals[missing_signal][30:] = np.nan
    result = stlkit.check(RULE, signals)
    assert (result.verdict, result.causes[0].signal) == ("inconclusive", missing_signal)


def test_pass_needs_the_stated_rate():
    assert stlkit.check(RULE, make_dose_signals(np.arange(20) < 17)).verdict == "pass"
    assert stlkit.check(RULE, make_dose_signals([0, 0])).causes[0].kind == "shortfall"
    signals = {"a": np.ones(10_000), "b": np.arange(10_000) < 2000}
    result = stlkit.check("expect e = a > 0 -> eventually[0, 1s] b > 0 at least 85%", signals, time=range(10_000))
    assert (result.verdict != "pass", result.worst.frequency.observed) == (True, pytest.approx(0.2, abs=1e-3))


@pytest.mark.parametrize(("unknown_count", "verdict"), [(3, "pass"), (4, "inconclusive")])
def test_unknown_effects_must_not_matter_to_a_pass(unknown_count, verdict):
    assert (
        stlkit.check(RULE, make_dose_signals([*[1] * (20 - unknown_count), *[np.nan] * unknown_count])).verdict
        == verdict
    )


def test_no_occurrence_is_inconclusive_if_the_cause_is_missing_at_times():
    assert stlkit.check(RULE, {"dose": [0, 0, np.nan, *[0] * 9], "relief": np.zeros(12)}).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("cause", "observed"), [("a > 0", 9 / 10), ("rise(a > 0)", 1 / 2), ("updated(a) and a > 0", 1 / 4)]
)
def test_durations_are_weighted_and_instants_are_counted(cause, observed):
    signals = {"a": [0, 1, 0, 1, 1, 1, 0], "b": [0, 1, 0, 0, 0, 0, 0]}
    result = stlkit.check(f"expect e = {cause} -> b > 0 at least 85%", signals, time=[0, 1, 10, 11, 11.2, 11.4, 12])
    assert result.worst.frequency.observed == pytest.approx(observed)


def test_cause_that_is_never_followed_in_a_long_log_fails():
    assert stlkit.check(RULE, {"dose": np.ones(300), "relief": np.zeros(300)}, time=range(300)).verdict == "fail"


@given(
    st.integers(0, 2**32),
    st.sampled_from(["a > 0", "rise(a > 0)", "always[0, 0.5] (a > 0)", "a > 0 or fall(b > 0)"]),
    st.sampled_from(["b > 0", "eventually[0.25, 1.5] (b > 0)", "once[0, 0.3] (b > 0)"]),
)
def test_repeated_rows_and_a_true_conjunct_change_nothing(seed, cause, effect):
    rng = np.random.default_rng(seed)
    time = np.cumsum([0, *rng.integers(1, 30, 59)]) / 10
    values = {"a": rng.random(60) < 0.5, "b": rng.random(60) < rng.choice([0.2, 0.8, 0.95])}

    def check_rule(cause, time_axis):
        rows = np.searchsorted(time, time_axis, "right") - 1
        signals = {name: column[rows] for name, column in values.items()} | {"z": time_axis}
        holds = "".join(f"signal {name} hold forever\n" for name in signals)
        result = stlkit.check(f"{holds}expect e = {cause} -> {effect} at least 80%", signals, time=time_axis)
        return result.verdict, result.worst.frequency.observed, result.worst.frequency.p_value

    finer_time = np.union1d(time, rng.uniform(0, time[-1], 200).round(2))
    assert check_rule(f"({cause}) and z > -1", finer_time) == pytest.approx(check_rule(cause, time))
