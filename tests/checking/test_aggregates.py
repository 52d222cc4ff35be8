"""Verdicts, explanations, streams and mining for requirements with aggregates."""

import math
import pickle

import numpy as np
import pytest

import stlkit
from stlkit.errors import SpecError
from stlkit.signals import Clock, Log, Series

TIME = np.arange(1200) / 10
THERMAL = "always (rms[-10s, 0](current) < 40)"
RETRIES = "always (count[-1min, 0](retry == 1) <= 3)"
DOWNTIME = "duration(fault == 1) <= 2s"
ENERGY = "integral(voltage * current) < 3.6e6"
HOLD_TRIM = 'always (mode == "HOLD" -> abs(z - value_at(z, rise(mode == "HOLD"))) < 0.5)'
HEARTBEAT = "always (age(status) < 200ms)"


def make_signal(base, *pulses):
    """Return `base` with each (start, end, value) of `pulses`."""
    values = np.full(len(TIME), base, float)
    for start, end, value in pulses:
        values[round(10 * start) : round(10 * end)] = value
    return values


def make_log(unit="", **signals):
    """A signal is an array on `TIME`, or its times and values."""
    pairs = {name: signal if isinstance(signal, tuple) else (TIME, signal) for name, signal in signals.items()}
    return Log("log", {name: Series(*pair, unit=unit) for name, pair in pairs.items()}, TIME[-1], Clock("s"))


def check_signals(formula, allow_pending=False, **signals):
    data = signals.pop("log", None) or {"time": TIME, **signals}
    return stlkit.check(formula, data, allow_pending=allow_pending).outcomes[0]


def make_retries(*starts):
    return make_signal(0, *((start, start + 1, 1) for start in starts))


MISSING, VOLTAGE, HOLD = (90, 90.5, math.nan), make_signal(400), np.where(TIME >= 20, "HOLD", "MANUAL")
SLOW_STATUS = np.delete(TIME, [501, 502, 503])
CASES = [
    (THERMAL, {"current": make_signal(30, (50, 54, 48))}, "pass", ""),
    (
        THERMAL,
        {"log": make_log("A", current=make_signal(30, (50, 60, 43.1)))},
        "fail",
        "current had an RMS of 43.1 A over the 10 s ending at 60 s; the limit is 40",
    ),
    (THERMAL, {"current": make_signal(30, MISSING)}, "inconclusive", "current is missing from 90 s until 90.5 s"),
    (RETRIES, {"retry": make_retries(10, 30, 50, 70.1, 95)}, "pass", ""),
    (
        RETRIES,
        {"retry": make_retries(10, 30, 50, 70)},
        "fail",
        "`retry == 1` became true 4 times in the 1 min ending at 70 s; the limit is 3",
    ),
    (
        RETRIES,
        {"retry": make_retries(2, 4, 6, 8)},
        "fail",
        "`retry == 1` became true at least 4 times in the 1 min ending at 8 s; the limit is 3",
    ),
    (RETRIES, {"retry": make_signal(0, MISSING)}, "inconclusive", "retry is missing from 90 s until 90.5 s"),
    (DOWNTIME, {"fault": make_signal(0, (0.3, 1.4, 1), (70.7, 71.6, 1))}, "pass", ""),
    (DOWNTIME, {"fault": make_signal(0, (5, 6.5, 1), MISSING)}, "pass", ""),
    (
        DOWNTIME,
        {"fault": make_signal(0, (5, 7.1, 1), MISSING)},
        "fail",
        "fault was 1 for at least 2.1 s of the whole log; the limit is 2s",
    ),
    (
        DOWNTIME,
        {"fault": make_signal(0, (5, 7, 1), MISSING)},
        "inconclusive",
        "fault is missing from 90 s until 90.5 s",
    ),
    (ENERGY, {"voltage": VOLTAGE, "current": make_signal(75)}, "pass", ""),
    (
        ENERGY,
        {"voltage": VOLTAGE, "current": make_signal(76)},
        "fail",
        "voltage * current had an integral of 3644960 over the whole log; the limit is 3600000",
    ),
    (
        ENERGY,
        {"voltage": VOLTAGE, "current": make_signal(1, MISSING)},
        "inconclusive",
        "current is missing from 90 s until 90.5 s",
    ),
    (HOLD_TRIM, {"mode": HOLD, "z": make_signal(9, (0, 19, 0), (30, 40, 9.4))}, "pass", ""),
    (HOLD_TRIM, {"mode": HOLD, "z": make_signal(9, (30, 40, 9.6))}, "fail", "had to be below 0.5 at 30 s and was 0.6"),
    (HOLD_TRIM, {"mode": HOLD, "z": make_signal(9, (20, 20.1, math.nan))}, "inconclusive", "z is missing from 20 s"),
    (HOLD_TRIM, {"mode": np.full(1200, "HOLD"), "z": TIME}, "inconclusive", "before the log starts"),
    (HEARTBEAT, {"log": make_log(status=(TIME[::2], TIME[::2]))}, "pass", ""),
    (
        HEARTBEAT,
        {"log": make_log(status=(SLOW_STATUS, SLOW_STATUS))},
        "fail",
        "status had had no sample for 0.4 s at 50.4 s; the limit is 200ms",
    ),
    (HEARTBEAT, {"status": make_signal(1, MISSING)}, "inconclusive", "status is missing from 90 s until 90.5 s"),
]


