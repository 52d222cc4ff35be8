"""Values from outside a spec that replace its constants."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from stlkit.errors import SpecError, suggest_name
from stlkit.language import ast
from stlkit.language.builder import AstBuilder, LexicalScope
from stlkit.language.quoting import quote_name, quote_text, unquote_token
from stlkit.language.statements import Statement, build_definition
from stlkit.language.syntax import SourceFile, Syntax, get_parser
from stlkit.language.syntax_errors import diagnose_failure

type Overrides = Mapping[str, str | float | bool]

_DEFINITIONS = ("const", "let")


def format_override(value: Any) -> str:
    """Return `value` in spec syntax. A string is taken to be in that syntax already."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | Real):
        raise SpecError(f"a constant cannot be set to a {type(value).__name__}", 'Pass a number, or text like "2s".')
    return value.strip() if isinstance(value, str) else str(ast.Number(float(value)))


def parse_override(name: str, value: Any) -> ast.Number:
    """Return the number or duration `value` for the free name `name`. Raise SpecError if it is neither."""
    source, tree = _parse_const(name, format_override(value))
    return AstBuilder({}).build_number(tree.children[-1], LexicalScope(source))


def override_constants(statements: list[Statement], overrides: Overrides) -> list[Statement]:
    """Return `statements` with each `const` or `param` in `overrides` replaced by a `const` of that value.

    Raises:
        SpecError: There is no such name, or the value is of another kind, such as a number for a duration.
    """
    indices = {
        unquote_token(tree.children[1]): index
        for index, (_, tree) in enumerate(statements)
        if tree.type in ("const", "param")
    }
    constants = {
        unquote_token(tree.children[1]): (source, tree) for source, tree in statements if tree.type in _DEFINITIONS
    }
    builder = AstBuilder({name: build_definition(*statement) for name, statement in constants.items()})
    result = list(statements)
    for name, value in overrides.items():
        if name not in indices:
            raise SpecError(f"there is no `const` or `param` called `{name}` to set", suggest_name(name, indices))
        source, tree = statements[indices[name]]
        # The upper bound stands for a `param`, since a lower bound of 0 needs no unit.
        original = tree.children[6 if tree.type == "param" else -1]
        expected, text = _describe_kind(source, original, builder), format_override(value)
        if expected == "text" and not text.startswith(('"', "'")):  # A shell removes the quotes.
            text = quote_text(text)
        result[indices[name]] = new_source, new_tree = _parse_const(name, text)
        actual = _describe_kind(new_source, new_tree.children[-1], builder)
        is_unitless_duration = text in ("0", "inf") and expected.startswith("a duration")
        if actual != expected and not is_unitless_duration:
            hint = f"The spec has `{source.get_snippet(original)}`."
            raise new_source.make_error(f"`{name}` must be {expected}, not `{text}`", hint, new_tree.children[-1])
    return result


def _parse_const(name: str, text: str) -> Statement:
    source = SourceFile("<set>", f"const {quote_name(name)} = {text}")
    first, *others = get_parser().parse(source, "spec", diagnose_failure).children
    if others:
        raise source.make_error(f"the value of `{name}` contains a statement", None, others[0])
    return source, first


def _describe_kind(source: SourceFile, syntax: Syntax, builder: AstBuilder) -> str:
    if (syntax.children[-1] if syntax.type == "signed" else syntax).type == "PERCENT":
        return "a percentage"
    node = builder.build_node(syntax, LexicalScope(source))
    if isinstance(node, ast.Text | ast.Truth):
        return "text" if isinstance(node, ast.Text) else "true or false"
    if not isinstance(node, ast.Expr) or ast.has_names(node):
        return "not a constant"
    return "a duration with a unit" if builder.build_number(syntax, LexicalScope(source)).unit else "a plain number"
