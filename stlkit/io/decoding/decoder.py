"""Decoding of a table into timed, ordered rows of signals."""

from dataclasses import replace
from fractions import Fraction
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from stlkit.errors import DataError
from stlkit.io.decoding.batch import CellBatch, Factorization, make_key_request
from stlkit.io.decoding.roles import find_roles
from stlkit.io.decoding.rows import DecodedRows
from stlkit.io.decoding.trace_validation import SingleTraceValidator, are_groups_traces
from stlkit.io.options import ReadOptions, as_list, format_option
from stlkit.io.table.base import Cells, ColumnRequest, Indices, SignalNames, SourceTable, keep_text, parse_floats
from stlkit.io.table.names import is_counter_name, match_case_variants, normalize_name
from stlkit.io.table.values import DecodedColumn, ValueDecoder
from stlkit.io.timestamps.base import SECONDS_PER_DAY, Timestamps
from stlkit.io.timestamps.timeline import TimestampDecoder
from stlkit.signals import Clock
from stlkit.signals.containers import compute_offsets

type Offsets = NDArray[np.int64]
type ReadMode = Literal["checking", "learning", "inspecting", "streaming"]


class TableDecoder:
    """Infers the column roles from a table's sample, and then decodes the table or each chunk of a stream.

    In `mode` "learning" it reads labels. In "inspecting" it collects the errors of single signals in `errors`.
    In "streaming" all rows must be one trace and in time order, even those of different signals.
    """

    def __init__(self, table: SourceTable, signals: SignalNames, options: ReadOptions, mode: ReadMode) -> None:
        self.signals, self.options, self.mode = signals, options, mode
        self.roles = roles = find_roles(table, signals, options, mode == "learning")
        self.timestamp_decoder = TimestampDecoder(table, roles.time, options)
        key_columns = (roles.trace, roles.label, *(roles.long or ())[:1], *roles.sources)
        self.key_requests = {column: make_key_request(table, column) for column in key_columns if column}
        self.trace_validator = None
        if mode == "streaming" and roles.trace:
            self.trace_validator = SingleTraceValidator(self.key_requests[roles.trace], roles.is_trace_tentative)
        self.value_decoders: dict[str, ValueDecoder] = {}
        self.last_ticks: dict[str, float] = {}
        self.first_sources: dict[tuple[str, str], str] = {}
        self.errors: dict[str, DataError] = {}

    def decode_table(self, table: SourceTable) -> DecodedRows | None:
        """Return None if the table has no rows."""
        if not table.sample:
            return None
        roles, time_requests = self.roles, self.timestamp_decoder.requests
        renames = {} if roles.long else match_case_variants(self.signals, table.sample)
        renames = {column: name for column, name in renames.items() if column not in roles.reserved}
        signal_requests = self._make_signal_requests(table, renames)
        requests = list(dict.fromkeys([*time_requests, *self.key_requests.values(), *signal_requests.values()]))
        batch = CellBatch(table, requests or [ColumnRequest(next(iter(table.sample)))])
        if time_requests:
            batch.drop_blank_rows(time_requests[0])
        if not len(batch):
            return None
        timestamps = self.timestamp_decoder.decode_cells(batch.cells, len(batch), batch.make_error)
        timestamps, offsets, ids = self._sort_rows(batch, timestamps)
        if not roles.long or self.mode == "streaming":
            self._validate_order(batch, timestamps, offsets, None, "")
        labels = None
        if roles.label:
            strict = bool(self.options.label or (ids and normalize_name(roles.label) in ("label", "class")))
            labels = batch.read_labels(self.key_requests[roles.label], offsets, strict)
        if roles.long:
            columns, names = self._decode_long_table(batch, timestamps, offsets, *roles.long)
        else:
            key_columns = {roles.trace if ids else None, roles.label if labels else None}
            reserved = roles.reserved | key_columns
            names = [renames.get(column, column) for column in table.sample if column not in reserved]
            columns = {
                name: self._decode_signal(name, batch, batch.cells[request])
                for name, request in signal_requests.items()
                if self.signals is not None or name not in key_columns
            }
            _share_row_indices(columns)
        columns = {name: column for name, column in columns.items() if name not in self.errors}
        timestamps = self._convert_counter_to_steps(timestamps, offsets)
        return DecodedRows(timestamps, columns, tuple(names), offsets, ids, labels)

    def _make_signal_requests(self, table: SourceTable, renames: dict[str, str]) -> dict[str, ColumnRequest]:
        if self.roles.long:
            return {"": ColumnRequest(self.roles.long[1])}
        if self.signals is None:
            requested = table.sample.keys() - self.roles.reserved
        else:
            requested = {name for name in self.signals if table.find_column(name)} | renames.keys()
        text_columns = as_list(self.options.text)
        return {
            renames.get(column, column): ColumnRequest(column, keep_text if column in text_columns else parse_floats)
            for column in table.sample
            if column in requested
        }

    def _sort_rows(self, batch: CellBatch, timestamps: Timestamps) -> tuple[Timestamps, Offsets, list[str] | None]:
        """Group the rows by trace and, with the option `sort`, order each trace by time."""
        codes, ids = self._find_traces(batch, timestamps) or (None, None)
        keys = [timestamps.ticks] * self.options.sort + ([] if codes is None else [codes])
        if any((key[1:] < key[:-1]).any() for key in keys):
            order = np.lexsort(keys)
            batch.select_rows(order)
            timestamps = replace(timestamps, ticks=timestamps.ticks[order])
        return timestamps, compute_offsets([len(batch)] if codes is None else np.bincount(codes)), ids

    def _find_traces(self, batch: CellBatch, timestamps: Timestamps) -> Factorization | None:
        times = timestamps.ticks if self.roles.time else None
        if self.trace_validator:
            self.trace_validator.validate_batch(batch, times)
        if self.trace_validator or not (column := self.roles.trace):
            return None
        codes, ids = batch.factorize_trace_ids(self.key_requests[column])
        if self.roles.is_trace_tentative and not are_groups_traces(codes, len(ids), times):
            return None
        if "" in ids:
            raise batch.make_error(0, f"the row has no trace ID in `{column}`.")
        return codes, ids

    def _decode_long_table(
        self, batch: CellBatch, timestamps: Timestamps, offsets: Offsets, name_column: str, value_column: str
    ) -> tuple[dict[str, DecodedColumn], list[str]]:
        codes, names = batch.factorize_column(self.key_requests[name_column])
        renames = match_case_variants(self.signals, names)
        names = [renames.get(name, name) for name in names]
        values, columns = batch.cells[ColumnRequest(value_column)].to_dense(), {}
        if "" in names and (unnamed := (codes == names.index("")) & ~values.mask_empty()).any():
            raise batch.make_error(int(unnamed.argmax()), f"the value has no signal name in `{name_column}`.")
        sources = {column: batch.factorize_column(self.key_requests[column]) for column in self.roles.sources}
        order = np.argsort(codes.astype(np.min_scalar_type(len(names))), kind="stable")
        for name, rows in zip(names, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=True):
            if name and (self.signals is None or name in self.signals):
                self._validate_single_source(batch, offsets, rows, name, sources)
                self._validate_order(batch, timestamps, offsets, rows, name)
                column = self._decode_signal(name, batch, values.take_rows(rows), rows)
                columns[name] = replace(column, rows=rows if column.rows is None else rows[column.rows])
        return columns, [name for name in names if name]

    def _validate_single_source(
        self, batch: CellBatch, offsets: Offsets, signal_rows: Indices, name: str, sources: dict[str, Factorization]
    ) -> None:
        for column, (all_codes, values) in sources.items():
            rows = signal_rows[all_codes[signal_rows] != values.index("")] if "" in values else signal_rows
            if not len(rows):
                continue
            codes, traces = all_codes[rows], np.searchsorted(offsets, rows, "right")
            first = self.first_sources.setdefault((name, column), values[codes[0]])
            changes = np.append(values[codes[0]] != first, (codes[1:] != codes[:-1]) & (traces[1:] == traces[:-1]))
            if changes.any():
                index = int(changes.argmax())
                previous = values[codes[index - 1]] if index else first
                message = f"`{name}` has more than one `{column}`: {previous} and {values[codes[index]]}."
                hint = f"Separate them with {format_option('trace', column)}, or read them as one signal with `none`."
                raise batch.make_error(int(rows[index]), message, hint)

    def _decode_signal(self, name: str, batch: CellBatch, cells: Cells, rows: Indices | None = None) -> DecodedColumn:
        if name not in self.value_decoders:
            self.value_decoders[name] = ValueDecoder(name, self.options, batch.table.decimal_separators)
        self.value_decoders[name].decimal_separators |= batch.table.decimal_separators
        try:
            return self.value_decoders[name].decode_cells(cells, batch.make_error_factory(rows), batch.table.is_dense)
        except DataError as error:
            if self.mode != "inspecting":
                raise
            self.errors[name] = error
            return DecodedColumn(np.zeros(0))

    def _validate_order(
        self, batch: CellBatch, timestamps: Timestamps, offsets: Offsets, rows: Indices | None, name: str
    ) -> None:
        ticks = timestamps.ticks if rows is None else timestamps.ticks[rows]
        decreases = np.flatnonzero(ticks[1:] < ticks[:-1]) + 1
        if len(decreases):
            decreases = decreases[~np.isin(decreases, offsets if rows is None else np.searchsorted(rows, offsets))]
        previous, self.last_ticks[name] = self.last_ticks.get(name, ticks[0]), ticks[-1]
        if ticks[0] < previous or len(decreases):
            index = 0 if ticks[0] < previous else int(decreases[0])
            message, hint = self._describe_decrease(timestamps, ticks[index - 1] if index else previous, ticks[index])
            raise batch.make_error_factory(rows)(index, message, hint)

    def _describe_decrease(self, timestamps: Timestamps, previous: float, current: float) -> tuple[str, str]:
        start, end = timestamps.format_tick(previous), timestamps.format_tick(current)
        message, tick_size = f"`{self.roles.time[-1]}` decreases from {start} to {end}", float(timestamps.tick_size)
        is_local = timestamps.clock.time_format in ("date", "daytime") and timestamps.clock.utc_offset is None
        is_at_night = is_local and (current * tick_size + 3600) % SECONDS_PER_DAY < 5 * 3600
        # Daylight saving time ends in October or November or, south of the equator, in March or April.
        is_in_season = timestamps.clock.time_format != "date" or end[5:7] in ("03", "04", "10", "11")
        if is_at_night and is_in_season and 1800 <= (previous - current) * tick_size <= 3600:
            return (
                f"{message}, as at the end of daylight saving time.",
                "Export the times in UTC or with their offset, such as +02:00, or split the log here.\n"
                "Sorting would interleave the two hours. To count rows instead, pass --time none.",
            )
        hint = (
            f"If the rows are out of order, pass {format_option('sort')}.\n"
            "If a new run starts here, specify the column of run IDs with --trace.\n"
        ) * (self.mode != "streaming")
        return f"{message}.", hint + "If this is not the time column, specify another, or none, with --time."

    def _convert_counter_to_steps(self, timestamps: Timestamps, offsets: Offsets) -> Timestamps:
        """A column that only counts the rows is equivalent to having no time column. `sample_rate` times the steps."""
        is_counter = timestamps.clock.unit == "ticks" and is_counter_name(self.roles.time[0])
        if is_counter and np.isin(np.flatnonzero(np.diff(timestamps.ticks) != 1) + 1, offsets).all():
            timestamps = replace(timestamps, clock=Clock())
        if self.options.sample_rate and (is_counter or not self.roles.time):
            return Timestamps(timestamps.ticks, 1 / Fraction(str(self.options.sample_rate)), Clock("s"))
        return timestamps


def _share_row_indices(columns: dict[str, DecodedColumn]) -> None:
    """Give signals that are sampled in the same rows the same `rows` object, so that they share a time axis."""
    seen: dict[tuple[int, int], Indices] = {}
    for name, column in columns.items():
        if column.rows is not None:
            rows = seen.setdefault((len(column.rows), int(column.rows.sum())), column.rows)
            if np.array_equal(rows, column.rows):
                columns[name] = replace(column, rows=rows)
