"""Fetched cells whose rows can be filtered, reordered and grouped."""

from functools import partial
from unicodedata import normalize

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stlkit.errors import DataError
from stlkit.io.options import format_option
from stlkit.io.table.base import Cells, ColumnRequest, ErrorFactory, Indices, SourceTable, keep_text, parse_floats
from stlkit.io.table.numbers import format_as_category, is_number
from stlkit.signals.arrays import MIN_WIDE_INTEGER

type Factorization = tuple[Indices, list[str]]  # Each row's index into the distinct values.


class CellBatch:
    """Tracks each row's original index, so that errors report the position in the source."""

    def __init__(self, table: SourceTable, requests: list[ColumnRequest]) -> None:
        self.table, self.cells = table, table.fetch_cells(requests)
        self.source_rows: Indices | None = None
        self._refetch_wide_integers()

    def _refetch_wide_integers(self) -> None:
        """Parse a column again, as integers, if floats rounded its values."""
        for request, cells in self.cells.items():
            if request.parser is not parse_floats or cells.numbers.dtype != np.float64 or not len(cells.numbers):
                continue
            minimum, maximum = np.fmin.reduce(cells.numbers), np.fmax.reduce(cells.numbers)
            if MIN_WIDE_INTEGER <= max(maximum, -minimum) <= 2.0**64 and not (cells.numbers % 1 > 0).any():
                parser = partial(pl.Series.cast, dtype=pl.Int64 if minimum < 0 else pl.UInt64, strict=False)
                exact_request = ColumnRequest(request.column, parser)
                exact = self.table.fetch_cells([exact_request])[exact_request]
                if not any(map(is_number, exact.strings)):
                    self.cells[request] = exact

    def __len__(self) -> int:
        return len(next(iter(self.cells.values())))

    def select_rows(self, rows: Indices) -> None:
        self.cells = {request: cells.to_dense().take_rows(rows) for request, cells in self.cells.items()}
        self.source_rows = rows if self.source_rows is None else self.source_rows[rows]

    def drop_blank_rows(self, time: ColumnRequest) -> None:
        """Remove rows that have neither a time nor a value."""
        if _mask_blank(self.cells[time]).any():
            self.select_rows(np.flatnonzero(~np.logical_and.reduce(list(map(_mask_blank, self.cells.values())))))

    def make_error(self, row: int, message: str, hint: str | None = None) -> DataError:
        return self.table.make_error(row if self.source_rows is None else int(self.source_rows[row]), message, hint)

    def make_error_factory(self, rows: Indices | None) -> ErrorFactory:
        """Return a `make_error` that takes an index into `rows`."""
        return lambda row, message, hint: self.make_error(row if rows is None else int(rows[row]), message, hint)

    def factorize_column(self, request: ColumnRequest) -> Factorization:
        """Encode a key column, with its distinct values in order of first appearance."""
        cells = self.cells[request].to_dense()
        codes, texts = np.full(len(cells), -1) if cells.codes is None else cells.codes, list(cells.strings)
        if (is_numeric := codes < 0).any():
            distinct = np.unique(cells.numbers[is_numeric])
            codes = np.where(is_numeric, np.searchsorted(distinct, cells.numbers) + len(texts), codes)
            texts += map(format_as_category, distinct.tolist())
        keys: dict[str, int] = {}
        new_codes = np.zeros(len(texts), np.intp)
        for code in pl.Series(codes).unique(maintain_order=True).to_list():
            new_codes[code] = keys.setdefault(normalize("NFC", texts[code]), len(keys))
        return new_codes.take(codes), list(keys)

    def factorize_trace_ids(self, request: ColumnRequest) -> Factorization:
        """Forward-fill empty IDs, since a spreadsheet may have the ID only in the first row of a trace."""
        codes, ids = self.factorize_column(request)
        if "" in ids[1:]:
            blank = ids.index("")
            codes = codes[np.maximum.accumulate(np.where(codes == blank, 0, np.arange(len(codes))))]
            return codes - (codes > blank), ids[:blank] + ids[blank + 1 :]
        return codes, ids

    def read_labels(self, request: ColumnRequest, offsets: NDArray[np.int64], strict: bool) -> tuple[str, ...] | None:
        """Return each trace's label, or None if there are none or, unless `strict`, if they vary within a trace."""
        codes, labels = self.factorize_column(request)
        codes = np.array([-1 if label in ("", "nan") else code for code, label in enumerate(labels)])[codes]
        label_codes = np.maximum.reduceat(codes, offsets[:-1])
        expected = np.repeat(label_codes, np.diff(offsets))
        conflicts = (codes >= 0) & (codes != expected)
        if (label_codes < 0).all() or (conflicts.any() and not strict):
            return None
        if (label_codes < 0).any():
            raise self.make_error(int(offsets[label_codes.argmin()]), f"this trace has no label in `{request.column}`.")
        if conflicts.any():
            row = int(conflicts.argmax())
            hint = f"Specify the column of trace IDs with {format_option('trace', 'COLUMN')}, or pass --label none."
            message = f'one trace is labelled both "{labels[codes[row]]}" and "{labels[expected[row]]}".'
            raise self.make_error(row, message, hint)
        return tuple(labels[code] for code in label_codes.tolist())


def make_key_request(table: SourceTable, column: str) -> ColumnRequest:
    """Parse short integers as numbers, so that 1.0 equals 1. Keys such as 007 and 1.10 must stay text."""
    cells = [cell.removesuffix(".0") for cell in table.sample[column] if cell]
    is_integer = all(cell.isascii() and cell.isdigit() and len(cell) < 10 and str(int(cell)) == cell for cell in cells)
    return ColumnRequest(column, parse_floats if is_integer else keep_text)


def _mask_blank(cells: Cells) -> NDArray[np.bool_]:
    cells = cells.to_dense()
    blank = cells.mask_strings([string in ("", "nan") for string in cells.strings])
    return blank | np.isnan(cells.numbers) if cells.numbers.dtype.kind in "fmM" else blank
