"""Detection of the columns that are not signals: time, trace ID, label, and a long table's names and values."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from stlkit.errors import DataError
from stlkit.io.options import ReadOptions, format_option
from stlkit.io.table.base import SignalNames, SourceTable
from stlkit.io.table.names import is_counter_name, normalize_name
from stlkit.io.timestamps.detection import find_time_columns, is_disabled, is_row_counter

# Normalized column names, separated by spaces, in order of priority.
_TRACE_NAMES = "trace traj trajectory traceid trajid trajectoryid"
_TENTATIVE_TRACE_NAMES = (
    "runid run episodeid episode trialid trial seriesid series sequenceid sequence caseid case instanceid instance "
    "patientid patient subjectid subject tripid trip id"
)
_LABEL_NAMES = "label class classlabel target category"
_SIGNAL_NAMES = "name signal signalname pid channel tag tagname variable key metric sensor parameter field topic"
_VALUE_NAMES = "value val reading signalvalue"
_METADATA_NAME = re.compile(r"units?|quality|latitude|longt?itude|result|table|start|stop")
_SOURCE_NAME = re.compile(
    r"(?:host|message|msg|frame|device|node|instance|sensor|channel|topic|measurement|source|ecu|bus|location"
    r"|site|station|machine|asset|server|vehicle|unit)(?:s|id|name)?"
)


@dataclass(frozen=True)
class ColumnRoles:
    """`reserved` columns are never signals. If `is_trace_tentative`, the `trace` column may prove to be one.

    `long` is the name and value columns of a long table, where each signal must have one value of each of `sources`.
    """

    time: tuple[str, ...]
    trace: str | None
    is_trace_tentative: bool
    label: str | None
    long: tuple[str, str] | None
    reserved: frozenset[str | None]
    sources: tuple[str, ...]


def find_roles(table: SourceTable, signals: SignalNames, options: ReadOptions, with_labels: bool) -> ColumnRoles:
    unassigned = list(table.sample)

    def assign_column(option_value: str | None, known_names: str, excluded: Collection[str] = ()) -> str | None:
        if option_value is not None:
            column = None if is_disabled(option_value, table) else table.require_column(option_value)
        else:
            columns = {normalize_name(name): name for name in reversed(unassigned) if name not in excluded}
            column = next((columns[name] for name in known_names.split() if name in columns), None)
        if column in unassigned:
            unassigned.remove(column)
        return column

    trace = assign_column(options.trace, _TRACE_NAMES)
    label = assign_column(options.label, _LABEL_NAMES) if with_labels else None
    time = find_time_columns(table, unassigned, options)
    unassigned = [column for column in unassigned if column not in time]
    if is_tentative := trace is None and options.trace is None:
        trace = assign_column(None, _TENTATIVE_TRACE_NAMES, signals or ())
    long = None
    if options.layout != "wide":
        name = assign_column(options.name_column, _SIGNAL_NAMES)
        value = assign_column(options.value_column, _VALUE_NAMES)
        if options.layout == "long" or options.name_column or options.value_column:
            long = _complete_long_columns(table, name, value, unassigned, bool(time))
        elif name and value and time and _is_long_table(table, unassigned, signals):
            long = name, value
    counters = [column for column in unassigned if with_labels and is_row_counter(table, column)]
    reserved = frozenset([*time, *counters, *(long or ()), None if is_tentative else trace])
    sources = tuple(filter(_is_source_name, unassigned)) if long and options.trace != "none" else ()
    return ColumnRoles(time, trace, is_tentative, label, long, reserved, sources)


def _is_source_name(column: str) -> bool:
    return _SOURCE_NAME.fullmatch(normalize_name(column)) is not None and not is_counter_name(column)


def _is_metadata_name(column: str) -> bool:
    return _METADATA_NAME.fullmatch(normalize_name(column)) is not None


def _complete_long_columns(
    table: SourceTable, name: str | None, value: str | None, unassigned: list[str], has_time: bool
) -> tuple[str, str]:
    """For an explicitly long table, infer an unrecognized name or value column by elimination."""
    remaining = [column for column in unassigned if not _is_metadata_name(column)]
    if len(remaining) == (name is None) + (value is None):
        name, value = name or remaining[0], value or remaining[-1]
    if name is None or value is None or not has_time:
        hint = f"Specify them with {format_option('name_column', 'COLUMN')}, --value-column and --time."
        raise DataError(f"{table.name}: cannot identify the time, name and value columns.", hint)
    return name, value


def _is_long_table(table: SourceTable, unassigned: list[str], signals: SignalNames) -> bool:
    if signals and not any(signal in table.sample for signal in signals):
        return True
    return all(_is_metadata_name(name) or _is_source_name(name) for name in unassigned if any(table.sample[name]))
