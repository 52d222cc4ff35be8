"""The fast paths of a monitor, for single samples and for chunks of float64 arrays."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stlkit.engine.backends.piecewise.executor import PiecewiseEvaluator
from stlkit.engine.backends.piecewise.queues import (
    BEFORE_START,
    as_header,
    as_node,
    get_key,
    get_pieces,
    get_value,
    is_before_start,
)
from stlkit.engine.backends.piecewise.scheduler import DONE, advance_nodes
from stlkit.engine.inputs import FLOAT64
from stlkit.engine.native.jit import inline, quick_kernel
from stlkit.engine.native.pointers import Address, as_floats, as_ints, define_record, get_buffer_address, offset_address
from stlkit.language import ast
from stlkit.signals import Floats

PUSH_REJECTED, PUSH_PENDING, PUSH_FINAL, PUSH_STALLED = range(4)
OMITTED = BEFORE_START  # In the journal, this NaN marks a signal that a sample left out.
_VALUE, _FLAG, _MARK = range(3)
_JOURNAL_CAPACITY = 65536


class SampleRecord(ctypes.Structure):
    header: int
    sample: int  # The time and each signal's value for the journal, then the same as the network reads them.
    held: int  # Each signal's latest value for the journal, then for the network.
    sources: int  # The kind and the signal of each of the network's columns.
    row: int  # The values of those columns, and their addresses.
    columns: int
    chunk_columns: int  # Their addresses in the journal.
    journal: int
    signal_count: int
    column_count: int
    min_time: float
    max_size: int  # It grows up to the capacity, so that a verdict that is final early costs little.
    size: int
    status: int


_, as_sample_record = define_record(SampleRecord)


@inline
def push_sample(address: Address) -> float:
    """Process the record's sample, and return the newest final value. A rejected sample changes nothing."""
    record = as_sample_record(address, 0)
    header, width = as_header(record.header, 0), record.signal_count + 1
    sample, given, held = as_floats(record.sample, 0), as_floats(record.sample, width + 1), as_floats(record.held, 0)
    record.status = PUSH_REJECTED
    if not record.min_time <= sample[0] < math.inf or record.size == record.max_size:
        return math.nan
    for column in range(record.column_count):
        kind, signal = as_ints(record.sources, 2 * column)[0], as_ints(record.sources, 2 * column)[1]
        is_omitted = is_before_start(given[signal])
        value = held[record.signal_count + signal] if is_omitted else given[signal]
        if kind == _FLAG and value == value:
            if value != 0 and value != 1:
                return math.nan
            value = math.inf if value else -math.inf
        elif kind == _MARK:
            value = -math.inf if is_omitted else math.inf if value == value else value
        as_floats(record.row, 0)[column] = value
    for signal in range(record.signal_count):
        if not is_before_start(given[signal]):
            held[signal], held[record.signal_count + signal] = sample[signal + 1], given[signal]
    for index in range(width):
        as_floats(record.journal, index * _JOURNAL_CAPACITY)[record.size] = sample[index]
    record.size, record.min_time = record.size + 1, sample[0]
    header.times, header.columns, header.first_row = record.sample, record.columns, header.stop_row
    header.stop_row = header.row_limit = header.stop_row + 1
    if advance_nodes(header) != DONE:
        record.status = PUSH_STALLED
        return math.nan
    root = as_node(header.nodes, header.node_count - 1)
    final_count = int(max(get_key(get_pieces(root), root.count)[0], 0.0))
    record.status = PUSH_FINAL if final_count > header.output_count else PUSH_PENDING
    if record.status == PUSH_PENDING:
        return math.nan
    header.output_count, root.retained = final_count, root.count - 1
    return get_value(get_pieces(root), root.count - 1) + 0.0


