"""Interprets bytecode over a batch of traces, one cache-sized block of instants at a time."""

import math
from typing import Any, NamedTuple

from stlkit.engine.backends.array import bytecode
from stlkit.engine.backends.array.bytecode import Bytecode, Instruction
from stlkit.engine.backends.protocol import make_range_propagator
from stlkit.engine.ir import UnknownPolicy
from stlkit.engine.native import edge_kernels, window_kernels
from stlkit.engine.native.edge_kernels import EDGE_STEP, UNBOUNDED_OFFSET, Edge, TimeAxis, TraceLayout
from stlkit.engine.native.jit import helper, inline, kernel
from stlkit.engine.native.pointers import Ints, Pointer, as_floats, as_ints, get_address
from stlkit.engine.native.simd import minimum
from stlkit.engine.native.window_kernels import Operand, PrefetchTargets
from stlkit.signals import Floats

# A program without windows is memory-bound, and short blocks keep all its arrays streaming.
_BLOCK_SIZE, _POINTWISE_BLOCK_SIZE = 2048, 256

STATUS_DONE, STATUS_NAN = 0, -1


class Partition(NamedTuple):
    """The instants [start, stop) of the rows [row_start, row_stop)."""

    row_start: int
    row_stop: int
    start: int
    stop: int


class Workspace(NamedTuple):
    """Consecutive buffers of `width` elements: WINDOW_BUFFER_COUNT for windows, then one for each slot."""

    buffers: Pointer
    width: int


type Block = tuple[Pointer, Pointer, Workspace]  # The start and the stop of each instruction's range, and its buffers.


@inline
def get_edges(step: Instruction, axis: TimeAxis) -> tuple[Edge, Edge]:
    first, stop = Edge(step.first_mode, step.first_offset), Edge(step.stop_mode, step.stop_offset)
    return edge_kernels.snap_to_grid(first, axis), edge_kernels.snap_to_grid(stop, axis)


@inline
def get_boundary_sign(step: Instruction, policy: UnknownPolicy) -> float:
    """Return a positive number if `step` counts as true where it reads before the log's start or after its end."""
    if step.is_window and not step.past:
        return step.polarity * policy.after_end
    return step.polarity * (policy.default if step.has_strict_polarity else policy.before_start)


@inline
def find_true_overrun(step: Instruction, axis: TimeAxis, policy: UnknownPolicy) -> tuple[int, int]:
    """Return the range of instants at which the window extends outside the log and `policy` makes that part true."""
    if step.ignores_overrun or get_boundary_sign(step, policy) <= 0:
        return 0, 0
    far_edge = Edge(step.first_mode, step.first_offset) if step.past else Edge(step.stop_mode, step.stop_offset)
    return edge_kernels.find_overrun(far_edge, step.past != 0, axis)


@inline
def run_margin(
    step: Instruction, values: Pointer, warmup: int, policy: UnknownPolicy, start: int, stop: int, out: Pointer
) -> int:
    """Write the margins of a leaf whose first `warmup` values precede its start. Return the NaN count."""
    unknown = step.polarity * policy.default * math.inf
    nan_count = window_kernels.fill_margins(values, step.threshold, step.scale, step.tie, unknown, start, stop, out)
    if nan_count:
        window_kernels.fill_constant(get_boundary_sign(step, policy) * math.inf, start, min(warmup, stop), out)
    return nan_count


@helper
def run_window(
    step: Instruction,
    operands: tuple[Operand, Operand],
    axis: TimeAxis,
    policy: UnknownPolicy,
    workspace: Workspace,
    start: int,
    stop: int,
    out: Pointer,
    targets: PrefetchTargets,
) -> None:
    """Run OP_WINDOW_MAX or OP_WINDOW_UNTIL."""
    (left, right), (buffers, width), past = operands, workspace, step.past != 0
    first_edge, stop_edge = get_edges(step, axis)
    firsts, stops = as_ints(buffers, -start), as_ints(buffers, width - start)
    is_fixed = first_edge.mode == EDGE_STEP and stop_edge.mode == EDGE_STEP
    low, high = int(first_edge.offset), int(stop_edge.offset)
    if is_fixed:
        read_start, read_stop = max(start + low, 0), min(stop - 1 + high, axis.size)
        window_kernels.fill_fixed_window_max(right, low, high, axis.size, start, stop, out, targets)
    else:
        edge_kernels.locate_edge(first_edge, past, axis, start, stop, firsts)
        edge_kernels.locate_edge(stop_edge, past, axis, start, stop, stops)
        read_start, read_stop = firsts[start], stops[stop - 1]
    partials = as_floats(buffers, 2 * width - read_start)
    if not is_fixed:
        window_kernels.fill_variable_window_max(right, firsts, stops, partials, start, stop, out)
    overrun_start, overrun_stop = find_true_overrun(step, axis, policy)
    if overrun_start < overrun_stop:
        window_kernels.fill_constant(math.inf, max(overrun_start, start), min(overrun_stop, stop), out)
    if step.opcode == bytecode.OP_WINDOW_MAX:
        return
    window_kernels.fill_weak_until(left, right, past, read_start, read_stop, partials)
    if is_fixed:
        nearest = high - 1 if past else low
        for now in range(max(start, read_start - nearest), min(stop, read_stop - nearest)):
            out[now] = minimum(out[now], partials[now + nearest])
        return
    for now in range(start, stop):
        nearest = stops[now] - 1 if past else firsts[now]
        if read_start <= nearest < read_stop:
            out[now] = minimum(out[now], partials[nearest])


