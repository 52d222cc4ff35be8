"""Resamples traces to uniformly spaced numeric channels, as regressions require."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import DataError, Floats, Traces, ast, compute_offsets, format_list
from stlkit_plugins.causal.arrays import Indices, Mask
from stlkit_plugins.causal.intervals import format_duration

MIN_TRANSITIONS = 30
MAX_DISCRETE_VALUES = 8  # A signal with more distinct values is treated as continuous.
_MAX_SIGNALS = 500
_MAX_CATEGORIES = 12
_MAX_GAP_PERIODS = 10
_MISSING_FRACTION_TO_WARN = 0.3
_PERIOD_TOLERANCE, _MAX_RELATIVE_JITTER, _MIN_REGULAR_FRACTION = 1e-4, 0.4, 0.75


def validate_data_size(traces: Traces) -> None:
    if (signal_count := len(traces.signals)) < 2:
        raise DataError(f"Discovery needs at least two signals, and the data has {signal_count}.")
    if signal_count > _MAX_SIGNALS:
        message = f"Discovery accepts at most {_MAX_SIGNALS} signals, and the data has {signal_count:,}."
        raise DataError(message, "Select a subset of the signals.")
    if (transition_count := int(traces.offsets[-1]) - len(traces)) < MIN_TRANSITIONS:
        raise DataError(
            f"Too few samples for discovery: the data has {transition_count} transitions between samples.",
            f"The minimum is {MIN_TRANSITIONS}, and all but the strongest links need a few hundred.",
        )


@dataclass(frozen=True, eq=False)
class SignalChannel:
    """A signal's values, NaN where unknown. A text signal has one indicator channel per `category`."""

    signal: str
    values: Floats
    category: str | None = None
    is_boolean: bool = False
    expression: ast.Expr | None = None  # What `values` hold, if not the signal itself.


@dataclass(frozen=True, eq=False)
class UniformGrid:
    """Gap-free segments, concatenated at `offsets`. Rows are `period` ± `jitter` apart, in `unit`."""

    channels: list[SignalChannel]
    offsets: NDArray[np.int64]
    period: float
    unit: ast.Unit | None
    jitter: float
    notes: list[str]

    @classmethod
    def from_traces(cls, traces: Traces) -> Self:
        validate_data_size(traces)
        rows, offsets, period, jitter = _resample_rows(traces)
        unit: ast.Unit | None = "s" if traces.clock.unit == "s" else None
        notes = []
        if not isinstance(rows, slice):
            period_text = format_duration(period) + (" s" if unit else "")
            notes.append(f"Samples are unevenly spaced, so the signals were resampled with period {period_text}.")
        elif traces.time is None or unit is None:
            period, unit = 1.0, "steps"
        results = [*_build_channels(name, values[rows], traces) for name, values in traces.signals.items()]
        notes += [result for result in results if isinstance(result, str)]
        if sparse := [name for name, x in traces.signals.items() if np.isnan(x).mean() > _MISSING_FRACTION_TO_WARN]:
            notes.append(
                f"Many values of {format_list(sparse)} are missing, so the rates are based on few occurrences. "
                "If those rows belong to signals with other timestamps, forward-fill the values."
            )
        return cls(
            [result for result in results if isinstance(result, SignalChannel)], offsets, period, unit, jitter, notes
        )

    @cached_property
    def position(self) -> NDArray[np.int32]:
        """The index of each row within its segment."""
        return (np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], np.diff(self.offsets))).astype(np.int32)

    @cached_property
    def segment(self) -> Indices:
        """The index of each row's segment."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @cached_property
    def remaining(self) -> NDArray[np.int32]:
        """The number of rows after each row in its segment."""
        lengths = np.diff(self.offsets)
        return np.asarray(np.repeat(lengths, lengths) - 1 - self.position, np.int32)

    def lag_rows(self, rows: Indices, lag: int | Indices) -> Indices:
        """Return `rows - lag`, clamped to the start of each row's segment."""
        return rows - np.minimum(lag, self.position[rows])


