"""Validates the samples passed to a `Monitor`, and batches them for its verdict."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stlkit.engine import is_sorted
from stlkit.errors import DataError, suggest_name
from stlkit.language.functions import DEFAULT_CONSTANTS
from stlkit.monitoring.verdicts import RequirementMonitor
from stlkit.signals import Clock, Floats, Log, Series
from stlkit.signals.arrays import (
    compute_residuals,
    encode_values,
    is_data_frame,
    make_time_axis,
    merge_categories,
    to_array,
    widen_float32,
)
from stlkit.signals.frame import RESIDUAL_SUFFIX

type Signals = dict[str, Series]

SECONDS_CLOCK = Clock("s")
_MAX_CHUNK_COUNT = 1024
_BATCH_SIZE = 16384  # The most samples buffered before a flush, unless the verdict is read earlier.


def _to_array(values: Any, name: str) -> np.ndarray:
    return values if type(values) is np.ndarray else to_array(values, name)


def _join_arrays(parts: list[Floats]) -> Floats:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class SampleBatcher:
    """Validates samples and feeds them to `monitor` in batches, with times relative to the first sample."""

    def __init__(self, monitor: RequirementMonitor) -> None:
        self._names, self._monitor = monitor.requirement.signals, monitor
        self._categories: dict[str, tuple[str, ...]] = {}
        self._numeric_names: set[str] = set()
        self._seen_names: set[str] = set()
        self._chunks: list[tuple[Floats, dict[str, Floats], Mapping[str, Any]]] = []
        self._sample_count, self._batch_size, self._needs_samples = 0, 1024, True
        self._first_datetime: Any = None
        self._first_time = self._last_time = -math.inf
        self._last_flushed = -math.inf, 0.0  # The last time fed to the monitor: absolute, and relative.

    @property
    def min_fast_path_time(self) -> float:
        """The time from which samples need only the validation of `SampleBuffer`, or infinity."""
        return self._last_time if self._first_datetime is None and self._last_time > -math.inf else math.inf

    def validate_samples(self, times: Any, values: Mapping[str, Any]) -> tuple[Floats, Signals]:
        """Convert the samples, or raise `DataError` without storing any. The arrays may alias the arguments."""
        if type(values) is not dict and not isinstance(values, Mapping) and not is_data_frame(values):
            raise DataError("Samples must be a mapping from names to arrays, or a data frame.")
        time, signals = self._to_seconds(_to_array(times, "time")), {}
        for name in self._names:
            if name in values:
                array = _to_array(values[name], name)
                if array.shape != time.shape:
                    raise DataError(f"`{name}` has shape {array.shape}, but the times have {time.shape}.")
                signals[name] = self._to_series(name, time, array)
        if not self._seen_names.issuperset(self._names):
            self._seen_names.update(map(str, getattr(values, "columns", values)))
        return time, signals

    def add_samples(self, time: Floats, signals: Signals, masks: Mapping[str, Any]) -> None:
        """Store the samples. `masks` marks the times of each signal that has a sample at only some of them."""
        if not len(time):
            return
        if self._first_time == -math.inf:
            self._first_time = time[0]
        self._last_time = time.item(-1)
        for name, series in signals.items():
            if name not in self._seen_names and len(series.time):
                self._seen_names.add(name)
            if series.categories:
                self._categories[name] = series.categories
            elif name not in self._numeric_names and not np.isnan(series.values).all():
                self._numeric_names.add(name)
        if not self._needs_samples:
            return
        residuals = {
            name + RESIDUAL_SUFFIX: series.residuals for name, series in signals.items() if series.residuals is not None
        }
        self._sample_count += len(time)
        is_due = self._sample_count >= self._batch_size or len(self._chunks) >= _MAX_CHUNK_COUNT
        keep = np.asarray if is_due else np.copy  # The caller may reuse the arrays, and `monitor` copies them.
        self._chunks.append(
            (keep(time), {name: keep(series.values) for name, series in signals.items()} | residuals, masks)
        )
        if is_due:
            self._batch_size = min(4 * self._batch_size, _BATCH_SIZE)
            self.flush()

    def flush(self) -> None:
        chunks, self._chunks, self._sample_count = self._chunks, [], 0
        if not chunks:
            return
        time, signals = self._to_relative_time(_join_arrays([times for times, _, _ in chunks])), {}
        for name in self._names:
            if parts := [columns[name] for _, columns, _ in chunks if name in columns]:
                sample_times, values = time, _join_arrays(parts)
                if len(values) < len(time):
                    is_given = [
                        masks.get(name, np.full(len(times), name in columns)) for times, columns, masks in chunks
                    ]
                    sample_times = time[np.concatenate(is_given)]
                categories = self._categories.get(name, ())
                residuals, key = None, name + RESIDUAL_SUFFIX
                if any(key in columns for _, columns, _ in chunks):
                    parts = [columns.get(key, np.zeros(len(columns.get(name, ())))) for _, columns, _ in chunks]
                    residuals = np.concatenate(parts)
                signals[name] = Series(
                    sample_times, values, "text" if categories else "number", categories, residuals=residuals
                )
        self._monitor.feed(
            Log("stream", signals if self._names else {"rows": Series(time, time)}, time[-1], SECONDS_CLOCK)
        )
        self._needs_samples = not self._monitor.is_final

    def require_all_signals(self) -> None:
        for name in self._names if self._seen_names else ():
            if name not in self._seen_names and name not in DEFAULT_CONSTANTS:
                raise DataError(f"The stream had no signal `{name}`.", suggest_name(name, sorted(self._seen_names)))

    def _to_seconds(self, times: np.ndarray) -> Floats:
        if times.ndim != 1:
            raise DataError(f"The times must be a list or an array, not of shape {times.shape}.")
        if not len(times):
            return np.empty(0)
        is_datetime = times.dtype.kind in "OmM"
        if self._last_time > -math.inf and is_datetime != (self._first_datetime is not None):
            raise DataError("The times of one stream must be all numbers or all datetimes.")
        if is_datetime:
            first = times[:1] if self._first_datetime is None else self._first_datetime
            seconds = make_time_axis(np.concatenate([first, times]))[0][1:]
            self._first_datetime = first.copy()
        elif times.dtype.kind in "iuf" and is_sorted(seconds := np.ascontiguousarray(times, np.float64)):
            seconds = times.astype(str).astype(np.float64) if times.dtype == np.float32 else seconds
        else:
            seconds = make_time_axis(times)[0]  # Raises the error that names the cause.
        if seconds.item(0) < self._last_time:
            raise DataError(f"Time decreases from {self._last_time:.15g} s to {seconds[0]:.15g} s.")
        return seconds

    def _to_series(self, name: str, time: Floats, array: np.ndarray) -> Series:
        values, kind, categories = encode_values(widen_float32(array), name)
        if name in (self._numeric_names if kind == "text" else self._categories) and not np.isnan(values).all():
            raise DataError(f"`{name}` mixes text with numbers.")
        if kind != "text":
            return Series(time, values, residuals=compute_residuals(array))
        codes = {category: code for code, category in enumerate(self._categories.get(name, ()))}
        return Series(time, merge_categories(values, categories, codes), kind, tuple(codes))

    def _to_relative_time(self, time: Floats) -> Floats:
        """Subtract the first time as for a complete log. A time repeated across batches is rounded identically."""
        if self._first_time == 0:
            return time
        relative = make_time_axis(np.append(self._first_time, time))[0][1:]
        last_absolute, last_relative = self._last_flushed
        relative = np.where(time == last_absolute, last_relative, np.maximum(relative, last_relative))
        self._last_flushed = time[-1], relative[-1]
        return relative
