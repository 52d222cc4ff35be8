"""Conversion of parsed statements to a `Spec`."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

from stlkit.errors import Span, SpecError
from stlkit.language import ast, spec
from stlkit.language.builder import AstBuilder, Definition, LexicalScope
from stlkit.language.constants import convert_duration, evaluate_constant, find_common_unit, fold_bound
from stlkit.language.functions import BUILT_IN_ARITIES
from stlkit.language.lints import reject_first_instant_read
from stlkit.language.options import build_component_call
from stlkit.language.printer import format_number
from stlkit.language.quoting import unquote_token
from stlkit.language.syntax import SourceFile, Syntax, Tree

type Statement = tuple[SourceFile, Tree]

# A requirement or a step may share its name with a signal, since no formula refers to either.
_NAMESPACES = {
    "signal": ("formulas",),
    **dict.fromkeys(["param", "const", "let"], ("formulas", "options")),
    **dict.fromkeys(["step", "split"], ("options",)),
    **dict.fromkeys(["require", "expect"], ("requirements",)),
}


def build_spec(file: str, statements: list[Statement], included_files: tuple[str, ...]) -> spec.Spec:
    for error in find_duplicate_names(statements):
        raise error
    builder = SpecBuilder(statements)
    for source, tree in statements:
        builder.add_statement(tree, LexicalScope(source))
    sequences = tuple(builder.requirements), tuple(builder.expectations), tuple(builder.steps)
    return spec.Spec(file, builder.signals, builder.parameters, builder.formulas, *sequences, included_files)


def find_duplicate_names(statements: list[Statement]) -> Iterator[SpecError]:
    declared: dict[tuple[str, str], Span] = {}
    for source, tree in statements:
        partitions = [child.children[0] for child in tree.children if child.type == "partition"]
        for name in partitions or tree.children[1:2]:
            for namespace in _NAMESPACES.get(tree.type, ()):
                span = source.get_span(name)
                if (first := declared.setdefault((namespace, unquote_token(name)), span)) is not span:
                    hint = f"The first is at {first.file}:{first.line}. Rename one of them."
                    yield SpecError(f"the name `{unquote_token(name)}` is declared twice", hint, span)
                    break


def build_definition(source: SourceFile, tree: Tree) -> Definition:
    name, signature = tree.children[1:3]
    parameters = tuple(map(unquote_token, signature.children[1::2])) if signature.type == "parameters" else ()
    if len(set(parameters)) < len(parameters):
        raise source.make_error("two parameters have the same name", None, signature)
    if parameters and name in BUILT_IN_ARITIES:
        raise source.make_error(f"`{name}` is a built-in function", "Choose another name.", name)
    return Definition(source, name, parameters, tree.children[-1], tree.type == "const")


def _find_clause(keyword: str, tree: Tree) -> Syntax:
    """Return the child that follows the optional token type `keyword`, or None."""
    return next((tree.children[index + 1] for index, child in enumerate(tree.children) if child.type == keyword), None)


def _build_reference(token: Syntax, scope: LexicalScope) -> ast.Name:
    return ast.Name(unquote_token(token), span=scope.source.get_span(token))


class SpecBuilder:
    def __init__(self, statements: list[Statement]) -> None:
        def select_statements(*types: str) -> dict[str, Statement]:
            return {
                unquote_token(tree.children[1]): (source, tree) for source, tree in statements if tree.type in types
            }

        definitions = select_statements("const", "let")
        self.ast_builder = AstBuilder({name: build_definition(*statement) for name, statement in definitions.items()})
        self._parameter_names = set(select_statements("param"))
        self._requirement_names = set(select_statements("require")) - set(select_statements("signal"))
        self.signals: dict[str, spec.SignalDeclaration] = {}
        self.parameters: dict[str, spec.Parameter] = {}
        self.formulas: dict[str, ast.Formula] = {}
        self.requirements: list[spec.Requirement] = []
        self.expectations: list[spec.Expectation] = []
        self.steps: list[spec.Step] = []

    def add_statement(self, tree: Tree, scope: LexicalScope) -> None:
        name, span = unquote_token(tree.children[1]), scope.source.get_span(tree)
        match tree.type:
            case "signal":
                column, hold = _find_clause("EQUAL", tree), self._build_hold(_find_clause("HOLD", tree), scope)
                self.signals[name] = spec.SignalDeclaration(
                    name, unquote_token(column) if column else name, hold, span=span
                )
            case "const" | "let":
                if not self.ast_builder.definitions[name].parameters:
                    node = self.ast_builder.resolve_definition(name).node
                    if isinstance(node, ast.Formula) and tree.type == "let":
                        self.formulas[name] = node
            case "param":
                self.parameters[name] = self._build_parameter(name, tree, scope, span)
            case "require":
                self.requirements.append(self._build_requirement(name, tree.children[3], scope, span))
            case "expect":
                self.expectations.append(self._build_expectation(name, tree, scope, span))
            case _:
                self.steps.append(self._build_step(tree, scope, span))

    def _build_requirement(self, name: str, body: Syntax, scope: LexicalScope, span: Span) -> spec.Requirement:
        formula = self.ast_builder.build_formula(body, scope)
        is_own_name = isinstance(formula, ast.Flag) and formula.name == name
        reject_first_instant_read(formula, self._parameter_names, () if is_own_name else self._requirement_names)
        if not ast.has_names(formula, self._parameter_names):
            # A literal `true` is intentional. A constant that shadows a signal is not.
            comparisons = (node for node in ast.walk(formula) if isinstance(node, ast.Compare))
            for constant in chain(self.ast_builder.iter_constant_names(body), *map(ast.get_names, comparisons)):
                keyword = "param" if constant in self._parameter_names else "const"
                message = f"`{name}` reads no signal, since `{constant}` is a `{keyword}`"
                hint = f"No log can change its verdict. If `{constant}` is a column, rename the `{keyword}`."
                raise scope.source.make_error(message, hint, body)
        return spec.Requirement(name, formula, span=span)

    def _build_hold(self, syntax: Syntax, scope: LexicalScope) -> ast.Number | None:
        if syntax is None or syntax.type == "FOREVER":
            return None if syntax is None else ast.Number(math.inf)
        return evaluate_constant(fold_bound(self.ast_builder.build_number(syntax, scope)))

    def _build_parameter(self, name: str, tree: Tree, scope: LexicalScope, span: Span) -> spec.Parameter:
        children = tree.children
        numbers = [self.ast_builder.build_number(syntax, scope) for syntax in (children[4], children[6], *children[9:])]
        unit = find_common_unit(numbers, span)
        if unit in ("ns", "us", "ms") and numbers[1].unit in ("s", "min", "h", "d"):
            unit = "s"  # With `[0, 10s] step 100ms`, 2.5s is more readable than 2500ms.
        lower, upper, *step = (convert_duration(number, unit) for number in numbers)
        if not -math.inf < lower <= upper < math.inf:
            hint = "Give two finite numbers, the smaller first."
            raise SpecError(f"`{name}` has no range to search", hint, scope.source.get_span(children[3], children[7]))
        if step and not (0 < step[0] < math.inf and (unit != "steps" or step[0].is_integer())):
            expected = "whole number of steps" if unit == "steps" else "number"
            raise scope.source.make_error(f"a step must be a positive {expected}", None, children[9])
        return spec.Parameter(name, lower, upper, step[0] if step else None, unit, span=span)

    def _build_expectation(self, name: str, tree: Tree, scope: LexicalScope, span: Span) -> spec.Expectation:
        rule = self.ast_builder.build_formula(tree.children[3], scope)
        rate = self.ast_builder.build_number(tree.children[-1], scope)
        if not isinstance(rule, ast.Implies):
            hint = "Write `expect NAME = CAUSE -> EFFECT at least 85%`, with no `always` around it."
            raise scope.source.make_error("`expect` needs a cause and an effect", hint, tree.children[3])
        if rate.unit or not 0 <= rate.value <= 1:
            raise scope.source.make_error("a rate must be between 0% and 100%", "Write it as `85%`.", tree.children[-1])
        return spec.Expectation(name, rule.left, rule.right, rate.value, span=span)

    def _build_step(self, tree: Tree, scope: LexicalScope, span: Span) -> spec.Step:
        children = tree.children
        match tree.type:
            case "split":
                return self._build_split(tree, scope, span)
            case "evaluate":
                return spec.EvaluateStep(*(_build_reference(token, scope) for token in children[1::2]), span=span)
            case "save":
                return spec.SaveStep(_build_reference(children[1], scope), unquote_token(children[3]), span=span)
            case "check":
                return spec.CheckStep(_build_reference(children[2], scope), span=span)
        kind: Any = children[0].lower()
        data = _build_reference(children[5], scope) if children[5:] else None
        component = build_component_call(children[3], self.ast_builder, scope)
        return spec.CreateStep(kind, unquote_token(children[1]), component, data, span=span)

    def _build_split(self, tree: Tree, scope: LexicalScope, span: Span) -> spec.SplitStep:
        partitions = [child.children for child in tree.children if child.type == "partition"]
        fractions = [self.ast_builder.build_number(size, scope).value for _, size in partitions]
        if not math.isclose(sum(fractions), 1) or not all(fractions):
            message = f"the percentages sum to {format_number(round(sum(fractions) * 100, 6))}%"
            raise SpecError(message, "Each must be above 0%, and their sum must be 100%.", span)
        if (seed := _find_clause("SEED", tree)) is not None and not (seed.isdigit() and len(seed) < 10):
            raise scope.source.make_error("a seed must be an integer of at most nine digits", None, seed)
        shares = tuple(zip([_build_reference(name, scope) for name, _ in partitions], fractions, strict=True))
        data, group = _build_reference(tree.children[1], scope), _find_clause("BY", tree)
        return spec.SplitStep(data, shares, int(seed or 0), group and unquote_token(group), span=span)
