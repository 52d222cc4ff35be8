import math

import numpy as np
import pytest

import stlkit
from stlkit.checking.explanation.builder import explain_violation
from stlkit.engine import Instant
from stlkit.signals import Log
from tests.checking.factories import make_evaluator

NAN = math.nan


@pytest.mark.parametrize(
    ("formula", "signals", "expected"),
    [
        (
            "G(x < 5)",
            {"x": [0, 6, 9, 0]},
            "x had to stay below 5, but was 6 at step 1 and reached 9 at step 2",
        ),
        ("G(5 > x)", {"x": [5.0000001]}, "x had to stay below 5, but was 5.0000001 at step 0"),
        ("G(1 < x <= 2)", {"x": [2, 3]}, "x had to be at most 2 at step 1 and was 3"),
        ("G(x < y)", {"x": [3], "y": [2]}, "x had to stay below y, but was 3 (against 2) at step 0"),
        (
            "G(x > 1 or y > 1)",
            {"x": [0], "y": [1]},
            "x had to be above 1 at step 0 and was 0; failing that, y had to be above 1 at step 0 and was 1",
        ),
        (
            "not F(x > 3)",
            {"x": [0, 4]},
            "x had to stay at or below 3 until the end of the log, but was 4 at step 1",
        ),
        (
            "G(p -> F[1,2] x < 0)",
            {"p": [True, False, False], "x": [-1, 5, 2]},
            "p was true at step 0; x had to drop below 0 between step 1 and step 2 and reached 2",
        ),
        (
            'G(rise(mode == "AUTO") -> next(not fault))',
            {"mode": ["OFF", "AUTO", "AUTO"], "fault": [False, False, True]},
            'mode became "AUTO" at step 1; fault had to be false at step 2 and was true',
        ),
        (
            "G(p -> O[0,1] q)",
            {"p": [False, False, True], "q": [True, False, False]},
            "p became true at step 2; q had to become true at some point since step 1 and never did",
        ),
        (
            "x > 0 until y > 0",
            {"x": [1, -2, 1], "y": [0, 0, 1]},
            "x had to stay above 0 until y was above 0, but was -2 at step 1",
        ),
        (
            "G(mode == delay(mode, 1 steps))",
            {"mode": ["OFF", "AUTO"]},
            'mode had to stay equal to delay(mode, 1 steps), but was "AUTO" (against "OFF") at step 1',
        ),
        ("x > 0 U[0,1] y > 2", {"x": [1, 1, 1], "y": [0, 1, 3]}, "y had to exceed 2 by step 1 and reached 1"),
        (
            "F[0,2] G[0,1] (x < 1)",
            {"x": [9, 4, 0, 2]},
            "x had to stay below 1 for 1 step, starting by step 2; it came closest at step 2, "
            "but x was 2 at step 3 (at least 1)",
        ),
        (
            "G(H[0,1](x > 0) -> y > 0)",
            {"x": [0, 1, 1], "y": [0, 0, 0]},
            "x stayed above 0 from step 1 to step 2; y had to be above 0 at step 2 and was 0",
        ),
        (
            "G(p <-> q)",
            {"p": [False], "q": [True]},
            "p was false at step 0; q had to be false at step 0 and was true",
        ),
        (
            "F G(x > 3)",
            {"x": [1, 5, 2]},
            "x had to be above 3 by the end of the log and stay so, but was 2 at step 2",
        ),
        (
            "not G[0,1] F(x < 3)",
            {"x": [1, 5, 2]},
            "x had to be at least 3 by step 1 and stay so, but was 2 at step 2",
        ),
        (
            "F H[0,1] p",
            {"p": [False, True, False]},
            "p had to stay true for 1 step at some point, but never did: for example, p was false at step 0",
        ),
        (
            "not G(p or q)",
            {"p": [True, True], "q": [True, True]},
            "`p or q` had to become false by the end of the log, but never did: for example, p was true at step 0",
        ),
        ("F[0,2) (x > 3)", {"x": [1, 2, 4]}, "x had to exceed 3 before step 2 and reached 2"),
        ("F[1,1] (x > 3)", {"x": [4, 2, 4]}, "x had to exceed 3 at step 1 and reached 2"),
        (
            "G(p -> G(0,2] q)",
            {"p": [True, False, False], "q": [False, True, False]},
            "p was true at step 0; q had to stay true from just after step 0 to step 2, but was false at step 2",
        ),
        (
            "G(fall(p) -> H[0,1] (x != 4))",
            {"p": [True, False], "x": [4, 0]},
            "p became false at step 1; x had to stay different from 4 from step 0 to step 1, but was 4 at step 0",
        ),
        ("G(p -> 2 < 1)", {"p": [True]}, "p was true at step 0; `2 < 1` never holds"),
    ],
)
def test_explanation_text(formula, signals, expected):
    assert stlkit.check(formula, signals).explanation == expected


