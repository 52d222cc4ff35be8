"""Rejection of text that parses but is ambiguous. Each error lists the possible interpretations."""

from collections.abc import Collection, Sequence

from stlkit.errors import SpecError
from stlkit.language import ast
from stlkit.language.operators import get_directed_windows, get_operator, is_past_operator, reads_past
from stlkit.language.quoting import ABBREVIATIONS
from stlkit.language.syntax import SourceFile, Syntax, Tree, iter_tokens

_INFIX_RULES = ("iff", "implies", "disjunction", "conjunction", "binary_temporal")
DELAY_HINT = "For the value one sample ago, write `delay(x, 1 steps)`."


def _format_alternatives(*alternatives: str) -> str:
    return "\n  ".join(["Write one of:", *alternatives])


def reject_ambiguous_prefix(source: SourceFile, left: Syntax, connective: Syntax, last: Syntax) -> None:
    """`always p -> q`: the prefix operator may be intended to extend past the connective."""
    while left.type == "prefixed" or left.type in _INFIX_RULES:
        operator, operand = left.children[0], left.children[-1]
        if left.type == "prefixed" and operator.type != "NOT" and operand.type != "group":
            prefix = source.get_snippet(operator, left.children[-2])
            wide = f"{prefix} ({source.get_snippet(operand, last)})"
            narrow = f"{prefix} ({source.get_snippet(operand)}) {source.get_snippet(connective, last)}"
            message = f"it is ambiguous whether `{operator}` extends past `{connective}`"
            raise source.make_error(message, _format_alternatives(wide, narrow), left)
        left = operand


def reject_temporal_chain(source: SourceFile, syntax: Tree) -> None:
    """`p until q until r`: tools disagree on its associativity."""
    left, operator, right = syntax.children[0], syntax.children[1], syntax.children[-1]
    if left.type == "binary_temporal":
        to_left = f"({source.get_snippet(left)}) {source.get_snippet(operator, right)}"
        to_right = f"{source.get_snippet(left, left.children[-2])} ({source.get_snippet(left.children[-1], right)})"
        message = f"it is ambiguous how `{left.children[1]}` and `{operator}` associate"
        raise source.make_error(message, _format_alternatives(to_left, to_right), operator)


def reject_operator_as_signal(source: SourceFile, syntax: Tree) -> None:
    """`H - 2 > 0`, where H may be a signal, and `prev(x) < x`, where `prev(x)` may be intended as a value."""
    operator, operand = syntax.children[:2]
    if operand.type != "comparison":
        return
    if operator in ABBREVIATIONS and next(iter_tokens(operand))[0].type in ("MINUS", "PLUS"):
        text = source.get_snippet(operand)
        hint = _format_alternatives(f"`{operator}` {text}", f"{operator} ({text})")
        raise source.make_error(f"it is ambiguous whether `{operator}` is an operator or a signal", hint, operator)
    if operator.type in ("NEXT", "PREV") and operand.children[0].type == "group":
        hint = f"{DELAY_HINT} To shift the comparison, put all of it in parentheses."
        raise source.make_error(f"`{operator}` shifts an entire comparison, and has no numeric value", hint, syntax)


def reject_mixed_comparisons(source: SourceFile, syntax: Tree, symbols: list[str]) -> None:
    """`a < b > c` and `a != b != c` do not relate `a` to `c`."""
    if len(symbols) > 1 and {symbol[0] for symbol in symbols} not in ({"<"}, {">"}, {"="}):
        hint = "A chain has one direction, as in `1 < x <= 2`. Join other comparisons with `and`."
        raise source.make_error("this chain of comparisons is ambiguous", hint, syntax)


def make_percentage_error(source: SourceFile, syntax: Syntax, fraction: ast.Number) -> SpecError:
    """`throttle > 50%`: the signal may range from 0 to 1 or from 0 to 100. `5% * reference` is unambiguous."""
    text = source.get_snippet(syntax)
    subject = f"`{text}`" if "%" in text else f"`{text}`, which is {fraction.value * 100:g}%,"
    hint = "Write a plain number in the signal's unit, or multiply by a reference value: `5% * reference`."
    return source.make_error(f"it is ambiguous what {subject} is a percentage of", hint, syntax)


def reject_bit_test(source: SourceFile, syntax: Tree, operands: Sequence[ast.Node]) -> None:
    """`flags & 4 == 4` would parse as `flags and 4 == 4`, and `flags & MASK != 0` likewise."""
    for index, symbol in enumerate(syntax.children[1::2]):
        if symbol not in ("&", "|"):
            continue
        pair = operands[index : index + 2]
        has_bare_name = any(isinstance(node, ast.Name) for node in pair)
        for node, child in zip(pair, syntax.children[2 * index : 2 * index + 3 : 2], strict=True):
            is_constant = child.type == "comparison" and not ast.has_names(node)
            is_literal = is_constant and all(token.type != "NAME" for token, _ in iter_tokens(child))
            if is_literal or (has_bare_name and (is_constant or isinstance(node, ast.Number))):
                message = f"`{symbol}` is the logical `{symbol.type.lower()}`, not a bitwise operator"
                hint = "Write `bit(x, n)` to test bit n, counted from 0."
                raise source.make_error(message, hint, symbol)


def find_first_instant_read(node: ast.Node, constants: Collection[str] = ()) -> ast.Node | None:
    """Return a subformula that reads a name other than `constants` and is evaluated only at the first instant."""
    if isinstance(node, ast.Compare):
        return node if _reads_first_instant(node, constants) else None
    if isinstance(node, ast.Flag | ast.Updated) or reads_past(node):
        return node if ast.has_names(node, constants) else None
    if isinstance(node, ast.Junction | ast.Connective | ast.Not):
        return next(filter(None, (find_first_instant_read(child, constants) for child in ast.get_children(node))), None)
    return None


def _reads_first_instant(node: ast.Node, constants: Collection[str]) -> bool:
    """Return whether a value under `node` reads a signal outside the aggregates that look ahead."""
    if isinstance(node, ast.Name | ast.Summary):
        return all(past for _, past in get_directed_windows(node)) and ast.has_names(node, constants)
    return any(_reads_first_instant(child, constants) for child in ast.get_children(node))


def reject_first_instant_read(
    formula: ast.Formula, constants: Collection[str] = (), requirements: Collection[str] = ()
) -> None:
    """Raise SpecError if `formula` reads a signal only at the first instant of the log, without `initially`."""
    if (node := find_first_instant_read(formula, constants)) is None:
        return
    if isinstance(node, ast.Flag) and node.name in requirements:
        hint = f"Name its formula with `let`, as in `let {node} = ...`, and use that in both requirements."
        raise SpecError(f"`{node}` is a requirement, which a formula cannot use", hint, node.span)
    text = str(formula) if len(str(formula)) <= 90 else "..."
    keyword = get_operator(node).keyword
    cause = f"`{keyword}` looks back from" if is_past_operator(node) else "this would be checked only at"
    hint = _format_alternatives(f"always ({text})", f"initially ({text})")
    raise SpecError(f"{cause} the first instant of the log", hint, node.span)
