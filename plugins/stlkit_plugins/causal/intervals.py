"""Reads, builds and shifts the time bounds of formulas."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from stlkit.plugin import ast, convert_duration, evaluate_constant, get_operator, timing

get_timing = lru_cache(maxsize=1 << 13)(timing)


def get_bound_unit(*formulas: ast.Formula) -> ast.Unit | None:
    """Return "s" if any bound of `formulas` is a time, None if all are unitless, and otherwise "steps"."""
    nodes = [*ast.walk(formula) for formula in formulas]
    bounds = [*(node.lower, node.upper) for node in nodes if isinstance(node, ast.Interval)]
    bounds += [node.by for node in nodes if isinstance(node, ast.Delay)]
    units = {number.unit for number in map(evaluate_constant, bounds) if 0 < number.value < math.inf}
    return "s" if units & ast.SECONDS_PER_UNIT.keys() else None if units == {None} else "steps"


def make_duration(value: float, unit: ast.Unit | None) -> ast.Number:
    """Return a duration literal. Seconds become days, hours or minutes if that gives an integer."""
    value = round(float(value), 9)
    if not 0 < value < math.inf:
        return ast.Number(value)
    larger_units: tuple[ast.Unit, ...] = ("d", "h", "min") if unit == "s" else ()
    for larger_unit in larger_units:
        if not value % ast.SECONDS_PER_UNIT[larger_unit]:
            return ast.Number(value / ast.SECONDS_PER_UNIT[larger_unit], larger_unit)
    return ast.Number(value, unit)


def format_duration(value: float) -> str:
    """Format an integer exactly, and any other `value` with four significant digits."""
    return np.format_float_positional(value, 4 if value % 1 else None, fractional=False, trim="-")


def make_interval(lower: float, upper: float, unit: ast.Unit | None) -> ast.Interval:
    return ast.Interval(make_duration(lower, unit), make_duration(upper, unit))


def get_bounds(interval: ast.Interval) -> tuple[float, float]:
    """Return the lower and upper bound, in seconds if they are times."""
    lower, upper = (convert_duration(evaluate_constant(bound), "s") for bound in (interval.lower, interval.upper))
    return lower, upper


def shift_formula(formula: ast.Formula, offset: float, unit: ast.Unit | None) -> ast.Formula:
    """Shift `formula` later by `offset`. A negative `offset` must not move its first sample before time 0."""
    if not offset:
        return formula
    if isinstance(formula, ast.Windowed) and get_operator(formula).direction == "future":
        lower, upper = get_bounds(formula.interval)
        outer_offset = max(offset, -lower)
        operand = shift_formula(formula.operand, offset - outer_offset, unit)
        if upper + outer_offset == 0:
            return operand
        shifted = make_interval(lower + outer_offset, upper + outer_offset, unit)
        return type(formula)(operand, replace(formula.interval, lower=shifted.lower, upper=shifted.upper))
    if offset > 0:
        return ast.Eventually(formula, make_interval(offset, offset, unit))
    if isinstance(formula, ast.Next):
        return shift_formula(formula.operand, offset + 1, unit)
    if isinstance(formula, ast.Junction | ast.Connective | ast.Spanning | ast.Not):
        return ast.map_children(formula, lambda n: shift_formula(n, offset, unit) if isinstance(n, ast.Formula) else n)
    return formula
