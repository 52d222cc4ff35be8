"""Converts users' arrays to signal values and time axes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stlkit.errors import DataError
from stlkit.signals.clock import Clock

Floats = NDArray[np.float64]
SignalKind = Literal["number", "boolean", "text"]

MIN_WIDE_INTEGER = 2**53

_MAX_EXACT_INTEGER = 2.0**52
_DIGIT_COUNTS = {np.float16: (4, 3), np.float32: (7,)}  # The significant digits to try; the last match is used.
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])  # Higher ones are inexact.
_DECIMAL_EXPONENTS = np.ceil((np.arange(2048) - 1023) * np.log10(2)).astype(np.intp)  # By float64 exponent field.
_DECADE_ENDS = 10.0 ** _DECIMAL_EXPONENTS.clip(-300, 300)
_WIDENING_BLOCK_SIZE = 16_000  # The temporary arrays stay in the cache.
_TIME_TYPE_MESSAGE = "`time` must be an array of seconds, datetimes or timedeltas."


def is_data_frame(data: object) -> bool:
    """Return whether `data` is a pandas or polars data frame, without importing either library."""
    return hasattr(data, "columns") and hasattr(data, "to_numpy") and not isinstance(data, Mapping)


def to_array(values: Any, name: str) -> NDArray[Any]:
    """Convert a list, tensor or data frame column to a numpy array. `name` identifies it in a `DataError`."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    if getattr(getattr(values, "dtype", None), "tz", None):  # numpy has no time zones: pandas would return objects.
        values = getattr(values, "dt", values).tz_convert(None)
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    try:
        return np.asarray(values)
    except (ValueError, TypeError) as error:
        raise DataError(f"`{name}` is not an array: its rows differ in length or type.") from error


def encode_values(values: NDArray[Any], name: str) -> tuple[Floats, SignalKind, tuple[str, ...]]:
    """Return `values` as floats (NaN if missing), their kind, and the categories that text values index."""
    if values.dtype.kind in "biuf":
        return np.ascontiguousarray(values, np.float64), "boolean" if values.dtype == bool else "number", ()
    if values.dtype.kind in "mM":
        durations = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
        return durations / np.timedelta64(1, "s"), "number", ()
    if values.dtype.kind not in "OUST":
        raise DataError(f"`{name}` holds {values.dtype} values, which are not numbers, Booleans or text.")
    cells = (values.astype(str) if values.dtype.kind == "S" else values).tolist()
    is_valid = np.array([not is_missing(cell) for cell in cells], bool)
    valid_cells = [cell for cell, valid in zip(cells, is_valid, strict=True) if valid]
    encoded = np.full(len(cells), np.nan)
    if valid_cells and all(isinstance(cell, str) for cell in valid_cells):
        codes: dict[str, int] = {}
        encoded[is_valid] = [codes.setdefault(cell, len(codes)) for cell in valid_cells]
        return encoded, "text", tuple(codes)
    try:
        encoded[is_valid] = [float(cell) for cell in valid_cells]
    except (ValueError, TypeError) as error:
        raise DataError(f"`{name}` mixes numbers with other values: {error}.") from error
    is_boolean = bool(valid_cells) and all(isinstance(cell, bool | np.bool_) for cell in valid_cells)
    return encoded, "boolean" if is_boolean else "number", ()


def widen_float32(values: NDArray[Any]) -> NDArray[Any]:
    """Convert float16 and float32 `values` to the short decimals that they represent, so 0.1 satisfies `x <= 0.1`."""
    if values.dtype.type not in _DIGIT_COUNTS:
        return values
    flat = values.ravel()
    widened = flat.astype(np.float64)
    with np.errstate(all="ignore"):
        for start in range(0, len(flat), _WIDENING_BLOCK_SIZE):
            block = slice(start, start + _WIDENING_BLOCK_SIZE)
            exact, bits = widened[block].copy(), widened[block].view(np.int64)
            binades = bits >> 52 & 0x7FF
            exponents = _DECIMAL_EXPONENTS.take(binades) + (np.abs(exact) > _DECADE_ENDS.take(binades))  # ⌈log₁₀⌉
            for digit_count in _DIGIT_COUNTS[values.dtype.type]:
                scale = _POWERS_OF_TEN.take(digit_count - exponents, mode="clip")
                rounded = np.rint(exact * scale) / scale
                bits += (rounded.view(np.int64) - bits) * (rounded.astype(values.dtype) == flat[block])  # Branch-free.
    return widened.reshape(values.shape)


