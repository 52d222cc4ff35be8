"""Builds a log from the requested channels of a recording."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.errors import DataError, suggest_name
from stlkit.io.options import ReadOptions, format_option
from stlkit.io.recordings.base import Channel, Recording, Samples
from stlkit.io.recordings.isolation import isolate_format
from stlkit.io.recordings.names import make_names_unique, resolve_names
from stlkit.io.span import Span, find_log_span
from stlkit.io.table.base import SignalNames
from stlkit.signals import Floats, Log, Series
from stlkit.signals.arrays import compute_residuals, encode_values, widen_float32

_MIN_EPOCH_SECONDS = 631152000  # 1990
_MAX_ROUNDING_ERROR = 0.3  # The spacing of floats, in units of the last decimal that is kept.
_TRUNCATED_DURATION = 1e-3  # The lost part has no known duration, but needs one in which signals are unknown.


class LogAssembler:
    """Reads `recording` once. `errors` has the channels that could not be decoded, if none was requested by name."""

    def __init__(self, name: str, recording: Recording, options: ReadOptions) -> None:
        self.name, self.recording, self.options = name, recording, options
        self.channels = make_names_unique(recording.channels)
        self.errors: dict[str, DataError] = {}
        self._order_cache: dict[int, tuple[NDArray[Any], NDArray[Any], NDArray[np.intp] | slice]] = {}

    def read_signals(self, signals: SignalNames) -> Log:
        """Return a log of `signals`, under those names. Raises `DataError` for an ambiguous or undecodable one."""
        if signals is None:
            log = self.read_channels(self.channels)
            if self.errors and not log.signals:
                raise next(iter(self.errors.values()))
            return log
        selected = resolve_names(self.name, self.channels, set(signals))
        for name in sorted(set(signals) - selected.keys()):
            if reason := self.recording.explain_missing_signal(name):
                suggestion = suggest_name(name, (channel.name for channel in self.channels))
                raise DataError(f"{self.name} has no signal `{name}`.", "\n".join(filter(None, [reason, suggestion])))
        selected = {name: selected[name] for name in signals if name in selected}
        return self._build_log(selected, self._decode_channels(list(dict.fromkeys(selected.values()))))

    def read_channels(self, channels: Sequence[Channel]) -> Log:
        """Return a log of those `channels` that can be decoded, and record the others in `errors`."""
        decoded = self._decode_skipping_errors(channels)
        return self._build_log({channel.name: channel for channel in decoded}, decoded)

    def _decode_skipping_errors(self, channels: Sequence[Channel]) -> dict[Channel, Samples]:
        try:
            return self._decode_channels(channels)
        except DataError as error:
            if len(channels) == 1:
                self.errors[channels[0].name] = error
                return {}
        middle = len(channels) // 2
        return self._decode_skipping_errors(channels[:middle]) | self._decode_skipping_errors(channels[middle:])

    def _decode_channels(self, channels: Sequence[Channel]) -> dict[Channel, Samples]:
        with isolate_format(self.name, self.recording.description):
            decoded = zip(channels, self.recording.decode_channels(channels) if channels else (), strict=True)
            return {channel: self._validate_samples(channel.name, samples) for channel, samples in decoded}

    def _validate_samples(self, name: str, samples: Samples) -> Samples:
        values = np.asarray(samples.values)
        if values.shape != (len(samples.time),) or values.dtype.kind in "cV":
            message = f"`{name}` has {len(samples.time)} times, but values of shape {values.shape} and {values.dtype}."
            raise DataError(f"{self.name}: {message}")
        if id(samples.time) not in self._order_cache:
            self._order_cache[id(samples.time)] = samples.time, *self._sort_times(name, np.asarray(samples.time))
        return replace(samples, values=values)

    def _sort_times(self, name: str, time: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp] | slice]:
        time = time.astype(np.int64 if time.dtype.kind in "iu" else np.float64, copy=False)
        if not np.isfinite(time).all():
            raise DataError(f"{self.name}: a timestamp of `{name}` is missing or infinite.")
        if not (decreases := time[1:] < time[:-1]).any():
            return time, slice(None)
        if not self.options.sort:
            before, after = time[decreases.argmax() :][:2] / self.recording.ticks_per_second
            hint = f"If the samples are out of order, pass {format_option('sort')}."
            raise DataError(f"{self.name}: the time of `{name}` decreases from {before:.14g} to {after:.14g} s.", hint)
        order = np.argsort(time, kind="stable")
        return time[order], order

    def _build_log(self, selected: Mapping[str, Channel], decoded: dict[Channel, Samples]) -> Log:
        recording = self.recording
        axes = {id(samples.time): self._order_cache[id(samples.time)][1] for samples in decoded.values()}
        with isolate_format(self.name, recording.description):
            start, end = find_log_span(axes.values(), recording.get_topic_times())
        if recording.start_time is not None and start < recording.start_time < end:
            start = recording.start_time
        duration = self._compute_elapsed(np.array([end]), (start, end)).item()
        lost_times = [np.nextafter(duration, np.inf)] * recording.is_truncated
        elapsed_axes = {key: self._compute_elapsed(axis, (start, end)) for key, axis in axes.items()}
        series = {}
        while decoded:  # Frees each channel's raw values once they are converted.
            channel, samples = decoded.popitem()
            order = self._order_cache[id(samples.time)][2]
            dropout_times = self._compute_elapsed(np.sort(samples.dropout_times), (start, end))
            unknown_times = np.append(dropout_times, lost_times)
            series[channel] = _make_series(channel, samples, elapsed_axes[id(samples.time)], order, unknown_times)
        origin = recording.clock.origin + start / recording.ticks_per_second
        clock = replace(recording.clock, origin=origin)
        if clock.unit == clock.time_format == "s" and origin >= _MIN_EPOCH_SECONDS:
            clock = replace(clock, time_format="date")
        end = max([duration, *(one.time[-1] for one in series.values() if len(one.time))])
        unread_names = tuple(channel.name for channel in self.channels if channel not in series)
        signals = {name: series[channel] for name, channel in selected.items()}
        end = float(end + _TRUNCATED_DURATION * recording.is_truncated)
        return Log(self.name, signals, end, clock, unread_names, recording.is_truncated)

    def _compute_elapsed(self, times: NDArray[Any], span: Span) -> Floats:
        """Return the sorted `times` from the start of `span`, without the rounding error of subtracting floats."""
        start, end = span
        elapsed: Floats = np.subtract(times, start, out=np.empty(len(times)), casting="unsafe")
        elapsed[: elapsed.searchsorted(0)] = 0
        if times.dtype.kind == "i":
            return np.divide(elapsed, self.recording.ticks_per_second, out=elapsed)
        decimals = math.floor(math.log10(_MAX_ROUNDING_ERROR / np.spacing(float(max(abs(start), abs(end), 1e-6)))))
        return elapsed.round(decimals, out=elapsed) if start and decimals >= 0 else elapsed


def _make_series(
    channel: Channel, samples: Samples, time: Floats, order: NDArray[np.intp] | slice, unknown_times: Floats
) -> Series:
    """Return `samples` in `order` on the axis `time`, with NaN inserted at `unknown_times`."""
    indices = np.searchsorted(time, unknown_times, "right")
    time = np.insert(time, indices, unknown_times) if len(indices) else time

    def arrange_values(values: Floats) -> Floats:
        values = values if samples.invalid is None else np.where(samples.invalid, np.nan, values)
        return np.insert(values[order], indices, np.nan) if len(indices) else values[order]

    text_view = None
    if samples.value_table:
        codes, categories = _look_up_texts(
            samples.values if samples.raw_values is None else samples.raw_values, samples.value_table
        )
        text_view = Series(time, arrange_values(codes), "text", categories)
    values, kind, categories = encode_values(widen_float32(samples.values), channel.name)
    if (residuals := compute_residuals(samples.values)) is not None:
        residuals = arrange_values(residuals)
    return Series(time, arrange_values(values), kind, categories, channel.unit, text_view, residuals)


def _look_up_texts(raw_values: NDArray[Any], table: Mapping[float, str]) -> tuple[Floats, tuple[str, ...]]:
    """Return each value's index into the table's texts, which end in "" for the values that it lacks."""
    codes = {text: code for code, text in enumerate(dict.fromkeys([*filter(None, table.values()), ""]))}
    distinct, inverse = np.unique(raw_values, return_inverse=True)
    distinct_codes = [codes[table.get(value, "")] if value == value else np.nan for value in distinct.tolist()]
    return np.array(distinct_codes, float)[inverse], tuple(codes)
