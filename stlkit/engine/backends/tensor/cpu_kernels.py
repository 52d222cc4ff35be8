"""The reductions and their gradients for CPU tensors, on eight rows at once and in float64.

The backward pass repeats the scans, so autograd saves nothing but the operands.
"""

import math
import sys
from typing import Any

import numpy as np
from torch import Tensor

from stlkit.engine.backends.tensor.ranges import HEADROOM, PAIR, SINCE, SUM, UNTIL, Layout, Scalars
from stlkit.engine.native.jit import helper, inline, kernel
from stlkit.engine.native.pointers import Address, Pointer, as_floats, as_ints, get_address
from stlkit.engine.native.simd import (
    LANE_COUNT,
    SimdVector,
    broadcast_scalar,
    less_than,
    load_vector,
    maximum,
    minimum,
    store_vector,
)
from stlkit.engine.native.simd_math import exp, load_column, log1p, store_column

_LIMIT = sys.float_info.max / HEADROOM
# The vectors in slot k of a scan: the state after k elements, its gradient, and the weights of the step that led there.
_FLOOR, _D_FLOOR, _TERM_WEIGHT, _KNEE, _GAIN, _D_KNEE, _D_GAIN, _KNEE_WEIGHT, _HIGH_WEIGHT = range(0, 72, LANE_COUNT)
_SHORT_SLOT, _LONG_SLOT = 3 * LANE_COUNT, 9 * LANE_COUNT  # Only until needs more than the first three.


def run_kernel(
    operands: tuple[Tensor, Tensor],
    indices: Tensor | None,
    layout: Layout,
    scalars: Scalars,
    result: Tensor,
    gradients: tuple[Tensor, Tensor] | None,
) -> None:
    """Fill `result` or, if there are `gradients`, add to them, with `result` as the gradient of the output."""
    tensors, shape = (*operands, *(gradients or operands), result), result.shape
    addresses, widths = tuple([tensor.data_ptr() for tensor in tensors]), (operands[0].shape[-1], operands[1].shape[-1])
    slot_size = _LONG_SLOT if layout.reduction in (UNTIL, SINCE) else _SHORT_SLOT
    scratch = np.empty((min(2 * layout.max_length, layout.size) + 2) * slot_size)
    sizes, index_address = (
        (math.prod(shape[:-1]), *widths, result.itemsize),
        0 if indices is None else indices.data_ptr(),
    )
    _reduce_rows(addresses, sizes, index_address, layout[:], scalars[:], bool(gradients), scratch)


@inline
def _order_pair(first: SimdVector, second: SimdVector, sharpness: float) -> tuple[Any, Any, Any, Any]:
    """Return the maximum, the minimum, the weight of `second` in the maximum, and its excess over `first`."""
    high, low, is_ascending = maximum(first, second), minimum(first, second), less_than(first, second)
    if sharpness == math.inf:
        nan_or_zero = minimum(0.0, maximum(0.0, first))
        return high + nan_or_zero, low + nan_or_zero, is_ascending, is_ascending
    gap = second - first
    ratio = exp(sharpness * minimum(gap, -1.0 * gap))
    correction, weight = log1p(ratio) * (1 / sharpness), maximum(is_ascending, ratio) / (1.0 + ratio)
    return high + correction, low - correction, weight, maximum(0.0, gap) + correction


@inline
def _apply_gain(value: SimdVector, gain: SimdVector, sharpness: float) -> SimdVector:
    return value + gain if sharpness < math.inf else minimum((0.5 - less_than(gain, 0.0)) * math.inf, value)


@inline
def _get_limit(sharpness: float) -> float:
    return math.inf if sharpness == math.inf else _LIMIT


@inline
def _load_operands(matrices: Any, layout: Layout, scalars: Scalars, row: int, index: int) -> tuple[Any, Any]:
    limit = _get_limit(scalars.sharpness)
    value = scalars.values_sign * (
        load_column(matrices[0], row, layout.values_start + index) - scalars.values_threshold
    )
    other = value
    if layout.reduction >= UNTIL:
        other = load_column(matrices[1], row, layout.others_start + index)
        other = scalars.others_sign * (other - scalars.others_threshold)
    return maximum(-limit, minimum(limit, value)), maximum(-limit, minimum(limit, other))


