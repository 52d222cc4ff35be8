"""Parquet files."""

import json
import os

import polars as pl

from stlkit.io.formats.base import LogFile
from stlkit.io.options import ReadOptions
from stlkit.io.table.base import SignalNames
from stlkit.io.table.columns import ColumnTable, make_lazy_table, translate_polars_errors


class ParquetFormat:
    name, extensions = "parquet", ("parquet", "pq")

    def read(self, file: LogFile, signals: SignalNames, options: ReadOptions) -> ColumnTable:
        os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")  # Otherwise it panics on the zone +05:30.
        with translate_polars_errors(file.name):
            frame = pl.scan_parquet(file.content, glob=False, hive_partitioning=False)
            pandas_metadata = json.loads(pl.read_parquet_metadata(file.content).get("pandas", "{}"))
            names = frame.collect_schema()
            for index in pandas_metadata.get("index_columns", ()):
                if isinstance(index, dict) and index["name"] not in (None, *names):  # A RangeIndex has no column.
                    values = pl.int_range(pl.len()) * index["step"] + index["start"]
                    frame = frame.select(values.alias(str(index["name"])), pl.all())
            table = make_lazy_table(file.name, "Parquet", frame)
        table.is_dense = bool(pandas_metadata)  # pandas stores NaN as null.
        return table
