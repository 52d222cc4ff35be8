"""The network node that computes an expression with aggregates, or its margin."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from stlkit.engine.backends.piecewise.aggregates.breakpoints import merge_breakpoints
from stlkit.engine.backends.piecewise.aggregates.crossings import (
    MAX_PIECES_PER_SEGMENT,
    Segments,
    bisect_segments,
    write_pieces,
)
from stlkit.engine.backends.piecewise.aggregates.inputs import Cells, WindowInput
from stlkit.engine.backends.piecewise.aggregates.program import Enclosure, MarginSettings, Program, Shape
from stlkit.engine.backends.piecewise.aggregates.sliding import Reading, RecordQueue, make_keys
from stlkit.engine.backends.piecewise.aggregates.unknowns import CAUSES, encode_causes
from stlkit.engine.backends.piecewise.queues import RUNNING
from stlkit.engine.context import Functions
from stlkit.engine.native.pointers import Ints
from stlkit.engine.step_function import Instant, StepFunction, concatenate_functions
from stlkit.signals import Floats

_BATCH_SIZE = 4096  # Pieces of the operands. The arrays of one batch stay in the CPU cache.


def _get_earliest(instants: Sequence[Instant]) -> Instant:
    return reduce(lambda first, second: second if second.precedes(first) else first, instants)


def _merge_breakpoints(stop: Instant, first: Floats, second: Floats) -> Floats:
    out = np.empty((3, first.shape[1] + second.shape[1]))
    return out[:, : merge_breakpoints(first, second, tuple(stop), out)].copy()


class AggregateHost:
    """A `HostOperator` that runs `program`. With `settings` the result is a margin, and otherwise a value.

    If it `is_initial`, only the first instant is read. Its value is then computed in bounded memory, and held.
    """

    def __init__(
        self, program: Program, settings: MarginSettings | None, is_initial: bool, functions: Functions | None
    ) -> None:
        self._program, self._settings, self._is_initial, self._functions = program, settings, is_initial, functions
        self._inputs = [create() for create in program.input_factories]
        self._windows = [item for item in self._inputs if isinstance(item, WindowInput)]
        self._pending: RecordQueue | None = None  # The keys and the operands of the cells from `_first_pending` on.
        self._first_pending, self._cursor = 0, Instant(-math.inf)
        self._initial_value: float | None = None
        self.probes = np.empty((3, 0))  # Instants at which the result is exact, besides the rows.

    def advance(self, operands: StepFunction, phase: int) -> StepFunction:
        with np.errstate(all="ignore"):
            if len(operands) and self._initial_value is None:
                self._append_operands(operands)
            return self._advance_outputs(operands.stop, phase) if self._pending else operands.with_values(np.empty(0))

    def _append_operands(self, operands: StepFunction) -> None:
        keys, is_first = operands.keys, self._pending is None
        if self._pending is None:
            self._pending, self._cursor = RecordQueue(3 + len(operands.values)), operands.get_instant(0)
        if count := int(is_first) if self._is_initial else len(operands):
            self._pending.extend(count)[:] = np.concatenate([keys, operands.values])[:, :count]
        cells = Cells(keys, np.append(keys[0, 1:], operands.stop.time), operands.values)
        for window in self._windows:
            is_complete = (
                self._is_initial
                and not is_first
                and self._cursor.precedes(self._get_horizon(operands.get_instant(0), [window]))
            )
            if not is_complete:
                window.append_cells(cells)

    def _get_horizon(self, watermark: Instant, windows: Sequence[WindowInput]) -> Instant:
        assert self._pending is not None
        pending = self._pending.array[:, self._first_pending : self._pending.size]
        return _get_earliest([watermark, *(window.get_horizon(watermark, pending) for window in windows)])

    def _advance_outputs(self, watermark: Instant, phase: int) -> StepFunction:
        horizon = self._get_horizon(watermark, self._windows) if phase == RUNNING else watermark
        for window in self._windows if phase != RUNNING else ():
            window.close(watermark, phase)
        if self._is_initial:
            return self._advance_initial(horizon, watermark)
        parts = [StepFunction.from_keys(np.empty((3, 0)), np.empty(0), self._cursor)]
        while self._cursor.precedes(horizon):
            parts.append(self._evaluate_cells(*self._take_cells(horizon)))
            for window in self._windows:
                window.window.discard_pieces(keeps_first=False)
        return concatenate_functions(parts)

    def _advance_initial(self, horizon: Instant, watermark: Instant) -> StepFunction:
        assert self._pending is not None
        record = self._pending.array[:, :1].copy()
        cells = Cells(record[:3], record[0], record[3:])
        if self._initial_value is None and self._cursor.precedes(horizon):
            self._initial_value = float(self._evaluate_cells(cells, self._cursor.get_successor()).values[0])
        if self._initial_value is not None and self._cursor.precedes(watermark):
            keys, self._cursor = make_keys(self._cursor), watermark
            return StepFunction.from_keys(keys, np.array([self._initial_value]), watermark)
        for window in self._windows if self._initial_value is None else ():
            if window.edges.late == math.inf:
                window.load_cells(cells)
                window.window.discard_pieces(keeps_first=True)
        return StepFunction.from_keys(np.empty((3, 0)), np.empty(0), self._cursor)

    def _take_cells(self, horizon: Instant) -> tuple[Cells, Instant]:
        """Return the next batch of cells before `horizon`, and the instant after them."""
        assert self._pending is not None
        pending, start, first = self._pending, self._cursor, self._first_pending
        if first + _BATCH_SIZE < pending.size:
            horizon = _get_earliest([Instant(*pending.array[:3, first + _BATCH_SIZE].tolist()), horizon])
        last = int(pending.count_instants(slice(3), make_keys(horizon))[0])
        candidates = [pending.array[:3, first + 1 : last].copy(), self.probes]
        for window in self._windows:
            candidates += [] if window.edges.in_steps else window.window.find_breakpoints(start, horizon)
        keys = reduce(partial(_merge_breakpoints, horizon), candidates, make_keys(start))
        operands = pending.array[3:, pending.count_instants(slice(3), keys) - 1]
        self._cursor, self._first_pending = horizon, last - 1 - pending.delete(0, last - 1)
        return Cells(keys, np.append(keys[0, 1:], horizon.time), operands), horizon

    def _evaluate_cells(self, cells: Cells, stop: Instant) -> StepFunction:
        indices, starts = np.arange(len(cells.ends)), cells.keys[0].copy()
        self._causes = [item.load_cells(cells) for item in self._inputs]
        causes = reduce(np.bitwise_or, self._causes, np.zeros(len(indices), np.uint8))
        if self._settings is None:
            values = self._evaluate_points(indices, starts)
            return StepFunction.from_keys(cells.keys, np.where(values == values, values, encode_causes(causes)), stop)
        (tie, substitutes, _, scale), shape = self._settings, self._program.instructions[-1].shape
        first, tolerances = self._evaluate_margins(indices, starts)
        segments = Segments(indices, starts, cells.ends, first, first)
        if shape > Shape.CONSTANT:
            last, last_tolerances = self._evaluate_margins(indices, cells.ends)
            segments, tolerances = segments._replace(last_margins=last), np.maximum(tolerances, last_tolerances)
        if shape > Shape.LINEAR:
            enclose, is_verdict = self._enclose if shape == Shape.GENERAL else None, not math.isnan(substitutes[0])
            segments = bisect_segments(segments, self._evaluate_points, enclose, tolerances, is_verdict)
        # An unknown margin counts for the formula only if each of its causes does.
        is_default = (causes == 0) | (causes & CAUSES[np.equal(substitutes, substitutes[0])].sum() != 0)
        unknowns = np.where(is_default, substitutes[0], -substitutes[0])
        keys, out = (
            np.concatenate([cells.keys, make_keys(stop)], 1),
            np.empty((4, MAX_PIECES_PER_SEGMENT * len(segments.cells))),
        )
        pieces = out[:, : write_pieces(keys, tuple(segments), unknowns, tolerances, tie, out)].copy()
        if not scale:  # Only the sign matters.
            pieces[3] *= math.inf
            pieces = pieces[:, np.append(True, pieces[3, 1:] != pieces[3, :-1])].copy()
        return StepFunction.from_keys(pieces[:3], pieces[3], stop)

    def _read_inputs(self, indices: Ints, times: Floats) -> list[Reading]:
        readings = [item.read_cells(indices, times) for item in self._inputs]
        return [
            reading._replace(value=np.where(causes[indices], math.nan, reading.value)) if np.any(causes) else reading
            for reading, causes in zip(readings, self._causes, strict=True)
        ]

    def _run_program(self, values: Sequence[Floats]) -> Any:
        return self._program.run(values, self._functions)[-1]

    def _evaluate_points(self, indices: Ints, times: Floats) -> Any:
        return self._run_program([reading.value for reading in self._read_inputs(indices, times)])

    def _evaluate_margins(self, indices: Ints, times: Floats) -> tuple[Floats, Floats]:
        """Return the margins and their rounding errors. A margin within its error is a tie, and becomes zero."""
        readings = self._read_inputs(indices, times)
        values, tolerances = [reading.value for reading in readings], np.zeros(len(indices))
        margins = self._run_program(values)
        for index, (value, error, _) in enumerate(readings):
            if np.any(error):
                change = np.abs(self._run_program([*values[:index], value + error, *values[index + 1 :]]) - margins)
                tolerances += np.where(change < math.inf, change, 0.0)
        return np.where(np.abs(margins) <= tolerances, 0.0, margins), tolerances

    def _enclose(self, segments: Segments) -> Enclosure:
        starts, ends = (self._read_inputs(segments.cells, times) for times in (segments.starts, segments.ends))
        return self._program.enclose(starts, ends, self._functions)
