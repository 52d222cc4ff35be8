"""Completions. The text before the cursor is usually incomplete, so its context comes from tokens, not from a parse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from lsprotocol.types import CompletionItem, CompletionItemKind, MarkupContent, MarkupKind
from pygments.token import Comment, String, Whitespace

from stlkit.editor.document import FORMULA_NAME_TYPES, STEP_NAME_TYPES, Document, get_used_names
from stlkit.editor.hover import describe_component, describe_option, get_component_help
from stlkit.editor.meaning import describe_node
from stlkit.language import ast
from stlkit.language.aggregates import AGGREGATES
from stlkit.language.builder import AstBuilder, LexicalScope
from stlkit.language.comments import find_description
from stlkit.language.functions import BUILT_IN_ARITIES, FUNCTIONS
from stlkit.language.lexer import CLAUSE_KEYWORDS, StlLexer
from stlkit.language.loader import LIBRARIES, parse_statements
from stlkit.language.operators import OPERATORS
from stlkit.language.overridable import SIGNATURES
from stlkit.language.quoting import quote_name
from stlkit.language.syntax import SourceFile
from stlkit.language.syntax_errors import STATEMENT_FORMS

Kind = CompletionItemKind

_COMPONENT_KINDS = {"data": "source", "learn": "learner", "score": "scorer", "graph": "graph builder"}
_SPECIAL_EXAMPLES = {"interp": "interp(x, [0, 10], [1, 2])", "where": "where(p, x, y)", "delay": "delay(x, 1s)"}
_PARTIAL_WORD = re.compile(r"[\w.]{0,200}\Z")


@dataclass
class _Context:
    """The `words` of the statement before the word at the cursor, without comments and white space."""

    words: list[str]

    @property
    def keyword(self) -> str:
        return self.words[0].lower() if self.words else ""

    def find_open_call(self) -> list[str]:
        """Return the words from the name of the innermost unclosed bracket on, or none at the top level."""
        indices = []
        for index, word in enumerate(self.words):
            if word in ("(", "[", "{"):
                indices.append(index)
            elif word in (")", "]", "}") and indices:
                indices.pop()
        return self.words[max(indices[-1] - 1, 0) :] if indices else []


def find_completions(document: Document, offset: int) -> tuple[list[CompletionItem], int]:
    """Return the completions at `offset`, and the start of the text that they replace."""
    found, text = document.find_fragment(offset), document.source.text
    first = found[0].offset if found else offset
    tokens = list(StlLexer().get_tokens_unprocessed(text[first:offset]))
    if tokens and tokens[-1][1] is Comment.Single:
        return [], offset
    if tokens and tokens[-1][1] is String:
        is_include = text[first:offset].lstrip().lower().startswith("include")
        return list(_complete_paths(document)) if is_include else [], first + tokens[-1][0] + 1
    start = offset - len(re.findall(_PARTIAL_WORD, text[max(first, offset - 200) : offset])[0])
    if tokens and tokens[-1][2].startswith("`"):
        start = first + tokens[-1][0]
    words = [word for index, kind, word in tokens if first + index < start and kind not in (Comment.Single, Whitespace)]
    context = _Context(words)
    starts_line = not text[text.rfind("\n", 0, start) + 1 : start].strip()
    items = list(_complete_statements()) if not words or (starts_line and not context.find_open_call()) else []
    if not items or text[start - 1 : start] in (" ", "\t"):  # An indented line may continue the statement.
        items += _complete_in_statement(document, context)
    return list({item.label: item for item in reversed(items)}.values())[::-1], start


def _complete_in_statement(document: Document, context: _Context) -> Iterator[CompletionItem]:
    keyword, words = context.keyword, context.words
    if keyword not in STATEMENT_FORMS:
        return
    statement_type, call = _get_statement_type(keyword), context.find_open_call()
    if statement_type in ("const", "let", "require", "expect", "param"):
        if "=" in words or "in" in words:
            header = words[: words.index("=")] if "=" in words else []
            yield from (_make_item(name, Kind.Variable, "parameter") for name in header[3::2] if keyword == "let")
            yield from _complete_formula(document)
    elif statement_type == "step" and call:
        yield from _complete_argument(document, call)
    elif statement_type == "step" and words[-1] == "=":
        yield from _complete_components(document, _COMPONENT_KINDS.get(keyword))
    elif words[-1] == "on" or (len(words) == 1 and statement_type in ("split", "evaluate", "save")):
        yield from _complete_declared_names(document, STEP_NAME_TYPES)
    if not call and (len(words) > 1 or keyword == "check"):
        clauses = (word for word in STATEMENT_FORMS[keyword].split() if word in CLAUSE_KEYWORDS and word not in words)
        yield from (_make_item(word, Kind.Keyword, STATEMENT_FORMS[keyword]) for word in clauses if words[-1] != "=")


@cache
def _get_statement_type(keyword: str) -> str:
    return parse_statements(SourceFile("", STATEMENT_FORMS[keyword]))[0].type


def _make_item(label: str, kind: Kind, detail: str, markdown: str = "", plain_text: str = "") -> CompletionItem:
    documentation = MarkupContent(MarkupKind.Markdown, markdown) if markdown else plain_text or None
    return CompletionItem(label, kind=kind, detail=detail, documentation=documentation)


def _complete_statements() -> Iterator[CompletionItem]:
    return (_make_item(keyword, Kind.Keyword, form) for keyword, form in STATEMENT_FORMS.items())


def _complete_paths(document: Document) -> Iterator[CompletionItem]:
    path = Path(document.source.file)
    siblings = [file.name for file in sorted(path.parent.glob("*.stl")) if file != path]
    return (_make_item(name, Kind.File, "spec") for name in [*LIBRARIES, *siblings])


def _complete_declared_names(document: Document, types: tuple[str, ...]) -> Iterator[CompletionItem]:
    for name in document.declarations:
        if declaration := document.find_declaration(name, types):
            source, statement, _ = declaration
            has_parameters = statement.children[2:3] and statement.children[2].type == "parameters"
            kind = Kind.Function if has_parameters else Kind.Constant if statement.type == "const" else Kind.Variable
            detail = source.get_snippet(statement, statement.children[2] if has_parameters else None)
            yield _make_item(quote_name(name), kind, detail, plain_text=find_description(source.get_span(statement)))


def _complete_formula(document: Document) -> Iterator[CompletionItem]:
    yield from _complete_declared_names(document, FORMULA_NAME_TYPES)
    yield from _complete_built_ins()
    yield from _complete_components(document, "function")
    bodies = (tree for _, tree in document.statements if tree.type in ("require", "expect"))
    for name in sorted(frozenset[str]().union(*map(get_used_names, bodies))):
        yield _make_item(quote_name(name), Kind.Variable, "signal")


@cache
def _complete_built_ins() -> list[CompletionItem]:
    """Build an example of each row of the tables, which serves as its signature and its documentation."""
    examples = {word: word for word in ("true", "false", "inf")}
    arities = BUILT_IN_ARITIES | {name: row.arity for name, row in FUNCTIONS.items()}
    for name, arity in arities.items():
        examples[name] = _SPECIAL_EXAMPLES.get(name) or f"{name}({', '.join('xyzuvw'[:arity])})"
    for name, signature in SIGNATURES.items():
        arguments = ", ".join("p" if kind == "condition" else "x" for kind in signature.parameters)
        examples[name] = f"{name}{'[0, 5s]' * (name in AGGREGATES)}({arguments})"
    for node_type, row in OPERATORS.items():
        operator = row.keyword + "[0, 5s]" * issubclass(node_type, ast.Windowed | ast.Spanning)
        if issubclass(node_type, ast.Formula):
            is_prefix = issubclass(node_type, ast.Prefix | ast.Windowed)
            examples[row.keyword] = f"{operator}{' ' * (not row.call_arity)}(p)" if is_prefix else f"p {operator} q"
    items = []
    for name, example in examples.items():
        kind = Kind.Function if name in arities or name in SIGNATURES else Kind.Keyword
        source = SourceFile("", f"let example = {example}")
        meaning = describe_node(
            AstBuilder({}).build_node(parse_statements(source)[0].children[-1], LexicalScope(source))
        )
        items.append(_make_item(name, kind, example, meaning if " " in re.sub("`.*?`", "", meaning) else ""))
    return items


def _complete_components(document: Document, kind: str | None) -> Iterator[CompletionItem]:
    """With no `kind`, yield all but reporters and functions, which no option takes."""
    for entry in document.registry.entries.values():
        if entry.kind == kind or (kind is None and entry.kind not in ("reporter", "function")):
            yield _make_item(entry.name, Kind.Class, entry.kind, describe_component(get_component_help(entry)))


def _complete_argument(document: Document, call: list[str]) -> Iterator[CompletionItem]:
    entry = document.registry.entries.get(call[0]) if call[1:2] == ["("] else None
    options = get_component_help(entry).options if entry else ()
    given = {name for name, following in pairwise(call) if following == "="}
    for option in options:
        if call[-1] in ("(", ",") and option.name not in given:
            yield _make_item(f"{option.name}=", Kind.Property, option.type, describe_option(option))
        elif call[-2:] == [option.name, "="]:
            choices = ["true", "false"] if option.type == "a Boolean" else re.findall('"[^"]*"', option.type)
            if choices:
                yield from (_make_item(choice, Kind.EnumMember, option.type) for choice in choices)
                return
    if not (options and call[-1] == "," and given):  # After a named option, all must be named.
        yield from _complete_declared_names(document, STEP_NAME_TYPES)
        yield from _complete_components(document, None)
        yield from _complete_formula(document)
