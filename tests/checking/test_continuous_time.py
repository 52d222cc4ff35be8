"""Verdicts that depend on what happens between samples."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stlkit
from stlkit.signals import Clock, Log, Series


def parse_log(text):
    header, *rows = (row.split(",") for row in text.split())
    return {name: [float(row[column]) for row in rows] for column, name in enumerate(header)}


@pytest.mark.parametrize(
    ("log", "formula", "episodes"),
    [
        (
            "time_s,brake,throttle 0,0,0 1,1,0 5,0,0 5.1,0,30 20,0,30",
            "always (brake == 1 -> always[0, 500ms] (throttle == 0))",
            [(4.6, 5)],
        ),
        (
            "time_s,motor,enable 0,0,0 2,1,1 3,1,0 10,0,0 12,0,0",
            "always (motor == 1 -> once[0, 1s] (enable == 1))",
            [(4, 10)],
        ),
        ("time_s,x 0,1 8,-1 9,1 20,1", "always[0, 5s] (always[0, 5s] (x > 0))", [(3, 5)]),
        ("time_s,x,y 0,0,0 2,0,0 5,1,0 9,1,1 12,1,1", "always (abs(y - delay(x, 1s)) < 0.5)", [(6, 9)]),
        ("time_s,fault 0,0 1,1 20,1", "always[2s, 10s] (not rise(fault == 1))", []),
        ("time_s,fault 0,0 1,1 20,1", "always[1s, 10s] (not rise(fault == 1))", [(1, 1)]),
        ("time_s,x 0,1 1,1 4,1 5,1", "always (once[0, 2s] (updated(x)))", [(3, 4)]),
        ("time_s,x 0,1 1,1 4,1 5,1", "always (not fall(once[0, 2s] (updated(x))))", [(3, 3)]),
        ("time_s,p,q 0,1,0 3,0,1 4,0,1", "always[0, 3s] (p > 0 until[0, 3s] q > 0)", []),
    ],
)
def test_episodes_between_samples(log, formula, episodes):
    result = stlkit.check(formula, parse_log(log))
    assert result.verdict == ("fail" if episodes else "pass")
    assert [(episode.start, episode.end) for episode in result.episodes] == episodes
    assert [result.explain(episode) for episode in result.episodes] == [result.explanation] * len(episodes)


def test_updated_restricts_a_trigger_to_events():
    formula = 'always (updated(event) and event == "ack" -> once[0, 1s] (event == "request"))'
    events = {"time_s": [0, 2, 2.5, 6, 6.2, 9], "event": ["idle", "request", "ack", "request", "ack", "idle"]}
    assert (result := stlkit.check(formula, events)).verdict == "pass"
    assert result.triggers == 2
    assert stlkit.check(formula.replace("updated(event) and ", ""), events).verdict == "fail"
    events["event"][3] = "idle"
    assert stlkit.check(formula, events).explanation.startswith("event had a sample at 6.2 s")


def test_updated_is_false_in_a_gap_and_unknown_after_a_missing_sample():
    time = np.append(np.arange(20.0), np.arange(100.0, 120))
    assert stlkit.check("always (once[0, 2s] (updated(x)))", {"x": time}, time=time).episodes[0][:2] == (21, 100)
    x = np.where(time == 19, np.nan, time)
    assert stlkit.check("always (once[0, 2s] (updated(x)))", {"x": x}, time=time).causes[0].kind == "missing"


def test_updated_remains_available_as_a_name():
    data = {"x": [1, 2], "updated": [1, 1]}
    assert stlkit.check("always (updated and updated(x) > 1)", data, functions={"updated": lambda x: 2 * x})
    assert stlkit.check("let updated(v) = v > 1\nrequire r = always (updated(x))", data).verdict == "fail"
    with pytest.raises(stlkit.StlkitError, match="name of one signal"):
        stlkit.parse("updated(x + 1)")


def test_function_of_a_delayed_signal_changes_between_samples():
    data, functions = parse_log("time_s,x,y 0,0,0 2,0,0 5,1,0 9,1,1 12,1,1"), {"distance": lambda a, b: abs(a - b)}
    result = stlkit.check("always (distance(y, delay(x, 1s)) < 0.5)", data, functions=functions)
    assert result.episodes == [(6, 9, -0.5)]


def test_conjunct_on_another_clock_changes_nothing():
    fast = np.arange(0, 10, 0.02)
    signals = {
        "landed": Series(np.array([0, 1, 2, 3, 5.5, 9.98]), np.array([1.0, 1, 0, 0, 0, 0])),
        "z": Series(fast, fast),
    }
    for conjunct in ("", "and z < 1e9"):
        formula = f"always (fall(landed == 1) -> eventually[0, 2s] (historically[0, 1.5s] (landed == 0 {conjunct})))"
        assert stlkit.check(formula, Log("log", signals, 9.98, Clock("s"))).verdict == "pass"


def test_trigger_that_rises_in_the_warmup_is_not_skipped():
    time = np.arange(100.0)
    data = {"start": time == 50, "armed": np.zeros(100)}
    formula = "always (start > 0 -> once[0, 60s] (armed > 0))"
    assert stlkit.check(formula, data, time=time).causes[0].kind == "history"
    data = {"start": (time == 50) | (time == 90), "armed": time == 80}
    assert stlkit.check(formula, data, time=time).verdict == "inconclusive"
    data["start"] = (time == 0) | (time == 90)
    assert stlkit.check(formula, data, time=time).verdict == "pass"


@given(st.lists(st.integers(1, 199), max_size=6, unique=True))
def test_mined_deadline_ignores_repeated_values(extra_tenths):
    spec = "param wait in [0, 19s] step 100ms\n"
    spec += "require r = always (rise(req == 1) -> eventually[0, wait] (historically[0, 2s] (ok == 1)))"
    spec += " signal req = req hold forever signal ok = ok hold forever"
    time = np.union1d([0, 30, 40, 200], np.array(extra_tenths, int)) / 10
    assert stlkit.mine(spec, {"time_s": time, "req": time >= 3, "ok": time >= 4}).parameters == {"wait": 3}


def test_samples_a_nanosecond_apart_stay_distinct_under_a_long_window():
    time, x = np.array([0, 1e-9, 2e-9, 50, 120]), np.array([-1.0, 1, 2, 2, 2])
    assert stlkit.robustness("G[0, 10](F[0, 0](G[0, 100](x > 0)))", {"x": x}, time).tolist()[:3] == [-1, 1, 2]


def test_unknown_trigger_after_the_warmup_does_not_prevent_a_pass():
    data = {"p": np.array([np.nan, 0, 0, np.nan, 0, 0]), "q": np.array([np.nan, 1, 1, 1, 1, 1])}
    monitor = stlkit.Monitor(formula := "always (p > 0 -> q > 0)")
    monitor.extend(time := np.arange(6.0), data)
    monitor.close()
    assert monitor.verdict == stlkit.check(formula, data, time=time).verdict == "pass"
