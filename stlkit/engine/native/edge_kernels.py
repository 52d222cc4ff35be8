"""Locates window edges on a time axis: at each instant, an edge maps to an index."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from stlkit.engine.native import simd
from stlkit.engine.native.jit import helper, inline, kernel
from stlkit.engine.native.pointers import Address, Ints, Pointer, as_floats, as_ints, get_address
from stlkit.engine.native.simd import LANE_COUNT, SimdVector, less_than, load_vector
from stlkit.signals import Floats

# An edge lies `offset` from the current instant. By mode, its index is that of:
EDGE_STEP = 0  # the instant `offset` steps away
EDGE_AT_OR_AFTER = 1  # the first instant at or after the edge
EDGE_AFTER = 2  # the first instant after the edge
EDGE_HELD = 3  # the instant whose value is held at the edge

UNBOUNDED_OFFSET = 2.0**52  # Exceeds any trace length, and is still exact in float64.
RELATIVE_TOLERANCE = 1e-9  # Relative to a bound; covers the error of times that were accumulated by addition.
_EPSILON = sys.float_info.epsilon


class Edge(NamedTuple):
    mode: int
    offset: float


class TimeAxis(NamedTuple):
    """One trace's instants. `period` is 0 unless they are uniform. If `is_open`, more may follow, even at `end`."""

    time: Pointer
    size: int
    period: float
    end: float
    is_open: bool


class TraceLayout(NamedTuple):
    """A batch of traces, one per row. Kernels take it as a plain tuple, which numba dispatches faster."""

    max_length: int
    offsets: Address  # 0 if all rows have `max_length` and share their times.
    times: Address  # 0 if no edge needs them.
    period: float
    end: float  # NaN for the last instant of each row.


@helper
def get_row_axis(layout: TraceLayout, row: int) -> tuple[int, TimeAxis]:
    """Return the flat index at which `row` starts, and its time axis."""
    row_start, size = row * layout.max_length, layout.max_length
    if layout.offsets:
        offsets = as_ints(layout.offsets, row)
        row_start, size = offsets[0], offsets[1] - offsets[0]
    time = as_floats(layout.times, row_start if layout.offsets else 0)
    end = time[size - 1] if layout.times and size and math.isnan(layout.end) else layout.end
    return row_start, TimeAxis(time, size, layout.period, end, False)


@inline
def _get_tolerance(time: SimdVector, offset: float) -> SimdVector:
    """Return the distance within which an edge equals a sample time. It is positive, so comparisons can be strict."""
    return 2 * _EPSILON * simd.maximum(time, -1.0 * time) + (RELATIVE_TOLERANCE * abs(offset) + 1e-300)


@inline
def snap_to_grid(edge: Edge, axis: TimeAxis) -> Edge:
    """Return the equivalent edge in steps if `edge` falls on the uniform grid of `axis`, otherwise `edge`."""
    if edge.mode == EDGE_STEP or axis.period == 0:
        return edge
    steps = np.rint(edge.offset / axis.period)
    if abs(steps * axis.period - edge.offset) > RELATIVE_TOLERANCE * abs(edge.offset) or abs(steps) >= UNBOUNDED_OFFSET:
        return edge
    return Edge(EDGE_STEP, steps + (edge.mode == EDGE_AFTER))


@inline
def get_edge_limit(edge: Edge, time: SimdVector) -> SimdVector:
    """Return the limit below which instants precede `edge`, when the current instant is at `time`."""
    return time + edge.offset + (1.0 if edge.mode == EDGE_AFTER else -1.0) * _get_tolerance(time, edge.offset)


