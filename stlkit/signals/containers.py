"""`Log` (one recording) and `Traces` (many), which convert to each other and both implement `stlkit.plugin.Data`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stlkit.signals.arrays as arrays
from stlkit.errors import DataError, suggest_name
from stlkit.signals.alignment import align_as_trace
from stlkit.signals.arrays import Floats, SignalKind, to_array
from stlkit.signals.clock import Clock
from stlkit.signals.windowing import Windowing

_PERIOD_TOLERANCE = 0.05
_FRAME_HINT = "For a data frame, call `stlkit.read_log` or `stlkit.read_traces`."


@dataclass(frozen=True, eq=False)
class Series:
    """The samples of one signal. A missing value is NaN, a Boolean is 0 or 1, and text is an index into `categories`.

    `time` is non-decreasing, and signals that are sampled together share one `time` object. `unit` is the source's
    unit for the values, such as "km/h", or "" if it states none. A numeric signal with a value table has the same
    samples as text in `text_view`.
    """

    time: Floats
    values: Floats
    kind: SignalKind = "number"
    categories: tuple[str, ...] = ()
    unit: str = ""
    text_view: Series | None = None
    residuals: Floats | None = None  # The exact integers minus `values`, beyond 2⁵³.


@dataclass(frozen=True, eq=False)
class Log:
    """Signals with separate time axes, from time 0 (the first row of any signal) to `end` (the last).

    `unread_names` are the source's signals that were not requested. If `is_truncated`, the end of the file is lost,
    and the last sample of each signal is NaN.
    """

    name: str
    signals: Mapping[str, Series]
    end: float
    clock: Clock = field(default_factory=Clock)
    unread_names: tuple[str, ...] = ()
    is_truncated: bool = False

    @classmethod
    def from_arrays(
        cls, data: Any, time: Any = None, name: str = "data", signals: Collection[str] | None = None
    ) -> Log:
        """Build a log called `name` from arrays. `stlkit.read_log` reads data frames.

        Args:
            data: A mapping from signal names to arrays of equal length.
            time: Seconds, datetimes, timedeltas, or a key of `data`. Default: the key `time` if present, else steps.
            signals: The keys to read. Default: all.

        Raises:
            DataError: An array has an invalid shape or type, or `time` decreases.
        """
        if not isinstance(data, Mapping):
            raise DataError(f"Signals must be a mapping from names to arrays, not {type(data).__name__}.", _FRAME_HINT)
        keys = {str(key): key for key in data}
        if isinstance(time, str) and time not in keys:
            raise DataError(f"There is no time column `{time}`.")
        if isinstance(time, str) or (time is None and "time" in keys):
            time_key = time or "time"
            time = data[keys[time_key] if signals and time_key in signals else keys.pop(time_key)]
        requested = [key for key in keys if signals is None or key in signals]
        columns = {key: to_array(data[keys[key]], key) for key in requested or list(keys)[:1]}
        if time is None:
            time = arrays.find_shared_index(data[keys[key]] for key in requested)
        axis, clock = _make_shared_axis(columns, time)
        series = {
            key: Series(
                axis,
                *arrays.encode_values(arrays.widen_float32(columns[key]), key),
                residuals=arrays.compute_residuals(columns[key]),
            )
            for key in requested
        }
        unread_names = tuple(key for key in keys if key not in series)
        return cls(name, series, float(axis[-1]) if len(axis) else 0.0, clock, unread_names)

    @property
    def signal_names(self) -> Sequence[str]:
        """The names of all the source's signals, read or not."""
        return (*self.signals, *self.unread_names)

    def logs(self, signals: Collection[str] | None = None) -> list[Log]:
        return [self]

    def traces(self) -> Traces:
        """Return this log as one trace, with all signals aligned on one time axis."""
        time, values = align_as_trace(self)
        return Traces(
            values,
            compute_offsets([len(time)]),
            (self.name,),
            time=None if self.clock.unit == "steps" else arrays.make_time_axis(time)[0],
            clock=replace(self.clock, origin=self.clock.origin + float(time[0])),
            categories={name: series.categories for name, series in self.signals.items() if series.kind == "text"},
            boolean_names=frozenset(name for name, series in self.signals.items() if series.kind == "boolean"),
        )


