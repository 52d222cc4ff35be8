"""Evaluates tensors: selects the rows or continuous time, and reuses the schedule for each time axis."""

import math
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from stlkit.engine.backends.tensor.aggregates import TensorAggregateEvaluator
from stlkit.engine.backends.tensor.schedule import Schedule, ScheduleOptions
from stlkit.engine.compiled import CompiledFormula, compile_formula
from stlkit.engine.context import EvaluationContext
from stlkit.engine.exactness import find_varying_aggregate
from stlkit.engine.expressions import raise_nan_error
from stlkit.engine.ir import REJECT_UNKNOWNS, Plan, WindowReduce, WindowUntil
from stlkit.engine.windows import resolve_edges
from stlkit.errors import DataError
from stlkit.language import ast

_MAX_CACHED_SCHEDULES = 8  # For each formula.


def execute_tensors(
    compiled: CompiledFormula, context: EvaluationContext, rows: range | None, sharpness: float, validates: bool
) -> Tensor:
    """Return the formula's values along the last axis. `sharpness` is infinite for the exact semantics.

    If it `validates`, it waits for the device and raises `DataError` for a NaN, except under a transform or a tracer.
    """
    if torch.compiler.is_dynamo_compiling():  # It would also trace the numpy code, with other semantics.
        values: Tensor = torch.compiler.disable(execute_tensors)(compiled, context, rows, sharpness, validates)
        return values
    evaluator, all_rows = FormulaEvaluator(context, sharpness, validates), range(context.shape[-1])
    if not math.prod(context.shape):
        values = evaluator.to_array(np.empty(context.shape))[..., : len(rows or all_rows)]
    elif rows is None or context.offsets is None:
        values = evaluator.run_compiled(compiled, rows or all_rows)
    else:
        values = evaluator.take(evaluator.run_compiled(compiled, all_rows), context.offsets[:-1] + rows.start)
    if evaluator.validates and values.numel() and _has_nan(values):
        raise_nan_error(compiled.plan, evaluator)
    return values if values.dtype == evaluator.result_dtype else values.to(evaluator.result_dtype)


def _has_nan(values: Tensor) -> bool:
    return bool(np.isnan(values.numpy(force=True)).any()) if values.is_cpu else math.isnan(values.detach().max().item())


def _validate_aggregates(plan: Plan, context: EvaluationContext) -> None:
    if aggregate := find_varying_aggregate(plan, context):
        raise DataError(
            f"On tensors, `{aggregate}` is computed only at samples, but a window in time also reads it between them.",
            "Give the enclosing windows finite bounds in `steps`, as in `always[0 steps, 500 steps]`.",
            aggregate.span,
        )


class _ScheduleCache:
    def __init__(self, plan: Plan) -> None:
        self.windows = [step.window for step in plan.steps if isinstance(step, WindowReduce | WindowUntil)]
        delays = [bound for leaf in plan.leaves for node in ast.walk(leaf) for bound in ast.get_durations(node)]
        self.delay_names = tuple(name for duration in delays for name in ast.get_names(duration))
        self.schedules: dict[object, Schedule] = {}


_schedule_caches: WeakKeyDictionary[CompiledFormula, _ScheduleCache] = WeakKeyDictionary()


class FormulaEvaluator(TensorAggregateEvaluator):
    def evaluate_formula(self, formula: ast.Formula) -> Tensor:
        return self.run_compiled(compile_formula(formula), range(self.context.shape[-1]))

    def run_compiled(self, compiled: CompiledFormula, rows: range) -> Tensor:
        return self._get_schedule(compiled, rows).run(self)

    def _get_schedule(self, compiled: CompiledFormula, rows: range) -> Schedule:
        if (cache := _schedule_caches.get(compiled)) is None:
            cache = _schedule_caches[compiled] = _ScheduleCache(compiled.plan)
        context, size = self.context, int(self.context.shape[-1])
        trainable, constants = self._split_constants(compiled.plan, cache)
        time = None if context.clock.unit == "steps" else context.time
        axis = [None if array is None else array.tobytes() for array in (time, context.offsets)]
        end = None if math.isnan(context.end) else context.end
        key = size, rows, self.dtype, context.clock.unit, end, trainable, *axis, *constants.values()
        if (schedule := cache.schedules.get(key)) is None:
            if time is not None and compiled.plan.aggregated_leaves:
                _validate_aggregates(compiled.plan, context)
            # The schedule outlives this call, so it must not refer to the signals.
            values = {name: np.array(value) for name, value in constants.items()}
            context = replace(context, values=values, shape=(size,), time=time, leaf_cache=None)
            inexact_count = math.inf if trainable else compiled.get_exactness(context, REJECT_UNKNOWNS).at_rows
            is_continuous = time is not None and inexact_count > (size - rows.stop if context.offsets is None else 0)
            if len(cache.schedules) >= _MAX_CACHED_SCHEDULES:
                cache.schedules.clear()
            options = ScheduleOptions(rows, is_continuous, trainable, self.dtype)
            schedule = cache.schedules[key] = Schedule(compiled.plan, context, options)
        return schedule

    def _split_constants(self, plan: Plan, cache: _ScheduleCache) -> tuple[tuple[str, ...], dict[str, float]]:
        """Return the names in bounds that stay on the device to get a gradient, and the values of all others."""
        if not (plan.bound_names or cache.delay_names):
            return (), {}
        context = self.context
        trainable = tuple(
            name
            for name in plan.bound_names
            if self.sharpness < math.inf
            and isinstance(value := context.values[name], Tensor)
            and not value.dim()
            and (self._stays_on_device or value.requires_grad or unpack_dual(value).tangent is not None)
        )
        for window in cache.windows if trainable and self.validates else ():
            resolve_edges(window, context.clock, context.get_constants(ast.get_names(window.interval)))
        names = tuple(name for name in plan.bound_names if name not in trainable)
        return trainable, context.get_constants(names + cache.delay_names)
