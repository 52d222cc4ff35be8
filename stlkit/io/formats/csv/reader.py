"""Delimited text as a table."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice

import polars as pl

from stlkit.errors import DataError
from stlkit.io.formats.base import LogFile
from stlkit.io.formats.csv.dialect import detect_decimal_separator
from stlkit.io.formats.csv.fast_path import parse_regular_rows
from stlkit.io.formats.csv.header import CsvLayout, NumberedRow, Row, detect_layout, get_used_width, split_rows
from stlkit.io.options import ReadOptions, format_option
from stlkit.io.table.base import Cells, ColumnRequest, SignalNames, SourceTable, parse_floats
from stlkit.io.table.numbers import find_decimal_separators, is_number
from stlkit.io.table.parsing import concatenate_cells, make_cells
from stlkit.io.text import CHUNK_BYTES, Chunk, TextSource, translate_read_errors

_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
_MAX_THREADS = 8


class CsvFormat:
    name, extensions = "csv", ("csv", "tsv", "tab", "txt", "dat", "lvm")

    def read(self, file: LogFile, signals: SignalNames, options: ReadOptions) -> CsvTable:
        return CsvTable(file.load_text(options), options)


class CsvTable(SourceTable):
    """polars parses chunks of regular rows; any other chunk is split and validated row by row.

    `layout` is passed for a chunk of a stream.
    """

    line_noun = "line"

    def __init__(self, text: TextSource, options: ReadOptions, layout: CsvLayout | None = None) -> None:
        self.text, self.name, self.options = text, text.name, options
        with translate_read_errors(self.name):
            self.layout = layout = layout or detect_layout(text.head, options, self.name)
        rows, delimiter, self.time_units = layout.sample_rows, layout.delimiter, layout.time_units
        self.sample = {name: [row[index] for row in rows] for index, name in enumerate(layout.names)}
        if options.decimal:
            self.decimal_separators = frozenset(options.decimal)
        elif delimiter == ";" or any("," in "".join(row) for row in rows):
            self.decimal_separators = find_decimal_separators(cell for row in rows for cell in row)
        if delimiter == ";" and not self.decimal_separators:
            self.options = replace(options, decimal=detect_decimal_separator(self._iter_chunks(), self.name))
            self.decimal_separators = frozenset(self.options.decimal or "")
        self.use_fast_path = delimiter != " " and delimiter.isascii()
        self.description = f"text separated by {_DELIMITER_NAMES.get(delimiter, delimiter)}"

    def fetch_cells(self, requests: Sequence[ColumnRequest]) -> dict[ColumnRequest, Cells]:
        indices = {name: index for index, name in enumerate(self.layout.names)}
        requested, separators = {indices[request.column] for request in requests}, self.decimal_separators
        # polars parses numbers faster during the scan than afterwards.
        numeric = requested - {
            indices[column]
            for column, parser in requests
            if parser is not parse_floats or not all(map(is_number, self.get_valid_sample(column)[:8]))
        }

        def parse_chunk(chunk: Chunk) -> dict[ColumnRequest, Cells]:
            frame = None
            if self.use_fast_path:
                frame = parse_regular_rows(chunk[1], self.layout, requested, numeric, separators == {","})
            if frame is None:
                rows = [row for _, row in self._split_chunk(chunk)]
                frame = pl.DataFrame(pl.Series(str(i), [row[i] for row in rows], pl.String) for i in requested)
            return {r: make_cells(frame[str(indices[r.column])], r.parser, separators) for r in requests}

        chunks = self._iter_chunks()
        if len(first_chunks := list(islice(chunks, 2))) < 2:
            return concatenate_cells(map(parse_chunk, first_chunks or [(0, b"")]), 0)
        capacity = int(1.1 * self.text.size * len(self.text.head) / sum(map(len, self.text.head)))
        with ThreadPoolExecutor(thread_count := min(pl.thread_pool_size() + 1, _MAX_THREADS)) as pool:
            batches = pool.map(parse_chunk, chain(first_chunks, chunks), buffersize=2 * thread_count)
            return concatenate_cells(batches, capacity)

    def locate_row(self, row: int) -> str:
        line_number, _ = next(islice(self.iter_rows(), row, None))
        return f"{self.line_noun} {line_number}"

    def iter_rows(self, allow_ragged: bool = False) -> Iterator[NumberedRow]:
        """Yield the data rows with their line numbers, validating their width unless `allow_ragged`."""
        return (row for chunk in self._iter_chunks() for row in self._split_chunk(chunk, allow_ragged))

    def _iter_chunks(self) -> Iterator[Chunk]:
        skip_count = self.layout.skip_lines
        for line_offset, content in self.text.iter_chunks(CHUNK_BYTES):
            ends = [0, *(line.end() for line in islice(re.finditer(rb"\r\n?|\n|(?<![\r\n])\Z", content), skip_count))]
            skip_count -= len(ends) - 1
            if ends[-1] < len(content):
                yield line_offset + len(ends) - 1, content[ends[-1] :]

    def _split_chunk(self, chunk: Chunk, allow_ragged: bool = False) -> Iterator[NumberedRow]:
        layout, column_count, line_number = self.layout, len(self.layout.names), chunk[0]
        try:
            for line, row in split_rows(io.StringIO(chunk[1].decode(), newline=""), layout.delimiter, strict=True):
                line_number = chunk[0] + line
                if layout.is_skipped(row):
                    continue
                if len(row) == column_count:
                    yield line_number, row
                elif allow_ragged or self._accept_ragged_row(line_number, row):
                    yield line_number, row + [""] * (column_count - len(row))
        except csv.Error as error:
            raise DataError(f"{self.name}, line {line_number + 1}: malformed quoted cell ({error}).") from error

    def _accept_ragged_row(self, line_number: int, row: Row) -> bool:
        """Return whether to keep a row of the wrong width, or raise `DataError` if the options do not decide."""
        column_count, location = len(self.layout.names), f"{self.name}, {self.line_noun} {line_number}"
        if get_used_width(row) > column_count:
            raise DataError(
                f"{location}: the row has {get_used_width(row)} cells, but there are {column_count} columns.",
                f"Quote cells with a delimiter, or name all columns with {format_option('columns', 'A,B,...')}.",
            )
        if self.layout.names[len(row) :] == ["Comment"]:  # LabVIEW omits an empty comment cell.
            return True
        if len(row) < column_count and not self.options.short_rows:
            raise DataError(
                f"{location}: the row has only {len(row)} of {column_count} cells, so it may be truncated.",
                f"Skip such rows with {format_option('short_rows', 'skip')}, or append empty cells with `pad`.",
            )
        return len(row) > column_count or self.options.short_rows == "pad"
