"""pandas and polars data frames."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import polars as pl
from numpy.typing import NDArray

from stlkit.io.table.columns import ColumnTable, make_lazy_table
from stlkit.signals.arrays import is_missing, to_array

FRAME_NAME = "the data frame"


def make_frame_table(frame: Any) -> ColumnTable:
    is_polars = isinstance(frame, pl.DataFrame)
    table = make_lazy_table(FRAME_NAME, "data frame", frame.lazy()) if is_polars else _make_pandas_table(frame)
    table.is_dense = True  # pandas cannot distinguish an empty cell from NaN.
    return table


def _make_pandas_table(frame: Any) -> ColumnTable:
    """A named or temporal index is converted to columns."""
    index = frame.index
    if any(index.names) or getattr(index.dtype, "kind", "") in ("m", "M"):
        names = [name or ("time" if index.nlevels == 1 else f"level {i}") for i, name in enumerate(index.names)]
        frame = frame.reset_index(drop=set(names) <= set(frame.columns), names=names, allow_duplicates=True)

    def load_columns(indices: Sequence[int], limit: int | None) -> list[pl.Series]:
        columns = (frame.iloc[:limit, index] for index in indices)
        # The sample keeps a time zone, which numpy lacks.
        columns = (column.astype(str) if limit and hasattr(column.dtype, "tz") else column for column in columns)
        return [convert_array(to_array(column, str(column.name))) for column in columns]

    return ColumnTable(FRAME_NAME, "data frame", [str(name) for name in frame.columns], load_columns)


def convert_array(array: NDArray[Any]) -> pl.Series:
    kind = array.dtype.kind
    if kind in "mM":
        return pl.Series(array if "[ns]" in array.dtype.name else array.astype(f"{kind}8[us]"))
    if kind in "biuf":
        dtype = float if kind == "f" and array.itemsize != 4 else array.dtype.newbyteorder("=")
        return pl.Series(array.astype(dtype, copy=False))
    return pl.Series([format_cell(cell) for cell in array.tolist()], dtype=pl.String)


def format_cell(cell: Any) -> str | None:
    if isinstance(cell, timedelta):
        return f"{cell.days} days {timedelta(seconds=cell.seconds, microseconds=cell.microseconds)}"
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return None if cell is None else "nan" if is_missing(cell) else str(cell)
