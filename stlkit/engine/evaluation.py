"""Robustness of a parsed formula, on the backend that suits the input."""

import math
import operator
from typing import Any

from stlkit.engine.backends.array.executor import execute_short_trace
from stlkit.engine.compiled import compile_formula
from stlkit.engine.context import Array, EvaluationContext, Functions
from stlkit.engine.dispatch import evaluate_rows
from stlkit.engine.inputs import build_context, flatten_batch
from stlkit.engine.ir import REJECT_UNKNOWNS
from stlkit.errors import DataError, SpecError
from stlkit.language import ast
from stlkit.language.overridable import apply_overrides
from stlkit.signals import Floats, Traces
lazy from stlkit.engine.tensor_dispatch import execute_tensors


def compute_robustness(
    formula: ast.Formula,
    signals: Any,
    time: Any = None,
    at: int | None = None,
    smooth: float | None = None,
    functions: Functions | None = None,
    validates: bool = True,
) -> Array:
    """See `stlkit.robustness`. Unless it `validates`, tensors propagate NaN and are never read on the host."""
    compiled = compile_formula(formula)
    if (overridden := apply_overrides(formula, functions)) is not formula:
        compiled = compile_formula(overridden)
    is_simple_call = time is None and at is None and smooth is None and type(signals) is dict
    program = compiled.programs.get("steps")  # Set by an earlier call, unless a bound has a name.
    if is_simple_call and program and (result := execute_short_trace(program, signals)) is not None:
        return result
    plan = compiled.plan
    context, has_tensors = build_context(plan.leaf_names + plan.bound_names, signals, time, functions)
    shape, instants = (context.shape, None) if at is None else _select_instant(context, at)
    if context.offsets is not None and len(context.shape) > 1:
        flatten_batch(context)
    if smooth is not None and (isinstance(smooth, bool | str) or not smooth > 0):
        raise SpecError(f"`smooth` must be a positive number, not {smooth!r}.", "Larger is sharper; try 10.")
    if has_tensors or smooth:
        values: Array = execute_tensors(compiled, context, instants, float(smooth or math.inf), validates)
        if has_tensors:
            return values if values.shape == shape else values.reshape(shape)
        values = values.numpy()
    else:
        values = evaluate_rows(compiled, context, instants, REJECT_UNKNOWNS)
    return values if values.shape == shape else values.reshape(shape)[()]


def _select_instant(context: EvaluationContext, at: int) -> tuple[tuple[int, ...], range]:
    """Return the shape of the result at step `at`, and that step as a range."""
    shape, step_count = context.shape[:-1], context.shape[-1]
    is_ragged = context.offsets is not None and not shape
    if context.offsets is not None and is_ragged:
        lengths = context.offsets[1:] - context.offsets[:-1]
        shape, step_count = lengths.shape, int(lengths.min(initial=max(step_count, 1)))
    try:
        index = range(step_count)[operator.index(at)]
    except TypeError:
        raise SpecError(f"`at` is the index of a step, so it must be an integer, not {at!r}.") from None
    except IndexError:
        raise DataError(f"There is no step {at} in a trace of {step_count} steps.") from None
    if is_ragged and at < 0:
        raise SpecError("`at` cannot be negative for traces that may differ in length.")
    return shape, range(index, index + 1)


def initial_robustness(formula: ast.Formula, traces: Traces, functions: Functions | None = None) -> Floats:
    """Return the exact robustness of `formula` at the first step of each of `traces`.

    `functions` and the errors are as for `stlkit.robustness`, except that the default is `traces.functions`.
    """
    values: Floats = compute_robustness(
        formula, traces, at=0, functions=traces.functions if functions is None else functions
    )
    return values


def trace_robustness(formula: ast.Formula, traces: Traces, functions: Functions | None = None) -> Floats:
    """Like `initial_robustness`, but return the values at all steps, concatenated like a signal of `traces`."""
    values: Floats = compute_robustness(formula, traces, functions=traces.functions if functions is None else functions)
    return values
