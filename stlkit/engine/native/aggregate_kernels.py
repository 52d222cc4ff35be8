"""Sliding sums and maxima over ranges of pieces, in constant amortized time per range.

A range is split at a pivot, and read from a suffix scan before it and a prefix scan after it. Nothing is ever
subtracted, so a value that has left the range leaves no rounding error. Moments are taken about a reference value from
inside the range, so a large offset costs no precision.

`pieces` is (times, is_timed, values). With `is_timed`, a piece weighs its length, and the first and the last of a range
may lie partly outside the window, so the scans leave them out. Otherwise each piece weighs 1.
"""

import math
from typing import Any

import numpy as np

from stlkit.engine.native.edge_kernels import EDGE_STEP, Edge, TraceLayout, get_row_axis, locate_edge, snap_to_grid
from stlkit.engine.native.jit import helper, inline, kernel
from stlkit.engine.native.pointers import Pointer, as_floats, as_ints, get_address
from stlkit.signals import Floats

MEAN, STD, INTEGRAL, MAXIMUM = range(4)
# The state between runs of ranges: the prefix scan reaches from PIVOT to FILLED, where its value is TOTAL and SQUARES.
PIVOT, FILLED, REFERENCE, TOTAL, SQUARES = range(STATE_SIZE := 5)
BLOCK_SIZE = 1024  # Rows that are located together, and terms that are summed before they join a total.
SCRATCH_SIZE = STATE_SIZE + 2 * BLOCK_SIZE
_MIN_WEIGHT = 1e-300


@inline
def _get_larger(first: float, second: float) -> float:
    return first if first > second else second


@inline
def _combine_values(function: int, first: float, second: float) -> float:
    if function == MAXIMUM:
        return first if (first >= second) | (first != first) else second
    return first + second


@inline
def _scan_pieces(function: int, has_squares: bool, pieces: Any, span: Any, initial: Any, out: Pointer) -> None:
    """Write pairs of a total and its squares: `initial`, then after each of the pieces of a (start, count, step)."""
    (time, is_timed, values), (start, count, step), (reference, total, squares) = pieces, span, initial
    out[0], out[1] = total, squares
    for block in range(0, count, BLOCK_SIZE):
        total, squares = out[2 * block], out[2 * block + 1]
        partial, partial_squares = total if function == MAXIMUM else 0.0, 0.0
        for position in range(block, min(block + BLOCK_SIZE, count)):
            index = start + step * position
            term = deviation = values[index] - reference
            if is_timed:
                weight = time[index + 1] - time[index]
                deviation = deviation if weight > 0 else 0.0
                term = deviation * weight
            partial = _combine_values(function, partial, term)
            out[2 * position + 2] = partial if function == MAXIMUM else total + partial
            if has_squares:
                partial_squares += term * deviation
                out[2 * position + 3] = squares + partial_squares


@inline
def _scan_run(function: int, has_squares: bool, pieces: Any, ranges: Any, query: int, buffers: Any) -> Any:
    """Scan for the ranges from `query` on that share a pivot. Return their end, and where the two scans start."""
    (firsts, stops, count), (state, suffix, prefix), trim = ranges, buffers, int(pieces[1])
    first, empty = firsts[query], -math.inf if function == MAXIMUM else 0.0
    if first >= state[PIVOT]:
        pivot = max(stops[query] - trim, first + 1)
        reference = pieces[2][pivot - 1]
        reference = reference if function < INTEGRAL and abs(reference) < math.inf else 0.0
        state[PIVOT], state[FILLED], state[REFERENCE], state[TOTAL], state[SQUARES] = pivot, pivot, reference, empty, 0
        _scan_pieces(
            function, has_squares, pieces, (pivot - 1, pivot - first - trim, -1), (reference, empty, 0.0), suffix
        )
    pivot, filled, end = int(state[PIVOT]), int(state[FILLED]), count
    if firsts[count - 1] >= pivot:
        end = query + 1
        while firsts[end] < pivot:
            end += 1
    length, initial = max(stops[end - 1] - trim - filled, 0), (state[REFERENCE], state[TOTAL], state[SQUARES])
    _scan_pieces(function, has_squares, pieces, (filled, length, 1), initial, prefix)
    state[FILLED], state[TOTAL], state[SQUARES] = filled + length, prefix[2 * length], prefix[2 * length + 1]
    return end, pivot - trim, filled + trim


@inline
def _read_scans(function: int, buffers: Any, before: int, after: int) -> tuple[float, float]:
    """Return the total and the squares of `before` pieces of the suffix scan and `after` of the prefix scan."""
    (_, suffix, prefix), after = buffers, max(after, 0)
    return _combine_values(function, suffix[2 * before], prefix[2 * after]), suffix[2 * before + 1] + prefix[
        2 * after + 1
    ]


