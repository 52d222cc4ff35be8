"""National Instruments TDMS, through npTDMS."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from nptdms import TdmsFile

from stlkit.plugin import Clock, LogFile, ReadOptions, TimeAxis, ast
from stlkit_plugins.recordings.arrays import ArrayRecording, StoredArray, is_time_array
from stlkit_plugins.recordings.diagnostics import capture_warnings


def open_tdms(file: LogFile, signals: Collection[str] | None, options: ReadOptions) -> ArrayRecording:
    """List each channel as `group.channel`, timed by a time channel of its group or by its waveform properties."""
    recording = ArrayRecording("a TDMS file", file, options)
    path = recording.resources.enter_context(file.open_as_path())
    # Given a stream, npTDMS ignores a `.tdms_index` file, which may be stale.
    stream = recording.resources.enter_context(path.open("rb"))
    with capture_warnings("nptdms.reader", "nptdms.tdms_segment"):
        tdms = TdmsFile.open(stream)
    status, segments = tdms.file_status, tdms._reader._segments
    # The status omits a last segment that is cut inside its header.
    has_remainder = bool(segments) and segments[-1].next_segment_pos < path.stat().st_size
    recording.is_truncated = status.incomplete_final_segment or bool(status.channel_statuses) or has_remainder
    get_axis_factory = cache(lambda *timing: partial(_make_waveform_axis, *timing))  # Equal axes are shared.
    recording.add_arrays(array for group in tdms.groups() for array in _list_arrays(group, get_axis_factory))
    return recording


def _list_arrays(group: Any, get_axis_factory: Callable[..., Any]) -> Iterator[StoredArray]:
    arrays = {}
    for channel in group.channels():
        path, unit = (group.name, channel.name), str(channel.properties.get("unit_string", ""))
        arrays[channel] = StoredArray(path, (len(channel),), channel.read_data, unit, None, channel.dtype.kind == "M")
    has_time_channel = any(map(is_time_array, arrays.values()))
    for channel, array in arrays.items():
        is_default_timing = channel.properties.get("wf_increment") == 1  # LabVIEW writes it for plain arrays too.
        if has_time_channel and (is_default_timing or is_time_array(array)):
            yield array
        else:
            yield replace(array, axis=_get_waveform_axis(channel, get_axis_factory))


def _get_waveform_axis(channel: Any, get_axis_factory: Callable[..., Any]) -> Any:
    """Return the function that makes the channel's time axis, or None if it is not a waveform over time."""
    properties = channel.properties
    seconds_per_unit = ast.SECONDS_PER_UNIT.get(properties.get("wf_xunit_string") or "s")
    if not (seconds_per_unit and properties.get("wf_increment", 0) > 0):
        return None
    offset, increment = (properties.get(name, 0) * seconds_per_unit for name in ("wf_start_offset", "wf_increment"))
    start = properties.get("wf_start_time")
    # A waveform with relative timing starts at LabVIEW's epoch, 1904.
    start_time = (start - np.datetime64(0, "s")) / np.timedelta64(1, "s") if isinstance(start, np.datetime64) else 0
    return get_axis_factory(max(float(start_time), 0), offset, increment, len(channel))


def _make_waveform_axis(start_time: float, offset: float, increment: float, length: int) -> TimeAxis:
    rate = float(f"{1 / increment:.14g}")  # 1.9999999999999998e-05 s is 50 kHz, with which times are exact.
    return TimeAxis(np.arange(length) / rate, Clock("s", start_time + offset, "date" if start_time else "s"))
