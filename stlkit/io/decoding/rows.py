"""Decoded rows, and their conversion to logs and traces."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from stlkit.io.table.values import DecodedColumn
from stlkit.io.timestamps.base import Timestamps
from stlkit.signals import Clock, Log, Series, Traces
from stlkit.signals.arrays import Floats, to_ticks


@dataclass(frozen=True, eq=False)
class DecodedRows:
    """Rows grouped into traces at `offsets`. `signal_names` has every signal, and `columns` only the requested ones."""

    timestamps: Timestamps
    columns: dict[str, DecodedColumn]
    signal_names: tuple[str, ...]
    offsets: NDArray[np.int64]
    ids: list[str] | None = None
    labels: tuple[str, ...] | None = None

    def to_log(self, name: str, origin: Fraction | None = None) -> Log:
        """Return all rows as one log, with times relative to `origin`, by default the earliest timestamp."""
        origin = self.timestamps.earliest if origin is None else origin
        time = self.timestamps.compute_elapsed(origin)
        return self._slice_log(name, time, 0, len(time), float(origin))

    def to_logs(self, name: str) -> list[Log]:
        if self.ids is None:
            return [self.to_log(name)]
        time, offsets = self._compute_trace_times(), self.offsets.tolist()
        origins = np.minimum.reduceat(self.timestamps.ticks, self.offsets[:-1]) * float(self.timestamps.tick_size)
        return [
            self._slice_log(f"{name}#{trace_id}", time, offsets[index], offsets[index + 1], float(origins[index]))
            for index, trace_id in enumerate(self.ids)
        ]

    def to_traces(self, name: str) -> Traces:
        ids, clock = tuple(self.ids or ["0"]), self.timestamps.clock
        if any(column.rows is not None for column in self.columns.values()):
            return replace(Traces.from_logs(self.to_logs(name)), ids=ids, labels=self.labels)
        return Traces(
            {signal: column.values for signal, column in self.columns.items()},
            self.offsets,
            ids,
            self.labels,
            None if clock.unit == "steps" else self._compute_trace_times(),
            Clock(clock.unit) if self.ids else replace(clock, origin=float(self.timestamps.earliest)),
            categories={signal: column.categories for signal, column in self.columns.items() if column.kind == "text"},
            boolean_names=frozenset(signal for signal, column in self.columns.items() if column.kind == "boolean"),
        )

    def _compute_trace_times(self) -> Floats:
        """Return each row's time relative to the start of its trace."""
        ticks, scale = to_ticks(self.timestamps.ticks)
        starts = np.minimum.reduceat(ticks, self.offsets[:-1])
        return self.timestamps.scale_ticks(ticks - np.repeat(starts, np.diff(self.offsets)), scale)

    def _slice_log(self, name: str, time: Floats, start: int, stop: int, origin: float) -> Log:
        full_axis, axes, signals = time[start:stop], {}, {}
        for signal, column in self.columns.items():
            axis, samples = full_axis, slice(start, stop)
            if column.rows is not None:
                samples = slice(*np.searchsorted(column.rows, [start, stop]).tolist())
                if id(column.rows) not in axes:
                    rows = column.rows[samples]
                    axes[id(column.rows)] = full_axis if len(rows) == len(full_axis) else time[rows]
                axis = axes[id(column.rows)]
            residuals = None if column.residuals is None else column.residuals[samples]
            signals[signal] = Series(axis, column.values[samples], column.kind, column.categories, residuals=residuals)
        unread_names = tuple(signal for signal in self.signal_names if signal not in signals)
        return Log(name, signals, float(full_axis.max()), replace(self.timestamps.clock, origin=origin), unread_names)
