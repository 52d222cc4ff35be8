"""Evaluates arrays in continuous time: with the discrete kernels where they are exact, and elsewhere in pieces."""

import math
from collections.abc import Iterator

import numpy as np

from stlkit.engine.backends.array.executor import execute_arrays
from stlkit.engine.backends.piecewise import queues
from stlkit.engine.backends.piecewise.executor import PiecewiseEvaluator, find_first_row_read, find_last_row_read
from stlkit.engine.compiled import CompiledFormula
from stlkit.engine.context import EvaluationContext
from stlkit.engine.expressions import LeafEvaluator, raise_nan_error
from stlkit.engine.ir import REJECT_UNKNOWNS, UnknownPolicy
from stlkit.engine.native.instants import RANK_AFTER
from stlkit.engine.native.sign_runs import find_sign_runs
from stlkit.engine.step_function import (
    Instant,
    StepFunction,
    TimeRange,
    concatenate_functions,
    count_rows_before,
    find_held_row,
    get_row_instant,
)
from stlkit.signals import Floats

_INITIAL_RUN_COUNT = 1024
_NO_VALUES = np.empty(0)
_CHUNK_SIZE = 1 << 16  # Rows. This bounds the memory of computed columns.


def evaluate_rows(
    compiled: CompiledFormula, context: EvaluationContext, rows: range | None, policy: UnknownPolicy
) -> Floats:
    """Return the formula's values as a flat array, at `rows` (None: all), which every trace must have."""
    if not (inexact_count := compiled.get_exactness(context, policy).at_rows):
        return execute_arrays(compiled.get_program(context), context, rows, policy)
    lengths = context.get_lengths()
    counts = lengths if rows is None else np.full(len(lengths), len(rows))
    starts = np.zeros(len(lengths), int) if rows is None else np.full(len(lengths), rows.start)
    firsts, offsets = np.maximum(starts, lengths - inexact_count).astype(int), np.cumsum(counts) - counts - starts
    out = (
        execute_arrays(compiled.get_program(context), context, rows, policy)
        if (firsts > starts).any()
        else np.empty(counts.sum())
    )
    for trace in np.flatnonzero(firsts < starts + counts).tolist():
        first, stop, offset = int(firsts[trace]), int(starts[trace] + counts[trace]), int(offsets[trace])
        for _, row, values in _run_pieces(compiled, context.get_trace(trace), range(first, stop), policy, True):
            values = values[max(first - row, 0) : max(stop - row, 0)]
            out[offset + max(first, row) :][: len(values)] = values
            if policy is REJECT_UNKNOWNS and len(values) and math.isnan(values.max()):
                raise_nan_error(compiled.plan, LeafEvaluator(context))
    return out


def evaluate_range(
    compiled: CompiledFormula,
    context: EvaluationContext,
    time_range: TimeRange,
    policy: UnknownPolicy,
    summarizes: bool = False,
) -> StepFunction:
    """Return the formula's values on `time_range`, which must lie within the only trace of `context`.

    If it `summarizes`, consecutive pieces of equal sign may be replaced by their minimum.
    """
    time, (start, stop, is_discrete) = context.get_times(), time_range
    if not time_range:
        return StepFunction(time[:0], np.empty(0), stop)
    first = find_held_row(time, start)
    row_stop = count_rows_before(time, stop)
    if is_discrete or (row_stop == first + 1 and stop == get_row_instant(time, first).get_successor()):
        values = evaluate_rows(compiled, context, range(first, row_stop), policy)
        return _to_function(time, first, values, _NO_VALUES, time_range, summarizes)
    exactness = compiled.get_exactness(context, policy)
    is_paired = summarizes and exactness.paired < exactness.held
    split = int(max(min(len(time) - (exactness.paired if is_paired else exactness.held), row_stop), first))
    parts = []
    if split > first:
        rows, middle = range(first, split), stop if split == row_stop else get_row_instant(time, split)
        values = execute_arrays(compiled.get_program(context), context, rows, policy)
        between = (
            execute_arrays(compiled.between_rows.get_program(context), context, rows, policy)
            if is_paired
            else _NO_VALUES
        )
        parts.append(_to_function(time, first, values, between, TimeRange(start, middle), summarizes))
        start = middle
    if split == row_stop:
        return parts[0]
    for evaluator, _, _ in _run_pieces(compiled, context, range(split, row_stop), policy, False, start):
        pieces = evaluator.read_pieces(evaluator.network.roots[0], TimeRange(start, stop))
        parts.append(pieces.summarize_signs() if summarizes else pieces)
    return concatenate_functions(parts)


def _to_function(
    time: Floats, first: int, values: Floats, between: Floats, time_range: TimeRange, summarizes: bool
) -> StepFunction:
    """`values` are those of the rows from `first` on, and `between`, unless empty, those after each row."""
    start, stop, _ = time_range
    is_inside_row = bool(start.time > time.item(first) + start.tolerance or start.is_after_time)
    if not summarizes:
        function = StepFunction(time[first : first + len(values)], values, stop, get_row_instant(time, first).rank)
        return function.clip(time_range) if is_inside_row else function
    start_cell, stop_cell = int(is_inside_row and len(between) > 0), 2 * len(values)
    if len(between) and not Instant(time.item(first + len(values) - 1), RANK_AFTER).precedes(stop):
        stop_cell -= 1
    runs = np.empty((4, _INITIAL_RUN_COUNT))
    while (count := find_sign_runs(values, between, time, first, start_cell, stop_cell, runs)) > runs.shape[1]:
        runs = np.empty((4, count))
    runs[0, 0], runs[1, 0], runs[2, 0] = start
    return StepFunction.from_keys(runs[:3, :count], runs[3, :count], stop)


def _run_pieces(
    compiled: CompiledFormula,
    context: EvaluationContext,
    rows: range,
    policy: UnknownPolicy,
    samples_output: bool,
    probe: Instant | None = None,
) -> Iterator[tuple[PiecewiseEvaluator, int, Floats]]:
    """Feed the rows that the values at `rows` read. Yield the first output row and the values of each chunk."""
    reads_first_instant = samples_output and rows.stop == 1 and bool(compiled.plan.aggregated_leaves)
    network, time = compiled.get_network(context, policy, samples_output, reads_first_instant), context.get_times()
    reaches = network.reaches[::-1]
    row = first = find_first_row_read(reaches, time, rows.start, bool(context.sample_masks)) if rows.start else 0
    stop = find_last_row_read(reaches, time, rows.stop - 1)
    evaluator = PiecewiseEvaluator(network, context.functions, stop - first)
    if probe:
        evaluator.set_probe(probe)
    for start in range(first, stop, _CHUNK_SIZE):
        chunk = context.slice_rows(start, chunk_stop := min(start + _CHUNK_SIZE, stop))
        is_last = chunk_stop == len(time)
        end = context.end if is_last and context.end > time[-1] else -math.inf
        values = evaluator.feed(chunk, end, queues.CLOSED if is_last else queues.RUNNING)
        yield evaluator, row, values
        row += len(values)
