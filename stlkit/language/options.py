"""Parsing and formatting of component options."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from os import PathLike, fspath

from stlkit.errors import SpecError
from stlkit.language import ast
from stlkit.language.builder import AstBuilder, LexicalScope
from stlkit.language.constants import evaluate_constant
from stlkit.language.limits import MAX_OPTION_DEPTH
from stlkit.language.printer import format_number
from stlkit.language.quoting import quote_name, quote_text, unquote_token
from stlkit.language.spec import Argument, ComponentCall, OptionValue
from stlkit.language.syntax import Syntax

_LINE_WIDTH = 100
_MAX_INTEGER_DIGITS = 40


def build_component_call(syntax: Syntax, builder: AstBuilder, scope: LexicalScope, depth: int = 0) -> ComponentCall:
    name, *children = syntax.children if syntax.type == "call" else [syntax]
    arguments, keywords = list[Argument](), set[str]()
    for child in children[1:-1:2]:
        keyword = unquote_token(child.children[0]) if child.type == "option" else None
        if keyword is None and keywords:
            raise scope.source.make_error("this option needs a name, as it follows a named one", None, child)
        if keyword in keywords:
            raise scope.source.make_error(f"the option `{keyword}` is given twice", None, child)
        if keyword is not None:
            keywords.add(keyword)
        value = _build_value(child if keyword is None else child.children[2], builder, scope, depth + 1)
        arguments.append(Argument(keyword, value, span=scope.source.get_span(child)))
    return ComponentCall(unquote_token(name), tuple(arguments), span=scope.source.get_span(name))


def _build_value(syntax: Syntax, builder: AstBuilder, scope: LexicalScope, depth: int) -> OptionValue:
    if depth > MAX_OPTION_DEPTH:
        message = f"options are nested deeper than the limit of {MAX_OPTION_DEPTH} levels"
        raise scope.source.make_error(message, None, syntax)
    match syntax.type:
        case "list":
            return [_build_value(item, builder, scope, depth + 1) for item in syntax.children[1:-1:2]]
        case "dict":
            return _build_dict(syntax, builder, scope, depth + 1)
        case "call" if not builder.is_defined(unquote_token(syntax.children[0])):
            return build_component_call(syntax, builder, scope, depth)
        case "NUMBER" if syntax.isdigit() and len(syntax) <= _MAX_INTEGER_DIGITS:
            return int(syntax)
    definition = builder.find_definition(syntax) if syntax.type == "NAME" else None
    # Parentheses or a `let` mark `true` and a bare name as formulas. Otherwise they are a Boolean and a step.
    is_formula = syntax.type == "group" or (definition is not None and not definition.is_const)
    match node := builder.build_node(syntax, scope):
        case ast.Text(value):
            return value
        case ast.Truth(value) if not is_formula:
            return value
        case ast.Name(name) if is_formula:
            return ast.Flag(name, span=node.span)
        case ast.Expr() if not ast.has_names(node):
            number = evaluate_constant(node)
            has_point = "." in scope.source.get_snippet(syntax)
            is_integer = number.value % 1 == 0 and abs(number.value) < 2**53 and not has_point
            return number if number.unit else int(number.value) if is_integer else number.value
    assert isinstance(node, ast.Formula | ast.Expr)
    return node


def _build_dict(syntax: Syntax, builder: AstBuilder, scope: LexicalScope, depth: int) -> dict[str, OptionValue]:
    entries: dict[str, OptionValue] = {}
    for key_token, _, value in (entry.children for entry in syntax.children[1:-1:2]):
        if key_token.type not in ("TEXT", "NAME", "NUMBER"):
            raise scope.source.make_error("a key must be a string or a name", 'Put it in quotes: "...".', key_token)
        if (key := unquote_token(key_token)) in entries:
            raise scope.source.make_error(f"the key {quote_text(key)} is given twice", None, key_token)
        entries[key] = _build_value(value, builder, scope, depth)
    return entries


def format_option_value(value: object, indent: int = 0) -> str:
    """Return `value` in spec syntax, wrapped at `indent` if it is long. Raise SpecError if it has no such syntax."""
    match value:
        case bool():
            return "true" if value else "false"
        case Integral():
            return str(int(value))
        case Real() if value == value:
            return format_number(float(value))
        case str() | PathLike():
            return quote_text(fspath(value))
        case ast.Node():
            return f"({value})" if isinstance(value, ast.Flag | ast.Truth) else str(value)
        case ComponentCall(name, arguments):
            items = [("" if arg.name is None else f"{quote_name(arg.name)}=", arg.value) for arg in arguments]
            return _format_items(f"{quote_name(name)}(", items, ")", indent)
        case Mapping():
            return _format_items("{", [(f"{quote_text(str(key))}: ", item) for key, item in value.items()], "}", indent)
        case list() | tuple():
            return _format_items("[", [("", item) for item in value], "]", indent)
    raise SpecError(f"{value!r} cannot be written in a spec")


def _format_items(opening: str, items: Sequence[tuple[str, object]], closing: str, indent: int) -> str:
    texts = [label + format_option_value(value, indent + 4) for label, value in items]
    line = opening + ", ".join(texts) + closing
    if indent + len(line) <= _LINE_WIDTH or all(isinstance(value, Real) and not label for label, value in items):
        return line
    newline = "\n" + " " * indent
    return opening + "".join(f"{newline}    {text}," for text in texts) + newline + closing
