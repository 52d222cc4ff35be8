import copy
import gc
import math
import pickle
import sys
import tracemalloc
import weakref
from datetime import datetime, timedelta
from itertools import pairwise
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import stlkit
from stlkit.checking.requirements import CompiledRequirement
from stlkit.checking.suite import Suite, make_spec
from stlkit.checking.verdicts import compute_verdict
from stlkit.engine.backends.piecewise import executor
from stlkit.errors import SpecError
from stlkit.language import ast, parse
from stlkit.monitoring import watcher
from stlkit.monitoring.verdicts import RequirementMonitor
from stlkit.monitoring.watcher import SuiteWatcher
from stlkit.signals import Clock, Log, Series
from tests.checking.factories import make_evaluator
from tests.engine.strategies import formulas, intervals, traces

pytestmark = pytest.mark.filterwarnings("ignore:This verdict is about the first instant")

DOUBLE_EXAMPLES = settings(max_examples=2 * settings().max_examples)
BOUNDED_FORMULAS = formulas(unbounded_future=False)
REQUIREMENTS = st.one_of(
    formulas(), st.builds(ast.Always, BOUNDED_FORMULAS), st.builds(ast.Always, formulas(2), intervals())
)
SPLIT_INDICES = st.lists(st.integers(0, 80), max_size=12) | st.just(range(80))


