"""Instants of continuous time, as kernels compare and shift them.

An instant is (time, rank, tolerance). Rows that share a timestamp have the ranks 0, 1, ...; `RANK_AFTER` is the instant
just after that time, which is where an open bound starts. The tolerance is 0 for a row's time and grows with each shift
by a bound, so that rounding leaves no sliver between a shifted time and the sample that it should meet.
"""

import math
from typing import Any

import numpy as np

from stlkit.engine.native.edge_kernels import RELATIVE_TOLERANCE
from stlkit.engine.native.jit import inline, kernel

type Key = tuple[float, float, float]

RANK_AFTER = 2.0**40
NEVER = (math.inf, 0.0, 0.0)
# How a window edge relates to the current instant. `BOUND_NOW` is that very row, whatever shares its timestamp.
BOUND_NOW, BOUND_CLOSED, BOUND_OPEN = range(3)

_ROUNDING = 2 * float(np.finfo(np.float64).eps)


@inline
def precedes(first: Key, second: Key) -> bool:
    gap, tolerance = second[0] - first[0], first[2] + second[2]
    return gap > tolerance or (gap >= -tolerance and first[1] < second[1])


@inline
def shift_instant(key: Key, offset: float, rank: float) -> Key:
    """Add `offset` to the time of `key`, and replace its rank."""
    time = key[0] + offset
    if offset == 0 or not abs(time) < math.inf:
        return time if time == time else offset, rank, key[2]
    return time, rank, key[2] + RELATIVE_TOLERANCE * abs(offset) + _ROUNDING * max(abs(time), abs(key[0]))


@inline
def get_entry(key: Key, bound: int, offset: float) -> Key:
    """Return the first instant whose window, with its later edge at `offset`, reaches `key`."""
    if bound == BOUND_NOW:
        return key
    is_after = key[1] >= RANK_AFTER
    return shift_instant(key, -offset, key[1] if is_after else RANK_AFTER if bound == BOUND_OPEN else 0.0)


@inline
def get_exit(key: Key, bound: int, offset: float) -> Key:
    """Return the first instant whose window, with its earlier edge at `offset`, contains nothing before `key`."""
    if bound == BOUND_NOW:
        return key
    if key[1] > RANK_AFTER:
        return shift_instant(key, -offset, key[1])
    return shift_instant(key, -offset, RANK_AFTER if bound == BOUND_CLOSED and key[1] > 0 else 0.0)


@kernel
def merge_instants(first: Any, second: Any, out: Any, indices: Any) -> int:
    """Write the union of two (3, n) arrays of instants to `out`, and return its length.

    The two rows of `indices` receive the index of the latest instant of each argument.
    """
    first_index = second_index = count = 0
    while first_index < first.shape[1] or second_index < second.shape[1]:
        left = right = NEVER
        if first_index < first.shape[1]:
            left = first[0, first_index], first[1, first_index], first[2, first_index]
        if second_index < second.shape[1]:
            right = second[0, second_index], second[1, second_index], second[2, second_index]
        takes_left, takes_right = not precedes(right, left), not precedes(left, right)
        key = left if takes_left and (not takes_right or left[2] <= right[2]) else right
        first_index, second_index = first_index + takes_left, second_index + takes_right
        out[0, count], out[1, count], out[2, count] = key
        indices[0, count], indices[1, count] = max(first_index - 1, 0), max(second_index - 1, 0)
        count += 1
    return count
