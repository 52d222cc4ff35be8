"""Aligns a log's signals on one time axis, with an instant of NaN wherever a held value expires."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stlkit.errors import DataError, suggest_name
from stlkit.language.functions import DEFAULT_CONSTANTS
from stlkit.signals.arrays import Floats
from stlkit.signals.expiry import Indices, cannot_expire, find_expiries
from stlkit.signals.frame import RESIDUAL_SUFFIX, TEXT_VIEW_SUFFIX, Frame, get_text_view_name

if TYPE_CHECKING:
    from stlkit.signals.containers import Log

_BLOCK_SIZE = 1 << 16
_MAX_CACHED_INSTANTS = 1 << 20


def deduplicate_times(times: Floats) -> Floats:
    """Return the sorted `times` without duplicates: the same object if it has none."""
    is_increasing = times[1:] > times[:-1]
    return times if is_increasing.all() else times[np.append(True, is_increasing)]


@dataclass(frozen=True, eq=False)
class _ExpiringAxis:
    """Sample times, with an expiry instant inserted before each sample index in `expiry_indices`."""

    time: Floats
    expiry_indices: Indices


def _insert_expiries(times: Floats, end: float, hold: float | None, expiry_times: Floats | None) -> _ExpiringAxis:
    if expiry_times is None and len(times) and not cannot_expire(times, end, hold):
        _, expiry_times = find_expiries(deduplicate_times(times), end, hold)
    if expiry_times is None or not len(expiry_times):
        return _ExpiringAxis(times, np.empty(0, np.intp))
    indices = np.searchsorted(times, expiry_times)
    return _ExpiringAxis(np.insert(times, indices, expiry_times), indices)


def _rank_duplicates(times: Floats) -> Indices:
    """Return, for each time, the number of equal times before it."""
    indices = np.arange(len(times))
    is_first = np.append(True, times[1:] > times[:-1])[: len(times)]
    return indices - np.maximum.accumulate(indices * is_first)


def merge_time_axes(axes: Sequence[Floats]) -> tuple[Floats, list[Indices]]:
    """Return the union of `axes`, and each axis's indices in it. The nth samples at a timestamp share one instant."""
    longest = max(axes, key=len)
    # Fast path without sorting: every axis is a slice of the longest, apart from one earlier instant such as time 0.
    prefixes = [axis for axis in axes if len(axis) == 1 and axis[0] < longest[0]]
    longest = np.concatenate([prefixes[0], longest]) if prefixes else longest
    starts = [int(np.searchsorted(longest, axis[0])) if len(axis) else 0 for axis in axes]
    spans = [(start, start + len(axis)) for start, axis in zip(starts, axes, strict=True)]
    if all(np.array_equal(longest[slice(*span)], axis) for span, axis in zip(spans, axes, strict=True)):
        return longest, [np.arange(*span) for span in spans]
    timestamps = deduplicate_times(np.sort(np.concatenate(axes), kind="stable"))
    axis_indices = [np.searchsorted(timestamps, axis) for axis in axes]
    if all(deduplicate_times(axis) is axis for axis in axes):
        return timestamps, axis_indices
    counts = np.max([np.bincount(indices, minlength=len(timestamps)) for indices in axis_indices], axis=0)
    offsets = np.cumsum(counts) - counts
    axis_indices = [offsets[indices] + _rank_duplicates(axis) for indices, axis in zip(axis_indices, axes, strict=True)]
    return np.repeat(timestamps, counts), axis_indices


