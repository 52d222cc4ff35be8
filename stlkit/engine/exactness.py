"""Decides where the discrete kernels give the continuous-time values, so that they can stand in as a fast path."""

import math
from dataclasses import replace
from typing import NamedTuple

from stlkit.engine.backends.protocol import emit_step
from stlkit.engine.context import EvaluationContext
from stlkit.engine.ir import REJECT_UNKNOWNS, Leaf, Margin, Max, Plan, UnknownPolicy, Window, WindowReduce, WindowUntil
from stlkit.engine.lowering import lower_truth
from stlkit.engine.native.edge_kernels import RELATIVE_TOLERANCE
from stlkit.engine.native.instants import BOUND_OPEN
from stlkit.engine.reductions import counts_steps, validate_duration_literals
from stlkit.engine.windows import resolve_continuous_window, resolve_duration
from stlkit.language import ast, evaluate_constant
from stlkit.language.aggregates import find_aggregates, has_aggregates, is_event
from stlkit.language.type_checks import is_time_valued


class Exactness(NamedTuple):
    """How many of the last rows have a discrete value that may be wrong; infinity stands for all rows."""

    at_rows: float = 0.0
    held: float = 0.0  # Wrong at the row or before the next one. It is never less than `at_rows`.
    paired: float = 0.0  # The same, if the values between rows come from `remove_left_limits`.


_INEXACT = Exactness(math.inf, math.inf, math.inf)
_CURRENT_ROW = Window(ast.steps(0, 0), past=True)


def remove_left_limits(plan: Plan) -> Plan:
    """Return the plan for the instants between rows, at which a held value equals its left limit."""
    steps = [
        replace(step, window=_CURRENT_ROW) if isinstance(step, WindowReduce) and step.window.is_left_limit else step
        for step in plan.steps
    ]
    return Plan(steps, plan.polarities, plan.root)


def analyze_exactness(plan: Plan, context: EvaluationContext, policy: UnknownPolicy, period: float) -> Exactness:
    """`period` is the step of a uniform time axis, or 0."""
    analysis = _ExactnessAnalysis(plan, context, policy, period)
    for index, step in enumerate(plan.steps):
        analysis.results.append(emit_step(analysis, index, step))
    return analysis.results[plan.root.step]


def find_varying_aggregate(plan: Plan, context: EvaluationContext) -> ast.Summary | None:
    """Return an aggregate that varies between rows, and that a window in time reads."""

    def is_varying(aggregate: ast.Summary) -> bool:
        if isinstance(aggregate, ast.Aggregate):
            return not counts_steps(aggregate, context.clock, context.get_constants)
        return is_time_valued(aggregate)

    found: list[ast.Summary | None] = []
    for step in plan.steps:
        if isinstance(step, Margin):
            found.append(next(filter(is_varying, find_aggregates(step.leaf)), None))
            continue
        found.append(next(filter(None, (found[operand.step] for operand in step.operands)), None))
        if found[-1] and not isinstance(step, Max):
            constants = context.get_constants(ast.get_names(step.window.interval))
            if not resolve_continuous_window(step.window, context.clock, constants).in_steps:
                return found[-1]
    return None


