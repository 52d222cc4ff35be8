"""Converts users' arrays, tensors, data frames and logs to an evaluation context."""

import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from stlkit.engine.context import DEFAULT_VALUES, SECONDS_CLOCK, Array, EvaluationContext, Functions
from stlkit.engine.native.edge_kernels import is_sorted
from stlkit.errors import DataError, suggest_name
from stlkit.io.arrays import to_log
from stlkit.signals import Floats, Log, Traces
from stlkit.signals.alignment import align_signals
from stlkit.signals.arrays import encode_values, find_shared_index, is_data_frame, make_time_axis, to_array

FLOAT64 = np.dtype(np.float64)


def _is_tensor(values: object) -> bool:
    """Avoids importing torch: a caller that has a tensor has already imported it."""
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def build_context(
    names: tuple[str, ...], signals: Any, time: Any, functions: Functions | None
) -> tuple[EvaluationContext, bool]:
    """Return the context of the signals in `names`, and whether any of them is a tensor."""
    if type(signals) is not dict and not isinstance(signals, Mapping):
        return _convert_dataset(names, signals, time, functions), False
    values: dict[str, Array] = {}
    context, has_tensors = EvaluationContext(values, (), functions=functions), False
    for name in names:
        if name not in signals:
            if name in DEFAULT_VALUES:
                values[name] = DEFAULT_VALUES[name]
                continue
            raise DataError(f"The data has no signal `{name}`.", suggest_name(name, map(str, signals)))
        signal = signals[name]
        if type(signal) is not np.ndarray or signal.dtype is not FLOAT64:
            has_tensors |= (is_tensor := _is_tensor(signal))
            signal = signal if is_tensor else _encode_signal(signal, name, context)
        values[name] = signal
        if signal.shape != context.shape:
            context.shape = _broadcast_shape(context.shape, tuple(signal.shape), name)
    if time is None and "time" not in names:
        time = signals.get("time")
    if time is None and "pandas" in sys.modules:
        time = find_shared_index(signals[name] for name in names if name in signals)
    if not context.shape:  # The formula reads no signal, so any input may supply the shape.
        context.shape = max((tuple(np.shape(candidate)) for candidate in (time, *signals.values())), key=len)
        if not context.shape:
            raise DataError("There is no signal with a time axis.", "Pass arrays of shape (..., steps).")
        values |= {name: signal for name, signal in signals.items() if _is_tensor(signal)}
        has_tensors = any(map(_is_tensor, values.values()))
    if time is not None:
        _set_time(context, signals.get(time, time) if isinstance(time, str) else time)
    return context, has_tensors


def _convert_dataset(names: tuple[str, ...], data: Any, time: Any, functions: Functions | None) -> EvaluationContext:
    if is_data_frame(data):
        columns = [name for name in names if name not in DEFAULT_VALUES or name in data.columns]
        row_count, data, time = len(data), to_log(data, time, signals=columns or None), None
        if any(len(series.time) != row_count for series in data.signals.values()):
            hint = "Drop its empty rows. For a table with a row for each reading, pass `read_log(frame)`."
            raise DataError("This frame does not have one sample of each signal in each row.", hint)
    if not isinstance(data, Log | Traces):
        message = f"`signals` must be a mapping from names to arrays, or a data frame, not {type(data).__name__}."
        raise DataError(message, 'For one array, write {"x": array}.')
    if time is not None:
        raise DataError("`time` must be omitted, because `signals` already has a time axis.")
    if isinstance(data, Traces):
        return EvaluationContext.from_traces(data, functions)
    return EvaluationContext.from_frame(align_signals(data, names or data.signals, expire=False), functions)


def _encode_signal(signal: Any, name: str, context: EvaluationContext) -> Floats:
    array = to_array(signal, name)
    values, kind, categories = encode_values(array.ravel(), name)
    if kind == "text":
        context.categories = {**context.categories, name: categories}
    return values.reshape(array.shape)


def _broadcast_shape(shape: tuple[int, ...], signal_shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    """Broadcast as numpy does, except that shape (1,) is a trace of one sample and not a constant."""
    if not shape:
        return signal_shape
    if (1,) not in (shape, signal_shape):
        with suppress(ValueError):
            return np.broadcast_shapes(shape, signal_shape)
    raise DataError(f"`{name}` has shape {signal_shape}, but the other signals have {shape}.")


def _set_time(context: EvaluationContext, time: Any) -> None:
    is_float_vector = type(time) is np.ndarray and time.dtype is FLOAT64 and time.ndim == 1
    axis = np.ascontiguousarray(time) if is_float_vector and is_sorted(time.ravel()) else make_time_axis(time)[0]
    context.clock = SECONDS_CLOCK
    if axis.shape == context.shape[-1:]:
        context.time = axis
    elif axis.shape == context.shape:
        context.time, context.offsets = axis.ravel(), np.arange(math.prod(axis.shape[:-1]) + 1) * axis.shape[-1]
    else:
        raise DataError(f"`time` has shape {axis.shape}, but the signals have {context.shape}.")


def flatten_batch(context: EvaluationContext) -> None:
    """Concatenate, in place, a batch of traces that have separate time axes."""
    flat_values = {}
    for name, values in context.values.items():
        expanded = values.expand(context.shape) if _is_tensor(values) else np.broadcast_to(values, context.shape)
        flat_values[name] = expanded.reshape(-1) if values.shape else values
    context.values, context.shape = flat_values, (math.prod(context.shape),)
