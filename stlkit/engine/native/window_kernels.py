"""The IR primitives on the instants [start, stop) of one trace. Every pointer is indexed by instant.

A sliding maximum splits the trace at pivots such that each window is a suffix before one pivot and a prefix after it
(van Herk, Gil and Werman). That takes three comparisons per sample for any window width. Each scan processes
LANE_COUNT samples at a time, then the remainder one by one.
"""

from math import inf
from typing import NamedTuple

from stlkit.engine.native import simd
from stlkit.engine.native.jit import helper, inline
from stlkit.engine.native.pointers import Pointer, as_floats
from stlkit.engine.native.simd import LANE_COUNT, SimdVector, load_vector, maximum, minimum, shift_lanes, store_vector

type PrefetchTargets = tuple[Pointer, Pointer]  # Inputs of the next block, to be loaded during a scan.

_MAX_DIRECT_WIDTH = 15


class Operand(NamedTuple):
    values: Pointer
    sign: float


@inline
def fill_margins(
    values: Pointer, threshold: float, scale: float, tie: float, unknown: float, start: int, stop: int, out: Pointer
) -> int:
    """Write margins, with `tie` in place of 0 and `unknown` in place of NaN. Return the NaN count."""
    nan_count = 0
    for now in range(start, stop):
        value = values[now] - threshold
        if scale != 1 and value != 0:
            value /= scale
        nan_count += value != value
        out[now] = unknown if value != value else tie if value == 0 else value
    return nan_count


@helper
def fill_maxima(left: Operand, right: Operand, start: int, stop: int, out: Pointer) -> None:
    for now in range(start, stop):
        out[now] = maximum(left.sign * left.values[now], right.sign * right.values[now])


@inline
def copy_operand(operand: Operand, start: int, stop: int, out: Pointer) -> None:
    for now in range(start, stop):
        out[now] = operand.sign * operand.values[now] + 0.0  # Adding 0.0 normalizes -0.0.


@helper
def fill_constant(value: float, start: int, stop: int, out: Pointer) -> None:
    for now in range(start, stop):
        out[now] = value


@inline
def _prefetch_targets(targets: PrefetchTargets, index: int) -> None:
    simd.prefetch(targets[0], index)
    simd.prefetch(targets[1], index)


@inline
def _scan_lanes(vector: SimdVector, direction: int) -> SimdVector:
    """Return the maximum of each lane and all lanes after it (direction 1) or before it (-1)."""
    vector = maximum(vector, shift_lanes(vector, direction))
    vector = maximum(vector, shift_lanes(vector, 2 * direction))
    return maximum(vector, shift_lanes(vector, 4 * direction))


@inline
def _reduce_max(values: Pointer, sign: float, start: int, stop: int) -> float:
    result = -inf
    if stop - start >= LANE_COUNT:
        vector = sign * load_vector(values, stop - LANE_COUNT)
        for index in range(start, stop - LANE_COUNT, LANE_COUNT):
            vector = maximum(vector, sign * load_vector(values, index))
        return float(simd.get_first_lane(_scan_lanes(vector, 1)))
    while start < stop:
        result, start = maximum(result, sign * values[start]), start + 1
    return result


@inline
def _scan_suffixes(values: Pointer, sign: float, seed: float, start: int, stop: int, out: Pointer) -> None:
    """Write the maximum of `seed` and `values[now:stop]`."""
    carry = simd.broadcast_scalar(seed)
    while stop - LANE_COUNT >= start:
        stop -= LANE_COUNT
        vector = _scan_lanes(sign * load_vector(values, stop), 1)
        store_vector(out, stop, maximum(vector, carry))
        carry = maximum(carry, shift_lanes(vector, -LANE_COUNT))
    running = simd.get_first_lane(carry)
    while stop > start:
        stop -= 1
        out[stop] = running = maximum(running, sign * values[stop])


@inline
def _scan_prefixes(values: Pointer, sign: float, seed: float, start: int, stop: int, out: Pointer, merge: bool) -> None:
    """Write the maximum of `seed`, `values[start : now + 1]` and, if `merge`, `out[now]`."""
    carry = simd.broadcast_scalar(seed)
    while start + LANE_COUNT <= stop:
        vector = _scan_lanes(sign * load_vector(values, start), -1)
        store_vector(out, start, maximum(vector, maximum(carry, load_vector(out, start)) if merge else carry))
        carry = maximum(carry, shift_lanes(vector, LANE_COUNT))
        start += LANE_COUNT
    running = simd.get_first_lane(carry)
    while start < stop:
        running = maximum(running, sign * values[start])
        out[start] = maximum(running, out[start]) if merge else running
        start += 1


