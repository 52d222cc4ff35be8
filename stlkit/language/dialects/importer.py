"""Translation of another tool's spec file: its declarations, its comments and the choice of requirements."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, count, takewhile
from typing import cast

from stlkit.errors import Span, SpecError
from stlkit.language import ast
from stlkit.language.dialects.formulas import PERIOD_HINT, FormulaTranslator
from stlkit.language.lints import find_first_instant_read
from stlkit.language.loader import parse_spec
from stlkit.language.quoting import quote_name
from stlkit.language.syntax import ParseFailure, SourceFile, Syntax, Tree, disable_gc, get_parser, iter_tokens

_TOOL_NAMES = {"rtamt": "RTAMT", "breach": "Breach", "stlrom": "STLRom"}
_COMMENT = re.compile(r"(?:#+|//+)(.*)|/\*+([\s\S]*?)\*+/")
_INITIALLY_WARNING = "This is checked at the first instant only. For every instant, replace `initially` by `always`."
_HASH_WARNING = "`#` starts a comment here. RTAMT 0.4 skips only the sign, and reads the rest of its line."
_PERIOD_WARNING = f"Bounds count samples, and assume RTAMT's default of one per second. {PERIOD_HINT}"


@dataclass(frozen=True)
class ImportResult:
    text: str
    warnings: tuple[str, ...]  # Each starts with its source location. `text` repeats them as comments.


@dataclass
class _OutputStatement:
    keyword: str
    name: str
    node: ast.Node | None
    span: Span
    comments: list[str]
    warnings: list[str]
    source_name: str = ""

    def __str__(self) -> str:
        return f"{self.keyword} {quote_name(self.name)}" + ("" if self.node is None else f" = {self.node}")


@disable_gc()
def import_spec(
    text: str, dialect: str, file: str = "<spec>", *, dense: bool = False, sampling_period: str | None = None
) -> ImportResult:
    """Translate `text` from `dialect` ("rtamt", "breach" or "stlrom"). Raise SpecError, naming `file`, on failure.

    An RTAMT spec is in discrete time, with a `sampling_period` such as "100ms" (default: 1 s), unless it is `dense`.
    """
    source, tool = SourceFile(file, re.sub(r"\r\n?", "\n", text)), _TOOL_NAMES[dialect]
    is_dense = dense or dialect != "rtamt"
    if is_dense and sampling_period:
        raise SpecError("`--sampling-period` applies only to RTAMT's discrete time")
    tree = get_parser(dialect).parse(source, "start", lambda failure: _diagnose_failure(failure, tool))
    importer = _Importer(source, tree, tool, is_dense, _parse_period(sampling_period) if sampling_period else None)
    _select_requirements(importer.statements, importer.translator.referenced_names, file)
    file_warnings = [_HASH_WARNING] if dialect == "rtamt" and importer.has_hash_comment else []
    file_warnings += [_PERIOD_WARNING] if importer.translator.has_step_bounds and not sampling_period else []
    lines = [f"# Imported from {tool}.", *(f"# Note: {warning}" for warning in file_warnings), ""]
    warnings = [f"{file}: {warning}" for warning in file_warnings]
    for statement in importer.statements:
        lines += [*statement.comments, *(f"# Note: {warning}" for warning in statement.warnings), str(statement)]
        warnings += [f"{file}:{statement.span.line}: {warning}" for warning in statement.warnings]
    output = re.sub(r"\n{3,}", "\n\n", "\n".join(lines + importer.comments))
    return ImportResult(output.rstrip() + "\n", tuple(warnings))


def _parse_period(text: str) -> ast.Number:
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e-?\d+)?)\s*([num]?s)?\s*", text)
    if not match or not float(match[1]):
        raise SpecError(f"`{text}` is not a sampling period", "Pass a positive duration, such as 100ms.")
    return ast.Number(float(match[1]), cast(ast.Unit, match[2] or "s"))


def _diagnose_failure(failure: ParseFailure, tool: str) -> SpecError:
    if not (token := failure.token):
        return failure.source.make_error(f"the {tool} spec ends too early", "Is a bracket open?", failure.consumed[-1])
    hint = "Check that `--from` names the right tool."
    if tool == "Breach":
        hint += " Of MATLAB, only arithmetic, comparisons, abs, sqrt, exp, log, min and max are supported."
    label = token if token.isprintable() else ascii(str(token))
    return failure.source.make_error(f"`{label}` is not valid here in a spec for {tool}", hint, token)


class _Importer:
    def __init__(self, source: SourceFile, tree: Tree, tool: str, is_dense: bool, period: ast.Number | None) -> None:
        self.source = source
        self.translator = FormulaTranslator(
            source, tool, extract_let=self._extract_let, is_dense=is_dense, sampling_period=period
        )
        self._hoisted_ids: set[int] = set()  # Of the `param` statements imported ahead of their position.
        self.statements: list[_OutputStatement] = []
        self.comments: list[str] = []  # Not yet attached to a statement.
        self._constant_statements: dict[str, _OutputStatement] = {}
        self._allocated_names: set[str] = set()
        self._suffix_counters: dict[str, Iterator[int]] = {}
        tokens_by_statement = [list(iter_tokens(statement)) for statement in tree.children]
        tokens = list(chain.from_iterable(tokens_by_statement))
        self._source_words = {str(token) for token, _ in tokens}
        self.translator.referenced_signals |= {str(rule.children[0]) for _, rule in tokens if rule.type == "sample"}
        self.has_hash_comment, position = False, 0
        for index, (statement, statement_tokens) in enumerate(zip(tree.children, tokens_by_statement, strict=True)):
            for token, _ in statement_tokens:
                if (trivia := source.text[position : token.start_pos]) not in ("", " "):
                    self._collect_comments(trivia, token.start_pos == statement.start_pos)
                position = token.end_pos or 0
            if tool == "Breach" and statement.type == "definition":
                following = (tree.children[later] for later in range(index + 1, len(tree.children)))
                names = {str(token) for token, rule in statement_tokens if rule.type != "sample"}
                self._hoist_parameters(takewhile(lambda later: later.type != "definition", following), names)
            if id(statement) not in self._hoisted_ids:
                self._import_statement(statement)
        self._collect_comments(source.text[position:], between_statements=True)
        self._drop_unused_signals()

    def _collect_comments(self, trivia: str, between_statements: bool) -> None:
        """A comment at the end of a statement's line moves above that statement."""
        position = 0
        for comment in _COMMENT.finditer(trivia):
            self.has_hash_comment |= comment[0].startswith("#")
            lines = [f"# {line.strip(' *')}".rstrip() for line in (comment[1] or comment[2] or "").strip().split("\n")]
            if between_statements and self.statements and not position and "\n" not in trivia[: comment.start()]:
                self.statements[-1].comments += lines
            else:
                self.comments += [""] * (
                    between_statements and trivia.count("\n", position, comment.start()) > 1
                ) + lines
            position = comment.end()
        self.comments += [""] * (between_statements and trivia.count("\n", position) > 1)

    def _hoist_parameters(self, following: Iterable[Tree], names: set[str]) -> None:
        """Breach binds a formula's parameters when the next formula starts, so the `following` ones apply to it."""
        statements = [statement for statement in following if statement.type == "constants"]
        declared = [
            str(child.children[0]) for item in statements for child in item.children if child.type == "constant"
        ]
        if names.isdisjoint(declared):
            return
        translator, comments, self.comments = self.translator, self.comments, []
        previous = {name: translator.output_names.get(name) for name in declared if name in names}
        for statement in statements:
            self._import_statement(statement)
            self._hoisted_ids.add(id(statement))
        self.comments = comments
        for name, previous_name in previous.items():
            if previous_name not in (None, output_name := translator.output_names[name]):
                translator.warnings.append(
                    f"`{name}` is {translator.constants[output_name]} here, as in Breach, which applies"
                    " each `param` that precedes the next formula."
                )

    def _import_statement(self, statement: Syntax) -> None:
        self._statement, self._definition_name = statement, ""
        children: list[Syntax] = getattr(statement, "children", [])
        for child in children:
            if child.type == "declared":
                self._import_signal(str(child.children[0]), statement)
            elif child.type == "constant":
                self._import_constant(str(child.children[0]), child.children[2])
        if statement.type == "heading":
            self.comments.append(f"# {self.source.get_snippet(statement)}")
        elif statement.type == "definition":
            self._import_definition(str(children[0]) if children[1:] else "out", children[-1])

    def _import_signal(self, name: str, statement: Tree) -> None:
        self.translator.declared_signals.add(name)
        if statement.children[-2].type == "EQUAL":
            self.translator.warnings.append(
                f"RTAMT ignores the value in a declaration, so `{name}` is a signal of the log. If it is to be"
                f" `{self.source.get_snippet(statement.children[-1])}`, declare it with `const` or `let` instead."
            )
        self._add_statement("signal", name, None)

    def _import_constant(self, name: str, syntax: Syntax) -> None:
        translator, expr = self.translator, self.translator.translate_expression(syntax)
        number, previous_name = ast.Number(translator.evaluate_number(expr)), translator.output_names.get(name, "")
        if translator.tool == "STLRom" and previous_name in self._constant_statements:
            # In STLRom a parameter's last value applies to every formula. In Breach it does not.
            self._constant_statements[previous_name].node = translator.constants[previous_name] = number
        elif translator.constants.get(previous_name) != number:
            output_name = translator.output_names[name] = self._allocate_name(name)
            translator.constants[output_name] = number
            self._constant_statements[output_name] = self._add_statement("const", output_name, expr)

    def _import_definition(self, name: str, syntax: Syntax) -> None:
        translator, self._definition_name = self.translator, name
        is_expression = translator.tool == "RTAMT" and translator.is_expression(syntax)
        node = translator.translate_expression(syntax) if is_expression else translator.translate_formula(syntax)
        output_name = translator.output_names[name] = self._allocate_name(name)
        if is_expression:
            translator.expression_names.add(output_name)
        self._add_statement("let", output_name, node).source_name = name

    def _extract_let(self, formula: ast.Formula) -> ast.Flag:
        name = self._allocate_name(f"{self._definition_name}_operand", is_generated=True)
        self.translator.referenced_names.add(name)
        self._add_statement("let", name, formula)
        return ast.Flag(name)

    def _allocate_name(self, name: str, is_generated: bool = False) -> str:
        """Return `name`, with a numeric suffix if a signal or an earlier declaration has it."""
        candidate, suffixes = name, self._suffix_counters.setdefault(name, count(2))
        while (
            candidate in self._allocated_names
            or candidate in self.translator.referenced_signals
            or (candidate in self._source_words and (is_generated or candidate != name))
        ):
            candidate = f"{name}_{next(suffixes)}"
        self._allocated_names.add(candidate)
        return candidate

    def _add_statement(self, keyword: str, name: str, node: ast.Node | None) -> _OutputStatement:
        span, warnings = self.source.get_span(self._statement), list(dict.fromkeys(self.translator.warnings))
        self.statements.append(_OutputStatement(keyword, name, node, span, self.comments, warnings))
        self.comments, self.translator.warnings = [], []
        return self.statements[-1]

    def _drop_unused_signals(self) -> None:
        """RTAMT declares outputs like inputs, and a log need not contain those or unused inputs."""
        undeclared, kept, comments = set(self.translator.referenced_signals), [], list[str]()
        for statement in self.statements:
            comments += statement.comments
            if statement.keyword != "signal" or statement.name in undeclared or statement.warnings:
                undeclared.discard(statement.name)
                kept.append(statement)
                statement.comments, comments = comments, []
        self.statements, self.comments = kept, comments + self.comments


