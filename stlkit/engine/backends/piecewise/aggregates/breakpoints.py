"""Kernels on sorted (3, n) arrays of instants."""

from typing import Any

from stlkit.engine.native.instants import Key, get_entry, get_exit, precedes
from stlkit.engine.native.jit import inline, kernel


@inline
def _get_key(keys: Any, index: int) -> Key:
    return keys[0, index], keys[1, index], keys[2, index]


@kernel
def shift_instants(keys: Any, window: Any, out: Any) -> None:
    """Write to the (6, n) array `out` the instants at which each of `keys` enters a window and leaves it."""
    early, late, early_bound, late_bound = window
    for index in range(keys.shape[1]):
        out[0, index], out[1, index], out[2, index] = get_entry(_get_key(keys, index), late_bound, late)
        out[3, index], out[4, index], out[5, index] = get_exit(_get_key(keys, index), early_bound, early)


@kernel
def count_instants(keys: Any, size: int, queries: Any, out: Any) -> None:
    """Write how many of the first `size` of `keys` are not later than each of `queries`. Both are sorted."""
    count, high = 0, size
    while queries.shape[1] and count < high:
        middle = (count + high) >> 1
        count, high = (count, middle) if precedes(_get_key(queries, 0), _get_key(keys, middle)) else (middle + 1, high)
    for index in range(queries.shape[1]):
        while count < size and not precedes(_get_key(queries, index), _get_key(keys, count)):
            count += 1
        out[index] = count


@kernel
def merge_breakpoints(first: Any, second: Any, stop: Any, out: Any) -> int:
    """Write the distinct instants of two sorted (3, n) arrays that precede `stop`, and return their number.

    Of equal instants, those of `first` are kept.
    """
    first_index = second_index = count = 0
    while first_index < first.shape[1] or second_index < second.shape[1]:
        takes_first = second_index == second.shape[1] or (
            first_index < first.shape[1] and not precedes(_get_key(second, second_index), _get_key(first, first_index))
        )
        key = _get_key(first, first_index) if takes_first else _get_key(second, second_index)
        first_index, second_index = first_index + takes_first, second_index + (not takes_first)
        if takes_first or (precedes(key, stop) and count and precedes(_get_key(out, count - 1), key)):
            out[0, count], out[1, count], out[2, count] = key
            count += 1
    return count
