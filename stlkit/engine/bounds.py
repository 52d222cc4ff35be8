"""Evaluation with unknown values, from which verdicts and explanations are derived."""

from functools import cache
from typing import Literal
from weakref import WeakKeyDictionary

from stlkit.engine.compiled import compile_expression, compile_formula
from stlkit.engine.context import EvaluationContext, Functions
from stlkit.engine.dispatch import evaluate_range, evaluate_rows
from stlkit.engine.expressions import evaluate_leaf
from stlkit.engine.ir import UnknownPolicy, Window
from stlkit.engine.native.instants import BOUND_NOW, BOUND_OPEN, RANK_AFTER
from stlkit.engine.step_function import Instant, StepFunction, TimeRange, find_held_row, get_row_instant
from stlkit.engine.windows import ContinuousWindow, resolve_continuous_window, resolve_edges
from stlkit.language import ast
from stlkit.language.overridable import apply_overrides
from stlkit.signals import Floats, Frame

type Side = Literal["lower", "upper"]
type Boundaries = tuple[Literal["start", "end"], ...]

# A verdict and its explanation evaluate many subformulas on one frame.
_context_cache: WeakKeyDictionary[Frame, EvaluationContext] = WeakKeyDictionary()
_intern_policy = cache(UnknownPolicy)


@cache
def make_unknown_policy(side: Side, ignored: Boundaries = ()) -> UnknownPolicy:
    """Return the policy that yields the bound on `side` with the `ignored` boundaries; see `compute_bound`."""
    sign = 1.0 if side == "upper" else -1.0
    return _intern_policy(sign, 1.0 if "start" in ignored else sign, 1.0 if "end" in ignored else sign)


def compute_bound(
    formula: ast.Formula,
    frame: Frame,
    side: Side,
    ignored_boundaries: Boundaries = (),
    *,
    instants: range | None = None,
    functions: Functions | None = None,
) -> Floats:
    """Return the lower or upper bound of the robustness over all values of the unknowns, at the rows `instants`.

    A margin of exactly 0 becomes ±TIE_MARGIN, by its strictness. So the formula is true where the lower bound is
    positive and false where the upper bound is negative, as in Kleene's logic. Unknowns that are caused only by
    `ignored_boundaries` of the log count for the formula, on either side. Errors are as for `stlkit.robustness`.
    """
    context, policy = _get_context(frame, functions), make_unknown_policy(side, ignored_boundaries)
    rows = None if instants is None else range(len(frame.time))[instants.start : instants.stop]
    return evaluate_rows(compile_formula(apply_overrides(formula, functions), polarized=True), context, rows, policy)


def compute_bound_function(
    formula: ast.Formula,
    frame: Frame,
    time_range: TimeRange,
    policy: UnknownPolicy,
    functions: Functions | None = None,
    summarizes: bool = False,
) -> StepFunction:
    """Like `compute_bound`, but at every instant of `time_range`, which must lie within the log.

    If it `summarizes`, only the sign at each instant and the minimum of each run of equal sign are exact.
    """
    compiled, context = compile_formula(formula, polarized=True), _get_context(frame, functions)
    return evaluate_range(compiled, context, time_range, policy, summarizes)


def evaluate_expression(
    expr: ast.Expr, frame: Frame, time_range: TimeRange, functions: Functions | None = None
) -> StepFunction:
    """Return the values of `expr` on `time_range`, with NaN where it is unknown."""
    compiled, context, policy = compile_expression(expr), _get_context(frame, functions), make_unknown_policy("upper")
    if compiled.get_exactness(context, policy).held:
        return evaluate_range(compiled, context, time_range, policy)
    return StepFunction(frame.time, evaluate_leaf(expr, context, True), get_log_range(frame).stop).clip(time_range)


def get_log_range(frame: Frame) -> TimeRange:
    return TimeRange(Instant(frame.time.item(0)), Instant(max(float(frame.end), frame.time.item(-1)), RANK_AFTER))


def get_window_range(window: Window, frame: Frame, instant: Instant) -> TimeRange:
    """Return the part of the log that `window` covers at `instant`."""
    constants = (context := _get_context(frame, None)).get_constants(ast.get_names(window.interval))
    edges, log_range = resolve_continuous_window(window, frame.clock, constants), get_log_range(frame)
    if edges.is_empty:
        return TimeRange(instant, instant)
    if edges.in_steps:
        row, count = find_held_row(frame.time, instant), len(frame.time)
        rows = (
            context.get_edge_indices(edge, window.past, range(row, row + 1)).item()
            for edge in resolve_edges(window, frame.clock, constants)
        )
        start, stop = (get_row_instant(frame.time, row) if row < count else log_range.stop for row in rows)
        return TimeRange(start, stop, is_discrete=True)
    return get_continuous_range(edges, instant).intersect(log_range)


def get_continuous_range(edges: ContinuousWindow, instant: Instant) -> TimeRange:
    """Return the instants between `edges`, which are in time, at `instant`."""
    ranks = instant.rank, instant.rank + 1
    if not instant.is_after_time:
        ranks = RANK_AFTER * (edges.early_bound == BOUND_OPEN), RANK_AFTER * (edges.late_bound != BOUND_OPEN)
    start = instant if edges.early_bound == BOUND_NOW else instant.shift(edges.early, ranks[0])
    return TimeRange(
        start, instant.get_successor() if edges.late_bound == BOUND_NOW else instant.shift(edges.late, ranks[1])
    )


def _get_context(frame: Frame, functions: Functions | None) -> EvaluationContext:
    if (context := _context_cache.get(frame)) is None:
        context = _context_cache[frame] = EvaluationContext.from_frame(frame, None)
        context.leaf_cache = {}
    context.functions = functions
    return context
