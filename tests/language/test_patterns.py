import runpy
from pathlib import Path

import numpy as np
import pytest

import stlkit
from stlkit.language.loader import LIBRARIES

DOCS = Path(__file__).parents[2] / "docs"
TIME = np.arange(200) / 10
STEP = np.where(TIME >= 5, 12.0, 2.0)


def make_pulses(*intervals):
    return sum(((start <= TIME) & (stop > TIME)).astype(float) for start, stop in intervals)


def make_response(*points):
    return np.interp(TIME, *zip((5, 2), *points, strict=True))


# The call, the signal that varies, its values that pass and that fail, and the other signals.
CASES = [
    (
        "overshoot_within(y, r, 10%, 5s)",
        "y",
        make_response((6, 12.9), (7, 12)),
        make_response((6, 13.1), (7, 12)),
        {"r": STEP},
    ),
    (
        "overshoot_within(y, r, 10%, 5s)",
        "y",
        -make_response((6, 12.9), (7, 12)),
        -make_response((6, 13.1), (7, 12)),
        {"r": -STEP},
    ),
    (
        "rise_time_within(y, r, 2s)",
        "y",
        make_response((7, 11.1), (9, 12)),
        make_response((7, 10.9), (9, 12)),
        {"r": STEP},
    ),
    (
        "settling_time_within(y, r, 2%, 2s, 5s)",
        "y",
        make_response((6, 14), (7, 12.1)),
        make_response((6, 12), (9, 12.3), (10, 12)),
        {"r": STEP},
    ),
    ("steady_state_error_within(y, r, 0.1, 1s, 4s)", "y", STEP + np.sin(TIME * np.pi), STEP + 0.2, {"r": STEP}),
    ("rate_within(y, 5)", "y", make_response((8, 12)), make_response((6, 12)), {}),
    ("tracks_within(y, r, 0.5, 1s)", "y", np.where(TIME >= 5.9, 12.4, 2), np.where(TIME >= 6.2, 12.0, 2), {"r": STEP}),
    ("oscillation_within(y, 0.5, 2, 4s)", "y", np.sin(TIME * 2), np.sin(TIME * 6), {}),
    ("responds_within(p, y, 2s)", "y", make_pulses((7, 8)), make_pulses((7.1, 8)), {"p": make_pulses((5, 5.5))}),
    ("preceded_by(p, y, 2s)", "y", make_pulses((7, 7.5)), make_pulses((3, 4)), {"p": make_pulses((9, 10))}),
    (
        "absent_between(y, p, q)",
        "y",
        make_pulses((1, 2), (9, 12)),
        make_pulses((7, 8)),
        {"p": make_pulses((5, 6)), "q": make_pulses((9, 10))},
    ),
    ("dwells_at_least(y, 3s)", "y", make_pulses((5, 8)), make_pulses((5, 7.9)), {}),
    ("separated_by(y, 3s)", "y", make_pulses((5, 6), (8, 9)), make_pulses((5, 6), (7.9, 9)), {}),
    (
        "debounced(p, y, 1s)",
        "y",
        make_pulses((6.5, 11)),
        make_pulses((6.5, 7), (7.2, 11)),
        {"p": make_pulses((7.5, 12))},
    ),
    ("rolling_counter(y, 16)", "y", np.arange(200.0) % 16, np.delete(np.arange(201.0), 50) % 16, {}),
]


def check_pattern(call, signals, time=TIME):
    return stlkit.check(f'include "stlkit:patterns"\nrequire r = {call}', signals, time=time)


@pytest.mark.parametrize(("call", "name", "passing", "failing", "others"), CASES, ids=[case[0] for case in CASES])
def test_pattern_passes_fails_and_is_inconclusive(call, name, passing, failing, others):
    result = check_pattern(call, {name: passing, **others})
    assert (result.verdict, result.vacuous) == ("pass", False)
    assert check_pattern(call, {name: failing, **others}).verdict == "fail"
    missing = np.where(make_pulses((5.5, 8.5)), np.nan, passing)
    assert check_pattern(call, {name: missing, **others}).verdict == "inconclusive"


def test_heartbeat_passes_fails_and_is_inconclusive():
    call, time = "heartbeat_within(y, 250ms)", np.delete(TIME, [50, 51])
    assert check_pattern(call, {"y": TIME}).verdict == "pass"
    assert check_pattern(call, {"y": time}, time).episodes[0][:2] == pytest.approx((5.15, 5.2))
    assert check_pattern(call, {"y": np.where(make_pulses((5, 6)), np.nan, 1)}).verdict == "inconclusive"


def test_every_pattern_is_tested_and_in_the_reference():
    page = runpy.run_path(str(DOCS / "make_patterns.py"))["render_page"]()
    assert page == (DOCS / "patterns.md").read_text(), "Run docs/make_patterns.py."
    lines = LIBRARIES["stlkit:patterns"].read_text().splitlines()
    names = {line.split()[1].partition("(")[0] for line in lines if line.startswith("let ")}
    assert all(f"| `{name}(" in page for name in names)
    assert names - {case[0].partition("(")[0] for case in CASES} == {"changes", "step_size", "heartbeat_within"}


def test_unknown_library_is_an_error():
    with pytest.raises(stlkit.StlkitError, match="Did you mean `stlkit:patterns`"):
        stlkit.check('include "stlkit:pattern"\nrequire r = always (x > 0)', {"x": [1]})


@pytest.mark.parametrize(("roll_degrees", "period", "verdicts"), [(30, 0.1, ["pass"] * 3), (40, 0.3, ["fail"] * 3)])
def test_px4_spec_checks_tilt_rate_and_time_in_mode(roll_degrees, period, verdicts):
    time = np.arange(150) * period
    signals = {
        "vehicle_attitude.q[1]": np.full(150, np.sin(np.radians(roll_degrees) / 2)),
        "vehicle_attitude.q[2]": np.zeros(150),
        "vehicle_local_position.z": -time,
        "vehicle_status.nav_state": np.full(150, 17),
    }
    assert [outcome.verdict for outcome in stlkit.check(DOCS.parent / "specs/px4.stl", signals, time=time)] == verdicts
