"""Horizon analysis: which samples a formula reads and when it is decided, relative to its evaluation instant."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal, NamedTuple

from stlkit.errors import SpecError
from stlkit.language import ast
from stlkit.language.aggregates import AGGREGATES, has_aggregates, is_event
from stlkit.language.constants import convert_duration, evaluate_constant
from stlkit.language.loader import parse
from stlkit.language.operators import expand_operator, get_directed_windows, get_operator, get_window, reads_past


@dataclass(frozen=True)
class Timing:
    """Offsets from the evaluation instant, in `unit`. An event that never happens has offset `inf`.

    `ws` and `bs` locate the last sample needed to decide that the formula is satisfied, in the worst and the best case;
    `wv` and `bv`, that it is violated. `first` and `horizon` locate the first and the last sample that it reads.
    A formula that mixes steps with time has its steps in `steps_ahead` and `steps_back`.
    """

    ws: float
    wv: float
    bs: float
    bv: float
    horizon: float
    first: float
    unit: Literal["s", "steps"]
    steps_ahead: float = 0
    steps_back: float = 0

    @property
    def look_back(self) -> float:
        return max(0.0, -self.first)


class _Offsets(NamedTuple):
    """`last` is also ws and wv, which the rules make equal. An offset of -inf means that no sample is needed."""

    first: float
    last: float
    bs: float
    bv: float

    def __invert__(self) -> _Offsets:
        return _Offsets(self.first, self.last, self.bv, self.bs)

    def __and__(self, other: _Offsets) -> _Offsets:
        first, last = min(self.first, other.first), max(self.last, other.last)
        return _Offsets(first, last, max(self.bs, other.bs), min(self.bv, other.bv))

    def __or__(self, other: _Offsets) -> _Offsets:
        return ~(~self & ~other)

    def combine_values(self, other: _Offsets) -> _Offsets:
        """Return the offsets of a value that increases with both values."""
        return (self & other)._replace(bv=max(self.bv, other.bv))

    def merge_cases(self) -> _Offsets:
        return self._replace(bs=min(self.bs, self.bv), bv=min(self.bs, self.bv))

    def apply_always(self, start: float, end: float) -> _Offsets:
        if start > end:
            return _TRUE
        shifts = zip(self, (start, end, end, start), strict=True)
        return _Offsets(*(offset if math.isinf(offset) else offset + shift for offset, shift in shifts))

    def apply_eventually(self, start: float, end: float) -> _Offsets:
        return ~(~self).apply_always(start, end)


_TRUE = _Offsets(math.inf, -math.inf, -math.inf, math.inf)
_NOW, _CONSTANT = _Offsets(0, 0, 0, 0), _TRUE.merge_cases()


@dataclass(frozen=True)
class _OffsetAnalyzer:
    """Weights one `second` and one `step`. A bound without a unit counts steps if `discrete`, and otherwise seconds."""

    second: float
    step: float
    discrete: bool

    def _measure_bound(self, bound: ast.Expr) -> float:
        number = evaluate_constant(bound)
        scale = self.step if number.unit == "steps" or self.discrete else self.second
        return convert_duration(number, "s") * scale if scale else 0.0

    def _measure_window(self, interval: ast.Interval) -> tuple[float, float]:
        start, end = self._measure_bound(interval.lower), self._measure_bound(interval.upper)
        if self.discrete:  # On a grid, an open bound equals the closed bound one step inward.
            return start + interval.lower_open, end - interval.upper_open
        lower, upper = (evaluate_constant(bound).value if self.second else 0 for bound in ast.get_durations(interval))
        return lower if math.isinf(lower) else start, upper if math.isinf(upper) else end

    def _analyze_expression(self, expr: ast.Node) -> _Offsets:
        """For a value, `bs` is the earliest offset at which it has a lower bound, and `bv` an upper bound."""
        match expr:
            case ast.Name():
                return _NOW
            case ast.Formula():
                return self.analyze(expr)
            case ast.Aggregate():
                return self._analyze_aggregate(expr)
            case ast.ValueAt() | ast.TimeSince():
                first, last, _, _ = self._combine_operands(expr).apply_always(-math.inf if self.second else 0, 0)
                return _Offsets(first, last, last, last)
            case ast.Rate(operand) | ast.Delay(operand) if window := get_window(expr):
                start, end = map(self._measure_bound, ast.get_durations(window))
                first, last, _, _ = self._analyze_expression(operand).apply_always(-end, -start)
                return _Offsets(first, last, last, last)
            case ast.Negate(operand):
                return ~self._analyze_expression(operand)
            case ast.Arithmetic("+" | "-" as operation, left, right):
                a, b = self._analyze_expression(left), self._analyze_expression(right)
                return a.combine_values(b if operation == "+" else ~b)
        return self._combine_operands(expr)

    def _combine_operands(self, expr: ast.Node) -> _Offsets:
        operands = (self._analyze_expression(child).merge_cases() for child in ast.get_children(expr))
        return reduce(_Offsets.combine_values, operands, _CONSTANT)

    def _analyze_aggregate(self, aggregate: ast.Aggregate) -> _Offsets:
        operand, (start, end) = self._analyze_expression(aggregate.operand), self._measure_window(aggregate.window)
        if aggregate.function == "count":
            if isinstance(aggregate.operand, ast.Formula) and not is_event(aggregate.operand):
                operand &= ~operand.apply_always(-self.step, -self.step)
        elif aggregate.function == "min":
            return operand.apply_always(start, end)
        offsets = operand.apply_eventually(start, end)
        if aggregate.function in ("max", "count"):
            return offsets
        best = operand.merge_cases().apply_always(start, end).bv
        return offsets._replace(
            **dict.fromkeys(("bs", "bv"), best if AGGREGATES[aggregate.function].is_bounded_by_part else offsets.last)
        )

    def analyze(self, formula: ast.Formula) -> _Offsets:
        # Operators whose definitions repeat an operand have cases of their own, which keeps the cost linear.
        match formula:
            case ast.Truth(value):
                return _TRUE if value else ~_TRUE
            case ast.Compare(comparison, left, right):
                margin = self._analyze_expression(left).combine_values(~self._analyze_expression(right))
                if comparison in ("==", "!="):
                    margin = margin._replace(bs=min(margin.bs, margin.bv), bv=max(margin.bs, margin.bv))
                return ~margin if comparison in ("<", "<=", "==") else margin
            case ast.Not(operand):
                return ~self.analyze(operand)
            case ast.And(operands):
                return reduce(_Offsets.__and__, map(self.analyze, operands), _TRUE)
            case ast.Or(operands):
                return reduce(_Offsets.__or__, map(self.analyze, operands), ~_TRUE)
            case ast.Iff(left, right):
                p, q = self.analyze(left), self.analyze(right)
                return (p & q)._replace(bs=((p & q) | (~p & ~q)).bs, bv=((p & ~q) | (~p & q)).bs)
            case ast.Rise(operand) | ast.Fall(operand):
                p = self.analyze(operand) if isinstance(formula, ast.Rise) else ~self.analyze(operand)
                return p & ~p.apply_always(-self.step, -self.step)
            case ast.Eventually(operand, interval) | ast.Once(operand, interval):
                start, end = self._measure_window(interval)
                return self.analyze(operand).apply_eventually(*(-end, -start) if reads_past(formula) else (start, end))
            case ast.Since(left, right, interval):
                return self._analyze_since(self.analyze(left), self.analyze(right), *self._measure_window(interval))
            case ast.Until(left, right, interval) | ast.Unless(left, right, interval):
                p, (start, end) = self.analyze(left), self._measure_window(interval)
                until = self._analyze_until(p, self.analyze(right), start, end)
                return until | p.apply_always(0, end) if isinstance(formula, ast.Unless) else until
        return self.analyze(expanded) if (expanded := expand_operator(formula)) else _NOW

    def _analyze_until(self, p: _Offsets, q: _Offsets, start: float, end: float) -> _Offsets:
        goal, gap = q.apply_eventually(start, end), int(self.discrete)
        if start > end or end == 0:
            return goal
        reads = goal & p.apply_always(0, end - gap)
        if start == 0:
            return reads._replace(bs=q.bs, bv=min(goal.bv, max(p.bv, q.bv)))
        return reads._replace(bs=(goal & p.apply_always(0, start - gap)).bs, bv=min(goal.bv, p.bv))

    def _analyze_since(self, p: _Offsets, q: _Offsets, start: float, end: float) -> _Offsets:
        goal, gap = q.apply_eventually(-end, -start), int(self.discrete)
        if start > end or end == 0:
            return goal
        reads, past_bs = goal & p.apply_always(gap - end, 0), max(goal.bs, p.bs)
        if start == 0:
            return reads._replace(bs=min(q.bs, past_bs), bv=min(goal.bv, max(p.bv, q.bv)))
        return reads._replace(bs=past_bs, bv=min(goal.bv, p.apply_always(gap - start, 0).bv))


def _detect_units(*formulas: ast.Formula) -> tuple[bool, bool]:
    """Return whether any bound is in time, and whether any is in steps. An integer without a unit is neither."""
    uses_time = uses_steps = False
    for node in (node for formula in formulas for node in ast.walk(formula)):
        uses_steps |= get_operator(node).reads_adjacent_sample
        uses_time |= isinstance(node, ast.Number) and node.unit in ast.SECONDS_PER_UNIT and 0 < node.value < math.inf
        for number in map(evaluate_constant, ast.get_durations(node)):
            if 0 < abs(number.value) < math.inf:
                uses_steps |= number.unit == "steps"
                uses_time |= number.unit in ast.SECONDS_PER_UNIT or number.value % 1 != 0
    return uses_time, uses_steps


def _compute_timing(formula: ast.Formula, uses_time: bool) -> Timing:
    offsets = _OffsetAnalyzer(1, 0 if uses_time else 1, discrete=not uses_time).analyze(formula)
    # Rounding makes 0.1s + 0.2s equal 0.3s, as it does in a log.
    first, last, bs, bv = (round(float(offset), 12) + 0.0 for offset in offsets)
    last, bs, bv = max(0.0, last), max(0.0, bs), max(0.0, bv)
    if not uses_time:
        return Timing(last, last, bs, bv, last, first, "steps")
    steps = _OffsetAnalyzer(0, 1, discrete=False).analyze(formula)
    return Timing(last, last, bs, bv, last, first, "s", max(0.0, steps.last), max(0.0, -steps.first))


def timing(formula: str | ast.Formula) -> Timing:
    """Compute how early and how late `formula`, a text or a parsed formula, is decided and which samples it reads.

    Returns:
        Offsets in seconds if any bound has a time unit or is fractional. Otherwise offsets, and bounds without a
        unit, are in steps.
    Raises:
        SpecError: The text does not parse, or a bound depends on a name without a value.
    """
    formula = parse(formula)
    return _compute_timing(formula, uses_time=_detect_units(formula)[0])


def strip_edges(node: ast.Formula) -> ast.Formula:
    """Replace each `rise(p)` and `fall(p)` by `p`, which is decided at the same time."""
    if isinstance(node, ast.Rise | ast.Fall):
        return strip_edges(node.operand)
    return ast.map_children(node, lambda child: strip_edges(child) if isinstance(child, ast.Formula) else child)


def precedes(cause: str | ast.Formula, effect: str | ast.Formula, *, strict: bool = False) -> bool:
    """Return whether `cause` is always decided before `effect` can be. Each is a text or a parsed formula.

    Args:
        strict: Also require that `effect` reads only samples after the horizon of `cause`.
    Raises:
        SpecError: A formula has a past operator (`rise` and `fall` in `cause` aside), or the two mix steps with time.
    """
    formulas = strip_edges(parse(cause)), parse(effect)
    for node in (node for formula in formulas for node in ast.walk(formula)):
        if isinstance(node, ast.Formula | ast.Summary) and reads_past(node):
            message = f"precedence is not defined for the past operator `{get_operator(node).keyword or node}`"
            raise SpecError(message, "Write both formulas with future operators, from the same instant.", node.span)
    uses_time, uses_steps = _detect_units(*formulas)
    if uses_time and uses_steps:
        hint = "Write every bound in the same kind of unit. `next` and `rate` count steps."
        raise SpecError("these formulas mix steps with time, so their order depends on the sampling", hint)
    before, after = (_compute_timing(formula, uses_time) for formula in formulas)
    return before.horizon < min(after.bs, after.bv) and (not strict or before.horizon < after.first)


def sum_nested_windows(node: ast.Node, measure_window: Callable[[ast.Node, ast.Interval, bool], float]) -> float:
    """Return the largest sum of `measure_window(node, window, is_past)` along any path from `node` to a leaf."""
    inner = max((sum_nested_windows(child, measure_window) for child in ast.get_children(node)), default=0)
    return inner + sum(measure_window(node, *window) for window in get_directed_windows(node))


def compute_required_length(
    formulas: Iterable[ast.Formula], resolve: Callable[[ast.Number], tuple[float, bool]], *, in_steps: bool
) -> float:
    """Return the longest extent of `formulas` into the future or the past, counting only steps or only time.

    `resolve` maps a bound to its amount and whether that counts steps. An unbounded window needs its lower bound.
    """

    def measure_window(node: ast.Node, window: ast.Interval, is_past: bool, past: bool) -> float:
        upper = evaluate_constant(window.upper)
        amount, counts_steps = resolve(upper if upper.value < math.inf else evaluate_constant(window.lower))
        return amount if (counts_steps, is_past) == (in_steps, past) else 0

    sums = (
        sum_nested_windows(formula, partial(measure_window, past=past))
        for formula in formulas
        for past in (False, True)
    )
    return max(sums, default=0)


def build_window_guard(formula: ast.Node) -> ast.Formula:
    """Build a formula that is certainly true exactly where every bounded window of `formula` lies within the log."""
    children = [child for child in ast.get_children(formula) if isinstance(child, ast.Formula) or has_aggregates(child)]
    inner = ast.And(tuple(map(build_window_guard, children))) if children else ast.Truth(True)
    guards = [
        ast.Truth(True) if ast.is_unbounded(window) else (ast.Historically if past else ast.Always)(inner, window)
        for window, past in get_directed_windows(formula)
    ]
    return ast.And(tuple(guards)) if guards[1:] else guards[0] if guards else inner
