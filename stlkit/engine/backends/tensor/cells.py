"""Continuous time for tensors. A subformula is constant on each of its cells, which depend on the timestamps alone.

Cells are given by their starts: a sorted (4, n) array of the three fields of an instant, and the index of the trace.
"""

from functools import cached_property
from typing import Any

import numpy as np

from stlkit.engine.context import EvaluationContext
from stlkit.engine.native.instants import BOUND_CLOSED, RANK_AFTER, get_entry, get_exit, precedes
from stlkit.engine.native.jit import inline, kernel
from stlkit.engine.native.pointers import Ints
from stlkit.engine.windows import ContinuousWindow, resolve_duration
from stlkit.language import ast, evaluate_constant
from stlkit.signals import Floats

type Cells = Floats

_TIME, _RANK, _TOLERANCE, _TRACE = range(4)
POINTWISE_NODES = ast.Arithmetic, ast.Negate, ast.Call, ast.Compare


class Timeline:
    """The rows of a context as cells, and the cells that follow from them."""

    def __init__(self, context: EvaluationContext) -> None:
        self._context = context

    @cached_property
    def rows(self) -> Cells:
        time, offsets = self._context.get_times(), self._context.offsets
        rows, indices = np.zeros((4, len(time))), np.arange(len(time))
        rows[_TIME] = time
        if offsets is not None:
            rows[_TRACE] = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        is_new = np.append(True, (rows[:, 1:] != rows[:, :-1]).any(0))
        rows[_RANK] = indices - np.maximum.accumulate(indices * is_new)
        return rows

    def _get_trace_bounds(self, cells: Cells) -> tuple[Cells, Cells]:
        """Return, for each cell, the first instant of its trace and the one just after the last."""
        starts, ends = (
            self.rows.take(self.rows[_TRACE].searchsorted(cells[_TRACE], side) - (side == "right"), 1)
            for side in ("left", "right")
        )
        ends[_TIME], ends[_RANK] = np.fmax(ends[_TIME], self._context.end), RANK_AFTER
        return starts, ends

    def _clip_breakpoints(self, cells: Cells, breakpoints: Cells) -> Cells:
        """Return the cells that start at `breakpoints`, of which each of `cells` has one, within their traces."""
        starts, ends = self._get_trace_bounds(cells)
        inside = breakpoints[:, _compare_instants(starts, breakpoints) & _compare_instants(breakpoints, ends)]
        return merge_cells(_remove_duplicates(starts), _remove_duplicates(inside))

    def get_window_edges(self, cells: Cells, window: ContinuousWindow) -> tuple[Cells, Cells]:
        """Return the instants at which each of `cells` exits and enters `window`."""
        is_last = np.append(cells[_TRACE, 1:] != cells[_TRACE, :-1], True)
        stops = np.where(is_last, self._get_trace_bounds(cells)[1], np.roll(cells, -1, 1))
        return _shift_cells(stops, window.early_bound, window.early, True), _shift_cells(
            cells, window.late_bound, window.late
        )

    def get_window_cells(self, cells: Cells, window: ContinuousWindow) -> Cells:
        """Return the cells of a reduction over `window`, whose operand has `cells`."""
        return merge_cells(*(self._clip_breakpoints(cells, edge) for edge in self.get_window_edges(cells, window)))

    def get_successors(self, cells: Cells) -> Cells:
        """Return the cells of the left limit of a formula that has `cells`."""
        successors = cells.copy()
        successors[_RANK] = np.maximum(cells[_RANK] + 1, RANK_AFTER)
        next_rows = self.rows.take(count_cells(self.rows, cells), 1, mode="clip")
        is_row = _compare_instants(cells, next_rows) & _compare_instants(next_rows, successors)
        return self._clip_breakpoints(cells, np.where(is_row, next_rows, successors))

    def get_delay(self, node: ast.Node) -> float | None:
        """Return the duration of `node` if it is a delay in time."""
        if not isinstance(node, ast.Delay):
            return None
        duration = evaluate_constant(node.by, self._context.get_constants(ast.get_names(node.by)))
        amount, in_steps = resolve_duration(duration, self._context.clock)
        return None if in_steps else amount

    def get_leaf_cells(self, node: ast.Node) -> Cells:
        """A node that is neither pointwise nor a delay in time is computed at the rows, and held."""
        if isinstance(node, ast.Updated):
            return merge_cells(self.rows, self.get_successors(self.rows))
        if isinstance(node, ast.Delay) and (amount := self.get_delay(node)) is not None:
            cells = self.get_leaf_cells(node.operand)
            return self._clip_breakpoints(cells, _shift_cells(cells, BOUND_CLOSED, -amount)) if amount else cells
        children = ast.get_children(node) if isinstance(node, POINTWISE_NODES) else ()
        return merge_cells(*[self.get_leaf_cells(child) for child in children if ast.has_names(child)] or [self.rows])

    def find_delayed_cells(self, cells: Cells, amount: float, instants: Cells) -> Ints:
        """Return the index of the cell that held `amount` before each of `instants`, or else its trace's first."""
        indices = count_cells(_shift_cells(cells, BOUND_CLOSED, -amount) if amount else cells, instants) - 1
        return clip_to_trace(indices, cells, instants)


