"""The timestamp of each row: from its index, one column, a date and a time of day, or seconds and a fraction."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from stlkit.io.options import ReadOptions
from stlkit.io.table.base import Cells, ColumnRequest, ErrorFactory, SourceTable
from stlkit.io.timestamps.base import SECONDS_PER_DAY, Timestamps
from stlkit.io.timestamps.parser import make_time_parser
from stlkit.signals import Clock


class TimestampDecoder:
    """Combines the time columns. The row count and the current day persist across the chunks of a stream."""

    def __init__(self, table: SourceTable, columns: tuple[str, ...], options: ReadOptions) -> None:
        self.parsers = [make_time_parser(table, column, options, i, len(columns)) for i, column in enumerate(columns)]
        self.requests = [request for parser in self.parsers for request in parser.requests.values()]
        self.row_count = 0
        self.last_tick: int | None = None

    def decode_cells(self, cells: dict[ColumnRequest, Cells], row_count: int, make_error: ErrorFactory) -> Timestamps:
        self.row_count += row_count
        cells = {request: cells[request].to_dense() for request in self.requests}
        match [parser.parse_cells(cells, make_error) for parser in self.parsers]:
            case []:
                return Timestamps(np.arange(self.row_count - row_count, self.row_count), Fraction(1), Clock())
            case [timestamps]:
                return self._unwrap_midnight(timestamps)
            case [seconds, fraction] if fraction.clock.time_format in ("ns", "us", "ms"):
                return self._unwrap_midnight(_add_fraction(seconds, fraction, make_error))
            case [first, second] if {first.clock.time_format, second.clock.time_format} == {"date", "daytime"}:
                date, daytime = (first, second) if first.clock.time_format == "date" else (second, first)
                days = (date.ticks // int(SECONDS_PER_DAY / date.tick_size)).astype(np.int64)
                ticks = days * int(SECONDS_PER_DAY / daytime.tick_size) + daytime.ticks
                return Timestamps(ticks, daytime.tick_size, replace(daytime.clock, time_format="date"))
        raise make_error(0, "two time columns must be a date and a time of day, or seconds and a fraction.", None)

    def _unwrap_midnight(self, timestamps: Timestamps) -> Timestamps:
        """A backward step of over half a day crosses midnight; a forward step of nearly a day crosses it back."""
        ticks = timestamps.ticks
        if timestamps.clock.time_format != "daytime" or not len(ticks):
            return timestamps
        period = int(self.parsers[0].wrap_seconds / timestamps.tick_size)
        steps = np.diff(ticks % period, prepend=(ticks[0] if self.last_tick is None else self.last_tick) % period)
        wraps = np.cumsum((steps < -period // 2).astype(np.int64) - (steps > period * 23 // 24))
        if ticks.max() < period and (wraps.any() or self.last_tick):
            ticks = ticks + (wraps + (self.last_tick or 0) // period) * period
        self.last_tick = int(ticks[-1])
        return replace(timestamps, ticks=ticks)


def _add_fraction(seconds: Timestamps, fraction: Timestamps, make_error: ErrorFactory) -> Timestamps:
    scale, ticks_per_second = int(1 / fraction.tick_size), max(1, int(1 / seconds.tick_size))
    if (invalid := (fraction.ticks >= scale) | (seconds.ticks % ticks_per_second != 0) | (seconds.tick_size > 1)).any():
        message = "the two time columns are not integer seconds and a fraction of a second."
        raise make_error(int(invalid.argmax()), message, "Select the one with the higher resolution with --time.")
    ticks = seconds.ticks.astype(np.int64) // ticks_per_second * scale + fraction.ticks.astype(np.int64)
    return Timestamps(ticks, fraction.tick_size, seconds.clock)
