"""`stlkit.read_log`, `read_traces` and `read_windows`: the readers, with the formats of plugins."""

import warnings
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

from stlkit import io
from stlkit.io.options import FormatLoader, ReadOptions, as_list
from stlkit.signals import Log, Traces
from stlkit.signals.windowing import Windowing
lazy from stlkit.io import FileDataset
lazy from stlkit.io.arrays import to_traces
lazy from stlkit.io.windows import is_table_source, load_windows
lazy from stlkit.plugin import Registry


def read_log(
    source: Any, signals: Collection[str] | None = None, *, plugins: Iterable[object] = (), **options: Any
) -> Log:
    """Read one log.

    Args:
        source: A data frame, or the path of a file or of a directory with one file per topic.
        signals: The names to decode, or None for all. Names that the source lacks are ignored.
        plugins: Plugins besides the installed ones, as for `run`.
        options: The options of `table(...)`, such as `time_unit="ms"`.

    Returns:
        The log, in which each signal has its own sample times.

    Raises:
        DataError: The source is unreadable or ambiguous, or contains several traces.
        SpecError: An option is unknown or invalid.
    """
    return io.read_log(source, signals, format_loader=_make_format_loader(plugins), **options)


def read_traces(
    source: Any, signals: Collection[str] | None = None, *, plugins: Iterable[object] = (), **options: Any
) -> Traces:
    """Read traces and their labels, for learning and discovery.

    Args:
        source: A data frame, or a file, directory or glob pattern.
        signals, plugins, options: As in `read_log`.

    Returns:
        The traces of all files. If those are in several directories, the default label is the directory's name.

    Raises:
        DataError: The source is unreadable or ambiguous, or has none of `signals`.
        SpecError: An option is unknown or invalid.
    """
    return io.read_traces(source, signals, format_loader=_make_format_loader(plugins), **options)


def read_windows(
    source: Any,
    window: str | float,
    stride: str | float | None = None,
    *,
    group: str | None = None,
    ignore: Collection[str] = (),
    plugins: Iterable[object] = (),
    **options: Any,
) -> Traces:
    """Read long recordings, and cut them into windows for learning. Warns of windows that are left out.

    Args:
        source: A file, directory or glob pattern; a data frame or a list of them; or anything that `fit` takes.
        window, stride: Durations such as `"30s"` or `"100 steps"`. By default, `stride` is `window`.
        group: The column that says which windows belong together. By default, those of one recording do.
        ignore: Columns that are not signals.
        plugins, options: As in `read_log`. `label` names the column with the class of each row.

    Returns:
        The windows without a gap, each with the class that holds longest in it, and with its group.

    Raises:
        DataError: The source is unreadable, a column is absent, or no window is left.
        SpecError: A duration or an option is invalid.
    """
    read_options = ReadOptions.from_keywords(options | {"format_loader": _make_format_loader(plugins)})
    data = FileDataset(source, read_options) if is_table_source(source) else to_traces(source)
    traces = load_windows(data, Windowing.parse(window, stride), read_options.label, group, ignored=as_list(ignore))
    for note in traces.notes:
        warnings.warn(note, stacklevel=2)
    return traces


def _make_format_loader(plugins: Iterable[object]) -> FormatLoader:
    return cache(lambda: Registry(plugins, warnings.warn).load_formats())
