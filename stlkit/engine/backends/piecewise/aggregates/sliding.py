"""The aggregates of a continuous-time host. Each receives its operands' pieces, and is then read cell by cell.

A cell is a range of instants in which no piece starts, enters a window or leaves one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stlkit.engine.backends.piecewise.aggregates import breakpoints
from stlkit.engine.backends.piecewise.aggregates.unknowns import (
    AFTER_END,
    CAUSES,
    END,
    START,
    Fill,
    fill_unknowns,
    get_causes,
)
from stlkit.engine.backends.piecewise.queues import BEFORE_START, PAUSED
from stlkit.engine.native import aggregate_kernels as kernels
from stlkit.engine.native.edge_kernels import RELATIVE_TOLERANCE
from stlkit.engine.native.pointers import Ints
from stlkit.engine.reductions import Reduction
from stlkit.engine.step_function import Instant
from stlkit.signals import Floats

# The fields of a piece: its instant, where that enters and leaves the window, its value, and for each cause the number
# of unknown pieces before it.
_KEY, _ENTRY, _EXIT, _VALUE, _UNKNOWN_COUNTS = slice(0, 3), slice(3, 6), slice(6, 9), 9, slice(10, 13)
_MAX_TIME = 1e150  # Replaces the infinite end of a window, where the log may continue.
SUM_ROUNDING, TIME_ROUNDING = 2.0**-47, 2.0**-49


class Reading(NamedTuple):
    """An aggregate at some instants: its `value`, a bound on its rounding `error`, and for `std` the `mean`."""

    value: Floats
    error: Floats | float = 0.0
    mean: Floats | float = 0.0


class RecordQueue:
    """Records with float fields, in the first `size` columns of `array`."""

    def __init__(self, field_count: int) -> None:
        self.array, self.size = np.zeros((field_count, 16)), 0

    def __getstate__(self) -> dict[str, Any]:
        return {"array": self.array[:, : self.size + 1].copy(), "size": self.size}

    def extend(self, count: int) -> Floats:
        """Append `count` records, and return a view of them."""
        if (size := self.size + count) >= self.array.shape[1]:
            old, self.array = self.array, np.zeros((len(self.array), 2 * size))
            self.array[:, : self.size + 1] = old[:, : self.size + 1]
        self.size = size
        return self.array[:, size - count : size]

    def delete(self, start: int, stop: int) -> int:
        """Delete the records `start:stop` if they outnumber the later ones, and return how many were deleted."""
        if (count := stop - start) <= self.size - stop:
            return 0
        self.array[:, start : self.size + 1 - count] = self.array[:, stop : self.size + 1]
        self.size -= count
        return count

    def count_instants(self, fields: slice, keys: Floats) -> Ints:
        """Return for each of the sorted `keys` how many records have an instant in `fields` that is not later."""
        breakpoints.count_instants(self.array[fields], self.size, keys, counts := np.empty(keys.shape[1], np.int64))
        return counts


def make_keys(*instants: Instant) -> Floats:
    return np.array(instants, np.float64).T.copy()


class SlidingWindow:
    """A `Reduction` of the pieces that it is given. In steps, their times are row indices.

    Unknown pieces take the values of `fill`, and so does what lies outside the log if a bounded window reaches it. If
    `fill` is None, windows are cut instead. The first record stands for all before the log, and the last for all after.
    """

    def __init__(self, reduction: Reduction, fill: Fill | None) -> None:
        self.function, self.window, self.is_timed = reduction
        self._fill, self._pieces = fill, RecordQueue(_UNKNOWN_COUNTS.stop)
        self._state, self._suffix = np.full(kernels.STATE_SIZE, -1.0), np.empty(0)
        self._start_time, self._end_time = math.inf, math.inf
        self._has_start, self._has_end = fill is not None and -math.inf < self.window.early < 0, False
        self._append_records(make_keys(Instant(-math.inf)), np.array([BEFORE_START]))
        self._pieces.array[[_ENTRY.start, _EXIT.start], 0] = -math.inf

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the loaded cells, and the unused part of the suffix scan."""
        state = {name: value for name, value in vars(self).items() if name not in ("_ranges", "_sums", "_rows")}
        return state | {"_suffix": self._suffix[: 2 * self._pieces.size + 2]}

    def _append_records(self, keys: Floats, values: Floats) -> None:
        pieces, causes = self._pieces, get_causes(values)
        records, shifted = pieces.extend(len(values)), np.empty((6, len(values)))
        breakpoints.shift_instants(np.ascontiguousarray(keys), self.window[:4], shifted)
        records[_KEY], records[_ENTRY.start : _EXIT.stop] = keys, shifted
        records[_VALUE] = values if self._fill is None else fill_unknowns(values, self._fill)
        counts = pieces.array[_UNKNOWN_COUNTS, pieces.size - len(values) : pieces.size + 1]
        counts[:, 1:] = counts[:, :1]
        if causes.any():
            counts[:, 1:] += np.cumsum(causes == CAUSES[:, None], 1)

    def append_pieces(self, keys: Floats, values: Floats) -> None:
        if len(values):
            self._start_time = min(self._start_time, keys[0, 0])
            self._append_records(keys, values)

    def close(self, stop: Instant, phase: int) -> None:
        """End the pieces at `stop`."""
        late, self._end_time = self.window.late, stop.time
        self._has_end = self._fill is not None and late > 0 and (late < math.inf or phase == PAUSED)
        self._append_records(make_keys(stop), np.array([AFTER_END]))

    def get_horizon(self, watermark: Instant) -> Instant:
        """Return the first instant whose window reaches `watermark`."""
        breakpoints.shift_instants(make_keys(watermark), self.window[:4], shifted := np.empty((6, 1)))
        return Instant(*shifted[:3, 0].tolist())

    def find_breakpoints(self, start: Instant, stop: Instant) -> list[Floats]:
        """Return the instants after `start` and up to `stop` at which pieces enter the window, and leave it."""
        pieces, keys = self._pieces, make_keys(start, stop)
        return [pieces.array[fields, slice(*pieces.count_instants(fields, keys))].copy() for fields in (_ENTRY, _EXIT)]

    def load_cells(self, keys: Floats) -> Any:
        """Advance to the cells that start at `keys`. Return the causes that make each one unknown, as bits."""
        pieces, (early, late, *_, in_steps, _) = self._pieces, self.window
        if in_steps:
            time = pieces.array[0, : pieces.size]
            firsts, stops = time.searchsorted(keys[0] + early, "right") - 1, time.searchsorted(keys[0] + late, "right")
            self._rows = keys[0]
        else:
            firsts, stops = pieces.count_instants(_EXIT, keys) - 1, pieces.count_instants(_ENTRY, keys)
        stop_limit = pieces.size - (self._end_time < math.inf and not self._has_end)
        firsts, stops = np.maximum(firsts, not self._has_start), np.minimum(stops, stop_limit)
        if self.is_timed and not self._has_end:  # Pieces at the very end have no weight.
            stops = np.minimum(stops, pieces.array[0, : pieces.size].searchsorted(self._end_time))
        self._is_empty, firsts = stops <= firsts, np.minimum(firsts, stop_limit - 1)
        self._ranges = np.array([firsts, stops := np.maximum(stops, firsts + 1)])
        if len(self._suffix) < 2 * pieces.size + 2:
            self._suffix = np.concatenate([self._suffix, np.empty(4 * pieces.size + 2 - len(self._suffix))])
        self._sums = np.empty((3, len(firsts)))
        if self._start_time == math.inf:
            return np.full(len(firsts), START)
        buffers = self._state, self._suffix, np.empty(len(self._suffix))
        kernels.reduce_ranges(self.function, self._get_kernel_pieces(), self._ranges, buffers, self._sums)
        if self._fill is None:
            return 0
        tolerance = keys[2] + TIME_ROUNDING * np.abs(keys[0]) + RELATIVE_TOLERANCE * min(abs(early), abs(late))
        is_before = self._is_empty & (keys[0] + min(late, _MAX_TIME) + tolerance < self._start_time)
        causes = START * is_before | END * (self._is_empty & (keys[0] + early + in_steps - tolerance > self._end_time))
        counts = pieces.array[_UNKNOWN_COUNTS]
        for cause, value, row in zip(CAUSES, self._fill, counts, strict=True):
            if math.isnan(value) and row[pieces.size]:
                causes |= cause * (row[stops] > row[firsts])
        return causes

    def _get_kernel_pieces(self) -> tuple[Floats, bool, Floats]:
        is_weighted = self.is_timed or (self.window.in_steps and self.function != kernels.MAXIMUM)
        return self._pieces.array[0], is_weighted, self._pieces.array[_VALUE]

    def read_cells(self, cells: Ints, times: Floats) -> Reading:
        """Return the aggregate at `times`, each of which lies in, or at an end of, the loaded cell in `cells`."""
        if self.function == kernels.MAXIMUM:
            return Reading(self._sums[1, cells])
        early, late, *_, in_steps, _ = self.window
        if self.is_timed or in_steps:
            now, lowest = self._rows[cells] if in_steps else times, -_MAX_TIME if self._has_start else self._start_time
            highest = _MAX_TIME if self._has_end else min(self._end_time, _MAX_TIME)
            starts, ends = (np.minimum(np.maximum(now + edge, lowest), highest) for edge in (early, late + in_steps))
        else:
            starts = self._ranges[0, cells].astype(float)
            ends = np.where(self._is_empty[cells], starts, self._ranges[1, cells])
        operands = self.function, self._get_kernel_pieces(), self._ranges, self._sums
        kernels.finish_ranges(*operands, (cells, starts, ends), out := np.empty((3, len(cells))))
        value, mean, spread = out
        if not self.is_timed:
            return Reading(value, SUM_ROUNDING * (np.abs(value) + spread) * in_steps, mean)
        time_error = TIME_ROUNDING * np.abs(times)
        if self.function == kernels.INTEGRAL:
            return Reading(value, RELATIVE_TOLERANCE * np.abs(value) + spread * time_error)
        weight_error = RELATIVE_TOLERANCE + time_error / np.maximum(ends - starts, 1e3 * time_error + 1e-300)
        return Reading(value, SUM_ROUNDING * np.abs(value) + spread * weight_error, mean)

    def discard_pieces(self, keeps_first: bool) -> None:
        """Free the pieces that no later cell reads. With `keeps_first`, no later window starts after the last one."""
        state, first = self._state, int(self._ranges[0, -1])
        if keeps_first or self.window.early == -math.inf:
            state[kernels.FILLED] -= self._pieces.delete(
                max(first + 2, int(state[kernels.PIVOT])), int(state[kernels.FILLED]) - 1
            )
        else:
            state[[kernels.PIVOT, kernels.FILLED]] -= self._pieces.delete(1, first)
