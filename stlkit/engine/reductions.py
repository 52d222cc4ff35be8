"""Resolves an aggregate, for a given clock, to one of the kernels' reductions over a window."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from stlkit.engine.native import aggregate_kernels as kernels
from stlkit.engine.native.edge_kernels import RELATIVE_TOLERANCE
from stlkit.engine.native.instants import BOUND_CLOSED, BOUND_NOW, BOUND_OPEN
from stlkit.engine.windows import ContinuousWindow, resolve_duration
from stlkit.errors import DataError, SpecError
from stlkit.language import ast, evaluate_constant
from stlkit.language.aggregates import AGGREGATES, find_aggregates
from stlkit.language.type_checks import find_duration_literals, is_time_valued
from stlkit.signals import Clock

type ConstantResolver = Callable[[tuple[str, ...]], Mapping[str, float]]

_KERNEL_FUNCTIONS = {"mean": kernels.MEAN, "fraction": kernels.MEAN, "std": kernels.STD, "max": kernels.MAXIMUM}


class Reduction(NamedTuple):
    """A kernel `function` over `window`. If it `is_timed`, it weights by time, and the window excludes its edges."""

    function: int
    window: ContinuousWindow
    is_timed: bool


def expand_aggregate(aggregate: ast.Aggregate) -> ast.Expr | None:
    """Rewrite `rms` and `min` in terms of other aggregates. Return None for those."""
    if not isinstance(operand := aggregate.operand, ast.Expr):
        return None
    if aggregate.function == "rms":
        square = ast.Arithmetic("^", operand, ast.Number(2), span=operand.span)
        return ast.Call("sqrt", (replace(aggregate, function="mean", operand=square),), span=aggregate.span)
    if aggregate.function == "min":
        return ast.Negate(replace(aggregate, function="max", operand=ast.Negate(operand)))
    return None


def resolve_offsets(window: ast.Offsets, clock: Clock, get_constants: ConstantResolver) -> ContinuousWindow:
    """Return the edges of `window`. Raises `SpecError` if it is empty or mixes steps with time."""
    numbers = [evaluate_constant(bound, get_constants(ast.get_names(bound))) for bound in ast.get_durations(window)]
    lengths = [resolve_duration(replace(number, value=abs(number.value)), clock) for number in numbers]
    early, late = (math.copysign(length, n.value) + 0.0 for (length, _), n in zip(lengths, numbers, strict=True))
    in_steps = clock.unit == "steps" or any(counts_steps for _, counts_steps in lengths)
    if in_steps and clock.unit != "steps" and any(0 < length < math.inf and not steps for length, steps in lengths):
        raise SpecError("This window mixes steps with time.", "Give both bounds a unit.", window.span)
    if in_steps:
        early = early if math.isinf(early) else math.floor(early) + 1 if window.lower_open else math.ceil(early)
        late = late if math.isinf(late) else math.ceil(late) - 1 if window.upper_open else math.floor(late)
    if early > late + RELATIVE_TOLERANCE * abs(late) or early == math.inf or late == -math.inf:
        raise SpecError(f"The window {window} is empty.", span=window.span)
    early_bound = BOUND_OPEN if window.lower_open else BOUND_CLOSED if early else BOUND_NOW
    late_bound = BOUND_OPEN if window.upper_open else BOUND_CLOSED if late else BOUND_NOW
    return ContinuousWindow(float(early), float(max(early, late)), early_bound, late_bound, in_steps, False)


def resolve_reduction(aggregate: ast.Aggregate, clock: Clock, get_constants: ConstantResolver) -> Reduction:
    window = resolve_offsets(aggregate.window, clock, get_constants)
    if is_timed := AGGREGATES[aggregate.function].is_weighted and not window.in_steps:
        window = window._replace(early_bound=BOUND_OPEN, late_bound=BOUND_OPEN)
    return Reduction(_KERNEL_FUNCTIONS.get(aggregate.function, kernels.INTEGRAL), window, is_timed)


def counts_steps(aggregate: ast.Summary, clock: Clock, get_constants: ConstantResolver) -> bool:
    """Return whether `aggregate` reads its operands only at rows, and holds its value between them."""
    if isinstance(aggregate, ast.Aggregate):
        return resolve_offsets(aggregate.window, clock, get_constants).in_steps
    return clock.unit == "steps"


def validate_duration_literals(leaf: ast.Node, clock: Clock, get_constants: ConstantResolver) -> None:
    """Raise an error if `leaf` relates an aggregate to a duration that is not in the aggregate's unit."""
    for literal in find_duration_literals(leaf):
        if not 0 < abs(literal.value) < math.inf:
            continue
        for aggregate in find_aggregates(leaf):
            if not (is_time_valued(aggregate) or getattr(aggregate, "function", "") == "integral"):
                continue
            if clock.unit != "steps" and counts_steps(aggregate, clock, get_constants) != (literal.unit == "steps"):
                unit = "time" if literal.unit == "steps" else "steps"
                hint = "An aggregate measures steps if its window is in steps, and otherwise time."
                raise DataError(
                    f"`{aggregate}` measures {unit}, so it cannot be related to `{literal}`.", hint, literal.span
                )
        resolve_duration(replace(literal, value=abs(literal.value)), clock)
