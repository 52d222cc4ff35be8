"""Workbooks. A sheet is converted to CSV, so that title rows and missing-value markers are handled the same way."""

import csv
import io
import re
from dataclasses import replace
from functools import cache, partial, reduce
from typing import IO, Any
lazy import zipfile

lazy from python_calamine import CalamineError, CalamineWorkbook, CellError

from stlkit.errors import DataError, suggest_name
from stlkit.io.formats.base import LogFile
from stlkit.io.formats.csv.reader import CsvTable
from stlkit.io.formats.dataframe import format_cell
from stlkit.io.options import ReadOptions, format_option
from stlkit.io.table.base import SignalNames
from stlkit.io.text import TextSource, validate_expansion

_FORMULA_CELL = rb'<c( r="\w+")?(?![^>]* t="str")[^>]*>\s*<f\b[^>]*(?:/>|>[^<]*</f>)\s*(?:<v ?/>|<v>%b</v>)?\s*</c>'
_FILLED_CELL = rb' r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>\s*<(?!/)'
_MAX_CELLS, _MAX_CELLS_PER_BYTE = 5_000_000, 20  # A sheet is refused only if it exceeds both.
_XLSXWRITER_SIGNATURE = b'calcId="124519" fullCalcOnLoad="1"'  # XlsxWriter stores 0 as the result of every formula.


class ExcelFormat:
    name, extensions = "xlsx", ("xlsx", "xlsm", "xlsb", "xls", "ods")

    def read(self, file: LogFile, signals: SignalNames, options: ReadOptions) -> CsvTable:
        with file.open() as stream:
            size = stream.seek(0, io.SEEK_END)
            try:
                workbook = CalamineWorkbook.from_filelike(_prepare_workbook(stream, file.name, size))
                sheet = _select_sheet(workbook, file.name, options.sheet)
            except (CalamineError, zipfile.BadZipFile, RuntimeError) as error:
                raise DataError(f"Cannot read {file.name} as a workbook: {error}.") from error
        _validate_range(file.name, size, sheet.total_height + 1, sheet.total_width + 1)
        buffer, first_column = io.StringIO(), sheet.start[1]
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        csv.writer(buffer).writerows(map(_format_sheet_cell, row[first_column:]) for row in rows)
        table = CsvTable(TextSource(buffer.getvalue().encode(), file.name, "utf-8"), replace(options, separator=","))
        table.description, table.line_noun = f"sheet {sheet.name} of a workbook", "row"
        return table


def _validate_range(name: str, size: int, row_count: int, column_count: int) -> None:
    """calamine allocates every cell up to the last row and the last column."""
    if row_count * column_count > (limit := max(_MAX_CELLS, _MAX_CELLS_PER_BYTE * size)):
        message = f"{name} has a sheet of {row_count:,} rows by {column_count:,} columns, over {limit:,} cells."
        raise DataError(message, "Delete the stray cells outside the table, or save it as CSV.")


def _prepare_workbook(file: IO[bytes], name: str, size: int) -> IO[bytes]:
    """Enforce the limits, and rewrite formulas without a stored result as #N/A, which calamine would read as empty."""
    rewritten, total_count = io.BytesIO(), 0
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as source, zipfile.ZipFile(rewritten, "w") as target:
            validate_expansion(name, sum(member.file_size for member in source.filelist), size)
            members = source.namelist()
            stores_zeros = "xl/workbook.xml" in members and _XLSXWRITER_SIGNATURE in source.read("xl/workbook.xml")
            pattern = re.compile(_FORMULA_CELL % (b"0?" * stores_zeros))
            for member in members:
                content = source.read(member)
                if member.startswith("xl/worksheets/") and re.search(rb"<f[ >]", content):
                    content, count = pattern.subn(rb'<c\1 t="e"><v>#N/A</v></c>', content)
                    total_count += count
                if member.startswith("xl/worksheets/") and (last := re.match(rb"(?s).*" + _FILLED_CELL, content)):
                    columns = {cell[1] for cell in re.finditer(_FILLED_CELL, content)}
                    numbers = (reduce(lambda total, letter: 26 * total + letter - 64, key, 0) for key in columns)
                    _validate_range(name, size, int(last[2]), max(numbers))
                target.writestr(member, content)
    result = rewritten if total_count else file
    result.seek(0)
    return result


def _select_sheet(workbook: Any, name: str, requested: str | None) -> Any:
    if requested is not None and requested not in workbook.sheet_names:
        raise DataError(f"{name} has no sheet `{requested}`.", suggest_name(requested, workbook.sheet_names))
    load_sheet = cache(partial(workbook.get_sheet_by_name, load_merged_cells=False))
    candidates = [title for title in workbook.sheet_names if requested in (None, title) and load_sheet(title).start]
    if len(candidates) > 1:  # Ignore sheets of notes.
        candidates = [title for title in candidates if _has_numbers(load_sheet(title))] or candidates
    if len(candidates) > 1:
        hint = f"Choose one with {format_option('sheet', candidates[0])}."
        raise DataError(f"{name} has data in several sheets: {', '.join(candidates)}.", hint)
    if not candidates:
        raise DataError(f"{name} is empty.")
    return load_sheet(candidates[0])


def _has_numbers(sheet: Any) -> bool:
    return any(isinstance(cell, int | float) for row in sheet.to_python(nrows=200) for cell in row)


def _format_sheet_cell(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() else f"{cell:.15g}"  # As displayed, so that 0.1 + 0.2 is 0.3.
    return "#N/A" if isinstance(cell, CellError) else " ".join((format_cell(cell) or "").splitlines())
