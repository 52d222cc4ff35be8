"""Parsers for one time column: numbers in some unit, or formatted dates and times of day."""

import re
from abc import ABC, abstractmethod
from fractions import Fraction
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stlkit.errors import DataError
from stlkit.io.options import ReadOptions, format_option
from stlkit.io.table import names
from stlkit.io.table.base import SAMPLE_ROW_COUNT, Cells, ColumnRequest, ErrorFactory, SourceTable, parse_floats
from stlkit.io.table.numbers import NUMERIC_MISSING_MARKERS, find_common_unit, is_number
from stlkit.io.table.values import ValueDecoder
from stlkit.io.timestamps import packed, patterns
from stlkit.io.timestamps.base import SECONDS_PER_DAY, Timestamps
from stlkit.language.ast import SECONDS_PER_UNIT
from stlkit.signals import Clock

_TICK_SIZES = {unit: Fraction(str(seconds)) for unit, seconds in SECONDS_PER_UNIT.items()}
_MIN_UNIX_TIME, _MAX_UNIX_TIME = 631_152_000, 4_102_444_800  # 1990 to 2100
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 36526, 54789  # 2000 to 2050, in spreadsheet days
_UNIX_EPOCH_SERIAL_DATE = 25569
_CALENDAR_STEPS = (900, 1200, 1800, 3600, 7200, 10800, 14400, 21600, 43200, SECONDS_PER_DAY, 7 * SECONDS_PER_DAY)
_MAX_TIME = 1e100
_MISSING_TIME = "the row has no time."
_FIRST_FIELD = {"dmy": "day", "mdy": "month", "ymd": "year"}
_ZERO_DIGITS = str.maketrans("123456789", "0" * 9)


class TimeParser(ABC):
    """`requests` has one entry for each interpretation of the column that is still possible."""

    requests: dict[str, ColumnRequest]
    tick_size: Fraction
    clock: Clock
    wrap_seconds = SECONDS_PER_DAY

    def parse_cells(self, cells: dict[ColumnRequest, Cells], make_error: ErrorFactory) -> Timestamps:
        first = cells[next(iter(self.requests.values()))]
        dtype = first.numbers.dtype
        if dtype.kind not in "mM":
            return self._parse_untyped(cells, make_error)
        if (missing := first.mask_empty() | np.isnat(first.numbers)).any():
            raise make_error(int(missing.argmax()), _MISSING_TIME, None)
        unit = "ns" if "[ns]" in dtype.name else "us"
        clock = Clock("s", 0.0, "date", self.clock.utc_offset) if dtype.kind == "M" else Clock("s")
        return Timestamps(first.numbers.astype(f"{dtype.kind}8[{unit}]").view(np.int64), _TICK_SIZES[unit], clock)

    @abstractmethod
    def _parse_untyped(self, cells: dict[ColumnRequest, Cells], make_error: ErrorFactory) -> Timestamps: ...


def infer_column_formats(table: SourceTable, column: str) -> list[str]:
    """Return the formats of the sampled cells, or [] unless the column starts with a date or a time of day."""
    first = next((cell for cell in table.sample[column] if cell and cell.lower() not in NUMERIC_MISSING_MARKERS), "")
    if is_number(first):
        return packed.infer_packed_formats(column, table.sample[column]) if names.may_be_time_name(column) else []
    if not (first_format := patterns.infer_time_format(first)):
        return []
    if first_format == "%H.%M.%S" and names.normalize_name(column) in ("date", "datum", "day", "tag"):
        return ["%1.%2.%3"]
    examples = {cell.translate(_ZERO_DIGITS): cell for cell in table.get_valid_sample(column)}
    return list(dict.fromkeys([first_format, *filter(None, map(patterns.infer_time_format, examples.values()))]))


def make_time_parser(table: SourceTable, column: str, options: ReadOptions, index: int, count: int) -> TimeParser:
    """Create the parser for `column`, which is at `index` among `count` time columns."""
    unit = (options.time_unit if index == 0 else None) or names.parse_time_unit(column)
    formats = []
    if not options.time_unit:
        unit = table.time_units.get(column, unit) if unit in (None, "ticks") else unit
        formats = infer_column_formats(table, column) or packed.infer_packed_formats(column, table.sample[column])
    if options.time_format:
        parts = options.time_format.split(" ", 1) if count == 2 else [options.time_format]
        formats = [part for part in parts if count == 1 or patterns.has_date(part) == (index == 0)][:1] or formats
    elif formats[:1] == ["%H:%M"] and count == 1:
        hint = f"Specify which with {format_option('time_format', '%H:%M')} or with `%M:%S`."
        raise table.make_error(0, f"`{column}` could be hours and minutes, or minutes and seconds.", hint)
    if formats:
        return _FormattedTimeParser(table, column, formats, options)
    return _NumericTimeParser(table, column, unit, options)


