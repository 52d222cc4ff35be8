"""Interprets the time arrays of a file of arrays by the rules for a table's time column."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stlkit.errors import DataError
from stlkit.io.formats.dataframe import FRAME_NAME
from stlkit.io.options import ReadOptions
from stlkit.io.reader import read_log
from stlkit.signals import Clock, Floats

_INDEX_COLUMN = "source position"
_TIME_OPTIONS = ("time_unit", "time_format", "date_order", "sort")


class TimeAxis(NamedTuple):
    """`times` count from the origin of `clock`, and belong to the samples at `indices`."""

    times: Floats
    clock: Clock
    indices: NDArray[np.intp] | slice = slice(None)


def decode_time_arrays(log_name: str, arrays: Mapping[str, NDArray[Any]], options: ReadOptions) -> TimeAxis | None:
    """Return the time axis among `arrays`, which have equal lengths, or None if none of them is one.

    If the option `time` is set, `arrays` must be the ones that it names. Raises `DataError` for an invalid axis.
    """
    columns = {name: array.astype(array.dtype.newbyteorder("=")) for name, array in arrays.items()}
    frame = pl.DataFrame(columns).with_row_index(_INDEX_COLUMN)
    keywords = {name: value for name, value in options.to_keywords().items() if name in _TIME_OPTIONS}
    try:
        log = read_log(frame, [_INDEX_COLUMN], time=list(arrays) if options.time else None, trace="none", **keywords)
    except DataError as error:
        raise DataError(error.message.replace(FRAME_NAME, log_name), error.hint) from None
    series = log.signals[_INDEX_COLUMN]
    return None if log.clock.unit == "steps" else TimeAxis(series.time, log.clock, series.values.astype(np.intp))
