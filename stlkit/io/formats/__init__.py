"""The built-in log formats."""

import pluggy

lazy from stlkit.io.formats.base import LogFormat
lazy from stlkit.io.formats.csv.reader import CsvFormat
lazy from stlkit.io.formats.excel import ExcelFormat
lazy from stlkit.io.formats.jsonl import JsonLinesFormat
lazy from stlkit.io.formats.npz import NumpyFormat
lazy from stlkit.io.formats.parquet import ParquetFormat
lazy from stlkit.io.formats.uea import UeaFormat


@pluggy.HookimplMarker("stlkit")  # The same as `stlkit.plugin.hookimpl`, which is in a higher layer.
def stlkit_formats() -> list[LogFormat]:
    return [CsvFormat(), JsonLinesFormat(), ParquetFormat(), ExcelFormat(), NumpyFormat(), UeaFormat()]
