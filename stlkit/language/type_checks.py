"""Type checks that distinguish formulas from expressions."""

from collections.abc import Iterator, Sequence
from typing import cast

from stlkit.errors import SpecError
from stlkit.language import ast
from stlkit.language.functions import FUNCTIONS
from stlkit.language.overridable import SIGNATURES, convert_to_call, make_signature_error
from stlkit.language.quoting import suggest_keyword
from stlkit.language.syntax import SourceFile, Syntax

type Operand = tuple[ast.Node, Syntax]

# As an `ast.Call`, each has wrong arguments. That error is reported later, and is more useful than one about units.
_TIME_FUNCTIONS = ("duration", "age", "time_since")


def require_formula(node: ast.Node, syntax: Syntax, source: SourceFile) -> ast.Formula:
    if isinstance(node, ast.Formula):
        return node
    if isinstance(node, ast.Name):
        return ast.Flag(node.name, span=node.span)
    if isinstance(node, ast.Call) and node.function in FUNCTIONS and FUNCTIONS[node.function].is_condition:
        return ast.Compare("==", node, ast.Number(1), span=node.span)
    text = source.get_snippet(syntax)
    hint = f"Compare it with something, as in `{text} > 0`."
    if isinstance(node, ast.Number | ast.Text):
        hint = f"Each side of `and` and `or` needs a complete comparison, such as `x == {text}`."
    elif isinstance(node, ast.Call) and node.function in SIGNATURES and node.function not in FUNCTIONS:
        raise make_signature_error(node.function, node.span)
    elif isinstance(node, ast.Call) and node.function not in FUNCTIONS:
        hint = suggest_keyword(node.function) or f"If it is a function, compare it with something, as in `{text} > 0`."
        raise source.make_error(f"no operator or `let` is called `{node.function}`", hint, syntax)
    raise source.make_error(f"`{text}` is a value, where a condition is needed", hint, syntax)


def require_expression(node: ast.Node, syntax: Syntax, source: SourceFile) -> ast.Expr:
    if isinstance(node, ast.Text):
        hint = f"A column's name goes in backticks: `{node.value}`. Text compares with `==` and `!=`."
        raise source.make_error(f"{node} is text, where a number is needed", hint, syntax)
    if isinstance(node, ast.Expr):
        return node
    if call := convert_to_call(node):
        return call
    hint = "Join conditions with `and`, `or`, `->` or `<->`."
    raise source.make_error(f"`{source.get_snippet(syntax)}` is a condition, where a number is needed", hint, syntax)


def build_comparison(symbol: str, left: Operand, right: Operand, scale: float, source: SourceFile) -> ast.Formula:
    span, comparison = source.get_span(left[1], right[1]), cast(ast.Comparison, symbol)
    for (node, _), (other, other_syntax) in ((left, right), (right, left)) if symbol in ("==", "!=") else ():
        if isinstance(node, ast.Truth):
            condition = require_formula(other, other_syntax, source)
            return condition if node.value == (symbol == "==") else ast.Not(condition, span=span)
        if isinstance(node, ast.Text) and isinstance(other, ast.Name | ast.Delay | ast.Text):
            if left[1].type == right[1].type == "TEXT":
                hint = f"A column's name goes in backticks: `{node.value}`."
                raise SpecError("this compares two string literals, and reads no signal", hint, span)
            return ast.Compare(comparison, cast(ast.Expr, left[0]), cast(ast.Expr, right[0]), scale, span=span)
    operands = require_expression(*left, source), require_expression(*right, source)
    _check_units(operands)
    return ast.Compare(comparison, *operands, scale, span=span)


def is_time_valued(expr: ast.Expr) -> bool:
    """Return whether the value of `expr` is a length of time, or a number of steps."""
    return _infer_time_exponent(expr) == 1


def _infer_time_exponent(expr: ast.Node) -> int:
    """Return the power of time in the unit of `expr`, in which a signal has no unit."""
    match expr:
        case ast.Number(_, unit):
            return int(unit is not None)
        case ast.TimeSince() | ast.Aggregate("duration"):
            return 1
        case ast.Call(function) if function in _TIME_FUNCTIONS:
            return 1
        case ast.Aggregate("integral", operand):
            return _infer_time_exponent(operand) + 1
        case ast.Aggregate(_, operand) | ast.ValueAt(operand) | ast.Delay(operand) | ast.Negate(operand):
            return _infer_time_exponent(operand)
        case ast.Arithmetic("*" | "/" as operation, left, right):
            return _infer_time_exponent(left) + (1 if operation == "*" else -1) * _infer_time_exponent(right)
    return next(filter(None, map(_infer_time_exponent, _get_summands(expr))), 0)


def _get_summands(expr: ast.Node) -> Sequence[ast.Node]:
    """Return the operands of `expr` if they must all have its unit."""
    if isinstance(expr, ast.Call) and expr.function in FUNCTIONS and FUNCTIONS[expr.function].preserves_unit:
        return expr.arguments
    return (expr.left, expr.right) if isinstance(expr, ast.Arithmetic) and expr.operation in "+-" else ()


def walk_values(expr: ast.Node) -> Iterator[ast.Node]:
    """Like `ast.walk`, but skip windows, the lengths of delays, and formulas."""
    yield expr
    for child in [expr.operand] if isinstance(expr, ast.Delay) else ast.get_children(expr):
        if isinstance(child, ast.Expr):
            yield from walk_values(child)


def find_duration_literals(*operands: ast.Node) -> list[ast.Number]:
    """Return the numbers with a unit that are part of the values of `operands`."""
    return [node for operand in operands for node in walk_values(operand) if isinstance(node, ast.Number) and node.unit]


def _check_units(sides: Sequence[ast.Node]) -> None:
    """A signal's unit is unknown, so `latency < 200ms` could be wrong by any factor."""
    if not (literals := find_duration_literals(*sides)):
        return
    nodes = [node for side in sides for node in walk_values(side)]
    is_valid = any(isinstance(node, ast.Summary) or getattr(node, "function", "") in _TIME_FUNCTIONS for node in nodes)
    for group in (sides, *map(_get_summands, nodes)):
        if find_duration_literals(*group):
            exponents = {_infer_time_exponent(node) for node in group if not _is_plain_constant(node)}
            is_valid &= len(exponents) == 1
    if not is_valid:
        hint = "Write a plain number, in the unit of the signal that it is compared with."
        raise SpecError(f"the duration `{literals[0]}` belongs in a window or a delay", hint, literals[0].span)


def _is_plain_constant(expr: ast.Node) -> bool:
    return not ast.has_names(expr) and not find_duration_literals(expr)