def compute_residuals(values: NDArray[Any]) -> Floats | None:
    """Return what the conversion to float64 drops from each integer, or None if no value is a wide integer."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return None
    if max(int(values.max(initial=0)), -int(values.min(initial=0))) < MIN_WIDE_INTEGER:
        return None
    low_bits = values & 0xFFFF  # The remaining bits are exact as floats.
    return np.asarray((values - low_bits).astype(np.float64) - values.astype(np.float64) + low_bits, np.float64)


def find_shared_index(columns: Iterable[Any]) -> Any:
    """Return the time index of the pandas series in `columns`, or None. Raises `DataError` if their indexes differ."""
    indexes = [column.index for column in columns if hasattr(getattr(column, "index", None), "equals")]
    if not any(getattr(index.dtype, "kind", "") in ("m", "M") or index.name == "time" for index in indexes):
        return None
    if not all(index.equals(indexes[0]) for index in indexes):
        hint = "Join them first, as with `pandas.concat(series, axis=1).ffill()`."
        raise DataError("The series are indexed by different times.", hint)
    return indexes[0]


def is_missing(cell: Any) -> bool:
    """Return whether `cell` is None, NaN, or a pandas missing-value marker, which does not equal itself."""
    return cell is None or not ((is_equal := cell == cell) is True or is_equal is np.True_)


def merge_categories(values: Floats, categories: Collection[str], codes: dict[str, int]) -> Floats:
    """Re-encode `values`, which index `categories`, with `codes`. New categories are added to `codes`."""
    lookup = np.array([*(codes.setdefault(category, len(codes)) for category in categories), np.nan])
    return lookup[np.nan_to_num(values, nan=-1).astype(np.intp)]


def to_ticks(times: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """Return `times` as integer ticks, whose differences are exact, and the number of ticks per unit.

    Floats are read as their shortest decimals. If they need more than nine decimals, they are returned unchanged.
    """
    if times.dtype.kind in "iu":
        return times.astype(np.int64, copy=False), 1
    exact = times.astype(np.float64, copy=False)
    magnitude = max(abs(exact.min(initial=0)), abs(exact.max(initial=0)))
    tolerance = np.spacing(times.dtype.type(magnitude))
    sample = exact[:: len(exact) // 64 + 1]
    for scale in (10**digits for digits in range(10) if magnitude * 10**digits < _MAX_EXACT_INTEGER):
        if scale > 1 and tolerance * scale > 0.3:
            break
        if np.all(np.abs(np.rint(sample * scale) / scale - sample) <= tolerance):
            ticks = np.rint(exact * scale)
            if np.all(np.abs(ticks / scale - exact) <= tolerance):
                return ticks.astype(np.int64), scale
    return exact, 1


def make_time_axis(time: Any) -> tuple[Floats, Clock]:
    """Convert seconds, datetimes or timedeltas to seconds from the first value along the last axis.

    Raises `DataError` if `time` has another type, has a missing value, or decreases.
    """
    times = to_array(time, "time")
    if times.dtype == object and times.size:
        times = _convert_time_objects(times)
    if times.ndim == 0 or times.dtype.kind not in "iufmM":
        raise DataError(_TIME_TYPE_MESSAGE)
    if not times.size:
        return np.zeros(times.shape), Clock("s")
    if not (is_finite := np.isfinite(times)).all():
        raise DataError(f"`time` is missing or infinite at index {np.nonzero(~is_finite)[-1][0]}.")
    if (decreases := times[..., 1:] < times[..., :-1]).any():
        raise DataError(f"`time` steps back at index {np.nonzero(decreases)[-1][0] + 1}.", "Sort the samples by time.")
    if times.dtype.kind in "mM":
        if np.datetime_data(times.dtype)[0] in "YM":
            times = times.astype(f"{times.dtype.kind}8[D]")
        second, is_date = np.timedelta64(1, "s"), times.dtype.kind == "M"
        origin = times.flat[0] - np.datetime64(0, "s") if is_date else times.flat[0]
        return (times - times[..., :1]) / second, Clock("s", float(origin / second), "date" if is_date else "s")
    if times.dtype == np.float64 and not times[..., 0].any():
        return np.ascontiguousarray(times), Clock("s")
    ticks, scale = to_ticks(times.ravel())
    ticks = ticks.reshape(times.shape)
    return (ticks - ticks[..., :1]) / scale, Clock("s", ticks.flat[0].item() / scale)


def _convert_time_objects(cells: NDArray[Any]) -> NDArray[Any]:
    first = cells.flat[0]
    try:
        if getattr(first, "tzinfo", None):
            return np.array([cell.replace(tzinfo=None) - cell.utcoffset() for cell in cells], "M8[us]")
        return cells.astype("M8[us]" if hasattr(first, "year") else "m8[us]" if hasattr(first, "days") else float)
    except (ValueError, TypeError, AttributeError) as error:
        raise DataError(_TIME_TYPE_MESSAGE) from error


def compute_sampling_period(*axes: Floats) -> float | None:
    """Return the median of the positive intervals in the time `axes`, or None if time never advances."""
    intervals = np.concatenate([np.diff(axis) for axis in axes])
    return float(np.median(positive)) if (positive := intervals[intervals > 0]).size else None


def _is_ragged(values: Any) -> bool:
    is_sequence = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object)
    return is_sequence and len(values) > 0 and all(np.ndim(row) > 0 for row in values)


def split_signals(X: Any, names: Sequence[str] | None) -> dict[str, Any]:
    """Split an array or a list of traces into each signal's traces, keyed by `names` or by x0, x1, ..."""
    columns: list[Any]
    if _is_ragged(X):
        traces = [np.atleast_2d(to_array(trace, "X")) for trace in X]
        for index, trace in enumerate(traces):
            if trace.ndim != 2 or len(trace) != len(traces[0]):
                raise DataError(f"Trace {index} has shape {trace.shape}; expected ({len(traces[0])} signals, steps).")
        columns = [[trace[signal] for trace in traces] for signal in range(len(traces[0]))]
    elif (array := to_array(X, "X")).ndim in (2, 3):
        columns = [array] if array.ndim == 2 else list(array.swapaxes(0, 1))
    else:
        raise DataError(f"X has shape {array.shape}; expected (traces, signals, steps).")
    names = [f"x{index}" for index in range(len(columns))] if names is None else names
    if not len(set(names)) == len(names) == len(columns):
        raise DataError(f"There are {len(columns)} signals, but {len(set(names))} different names.")
    return dict(zip(names, columns, strict=True))


def flatten_traces(values: Any, name: str) -> tuple[NDArray[Any], list[int]]:
    """Return the concatenated traces of the signal `name`, and their lengths."""
    traces = [to_array(trace, name) for trace in values] if _is_ragged(values) else None
    if traces and all(trace.ndim == 1 for trace in traces):
        return np.concatenate(traces), [len(trace) for trace in traces]
    if not traces and (array := to_array(values, name)).ndim in (1, 2):
        return array.ravel(), [array.shape[-1]] * len(np.atleast_2d(array))
    raise DataError(f"`{name}` must be (steps,), (traces, steps) or a list of traces.")


def flatten_time_axes(time: Any, lengths: NDArray[np.int64]) -> Floats:
    """Return the concatenated time axes of traces of `lengths`. `time` is one axis for all, or one per trace."""
    axes = [make_time_axis(axis)[0] for axis in time] if _is_ragged(time) else make_time_axis(time)[0]
    if isinstance(axes, np.ndarray) and axes.ndim == 1:
        axes = [axes] * len(lengths)
    if [axis.shape for axis in axes] != [(length,) for length in lengths.tolist()]:
        raise DataError("`time` must have one value for each step of each trace.")
    return np.concatenate(axes)
