"""The inputs of a host's expression: its aggregates, and its subexpressions without any."""

import math
from typing import Any, NamedTuple

import numpy as np

from stlkit.engine.backends.piecewise.aggregates.sliding import TIME_ROUNDING, Reading, SlidingWindow
from stlkit.engine.backends.piecewise.aggregates.unknowns import (
    AFTER_END,
    MISSING,
    START,
    Fill,
    fill_unknowns,
    get_bits,
    get_causes,
)
from stlkit.engine.backends.piecewise.queues import BEFORE_START
from stlkit.engine.native.edge_kernels import RELATIVE_TOLERANCE
from stlkit.engine.native.pointers import Ints
from stlkit.engine.reductions import Reduction
from stlkit.engine.step_function import Instant
from stlkit.signals import Floats

CLOCK_OPERAND = 0  # Its value is the index of the current row.


class Cells(NamedTuple):
    """Consecutive ranges of instants: their (3, n) `keys`, the times of their `ends`, and a row for each operand."""

    keys: Floats
    ends: Floats
    operands: Floats


class Source(NamedTuple):
    """The operands that hold an expression's `value`, or a formula's bounds.

    For a formula, `value` is the lower bound. The masks are positive where only that end of the log makes it unknown.
    """

    value: int
    is_formula: bool = False
    upper: int | None = None
    start_mask: int | None = None
    end_mask: int | None = None

    def decode(self, operands: Floats) -> Floats:
        """Return the values, which for a formula are 0 and 1, with a NaN that encodes the cause of each unknown."""
        values: Floats = operands[self.value]
        if not self.is_formula:
            return values
        truth = np.where(values == values, values > 0, math.nan)
        if self.upper is not None and (is_unknown := (values < 0) & (operands[self.upper] > 0)).any():
            truth[is_unknown] = math.nan
            for mask, marker in ((self.end_mask, AFTER_END), (self.start_mask, BEFORE_START)):
                if mask is not None:
                    truth[is_unknown & (operands[mask] > 0)] = marker
        return truth


def _shift_values(values: Floats, first: float) -> Floats:
    return np.concatenate([[first], values])[:-1]


def _complement_fill(fill: Fill) -> Fill:
    return 1 - fill[0], 1 - fill[1], 1 - fill[2]


class StepInput:
    """A value that is constant in each cell."""

    def __init__(self, source: Source) -> None:
        self._source, self._values = source, np.empty(0)

    def load_cells(self, cells: Cells) -> Any:
        """Advance to `cells`. Return the causes that make each one unknown."""
        self._values = self._source.decode(cells.operands)
        return get_causes(self._values)

    def read_cells(self, indices: Ints, times: Floats) -> Reading:
        return Reading(self._values[indices])


def _hold_latest(holds: Floats, values: Floats, initial: float) -> Floats:
    """Return `values` at the latest cell in which `holds` is 1, or NaN if it was unknown more recently."""
    latest = np.maximum.accumulate(np.where(holds != 0, np.arange(1, len(holds) + 1), 0))
    return np.concatenate([[initial], np.where(holds == 1, values, math.nan)])[latest]


class ValueAtInput(StepInput):
    """`value_at`. Before the condition first holds, it is unknown or, if it `cuts_start`, the first value."""

    def __init__(self, source: Source, condition: Source, cuts_start: bool) -> None:
        super().__init__(source)
        self._condition, self._cuts_start = condition, cuts_start

    def load_cells(self, cells: Cells) -> Any:
        values = self._source.decode(cells.operands)
        initial = self._values[-1] if len(self._values) else values[0] if self._cuts_start else math.nan
        self._values = _hold_latest(self._condition.decode(cells.operands), values, initial)
        return MISSING * np.isnan(self._values)  # It would stay unknown for any length of time, so it is no warm-up.


class TimeSinceInput(StepInput):
    """`time_since`. `fill` is as for `duration`: 1 raises the result, by taking an unknown condition as false."""

    def __init__(self, source: Source, fill: Fill | None, is_discrete: bool) -> None:
        super().__init__(source)
        self._fill, self._is_discrete = fill, is_discrete

    def load_cells(self, cells: Cells) -> Any:
        holds, self._starts = self._source.decode(cells.operands), cells.keys[0]
        initial, before_start = cells.keys[0, 0], 0.0 if self._fill is None else self._fill[1]
        if len(self._values) or before_start:
            initial = self._values[-1] if len(self._values) else -math.inf * before_start
        holds = holds if self._fill is None else fill_unknowns(holds, _complement_fill(self._fill))
        self._values = _hold_latest(holds, self._starts if self._is_discrete else cells.ends, initial)
        return MISSING * np.isnan(self._values)

    def read_cells(self, indices: Ints, times: Floats) -> Reading:
        elapsed = np.maximum((self._starts[indices] if self._is_discrete else times) - self._values[indices], 0.0)
        return Reading(elapsed, 0.0 if self._is_discrete else RELATIVE_TOLERANCE * elapsed + TIME_ROUNDING * abs(times))


