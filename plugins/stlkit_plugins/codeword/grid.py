"""Traces on a uniform time grid, and the conversion between its points and the durations in formulas."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Clock, Floats, Traces, ast, compute_offsets, resolve_duration

_TOLERANCE = 1e-9  # Relative to the step.
_MAX_POINTS_PER_SAMPLE = 4


def round_significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


@dataclass(frozen=True)
class TimeGrid:
    """Points that are `step` apart in `unit`, on data with the unit of `clock`."""

    step: float
    unit: ast.Unit | None
    clock: Clock

    @classmethod
    def from_traces(cls, traces: Traces, in_steps: bool | None = None) -> Self:
        """Choose the grid of `traces`. By default it counts steps only where no time step prints well."""
        clock = Clock(traces.clock.unit)
        if in_steps or traces.time is None or not traces.time.any():
            return cls(1, "steps", clock)
        intervals = np.diff(traces.time)
        intervals = intervals[intervals > 0]
        median = float(np.median(intervals))
        unit: ast.Unit | None = "s" if clock.unit == "s" else None
        step = round_significant(median, 5)
        if np.ptp(intervals) <= _TOLERANCE * median:
            # The period of a rate such as 30 Hz has no short decimal form.
            prints_well = math.isclose(step, median) and (unit or step != 1)
            return cls(step, unit, clock) if prints_well or in_steps is False else cls(1, "steps", clock)
        min_step = float(intervals.mean()) / _MAX_POINTS_PER_SAMPLE
        grids = (cls(round_significant(value, 5), unit, clock) for value in (median, float(intervals.min())))
        exact_grids = (grid for grid in grids if grid.step >= min_step and grid.is_exact(traces))
        return next(exact_grids, cls(round_significant(max(median, 2 * min_step), 2), unit, clock))

    @property
    def is_continuous(self) -> bool:
        return self.unit != "steps"

    def is_exact(self, traces: Traces) -> bool:
        """Return whether each sample of `traces` has a point of its own, so that resampling changes no formula."""
        if not self.is_continuous:
            return True
        points = traces.axis() / self.step
        is_repeated = np.delete(np.diff(points), traces.offsets[1:-1] - 1) < 0.5
        return bool(np.abs(points - np.rint(points)).max() <= _TOLERANCE and not is_repeated.any())

    def allows_rate(self, traces: Traces) -> bool:
        """Return whether `rate` on `traces` is the change over one point, divided by `step`."""
        if not self.is_continuous:
            return traces.time is None
        return self.is_exact(traces) and np.array_equal(self.count_points(traces), traces.lengths)

    def count_points(self, traces: Traces) -> NDArray[np.int64]:
        if not self.is_continuous:
            return traces.lengths
        return (traces.durations / self.step + _TOLERANCE).astype(np.int64) + 1

    def resample(self, traces: Traces) -> GridSamples:
        """Return the zero-order hold of `traces` at each point."""
        signals, offsets = np.array(list(traces.signals.values()), float), compute_offsets(self.count_points(traces))
        if self.is_continuous:
            points = np.ceil(traces.axis() / self.step - _TOLERANCE).astype(np.int64)
            points += np.repeat(offsets[:-1], traces.lengths)
            signals = np.repeat(signals, np.diff(points, append=offsets[-1]), axis=1)
        return GridSamples(self, tuple(traces.signals), np.ascontiguousarray(signals), offsets)

    def to_duration(self, points: float) -> ast.Number:
        amount = round_significant(points * self.step, 12) + 0.0
        return ast.Number(amount, self.unit if amount and (self.unit == "steps" or amount < math.inf) else None)

    def to_points(self, bound: ast.Expr) -> float | None:
        """Return the signed `bound` as a whole or infinite number of points, or None if it is not on the grid."""
        if not isinstance(bound, ast.Number):
            return None
        if not bound.value:
            return 0
        amount, in_steps = resolve_duration(
            bound if bound.value > 0 else ast.Number(-bound.value, bound.unit), self.clock
        )
        points = math.copysign(amount / self.step, bound.value)
        if in_steps == self.is_continuous:
            return None
        return points if math.isinf(points) else round(points) if abs(points - round(points)) <= _TOLERANCE else None


@dataclass(frozen=True, eq=False)
class GridSamples:
    """`signals` has a row for each of `names`, with the traces concatenated at `offsets`."""

    grid: TimeGrid
    names: tuple[str, ...]
    signals: Floats
    offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.offsets) - 1