@pytest.fixture
def small_stream_buffers():
    """Shrink the buffers, so that short traces already cause compaction."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executor, "_MAX_BLOCK_SIZE", 1)
        patch.setattr(watcher, "_HISTORY_LENGTH", 2)
        yield


def make_chunks(size, split_indices):
    return [slice(*pair) for pair in pairwise([0, *sorted(min(index, size) for index in split_indices), size])]


def feed_chunk(monitor, time, signals, chunk):
    if chunk.stop - chunk.start != 1:
        return monitor.extend(time[chunk], {name: values[chunk] for name, values in signals.items()}).tolist()
    value = monitor.update(time[chunk.start], {name: values[chunk.start] for name, values in signals.items()})
    return [] if value is None else ["...", value]


def add_default_time(trace):
    signals, time = trace
    return signals, np.arange(float(len(signals["x"]))) if time is None else time


@DOUBLE_EXAMPLES
@given(formula=BOUNDED_FORMULAS, trace=traces(80), split_indices=SPLIT_INDICES)
def test_values_match_batch_for_any_chunks(small_stream_buffers, formula, trace, split_indices):
    signals, time = add_default_time(trace)
    expected = stlkit.robustness(formula, signals, time).tolist()
    extend_monitor, mixed_monitor = stlkit.Monitor(formula), stlkit.Monitor(ast.Always(formula))
    actual = []
    for chunk in make_chunks(len(time), split_indices):
        final_values = extend_monitor.extend(
            time[chunk], {name: values[chunk] for name, values in signals.items()}
        ).tolist()
        actual += final_values
        returned = feed_chunk(mixed_monitor, time, signals, chunk)
        assert returned == (["...", *final_values[-1:]] if returned[:1] == ["..."] else final_values)
    assert actual + extend_monitor.close().tolist() == expected
    assert actual + mixed_monitor.close().tolist() == expected


def compute_batch_verdict(formula, log, allow_pending=False):
    return compute_verdict(CompiledRequirement.from_formula("r", formula), make_evaluator(log, formula), allow_pending)


@pytest.mark.parametrize("chunk_size", [70, 1000, 9000])
@settings(max_examples=settings().max_examples // 4)
@given(formula=BOUNDED_FORMULAS, trace=traces(size=9000))
def test_long_stream_matches_batch(chunk_size, formula, trace):
    signals, time = add_default_time(trace)
    monitor, split_indices = stlkit.Monitor(formula), [*range(0, 9000, chunk_size), *range(4000, 4005)]
    actual = [
        monitor.extend(time[chunk], {name: signals[name][chunk] for name in "xyb"})
        for chunk in make_chunks(9000, split_indices)
    ]
    np.testing.assert_array_equal(np.concatenate([*actual, monitor.close()]), stlkit.robustness(formula, signals, time))
    assert monitor.verdict == compute_batch_verdict(formula, Log.from_arrays(signals, time))


@DOUBLE_EXAMPLES
@given(
    formula=REQUIREMENTS,
    trace=traces(80, missing=True),
    split_indices=SPLIT_INDICES,
    origin=st.sampled_from([0, 1.7e9]),
)
def test_verdict_never_changes_and_matches_batch(small_stream_buffers, formula, trace, split_indices, origin):
    signals, time = add_default_time(trace)
    try:
        monitor = stlkit.Monitor(formula)
    except SpecError:
        reject()
    verdicts = set()
    for chunk in make_chunks(len(time), split_indices):
        feed_chunk(monitor, time + origin, signals, chunk)
        verdicts.add(monitor.verdict)
    monitor.close()
    assert monitor.verdict == compute_batch_verdict(formula, Log.from_arrays(signals, time))
    assert verdicts <= {"inconclusive", monitor.verdict}


@DOUBLE_EXAMPLES
@given(
    formula=REQUIREMENTS,
    trace=traces(80, missing=True),
    split_indices=SPLIT_INDICES,
    seed=st.integers(0, 999),
    allow_pending=st.booleans(),
)
def test_verdict_matches_batch_for_late_and_stale_signals(
    small_stream_buffers, formula, trace, split_indices, seed, allow_pending
):
    signals, time = add_default_time(trace)
    rng, index = np.random.default_rng(seed), np.arange(len(time))
    sample_masks = {}
    for name in signals:
        gap = rng.integers(0, 90) + np.array([0, rng.choice([0, 30, 99])])
        sample_masks[name] = (rng.random(len(time)) < rng.choice([0.1, 0.7, 1, 1])) & ~(
            (gap[0] <= index) & (index < gap[1])
        )

    def make_log(chunk):
        series = {
            name: Series(time[chunk][mask[chunk]], signals[name][chunk][mask[chunk]])
            for name, mask in sample_masks.items()
        }
        return Log("log", series, time[chunk][-1], Clock("s"))

    try:
        monitor = RequirementMonitor(
            CompiledRequirement.from_formula("r", formula), Clock("s"), {}, allow_pending=allow_pending
        )
    except SpecError:
        reject()
    verdicts = set()
    for chunk in make_chunks(len(time), split_indices):
        if chunk.start < chunk.stop:
            monitor.feed(make_log(chunk))
            verdicts.add(monitor.verdict)
    monitor.close()
    assert monitor.verdict == compute_batch_verdict(formula, make_log(slice(None)), allow_pending)
    assert verdicts <= {"inconclusive", monitor.verdict}


@DOUBLE_EXAMPLES
@given(
    formula=st.builds(ast.Always, BOUNDED_FORMULAS, st.just(ast.UNBOUNDED) | intervals()),
    trace=traces(80, missing=True),
    split_indices=SPLIT_INDICES,
)
def test_watcher_episodes_match_batch(small_stream_buffers, formula, trace, split_indices):
    signals, time = add_default_time(trace)
    suite = Suite(make_spec([formula]))
    suite_watcher, violations = SuiteWatcher(suite), []
    for chunk in make_chunks(len(time), split_indices):
        if chunk.start < chunk.stop:
            series = {name: Series(time[chunk], values[chunk]) for name, values in signals.items()}
            violations += suite_watcher.feed(Log("log", series, time[chunk][-1], Clock("s")))
    violations += suite_watcher.close()
    [expected], [actual] = suite.check_log(Log.from_arrays(signals, time)), suite_watcher.get_result().outcomes
    assert (actual.verdict, actual.episodes) == (expected.verdict, len(expected.episodes))
    assert len(violations) == len(expected.episodes)
    # Only the first violation is reported before the start of its episode is certain.
    starts = [pytest.approx(episode.start) for episode in expected.episodes]
    assert all(violation.start in starts for violation in violations[1:])
    assert all(any(item.start <= first.start <= item.end for item in expected.episodes) for first in violations[:1])


@pytest.mark.parametrize(
    ("formula", "values", "verdicts"),
    [
        ("F(x > 0)", [-1, 2], "?+"),
        ("G(x > 0)", [1, 1, -1, 1], "??--"),
        ("G(x > 0 -> G[0,100] x > -5)", [1, 0, -9], "??-"),
        ("G(x > 0 -> F[0,2] x < 0)", [1, 0, 0, 0], "???-"),
        ("G(x > 0 -> F[0,2 steps] x < 0)", [1, 0, 0], "??-"),
        ("G[0,1](x > 0)", [1, 1, 1], "??+"),
    ],
)
def test_verdict_is_decided_at_earliest_sample(formula, values, verdicts):
    monitor, actual = stlkit.Monitor(formula), ""
    for time, value in enumerate(values):
        monitor.update(time, {"x": value})
        actual += {"pass": "+", "fail": "-", "inconclusive": "?"}[monitor.verdict]
    assert actual == verdicts


@pytest.mark.parametrize("formula", ["G(H[0,50](x > -9) and (O(x > 0) -> F[0,9] rate(x) > -99))", "x > -9 U x > 9"])
def test_memory_is_bounded(formula):
    monitor, rng, sizes = stlkit.Monitor(formula), np.random.default_rng(0), []
    tracemalloc.start()
    for start in range(0, 400_000, 20_000):
        monitor.extend(np.arange(start, start + 20_000), {"x": rng.normal(size=20_000)})
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert monitor.verdict == "inconclusive"
    assert sizes[-1] < sizes[3] + 100_000


def test_nan_affects_only_windows_that_contain_it():
    monitor = stlkit.Monitor("G(H[0,1] x > 0)")
    values = [monitor.update(time, {"x": x}) for time, x in enumerate([1, 2, math.nan, 3, 4, None])]
    monitor.close()
    np.testing.assert_array_equal(values, [1, 1, math.nan, math.nan, 3, math.nan])
    assert monitor.verdict == "inconclusive"


def test_text_datetimes_and_omitted_signals():
    monitor, start = (
        stlkit.Monitor('G(mode == "AUTO" -> speed < 5)', holds={"mode": math.inf}),
        datetime(2026, 1, 1),
    )
    samples = [{"mode": "OFF", "speed": 9}, {"speed": 3}, {"other": 1}, {"mode": "AUTO"}, {"speed": 7}]
    values = [monitor.update(start + timedelta(seconds=index), sample) for index, sample in enumerate(samples)]
    monitor.close()
    assert values == [math.inf, math.inf, None, 2, -2]
    assert monitor.verdict == "fail"


@pytest.mark.parametrize(
    ("time", "sample", "message"),
    [
        (0.5, {"x": 1}, "decreases"),
        (math.nan, {"x": 1}, "missing"),
        (2, {"x": "high"}, "text"),
        (2, 5.0, "mapping"),
    ],
)
def test_invalid_sample_is_rejected_without_changing_state(time, sample, message):
    monitor = stlkit.Monitor("H x > 0")
    monitor.update(0, {"x": 4})
    monitor.update(1, {"x": 3})
    with pytest.raises(stlkit.StlkitError, match=message):
        monitor.update(time, sample)
    assert monitor.update(2, {"x": 5}) == 3


def test_misuse_raises_specific_errors():
    with pytest.raises(stlkit.StlkitError, match="unbounded future operator inside another"):
        stlkit.Monitor("G(x > 0 -> F y > 0)")
    monitor = stlkit.Monitor("G speed > 0")
    monitor.update(0, {"Speed": 1})
    with pytest.raises(stlkit.StlkitError, match="Did you mean `Speed`"):
        monitor.close()
    with pytest.raises(stlkit.StlkitError, match="closed"):
        monitor.update(1, {"speed": 1})


def test_update_takes_any_mapping_and_keywords_and_keeps_no_reference():
    monitor, value = stlkit.Monitor("H[0,1] x > 0"), 7.5
    sample = {"x": value}
    references = sys.getrefcount(sample), sys.getrefcount(value)
    assert [monitor.update(time, sample) for time in range(5)] == [7.5] * 5
    assert (sys.getrefcount(sample), sys.getrefcount(value)) == references
    assert monitor.update(time=5, values={"x": -1}) == -1
    assert monitor.update(6, MappingProxyType({"x": np.float32(2)})) == -1
    with pytest.raises(TypeError):
        monitor.update(7)
    weak_reference = weakref.ref(monitor)
    del monitor
    gc.collect()
    assert weak_reference() is None


def test_until_needs_held_left_side_before_its_window():
    monitor = stlkit.Monitor("x > 0 U[2,3] y > 0")
    monitor.extend([0, 1], {"x": [1, -1], "y": [-1, 1]})
    assert monitor.verdict == "fail"


@given(formula=BOUNDED_FORMULAS, trace=traces(40), seed=st.integers(0, 999))
def test_omitted_signals_and_text_match_batch(small_stream_buffers, formula, trace, seed):
    (signals, time), rng = add_default_time(trace), np.random.default_rng(seed)
    time, text = np.cumsum(rng.integers(1, 9, len(time))) / 10, parse('mode == "A" or mode != delay(mode, 0.5)')
    signals["mode"], formula = rng.choice(["B", "C", "A"], len(time)), ast.Iff(formula, text)
    masks = {name: (rng.random(len(time)) < 0.6) | (name == "mode") for name in signals}
    monitor, actual = stlkit.Monitor(formula), []
    for row, now in enumerate(time.tolist()):
        sample = {name: values.item(row) for name, values in signals.items() if masks[name][row] or not row}
        actual += [value for value in [monitor.update(now, sample)] if value is not None]
    logs = {
        name: Log.from_arrays({name: signals[name][mask | (time == time[0])]}, time[mask | (time == time[0])])
        for name, mask in masks.items()
    }
    log = Log("log", {name: log.signals[name] for name, log in logs.items()}, logs["mode"].end, Clock("s"))
    expected, remaining = stlkit.robustness(formula, log), monitor.close()
    assert remaining == pytest.approx(expected[len(expected) - len(remaining) :])
    assert actual[-1:] == pytest.approx(expected[: len(expected) - len(remaining)][-1:])


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda monitor: pickle.loads(pickle.dumps(monitor))])
def test_copied_monitor_continues_independently(clone):
    formula = 'always (mode == "A" -> eventually[0, 2s] (rate(x) > 0 and delay(x, 1.5s) < 9))'
    samples = [(time, {"mode": "AB"[time % 2], "x": time % 5}) for time in range(40)]
    original = stlkit.Monitor(formula)
    for sample in samples[:20]:
        original.update(*sample)
    copied = clone(original)
    results = [
        [monitor.update(*sample) for sample in samples[20:]] + monitor.close().tolist() + [monitor.verdict]
        for monitor in (original, copied)
    ]
    assert results[0] == results[1]
    assert None not in results[1]


@pytest.mark.parametrize("formula", ["always (x <= 0.1)", "always (abs(x) <= 0.1)"])
def test_float32_conversion_matches_check(formula):
    x = np.full(4, 0.1, np.float32)
    monitor = stlkit.Monitor(formula)
    monitor.extend([0, 1], {"x": x[:2]})
    for time in (2, 3):
        monitor.update(time, {"x": x[time]})
    monitor.close()
    assert monitor.verdict == stlkit.check(formula, {"x": x}).verdict == "pass"


@pytest.mark.parametrize("holds", [{"x": "2s"}, {"x": -1}, {"z": 1}])
def test_monitor_rejects_invalid_holds(holds):
    with pytest.raises(stlkit.StlkitError, match="hold"):
        stlkit.Monitor("G(x < 1)", holds=holds)


def test_monitor_warns_of_first_instant_verdict():
    with pytest.warns(UserWarning, match="first instant"):
        assert stlkit.Monitor("H(x < 1)").verdict == "inconclusive"


@pytest.mark.parametrize("formula", ["always (rx - tx < 100)", "always (rx - delay(rx, 1 steps) < 1100)"])
@pytest.mark.parametrize(("latency", "verdict"), [(120, "fail"), (90, "pass")])
def test_wide_integers_are_exact_on_a_stream(formula, latency, verdict):
    tx = 1_700_000_000_000_000_000 + 1000 * np.arange(40)
    data, time = {"tx": tx, "rx": tx + np.where(np.arange(40) == 20, latency, 0)}, np.arange(40.0)
    monitor, suite_watcher = stlkit.Monitor(formula), SuiteWatcher(Suite(make_spec([parse(formula)])))
    for row in range(40):
        monitor.update(row, {name: values.item(row) for name, values in data.items()})
    monitor.close()
    violations = [*suite_watcher.feed(Log.from_arrays(data, time)), *suite_watcher.close()]
    assert monitor.verdict == suite_watcher.get_result().outcomes[0].verdict == verdict
    assert [violation.start for violation in violations] == [20] * (verdict == "fail")
