"""Plots of the values that a formula compares, with their units and thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stlkit.checking.evaluator import FormulaEvaluator, zero_ties
from stlkit.checking.explanation.aggregates import MAX_LIMIT_SHARE
from stlkit.checking.explanation.templates import as_predicate
from stlkit.engine import StepFunction, TimeRange
from stlkit.engine.step_function import align_functions
from stlkit.language import ast
from stlkit.language.aggregates import has_aggregates
from stlkit.language.aliases import format_definition, format_with_aliases
from stlkit.language.constants import convert_duration
from stlkit.results.blocks import Line, MarkedInterval, Plot, Threshold
from stlkit.signals import Floats
from stlkit.signals.frame import get_text_view_name

_MAX_PLOTS, _MAX_LINES, _MAX_THRESHOLDS, _MAX_VALUE_LABELS = 6, 4, 6, 8
_MAX_AGGREGATE_ROWS = 200_000  # Beyond it, only the signals inside an aggregate are plotted, which is much quicker.

_UNIT_PRESERVING_AGGREGATES = ("mean", "rms", "std", "min", "max")


@dataclass
class _Comparands:
    """What one expression is compared with. The dictionaries are ordered sets."""

    constants: dict[ast.Number | ast.Text, None] = field(default_factory=dict)
    expressions: dict[ast.Expr, None] = field(default_factory=dict)
    is_flag: bool = False


def make_signal_plots(
    evaluator: FormulaEvaluator,
    formula: ast.Formula,
    time_range: TimeRange,
    shaded: Sequence[MarkedInterval],
    decisive: Sequence[ast.Formula] = (),
) -> list[Plot]:
    """Plot each side that `formula` compares, then the other signals. If too many, those of `decisive` come first."""
    first_row, last_row = evaluator.frame.time.searchsorted([time_range.start.time, time_range.stop.time])
    subjects = _collect_subjects(formula, with_aggregates=bool(last_row - first_row <= _MAX_AGGREGATE_ROWS))
    if len(subjects) > _MAX_PLOTS:
        preferred = [subject for node in reversed(decisive) for subject in _collect_subjects(node)]
        subjects = {subject: subjects[subject] for subject in [*preferred, *subjects] if subject in subjects}
    items = list(subjects.items())[:_MAX_PLOTS]
    return [_make_plot(evaluator, subject, comparands, time_range, shaded) for subject, comparands in items]


def _collect_subjects(formula: ast.Formula, with_aggregates: bool = True) -> dict[ast.Expr, _Comparands]:
    subjects: dict[ast.Expr, _Comparands] = {}
    for node in ast.walk(formula):
        if isinstance(node, ast.Compare | ast.Flag) and (predicate := as_predicate(node, True)):
            if not with_aggregates and has_aggregates(node):
                continue
            comparands, limit = subjects.setdefault(predicate.left, _Comparands()), predicate.right
            if limit is None:
                comparands.is_flag = True
            elif isinstance(limit, ast.Number | ast.Text):
                comparands.constants[limit] = None
            else:
                comparands.expressions[limit] = None
    drawn = {*subjects, *(expr for comparands in subjects.values() for expr in comparands.expressions)}
    return subjects | {name: _Comparands() for name in map(ast.Name, ast.get_names(formula)) if name not in drawn}


def _make_plot(
    evaluator: FormulaEvaluator,
    subject: ast.Expr,
    comparands: _Comparands,
    time_range: TimeRange,
    shaded: Sequence[MarkedInterval],
) -> Plot:
    lines = [_make_line(evaluator, subject, time_range)]
    names = {0.0: "false", 1.0: "true"} if comparands.is_flag else _get_value_names(evaluator, subject)
    codes, thresholds = {name: value for value, name in names.items()}, []
    for constant in list(comparands.constants)[:_MAX_THRESHOLDS]:
        value = convert_duration(constant, "s") if isinstance(constant, ast.Number) else codes.get(constant.value)
        if value is not None:
            thresholds.append(Threshold(format_definition(constant), value))
    if not evaluator.get_categories(subject):  # The codes of two text signals are unrelated.
        lines += [_make_line(evaluator, expr, time_range) for expr in list(comparands.expressions)[: _MAX_LINES - 1]]
    if len(names) > _MAX_VALUE_LABELS:
        shown = [*(threshold.value for threshold in thresholds), *np.unique_values(lines[0].y).tolist()]
        names = {value: names[value] for value in shown if value in names}
    unit = _find_unit(evaluator, subject)
    label = f"{lines[0].label} [{unit}]" if unit and unit not in lines[0].label.partition("[")[2] else lines[0].label
    return Plot(label, lines, thresholds, shaded, dict(list(names.items())[:_MAX_VALUE_LABELS]))


def _get_value_names(evaluator: FormulaEvaluator, expr: ast.Expr) -> dict[float, str]:
    """Return the text for each plotted value of a text signal, or of a signal with a value table."""
    if categories := evaluator.get_categories(expr):
        return {float(code): name for code, name in enumerate(categories)}
    if not isinstance(expr, ast.Name) or (view := get_text_view_name(expr.name)) not in evaluator.frame.categories:
        return {}
    codes, values = evaluator.frame.values[view], evaluator.frame.values[expr.name]
    changes = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]) & ~np.isnan(codes) & ~np.isnan(values))
    rows = changes[np.unique(codes[changes], return_index=True)[1]]
    return {values.item(row): name for row in rows if (name := evaluator.frame.categories[view][int(codes[row])])}


def _find_unit(evaluator: FormulaEvaluator, node: ast.Node) -> str:
    match node:
        case ast.Name(name):
            return evaluator.log.signals[name].unit
        case ast.Negate(operand) | ast.Delay(operand) | ast.ValueAt(operand) | ast.Call("abs", (operand,)):
            return _find_unit(evaluator, operand)
        case ast.Aggregate(function, aggregated) if function in _UNIT_PRESERVING_AGGREGATES:
            return _find_unit(evaluator, aggregated)
        case ast.Arithmetic("+" | "-", left, right):
            units = {_find_unit(evaluator, side) for side in (left, right) if ast.has_names(side)}
            return units.pop() if len(units) == 1 else ""
        case ast.TimeSince() if evaluator.frame.clock.unit == "s":
            return "s"
    return ""


def _make_line(evaluator: FormulaEvaluator, expr: ast.Expr, time_range: TimeRange) -> Line:
    label = expr.name if isinstance(expr, ast.Name) and not expr.alias else format_with_aliases(expr)
    frame, is_linear = evaluator.frame, False
    rows = StepFunction(frame.time, frame.time, evaluator.log_range.stop)
    if isinstance(expr, ast.Name):
        function = rows.with_values(frame.values[expr.name]).clip(time_range)
    elif has_aggregates(expr):
        function = _evaluate_between_rows(evaluator, expr, rows.clip(time_range), time_range)
        is_linear = _has_limit_pieces(function.time)
    else:
        function = evaluator.evaluate_expression(expr, time_range)
    return Line(label, function.time, function.values, style="line" if is_linear else "held")


def _evaluate_between_rows(
    evaluator: FormulaEvaluator, expr: ast.Expr, rows: StepFunction, time_range: TimeRange
) -> StepFunction:
    """Only a comparison has the limits that an aggregate approaches before each row, such as the peak of `age`."""
    comparison = ast.Compare(">", expr, ast.Number(0))
    bounds = (
        evaluator.compute_lower_bound(comparison, time_range),
        evaluator.compute_upper_bound(comparison, time_range),
    )
    cells, (_, lower, upper) = align_functions(rows, *bounds)
    return cells.with_values(np.where(lower == upper, zero_ties(lower), np.nan))


def _has_limit_pieces(times: Floats) -> bool:
    lengths = np.diff(times)
    return bool(((lengths[1:] > 0) & (lengths[1:] < MAX_LIMIT_SHARE * lengths[:-1])).any())
