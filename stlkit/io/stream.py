"""Reads CSV or JSON Lines from a pipe as the rows arrive."""

import copy
import select
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from io import BufferedIOBase
from typing import Any

from stlkit.errors import DataError, SpecError
from stlkit.io.decoding.decoder import TableDecoder
from stlkit.io.formats.csv.header import CsvLayout, is_data_value
from stlkit.io.formats.csv.reader import CsvTable
from stlkit.io.formats.jsonl import is_json, make_json_table
from stlkit.io.options import ReadOptions
from stlkit.io.table.base import SignalNames
from stlkit.io.table.names import may_be_time_name
from stlkit.io.text import CHUNK_BYTES, TextSource, count_lines, split_chunks
from stlkit.signals import Log

_BURST_BYTES = 1 << 12
_MAX_PREAMBLE_LINES = 30
_POLL_SECONDS = 0.1


def read_stream(
    pipe: BufferedIOBase, signals: SignalNames = None, name: str = "stdin", needs_seconds: bool = False, **options: Any
) -> Iterator[Log]:
    """Yield a log for each chunk of rows. Times are relative to the first row, and categories keep their indices.

    With `needs_seconds`, a first time such as 0, which could be in seconds or in ticks, waits for the next row.
    """
    read_options = ReadOptions.from_keywords({key: options[key] for key in options if key != "format_loader"})
    if read_options.sort or read_options.file_format not in (None, "csv", "jsonl"):
        raise SpecError("A stream is one log of CSV or JSON Lines, and cannot be sorted.")
    if read_options.dbc:
        raise SpecError("A CAN trace cannot be read from a pipe.", "Redirect the file instead: `< trace.log`.")
    reader = _StreamReader(name, signals, read_options, needs_seconds)
    for chunk in split_chunks(iter(lambda: _read_available(pipe), b""), name, read_options.encoding):
        snapshot = copy.deepcopy(reader) if chunk.find(b"\n") < len(chunk) - 1 else None
        try:
            log = reader.read_chunk(chunk)
        except DataError:
            if snapshot and (log := snapshot.read_valid_prefix(chunk)):
                yield log
            raise
        if log:
            yield log
    if reader.head.strip() and (log := reader.read_head(may_wait=False)):
        yield log


class _StreamReader:
    """Buffers lines in `head` until they determine the layout, and then decodes each chunk."""

    def __init__(self, name: str, signals: SignalNames, options: ReadOptions, needs_seconds: bool) -> None:
        self.name, self.options, self.needs_seconds = name, options, needs_seconds
        self.signals = None if signals is None else list(signals)
        self.head, self.line_count = b"", 0
        self.decoder: TableDecoder | None = None
        self.csv_layout: CsvLayout | None = None

    def read_chunk(self, chunk: bytes) -> Log | None:
        line_offset, self.line_count = self.line_count, self.line_count + count_lines(chunk)
        if not self.decoder:
            self.head += chunk
            return self.read_head(may_wait=True)
        text = TextSource(chunk, self.name, "utf-8", self.options.short_rows, line_offset)
        table = CsvTable(text, self.options, self.csv_layout) if self.csv_layout else make_json_table(text)
        if isinstance(table, CsvTable):
            self.options = table.options  # This chunk may have determined the decimal separator.
        rows = self.decoder.decode_table(table)
        return replace(rows.to_log(self.name, self.origin), clock=self.clock) if rows else None

    def read_valid_prefix(self, chunk: bytes) -> Log | None:
        """Read the rows before the first invalid one, since they may already determine a verdict."""
        lines = chunk.splitlines(keepends=True)

        def try_prefix(line_count: int) -> Log | DataError | None:
            try:
                return copy.deepcopy(self).read_chunk(b"".join(lines[:line_count]))
            except DataError as error:
                return error

        count = bisect_left(range(1, len(lines)), True, key=lambda n: isinstance(try_prefix(n), DataError))
        return log if count and isinstance(log := try_prefix(count), Log) else None

    def read_head(self, may_wait: bool) -> Log | None:
        """Decode the buffered lines. If `may_wait`, return None while they are too few to determine the layout."""
        text, file_format = TextSource(self.head, self.name, "utf-8", self.options.short_rows), self.options.file_format
        if not (line_count := sum(bool(line.strip()) for line in text.head)):
            return None
        may_wait &= line_count < _MAX_PREAMBLE_LINES
        is_jsonl = file_format == "jsonl" or (not file_format and is_json(text))
        table = make_json_table(text) if is_jsonl else CsvTable(text, self.options)
        if may_wait and isinstance(table, CsvTable) and not _has_data_started(table, self.signals):
            return None
        decoder = TableDecoder(table, self.signals, self.options, "streaming")
        if not (rows := decoder.decode_table(table)):
            return None
        ticks, clock = rows.timestamps.ticks, rows.timestamps.clock
        if may_wait and self.needs_seconds and clock.unit == "ticks" and ticks[0] == ticks[-1]:
            return None
        self.head, self.decoder, self.origin = b"", decoder, rows.timestamps.earliest
        self.clock = replace(clock, origin=float(self.origin))
        if isinstance(table, CsvTable):
            self.csv_layout, self.options = replace(table.layout, skip_lines=0), table.options
        return rows.to_log(self.name)


def _has_data_started(table: CsvTable, signals: SignalNames) -> bool:
    """Whether the buffered lines end in data, rather than in a title, a header or a row of units."""
    has_header = all(name in table.sample for name in signals) if signals else bool(table.layout.header)
    has_time = any(map(may_be_time_name, table.sample))
    if any(is_data_value(cell) for cells in table.sample.values() for cell in cells):
        return has_header or has_time or len(table.layout.sample_rows) > 2
    return has_header and bool(signals) and not has_time


def _read_available(pipe: BufferedIOBase) -> bytes:
    """Block until data arrives. A pipe's buffer is small, so keep reading while a fast writer refills it."""
    # polars installs a SIGINT handler that restarts a blocked read, so wait in `select`, which Ctrl-C interrupts.
    with suppress(OSError, ValueError):  # Not every stream can be polled.
        while not select.select([pipe], [], [], _POLL_SECONDS)[0]:
            pass
    parts = [pipe.read1(CHUNK_BYTES)]
    size = len(parts[0])
    with suppress(OSError, ValueError):
        while len(parts[-1]) >= _BURST_BYTES and size < CHUNK_BYTES and select.select([pipe], [], [], 0.002)[0]:
            parts.append(pipe.read1(CHUNK_BYTES))
            size += len(parts[-1])
    return b"".join(parts)
