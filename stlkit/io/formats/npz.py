"""numpy `.npz` and `.npy` files, containing one log or a batch of traces."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.errors import DataError
from stlkit.io.formats.base import LogFile
from stlkit.io.formats.dataframe import convert_array
from stlkit.io.options import ReadOptions
from stlkit.io.table.base import SignalNames
from stlkit.io.table.columns import ColumnTable
from stlkit.io.table.names import is_short_time_name, is_target_name, is_time_name
from stlkit.io.table.numbers import format_as_category
from stlkit.io.text import validate_expansion
from stlkit.signals import Traces

type Arrays = dict[str, NDArray[Any]]


class NumpyFormat:
    name, extensions = "npz", ("npz", "npy")

    def read(self, file: LogFile, signals: SignalNames, options: ReadOptions) -> Traces | ColumnTable:
        with file.open() as stream:
            try:
                loaded = np.load(stream, allow_pickle=False)
                if not isinstance(loaded, np.ndarray):
                    sizes = np.sum([(0, 0), *((item.file_size, item.compress_size) for item in loaded.zip.filelist)], 0)
                    validate_expansion(file.name, *sizes)
                members = {Path(file.name).stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
            except DataError:  # It is a ValueError too.
                raise
            except (ValueError, zipfile.BadZipFile, RuntimeError) as error:
                raise DataError(f"Cannot read {file.name}: it is damaged, or contains pickled objects.") from error
        arrays = {key: array for key, array in members.items() if isinstance(array, np.ndarray)}
        return _make_traces(file.name, arrays, options) or _make_table(file.name, arrays)


def _make_traces(name: str, arrays: Arrays, options: ReadOptions) -> Traces | None:
    """Convert one array (traces, signals, steps) or several (traces, steps). Return None for a single log."""
    vectors = {key: array for key, array in arrays.items() if array.ndim == 1}
    batches = {key: array for key, array in arrays.items() if array.ndim > 1}
    time_key = next((k for k in vectors if k == options.time or is_time_name(k) or is_short_time_name(k)), None)
    if not batches or (time_key and all(array.shape[:-1] == vectors[time_key].shape for array in batches.values())):
        return None
    label_key = options.label or next(filter(is_target_name, vectors), None)
    if label_key not in (None, "none", *vectors):
        raise DataError(f"{name} has no array `{label_key}` with a label for each trace.")
    labels = None
    if (array := vectors.get(label_key or "")) is not None:
        labels = list(map(format_as_category, array.tolist())) if array.dtype.kind == "f" else array.astype(str)
    times = vectors[time_key] if time_key else batches.pop("time", None)
    data: Any = batches
    if len(batches) == 1 and any(key == "X" or array.ndim > 2 for key, array in batches.items()):
        (data,) = batches.values()
    names = next((vectors[k].astype(str).tolist() for k in ("names", "signals", "channels") if k in vectors), None)
    try:
        return Traces.from_arrays(data, labels, names, times)
    except DataError as error:
        raise DataError(f"{name}: {error.message}", error.hint) from error


def _make_table(name: str, arrays: Arrays) -> ColumnTable:
    """Convert arrays whose first axis is time."""
    columns: Arrays = {}
    for key, array in arrays.items():
        if array.dtype.names:
            columns |= {field: array[field] for field in array.dtype.names}
        elif array.ndim == 2:
            columns |= {f"{key}[{index}]": column for index, column in enumerate(array.T)}
        elif array.ndim == 1:
            columns[key] = array
    keys, values = list(columns), list(columns.values())
    for key, column in columns.items():
        if column.shape != (len(values[0]),):
            raise DataError(f"{name}: `{key}` has {column.size} values, but `{keys[0]}` has {len(values[0])}.")
    return ColumnTable(name, "numpy arrays", keys, lambda indices, n: [convert_array(values[i][:n]) for i in indices])
