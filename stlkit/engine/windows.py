"""Resolves an interval's bounds, for a given clock, to the two edges of a window."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from stlkit.engine.ir import Window
from stlkit.engine.native import edge_kernels
from stlkit.engine.native.edge_kernels import EDGE_AFTER, EDGE_AT_OR_AFTER, EDGE_HELD, EDGE_STEP, UNBOUNDED_OFFSET, Edge
from stlkit.engine.native.instants import BOUND_CLOSED, BOUND_NOW, BOUND_OPEN
from stlkit.errors import DataError, SpecError
from stlkit.language import ast, evaluate_constant
from stlkit.signals import Clock


def resolve_duration(number: ast.Number, clock: Clock) -> tuple[float, bool]:
    """Return `number` in the unit of `clock`, and whether it counts steps instead.

    Raises:
        SpecError: `number` is negative, NaN or a fractional step count.
        DataError: `number` has a time unit, but `clock` has none.
    """
    amount = float(number.value)
    if not amount >= 0:
        raise SpecError(f"The bound `{number}` must be a non-negative duration.", span=number.span)
    is_integral = amount.is_integer() or amount == math.inf
    if number.unit == "steps" and not is_integral:
        raise SpecError(f"`{number}` is not a whole number of steps.", span=number.span)
    if number.unit is None or number.unit == "steps" or amount in (0, math.inf):
        return amount, number.unit == "steps" or (clock.unit == "steps" and is_integral)
    if clock.unit == "s":
        return amount * ast.SECONDS_PER_UNIT[number.unit], False
    if clock.unit == "ticks":
        hint = 'State it with `--time-unit` or `time_unit="ms"`, or drop the unit to count its ticks.'
        message = f"The bound `{number}` has a unit, but the unit of the time column is unknown."
        raise DataError(message, hint, number.span)
    hint = "Name the time column (from Python, pass `time=` or a data frame), or write the bound in `steps`."
    raise DataError(f"The bound `{number}` is a time, but the data has no times.", hint, number.span)


def resolve_edges(window: Window, clock: Clock, constants: Mapping[str, float]) -> tuple[Edge, Edge]:
    """Return the edges whose indices are the window's first instant and the one after its last."""
    interval = window.interval
    lower, lower_in_steps = resolve_duration(evaluate_constant(interval.lower, constants), clock)
    upper, upper_in_steps = resolve_duration(evaluate_constant(interval.upper, constants), clock)
    if lower > upper + edge_kernels.RELATIVE_TOLERANCE * upper and lower_in_steps == upper_in_steps:
        raise SpecError(f"This window starts at {lower:g}, after its end at {upper:g}.", span=interval.span)
    lower_in_steps |= lower == 0 and (not interval.lower_open or (upper_in_steps and upper < math.inf))
    if window.past:
        first = _make_edge(-upper, upper_in_steps, interval.upper_open, is_stop=False)
        stop = _make_edge(-lower, lower_in_steps, interval.lower_open, is_stop=True)
        return (stop, Edge(EDGE_STEP, 1.0)) if window.is_gap else (first, stop)
    first = _make_edge(lower, lower_in_steps, interval.lower_open, is_stop=False)
    stop = _make_edge(upper, upper_in_steps, interval.upper_open, is_stop=True)
    return (Edge(EDGE_STEP, 0.0), first) if window.is_gap else (first, stop)


def _make_edge(offset: float, in_steps: bool, is_open: bool, is_stop: bool) -> Edge:
    if math.isinf(offset):
        return Edge(EDGE_STEP, math.copysign(UNBOUNDED_OFFSET, offset))
    if in_steps:
        return Edge(EDGE_STEP, max(1 - UNBOUNDED_OFFSET, min(offset + (is_open != is_stop), UNBOUNDED_OFFSET - 1)))
    return Edge(EDGE_AFTER if is_open != is_stop else EDGE_AT_OR_AFTER if is_stop else EDGE_HELD, offset)


class ContinuousWindow(NamedTuple):
    """The offsets of a window's edges from the current instant. If `in_steps`, they count rows and are closed."""

    early: float
    late: float
    early_bound: int
    late_bound: int
    in_steps: bool
    is_empty: bool  # If so, the edges are those of the point at its far end, which may lie outside the log.


def resolve_continuous_window(window: Window, clock: Clock, constants: Mapping[str, float]) -> ContinuousWindow:
    """Return the edges of `window` for continuous time. Raises `SpecError` if it mixes steps with time."""
    first, stop = resolve_edges(window, clock, constants)
    early, late = (
        math.copysign(math.inf, offset) if abs(offset) == UNBOUNDED_OFFSET else offset for _, offset in (first, stop)
    )
    starts_now, stops_now = first == (EDGE_STEP, 0), stop == (EDGE_STEP, 1)
    counts_rows = [edge.mode == EDGE_STEP and abs(edge.offset) < UNBOUNDED_OFFSET for edge in (first, stop)]
    in_steps = all(counts_rows) or (counts_rows[0] and not starts_now) or (counts_rows[1] and not stops_now)
    if in_steps and clock.unit != "steps" and (first.mode, stop.mode) != (EDGE_STEP, EDGE_STEP):
        raise SpecError("This window mixes steps with time.", "Give both bounds a unit.", window.interval.span)
    if in_steps := in_steps or clock.unit == "steps":
        early = early if first.mode == EDGE_STEP else math.floor(early) + (first.mode == EDGE_AFTER)
        late = (
            late - 1 if stop.mode == EDGE_STEP else math.floor(late) if stop.mode == EDGE_AFTER else math.ceil(late) - 1
        )
        bounds, is_empty = (BOUND_CLOSED, BOUND_CLOSED), early > late
    else:
        late = 0.0 if stops_now else late
        early_bound = BOUND_NOW if starts_now else BOUND_OPEN if first.mode == EDGE_AFTER else BOUND_CLOSED
        late_bound = BOUND_NOW if stops_now else BOUND_CLOSED if stop.mode in (EDGE_AFTER, EDGE_STEP) else BOUND_OPEN
        bounds = early_bound, late_bound
        is_empty = early >= late and BOUND_OPEN in bounds
    if is_empty:
        early = late = early if window.past else late
        bounds = BOUND_CLOSED, BOUND_CLOSED
    return ContinuousWindow(float(early), float(late), *bounds, in_steps, is_empty)
