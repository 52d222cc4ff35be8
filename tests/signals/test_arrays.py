import datetime as dt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stlkit import StlkitError
from stlkit.plugin import Data
from stlkit.signals import Log, Series, Traces
from stlkit.signals.arrays import compute_sampling_period, make_time_axis


@given(st.integers(0, 2 * 10**9), st.integers(0, 6), st.lists(st.integers(0, 10**6), min_size=1, max_size=20))
def test_decimal_times_are_rebased_exactly(seconds, digits, steps):
    ticks = np.cumsum(steps).tolist()
    timestamps = [(seconds * 10**digits + tick) / 10**digits for tick in ticks]
    assert make_time_axis(timestamps)[0].tolist() == [(tick - ticks[0]) / 10**digits for tick in ticks]


@pytest.mark.parametrize(
    "time",
    [
        1.7e9 + np.array([0.1, 0.2, 0.4]),
        np.array([100.1, 100.2, 100.4], np.float32),
        np.array([100, 200, 400], "m8[ms]"),
        np.datetime64("2024-03-01", "ns") + np.array([100, 200, 400], "m8[ms]"),
        [dt.datetime(2024, 3, 1, 0, 0, 0, ms * 1000, dt.UTC) for ms in (100, 200, 400)],
        pd.Series(pd.to_datetime([100, 200, 400], unit="ms", utc=True)),
    ],
)
def test_time_types_convert_to_seconds(time):
    log = Log.from_arrays({"x": [1, 2, 3]}, time)
    assert (log.signals["x"].time.tolist(), log.clock.unit) == ([0, 0.1, 0.3], "s")


def test_from_arrays_detects_kinds_and_missing_values():
    log = Log.from_arrays({"x": [1, None], "on": [True, False], "mode": ["a", None]})
    assert [series.kind for series in log.signals.values()] == ["number", "boolean", "text"]
    assert np.isnan([log.signals["x"].values[1], log.signals["mode"].values[1]]).all()
    assert (log.clock.format_time(1), isinstance(log, Data)) == ("step 1", True)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Log.from_arrays({"x": [1, 2], "y": [1]}), "`y` has 1 samples"),
        (lambda: Log.from_arrays({"x": [1, 2]}, [1, 0]), "steps back at index 1"),
        (lambda: Log.from_arrays({"x": [1, 2]}, [0, np.nan]), "missing or infinite at index 1"),
        (lambda: Log.from_arrays({"x": [[1, 2]]}), "one value for each instant"),
        (lambda: Log.from_arrays({"x": [1j]}), "complex"),
        (lambda: Log.from_arrays([1, 2]), "mapping"),
        (lambda: Traces.from_arrays([np.ones((2, 3)), np.ones((1, 3))]), "Trace 1 has shape"),
        (lambda: Traces.from_arrays(np.ones((2, 1, 3)), ["a"]), "2 traces"),
        (lambda: Log.from_arrays(pd.DataFrame({"t": [0, 5], "x": [1, 2]})), "read_log"),
        (lambda: Traces.from_arrays(pd.DataFrame({"x": [1, 2]})), "read_traces"),
        (lambda: Traces.from_arrays([pd.DataFrame({"x": [1, 2]})]), "read_traces"),
        (lambda: Traces.from_arrays(np.ones((2, 1, 0))), "no samples"),
        (lambda: Traces.from_arrays({"x": [1]}).join(Traces.from_arrays({"y": [1]})), "only one of them"),
    ],
)
def test_invalid_arrays_are_rejected(construct, message):
    with pytest.raises(StlkitError, match=message):
        construct()


def test_take_and_join_preserve_labels_and_provenance():
    first = Traces.from_arrays({"x": [[1, 2], [3]], "m": [["a", "b"], ["b"]]}, [0, 1], source="one")
    second = Traces.from_arrays({"x": [[4, 5, 6]], "m": [["c", "b", "a"]]}, [2], source="two")
    selected = first.join(second).take([2, 1])
    assert (selected.labels, selected.provenance) == (("2", "1"), ("two#0", "one#1"))
    assert selected.signals["x"].tolist() == [4, 5, 6, 3]
    mode = selected.get_log(0).signals["m"]
    assert [mode.categories[int(code)] for code in mode.values] == ["c", "b", "a"]
    assert first.take(np.array([False, True])).ids == ("1",)


def test_log_to_traces_holds_values_until_expiry():
    fast, slow = np.arange(400.0), np.arange(1.0, 41, 2)
    log = Log("log", {"fast": Series(fast, fast), "slow": Series(slow, slow)}, 399.0)
    held = log.traces().signals["slow"]
    assert held[:4].tolist() == [1, 1, 3, 3]
    assert (held[50], np.isnan(held[70:]).all()) == (39, True)


def test_sampling_period_ignores_repeated_times_and_log_boundaries():
    assert compute_sampling_period(np.array([0.0, 0, 0, 2]), np.array([50.0, 54])) == 3
    assert compute_sampling_period(np.zeros(3)) is None