def _build_channels(name: str, values: Floats, traces: Traces) -> Iterator[SignalChannel | str]:
    """Yield the channels of a signal, or a note that says why it has none."""
    known = np.isfinite(values)
    channel = SignalChannel(name, np.where(known, values, np.nan), is_boolean=name in traces.boolean_names)
    if np.count_nonzero(known) <= MIN_TRANSITIONS:
        yield f"Skipped `{name}`: it has at most {MIN_TRANSITIONS} finite values."
    elif np.ptp(values[known]) == 0:
        yield f"Skipped `{name}`: it is constant."
    elif name not in traces.categories:
        yield channel
    elif len(codes := np.unique(values[known])) > _MAX_CATEGORIES:
        yield f"Skipped `{name}`: it is text with more than {_MAX_CATEGORIES} distinct values."
    else:
        for code in codes[len(codes) == 2 :]:
            indicator = np.where(known, values == code, np.nan)
            yield replace(channel, values=indicator, category=traces.categories[name][int(code)])


def _resample_rows(traces: Traces) -> tuple[slice | Indices, NDArray[np.int64], float, float]:
    """Return the source row of each grid row, the segment offsets, the period and the jitter. A gap ends a segment."""
    if (time := traces.time) is None:
        return slice(None), traces.offsets, 1.0, 0.0
    same_trace = np.ones(len(time) - 1, bool)
    same_trace[traces.offsets[1:-1] - 1] = False
    intervals = np.diff(time)
    if not (positive := intervals[same_trace & (intervals > 0)]).size:
        raise DataError("Discovery needs increasing timestamps, and time is constant within each trace.")
    period = float(f"{np.median(positive):.9g}")
    if np.abs(intervals[same_trace] - period).max() <= _PERIOD_TOLERANCE * period:
        return slice(None), traces.offsets, period, 0.0
    regular = np.abs(positive / period - 1) < _MAX_RELATIVE_JITTER
    if not (is_periodic := bool(regular.sum() > _MIN_REGULAR_FRACTION * same_trace.sum())):
        period = _estimate_multirate_period(traces, same_trace, positive)
        jitter = _MAX_RELATIVE_JITTER * period
    elif (spread := float(np.ptp(positive[regular]))) <= _PERIOD_TOLERANCE * period:
        jitter = 0.0
    else:
        period, jitter = float(positive[regular].mean()), min(2 * spread, _MAX_RELATIVE_JITTER * period)
    max_gap = _MAX_GAP_PERIODS * max(period, float(np.quantile(positive, 0.95)))
    starts = np.flatnonzero(np.append(True, ~same_trace | (intervals > max_gap)))
    segments = zip(starts, np.split(time, starts[1:]), strict=True)
    rows = [start + _resample_segment(segment_time, period, is_periodic) for start, segment_time in segments]
    return np.concatenate(rows), compute_offsets(list(map(len, rows))), period, jitter


def _resample_segment(time: Floats, period: float, is_periodic: bool) -> Indices:
    if is_periodic:  # Keep every row, and repeat one for each dropped sample.
        return np.repeat(np.arange(len(time)), np.append(np.rint(np.diff(time) / period), 1).astype(np.intp))
    # Grid instants lie between the nominal sample times, so that jitter does not move a sample to another row.
    return np.searchsorted(time, np.arange(time[0] + period / 2, time[-1] + period, period), "right") - 1


def _estimate_multirate_period(traces: Traces, same_trace: Mask, row_intervals: Floats) -> float:
    """Return the period of the fastest signal. The merged rows of a multirate log are much closer than that."""
    trace_index = np.cumsum(np.append(0, ~same_trace))
    periods = []
    for values in traces.signals.values():
        changes = np.flatnonzero((values[1:] > values[:-1]) | (values[1:] < values[:-1])) + 1
        intervals = np.diff(traces.axis()[changes])[np.diff(trace_index[changes]) == 0]
        if len(intervals := intervals[intervals > 0]) >= MIN_TRANSITIONS:
            shortest, quartile = np.quantile(intervals, [0.02, 0.25])
            # A signal with irregular changes is a discrete state, whose sampling period is not observable.
            is_periodic = np.mean(intervals <= 1.5 * quartile) > 0.5 and shortest > quartile / 3
            periods.append(np.median(intervals[intervals <= 1.5 * quartile]) if is_periodic else shortest / 2)
    clipped_mean = float(np.minimum(row_intervals, np.quantile(row_intervals, 0.95)).mean())
    typical = max(float(np.median(row_intervals)), clipped_mean / 2)
    return float(f"{np.clip(min(periods, default=typical), typical, 100 * typical):.2g}")
