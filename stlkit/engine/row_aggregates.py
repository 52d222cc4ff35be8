"""The robustness of aggregates at the rows of arrays, for operands that change only at rows."""

import math
from typing import NamedTuple

import numpy as np

from stlkit.engine.context import Array, EvaluationContext
from stlkit.engine.expressions import LeafEvaluator
from stlkit.engine.ir import Leaf
from stlkit.engine.native import aggregate_kernels as kernels
from stlkit.engine.native.edge_kernels import EDGE_AFTER, EDGE_AT_OR_AFTER, EDGE_HELD, EDGE_STEP, UNBOUNDED_OFFSET
from stlkit.engine.native.instants import BOUND_NOW, BOUND_OPEN
from stlkit.engine.reductions import Reduction, expand_aggregate, resolve_reduction
from stlkit.engine.threads import run_partitioned
from stlkit.language import ast
from stlkit.language.aggregates import is_event
from stlkit.signals import Floats


class RowWindow(NamedTuple):
    """A window as a range of rows, from the index of `first_edge` plus `first_shift` up to that of `stop_edge`."""

    early: float
    late: float
    is_timed: bool
    first_edge: tuple[int, float]
    first_shift: int
    stop_edge: tuple[int, float]


def locate_rows(reduction: Reduction) -> RowWindow:
    """Return the edges of a window. Unless its function counts events, it starts with the row that is held."""
    early, late, early_bound, late_bound, in_steps, _ = reduction.window
    is_held, first_shift = reduction.is_timed or reduction.function == kernels.MAXIMUM, 0
    if in_steps or early == -math.inf or early_bound == BOUND_NOW:
        first_edge = EDGE_STEP, min(max(early, -UNBOUNDED_OFFSET), UNBOUNDED_OFFSET)
    elif early_bound == BOUND_OPEN:
        first_edge, first_shift = (EDGE_AFTER, early), -is_held
    else:
        first_edge = EDGE_HELD if is_held else EDGE_AT_OR_AFTER, early
    if in_steps or late == math.inf or late_bound == BOUND_NOW:
        stop_edge = EDGE_STEP, min(max(late + 1, -UNBOUNDED_OFFSET), UNBOUNDED_OFFSET)
    else:
        stop_edge = EDGE_AT_OR_AFTER if late_bound == BOUND_OPEN else EDGE_AFTER, late
    return RowWindow(early, late, reduction.is_timed, first_edge, first_shift, stop_edge)


def aggregate_rows(reduction: Reduction, values: Floats, context: EvaluationContext) -> Floats:
    """Return `reduction` of `values`, which have the shape of `context`, at each row. Windows are cut."""
    values, window = np.ascontiguousarray(values, np.float64).ravel(), tuple(locate_rows(reduction))
    needs_times, out = not reduction.window.in_steps, np.empty(len(values))
    layout = context.get_layout(needs_times, context.get_sampling_period() if needs_times and len(out) else 0.0)

    def run_partition(partition: tuple[int, ...]) -> bool:
        scratch = np.empty(kernels.SCRATCH_SIZE + 4 * layout[0] + 4)
        kernels.aggregate_rows(reduction.function, values, layout, window, partition[:], out, scratch)
        return True

    run_partitioned(run_partition, len(context.get_lengths()), range(layout[0]), len(out))
    return out.reshape(context.shape)


class AggregateEvaluator(LeafEvaluator):
    """Also evaluates aggregates, for robustness. A subclass supplies the operations that depend on the array type."""

    def evaluate(self, leaf: Leaf) -> Array:
        context = self.context
        match leaf:
            case ast.Aggregate() if expanded := expand_aggregate(leaf):
                return self.evaluate(expanded)
            case ast.Aggregate(function, ast.Formula() as operand):
                values = self.evaluate_truth(operand, function == "count" and not is_event(operand), is_smooth=True)
            case ast.Aggregate(_, ast.Expr() as operand):
                values = self.evaluate(operand)
            case ast.ValueAt(operand, condition):
                values = self.evaluate(operand)
                first_values = self._take_earlier(values, np.zeros(context.shape[-1], np.int64))
                return self.hold_latest(self.evaluate_truth(condition), values, first_values)
            case ast.TimeSince(condition):
                return self._evaluate_time_since(condition)
            case _:
                return super().evaluate(leaf)
        reduction = resolve_reduction(leaf, context.clock, context.get_constants)
        return self.reduce_window(reduction, self.xp.broadcast_to(values, context.shape))

    def _evaluate_time_since(self, condition: ast.Formula) -> Array:
        time = self.context.get_times()
        ends = time = time - time[self.context.get_row_starts()]
        if self.context.clock.unit != "steps" and not is_event(condition):  # It holds until the next row.
            ends = np.maximum(time, np.append(time[1:], time[-1]))
        latest = self.hold_latest(self.evaluate_truth(condition), self.to_array(ends), self.to_array(0.0))
        return (self.to_array(time) - latest).clip(0)

    def evaluate_truth(self, formula: ast.Formula, marks_rises: bool = False, is_smooth: bool = False) -> Array:
        """Return 1 where `formula` holds or, with `marks_rises`, starts to, and otherwise 0."""
        raise NotImplementedError

    def hold_latest(self, truth: Array, values: Array, initial: Array) -> Array:
        """Return `values` at the latest row of the trace at which `truth` is 1, and `initial` before the first."""
        raise NotImplementedError

    def reduce_window(self, reduction: Reduction, values: Array) -> Array:
        raise NotImplementedError
