"""The associative operations of the reductions in Triton, and their scans within a tile; see `ranges`.

A `mode` is the sharpness, the value that stands for infinity, and the identity of the reduction.
"""

# Triton compiles only the branch that a constant selects if the other is in an `else`. It has no type stubs.
# ruff: noqa: RET505
# mypy: ignore-errors

import math

import triton
import triton.language as tl

from stlkit.engine.backends.tensor.ranges import SINCE, SUM, UNTIL

KIND_SUM, KIND_UNTIL, KIND_SINCE = tl.constexpr(SUM), tl.constexpr(UNTIL), tl.constexpr(SINCE)
INFINITY = tl.constexpr(math.inf)


@triton.jit
def order_pair(first, second, sharpness, SMOOTH: tl.constexpr):
    """Return the maximum, the minimum, the weight of `second` in the maximum, and its excess over `first`."""
    high = tl.maximum(first, second, propagate_nan=tl.PropagateNan.ALL)
    low = tl.minimum(first, second, propagate_nan=tl.PropagateNan.ALL)
    if SMOOTH:
        ratio = tl.exp(sharpness * (low - high))
        correction = tl.log(1 + ratio) / sharpness
        excess = tl.where(first < second, high - low, 0) + correction
        return high + correction, low - correction, tl.where(first < second, 1, ratio) / (1 + ratio), excess
    else:
        weight = (first < second).to(first.dtype)
        return high, low, weight, weight


@triton.jit
def _apply_gain(value, gain, SMOOTH: tl.constexpr):
    if SMOOTH:
        return value + gain
    else:
        return tl.where((gain < 0) & (value == value), -INFINITY, value)


@triton.jit
def _compose_maps(outer, inner, sharpness, limit, SMOOTH: tl.constexpr):
    """Return the composition of two maps, and the weights that its derivative needs."""
    high, low, knee_weight, excess = order_pair(outer[1], inner[0], sharpness, SMOOTH)
    floor, _, term_weight, _ = order_pair(outer[0], _apply_gain(low, outer[2], SMOOTH), sharpness, SMOOTH)
    _, knee, high_weight, _ = order_pair(-_apply_gain(-high, inner[2], SMOOTH), inner[1], sharpness, SMOOTH)
    gain = tl.maximum(outer[2] + inner[2] - 2 * excess, -4 * limit)
    return (floor, knee, gain), (term_weight, knee_weight, high_weight)


# A combining function cannot capture values, so the smooth ones scan the sharpness and the limit too.
@triton.jit
def _combine_max(first, second):
    return order_pair(first, second, 0, False)[0]


@triton.jit
def _combine_smooth_max(first, sharpness, second, _):
    return order_pair(first, second, sharpness, True)[0], sharpness


@triton.jit
def _combine_until(floor1, knee1, gain1, floor2, knee2, gain2):
    state, _ = _compose_maps((floor1, knee1, gain1), (floor2, knee2, gain2), 0, 1, False)
    return state[0], state[1], state[2]


@triton.jit
def _combine_smooth_until(floor1, knee1, gain1, sharpness, limit, floor2, knee2, gain2, _sharpness, _limit):
    state, _ = _compose_maps((floor1, knee1, gain1), (floor2, knee2, gain2), sharpness, limit, True)
    return state[0], state[1], state[2], sharpness, limit


@triton.jit
def combine_affine(factor1, offset1, factor2, offset2):
    return factor1 * factor2, offset1 * factor2 + offset2


@triton.jit
def scan_states(elements, mode, REDUCTION: tl.constexpr, SMOOTH: tl.constexpr, REVERSE: tl.constexpr):
    """Return the inclusive scan along axis 1. Only until uses more than the floor of a state."""
    floor, knee, gain = elements
    sharpness, limit = tl.broadcast_to(mode[0], floor.shape), tl.broadcast_to(mode[1], floor.shape)
    if REDUCTION == KIND_SUM:
        floor = tl.cumsum(floor, 1, REVERSE)
    elif REDUCTION < KIND_UNTIL:
        if SMOOTH:
            floor, _ = tl.associative_scan((floor, sharpness), 1, _combine_smooth_max, REVERSE)
        else:
            floor = tl.associative_scan(floor, 1, _combine_max, REVERSE)
    elif SMOOTH:
        inputs = (floor, knee, gain, sharpness, limit)
        floor, knee, gain, _, _ = tl.associative_scan(inputs, 1, _combine_smooth_until, REVERSE)
    else:
        floor, knee, gain = tl.associative_scan((floor, knee, gain), 1, _combine_until, REVERSE)
    return floor, knee, gain


@triton.jit
def combine_states(outer, inner, mode, REDUCTION: tl.constexpr, SMOOTH: tl.constexpr):
    """Like `_compose_maps`, for any reduction."""
    if REDUCTION == KIND_SUM:
        one = tl.full(inner[0].shape, 1, inner[0].dtype)
        return (outer[0] + inner[0], inner[1], inner[2]), (one, one, one)
    elif REDUCTION < KIND_UNTIL:
        floor, _, weight, _ = order_pair(outer[0], inner[0], mode[0], SMOOTH)
        return (floor, inner[1], inner[2]), (weight, weight, weight)
    else:
        return _compose_maps(outer, inner, mode[0], mode[1], SMOOTH)


@triton.jit
def join_sides(left, right, mode, REDUCTION: tl.constexpr, SMOOTH: tl.constexpr):
    """Return the value of a range from the states of its sides, and the weights."""
    if REDUCTION == KIND_UNTIL:
        state, weights = combine_states((-left[1], -left[0], left[2]), right, mode, REDUCTION, SMOOTH)
    elif REDUCTION == KIND_SINCE:
        state, weights = combine_states((-right[1], -right[0], right[2]), left, mode, REDUCTION, SMOOTH)
    else:
        state, weights = combine_states(left, right, mode, REDUCTION, SMOOTH)
    return state[0], weights
