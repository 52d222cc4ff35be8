"""Files that are trees of arrays, in which a signal's time is another array: MAT, HDF5 and TDMS."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import (
    Channel,
    Clock,
    DataError,
    LogFile,
    ReadOptions,
    Recording,
    Samples,
    TimeAxis,
    decode_time_arrays,
    format_option,
    is_short_time_name,
    is_time_name,
    may_be_time_name,
)

_MAX_COLUMN_COUNT = 1000


@dataclass(frozen=True, eq=False)
class StoredArray:
    """An array that `load()` reads. `axis()` is its own time axis."""

    path: tuple[str, ...]
    shape: tuple[int, ...]
    load: Callable[[], NDArray[Any]]
    unit: str = ""
    value_table: Mapping[float, str] | None = None
    is_datetime: bool = False
    axis: Callable[[], TimeAxis] | None = None

    @property
    def name(self) -> str:
        return ".".join(self.path)


class ArrayRecording(Recording):
    """A channel's key is a vector: an array, or a column of one. Its time is in its own group or the nearest parent."""

    def __init__(self, description: str, file: LogFile, options: ReadOptions) -> None:
        super().__init__(description)
        self._file_name, self._options = file.name, options
        self._time_names = [options.time] if isinstance(options.time, str) else list(options.time or ())
        self._time_arrays: dict[tuple[tuple[str, ...], int], list[StoredArray]] = defaultdict(list)
        self._axes: dict[Any, TimeAxis | None] = {}
        self._shifted_times: dict[int, NDArray[Any]] = {}
        self._has_clock = self._has_time = False

    def add_arrays(self, arrays: Iterable[StoredArray]) -> None:
        """List `arrays` as channels. Scalars are omitted, and a matrix has a channel for each column."""
        arrays = [array for array in arrays if math.prod(array.shape) > 1]
        time_lengths = {max(array.shape) for array in arrays if self._is_time_candidate(array)}
        vectors = [vector for array in arrays for vector in _split_columns(array, time_lengths)]
        for vector in vectors:
            is_candidate = self._is_time_candidate(vector)
            if is_candidate:
                self._time_arrays[vector.path[:-1], vector.shape[0]].append(vector)
            if not (is_candidate and (self._time_names or is_time_array(vector))):
                self.channels.append(Channel(vector.name, vector, vector.unit, vector.shape[0]))
        if self._time_names not in ([], ["none"]) and not self._time_arrays:
            raise DataError(f"{self._file_name} has no array `{self._time_names[0]}` to use as the time.")
        if not self.channels:
            raise DataError(f"{self._file_name} has no arrays of samples.", next(iter(self.warnings), None))
        self._has_time = any(vector.axis or is_time_array(vector) for vector in vectors) or bool(self._time_names)
        self._has_time &= self._time_names != ["none"]

    def _is_time_candidate(self, array: StoredArray) -> bool:
        if max(array.shape) != math.prod(array.shape):
            return False
        if self._time_names:
            return any(f".{array.name}".endswith("." + name.strip("/").replace("/", ".")) for name in self._time_names)
        name = array.path[-1]
        return not array.axis and (is_time_array(array) or may_be_time_name(name) or name.startswith("t_"))

    def decode_channels(self, channels: Sequence[Channel]) -> Iterator[Samples]:
        for vector in (channel.key for channel in channels):
            axis = self._find_axis(vector) or self._make_uniform_axis(vector)
            if not self._has_clock:
                self.clock, self._has_clock = axis.clock, True
            if axis.clock.unit != self.clock.unit:
                hint = f"Specify it with {format_option('time_unit', 'UNIT')}."
                raise DataError(f"{self._file_name}: the time of `{vector.name}` has another unit than others.", hint)
            yield Samples(self._shift_times(axis), vector.load()[axis.indices], value_table=vector.value_table)

    def _find_axis(self, vector: StoredArray) -> TimeAxis | None:
        if vector.axis and not self._time_names:
            if vector.axis not in self._axes:
                self._axes[vector.axis] = vector.axis()
            return self._axes[vector.axis]
        keys = [(vector.path[:depth], vector.shape[0]) for depth in reversed(range(len(vector.path)))]
        keys += [key for key in self._time_arrays if self._time_names and key[1] == vector.shape[0]]
        return next(filter(None, (self._decode_axis(key) for key in keys if key in self._time_arrays)), None)

    def _decode_axis(self, key: tuple[tuple[str, ...], int]) -> TimeAxis | None:
        if key not in self._axes:
            arrays = {_get_column_name(array): array.load() for array in self._time_arrays[key]}
            self._axes[key] = decode_time_arrays(self._file_name, arrays, self._options)
        return self._axes[key]

    def _make_uniform_axis(self, vector: StoredArray) -> TimeAxis:
        length, rate = vector.shape[0], self._options.sample_rate
        if self._has_time and not rate:
            hint = f"Name one with {format_option('time', 'NAME')}, or pass {format_option('sample_rate', 'HZ')}."
            raise DataError(f"{self._file_name}: `{vector.name}` has no time array of {length:,} values.", hint)
        axis = self._axes.get(length) or TimeAxis(np.arange(length) / (rate or 1), Clock("s" if rate else "steps"))
        self._axes[length] = axis
        return axis

    def _shift_times(self, axis: TimeAxis) -> NDArray[Any]:
        """Return the times of `axis` from the origin of `self.clock`."""
        if id(axis) not in self._shifted_times:
            offset = round(axis.clock.origin - self.clock.origin, 6 if abs(axis.clock.origin) > 1e6 else 12)
            self._shifted_times[id(axis)] = axis.times + offset if offset else axis.times
        return self._shifted_times[id(axis)]

    def get_topic_times(self) -> Iterator[NDArray[Any]]:
        vectors = (channel.key for channel in self.channels)
        for vector in {(vector.path[:-1], vector.shape, vector.axis): vector for vector in vectors}.values():
            try:
                axis = self._find_axis(vector)
            except DataError:
                continue  # No requested signal has this time array.
            if axis and not self._has_clock:
                self.clock, self._has_clock = axis.clock, True
            if axis and axis.clock.unit == self.clock.unit:
                yield self._shift_times(axis)

    def explain_missing_signal(self, name: str) -> str | None:
        parts = [part for part in re.split(r"[./\[\]]", name) if part]
        return next((warning for warning in self.warnings if any(f"{part}`" in warning for part in parts)), None)


