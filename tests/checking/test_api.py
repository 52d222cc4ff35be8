import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stlkit
from stlkit.signals import Log, Series
from stlkit.signals.alignment import align_signals

COLUMNS = {"time": [0.0, 0.5, 1.0], "x": [1.0, 7.0, 2.0]}
SPEC = "const top = 5\nrequire low = always (x < top)\nrequire high = always (x > 0)"


@pytest.mark.parametrize("make_data", [dict, pd.DataFrame, pl.DataFrame, Log.from_arrays])
def test_supported_data_types(make_data):
    assert stlkit.check("G(x < 5)", make_data(COLUMNS)).episodes == [(0.5, 1, -2)]


def test_data_frame_with_separate_time_array():
    assert stlkit.check("G(x < 5)", pd.DataFrame({"x": [1, 7]}), time=[0, 9]).episodes == [(9, 9, -2)]


def test_supported_requirement_types(tmp_path):
    pd.DataFrame({"at": [0, 500], "x": [1, 7]}).to_csv(log := tmp_path / "log.csv", index=False)
    (path := tmp_path / "spec.stl").write_text(SPEC)
    for spec in (SPEC, path, str(path), {"low": "G(x < 5)", "high": stlkit.parse("G(x > 0)")}):
        result = stlkit.check(spec, log, time="at", time_unit="ms")
        assert (result.verdict, result["high"].verdict) == ("fail", "pass")
        assert result[str(log), "low"].episodes == [(0.5, 0.5, -2)]


def test_many_logs_in_memory():
    result = stlkit.check(SPEC, [{"x": [1]}, {"x": [9]}])
    assert result.to_frame()["verdict"].tolist() == ["pass", "pass", "fail", "pass"]
    assert (result.worst.log, result.subformulas()["x < 5"].truth.tolist()) == ("data[1]", [-1])
    assert [outcome.verdict for outcome in stlkit.check("G(x < 5)", {"x": [[1, 2], [9]]})] == ["pass", "fail"]


def test_unchecked_log_prevents_pass():
    result = stlkit.check(SPEC, [{"x": [1]}, {"x": []}])
    assert (result.verdict, result.status, bool(result)) == ("inconclusive", "error", False)


def test_report_and_outcomes_of_500_logs_are_compact():
    result = stlkit.check(SPEC, {"x": np.random.default_rng(0).normal(2.5, 1, (500, 200))})
    assert len(str(result).splitlines()) < 250
    assert (
        len(result.get_blocks()[1].rows) == len({outcome.log for outcome in result if outcome.verdict == "fail"}) > 100
    )
    assert len(pickle.dumps(result.outcomes)) < 600 * len(result)


def test_custom_functions():
    assert stlkit.check("G(twice(x) < 5)", {"x": [2]}, functions={"twice": lambda x: 2 * x}).robustness == 1


@pytest.mark.parametrize(
    ("requirements", "data", "message"),
    [
        ("G(sped < 5)", {"speed": [1]}, "Did you mean `speed`"),
        ("G(x < 5)", {"x": []}, "no rows"),
        ("G(true)", {"x": []}, "no rows"),
        ("G(x < 5)", [], "no log"),
        ([], {"x": [1]}, "no requirement"),
        (3, {"x": [1]}, "Expected a formula"),
        ("G(x < 5)", np.zeros(3), "mapping"),
        ("G[0, 2s](x < 5)", {"x": [1]}, "no times"),
    ],
)
def test_invalid_input_is_rejected(requirements, data, message):
    with pytest.raises(stlkit.StlkitError, match=message):
        stlkit.check(requirements, data)


def test_signals_on_one_clock_are_not_copied():
    log = Log.from_arrays({"x": np.zeros(50), "y": np.ones(50)})
    frame = align_signals(log, ["x", "y"])
    assert frame.time is log.signals["x"].time
    assert frame.values["y"] is log.signals["y"].values


def test_different_signals_at_one_timestamp_change_together():
    x, y = (
        Series(np.array([0.0, 1, 1]), np.array([0.0, 1, 2])),
        Series(np.array([0.0, 1]), np.array([0.0, 5])),
    )
    frame = align_signals(Log("log", {"x": x, "y": y}, 1), ["x", "y"], expire=False)
    assert (frame.time.tolist(), frame.values["y"].tolist()) == ([0, 1, 1], [0, 5, 5])


@pytest.mark.parametrize(
    ("key", "times"),
    [("t", [0, 2.5, 5]), ("Time [ms]", [0, 2500, 5000]), ("time", 17 * 10**17 + 25 * 10**8 * np.arange(3))],
)
def test_time_key_of_mapping_is_detected_as_in_data_frame(key, times):
    assert stlkit.check("G(x < 5)", {key: times, "x": [1, 7, 2]}).episodes == [(2.5, 5, -2)]


def test_pandas_series_index_is_used_as_time():
    x = pd.Series([-1, -1, 5], pd.date_range("2026", periods=3, freq="min"))
    assert stlkit.check("F[0, 2](x > 0)", {"x": x}).verdict == "fail"
    assert stlkit.robustness("F[0, 1min](x > 0)", {"x": x}).tolist() == [-1, 5, 5]
    with pytest.raises(stlkit.StlkitError, match="different times"):
        stlkit.check("G(x < y)", {"x": x, "y": x.shift(1, "s")})


def test_column_vector_is_rejected():
    with pytest.raises(stlkit.StlkitError, match="traces of one step"):
        stlkit.check("F(x > 0)", {"x": np.array([[-1], [5]])})


def test_float32_is_converted_to_its_shortest_decimal():
    x = np.array([0.1, 47.3, 1e-5, 0, np.inf, 1 / 3], np.float32)
    assert Log.from_arrays({"x": x}).signals["x"].values.tolist() == [0.1, 47.3, 1e-5, 0, np.inf, float(x[5])]


def test_text_that_differs_only_in_case_is_rejected():
    with pytest.raises(stlkit.StlkitError, match='never "Fault", but it is "FAULT"'):
        stlkit.check('G(mode != "Fault")', {"mode": ["OK", "FAULT"]})
    assert stlkit.check('G(mode != "Fault")', {"mode": ["Fault", "FAULT"]}).episodes == [(0, 0, -np.inf)]


def test_window_after_end_of_log_is_vacuous():
    assert stlkit.check("G[10, inf](x > 0)", {"x": [-1, -1]}).vacuous


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", ">f2"])
@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_narrow_floats_equal_their_decimals(dtype, shape):
    signals = {"x": np.full(shape, 0.3, dtype), "y": np.full(shape, 1.234, dtype)}
    assert stlkit.check("always (x <= 0.3 and x >= 0.3 and y == 1.234)", signals).verdict == "pass"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("require out.value = always (data > 0)", "out.value"),
        ("\ufeff# Limits\nRequire\n  low # why\n  = always (data > 0)", "low"),
        ("format 1 signal data hold 2 require `a b` = always (data > 0)", "a b"),
        ("data > 0 until data > 1", "(data > 0) until (data > 1)"),
    ],
)
def test_text_is_read_as_a_spec_or_a_formula(text, name):
    assert stlkit.check(text, {"data": [1, 2]})[name].verdict == "pass"
