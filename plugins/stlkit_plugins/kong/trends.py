"""Algorithm 1: finds the time intervals in which signals show a statistically significant trend."""

from itertools import pairwise
from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval
lazy from scipy.special import stdtrit

from stlkit.plugin import Floats, SpecError, component

_TRACE_BATCH_SIZE = 16
_MAX_TRACES = 256


@component
class Trends:
    """The intervals in which two signals, from two traces, are correlated and differ in their means.

    Time is divided into equal segments, for each segment count from `min` to `max`. A single signal is compared
    with itself in other traces, and the signals of a single trace with each other.
    """

    min: Annotated[int, Ge(1)] = 1
    """The minimum number of segments."""
    max: Annotated[int, Ge(1)] = 20
    """The maximum number of segments."""
    r_squared: Annotated[float, Interval(ge=0, le=1)] = 0.65
    """The minimum squared correlation."""
    p_value: Annotated[float, Interval(gt=0, le=1)] = 0.05
    """The significance level of the two-sample t-test."""

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise SpecError(f"`min` ({self.min}) is greater than `max` ({self.max}).")

    def find_intervals(self, values: Floats) -> list[tuple[int, int]]:
        """Return the first and last step of each interval, from `values` of shape (traces, signals, steps)."""
        values, step_count = values[:: -(-len(values) // _MAX_TRACES)], values.shape[2]
        segments = {
            (start, stop)
            for count in range(self.min, min(self.max, step_count) + 1)
            for start, stop in pairwise(step_count * index // count for index in range(count + 1))
            if stop - start > 1
        }
        critical_t = stdtrit(2 * np.arange(1, step_count + 1) - 2, 1 - self.p_value / 2)
        return [
            (start, stop - 1)
            for start, stop in sorted(segments)
            if self._has_trend(values[:, :, start:stop], critical_t[stop - start - 1])
        ]

    def _has_trend(self, segment: Floats, critical_t: float) -> bool:
        trace_count, signal_count, step_count = segment.shape
        trace, signal = np.divmod(np.arange(trace_count * signal_count), signal_count)
        rows = segment.reshape(-1, step_count)
        varying = np.ptp(rows, axis=1) > 0
        rows, trace, signal = rows[varying], trace[varying], signal[varying]
        mean = rows.mean(axis=1)
        centered = rows - mean[:, None]
        squares = np.einsum("ij,ij->i", centered, centered)
        for start in range(0, len(rows), _TRACE_BATCH_SIZE * signal_count):
            batch = slice(start, start + _TRACE_BATCH_SIZE * signal_count)
            matches = (centered[batch] @ centered.T) ** 2 >= self.r_squared * squares[batch, None] * squares
            variance = (squares[batch, None] + squares) / (step_count * (step_count - 1))
            matches &= (mean[batch, None] - mean) ** 2 >= critical_t**2 * variance
            matches &= (signal[batch, None] < signal) | (signal_count == 1)
            matches &= (trace[batch, None] < trace) | (trace_count == 1)
            if matches.any():
                return True
        return False