@helper
def fill_fixed_window_max(
    operand: Operand, low: int, high: int, size: int, start: int, stop: int, out: Pointer, targets: PrefetchTargets
) -> None:
    """Write the maximum of `operand[now + low : now + high]`, clipped to [0, size)."""
    (values, sign), width = operand, high - low
    # Windows are non-empty in [begin, end), clipped at 0 before `cursor`, and clipped at `size` from `full_stop` on.
    begin = max(start, min(1 - high, stop)) if width > 0 else stop
    end = max(begin, min(size - low, stop))
    cursor = max(begin, min(-low, end))
    full_stop = max(cursor, min(size - high + 1, end))
    fill_constant(-inf, start, begin, out)
    fill_constant(-inf, end, stop, out)
    oldest, newest = as_floats(values, low), as_floats(values, high - 1)
    if begin < cursor:
        growth_stop = max(begin, min(size - high + 1, cursor))
        seed = _reduce_max(values, sign, 0, min(begin + high - 1, size))
        _scan_prefixes(newest, sign, seed, begin, growth_stop, out, False)
        fill_constant(out[growth_stop - 1] if growth_stop > begin else seed, growth_stop, cursor, out)
    while width <= _MAX_DIRECT_WIDTH and cursor + LANE_COUNT <= full_stop:
        vector = sign * load_vector(newest, cursor)
        for index in range(cursor, cursor + width - 1):
            vector = maximum(vector, sign * load_vector(oldest, index))
        store_vector(out, cursor, vector)
        _prefetch_targets(targets, cursor)
        cursor += LANE_COUNT
    group_size = width - width % LANE_COUNT if width >= LANE_COUNT else width
    while cursor < end:
        pivot = min(cursor + group_size, full_stop) if cursor < full_stop else end
        for now in range(cursor, pivot, LANE_COUNT):
            _prefetch_targets(targets, now)
        shared_max = _reduce_max(values, sign, pivot + low, min(cursor + high, size))
        _scan_suffixes(oldest, sign, shared_max, cursor, pivot, out)
        if cursor < full_stop:
            _scan_prefixes(newest, sign, -inf, cursor, pivot, out, True)
        cursor = pivot


@helper
def fill_variable_window_max(
    operand: Operand, firsts: Pointer, stops: Pointer, scratch: Pointer, start: int, stop: int, out: Pointer
) -> None:
    """Write the maximum of `operand[firsts[now] : stops[now]]`. Both index arrays are non-decreasing."""
    while start < stop:
        pivot = stops[start]
        if pivot <= firsts[start]:
            out[start] = -inf
            start += 1
            continue
        group_stop = start + 1
        while group_stop + LANE_COUNT < stop and firsts[group_stop + LANE_COUNT] < pivot:
            group_stop += LANE_COUNT
        while group_stop < stop and firsts[group_stop] < pivot:
            group_stop += 1
        _scan_suffixes(operand.values, operand.sign, -inf, firsts[start], pivot, scratch)
        _scan_prefixes(operand.values, operand.sign, -inf, pivot, stops[group_stop - 1], scratch, False)
        for now in range(start, group_stop):
            out[now] = maximum(scratch[firsts[now]], scratch[stops[now] - 1])
        start = group_stop


@inline
def _compose_clamps(floors: SimdVector, ceilings: SimdVector, distance: int) -> tuple[SimdVector, SimdVector]:
    """Compose each lane's map r -> max(floor, min(ceiling, r)) with that of the lane `distance` away."""
    inner_floors = minimum(ceilings, shift_lanes(floors, distance))
    return maximum(floors, inner_floors), minimum(ceilings, shift_lanes(ceilings, distance))


@inline
def _scan_weak_until(left: Operand, right: Operand, direction: int, start: int, stop: int, out: Pointer) -> None:
    carry = simd.broadcast_scalar(inf)
    for group in range((stop - start) // LANE_COUNT):
        now = stop - LANE_COUNT * (group + 1) if direction > 0 else start + LANE_COUNT * group
        floors, ceilings = right.sign * load_vector(right.values, now), left.sign * load_vector(left.values, now)
        floors, ceilings = _compose_clamps(floors, ceilings, direction)
        floors, ceilings = _compose_clamps(floors, ceilings, 2 * direction)
        floors, ceilings = _compose_clamps(floors, ceilings, 4 * direction)
        vector = maximum(floors, minimum(ceilings, carry))
        store_vector(out, now, vector)
        carry = shift_lanes(vector, -direction * LANE_COUNT)
    running = simd.get_first_lane(carry)
    for remaining in range((stop - start) % LANE_COUNT, 0, -1):
        now = start + remaining - 1 if direction > 0 else stop - remaining
        out[now] = running = maximum(right.sign * right.values[now], minimum(left.sign * left.values[now], running))


@helper
def fill_weak_until(left: Operand, right: Operand, past: bool, start: int, stop: int, out: Pointer) -> None:
    """Write the robustness of "`left` holds until `right` does, or until the range ends".

    The minimum of this value at a window's near edge and the window's maximum of `right` is the until over that
    window (Donzé, Ferrère and Maler), so one pass serves all windows.
    """
    if past:
        _scan_weak_until(left, right, -1, start, max(start, stop), out)
    else:
        _scan_weak_until(left, right, 1, start, max(start, stop), out)