@inline
def _add_edges(pieces: Any, first: int, stop: int, start: float, end: float, sums: Any) -> tuple[float, float]:
    """Add to `sums` the parts of the first and the last piece that lie between the times `start` and `end`."""
    (time, is_timed, values), (reference, total, squares) = pieces, sums
    tail = values[first] - reference
    if not end > start:
        return 0.0, 0.0
    if not is_timed:
        return total, squares
    if stop - first < 2:
        return tail * (end - start), tail * (end - start) * tail
    # A weight stays positive, so that an infinite value also counts in the limit where it enters or leaves.
    head = values[stop - 1] - reference
    tail_term = tail * _get_larger(time[first + 1] - start, _MIN_WEIGHT)
    head_term = head * _get_larger(end - time[stop - 1], _MIN_WEIGHT)
    return total + (tail_term + head_term), squares + (tail_term * tail + head_term * head)


@inline
def _finish_moments(
    function: int, reference: float, total: float, squares: float, weight: float, value: float
) -> float:
    """Return the aggregate. A window of zero `weight` holds only `value`."""
    if function == INTEGRAL:
        return total
    if not weight > 0:
        return value if function == MEAN else value - value
    if function == MEAN:
        return reference + total / weight
    return np.sqrt(_get_larger(0.0, squares * weight - total * total)) / weight  # type: ignore[no-any-return]


@inline
def _aggregate_block(function: Any, pieces: Any, ranges: Any, buffers: Any, edges: Any, out: Pointer) -> None:
    """`edges` holds the rows' times, the window's offsets, the limits of the trace, and the weight of a row."""
    (firsts, stops, count), (times, early, late, start_time, end_time, period), run = ranges, edges, 0
    while run < count:
        run_end, suffix_start, prefix_start = _scan_run(function, function == STD, pieces, ranges, run, buffers)
        reference = buffers[0][REFERENCE]
        for query in range(run, run_end):
            first, stop = firsts[query], stops[query]
            total, squares = _read_scans(function, buffers, suffix_start - first, stop - prefix_start)
            if function == MAXIMUM:
                out[query] = total
                continue
            start, end = 0.0, float(stop - first)
            if pieces[1]:
                start = _get_larger(times[query] + early, start_time)
                end = -_get_larger(-(times[query] + late), -end_time)
            total, squares = _add_edges(pieces, first, stop, start, end, (reference, total, squares))
            result = _finish_moments(function, reference, total, squares, end - start, pieces[2][first])
            out[query] = result * period if function == INTEGRAL else result
        run = run_end


@inline
def _aggregate_moments(function: Any, pieces: Any, ranges: Any, buffers: Any, edges: Any, out: Pointer) -> None:
    if pieces[1]:
        _aggregate_block(function, (pieces[0], np.bool_(True), pieces[2]), ranges, buffers, edges, out)
    else:
        _aggregate_block(function, (pieces[0], np.bool_(False), pieces[2]), ranges, buffers, edges, out)


@helper
def _dispatch_block(function: int, pieces: Any, ranges: Any, buffers: Any, edges: Any, out: Pointer) -> None:
    """Pass constants, so that each case is inlined as loops of its own. As numpy scalars, they are typed only once."""
    if function == MAXIMUM:
        _aggregate_block(np.int64(MAXIMUM), (pieces[0], np.bool_(False), pieces[2]), ranges, buffers, edges, out)
    elif function == MEAN:
        _aggregate_moments(np.int64(MEAN), pieces, ranges, buffers, edges, out)
    elif function == STD:
        _aggregate_moments(np.int64(STD), pieces, ranges, buffers, edges, out)
    else:
        _aggregate_moments(np.int64(INTEGRAL), pieces, ranges, buffers, edges, out)


@helper
def _locate_ranges(window: Any, axis: Any, rows: range, stop_limit: int, firsts: Pointer, stops: Pointer) -> bool:
    """Write the range of each of `rows`; an empty one starts at the nearest row. Return whether both are in steps."""
    (early, late, is_timed, first_edge, first_shift, stop_edge), size = window, axis.size
    edges = snap_to_grid(Edge(*first_edge), axis), snap_to_grid(Edge(*stop_edge), axis)
    locate_edge(edges[0], early < 0, axis, rows.start, rows.stop, as_ints(firsts, -rows.start))
    stops_now = is_timed and late == 0 and edges[1].mode != EDGE_STEP  # At the first row with the current time.
    located_stop = rows.start + 1 if stops_now else rows.stop
    locate_edge(edges[1], late <= 0, axis, rows.start, located_stop, as_ints(stops, -rows.start))
    stop = stops[0]
    for row in range(located_stop, rows.stop):
        stops[row - rows.start] = stop = row if axis.time[row] > axis.time[row - 1] else stop
    for query in range(rows.stop - rows.start):
        first = max(firsts[query] + first_shift, 0)
        firsts[query], stops[query] = min(first, size - 1), min(stops[query], stop_limit) if first < size else 0
    return bool(edges[0].mode == EDGE_STEP and edges[1].mode == EDGE_STEP)