@pytest.mark.parametrize(
    ("limit", "value", "expected"),
    [
        ("123456.5", 123456.7, "123456.7"),
        ("47.123456", 47.1234789, "47.123479"),
        ("47.123456", 47.123456, "47.123456"),
        ("47.123456", 99.123456, "99.1235"),
        ("1234567.5", 1234567.75, "1234567.8"),
        ("5", 1234567.75, "1234568"),
        ("0.3", 0.1 + 0.2, "0.30000000000000004"),
        ("5", math.inf, "inf"),
        ("y", 123456.7, "123456.7 (against 123456.4)"),
    ],
)
def test_value_has_enough_digits_to_differ_from_limit(limit, value, expected):
    result = stlkit.check(f"G(x < {limit})", {"x": [value], "y": [123456.4]})
    assert f"but was {expected} at" in result.explanation


def test_explanation_uses_time_format_of_log():
    time = np.datetime64("2024-05-01T17:58:31.847") + np.arange(8) * np.timedelta64(1, "s")
    signals = {"rpm": [900, 2100, 900, 900, 900, 900, 900, 900], "speed": [0, 5, 12, 19, 18, 17, 16, 70]}
    assert stlkit.check("G(rpm > 2000 -> F[0,5s] speed > 60)", signals, time=time).explanation == (
        "rpm rose above 2000 at 2024-05-01 17:58:32.847; "
        "speed had to exceed 60 by 2024-05-01 17:58:37.847 and reached 19"
    )


def test_explanation_references_subformulas_signals_and_times():
    formula = stlkit.parse("G(p > 0 -> F[1,2] q > 0)")
    log = Log.from_arrays({"p": [0, 1, 0, 0], "q": [1, 1, 0, 0]}, [0, 0.5, 1.5, 2.5])
    references = explain_violation(make_evaluator(log, formula), formula.operand, Instant(0.5)).references
    assert [(str(item.subformula), item.signals, item.truth, item.start, item.end) for item in references] == [
        ("p > 0 -> eventually[1, 2] (q > 0)", ("p", "q"), False, 0.5, 0.5),
        ("p > 0", ("p",), True, 0.5, 0.5),
        ("eventually[1, 2] (q > 0)", ("q",), False, 0.5, 0.5),
        ("q > 0", ("q",), False, 1.5, 2.5),
    ]


def test_any_episode_can_be_explained():
    result = stlkit.check("G(x < 5)", {"x": [6, 0, 0, 7]}, time=[0, 1, 2, 2])
    assert result.explain(result.episodes[1]) == "x had to stay below 5, but was 7 at 2 s"


@pytest.mark.parametrize(
    ("formula", "signals", "kind", "text"),
    [
        ("G(x < 1)", {"x": [0, NAN, NAN, 0]}, "missing", "x is missing from step 1 until step 3"),
        ("G(x < 1)", {"x": [NAN, NAN]}, "missing", "x has no value anywhere in the log"),
        (
            "G(rate(x) < 1 or y > 0)",
            {"x": [0, NAN, 0], "y": [1, 1, 0]},
            "missing",
            "x is missing from step 1",
        ),
        ("G(delay(x, 2) < 1)", {"x": [0, NAN, 0, 0]}, "missing", "x is missing from step 1"),
        ("G(x < 1)", {"x": np.zeros(11), "time": [*range(10), 99]}, "gap", "no sample between 9 s and 99 s"),
        ("G(sqrt(x) < 2)", {"x": [1, -1]}, "undefined", "`sqrt(x)` is not a number at step 1"),
        ("F[0,9](x > 0)", {"x": [0, 0]}, "pending", "it runs to step 9, and the log ends at step 1"),
        ("G(x > 0 -> next(x > 0))", {"x": [1, 1]}, "pending", "at step 1 is still open"),
        ("F[0,1](x > 0)", {"x": [NAN, 0]}, "late", "x has no value until step 1"),
        ("initially(rate(x) > 0)", {"x": [0, 1]}, "history", "needs a value from before the log starts"),
    ],
)
def test_unknown_causes(formula, signals, kind, text):
    (cause,) = stlkit.check(formula, signals).causes
    assert cause.kind == kind
    assert text in cause.text


def test_values_of_subformulas():
    values = stlkit.check("G(p > 0 -> F[0,1] q >= 2)", {"p": [1, 0, 1], "q": [0, 2, 1]}).subformulas()
    assert len(values) == 5
    response = values["eventually[0, 1] (q >= 2)"]
    assert response.truth.tolist() == [1, 1, 0]
    assert (response.lower.tolist(), response.upper.tolist()) == ([0, 0, -1], [0, 0, math.inf])
    np.testing.assert_equal(response.robustness, [0, 0, NAN])


def test_figure_has_thresholds_and_shaded_episodes():
    (figure,) = stlkit.check("G(1 < x < 5 and y < x)", {"x": [2, 7, 8, 2], "y": np.zeros(4)}).get_figures()
    first, second = figure.plots
    assert [threshold.value for threshold in first.thresholds] == [1, 5]
    assert [line.label for line in second.lines] == ["y", "x"]
    assert first.shaded == [(1, 2, "bad")]
