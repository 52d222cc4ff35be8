import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import stlkit
from stlkit.signals import Clock, Log, Series

INF = math.inf


@pytest.mark.parametrize(
    ("formula", "signals", "time", "expected"),
    [
        ("x - 10 + 10 > 0", {"x": [8]}, None, {0: 8}),
        ("x / 2 * 4 > 0", {"x": [8]}, None, {0: 16}),
        ("x > (50 + 0)", {"x": [25, 75, 100]}, None, [-25, 25, 50]),
        ("G[0,1](x > 0)", {"x": [2, 3, 1]}, None, [2, 1, 1]),
        ("x > 0 U[2,3] y > 0", {"x": [-1, 1, 1, 1], "y": [-1, -1, 1, 1]}, None, {0: -1}),
        ("h < 0.5 U[0,1] h >= 0.5", {"h": [0, 1, 1]}, [0, 0.5, 1], {0: 0.5}),
        ("x > 0 S[1,2] y > 0", {"x": [5, 4, -1], "y": [1, -4, 6]}, None, {2: -1}),
        ("F(x > 0 and next(x < 1))", {"x": [9, 9, 0, 9]}, None, {0: 1}),
        ("F[0,1](x > 0)", {"x": [-1, 3, 3]}, [0, 5, 6], [-1, 3, 3]),
        ("x > 0 unless y > 0", {"x": [1, 2, 3], "y": [-1, -1, -1]}, None, {0: 1}),
        ("O[1,2](x > 0)", {"x": [3, -1, -1]}, [0, 5, 6], {1: 3}),
        ("F[0.2,0.2](x > 0)", {"x": [1, 2, 3, 4]}, [0, 0.1, 0.3, 0.7], {1: 3}),
        ("F[0,200ms](x > 0)", {"x": [1, 2, 3, 4]}, 1.7e9 + np.array([0, 0.1, 0.3, 0.7]), [2, 3, 3, 4]),
        ("G[0,1e18](x > 0)", {"x": [2, 1, 3]}, None, [1, 1, 3]),
        ("F[0, n](x > c)", {"x": [1, 2, 3], "c": 2, "n": 1}, None, [0, 1, 1]),
        ('mode != "A" or on', {"mode": ["A", "B", "A"], "on": [False, False, True]}, None, [-INF, INF, INF]),
        ("mode == delay(mode, 1 steps)", {"mode": ["A", "B", "B"]}, None, [INF, -INF, INF]),
        ("sqrt(x) + log(exp(x)) > 2^2", {"x": [4]}, None, [2]),
    ],
)
def test_known_answers(formula, signals, time, expected):
    for _ in range(2):  # The second call reuses the compiled formula.
        actual = stlkit.robustness(formula, signals, time)
        for at, value in expected.items() if isinstance(expected, dict) else enumerate(expected):
            assert actual[at] == value


def test_let_binding_equals_inlined_formula(tmp_path):
    (tmp_path / "a.stl").write_text("let high = eventually[0,2] (x > 0)\nrequire r = always (high or next high)")
    [named] = stlkit.language.load_spec(tmp_path / "a.stl").requirements
    x = {"x": np.random.default_rng(0).normal(size=30)}
    inlined = stlkit.robustness("G(F[0,2](x > 0) or next F[0,2](x > 0))", x)
    np.testing.assert_array_equal(stlkit.robustness(named.formula, x), inlined)


