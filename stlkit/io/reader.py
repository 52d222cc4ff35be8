"""Reads a file, a directory or a data frame as logs or as traces."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from stlkit.errors import DataError
from stlkit.io.decoding.decoder import ReadMode, TableDecoder
from stlkit.io.decoding.roles import ColumnRoles
from stlkit.io.decoding.rows import DecodedRows
from stlkit.io.directories import find_logs, list_directory
from stlkit.io.formats.dataframe import FRAME_NAME
from stlkit.io.formats.uea import RegressionTraces
from stlkit.io.merge import find_column_groups, find_px4_prefix, latch_early_samples, merge_topics, name_channels
from stlkit.io.options import ReadOptions, as_list, format_option
from stlkit.io.recordings.assembly import LogAssembler
from stlkit.io.recordings.base import Channel, Recording
from stlkit.io.recordings.names import filter_names, resolve_names
from stlkit.io.registry import get_stem, is_plugin_log, open_source, resolve_path
from stlkit.io.table.base import SignalNames, SourceTable
from stlkit.io.table.names import match_case_variants
from stlkit.signals import Clock, Log, Traces
from stlkit.signals.arrays import is_data_frame

MAX_INSPECTED_CHANNELS = 100


def read_log(source: Any, signals: SignalNames = None, **options: Any) -> Log:
    """Read a file, a directory of topics or a data frame as one log; see `stlkit.read_log`."""
    reader = SourceReader(source, signals, ReadOptions.from_keywords(options))
    if len(logs := reader.to_logs()) > 1:
        hint = f"Use `read_traces` or, if it is one log, pass {format_option('trace', 'none')}."
        raise DataError(f"{reader.name} contains {len(logs)} traces, not one log.", hint)
    return logs[0]


def read_logs(source: Any, signals: SignalNames = None, **options: Any) -> list[Log]:
    """Like `read_log`, but return one log per trace of the source, named `file#trace`."""
    return SourceReader(source, signals, ReadOptions.from_keywords(options)).to_logs()


def read_traces(source: Any, signals: SignalNames = None, **options: Any) -> Traces:
    """Read a data frame, or all logs that match a path or a pattern, as traces; see `stlkit.read_traces`."""
    read_options = ReadOptions.from_keywords(options)
    if is_data_frame(source):
        return SourceReader(source, signals, read_options, "learning").to_traces()
    paths = find_logs([_to_path(source)], **options)
    parts = [SourceReader(path, signals, read_options, "learning").to_traces() for path in paths]
    if len({path.parent for path in paths}) > 1 and read_options.label != "none":
        pairs = zip(parts, paths, strict=True)
        parts = [replace(part, labels=part.labels or (path.parent.name,) * len(part)) for part, path in pairs]
    return parts[0].join(*parts[1:]) if parts[1:] else parts[0]


class FileDataset:
    """The logs that match a path or a pattern, as `Data`. Files are found and read on demand."""

    def __init__(self, pattern: str | Path, options: ReadOptions) -> None:
        self.pattern, self.options = pattern, options

    @cached_property
    def paths(self) -> list[Path]:
        return find_logs([self.pattern], **self.options.to_keywords())

    @cached_property
    def signal_names(self) -> Sequence[str]:
        return SourceReader(self.paths[0], (), self.options).to_logs()[0].signal_names

    def logs(self, signals: SignalNames = None) -> Iterator[Log]:
        return (log for path in self.paths for log in SourceReader(path, signals, self.options).to_logs())

    def traces(self) -> Traces:
        return self._traces

    @cached_property
    def _traces(self) -> Traces:
        return read_traces(self.pattern, **self.options.to_keywords())


@dataclass(frozen=True)
class TableMetadata:
    """How a table was interpreted. `errors` has the signals that could not be decoded.

    `listed_channels` are those of a recording that `inspect` shows without decoding them.
    """

    name: str
    description: str
    row_count: int
    roles: ColumnRoles | None = None
    errors: dict[str, DataError] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    listed_channels: Sequence[Channel] = ()


class SourceReader:
    """Reads one source on construction. `tables` describes each of its tables.

    In `mode` "inspecting", a recording's channels are decoded if they match `patterns` and are few.
    """

    def __init__(
        self,
        source: Any,
        signals: SignalNames,
        options: ReadOptions,
        mode: ReadMode = "checking",
        patterns: Sequence[str] = (),
    ) -> None:
        self.patterns = patterns
        self.name, self.options, self.mode = FRAME_NAME if is_data_frame(source) else str(source), options, mode
        self.signals = None if signals is None else as_list(signals)
        self.tables: list[TableMetadata] = []
        self.real_path = "" if is_data_frame(source) else os.path.realpath(resolve_path(source := _to_path(source)))
        is_directory = os.path.isdir(self.real_path) and not is_plugin_log(source, options)
        self.data = self._read_directory(source) if is_directory else self._read_file(source)

    def to_logs(self) -> list[Log]:
        if isinstance(data := self.data, Traces):
            pairs = zip(data.logs(self.signals), data.ids, strict=True)
            return [replace(log, name=f"{self.name}#{trace_id}") for log, trace_id in pairs]
        return [data] if isinstance(data, Log) else data.to_logs(self.name)

    def to_traces(self) -> Traces:
        if isinstance(self.data, RegressionTraces):
            hint = f"stlkit learns classes. To read the traces alone, pass {format_option('label', 'none')}."
            raise DataError(f"{self.name} is a regression data set: it has `@targetLabel true`.", hint)
        if isinstance(data := self.data, Traces):
            traces = data.select([name for name in data.signals if self.signals is None or name in self.signals])
        elif not (data.signals if isinstance(data, Log) else data.columns):
            raise DataError(f"{self.name} has {'no' if self.signals is None else 'none of the requested'} signals.")
        else:
            traces = replace(data.traces(), ids=("0",)) if isinstance(data, Log) else data.to_traces(self.name)
        return replace(traces, source=self.real_path)

    def _read_file(self, source: Any) -> DecodedRows | Log | Traces:
        data = open_source(source, self.signals, self.options)
        if isinstance(data, Recording):
            with data.resources:
                return self._read_recording(data)
        if isinstance(data, Traces):
            self.tables.append(TableMetadata(self.name, "a trace in each row", len(data)))
            if self.options.sample_rate and data.clock.unit == "steps":
                return replace(data, time=data.axis() / self.options.sample_rate, clock=Clock("s"))
            return data
        if isinstance(data, Log):
            row_count = max((len(series.time) for series in data.signals.values()), default=0)
            self.tables.append(TableMetadata(self.name, "signals with their own timestamps", row_count))
            return replace(data, name=self.name)
        if not self.options.time and (groups := find_column_groups(data)):
            topics = {time: rows for time in groups if (rows := self._read_group(data, time, groups[time]))}
            unread_names = [name for rows in topics.values() for name in rows.signal_names if name not in rows.columns]
            return merge_topics(self.name, topics, unread_names)
        if rows := self._decode_table(data, self.signals, self.options):
            return rows
        raise DataError(f"{self.name} has no rows.")

    def _read_recording(self, recording: Recording) -> Log:
        assembler, listed = LogAssembler(self.name, recording, self.options), []
        if self.mode == "inspecting":
            names = set(filter_names((channel.name for channel in assembler.channels), self.patterns))
            channels = [channel for channel in assembler.channels if channel.name in names]
            listed = channels if len(channels) > MAX_INSPECTED_CHANNELS else []
            log = assembler.read_channels([] if listed else channels)
        else:
            log = assembler.read_signals(self.signals)
        row_count = max((len(series.time) for series in log.signals.values()), default=0)
        truncation = ["The file is truncated, so every signal is unknown at its end."] * recording.is_truncated
        details = assembler.errors, truncation + recording.warnings, listed
        self.tables.append(TableMetadata(self.name, recording.description, row_count, None, *details))
        return log

    def _read_group(self, table: SourceTable, time: str, columns: list[str]) -> DecodedRows | None:
        renames = match_case_variants(self.signals, table.sample)
        names = tuple(renames.get(column, column) for column in columns)
        requested = [name for name in names if self.signals is None or name in self.signals]
        rows = self._decode_table(table, requested, replace(self.options, time=time, trace="none", layout="wide"))
        return rows and replace(rows, signal_names=names)

    def _read_directory(self, directory: Path) -> Log:
        """Read the times and names of every topic, and then the requested columns. Only the latter may fail."""
        options = replace(self.options, trace="none", label="none")
        paths = list_directory(directory, options)[0]
        if (px4_prefix := find_px4_prefix(self.name, list(map(get_stem, paths)))) is not None:
            options = replace(options, time=options.time or "timestamp", time_unit=options.time_unit or "us", sort=True)
        scan_options = options if self.signals is None else replace(options, sort=True, short_rows="skip")
        tables, topics, columns, errors = {}, {}, dict[str, Sequence[str]](), {}
        for path in paths:
            if (topic := get_stem(path)) in tables:
                raise DataError(f"{path} repeats a topic of the log {directory}.", "Pass the files as separate logs.")
            try:
                if not isinstance(table := open_source(path, (), scan_options), SourceTable):
                    raise DataError(f"{path} cannot be a topic of the log {directory}.", "Pass it as a separate log.")
                tables[topic], columns[topic] = path, list(table.sample) * any(table.sample.values())
                if rows := self._decode_table(table, self.signals, scan_options):
                    has_timestamp = px4_prefix is not None and self.signals is not None  # As a signal of a ULog.
                    topics[topic], columns[topic] = rows, [*rows.signal_names, *["timestamp"] * has_timestamp]
            except DataError as error:
                if self.signals is None:
                    raise
                errors[topic] = error
        channels = name_channels(columns, px4_prefix)
        requested = [channel.name for channel in channels] if self.signals is None else self.signals
        selected = resolve_names(self.name, channels, requested)
        for topic in errors:  # A missing signal may be in a file whose columns are unknown.
            if not topics or (topic not in tables and len(selected) < len(set(requested))):
                raise errors[topic]
        for topic, path in tables.items():
            names = {name: channel.key[1] for name, channel in selected.items() if channel.key[0] == topic}
            rows = topics.pop(topic, None)
            if names and self.signals is not None:
                rows = self._decode_table(cast(SourceTable, open_source(path, (), options)), names.values(), options)
            if rows:
                decoded = {name: rows.columns[column] for name, column in names.items() if column in rows.columns}
                topics[topic] = replace(rows, columns=decoded)
        read_channels = set(selected.values())
        unread_names = [channel.name for channel in channels if channel not in read_channels]
        return merge_topics(self.name, topics if px4_prefix is None else latch_early_samples(topics), unread_names)

    def _decode_table(self, table: SourceTable, signals: SignalNames, options: ReadOptions) -> DecodedRows | None:
        decoder = TableDecoder(table, signals, options, self.mode)
        rows = decoder.decode_table(table)
        roles = replace(decoder.roles, trace=decoder.roles.trace if rows and rows.ids else None)
        row_count = int(rows.offsets[-1]) if rows else 0
        self.tables.append(TableMetadata(table.name, table.description, row_count, roles, decoder.errors))
        return rows


def _to_path(source: Any) -> Path:
    if not isinstance(source, str | os.PathLike) or "\0" in str(source) or not str(source):
        raise DataError(f"Expected a path or a data frame, not {source!r:.60}.")
    return Path(os.path.expanduser(source))
