"""Merges topics with separate time columns into one log: the files of a directory, or a table's column groups."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from stlkit.errors import DataError
from stlkit.io.decoding.rows import DecodedRows
from stlkit.io.options import format_option
from stlkit.io.recordings.base import Channel
from stlkit.io.span import EDGE_SAMPLE_COUNT, find_log_span
from stlkit.io.table.base import SourceTable
from stlkit.io.table.names import is_short_time_name, is_time_name
from stlkit.io.timestamps.base import SECONDS_PER_DAY, Timestamps
from stlkit.signals import Clock, Log

_CLOCK_NAMES = {"date": "dates", "daytime": "times of day", "s": "elapsed time", "ticks": "ticks", "steps": "no time"}
_PX4_TOPICS = "vehicle_(?:attitude|(?:local|global|gps)_position|land_detected)|sensor_combined|battery_status"


def find_column_groups(table: SourceTable) -> dict[str, list[str]]:
    """For a header such as `time, rpm, time, speed`, map each time column to the signals that follow it."""
    first = next(iter(table.sample), "")
    time_name = first.removesuffix("#1")
    if time_name == first or not (is_time_name(time_name) or is_short_time_name(time_name)):
        return {}
    groups: dict[str, list[str]] = {}
    for column in table.sample:
        if column.rpartition("#")[0] == time_name:
            signals = groups[column] = []
        else:
            signals.append(column)
    return groups if all(groups.values()) else {}


def find_px4_prefix(name: str, stems: Collection[str]) -> str | None:
    """Return the flight's name that starts the file names of a `ulog2csv` export, or None for any other files."""
    prefixes = sorted({match[1] for stem in stems if (match := re.fullmatch(rf"(.*_|)(?:{_PX4_TOPICS})_0", stem))})
    if prefixes[1:]:
        message = f"{name} has the topics of several flights, such as {prefixes[0]}* and {prefixes[1]}*."
        raise DataError(message, "Give each flight its own directory, or pass the .ulg files.")
    return prefixes[0] if prefixes else None


def latch_early_samples(topics: Mapping[str, DecodedRows]) -> dict[str, DecodedRows]:
    """PX4 starts with each topic's last message, under its original timestamp. Move those to the start of logging."""
    times = [rows.timestamps for rows in topics.values()]
    heads = [np.unique(t.ticks[:EDGE_SAMPLE_COUNT]) for t in times]
    first_update = min((head[1] for head in heads if len(head) > 2), default=0)
    start = max((head[0] for head in heads if head[0] < first_update), default=0)
    clock = max((t.clock for t in times), key=lambda clock: clock.time_format == "date", default=Clock())
    latched = (replace(t, ticks=np.maximum(t.ticks, start), clock=clock) for t in times)
    return {topic: replace(rows, timestamps=next(latched)) for topic, rows in topics.items()}


def name_channels(columns: Mapping[str, Sequence[str]], px4_prefix: str | None) -> list[Channel]:
    """Name the `columns` of each file `topic.column`, or `column` if that is unique, or `topic` for a lone `value`.

    A topic may omit the words that start or end all file names. A PX4 topic is named as in its ULog.
    """
    prefix = _find_common_words(list(columns)) if px4_prefix is None else px4_prefix
    suffix = _find_common_words([stem[::-1] for stem in columns])[::-1] if px4_prefix is None else "_0"
    counts, channels = Counter(name for names in columns.values() for name in names), []
    for stem, names in columns.items():
        instance = stem.removeprefix(prefix)
        topics = [stem, instance, instance.removesuffix(suffix)]
        for name in names:
            aliases = [f"{topic}.{name}" for topic in topics]
            if list(names) == ["value"]:
                aliases[:0] = topics
            elif counts[name] == 1:
                aliases.insert(0, name)
            channels.append(Channel(aliases[0 if px4_prefix is None else -1], (stem, name), aliases=tuple(aliases)))
    return channels


def _find_common_words(names: list[str]) -> str:
    """Return the longest common prefix that ends in `_` or `-`."""
    prefixes = (name[: match.end()] for name in names[:1] for match in re.finditer("[_-]", name))
    return max((prefix for prefix in prefixes if all(name.startswith(prefix) for name in names)), default="")


def merge_topics(name: str, topics: Mapping[str, DecodedRows], unread_names: Sequence[str]) -> Log:
    """A topic without decoded columns only extends the span of the log, and only if it is on the same clock."""
    if not topics:
        raise DataError(f"{name} has no rows.")
    times = {topic: rows.timestamps for topic, rows in topics.items()}
    read = {topic: times[topic] for topic in topics if topics[topic].columns} or dict([next(iter(times.items()))])
    if conflict := _describe_clock_conflict(read):
        hint = f"Specify the unit with {format_option('time_unit', 'UNIT')}, or pass the files as separate logs."
        raise DataError(f"{name} has incompatible clocks: {conflict}.", hint)
    times = read | {topic: t for topic, t in times.items() if not _describe_clock_conflict(read | {topic: t})}
    clock = max((t.clock for t in times.values()), key=lambda clock: clock.unit == "s")
    # A time of day that is over half a day from the latest start is on another day.
    latest, day = max(t.earliest for t in read.values()), SECONDS_PER_DAY * (clock.time_format == "daytime")
    shifts = {topic: day * round((latest - t.earliest) / SECONDS_PER_DAY) for topic, t in times.items()}
    # The span is found in floats, which `instants` maps back to exact timestamps.
    axes, instants = {}, dict[float, tuple[Timestamps, int]]()
    for topic, t in times.items():
        edges = np.delete(np.sort(t.ticks), slice(EDGE_SAMPLE_COUNT, -EDGE_SAMPLE_COUNT))
        axes[topic] = edges * float(t.tick_size) + shifts[topic]
        instants |= {time: (replace(t, ticks=edges[i : i + 1]), shifts[topic]) for i, time in enumerate(axes[topic])}
    span = find_log_span((axes[topic] for topic in read), (axes[topic] for topic in axes if topic not in read))
    (first, first_shift), (last, last_shift) = instants[span[0]], instants[span[1]]
    origin = min(first.earliest + first_shift, *(t.earliest + shifts[topic] for topic, t in read.items()))
    logs = [topics[topic].to_log(topic, origin - shifts[topic]) for topic in read]
    end = max(last.compute_elapsed(origin - last_shift).item(), *(log.end for log in logs))
    signals = {signal: series for log in logs for signal, series in log.signals.items()}
    return Log(name, signals, end, replace(clock, origin=float(origin)), tuple(unread_names))


def _describe_clock_conflict(topics: Mapping[str, Timestamps]) -> str | None:
    clocks = {timestamps.clock: topic for topic, timestamps in topics.items()}
    examples = {c.time_format if c.time_format in ("date", "daytime") else c.unit: topic for c, topic in clocks.items()}
    # Integer seconds without a unit are indistinguishable from ticks.
    if len(examples) == 1 or (examples.keys() == {"s", "ticks"} and all(t.tick_size == 1 for t in topics.values())):
        return None
    return ", and ".join([f"{topic} has {_CLOCK_NAMES[kind]}" for kind, topic in examples.items()][:2])
