"""The reference evaluator for aggregates, transcribed from their definitions.

All times and bounds must be multiples of `RESOLUTION`, which is the width of a cell. An aggregate is computed at exact
times. Where the truth of a comparison changes inside a cell, it is unknown there, and `has_crossing` is set.
"""

import math
from bisect import bisect_left, bisect_right
from fractions import Fraction
from functools import cache

from stlkit.language import ast
from stlkit.language.aggregates import has_aggregates, is_event
from tests.naive import AFTER, COMPARISONS, INF, UNKNOWN, NaiveEvaluator, count_nested_edges, to_bounds, to_fraction

RESOLUTION = Fraction(1, 2)
NAN = math.nan, math.nan
SHARES = Fraction(1, 10**5), *(Fraction(k, 4) for k in range(1, 4)), 1 - Fraction(1, 10**5)


def to_exact(value):
    return value if isinstance(value, Fraction) or not math.isfinite(value) else Fraction(value)


class NaiveAggregateEvaluator(NaiveEvaluator):
    """A value is a pair of bounds, which are NaN if it has none."""

    def __init__(self, formula, signals, time=None, unknowns=False, atoms="truth"):
        super().__init__(ast.Truth(True), signals, time, None, unknowns, atoms)
        self.has_crossing, self.get_time, self.get_operand_bounds = (
            False,
            cache(self.get_time),
            cache(self.get_operand_bounds),
        )
        if time is not None:
            self.denominator = RESOLUTION.denominator
            self.time = [self.scale_time(t) for t in time]
            self.end, ranks = self.time[-1], [0, *range(AFTER, AFTER + 2 + count_nested_edges(formula))]
            self.cells = [(t, rank) for t in range(self.time[0], self.end) for rank in ranks] + [(self.end, 0)]
            self.row_cells, self.size = [bisect_left(self.cells, (t, 0)) for t in self.time], len(self.cells)

    def compute_bounds(self, formula, now):
        if not (isinstance(formula, ast.Compare) and has_aggregates(formula)):
            return super().compute_bounds(formula, now)
        shares = SHARES if self.cells[now][1] else [0]
        results = {self.compare_sides(formula, now, self.get_time(now) + share * RESOLUTION) for share in shares}
        self.has_crossing |= len(results) > 1
        return results.pop() if len(results) == 1 else UNKNOWN

    def compare_sides(self, formula, now, time):
        low, high = self.evaluate_value(ast.Arithmetic("-", formula.left, formula.right), now, time)
        if low != low or high != high:
            return UNKNOWN
        if self.atoms == "margin":
            return (float({"<": -low, ">": low, "=": -abs(low), "!": abs(low)}[formula.comparison[0]]),) * 2
        truths = {COMPARISONS[formula.comparison](value, 0) for value in (low, high, min(max(0, low), high))}
        return to_bounds(truths.pop()) if len(truths) == 1 else UNKNOWN

    def evaluate_value(self, expr, now, time):
        match expr:
            case _ if not has_aggregates(expr):
                return (to_exact(self.evaluate_expression(expr, now)),) * 2
            case ast.Aggregate():
                return self.evaluate_aggregate(expr, now, time)
            case ast.ValueAt(operand, condition):
                cell = next((cell for cell in range(now, -1, -1) if self.get_bounds(condition, cell)[1] > 0), None)
                if self.unknowns and (cell is None or self.get_bounds(condition, cell)[0] < 0):
                    return NAN
                bounds = self.get_operand_bounds(operand, cell or 0)
                return NAN if bounds == UNKNOWN else bounds
            case ast.TimeSince(condition):
                return tuple(self.measure_time_since(condition, side, now, time) for side in (1, 0))
            case ast.Call("abs", (operand,)):
                low, high = self.evaluate_value(operand, now, time)
                return NAN if low != low or high != high else (max(low, -high, 0), max(high, -low))
            case ast.Arithmetic(operation, left, right):
                (a, b), (c, d) = (self.evaluate_value(side, now, time) for side in (left, right))
                return {"+": (a + c, b + d), "-": (a - d, b - c), "*": (a * c,) * 2 if (a, c) == (b, d) else NAN}[
                    operation
                ]

    def measure_time_since(self, condition, side, now, time):
        for cell in range(now, -1, -1):
            if self.get_bounds(condition, cell)[side] > 0:
                return 0 if cell == now else time - self.get_time(cell + (not self.is_untimed))
        return INF if self.unknowns and not side else time - self.get_time(0)

    def get_operand_bounds(self, operand, cell):
        if isinstance(operand, ast.Formula):
            return tuple(int(bound > 0) for bound in self.get_bounds(operand, cell))
        low, high = self.evaluate_value(operand, cell, self.get_time(cell) + RESOLUTION / 2 * bool(self.cells[cell][1]))
        return (low, high) if low == high else UNKNOWN

    def list_window(self, window, now, time):
        """Return each cell of the window with its weight, the weights outside the log, and the nearest cell."""
        lower, upper = (to_fraction(bound.value) for bound in ast.get_durations(window))
        if self.is_untimed or "steps" in (window.lower.unit, window.upper.unit):
            row, count = self.get_row(now), len(self.time)
            first, last = row + lower + window.lower_open, row + upper - window.upper_open
            weights = {cell: 1 for index, cell in enumerate(self.row_cells) if first <= index <= last}
            outside = min(last + 1, 0) - first, last + 1 - max(first, count)
        else:
            first, last, rank, weights = time + lower, time + upper, self.cells[now][1], {}
            edges = [self.cells[now][0] + self.scale_time(bound) for bound in (lower, upper)]
            first_cell = bisect_left(self.cells, (edges[0], rank or AFTER * window.lower_open))
            stop_cell = bisect_right(self.cells, (edges[1], rank or -window.upper_open))
            for cell in range(first_cell, self.size):
                overlap = max(min(self.get_time(cell + 1), last) - max(self.get_time(cell), first), 0)
                if overlap or cell < stop_cell:
                    weights[cell] = overlap
                elif self.get_time(cell) >= last:
                    break
            start, end = self.get_time(0), self.get_time(self.size)
            outside = min(last, start) - first, last - max(first, end)
        outside = [
            max(weight, 0) if math.isfinite(bound) else 0 for weight, bound in zip(outside, (lower, upper), strict=True)
        ]
        return weights, sum(outside) * self.unknowns, 0 if last <= self.get_time(0) else self.size - 1

    def count_events(self, aggregate, weights, outside):
        is_discrete = self.is_untimed or "steps" in (aggregate.window.lower.unit, aggregate.window.upper.unit)
        path, low, high = (
            self.row_cells if is_discrete else range(self.size),
            0,
            outside * (1 if is_discrete else INF) if outside else 0,
        )
        initial = (0, int(self.unknowns and -INF < aggregate.window.lower.value < 0))
        for index, cell in enumerate(path):
            if cell in weights:
                current = self.get_operand_bounds(aggregate.operand, cell)
                previous = self.get_operand_bounds(aggregate.operand, path[index - 1]) if index else initial
                previous = (0, 0) if is_event(aggregate.operand) else previous
                low, high = low + (current[0] > previous[1]), high + (current[1] > previous[0])
                if current[0] < current[1] and not is_discrete and self.cells[cell][1]:
                    high = INF
        return low, high

    def evaluate_aggregate(self, aggregate, now, time):
        function, (weights, outside, nearest) = aggregate.function, self.list_window(aggregate.window, now, time)
        if function == "count":
            return self.count_events(aggregate, weights, outside)
        if function in ("min", "max"):
            values = [self.get_operand_bounds(aggregate.operand, cell) for cell in weights or [nearest] * (not outside)]
            return tuple(map({"min": min, "max": max}[function], zip(*values, *[UNKNOWN] * bool(outside), strict=True)))
        terms = [
            (self.get_operand_bounds(aggregate.operand, cell), weight) for cell, weight in weights.items() if weight
        ]
        terms += [((0, 1) if function in ("duration", "fraction") else UNKNOWN, outside)] * bool(outside)
        if not terms and function not in ("integral", "duration"):
            terms = [(self.get_operand_bounds(aggregate.operand, nearest), 1)]
        if any(bounds == UNKNOWN for bounds, _ in terms):
            return NAN
        total = sum(weight for _, weight in terms)
        sums = tuple(sum(bounds[side] * weight for bounds, weight in terms) for side in (0, 1))
        if function in ("integral", "duration"):
            return sums
        if function in ("mean", "fraction"):
            return Fraction(sums[0]) / total, Fraction(sums[1]) / total
        center = Fraction(sums[0]) / total if function == "std" else 0
        return (Fraction(math.sqrt(sum((bounds[0] - center) ** 2 * weight for bounds, weight in terms) / total)),) * 2
