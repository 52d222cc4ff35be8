"""Decodes raw CAN frames with DBC files, through cantools."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import cantools
import numpy as np
from cantools.database import Database, Message, Signal
from cantools.errors import Error
from numpy.typing import NDArray

from stlkit.plugin import Channel, DataError, ReadOptions, Recording, Samples, format_count, format_option
from stlkit_plugins.recordings.diagnostics import capture_warnings
from stlkit_plugins.recordings.scaling import is_enumeration, mask_status_codes, round_scaled_values


class FrameKey(NamedTuple):
    bus: str
    frame_id: int
    is_extended: bool


@dataclass
class FrameSeries:
    """The frames with one `FrameKey`. Each has the index of its payload in `payloads`, which is decoded once."""

    times: array[float] = field(default_factory=lambda: array("d"))
    payload_indices: array[int] = field(default_factory=lambda: array("I"))
    payloads: dict[bytes, int] = field(default_factory=dict)

    def append_frame(self, time: float, payload: bytes) -> None:
        self.times.append(time)
        self.payload_indices.append(self.payloads.setdefault(payload, len(self.payloads)))

    def sort_frames(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the times and payload indices by time, as loggers store sent and received frames separately."""
        order = np.argsort(times := np.asarray(self.times), kind="stable")
        return times[order], np.asarray(self.payload_indices)[order]


def load_databases(options: ReadOptions) -> list[Database]:
    """Load the files of the option `dbc`."""
    return [parse_database(path.read_bytes(), path.name) for path in cast(list[Path], options.dbc)]


@lru_cache(maxsize=8)  # The logs of a fleet share their databases, which take seconds to parse.
def parse_database(content: bytes, file_name: str) -> Database:
    """Parse a database in any format of cantools. Raises `DataError` if it is invalid."""
    text = content.decode("utf-8-sig", "replace")
    text = content.decode("cp1252", "replace") if "\ufffd" in text else text  # Vector's tools write cp1252.
    database_format = "dbc" if file_name.lower().endswith(".dbc") else None
    try:
        with capture_warnings("cantools.database.can.database"):  # It warns of messages that share a name.
            return cast(
                Database, cantools.database.load_string(text.replace("\r\n", "\n"), database_format, strict=False)
            )
    except Error as error:
        raise DataError(f"Cannot read the CAN database {file_name}: {error}") from error