@quick_kernel
def _accept_chunk(address: Address, size: int) -> bool:
    """Point the network at the `size` samples after the end of the journal, unless their times are invalid."""
    record = as_sample_record(address, 0)
    header, time = as_header(record.header, 0), as_floats(record.journal, record.size)
    disorder_count = 0
    for index in range(size - 1):
        disorder_count += not time[index] <= time[index + 1]
    if disorder_count or not record.min_time <= time[0] or not time[size - 1] < math.inf:
        return False
    for signal in range(record.signal_count):
        held = as_floats(record.held, signal)
        held[0] = held[record.signal_count] = time[(signal + 1) * _JOURNAL_CAPACITY + size - 1]
    for column in range(record.column_count):
        offset = (as_ints(record.sources, 2 * column)[1] + 1) * _JOURNAL_CAPACITY + record.size
        as_ints(record.chunk_columns, 2 * column)[0] = offset_address(record.journal, offset)
    header.times, header.columns = offset_address(record.journal, record.size), record.chunk_columns
    header.first_row, header.stop_row = header.stop_row, header.stop_row + size
    record.size, record.min_time = record.size + size, time[size - 1]
    return True


class SampleBuffer:
    """Pushes samples of the signals `names` to `evaluator`, and records them in a journal.

    It `is_supported` unless a column needs numpy. `text_codes` maps each signal's known texts to their codes in the
    journal and in the network.
    """

    def __init__(self, evaluator: PiecewiseEvaluator, names: Sequence[str]) -> None:
        self.evaluator, self.names, columns = evaluator, names, evaluator.network.columns
        sources = [
            (
                _MARK if kind.endswith("samples") else _FLAG if isinstance(leaf, ast.Flag) else _VALUE,
                names.index(leaf.name),
            )
            for kind, leaf in columns
            if isinstance(leaf, ast.Name | ast.Flag)
        ]
        self.is_supported = len(sources) == len(columns) > 0 and not evaluator.network.hosts
        self.held, self.text_codes = (
            np.full((2, len(names)), math.nan),
            [dict[str, tuple[float, float]]() for _ in names],
        )
        self._sample, self._sources, self._row = (
            np.zeros(2 * len(names) + 2),
            np.array(sources, np.int64),
            np.zeros(len(columns)),
        )
        self._columns = np.array(
            [(get_buffer_address(self._row[index:]), 0) for index in range(len(columns))], np.int64
        )
        self._journal = np.empty((1 + len(names), _JOURNAL_CAPACITY))
        self._chunk_columns = np.zeros_like(self._columns)
        self._accepts_chunks = self.is_supported and all(kind == _VALUE for kind, _ in sources)
        arrays = self._sample, self.held, self._sources, self._row, self._columns, self._chunk_columns, self._journal
        addresses = map(get_buffer_address, arrays)
        self.record = SampleRecord(evaluator.address, *addresses, len(names), len(columns), math.inf, 2048)
        self._address = get_buffer_address(self.record)

    def push_chunk(self, times: Any, values: Any) -> Floats | None:
        """Return the values that became final. Return None, and change nothing, unless all arrays are plain float64."""
        if (
            not self._accepts_chunks
            or type(values) is not dict
            or type(times) is not np.ndarray
            or any(self.text_codes)
        ):
            return None
        start, shape = self.record.size, (times.size,)
        if not start < (stop := start + times.size) <= self.record.max_size:
            return None
        for index, array in enumerate((times, *map(values.get, self.names))):
            if type(array) is not np.ndarray or array.dtype is not FLOAT64 or array.shape != shape:
                return None
            self._journal[index, start:stop] = array
        return self.evaluator.resume_rows() if _accept_chunk(self._address, stop - start) else None

    def resume_sample(self) -> float | None:
        """Finish a sample that stalled because a queue was full."""
        values = self.evaluator.resume_rows()
        return values.item(-1) if len(values) else None

    def drain(self) -> Floats:
        """Empty the journal and return a view of its contents: a row of times, then a row for each signal."""
        size, self.record.size = self.record.size, 0
        self.record.max_size = min(max(self.record.max_size, 4 * size), _JOURNAL_CAPACITY)
        return self._journal[:, :size]
