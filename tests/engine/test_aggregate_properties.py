"""Aggregates on random formulas and logs, compared with the naive evaluator and with each other's backends."""

import math
import random

import numpy as np
import pytest

import stlkit
from stlkit.engine import compute_bound
from stlkit.language import parse
from stlkit.monitoring.robustness import RobustnessStream
from stlkit.signals import Clock, Frame, Series
from tests.naive_aggregates import NaiveAggregateEvaluator

SEEDS = range(40)
NUMERIC, COUNTING = ["mean", "rms", "std", "integral", "min", "max"], ["duration", "fraction", "count"]


def make_window(rng, in_steps, is_bounded):
    lower = rng.choice([-3, -2, -1, 0, 0, 1] if in_steps else [-3, -1.5, -1, 0, 0, 0.5])
    upper = lower + rng.choice([2, 3] if in_steps else [0.5, 1, 1.5, 3])
    if not is_bounded and rng.random() < 0.3:
        lower, upper = rng.choice([(-math.inf, 0), (0, math.inf), (-math.inf, 1), (-1, math.inf)])
    unit, is_finite = " steps" * in_steps, upper - lower < math.inf
    opening = rng.choice("[[(") if is_finite and (upper - lower > 2 or not in_steps) else "["
    return f"{opening}{lower}{unit}, {upper}{unit}{rng.choice(']])') if is_finite else ']'}"


def make_aggregate(rng, depth, is_timed, is_bounded=False):
    function = rng.choice([*NUMERIC, *COUNTING, "time_since", "value_at"])
    in_steps, is_nested = not is_timed or rng.random() < 0.25, depth > 0 and rng.random() < 0.4
    value, condition = rng.choice(["x", "y", "x - y"]), rng.choice(["x > 0", "y <= 1", "x == y"])
    if is_nested:
        value = f"{rng.choice(['min', 'max'])}{make_window(rng, not is_timed, True)}(y)"
        condition = rng.choice(["rise(x > 0)", "updated(x)", make_formula(rng, depth - 1, is_timed, True)])
    if function in ("time_since", "value_at"):
        return f"time_since({condition})" if function == "time_since" else f"value_at({value}, {condition})"
    window = make_window(rng, in_steps, is_bounded or is_nested)
    return f"{function}{window}({value if function in NUMERIC else condition})"


def make_comparison(rng, depth, is_timed, is_bounded=False):
    first, second = (make_aggregate(rng, depth, is_timed, is_bounded) for _ in range(2))
    left = rng.choice([first, first, first, f"{first} - {second}", f"abs({first} - y)"])
    return f"{left} {rng.choice(['<', '<=', '>', '>=', '<', '>', '=='])} {rng.choice([0, 0.5, 1, 2, 0.75])}"


def make_formula(rng, depth, is_timed, is_bounded=False):
    if depth <= 0 or rng.random() < 0.3:
        return make_comparison(rng, depth, is_timed, is_bounded)
    left, right = (make_formula(rng, depth - 1, is_timed, is_bounded) for _ in range(2))
    window = rng.choice(["[0, 1]", "[1, 2]", "[0, 2 steps]"])
    prefix = rng.choice(["always", "eventually", "once", "historically"])
    return rng.choice(
        [f"{prefix}{window} ({left})"] * 3 + [f"({left}) and not ({right})", f"(y > 0) until[0, 2] ({left})"]
    )


def make_case(seed, make_text, depth, unknown_share=0.0):
    rng = random.Random(seed)
    is_timed, size = rng.random() < 0.8, rng.randint(4, 10)
    time = np.cumsum([0, *rng.choices([0.5, 1, 1, 2.5], k=size - 1)]) if is_timed else None
    signals = {name: np.array(rng.choices([-1.0, 0, 1, 1, 2, 3], k=size), float) for name in "xy"}
    for values in signals.values():
        values[[rng.random() < unknown_share for _ in range(size)]] = math.nan
    return parse(make_text(rng, depth, is_timed)), signals, time


def compute_truth_bounds(formula, signals, time, instants=None):
    """Return the signs of the lower and the upper bound at each row."""
    clock, time = (Clock(), np.arange(float(len(signals["x"])))) if time is None else (Clock("s"), time)
    frame = Frame(time, signals, float(time[-1]), clock)
    return np.sign([compute_bound(formula, frame, side, instants=instants) for side in ("lower", "upper")])


