"""Converts in-memory data to logs and traces. A data frame is read like a file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stlkit.errors import DataError
from stlkit.signals import Log, Traces
from stlkit.signals.arrays import is_data_frame
lazy from stlkit.io.reader import read_log, read_traces


def to_log(data: Any, time: Any = None, name: str = "data", signals: Collection[str] | None = None) -> Log:
    """Like `Log.from_arrays`, but `data` may also be a data frame."""
    if isinstance(data, Mapping):
        return Log.from_arrays(data, time, name, signals)
    if not is_data_frame(data):
        raise DataError(f"Signals must be a data frame or a mapping from names to arrays, not {type(data).__name__}.")
    if time is None or isinstance(time, str):
        return replace(read_log(data, signals, time=time), name=name)
    return Log.from_arrays({key: data[key] for key in data.columns}, time, name, signals)


def to_traces(X: Any, labels: Any = None, names: Sequence[str] | None = None, time: Any = None) -> Traces:
    """Like `Traces.from_arrays`, but `X` may also be a data frame, or a list with one data frame per trace."""
    if is_data_frame(X):
        X = read_traces(X)
    elif isinstance(X, list | tuple) and X and all(is_data_frame(item) or isinstance(item, Mapping) for item in X):
        X = Traces.from_logs([to_log(item, name=str(index)) for index, item in enumerate(X)])
    return Traces.from_arrays(X, labels, names, time)
