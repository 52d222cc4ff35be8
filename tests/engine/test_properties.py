import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stlkit import engine, parse
from stlkit.engine import Instant, TimeRange, bounds
from stlkit.engine.native.instants import RANK_AFTER
from stlkit.signals import Clock, Frame, Traces
from tests import naive
from tests.engine.strategies import formulas, traces

MORE_EXAMPLES = settings(max_examples=3 * settings().max_examples)


@MORE_EXAMPLES
@given(formulas(), traces(), st.integers(0, 99))
def test_robustness_matches_naive_evaluator(formula, trace, at):
    signals, time = trace
    expected = naive.compute_robustness(formula, signals, time)
    assert engine.compute_robustness(formula, signals, time).tolist() == expected
    at %= len(expected)
    assert engine.compute_robustness(formula, signals, time, at) == expected[at]


@MORE_EXAMPLES
@given(formulas(), traces(missing=True), st.sampled_from([0, 0, 0.2]))
def test_bounds_match_kleene_verdicts_and_margins(formula, trace, end_offset):
    signals, time = trace
    axis = np.arange(float(len(signals["x"]))) if time is None else time
    end = round(axis[-1] + (0 if time is None else end_offset), 1)
    frame = Frame(axis, signals, end, Clock("steps" if time is None else "s"))
    actual = np.array([engine.compute_bound(formula, frame, side) for side in ("lower", "upper")])
    truths = naive.NaiveEvaluator(formula, signals, time, end, unknowns=True, atoms="truth").get_trace_bounds(formula)
    margins = naive.NaiveEvaluator(formula, signals, time, end, unknowns=True).get_trace_bounds(formula)
    assert np.sign(actual).tolist() == np.sign(truths).tolist()
    np.testing.assert_allclose(actual, margins, rtol=0, atol=engine.TIE_MARGIN)


@given(formulas(), st.lists(traces(), min_size=1, max_size=4), st.booleans())
def test_ragged_traces_are_evaluated_independently(formula, trace_list, is_timed):
    times = [np.arange(len(signals["x"])) / 2 if time is None else time for signals, time in trace_list]
    batch = Traces.from_arrays(
        {name: [signals[name] for signals, _ in trace_list] for name in "xyb"}, time=times if is_timed else None
    )
    expected = [
        naive.compute_robustness(formula, signals, time if is_timed else None)
        for (signals, _), time in zip(trace_list, times, strict=True)
    ]
    assert engine.trace_robustness(formula, batch).tolist() == [value for row in expected for value in row]
    assert engine.initial_robustness(formula, batch).tolist() == [row[0] for row in expected]


@given(formulas(), st.lists(traces(size=9), min_size=4, max_size=4), st.booleans())
def test_batch_matches_individual_traces(formula, trace_list, separate_times):
    times = [np.arange(9.0) if time is None else time for _, time in trace_list]
    times = times if separate_times else [times[0]] * 4
    batch = {name: np.reshape([signals[name] for signals, _ in trace_list], (2, 2, 9)) for name in "xyb"}
    time = np.reshape(times, (2, 2, 9)) if separate_times else times[0]
    expected = np.reshape(
        [naive.compute_robustness(formula, s, t) for (s, _), t in zip(trace_list, times, strict=True)], (2, 2, 9)
    )
    np.testing.assert_array_equal(engine.compute_robustness(formula, batch, time), expected, strict=True)
    np.testing.assert_array_equal(
        engine.compute_robustness(formula, batch, time, at=-2), expected[..., -2], strict=True
    )


@pytest.mark.parametrize("size", [9_000, 810_000])
@settings(max_examples=settings().max_examples // 3)
@given(formula=formulas(), data=st.data())
def test_results_are_independent_of_blocks_and_threads(size, formula, data):
    signals, time = data.draw(traces(size=size))
    all_values = engine.compute_robustness(formula, signals, time)
    for at in (0, 4095, 4096, 8192, size // 2 - 1, size // 2, size - 1):
        assert engine.compute_robustness(formula, signals, time, at) == all_values[at]


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("width", [0, 3, 7, 8, 14, 15, 16, 23, 37, 90])
def test_windows_around_the_simd_width(width, is_timed):
    """Exercises the SIMD loops, which the short traces of the other tests rarely enter."""
    rng = np.random.default_rng(width)
    size = 67 + width % 8
    signals = {"x": rng.normal(1.5, 1, size), "y": rng.normal(-1.5, 1, size)}
    gaps = rng.choice([0, 0.25, 1, 2, 30], size, p=[0.1, 0.3, 0.4, 0.18, 0.02])
    gaps[20:45] *= width % 2  # A run of repeated times.
    time = gaps.cumsum() if is_timed else None
    for lower in (0, 1, 11):
        window = f"[{lower}, {lower + width}]"
        for text in (
            f"F{window}(y > 0)",
            f"H{window}(x > 0)",
            f"x > 0 U{window} y > 0",
            f"x > 0 S{window} y > 0",
        ):
            expected = naive.compute_robustness(formula := parse(text), signals, time)
            assert engine.compute_robustness(formula, signals, time).tolist() == expected, text
            assert [engine.compute_robustness(formula, signals, time, at) for at in (0, 30, -1)] == [
                expected[at] for at in (0, 30, -1)
            ]


@MORE_EXAMPLES
@given(formulas(), traces(max_size=12, missing=True), st.sampled_from([0, 0, 0.2]), st.integers(0, 2**32))
def test_bounds_between_rows_match_naive_evaluator(formula, trace, end_offset, seed):
    signals, time = trace
    time = np.arange(float(len(signals["x"]))) if time is None else time
    frame = Frame(time, signals, round(time[-1] + end_offset, 1), Clock("s"))
    oracle = naive.NaiveEvaluator(formula, signals, time, frame.end, unknowns=True)
    instants = [
        Instant(float(oracle.get_time(cell)), rank if rank < naive.AFTER else RANK_AFTER + rank - naive.AFTER, 1e-12)
        for cell, (_, rank) in enumerate(oracle.cells)
    ]
    log_range = bounds.get_log_range(frame)
    first, stop = sorted(np.random.default_rng(seed).choice(oracle.size + 1, 2, replace=False))
    for side, name in enumerate(("lower", "upper")):
        for cells in (range(oracle.size), range(first, stop)):
            time_range = TimeRange(instants[cells.start], [*instants, log_range.stop][cells.stop])
            function = bounds.compute_bound_function(formula, frame, time_range, engine.make_unknown_policy(name))
            indices = [function.count_pieces_before(instants[cell].get_successor()) - 1 for cell in cells]
            expected = [oracle.get_bounds(formula, cell)[side] for cell in cells]
            np.testing.assert_allclose(function.values[indices], expected, rtol=0, atol=engine.TIE_MARGIN)
            assert set(indices) == set(range(len(function)))  # Rounding left no sliver between the cells.
            policy = engine.make_unknown_policy(name)
            summary = bounds.compute_bound_function(formula, frame, time_range, policy, summarizes=True)
            actual, expected = summary.summarize_signs(), function.summarize_signs()
            np.testing.assert_allclose(actual.keys[:2], expected.keys[:2], atol=1e-9)
            assert actual.values.tolist() == expected.values.tolist()
