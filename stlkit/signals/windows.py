"""Cuts long recordings into windows, and finds the gaps in them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stlkit.errors import DataError
from stlkit.signals.alignment import align_signals
from stlkit.signals.arrays import Floats
from stlkit.signals.containers import Traces, compute_offsets
from stlkit.signals.groups import decode_column
from stlkit.signals.windowing import Windowing

_MAX_VALUES, _MAX_GROWTH = 10**8, 4  # The windows may hold more values than either, but not than both.
_TOLERANCE = 1e-6  # Relative to the sampling period.

type _Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Windows:
    """Trace `i` of `traces` is `starts[i]` to `ends[i]` of the recording `recording_indices[i]`.

    A gap is NaN. A window without a label has the label "", and one that spans two groups the group "".
    """

    traces: Traces
    recording_indices: _Indices
    starts: Floats
    ends: Floats
    is_short: NDArray[np.bool_]  # The recording is shorter than a window, and was kept whole.


def find_gaps(traces: Traces, names: Collection[str]) -> NDArray[np.bool_]:
    """Return a mask of the `traces` in which one of the signals `names` is NaN, or expires as it does in `check`."""
    has_gap = np.zeros(len(traces), bool)
    for name in names:
        has_gap |= np.logical_or.reduceat(np.isnan(traces.signals[name]), traces.offsets[:-1])
    for index in np.flatnonzero(_may_pause(traces) & ~has_gap).tolist():
        has_gap[index] = bool(len(_find_expiries(traces, index)))
    return has_gap


def _may_pause(traces: Traces) -> NDArray[np.bool_]:
    if traces.time is None:
        return np.zeros(len(traces), bool)
    intervals = np.diff(traces.time, prepend=0)
    longest = np.maximum.reduceat(intervals, traces.offsets[:-1])
    return np.asarray(
        longest > 2 * np.minimum.reduceat(np.where(intervals > 0, intervals, np.inf), traces.offsets[:-1])
    )


def _find_expiries(traces: Traces, index: int) -> Floats:
    """Return the times at which the samples of trace `index` expire. Its signals share their sample times."""
    log = traces.get_log(index, [name := next(iter(traces.signals))])
    series = replace(log.signals[name], values=np.zeros(traces.lengths[index]), kind="number")
    frame = align_signals(replace(log, signals={name: series}), [name])
    return np.asarray(frame.time[np.isnan(frame.values[name])])


def find_long_traces(traces: Traces, windowing: Windowing) -> NDArray[np.bool_]:
    """Return a mask of the `traces` that are longer than `windowing` keeps whole."""
    windowing = windowing.resolve_units(traces.clock)
    extents = traces.lengths if windowing.counts_steps else traces.durations
    return extents > windowing.max_ratio * (windowing.get_amounts()[0] + windowing.counts_steps)


def cut_windows(
    recordings: Traces, windowing: Windowing, label: str | None = None, group: str | None = None
) -> Windows:
    """Cut `recordings` into windows. The last window of each ends with it, so that every sample is in one.

    Args:
        label: A signal with the class of each sample. A window gets the class that holds longest in it. By default,
            it gets the label of its recording.
        group: A signal with the group of each sample. By default, each recording without a group is one.

    Raises:
        DataError: A signal is absent, the units do not suit the data, or the windows would be too large.
    """
    windowing = windowing.resolve_units(recordings.clock)
    keys = {name: decode_column(recordings, name) for name in (label, group) if name}
    signals = recordings.select([name for name in recordings.signals if name not in keys])
    if not signals.signals:
        raise DataError("The recordings have no signal besides their labels.")
    extent, stride = windowing.get_amounts()
    if (extent / stride + 1 > _MAX_GROWTH) and (
        count := recordings.offsets[-1] * len(signals.signals) * extent / stride
    ) > _MAX_VALUES:
        raise DataError(
            f"The windows would hold {count:.2g} values; the limit is {_MAX_VALUES:.0e}.", "Raise the stride."
        )
    is_long, may_pause, axis = find_long_traces(recordings, windowing), _may_pause(recordings), recordings.axis()
    parts = []
    for index, (start, stop) in enumerate(
        zip(recordings.offsets[:-1].tolist(), recordings.offsets[1:].tolist(), strict=True)
    ):
        expiries = _find_expiries(signals, index) if may_pause[index] else np.zeros(0)
        part = _cut_recording(axis[start:stop], expiries, windowing, bool(is_long[index]))
        parts.append((part[0] + start, *part[1:], np.full(len(part[-1]), index)))
    rows, is_expired, time, lengths, starts, is_short, indices = map(np.concatenate, zip(*parts, strict=True))
    offsets, names = compute_offsets(lengths), np.array(recordings.provenance, object)[indices]
    labels = recordings.labels and tuple(np.array(recordings.labels, object)[indices])
    groups = np.array(recordings.groups, object)[indices] if recordings.groups else names
    if label:
        weights = np.ones(len(rows)) if windowing.counts_steps else np.diff(time, append=0).clip(1e-12)
        labels = tuple(keys[label][1][_find_modes(keys[label][0][rows], weights, lengths)])
    if group:
        lowest, highest = (reduce.reduceat(keys[group][0][rows], offsets[:-1]) for reduce in (np.minimum, np.maximum))
        groups = np.where(lowest == highest, keys[group][1][lowest], "")
    traces = replace(
        signals,
        signals={name: np.where(is_expired, np.nan, values[rows]) for name, values in signals.signals.items()},
        offsets=offsets,
        ids=tuple(
            f"{recordings.ids[index]}@{start:.12g}"
            for index, start in zip(indices.tolist(), starts.tolist(), strict=True)
        ),
        labels=labels,
        time=None if recordings.time is None else time,
        groups=tuple(groups),
        group_name=group or recordings.group_name or "recording",
        window=windowing,
    )
    return Windows(traces, indices, starts, starts + time[offsets[1:] - 1], is_short)


def _cut_recording(
    time: Floats, expiries: Floats, windowing: Windowing, is_long: bool
) -> tuple[_Indices, NDArray[np.bool_], Floats, _Indices, Floats, NDArray[np.bool_]]:
    """Return each sample's row, expiry flag and time in its window; then each window's length, start and short flag."""
    positions = np.searchsorted(time, expiries)
    rows, is_expired = (
        np.insert(np.arange(len(time)), positions, positions - 1),
        np.insert(np.zeros(len(time), bool), positions, True),
    )
    time = np.insert(time, positions, expiries)
    axis, (extent, stride) = np.arange(float(len(time))) if windowing.counts_steps else time, windowing.get_amounts()
    period = float(np.median(intervals)) if len(intervals := np.diff(np.unique(axis))) else 1.0
    slack = _TOLERANCE * period
    is_short = axis[-1] < extent - slack
    if is_short or not is_long:
        return (
            rows,
            is_expired,
            time,
            np.array([len(time)]),
            np.zeros(1),
            np.array([is_short and not windowing.max_ratio]),
        )
    if (count := (axis[-1] - extent) / stride) > _MAX_VALUES / 100 + len(time):
        raise DataError(
            f"A recording would have {count:.2g} windows, for only {len(time):,} samples.", "Raise the stride."
        )
    starts = np.append(np.arange(int(count + _TOLERANCE) + 1) * stride, max(0, axis[-1] - extent))
    # A window starts on a sample where one is near, so that evenly spaced samples stay evenly spaced.
    held = np.searchsorted(axis, starts + slack, "right") - 1
    starts = np.unique(np.where((starts - axis[held] < period - slack) & ~is_expired[held], axis[held], starts))
    first, last = (np.searchsorted(axis, bound + slack, "right") - 1 for bound in (starts, starts + extent))
    lengths = last - first + 1 + (axis[last] < starts + extent - slack)  # The last value is repeated at the end.
    offsets = compute_offsets(lengths)
    members = np.minimum(np.repeat(first - offsets[:-1], lengths) + np.arange(offsets[-1]), np.repeat(last, lengths))
    starts = time[first] if windowing.counts_steps else starts
    # Rounding undoes the error of the subtraction, which grows with the time since the recording's start.
    elapsed = np.round(np.maximum(time[members] - np.repeat(starts, lengths), 0), 14 - len(f"{time[-1]:.0f}"))
    if not windowing.counts_steps:
        elapsed[offsets[:-1]], elapsed[offsets[1:] - 1] = 0, extent
    return rows[members], is_expired[members], elapsed, lengths, starts, np.zeros(len(starts), bool)


def _find_modes(codes: _Indices, weights: Floats, lengths: _Indices) -> _Indices:
    """Return the code with the largest total weight in each run of `lengths`."""
    code_count = int(codes.max()) + 1
    keys, inverse = np.unique(np.repeat(np.arange(len(lengths)), lengths) * code_count + codes, return_inverse=True)
    order = np.lexsort([-np.bincount(inverse, weights), keys // code_count])
    return np.asarray(keys[order][np.flatnonzero(np.diff(keys // code_count, prepend=-1))] % code_count)