@kernel
def aggregate_rows(
    function: int, values: Floats, layout: Any, window: Any, partition: Any, out: Floats, scratch: Floats
) -> None:
    """Write an aggregate at the rows of a `Partition`, for a `RowWindow`.

    `scratch` has `SCRATCH_SIZE` elements, and four for each row of a trace and one more. Few of those are touched.
    """
    (early, late, is_timed, _, _, _), state = window, as_floats(get_address(scratch), 0)
    firsts, stops = as_ints(state, STATE_SIZE), as_ints(state, STATE_SIZE + BLOCK_SIZE)
    buffers = state, as_floats(state, SCRATCH_SIZE), as_floats(state, SCRATCH_SIZE + 2 * layout[0] + 2)
    for trace in range(partition[0], partition[1]):
        offset, axis = get_row_axis(TraceLayout(*layout), trace)
        time, stop_limit, stop_row, state[PIVOT] = axis.time, axis.size, min(partition[3], axis.size), -1.0
        while is_timed and stop_limit and time[stop_limit - 1] >= axis.end:  # These rows have no weight.
            stop_limit -= 1
        for block in range(partition[2], stop_row, BLOCK_SIZE):
            rows = range(block, min(block + BLOCK_SIZE, stop_row))
            is_uniform = _locate_ranges(window, axis, rows, stop_limit, firsts, stops) and axis.period > 0
            pieces = time, is_timed and not is_uniform, as_floats(get_address(values), offset)
            period = axis.period if is_timed and is_uniform else 1.0
            edges = as_floats(time, block), early, late, time[0] if is_timed else 0.0, axis.end, period
            results = as_floats(get_address(out), offset + block)
            _dispatch_block(function, pieces, (firsts, stops, len(rows)), buffers, edges, results)


@kernel
def reduce_ranges(function: int, pieces: Any, ranges: Any, buffers: Any, out: Any) -> None:
    """Continue a sliding reduction on the (2, n) array `ranges`, with the arrays (state, suffix, prefix).

    The rows of `out` receive the reference, the total or maximum, and the squares.
    """
    indices, run = (ranges[0], ranges[1], ranges.shape[1]), 0
    while run < ranges.shape[1]:
        run_end, suffix_start, prefix_start = _scan_run(function, True, pieces, indices, run, buffers)
        for query in range(run, run_end):
            sums = _read_scans(function, buffers, suffix_start - ranges[0, query], ranges[1, query] - prefix_start)
            out[0, query], (out[1, query], out[2, query]) = buffers[0][REFERENCE], sums
        run = run_end


@kernel
def finish_ranges(function: int, pieces: Any, ranges: Any, sums: Any, queries: Any, out: Any) -> None:
    """Complete the `sums` of `reduce_ranges` for `queries`: indices of ranges, and their edges' times.

    The rows of `out` receive the aggregate, the mean, and the root mean square deviation from the reference.
    """
    cells, starts, ends = queries
    for query in range(len(cells)):
        cell, weight = cells[query], ends[query] - starts[query]
        first, moments = ranges[0, cell], (sums[0, cell], sums[1, cell], sums[2, cell])
        total, squares = _add_edges(pieces, first, ranges[1, cell], starts[query], ends[query], moments)
        out[0, query] = _finish_moments(function, moments[0], total, squares, weight, pieces[2][first])
        out[1, query] = _finish_moments(MEAN, moments[0], total, squares, weight, pieces[2][first])
        out[2, query] = np.sqrt(squares / weight) if weight > 0 else 0.0


@kernel
def mark_truth(margins: Floats, layout: Any, trace_count: int, marks_rises: bool) -> None:
    """Replace each margin with 1 if it is positive and, with `marks_rises`, the previous one is not; else with 0."""
    for trace in range(trace_count):
        offset, axis = get_row_axis(TraceLayout(*layout), trace)
        values, was_true = as_floats(get_address(margins), offset), False
        for index in range(axis.size):
            is_true = values[index] > 0
            values[index], was_true = is_true & ~was_true, is_true & marks_rises
