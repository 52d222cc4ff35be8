"""Text templates for the values of aggregates, and for their windows."""

import math

from stlkit.checking.evaluator import FormulaEvaluator
from stlkit.checking.explanation.templates import Predicate, format_clause, format_expression, quote_node
from stlkit.engine import Instant, StepFunction
from stlkit.language import ast, evaluate_constant
from stlkit.language.aggregates import is_event

MAX_LIMIT_SHARE = 1e-5
_NOUNS = {
    "mean": "a mean",
    "rms": "an RMS",
    "std": "a standard deviation",
    "integral": "an integral",
    "min": "a minimum",
    "max": "a maximum",
}


def is_measurement(predicate: Predicate | None) -> bool:
    """Return whether `format_measurement` has a template for `predicate`."""
    return predicate is not None and isinstance(predicate.left, ast.Aggregate | ast.TimeSince)


def find_limit_time(margins: StepFunction, index: int) -> Instant | None:
    """Return the end of piece `index`, if that piece only holds the limit that an aggregate approaches there."""
    before, start, end = (margins.get_instant(max(index + offset, 0)) for offset in (-1, 0, 1))
    return end if 0 < end.time - start.time < MAX_LIMIT_SHARE * (end.time - before.time) else None


def format_measurement(
    evaluator: FormulaEvaluator, predicate: Predicate, instant: Instant, shown: Instant | None = None
) -> str:
    """Return a clause such as "x had a mean of 3.5 V over the 10 s to 12.5 s", which names `shown` or `instant`."""
    value, instant = predicate.format_values(evaluator, instant)[0], shown or instant
    time = evaluator.format_instant(instant)
    match predicate.left:
        case ast.TimeSince(ast.Updated(signal)):
            return f"{signal.name} had had no sample for {value}{_get_time_unit(evaluator, False)} at {time}"
        case ast.TimeSince(condition):
            return f"{quote_node(condition)} had not held for {value}{_get_time_unit(evaluator, False)} at {time}"
        case ast.Aggregate(function, operand, window):
            in_steps = any(evaluate_constant(bound).unit == "steps" for bound in ast.get_durations(window))
            period = _format_window(evaluator, window, in_steps, instant)
    if isinstance(operand, ast.Expr):
        has_unit = isinstance(operand, ast.Name) and function != "integral" and operand.name in evaluator.log.signals
        unit = evaluator.log.signals[format_expression(operand)].unit if has_unit else ""
        return f"{format_expression(operand)} had {_NOUNS[function]} of {f'{value} {unit}'.strip()} over {period}"
    assert isinstance(operand, ast.Formula)
    if function == "duration":
        return f"{format_clause(operand, 'was', True)} for {value}{_get_time_unit(evaluator, in_steps)} of {period}"
    if function == "fraction":
        return f"{format_clause(operand, 'was', True)} for a fraction {value} of {period}"
    plural = "" if value.split()[-1] == "1" else "s"
    if isinstance(operand, ast.Updated):
        return f"{operand.operand.name} had {value} sample{plural} in {period}"
    return f"{quote_node(operand)} {'held' if is_event(operand) else 'became true'} {value} time{plural} in {period}"


def format_breach(
    evaluator: FormulaEvaluator, required: Predicate, instant: Instant, shown: Instant | None = None
) -> str:
    """Return the measurement at `instant`, and what `required` demands of it."""
    is_constant, (_, value) = isinstance(required.right, ast.Number), required.format_values(evaluator, instant)
    demand = f"it had to be {required.state}"
    if required.comparison in ("<", "<=") and required.right is not None:
        demand = f"the limit is {format_expression(required.right)}"
    return f"{format_measurement(evaluator, required, instant, shown)}; {demand}" + (
        "" if is_constant else f", which was {value}"
    )


def _get_time_unit(evaluator: FormulaEvaluator, in_steps: bool) -> str:
    return {"s": " s", "ticks": "", "steps": " steps"}["steps" if in_steps else evaluator.frame.clock.unit]


def _format_window(evaluator: FormulaEvaluator, window: ast.Offsets, in_steps: bool, instant: Instant) -> str:
    lower, upper = map(evaluate_constant, ast.get_durations(window))
    start, end = (
        evaluator.format_window_edge(ast.Number(abs(bound.value), bound.unit), bound.value < 0, instant)
        for bound in (lower, upper)
    )
    is_from_start = lower.value == -math.inf or (not lower.value and instant == evaluator.log_range.start)
    if is_from_start and upper.value == math.inf:
        return "the whole log"
    if lower.value == -math.inf:
        return f"the log up to {end}"
    length = lower if not upper.value else upper
    is_discrete = in_steps or evaluator.frame.clock.unit == "steps"
    if (lower.value and upper.value) or math.isinf(length.value) or is_discrete or evaluator.frame.clock.unit != "s":
        return f"the period from {start} to {end}"
    anchor = f"starting at {start}" if upper.value else f"ending at {end}"
    return f"the {abs(length.value):g} {length.unit or 's'} {anchor}"
