import re

import numpy as np
import pytest

from stlkit import StlkitError, parse
from stlkit.engine import initial_robustness
from stlkit.plugin import PlainContext
from stlkit.results.evaluation import evaluate_model
from stlkit.signals import Traces
from stlkit_plugins.codeword import Codeword, Codewords, Tighten
from stlkit_plugins.codeword.atoms import shift_atoms
from stlkit_plugins.conformal import ClassSets
from stlkit_plugins.kong.learner import Separator
from stlkit_plugins.simulators import Naval
from tests.learning.samples import IdentityModel

LEVELS = Traces.from_arrays(np.r_[np.linspace(5, 6, 20), np.linspace(-6, -5, 20)][:, None], ["up"] * 20 + ["down"] * 20)


def make_threshold_model(threshold):
    return Codewords([parse(f"always (x0 > {threshold})")], {"up": [1], "down": [-1]})


def tighten_threshold(model, **options):
    return Tighten(model, compare=(), **options).learn(LEVELS, PlainContext()).formulas[0].operand.right.value


def test_naval_margins_shrink_without_losing_accuracy():
    train, test, context = Naval(1000).load(), Naval(1000, seed=1).load(), PlainContext()
    initial = Codeword().learn(train, PlainContext())
    tight = Tighten(initial).learn(train, context)
    before, after = evaluate_model(initial, test), evaluate_model(tight, test)
    assert after.measures["median_margin"] < 2 / 3 * before.measures["median_margin"]
    assert after.accuracy >= before.accuracy - 0.01
    assert after.measures["psr"] >= before.measures["psr"] - 0.01
    structures = [re.sub(r"([<>]) \S+", r"\1", str(formula)) for formula in (*initial.formulas, *tight.formulas)]
    assert structures[:3] == structures[3:]
    margins = [row[-1] for row in context.blocks[1].rows]
    assert margins[0] > margins[1] > margins[-1]


def test_each_loss_term_limits_the_threshold():
    assert tighten_threshold(make_threshold_model(3), gamma=1, rank=0, anchor=0, sign=0) > 4.8
    assert 3.7 < tighten_threshold(make_threshold_model(3), gamma=1, rank=0, anchor=0) < 4.2
    assert tighten_threshold(make_threshold_model(3), rank=100, lead=1, anchor=0, sign=0) < 4.3
    assert tighten_threshold(make_threshold_model(3), rank=0, anchor=10, sign=0) < 3.1


def test_thresholds_loosen_only_on_request():
    assert tighten_threshold(make_threshold_model(5.5)) == 5.5
    assert tighten_threshold(make_threshold_model(5.5), loosen=True) < 5


def test_tightening_discards_calibration():
    context = PlainContext()
    model = Tighten(ClassSets(make_threshold_model(3), 0.1, {"up": 0, "down": 0}), compare=()).learn(LEVELS, context)
    assert isinstance(model, Codewords)
    assert "dropped" in context.blocks[1].text


@pytest.mark.parametrize(("tolerance", "is_tightened"), [(0, False), (0.5, True)])
def test_tightening_is_left_out_where_it_costs_validation_accuracy(tolerance, is_tightened):
    model, context = make_threshold_model(0), PlainContext()
    validation = Traces.from_arrays([[0.5], [5], [-5]], ["up", "up", "down"])
    assert (
        Tighten(model, compare=(), validation=validation, tolerance=tolerance).learn(LEVELS, context) != model
    ) == is_tightened
    assert ("on 3 validation traces from 100.0% to 66.7%" in context.blocks[0].text) != is_tightened


def test_any_model_of_formulas_is_tightened():
    model = Tighten(Separator(parse("always[0, 0] (x0 > 3)"), ("down", "up")), compare=()).learn(LEVELS, PlainContext())
    assert isinstance(model, Separator)
    assert 3.5 < model.formula.operand.right.value < 5


def test_other_models_are_rejected():
    with pytest.raises(StlkitError, match="made of formulas"):
        Tighten(IdentityModel(("up", "down"))).learn(LEVELS, PlainContext())


@pytest.mark.parametrize(
    "text", ["G(1 <= x0 scale 2)", "not F(x0 < 1)", "G(x0 > 0 -> F[0, 2] x1 < 1)", "x0 > -1 U x1 > 0 scale 4"]
)
def test_shift_lowers_atom_margin_by_same_amount(text):
    traces, formula = Traces.from_arrays(np.random.default_rng(0).normal(size=(5, 2, 9))), parse(text)
    (shifted,) = shift_atoms([formula], [0.5], [1e-9])
    assert initial_robustness(shifted, traces) == pytest.approx(initial_robustness(formula, traces) - 0.5)
