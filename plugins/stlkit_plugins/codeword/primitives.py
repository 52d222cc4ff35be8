"""Primitives: aggregates of an expression over a window. Each becomes a formula by comparison with a threshold."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats, ast
from stlkit_plugins.codeword.aggregate_kernels import COUNT, FRACTION, MAX, MEAN, MIN, STD, TO_END, compute_aggregates
from stlkit_plugins.codeword.grid import GridSamples, TimeGrid

# The window is the points `lower` to `upper`, inclusive, after a trace's first point or before its last.
# `fraction` and `count` compare the expression with `level`.
PRIMITIVE_DTYPE = np.dtype(
    [("function", "i1"), ("from_end", "?"), ("lower", "i4"), ("upper", "i4"), ("level", "f8")], align=True
)
AGGREGATE_NAMES = {MEAN: "mean", STD: "std", FRACTION: "fraction", COUNT: "count"}
# The future and the past operator, by whether it is universal.
OPERATORS = {True: (ast.Always, ast.Historically), False: (ast.Eventually, ast.Once)}

type Primitives = NDArray[np.void]
type Primitive = tuple[int, bool, int, int, float]


class Term(NamedTuple):
    signal: str
    lag: int
    coefficient: float


class Channel(NamedTuple):
    """The sum of `terms`; see `compute_aggregates`. With `is_rate`, a difference at lag 1 that is written `rate`."""

    terms: tuple[Term, ...]
    is_magnitude: bool = False
    inner_width: int = 0
    is_rate: bool = False

    @property
    def first_valid_point(self) -> int:
        return max(term.lag for term in self.terms) + abs(self.inner_width)

    def compute_values(self, primitives: Primitives, samples: GridSamples) -> Floats:
        """Return the values (primitives, traces), with NaN where a window does not fit in a trace."""
        terms = np.array([(samples.names.index(name), lag, weight) for name, lag, weight in self.terms], float)
        values = compute_aggregates(
            samples.signals, samples.offsets, terms, self.is_magnitude, self.inner_width, primitives,
            samples.grid.is_continuous,
        )  # fmt: skip
        return values / samples.grid.step if self.is_rate else values


@lru_cache(1024)
def _make_expression(channel: Channel, grid: TimeGrid) -> ast.Expr:
    """Build the sum from left to right, the order in which the kernel adds the terms."""
    total: ast.Expr | None = None
    for name, lag, coefficient in channel.terms:
        term: ast.Expr = ast.Delay(ast.Name(name), grid.to_duration(lag)) if lag else ast.Name(name)
        term = term if abs(coefficient) == 1 else ast.Arithmetic("*", ast.Number(abs(coefficient)), term)
        total = ast.Arithmetic("+" if coefficient > 0 else "-", total, term) if total else term
    assert total is not None
    total = ast.Rate(ast.Name(channel.terms[0].signal)) if channel.is_rate else total
    return ast.Call("abs", (total,)) if channel.is_magnitude else total


def make_formula(
    channel: Channel, primitive: Primitive, grid: TimeGrid, comparison: ast.Comparison, threshold: float, scale: float
) -> ast.Formula:
    """Build the formula that compares `primitive` with `threshold`, and divides the margin by `scale`."""
    function, from_end, lower, upper, level = primitive
    last, expression = math.inf if upper == TO_END else upper, _make_expression(channel, grid)
    formula: ast.Formula
    if function in (MIN, MAX):
        is_universal = (function == MIN) == (comparison[0] == ">")
        formula, width = ast.Compare(comparison, expression, ast.Number(threshold), scale), abs(channel.inner_width)
        if width:
            # Only a past operator can reach the end of a trace without overrunning it.
            is_past = from_end or upper == TO_END
            formula = OPERATORS[not is_universal][is_past](formula, _make_interval(0, width, grid))
            lower, last = (lower, last) if is_past else (lower - width, last - width)
        formula = OPERATORS[is_universal][from_end](formula, _make_interval(lower, last, grid))
    else:
        operand = expression if function in (MEAN, STD) else ast.Compare(">", expression, ast.Number(level))
        start, end = (-last, -lower) if from_end else (lower, last)
        window = ast.Offsets(grid.to_duration(start), grid.to_duration(end))
        aggregate = ast.Aggregate(AGGREGATE_NAMES[function], operand, window)
        formula = ast.Compare(comparison, aggregate, ast.Number(threshold), scale)
    return ast.Eventually(ast.Always(formula)) if from_end else formula


def _make_interval(lower: float, upper: float, grid: TimeGrid) -> ast.Interval:
    return ast.Interval(grid.to_duration(lower), grid.to_duration(upper) if upper < math.inf else ast.UNBOUNDED.upper)
