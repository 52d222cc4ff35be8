"""The Markdown that describes the syntax under the cursor."""

import re
from contextlib import suppress
from functools import cache

from stlkit.editor.document import Declaration, Document, get_parameters
from stlkit.editor.meaning import describe_node, format_code
from stlkit.errors import Span, SpecError
from stlkit.language import ast
from stlkit.language.builder import AstBuilder, LexicalScope
from stlkit.language.comments import find_description
from stlkit.language.quoting import unquote_token
from stlkit.language.syntax import SourceFile, Syntax, Tree
from stlkit.plugin.loading import RegistryEntry
from stlkit.results.analysis import Analysis
from stlkit.results.blocks import Note, Table
lazy from stlkit.plugin.catalogue import ComponentHelp, OptionHelp

_MAX_CODE_LENGTH, _MAX_DESCRIBED_NODES = 1_000, 200
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>&#|~]")
_TIMING_LEGEND = "Time to decide in the worst (w) and best (b) case, if satisfied (s) or violated (v)."


def describe_position(document: Document, offset: int) -> tuple[str, Span] | None:
    """Return the description of the name or the innermost formula at `offset`, and its span."""
    if not (found := document.find_syntax_path(offset)):
        return None
    source, path = found
    token, statement = path[-1], path[0]
    if (declaration := document.resolve_name(source, path)) and declaration.statement.type != "parameters":
        return describe_declaration(document, declaration), source.get_span(token)
    if text := _describe_component_token(document, path):
        return text, source.get_span(token)
    body = statement.children[3:4] if statement.type in ("require", "expect") and len(path) == 2 else []
    for syntax in [*reversed(path[1:]), *body]:
        if syntax.type not in ("option", "list", "dict", "entry", "interval", "parameters", "partition"):
            node = _build_node(document, source, syntax, statement) if isinstance(syntax, Tree) else None
            if isinstance(node, ast.Formula | ast.Summary):
                return "\n\n".join(_describe_formula(node)), source.get_span(syntax)
    return None


def describe_declaration(document: Document, declaration: Declaration) -> str:
    source, statement, _ = declaration
    code = source.text[statement.start_pos : statement.end_pos]
    code = code if len(code) <= _MAX_CODE_LENGTH else f"{code[:_MAX_CODE_LENGTH]} ..."
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    parts = [f"{fence}stl\n{code}\n{fence}", _escape_markdown(find_description(source.get_span(statement)))]
    if statement.type in ("const", "let", "require", "expect"):
        body = statement.children[3 if statement.type == "expect" else -1]
        node = _build_node(document, source, body, statement)
        if isinstance(node, ast.Formula | ast.Summary):
            parts += _describe_formula(node)
    return "\n\n".join(filter(None, parts))


def _build_node(document: Document, source: SourceFile, syntax: Syntax, statement: Tree) -> ast.Node | None:
    """Return None if `syntax` is invalid. The parameters of a `let` remain names."""
    parameters = set(map(unquote_token, get_parameters(statement)))
    builder = AstBuilder({name: value for name, value in document.definitions.items() if name not in parameters})
    with suppress(SpecError):
        return builder.build_node(syntax, LexicalScope(source))
    return None


def _describe_formula(node: ast.Node) -> list[str]:
    parts = []
    if sum(1 for _ in ast.walk(node)) <= _MAX_DESCRIBED_NODES:
        meaning = describe_node(node)
        parts.append(f"{meaning[0].upper()}{meaning[1:]}.")
    if isinstance(node, ast.Formula):
        with suppress(SpecError):
            table = Analysis({"whole formula": node}).get_blocks()[0]
            assert isinstance(table, Table)
            if table.rows[0][1] is not None:  # It is None while a bound has no value.
                rows = [table.columns, ["---"] * len(table.columns), *table.rows]
                cells = ([cell.text.strip() if isinstance(cell, Note) else str(cell) for cell in row] for row in rows)
                parts += ["\n".join(f"| {' | '.join(row)} |" for row in cells), _TIMING_LEGEND]
    return parts


def _describe_component_token(document: Document, path: list[Syntax]) -> str | None:
    token, parent = path[-1], path[-2]
    if token.type != "NAME" or (path[0].type != "step" and not (parent.type == "call" and token is parent.children[0])):
        return None
    is_option = parent.type == "option" and token is parent.children[0]
    if not (entry := document.registry.entries.get(unquote_token(path[-3].children[0] if is_option else token))):
        return None
    component = get_component_help(entry)
    if not is_option:
        return describe_component(component)
    return next((describe_option(option) for option in component.options if option.name == unquote_token(token)), None)


@cache
def get_component_help(entry: RegistryEntry) -> ComponentHelp:
    return ComponentHelp.from_entry(entry)


def describe_component(component: ComponentHelp) -> str:
    return "\n\n".join([f"{format_code(component.signature)}: {component.kind}", *component.paragraphs])


def describe_option(option: OptionHelp) -> str:
    default = "Required." if option.required else f"Default: {format_code(option.default)}." * bool(option.default)
    return f"{format_code(option.name)}: {_escape_markdown(option.type)}\n\n{option.help} {default}".strip()


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)
