"""Detection of the time columns from a table's names and sampled rows."""

import re
from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np

from stlkit.errors import DataError
from stlkit.io.options import ReadOptions, as_list, format_option
from stlkit.io.table import names
from stlkit.io.table.base import SourceTable
from stlkit.io.table.columns import make_text_table
from stlkit.io.timestamps.parser import infer_column_formats
from stlkit.io.timestamps.patterns import has_date, has_time_of_day
from stlkit.io.timestamps.timeline import TimestampDecoder

_FRACTION_SCALES = {"nanosec": 10**9, "nsec": 10**9, "nsecs": 10**9, "usec": 10**6, "usecs": 10**6}
_SECOND_NAMES = ("sec", "secs", "tvsec")
_MILLISECOND_NAMES = ("ms", "msec", "millis", "millisecond", "milliseconds")
_MIN_CONCLUSIVE_STEPS = 8


def find_time_columns(table: SourceTable, candidates: list[str], options: ReadOptions) -> tuple[str, ...]:
    """Return no column, one, or a pair. Raises `DataError` if the choice is ambiguous."""
    next_columns = dict(pairwise(table.sample))
    if explicit := as_list(options.time):
        columns = () if is_disabled(explicit[0], table) else tuple(map(table.require_column, explicit))
        return columns + _find_fraction_column(table, columns[0], next_columns) if len(columns) == 1 else columns
    fractions = {name: found for name in candidates if (found := _find_fraction_column(table, name, next_columns))}
    candidates = [name for name in candidates if (name,) not in fractions.values()]
    formats = {name: inferred[0] for name in candidates if (inferred := infer_column_formats(table, name))}
    dates = [name for name in formats if _is_date_only(table, name, formats[name])]
    daytimes = [name for name in formats if not has_date(formats[name])]
    step_names = [name for name in candidates if names.normalize_name(name) in ("step", "timestep")]
    rules: list[Callable[[str], bool]] = [  # From the strongest evidence to the weakest.
        lambda name: names.is_time_name(name) and not (name in dates and daytimes),
        lambda name: name in formats and name not in dates,
        lambda name: name in fractions and (names.mentions_time(name) or names.normalize_name(name) in _SECOND_NAMES),
        lambda name: names.is_short_time_name(name) and table.parse_sample(name) is not None,
        lambda name: name in dates,
        lambda name: (names.mentions_time(name) or _is_uppercase_t_time(table, name)) and _is_increasing(table, name),
        lambda name: name in step_names and (is_row_counter(table, name) or _is_increasing(table, name)),
        lambda name: names.is_counter_name(name) and is_row_counter(table, name),
    ]
    matches = next(filter(None, (list(filter(rule, candidates)) for rule in rules)), None)
    if not matches:
        if options.time_unit or options.time_format:
            raise DataError(f"{table.name}: no time column.", f"Specify it with {format_option('time', 'COLUMN')}.")
        return ()
    column = matches[0]
    if len(matches) > 1 and not names.is_counter_name(column):
        if not (finest := _find_finest_column(table, matches, options)):
            choices = " or ".join(f"`{name}`" for name in matches[:4])
            raise DataError(f"{table.name}: the time could be in {choices}.", f"Pass {format_option('time', column)}.")
        column = finest
    if column in daytimes and dates:
        return dates[0], column
    if column not in formats and _may_increase_by_chance(table, column):
        hint = f"Specify which with {format_option('time', column)} or with `none`."
        raise table.make_error(0, f"`{column}` could be the time column, or an increasing measurement.", hint)
    return column, *fractions.get(column, ())


def is_disabled(option_value: str, table: SourceTable) -> bool:
    """Whether an option that names a column is `none`."""
    return option_value.lower() == "none" and option_value not in table.sample


def is_row_counter(table: SourceTable, column: str) -> bool:
    is_unnamed_index = column == "column1" and "column2" not in table.sample and len(table.sample) > 1
    if not (names.is_counter_name(column) or is_unnamed_index):
        return False
    numbers, steps = _compute_sample_steps(table, column)
    return bool(numbers) and 2 * steps.count(1) >= len(steps)