@dataclass(frozen=True, eq=False)
class Traces:
    """Concatenated traces: trace `i` is `offsets[i]:offsets[i + 1]` of each signal and of `time`.

    `time` restarts at 0 in each trace, and is None for data in steps. `source` and `ids` identify a trace's origin
    regardless of its content. `categories` decodes text signals, and `boolean_names` lists the Boolean ones.
    Traces with the same entry in `groups`, each of which is a `group_name`, are not independent. `window` is how they
    were cut from recordings, and `notes` say what was left out. A model's formulas may call the plugin `functions`.
    """

    signals: Mapping[str, Floats]
    offsets: NDArray[np.int64]
    ids: tuple[str, ...]
    labels: tuple[str, ...] | None = None
    time: Floats | None = None
    clock: Clock = field(default_factory=Clock)
    source: str = ""
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    boolean_names: frozenset[str] = frozenset()
    groups: tuple[str, ...] | None = None
    group_name: str | None = None
    window: Windowing | None = None
    notes: tuple[str, ...] = ()
    functions: Mapping[str, Callable[..., Any]] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    @property
    def durations(self) -> Floats:
        """The time, or the number of steps, from each trace's first sample to its last."""
        return (self.lengths - 1).astype(float) if self.time is None else self.time[self.offsets[1:] - 1]

    @property
    def noun(self) -> str:
        return "window" if self.window else "trace"

    @property
    def signal_names(self) -> Sequence[str]:
        return tuple(self.signals)

    @property
    def provenance(self) -> tuple[str, ...]:
        """`source#id` for each trace. `take` and `join` preserve it."""
        return tuple(f"{self.source}#{trace_id}" for trace_id in self.ids) if self.source else self.ids

    @property
    def sampling_period(self) -> float | None:
        """The median sample interval to four digits, or None unless time is in seconds."""
        period = arrays.compute_sampling_period(self.axis()) if self.clock.unit == "s" else None
        return period and float(f"{period:.4g}")

    def validate_sampling_period(self, expected: float | None) -> None:
        """Raise `DataError` if `sampling_period` differs from `expected`, the step length of a model's windows."""
        if expected and (actual := self.sampling_period) and abs(actual / expected - 1) > _PERIOD_TOLERANCE:
            message = f"The model counts steps of {expected:g} s, but these samples are {actual:g} s apart."
            raise DataError(message, "Resample the data, or learn from data at this rate.")

    @classmethod
    def from_arrays(
        cls, X: Any, labels: Any = None, names: Sequence[str] | None = None, time: Any = None, source: str = ""
    ) -> Traces:
        """Build traces from arrays. `stlkit.read_traces` reads data frames.

        Args:
            X: An array (traces, signals, steps) or (traces, steps); a list of (signals, steps), (steps,) or mappings; a
                mapping from names to (steps,), (traces, steps) or lists of traces; or `Traces`.
            labels: One class label per trace.
            names: The signal names, if `X` has none. Default: x0, x1, ...
            time: Seconds, as one axis for all traces or one per trace. Default: steps.
            source: Identifies the data in `provenance`.

        Raises:
            DataError: The shapes of the arguments are invalid or inconsistent.
        """
        items = X if isinstance(X, list | tuple) else ()
        if any(map(arrays.is_data_frame, [X, *items[:1]])):
            raise DataError("`X` must hold arrays, not data frames.", _FRAME_HINT)
        if isinstance(X, Traces):
            traces = X
        elif items and all(isinstance(item, Mapping) for item in items):
            traces = cls.from_logs([Log.from_arrays(item, name=str(index)) for index, item in enumerate(items)])
        else:
            traces = _build_traces(X if isinstance(X, Mapping) else arrays.split_signals(X, names))
        if labels is not None:
            if (labels := to_array(labels, "labels")).shape != (len(traces),):
                raise DataError(f"There are {len(traces)} traces, but the labels have shape {labels.shape}.")
            traces = replace(traces, labels=tuple(map(str, labels.tolist())))
        if time is not None:
            traces = replace(traces, time=arrays.flatten_time_axes(time, traces.lengths), clock=Clock("s"))
        return replace(traces, source=source or traces.source)

    @classmethod
    def from_logs(cls, logs: Sequence[Log]) -> Traces:
        """Return one trace per log; see `Log.traces` and `join`."""
        return cls.join(*(log.traces() for log in logs))

    def take(self, indices: Any) -> Traces:
        """Return the traces selected by `indices`: integers, a slice or a Boolean mask."""
        key = indices if isinstance(indices, slice) or len(indices) else np.zeros(0, int)
        selected = np.arange(len(self))[list(key) if isinstance(key, tuple) else key]
        lengths = self.lengths[selected]
        offsets = compute_offsets(lengths)
        rows = np.repeat(self.offsets[selected] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return replace(
            self,
            signals={name: values[rows] for name, values in self.signals.items()},
            offsets=offsets,
            ids=tuple(self.ids[index] for index in selected.tolist()),
            labels=None if self.labels is None else tuple(self.labels[index] for index in selected.tolist()),
            time=None if self.time is None else self.time[rows],
            groups=self.groups and tuple(self.groups[index] for index in selected.tolist()),
        )

    def select(self, names: Collection[str]) -> Traces:
        """Return the same traces with only the signals `names`. Raises `DataError` for an unknown name."""
        for name in names:
            if name not in self.signals:
                raise DataError(f"The data has no signal `{name}`.", suggest_name(name, self.signals))
        categories = {name: self.categories[name] for name in names if name in self.categories}
        return replace(self, signals={name: self.signals[name] for name in names}, categories=categories)

    def join(self, *others: Traces) -> Traces:
        """Return these traces followed by `others`. If their sources differ, `ids` become the `provenance`.

        Raises `DataError` if they differ in signal names, text signals or time unit.
        """
        parts = (self, *others)
        for other in others:
            _validate_joinable(self, other)
        codes: dict[str, dict[str, int]] = {name: {} for name in self.signals if name in self.categories}

        def recode_signal(part: Traces, name: str) -> Floats:
            values = part.signals[name]
            return arrays.merge_categories(values, part.categories[name], codes[name]) if name in codes else values

        same_source = all(other.source == self.source for other in others)
        group_name = next((part.group_name for part in parts if part.groups), None)
        has_labels, has_time = (
            all(part.labels is not None for part in parts),
            any(part.time is not None for part in parts),
        )
        return replace(
            self,
            signals={name: np.concatenate([recode_signal(part, name) for part in parts]) for name in self.signals},
            offsets=compute_offsets(np.concatenate([part.lengths for part in parts])),
            ids=tuple(trace_id for part in parts for trace_id in (part.ids if same_source else part.provenance)),
            labels=tuple(label for part in parts for label in part.labels or ()) if has_labels else None,
            time=np.concatenate([part.axis() for part in parts]) if has_time else None,
            clock=Clock(self.clock.unit) if others else self.clock,
            source=self.source if same_source else "",
            categories={name: tuple(signal_codes) for name, signal_codes in codes.items()},
            groups=tuple(group for part in parts for group in part.groups or part.provenance) if group_name else None,
            group_name=group_name,
        )

    def axis(self) -> Floats:
        """Return `time`, or for data in steps 0, 1, 2, ... in each trace."""
        if self.time is not None:
            return self.time
        return np.asarray(np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], self.lengths), np.float64)

    def get_log(self, index: int, signals: Collection[str] | None = None) -> Log:
        """Return trace `index` as a log that shares its memory, with all signals or only `signals`."""
        index = range(len(self))[index]
        rows = slice(*self.offsets[index : index + 2].tolist())
        time = np.arange(float(rows.stop - rows.start)) if self.time is None else self.time[rows]
        series = {
            name: Series(time, values[rows], "text", self.categories[name])
            if name in self.categories
            else Series(time, values[rows], "boolean" if name in self.boolean_names else "number")
            for name, values in self.signals.items()
            if signals is None or name in signals
        }
        unread_names = tuple(name for name in self.signals if name not in series)
        return Log(f"trace {self.ids[index]}", series, float(time[-1]) if len(time) else 0.0, self.clock, unread_names)

    def logs(self, signals: Collection[str] | None = None) -> Iterator[Log]:
        return (self.get_log(index, signals) for index in range(len(self)))

    def traces(self) -> Traces:
        return self


