"""Converts tables to display text, data frames and CSV."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import pandas

from stlkit.errors import StlkitError
from stlkit.language.ast import Node
from stlkit.report.text import escape_control_characters, split_clauses
from stlkit.results.blocks import Cell, Note, Table, Tone

_MAX_DECIMALS = 4
_NUMBER = re.compile(r"[-+]?(?:[\d,.]*(?:e[-+]?\d+)?%?|inf|nan)")


class FormattedCell(NamedTuple):
    text: str
    tone: Tone
    is_formula: bool
    source: Cell


class FormattedColumn(NamedTuple):
    title: str
    cells: Sequence[FormattedCell]
    is_numeric: bool


def format_columns(table: Table, max_rows: int | None) -> list[FormattedColumn]:
    """Format at most `max_rows` rows of `table`. The first column identifies the rows, so it is never numeric."""
    rows, columns = _truncate_rows(table.rows, max_rows), []
    for index, title in enumerate(table.columns):
        cells = [row[index] for row in rows]
        texts = _format_values(list(map(_get_cell_value, cells)))
        formatted = [
            FormattedCell(split_clauses(text), "plain", True, cell)
            if isinstance(cell, Node)
            else FormattedCell(text, cell.tone if isinstance(cell, Note) else "plain", False, cell)
            for cell, text in zip(cells, texts, strict=True)
        ]
        is_numeric = index > 0 and all(map(_NUMBER.fullmatch, texts))
        columns.append(FormattedColumn(escape_control_characters(str(title)), formatted, is_numeric))
    return columns


def _get_cell_value(cell: object) -> str | float | None:
    if isinstance(cell, np.generic):
        cell = cell.item()
    if cell is None or isinstance(cell, int | float):
        return cell
    return cell.text if isinstance(cell, Note) else str(cell)


def _format_values(values: Sequence[str | float | None]) -> list[str]:
    """All floats in a column get the same number of decimals, if `_MAX_DECIMALS` suffice."""
    texts = list(map(_format_value, values))
    floats = {index: value for index, value in enumerate(values) if isinstance(value, float) and math.isfinite(value)}
    decimals = max((len(texts[index].partition(".")[2]) for index in floats), default=0)
    if decimals <= _MAX_DECIMALS and not any("e" in texts[index] for index in floats):
        for index, value in floats.items():
            texts[index] = f"{value:z.{decimals}f}"
    return texts


def _format_value(value: str | float | None) -> str:
    """A float gets four significant digits, or all of its integer digits."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:z.4g}"
    return escape_control_characters(str(value))


def _truncate_rows(rows: Sequence[Sequence[Cell]], limit: int | None) -> Sequence[Sequence[Cell]]:
    """Return at most `limit` rows in their original order, preferring those with a `bad`, then a `warning` cell."""
    if limit is None or len(rows) <= limit:
        return rows

    def rank_row(index: int) -> int:
        tones = {cell.tone for cell in rows[index] if isinstance(cell, Note)}
        return 0 if "bad" in tones else 1 if "warning" in tones else 2

    return [rows[index] for index in sorted(sorted(range(len(rows)), key=rank_row)[:limit])]


def to_data_frame(table: Table) -> Any:
    try:
        return pandas.DataFrame([list(map(_get_cell_value, row)) for row in table.rows], columns=list(table.columns))
    except ImportError:
        raise StlkitError("A data frame needs pandas.", "Install `stlkit[frames]`.") from None


def render_csv(tables: Mapping[str, Table]) -> str:
    """Render `tables` separated by empty rows. If there are several, each one's name precedes it."""
    rows: list[Sequence[Cell]] = []
    for name, table in tables.items():
        if table.columns:
            rows += [[]] * bool(rows) + [[name]] * (len(tables) > 1)
            rows += [table.columns, *table.rows]
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_escape_csv_cell, row) for row in rows)
    return output.getvalue()


def _escape_csv_cell(cell: Cell) -> str | float | None:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value := _get_cell_value(cell), str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) and not value[1:].replace(".", "", 1).isdecimal()
    return "'" * is_formula + escape_control_characters(value)