@inline
def _add_gradients(matrices: Any, layout: Layout, scalars: Scalars, row: int, index: int, gradients: Any) -> None:
    column = layout.values_start + index
    store_column(matrices[2], row, column, load_column(matrices[2], row, column) + scalars.values_sign * gradients[0])
    if layout.reduction >= UNTIL:
        column, gradient = layout.others_start + index, scalars.others_sign * gradients[1]
        store_column(matrices[3], row, column, load_column(matrices[3], row, column) + gradient)


@inline
def _exchange_result(result: Any, row: int, window: int, value: Any, scalars: Scalars, is_backward: bool) -> SimdVector:
    """Store `value`, or return its gradient. An infinite value has none."""
    magnitude, limit = maximum(value, -1.0 * value), _get_limit(scalars.sharpness) / 2
    if is_backward:
        return scalars.result_sign * load_column(result, row, window) * (1.0 - less_than(limit, magnitude))
    store_column(result, row, window, scalars.result_sign * value * (1.0 + less_than(limit, magnitude) * _LIMIT))
    return value


@inline
def _add_to_slot(slot: Pointer, field: int, gradient: SimdVector) -> None:
    store_vector(slot, field, load_vector(slot, field) + gradient)


@inline
def _get_slot(slots: Pointer, layout: Layout, index: int) -> Pointer:
    return as_floats(slots, index * (_LONG_SLOT if layout.reduction >= UNTIL else _SHORT_SLOT))


@helper
def _scan_side(matrices: Any, layout: Layout, scalars: Scalars, row: int, side: Any) -> None:
    slots, origin, direction, length, is_mirrored = side
    sharpness, limit, zero = scalars.sharpness, _get_limit(scalars.sharpness), broadcast_scalar(0.0)
    floor, knee, gain = zero if layout.reduction == SUM else zero - limit, zero + limit, zero
    term_weight = knee_weight = high_weight = zero + 1.0
    for step in range(length + 1):
        slot = _get_slot(slots, layout, step)
        store_vector(slot, _FLOOR, floor)
        store_vector(slot, _D_FLOOR, zero)
        store_vector(slot, _TERM_WEIGHT, term_weight)
        if layout.reduction >= UNTIL:
            store_vector(slot, _KNEE, knee)
            store_vector(slot, _GAIN, gain)
            store_vector(slot, _D_KNEE, zero)
            store_vector(slot, _D_GAIN, zero)
            store_vector(slot, _KNEE_WEIGHT, knee_weight)
            store_vector(slot, _HIGH_WEIGHT, high_weight)
        if step == length:
            break
        term, other = _load_operands(matrices, layout, scalars, row, origin + direction * step)
        if layout.reduction == SUM:
            floor = floor + term
            continue
        if layout.reduction >= UNTIL:
            term, other = (-1.0 * other, -1.0 * term) if is_mirrored else (term, other)
            high, low, knee_weight, excess = _order_pair(knee, term, sharpness)
            _, knee, high_weight, _ = _order_pair(high, other, sharpness)
            term, gain = _apply_gain(low, gain, sharpness), maximum(-4 * limit, gain - 2.0 * excess)
        floor, _, term_weight, _ = _order_pair(floor, term, sharpness)


@helper
def _backpropagate_side(matrices: Any, layout: Layout, scalars: Scalars, row: int, side: Any) -> None:
    slots, origin, direction, length, is_mirrored = side
    d_floor = d_knee = d_gain = d_other = broadcast_scalar(0.0)
    for step in range(length, 0, -1):
        slot = _get_slot(slots, layout, step)
        d_floor = d_floor + load_vector(slot, _D_FLOOR)
        d_value = d_term = d_floor * load_vector(slot, _TERM_WEIGHT)
        if layout.reduction != SUM:
            d_floor = d_floor - d_term
        if layout.reduction >= UNTIL:
            d_knee, d_gain = d_knee + load_vector(slot, _D_KNEE), d_gain + load_vector(slot, _D_GAIN)
            d_high = d_knee * load_vector(slot, _HIGH_WEIGHT)
            transfer = load_vector(slot, _KNEE_WEIGHT) * (d_high - d_term - 2.0 * d_gain)
            d_value, d_other = d_term + transfer, d_knee - d_high
            d_knee, d_gain = d_high - transfer, d_gain + d_term
        gradients = (-1.0 * d_other, -1.0 * d_value) if is_mirrored else (d_value, d_other)
        _add_gradients(matrices, layout, scalars, row, origin + direction * (step - 1), gradients)


