"""The time series archives' formats, with one trace per row: UEA `.ts` files and UCR tables."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.errors import DataError
from stlkit.io.formats.base import LogFile
from stlkit.io.formats.csv.reader import CsvTable
from stlkit.io.options import ReadOptions, format_option
from stlkit.io.table.base import SignalNames, SourceTable
from stlkit.io.table.names import is_target_name
from stlkit.io.table.numbers import NUMERIC_MISSING_MARKERS, format_as_category, is_number, parse_number
from stlkit.signals import Clock, Traces
from stlkit.signals.arrays import Floats


class RegressionTraces(Traces):
    """Traces whose labels are numeric targets, not classes."""


class UeaFormat:
    """`@` directives, then one trace per line, with `:` between its signals and before its label."""

    name, extensions = "ts", ("ts",)

    def read(self, file: LogFile, signals: SignalNames, options: ReadOptions) -> Traces:
        lines = enumerate(map(str.strip, file.load_text(options).iter_lines()), 1)
        rows = ((f"{file.name}, line {number}", line) for number, line in lines if line and line[0] not in "#%")
        directives: dict[str, list[str]] = {}
        for location, line in takewhile(lambda row: row[1].lower() != "@data", rows):
            if not line.startswith("@"):
                raise DataError(f"{location}: a `.ts` file has only `@` directives before `@data`.")
            key, *values = line[1:].lower().split() or [""]
            directives[key] = values
        enabled = {key for key, values in directives.items() if values[:1] == ["true"]}
        labels, traces, times = [], [], []
        for location, line in rows:
            fields = re.split(r":(?![^()]*\))", line) if "timestamps" in enabled else line.split(":")
            if enabled & {"classlabel", "targetlabel"}:
                labels.append(fields.pop().strip())
                if (classes := directives.get("classlabel", [])[1:]) and labels[-1].lower() not in classes:
                    raise DataError(f'{location}: the label "{labels[-1][:40]}" is not listed in `@classLabel`.')
            cells = [field.split(",") for field in fields]
            if "timestamps" in enabled:
                times.append(_parse_timestamps([[cell.strip("( ") for cell in row[::2]] for row in cells], location))
                cells = [[cell.strip(") ") for cell in row[1::2]] for row in cells]
            traces.append([_parse_values(row, frozenset("."), location) for row in cells])
            if len(fields) != len(traces[0]) or not fields:
                raise DataError(f"{location}: expected {len(traces[0])} signals, but found {len(fields)}.")
        data = _make_traces(file.name, traces, [] if options.label == "none" else labels, times)
        if times and all(time.dtype.kind == "i" for time in times):
            data = replace(data, clock=Clock("ticks"))
        return RegressionTraces(**vars(data)) if "targetlabel" in enabled and data.labels else data


def _parse_timestamps(signals: list[list[str]], location: str) -> NDArray[Any]:
    for dtype in (np.int64, np.float64, "datetime64[us]") if len(set(map(tuple, signals))) == 1 else ():
        with suppress(ValueError, OverflowError):
            return np.array(signals[0], dtype)
    raise DataError(f"{location}: expected pairs such as (0,1.5), with the same numbers or ISO dates for all signals.")


def has_ucr_layout(table: SourceTable, options: ReadOptions) -> bool:
    """Whether each row is a label followed by the values of one trace."""
    if options.layout or not isinstance(table, CsvTable):
        return options.layout == "rows"
    return not table.layout.header and re.search(r"_(TRAIN|TEST)\b", table.name, re.IGNORECASE) is not None


def read_ucr_traces(table: SourceTable, options: ReadOptions) -> Traces:
    if not isinstance(table, CsvTable):
        raise DataError(f"{table.name}: the layout `rows` is supported only for text files and workbooks.")
    names, separators = table.layout.names, table.decimal_separators
    label_column = options.label or next(filter(is_target_name, names), names[0])
    label_index = None if options.label == "none" else names.index(table.require_column(label_column))
    id_index = names.index(table.require_column(options.trace)) if options.trace else None
    ids: list[str] = []
    labels, traces = [], []
    for line_number, row in table.iter_rows(allow_ragged=True):
        cells = [cell for index, cell in enumerate(row) if index not in (label_index, id_index)]
        values = _parse_values(cells, separators, f"{table.name}, line {line_number}")
        traces.append([values[: np.flatnonzero(~np.isnan(values)).max(initial=0) + 1]])  # NaNs pad a short trace.
        ids.append(str(len(ids)) if id_index is None else row[id_index].strip())
        if label_index is not None:
            if is_number(label := row[label_index].strip()):
                label = format_as_category(parse_number(label, separators or frozenset(".")) or 0.0)
            labels.append(label)
    return replace(_make_traces(table.name, traces, labels), ids=tuple(ids))


def _parse_values(cells: list[str], decimal_separators: frozenset[str], location: str) -> Floats:
    if "," not in decimal_separators:
        with suppress(ValueError):
            return np.array(cells, np.float64)
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(map(str.strip, cells)):
        if cell and cell.lower() not in NUMERIC_MISSING_MARKERS:
            if not is_number(cell) or (value := parse_number(cell, decimal_separators)) is None:
                hint = f"If the file is a table with one row per time step, pass {format_option('layout', 'wide')}."
                raise DataError(f'{location}: "{cell[:40]}" is not a number.', hint)
            values[index] = value
    return values


def _make_traces(name: str, traces: list[list[Floats]], labels: list[str], times: Sequence[Any] = ()) -> Traces:
    if not traces:
        raise DataError(f"{name} has no traces.")
    signals: dict[str, list[Floats]] = {f"x{index}": [] for index in range(len(traces[0]))}
    for trace in traces:
        length = max(map(len, trace))
        for signal, values in zip(signals.values(), trace, strict=True):
            signal.append(np.append(values, [np.nan] * (length - len(values))))
    try:
        return Traces.from_arrays(signals, labels or None, None, times or None)
    except DataError as error:
        raise DataError(f"{name}: {error.message}") from error