def _select_requirements(statements: list[_OutputStatement], referenced_names: set[str], file: str) -> None:
    """Turn each formula that no other references into a requirement."""
    roots = [item for item in statements if isinstance(item.node, ast.Formula) and item.name not in referenced_names]
    if not roots:
        raise SpecError(f"{file} defines no formula to import")
    formulas, names = _parse_output(statements), {root.name for root in roots}
    for root in roots:
        assert isinstance(root.node, ast.Formula)
        if find_first_instant_read(formulas.get(root.name, root.node)) is not None:
            root.node = ast.Initially(root.node)
            root.warnings.append(_INITIALLY_WARNING)
        if root.source_name not in names:
            root.name = root.source_name
            names.add(root.name)
        root.keyword = "require"
    # Validate again: `initially` adds a level, and a requirement must read a signal where a `let` need not.
    if any(isinstance(root.node, ast.Initially) for root in roots) or not all(map(ast.has_names, formulas.values())):
        _parse_output(statements)


def _parse_output(statements: list[_OutputStatement]) -> dict[str, ast.Formula]:
    """Return the expanded formulas of the output. A SpecError is relocated to its statement in the input."""
    lines = [f"{statement}\n" for statement in statements]
    try:
        return parse_spec("".join(lines)).formulas
    except SpecError as error:
        ends = list(accumulate(map(len, lines)))
        span = statements[min(bisect_right(ends, error.span.start), len(lines) - 1)].span if error.span else None
        raise SpecError(error.message, error.hint, span) from None