def _compute_sample_steps(table: SourceTable, column: str) -> tuple[list[float], list[float]]:
    numbers = table.parse_sample(column) or []
    return numbers, [later - earlier for earlier, later in pairwise(numbers)]


def _is_increasing(table: SourceTable, column: str) -> bool:
    """Whether most steps are positive, and any negative step returns to the first value."""
    numbers, steps = _compute_sample_steps(table, column)
    if len(numbers) < 3:
        return bool(numbers) and column == next(iter(table.sample))
    return 2 * sum(step > 0 for step in steps) > len(steps) and all(
        step >= 0 or number == numbers[0] for step, number in zip(steps, numbers[1:], strict=True)
    )


def _may_increase_by_chance(table: SourceTable, column: str) -> bool:
    """Whether the only evidence for a column such as `lap_time` is a few irregular steps."""
    if names.is_time_name(column) or "time" not in names.split_words(column)[1:] or column == next(iter(table.sample)):
        return False
    numbers, steps = _compute_sample_steps(table, column)
    return 0 < len(steps) < _MIN_CONCLUSIVE_STEPS and 0 < numbers[0] < 1e4 and max(steps) > 1.5 * min(steps) > 0


def _is_uppercase_t_time(table: SourceTable, column: str) -> bool:
    """A temperature `T` may also increase steadily, but rarely from exactly 0."""
    return column == "T" and (table.parse_sample(column) or [])[:1] == [0]


def _is_date_only(table: SourceTable, column: str, time_format: str) -> bool:
    return has_date(time_format) and (
        not has_time_of_day(time_format) or all(cell.endswith("00:00:00") for cell in table.get_valid_sample(column))
    )


def _find_fraction_column(table: SourceTable, column: str, next_columns: Mapping[str, str]) -> tuple[str, ...]:
    """Return the column with the fractional part of `column`, as `stamp.nanosec` is for `stamp.sec`, if any."""
    if column.endswith(("sec", "secs")):
        for suffix, scale in _FRACTION_SCALES.items():
            if (other := re.sub("secs?$", suffix, column)) in table.sample:
                seconds, fractions = table.parse_sample(column), table.parse_sample(other)
                if seconds and fractions and max(fractions) < scale and not any(number % 1 for number in seconds):
                    return (other,)
    other = next_columns.get(column, "")
    if names.normalize_name(other) not in _MILLISECOND_NAMES:
        return ()
    milliseconds, cells = table.parse_sample(other) or [], table.sample[column]
    if len(milliseconds) != len(cells) or not infer_column_formats(table, column):
        return ()
    # Milliseconds increase while the formatted time repeats; a measurement such as a latency does not.
    increases = [b > a for (t, a), (u, b) in pairwise(zip(cells, milliseconds, strict=True)) if t == u]
    return (other,) if len(increases) > 2 and all(increases) and max(milliseconds) < 1000 else ()


def _find_finest_column(table: SourceTable, columns: list[str], options: ReadOptions) -> str | None:
    """Return the time column with the highest resolution, or None if the sampled rows of `columns` disagree."""
    sample = make_text_table(table.name, "", {column: table.sample[column] for column in columns})
    sample.decimal_separators, sample.time_units, times = table.decimal_separators, table.time_units, {}
    for column in columns:
        try:
            decoder = TimestampDecoder(sample, (column,), options)
            cells = sample.fetch_cells(decoder.requests)
            timestamps = decoder.decode_cells(cells, len(sample.sample[column]), sample.make_error)
        except DataError:
            return None
        if timestamps.clock.unit != "s" or not len(timestamps.ticks):
            return None
        times[column] = timestamps.compute_elapsed(timestamps.earliest)
    finest = max(columns, key=lambda column: len(np.unique(times[column])))
    # A column of integer seconds may be rounded, so its tolerance is 1 s.
    agree = all(np.abs(time - times[finest]).max() < (0.01 if (time % 1).any() else 1) for time in times.values())
    return finest if agree else None
