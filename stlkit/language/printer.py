"""Formatting of formulas as text that parses back to the same tree."""

from enum import IntEnum
from itertools import batched, pairwise

from stlkit.language import ast
from stlkit.language.conditions import convert_to_condition
from stlkit.language.limits import MAX_CHAIN_LENGTH
from stlkit.language.operators import get_operator
from stlkit.language.overridable import get_call_form
from stlkit.language.quoting import quote_name, quote_text


class _Precedence(IntEnum):
    IFF, IMPLIES, OR, AND, BINARY_TEMPORAL, PREFIX, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(12)


def format_node(node: ast.Node, min_precedence: int = 0) -> str:
    """Return `node` in spec syntax, parenthesized if its outermost operator is below `min_precedence`."""
    if isinstance(node, ast.Interval):
        opening, closing = "(" if node.lower_open else "[", ")" if node.upper_open else "]"
        return f"{opening}{format_node(node.lower)}, {format_node(node.upper)}{closing}"
    text, precedence = _format_expression(node) if isinstance(node, ast.Expr) else _format_formula(node)
    return text if precedence >= min_precedence else f"({text})"


def format_number(value: float) -> str:
    """Return the shortest text that parses back to `value`."""
    return repr(float(value) + 0.0).removesuffix(".0")


def _format_call(name: str, node: ast.Node) -> tuple[str, _Precedence]:
    return f"{name}({', '.join([format_node(child) for child in ast.get_children(node)])})", _Precedence.ATOM


def _format_formula(node: ast.Node) -> tuple[str, _Precedence]:
    operator = get_operator(node)
    keyword = operator.keyword
    if isinstance(node, ast.Windowed | ast.Spanning) and node.interval != ast.UNBOUNDED:
        keyword += format_node(node.interval)
    match node:
        case ast.Truth(value):
            return "true" if value else "false", _Precedence.ATOM
        case ast.Flag(name):
            return quote_name(name), _Precedence.ATOM
        case ast.Updated():
            return _format_call("updated", node)
        case ast.Compare():
            return _format_chain([node]), _Precedence.COMPARISON
        case ast.And(operands) if comparisons := _match_chain(operands):
            return _format_chain(comparisons), _Precedence.COMPARISON
        case ast.Junction(()):
            return _format_formula(ast.Truth(isinstance(node, ast.And)))
        case ast.Junction(operands):
            # An `and` inside an `or` needs no parentheses, but is more readable with them.
            text = f" {keyword} ".join([format_node(operand, _Precedence.BINARY_TEMPORAL) for operand in operands])
            return text, _Precedence.AND if isinstance(node, ast.And) else _Precedence.OR
        case ast.Implies(left, right):
            return f"{format_node(left, _Precedence.OR)} -> {format_node(right, _Precedence.OR)}", _Precedence.IMPLIES
        case ast.Iff(left, right):
            return f"{format_node(left, _Precedence.OR)} <-> {format_node(right, _Precedence.OR)}", _Precedence.IFF
        case ast.Formula() if operator.call_arity:
            return _format_call(keyword, node)
        case ast.Not(operand):
            return f"not {_format_operand(operand)}", _Precedence.PREFIX
        case ast.Prefix(operand) | ast.Windowed(operand):
            return f"{keyword} ({format_node(operand)})", _Precedence.PREFIX
        case ast.Spanning(left, right):
            return f"{_format_operand(left)} {keyword} {_format_operand(right)}", _Precedence.BINARY_TEMPORAL
    raise TypeError(f"{type(node).__name__} is not a formula")


def _format_operand(node: ast.Node) -> str:
    """Format an operand of `not` or `until`, where a comparison is more readable in parentheses."""
    text, precedence = _format_expression(node) if isinstance(node, ast.Expr) else _format_formula(node)  # An alias.
    return text if precedence in (_Precedence.PREFIX, _Precedence.ATOM) else f"({text})"


def _match_chain(operands: tuple[ast.Formula, ...]) -> list[ast.Compare] | None:
    """Return `operands` if they form a comparison chain, as `1 < x` and `x <= 2` do."""
    links = [operand for operand in operands if isinstance(operand, ast.Compare)]
    if not 1 < len(links) == len(operands) or {link.comparison[0] for link in links} not in ({"<"}, {">"}):
        return None
    is_joined = all(a.right == b.left and a.scale == b.scale for a, b in pairwise(links))
    return links if is_joined and not any(isinstance(link.right, ast.Number) for link in links[:-1]) else None


def _format_chain(links: list[ast.Compare]) -> str:
    text = format_node(links[0].left) + "".join([f" {link.comparison} {format_node(link.right)}" for link in links])
    return text if links[0].scale == 1 else f"{text} scale {format_number(links[0].scale)}"


def _format_expression(node: ast.Expr) -> tuple[str, _Precedence]:
    match node:
        case ast.Number(value, unit):
            separator = " " if unit == "steps" or (unit and abs(value) == float("inf")) else ""
            return f"{format_number(value)}{separator}{unit or ''}", _Precedence.SIGN if value < 0 else _Precedence.ATOM
        case ast.Text(value):
            return quote_text(value), _Precedence.ATOM
        case ast.Name(name):
            return quote_name(name), _Precedence.ATOM
        case ast.Negate(ast.Number() as operand):
            return f"-({format_node(operand)})", _Precedence.SIGN
        case ast.Negate(operand):
            return f"-{format_node(operand, _Precedence.POWER)}", _Precedence.SIGN
        case ast.Arithmetic("^", left, right):
            return f"{format_node(left, _Precedence.ATOM)} ^ {format_node(right, _Precedence.SIGN)}", _Precedence.POWER
        case ast.Arithmetic(operation, left, right):
            level, operations = (_Precedence.SUM, "+-") if operation in "+-" else (_Precedence.PRODUCT, "*/")
            # The parser regroups a very long chain, unless parentheses fix its association.
            ends_chain = _count_chain_length(left, operations) % MAX_CHAIN_LENGTH == 0
            return f"{format_node(left, level + ends_chain)} {operation} {format_node(right, level + 1)}", level
        case ast.Call("where", (condition, *branches)):
            return (
                f"where({', '.join(map(format_node, (convert_to_condition(condition), *branches)))})",
                _Precedence.ATOM,
            )
        case ast.Call("interp", (value, *table)) if (
            len(table) > 3
            and not len(table) % 2
            and all(isinstance(point, ast.Number) for point in table[: len(table) // 2])
        ):
            lists = (", ".join(map(format_node, half)) for half in batched(table, len(table) // 2, strict=True))
            return "interp({}, [{}], [{}])".format(format_node(value), *lists), _Precedence.ATOM
        case ast.Call(function):
            return _format_call(quote_name(function), node)
    if form := get_call_form(node):
        window = format_node(node.window) if isinstance(node, ast.Aggregate) and node.window != ast.TO_END else ""
        return f"{form[0]}{window}({', '.join(map(format_node, form[1]))})", _Precedence.ATOM
    if keyword := get_operator(node).keyword:
        return _format_call(keyword, node)
    raise TypeError(f"{type(node).__name__} is not an expression")


def _count_chain_length(node: ast.Expr, operations: str) -> int:
    length = 0
    while isinstance(node, ast.Arithmetic) and node.operation in operations:
        length, node = length + 1, node.left
    return length
