"""Runs one simulation, and converts its outputs and inputs to a log. Worker processes import only this module."""

import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np

from stlkit.errors import DataError, StlkitError
from stlkit.falsification.space import InputSpace
from stlkit.signals import Clock, Floats, Log, Series
from stlkit.signals.arrays import encode_values, find_shared_index, is_data_frame, make_time_axis, to_array

_CLOCK = Clock("s")
_MAX_MESSAGE_LENGTH = 300


class SimulationFailure(NamedTuple):
    message: str


@dataclass(frozen=True)
class Simulator:
    """Calls `simulate` on the inputs at a point. A NaN is a failure only in the columns that requirements read."""

    simulate: Callable[[Floats, dict[str, Any]], Any]
    space: InputSpace
    read_columns: Collection[str]

    def __call__(self, point: Floats) -> Log | SimulationFailure:
        try:
            outputs = self.simulate(self.space.time.copy(), self.space.decode_point(point, self.space.time))
            time, signals = self._read_outputs(outputs)
        except (Exception, SystemExit) as error:
            return SimulationFailure(_describe_error(error))
        return make_log(self.space, point, time, signals)

    def _read_outputs(self, outputs: Any) -> tuple[Floats, dict[str, Series]]:
        columns = _get_columns(outputs)
        time_key = next((key for key in columns if key == "t" or key.lower() == "time"), None)
        own_time = find_shared_index(columns.values()) if time_key is None else columns.pop(time_key)
        time = self.space.time if own_time is None else _read_time(own_time)
        if "time" in self.read_columns:
            columns["time"] = time
        signals = {}
        for name, column in columns.items():
            array = to_array(column, name).squeeze()
            if array.shape not in ((), time.shape):
                if name not in self.read_columns:
                    continue
                advice = " For other sample times, also return `time`." * (own_time is None)
                raise DataError(f"`{name}` has shape {array.shape}, but there are {len(time):,} times.{advice}")
            signals[name] = _make_series(time, array, name)
            if name in self.read_columns and np.isnan(signals[name].values).any():
                raise DataError(f"`{name}` contains NaN.")
        return time, signals


def _describe_error(error: BaseException) -> str:
    """Return `error` on one line, with the line of the system's function at which it occurred."""
    if isinstance(error, StlkitError):
        return error.message
    frames = traceback.extract_tb(error.__traceback__)[1:2]
    location = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in frames)
    return shorten(f"{type(error).__name__}: {error}", _MAX_MESSAGE_LENGTH) + location


def _get_columns(outputs: Any) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return {str(name): values for name, values in outputs.items()}
    names = outputs.columns if is_data_frame(outputs) else getattr(getattr(outputs, "dtype", None), "names", None)
    if names is None:
        actual = type(outputs).__name__
        raise DataError(f"The system must return a mapping from names to arrays, or a data frame, not {actual}.")
    return {str(name): outputs[name] for name in names}


def _read_time(values: Any) -> Floats:
    time, clock = make_time_axis(to_array(values, "time"))
    if time.ndim != 1 or len(time) < 2:
        raise DataError(f"`time` has shape {time.shape}; expected at least two times.")
    return time + (0.0 if clock.time_format == "date" else clock.origin)


def _make_series(time: Floats, values: Any, name: str) -> Series:
    """Copies `values`, since a system may reuse its buffers."""
    return Series(time, *encode_values(np.full(time.shape, values), name))


def make_log(space: InputSpace, point: Floats, time: Floats, outputs: Mapping[str, Series]) -> Log:
    """Return the log of the inputs at `point` and of `outputs`, which are all sampled at `time`."""
    inputs, clock = space.decode_point(point, time), _CLOCK
    signals = {name: _make_series(time, values, name) for name, values in inputs.items()} | dict(outputs)
    if origin := float(time[0]):  # A log counts from its first row.
        time, clock = time - origin, Clock("s", origin)
        signals = {name: Series(time, old.values, old.kind, old.categories) for name, old in signals.items()}
    return Log("the simulation", signals, float(time[-1]), clock)
