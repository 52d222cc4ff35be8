import math

import numpy as np
import pytest

import stlkit
from stlkit.engine import saturate_triggers

RULE = "always (gear == 2 -> rpm < 5000)"


def test_margin_ignores_how_far_the_trigger_exceeds_its_threshold():
    result = stlkit.check(RULE, {"gear": [2, 1, 2, 2, 3], "rpm": [5500, 9900, 9000, 6000, 9900]})
    assert (result.verdict, result.robustness, result.margin) == ("fail", 0, -4000)
    assert result.episodes.margins.tolist() == [-500, -4000]
    assert result.episodes[1:].margins.tolist() == [-4000]
    [outcome] = result.to_json()["results"]
    assert (outcome["margin"], [episode["margin"] for episode in outcome["episodes"]]) == (-4000, [-500, -4000])
    assert "margin" in str(result).splitlines()[2]


@pytest.mark.parametrize(
    ("formula", "gears", "expected"),
    [
        (RULE, [1, 2], 800),
        (RULE, [1, 3], math.inf),
        ("always (gear > 2 -> rpm < 5000)", [2, 3], 800),
        ("always (gear >= 2 -> rpm < 5000)", [2, 3], 100),
        ("always (rise(gear == 2) -> rpm < 5000)", [1, 2], 800),
        ("always (rpm < 5000)", [1, 2], 100),
    ],
)
def test_margin_of_a_pass(formula, gears, expected):
    result = stlkit.check(formula, {"time": [0, 1], "gear": gears, "rpm": [4900, 4200]})
    assert (result.verdict, result.margin) == ("pass", expected)


def test_inconclusive_outcome_has_no_margin():
    assert stlkit.check(RULE, {"gear": [2, 2, 2], "rpm": [1, math.nan, 1]}).margin is None


def test_logs_are_ranked_by_margin():
    logs = [{"p": [9.0], "q": [-5.0]}, {"p": [0.1], "q": [-50.0]}]
    result = stlkit.check("always (p > 0 -> q > 0)", logs)
    assert [summary.name for summary in result.by_log] == ["data[1]", "data[0]"]
    assert (result.margin, result.robustness) == (-50, -5)


@pytest.mark.parametrize("window", ["[0, 2]", "[0.3, 1.4]"], ids=["on the grid", "off the grid"])
def test_batched_margin_equals_robustness_with_a_boolean_trigger(window):
    x, y = np.random.default_rng(0).integers(-2, 3, (2, 30, 12)).astype(float)
    signals = {"time": np.arange(12.0), "x": x, "y": y, "p": x >= 0, "q": x == 1}
    template = f"always[0, 3] (once{window} ({{}} and not {{}}) -> eventually{window} (y > 0.5))"
    margin_formula = saturate_triggers(stlkit.parse(template.format("x >= 0", "x == 1")))
    expected = stlkit.robustness(template.format("p", "q"), signals)
    np.testing.assert_array_equal(stlkit.robustness(margin_formula, signals), expected)


def test_formula_without_a_trigger_is_not_rewritten():
    formula = stlkit.parse("always (x > 0 or eventually (y > 0))")
    assert saturate_triggers(formula) is formula
