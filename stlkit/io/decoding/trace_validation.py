"""Tests of whether an ID column divides the rows into traces, for files and for streams."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.io.decoding.batch import CellBatch
from stlkit.io.table.base import ColumnRequest, Indices

_MAX_TRACKED_IDS = 10_000


def are_groups_traces(codes: Indices, group_count: int, times: NDArray[Any] | None) -> bool:
    """Whether time restarts in each group of rows or, without `times`, each group is contiguous."""
    if not 1 < group_count <= len(codes) / 2:
        return False
    changes = np.diff(codes) != 0
    if times is None:
        return bool(changes.sum() == group_count - 1)
    start_times = times[np.unique(codes, return_index=True)[1]]
    return bool((changes & (np.diff(times) < 0)).any() or (start_times == start_times[0]).all())


class SingleTraceValidator:
    """Rejects a stream as soon as its rows form several traces: `are_groups_traces` in bounded memory."""

    def __init__(self, request: ColumnRequest, is_tentative: bool) -> None:
        self.request, self.is_tentative = request, is_tentative
        self.start_times: dict[str, float] = {}
        self.row_count = self.run_count = 0
        self.last_id = ""
        self.is_signal = False

    def validate_batch(self, batch: CellBatch, times: NDArray[Any] | None) -> None:
        if self.is_signal:
            return
        codes, ids = batch.factorize_trace_ids(self.request)
        second_trace_row = 0
        for trace_id, row in zip(ids, np.unique(codes, return_index=True)[1].tolist(), strict=True):
            if trace_id and trace_id not in self.start_times:
                second_trace_row = row if len(self.start_times) == 1 else second_trace_row
                self.start_times[trace_id] = 0 if times is None else times[row]
        self.row_count += len(codes)
        self.run_count += int(np.count_nonzero(np.diff(codes))) + (ids[codes[0]] not in ("", self.last_id))
        self.last_id = ids[codes[-1]] or self.last_id
        id_count = len(self.start_times)
        if self.is_tentative:
            is_interleaved = times is None and self.run_count > id_count
            self.is_signal = is_interleaved or len(set(self.start_times.values())) > 1
        if id_count > 1 and not (self.is_tentative and (self.is_signal or id_count > self.row_count / 2)):
            first, second, *_ = self.start_times
            raise batch.make_error(
                second_trace_row,
                f'`{self.request.column}` identifies several traces, such as "{first}" and "{second}".',
                "A stream is one log: watch each trace separately, or use `stlkit check`.\n"
                "If these rows are one log, pass --trace none.",
            )
        self.is_signal |= id_count > _MAX_TRACKED_IDS