def forward_fill(values: Floats, indices: Indices, length: int) -> Floats:
    """Return an array of `length` with `values` at `indices`, each held until the next, and NaN before the first."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
        return np.concatenate([np.full(indices[0], np.nan), values, np.full(length - 1 - indices[-1], values[-1])])
    return np.repeat(np.append(np.nan, values), np.diff(indices, prepend=0, append=length))


def find_first_valid_index(values: Floats) -> int:
    """Return the index of the first value that is not NaN, or `len(values)` if there is none."""
    for start in range(0, len(values), _BLOCK_SIZE):
        if not (is_missing := np.isnan(values[start : start + _BLOCK_SIZE])).all():
            return start + int(is_missing.argmin())
    return len(values)


class Aligner:
    """Builds frames from `log`, caching the work on each of its time axes.

    A frame has the sample instants and, if `expire` is true, an instant at time 0 and at each expiry. `holds` overrides
    hold limits by signal name, in the clock's unit. A stream sets `passed_zero` after its first chunk to omit the
    instant at time 0, whose insertion copies every signal. It also passes each signal's `expiry_times`, which depend
    on samples that it has dropped.
    """

    def __init__(
        self,
        log: Log,
        holds: Mapping[str, float] | None = None,
        *,
        expire: bool = True,
        passed_zero: bool = False,
        expiry_times: Mapping[str, Floats] | None = None,
    ) -> None:
        self.log, self.holds, self.expire = log, holds or {}, expire
        self._starts_at_zero, self._expiry_times = expire and not passed_zero, expiry_times or {}
        self._axis_cache: dict[tuple[int, float | None, int], _ExpiringAxis] = {}
        self._merge_cache: dict[frozenset[_ExpiringAxis], tuple[Floats, dict[_ExpiringAxis, Indices]]] = {}

    def build_frame(self, names: Iterable[str]) -> Frame:
        """Return the signals `names` on the union of their instants, or without any, on all rows of the log.

        Raises `DataError` for an unknown name.
        """
        signals, names = self.log.signals, list(names)
        constants = [
            name for name in DEFAULT_CONSTANTS if name in names and not (name in signals and len(signals[name].time))
        ]
        axes = {name: self._get_axis(name) for name in names if name not in constants}
        time, indices = self._merge_axes(frozenset(axes.values()))
        columns, categories, first_valid_indices, sample_masks = {}, {}, {}, {}
        for name in constants:
            columns[name], sample_masks[name] = np.full(len(time), DEFAULT_CONSTANTS[name]), np.zeros(len(time), bool)
        entries = [(name, axis, self.log.signals[name]) for name, axis in axes.items()]
        entries += [(get_text_view_name(name), axis, one.text_view) for name, axis, one in entries if one.text_view]
        for name, axis, series in entries:
            values = series.values
            if len(axis.expiry_indices):
                values = np.insert(values, axis.expiry_indices, np.nan)
                sample_masks[name] = np.insert(np.ones(len(series.values), bool), axis.expiry_indices, False)
            if len(axis.time) < len(time):
                values, mask = forward_fill(values, indices[axis], len(time)), np.zeros(len(time), bool)
                mask[indices[axis]] = sample_masks.get(name, True)
                sample_masks[name] = mask
            if series.kind == "text":
                categories[name] = series.categories
            # A status code has a text but no number, so the text view decides when a signal starts.
            if not series.text_view and len(values) and values[0] != values[0]:
                first_valid_indices[name.removesuffix(TEXT_VIEW_SUFFIX)] = find_first_valid_index(values)
            if series.residuals is not None:
                residuals = np.insert(series.residuals, axis.expiry_indices, 0)
                if len(axis.time) < len(time):
                    residuals = np.nan_to_num(forward_fill(residuals, indices[axis], len(time)))
                columns[name + RESIDUAL_SUFFIX] = residuals
                if name in sample_masks:
                    sample_masks[name + RESIDUAL_SUFFIX] = sample_masks[name]
            columns[name] = values
        return Frame(time, columns, self.log.end, self.log.clock, categories, first_valid_indices, sample_masks)

    def _get_axis(self, name: str) -> _ExpiringAxis:
        if name not in self.log.signals:
            raise DataError(f"{self.log.name} has no signal `{name}`", suggest_name(name, self.log.signals))
        time, hold = self.log.signals[name].time, self.holds.get(name)
        expiry_times = self._expiry_times.get(name)
        if (key := (id(time), hold, id(expiry_times))) not in self._axis_cache:
            self._axis_cache[key] = _insert_expiries(time, self.log.end, hold if self.expire else np.inf, expiry_times)
        return self._axis_cache[key]

    def _merge_axes(self, axes: frozenset[_ExpiringAxis]) -> tuple[Floats, dict[_ExpiringAxis, Indices]]:
        times = [axis.time for axis in axes] or [series.time for series in self.log.signals.values()]
        if (self._starts_at_zero or not times) and not any(len(time) and time[0] == 0 for time in times):
            times.append(np.zeros(1))
        if len(times) == 1 and axes:
            return times[0], {}
        if axes not in self._merge_cache:
            if sum(len(time) for time, _ in self._merge_cache.values()) > _MAX_CACHED_INSTANTS:
                self._merge_cache.clear()
            merged, indices = merge_time_axes(times)
            self._merge_cache[axes] = merged, dict(zip(axes, indices, strict=False))
        return self._merge_cache[axes]


def align_signals(
    log: Log, names: Iterable[str], holds: Mapping[str, float] | None = None, *, expire: bool = True
) -> Frame:
    """Return one frame of the signals `names`; see `Aligner`."""
    return Aligner(log, holds, expire=expire).build_frame(names)


def align_as_trace(log: Log) -> tuple[Floats, Mapping[str, Floats]]:
    """Return one time axis for all signals of `log`, and their values on it, each held until it expires.

    If signals start at nearly the same time, the axis begins at the last of those starts.
    """
    axes = list({id(series.time): series.time for series in log.signals.values() if len(series.time)}.values())
    if not axes:
        raise DataError(f"{log.name} has no samples.")
    counts_steps = log.clock.unit == "steps"
    skips_steps = counts_steps and np.ptp(axes[0]) >= len(axes[0])
    if not skips_steps and all(series.time is axes[0] for series in log.signals.values()):
        return axes[0], {name: series.values for name, series in log.signals.items()}
    early_starts = [axis[0] for axis in axes if axis[0] <= max(0.01 * log.end, axis[:11][-1] - axis[0])]
    start = max(early_starts, default=min(axis[0] for axis in axes))
    time = np.arange(start, max(axis[-1] for axis in axes) + 1) if counts_steps else np.unique(np.concatenate(axes))
    time, frame = time[time >= start], align_signals(log, log.signals)
    rows = np.searchsorted(frame.time, time, "right") - 1
    return time, {name: frame.values[name][rows] for name in log.signals}
