"""HDF5, including MATLAB 7.3 files, through pyfive."""

import io
from collections.abc import Collection, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pyfive
from numpy.typing import NDArray

from stlkit.plugin import DataError, LogFile, ReadOptions
from stlkit_plugins.recordings.arrays import ArrayRecording, StoredArray

_UNIT_ATTRIBUTES = ("units", "unit", "Units", "Unit")


class _UnmappableFile(io.BufferedReader):
    """Given a file descriptor, pyfive reads data without adding the size of the user block, such as MATLAB's header."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


def open_hdf5(file: LogFile, signals: Collection[str] | None, options: ReadOptions) -> ArrayRecording:
    """List each dataset, and each field of a compound one, by its path with dots for slashes."""
    recording = ArrayRecording("an HDF5 file", file, options)
    path = recording.resources.enter_context(file.open_as_path())
    is_offset = not file.read_head().startswith(b"\x89HDF")
    root = pyfive.File(
        recording.resources.enter_context((_UnmappableFile if is_offset else io.BufferedReader)(io.FileIO(path)))
    )
    # pyfive notices a cut only if it reads past it.
    if (size := path.stat().st_size) < (expected := root._superblock._contents["end_of_file_address"]):
        raise DataError(f"{file.name} is truncated: it has {size:,} of {expected:,} bytes.")
    recording.add_arrays(_walk_group(root, (), {id(root._dataobjects)}, recording.warnings))
    return recording


def _walk_group(group: Any, path: tuple[str, ...], visited: set[int], warnings: list[str]) -> Iterator[StoredArray]:
    for name in (name for name in group if not name.startswith("#")):  # MATLAB keeps its internals in `#refs#`.
        try:
            node = group.get_lazy_view(name)
            arrays = list(_list_arrays(node, (*path, name))) if isinstance(node, pyfive.Dataset) else []
        except Exception as error:  # pyfive has no error type for the features that it lacks, such as external links.
            warnings.append(f"Cannot read `{'.'.join((*path, name))}`: {str(error) or 'pyfive does not support it.'}")
            continue
        yield from arrays
        if isinstance(node, pyfive.Group) and id(node._dataobjects) not in visited:  # Links may form a cycle.
            yield from _walk_group(node, (*path, name), visited | {id(node._dataobjects)}, warnings)


def _list_arrays(dataset: Any, path: tuple[str, ...]) -> Iterator[StoredArray]:
    attributes = {name: _unwrap_attribute(value) for name, value in dataset.attrs.items()}
    if "MATLAB_object_decode" in attributes:
        raise NotImplementedError(f"it is a MATLAB {attributes['MATLAB_class']} object. Save it as arrays.")
    if attributes.get("MATLAB_class") in ("char", "cell") or "MATLAB_empty" in attributes or not dataset.shape:
        return
    load = partial(_load_dataset, dataset.file, dataset.name, attributes)
    if dataset.dtype.names:
        yield from _list_fields(path, dataset.shape, dataset.dtype, cache(load))
    elif dataset.dtype.kind in "biufSO":
        unit = next((str(attributes[name]) for name in _UNIT_ATTRIBUTES if name in attributes), "")
        names = pyfive.check_enum_dtype(dataset.dtype) or {}
        if names.keys() == {"FALSE", "TRUE"} or attributes.get("MATLAB_class") == "logical":
            yield StoredArray(path, dataset.shape, lambda: load() != 0)
        else:
            yield StoredArray(path, dataset.shape, load, unit, {value: name for name, value in names.items()})


def _list_fields(path: tuple[str, ...], shape: tuple[int, ...], dtype: Any, load: Any) -> Iterator[StoredArray]:
    for name in dtype.names:
        field, load_field = dtype[name], partial(lambda name: _decode_strings(load()[name]), name)
        if field.base.names:
            yield from _list_fields((*path, name), shape + field.shape, field.base, load_field)
        else:
            yield StoredArray((*path, name), shape + field.shape, load_field)


def _unwrap_attribute(value: Any) -> Any:
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _load_dataset(root: Any, name: str, attributes: dict[str, Any]) -> NDArray[Any]:
    """Apply the attributes that mark missing samples and scale packed ones, by the conventions of netCDF."""
    values = _decode_strings(np.array(root[name][...]))
    for marker in (attributes[name] for name in ("_FillValue", "missing_value") if name in attributes):
        values = np.where(np.isin(values, marker), np.nan, values) if values.dtype.kind in "iuf" else values
    if attributes.keys() & {"scale_factor", "add_offset"}:
        return np.asarray(values * attributes.get("scale_factor", 1) + attributes.get("add_offset", 0))
    return values


def _decode_strings(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "SO":
        return values
    return np.array([_unwrap_attribute(value) for value in values.ravel().tolist()]).reshape(values.shape)
