"""CAN traces in the BLF, ASC and candump formats, through python-can."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from typing import IO, Any

import can

from stlkit.plugin import DataError, LogFile, ReadOptions, format_count
from stlkit_plugins.recordings.can_frames import CanRecording, FrameKey, FrameSeries, load_databases
from stlkit_plugins.recordings.diagnostics import capture_warnings

_TIMED_LINE = re.compile(r"\s*(\d+\.\d+)(\s.*)", re.DOTALL)


def open_blf(file: LogFile, signals: Collection[str] | None, options: ReadOptions) -> CanRecording:
    """Read the frames of a Vector binary log, timed from the start of the measurement."""
    with file.open_as_path() as path, path.open("rb") as stream:
        reader = can.BLFReader(stream)
        # The writer stores the size when it closes the file, and python-can reads a cut container without an error.
        is_truncated = not stream.tell() < reader.file_size <= path.stat().st_size
        recording = _read_frames(file, "a BLF trace", reader, options, reader.start_timestamp)
    recording.is_truncated = is_truncated
    return recording


def open_asc(file: LogFile, signals: Collection[str] | None, options: ReadOptions) -> CanRecording:
    """Read the frames of a Vector text log, timed from the start of the measurement."""
    # python-can misses the base if a line that it does not know precedes it.
    base = "dec" if re.search(rb"(?im)^\s*base +dec\b", file.read_head()) else "hex"
    return _read_text(file, "an ASC trace", lambda lines: can.ASCReader(lines.iter_asc_lines(), base), options)


def open_candump(file: LogFile, signals: Collection[str] | None, options: ReadOptions) -> CanRecording:
    """Read the frames of `candump -l` or `-L`."""
    return _read_text(file, "a candump log", lambda lines: can.CanutilsLogReader(lines.iter_lines()), options)


def _read_text(
    file: LogFile, description: str, create_reader: Callable[[Any], Iterable[can.Message]], options: ReadOptions
) -> CanRecording:
    with file.open_as_path() as path, path.open(encoding="utf-8-sig", errors="replace") as stream:
        lines = _TraceLines(stream)
        recording = _read_frames(file, description, create_reader(lines), options)
    recording.is_truncated = lines.is_truncated
    return recording


class _TraceLines:
    """The complete lines of a text trace."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream, self.is_truncated = stream, False

    def iter_lines(self) -> Iterator[str]:
        """Omit a last line without a line break, unless it is as long as an earlier frame with its ID."""
        recent: deque[str] = deque(maxlen=10_000)
        for line in self._stream:
            if line.endswith("\n") or not line.strip() or line.lower().startswith("end triggerblock"):
                recent.append(line)
                yield line
            elif _get_line_shape(line) in map(_get_line_shape, recent):
                yield line
            else:
                self.is_truncated = True

    def iter_asc_lines(self) -> Iterator[str]:
        """Make relative timestamps absolute: python-can adds up only those of frames, and not those of other events."""
        elapsed, is_block_open = None, False
        for line in self.iter_lines():
            if match := _TIMED_LINE.match(line):
                if elapsed is not None:
                    elapsed += Decimal(match[1])
                    line = f"{elapsed:f}{match[2]}"
            elif "timestamps relative" in (lowercase := line.lower()):
                elapsed = Decimal()
            elif "triggerblock" in lowercase:
                is_block_open = "begin" in lowercase
            if " TxRq " not in line:  # A request to send, which precedes the frame itself.
                yield line
        self.is_truncated |= is_block_open


def _get_line_shape(line: str) -> tuple[list[str], int]:
    """Return the bus and ID of a frame's line, and its length after the timestamp."""
    fields = line.replace("#", " ").split()[1:]
    return fields[:2], sum(map(len, fields))


def _read_frames(
    file: LogFile, description: str, messages: Iterable[can.Message], options: ReadOptions, origin: float = 0.0
) -> CanRecording:
    databases = load_databases(options)
    frames: dict[tuple[Any, int, bool], FrameSeries] = defaultdict(FrameSeries)
    time, dropout_times = 0.0, list[float]()
    with capture_warnings("can.io.asc", "can.io.blf") as warnings:  # Each is about frames that python-can skips.
        for message in messages:
            if len(warnings) > len(dropout_times):
                dropout_times += [time + 1e-6] * (len(warnings) - len(dropout_times))
            time = round(message.timestamp - origin, 6)
            if not (message.is_error_frame or message.is_remote_frame):
                key = message.channel, message.arbitration_id, message.is_extended_id
                frames[key].append_frame(time, bytes(message.data))
    dropout_times += [time + 1e-6] * (len(warnings) - len(dropout_times))
    if not frames:
        raise DataError(f"{file.name} has no CAN data frames.", next(iter(warnings), None))
    # python-can numbers Vector's channels from 0, and the files from 1.
    named = {
        FrameKey(f"can{key[0] + 1}" if isinstance(key[0], int) else key[0], *key[1:]): frames[key] for key in frames
    }
    recording = CanRecording(description, named, databases, sorted(set(dropout_times)))
    if warnings:
        recording.warnings.append(f"Signals are unknown after {format_count(len(warnings), 'error')}: {warnings[0]}")
    return recording
