"""Advances the nodes of a network in topological order, one cache-sized block of rows at a time."""

import math
from typing import Any

from stlkit.engine.backends.piecewise import node_kernels, queues, window_kernels
from stlkit.engine.backends.piecewise.queues import PIECE_SIZE, as_header, as_node, get_key, get_pieces, get_value
from stlkit.engine.native.jit import helper, inline, kernel
from stlkit.engine.native.pointers import Address, as_floats, as_ints

DONE = -1


@helper
def discard_read_pieces(header: Any, node: Any) -> None:
    """Move the pieces that a reader still needs to the start of the buffer. The last one is kept for comparison."""
    first = min(node.count - 1, node.retained)
    for index in range(node.first_reader, node.stop_reader):
        entry = as_ints(header.readers, 0)[index]
        reader = as_node(header.nodes, entry >> 1)
        first = min(first, reader.right_cursor - 1 if entry & 1 else reader.left_retained)
    if first > node.base:
        target, source = as_floats(node.buffer, 0), as_floats(node.buffer, PIECE_SIZE * (first - node.base))
        for index in range(PIECE_SIZE * (node.count + 1 - first)):
            target[index] = source[index]
        node.base = first


@inline
def _count_new_pieces(header: Any, node: Any, left: Any, right: Any) -> int:
    """Return an upper bound on the pieces that `node` will append, and on the depth of its stack."""
    if node.kind == queues.CLOCK:
        return int(header.row_limit - node.count + 4)
    if node.kind >= queues.WINDOW_MAX:
        if node.late == math.inf and not left.is_complete:
            return 0
        return int(2 * (left.count - max(node.left_retained, 0)) + node.depth + 6)
    new_right = right.count - node.right_cursor if node.kind == queues.MERGE or node.kind == queues.RATE else 0
    return int(left.count - node.left_cursor + new_right + 4)


@helper
def advance_nodes(header: Any) -> int:
    """Advance each node as far as its operands allow. Return DONE, or the index of a node whose buffer is too small."""
    for index in range(header.node_count):
        node = as_node(header.nodes, index)
        kind, left, right = node.kind, as_node(header.nodes, node.left), as_node(header.nodes, node.right)
        if kind == queues.HOST:
            continue
        new_count = _count_new_pieces(header, node, left, right)
        if node.count - node.base + new_count > node.capacity:
            discard_read_pieces(header, node)
            header.required_capacity = 2 * (node.count - node.base + new_count)
            if header.required_capacity > node.capacity:
                return index
        if kind == queues.CLOCK:
            node_kernels.advance_clock(header, node)
            continue
        if kind == queues.INPUT:
            node_kernels.advance_input(header, node, left)
        elif kind == queues.MERGE:
            node_kernels.advance_merge(node, left, right)
        elif kind == queues.WINDOW_MAX:
            window_kernels.advance_window_max(node, left, header.phase)
        elif kind == queues.WINDOW_UNTIL:
            window_kernels.advance_window_until(node, left, header.phase)
        elif kind == queues.HOLD:
            node_kernels.advance_hold(node, left, right)
        elif kind in (queues.SAMPLE, queues.RATE):
            node_kernels.advance_sample(node, left, right)
        elif kind in (queues.DELAY, queues.LEFT_LIMIT):
            node_kernels.advance_shift(node, left, right)
        else:
            raise NotImplementedError("Unknown kind of node.")
        node.is_complete = left.is_complete & right.is_complete
    return DONE


@inline
def _write_output(header: Any) -> None:
    """Expand the pieces of the root, a SAMPLE node, to one value for each row."""
    root = as_node(header.nodes, header.node_count - 1)
    pieces, out, row = get_pieces(root), as_floats(header.output, -header.first_output), header.output_count
    for index in range(root.retained, root.count):
        value, stop = get_value(pieces, index) + 0.0, int(get_key(pieces, index + 1)[0])  # Adding 0 normalizes -0.
        while row < stop:
            out[row], row = value, row + 1
    root.retained, header.output_count = max(root.count - 1, 0), row


@kernel
def run_network(address: Address) -> int:
    """Process the header's rows. The result is as for `advance_nodes`, and the call can be repeated after it."""
    header = as_header(address, 0)
    while True:
        header.row_limit = min(as_node(header.nodes, 0).count + header.block_size, header.stop_row)
        status = advance_nodes(header)
        if status != DONE:
            return status
        if header.output:
            _write_output(header)
        if header.row_limit == header.stop_row:
            return DONE


@kernel
def discard_pieces(address: Address, index: int) -> None:
    header = as_header(address, 0)
    discard_read_pieces(header, as_node(header.nodes, index))
