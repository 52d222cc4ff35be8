"""Constant folding with units, and validation of windows and delays."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, cast

from stlkit.errors import Span, SpecError
from stlkit.language import ast
from stlkit.language.ast import SECONDS_PER_UNIT, Expr, Interval, Number, Unit
from stlkit.language.functions import ARITHMETIC_OPERATIONS, DEFAULT_CONSTANTS, FUNCTIONS, validate_function_names

type Bindings = Mapping[str, Expr | float]

# `math.pow` raises where `**` would return a complex number.
_OPERATIONS = (
    ARITHMETIC_OPERATIONS | {"^": math.pow} | {name: row.evaluate for name, row in FUNCTIONS.items() if row.evaluate}
)


def evaluate_constant(expr: Expr, values: Bindings | None = None) -> Number:
    """Return the value and unit of `expr`, with its free names bound by `values`. Raise SpecError if it has none."""
    match expr:
        case Number():
            return expr
        case ast.Name(name) if values is not None and name in values:
            return evaluate_constant(_to_expression(values[name], expr.span))
        case ast.Name(name) if name in DEFAULT_CONSTANTS:
            return Number(DEFAULT_CONSTANTS[name], span=expr.span)
        case ast.Name():
            hint = "Declare it with `const`, or pass it as a scalar beside the signals."
            raise SpecError(f"`{expr}` must be a constant here, and has no value", hint, expr.span)
        case ast.Negate(operand):
            inner = evaluate_constant(operand, values)
            return Number(-inner.value, inner.unit, span=expr.span)
        case ast.Arithmetic(name, left, right):
            return _apply_operation(name, [evaluate_constant(left, values), evaluate_constant(right, values)], expr)
        case ast.Call(name, arguments) if name in _OPERATIONS:
            validate_function_names(expr)
            return _apply_operation(name, [evaluate_constant(argument, values) for argument in arguments], expr)
    raise SpecError(f"`{expr}` is not a constant", "Use numbers, durations and `const`s here.", expr.span)


def convert_duration(number: Number, unit: Unit | None) -> float:
    """Return the value of `number` in the time unit `unit`. Unless both are time units, the value is unchanged."""
    if number.unit not in SECONDS_PER_UNIT or unit not in SECONDS_PER_UNIT or not math.isfinite(number.value):
        return number.value
    ratio = Fraction(str(SECONDS_PER_UNIT[number.unit])) / Fraction(str(SECONDS_PER_UNIT[unit]))
    return number.value * ratio.numerator / ratio.denominator


def find_common_unit(numbers: list[Number], span: Span | None) -> Unit | None:
    """Return the finest unit among `numbers`, or raise SpecError. Zero and infinity are compatible with every unit."""
    significant = [number for number in numbers if number.value and math.isfinite(number.value)] or numbers[-1:]
    units = {number.unit for number in significant}
    if len(units) > 1 and not units <= SECONDS_PER_UNIT.keys():
        listed = " and ".join(f"`{number}`" for number in significant)
        raise SpecError(f"{listed} have incompatible units", "Give them the same unit.", span)
    return min(units, key=lambda unit: SECONDS_PER_UNIT.get(unit or "", 0))


def _apply_operation(name: str, numbers: list[Number], expr: Expr) -> Number:
    units = [number.unit for number in numbers if number.unit]
    unit: Unit | None = None
    if name in ("+", "-") or (name in FUNCTIONS and FUNCTIONS[name].preserves_unit):
        unit = find_common_unit(numbers, expr.span)
    elif name == "/" and len(units) == 2:
        common_unit = find_common_unit(numbers, expr.span)
        numbers = [Number(convert_duration(number, common_unit)) for number in numbers]
    elif len(units) == 1 and (name == "*" or (name == "/" and numbers[0].unit)):
        unit = units[0]
    elif units:
        hint = "Durations can be added to each other, and multiplied or divided by numbers."
        raise SpecError(f"`{expr}` is neither a number nor a duration", hint, expr.span)
    try:
        value = _OPERATIONS[name](*(convert_duration(number, unit) for number in numbers))
    except ArithmeticError, ValueError:
        value = math.nan
    if math.isnan(value):
        raise SpecError(f"`{expr}` is undefined", None, expr.span)
    return Number(value, unit, span=expr.span)


def fold_bound(expr: Expr, is_signed: bool = False) -> Expr:
    """Fold a window bound or a delay to a validated number, unless it contains a free name."""
    if not isinstance(expr, Number) and (free_names := ast.get_names(expr)):
        for node in ast.walk(expr):
            if isinstance(node, ast.Rate | ast.Delay | ast.Summary | ast.Text):
                evaluate_constant(node, dict.fromkeys(free_names, 1))  # Raises: these are never constant.
        return expr
    number = evaluate_constant(expr)
    if not number.value >= 0 and not is_signed:
        hint = "For the past, use `historically`, `once`, `since` or `delay` with positive bounds."
        raise SpecError(f"a duration cannot be negative, and this is {number}", hint, number.span)
    if number.unit == "steps" and math.isfinite(number.value):
        if not math.isclose(round(number.value), number.value):
            raise SpecError(f"`{number}` is not a whole number of steps", None, number.span)
        return replace(number, value=float(round(number.value)))
    return number


def fold_window[W: Interval](interval: W) -> W:
    """Fold the bounds of `interval`. Raise SpecError if it is empty or mixes steps with time."""
    lower, upper = (fold_bound(bound, isinstance(interval, ast.Offsets)) for bound in ast.get_durations(interval))
    is_finite = [not isinstance(bound, Number) or math.isfinite(bound.value) for bound in (lower, upper)]
    lower_open, upper_open = interval.lower_open and is_finite[0], interval.upper_open and is_finite[1]
    window = type(interval)(lower, upper, lower_open, upper_open, span=interval.span)
    if not (isinstance(lower, Number) and isinstance(upper, Number)):
        return window
    if len({bound.unit == "steps" for bound in (lower, upper) if 0 < abs(bound.value) < math.inf}) > 1:
        hint = "Write both bounds in `steps`, or neither."
        raise SpecError(f"the window {window} mixes steps with time", hint, window.span)
    start, end = convert_duration(lower, "s"), convert_duration(upper, "s")
    is_point = math.isclose(start, end, rel_tol=1e-12)
    if start > end and not is_point:
        hint = f"Put the smaller bound first: `{replace(window, lower=upper, upper=lower)}`."
        if isinstance(window, ast.Offsets) and not end and start < math.inf:
            hint = f"For the past, the bound is negative: `[-{lower}, 0]`."
        elif bool(lower.unit) != bool(upper.unit) and upper.value and lower.value:
            hint = "A bound without a unit is in seconds. Give each bound its unit."
        raise SpecError(f"the window {window} ends before it starts", hint, window.span)
    if start == math.inf or end == -math.inf or (is_point and (window.lower_open or window.upper_open)):
        raise SpecError(f"the window {window} is empty", None, window.span)
    return window


def fold_delay(delay: ast.Delay) -> ast.Delay:
    if isinstance(by := fold_bound(delay.by), Number) and by.value == math.inf:
        raise SpecError("a delay must be finite", None, by.span)
    return replace(delay, by=by)


def _to_expression(value: Expr | float, span: Span | None) -> Expr:
    return value if isinstance(value, Expr) else Number(float(value), span=span)


def substitute_names[N: ast.Node](node: N, values: Bindings) -> N:
    """Return `node` with names replaced by `values`. Bounds that become constant are folded, which may raise."""

    def substitute_node(original: Any) -> Any:
        match original:
            case ast.Name(name):
                return _to_expression(values[name], original.span) if name in values else original
            case ast.Flag(name):
                renamed = values.get(name)
                return ast.Flag(renamed.name, span=original.span) if isinstance(renamed, ast.Name) else original
            case ast.Number():
                return original
        match changed := ast.map_children(original, substitute_node):
            case Interval():
                return fold_window(changed) if changed != original else original
            case ast.Delay():
                return fold_delay(changed)
            case ast.Negate(Number()) if changed != original:
                return evaluate_constant(changed)
        return changed

    return cast(N, substitute_node(node))