@pytest.mark.parametrize(
    ("formula", "signals", "options", "message"),
    [
        ("F x > 0", {"x": np.array([1, math.nan])}, {}, "`x` is NaN at index 1"),
        ("F sqrt(x) > 0", {"x": [[1, 1], [1, -1]]}, {}, r"`sqrt\(x\)` is NaN at index \(1, 1\)"),
        ("F speed > 0", {"Speed": [1]}, {}, "Did you mean `Speed`"),
        ("x > y", {"x": [1, 2], "y": [1, 2, 3]}, {}, "shape"),
        ("x > y", {"x": [1, 2], "y": [1]}, {}, "shape"),
        ("F[0,5s] x > 0", {"x": [1, 2]}, {}, "no times"),
        ("F[0,1] x > 0", {"x": [1, 2]}, {"time": np.array([1.0, 0.0])}, "steps back"),
        ("F[0,1] x > 0", {"x": [1, 2]}, {"time": [0, 1, 2]}, "shape"),
        ("F[0,T] x > 0", {"x": [1, 2], "T": [1, 2]}, {}, "single number"),
        ("F[a,1] x > 0", {"x": [1, 2], "a": 3}, {}, "after its end"),
        ("F x > 0", {"x": [1, 2]}, {"at": 2}, "no step 2"),
        ("F x > 0", {"x": [1, 2]}, {"at": 0.5}, "integer"),
        ("F x > 0", {"x": [1, 2]}, {"smooth": 0}, "positive"),
        ("F x", {"x": [1, 2]}, {}, "other than 0 and 1"),
        ("F x > 0", {"x": ["a"]}, {}, "is text"),
        ('F x == "a"', {"x": [1]}, {}, "cannot be compared with text"),
        ("F sqr(x) > 0", {"x": [1]}, {"functions": {}}, "Did you mean `sqrt`"),
        ("F x > 0", np.zeros(3), {}, "mapping"),
    ],
)
def test_invalid_input_error_names_the_cause(formula, signals, options, message):
    for _ in range(2):
        with pytest.raises(stlkit.StlkitError, match=message):
            stlkit.robustness(formula, signals, **options)


def test_array_layouts_and_dtypes():
    table = np.random.default_rng(0).integers(-9, 9, (3, 2, 40))
    expected = stlkit.robustness("G[0,3] x > 0", {"x": table[:, 1].astype(float)})
    for x in (table[:, 1], table.astype(np.float32)[:, 1], np.asfortranarray(table[:, 1], ">f8")):
        np.testing.assert_array_equal(stlkit.robustness("G[0,3] x > 0", {"x": x}), expected)
        np.testing.assert_array_equal(stlkit.robustness("G[0,3] x > 0", {"x": x[0]}), expected[0])
    assert stlkit.robustness("G x > 0", {"x": np.empty((2, 0))}).shape == (2, 0)


def test_per_trace_constant():
    actual = stlkit.robustness("G x > c", {"x": [[3, 4], [5, 6]], "c": [[1], [2]]}, at=0)
    assert actual.tolist() == [2, 3]


def test_data_frame_with_datetimes():
    frame = pd.DataFrame(
        {"time": pd.to_datetime(["2026-01-01 10:00", "2026-01-01 10:01", "2026-01-01 10:09"]), "x": [1, 2, 3]}
    )
    assert stlkit.robustness("F[0, 2min] x > 0", frame).tolist() == [2, 2, 3]


def test_rate_ignores_held_values():
    slow, fast = (
        Series(np.array([0.0, 2, 4]), np.array([0.0, 2, 8])),
        Series(np.array([0, 1.9, 3]), np.zeros(3)),
    )
    log = Log("two clocks", {"x": slow, "y": fast}, 4.0, Clock("s"))
    assert stlkit.robustness("rate(x) > y", log).tolist() == [0, 0, 1, 1, 3]


def test_conjunction_of_3000_terms():
    formula = " and ".join(f"F[0,{term % 7}](x > {term})" for term in range(3000))
    assert stlkit.robustness(formula, {"x": np.zeros(50)}, at=0) == -2999


def test_concurrent_calls_match_serial_calls():
    formula, rng = stlkit.parse("G[0,50](x > 0 U[1,9] x < -1)"), np.random.default_rng(0)
    inputs = [{"x": rng.normal(size=size)} for size in [100, 30_000, 400_000] * 4]
    with ThreadPoolExecutor(6) as pool:
        actual = list(pool.map(lambda signals: stlkit.robustness(formula, signals), inputs))
    for signals, values in zip(inputs, actual, strict=True):
        np.testing.assert_array_equal(values, stlkit.robustness(formula, signals))