@pytest.mark.parametrize(("formula", "signals", "verdict", "explanation"), CASES)
def test_requirement_has_verdict_and_explanation(formula, signals, verdict, explanation):
    outcome = check_signals(formula, **signals)
    assert outcome.verdict == verdict
    assert explanation in outcome.explanation


@pytest.mark.parametrize(("formula", "signals", "verdict", "_explanation"), CASES)
def test_stream_has_verdict_of_log(formula, signals, verdict, _explanation):
    if log := signals.get("log"):
        ((name, series),) = log.signals.items()
        signals = {"time": series.time, name: series.values}
    monitor, (time, signals) = stlkit.Monitor(formula), (signals.get("time", TIME), dict(signals))
    signals.pop("time", None)
    for rows in np.array_split(np.arange(len(time)), 5):
        monitor.extend(time[rows], {name: values[rows] for name, values in signals.items()})
        assert monitor.verdict in (verdict, "inconclusive")
    monitor.close()
    assert monitor.verdict == verdict


@pytest.mark.parametrize(
    ("formula", "episodes"),
    [
        ("always (mean[-10s, 0](x) < 2.3)", [(52.3, 67.7)]),
        ("always (rms[-10s, 0](x) < 5)", [(52.5, 67.5)]),
        ("always (std[-10s, 0](x) < 4)", [(52, 58), (62, 68)]),
        ("always (std[-10s, 0](x) < 5)", [(55, 55), (65, 65)]),
        ("always (mean[-10s, 0](x) != 5)", [(55, 55), (65, 65)]),
        ("always (abs(mean[-10s, 0](x) - 5) > 0)", [(55, 55), (65, 65)]),
        ("always (mean[-5s, 0](x) - mean[-10s, 0](x) < 4)", [(54, 56)]),
        ("always (mean[-inf, 0](x) < 1)", [(500 / 9, 100)]),
        ("always (x == 0 -> time_since(x > 0) > 3s)", [(60, 63)]),
        ("always (duration[-20s, 0](mean[-10s, 0](x) > 5) < 4s)", [(59, 81)]),
    ],
)
def test_episodes_start_and_end_at_crossings(formula, episodes):
    log = {"time": [0, 50, 60, 200], "x": [0.0, 10, 0, 0]}
    outcome = stlkit.check(f"signal x hold forever\nrequire r = {formula}", log).outcomes[0]
    actual = [(episode.start, episode.end) for episode in outcome.episodes]
    np.testing.assert_allclose(actual, episodes, atol=2e-3 if "std" in formula else 1e-4)


def test_rounding_does_not_decide_ties():
    square = make_signal(0.1, *((start, start + 0.5, 0.7) for start in range(120)))
    for formula in ("mean[-1s, 0](x) == 0.4", "fraction[-3s, 0](x > 0.5) == 50%", "integral[-2s, 0](x) == 0.8"):
        assert check_signals(f"always ({formula})", x=square).verdict == "pass"
    assert check_signals("always (mean[-1s, 0](x) < 0.4)", x=square).verdict == "fail"


def test_bounds_that_do_not_converge_are_unknown():
    x = make_signal(1, (50, 51, 2))
    assert check_signals("always (rms[-1s, 0](x) >= rms[-1s, 0](y))", x=x, y=-x).verdict == "inconclusive"


def test_window_past_end_is_pending():
    formula, x = "always (mean[0, 5s](x) < 50)", make_signal(30)
    assert "is still open" in check_signals(formula, x=x).explanation
    assert check_signals(formula, allow_pending=True, x=x).verdict == "pass"
    assert (
        check_signals("always (max[0, 5s](x) < 50)", allow_pending=True, x=make_signal(0, (119, 120, 60))).verdict
        == "fail"
    )


@pytest.mark.parametrize(("start", "level", "verdict"), [(1, 75, "pass"), (1, 76, "fail"), (600, 76, "inconclusive")])
def test_unbounded_window_skips_only_warmup_of_late_signal(start, level, verdict):
    log = make_log(voltage=VOLTAGE, current=(TIME[start:], make_signal(level)[start:]))
    outcome = check_signals(ENERGY, log=log)
    assert outcome.verdict == verdict
    assert ("current has no value until 60 s" in outcome.explanation) == (verdict == "inconclusive")


def test_count_of_updates_includes_repeated_timestamps():
    assert stlkit.check("count(updated(x)) == 5", {"time": [0, 1, 1, 1, 2], "x": [1.0] * 5}).verdict == "pass"


def test_value_at_reads_varying_aggregate_at_event():
    formula = "always[58s, 100s] (value_at(mean[-10s, 0](x), rise(mean[-10s, 0](x) > 2.55)) == 2.55)"
    outcome = check_signals(formula.replace("== 2.55)", "< 2.5501)"), x=make_signal(0, (50, 60, 10)))
    assert outcome.robustness == pytest.approx(1e-4)