class _NumericTimeParser(TimeParser):
    def __init__(self, table: SourceTable, column: str, stated_unit: str | None, options: ReadOptions) -> None:
        self.decoder = ValueDecoder(column, ReadOptions(decimal=options.decimal), table.decimal_separators)
        if suffix := find_common_unit(table.sample[column]):  # MATLAB writes `0.5 sec`.
            stated_unit = names.parse_time_unit_cell(suffix)
        cells, numbers = table.sample[column], table.parse_sample(column) or []
        self.is_serial_date = stated_unit in (None, "d") and _is_serial_date(table, column, numbers, stated_unit)
        unit = stated_unit or _infer_unix_time_unit(numbers) or "ticks"
        is_fractional = any("." in cell or "," in cell for cell in cells)
        self.may_be_seconds = not stated_unit and unit == "ticks" and not names.is_counter_name(column)
        self.may_be_packed = self.may_be_seconds and any(re.match(r"\d{5,6}\b", cell) for cell in cells[:1])
        self.recent_ticks: NDArray[Any] = np.zeros(0)
        self.tick_size, parser = _TICK_SIZES.get(unit, Fraction(1)), parse_floats
        if unit == "ticks":
            self.clock = Clock("s" if self.may_be_seconds and is_fractional else "ticks")
        elif numbers and _MIN_UNIX_TIME < numbers[0] * self.tick_size < _MAX_UNIX_TIME:
            self.clock = Clock("s", time_format="date", utc_offset=0)
            if unit == "s" and any(re.fullmatch(r"\d+\.\d{8,9}", cell) for cell in cells):
                self.tick_size, parser = _TICK_SIZES["ns"], _parse_nanoseconds
        else:
            self.clock = Clock("s", time_format=unit)
        if numbers and 2**52 < abs(numbers[0]) < 2**63 and not is_fractional:
            parser = _parse_integers
        self.decoder.kind, self.decoder.unit = "number", suffix
        self.requests = {"": ColumnRequest(column, partial(_parse_suffixed, suffix) if suffix else parser)}

    def _parse_untyped(self, cells: dict[ColumnRequest, Cells], make_error: ErrorFactory) -> Timestamps:
        ticks = self._decode_ticks(cells[self.requests[""]], make_error)
        if self.is_serial_date:
            milliseconds = np.rint((ticks - _UNIX_EPOCH_SERIAL_DATE) * SECONDS_PER_DAY * 1e3).astype(np.int64)
            return Timestamps(milliseconds, _TICK_SIZES["ms"], Clock("s", time_format="date"))
        self.may_be_packed = self.may_be_packed and packed.may_be_packed_times(ticks)
        if self.may_be_packed:
            self._reject_packed_times(ticks, make_error)
        if self.may_be_seconds and self.clock.unit == "ticks" and (np.rint(ticks) != ticks).any():
            self.clock = Clock("s")
        return Timestamps(ticks, self.tick_size, self.clock)

    def _reject_packed_times(self, ticks: NDArray[Any], make_error: ErrorFactory) -> None:
        ticks = np.append(self.recent_ticks, ticks)
        if index := packed.find_packed_time_jump(ticks):
            raise make_error(
                max(0, index - len(self.recent_ticks)),
                f"`{self.decoder.name}` jumps from {ticks[index - 1]:.9g} to {ticks[index]:.9g}, "
                "as if its digits were hours, minutes and seconds.",
                f"If they are, pass {format_option('time_format', packed.PACKED_TIME_OF_DAY)}; if not, --time-unit.",
            )
        self.recent_ticks = ticks[-SAMPLE_ROW_COUNT:]

    def _decode_ticks(self, cells: Cells, make_error: ErrorFactory) -> NDArray[Any]:
        def make_time_error(row: int, message: str, hint: str | None) -> DataError:
            if is_number(text := cells.get_string(row)):
                return make_error(row, message, hint)
            return make_error(row, *_describe_invalid_time(self.decoder.name, text))

        ticks = cells.numbers
        if cells.count_strings():
            if (empty := cells.mask_empty()).any():
                raise make_error(int(empty.argmax()), _MISSING_TIME, None)
            ticks = self.decoder.decode_cells(cells, make_time_error).values
        if ticks.dtype.kind != "f":
            return ticks.astype(np.int64, copy=False)
        if not -_MAX_TIME < float(ticks.min()) <= float(ticks.max()) < _MAX_TIME:
            raise make_error(int((np.abs(ticks, dtype=float) < _MAX_TIME).argmin()), _MISSING_TIME, None)
        return ticks


def _describe_invalid_time(column: str, text: str, example: str = "") -> tuple[str, str | None]:
    if not text or text.lower() in NUMERIC_MISSING_MARKERS:
        return _MISSING_TIME, None
    expected = f' like "{example}"' if example not in ("", text) else ""
    remedy = f"Specify its format with {format_option('time_format', 'FORMAT')}"
    if not any(map(str.isdigit, text)):
        remedy = "Remove the row if it is not a sample"
    return f'`{column}` has "{text[:64]}", which is not a time{expected}.', f"{remedy}, or choose a column with --time."