def compute_offsets(lengths: Any) -> NDArray[np.int64]:
    """Return the `Traces.offsets` of traces with these `lengths`."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def _make_shared_axis(columns: Mapping[str, Any], time: Any) -> tuple[Floats, Clock]:
    for name, values in columns.items():
        if values.ndim != 1:
            raise DataError(f"`{name}` has shape {values.shape}, but a log needs one value for each instant.")
    reference = next(iter(columns), "") if time is None else "time"
    if time is None:
        axis, clock = np.arange(float(len(columns.get(reference, ())))), Clock()
    else:
        axis, clock = arrays.make_time_axis(time)
    for name, values in columns.items():
        if values.shape != axis.shape:
            raise DataError(f"`{name}` has {len(values)} samples, but `{reference}` has {axis.size}.")
    return axis, clock


def _validate_joinable(first: Traces, other: Traces) -> None:
    if names := sorted(first.signals.keys() ^ other.signals.keys()):
        reason = f"only one of them has the signal `{names[0]}`"
    elif names := sorted(first.categories.keys() ^ other.categories.keys()):
        reason = f"`{names[0]}` is text in only one of them"
    elif first.clock.unit != other.clock.unit:
        reason = f"their time units are {other.clock.unit} and {first.clock.unit}"
    else:
        return
    subject = f"{other.provenance[0]} and {first.provenance[0]}" if len(first) and len(other) else "The traces"
    raise DataError(f"{subject} cannot be joined: {reason}.")


def _build_traces(data: Mapping[Any, Any]) -> Traces:
    flattened = {str(name): arrays.flatten_traces(values, name) for name, values in data.items()}
    if not flattened:
        raise DataError("There are no signals.")
    first_name, (_, lengths) = next(iter(flattened.items()))
    for name, (_, signal_lengths) in flattened.items():
        if signal_lengths != lengths:
            raise DataError(f"`{name}` and `{first_name}` differ in the number or the lengths of their traces.")
    if not lengths or 0 in lengths:
        raise DataError(f"Trace {lengths.index(0)} has no samples." if lengths else "There are no traces.")
    encoded = {name: arrays.encode_values(values, name) for name, (values, _) in flattened.items()}
    return Traces(
        {name: values for name, (values, _, _) in encoded.items()},
        compute_offsets(lengths),
        tuple(map(str, range(len(lengths)))),
        categories={name: categories for name, (_, kind, categories) in encoded.items() if kind == "text"},
        boolean_names=frozenset(name for name, (_, kind, _) in encoded.items() if kind == "boolean"),
    )
