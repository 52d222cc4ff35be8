"""Figures of each class's traces, overlaid with the windows and thresholds of its formulas."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import (
    Figure,
    Floats,
    Line,
    Plot,
    Threshold,
    Tone,
    Traces,
    ast,
    evaluate_constant,
    get_labels,
    resolve_duration,
    trace_robustness,
)

_MAX_TRACES, _MAX_PREDICATES = 15, 6
_X_LABELS = {"s": "time [s]", "ticks": "time", "steps": "step"}


def make_class_figures(
    formulas: Sequence[ast.Formula], code: Mapping[str, Sequence[int]], traces: Traces
) -> list[Figure]:
    labels, figures = get_labels(traces), []
    for name, codeword in code.items():
        if not (labels == name).any():
            continue
        members, others = _sample_traces(traces, labels == name), _sample_traces(traces, labels != name)
        required = [formula for formula, sign in zip(formulas, codeword, strict=True) if sign > 0]
        predicates = [
            item
            for formula in (required or formulas)[: _MAX_PREDICATES + 1]
            for item in _iter_thresholds(formula, members)
        ]
        by_expression: dict[ast.Expr, list[Threshold]] = {}
        for expr, threshold in predicates[:_MAX_PREDICATES]:
            by_expression.setdefault(expr, []).append(threshold)
        plots = [
            Plot(str(expr), _make_lines(expr, others, "others", "faint") + _make_lines(expr, members, name), thresholds)
            for expr, thresholds in by_expression.items()
        ]
        title = f"Class {name}" if required else f"Class {name}, for which every formula should fail"
        if len(predicates) > _MAX_PREDICATES:
            title += f" (the first {_MAX_PREDICATES} predicates)"
        figures.append(Figure(title, _X_LABELS[traces.clock.unit], plots))
    return [figure for figure in figures if figure.plots]


def _sample_traces(traces: Traces, mask: NDArray[np.bool_]) -> Traces:
    indices = np.flatnonzero(mask)
    return traces.take(indices[:: max(1, math.ceil(len(indices) / _MAX_TRACES))])


def _evaluate_expression(expr: ast.Expr, traces: Traces) -> Floats:
    return trace_robustness(ast.Compare(">", expr, ast.Number(0)), traces)


def _make_lines(expr: ast.Expr, traces: Traces, label: str, tone: Tone = "plain") -> list[Line]:
    if not len(traces):
        return []
    values, starts = _evaluate_expression(expr, traces), traces.offsets[1:-1]
    curves = zip(np.split(traces.axis(), starts), np.split(values, starts), strict=True)
    return [Line(label, x, y, tone) for x, y in curves]


def _iter_thresholds(
    node: ast.Node, traces: Traces, start: float = 0, stop: float = 0, prefix: str = ""
) -> Iterator[tuple[ast.Expr, Threshold]]:
    """Yield each predicate's threshold, with the time span in which a trace of median length reads it."""
    end = float(np.median(traces.durations))
    match node:
        case ast.Compare(_, ast.Aggregate(function, operand, window), ast.Number(level)):
            span = max(start + _to_time(window.lower, traces), 0), min(stop + _to_time(window.upper, traces), end)
            label = f"{prefix}{function}({operand}) {node.comparison} {node.right}"
            if isinstance(operand, ast.Compare) and isinstance(operand.right, ast.Number):
                yield operand.left, Threshold(label, operand.right.value, span)
            elif isinstance(operand, ast.Expr):
                # A spread is no value of its operand, so it is drawn above the operand's mean.
                offset = _evaluate_expression(operand, traces).mean() if function == "std" else 0
                yield operand, Threshold(label, level + float(offset), span)
        case ast.Compare(_, expr, ast.Number(level)):
            yield expr, Threshold(prefix + str(replace(node, scale=1.0)), level, (max(start, 0), min(stop, end)))
        case ast.Eventually(ast.Always(operand, ast.UNBOUNDED), ast.UNBOUNDED):
            yield from _iter_thresholds(operand, traces, end, end, "at the end, ")
        case ast.Windowed(operand, window):
            lower, upper = _to_time(window.lower, traces), _to_time(window.upper, traces)
            if isinstance(node, ast.Historically | ast.Once):
                lower, upper = -upper, -lower
            prefix += f"{type(node).__name__.lower()} "
            yield from _iter_thresholds(operand, traces, start + lower, stop + upper, prefix)
        case _:
            for child in ast.get_children(node):
                yield from _iter_thresholds(child, traces, start, stop, prefix)


def _to_time(bound: ast.Expr, traces: Traces) -> float:
    number = evaluate_constant(bound)
    amount, in_steps = resolve_duration(replace(number, value=abs(number.value)), traces.clock)
    mean_period = float(traces.durations.sum()) / max(1, int((traces.lengths - 1).sum()))
    return math.copysign(amount * mean_period if in_steps else amount, number.value)
