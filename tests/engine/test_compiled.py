"""Reuse of compiled formulas and cached leaves, and dispatch over opcodes."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import stlkit
from stlkit import engine
from stlkit.engine import bounds
from stlkit.engine.backends.piecewise.network import Query
from stlkit.engine.compiled import compile_formula, create_stream_evaluator
from stlkit.errors import SpecError
from stlkit.language import ast
from stlkit.signals import Clock, Frame

X = np.array([1.0, 2.0, 3.0])


def make_formula():
    """Build the tree directly, because `parse` caches its results."""
    return ast.Eventually(ast.Compare(">", ast.Name("x"), ast.Number(0)), ast.steps(0, 1))


def test_compiled_formula_lives_as_long_as_its_formula():
    formula = make_formula()
    compiled = weakref.ref(compile_formula(formula))
    assert compile_formula(formula) is compiled()
    assert compile_formula(formula, polarized=True) is not compiled()
    del formula
    gc.collect()
    assert compiled() is None


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda formula: pickle.loads(pickle.dumps(formula))])
def test_evaluated_formula_can_be_cloned(clone):
    formula = make_formula()
    stlkit.robustness(formula, {"x": X})
    assert clone(formula) == formula
    assert stlkit.robustness(clone(formula), {"x": X}).tolist() == [2, 3, 3]


def test_bounds_use_the_current_functions():
    formula, frame = stlkit.parse("f(x) > 0"), Frame(np.arange(3.0), {"x": X}, 2.0)
    functions = {"f": np.square}
    assert engine.compute_bound(formula, frame, "lower", functions=functions).tolist() == [1, 4, 9]
    assert engine.compute_bound(formula, frame, "lower", functions={"f": np.negative}).tolist() == [-1, -2, -3]
    assert bounds.evaluate_expression(formula.left, frame, bounds.get_log_range(frame), functions).values.tolist() == [
        1,
        4,
        9,
    ]
    functions["f"] = np.positive
    assert bounds.evaluate_expression(formula.left, frame, bounds.get_log_range(frame), functions).values.tolist() == [
        1,
        2,
        3,
    ]
    with pytest.raises(SpecError, match="no function `f`"):
        engine.compute_bound(formula, frame, "lower")


def test_leaf_is_evaluated_once_per_frame():
    formula, frame, calls = stlkit.parse("f(x) > 0"), Frame(np.arange(3.0), {"x": X}, 2.0), []
    functions = {"f": lambda values: calls.append(values) or values}
    for side in ("lower", "upper"):
        engine.compute_bound(formula, frame, side, functions=functions)
    assert len(calls) == 1


def test_interpreters_reject_an_unknown_opcode():
    formula = make_formula()
    stlkit.robustness(formula, {"x": X})
    compile_formula(formula).programs["steps"].code["opcode"][1] = 99
    with pytest.raises(NotImplementedError, match="array interpreter"):
        stlkit.robustness(formula, {"x": X})
    evaluator = create_stream_evaluator([Query(compile_formula(formula).plan)], Clock(), None)
    evaluator.nodes[2].kind = -1
    with pytest.raises(NotImplementedError, match="kind of node"):
        evaluator.feed(engine.EvaluationContext({"x": X}, X.shape))
