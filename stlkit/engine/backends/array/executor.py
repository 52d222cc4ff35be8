"""Runs a compiled formula on numpy arrays, on all cores if the input is large."""

import math
from typing import Any

import numpy as np

from stlkit.engine.backends.array.bytecode import Program
from stlkit.engine.backends.array.interpreter import STATUS_DONE, run_program
from stlkit.engine.context import EvaluationContext
from stlkit.engine.expressions import LeafEvaluator, evaluate_leaf, raise_nan_error
from stlkit.engine.inputs import FLOAT64
from stlkit.engine.ir import REJECT_UNKNOWNS, Leaf, UnknownPolicy
from stlkit.engine.lowering import lower_truth
from stlkit.engine.native.aggregate_kernels import mark_truth
from stlkit.engine.native.pointers import get_address
from stlkit.engine.reductions import Reduction
from stlkit.engine.row_aggregates import AggregateEvaluator, aggregate_rows
from stlkit.engine.threads import run_partitioned
from stlkit.language import ast
from stlkit.signals import Floats

_INITIAL_BUFFER_WIDTH = 6144  # The kernel returns a larger scratch size if it needs one.
_REJECT_UNKNOWNS_FIELDS = tuple(REJECT_UNKNOWNS)


def execute_arrays(
    program: Program, context: EvaluationContext, instants: range | None, policy: UnknownPolicy
) -> Floats:
    """Return the formula's values as a flat array, at `instants` (None: all), which every trace must have."""
    shape = context.shape
    leaf_arrays: list[Floats] = []  # Keeps the arrays alive while the kernel reads them.
    sources: list[int] = []
    for leaf in program.plan.leaves:
        values: Any = context.values.get(leaf.name) if type(leaf) is ast.Name and not context.categories else None
        if leaf in program.plan.aggregated_leaves:
            values = _evaluate_aggregates(leaf, context)
        elif values is None or values.dtype is not FLOAT64 or values.shape != shape:
            values = evaluate_leaf(leaf, context, unknown_start=policy is not REJECT_UNKNOWNS)
        leaf_arrays.append(values := values.ravel())
        warmup = LeafEvaluator(context).count_warmup(leaf) if policy.default != policy.before_start else 0
        sources += get_address(values), warmup
    sample_count = math.prod(shape)
    row_count = sample_count // (shape[-1] or 1) if context.offsets is None else len(context.offsets) - 1
    if program.plan.aggregated_leaves and len(program.plan.steps) == 1 and instants is None:
        out = leaf_arrays[0]  # A margin can replace the values that were computed for it.
    else:
        out = np.empty(sample_count if instants is None else row_count * len(instants))
    if not len(out):
        return out
    # Detecting a uniform grid reads all times, which costs more than it saves for a few instants of one trace.
    use_grid = program.needs_times and (row_count > 1 or 16 * len(out) > sample_count)
    layout = context.get_layout(program.needs_times, context.get_sampling_period() if use_grid else 0.0)
    max_length = layout[0]
    start, stop = (0, max_length) if instants is None else (instants.start, instants.stop)
    code, buffer_count, output = program.code, program.buffer_count, (0 if instants is None else stop - start, start)

    def run_partition(partition: tuple[int, ...]) -> bool:
        records = layout, policy[:], partition[:], output  # Slicing makes plain tuples.
        status = 2 * len(code) + buffer_count * min(max_length, _INITIAL_BUFFER_WIDTH)
        while status > 0:
            status = run_program(code, buffer_count, np.array(sources), records, out, np.empty(status))
        return status == STATUS_DONE

    if not run_partitioned(run_partition, row_count, range(start, stop), len(out) if row_count == 1 else sample_count):
        raise_nan_error(program.plan, LeafEvaluator(context))
    return out


def execute_short_trace(program: Program, signals: dict[str, Any]) -> Floats | None:
    """The fast path for one short float64 trace without times, on which the general set-up costs more than the kernel.

    Returns None for any other input, including invalid input.
    """
    if program.needs_times or program.bare_signal_names is None or "time" in signals:
        return None
    size = 0
    sources: list[int] = []
    for name in program.bare_signal_names:
        values = signals.get(name)
        if type(values) is not np.ndarray or values.dtype is not FLOAT64 or values.strides != (8,):
            return None
        if len(values) != (size := size or len(values)) or not 0 < size <= _INITIAL_BUFFER_WIDTH:
            return None
        sources += get_address(values), 0
    code, buffer_count = program.code, program.buffer_count
    out, scratch = np.empty(size), np.empty(2 * len(code) + buffer_count * size)
    records = (size, 0, 0, 0.0, 0.0), _REJECT_UNKNOWNS_FIELDS, (0, 1, 0, size), (0, 0)
    status = run_program(code, buffer_count, np.array(sources), records, out, scratch)
    return out if status == STATUS_DONE else None


class _ArrayAggregateEvaluator(AggregateEvaluator):
    def evaluate_truth(self, formula: ast.Formula, marks_rises: bool = False, is_smooth: bool = False) -> Floats:
        context, plan = self.context, lower_truth(formula)
        program = Program(plan, context.clock, context.get_constants(plan.bound_names))
        margins = execute_arrays(program, context, None, REJECT_UNKNOWNS)
        mark_truth(margins, context.get_layout(False), len(context.get_lengths()), marks_rises)
        return margins.reshape(context.shape)

    def hold_latest(self, truth: Floats, values: Floats, initial: Floats) -> Floats:
        latest = np.maximum.accumulate(np.where(truth > 0, np.arange(truth.shape[-1]), -1), -1)
        held = np.take_along_axis(np.broadcast_to(values, truth.shape), latest, -1)
        return np.where(latest >= self.context.get_row_starts(), held, initial)

    def reduce_window(self, reduction: Reduction, values: Floats) -> Floats:
        return aggregate_rows(reduction, values, self.context)


def _evaluate_aggregates(leaf: Leaf, context: EvaluationContext) -> Floats:
    with np.errstate(all="ignore"):
        values = _ArrayAggregateEvaluator(context).evaluate(leaf) if math.prod(context.shape) else 0.0
    return np.asarray(values) if np.shape(values) == context.shape else np.full(context.shape, values)