@inline
def _join_sides(
    near: Pointer, far: Pointer, result: Any, row: int, window: int, layout: Layout, scalars: Scalars, is_backward: bool
) -> None:
    """Combine one slot of each side to the result of `window`, or add its gradient to both."""
    sharpness, floor, term = scalars.sharpness, load_vector(near, _FLOOR), load_vector(far, _FLOOR)
    value = floor + term
    knee_weight = term_weight = broadcast_scalar(1.0)
    if layout.reduction >= UNTIL:
        _, low, knee_weight, _ = _order_pair(-1.0 * floor, term, sharpness)
        floor, term = -1.0 * load_vector(near, _KNEE), _apply_gain(low, load_vector(near, _GAIN), sharpness)
    if layout.reduction != SUM:
        value, _, term_weight, _ = _order_pair(floor, term, sharpness)
    gradient = _exchange_result(result, row, window, value, scalars, is_backward)
    if not is_backward:
        return
    d_term = gradient * term_weight
    if layout.reduction >= UNTIL:
        _add_to_slot(near, _D_KNEE, d_term - gradient)
        _add_to_slot(near, _D_GAIN, d_term)
        _add_to_slot(near, _D_FLOOR, -1.0 * d_term * knee_weight)
        d_term = d_term - d_term * knee_weight
    else:
        _add_to_slot(near, _D_FLOOR, gradient if layout.reduction == SUM else gradient - d_term)
    _add_to_slot(far, _D_FLOOR, d_term)


@inline
def _get_range(layout: Layout, indices: Address, window: int) -> tuple[int, int]:
    if indices:
        return as_ints(indices, window)[0], as_ints(indices, window)[layout.range_count]
    return max(0, min(layout.first + window, layout.size)), max(0, min(layout.stop + window, layout.size))


@inline
def _get_group_start(layout: Layout, indices: Address, group: int) -> int:
    count = layout.range_count
    return as_ints(indices, 2 * count)[group] if indices else min(group * (layout.stop - layout.first), count)


@kernel
def _reduce_rows(
    addresses: Any,
    sizes: Any,
    indices: Address,
    layout_fields: Any,
    scalar_fields: Any,
    is_backward: bool,
    scratch: Any,
) -> None:
    """`addresses` are those of the two operands, their gradients and the result."""
    layout, scalars, slots = Layout(*layout_fields), Scalars(*scalar_fields), as_floats(get_address(scratch), 0)
    row_count, values_width, others_width, item_size = sizes
    matrices = (
        (addresses[0], row_count, values_width, item_size),
        (addresses[1], row_count, others_width, item_size),
        (addresses[2], row_count, values_width, item_size),
        (addresses[3], row_count, others_width, item_size),
    )
    result = addresses[4], row_count, layout.range_count, item_size
    for row in range(0, row_count, LANE_COUNT):
        if layout.reduction == PAIR:
            for index in range(layout.range_count):
                value, other = _load_operands(matrices, layout, scalars, row, index)
                value, _, weight, _ = _order_pair(value, other, scalars.sharpness)
                gradient = _exchange_result(result, row, index, value, scalars, is_backward)
                if is_backward:
                    gradients = gradient - gradient * weight, gradient * weight
                    _add_gradients(matrices, layout, scalars, row, index, gradients)
            continue
        for group in range(layout.group_count):
            start, end = _get_group_start(layout, indices, group), _get_group_start(layout, indices, group + 1)
            first, pivot = _get_range(layout, indices, start)
            left_length, right_length = max(pivot - first, 0), _get_range(layout, indices, end - 1)[1] - pivot
            left = slots, pivot - 1, -1, left_length, layout.reduction == UNTIL
            right = _get_slot(slots, layout, left_length + 1), pivot, 1, right_length, layout.reduction == SINCE
            _scan_side(matrices, layout, scalars, row, left)
            _scan_side(matrices, layout, scalars, row, right)
            for window in range(start, end):
                first, stop = _get_range(layout, indices, window)
                near, far = _get_slot(left[0], layout, max(pivot - first, 0)), _get_slot(right[0], layout, stop - pivot)
                near, far = (far, near) if layout.reduction == SINCE else (near, far)
                _join_sides(near, far, result, row, window, layout, scalars, is_backward)
            if is_backward:
                _backpropagate_side(matrices, layout, scalars, row, left)
                _backpropagate_side(matrices, layout, scalars, row, right)
