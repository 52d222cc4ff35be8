"""Guards against vacuous passes, such as that of `always[wait, inf] (p)` when `wait` exceeds the log."""

from dataclasses import replace

from stlkit.language import ast
from stlkit.language.operators import get_operator, get_signed_operands, is_past_operator


def make_window_guard(formula: ast.Formula, parameters: frozenset[str]) -> ast.Formula | None:
    """Return what must hold in addition to `formula`, or None if no window of it can lie outside the log.

    A window that depends on `parameters` is clamped to the log's last instant, or its first for a past operator.
    Looser values then still pass, so a short log that has settled does not limit a longer one.
    """
    guard = _guard_windows(formula, parameters, expected=True, is_nested=False)
    return None if guard == formula else guard


def _guard_windows(formula: ast.Formula, parameters: frozenset[str], expected: bool, is_nested: bool) -> ast.Formula:
    """Rewrite `formula` so that no empty window gives it the truth value `expected`."""

    def guard_child(child: ast.Node) -> ast.Node:
        if not isinstance(child, ast.Formula):
            return child
        is_negated = any(operand is child and polarity == -1 for operand, polarity in get_signed_operands(formula))
        is_child_nested = is_nested or isinstance(formula, ast.Windowed | ast.Spanning)
        return _guard_windows(child, parameters, expected != is_negated, is_child_nested)

    if parameters.isdisjoint(ast.get_names(formula)):
        return formula
    guarded = ast.map_children(formula, guard_child)
    if not isinstance(guarded, ast.Windowed | ast.Spanning):
        return guarded
    window = guarded.interval
    if get_operator(guarded).empty_value is not expected or window.lower == ast.Number(0):
        return guarded
    has_parametric_start = not parameters.isdisjoint(ast.get_names(window.lower))
    if has_parametric_start and ast.is_unbounded(window):
        condition = _clamp_to_boundary(guarded, expected)
    elif is_nested or is_past_operator(guarded):
        return guarded  # Evaluated as in `check`, where a deadline beyond the end of the log is pending.
    else:
        is_empty = ast.Always(ast.Truth(False), replace(window, upper=ast.UNBOUNDED.upper, upper_open=False))
        clamped = _clamp_to_boundary(guarded, expected)
        condition = ast.Implies(is_empty, clamped) if has_parametric_start else ast.Not(is_empty)
        if guarded != formula:
            condition = ast.And((condition, guarded if expected else ast.Not(guarded)))
    return condition if expected else ast.Not(condition)


def _clamp_to_boundary(formula: ast.Windowed | ast.Spanning, expected: bool) -> ast.Formula:
    """Return the condition for `formula` to be `expected` if its window is only the log's boundary instant."""
    some, every = (ast.Once, ast.Historically) if is_past_operator(formula) else (ast.Eventually, ast.Always)
    *left, operand = (child if expected else ast.Not(child) for child, _ in get_signed_operands(formula))
    return ast.Or((some(every(operand)), some(left[0]))) if left else some(every(operand))
