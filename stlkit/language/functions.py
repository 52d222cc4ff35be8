"""The table of built-in pointwise functions, and the validation of function names."""

import math
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, mul, sub, truediv
from typing import Any, Literal

from stlkit.errors import SpecError, suggest_name
from stlkit.language import array_functions as arrays
from stlkit.language import ast
from stlkit.language.operators import OPERATORS
from stlkit.language.overridable import SIGNATURES, make_signature_error


@dataclass(frozen=True, slots=True)
class BuiltInFunction:
    """The properties of one function. The defaults claim nothing about its values."""

    evaluate: Callable[..., float] | None  # On constants. It may raise ValueError or ArithmeticError.
    implementation: str | Callable[..., Any]  # An attribute of both numpy and torch, or a function of either module.
    arity: int = 1
    is_variadic: bool = False  # It also takes more arguments, over which a named `implementation` is folded.
    monotonicity: Literal["increasing", "increasing_in_magnitude"] | None = None  # In each argument.
    is_nonnegative: bool = False
    dominant_sign: Literal[1, -1] | None = None  # The result has this sign whenever one argument has.
    preserves_unit: bool = False
    is_reserved: bool = False  # Otherwise a `let` or a plugin function of the same name takes precedence.
    accepts_unknowns: bool = False  # Otherwise an unknown argument makes the result unknown.
    is_condition: bool = False  # Its value is 1 or 0, so a call can stand as a formula.

    def apply(self, xp: Any, *arguments: Any) -> Any:
        """Evaluate on arrays of the module `xp`."""
        if not isinstance(self.implementation, str):
            return self.implementation(xp, *arguments)
        function = getattr(xp, self.implementation)
        return reduce(function, arguments) if self.is_variadic else function(*arguments)


def _make_extremum(select: Callable[..., float], array_name: str, sign: Literal[1, -1]) -> BuiltInFunction:
    def evaluate(*values: float) -> float:
        return math.nan if any(map(math.isnan, values)) else select(values)

    return BuiltInFunction(evaluate, array_name, 2, True, "increasing", dominant_sign=sign, preserves_unit=True)


_RESERVED = {
    "abs": BuiltInFunction(
        abs, "abs", monotonicity="increasing_in_magnitude", is_nonnegative=True, preserves_unit=True
    ),
    "sqrt": BuiltInFunction(math.sqrt, "sqrt", monotonicity="increasing", is_nonnegative=True),
    "exp": BuiltInFunction(math.exp, "exp", monotonicity="increasing", is_nonnegative=True),
    "log": BuiltInFunction(math.log, "log", monotonicity="increasing"),
    "min": _make_extremum(min, "minimum", -1),
    "max": _make_extremum(max, "maximum", 1),
}
FUNCTIONS = {name: replace(row, is_reserved=True) for name, row in _RESERVED.items()} | {
    "sin": BuiltInFunction(math.sin, "sin"),
    "cos": BuiltInFunction(math.cos, "cos"),
    "tan": BuiltInFunction(math.tan, "tan"),
    "asin": BuiltInFunction(math.asin, "asin", monotonicity="increasing"),
    "acos": BuiltInFunction(math.acos, "acos", is_nonnegative=True),
    "atan": BuiltInFunction(math.atan, "atan", monotonicity="increasing"),
    "atan2": BuiltInFunction(math.atan2, "atan2", 2),
    "hypot": BuiltInFunction(math.hypot, "hypot", 2, is_nonnegative=True),
    "floor": BuiltInFunction(lambda value: float(math.floor(value)), "floor", monotonicity="increasing"),
    "ceil": BuiltInFunction(lambda value: float(math.ceil(value)), "ceil", monotonicity="increasing"),
    "round": BuiltInFunction(lambda value: round(value, 0), "round", monotonicity="increasing"),
    "sign": BuiltInFunction(lambda value: value and math.copysign(1, value), "sign", monotonicity="increasing"),
    "mod": BuiltInFunction(operator.mod, "remainder", 2),
    "clip": BuiltInFunction(
        lambda value, low, high: min(max(value, low), high), arrays.clip_values, 3, monotonicity="increasing"
    ),
    "interp": BuiltInFunction(None, arrays.interpolate_table, 5, is_variadic=True),
    "where": BuiltInFunction(None, arrays.select_branch, 3, accepts_unknowns=True),
    "bit": BuiltInFunction(None, arrays.extract_bit, 2, is_condition=True),
    "known": BuiltInFunction(None, arrays.mark_known, accepts_unknowns=True, is_condition=True),
}
# These names have no spelling. `conditions` builds the condition of `where` from them, and the engine an exact `bit`.
NOT, AND, IS_POSITIVE, WIDE_BIT = "!", "&", "?", "bit\n"
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_INTERNAL: dict[str, Callable[..., Any]] = {
    name: partial(arrays.compare_values, holds) for name, holds in _COMPARISONS.items()
} | {
    NOT: lambda _, truth: 1 - truth,
    AND: arrays.conjoin_truths,
    IS_POSITIVE: lambda xp, margin: arrays.to_truth(xp, margin > 0, margin),
    WIDE_BIT: arrays.extract_bit,
}
ALL_FUNCTIONS = FUNCTIONS | {
    name: BuiltInFunction(None, apply, 0, True, is_reserved=True, accepts_unknowns=True)
    for name, apply in _INTERNAL.items()
}
# Names that have these values wherever the data has no signal, and the spec no definition, of that name.
DEFAULT_CONSTANTS = {"pi": math.pi}
ARITHMETIC_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {"+": add, "-": sub, "*": mul, "/": truediv, "^": pow}
# Every built-in name that is written as a call. Plugins and `let`s with parameters cannot take these names.
BUILT_IN_ARITIES = {name: function.arity for name, function in _RESERVED.items()}
BUILT_IN_ARITIES |= {row.keyword: row.call_arity for row in OPERATORS.values() if row.call_arity}


def validate_function_names(node: ast.Node, plugin_functions: Collection[str] = ()) -> None:
    """Raise SpecError at the first call under `node` that names neither a built-in nor one of `plugin_functions`."""
    for call in ast.walk(node):
        if not isinstance(call, ast.Call):
            continue
        row, count = ALL_FUNCTIONS.get(call.function), len(call.arguments)
        if (
            row and (count == row.arity or (row.is_variadic and count > row.arity))
        ) or call.function in plugin_functions:
            continue
        if row:
            raise SpecError(format_arity_error(call.function, row.arity, count), None, call.span)
        if call.function in SIGNATURES:
            raise make_signature_error(call.function, call.span)
        built_in = [row.keyword for node_type, row in OPERATORS.items() if issubclass(node_type, ast.Expr)]
        candidates = dict.fromkeys([*FUNCTIONS, *built_in, *SIGNATURES, *plugin_functions])
        hint = f"{suggest_name(call.function, candidates)} Plugins can add others."
        raise SpecError(f"there is no function `{call.function}`", hint, call.span)


def format_arity_error(name: str, expected: int, actual: int) -> str:
    return f"`{name}` takes {expected} argument{'' if expected == 1 else 's'}, and is given {actual}"