@helper
def _count_below(time: Pointer, size: int, limit: float) -> int:
    low, high = 0, size
    while low < high:
        middle = (low + high) >> 1
        if time[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _advance_count(time: Pointer, size: int, count: int, limit: float) -> int:
    """`_count_below` by linear search, for a result slightly above `count`."""
    if count + 3 < size:  # Three branch-free steps avoid most mispredictions in the loop.
        count += int(time[count] < limit) + int(time[count + 1] < limit) + int(time[count + 2] < limit)
    while count < size and time[count] < limit:
        count += 1
    return count


@inline
def _advance_counts(time: Pointer, size: int, count: int, limits: SimdVector, out: Pointer) -> int:
    """Write `_advance_count` for each of the ascending `limits`, almost branch-free, and return the last."""
    counts, max_limit = simd.broadcast_scalar(count), simd.shift_lanes(limits, LANE_COUNT)
    while count + 2 * LANE_COUNT <= size:
        for index in range(2 * LANE_COUNT):
            counts = counts + less_than(time[count + index], limits)
        increment = simd.count_positive(less_than(load_vector(time, count), max_limit))
        increment += simd.count_positive(less_than(load_vector(time, count + LANE_COUNT), max_limit))
        count += increment
        if increment < 2 * LANE_COUNT:
            simd.store_vector(out, 0, counts)
            return int(count)
    for index in range(count, size):
        counts = counts + less_than(time[index], limits)
    simd.store_vector(out, 0, counts)
    return int(out[LANE_COUNT - 1])


@inline
def _count_to_index(edge: Edge, past: bool, axis: TimeAxis, now: int, count: int) -> int:
    """Return the index of `edge`, in [0, axis.size], given the `count` of instants that precede it."""
    if edge.mode == EDGE_STEP:
        return max(0, min(now + int(edge.offset), axis.size))
    if edge.mode == EDGE_HELD:
        edge_time, tolerance = axis.time[now] + edge.offset, _get_tolerance(axis.time[now], edge.offset)
        if count < axis.size:
            count = max(0, count - int(axis.time[count] > edge_time + tolerance))
        elif edge_time + (tolerance if axis.is_open else -tolerance) < axis.end:
            count -= 1
    return min(count, now + 1) if past else max(count, now)


@inline
def advance_edge(edge: Edge, past: bool, axis: TimeAxis, now: int, count: int) -> tuple[int, int]:
    """Return the index of `edge` at `now` and the count of instants before it, from the `count` at an earlier `now`."""
    if edge.mode != EDGE_STEP:
        count = _advance_count(axis.time, axis.size, count, get_edge_limit(edge, axis.time[now]))
    return _count_to_index(edge, past, axis, now, count), count


@helper
def find_edge_index(edge: Edge, past: bool, axis: TimeAxis, now: int) -> int:
    count = 0 if edge.mode == EDGE_STEP else _count_below(axis.time, axis.size, get_edge_limit(edge, axis.time[now]))
    return _count_to_index(edge, past, axis, now, count)


@helper
def locate_edge(edge: Edge, past: bool, axis: TimeAxis, start: int, stop: int, out: Pointer) -> None:
    """Write the index of `edge` at each instant in [start, stop)."""
    if edge.mode != EDGE_STEP:
        time, size, now = axis.time, axis.size, start
        count = _count_below(time, size, get_edge_limit(edge, time[start]))
        while now + LANE_COUNT <= stop:
            count = _advance_counts(time, size, count, get_edge_limit(edge, load_vector(time, now)), as_ints(out, now))
            now += LANE_COUNT
        for index in range(now, stop):
            out[index] = count = _advance_count(time, size, count, get_edge_limit(edge, time[index]))
    for now in range(start, stop):
        out[now] = _count_to_index(edge, past, axis, now, out[now])


@kernel
def fill_edge_indices(
    mode: int, offset: float, past: bool, layout: Any, row_count: int, start: int, stop: int, out: Ints
) -> None:
    """Write the flat index of an edge at the instants [start, stop) of each row of a `TraceLayout`."""
    for row in range(row_count):
        row_start, axis = get_row_axis(TraceLayout(*layout), row)
        row_stop = min(stop, axis.size)
        if start < row_stop:
            indices = as_ints(get_address(out), row_start - start)
            locate_edge(Edge(mode, offset), past, axis, start, row_stop, indices)
            for now in range(start, row_stop):
                indices[now] += row_start


@helper
def find_overrun(far_edge: Edge, past: bool, axis: TimeAxis) -> tuple[int, int]:
    """Return the range of instants at which `far_edge` lies outside the log."""
    time, size, offset = axis.time, axis.size, far_edge.offset
    if abs(offset) == UNBOUNDED_OFFSET and far_edge.mode == EDGE_STEP:
        return 0, size if axis.is_open and not past else 0
    if far_edge.mode == EDGE_STEP:
        return (0, -int(offset)) if past else (size - int(offset) + 1, size)
    if past:
        return 0, _count_below(time, size, time[0] - offset - _get_tolerance(time[0] - offset, offset))
    tolerance = _get_tolerance(axis.end - offset, offset)
    return _count_below(time, size, axis.end - offset + (-tolerance if axis.is_open else tolerance)), size


@helper
def find_period(time: Pointer, size: int) -> float:
    """Return the sampling period if `time` is uniform up to rounding, otherwise 0."""
    period = (time[size - 1] - time[0]) / max(size - 1, 1)
    tolerance = _get_tolerance(max(abs(time[0]), abs(time[size - 1])), 0.0)
    for start in range(0, size, 1024):
        mismatch_count, base = 0, time[0] + start * period
        for index in range(min(1024, size - start)):
            mismatch_count += abs(time[start + index] - base - np.int32(index) * period) > tolerance
        if mismatch_count:
            return 0.0
    return float(period) if period > 100 * tolerance else 0.0


@kernel
def find_array_period(time: Floats) -> float:
    return find_period(as_floats(get_address(time), 0), len(time))


@kernel
def is_sorted(time: Floats) -> bool:
    """Return whether `time` is non-empty, finite and non-decreasing."""
    inversion_count = 0
    for index in range(len(time) - 1):
        inversion_count += not time[np.uint64(index)] <= time[np.uint64(index + 1)]
    return len(time) > 0 and inversion_count == 0 and math.isfinite(time[0] + time[len(time) - 1])
