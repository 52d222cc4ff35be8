"""Runs a network on rows, whether they are a complete log or the next part of a stream."""

import copy
import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from stlkit.engine.backends.piecewise import queues
from stlkit.engine.backends.piecewise.aggregates.host import AggregateHost
from stlkit.engine.backends.piecewise.graph import NEVER_READ, Column
from stlkit.engine.backends.piecewise.network import Network, Reach
from stlkit.engine.backends.piecewise.queues import CEILING, PIECE_SIZE, RUNNING, TIME, VALUE, Header, Node
from stlkit.engine.backends.piecewise.scheduler import DONE, discard_pieces, run_network
from stlkit.engine.context import EvaluationContext, Functions
from stlkit.engine.expressions import LeafEvaluator, evaluate_leaf, select_text_view
from stlkit.engine.native.pointers import get_address, get_buffer_address
from stlkit.engine.step_function import Instant, StepFunction, TimeRange, align_functions
from stlkit.engine.wide_integers import add_residuals
from stlkit.language import ast
from stlkit.signals import Floats
from stlkit.signals.arrays import merge_categories

ALL_TIME = TimeRange(Instant(-math.inf), Instant(math.inf))
_MAX_BLOCK_SIZE = 512  # Rows. The pieces of one block stay in the CPU cache from node to node.
_MAX_BLOCK_PIECES = 1 << 16


def find_last_row_read(reaches: Iterable[Reach], time: Floats, row: int) -> int:
    """Return a count of rows that suffices for the values up to the next after `row`, at most `len(time)`."""
    for _, _, late, in_steps in reaches:
        if late > 0 and row + 1 < len(time):
            row = int(
                min(row + late, len(time)) if in_steps else time.searchsorted(time[row + 1] + late * 1.000001, "right")
            )
    return min(row + 2, len(time))


def find_first_row_read(reaches: Iterable[Reach], time: Floats, row: int, has_held_rows: bool) -> int:
    """Return a row, the first of its timestamp, from which evaluation gives the right values at `row` and after."""
    for _, early, _, in_steps in reaches:
        if math.isnan(early):  # A rate reads the previous sample of its signals.
            early = -math.inf if has_held_rows else 0.0
        if early <= 0:
            row = int(max(row + early if in_steps else time.searchsorted(time[row] + early * 1.000001) - 1, 0))
    return int(time.searchsorted(time[row]))


