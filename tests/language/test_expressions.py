"""Functions, `where`, `in`, `interp`, `bit`, `known` and `pi`, through each interface."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stlkit
from stlkit.language import ast
from stlkit.language.formatter import format_spec
from tests.engine.strategies import formulas, traces

X, Y = np.array([-0.75, 0.0, 0.5, 0.9, 0.3]), np.array([2.0, -3.0, 6.0, 1.0, 5.0])
TIME = np.array([0, 1, 2.5, 3, 7])
EXPECTED_VALUES = {
    "sin(x) + cos(y) * tan(x)": np.sin(X) + np.cos(Y) * np.tan(X),
    "asin(x) - acos(x) + atan(y)": np.arcsin(X) - np.arccos(X) + np.arctan(Y),
    "atan2(y, x) * 180 / pi + hypot(x, y)": np.degrees(np.arctan2(Y, X)) + np.hypot(X, Y),
    "floor(x) + 10 * ceil(x) + 100 * round(x) + 1000 * sign(x)": [-1101, 0, 1010, 1110, 1010],
    "mod(y, 4) + clip(x, 0, 0.6)": [2, 1, 2.5, 1.6, 1.3],
    "interp(y, [0, 2, 6], [10, 20, 0])": np.interp(Y, [0, 2, 6], [10, 20, 0]),
    "where(x > 0 and not y in [1, 5], y, -1)": [-1, -1, 6, -1, -1],
    "where(delay(x, 1.2s) >= 0, sin(delay(y, 1.2s)), 9)": [9, 9, math.sin(-3), math.sin(-3), math.sin(1)],
    "bit(y, 1) + known(x)": [2, 1, 2, 1, 1],
}


@pytest.mark.parametrize(("text", "expected"), EXPECTED_VALUES.items())
def test_values_on_arrays_frames_tensors_and_streams(text, expected):
    formula, data = stlkit.parse(f"{text} > 0"), {"x": X, "y": Y}
    assert stlkit.parse(str(formula)) == formula
    assert stlkit.robustness(formula, data, TIME) == pytest.approx(expected)
    assert stlkit.robustness(formula, pd.DataFrame({"time_s": TIME, **data})) == pytest.approx(expected)
    tensors = {name: torch.tensor(values) for name, values in data.items()}
    assert stlkit.robustness(formula, tensors, TIME).numpy() == pytest.approx(expected)
    monitor = stlkit.Monitor(ast.Always(formula))
    assert [monitor.update(TIME[row], {"x": X[row], "y": Y[row]}) for row in range(5)] == pytest.approx(expected)
    monitor.close()
    assert monitor.verdict == stlkit.check(ast.Always(formula), data, time=TIME).verdict != "inconclusive"


@settings(max_examples=settings().max_examples // 2)
@given(formulas(2), traces(max_size=10, missing=True))
def test_where_follows_the_truth_of_its_condition(condition, trace):
    formula = stlkit.parse(f"always (where({condition}, 1, -1) > 0)")
    assert stlkit.parse(str(formula)) == formula
    signals, time = trace
    signals = {name: np.append(0, values[1:]) for name, values in signals.items()}
    expected, actual = (stlkit.check(text, signals, time=time) for text in (f"always (not not ({condition}))", formula))
    assert [episode[:2] for episode in actual.episodes] == [episode[:2] for episode in expected.episodes]
    assert actual.verdict in (expected.verdict, "inconclusive")


def test_where_ignores_an_unknown_branch_and_nests_in_aggregates():
    data = {"mode": ["ON", "OFF", "ON", "ON"], "power": [2, math.nan, 4, 0]}
    result = stlkit.check('integral(where(mode == "ON", power, 0)) < 20', data, time=[0, 1, 3, 4])
    assert (result.verdict, result.robustness) == ("pass", 14)


def test_membership_takes_numbers_and_text():
    data = {"gear": [1, 2, 5], "mode": ["A", "B", "A"]}
    assert stlkit.check('always (mode in ["A", "B"])', data)
    assert stlkit.check("always (gear in [1, 2, 3])", data).episodes[0].start == 2
    assert format_spec("require r=always(gear in[1,2])\n") == "require r = always (gear in [1, 2])\n"


@given(st.integers(-(2**63), 2**63 - 1) | st.sampled_from([2**62 - 1, 2**62, -1, -(2**60) - 1]), st.integers(0, 63))
def test_bit_is_exact_for_64_bit_integers(number, index):
    for dtype, value in ((np.int64, number), (np.uint64, number % 2**64)):
        result = stlkit.check(f"always (bit(flags, {index}))", {"flags": np.array([value] * 2, dtype)})
        assert result.verdict == ("pass" if number >> index & 1 else "fail")


def test_bit_of_a_fraction_is_undefined():
    assert stlkit.check("always (bit(flags, 0))", {"flags": [1, 1.5]}).causes[0].kind == "undefined"


def test_known_is_false_for_missing_and_expired_values():
    time = np.append(np.arange(20.0), np.arange(100.0, 120))
    data = {"x": np.where(time == 3, np.nan, 1)}
    starts = [episode.start for episode in stlkit.check("always (known(x))", data, time=time).episodes]
    assert starts == pytest.approx([3, 29])
    assert stlkit.check("always (known(x) -> x > 0)", data, time=time)


def test_known_is_not_decided_on_a_stream_while_a_value_may_still_hold():
    monitor = stlkit.Monitor("always (known(door) and x < 10)")
    for time in range(40):
        monitor.update(time, {"x": 1} | ({"door": 0} if time in (0, 1, 30, 35, 39) else {}))
        assert monitor.verdict == "inconclusive"
    monitor.close()
    assert monitor.verdict == "pass"


def test_new_names_are_not_reserved():
    data = {"pi": [1, 2], "sin": [1, 1], "in": [3, 3], "where": [0, 0]}
    assert stlkit.check("always (pi < 3 and sin == 1 and in > where)", data).verdict == "pass"
    assert stlkit.check("always (clip(pi) == 7)", data, functions={"clip": lambda x: 0 * x + 7})
    assert stlkit.check("const pi = 3\nlet sign(v) = v > 0\nrequire r = always (sign(sin) and pi == in)", data)
    assert stlkit.check("const limit = sin(pi / 2)\nrequire r = always (x <= limit)", {"x": [1, 0]}).robustness == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("atan2(x) > 0", "takes 2 arguments"),
        ("sin(x > 0) > 0", "is a condition"),
        ("interp(x, [0, 1], [1]) > 0", "equal length"),
        ("interp(x, [1, 1], [1, 2]) > 0", "must increase"),
        ("x in []", "empty"),
        ("sine(x) > 0", "Did you mean `sin`"),
    ],
)
def test_wrong_call_is_an_error_with_a_caret(text, message):
    with pytest.raises(stlkit.StlkitError, match=message) as caught:
        stlkit.check(f"always ({text})", {"x": X})
    assert "^" in str(caught.value)


@settings(max_examples=settings().max_examples // 2)
@given(formulas(2), traces(max_size=10))
def test_where_selects_by_the_verdict_on_arrays_and_tensors(condition, trace):
    signals, time = trace
    formula, robustness = stlkit.parse(f"where({condition}, 1, -1) > 0"), stlkit.robustness(condition, signals, time)
    actual = stlkit.robustness(formula, signals, time)
    assert (actual == np.sign(robustness))[robustness != 0].all()
    tensors = {name: torch.tensor(values) for name, values in signals.items()}
    assert stlkit.robustness(formula, tensors, time).tolist() == actual.tolist()
