"""Reduces the values at rows to their runs of equal sign, which is all that a verdict needs."""

import math
from typing import Any

from stlkit.engine.native.instants import RANK_AFTER
from stlkit.engine.native.jit import inline, kernel
from stlkit.engine.native.pointers import Pointer, as_floats, get_address
from stlkit.engine.native.simd import (
    LANE_COUNT,
    broadcast_scalar,
    count_positive,
    get_first_lane,
    load_vector,
    maximum,
    minimum,
    shift_lanes,
)


@inline
def _extend_run(
    values: Pointer, between: Pointer, time: Pointer, row: int, stop: int, smallest: float, is_paired: bool
) -> tuple[int, float]:
    """Skip whole vectors of rows that have the sign of `smallest`. Return the next row and the run's minimum."""
    lanes = broadcast_scalar(smallest)
    while row + LANE_COUNT < stop:
        first, second = load_vector(values, row), load_vector(between, row)
        low = minimum(first, second)
        if count_positive(low) < LANE_COUNT if smallest > 0 else count_positive(maximum(first, second)) > 0:
            break
        if is_paired and count_positive(load_vector(time, row + 1) + -1.0 * load_vector(time, row)) < LANE_COUNT:
            break
        lanes, row = minimum(lanes, low), row + LANE_COUNT
    lanes = minimum(lanes, shift_lanes(lanes, 1))
    lanes = minimum(lanes, shift_lanes(lanes, 2))
    return row, get_first_lane(minimum(lanes, shift_lanes(lanes, 4)))


@kernel
def find_sign_runs(values: Any, between: Any, time: Any, first: int, start: int, stop: int, out: Any) -> int:
    """Write the first instant and the minimum of each run to the columns of `out` that exist. Return the count.

    `values` are those of the rows from `first` on. Cell 2i is the i-th of them, and cell 2i + 1 the time until the next
    row, whose value is in `between` unless that is empty. The runs cover the cells from `start` up to `stop`.
    """
    is_paired, count, smallest, cell = len(between) > 0, 0, math.nan, start
    at_rows, times = as_floats(get_address(values), 0), as_floats(get_address(time), first)
    after_rows = as_floats(get_address(between), 0) if is_paired else at_rows
    while cell < stop:
        row, is_after = cell >> 1, cell & 1
        value = after_rows[row] if is_after else at_rows[row]
        if not is_after or first + row + 1 == len(time) or times[row + 1] > times[row]:
            if (value < 0) != (smallest < 0) or not count:
                rank = 0
                while rank < first + row and times[row - rank - 1] == times[row]:
                    rank += 1
                if count < out.shape[1]:
                    out[0, count], out[1, count], out[2, count] = times[row], RANK_AFTER if is_after else rank, 0.0
                count, smallest = count + 1, value
            smallest = min(smallest, value)
        cell += 1 if is_paired else 2
        if cell % (2 * LANE_COUNT) == 0:
            row, smallest = _extend_run(at_rows, after_rows, times, cell >> 1, stop >> 1, smallest, is_paired)
            cell = 2 * row
        if count <= out.shape[1]:
            out[3, count - 1] = smallest
    return count
