"""A pass needs evidence: a log in which a signal is mostly absent is inconclusive, in batch and on a stream."""

import math
import tracemalloc

import numpy as np
import pytest

import stlkit
from stlkit.checking import Suite, make_spec
from stlkit.monitoring import alignment
from stlkit.monitoring.watcher import SuiteWatcher
from stlkit.signals import Clock, Log, Series
from stlkit.signals.expiry import find_expiries

LIMIT = "always (x < 10)"


def make_log(sample_times, end):
    time = np.array(sample_times, float)
    return Log("log", {"x": Series(time, np.ones(len(time)))}, float(end), Clock("s"))


def watch_log(log, chunk_length):
    watcher, time = SuiteWatcher(Suite(make_spec([stlkit.parse(LIMIT)]))), log.signals["x"].time
    for start in np.arange(0, log.end + 1, chunk_length):
        chunk = make_log(time[(time >= start) & (time < start + chunk_length)], min(start + chunk_length - 1, log.end))
        list(watcher.feed(chunk))
    list(watcher.close())
    return watcher.get_result().status


@pytest.mark.parametrize(
    ("sample_times", "end", "kinds"),
    [
        ([0, 1, *range(5991, 6000)], 5999, ["gap"]),
        ([0, *range(5991, 6000)], 5999, ["gap"]),
        ([0, 1, 5999], 5999, ["gap"]),
        ([*range(5), *range(3600, 3610), *range(5600, 5700)], 5699, ["gap"]),
        ([*range(5), *range(3000, 3005)], 5999, ["gap", "stale"]),
        ([0, 1, 2], 90, ["stale"]),
        ([5400, 5999], 5999, ["late"]),
        (range(11, 100), 99, ["late"]),
        (range(9, 100), 99, []),
        ([2, 3, 4], 4, []),
        ([0, 0.001, 1, 2, 3], 3, []),
        ([second + burst / 1000 for second in range(40) for burst in range(5)], 40, []),
    ],
)
def test_absent_signal_is_inconclusive(sample_times, end, kinds):
    result = stlkit.check(LIMIT, log := make_log(sample_times, end))
    assert [cause.kind for cause in result.causes] == kinds
    assert result.verdict == watch_log(log, math.ceil(end / 7)) == ("inconclusive" if kinds else "pass")


def test_one_value_after_ten_missing_ones_is_inconclusive():
    assert stlkit.check(LIMIT, {"x": [*[np.nan] * 10, 1]}, time=range(11)).verdict == "inconclusive"


def test_gap_does_not_raise_the_hold_limit():
    outcome = stlkit.check(LIMIT, make_log([*range(5), *range(3600, 3610), *range(5600, 5700)], 5699)).worst
    np.testing.assert_allclose(outcome.unknown_intervals, [(14, 3600), (3619, 5600)])


def test_hold_limit_adapts_to_a_lasting_lower_rate():
    times = np.append(np.arange(100.0), 99 + 50 * np.arange(1, 100))
    assert find_expiries(times, times[-1])[0].tolist() == list(range(99, 131))


@pytest.mark.parametrize("door_row_count", [1, 2])
def test_stream_reports_at_once_and_in_bounded_memory_while_a_signal_is_silent(door_row_count, monkeypatch):
    monkeypatch.setattr(alignment, "MAX_WITHHELD_SAMPLES", 20_000)
    watcher = SuiteWatcher(Suite(make_spec([stlkit.parse("always (x < 10 and door < 1)")])))

    def feed_rows(start, stop):
        time = np.arange(start, stop) / 1000
        door_time = time[: max(door_row_count - start, 0)]
        signals = {"x": Series(time, np.where(time == 5, 99.0, 0)), "door": Series(door_time, 0 * door_time)}
        return list(watcher.feed(Log("stream", signals, time[-1], Clock("s"))))

    (violation,) = feed_rows(0, 5002)
    assert (violation.start, "99" in violation.explanation) == (5, True)
    tracemalloc.start()
    assert not any(feed_rows(start, start + 5000) for start in range(5002, 500_000, 5000))
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 2_000_000


def test_formula_without_signals_sees_the_rows(tmp_path):
    formula = "(next true) unless (next true)"
    (path := tmp_path / "log.csv").write_text("time,x\n0,1\n1,1\n2,1\n")
    assert stlkit.check(formula, path).verdict == stlkit.check(formula, {"x": [1, 1, 1]}).verdict == "pass"
    assert stlkit.check(formula, {"x": [1]}).verdict == "inconclusive"
    monitor = stlkit.Monitor(formula)
    monitor.extend([0, 1, 2], {})
    monitor.close()
    assert monitor.verdict == "pass"
