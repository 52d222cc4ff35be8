"""Finds why a formula is unknown at an instant: a window outside the log, or a signal without a value."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

import numpy as np

from stlkit.checking.evaluator import FormulaEvaluator, find_nearest, find_runs
from stlkit.checking.explanation.templates import quote_node
from stlkit.engine import Boundaries, Instant, StepFunction, TimeRange
from stlkit.engine.step_function import combine_functions
from stlkit.language import ast
from stlkit.language.operators import get_directed_windows, get_signed_operands, is_past_operator, reads_past
from stlkit.results.verdicts import UnknownCause
from stlkit.signals.alignment import find_first_valid_index

_ONE_STEP = ast.steps(1, 1)
_MAX_EXAMINED_RUNS = 3

# The engine caches plans by formula identity, so each negation is built once.
_negate = lru_cache(maxsize=1024)(ast.Not)


def find_causes(
    evaluator: FormulaEvaluator, formula: ast.Formula, time_range: TimeRange, unknown: StepFunction, ignored: Boundaries
) -> list[UnknownCause]:
    """Return why `formula` is unknown where the mask `unknown` is set, apart from the `ignored` boundaries.

    Faults in the data come first, because a longer log would not remove them.
    """
    causes: dict[tuple[str, str | None], UnknownCause] = {}
    stages: list[Boundaries] = [("start", "end"), ignored] if ignored else [("start", "end"), ("start",), ()]
    for boundaries in stages:
        if not unknown.values.any():
            break
        remaining = unknown
        if boundaries != ignored:
            lower = evaluator.compute_lower_bound(formula, time_range, boundaries)
            remaining = combine_functions(lambda mask, values: mask & (values < 0), unknown, lower)
        unknown = combine_functions(np.greater, unknown, remaining)
        for first in find_runs(remaining.values)[0][:_MAX_EXAMINED_RUNS].tolist():
            cause = _CauseFinder(evaluator, boundaries).find_cause(formula, True, remaining.get_instant(first))
            causes.setdefault((cause.kind, cause.signal), cause)
    return list(causes.values())


def join_causes(causes: Iterable[UnknownCause]) -> str:
    return "; ".join(cause.text for cause in causes)


def make_boundary_cause(
    evaluator: FormulaEvaluator, formula: ast.Node, interval: ast.Interval, instant: Instant, past: bool = False
) -> UnknownCause:
    """Return the cause for a window of `formula`, at `instant`, that extends outside the log."""
    past, frame = past or (isinstance(formula, ast.Formula) and reads_past(formula)), evaluator.frame
    subject, time = f"{quote_node(formula)} at {evaluator.format_instant(instant)}", instant.round_time()
    edge = evaluator.format_window_edge(interval.upper, past, instant)
    if past:
        return UnknownCause("history", f"{subject} looks back to {edge}, before the log starts", time)
    end = frame.clock.format_time(frame.end)
    return UnknownCause("pending", f"{subject} is still open: it runs to {edge}, and the log ends at {end}", time)


def make_absent_signal_cause(name: str) -> UnknownCause:
    return UnknownCause("missing", f"{name} has no value anywhere in the log", signal=name)


def find_signal_cause(evaluator: FormulaEvaluator, name: str, instant: Instant) -> UnknownCause:
    series, frame, row = evaluator.log.signals[name], evaluator.frame, evaluator.get_row(instant)
    if row < (first_valid := frame.first_valid_indices.get(name, 0)):
        if first_valid == len(frame.time):
            return make_absent_signal_cause(name)
        return UnknownCause(
            "late", f"{name} has no value until {frame.clock.format_time(frame.time.item(first_valid))}", signal=name
        )
    next_sample, format_time = int(np.searchsorted(series.time, frame.time[row], "right")), frame.clock.format_time
    time = series.time.item(next_sample - 1)
    if evaluator.log.is_truncated and next_sample == len(series.time):
        return UnknownCause("missing", f"the file is truncated at {format_time(time)}", time, name)
    if np.isnan(series.values[np.searchsorted(series.time, time) : next_sample]).any():
        next_valid = next_sample - 1 + find_first_valid_index(series.values[next_sample - 1 :])
        end = format_time(series.time.item(next_valid)) if next_valid < len(series.time) else "the end of the log"
        return UnknownCause("missing", f"{name} is missing from {format_time(time)} until {end}", time, name)
    if next_sample < len(series.time):
        gap = f"between {format_time(time)} and {format_time(series.time.item(next_sample))}"
        return UnknownCause("gap", f"{name} has a gap, with no sample {gap}", time, name)
    text = f"{name} is stale: its last sample is at {format_time(time)}, and the log runs to {format_time(frame.end)}"
    return UnknownCause("stale", text, time, name)


@dataclass
class _CauseFinder:
    """Traces an unknown value down a formula, skipping the unknowns of the `ignored` boundaries.

    An ignored unknown resolves in favour of the whole formula, so each subformula has a `required` truth value.
    """

    evaluator: FormulaEvaluator
    ignored: Boundaries

    def find_cause(self, formula: ast.Formula, required: bool, instant: Instant) -> UnknownCause:
        if isinstance(formula, ast.Flag | ast.Compare | ast.Updated):
            return self._find_value_cause(formula, instant)
        for operand, truth, time_range in self._list_dependencies(formula, required, instant):
            if (found := self._find_first_unknown(operand, truth, time_range)) is not None:
                return self.find_cause(operand, truth, found)
        interval = formula.interval if isinstance(formula, ast.Windowed | ast.Spanning) else _ONE_STEP
        if "start" in self.ignored and is_past_operator(formula) and ast.is_unbounded(interval):
            # An unknown at the start is not ignored where it would decide the rest of the log.
            return replace(self, ignored=self.ignored[1:]).find_cause(formula, required, instant)
        return make_boundary_cause(self.evaluator, formula, interval, instant)

    def _find_first_unknown(self, formula: ast.Formula, required: bool, time_range: TimeRange) -> Instant | None:
        signed, evaluator = formula if required else _negate(formula), self.evaluator
        bounds = (
            evaluator.compute_lower_bound(signed, time_range, self.ignored),
            evaluator.compute_upper_bound(signed, time_range),
        )
        unknown = combine_functions(lambda lower, upper: (lower < 0) & (upper > 0), *bounds)
        return unknown.get_instant(int(unknown.values.argmax())) if unknown.values.any() else None

    def _list_dependencies(
        self, formula: ast.Formula, required: bool, instant: Instant
    ) -> Iterator[tuple[ast.Formula, bool, TimeRange]]:
        """Yield each operand of `formula`, its required value, and the instants at which it is read."""
        now, past = TimeRange.from_instant(instant), is_past_operator(formula)
        get_window = self.evaluator.get_window
        match formula:
            case ast.Rise(operand) | ast.Fall(operand):
                truth = required == isinstance(formula, ast.Rise)
                yield from ((operand, truth, now), (operand, not truth, self.evaluator.get_lead_up(instant)))
            case ast.Next(operand) | ast.Prev(operand):
                yield operand, required, get_window(_ONE_STEP, past, instant)
            case ast.Windowed(operand, interval):
                yield operand, required, get_window(interval, past, instant)
            case ast.Spanning(left, right, interval):
                yield right, required, get_window(interval, past, instant)
                from_zero = ast.Interval(upper=interval.upper, upper_open=interval.upper_open)
                yield left, required, get_window(from_zero, past, instant)
            case _:
                for operand, polarity in get_signed_operands(formula):
                    truths = (True, False) if polarity is None else (required == (polarity > 0),)
                    yield from ((operand, truth, now) for truth in truths)

    def _find_last_unknown(self, node: ast.Node, time_range: TimeRange) -> UnknownCause | None:
        """Return the cause of the last unknown stretch of `node` in `time_range`. The first is often the warm-up."""
        evaluator = self.evaluator
        if isinstance(node, ast.Formula):
            bounds = evaluator.compute_lower_bound(node, time_range), evaluator.compute_upper_bound(node, time_range)
            unknown = combine_functions(lambda lower, upper: (lower < 0) & (upper > 0), *bounds)
        else:
            assert isinstance(node, ast.Expr)
            unknown = combine_functions(np.isnan, evaluator.evaluate_expression(node, time_range))
        if not unknown.values.any():
            return None
        instant = unknown.get_instant(int(find_runs(unknown.values)[0][-1]))
        if isinstance(node, ast.Formula):
            return _CauseFinder(evaluator, ()).find_cause(node, True, instant)
        return self._find_value_cause(node, instant)

    def _find_aggregate_cause(self, node: ast.Summary, instant: Instant) -> UnknownCause:
        evaluator, windows = self.evaluator, get_directed_windows(node)
        ranges = [evaluator.get_window(interval, past, instant) for interval, past in windows]
        if isinstance(node, ast.ValueAt | ast.TimeSince):
            holds = evaluator.compute_lower_bound(node.condition, ranges[0])
            latest = find_nearest(holds.values > 0, past=True)
            cause = self._find_last_unknown(node.condition, ranges[0]._replace(start=holds.get_instant(latest or 0)))
            if cause is None and latest is not None and isinstance(node, ast.ValueAt):
                cause = self._find_last_unknown(node.operand, holds.get_range(latest, latest))
            text = f"{quote_node(node)} has no value at {evaluator.format_instant(instant)}"
            return cause or UnknownCause(
                "history", f"{text}: {quote_node(node.condition)} has not held yet", instant.round_time()
            )
        assert isinstance(node, ast.Aggregate)
        if cause := next(filter(None, (self._find_last_unknown(node.operand, part) for part in ranges if part)), None):
            return cause
        for interval, past in windows[:: -1 if "start" in self.ignored else 1]:
            is_inside = (ast.Historically if past else ast.Always)(ast.Truth(True), interval)
            if not evaluator.has_truth_value(is_inside, True, instant):
                return make_boundary_cause(evaluator, node, interval, instant, past)
        text = f"{quote_node(node)} has no value at {evaluator.format_instant(instant)}"
        return UnknownCause("undefined", text, instant.round_time())

    def _find_value_cause(self, node: ast.Node, instant: Instant) -> UnknownCause:
        evaluator, time = self.evaluator, instant.round_time()
        if isinstance(node, ast.Name | ast.Flag):
            return find_signal_cause(evaluator, node.name, instant)
        if isinstance(node, ast.Summary):
            return self._find_aggregate_cause(node, instant)
        if isinstance(node, ast.Rate | ast.Delay):
            window = ast.Interval(node.by, node.by) if isinstance(node, ast.Delay) else ast.UNBOUNDED
            operand = evaluator.evaluate_expression(node.operand, evaluator.get_window(window, True, instant))
            if (found := find_nearest(np.isnan(operand.values), past=True)) is not None:
                return self._find_value_cause(node.operand, operand.get_instant(found))
            text = f"{quote_node(node)} at {evaluator.format_instant(instant)} needs a value from before the log starts"
            return UnknownCause("history", text, time)
        for child in ast.get_children(node):
            if not isinstance(child, ast.Number | ast.Text) and np.isnan(
                evaluator.get_value(cast(ast.Expr, child), instant)
            ):
                return self._find_value_cause(child, instant)
        text = f"{quote_node(node)} is not a number at {evaluator.format_instant(instant)}"
        return UnknownCause("undefined", text, time)
