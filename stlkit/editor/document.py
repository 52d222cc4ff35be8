"""The analysis of one open spec: its statements with those of its includes, their names, and all errors."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from stlkit.editor.fragments import Fragment, parse_fragments
from stlkit.errors import Span, SpecError, StlkitError, suggest_name
from stlkit.language import ast
from stlkit.language.builder import AstBuilder, LexicalScope
from stlkit.language.functions import validate_function_names
from stlkit.language.limits import MAX_CHARACTERS
from stlkit.language.loader import IncludeResolver
from stlkit.language.quoting import unquote_token
from stlkit.language.spec import ComponentCall, CreateStep, OptionValue, SpecElement
from stlkit.language.statements import SpecBuilder, Statement, build_definition, find_duplicate_names
from stlkit.language.syntax import SourceFile, Syntax, Tree, disable_gc, iter_tokens
from stlkit.plugin import Registry
lazy from stlkit.plugin.options import OptionError, bind_options

MAX_PROBLEMS = 1_000
DEFINITION_TYPES = ("const", "let")
FORMULA_NAME_TYPES = (*DEFINITION_TYPES, "signal", "param")
STEP_NAME_TYPES = ("step", "split")


class Problem(NamedTuple):
    """An error at `span` of the open file. It is a warning if a plugin that the server lacks could resolve it."""

    span: Span
    error: StlkitError
    is_warning: bool


class Declaration(NamedTuple):
    source: SourceFile
    statement: Tree
    name: Syntax


class Document(IncludeResolver):
    """The spec `source`. `buffers` has the unsaved text of other open files, by real path."""

    def __init__(self, source: SourceFile, buffers: Mapping[str, str], registry: Registry) -> None:
        super().__init__()
        self.source, self.registry, self._buffers = source, registry, buffers
        self.problems: list[Problem] = []
        self.fragments: list[tuple[Fragment, list[Tree]]] = []  # Of the open file.
        self.declarations: dict[str, list[Declaration]] = {}
        self._invalid_names: set[str] = set()
        self._reported: set[tuple[object, ...]] = set()
        self._current_span = Span(source.file, source.text, 0, 0)
        self._include_spans: dict[str, Span] = {}  # The statement of the open file that leads to each other file.
        with disable_gc():
            self.statements = list(self.iter_statements(source, ()))
            self._build_statements()
        self.problems.sort(key=lambda problem: problem.span.start)

    def read_file(self, path: str, include_span: Span) -> str:
        text = self._buffers.get(os.path.realpath(path))
        return super().read_file(path, include_span) if text is None else text

    def parse_file(self, source: SourceFile) -> Iterator[Statement]:
        self._include_spans[source.file] = self._current_span
        if len(source.text) > MAX_CHARACTERS:
            self.report_error(SpecError(f"{source.file} is longer than the limit of {MAX_CHARACTERS:,} characters"))
            return
        for fragment, trees, error in parse_fragments(source):
            if error:
                self.report_error(error)
                self._invalid_names.update(filter(None, [fragment.find_declared_name()]))
            if source is self.source:
                self.fragments.append((fragment, trees))
            for tree in trees:
                if source is self.source:
                    self._current_span = fragment.get_span(tree)
                yield fragment, tree
            if len(self.problems) >= MAX_PROBLEMS:
                return

    def report_error(self, error: StlkitError, statement: Span | None = None, is_warning: bool = False) -> None:
        """Record `error` once. One that is outside the `statement` that caused it is shown at that statement."""
        span = error.span or statement or self._current_span
        if (key := (span.file, span.start, error.message, error.hint)) in self._reported:
            return
        self._reported.add(key)
        if statement and not (span.file == statement.file and statement.start <= span.start <= statement.end):
            span = statement
        if span.file != self.source.file:
            span = self._include_spans[span.file]
        self.problems.append(Problem(span, error, is_warning))

    def _build_statements(self) -> None:
        for error in find_duplicate_names(self.statements):
            self.report_error(error)
        valid = [statement for statement in self.statements if self._declare_names(*statement)]
        builder = SpecBuilder(valid)
        self.definitions = builder.ast_builder.definitions
        self._add_dependent_names()
        # Definitions come first, so that the error of one is shown there and not at its first use.
        for source, tree in sorted(valid, key=lambda statement: statement[1].type not in DEFINITION_TYPES):
            if len(self.problems) >= MAX_PROBLEMS:
                break
            if self._invalid_names and not self._invalid_names.isdisjoint(get_used_names(tree)):
                continue
            try:
                builder.add_statement(tree, LexicalScope(source))
            except SpecError as error:
                self.report_error(error, source.get_span(tree))
                builder.ast_builder = AstBuilder(self.definitions)  # The error left it inside a formula.
        for requirement in builder.requirements:
            self._validate_value(requirement.formula, requirement)
        for rule in builder.expectations:
            self._validate_value([rule.cause, rule.effect], rule)
        for step in builder.steps:
            self._validate_step(step)

    def _declare_names(self, source: SourceFile, tree: Tree) -> bool:
        """Return whether the statement's declaration is valid."""
        if tree.type in (*FORMULA_NAME_TYPES, *STEP_NAME_TYPES, "require", "expect"):
            partitions = [child.children[0] for child in tree.children if child.type == "partition"]
            for name in partitions or tree.children[1:2]:
                self.declarations.setdefault(unquote_token(name), []).append(Declaration(source, tree, name))
        try:
            if tree.type in DEFINITION_TYPES:
                build_definition(source, tree)
        except SpecError as error:
            self.report_error(error)
            self._invalid_names.add(unquote_token(tree.children[1]))
            return False
        return True

    def _add_dependent_names(self) -> None:
        """Statements that use a name with a syntax error are skipped, as their errors would only be consequences."""
        users: dict[str, list[str]] = {}
        for name, definition in self.definitions.items() if self._invalid_names else ():
            for used in get_used_names(definition.body):
                users.setdefault(used, []).append(name)
        pending = list(self._invalid_names)
        while pending:
            pending += (names := users.pop(pending.pop(), []))
            self._invalid_names.update(names)

    def _validate_step(self, step: SpecElement) -> None:
        for reference in (getattr(step, "data", None), getattr(step, "subject", None)):
            if reference and reference.name not in self._invalid_names and not self.find_step(reference.name):
                hint = suggest_name(reference.name, filter(self.find_step, self.declarations))
                self.report_error(SpecError(f"No step defines `{reference.name}`.", hint, reference.span))
        if isinstance(step, CreateStep):
            self._validate_value(step.component, step)

    def _validate_value(self, value: OptionValue, owner: SpecElement) -> None:
        """Validate the names of functions, components and options. No component is constructed."""
        try:
            if isinstance(value, ast.Node):
                validate_function_names(value, self.registry.functions)
            elif isinstance(value, list | dict):
                for item in value.values() if isinstance(value, dict) else value:
                    self._validate_value(item, owner)
            elif isinstance(value, ComponentCall):
                self._validate_value([argument.value for argument in value.arguments], owner)
                positional = [argument for argument in value.arguments if argument.name is None]
                options = {argument.name: argument.span for argument in value.arguments if argument.name}
                bind_options(self.registry.get_entry(value.name).cls, positional, options)
        except OptionError as error:
            error.span = options.get(error.option or "") or getattr(value, "span", None)
            self.report_error(error, owner.span)
        except StlkitError as error:
            error.span = error.span or getattr(value, "span", None)
            self.report_error(error, owner.span, is_warning=True)

    def find_declaration(self, name: str, types: tuple[str, ...]) -> Declaration | None:
        return next((item for item in self.declarations.get(name, ()) if item.statement.type in types), None)

    def find_step(self, name: str) -> Declaration | None:
        return self.find_declaration(name, STEP_NAME_TYPES)

    def find_fragment(self, offset: int) -> tuple[Fragment, list[Tree]] | None:
        index = bisect_right(self.fragments, offset, key=lambda item: item[0].offset)
        return self.fragments[index - 1] if index else None

    def find_syntax_path(self, offset: int) -> tuple[Fragment, list[Syntax]] | None:
        """Return the syntax from the statement down to the token at `offset`, or to the name that ends there."""
        if not (found := self.find_fragment(offset)):
            return None
        fragment, children = found
        path: list[Syntax] = []
        position = offset - fragment.offset
        follows_word = fragment.text[position : position + 1] in " \n,()[]"
        for candidate in (position - 1, position) if follows_word else [position]:
            path, nodes = [], children
            while node := next((node for node in nodes if node.start_pos <= candidate < node.end_pos), None):
                path.append(node)
                nodes = getattr(node, "children", [])
            if path and not isinstance(path[-1], Tree):
                return fragment, path
        return None

    def resolve_name(self, source: SourceFile, path: list[Syntax]) -> Declaration | None:
        """Return the declaration of the name at the end of `path`, as `find_syntax_path` returns it."""
        statement, parent, token = path[0], path[-2], path[-1]
        if token.type != "NAME" or (parent.type == "option" and token is parent.children[0]):
            return None
        name = unquote_token(token)
        if own := next((item for item in self.declarations.get(name, ()) if item.name is token), None):
            return own
        for parameter in get_parameters(statement):
            if unquote_token(parameter) == name:
                return Declaration(source, statement.children[2], parameter)
        is_step = statement.type not in (*FORMULA_NAME_TYPES, "require", "expect")
        is_definition = AstBuilder(self.definitions).find_definition(token) is not None
        types = DEFINITION_TYPES if is_definition else ("signal", "param")
        return (self.find_step(name) if is_step else None) or self.find_declaration(name, types)


def get_parameters(statement: Tree) -> list[Syntax]:
    has_parameters = statement.type == "let" and statement.children[2].type == "parameters"
    return statement.children[2].children[1::2] if has_parameters else []


@lru_cache(maxsize=1 << 16)
def get_used_names(syntax: Syntax) -> frozenset[str]:
    """Return the names in `syntax`, except those that it declares and those of calls' options."""
    return frozenset(
        unquote_token(token)
        for token, parent in iter_tokens(syntax)
        if token.type == "NAME" and not (isinstance(parent, Tree) and _is_declared_by(token, parent))
    )


def _is_declared_by(token: Syntax, parent: Tree) -> bool:
    if parent.type == "option":
        return token is parent.children[0]
    return parent.type in (*FORMULA_NAME_TYPES, "require", "expect", "step") and token is parent.children[1]
