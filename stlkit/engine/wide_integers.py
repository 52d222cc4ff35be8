"""Exact differences of integers beyond 2⁵³, such as timestamps in nanoseconds, which float64 rounds."""

from collections.abc import Collection, Iterator
from functools import lru_cache, reduce
from typing import Any, cast

from stlkit.language import ast
from stlkit.language.arithmetic import Term
from stlkit.language.functions import WIDE_BIT
from stlkit.signals.arrays import MIN_WIDE_INTEGER
from stlkit.signals.frame import RESIDUAL_SUFFIX

_ZERO: ast.Expr = ast.Number(0)


def add_residuals[N: ast.Node](node: N, columns: Collection[str]) -> N:
    """Rewrite each sum and comparison in `node` whose signals have residuals among `columns`, so that it is exact."""
    names = frozenset(column.removesuffix(RESIDUAL_SUFFIX) for column in columns if column.endswith(RESIDUAL_SUFFIX))
    return cast(N, _rewrite_node(node, names)) if names else node


@lru_cache(maxsize=4096)  # The engine caches plans by formula identity.
def _rewrite_node(node: Any, names: frozenset[str]) -> Any:
    match node:
        case ast.Compare(comparison, left, right, scale) if not any(isinstance(x, ast.Text) for x in (left, right)):
            if difference := _rewrite_sum(ast.Arithmetic("-", left, right), names):
                return ast.Compare(comparison, difference, _ZERO, scale, span=node.span)
        case ast.Call("bit", (operand, index)) if _get_signal_name(operand) in names:
            return ast.Call(WIDE_BIT, (operand, index, _to_residual(operand)), span=node.span)
        case ast.Arithmetic("+" | "-") | ast.Rate():
            if total := _rewrite_sum(node, names):
                return total
    return ast.map_children(node, lambda child: _rewrite_node(child, names))


def _rewrite_sum(expr: ast.Expr, names: frozenset[str]) -> ast.Expr | None:
    """Sum the large terms first, so that they cancel without rounding. Return None if no term has a residual."""
    large, residuals, others = list[Term](), list[Term](), list[Term]()
    for sign, term in _list_terms(expr, is_negated=False):
        name = _get_signal_name(term)
        if name.endswith(RESIDUAL_SUFFIX):  # It has been rewritten.
            return expr
        if name in names:
            residuals.append((sign, _to_residual(term)))
        is_large = name in names or (isinstance(term, ast.Number) and abs(term.value) >= MIN_WIDE_INTEGER)
        (large if is_large else others).append((sign, term))
    if not residuals:
        return None
    others = [(sign, _rewrite_node(term, names)) for sign, term in others]
    return reduce(lambda total, term: ast.Arithmetic(term[0], total, term[1]), [*large, *residuals, *others], _ZERO)


def _list_terms(expr: ast.Expr, is_negated: bool) -> Iterator[Term]:
    match expr:
        case ast.Arithmetic("+" | "-" as operation, left, right):
            yield from _list_terms(left, is_negated)
            yield from _list_terms(right, is_negated != (operation == "-"))
        case ast.Negate(operand):
            yield from _list_terms(operand, not is_negated)
        case _:
            yield "-" if is_negated else "+", expr


def _get_signal_name(term: ast.Expr) -> str:
    """Return the signal in which `term` is linear, or ""."""
    if isinstance(term, ast.Delay | ast.Rate):
        return _get_signal_name(term.operand)
    return term.name if isinstance(term, ast.Name) else ""


def _to_residual(term: Any) -> Any:
    return ast.Name(term.name + RESIDUAL_SUFFIX) if isinstance(term, ast.Name) else ast.map_children(term, _to_residual)