class PiecewiseEvaluator:
    """The state of a `Network`. It can be copied and pickled."""

    def __init__(self, network: Network, functions: Functions | None = None, max_row_count: int = 1 << 30) -> None:
        self.network, self.functions, self.text_codes = network, functions, dict(network.text_codes)
        self._hosts = [create(functions) for _, _, create in network.hosts]
        self._cursors: dict[int, Instant] = {}  # How far Python has read a node.
        self._head: tuple[int, float] | None = None  # The last row that a waiting node reads unfolded, and its time.
        block_size = max(min(_MAX_BLOCK_SIZE, _MAX_BLOCK_PIECES // len(network.nodes), max_row_count), 1)
        self.header, self._nodes = Header(node_count=len(network.nodes), block_size=block_size), network.nodes.copy()
        self._nodes["capacity"] = capacity = 6 * block_size + 4
        self._buffers = [np.empty(2 * capacity * PIECE_SIZE) for _ in range(len(network.nodes))]
        for buffer in self._buffers:
            buffer[:3] = -math.inf, 0.0, 0.0
        self._link_memory()

    def _link_memory(self) -> None:
        self._nodes["buffer"] = [get_address(buffer) for buffer in self._buffers]
        self.nodes = (Node * len(self._nodes)).from_buffer(self._nodes)
        self.header.nodes, self.header.readers = get_buffer_address(self.nodes[0]), get_address(self.network.readers)
        self.address = get_buffer_address(self.header)

    def __getstate__(self) -> dict[str, Any]:
        for index in range(len(self.nodes)) if self._hosts else ():  # A host appends many blocks of pieces at once.
            discard_pieces(self.address, index)
        state = {name: value for name, value in vars(self).items() if name not in ("nodes", "address")}
        state["_buffers"] = [
            (self._get_pieces(index).copy(), self._get_stack(index).copy()) for index in range(len(self.nodes))
        ]
        shared = {id(self.functions): self.functions}
        return state | {
            name: copy.deepcopy(state[name], shared)
            for name in ("header", "_nodes", "_hosts", "_cursors", "text_codes")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        capacities = self._nodes["capacity"].tolist()
        self._buffers = [
            _allocate_buffer(size, *contents) for size, contents in zip(capacities, state["_buffers"], strict=True)
        ]
        self._link_memory()

    def _get_pieces(self, index: int) -> Floats:
        """Return a view of the retained pieces of a node, followed by its watermark."""
        node = self.nodes[index]
        return self._buffers[index][: PIECE_SIZE * (node.count - node.base + 1)].reshape(-1, PIECE_SIZE)

    def _get_stack(self, index: int) -> Floats:
        node = self.nodes[index]
        return self._buffers[index][PIECE_SIZE * node.capacity : PIECE_SIZE * (node.capacity + node.depth)]

    def feed(self, context: EvaluationContext, end: float = -math.inf, phase: int = RUNNING) -> Floats:
        """Process the rows of `context`, after which none will precede the time `end`.

        If the network has `samples_output`, return the values that became final.
        """
        arrays, columns = [], list[int]()  # `arrays` keeps the columns alive while the kernel reads them.
        for comparison_node, comparison in self.network.text_comparisons.items():
            if any(
                isinstance(side, ast.Text) or str(getattr(side, "name", "")) in context.categories
                for side in (comparison.left, comparison.right)
            ):
                evaluate_leaf(comparison, context, False)  # Raises an error if it compares text with a number.
                self.nodes[comparison_node].operation = queues.TEXT_DIFFER
        for column in self.network.columns:
            arrays.append(self._evaluate_column(column, context))
            is_late = context.first_valid_indices and column.kind != "samples"
            columns += get_address(arrays[-1]), LeafEvaluator(context).count_warmup(column.leaf) if is_late else 0
        return self.feed_columns(context.get_times(), np.array(columns, np.int64), end, phase)

    def _evaluate_column(self, column: Column, context: EvaluationContext) -> Floats:
        kind, leaf = column
        if kind == "values" or not isinstance(leaf, ast.Name):
            return evaluate_leaf(add_residuals(leaf, context.values), context, False)
        if kind == "text_codes":
            return self._evaluate_column(Column("codes", select_text_view(leaf, context)), context)
        values = np.broadcast_to(context.get_value(leaf.name), context.shape)
        if kind == "codes":
            categories = context.categories.get(leaf.name)
            return np.ascontiguousarray(
                merge_categories(values, categories, self.text_codes) if categories else values, np.float64
            )
        is_sampled = (context.sample_masks or {}).get(leaf.name, np.ndim(context.values[leaf.name]) > 0)
        is_unknown = np.isnan(values) & (is_sampled | (kind == "known_samples"))
        return np.where(is_unknown, math.nan, np.where(is_sampled, math.inf, -math.inf))

    def feed_columns(self, time: Floats, columns: Any, end: float = -math.inf, phase: int = RUNNING) -> Floats:
        """Like `feed`. `columns` holds the address and the warm-up length of each input column."""
        header = self.header
        header.first_row, header.stop_row = header.stop_row, header.stop_row + len(time)
        header.times, header.columns, header.end, header.phase = get_address(time), get_address(columns), end, phase
        return self.resume_rows()

    def resume_rows(self) -> Floats:
        """Process the rows that the header refers to."""
        header, network = self.header, self.network
        header.first_output = first_output = header.output_count
        has_output = network.samples_output and (not network.waiting or header.phase != RUNNING)
        out = np.empty(size := header.stop_row - first_output if has_output else 0)
        header.output = get_address(out) if size else 0
        self._run_kernel()
        for index, host in enumerate(self._hosts):
            self._advance_host(*network.hosts[index][:2], host)
        count = min(size, 1) if network.waiting else header.output_count - first_output
        return out if count == size else out[:count] if 2 * count >= size else out[:count].copy()

    def _run_kernel(self) -> None:
        while (index := run_network(self.address)) != DONE:
            if index not in self.network.taps or not self._fold_tap(index):
                self._grow_buffer(index, self.header.required_capacity)

    def finish(self, end: float, phase: int) -> Floats:
        """Close the log at the time `end`. Return the remaining values, as `feed` does."""
        return self.feed_columns(np.empty(0), np.zeros(2 * len(self.network.columns), np.int64), end, phase)

    def peek(self, end: float) -> Self:
        """Return a copy that is closed at `end`, with all that may follow unknown."""
        closed = copy.copy(self)
        closed.finish(end, queues.PAUSED)
        return closed

    def read_pieces(self, index: int, limits: TimeRange = ALL_TIME) -> StepFunction:
        """Return the final values, within `limits`, of a root or a host's operand since the last call."""
        node = self.nodes[index]
        pieces = self._get_pieces(index)[node.retained - node.base :].T.copy()
        function = StepFunction.from_keys(pieces[:3, :-1], pieces[VALUE, :-1], Instant(*pieces[:3, -1].tolist()))
        if not len(function):
            return function
        unread = TimeRange(self._cursors.get(index) or function.get_instant(0), function.stop)
        stop = limits.stop if limits.stop.precedes(function.stop) else function.stop
        node.retained += max(function.count_pieces_before(stop) - 1, 0)
        self._cursors[index] = stop if unread.start.precedes(stop) else unread.start
        return function.clip(unread.intersect(limits))

    def set_probe(self, instant: Instant) -> None:
        """Make the values that vary between breakpoints exact at `instant`, as they are at rows."""
        for host in self._hosts:
            if isinstance(host, AggregateHost):
                host.probes = np.array([instant]).T.copy()

    def get_initial_value(self, index: int) -> float | None:
        """Return the first value of a root if it is final. The root is then released, and must not be read again."""
        if not self.nodes[index].count:
            return None
        self.nodes[index].retained = NEVER_READ
        return float(self._get_pieces(index)[0, VALUE])

    def _advance_host(self, index: int, operands: list[int], host: Any) -> None:
        stop = min(Instant(*self._get_pieces(operand)[-1, :3].tolist()) for operand in operands)
        if not all(self.nodes[operand].count for operand in operands):
            return
        union, values = align_functions(
            *(self.read_pieces(operand, TimeRange(ALL_TIME.start, stop)) for operand in operands)
        )
        node, phase = self.nodes[index], self.header.phase
        if len(result := host.advance(union.with_values(np.array(values)), phase)):
            if node.count - node.base + len(result) + 1 > node.capacity:
                discard_pieces(self.address, index)
                self._grow_buffer(index, 2 * (node.count - node.base + len(result) + 1))
            node.count += len(result)
            pieces = self._get_pieces(index)[-len(result) - 1 :]
            pieces[:-1, :3], pieces[:-1, VALUE], pieces[-1, :3] = result.keys.T, result.values, result.stop
        node.is_complete = phase != RUNNING
        self._run_kernel()

    def _grow_buffer(self, index: int, capacity: int) -> None:
        node = self.nodes[index]
        if capacity > node.capacity:
            self._buffers[index] = _allocate_buffer(2 * capacity, self._get_pieces(index), self._get_stack(index))
            node.buffer, node.capacity = get_address(self._buffers[index]), 2 * capacity

    def _fold_tap(self, index: int) -> bool:
        """Fold the pieces that the first instant's value needs only in aggregate. Return whether any were."""
        network = self.network
        if self._head is None:
            time = np.ascontiguousarray(self._get_pieces(network.clock_tap)[:-1, TIME])
            reaches = [reach for reach in reversed(network.reaches) if reach.node in network.waiting]
            bounded = [reach._replace(late=reach.early) if reach.late == math.inf else reach for reach in reaches]
            if (row := find_last_row_read(bounded, time, 0)) == len(time):
                return False
            self._head = row, time[row]
        node, pieces = self.nodes[index], self._get_pieces(index)
        first = int(pieces[:-1, TIME].searchsorted(self._head[index not in network.on_row_axis], "right"))
        if len(tail := pieces[first:-2]) < 2:
            return False
        if index == network.clock_tap:  # No later row is read from it, so it becomes a constant.
            node.kind, node.operation, node.right_cursor = queues.INPUT, queues.CONSTANT, NEVER_READ
        floors = tail[:, VALUE]
        if node.operation == queues.PAIR:
            ceilings = np.minimum.accumulate(tail[:, CEILING])
            floors, tail[0, CEILING] = np.minimum(floors, np.append(math.inf, ceilings[:-1])), ceilings[-1]
        tail[0, VALUE], pieces[first + 1 : first + 3] = floors.max(), pieces[-2:]
        node.count -= len(tail) - 1
        return True


def _allocate_buffer(capacity: int, pieces: Floats, stack: Floats) -> Floats:
    buffer = np.empty(2 * capacity * PIECE_SIZE)
    buffer[: pieces.size] = pieces.ravel()
    buffer[capacity * PIECE_SIZE :][: len(stack)] = stack
    return buffer
