"""PX4 ULog, through pyulog."""

import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyulog import ULog

from stlkit.plugin import EDGE_SAMPLE_COUNT, Channel, DataError, LogFile, ReadOptions, Recording, Samples, format_count
from stlkit_plugins.recordings.ulog_index import MessageIndex, Rows

_DATING_ROW_COUNT = 9  # A loss starts at the median timestamp of this many messages before it.


class UlogRecording(Recording):
    """A channel's key is its subscription ID, its field's type, and pyulog's columns: several for a string."""

    ticks_per_second = 1_000_000

    def __init__(self, file: LogFile, signals: Collection[str] | None, options: ReadOptions) -> None:
        super().__init__("a PX4 ULog")
        self._file_name, path = file.name, self.resources.enter_context(file.open_as_path())
        with path.open("rb") as stream:
            header = ULog(stream, parse_header_only=True)
        # PX4 appends a crash dump to a log that may end inside a message.
        appended_offset = next(iter(header._appended_offsets), None) if header.has_data_appended else None
        self._index = index = MessageIndex(self.resources.enter_context(path.open("rb")), appended_offset)
        if not len(index.ids):
            raise DataError(f"{file.name} has no data messages.", "The file may be truncated.")
        self.start_time, self.is_truncated = header.start_timestamp, index.is_truncated or bool(appended_offset)
        self._edge_times: list[NDArray[Any]] = []
        self._loss_rows = np.array([row for row in index.loss_rows if not self._is_startup_row(row)], np.intp)
        self._loss_times = self._list_topics(with_timestamps=signals is not None)
        if len(self._loss_rows):
            kind = "damaged part" if index.is_damaged else "dropout"
            self.warnings.append(f"Signals are unknown during {format_count(len(self._loss_rows), kind)}.")

    def _is_startup_row(self, row: int) -> bool:
        """Whether no topic repeats before `row`. PX4 overruns its buffer while it writes the header and parameters."""
        ids = self._index.ids[: min(row, 1 << 16)]
        return not self._index.is_damaged and len(np.unique(ids)) == len(ids) and len(ids) != 1

    def _list_topics(self, with_timestamps: bool) -> NDArray[np.int64]:
        """List the channels from the first and last messages of each topic, and return the time of each loss."""
        ids = self._index.ids
        dating_rows = np.maximum(self._loss_rows[:, None] - np.arange(1, _DATING_ROW_COUNT + 1), 0)
        counts, parts = {}, [dating_rows.ravel()]
        for message_id in self._index.subscriptions:
            topic_rows = np.flatnonzero(ids == message_id)
            counts[message_id] = len(topic_rows)
            parts.append(np.append(topic_rows[:EDGE_SAMPLE_COUNT], topic_rows[-EDGE_SAMPLE_COUNT:]))
        rows = np.unique(np.concatenate(parts))
        times = np.zeros(len(rows), np.int64)
        for topic in self._parse_messages(counts, b"".join(self._index.read_messages(rows))):
            if "timestamp" in topic.data and topic.data["timestamp"].dtype == np.uint64:
                times[ids[rows] == topic.msg_id] = topic_times = topic.data["timestamp"].astype(np.int64)
                self._edge_times.append(np.sort(topic_times))
                self.channels += _list_channels(topic, counts[topic.msg_id], with_timestamps)
        return np.asarray(np.sort(times[rows.searchsorted(dating_rows)])[:, _DATING_ROW_COUNT // 2])

    def _parse_messages(self, message_ids: Iterable[int], messages: bytes) -> list[Any]:
        subscriptions = [self._index.subscriptions[message_id] for message_id in message_ids]
        return list(ULog(io.BytesIO(b"".join([self._index.definitions, *subscriptions, messages]))).data_list)

    def decode_channels(self, channels: Sequence[Channel]) -> Iterator[Samples]:
        columns: dict[int, dict[str, list[NDArray[Any]]]] = defaultdict(lambda: {"timestamp": []})
        for message_id, _, names in (channel.key for channel in channels):
            columns[message_id] |= {name: [] for name in names}
        is_selected = np.zeros(1 << 16, bool)
        is_selected[list(columns)] = True
        rows = np.flatnonzero(is_selected[self._index.ids])
        for messages in self._index.read_messages(rows):
            for topic in self._parse_messages(columns, messages):
                for name, batches in columns[topic.msg_id].items():
                    batches.append(topic.data[name].copy())  # A view would keep the topic's other fields in memory.
        ids, axes = self._index.ids[rows], {}
        for message_id, batches_by_name in columns.items():
            times = np.concatenate(batches_by_name["timestamp"]).astype(np.int64)
            # Publishers stamp their messages, so a topic with several publishers may be out of order.
            order = np.argsort(times, kind="stable") if (times[1:] < times[:-1]).any() else slice(None)
            axes[message_id] = times[order], order, self._find_dropouts(times, rows[ids == message_id])
        for message_id, field_type, names in (channel.key for channel in channels):
            times, order, dropout_times = axes[message_id]
            values = [np.concatenate(columns[message_id][name])[order] for name in names]
            yield Samples(times, _convert_field(field_type, values), dropout_times=dropout_times)

    def _find_dropouts(self, times: NDArray[np.int64], rows: Rows) -> NDArray[np.int64]:
        """Return a time for each loss, between the topic's messages that precede and follow it in the file."""
        following = rows.searchsorted(self._loss_rows)
        latest = np.append(times, np.iinfo(np.int64).max)[following] - 1
        return np.unique(np.maximum(np.minimum(self._loss_times, latest), times[following - 1] + 1)[following > 0])

    def get_topic_times(self) -> list[NDArray[Any]]:
        return self._edge_times


def _list_channels(topic: Any, sample_count: int, with_timestamps: bool) -> Iterator[Channel]:
    fields = defaultdict(list)
    for field in topic.field_data:
        name = re.sub(r"\[\d+\]$", "", field.field_name) if field.type_str == "char" else field.field_name
        if not name.rpartition(".")[2].startswith("_padding") and (with_timestamps or name != "timestamp"):
            fields[name, field.type_str].append(field.field_name)
    for (name, field_type), columns in fields.items():
        numbered, key = f"{topic.name}_{topic.multi_id}.{name}", (topic.msg_id, field_type, columns)
        yield Channel(numbered if topic.multi_id else f"{topic.name}.{name}", key, "", sample_count, (numbered,))


def _convert_field(field_type: str, columns: list[NDArray[Any]]) -> NDArray[Any]:
    if field_type != "char":
        return columns[0] != 0 if field_type == "bool" else columns[0]
    strings = np.column_stack(columns).view(f"S{len(columns)}")[:, 0].tolist()
    return np.array([string.partition(b"\0")[0].decode(errors="replace") for string in strings])