@pytest.mark.parametrize(
    "formula",
    [
        "always (std[-3s, -1s](x) < 9 and count[-2s, 0](x > 0) < 99 and max[-3 steps, 0](x) < 9)",
        "always (mean[-inf, 0](x) < 9 and max[-inf, 0](x) < 9 and time_since(x > 0) < 99)",
        "duration(x > 0) < 1e9 and std[1s, inf](x) < 9 and max(x) < mean[0, 1s](x) + 99 and always (x < 9)",
    ],
)
def test_stream_memory_is_bounded(formula):
    monitor, rng, sizes = stlkit.Monitor(formula), np.random.default_rng(0), []
    for chunk in range(40):
        monitor.extend((np.arange(1000) + 1000 * chunk) / 10, {"x": rng.normal(size=1000)})
        assert monitor.verdict == "inconclusive"
        if chunk in (9, 39):
            sizes.append(len(state := pickle.dumps(monitor)))
            monitor = pickle.loads(state)
    monitor.close()
    assert sizes[1] < 1.3 * sizes[0]
    assert monitor.verdict == "pass"


def test_stream_fails_before_whole_log_aggregate_ends():
    monitor = stlkit.Monitor(DOWNTIME)
    monitor.extend(TIME[:20], {"fault": np.ones(20)})
    assert monitor.verdict == "inconclusive"
    monitor.extend(TIME[20:22], {"fault": np.ones(2)})
    assert monitor.verdict == "fail"


@pytest.mark.parametrize("formula", ["always (x < mean(x))", "duration(eventually (x > 0)) < 5"])
def test_stream_rejects_nested_unbounded_future(formula):
    with pytest.raises(SpecError, match="memory would be unbounded"):
        stlkit.Monitor(formula)


@pytest.mark.parametrize(
    ("parameter", "formula", "expected"),
    [
        ("[0, 20] step 0.1", "always (mean[-20s, 0](x) <= p)", 5),
        ("[0, 1min] step 1s", "duration(x > 5) <= p", 10),
        ("[0, 20] step 1", "duration(x > p) <= 2s", 10),
        ("[1s, 100s] step 1s", "always[100s, inf] (max[-p, 0](x) > 5)", 60),
    ],
)
def test_mining_finds_tightest_value(parameter, formula, expected):
    log = {"time": TIME, "x": make_signal(0, (50, 60, 10))}
    assert stlkit.mine(f"param p in {parameter}\nrequire r = {formula}", log).parameters == {"p": expected}


@pytest.mark.parametrize("formula", ["always (mean[-p, 0](x) < 5)", "count(x > p) < 3", "std(x * p) < 3"])
def test_mining_rejects_nonmonotonic_aggregate(formula):
    with pytest.raises(SpecError, match="may not be monotonic"):
        stlkit.mine(f"param p in [1, 5]\nrequire r = {formula}", {"time": TIME, "x": TIME})


@pytest.mark.parametrize("name", ["mean", "count", "duration", "age", "time_since"])
def test_user_definition_takes_precedence(name):
    data, functions = {"time": [0, 1], name: [1.0, 2], "x": [3.0, 4]}, {name: lambda x, y=0: -x - y}
    assert stlkit.check(f"always ({name} < 3 and max[0, 0]({name}) < 3)", data).verdict == "pass"
    assert stlkit.check(f"let {name}(a) = -a\nrequire r = always ({name}(x) < -2)", data).verdict == "pass"
    for call, expected in ((f"{name}(x)", [-3, -4]), (f"{name}(x + 1)", [-4, -5]), (f"{name}(x, x)", [-6, -8])):
        assert stlkit.robustness(f"{call} > 0", data, functions=functions).tolist() == expected
        assert stlkit.check(f"always ({call} < -2)", data, functions=functions).verdict == "pass"
        assert stlkit.Monitor(f"{call} > 0", functions=functions).update(0, {"x": 3}) == expected[0]


def test_expectation_uses_aggregates():
    spec = "expect r = rise(x > 0) -> mean[0, 2s](x) > 0.4 at least 90%"
    for width, verdict in ((1, "pass"), (0.5, "fail")):
        x = make_signal(0, *((start, start + width, 1) for start in range(1, 117, 3)))
        assert stlkit.check(spec, {"time": TIME, "x": x}).verdict == verdict


def test_saved_model_keeps_aggregates(tmp_path):
    (path := tmp_path / "rough.model.stl").write_text(
        "format 1\nlet std = std[0, 3 steps](x) > 0.5 and count(x > 0) >= 2\n"
        'model model = codewords(formulas=[std], code={"rough": [1], "smooth": [-1]})\n'
    )
    stlkit.STLClassifier.load(path).save(path)
    assert "std[0, 3 steps](x) > 0.5" in path.read_text()
    assert list(stlkit.STLClassifier.load(path).predict({"x": np.array([[1.0, -1, 1, -1], [1, 1, 1, 1]])})) == [
        "rough",
        "smooth",
    ]
