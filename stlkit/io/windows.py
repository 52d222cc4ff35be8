"""Reads long recordings, whose label may change from row to row, and cuts them into windows for learning."""

from collections.abc import Collection
from dataclasses import replace
from hashlib import blake2b
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from stlkit.errors import DataError, suggest_name
from stlkit.io.options import ReadOptions, as_list
from stlkit.io.reader import FileDataset, SourceReader, read_traces
from stlkit.io.table.names import normalize_name
from stlkit.signals import Traces
from stlkit.signals.arrays import is_data_frame
from stlkit.signals.groups import group_by_column
from stlkit.signals.windowing import Windowing
from stlkit.signals.windows import Windows, cut_windows

# Unlike for whole traces, `target` and `category` are not among them: a column that varies is more likely a signal.
_LABEL_NAMES = ("label", "class", "classlabel")


class LabelledRecordings(NamedTuple):
    """`label` is the signal of `traces` that holds the class of each sample, if there is one."""

    traces: Traces
    label: str | None


def is_table_source(source: object) -> bool:
    """Return whether `source` is a path, a pattern or a data frame."""
    return isinstance(source, str | PathLike) or is_data_frame(source)


def read_recordings(
    source: Any, options: ReadOptions, group: str | None = None, required: Collection[str] = ()
) -> LabelledRecordings:
    """Read the path, pattern or data frame `source`, with its label and `group` columns as text signals.

    The `required` signals are found in any letter case.
    """
    is_named = options.label not in (None, "none")
    text = [*as_list(options.text), *filter(None, [options.label if is_named else None, group])]
    keywords = options.to_keywords() | {"label": "none"} | ({"text": text} if text else {})
    traces = read_traces(source, **keywords)
    if not set(required) <= set(traces.signals):
        folded = set(map(str.casefold, required))
        traces = read_traces(
            source, [*required, *(name for name in traces.signals if name.casefold() not in folded)], **keywords
        )
    if options.label == "none":
        return LabelledRecordings(traces, None)
    recordings = find_row_labels(traces, options.label)
    if recordings.label is None and len(traces) > 1 and not traces.source:  # Directories may name the classes.
        return LabelledRecordings(replace(traces, labels=read_traces(source, **options.to_keywords()).labels), None)
    return recordings


def find_row_labels(traces: Traces, label: str | None) -> LabelledRecordings:
    """Identify the signal `label`, or by default one with the usual name of a label column."""
    names = {normalize_name(name): name for name in reversed(traces.signal_names)}
    if label is None:
        return LabelledRecordings(traces, next((names[name] for name in _LABEL_NAMES if name in names), None))
    if label not in traces.signals and normalize_name(label) not in names:
        raise DataError(f"The data has no label column `{label}`.", suggest_name(label, traces.signals))
    return LabelledRecordings(traces, label if label in traces.signals else names[normalize_name(label)])


def is_trace_column(data: object, column: str) -> bool:
    """Return whether the reader took `column` as the trace IDs of the `FileDataset` `data`, and so not as a signal."""
    if not isinstance(data, FileDataset):
        return False
    roles = (
        SourceReader(data.pattern if is_data_frame(data.pattern) else data.paths[0], (), data.options).tables[0].roles
    )
    return roles is not None and roles.trace == column


def group_traces(traces: Traces, column: str, data: object) -> Traces:
    """Group `traces`, which were read from `data`, by a signal or by the column of their IDs."""
    if column in traces.signals or not is_trace_column(data, column):
        return group_by_column(traces, column)
    return replace(traces, groups=tuple(name.rpartition("#")[2] for name in traces.ids), group_name=column)


def select_signals(
    traces: Traces, signals: Collection[str], ignored: Collection[str], keys: Collection[str | None] = ()
) -> Traces:
    """Keep `signals` (by default all) except those `ignored`, and the `keys`. Raises `DataError` for unknown names."""
    traces.select([*signals, *ignored])
    names = [name for name in signals or traces.signals if name not in ignored]
    return traces.select(dict.fromkeys([*names, *(key for key in keys if key and key in traces.signals)]))


def load_windows(
    data: Any,
    windowing: Windowing,
    label: str | None = None,
    group: str | None = None,
    signals: Collection[str] = (),
    ignored: Collection[str] = (),
) -> Traces:
    """Cut the `Data` `data` into windows for learning. Their `notes` say which windows were left out.

    Args:
        label: The column with the class of each row. By default, that which the options of `data` or its name imply.
        group: The column that says which windows belong together. By default, those of one recording do.
        signals, ignored: See `select_signals`.

    Raises:
        DataError: A column is absent, the units do not suit the data, or no window is left.
    """
    if isinstance(data, FileDataset):
        traces, label = read_recordings(data.pattern, replace(data.options, label=label or data.options.label), group)
    else:
        traces, label = find_row_labels(data.traces(), label)
    traces = select_signals(traces, signals, ignored, (label, group))
    if group and group not in traces.signals:
        traces, group = group_traces(traces, group, data), None
    if not traces.groups and not all("#" in name and name[0] != "#" for name in traces.provenance):
        # Recordings in memory have no name that would tell them from those of another call.
        values = np.split(next(iter(traces.signals.values())), traces.offsets[1:-1])
        digests = (blake2b(part.tobytes(), digest_size=6).hexdigest() for part in values)
        traces = replace(traces, groups=tuple(digests), group_name="recording")
    return _drop_unusable_windows(cut_windows(traces, windowing, label, group), traces)


def _drop_unusable_windows(windows: Windows, recordings: Traces) -> Traces:
    traces, is_usable, notes = windows.traces, ~windows.is_short, []
    if short := [recordings.provenance[index] for index in windows.recording_indices[windows.is_short]]:
        notes.append(f"Left out {len(short):,} of {len(recordings):,} recordings, such as `{short[0]}`: too short.")
    problems = {
        f"a gap in `{name}`": np.logical_or.reduceat(~np.isfinite(values), traces.offsets[:-1])
        for name, values in traces.signals.items()
        if name not in traces.categories
    }
    problems["no label"] = np.array(traces.labels or ["-"]) == ""
    problems[f"no single `{traces.group_name}`"] = np.array(traces.groups) == ""
    for problem, mask in problems.items():
        if count := int((mask & is_usable).sum()):
            notes.append(f"Left out {count:,} of {len(traces):,} windows: {problem}.")
            is_usable &= ~mask
    if not is_usable.any():
        raise DataError(
            f"There is no window to learn from. {' '.join(notes)}", "Choose a shorter window, or other signals."
        )
    return replace(traces if is_usable.all() else traces.take(is_usable), notes=tuple(notes))
