"""Translation of the operators of another tool's spec, with the semantics that they have in that tool."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from stlkit.language import ast
from stlkit.language.arithmetic import Term
from stlkit.language.constants import convert_duration, evaluate_constant, fold_window, substitute_names
from stlkit.language.dialects.expressions import ExpressionTranslator
from stlkit.language.operators import create_operator_node
from stlkit.language.syntax import Syntax, Tree, strip_parentheses

_COMPARISON_ALIASES = {"!==": "!=", "~=": "!=", "=": "=="}
_DEFAULT_PERIOD = ast.Number(1, "s")
PERIOD_HINT = "Pass the sampling period with `--sampling-period`, or `--dense` for a dense-time spec."


@dataclass
class FormulaTranslator(ExpressionTranslator):
    extract_let: Callable[[ast.Formula], ast.Flag] = field(kw_only=True)  # Names a subformula that is used twice.
    is_dense: bool = field(kw_only=True)
    sampling_period: ast.Number | None = field(kw_only=True)  # Of discrete time.
    has_step_bounds: bool = False

    def translate_formula(self, syntax: Syntax) -> ast.Formula:
        """A reference to another definition becomes a `Flag`, which prints as its name."""
        syntax = strip_parentheses(syntax)
        with self.track_depth(syntax):
            match syntax.type:
                case _ if self.is_expression(syntax):
                    return self._translate_value(syntax)
                case "NAME":
                    return ast.Flag(self.resolve_reference(syntax))
                case "comparison":
                    return self._translate_predicate(syntax)
                case "prefixed":
                    return self._translate_prefixed(syntax)
                case "binary":
                    return self._translate_binary(syntax)
                case "call" if len(syntax.children) == 4:
                    return self._translate_edge(syntax)
                case "TRUE" | "FALSE":
                    return ast.Truth(syntax.type == "TRUE")
            raise self.make_error(syntax, "it takes one argument")

    def _translate_value(self, syntax: Syntax) -> ast.Formula:
        """Translate a number that is used as a condition."""
        expr = self.translate_expression(syntax)
        if self.tool == "STLRom":
            raise self.make_error(syntax, "it is a value, where a condition is needed")
        if self.tool == "Breach" and not ast.get_names(expr):
            return ast.Truth(self.evaluate_number(expr) != 0)
        return ast.Compare("!=" if self.tool == "Breach" else ">", expr, ast.Number(0))

    def _translate_edge(self, tree: Tree) -> ast.Formula:
        """In discrete time, `rise` and `fall` hold for a whole step."""
        keyword, operand = tree.children[0], self.translate_formula(tree.children[2])
        if self.is_dense:
            return create_operator_node(keyword, operand)
        operand = self._make_reusable(operand)
        operand = operand if keyword == "rise" else ast.Not(operand)
        return ast.And((operand, ast.Not(ast.Prev(operand))))

    def _make_reusable(self, formula: ast.Formula) -> ast.Formula:
        return formula if isinstance(formula, ast.Flag | ast.Compare | ast.Truth) else self.extract_let(formula)

    def _translate_prefixed(self, tree: Tree) -> ast.Formula:
        keyword, operand = tree.children[0].type, self.translate_formula(tree.children[-1])
        if keyword.startswith("WEAK_"):
            return _negate_formula(create_operator_node(keyword.removeprefix("WEAK_"), _negate_formula(operand)))
        return create_operator_node(keyword, operand, *map(self._translate_window, tree.children[1:-1]))

    def _translate_binary(self, tree: Tree) -> ast.Formula:
        keyword, window = tree.children[1].type, list(map(self._translate_window, tree.children[2:-1]))
        if keyword in ("AND", "OR"):
            return create_operator_node(keyword, *map(self.translate_formula, _flatten_chain(tree, keyword)))
        left, right = self.translate_formula(tree.children[0]), self.translate_formula(tree.children[-1])
        if keyword in ("IFF", "XOR"):
            self.warnings.append("`iff` and `xor` keep their logical meaning. RTAMT takes the distance of the margins.")
        if keyword == "XOR":
            return ast.Not(ast.Iff(left, right))
        keyword = "UNTIL" if keyword.endswith("_UNTIL") else keyword
        if self.is_dense and keyword in ("UNTIL", "UNLESS", "SINCE"):  # `left` must also hold when `right` does.
            left = self._make_reusable(left)
            right = ast.And((left, right))
            if self.tool == "RTAMT":
                word = keyword.lower()
                self.warnings.append(f"In dense time, RTAMT's `p {word} q` is `p {word} (p and q)`.")
        return create_operator_node(keyword, left, right, *window)

    def _translate_window(self, tree: Tree) -> ast.Interval:
        bounds = tree.children[1], tree.children[-2]
        if self.tool == "RTAMT":
            units = [str(unit).lower() for bound in bounds for unit in bound.children[1:]] or [""]
            # A single unit applies to both bounds.
            lower, upper = map(self._translate_duration, bounds, (units[0], units[-1]), strict=True)
        else:
            lower, upper = map(self.translate_expression, bounds)
        for bound in (lower, upper):
            self.evaluate_number(bound)  # Raises unless it is constant.
        window = ast.Interval(lower, upper, span=self.source.get_span(tree))
        fold_window(substitute_names(window, self.constants))
        return window

    def _translate_duration(self, bound: Tree, unit: Any) -> ast.Expr:
        amount = self.translate_expression(bound.children[0])
        if not self.is_dense:
            return self._convert_to_steps(bound, amount, unit or "s")
        if isinstance(amount, ast.Number):
            return ast.Number(amount.value, unit or None, span=amount.span)
        return ast.Arithmetic("*", amount, ast.Number(1, unit), span=amount.span) if unit else amount

    def _convert_to_steps(self, bound: Tree, amount: ast.Expr, unit: ast.Unit) -> ast.Expr:
        period, self.has_step_bounds = self.sampling_period or _DEFAULT_PERIOD, True
        steps_per_unit = evaluate_constant(ast.Arithmetic("/", ast.Number(1, unit), period)).value
        step_count = self.evaluate_number(amount) * steps_per_unit
        if not math.isclose(step_count, round(step_count)):
            raise self.make_error(bound, f"it is not a multiple of RTAMT's sampling period of {period}", PERIOD_HINT)
        if isinstance(amount, ast.Number):
            return ast.Number(round(step_count), "steps" if step_count else None, span=amount.span)
        if steps_per_unit != 1:
            amount = ast.Arithmetic("/", amount, ast.Number(convert_duration(period, unit)))
        return ast.Arithmetic("*", amount, ast.Number(1, "steps"), span=amount.span)

    def _translate_predicate(self, tree: Tree) -> ast.Formula:
        left, symbol, right = tree.children
        comparison = cast(ast.Comparison, _COMPARISON_ALIASES.get(symbol, str(symbol)))
        predicate = ast.Compare(comparison, self.translate_expression(left), self.translate_expression(right))
        delays = [node.by for node in ast.walk(predicate) if isinstance(node, ast.Delay)]
        min_delay = min(delays, key=self.evaluate_number, default=None)
        if min_delay is None or self.evaluate_number(min_delay) > 0:
            return predicate
        shift = min_delay.operand if isinstance(min_delay, ast.Negate) else ast.Negate(min_delay)
        self.warnings.append("`x[t + d]` is evaluated `d` later, using delays.")
        return ast.Eventually(self._shift_delays(predicate, shift), ast.Interval(shift, shift))

    def _shift_delays(self, node: Any, shift: ast.Expr) -> Any:
        """Rewrite `node` to read the same samples when it is evaluated `shift` later."""
        match node:
            case ast.Name(name) if name not in self.constants:
                return ast.Delay(node, shift)
            case ast.Delay(operand, by):
                term: Term = ("-", by.operand) if isinstance(by, ast.Negate) else ("+", by)
                total = ast.Arithmetic(term[0], shift, term[1])
                return ast.Delay(operand, total) if self.evaluate_number(total) else operand
        return ast.map_children(node, lambda child: self._shift_delays(child, shift))


def _negate_formula(formula: ast.Formula) -> ast.Formula:
    return formula.operand if isinstance(formula, ast.Not) else ast.Not(formula)


def _flatten_chain(tree: Tree, token_type: str) -> list[Syntax]:
    """Return the operands of nested uses of one connective, ignoring parentheses."""
    operands, stack = [], [tree]
    while stack:
        node = strip_parentheses(stack.pop())
        if node.type == "binary" and node.children[1].type == token_type:
            stack += [node.children[2], node.children[0]]
        else:
            operands.append(node)
    return operands
