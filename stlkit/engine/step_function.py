"""Piecewise-constant functions of continuous time, which is how the engine returns a formula's values."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from stlkit.engine.native.instants import RANK_AFTER, merge_instants, precedes, shift_instant
from stlkit.signals import Floats

_precedes, _shift_instant = precedes.py_func, shift_instant.py_func  # type: ignore[attr-defined]


class Instant(NamedTuple):
    """A point of continuous time; `native.instants` defines the fields."""

    time: float
    rank: float = 0.0
    tolerance: float = 0.0

    def precedes(self, other: Instant) -> bool:
        return _precedes(self, other)  # type: ignore[no-any-return]

    @property
    def is_after_time(self) -> bool:
        """Whether this is the instant just after `time`."""
        return self.rank >= RANK_AFTER

    def shift(self, offset: float, rank: float) -> Instant:
        return Instant(*_shift_instant(self, offset, rank))

    def round_time(self) -> float:
        """Return `time` without the rounding error of its shifts."""
        return round(self.time, 1 - math.ceil(math.log10(self.tolerance))) if self.tolerance else self.time

    def get_successor(self) -> Instant:
        """Return the exclusive end of a range that contains only this instant."""
        return Instant(self.time, self.rank + 1, self.tolerance)


class TimeRange(NamedTuple):
    """The instants from `start` up to, but excluding, `stop`. It is false if it is empty.

    If it `is_discrete`, it starts at a row, and a formula is read only at rows, as for a window in steps.
    """

    start: Instant
    stop: Instant
    is_discrete: bool = False

    def __bool__(self) -> bool:
        return bool(_precedes(self.start, self.stop))

    @classmethod
    def from_instant(cls, instant: Instant) -> Self:
        return cls(instant, instant.get_successor())

    def intersect(self, other: TimeRange) -> TimeRange:
        start = other.start if self.start.precedes(other.start) else self.start
        return TimeRange(start, other.stop if other.stop.precedes(self.stop) else self.stop, self.is_discrete)


def count_rows_before(time: Floats, instant: Instant) -> int:
    """Return how many of the rows with the sorted timestamps `time` precede `instant`."""
    return _count_rows(time, instant.time, instant.rank, instant.tolerance)


def find_held_row(time: Floats, instant: Instant) -> int:
    """Return the index of the last of those rows that is not after `instant`."""
    return _count_rows(time, instant.time, instant.rank + 1, instant.tolerance) - 1


def _count_rows(time: Floats, timestamp: float, rank: float, tolerance: float) -> int:
    if rank >= RANK_AFTER:
        return int(time.searchsorted(timestamp + tolerance, "right"))
    row = int(time.searchsorted(timestamp - tolerance)) if timestamp > time.item(0) else 0
    stop = min(row + rank, len(time))
    while row < stop and time.item(row) <= timestamp + tolerance:
        row += 1
    return row


def get_row_instant(time: Floats, row: int) -> Instant:
    value = time.item(row)
    return Instant(value, float(row - time.searchsorted(value)) if row and time.item(row - 1) == value else 0.0)


class StepFunction:
    """`values[..., i]` holds from instant `i` until the next one, and the last value until `stop`.

    `keys` is the (3, n) array of instants. Where they are consecutive rows of a log, it is built only on demand.
    """

    def __init__(self, time: Floats, values: NDArray[Any], stop: Instant, first_rank: float = 0.0) -> None:
        self.time, self.values, self.stop, self._first_rank = time, values, stop, first_rank

    @classmethod
    def from_keys(cls, keys: Floats, values: NDArray[Any], stop: Instant) -> Self:
        function = cls(keys[0], values, stop)
        function.keys = keys
        return function

    @classmethod
    def from_constant(cls, value: object, time_range: TimeRange) -> Self:
        return cls.from_keys(np.array(time_range.start)[:, None], np.array([value]), time_range.stop)

    def __len__(self) -> int:
        return len(self.time)

    @property
    def _is_on_rows(self) -> bool:
        return "keys" not in vars(self)

    @cached_property
    def keys(self) -> Floats:
        keys = np.zeros((3, len(self)))
        keys[0] = self.time
        if self._first_rank or (self.time[1:] == self.time[:-1]).any():
            keys[1] = np.arange(len(self)) - self.time.searchsorted(self.time)
            keys[1, self.time == self.time[0]] += self._first_rank
        return keys

    def get_instant(self, index: int) -> Instant:
        """Return the start of piece `index`, or `stop` for the index after the last."""
        if index == len(self):
            return self.stop
        if not self._is_on_rows:
            return Instant(*self.keys[:, index].tolist())
        time, rank, _ = get_row_instant(self.time, index)
        return Instant(time, rank + self._first_rank if time == self.time[0] else rank)

    def get_range(self, first: int, last: int) -> TimeRange:
        """Return the range that the pieces `first` to `last` cover."""
        return TimeRange(self.get_instant(first), self.get_instant(last + 1))

    def get_boundary_times(self, indices: NDArray[np.intp]) -> Floats:
        """Return the times of `get_instant` for the sorted `indices`, without the rounding error of shifted times."""
        keys = self.keys.take(indices, axis=1, mode="clip")
        if len(indices) and indices[-1] == len(self):
            keys[:, -1] = self.stop
        times, _, tolerances = keys
        if (is_shifted := tolerances > 0).any():
            scales = 10 ** -np.ceil(np.log10(tolerances[is_shifted]) - 1)
            times[is_shifted] = np.rint(times[is_shifted] * scales) / scales
        return cast(Floats, times)

    def count_pieces_before(self, instant: Instant) -> int:
        low = int(self.time.searchsorted(instant.time - instant.tolerance))
        while low and not self.get_instant(low - 1).precedes(instant):  # A piece has a tolerance too.
            low -= 1
        while low < len(self) and self.get_instant(low).precedes(instant):
            low += 1
        return low

    def clip(self, time_range: TimeRange) -> StepFunction:
        """Return the restriction to `time_range`."""
        if time_range.stop == self.stop and time_range.start == self.get_instant(0):
            return self
        start, stop, _ = time_range = time_range.intersect(TimeRange(self.get_instant(0), self.stop))
        first = max(self.count_pieces_before(start.get_successor()) - 1, 0)
        part = slice(first, self.count_pieces_before(stop) if time_range else first)
        if self._is_on_rows and self.get_instant(first) == start:
            return StepFunction(self.time[part], self.values[..., part], stop, start.rank)
        keys = (
            StepFunction(self.time[part], self.values, stop, self.get_instant(first).rank).keys
            if self._is_on_rows
            else self.keys[:, part]
        )
        if time_range and self.get_instant(first).precedes(start):
            keys = keys.copy()
            keys[:, 0] = start
        return StepFunction.from_keys(keys, self.values[..., part], stop)

    def summarize_signs(self) -> StepFunction:
        """Replace each run of pieces of equal sign by its minimum."""
        if len(self) < 2:
            return self
        is_negative = self.values < 0
        firsts = np.flatnonzero(np.concatenate([[True], is_negative[1:] != is_negative[:-1]]))
        return StepFunction.from_keys(self.keys[:, firsts], np.minimum.reduceat(self.values, firsts), self.stop)

    def with_values(self, values: NDArray[Any]) -> StepFunction:
        function = object.__new__(StepFunction)
        vars(function).update(vars(self), values=values)
        return function


def concatenate_functions(functions: Sequence[StepFunction]) -> StepFunction:
    """Join functions on consecutive ranges."""
    if len(parts := [function for function in functions if len(function)] or functions[-1:]) == 1:
        return parts[0]
    keys, values = [part.keys for part in parts], [part.values for part in parts]
    return StepFunction.from_keys(np.concatenate(keys, 1), np.concatenate(values, -1), parts[-1].stop)


def align_functions(*functions: StepFunction) -> tuple[StepFunction, list[NDArray[Any]]]:
    """Return a function whose instants are the union of those of `functions`, and each one's values at them.

    All must cover the same range.
    """
    union, *others = functions
    values = [union.values]
    for other in others:
        if other.time is union.time or (union._is_on_rows and other._is_on_rows and len(union) == len(other)):
            values.append(other.values)
            continue
        keys, indices = np.empty((3, size := len(union) + len(other))), np.empty((2, size), np.int64)
        count = merge_instants(np.ascontiguousarray(union.keys), np.ascontiguousarray(other.keys), keys, indices)
        old_indices, new_indices = indices[:, :count]
        values = [*(column[old_indices] for column in values), other.values[new_indices]]
        union = StepFunction.from_keys(keys[:, :count], values[0], union.stop)
    return union, values


def combine_functions(operation: Callable[..., NDArray[Any]], *functions: StepFunction) -> StepFunction:
    """Apply `operation` pointwise to functions on the same range."""
    union, values = align_functions(*functions)
    return union.with_values(operation(*values))
