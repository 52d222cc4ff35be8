"""Converts a parent's term to a cause formula."""

import math
from typing import NamedTuple

import numpy as np

from stlkit.plugin import ast
from stlkit_plugins.causal.arrays import Mask
from stlkit_plugins.causal.conditional.description import Thresholds
from stlkit_plugins.causal.conditional.predictors import Predictor
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.conditional.terms import AnyTerm, JointOperator, JointTerm, Term, TermForm
from stlkit_plugins.causal.grid import UniformGrid
from stlkit_plugins.causal.intervals import make_duration, make_interval


class CauseFormula(NamedTuple):
    formula: ast.Formula
    triggered: Mask  # The rows that are the last sample of an occurrence.
    horizon: int  # The number of samples from the first to the last.
    is_negated: bool = False  # Whether the formula is true where the term is low.


def build_cause_formula(space: SearchSpace, term: AnyTerm, thresholds: list[Thresholds]) -> CauseFormula:
    if isinstance(term, JointTerm):
        return _build_joint_cause(space, term, thresholds)
    return _build_rule_cause(space, term, thresholds[0]) if term.is_rule else _build_graded_cause(space, term)


def _build_joint_cause(space: SearchSpace, joint: JointTerm, thresholds: list[Thresholds]) -> CauseFormula:
    """A product of two levels is illustrated by whether both are on the same side of their medians."""
    start = max(factor.first_lag + factor.duration - 1 for factor in joint.factors)
    operands, masks, rows = [], [], np.arange(len(space.grid.position))
    for factor, bounds in zip(joint.factors, thresholds, strict=True):
        formula, triggered, horizon, _ = build_cause_formula(space, factor, [bounds])
        offset = start - factor.first_lag - horizon
        operands.append(ast.Eventually(formula, make_window(offset, offset, space.grid)) if offset else formula)
        masks.append(triggered[space.grid.lag_rows(rows, factor.first_lag - joint.first_lag)])
    horizon = start - joint.first_lag
    if joint.operator == JointOperator.XOR:
        return CauseFormula(ast.Not(ast.Iff(*operands)), masks[0] != masks[1], horizon)
    if joint.operator == JointOperator.OR:
        return CauseFormula(ast.Or(tuple(operands)), masks[0] | masks[1], horizon)
    if joint.left.is_rule or joint.right.is_rule:
        return CauseFormula(ast.And(tuple(operands)), masks[0] & masks[1], horizon)
    return CauseFormula(ast.Iff(*operands), masks[0] == masks[1], horizon)


def _build_rule_cause(space: SearchSpace, term: Term, thresholds: Thresholds) -> CauseFormula:
    predicate = make_predicate(space.predictors[term.predictor], *thresholds)
    triggered, horizon = space.evaluate_predicate(term).astype(bool), term.duration - 1
    sustained = ast.Always(predicate, make_window(0, horizon, space.grid, term.form == TermForm.ONSET))
    if term.form != TermForm.ONSET:
        return CauseFormula(sustained if horizon else predicate, triggered, horizon)
    rise = ast.Rise(predicate)
    return CauseFormula(ast.And((rise, sustained)) if horizon else rise, triggered & ~np.roll(triggered, 1), horizon)


def _build_graded_cause(space: SearchSpace, term: Term) -> CauseFormula:
    """Illustrate a graded term: the predictor is rising, is between its quartiles, or is above its median."""
    predictor = space.predictors[term.predictor]
    if term.form == TermForm.CHANGE and predictor.max_code > 2:
        return CauseFormula(*build_trend_predicate(predictor, True, space.grid), 0)
    cumulative, values = np.bincount(predictor.codes)[1:].cumsum(), predictor.channel.values
    low, median, high = (
        predictor.round_threshold(np.searchsorted(cumulative, cumulative[-1] * np.array([q - 0.05, q + 0.05])) + 1)
        for q in (0.25, 0.5, 0.75)
    )
    if term.form == TermForm.DISTANCE and low < high:
        return CauseFormula(make_predicate(predictor, low, high), (values > low) & (values < high), 0, True)
    return CauseFormula(make_predicate(predictor, median, None), values > median, 0)


def convert_offset(offset: int, grid: UniformGrid, is_from_sample: bool = False) -> float:
    """Convert a number of samples to a time, with no more digits than the jitter leaves significant.

    If it is counted from a sample's instant, and not from a stretch of time, the jitter is added to reach its sample.
    """
    digits = math.ceil(-math.log10(grid.jitter / 20)) if grid.jitter else 9
    return round(offset * grid.period + grid.jitter * (is_from_sample and offset > 0), digits)


def make_window(first: int, last: int, grid: UniformGrid, is_from_sample: bool = False) -> ast.Interval:
    lower, upper = (convert_offset(offset, grid, is_from_sample) for offset in (first, last))
    return make_interval(lower, upper, grid.unit)


def make_predicate(predictor: Predictor, lower: float | None, upper: float | None) -> ast.Formula:
    channel = predictor.channel
    name = channel.expression or ast.Name(channel.signal)
    if channel.category is not None:
        return ast.Compare("==" if upper is None else "!=", name, ast.Text(channel.category))
    if channel.is_boolean:
        return ast.Flag(channel.signal) if upper is None else ast.Not(ast.Flag(channel.signal))
    sides: list[tuple[ast.Comparison, float | None]] = [(">", lower), ("<", upper)]
    operands = tuple(ast.Compare(sign, name, ast.Number(limit)) for sign, limit in sides if limit is not None)
    return operands[0] if len(operands) == 1 else ast.And(operands)


def build_trend_predicate(predictor: Predictor, increases: bool, grid: UniformGrid) -> tuple[ast.Formula, Mask]:
    """Return the predicate that the signal is rising (or falling), and the rows where it is true."""
    name, values, period = ast.Name(predictor.channel.signal), predictor.channel.values, predictor.refresh_period
    previous = values[grid.lag_rows(np.arange(len(values)), period)]
    true = values > previous if increases else values < previous
    comparison: ast.Comparison = ">" if increases else "<"
    if grid.unit == "steps" and period == 1:
        return ast.Compare(comparison, ast.Rate(name), ast.Number(0)), true
    delay = make_duration(convert_offset(period, grid), grid.unit)
    return ast.Compare(comparison, name, ast.Delay(name, delay)), true