class _ExactnessAnalysis:
    def __init__(self, plan: Plan, context: EvaluationContext, policy: UnknownPolicy, period: float) -> None:
        self.plan, self.context, self.policy, self.period = plan, context, policy, period
        self.is_discrete, self.results = context.clock.unit == "steps", list[Exactness]()

    def _count_rows(self, offset: float) -> float:
        """Return `offset` in rows, or NaN if it is off the grid."""
        if offset == 0 or math.isinf(offset):
            return offset
        rows = round(offset / self.period) if self.period else math.nan
        return rows if abs(rows * self.period - offset) <= RELATIVE_TOLERANCE * abs(offset) else math.nan

    def _is_held(self, leaf: Leaf) -> bool:
        for delay in (node for node in ast.walk(leaf) if isinstance(node, ast.Delay)):
            by = evaluate_constant(delay.by, self.context.get_constants(ast.get_names(delay.by)))
            amount, in_steps = resolve_duration(by, self.context.clock)
            if not in_steps and math.isnan(self._count_rows(amount)):
                return False
        return True

    def _analyze_aggregates(self, leaf: Leaf) -> Exactness:
        """The kernels for rows compute robustness only, from operands that change only at rows."""
        clock, get_constants, is_held = self.context.clock, self.context.get_constants, self._is_held(leaf)
        validate_duration_literals(leaf, clock, get_constants)
        if self.policy is not REJECT_UNKNOWNS or not is_held:
            return _INEXACT
        for aggregate in find_aggregates(leaf):
            in_steps = counts_steps(aggregate, clock, get_constants)
            is_held &= in_steps
            for operand in ast.get_children(aggregate):
                if isinstance(operand, ast.Formula):
                    exactness = analyze_exactness(lower_truth(operand), self.context, self.policy, self.period)
                    reads_rows = in_steps or (is_event(operand) and getattr(aggregate, "function", "count") == "count")
                elif isinstance(operand, ast.Expr):
                    exactness, reads_rows = self._analyze_aggregates(operand), in_steps
                else:
                    continue
                if exactness.at_rows or (exactness.held and not reads_rows):
                    return _INEXACT
        is_shifted = any(isinstance(node, ast.Delay) and has_aggregates(node) for node in ast.walk(leaf))
        return Exactness() if is_held else _INEXACT if is_shifted else _INEXACT._replace(at_rows=0)

    def emit_margin(self, index: int, step: Margin) -> Exactness:
        if step.leaf in self.plan.aggregated_leaves:
            return self._analyze_aggregates(step.leaf)
        if self.is_discrete:
            return Exactness()
        if isinstance(step.leaf, ast.Updated):
            return Exactness(0, math.inf, math.inf)
        return Exactness() if self._is_held(step.leaf) else _INEXACT

    def emit_max(self, index: int, step: Max | WindowReduce | WindowUntil) -> Exactness:
        operands = [self.results[operand.step] for operand in step.operands]
        return Exactness(*map(max, zip(*operands, strict=True)))

    def emit_window_reduce(self, index: int, step: WindowReduce | WindowUntil) -> Exactness:
        operand = self.emit_max(index, step)
        if self.is_discrete:
            return operand
        has_left_limit = math.inf in (operand.held, operand.paired)  # One that must not be removed, if any.
        if step.window.is_left_limit:
            return Exactness(operand.held, math.inf, math.inf if has_left_limit else operand.held)
        at_rows, held = self._analyze_window(index, step.window, operand)
        return Exactness(at_rows, held, math.inf if has_left_limit else held)

    def _analyze_window(self, index: int, window: Window, operand: Exactness) -> tuple[float, float]:
        constants = self.context.get_constants(ast.get_names(window.interval))
        edges = resolve_continuous_window(window, self.context.clock, constants)
        if edges.in_steps:
            count = operand.at_rows and operand.at_rows + max(edges.late, 0)
            return count, count
        early, late = self._count_rows(edges.early), self._count_rows(edges.late)
        is_on_grid = not math.isnan(early) and not math.isnan(late)
        # An open earlier edge, and a gap that ends between rows, include a held value that the kernels skip.
        if edges.is_empty or edges.early_bound == BOUND_OPEN or ((window.is_gap or operand.held) and not is_on_grid):
            return math.inf, math.inf
        if window.is_gap and window.past:
            return math.inf, math.inf
        reach = max(late, 0)
        at_rows = max(operand.at_rows and operand.at_rows + reach, operand.held and operand.held + max(reach - 1, 0))
        if not is_on_grid or edges.late_bound == BOUND_OPEN:
            return at_rows, math.inf
        # Just after the last row at which it fits in the log, a future window is cut, and later it is empty.
        ends_true = self.plan.polarities[index] * self.policy.after_end > 0 and late < math.inf
        own = 0 if window.past else late + 1 if ends_true else early and early + 1
        return at_rows, max(own, operand.held and operand.held + reach)

    emit_window_until = emit_window_reduce
