"""Conversion of polars columns to `Cells`, shared by all tabular formats."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stlkit.io.table.base import SAMPLE_ROW_COUNT, CellParser, Cells, ColumnRequest, keep_text, parse_floats

POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


def make_cells(column: pl.Series, parser: CellParser, decimal_separators: frozenset[str]) -> Cells:
    """Apply `parser` to the text of `column`, unless its type already has the values."""
    if column.null_count():
        return replace(
            make_cells(column.drop_nulls(), parser, decimal_separators), is_filled=column.is_not_null().to_numpy()
        )
    dtype = column.dtype
    if (dtype.is_numeric() or dtype == pl.Boolean) and parser is parse_floats:
        return Cells((column.cast(pl.Float64) if dtype.is_decimal() else column).to_numpy())
    if dtype.is_temporal() and dtype != pl.Time and parser is not keep_text:
        return Cells(column.to_numpy())
    texts = cast_to_strings(column)
    has_commas = parser is parse_floats and decimal_separators == {","}  # Then a cell with a point stays a string.
    numbers = parser(texts.str.replace_many([".", ","], ["p", "."]) if has_commas else texts)
    if not numbers.null_count():
        return Cells(numbers.to_numpy())
    strings = texts.filter(is_string := numbers.is_null())
    distinct = strings.head(SAMPLE_ROW_COUNT).unique(maintain_order=True)  # Usually all, and half the time.
    if (string_codes := strings.cast(pl.Enum(distinct), strict=False)).null_count():
        string_codes = strings.cast(pl.Enum(distinct := strings.unique(maintain_order=True)))
    if not distinct.equals(distinct.str.strip_chars()):
        return make_cells(texts.str.strip_chars(), parser, decimal_separators)
    codes = np.full(len(texts), -1, np.int32)
    codes[is_string.to_numpy()] = string_codes.to_physical().to_numpy()
    return Cells(numbers.fill_null(0).to_numpy(), codes, distinct.to_list())


def cast_to_strings(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Duration:
        micros = column.dt.total_microseconds()
        seconds = micros // 10**6
        parts = [(seconds // 3600, 1), (seconds // 60 % 60, 2), (seconds % 60, 2), (micros % 10**6, 6)]
        hours, minutes, seconds, fraction = (part.cast(pl.String).str.zfill(width) for part, width in parts)
        return hours + ":" + minutes + ":" + seconds + "." + fraction
    if isinstance(dtype := column.dtype, pl.Datetime) and (zone := dtype.time_zone or "").startswith(("+", "-")):
        offset = datetime.strptime(zone, "%z").utcoffset()  # polars formats only named zones.
        return (column.to_physical().cast(pl.Datetime(dtype.time_unit)) + offset).cast(pl.String) + zone
    if column.dtype == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        cells = (c.decode(errors="replace").rstrip("\0") if isinstance(c, bytes) else c for c in column.to_list())
        return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
    return column.cast(pl.String)


def concatenate_cells(batches: Iterable[Mapping[ColumnRequest, Cells]], capacity: int) -> dict[ColumnRequest, Cells]:
    """Preallocating `capacity` rows avoids holding a long file in memory twice."""
    builders: dict[ColumnRequest, _CellsBuilder] = {}
    for batch in batches:
        for request, cells in batch.items():
            builders.setdefault(request, _CellsBuilder(capacity)).append_cells(cells)
    return {request: builder.build_cells() for request, builder in builders.items()}


class _CellsBuilder:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.string_codes = capacity, {"": 0}
        self.cell_count = self.row_count = 0
        self.numbers: NDArray[Any] = np.zeros(0)
        self.codes: NDArray[np.int32] | None = None
        self.is_filled: NDArray[np.bool_] | None = None

    def append_cells(self, cells: Cells) -> None:
        start, stop, row_count = self.cell_count, self.cell_count + len(cells.numbers), self.row_count + len(cells)
        self.numbers = self._write_values(self.numbers, start, stop, cells.numbers, 0)
        lookup = [self.string_codes.setdefault(string, len(self.string_codes)) for string in cells.strings]
        codes = None if cells.codes is None else np.array([*lookup, -1], np.int32).take(cells.codes)
        self.codes = self._write_values(self.codes, start, stop, codes, -1)
        self.is_filled = self._write_values(self.is_filled, self.row_count, row_count, cells.is_filled, True)
        self.cell_count, self.row_count = stop, row_count

    def build_cells(self) -> Cells:
        codes = None if self.codes is None else self.codes[: self.cell_count]
        is_filled = None if self.is_filled is None else self.is_filled[: self.row_count]
        return Cells(self.numbers[: self.cell_count], codes, list(self.string_codes), is_filled)

    def _write_values(self, buffer: Any, start: int, stop: int, values: Any, default: int) -> Any:
        """Return `buffer` with `values` from `start` to `stop`. Either is None if all its items are `default`."""
        if buffer is None and values is None:
            return None
        if buffer is None or stop > len(buffer) or (not start and values is not None):
            dtype = buffer.dtype if values is None else values.dtype
            previous, buffer = buffer, np.empty(max(stop, self.capacity, 2 * start), dtype)
            if start:
                buffer[:start] = default if previous is None else previous[:start]
        buffer[start:stop] = default if values is None else values
        return buffer