def clip_to_trace(indices: Ints, cells: Cells, instants: Cells) -> Ints:
    """Raise each index into `cells` to the first cell in the trace of its instant."""
    clipped: Ints = np.maximum(indices, cells[_TRACE].searchsorted(instants[_TRACE]))
    return clipped


def count_cells(cells: Cells, instants: Cells, is_strict: bool = False) -> Ints:
    """Return how many of `cells` start before each of the sorted `instants` or, unless `is_strict`, at it."""
    counts = np.empty(instants.shape[1], np.int64)
    _fill_counts(np.ascontiguousarray(cells), np.ascontiguousarray(instants), is_strict, counts)
    return counts


def merge_cells(first: Cells, *others: Cells) -> Cells:
    """Return the union, which is `first` itself if the others add nothing."""
    for other in others:
        if other is not first:
            indices = count_cells(first, other)
            is_new = indices == count_cells(first, other, is_strict=True)
            first = np.insert(first, indices[is_new], other[:, is_new], 1) if is_new.any() else first
    return first


def _remove_duplicates(cells: Cells) -> Cells:
    return np.delete(cells, np.flatnonzero(~_compare_instants(cells[:, :-1], cells[:, 1:])) + 1, 1)


def _compare_instants(first: Cells, second: Cells) -> Any:
    """Return whether each instant of `first` precedes that of `second`."""
    out = np.empty(first.shape[1], np.bool_)
    _fill_comparisons(np.ascontiguousarray(first), np.ascontiguousarray(second), out)
    return out


def _shift_cells(cells: Cells, bound: int, offset: float, is_exit: bool = False) -> Cells:
    _shift_in_place(shifted := cells.copy(), bound, offset, is_exit)
    return shifted


@inline
def _precedes(first: Cells, i: int, second: Cells, j: int) -> bool:
    if first[_TRACE, i] != second[_TRACE, j]:
        return bool(first[_TRACE, i] < second[_TRACE, j])
    return precedes((first[0, i], first[1, i], first[2, i]), (second[0, j], second[1, j], second[2, j]))


@kernel
def _fill_comparisons(first: Cells, second: Cells, out: Any) -> None:
    for index in range(len(out)):
        out[index] = _precedes(first, index, second, index)


@kernel
def _fill_counts(cells: Cells, instants: Cells, is_strict: bool, counts: Ints) -> None:
    count = 0
    for index in range(len(counts)):
        while count < cells.shape[1] and (
            _precedes(cells, count, instants, index) if is_strict else not _precedes(instants, index, cells, count)
        ):
            count += 1
        counts[index] = count


@kernel
def _shift_in_place(cells: Cells, bound: int, offset: float, is_exit: bool) -> None:
    for index in range(cells.shape[1]):
        key = cells[0, index], cells[1, index], cells[2, index]
        key = get_exit(key, bound, offset) if is_exit else get_entry(key, bound, offset)
        cells[0, index], cells[1, index], cells[2, index] = key
