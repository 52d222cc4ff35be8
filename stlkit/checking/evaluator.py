"""The engine queries that verdicts and explanations need, on one frame of a log."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stlkit import engine
from stlkit.engine import Boundaries, Functions, Instant, StepFunction, TimeRange, Window, bounds, make_unknown_policy
from stlkit.engine.bounds import Side
from stlkit.engine.step_function import count_rows_before, find_held_row, get_row_instant
from stlkit.engine.wide_integers import add_residuals
from stlkit.language import ast, evaluate_constant
from stlkit.signals import Floats, Frame, Log
from stlkit.signals.frame import RESIDUAL_SUFFIX

type Mask = NDArray[np.bool_]
type Indices = NDArray[np.intp]

_UPPER = make_unknown_policy("upper")


def zero_ties(margins: Floats) -> Floats:
    """Replace ±TIE_MARGIN, the engine's encoding of a true or false zero margin, with 0."""
    return np.where(np.abs(margins) <= engine.TIE_MARGIN, 0.0, margins)


def find_runs(mask: Mask) -> tuple[Indices, Indices]:
    """Return the first and last index of each maximal run of true values."""
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    changes = np.flatnonzero(padded[1:] != padded[:-1])
    return changes[::2], changes[1::2] - 1


def find_nearest(mask: Mask, past: bool) -> int | None:
    """Return the first index at which `mask` is true, or the last if `past`."""
    if not mask.any():
        return None
    return len(mask) - 1 - int(mask[::-1].argmax()) if past else int(mask.argmax())


class FormulaEvaluator:
    """Evaluates the subformulas of one requirement on `frame`, in continuous time."""

    def __init__(self, log: Log, frame: Frame, functions: Functions | None) -> None:
        self.log, self.frame, self.functions = log, frame, functions
        self._has_residuals = any(name.endswith(RESIDUAL_SUFFIX) for name in frame.values)
        self.log_range = bounds.get_log_range(frame)

    def _make_exact[N: ast.Node](self, node: N) -> N:
        return add_residuals(node, self.frame.values) if self._has_residuals else node

    def compute_lower_bound(
        self, formula: ast.Formula, time_range: TimeRange, ignored: Boundaries = ()
    ) -> StepFunction:
        """Positive where `formula` is true for all values of the unknowns, except those of `ignored` boundaries."""
        policy = make_unknown_policy("lower", ignored)
        return bounds.compute_bound_function(self._make_exact(formula), self.frame, time_range, policy, self.functions)

    def compute_upper_bound(self, formula: ast.Formula, time_range: TimeRange) -> StepFunction:
        """Negative where `formula` is false for all values of the unknowns."""
        return bounds.compute_bound_function(self._make_exact(formula), self.frame, time_range, _UPPER, self.functions)

    def summarize_bound(
        self, formula: ast.Formula, side: Side, time_range: TimeRange, ignored: Boundaries = ()
    ) -> StepFunction:
        """Return a bound in which only the signs, and the minimum of each run of equal sign, are exact."""
        policy = make_unknown_policy(side, ignored)
        return bounds.compute_bound_function(
            self._make_exact(formula), self.frame, time_range, policy, self.functions, summarizes=True
        )

    def compute_margin(self, formula: ast.Formula, truth: bool, time_range: TimeRange) -> StepFunction:
        """Positive where `formula` certainly has the value `truth`."""
        if truth:
            return self.compute_lower_bound(formula, time_range)
        return (upper := self.compute_upper_bound(formula, time_range)).with_values(-upper.values)

    def has_truth_value(self, formula: ast.Formula, truth: bool, instant: Instant) -> bool:
        return bool(self.compute_margin(formula, truth, TimeRange.from_instant(instant)).values[0] > 0)

    def get_window(self, interval: ast.Interval, past: bool, instant: Instant) -> TimeRange:
        if interval is ast.UNBOUNDED or interval == ast.UNBOUNDED:
            return (
                TimeRange(self.log_range.start, instant.get_successor())
                if past
                else TimeRange(instant, self.log_range.stop)
            )
        return bounds.get_window_range(Window(interval, past), self.frame, instant)

    def get_row(self, instant: Instant) -> int:
        """Return the index of the row in force at `instant`."""
        return find_held_row(self.frame.time, instant)

    def get_lead_up(self, instant: Instant) -> TimeRange:
        """Return the range from the last row before `instant` up to it. Its last piece is the left limit."""
        row = max(count_rows_before(self.frame.time, instant) - 1, 0)
        return TimeRange(get_row_instant(self.frame.time, row), instant)

    def get_categories(self, expr: ast.Expr) -> tuple[str, ...]:
        """Return the strings that the values of `expr` index, or () if it is numeric."""
        if isinstance(expr, ast.Delay):
            return self.get_categories(expr.operand)
        return self.frame.categories.get(expr.name, ()) if isinstance(expr, ast.Name) else ()

    def evaluate_expression(self, expr: ast.Expr, time_range: TimeRange) -> StepFunction:
        """Return `expr` on `time_range`, with text as indices into its categories."""
        frame = replace(self.frame, categories={}) if self.get_categories(expr) else self.frame
        return bounds.evaluate_expression(self._make_exact(expr), frame, time_range, self.functions)

    def get_value(self, expr: ast.Expr, instant: Instant) -> float:
        if isinstance(expr, ast.Name):
            return self.frame.values[expr.name].item(self.get_row(instant))
        return float(self.evaluate_expression(expr, TimeRange.from_instant(instant)).values[0])

    def resolve_duration(self, bound: ast.Expr) -> tuple[float, bool]:
        """Return the length of `bound`, and whether it is in steps instead of the clock's unit."""
        return engine.resolve_duration(evaluate_constant(bound, {}), self.frame.clock)

    def format_instant(self, instant: Instant) -> str:
        return self.frame.clock.format_time(instant.round_time())

    def format_window_edge(self, bound: ast.Expr, past: bool, instant: Instant) -> str:
        """Return the time that lies `bound` after `instant`, or before it if `past`."""
        length, in_steps = self.resolve_duration(bound)
        if length == np.inf:
            return "the start of the log" if past else "the end of the log"
        if in_steps and length and self.frame.clock.unit != "steps":
            steps = "1 step" if length == 1 else f"{length:.0f} steps"
            return f"{steps} {'before' if past else 'after'} {self.format_instant(instant)}"
        return self.format_instant(instant.shift(-length if past else length, 0.0))
