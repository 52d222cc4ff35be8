"""The table of windowed aggregates, and the analysis of expressions that contain aggregates."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from stlkit.language import ast


@dataclass(frozen=True, slots=True)
class AggregateFunction:
    """The properties of one `ast.Aggregate.function`."""

    takes_formula: bool = False
    is_increasing: bool = True  # Raising the operand never lowers the result.
    is_bounded_by_part: bool = False  # A part of the window bounds the result, so unknowns only widen it.
    is_weighted: bool = True  # It weights by time, so it varies between the breakpoints of its operand.
    window_polarity: Literal[1, -1] | None = None  # Whether a larger window raises (1) or lowers (-1) the result.
    is_nonnegative: bool = False


AGGREGATES = {
    "mean": AggregateFunction(),
    "rms": AggregateFunction(is_increasing=False, is_nonnegative=True),
    "std": AggregateFunction(is_increasing=False, is_nonnegative=True),
    "integral": AggregateFunction(),
    "min": AggregateFunction(is_bounded_by_part=True, is_weighted=False, window_polarity=-1),
    "max": AggregateFunction(is_bounded_by_part=True, is_weighted=False, window_polarity=1),
    "duration": AggregateFunction(True, is_bounded_by_part=True, window_polarity=1, is_nonnegative=True),
    "fraction": AggregateFunction(True, is_bounded_by_part=True, is_nonnegative=True),
    "count": AggregateFunction(True, False, True, is_weighted=False, window_polarity=1, is_nonnegative=True),
}


def find_aggregates(node: ast.Node) -> Iterator[ast.Summary]:
    """Yield the outermost aggregates at or under `node`."""
    if isinstance(node, ast.Summary):
        yield node
    else:
        for child in ast.get_children(node):
            yield from find_aggregates(child)


def has_aggregates(node: ast.Node) -> bool:
    return any(isinstance(part, ast.Summary) for part in ast.walk(node))


def is_unbounded_aggregate(node: ast.Node) -> bool:
    """Return whether `node` is an aggregate whose window extends to an end of the log."""
    bounds = ast.get_durations(node.window) if isinstance(node, ast.Aggregate) else ()
    return any(isinstance(bound, ast.Number) and math.isinf(bound.value) for bound in bounds)


def is_event(formula: ast.Formula) -> bool:
    """Return whether `formula` holds only at isolated instants, each of which `count` counts."""
    match formula:
        case ast.And(operands):
            return any(map(is_event, operands))
        case ast.Or(operands):
            return all(map(is_event, operands))
    return isinstance(formula, ast.Updated | ast.Rise | ast.Fall)
