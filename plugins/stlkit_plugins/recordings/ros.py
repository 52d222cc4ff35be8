"""ROS 1 and ROS 2 bags, through rosbags."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from rosbags import rosbag1, rosbag2
from rosbags.serde import SerdeError

from stlkit.plugin import Channel, DataError, LogFile, ReadOptions, Recording, Samples
from stlkit_plugins.recordings.ros_types import FieldPath, MessageTypes, format_path, make_field_getter

_STAMP_PATHS: list[FieldPath] = [("header", "stamp", "sec"), ("header", "stamp", "nanosec")]
_MAX_TIME = 2**63 - 1


class BagRecording(Recording):
    """A channel's key is its topic and the path of its field."""

    ticks_per_second = 1_000_000_000

    def __init__(self, file: LogFile, signals: Collection[str] | None, options: ReadOptions) -> None:
        head = file.read_head()
        is_ros1 = head.startswith(b"#ROSBAG")
        super().__init__("a ROS 1 bag" if is_ros1 else "a ROS 2 bag")
        if options.time not in (None, "header"):
            raise DataError(f"The time of {file.name} cannot be `{options.time}`.", "Use `header`, or omit the option.")
        self._file_name, self._uses_stamps = file.name, options.time == "header"
        suffix = ".mcap" if head.startswith(b"\x89MCAP") else ".db3" if head.startswith(b"SQLite") else ""
        path = self.resources.enter_context(file.open_as_path(suffix))  # rosbags selects the storage by it.
        if not (is_ros1 or suffix or path.is_dir()):
            raise DataError(f"{file.name} is not a ROS bag.", "The file may be empty, damaged or of another format.")
        self._reader = self.resources.enter_context((rosbag1 if is_ros1 else rosbag2).Reader(path))
        self.is_truncated = any(map(_has_unread_pages, path.glob("*.db3") if path.is_dir() else [path]))
        self._connections: dict[str, list[Any]] = defaultdict(list)
        for connection in self._reader.connections:
            if connection.msgcount:
                self._connections[connection.topic].append(connection)
        self._types = MessageTypes(is_ros1, cast(list[Path], options.message_types))
        self._type_errors: dict[str, str] = {}
        self._log_times: dict[str, NDArray[np.int64]] = {}
        self._stamp_bounds: list[int] = []
        for topic in self._connections:
            try:
                self.channels += self._list_channels(topic, signals)
            except DataError as error:
                self._type_errors[topic] = f"{topic}: {error.message} {error.hint or ''}".strip()
        self.warnings += self._type_errors.values()

    def _list_channels(self, topic: str, signals: Collection[str] | None) -> list[Channel]:
        connections = self._connections[topic]
        if len({connection.msgtype for connection in connections}) > 1:
            raise DataError("The topic has more than one message type.")
        if signals is None:
            paths = self._types.list_fields(connections[0], lambda: self._read_first_message(topic))
            paths = [path for path in paths if path[0] != "header"]
        else:
            paths = self._types.list_requested_fields(connections[0], signals)
        prefix, count = _format_topic(topic), sum(connection.msgcount for connection in connections)
        aliases = {path: (prefix,) if path == ("data",) else () for path in paths}  # For std_msgs, `/speed` is `speed`.
        return [Channel(prefix + format_path(path), (topic, path), "", count, aliases[path]) for path in paths]

    def _read_first_message(self, topic: str) -> Any:
        with closing(self._reader.messages(self._connections[topic])) as messages:
            connection, _, content = next(messages)
        try:
            return self._types.get_deserializer(connection)(content, connection.msgtype)
        except SerdeError as error:
            raise DataError(f"{error}.") from error

    def decode_channels(self, channels: Sequence[Channel]) -> Iterator[Samples]:
        paths: dict[str, list[FieldPath]] = defaultdict(lambda: _STAMP_PATHS * self._uses_stamps)
        for topic, path in (channel.key for channel in channels):
            paths[topic].append(path)
        columns, axes = self._read_fields(paths), {}
        for topic in paths:
            times = self._log_times[topic]
            if self._uses_stamps:
                seconds, nanoseconds = (np.array(columns[topic, path], np.int64) for path in _STAMP_PATHS)
                times = seconds * self.ticks_per_second + nanoseconds
                self._stamp_bounds += int(times.min()), int(times.max())
            order = np.argsort(times, kind="stable")  # Publishers' stamps and a split bag's files may be out of order.
            axes[topic] = times[order], order
        for topic, path in (channel.key for channel in channels):
            times, order = axes[topic]
            values, invalid = self._types.make_array(self._connections[topic][0], path, columns[topic, path])
            yield Samples(times, values[order], None if invalid is None else invalid[order])

    def _read_fields(self, paths: dict[str, list[FieldPath]]) -> dict[tuple[str, FieldPath], Any]:
        """Return the values of each topic's `paths`, and store its log times."""
        columns: dict[tuple[str, FieldPath], Any] = {}
        readers: dict[str, tuple[Callable[..., Any], array[int], list[Any]]] = {}
        for topic, topic_paths in paths.items():
            connection = self._connections[topic][0]
            if self._uses_stamps and not self._types.has_field(connection, _STAMP_PATHS[0]):
                raise DataError(f"{self._file_name}: {topic} has no header stamps.", "Omit the option `time`.")
            buffers = {path: self._types.make_buffer(connection, path) for path in topic_paths}
            columns |= {(topic, path): buffer for path, buffer in buffers.items()}
            fields = [(make_field_getter(path), buffer.append) for path, buffer in buffers.items()]
            readers[topic] = self._types.get_deserializer(connection), array("q"), fields
        connections = [connection for topic in paths for connection in self._connections[topic]]
        for connection, time, content in self._reader.messages(connections):
            deserialize, times, fields = readers[connection.topic]
            message = deserialize(content, connection.msgtype)
            times.append(time)
            for get_field, append_value in fields:
                append_value(get_field(message))
        for topic, (_, times, _) in readers.items():
            if len(times) < (expected := sum(connection.msgcount for connection in self._connections[topic])):
                problem = f"only {len(times):,} of the {expected:,} messages of {topic} can be read"
                raise DataError(f"{self._file_name} is damaged: {problem}.")
            self._log_times[topic] = np.asarray(times)
        return columns

    def get_topic_times(self) -> Iterator[NDArray[Any]]:
        """Yield the log times of the messages before and after the decoded ones, moved to the stamps' time base."""
        reader = self._reader
        if not self._log_times:
            yield np.linspace(reader.start_time, reader.end_time - 1, 3 * bool(self._connections), dtype=np.int64)
            return
        start = min(int(times.min()) for times in self._log_times.values())
        end = max(int(times.max()) for times in self._log_times.values())
        offsets = (min(self._stamp_bounds) - start, max(self._stamp_bounds) - end) if self._uses_stamps else (0, 0)
        others = [connection for connection in reader.connections if connection.topic not in self._log_times]
        times_by_topic: dict[str, array[int]] = defaultdict(lambda: array("q"))
        for interval, offset in zip([(0, start), (end + 1, _MAX_TIME)], offsets, strict=True):
            for connection, time, _ in reader.messages(others, *interval) if others else ():
                times_by_topic[connection.topic].append(time + offset)
        yield from map(np.sort, times_by_topic.values())

    def explain_missing_signal(self, name: str) -> str | None:
        path = f".{_format_topic(name)}."
        errors = self._type_errors.items()
        return next((error for topic, error in errors if f".{topic.rpartition('/')[2]}." in path), None)


def _has_unread_pages(path: Path) -> bool:
    """Whether an SQLite file is shorter than its header says, or has a write-ahead log, which rosbags ignores."""
    with path.open("rb") as stream:
        header = stream.read(32)
    if not header.startswith(b"SQLite"):
        return False
    page_size, page_count, log = int.from_bytes(header[16:18]), int.from_bytes(header[28:]), Path(f"{path}-wal")
    return path.stat().st_size < page_size * page_count or (log.exists() and log.stat().st_size > 0)


def _format_topic(topic: str) -> str:
    return topic.strip("/").replace("/", ".")
