"""The result of `inspect`: how a source was parsed, and statistics of its signals."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from stlkit.io.options import format_option
from stlkit.io.recordings.base import Channel
from stlkit.io.recordings.names import filter_names
from stlkit.language import quote_name
from stlkit.results.base import Result
from stlkit.results.blocks import Block, Cell, Code, Figure, Heading, Line, Note, Plot, Table
from stlkit.results.formatting import format_count, format_list
from stlkit.signals import Clock, Log
from stlkit.signals.statistics import SignalSummary, summarize_signal
lazy from stlkit.io.reader import MAX_INSPECTED_CHANNELS, TableMetadata

_MAX_WARNING_NAMES, _MAX_PLOTS = 5, 24
_BOUND_NOTES = {
    "s": "Bounds without a unit are seconds.",
    "steps": "Bounds count rows.",
    "ticks": f"The time's unit is unknown, so bounds count ticks; see {format_option('time_unit', 'ms')}.",
}
# (unit, its length in seconds, the smallest multiple that is displayed in it)
_DISPLAY_UNITS = (("d", 86400, 3), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1), ("ms", 1e-3, 1), ("us", 1e-6, 0))


@dataclass(frozen=True)
class Inspection(Result):
    """One source. A table of traces gives several `logs`. `patterns`, if any, select the signals to show."""

    name: str
    logs: Sequence[Log]
    tables: Sequence[TableMetadata]
    patterns: Sequence[str] = ()

    @cached_property
    def signals(self) -> list[SignalSummary]:
        return [summarize_signal(self.logs, name) for name in filter_names(self.logs[0].signals, self.patterns)]

    @cached_property
    def listed_channels(self) -> list[Channel]:
        """The channels that are too many to decode."""
        return [channel for table in self.tables for channel in table.listed_channels]

    @property
    def clock(self) -> Clock:
        return self.logs[0].clock

    @property
    def row_count(self) -> int:
        return sum(table.row_count for table in self.tables)

    def get_blocks(self) -> Sequence[Block]:
        blocks: list[Block] = [Heading(self.name), Note(self._describe_extent())]
        for description, count in Counter(map(_describe_table, self.tables)).items():
            subject = f"{format_count(count, 'table')} read" if len(self.tables) > 1 else "Read"
            blocks.append(Note(f"{subject} as {description}.", "faint"))
        blocks.append(Note(_BOUND_NOTES[self.clock.unit], "faint"))
        blocks += [*self._make_signal_blocks(), *self._collect_warnings()]
        if lines := self.suggest_signal_lines():
            blocks += [Note("Short names, to paste into a spec:"), Code("\n".join(lines))]
        return blocks

    def get_figures(self) -> Sequence[Figure]:
        log = self.logs[0]
        shown = {signal.name: log.signals[signal.name] for signal in self.signals[:_MAX_PLOTS]}
        plots = [Plot(name, [Line(name, series.time, series.values, style="held")]) for name, series in shown.items()]
        return [Figure(log.name, f"time ({self.clock.unit})", plots)] if plots else []

    def to_json(self) -> dict[str, Any]:
        return {
            "log": self.name,
            "traces": len(self.logs),
            "rows": self.row_count,
            "time_unit": self.clock.unit,
            "start": self.clock.format_time(0),
            "duration": max(log.end for log in self.logs),
            "tables": [
                {"file": table.name, "format": table.description, "time": list(table.roles.time if table.roles else ())}
                for table in self.tables
            ],
            "signals": list(map(asdict, self.signals)),
            "listed_signals": [
                {"name": channel.name, "unit": channel.unit, "samples": channel.sample_count}
                for channel in self.listed_channels
            ],
            "warnings": [warning for table in self.tables for warning in table.warnings],
            "unreadable": {name: error.message for table in self.tables for name, error in table.errors.items()},
            "signal_lines": self.suggest_signal_lines(),
        }

    def suggest_signal_lines(self) -> list[str]:
        """Return a `signal` statement for each column whose name needs backticks."""
        used_names, lines = {signal.name for signal in self.signals}, []
        for column in (signal.name for signal in self.signals if quote_name(signal.name) != signal.name):
            without_unit = re.sub(r"\[[^\]]*[^\]\d][^\]]*\]|(\([^)]*\))+$", "", column)
            candidates = ["_".join(re.findall(r"[^\W_]+", text.lower())[:5]) for text in (without_unit, column)]
            candidates += [f"x_{candidates[0]}".rstrip("_"), *(f"x{index}" for index in range(len(used_names) + 1))]
            alias = next(name for name in candidates if name not in used_names and quote_name(name) == name)
            used_names.add(alias)
            lines.append(f"signal {alias} = {quote_name(column)}")
        return lines

    def _describe_extent(self) -> str:
        ends = [log.end for log in self.logs]
        size = format_count(len(self.logs[0].signal_names), "signal")
        size = f"{format_count(self.row_count, 'row')} and {size}" if self.row_count else size
        durations = " to ".join(dict.fromkeys(map(self._format_duration, (min(ends), max(ends)))))
        if len(ends) > 1:
            return f"{size}, in {len(ends):,} traces that last {durations}."
        return f"{size}, from {self.clock.format_time(0)} to {self.clock.format_time(ends[0])} ({durations})."

    def _make_signal_blocks(self) -> Iterator[Block]:
        if self.listed_channels:
            rows: list[list[Cell]] = [[one.name, one.unit, one.sample_count] for one in self.listed_channels]
            columns = ["signal", "unit", "samples"]
        else:
            rows = list(map(self._make_row, self.signals))
            columns = ["signal", "unit", "type", "samples", "every", "range", "shape"]
        if not any(row[1] for row in rows):
            columns, rows = columns[:1] + columns[2:], [row[:1] + row[2:] for row in rows]
        yield Table("", columns, rows) if rows or not self.patterns else Note("No signal matches --filter.", "warning")
        if self.listed_channels:
            yield Note(f"To decode signals and see their ranges, select up to {MAX_INSPECTED_CHANNELS} with --filter.")

    def _make_row(self, signal: SignalSummary) -> list[Cell]:
        value_range = ", ".join(signal.words[:4]) + ", ..." * (len(signal.words) > 4)
        if signal.lowest is not None and signal.highest is not None:
            extremes = signal.lowest, signal.highest
            texts = [str(bool(value)).lower() if signal.kind == "boolean" else f"{value:.8g}" for value in extremes]
            value_range = " to ".join(dict.fromkeys(texts)) + f" ({value_range})" * bool(value_range)
        samples = f"{signal.samples:,}" + f" ({signal.missing:,} missing)" * (signal.missing > 0)
        period = "" if signal.interval is None else self._format_duration(signal.interval)
        return [signal.name, signal.unit, signal.kind, samples, period, value_range, signal.sparkline]

    def _collect_warnings(self) -> Iterator[Note]:
        yield from (Note(warning, "warning") for table in self.tables for warning in table.warnings)
        for error in (error for table in self.tables for error in table.errors.values()):
            yield Note(f"{error.message} {error.hint or ''}".strip(), "bad")
        names_by_anomaly: dict[str, list[str]] = {}
        for signal in self.signals:
            for anomaly in self._describe_anomalies(signal):
                names_by_anomaly.setdefault(anomaly, []).append(f"`{signal.name}`")
        for anomaly, names in names_by_anomaly.items():
            subject = "Every signal" if len(names) == len(self.signals) > 1 else format_list(names, _MAX_WARNING_NAMES)
            yield Note(f"{subject}: {anomaly}", "warning")

    def _describe_anomalies(self, signal: SignalSummary) -> Iterator[str]:
        if gap := signal.longest_gap:
            log = next(log for log in self.logs if log.name == gap.log)
            subject = "a gap" if signal.gaps == 1 else f"{signal.gaps:,} gaps, the longest"
            length = self._format_duration(gap.end - gap.start) + f" in {gap.log}" * (len(self.logs) > 1)
            end = "the end" if gap.end == log.end else log.clock.format_time(gap.end)
            yield f"{subject} of {length}, from {log.clock.format_time(gap.start)} to {end}."
        if signal.repeated_times:
            yield f"{format_count(signal.repeated_times, 'repeated time')}; all are kept."
        if signal.suspect is not None:
            yield f"if {signal.suspect:g} means no value, pass {format_option('missing', f'{signal.suspect:g}')}."

    def _format_duration(self, duration: float) -> str:
        if self.clock.unit != "s":
            return f"{duration:g} {self.clock.unit[: -1 if duration == 1 else None]}"
        unit, seconds = next((unit, seconds) for unit, seconds, least in _DISPLAY_UNITS if duration >= seconds * least)
        return f"{duration / seconds:.4g} {unit}" if duration else "0 s"


def _describe_table(table: TableMetadata) -> str:
    parts = [table.description]
    if roles := table.roles:
        parts += [f"signal names in `{roles.long[0]}` and values in `{roles.long[1]}`"] if roles.long else []
        parts += [f"traces in `{roles.trace}`"] if roles.trace else []
        parts.append("time in " + " and ".join(f"`{name}`" for name in roles.time) if roles.time else "no time column")
    return "; ".join(parts)