def is_time_array(array: StoredArray) -> bool:
    """Return whether the type or the name of `array` leaves no doubt that it holds times."""
    name = array.path[-1]
    return array.is_datetime or name == "tout" or is_time_name(name) or is_short_time_name(name)


def _get_column_name(array: StoredArray) -> str:
    """Return a table column's name for a time array. Simulink's `tout` is in seconds."""
    name = array.path[-1]
    return "time [s]" if name == "tout" else f"{name} [{array.unit}]" if array.unit else name


def _split_columns(array: StoredArray, time_lengths: set[int]) -> Iterator[StoredArray]:
    """Time runs along the first dimension that is as long as a time array, or else along the longest."""
    shape = tuple(length for length in array.shape if length > 1)
    length = next((length for length in shape if length in time_lengths), max(shape))
    dimension = shape.index(length)
    column_shape = shape[:dimension] + shape[dimension + 1 :]
    load = cache(array.load) if column_shape else array.load

    def load_column(index: tuple[int, ...]) -> NDArray[Any]:
        return np.asarray(np.moveaxis(load().reshape(shape), dimension, -1)[index])

    for index in np.ndindex(column_shape) if math.prod(column_shape) <= _MAX_COLUMN_COUNT else ():
        path = (*array.path[:-1], array.path[-1] + "".join(f"[{position}]" for position in index))
        yield replace(array, path=path, shape=(length,), load=partial(load_column, index))
