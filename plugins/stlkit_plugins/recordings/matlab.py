"""MATLAB files, including the results of Simulink and Modelica, through SciPy."""

import io
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import scipy.io
from numpy.typing import NDArray
from scipy.io.matlab import MatlabObject, MatlabOpaque, matfile_version

from stlkit.plugin import LogFile, ReadOptions, TimeAxis, decode_time_arrays
from stlkit_plugins.recordings.arrays import ArrayRecording, StoredArray
lazy from stlkit_plugins.recordings.hdf5 import open_hdf5

type ArrayPath = tuple[str, ...]

_HDF5_VERSION = 2
_NUMERIC_CLASSES = ("double", "single", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
_NAME_FIELDS, _UNIT_FIELDS = ("label", "name", "Name"), ("unit", "units", "Unit", "Units")
_VALUE_FIELDS = ("values", "data", "Data")


def open_mat(file: LogFile, signals: Collection[str] | None, options: ReadOptions) -> ArrayRecording:
    """List each array by its variable's name and the fields that lead to it. Version 7.3 is HDF5."""
    if (version := matfile_version(io.BytesIO(file.read_head()))[0]) == _HDF5_VERSION:
        return open_hdf5(file, signals, options)
    recording = ArrayRecording("a MAT file", file, options)
    path = recording.resources.enter_context(file.open_as_path())
    if version == 0 and file.read_head()[20:27] == b"Aclass\0":  # The name of the first variable.
        recording.add_arrays(_list_modelica_arrays(scipy.io.loadmat(path, appendmat=False, chars_as_strings=False)))
    else:
        recording.add_arrays(_list_arrays(path, recording.warnings))
    return recording


def _list_arrays(path: Path, warnings: list[str]) -> Iterator[StoredArray]:
    """Load structs and cells, whose members SciPy cannot list, and leave numeric variables on disk."""
    try:
        variables = scipy.io.whosmat(path, appendmat=False)
    except TypeError:  # It cannot list a file with an object, such as a string or a datetime.
        shapes, loaded_names = {}, None
    else:
        shapes = {name: shape for name, shape, matlab_class in variables if matlab_class in _NUMERIC_CLASSES}
        # Only loading the last variable notices a file that ends inside it.
        loaded_names = [name for name, _, _ in variables if name not in shapes or name == variables[-1][0]]
    for name, shape in shapes.items():
        if not name.startswith("__") and name not in (loaded_names or ()):
            yield StoredArray((name,), shape, partial(_load_variable, path, name))
    for name, value in scipy.io.loadmat(path, appendmat=False, variable_names=loaded_names).items():
        if not name.startswith("__"):
            yield from _walk_value((name,), value, warnings)


def _load_variable(path: Path, name: str) -> Any:
    return scipy.io.loadmat(path, appendmat=False, variable_names=[name])[name]


def _walk_value(path: ArrayPath, value: Any, warnings: list[str], unit: str = "") -> Iterator[StoredArray]:
    if isinstance(value, MatlabObject | MatlabOpaque):
        warnings.append(f"Cannot read `{'.'.join(path)}`: it is a MATLAB object. Save it as arrays or structs.")
    elif type(value) is not np.ndarray:  # A sparse matrix or a function.
        return
    elif value.dtype.names:
        yield from _walk_struct(path, value.ravel(), warnings)
    elif value.dtype.kind in "biuf":
        yield StoredArray(path, value.shape, partial(np.asarray, value), unit)
    elif value.dtype == object and (column := _stack_scalars(value.ravel())) is not None:
        yield StoredArray(path, value.shape, partial(np.reshape, column, value.shape), unit)
    elif value.dtype == object:
        for index, cell in enumerate(value.ravel()):
            yield from _walk_value((*path[:-1], f"{path[-1]}[{index}]"), cell, warnings)


def _walk_struct(path: ArrayPath, elements: NDArray[Any], warnings: list[str]) -> Iterator[StoredArray]:
    fields = elements.dtype.names or ()
    if len(elements) > 1 and all(_stack_scalars(elements[name]) is not None for name in fields):  # One sample each.
        for name in fields:
            yield from _walk_value((*path, name), elements[name], warnings)
        return
    is_signal = not set(fields).isdisjoint(_VALUE_FIELDS)
    for index, element in enumerate(elements):
        label = _get_text(element, _NAME_FIELDS) if is_signal else ""
        parent = path if len(elements) == 1 else (*path[:-1], f"{path[-1]}[{index}]")
        for name in fields:
            # Simulink stores a signal as `signals(i).values`, with its name in `signals(i).label`.
            is_value = name in _VALUE_FIELDS
            child = (*parent, label if label and is_value else name)
            if label and is_value and "dimensions" in fields:
                child = (*path[:-1], label)
            if name != "dimensions":
                unit = _get_text(element, _UNIT_FIELDS) if is_value else ""
                yield from _walk_value(child, element[name], warnings, unit)


def _get_text(element: Any, fields: tuple[str, ...]) -> str:
    values = (element[name] for name in fields if name in element.dtype.names)
    return next((str(value.item()) for value in values if _is_scalar(value) and value.dtype.kind == "U"), "")


def _is_scalar(value: Any) -> bool:
    return type(value) is np.ndarray and value.size == 1 and value.dtype.kind in "biufU"


def _stack_scalars(cells: NDArray[Any]) -> NDArray[Any] | None:
    """Return the cells as a vector, or None unless each is one number or one string."""
    return np.concatenate([cell.ravel() for cell in cells]) if len(cells) and all(map(_is_scalar, cells)) else None


def _list_modelica_arrays(variables: Mapping[str, Any]) -> Iterator[StoredArray]:
    """List the variables of a Dymola or OpenModelica result, each with its matrix's first column as the time."""
    is_transposed = "binTrans" in _join_characters(variables["Aclass"])
    matrices = {name: value.T if is_transposed else value for name, value in variables.items() if name[0] != "_"}
    if "dataInfo" not in matrices:  # Version 1.0 has one matrix.
        entries = [(name, "data", column + 1) for column, name in enumerate(_join_characters(matrices["names"]))]
    else:
        pairs = zip(_join_characters(matrices["name"]), matrices["dataInfo"].astype(int).tolist(), strict=True)
        entries = [(name, f"data_{matrix}", column) for name, (matrix, column, *_) in pairs if matrix]
    axes = {name: partial(_make_modelica_axis, matrices[name]) for _, name, _ in entries}
    for name, matrix_name, column in entries:
        matrix = matrices[matrix_name]
        if column != 1:
            yield StoredArray((name,), matrix.shape[:1], partial(_get_column, matrix, column), axis=axes[matrix_name])


def _make_modelica_axis(matrix: NDArray[Any]) -> TimeAxis:
    return cast(TimeAxis, decode_time_arrays("The result", {"time [s]": matrix[:, 0]}, ReadOptions()))


def _join_characters(matrix: NDArray[Any]) -> list[str]:
    return ["".join(row).strip("\0 ") for row in matrix.tolist()]


def _get_column(matrix: NDArray[Any], column: int) -> NDArray[Any]:
    """Columns count from 1, and a negative column is the negated alias of another variable."""
    return matrix[:, column - 1] if column > 0 else -matrix[:, -column - 1]
