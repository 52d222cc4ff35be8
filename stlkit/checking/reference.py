"""The signals of a reference log, which formulas read as `reference.NAME`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stlkit.errors import DataError
from stlkit.signals import Floats, Log, Series

REFERENCE_PREFIX = "reference."
_RELATIVE_TOLERANCE = 1e-12
_CLOCK_DESCRIPTIONS = {"s": "has times", "ticks": "has times of an unknown unit", "steps": "has no times"}


def attach_reference(log: Log, reference: Log, columns: Mapping[str, str]) -> Log:
    """Return `log` with the `columns` of `reference`, by signal name, up to its own end. Both start at time 0.

    Raises `DataError` if their clocks have different units.
    """
    if reference.clock.unit != log.clock.unit:
        first, second = (f"{item.name} {_CLOCK_DESCRIPTIONS[item.clock.unit]}" for item in (log, reference))
        raise DataError(f"{first}, but the reference {second}")
    log_axes = {id(series.time): series.time for series in log.signals.values() if len(series.time)}
    axes: dict[int, Floats] = {}

    def adapt_series(series: Series) -> Series:
        if id(series.time) not in axes:
            axes[id(series.time)] = _snap_times(series.time, list(log_axes.values()), log.end)
        count = len(times := axes[id(series.time)])
        return replace(
            series,
            time=times,
            values=series.values[:count],
            text_view=series.text_view and adapt_series(series.text_view),
            residuals=None if series.residuals is None else series.residuals[:count],
        )

    signals = {name: adapt_series(reference.signals[column]) for name, column in columns.items()}
    return replace(log, signals={**log.signals, **signals})


def _snap_times(times: Floats, axes: list[Floats], end: float) -> Floats:
    """Samples whose times differ only by rounding must be simultaneous, or the signals would differ between them."""
    tolerance = _RELATIVE_TOLERANCE * end
    times = times[: times.searchsorted(end + tolerance, "right")]
    for axis in axes:
        if np.array_equal(axis, times):
            return axis
        nearest = axis[np.minimum(axis.searchsorted(times - tolerance), len(axis) - 1)]
        times = np.where(abs(nearest - times) <= tolerance, nearest, times)
    return np.minimum(times, end)