class WindowInput:
    """An aggregate over a window. If that is unbounded, it starts after the warm-up of its operand."""

    def __init__(self, source: Source, reduction: Reduction, fill: Fill | None) -> None:
        self.edges, self.window = reduction.window, SlidingWindow(reduction, fill)
        self._source, self._last_row, self._last_piece = source, -1.0, np.empty(0)
        self._is_warming_up = fill is not None and math.isinf(self.edges.late - self.edges.early)

    def append_cells(self, cells: Cells) -> None:
        """Take the next values of the operands."""
        keys, ends, rows = cells.keys, cells.ends, cells.operands[CLOCK_OPERAND]
        values, is_row = self._source.decode(cells.operands), rows != _shift_values(rows, self._last_row)
        self._last_row, is_kept = rows[-1], is_row if self.edges.in_steps else np.ones(len(rows), bool)
        if self.edges.in_steps:
            keys = np.array([rows, zeros := np.zeros(len(rows)), zeros])
        if self._is_warming_up:
            is_kept = is_kept & np.logical_or.accumulate(is_kept & (get_causes(values) != START))
            self._is_warming_up = not is_kept.any()
        if not is_kept.all():
            keys, ends, values, is_row = keys[:, is_kept], ends[is_kept], values[is_kept], is_row[is_kept]
        if len(values):
            self._append_pieces(keys, ends, values, is_row)

    def _append_pieces(self, keys: Floats, ends: Floats, values: Floats, is_row: Any) -> None:
        self._append_changes(keys, values, False)

    def _append_changes(self, keys: Floats, values: Floats, is_distinct: Any) -> None:
        """Append the pieces that change the value, and those that are `is_distinct` from an equal predecessor."""
        is_new = (
            np.concatenate(
                [
                    get_bits(values[:1]) != get_bits(self._last_piece) if len(self._last_piece) else [True],
                    get_bits(values[1:]) != get_bits(values[:-1]),
                ]
            )
            | is_distinct
        )
        self._last_piece = values[-1:].copy()
        self.window.append_pieces(*((keys, values) if is_new.all() else (keys[:, is_new], values[is_new])))

    def close(self, stop: Instant, phase: int) -> None:
        self.window.close(Instant(self._last_row + 1) if self.edges.in_steps else stop, phase)

    def get_horizon(self, watermark: Instant, pending: Floats) -> Instant:
        """Return the first instant that is not final. `pending` has the keys and the row indices of the open cells."""
        if not self.edges.in_steps:
            return self.window.get_horizon(watermark)
        index = int(pending[3 + CLOCK_OPERAND].searchsorted(self._last_row - self.edges.late, "right"))
        return Instant(*pending[:3, index].tolist()) if index < pending.shape[1] else watermark

    def load_cells(self, cells: Cells) -> Any:
        rows = cells.operands[CLOCK_OPERAND]
        return self.window.load_cells(np.array([rows, rows * 0, rows * 0]) if self.edges.in_steps else cells.keys)

    def read_cells(self, indices: Ints, times: Floats) -> Reading:
        return self.window.read_cells(indices, times)


class CountInput(WindowInput):
    """`count`, as the sum of one piece for each event. If the operand `is_event`, each row at which it holds is one."""

    def __init__(self, source: Source, reduction: Reduction, fill: Fill | None, is_event: bool) -> None:
        self._fill, self._is_event = fill, is_event
        if fill and not reduction.window.in_steps:  # Any number of events fit in a length of time.
            fill = fill[0] and fill[0] * math.inf, fill[1] and fill[1] * math.inf, fill[2] and fill[2] * math.inf
        super().__init__(source, reduction, fill)
        # Unless the window looks back a bounded time, a formula that holds at the start counts as becoming true there.
        self._last_value = BEFORE_START if fill and -math.inf < self.edges.early < 0 else 0.0

    def _append_pieces(self, keys: Floats, ends: Floats, values: Floats, is_row: Any) -> None:
        previous, is_known, self._last_value = _shift_values(values, self._last_value), values == values, values[-1]
        if self._is_event:
            previous = np.where(is_row | (previous != 1), 0.0, 1.0)
        if self._fill:
            values, previous = fill_unknowns(values, self._fill), fill_unknowns(previous, _complement_fill(self._fill))
        events = np.where(values != 1, values, np.where(previous == previous, 1 - previous, previous))
        if self.edges.in_steps:
            return self._append_changes(keys, events, False)
        events[~is_known & (events == 1) & (ends > keys[0])] = math.inf
        # An event lasts one instant, so a piece without events follows it.
        is_instant = is_known & (events != 0)
        positions = np.flatnonzero(is_instant)
        successors = keys[:, positions] + np.array([[0.0], [1.0], [0.0]])
        keys, events = np.insert(keys, positions + 1, successors, 1), np.insert(events, positions + 1, 0.0)
        return self._append_changes(keys, events, events != 0)


type Input = StepInput | WindowInput