@pytest.mark.parametrize("seed", SEEDS)
def test_robustness_of_comparison_matches_naive_evaluator(seed):
    formula, signals, time = make_case(seed, make_comparison, 1)
    naive = NaiveAggregateEvaluator(formula, signals, time)
    cells = naive.row_cells
    naive_margins = NaiveAggregateEvaluator(formula, signals, time, atoms="margin")
    naive_margins.get_operand_bounds, naive_margins.get_bounds = naive.get_operand_bounds, naive.get_bounds
    expected = [naive_margins.compare_sides(formula, cell, naive.get_time(cell))[0] for cell in cells]
    if not naive.has_crossing:
        assert stlkit.robustness(formula, signals, time) == pytest.approx(expected, abs=1e-7), formula


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("unknown_share", [0, 0.12])
def test_truth_bounds_match_naive_evaluator(seed, unknown_share):
    formula, signals, time = make_case(seed, make_formula, 2, unknown_share)
    naive = NaiveAggregateEvaluator(formula, signals, time, unknowns=True)
    expected, actual = np.sign(naive.get_trace_bounds(formula)), compute_truth_bounds(formula, signals, time)
    is_exact = (expected[0] == expected[1]) | (not naive.has_crossing)
    assert actual[:, is_exact].tolist() == expected[:, is_exact].tolist(), formula


@pytest.mark.parametrize("seed", SEEDS)
def test_finer_resampling_keeps_truth_bounds(seed):
    formula, signals, time = make_case(seed, make_formula, 2, 0.05)
    if time is not None and not any(word in str(formula) for word in ("steps", "updated", "age")):
        fine_time = np.union1d(time, np.random.default_rng(seed).uniform(0, time[-1], 150))
        fine_signals = {name: values[time.searchsorted(fine_time, "right") - 1] for name, values in signals.items()}
        actual = compute_truth_bounds(formula, fine_signals, fine_time)[:, fine_time.searchsorted(time)]
        assert actual.tolist() == compute_truth_bounds(formula, signals, time).tolist(), formula


@pytest.mark.parametrize("seed", SEEDS)
def test_filling_unknowns_keeps_decided_truth(seed):
    formula, signals, time = make_case(seed, make_formula, 2, 0.2)
    (lower, upper), rng = compute_truth_bounds(formula, signals, time), np.random.default_rng(seed)
    for _ in range(3):
        filled = {name: np.where(np.isnan(v), rng.choice([-50, 0, 1, 50], len(v)), v) for name, v in signals.items()}
        filled_lower, filled_upper = compute_truth_bounds(formula, filled, time)
        assert (filled_lower >= lower).all(), formula
        assert (filled_upper <= upper).all(), formula


@pytest.mark.parametrize("seed", SEEDS)
def test_stream_matches_robustness_of_log(seed):
    formula, signals, time = make_case(seed, lambda *arguments: make_formula(*arguments, is_bounded=True), 2)
    time, stream = np.arange(float(len(signals["x"]))) if time is None else time, RobustnessStream(formula, None)
    names, parts = stlkit.language.ast.get_names(formula), []
    for rows in np.array_split(np.arange(len(time)), 1 + seed % len(time)):
        parts.append(stream.feed(time[rows], {name: Series(time[rows], signals[name][rows]) for name in names}))
    actual = np.concatenate([*parts, stream.close()])
    assert actual == pytest.approx(stlkit.robustness(formula, signals, time), abs=1e-7), formula


@pytest.mark.parametrize("seed", SEEDS)
def test_single_row_matches_whole_log(seed):
    formula, signals, time = make_case(seed, make_formula, 1, 0.05)
    expected = compute_truth_bounds(formula, signals, time)
    for row in (0, len(signals["x"]) - 2):
        actual = compute_truth_bounds(formula, signals, time, range(row, row + 1))
        assert actual[:, 0].tolist() == expected[:, row].tolist(), formula


@pytest.mark.parametrize("seed", SEEDS)
def test_stream_has_verdict_of_log_which_is_explained(seed):
    body, signals, time = make_case(seed, lambda *arguments: make_formula(*arguments, is_bounded=True), 1, 0.03)
    # Decimal fractions round, and some times repeat.
    time = np.cumsum(np.random.default_rng(seed).choice([0, 0.3, 0.7, 1.1, 1.1], len(signals["x"])))
    formula = f"{['always', 'always[0, 2]', 'eventually'][seed % 3]} ({body})"
    outcome, monitor = stlkit.check(formula, {"time": time, **signals}).outcomes[0], stlkit.Monitor(formula)
    for row, timestamp in enumerate(time):
        monitor.update(timestamp, {name: values[row] for name, values in signals.items()})
        assert monitor.verdict in (outcome.verdict, "inconclusive"), formula
    monitor.close()
    assert monitor.verdict == outcome.verdict, formula
    assert bool(outcome.explanation) == (outcome.verdict != "pass"), formula
    assert "nan" not in outcome.explanation, formula
