"""Formulas as conjunctions and disjunctions of atoms, whose margins shift with their thresholds."""

import math
from collections.abc import Iterable, Iterator, Sequence

from stlkit.plugin import ast


def iter_atoms(formulas: Iterable[ast.Formula]) -> Iterator[ast.Formula]:
    for formula in formulas:
        yield from iter_atoms(formula.operands) if isinstance(formula, ast.Junction) else (formula,)


def is_shiftable(node: ast.Formula) -> bool:
    """Return whether shifting all thresholds of `node` by one amount shifts its margin by that amount."""
    if isinstance(node, ast.Compare):
        return node.comparison not in ("==", "!=") and ast.Number in (type(node.left), type(node.right))
    operands = [child for child in ast.get_children(node) if isinstance(child, ast.Formula)]
    return bool(operands) and not isinstance(node, ast.Iff | ast.Rise | ast.Fall) and all(map(is_shiftable, operands))


def shift_atoms(
    formulas: Sequence[ast.Formula], shifts: Iterable[float], tolerances: Iterable[float]
) -> list[ast.Formula]:
    """Lower each atom's margin by its entry in `shifts`. Rounding changes it by at most that in `tolerances`."""
    changes = zip(shifts, tolerances, strict=False)

    def shift_node(node: ast.Formula) -> ast.Formula:
        if isinstance(node, ast.Junction):
            return ast.map_children(node, shift_node)
        shift, tolerance = next(changes)
        return _lower_margin(node, shift, tolerance) if is_shiftable(node) else node

    return [shift_node(formula) for formula in formulas]


def _lower_margin(node: ast.Formula, shift: float, tolerance: float) -> ast.Formula:
    match node:
        case ast.Compare(comparison, left, right, scale):
            increase = shift * scale if comparison[0] == ">" else -shift * scale
            if isinstance(right, ast.Number):
                return ast.Compare(comparison, left, _round_threshold(right, increase, tolerance * scale), scale)
            assert isinstance(left, ast.Number)
            return ast.Compare(comparison, _round_threshold(left, -increase, tolerance * scale), right, scale)
        case ast.Not(operand):
            return ast.Not(_lower_margin(operand, -shift, tolerance))
        case ast.Implies(left, right):
            return ast.Implies(_lower_margin(left, -shift, tolerance), _lower_margin(right, shift, tolerance))
    return ast.map_children(
        node, lambda child: _lower_margin(child, shift, tolerance) if isinstance(child, ast.Formula) else child
    )


def _round_threshold(number: ast.Number, increase: float, max_error: float) -> ast.Number:
    """Return the shortest decimal within `max_error` of the sum. Both amounts are in seconds for a duration."""
    unit = ast.SECONDS_PER_UNIT.get(number.unit or "", 1)
    threshold, digits = number.value + increase / unit, -math.ceil(math.log10(100 * max_error / unit))
    while abs(round(threshold, digits) - threshold) > max_error / unit:
        digits += 1
    return ast.Number(round(threshold, digits) + 0.0, number.unit)
