"""The reductions and their gradients as Triton scans; `ranges` describes the algorithm.

A task is one group of ranges in one row, and a program runs a tile of tasks. Constant windows that fit in a tile are
reduced in registers. Otherwise, and in the backward pass, a task scans chunk by chunk and keeps its states in scratch
memory. It shares no slot with another task, so barriers within the program order all accesses.
"""

# Triton compiles only the branch that a constant selects if the other is in an `else`. It has no type stubs.
# ruff: noqa: RET505
# mypy: ignore-errors

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from stlkit.engine.backends.tensor.ranges import HEADROOM, PAIR, UNTIL, Layout, Scalars
from stlkit.engine.backends.tensor.triton_scans import (
    INFINITY,
    KIND_SINCE,
    KIND_SUM,
    KIND_UNTIL,
    combine_affine,
    combine_states,
    join_sides,
    order_pair,
    scan_states,
)

_MIN_TILE_SIZE, _MAX_TILE_SIZE, _ELEMENTS_PER_WARP = 256, 1024, 256
_INTEGERS = ["row_count", "values_width", "others_width", "size", "count", "first", "stop", "group_count"]
_INTEGERS += ["values_start", "others_start"]


def run_kernel(
    operands: tuple[Tensor, Tensor],
    indices: Tensor | None,
    layout: Layout,
    scalars: Scalars,
    result: Tensor,
    gradients: tuple[Tensor, Tensor] | None,
) -> None:
    """Fill `result` or, if there are `gradients`, add to them, with `result` as the gradient of the output."""
    reduction, size, count, first, stop, max_length, group_count, *starts = layout
    row_count, is_smooth, scratch = result.numel() // count, scalars.sharpness < math.inf, None
    if reduction == PAIR:
        group_count, width = count, 1
    elif gradients is None and indices is None and stop - first <= _MAX_TILE_SIZE:
        width = 1 << (stop - first - 1).bit_length()
    else:
        width = min(1 << (max_length - 1).bit_length(), _MAX_TILE_SIZE)
        plane_count = (3 if reduction >= UNTIL else 1) * (4 if gradients else 2)
        scratch = result.new_empty((row_count, plane_count, size))
    task_count = row_count * group_count
    tile_height = min(max(_MIN_TILE_SIZE // width, 1), 1 << (task_count - 1).bit_length())
    with torch.cuda.device(result.get_device()):
        _reduce_tasks[(-(-task_count // tile_height),)](
            *operands,
            *gradients or (None, None),
            result,
            indices,
            scratch,
            row_count,
            operands[0].shape[-1],
            operands[1].shape[-1],
            size,
            count,
            first,
            stop,
            group_count,
            *starts,
            *scalars,
            reduction,
            torch.finfo(result.dtype).max / HEADROOM if is_smooth else None,
            tile_height,
            width,
            num_warps=max(tile_height * width // _ELEMENTS_PER_WARP, 1),
            enable_fp_fusion=True,
        )


@triton.jit
def _load_operand(operand, index, mask, limit, SMOOTH: tl.constexpr):
    pointer, sign, threshold = operand
    value = sign * (tl.load(pointer + index, mask) - threshold)
    if SMOOTH:
        value = tl.where(value > limit, limit, tl.where(value < -limit, -limit, value))
    return value


@triton.jit
def _load_elements(operands, index, mask, mode, REDUCTION: tl.constexpr, SMOOTH: tl.constexpr, MIRRORED: tl.constexpr):
    """Return the elements at `index`, and the identity outside `mask`."""
    floor = _load_operand(operands[0], index, mask, mode[1], SMOOTH)
    knee = floor
    if REDUCTION >= KIND_UNTIL:
        knee = _load_operand(operands[1], index, mask, mode[1], SMOOTH)
    if MIRRORED:
        floor, knee = -knee, -floor
    return tl.where(mask, floor, mode[2]), tl.where(mask, knee, mode[1]), tl.zeros_like(floor)


@triton.jit
def _add_gradients(gradients, index, mask, d_value, d_other, HAS_OTHERS: tl.constexpr):
    """An element lies on a side of at most two tasks, so the order of these additions cannot change their sum."""
    tl.atomic_add(gradients[0][0] + index, gradients[0][1] * d_value, mask, sem="relaxed")
    if HAS_OTHERS:
        tl.atomic_add(gradients[1][0] + index, gradients[1][1] * d_other, mask, sem="relaxed")


@triton.jit
def _exchange_result(output, window, mask, value, limit, IS_BACKWARD: tl.constexpr):
    """Store `value`, or return its gradient. An infinite value has none."""
    pointer, sign = output
    is_infinite = tl.abs(value) > limit / 2
    if IS_BACKWARD:
        value = tl.where(is_infinite, 0, sign * tl.load(pointer + window, mask, 0))
    else:
        tl.store(pointer + window, sign * tl.where(is_infinite, value * INFINITY, value), mask)
    return value


@triton.jit
def _locate_slot(side, slot):
    """Slot k holds the state after k elements, at the position of the last. Slot 0 is the identity, and not stored."""
    planes, pivot, direction, length, _ = side
    return planes + pivot + direction * (slot - 1), (slot > 0) & (slot <= length)


@triton.jit
def _load_state(side, slot, mode, REDUCTION: tl.constexpr):
    pointer, mask = _locate_slot(side, slot)
    floor = tl.where(mask, tl.load(pointer, mask, cache_modifier=".cg"), mode[2])
    knee, gain = floor, floor
    if REDUCTION >= KIND_UNTIL:
        knee = tl.where(mask, tl.load(pointer + side[4], mask, cache_modifier=".cg"), mode[1])
        gain = tl.load(pointer + 2 * side[4], mask, 0, cache_modifier=".cg")
    return floor, knee, gain


@triton.jit
def _scan_side(
    operands,
    side,
    lanes,
    mode,
    REDUCTION: tl.constexpr,
    SMOOTH: tl.constexpr,
    MIRRORED: tl.constexpr,
    IS_BACKWARD: tl.constexpr,
):
    """Store the states of a side and, for the backward pass, clear their gradients in the planes that follow."""
    _, origin, direction, length, stride = side
    COMPONENTS: tl.constexpr = 3 if REDUCTION >= KIND_UNTIL else 1
    start, max_length = tl.zeros((), tl.int32), tl.max(length)
    while start < max_length:
        pointer, mask = _locate_slot(side, start + lanes + 1)
        index = origin + direction * (start + lanes)
        elements = _load_elements(operands, index, mask, mode, REDUCTION, SMOOTH, MIRRORED)
        states = scan_states(elements, mode, REDUCTION, SMOOTH, False)
        if start > 0:
            carry = _load_state(side, start + 0 * lanes, mode, REDUCTION)
            states, _weights = combine_states(carry, states, mode, REDUCTION, SMOOTH)
        for component in tl.static_range(COMPONENTS):
            tl.store(pointer + component * stride, states[component], mask)
            if IS_BACKWARD:
                tl.store(pointer + (COMPONENTS + component) * stride, 0, mask)
        tl.debug_barrier()
        start += lanes.shape[1]


@triton.jit
def _propagate_gradient(side, slot, lanes, plane, factor, source):
    """Solve gradient[k] += source + factor * gradient[k + 1] in place, for descending k. Return gradient[k + 1]."""
    pointer, mask = _locate_slot(side, slot)
    next_pointer, next_mask = _locate_slot(side, slot + 1)
    offset = plane * side[4]
    carry = tl.load(next_pointer + offset, next_mask & (lanes == 0), 0, cache_modifier=".cg")
    source += tl.load(pointer + offset, mask, 0, cache_modifier=".cg") + factor * carry
    _, total = tl.associative_scan((factor, source), 1, combine_affine)
    tl.debug_barrier()
    tl.store(pointer + offset, total, mask)
    tl.debug_barrier()
    return tl.load(next_pointer + offset, next_mask, 0, cache_modifier=".cg")


@triton.jit
def _backpropagate_side(
    operands, gradients, side, lanes, mode, REDUCTION: tl.constexpr, SMOOTH: tl.constexpr, MIRRORED: tl.constexpr
):
    """The Jacobian of a step is triangular, so each component of the gradient is a scalar linear recurrence."""
    _, origin, direction, length, _stride = side
    start, max_length = tl.zeros((), tl.int32), tl.max(length)
    while start < max_length:
        slot = length - 1 - start - lanes
        index, mask = origin + direction * slot, slot >= 0
        elements = _load_elements(operands, index, mask, mode, REDUCTION, SMOOTH, MIRRORED)
        _state, weights = combine_states(_load_state(side, slot, mode, REDUCTION), elements, mode, REDUCTION, SMOOTH)
        term_weight, knee_weight, high_weight = weights
        zero = tl.zeros_like(term_weight)
        factor = term_weight if REDUCTION == KIND_SUM else 1 - term_weight
        d_value = term_weight * _propagate_gradient(
            side, slot, lanes, 3 if REDUCTION >= KIND_UNTIL else 1, factor, zero
        )
        d_other = d_value
        if REDUCTION >= KIND_UNTIL:
            transfer = knee_weight * (d_value + 2 * _propagate_gradient(side, slot, lanes, 5, zero + 1, d_value))
            d_knee = _propagate_gradient(side, slot, lanes, 4, high_weight * (1 - knee_weight), transfer)
            d_value, d_other = d_value + knee_weight * high_weight * d_knee - transfer, (1 - high_weight) * d_knee
        if MIRRORED:
            d_value, d_other = -d_other, -d_value
        _add_gradients(gradients, index, mask, d_value, d_other, REDUCTION >= KIND_UNTIL)
        start += lanes.shape[1]


@triton.jit
def _add_to_slot(side, slot, plane, gradient):
    pointer, mask = _locate_slot(side, slot)
    tl.atomic_add(pointer + plane * side[4], gradient, mask, sem="relaxed")


@triton.jit
def _backpropagate_join(near, near_slot, far, far_slot, gradient, weights, REDUCTION: tl.constexpr):
    d_term = gradient * weights[0]
    if REDUCTION >= KIND_UNTIL:
        _add_to_slot(near, near_slot, 3, -d_term * weights[1])
        _add_to_slot(near, near_slot, 4, d_term - gradient)
        _add_to_slot(near, near_slot, 5, d_term)
        _add_to_slot(far, far_slot, 3, d_term - d_term * weights[1])
    else:
        _add_to_slot(near, near_slot, 1, gradient if REDUCTION == KIND_SUM else gradient - d_term)
        _add_to_slot(far, far_slot, 1, d_term)


@triton.jit
def _get_range(ranges, indices, window, mask):
    size, count, first, stop = ranges
    if indices is None:
        return tl.minimum(tl.maximum(first + window, 0), size), tl.minimum(tl.maximum(stop + window, 0), size)
    else:
        return tl.load(indices + window, mask, 0).to(tl.int32), tl.load(indices + count + window, mask, 0).to(tl.int32)


@triton.jit
def _reduce_in_scratch(
    operands,
    gradients,
    output,
    indices,
    planes,
    ranges,
    group,
    is_task,
    lanes,
    mode,
    REDUCTION: tl.constexpr,
    SMOOTH: tl.constexpr,
    IS_BACKWARD: tl.constexpr,
):
    size, count, first, stop = ranges
    if indices is None:
        begin = group * (stop - first)
        end = tl.minimum(begin + stop - first, count)
    else:
        begin = tl.load(indices + 2 * count + group, is_task, 0).to(tl.int32)
        end = tl.load(indices + 2 * count + group + 1, is_task, 0).to(tl.int32)
    low, pivot = _get_range(ranges, indices, begin, is_task)
    high = _get_range(ranges, indices, end - 1, is_task)[1]
    stride = size.to(tl.int64)
    left = (planes[0], pivot - 1, -1, tl.where(is_task, tl.maximum(pivot - low, 0), 0), stride)
    right = (planes[1], pivot, 1, tl.where(is_task, high - pivot, 0), stride)
    _scan_side(operands, left, lanes, mode, REDUCTION, SMOOTH, REDUCTION == KIND_UNTIL, IS_BACKWARD)
    _scan_side(operands, right, lanes, mode, REDUCTION, SMOOTH, REDUCTION == KIND_SINCE, IS_BACKWARD)
    start, max_count = tl.zeros((), tl.int32), tl.max(tl.where(is_task, end - begin, 0))
    while start < max_count:
        window = begin + start + lanes
        mask = is_task & (window < end)
        window_first, window_stop = _get_range(ranges, indices, window, mask)
        left_slot, right_slot = tl.where(mask, pivot - window_first, 0), tl.where(mask, window_stop - pivot, 0)
        left_state = _load_state(left, left_slot, mode, REDUCTION)
        value, weights = join_sides(
            left_state, _load_state(right, right_slot, mode, REDUCTION), mode, REDUCTION, SMOOTH
        )
        gradient = _exchange_result(output, window, mask, value, mode[1], IS_BACKWARD)
        if IS_BACKWARD:
            if REDUCTION == KIND_SINCE:
                _backpropagate_join(right, right_slot, left, left_slot, gradient, weights, REDUCTION)
            else:
                _backpropagate_join(left, left_slot, right, right_slot, gradient, weights, REDUCTION)
        start += lanes.shape[1]
    if IS_BACKWARD:
        tl.debug_barrier()
        _backpropagate_side(operands, gradients, left, lanes, mode, REDUCTION, SMOOTH, REDUCTION == KIND_UNTIL)
        _backpropagate_side(operands, gradients, right, lanes, mode, REDUCTION, SMOOTH, REDUCTION == KIND_SINCE)


@triton.jit
def _reduce_in_registers(
    operands, output, ranges, group, is_task, lanes, mode, REDUCTION: tl.constexpr, SMOOTH: tl.constexpr
):
    """Lane i scans from its own first element to the pivot, and from the pivot to its own last."""
    size, count, first, stop = ranges
    window, is_lane = group * (stop - first) + lanes, is_task & (lanes < stop - first)
    index = window + first
    mask = is_lane & (index >= 0) & (index < size)
    left = _load_elements(operands, index, mask, mode, REDUCTION, SMOOTH, REDUCTION == KIND_UNTIL)
    index = window + stop - 1
    mask = is_lane & (lanes > 0) & (index >= 0) & (index < size)
    right = _load_elements(operands, index, mask, mode, REDUCTION, SMOOTH, REDUCTION == KIND_SINCE)
    left, right = scan_states(left, mode, REDUCTION, SMOOTH, True), scan_states(right, mode, REDUCTION, SMOOTH, False)
    value, _ = join_sides(left, right, mode, REDUCTION, SMOOTH)
    _exchange_result(output, window, is_lane & (window < count), value, mode[1], False)


@triton.jit(do_not_specialize=_INTEGERS)
def _reduce_tasks(
    values,
    others,
    d_values,
    d_others,
    result,
    indices,
    scratch,
    row_count,
    values_width,
    others_width,
    size,
    count,
    first,
    stop,
    group_count,
    values_start,
    others_start,
    sharpness: tl.float64,
    result_sign: tl.float32,
    values_sign: tl.float32,
    values_threshold: tl.float64,
    others_sign: tl.float32,
    others_threshold: tl.float64,
    REDUCTION: tl.constexpr,
    LIMIT: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """`LIMIT` replaces infinity in smooth mode, and is None in exact mode."""
    DTYPE: tl.constexpr = values.dtype.element_ty
    SMOOTH: tl.constexpr = LIMIT is not None
    IS_BACKWARD: tl.constexpr = d_values is not None
    limit = tl.full((), LIMIT if SMOOTH else INFINITY, DTYPE)
    mode = (tl.full((), sharpness, DTYPE), limit, tl.full((), 0, DTYPE) if REDUCTION == KIND_SUM else -limit)
    # Divide in 64 bits only once.
    first_task, lanes = tl.program_id(0).to(tl.int64) * HEIGHT, tl.arange(0, WIDTH)[None, :]
    task = (first_task % group_count).to(tl.int32) + tl.arange(0, HEIGHT)[:, None]
    row, group = first_task // group_count + task // group_count, task % group_count
    is_task, ranges, output = row < row_count, (size, count, first, stop), (result + row * count, result_sign)
    values_offset, others_offset = row * values_width + values_start, row * others_width + others_start
    operands = (
        (values + values_offset, values_sign, tl.full((), values_threshold, DTYPE)),
        (others + others_offset, others_sign, tl.full((), others_threshold, DTYPE)),
    )
    gradients = operands
    if IS_BACKWARD:
        gradients = ((d_values + values_offset, values_sign), (d_others + others_offset, others_sign))
    if REDUCTION > KIND_SINCE:
        value, other, _ = _load_elements(operands, group, is_task, mode, REDUCTION, SMOOTH, False)
        value, _, weight, _ = order_pair(value, other, mode[0], SMOOTH)
        gradient = _exchange_result(output, group, is_task, value, limit, IS_BACKWARD)
        if IS_BACKWARD:
            _add_gradients(gradients, group, is_task, gradient - gradient * weight, gradient * weight, True)
    elif scratch is None:
        _reduce_in_registers(operands, output, ranges, group, is_task, lanes, mode, REDUCTION, SMOOTH)
    else:
        side_size = size.to(tl.int64) * (3 if REDUCTION >= KIND_UNTIL else 1) * (2 if IS_BACKWARD else 1)
        planes = (scratch + 2 * row * side_size, scratch + (2 * row + 1) * side_size)
        _reduce_in_scratch(
            operands,
            gradients,
            output,
            indices,
            planes,
            ranges,
            group,
            is_task,
            lanes,
            mode,
            REDUCTION,
            SMOOTH,
            IS_BACKWARD,
        )
