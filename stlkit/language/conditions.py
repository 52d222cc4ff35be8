"""The condition of `where`, as an expression that is 1, 0 or NaN, so that it evaluates wherever a function does."""

from functools import reduce
from typing import Any, cast

from stlkit.language import ast
from stlkit.language.functions import AND, IS_POSITIVE, NOT

_NOW = ast.Offsets(ast.Number(0), ast.Number(0))


def _may_be_text(expr: ast.Expr) -> bool:
    return _may_be_text(expr.operand) if isinstance(expr, ast.Delay) else isinstance(expr, ast.Name | ast.Text)


def convert_to_indicator(condition: ast.Formula) -> ast.Expr:
    """The engine reads a flag and `!=` as margins, so these can be arguments. Anything temporal is an aggregate."""
    convert, span = convert_to_indicator, condition.span
    match condition:
        case ast.Not(operand):
            return ast.Call(NOT, (convert(operand),), span=span)
        case ast.And(operands) if operands:
            return reduce(lambda left, right: ast.Call(AND, (left, right), span=span), map(convert, operands))
        case ast.Or(operands) if operands:
            return convert(ast.Not(ast.And(tuple(map(ast.Not, operands)))))
        case ast.Implies(left, right):
            return convert(ast.Not(ast.And((left, ast.Not(right)))))
        case ast.Compare("==" | "!=" as comparison, left, right) if _may_be_text(left) and _may_be_text(right):
            differs = ast.Call(IS_POSITIVE, (cast(Any, ast.Compare("!=", left, right, span=span)),), span=span)
            return differs if comparison == "!=" else ast.Call(NOT, (differs,), span=span)
        case ast.Compare(comparison, left, right):
            return ast.Call(comparison, (left, right), span=span)
        case ast.Flag() | ast.Truth():
            return ast.Call(IS_POSITIVE, (cast(Any, condition),), span=span)
    return ast.Aggregate("max", condition, _NOW, span=span)


def convert_to_condition(indicator: Any) -> Any:
    """Invert `convert_to_indicator`, for printing. Return any other node as it is."""
    match indicator:
        case ast.Aggregate("max", ast.Formula() as condition):
            return condition
        case ast.Call(name, (operand,)) if name == IS_POSITIVE:
            return operand
        case ast.Call(name, (operand,)) if name == NOT:
            return _negate_formula(convert_to_condition(operand))
        case ast.Call(name, arguments) if name == AND:
            left, right = map(convert_to_condition, arguments)
            return ast.And((*left.operands, right) if isinstance(left, ast.And) else (left, right))
        case ast.Call("<" | "<=" | ">" | ">=" | "==" | "!=" as comparison, (left, right)):
            return ast.Compare(comparison, left, right)
    return indicator


def _negate_formula(formula: ast.Formula) -> ast.Formula:
    match formula:
        case ast.Compare("!=", left, right) if _may_be_text(left) and _may_be_text(right):
            return ast.Compare("==", left, right)
        case ast.And(operands) if all(isinstance(operand, ast.Not) for operand in operands):
            return ast.Or(tuple(cast(ast.Not, operand).operand for operand in operands))
    return ast.Not(formula)
