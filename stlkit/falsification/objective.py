"""Scores simulations against a requirement, and predicted features against a subsampled approximation of it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from stlkit.checking import Suite, make_spec
from stlkit.checking.evaluator import FormulaEvaluator
from stlkit.checking.requirements import CompiledRequirement
from stlkit.checking.verdicts import compute_verdict
from stlkit.engine import Functions, TimeRange, compute_robustness, saturate_triggers
from stlkit.errors import SpecError
from stlkit.falsification.protocols import Trial
from stlkit.falsification.simulation import make_log
from stlkit.falsification.space import InputSpace
from stlkit.language import ast, evaluate_constant
from stlkit.language.constants import convert_duration
from stlkit.signals import Floats
from stlkit.signals.alignment import Aligner

_FEATURE_STEP_COUNT = 120
_MAX_CONJUNCTS = 32
_MAX_FEATURE = 1e100  # Sums of products of features must not overflow.
_MIN_INFEASIBILITY = 1e-12
_SCREENED_FUNCTIONS = ("abs", "min", "max")


class Assumption:
    """A formula over the inputs and parameters, which every simulated point must pass."""

    def __init__(self, formula: ast.Formula | None, space: InputSpace, functions: Functions | None) -> None:
        self.formula, self._space = formula, space
        self._suite = Suite(make_spec([formula]), functions) if formula else None
        for node in ast.walk(formula) if formula else ():
            if isinstance(node, ast.Name | ast.Flag) and node.name not in space.names:
                hint = "Write a condition on outputs as the trigger of a requirement: `CONDITION -> ...`."
                raise SpecError(f"The assumption reads `{node.name}`, which is not an input.", hint, node.span)

    def measure_infeasibility(self, point: Floats) -> float:
        if not (suite := self._suite):
            return 0.0
        requirement, log = suite.requirements[0], make_log(self._space, point, self._space.time, {})
        evaluator = suite.make_evaluator(suite.make_aligner(log), requirement)
        if (upper := _compute_initial_bound(requirement.formula, evaluator)) < 0:
            return max(-upper, _MIN_INFEASIBILITY)
        return _MIN_INFEASIBILITY * (compute_verdict(requirement, evaluator, allow_pending=True) != "pass")


def _compute_initial_bound(formula: ast.Formula, evaluator: FormulaEvaluator) -> float:
    """Return the upper bound at time zero. It is negative exactly where the verdict is a fail, even for a tie."""
    return float(evaluator.compute_upper_bound(formula, TimeRange.from_instant(evaluator.log_range.start)).values[0])


class Objective:
    """The `SearchProblem` of one requirement.

    Its features are the expressions that the requirement compares, on a coarse grid. A screen is the requirement over
    the features, with each window snapped to that grid, so that batches run on the discrete kernels.
    """

    def __init__(self, requirement: CompiledRequirement, suite: Suite, space: InputSpace, assumption: Assumption):
        self.requirement, self._suite, self._time_step = requirement, suite, space.time_step
        self.channels, self.snap_points = space.channel_indices, space.snap_points
        self.measure_infeasibility = assumption.measure_infeasibility
        self._grid, self._period = np.linspace(0, space.duration, _FEATURE_STEP_COUNT + 1, retstep=True)
        self._features: dict[ast.Node, str] = {}
        self._margin_formula, screen = (
            saturate_triggers(requirement.formula),
            self._approximate_node(requirement.formula),
        )
        parts = dict.fromkeys([screen, *islice(_split_conjuncts(screen), _MAX_CONJUNCTS)])
        self._screens = [(saturate_triggers(part), part) for part in parts]
        if self._margin_formula is not requirement.formula:  # The margin ignores where a trigger almost fires.
            self._screens.append((screen, screen))
        self.variant_count = len(self._screens)

    def _add_feature(self, node: ast.Node) -> ast.Name:
        return ast.Name(self._features.setdefault(node, f"feature{len(self._features)}"))

    def _approximate_node(self, node: Any) -> Any:
        match node:
            case ast.Interval():
                lower, upper = self._count_steps(node.lower), self._count_steps(node.upper)
                return ast.steps(lower, max(upper, lower))
            case ast.Expr() if not ast.has_names(node):
                return node
            case ast.Compare("<" | "<=" | ">" | ">="):
                return ast.map_children(node, self._approximate_node)
            case ast.Expr() if not _has_screened_operand(node):
                return self._add_feature(node)
            case ast.Formula() if not any(isinstance(child, ast.Formula) for child in ast.get_children(node)):
                return ast.Compare(">", self._add_feature(node), ast.Number(0.0))  # Its truth value, as ±1.
        return ast.map_children(node, self._approximate_node)

    def _count_steps(self, bound: ast.Expr) -> float:
        number = evaluate_constant(bound)
        seconds = number.value * self._time_step if number.unit == "steps" else convert_duration(number, "s")
        return seconds if seconds in (0, math.inf) else max(round(seconds / self._period), 1)

    def evaluate_trial(self, point: Floats, aligner: Aligner) -> Trial:
        evaluator, formula = self._suite.make_evaluator(aligner, self.requirement), self.requirement.formula
        margin = robustness = _compute_initial_bound(formula, evaluator)
        if self._margin_formula is not formula:
            margin = _compute_initial_bound(self._margin_formula, evaluator)
        features = np.array([self._sample_feature(node, evaluator) for node in self._features]).ravel()
        features = np.where(features == features, features, 0.0).clip(-_MAX_FEATURE, _MAX_FEATURE)
        return Trial(point, margin, robustness, features)

    def is_violated(self, trial: Trial, aligner: Aligner) -> bool:
        """Whether the verdict of `check` is a fail, which needs a negative margin."""
        if trial.margin >= 0:
            return False
        return compute_verdict(self.requirement, self._suite.make_evaluator(aligner, self.requirement), False) == "fail"

    def _sample_feature(self, node: Any, evaluator: FormulaEvaluator) -> Floats:
        is_formula = isinstance(node, ast.Formula)
        evaluate = evaluator.compute_upper_bound if is_formula else evaluator.evaluate_expression
        function = evaluate(node, evaluator.log_range)
        values: Floats = function.values[function.time.searchsorted(self._grid, "right") - 1]
        return np.sign(values) if is_formula else values

    def score_features(self, features: Floats, variant: int = 0) -> tuple[Floats, Floats]:
        traces = features.reshape(len(features), -1, len(self._grid)).transpose(1, 0, 2)
        signals = dict(zip(self._features.values(), traces, strict=True)) or {"": np.zeros((len(features), 1))}
        margin_screen, screen = self._screens[variant]
        robustness = compute_robustness(screen, signals, at=0)
        return robustness if margin_screen is screen else compute_robustness(margin_screen, signals, at=0), robustness


def _split_conjuncts(formula: ast.Formula) -> Iterator[ast.Formula]:
    """Yield formulas whose conjunction is `formula`."""
    match formula:
        case ast.And(operands):
            yield from (part for operand in operands for part in _split_conjuncts(operand))
        case ast.Always(operand) | ast.Initially(operand):
            yield from (replace(formula, operand=part) for part in _split_conjuncts(operand))
        case ast.Implies(_, right):
            yield from (replace(formula, right=part) for part in _split_conjuncts(right))
        case _:
            yield formula


def _has_screened_operand(expr: ast.Expr) -> bool:
    """Whether `expr` is a sum with a term such as `abs(e)`. The smoother trace of `e` is predicted instead."""
    if isinstance(expr, ast.Call):
        return expr.function in _SCREENED_FUNCTIONS
    is_sum = isinstance(expr, ast.Negate) or (isinstance(expr, ast.Arithmetic) and expr.operation in "+-")
    return is_sum and any(
        _has_screened_operand(child) for child in ast.get_children(expr) if isinstance(child, ast.Expr)
    )
