"""ASAM MDF 3 and 4, through asammdf."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from asammdf.blocks import v4_constants as v4
from numpy.typing import NDArray

from stlkit.plugin import Channel, DataError, LogFile, ReadOptions, Recording, Samples, format_option
from stlkit_plugins.recordings.mdf_conversions import convert_samples, get_unit
from stlkit_plugins.recordings.mdf_file import count_records, open_mdf, read_edge_times, round_times
lazy from stlkit_plugins.recordings.can_frames import (
    CanRecording,
    FrameKey,
    FrameSeries,
    load_databases,
    parse_database,
)

_MAX_BYTE_ARRAY_LENGTH = 64
_INTERRUPT_EVENTS = (v4.EVENT_TYPE_RECORDING_INTERRUPT, v4.EVENT_TYPE_ACQUISITION_INTERRUPT)
_STRING_ENCODINGS = {
    v4.DATA_TYPE_STRING_UTF_8: "utf-8",
    v4.DATA_TYPE_STRING_UTF_16_LE: "utf-16-le",
    v4.DATA_TYPE_STRING_UTF_16_BE: "utf-16-be",
}


class MdfRecording(Recording):
    """A channel's key is its group index, its channel index, and its index in a byte array or None."""

    def __init__(self, file: LogFile, signals: Collection[str] | None, options: ReadOptions) -> None:
        super().__init__("an ASAM MDF file")
        self._file_name, self._sample_rate = file.name, options.sample_rate
        self._mdf, self.is_truncated = open_mdf(file, self.resources)
        self._is_version_4 = self._mdf.version >= "4"
        groups: list[Any] = self._mdf.groups
        self._groups = {index: group for index, group in enumerate(groups) if count_records(group)}
        self._dropout_times = sorted(
            event.value
            for event in (self._mdf.events if self._is_version_4 else ())
            if event.event_type in _INTERRUPT_EVENTS
            and event.sync_type == v4.EVENT_SYNC_TYPE_S
            and event.range_type != v4.EVENT_RANGE_TYPE_END
        )
        frame_groups = [index for index, group in self._groups.items() if _get_frame_fields(group)]
        for index in sorted(self._groups.keys() - frame_groups):
            self.channels += self._list_channels(index)
        self._decoded_groups: set[int] = set()
        self._bus: CanRecording | None = None
        if frame_groups and (signals is None or set(signals) - {channel.name for channel in self.channels}):
            self._bus = self._read_bus(frame_groups, options)
            self.channels += self._bus.channels

    def _list_channels(self, group_index: int) -> Iterator[Channel]:
        group = self._groups[group_index]
        count, group_source = count_records(group), getattr(group.channel_group, "acq_source", None)
        for index, block in enumerate(group.channels):
            if index == self._mdf.masters_db.get(group_index) or group.channel_dependencies[index]:
                continue  # The members of a structure or an array are channels too.
            name, _, device = block.name.partition("\\")  # INCA appends the device to the name.
            source = block.source or group_source
            prefixes = device, getattr(group.channel_group, "acq_name", ""), source and (source.name or source.path)
            aliases = [f"{prefix}.{name}" for prefix in dict.fromkeys(prefixes) if prefix]
            aliases += [*block.display_names, *[block.name] * bool(device)]
            channel = Channel(name, (group_index, index, None), get_unit(block), count, tuple(aliases))
            if not self._is_version_4 or block.data_type != v4.DATA_TYPE_BYTEARRAY:
                yield channel
            elif block.channel_type == v4.CHANNEL_TYPE_VALUE and block.bit_count <= 8 * _MAX_BYTE_ARRAY_LENGTH:
                for element in range(block.bit_count // 8):
                    yield replace(channel, name=f"{name}[{element}]", key=(group_index, index, element), aliases=())

    def _read_bus(self, group_indices: list[int], options: ReadOptions) -> CanRecording:
        databases = load_databases(options) or [
            parse_database(bytes(self._mdf.extract_attachment(index)[0]), attachment.file_name)
            for index, attachment in enumerate(self._mdf.attachments)
            if attachment.flags & v4.FLAG_AT_EMBEDDED and attachment.file_name.lower().endswith(".dbc")
        ]
        frames: dict[FrameKey, FrameSeries] = defaultdict(FrameSeries)
        for group_index in group_indices:
            indices = _get_frame_fields(self._groups[group_index])
            signals = self._mdf.select([(None, group_index, index) for index in indices.values()], copy_master=False)
            fields = {name: signal.samples for name, signal in zip(indices, signals, strict=True)}
            ids, payloads = fields["ID"].astype(np.uint32), fields["DataBytes"]
            # Bit 31 of the ID marks an extended frame if there is no field IDE.
            is_extended = (ids > 0x7FF) | (fields.get("IDE", 0) != 0)
            buses = fields.get("BusChannel", np.ones(len(ids)))
            lengths = fields.get("DataLength", np.full(len(ids), _MAX_BYTE_ARRAY_LENGTH))
            times = round_times(signals[0].timestamps)
            columns = times, buses.astype(int), ids & 0x1FFFFFFF, is_extended, lengths.astype(int)
            rows = zip(payloads, *(column.tolist() for column in columns), strict=True)
            for payload, time, bus, frame_id, extended, length in rows:
                frames[FrameKey(f"can{bus}", frame_id, extended)].append_frame(time, payload.tobytes()[:length])
        self._decoded_groups.update(group_indices)
        return CanRecording(self.description, frames, databases, self._dropout_times)

    def decode_channels(self, channels: Sequence[Channel]) -> list[Samples]:
        channels_by_group, decoded = defaultdict(list), dict[Channel, Samples]()
        for channel in channels:
            channels_by_group[channel.key[0] if isinstance(channel.key[0], int) else None].append(channel)
        for group_index, members in channels_by_group.items():
            if self._bus and group_index is None:
                decoded |= zip(members, self._bus.decode_channels(members), strict=True)
            else:
                decoded |= zip(members, self._decode_group(cast(int, group_index), members), strict=True)
        return [decoded[channel] for channel in channels]

    def _decode_group(self, group_index: int, channels: list[Channel]) -> Iterator[Samples]:
        if not (rate := 1.0 if (is_timed := self._is_timed(group_index)) else self._sample_rate):
            hint = f"If it is sampled at a fixed rate, pass {format_option('sample_rate', 'HZ')}."
            raise DataError(f"{self._file_name}: `{channels[0].name}` is not recorded over time.", hint)
        entries = [(None, group_index, channel.key[1]) for channel in channels]
        signals = self._mdf.select(entries, raw=True, copy_master=False)
        times = round_times(signals[0].timestamps) if is_timed else np.arange(len(signals[0])) / rate
        self._decoded_groups.add(group_index)
        for channel, signal in zip(channels, signals, strict=True):
            _, index, element = channel.key
            block, invalid = self._groups[group_index].channels[index], signal.invalidation_bits
            raw_values = signal.samples if element is None else signal.samples[:, element]
            if self._is_version_4 and block.flags & v4.FLAG_CN_ALL_INVALID:  # asammdf ignores this flag.
                invalid = np.ones(len(times), bool)
            if raw_values.dtype.kind == "S":
                encoding = _STRING_ENCODINGS.get(block.data_type, "latin-1") if self._is_version_4 else "latin-1"
                samples = Samples(times, _decode_strings(raw_values, encoding))
            else:
                samples = convert_samples(times, raw_values, block)
            yield replace(samples, invalid=invalid, dropout_times=self._dropout_times)

    def _is_timed(self, group_index: int) -> bool:
        """Whether the group has a master channel that is a time, and not an angle, a distance or an index."""
        group_index = self._mdf.virtual_groups_map[group_index]
        if (index := self._mdf.masters_db.get(group_index)) is None:
            return False
        return not self._is_version_4 or self._mdf.groups[group_index].channels[index].sync_type <= v4.SYNC_TYPE_TIME

    def get_topic_times(self) -> Iterator[NDArray[Any]]:
        yield from self._bus.get_topic_times() if self._bus else ()
        for index in filter(self._is_timed, self._groups.keys() - self._decoded_groups):
            yield read_edge_times(self._mdf, index)

    def explain_missing_signal(self, name: str) -> str | None:
        return self._bus.explain_missing_signal(name) if self._bus else None


def _get_frame_fields(group: Any) -> dict[str, int]:
    """Return the channel index of each field that identifies or holds raw CAN data frames, if the group has any."""
    names = {f"CAN_DataFrame.{name}": name for name in ("ID", "IDE", "BusChannel", "DataLength", "DataBytes")}
    fields = {names[block.name]: index for index, block in enumerate(group.channels) if block.name in names}
    return fields if {"ID", "DataBytes"} <= fields.keys() else {}


def _decode_strings(values: NDArray[Any], encoding: str) -> NDArray[Any]:
    distinct, inverse = np.unique(values, return_inverse=True)
    # numpy strips trailing NUL bytes, which may be half of a UTF-16 character.
    texts = [
        (value + bytes(len(value) % 2)).decode(encoding, "replace").partition("\0")[0] for value in distinct.tolist()
    ]
    return np.array(texts)[inverse]
