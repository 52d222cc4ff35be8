"""Truth values of formulas at every step of all traces."""

import math
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from stlkit.plugin import Clock, Floats, Frame, Functions, Traces, ast, compute_bound, compute_sampling_period
from stlkit_plugins.causal.arrays import Mask
from stlkit_plugins.causal.intervals import get_bound_unit, get_timing


class TruthEvaluator:
    def __init__(self, traces: Traces, functions: Functions | None = None) -> None:
        self.traces, self.functions = traces, functions
        self._time = traces.axis()
        self._end_times = self._time[traces.offsets[1:] - 1]
        self._steps = replace(traces, time=None).axis()

    @cached_property
    def _period(self) -> float:
        return compute_sampling_period(self._time) or 1.0

    @cached_property
    def is_regular(self) -> bool:
        """Whether the rows are evenly spaced, so that counting rows equals weighting by time."""
        intervals = np.diff(self._time)[np.diff(self._steps) > 0]
        return bool(np.all(np.abs(intervals - self._period) <= 1e-6 * self._period))

    def get_sample_duration(self, formula: ast.Formula) -> float:
        """Return the duration of one sample in the unit of the bounds of `formula`."""
        return 1.0 if self._counts_steps(formula) else self._period

    def evaluate_truth(self, formula: ast.Formula) -> tuple[Mask, Mask]:
        """Return where `formula` is true, and where it is decided. Both require complete windows."""
        if _is_unbounded(formula):
            frames = [self._make_frame(slice(*rows), self._time) for rows in pairwise(self.traces.offsets)]
        else:
            frames = [self._concatenated_frame]
        complete = self.find_complete_windows(formula)
        true = np.concatenate(
            [compute_bound(formula, frame, "lower", functions=self.functions) > 0 for frame in frames]
        )
        false = np.concatenate(
            [compute_bound(formula, frame, "upper", functions=self.functions) < 0 for frame in frames]
        )
        return true & complete, (true | false) & complete

    def find_complete_windows(self, formula: ast.Formula) -> Mask:
        """Return where all bounded windows of `formula` lie inside the trace."""
        if _is_unbounded(formula):
            return np.ones(len(self._time), bool)
        timing, lengths = get_timing(formula), self.traces.lengths
        time, ends = (self._steps, lengths - 1) if self._counts_steps(formula) else (self._time, self._end_times)
        future_fits = time + timing.horizon <= np.repeat(ends, lengths) * (1 + 1e-9)
        return np.asarray(future_fits & (time >= timing.look_back) & (self._steps >= timing.steps_back))

    def _counts_steps(self, formula: ast.Formula) -> bool:
        """Unitless bounds count steps only if the traces have no timestamps."""
        return self.traces.time is None or get_bound_unit(formula) == "steps"

    @cached_property
    def _concatenated_frame(self) -> Frame:
        starts = np.cumsum(self._end_times + self._period) - self._end_times - self._period
        return self._make_frame(slice(None), self._time + np.repeat(starts, self.traces.lengths))

    def _make_frame(self, rows: slice, time: Floats) -> Frame:
        signals = {name: values[rows] for name, values in self.traces.signals.items()}
        return Frame(time[rows], signals, time[rows][-1], Clock(self.traces.clock.unit), self.traces.categories)


def _is_unbounded(formula: ast.Formula) -> bool:
    return math.isinf(get_timing(formula).horizon) or math.isinf(get_timing(formula).look_back)