@inline
def _get_reads(code: Bytecode, index: int, axis: TimeAxis, start: int, stop: int) -> tuple[tuple[int, int], int, int]:
    step = code[index]
    if step.is_window:
        first_edge, stop_edge = get_edges(step, axis)
        start = edge_kernels.find_edge_index(first_edge, step.past != 0, axis, start)
        stop = edge_kernels.find_edge_index(stop_edge, step.past != 0, axis, stop - 1)
    return (step.left, step.right), start, stop


_propagate_ranges = helper(make_range_propagator(_get_reads))


@inline
def _get_result(code: Bytecode, index: int, starts: Pointer, workspace: Workspace) -> Pointer:
    buffer = bytecode.WINDOW_BUFFER_COUNT + code[index].slot
    return as_floats(workspace.buffers, buffer * workspace.width - starts[index])


@inline
def _run_block(
    code: Bytecode, sources: Ints, row_start: int, axis: TimeAxis, policy: UnknownPolicy, block: Block, out: Pointer
) -> bool:
    """Run every instruction on its range. Return False on a NaN that `policy` rejects."""
    starts, stops, workspace = block
    ahead = row_start + stops[len(code) - 1] - starts[len(code) - 1]
    targets = as_floats(sources[0], ahead), as_floats(sources[2], ahead) if len(sources) > 2 else out
    for index in range(len(code)):
        step, start, stop = code[index], starts[index], stops[index]
        if stop <= start:
            continue
        result = _get_result(code, index, starts, workspace)
        if step.opcode == bytecode.OP_MARGIN:
            values, warmup = as_floats(sources[2 * step.leaf], row_start), sources[2 * step.leaf + 1]
            if run_margin(step, values, warmup, policy, start, stop, result) and policy.default == 0:
                return False
            continue
        left = Operand(_get_result(code, step.left, starts, workspace), step.left_sign)
        right = Operand(_get_result(code, step.right, starts, workspace), step.right_sign)
        if step.opcode == bytecode.OP_OUTPUT:
            window_kernels.copy_operand(right, start, stop, out)
        elif step.opcode == bytecode.OP_MAX:
            window_kernels.fill_maxima(left, right, start, stop, result)
        elif step.opcode in (bytecode.OP_WINDOW_MAX, bytecode.OP_WINDOW_UNTIL):
            run_window(step, (left, right), axis, policy, workspace, start, stop, result, targets)
        else:
            raise NotImplementedError("The array interpreter does not implement this opcode.")
    return True


@kernel
def run_program(code: Bytecode, buffer_count: int, sources: Ints, records: Any, out: Floats, scratch: Floats) -> int:
    """Evaluate one partition of a batch. Return STATUS_DONE, STATUS_NAN, or a larger scratch size to retry with.

    `sources` holds the address and the warm-up count of each leaf. `records` holds, as plain tuples, the TraceLayout,
    the UnknownPolicy, the Partition, and the length (0 for whole rows) and first instant of each row of `out`.
    """
    layout, policy, partition = TraceLayout(*records[0]), UnknownPolicy(*records[1]), Partition(*records[2])
    output_length, output_start = records[3]
    starts, stops = as_ints(get_address(scratch), 0), as_ints(get_address(scratch), len(code))
    propagated, width, default_block_size = (-1, -1, -1), 0, _POINTWISE_BLOCK_SIZE
    for index in range(len(code)):
        default_block_size = _BLOCK_SIZE if code[index].is_window else default_block_size
    for row in range(partition.row_start, partition.row_stop):
        row_start, axis = edge_kernels.get_row_axis(layout, row)
        row_out = as_floats(get_address(out), row * output_length - output_start if output_length else row_start)
        start, row_stop, block_size = partition.start, min(partition.stop, axis.size), default_block_size
        while start < row_stop:
            stop = min(start + block_size, row_stop)
            if propagated != (axis.size, start, stop) or (layout.offsets and layout.times):
                propagated = axis.size, start, stop
                width = _propagate_ranges(code, axis, axis.size, start, stop, starts, stops)
            # Grow the block until its overlap with adjacent blocks is a small fraction, however wide the windows are.
            if stop < row_stop and 4 * width > 5 * block_size:
                block_size = min(5 * (width - block_size), int(UNBOUNDED_OFFSET))
                continue
            if 2 * len(code) + buffer_count * width > len(scratch):
                return 2 * len(code) + buffer_count * min(4 * width, layout.max_length)
            block = starts, stops, Workspace(as_floats(stops, len(code)), width)
            if not _run_block(code, sources, row_start, axis, policy, block, row_out):
                return STATUS_NAN
            start = stop
    return STATUS_DONE
