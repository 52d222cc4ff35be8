"""Conversion of concrete syntax to the typed AST, with name resolution and `let` expansion."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, cast

from stlkit.errors import Span, SpecError, suggest_name
from stlkit.language import arithmetic, ast, lints
from stlkit.language.conditions import convert_to_indicator
from stlkit.language.constants import evaluate_constant, fold_delay, fold_window
from stlkit.language.functions import BUILT_IN_ARITIES, DEFAULT_CONSTANTS, FUNCTIONS, format_arity_error
from stlkit.language.limits import MAX_DEPTH, MAX_NODES, make_depth_error
from stlkit.language.operators import NODE_TYPES, create_operator_node
from stlkit.language.overridable import SIGNATURES, build_overridable_call, make_signature_error
from stlkit.language.quoting import RESERVED_WORDS, is_plain_name, quote_name, suggest_keyword, unquote_token
from stlkit.language.syntax import SourceFile, Syntax, Tree, strip_parentheses
from stlkit.language.type_checks import Operand, build_comparison, require_expression, require_formula

_COMPARISON_ALIASES = {"≤": "<=", "≥": ">=", "≠": "!="}


@dataclass(frozen=True)
class Definition:
    """The concrete syntax of a `const` or a `let`."""

    source: SourceFile
    name: Syntax
    parameters: tuple[str, ...]
    body: Syntax
    is_const: bool

    def format_usage(self) -> str:
        parameters = f"({', '.join(map(quote_name, self.parameters))})" if self.parameters else ""
        return f"Write `{self.name}{parameters}`."


class _SharedNode(NamedTuple):
    """A node that is bound to a name, with the size and depth that each use of the name adds."""

    node: ast.Node
    node_count: int
    depth: int


@dataclass(frozen=True)
class LexicalScope:
    source: SourceFile
    arguments: dict[str, _SharedNode] = field(default_factory=dict)


class AstBuilder:
    def __init__(self, definitions: dict[str, Definition]) -> None:
        self.definitions = definitions
        self._resolved: dict[str, _SharedNode] = {}
        # Keyed by the ids of the arguments, which the values keep alive. An exponential `let` then fails immediately.
        self._expansions: dict[tuple[object, ...], tuple[_SharedNode, dict[str, _SharedNode]]] = {}
        self._expansion_stack: list[str] = []
        # Keyed by id: a percentage is a plain number in the AST, through however many names it is passed.
        self._percentages: dict[int, ast.Number] = {}
        self._node_count = self._depth = self._max_depth = 0

    def build_formula(self, syntax: Syntax, scope: LexicalScope) -> ast.Formula:
        return require_formula(self.build_node(syntax, scope), syntax, scope.source)

    def build_expression(self, syntax: Syntax, scope: LexicalScope) -> ast.Expr:
        return require_expression(self.build_node(syntax, scope), syntax, scope.source)

    def build_number(self, syntax: Syntax, scope: LexicalScope) -> ast.Number:
        return evaluate_constant(self.build_expression(syntax, scope))

    def build_node(self, syntax: Syntax, scope: LexicalScope) -> ast.Node:
        """Build a formula or an expression, whichever `syntax` is. A bare signal becomes an expression."""
        syntax = strip_parentheses(syntax)
        span = scope.source.get_span(syntax)
        self._depth += 1
        self._count_nodes(1, 0, span)
        node = _HANDLERS[syntax.type](self, syntax, scope, span)
        self._depth -= 1
        return node

    def is_defined(self, name: str) -> bool:
        return name in BUILT_IN_ARITIES or name in self.definitions

    def find_definition(self, token: Syntax) -> Definition | None:
        """Look up a name. Backticks around a name that needs none make it a column."""
        name = unquote_token(token)
        return None if name != token and is_plain_name(name) else self.definitions.get(name)

    def resolve_definition(self, name: str, span: Span | None = None) -> _SharedNode:
        """Return the value of a `const`, or of a `let` without parameters, that is used at `span`."""
        if name not in self._resolved:
            shared, definition = self._expand_definition(name, {}, span), self.definitions[name]
            if definition.is_const:
                shared = _SharedNode(_fold_const(shared.node, definition), 1, 1)
            self._resolved[name] = self._add_alias(shared, ast.Name(name))
        return self._resolved[name]

    def iter_constant_names(self, syntax: Syntax) -> Iterator[str]:
        """Yield the `const`s that `syntax` uses outside windows, directly or through `let`s."""
        stack, visited = [(syntax, tuple[str, ...]())], set[str]()
        while stack:
            node, shadowed = stack.pop()
            if isinstance(node, Tree):
                stack += [(child, shadowed) for child in reversed(node.children) if child.type != "interval"]
            elif node.type == "NAME" and (definition := self.find_definition(node)):
                if (name := unquote_token(node)) in shadowed or name in visited:
                    continue
                visited.add(name)
                if definition.is_const:
                    yield name
                else:
                    stack.append((definition.body, definition.parameters))

    def _count_nodes(self, node_count: int, depth: int, span: Span) -> None:
        self._node_count += node_count
        self._max_depth = max(self._max_depth, self._depth + depth)
        if self._max_depth > MAX_DEPTH:
            raise make_depth_error(span)
        if self._node_count > MAX_NODES:
            hint = "Each use of a `let` counts in full, so a `let` that uses another twice doubles it."
            raise SpecError(f"the spec exceeds the limit of {MAX_NODES:,} nodes here", hint, span)

    def _build_shared(self, syntax: Syntax, scope: LexicalScope) -> _SharedNode:
        node_count, max_depth, self._max_depth = self._node_count, self._max_depth, self._depth
        node = self.build_node(syntax, scope)
        shared = _SharedNode(node, self._node_count - node_count, self._max_depth - self._depth)
        self._max_depth = max(max_depth, self._max_depth)
        return shared

    def _expand_definition(self, name: str, arguments: dict[str, _SharedNode], span: Span | None) -> _SharedNode:
        stack, definition = self._expansion_stack, self.definitions[name]
        if name in stack:
            cycle = " -> ".join(map(quote_name, [*stack[stack.index(name) :], name]))
            hint = f"The cycle is {cycle}. To refer to a column of that name, put it in backticks."
            raise SpecError(f"`{name}` is defined in terms of itself", hint, span)
        stack.append(name)
        shared = self._build_shared(definition.body, LexicalScope(definition.source, arguments))
        stack.pop()
        return shared

    def _add_alias(self, shared: _SharedNode, alias: ast.Name | ast.Call) -> _SharedNode:
        is_percentage = id(shared.node) in self._percentages
        return shared if is_percentage else shared._replace(node=replace(shared.node, alias=alias))

    def _build_name(self, token: Syntax, scope: LexicalScope, span: Span) -> ast.Node:
        if (shared := scope.arguments.get(name := unquote_token(token))) is None:
            if (definition := self.find_definition(token)) is None:
                return ast.Name(name, span=span)
            if definition.parameters:
                raise SpecError(f"`{name}` needs arguments", definition.format_usage(), span)
            shared = self.resolve_definition(name, span)
        self._count_nodes(shared.node_count - 1, shared.depth - 1, span)
        return shared.node

    def _build_call(self, tree: Tree, scope: LexicalScope, span: Span) -> ast.Node:
        name, arguments = unquote_token(tree.children[0]), tree.children[2:-1:2]
        if (arity := BUILT_IN_ARITIES.get(name)) is None:
            is_let = name in self.definitions and (name not in SIGNATURES or self.definitions[name].parameters)
            build = self._build_let_call if is_let else self._build_plugin_call
            return build(name, arguments, scope, span)
        if name in SIGNATURES and len(arguments) == 1:
            return self._build_plugin_call(name, arguments, scope, span)
        if len(arguments) != arity and not (name in FUNCTIONS and FUNCTIONS[name].is_variadic and arguments[arity:]):
            raise SpecError(format_arity_error(name, arity, len(arguments)), None, span)
        if name in FUNCTIONS:
            return ast.Call(name, tuple([self.build_expression(syntax, scope) for syntax in arguments]), span=span)
        build_operand = self.build_formula if issubclass(NODE_TYPES[name], ast.Formula) else self.build_expression
        node: ast.Node = NODE_TYPES[name](*[build_operand(syntax, scope) for syntax in arguments], span=span)
        return fold_delay(node) if isinstance(node, ast.Delay) else node

    def _build_let_call(self, name: str, arguments: list[Syntax], scope: LexicalScope, span: Span) -> ast.Node:
        definition = self.definitions[name]
        if len(arguments) != (arity := len(definition.parameters)) or not arguments:
            raise SpecError(format_arity_error(name, arity, len(arguments)), definition.format_usage(), span)
        values = [self._build_shared(syntax, scope) for syntax in arguments]
        bindings = dict(zip(definition.parameters, values, strict=True))
        key = name, *(id(value.node) for value in values)
        try:
            if cached := self._expansions.get(key):
                self._count_nodes(cached[0].node_count, cached[0].depth, span)
            else:
                call = ast.Call(name, cast(Any, tuple(value.node for value in values)))
                shared = self._add_alias(self._expand_definition(name, bindings, span), call)
                cached = self._expansions[key] = shared, bindings
            return cached[0].node
        except SpecError as error:
            if scope.arguments:
                raise
            call_site = f"This came from `{name}(...)` at {span.file}:{span.line}."
            raise SpecError(error.message, "\n".join(filter(None, [error.hint, call_site])), error.span) from None

    def _build_plugin_call(self, name: str, arguments: list[Syntax], scope: LexicalScope, span: Span) -> ast.Node:
        if name == "interp" and any(syntax.type == "list" for syntax in arguments):
            return self._build_interpolation(arguments, scope, span)
        nodes = [self.build_node(syntax, scope) for syntax in arguments]
        if name == "where" and nodes and isinstance(nodes[0], ast.Formula):
            nodes[0] = convert_to_indicator(nodes[0])
        operands = tuple(node for node in nodes if isinstance(node, ast.Expr))
        if name in SIGNATURES:
            if built_in := build_overridable_call(name, nodes, span):
                return built_in
            if len(operands) < len(nodes) or name in BUILT_IN_ARITIES:
                raise make_signature_error(name, span)
        if len(operands) < len(nodes) and name in FUNCTIONS:
            for operand in zip(nodes, arguments, strict=True):
                require_expression(*operand, scope.source)
        if len(operands) < len(nodes):
            candidates = [*self.definitions, *sorted(RESERVED_WORDS), "rise", "fall", *SIGNATURES]
            hint = suggest_keyword(name) or suggest_name(name, candidates)
            raise SpecError(f"no operator or `let` is called `{name}`", hint, span)
        return ast.Call(name, operands, span=span)

    def _build_interpolation(self, arguments: list[Syntax], scope: LexicalScope, span: Span) -> ast.Node:
        hint = "Write it as in `interp(x, [0, 10, 20], [1.5, 2, 4])`."
        lists = [
            syntax.children[1:-1:2] for syntax in arguments[1:] if isinstance(syntax, Tree) and syntax.type == "list"
        ]
        if len(arguments) != 3 or len(lists) != 2 or not 2 <= len(lists[0]) == len(lists[1]):
            raise SpecError(
                "`interp` takes a value and two lists of equal length, with at least two numbers", hint, span
            )
        points = [self.build_number(syntax, scope) for syntax in lists[0]]
        for syntax, (previous, point) in zip(lists[0][1:], pairwise(points), strict=True):
            if not previous.value < point.value:
                raise scope.source.make_error("the breakpoints of `interp` must increase", None, syntax)
        value, *results = (self.build_expression(syntax, scope) for syntax in (arguments[0], *lists[1]))
        return ast.Call("interp", (value, *points, *results), span=span)

    def _build_membership(self, tree: Tree, scope: LexicalScope, span: Span) -> ast.Node:
        left, items = (self.build_node(tree.children[0], scope), tree.children[0]), tree.children[2].children[1:-1:2]
        if not items:
            raise SpecError("the list after `in` is empty", None, span)
        self._reject_percentages(operands := [(self.build_node(item, scope), item) for item in items], scope)
        self._count_nodes((len(items) - 1) * sum(1 for _ in ast.walk(left[0])), 0, span)
        choices = tuple(build_comparison("==", left, operand, 1.0, scope.source) for operand in operands)
        return choices[0] if len(choices) == 1 else ast.Or(choices, span=span)

    def _build_aggregate(self, tree: Tree, scope: LexicalScope, span: Span) -> ast.Node:
        name, window = str(tree.children[0]), self._build_window(tree.children[1], scope, ast.Offsets)
        nodes = [self.build_node(syntax, scope) for syntax in tree.children[3:-1:2]]
        if (aggregate := build_overridable_call(name, nodes, span, window=window)) is None:
            raise make_signature_error(name, span)
        return aggregate

    def _build_connective(self, tree: Tree, scope: LexicalScope, span: Span) -> ast.Node:
        children = tree.children
        for operand, connective in zip(children[:-1:2], children[1::2], strict=True):
            lints.reject_ambiguous_prefix(scope.source, operand, connective, children[-1])
        nodes = [self.build_node(child, scope) for child in children[::2]]
        lints.reject_bit_test(scope.source, tree, nodes)
        operands = [require_formula(*operand, scope.source) for operand in zip(nodes, children[::2], strict=True)]
        return create_operator_node(children[1].type, *operands, span=span)

    def _build_binary_temporal(self, tree: Tree, scope: LexicalScope, span: Span) -> ast.Node:
        left, operator, *window, right = tree.children
        lints.reject_temporal_chain(scope.source, tree)
        lints.reject_ambiguous_prefix(scope.source, left, operator, right)
        operands = self.build_formula(left, scope), self.build_formula(right, scope)
        intervals = [self._build_window(syntax, scope) for syntax in window]
        return create_operator_node(operator.type, *operands, *intervals, span=span)

    def _build_prefixed(self, tree: Tree, scope: LexicalScope, span: Span) -> ast.Node:
        operator, *window, operand = tree.children
        lints.reject_operator_as_signal(scope.source, tree)
        intervals = [self._build_window(syntax, scope) for syntax in window]
        return create_operator_node(operator.type, self.build_formula(operand, scope), *intervals, span=span)

    def _build_window(self, tree: Tree, scope: LexicalScope, cls: type[ast.Interval] = ast.Interval) -> ast.Interval:
        opening, lower, _, upper, closing = tree.children
        bounds = self.build_expression(lower, scope), self.build_expression(upper, scope)
        return fold_window(cls(*bounds, opening == "(", closing == ")", span=scope.source.get_span(tree)))

    def _build_comparison(self, tree: Tree, scope: LexicalScope, span: Span) -> ast.Node:
        children, scale = tree.children, 1.0
        if children[-2].type == "SCALE":
            number = self.build_number(children[-1], scope)
            if number.unit or not 0 < number.value < float("inf"):
                raise scope.source.make_error("a scale must be a positive number", None, children[-1])
            children, scale = children[:-2], number.value
        symbols = [_COMPARISON_ALIASES.get(token, str(token)) for token in children[1::2]]
        lints.reject_mixed_comparisons(scope.source, tree, symbols)
        operands = [(self.build_node(child, scope), child) for child in children[::2]]
        if not any(isinstance(node, ast.Aggregate) and node.function == "fraction" for node, _ in operands):
            self._reject_percentages(operands, scope)
        pairs = zip(symbols, pairwise(operands), strict=True)
        links = [build_comparison(symbol, *pair, scale, scope.source) for symbol, pair in pairs]
        return links[0] if len(links) == 1 else ast.And(tuple(links), span=span)

    def _build_arithmetic(self, tree: Tree, scope: LexicalScope, span: Span) -> ast.Node:
        operations = [arithmetic.OPERATION_TOKENS[token.type] for token in tree.children[1::2]]
        extra_depth = arithmetic.compute_chain_depth(len(operations)) - 1
        self._depth += extra_depth
        first, *rest = terms = [self.build_expression(child, scope) for child in tree.children[::2]]
        self._depth -= extra_depth
        result = arithmetic.combine_terms(first, list(zip(operations, rest, strict=True)), span)
        if tree.type == "sum" and self._percentages:
            others = [term for term in terms if id(term) not in self._percentages]
            if len(others) < len(terms) and others in ([], [ast.Number(1)]):  # `1 + 5%` is unambiguous.
                return self._mark_percentage(evaluate_constant(result))
            self._reject_percentages(zip(terms, tree.children[::2], strict=True), scope)
        return result

    def _mark_percentage(self, number: ast.Number) -> ast.Number:
        return self._percentages.setdefault(id(number), number)

    def _reject_percentages(self, operands: Iterable[Operand], scope: LexicalScope) -> None:
        for node, syntax in operands:
            if fraction := self._percentages.get(id(node)):
                raise lints.make_percentage_error(scope.source, syntax, fraction)

    def _build_signed(self, tree: Tree, scope: LexicalScope, span: Span) -> ast.Node:
        sign, syntax = tree.children
        operand = self.build_expression(syntax, scope)
        if sign.type == "PLUS":
            return operand
        if fraction := self._percentages.get(id(operand)):
            return self._mark_percentage(ast.Number(-fraction.value, span=span))
        if isinstance(operand, ast.Number) and syntax.type != "group":
            return ast.Number(-operand.value, operand.unit, span=span)
        return ast.Negate(operand, span=span)

    def _build_literal(self, token: Syntax, scope: LexicalScope, span: Span) -> ast.Node:
        if token.type in arithmetic.NUMBER_TOKENS:
            number = arithmetic.parse_number(token, span)
            return self._mark_percentage(number) if token.type == "PERCENT" else number
        if token.type == "TEXT":
            return ast.Text(unquote_token(token), span=span)
        return ast.Truth(token.type == "TRUE", span=span)

    def _reject_option_syntax(self, tree: Tree, scope: LexicalScope, span: Span) -> ast.Node:
        if tree.type == "option":
            raise SpecError("a formula has no keyword arguments", "To compare, write `==`.", span)
        raise SpecError(f"a {tree.type} cannot be part of a formula", None, span)


_HANDLERS: dict[str, Callable[[AstBuilder, Syntax, LexicalScope, Span], ast.Node]] = {
    "NAME": AstBuilder._build_name,
    "call": AstBuilder._build_call,
    "aggregate": AstBuilder._build_aggregate,
    "binary_temporal": AstBuilder._build_binary_temporal,
    "prefixed": AstBuilder._build_prefixed,
    "comparison": AstBuilder._build_comparison,
    "membership": AstBuilder._build_membership,
    "signed": AstBuilder._build_signed,
    **dict.fromkeys(["iff", "implies", "disjunction", "conjunction"], AstBuilder._build_connective),
    **dict.fromkeys(["sum", "product", "power"], AstBuilder._build_arithmetic),
    **dict.fromkeys([*arithmetic.NUMBER_TOKENS, "TEXT", "TRUE", "FALSE"], AstBuilder._build_literal),
    **dict.fromkeys(["option", "list", "dict"], AstBuilder._reject_option_syntax),
}


def _fold_const(node: ast.Node, definition: Definition) -> ast.Node:
    if isinstance(node, ast.Text | ast.Truth):
        return node
    if isinstance(node, ast.Expr) and not ast.has_names(node, DEFAULT_CONSTANTS):
        return evaluate_constant(node)
    hint = "Use `let` to name a formula, or an expression that reads a signal or a `param`."
    raise definition.source.make_error(f"`{definition.name}` is not a constant", hint, definition.body)
