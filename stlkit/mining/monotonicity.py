"""Static analysis of the direction in which a parameter loosens a formula."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from stlkit.errors import SpecError
from stlkit.language import ast, evaluate_constant
from stlkit.language.aggregates import AGGREGATES, has_aggregates
from stlkit.language.functions import FUNCTIONS
from stlkit.language.operators import get_operator, get_signed_operands
from stlkit.language.spec import Parameter
from stlkit.language.type_checks import is_time_valued, walk_values

type _Sign = int | None
"""1, -1 or 0; None if the formula does not determine it."""


def find_loosening_sign(name: str, formulas: Sequence[ast.Formula], parameters: Mapping[str, Parameter]) -> int:
    """Return 1 if increasing the parameter `name` loosens `formulas`, and -1 if it tightens them.

    Raises:
        SpecError: The formulas do not depend on the parameter, or are not provably monotonic in it.
    """
    analysis = _MonotonicityAnalysis(name, parameters)
    uses = [(sign, node) for formula in formulas for sign, node in analysis.iter_uses(formula, 1) if sign != 0]
    if not uses:
        hint = "Use it in a `require`, or remove it."
        raise SpecError(f"no requirement depends on the parameter `{name}`", hint, parameters[name].span)
    first_sign, first_node = uses[0]
    for sign, node in uses:
        if sign is None:
            hint = "Increasing it must always loosen or always tighten, for any data."
            hint += " Write a band as `low < x < high`, and a factor as `k * abs(x)`."
            raise SpecError(f"the formula may not be monotonic in `{name}` here", hint, node.span)
        if sign != first_sign:
            loosened, tightened = (node, first_node)[::sign]
            effects = f"increasing it loosens `{loosened}`, tightens `{tightened}`"
            hint = "Declare a separate parameter for each use."
            raise SpecError(f"the formula is not monotonic in `{name}`: {effects}", hint, node.span)
    return first_sign or 0


def _multiply_signs(*signs: _Sign) -> _Sign:
    if 0 in signs:
        return 0
    return None if None in signs else -1 if signs.count(-1) % 2 else 1


def _add_signs(*signs: _Sign) -> _Sign:
    nonzero = set(signs) - {0}
    return None if len(nonzero) > 1 else next(iter(nonzero), 0)


@dataclass(frozen=True)
class _MonotonicityAnalysis:
    name: str
    parameters: Mapping[str, Parameter]

    def iter_uses(self, formula: ast.Formula, polarity: _Sign) -> Iterator[tuple[_Sign, ast.Node]]:
        """Yield each predicate and window, with the sign of the parameter's effect on the root through it."""
        match formula:
            case ast.Flag(self.name):
                raise SpecError(f"the parameter `{self.name}` is a number, not a condition", None, formula.span)
            case ast.Compare(comparison, left, right):
                slope = _add_signs(self.infer_slope(left), _multiply_signs(-1, self.infer_slope(right)))
                unit, sides = self.parameters[self.name].unit, (left, right)
                is_value = ast.Name(self.name) in (node for side in sides for node in walk_values(side))
                if unit and is_value and not any(map(is_time_valued, sides)):
                    hint = f"Declare its range without `{unit}`, in the unit of the signal."
                    raise SpecError(f"the duration `{self.name}` belongs in a window", hint, formula.span)
                yield _multiply_signs(polarity, slope, {">": 1, "<": -1}.get(comparison[0])), formula
            case ast.Windowed(interval=window) | ast.Spanning(interval=window):
                slopes = self.infer_slope(window.lower), self.infer_slope(window.upper)
                effects = map(_multiply_signs, get_operator(formula).bound_polarities, slopes, strict=True)
                yield _multiply_signs(polarity, _add_signs(*effects)), window
        for operand, operand_polarity in get_signed_operands(formula):
            yield from self.iter_uses(operand, _multiply_signs(polarity, operand_polarity))

    def infer_slope(self, expr: ast.Expr) -> _Sign:
        """Return the sign of the derivative of `expr` with respect to the parameter."""
        match expr:
            case ast.Name(name):
                return int(name == self.name)
            case ast.Negate(operand):
                return _multiply_signs(-1, self.infer_slope(operand))
            case ast.Arithmetic(operation, left, right):
                return self._infer_arithmetic_slope(operation, left, right)
            case ast.Call(name, arguments) if name in FUNCTIONS and FUNCTIONS[name].monotonicity:
                slope = _add_signs(*map(self.infer_slope, arguments))
                is_increasing = FUNCTIONS[name].monotonicity == "increasing"
                return slope if is_increasing else _multiply_signs(slope, self.infer_sign(arguments[0]))
            case ast.Delay(operand, by) if self.name not in ast.get_names(by):
                return self.infer_slope(operand)
            case ast.Aggregate():
                return self._infer_aggregate_slope(expr)
            case ast.TimeSince(condition):
                return _multiply_signs(-1, self._infer_operand_slope(condition))
            case ast.ValueAt(operand, condition) if self.name not in ast.get_names(condition):
                return self.infer_slope(operand)
        return None if self.name in ast.get_names(expr) else 0

    def _infer_operand_slope(self, operand: ast.Node) -> _Sign:
        if isinstance(operand, ast.Formula):
            return _add_signs(*(sign for sign, _ in self.iter_uses(operand, 1)))
        return self.infer_slope(cast(ast.Expr, operand))

    def _infer_aggregate_slope(self, aggregate: ast.Aggregate) -> _Sign:
        function, operand, window = AGGREGATES[aggregate.function], aggregate.operand, aggregate.window
        sign = self.infer_sign(operand) if isinstance(operand, ast.Expr) else 1
        operand_polarity = 1 if function.is_increasing else sign if aggregate.function == "rms" else None
        window_polarity = sign if aggregate.function == "integral" else function.window_polarity
        growth = _add_signs(self.infer_slope(window.upper), _multiply_signs(-1, self.infer_slope(window.lower)))
        operand_effect = _multiply_signs(operand_polarity, self._infer_operand_slope(operand))
        return _add_signs(operand_effect, _multiply_signs(window_polarity, growth))

    def _infer_arithmetic_slope(self, operation: ast.Operation, left: ast.Expr, right: ast.Expr) -> _Sign:
        left_slope, right_slope = self.infer_slope(left), self.infer_slope(right)
        if left_slope == right_slope == 0 or operation in "+-":
            return _add_signs(left_slope, _multiply_signs(right_slope, 1 if operation == "+" else -1))
        left_sign, right_sign = self.infer_sign(left), self.infer_sign(right)
        match operation:
            case "*":
                return _add_signs(_multiply_signs(left_slope, right_sign), _multiply_signs(right_slope, left_sign))
            case "/" if right_sign:
                return _add_signs(_multiply_signs(left_slope, right_sign), _multiply_signs(-1, right_slope, left_sign))
            case "^" if not ast.get_names(right) and left_sign == 1:
                return _multiply_signs(left_slope, right_sign)
            case "^" if not ast.get_names(left) and evaluate_constant(left).value > 1:
                return right_slope
        return None

    def infer_sign(self, expr: ast.Expr) -> _Sign:
        """Return 1 if `expr` is never negative, and -1 if it is never positive."""
        match expr:
            case ast.Number(value):
                return (value > 0) - (value < 0)
            case ast.Name(name) if parameter := self.parameters.get(name):
                return 1 if parameter.lower >= 0 else -1 if parameter.upper <= 0 else None
            case ast.Aggregate(function, ast.Expr() as operand) if not AGGREGATES[function].is_nonnegative:
                return self.infer_sign(operand)
            case ast.Aggregate() | ast.TimeSince():
                return 1
            case _ if (
                not ast.get_names(expr)
                and not isinstance(expr, ast.Call | ast.Rate | ast.Delay)
                and not has_aggregates(expr)
            ):
                return self.infer_sign(evaluate_constant(expr))
            case ast.Call(name) if name in FUNCTIONS and FUNCTIONS[name].is_nonnegative:
                return 1
            case ast.Call(name, arguments) if name in FUNCTIONS and (dominant := FUNCTIONS[name].dominant_sign):
                signs = [self.infer_sign(argument) for argument in arguments]
                return dominant if dominant in signs or 0 in signs else _add_signs(*signs)
            case ast.Negate(operand):
                return _multiply_signs(-1, self.infer_sign(operand))
            case ast.Arithmetic("+" | "-" as operation, left, right):
                right_sign = _multiply_signs(self.infer_sign(right), 1 if operation == "+" else -1)
                return _add_signs(self.infer_sign(left), right_sign)
            case ast.Arithmetic("*" | "/", left, right):
                return _multiply_signs(self.infer_sign(left), self.infer_sign(right))
            case ast.Arithmetic("^", left, right):
                has_even_exponent = isinstance(right, ast.Number) and right.value % 2 == 0
                return 1 if has_even_exponent or self.infer_sign(left) == 1 else None
        return None
