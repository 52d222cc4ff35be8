"""Tables whose columns load as polars series."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from stlkit.errors import DataError
from stlkit.io.table.base import SAMPLE_ROW_COUNT, Cells, ColumnRequest, SourceTable, deduplicate_names, make_nulls
from stlkit.io.table.numbers import find_decimal_separators
from stlkit.io.table.parsing import POLARS_ERRORS, cast_to_strings, concatenate_cells, make_cells

MAX_LIST_ITEMS = 1000
_MAX_DECIMAL_DIGITS = 38  # polars cannot load a wider decimal.
type ColumnLoader = Callable[[Sequence[int], int | None], list[pl.Series]]  # (column indices, row limit)


@contextmanager
def translate_polars_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (*POLARS_ERRORS, json.JSONDecodeError) as error:
        raise DataError(f"Cannot read {name}: {str(error).strip().splitlines()[0][:200]}") from error


class ColumnTable(SourceTable):
    def __init__(self, name: str, description: str, column_names: Sequence[str], load_columns: ColumnLoader) -> None:
        self.name, self.description = name, description
        self._load_columns = translate_polars_errors(name)(load_columns)
        self._indices = {column: index for index, column in enumerate(deduplicate_names(column_names))}
        heads = self._load_columns(range(len(column_names)), SAMPLE_ROW_COUNT)
        self.sample = {
            column: [(cell or "").strip() for cell in cast_to_strings(head).to_list()]
            for column, head in zip(self._indices, heads, strict=True)
        }
        comma_cells = (cell for cells in self.sample.values() for cell in cells if "," in cell)
        self.decimal_separators = find_decimal_separators(comma_cells)

    def fetch_cells(self, requests: Sequence[ColumnRequest]) -> dict[ColumnRequest, Cells]:
        names = list(dict.fromkeys(request.column for request in requests if request.column in self._indices))
        loaded = self._load_columns([self._indices[name] for name in names] or [0], None)
        columns = dict(zip(names, loaded, strict=False))
        nulls = make_nulls(len(loaded[0]), pl.String)  # A chunk of a stream may lack a JSON key.
        cells = {r: make_cells(columns.get(r.column, nulls), r.parser, self.decimal_separators) for r in requests}
        return concatenate_cells([cells], 0)


def make_text_table(name: str, description: str, columns: Mapping[str, Sequence[str | None]]) -> ColumnTable:
    series = [pl.Series(cells, dtype=pl.String) for cells in columns.values()]
    return ColumnTable(name, description, list(columns), lambda indices, limit: [series[i][:limit] for i in indices])


def make_lazy_table(name: str, description: str, frame: pl.LazyFrame) -> ColumnTable:
    schema = frame.collect_schema().items()
    leaves = [leaf for i, (key, dtype) in enumerate(schema) for leaf in _flatten_column(frame, key, pl.nth(i), dtype)]

    def load_columns(indices: Sequence[int], limit: int | None) -> list[pl.Series]:
        if limit is None:  # Where memory is too small, numpy raises `MemoryError`, but polars would abort the process.
            np.empty((frame.select(pl.len()).collect().item(), 2 * len(indices)))
        selection = frame.select(leaves[index][1].alias(str(index)) for index in indices)
        return (selection if limit is None else selection.head(limit)).collect().get_columns()

    return ColumnTable(name, description, [key for key, _ in leaves], load_columns)


def _flatten_column(frame: pl.LazyFrame, name: str, column: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
    """Expand the fields of a struct to `outer.inner`, and the items of a list to `name[0]`."""
    if isinstance(dtype, pl.BaseExtension):
        yield from _flatten_column(frame, name, column.ext.storage(), dtype.ext_storage())
    elif isinstance(dtype, pl.Struct):
        for index, field in enumerate(dtype.fields):
            yield from _flatten_column(frame, f"{name}.{field.name}", column.struct[index], field.dtype)
    elif isinstance(dtype, pl.List | pl.Array):
        items = column.cast(pl.List(dtype.inner)).list
        for index in range(min(MAX_LIST_ITEMS, frame.select(items.len().max()).collect().item() or 0)):
            yield from _flatten_column(frame, f"{name}[{index}]", items.get(index, null_on_oob=True), dtype.inner)
    elif not (isinstance(dtype, pl.Decimal) and (dtype.precision or 0) > _MAX_DECIMAL_DIGITS):
        yield name, column