def _is_serial_date(table: SourceTable, column: str, numbers: list[float], unit: str | None) -> bool:
    """Whether the numbers are spreadsheet dates, in days. Seconds rarely have 5 decimals, or more than 6."""
    if not numbers or not _MIN_SERIAL_DATE < numbers[0] < _MAX_SERIAL_DATE:
        return False
    if unit or "date" in names.normalize_name(column):
        return True
    if max(len(re.sub(r"^[^.,]*[.,]?", "", cell)) for cell in table.sample[column]) not in (0, 1, 2, 3, 4, 6, 9):
        message = f"`{column}` starts at {numbers[0]:.5f}, which could be seconds or a spreadsheet date."
        raise table.make_error(0, message, f"Specify {format_option('time_unit', 's')} or, for a date, `d`.")
    return False


def _parse_suffixed(suffix: str, texts: pl.Series) -> pl.Series:
    return parse_floats(texts.str.strip_suffix(suffix).str.strip_chars())


def _parse_integers(texts: pl.Series) -> pl.Series:
    """Nanoseconds since 1970 exceed the precision of a float."""
    return texts.cast(pl.Int64, strict=False).fill_null(parse_floats(texts).cast(pl.Int64, strict=False))


def _parse_nanoseconds(texts: pl.Series) -> pl.Series:
    return texts.cast(pl.Decimal(19, 9), strict=False).to_physical().cast(pl.Int64, strict=False)


def _infer_unix_time_unit(numbers: list[float]) -> str | None:
    """Return the unit in which the numbers are Unix times. An uptime counter can be as large, but has other steps."""
    steps = [abs(later - earlier) for earlier, later in pairwise(numbers) if later != earlier]
    for unit in ("s", "ms", "us", "ns"):
        if numbers and _MIN_UNIX_TIME < numbers[0] * SECONDS_PER_UNIT[unit] < _MAX_UNIX_TIME:
            step = median(steps or [0]) * SECONDS_PER_UNIT[unit]
            is_plausible = step < _CALENDAR_STEPS[0] or any(abs(step / size - 1) < 0.01 for size in _CALENDAR_STEPS)
            return unit if is_plausible or any(number % 1 for number in numbers) else None
    return None


class _FormattedTimeParser(TimeParser):
    def __init__(self, table: SourceTable, column: str, formats: list[str], options: ReadOptions) -> None:
        self.column, self.example = column, next(iter(table.get_valid_sample(column)), "")
        unit: Literal["us", "ns"] = "ns" if any("%n" in time_format for time_format in formats) else "us"
        self.tick_size = _TICK_SIZES[unit]
        self.wrap_seconds = SECONDS_PER_DAY if re.search("%-?[HIT]", formats[0]) else 3600
        utc_offset = patterns.parse_utc_offset(self.example, formats[0])
        self.clock = Clock("s", 0.0, "date" if patterns.has_date(formats[0]) else "daytime", utc_offset)
        orders = [options.date_order] if options.date_order else patterns.list_date_orders(formats[0])
        # With slashes the year rarely comes first, so that order is a candidate only if its steps are much smaller.
        self.rare_orders = ["ymd"] if "/%3" in formats[0] and not options.date_order else []
        self.last_ticks: dict[str, NDArray[Any]] = {}
        self.requests = {
            order: ColumnRequest(column, partial(patterns.parse_times, formats, order, unit))
            for order in orders + self.rare_orders
        }

    def _parse_untyped(self, cells: dict[ColumnRequest, Cells], make_error: ErrorFactory) -> Timestamps:
        parsed = {order: cells[request] for order, request in self.requests.items()}
        failures = {order: np.flatnonzero(c.mask_strings([True] * len(c.strings))) for order, c in parsed.items()}
        valid_orders = [order for order in parsed if not len(failures[order])]
        candidates = [order for order in valid_orders if order not in self.rare_orders]
        if not candidates:
            best = min((order for order in parsed if order not in self.rare_orders), key=lambda o: len(failures[o]))
            row = int(failures[best][0])
            raise make_error(row, *_describe_invalid_time(self.column, parsed[best].get_string(row), self.example))
        best = valid_orders[0]
        if len(valid_orders) > len(candidates):
            totals = {order: self._sum_steps(order, parsed[order].numbers) for order in valid_orders}
            candidates += [order for order in self.rare_orders if 2 * totals[order] < totals[best]]
        for order in candidates:
            if not np.array_equal(parsed[order].numbers, parsed[best].numbers):
                message = f'"{self.example}" could have the {_FIRST_FIELD[best]} or the {_FIRST_FIELD[order]} first.'
                raise make_error(0, message, f"Specify {format_option('date_order', best)} or `{order}`.")
        self.requests = {order: self.requests[order] for order in valid_orders}
        return Timestamps(parsed[best].numbers, self.tick_size, self.clock)

    def _sum_steps(self, order: str, ticks: NDArray[Any]) -> float:
        """Sum the absolute steps, including the one from the previous chunk of a stream."""
        steps = np.diff(ticks, prepend=self.last_ticks.get(order, ticks[:1]))
        self.last_ticks[order] = ticks[-1:]
        return float(np.abs(steps).sum(dtype=float))
