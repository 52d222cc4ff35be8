"""JSON Lines, or one JSON array of objects."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import polars as pl

from stlkit.errors import DataError
from stlkit.io.formats.base import LogFile
from stlkit.io.options import ReadOptions
from stlkit.io.table.base import SAMPLE_ROW_COUNT, SignalNames
from stlkit.io.table.columns import MAX_LIST_ITEMS, ColumnTable, make_lazy_table, make_text_table
from stlkit.io.table.parsing import POLARS_ERRORS
from stlkit.io.text import CHUNK_BYTES, TextSource

_PREFIX_BYTES = 1 << 12


class JsonLinesFormat:
    name, extensions = "jsonl", ("jsonl", "ndjson")

    def read(self, file: LogFile, signals: SignalNames, options: ReadOptions) -> ColumnTable:
        return make_json_table(file.load_text(options))


def is_json(text: TextSource) -> bool:
    return re.match(r"\s*(\[\s*)?\{", text.read_text(_PREFIX_BYTES)) is not None


def make_json_table(text: TextSource) -> ColumnTable:
    """Input that polars rejects, such as NaN, goes to Python's parser, which reads it or reports the line."""
    table, records = None, [] if _is_array(text) else list(islice(_iter_records(text), SAMPLE_ROW_COUNT))
    # polars would round a time with nanoseconds to a float.
    if len(records) == SAMPLE_ROW_COUNT and not re.search(r"\d{10}\.\d{8}", str(records)):
        with suppress(*POLARS_ERRORS):
            content = b"".join(chunk for _, chunk in text.iter_chunks(CHUNK_BYTES, is_csv=False))
            table = make_lazy_table(text.name, "JSON Lines", pl.read_ndjson(content, infer_schema_length=None).lazy())
    table = table or _parse_with_python(text)
    table.locate_row = lambda row: next(islice(_iter_records(text), row, None))[0]  # type: ignore[method-assign]
    return table


def _is_array(text: TextSource) -> bool:
    return text.read_text(_PREFIX_BYTES).lstrip().startswith("[")


def _parse_with_python(text: TextSource) -> ColumnTable:
    columns: dict[str, list[str | None]] = {}
    row_count = 0
    for _, record in _iter_records(text):
        for name, value in _flatten_record(record):
            column = columns.setdefault(name.removeprefix("."), [])
            column += [None] * (row_count - len(column)) + [value]
        row_count += 1
    padded = {name: cells + [None] * (row_count - len(cells)) for name, cells in columns.items()}
    return make_text_table(text.name, "JSON Lines", padded)


def _iter_records(text: TextSource) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the object of each row."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_make_record)
    is_array = _is_array(text)
    for line_number, content in enumerate([text.read_text()] if is_array else text.iter_lines(), text.line_offset + 1):
        if not content.strip():
            continue
        try:
            decoded = decoder.decode(content)
        except (ValueError, RecursionError) as error:
            line_number = getattr(error, "lineno", line_number) if is_array else line_number
            message = f"{text.name}, line {line_number}: invalid JSON object ({getattr(error, 'msg', error)})."
            raise DataError(message, "JSON Lines has one object on each line.") from None
        for number, record in enumerate(decoded, 1) if is_array else [(line_number, decoded)]:
            location = f"{'item' if is_array else 'line'} {number}"
            if not isinstance(record, dict):
                raise DataError(f"{text.name}, {location}: each row must be one JSON object.")
            yield location, record


def _make_record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return record


def _flatten_record(record: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    stack: list[tuple[str, Any]] = [("", record)]
    while stack:
        name, value = stack.pop()
        if isinstance(value, dict):
            stack += [(f"{name}.{key}", item) for key, item in reversed(value.items())]
        elif isinstance(value, list):
            stack += [(f"{name}[{index}]", item) for index, item in enumerate(value[:MAX_LIST_ITEMS])][::-1]
        else:
            yield name, str(value).lower() if isinstance(value, bool) else value