class CanRecording(Recording):
    """A channel's key is its `FrameKey`, and its message and signal; or None and a byte index, or two Nones."""

    def __init__(
        self,
        description: str,
        frames: Mapping[FrameKey, FrameSeries],
        databases: Sequence[Database],
        dropout_times: Sequence[float] = (),
    ) -> None:
        super().__init__(description)
        self._frames, self._dropout_times, self._has_database = frames, dropout_times, bool(databases)
        messages, j1939_messages = defaultdict(list), dict[int, list[Message]]()
        for message in (message for database in databases for message in database.messages):
            messages[message.frame_id, message.is_extended_frame].append(message)
            if message.is_extended_frame and message.protocol == "j1939":
                j1939_messages.setdefault(_get_parameter_group(message.frame_id), [message])
        for key in sorted(frames):
            matches = messages.get((key.frame_id, key.is_extended))
            if not matches and key.is_extended:
                matches = j1939_messages.get(_get_parameter_group(key.frame_id))
            self.channels += self._list_signals(key, matches) if matches else self._list_bytes(key)

    def _list_signals(self, key: FrameKey, messages: Collection[Message]) -> Iterator[Channel]:
        for message in {message.name: message for message in messages}.values():
            for signal in message.signals:
                name = f"{message.name}.{signal.name}"
                numbered = f"{message.name}_{key.frame_id:X}.{signal.name}"
                aliases = f"{key.bus}.{name}", numbered, f"{key.bus}.{numbered}"
                count = None if signal.multiplexer_ids else len(self._frames[key].times)
                yield Channel(name, (key, message, signal), signal.unit or "", count, aliases)

    def _list_bytes(self, key: FrameKey) -> Iterator[Channel]:
        series, prefix = self._frames[key], f"id_{key.frame_id:X}" + "x" * key.is_extended
        for index in (None, *range(max(map(len, series.payloads)))):
            name = f"{prefix}.length" if index is None else f"{prefix}.data[{index}]"
            yield Channel(name, (key, None, index), "", len(series.times), (f"{key.bus}.{name}",))

    def decode_channels(self, channels: Sequence[Channel]) -> list[Samples]:
        channels_by_message = defaultdict(list)
        for channel in channels:
            channels_by_message[channel.key[:2]].append(channel)
        decoded: dict[Channel, Samples] = {}
        for (key, message), group in channels_by_message.items():
            members = [channel.key[2] for channel in group]
            decoded |= zip(group, self._decode_message(self._frames[key], message, members), strict=True)
        return [decoded[channel] for channel in channels]

    def _decode_message(self, series: FrameSeries, message: Message | None, members: list[Any]) -> Iterator[Samples]:
        times, indices = series.sort_frames()
        if message is None:
            for index in members:
                values = [_get_byte(payload, index) for payload in series.payloads]
                yield Samples(times, np.array(values, float)[indices], dropout_times=self._dropout_times)
            return
        names = [signal.name for signal in members]
        rows = np.array([_decode_payload(message, payload, names) for payload in series.payloads], float)
        is_complete = np.array([len(payload) >= message.length for payload in series.payloads])
        for signal, raw_values in zip(members, rows.T, strict=True):
            # A complete frame with another multiplexer value is no sample; a short frame is an unknown one.
            is_sample = ~(np.isnan(raw_values) & is_complete)[indices] if signal.multiplexer_ids else slice(None)
            selected, value_table = indices[is_sample], _get_value_table(signal)
            yield Samples(
                times[is_sample] if signal.multiplexer_ids else times,
                _scale_signal(signal, raw_values, value_table)[selected],
                value_table=value_table,
                raw_values=raw_values[selected] if value_table else None,
                dropout_times=self._dropout_times,
            )

    def get_topic_times(self) -> Iterator[NDArray[Any]]:
        return (np.sort(series.times) for series in self._frames.values())

    def explain_missing_signal(self, name: str) -> str | None:
        if self._has_database or name.startswith("id_"):
            return None
        frame_count = format_count(sum(len(series.times) for series in self._frames.values()), "raw CAN frame")
        return f"To decode its {frame_count}, pass their database with {format_option('dbc', 'FILE')}."


def _get_parameter_group(frame_id: int) -> int:
    """Return the J1939 PGN, which omits the priority, the source address and any destination address."""
    group = frame_id >> 8 & 0x3FFFF
    return group if group >> 8 & 0xFF >= 240 else group & 0x3FF00


def _get_byte(payload: bytes, index: int | None) -> float:
    return len(payload) if index is None else payload[index] if index < len(payload) else np.nan


def _decode_payload(message: Message, payload: bytes, names: list[str]) -> list[Any]:
    raw = message.decode_simple(payload, False, False, allow_truncated=True, allow_unknown_mux=True)
    return [raw.get(name, np.nan) for name in names]


def _get_value_table(signal: Signal) -> dict[float, str]:
    return {raw_value: str(text) for raw_value, text in (signal.choices or {}).items()}


def _scale_signal(signal: Signal, raw_values: NDArray[Any], value_table: Mapping[float, str]) -> NDArray[Any]:
    values, is_scaled = raw_values, (signal.scale, signal.offset) != (1, 0)
    if is_scaled:
        values = round_scaled_values(raw_values * signal.scale + signal.offset, signal.offset)
    elif signal.is_float and signal.length == 32:
        values = raw_values.astype(np.float32)
    is_measurement = is_scaled or not is_enumeration(signal.unit or "", value_table)
    return mask_status_codes(values, raw_values, value_table) if value_table and is_measurement else values
