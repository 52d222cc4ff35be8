"""The reference evaluator: the continuous-time semantics transcribed from their definitions, without optimization.

Times are exact fractions, so no comparison of times rounds. Time is cut into cells on which every subformula is
constant: at each row time shifted by any sum of the formula's bounds, there is a cell for each row (or for the bare
point), cells for the instants just after it, and one for the rest of the open interval. Each formula value is a
(lower, upper) pair of bounds.
"""

import math
import operator
from bisect import bisect_left, bisect_right
from fractions import Fraction
from functools import partial

from stlkit.language import ast

INF = math.inf
UNKNOWN = -INF, INF
AFTER = 1000  # The rank of the first cell after a point. Rows that share a time have the ranks 0, 1, ...
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
FUNCTIONS = {"abs": abs, "min": min, "max": max}
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
ONE_STEP = ast.Interval(ast.Number(1, "steps"), ast.Number(1, "steps"))


def to_fraction(number):
    return number if isinstance(number, Fraction) or math.isinf(number) else Fraction(str(number))


def is_in_steps(node):
    return any(bound.unit == "steps" for bound in ast.get_durations(node))


def list_shifts(node):
    """Return the amounts by which the changes of `node` can follow a row."""
    shifts = {Fraction(0)}.union(*map(list_shifts, ast.get_children(node)))
    if isinstance(node, ast.Windowed | ast.Spanning | ast.Delay) and not is_in_steps(
        timed := getattr(node, "interval", node)
    ):
        sign = 1 if isinstance(node, ast.Historically | ast.Once | ast.Since | ast.Delay) else -1
        bounds = [to_fraction(bound.value) for bound in ast.get_durations(timed) if bound.value < INF]
        shifts |= {shift + sign * bound for shift in shifts for bound in bounds}
    return shifts


def count_nested_edges(node):
    return isinstance(node, ast.Rise | ast.Fall) + max(map(count_nested_edges, ast.get_children(node)), default=0)


class NaiveEvaluator:
    """Evaluates the subformulas of `formula` at cell indices; `row_cells` has that of each row.

    `atoms` is "margin" for robustness, or "truth" for Kleene's logic over -inf and inf. With `unknowns`, values outside
    the log are unknown; without, windows are clipped to the log. `sample_masks` defaults to a sample in every row.
    """

    def __init__(self, formula, signals, time=None, end=None, unknowns=False, atoms="margin", sample_masks=None):
        self.signals, self.unknowns, self.atoms, self.sample_masks = signals, unknowns, atoms, sample_masks or {}
        self.is_untimed, self.cache = time is None, {}
        time = [to_fraction(t) for t in (range(len(next(iter(signals.values())))) if time is None else time)]
        end, shifts = time[-1] if end is None else to_fraction(end), list_shifts(formula)
        # Multiples of a common denominator are exact, and compare much faster than fractions.
        self.denominator = math.lcm(*(number.denominator for number in (*time, end, *shifts)))
        self.time, self.end = [self.scale_time(t) for t in time], self.scale_time(end)
        rows = [(t, row - self.time.index(t)) for row, t in enumerate(self.time)]
        self.cells = rows
        if not self.is_untimed:
            points = {t + self.scale_time(shift) for t in {*self.time, self.end} for shift in shifts}
            points |= {self.time[0] - self.scale_time(shift) for shift in shifts}  # The edges of an outermost window.
            ranks = [0, *range(AFTER, AFTER + 1 + count_nested_edges(formula))]
            cells = {(t, rank) for t in points for rank in ranks if (self.time[0], 0) <= (t, rank) < (self.end, AFTER)}
            self.cells = sorted(cells.union(rows))
        self.row_cells, self.size = [bisect_left(self.cells, row) for row in rows], len(self.cells)

    def scale_time(self, number):
        return number if math.isinf(number) else int(to_fraction(number) * self.denominator)

    def get_time(self, cell):
        return Fraction(self.cells[cell][0] if cell < self.size else self.end, self.denominator)

    def get_row(self, cell):
        return bisect_right(self.row_cells, cell) - 1

    def counts_steps(self, interval):
        is_integral = all(bound.value % 1 == 0 or bound.value == INF for bound in ast.get_durations(interval))
        is_unbounded_from_now = interval == ast.Interval(
            ast.Number(0, interval.lower.unit), ast.Number(INF, interval.upper.unit)
        )
        return (is_in_steps(interval) and not is_unbounded_from_now) or (self.is_untimed and is_integral)

    def get_window(self, interval, now, past):
        """Return the window's cells, and whether it extends outside the log."""
        if self.counts_steps(interval):
            lower, upper = interval.lower.value + interval.lower_open, interval.upper.value - interval.upper_open
            row, count = self.get_row(now), len(self.time)
            overruns = upper != INF and upper > (row if past else count - 1 - row)
            return [
                self.row_cells[j] for j in range(count) if lower <= (row - j if past else j - row) <= upper
            ], overruns
        time, rank = self.cells[now]
        lower, upper = self.scale_time(interval.lower.value), self.scale_time(interval.upper.value)
        start, stop = (time - upper, time - lower) if past else (time + lower, time + upper)
        start_open, stop_open = (
            (interval.upper_open, interval.lower_open) if past else (interval.lower_open, interval.upper_open)
        )
        first = start, rank if rank >= AFTER else AFTER if start_open else 0
        last = stop, rank if rank >= AFTER else -1 if stop_open else AFTER - 1
        if lower == 0 and not interval.lower_open:  # A window never crosses the current row.
            first, last = (first, self.cells[now]) if past else (self.cells[now], last)
        if self.is_untimed and interval.upper_open and interval.upper.value % 1 == 0:  # It excludes that step.
            first, last = ((start + self.denominator, 0), last) if past else (first, (stop - self.denominator, 0))
            start_open &= not past
        overruns = upper != INF and (first < self.cells[0] if past else last >= (self.end, AFTER))
        if first >= (self.end, AFTER):
            return [], overruns
        first_cell = bisect_right(self.cells, first) - (0 if self.is_untimed and start_open else 1)
        return list(range(max(first_cell, 0), bisect_right(self.cells, last))), overruns

    def is_sampled(self, name, row):
        return name not in self.sample_masks or self.sample_masks[name][row]

    def evaluate_expression(self, expr, now):
        row = self.get_row(now)
        match expr:
            case ast.Number(value):
                return value
            case ast.Name(name):
                return float(self.signals[name][row])
            case ast.Negate(operand):
                return -self.evaluate_expression(operand, now)
            case ast.Arithmetic(operation, left, right):
                return ARITHMETIC[operation](self.evaluate_expression(left, now), self.evaluate_expression(right, now))
            case ast.Call(function, arguments):
                values = [self.evaluate_expression(argument, now) for argument in arguments]
                return math.nan if any(map(math.isnan, values)) else FUNCTIONS[function](*values)
            case ast.Rate(operand):
                names = ast.get_names(operand)
                rows = [
                    j
                    for j in range(row + 1)
                    if not j or any(self.is_sampled(name, j) or math.isnan(self.signals[name][j]) for name in names)
                ]
                if not (earlier := [j for j in rows if self.time[j] < self.time[rows[-1]]]):
                    return math.nan if self.unknowns else 0.0
                last, previous = self.row_cells[rows[-1]], self.row_cells[earlier[-1]]
                change = self.evaluate_expression(operand, last) - self.evaluate_expression(operand, previous)
                return change / (float(self.get_time(last)) - float(self.get_time(previous)))
            case ast.Delay(operand, by):
                if not (earlier := self.get_window(ast.Interval(by, by), now, True)[0]):
                    return math.nan if self.unknowns else self.evaluate_expression(operand, 0)
                return self.evaluate_expression(operand, earlier[-1])

    def get_bounds(self, formula, now):
        if (key := (id(formula), now)) not in self.cache:
            self.cache[key] = self.compute_bounds(formula, now), formula  # Holding the formula keeps its id unique.
        return self.cache[key][0]

    def get_outside_bounds(self, past):
        """Return the value of what lies outside the log, for a maximum."""
        return UNKNOWN if self.unknowns else (-INF, -INF)

    def compute_until(self, get_left, get_right, interval, now, past):
        """The right side holds at a cell of the window, and the left one at all cells from now up to it."""
        window, overruns = self.get_window(interval, now, past)
        path = self.row_cells if self.counts_steps(interval) else range(self.size)
        index, candidates, held, window = bisect_right(path, now) - 1, [], (INF, INF), set(window)
        for cell in path[index::-1] if past else path[index:]:
            if cell in window:
                window.remove(cell)
                candidates.append(conjoin_bounds([held, get_right(cell)]))
                # A window that starts inside a cell needs the left side on the part of it before that start.
                if len(candidates) == 1 and self.starts_inside_cell(interval, now, past, cell):
                    candidates[0] = conjoin_bounds([candidates[0], get_left(cell)])
            if not window and not overruns:
                break
            held = conjoin_bounds([held, get_left(cell)])
        return disjoin_bounds(
            [*candidates, conjoin_bounds([held, self.get_outside_bounds(past)])] if overruns else candidates
        )

    def starts_inside_cell(self, interval, now, past, cell):
        if self.is_untimed or self.counts_steps(interval) or (interval.lower.value == 0 and not interval.lower_open):
            return False
        (time, rank), offset = self.cells[now], self.scale_time(interval.lower.value)
        if rank >= AFTER:  # Such a cell stands for an open interval.
            return True
        if not past:
            return self.cells[cell] < (time + offset, AFTER if interval.lower_open else 0)
        return cell + 1 == self.size or self.cells[cell + 1] > (time - offset, 0 if interval.lower_open else AFTER)

    def compute_bounds(self, formula, now):
        def get(subformula, cell=now):
            return self.get_bounds(subformula, cell)

        def get_negation(subformula, cell=now):
            return negate_bounds(self.get_bounds(subformula, cell))

        def compute_maximum(get_operand, interval, past):
            window, overruns = self.get_window(interval, now, past)
            return disjoin_bounds([*map(get_operand, window), *[self.get_outside_bounds(past)] * overruns])

        past = isinstance(formula, ast.Historically | ast.Once | ast.Since | ast.Prev)
        match formula:
            case ast.Truth(value):
                return to_bounds(value)
            case ast.Flag(name):
                value = self.signals[name][self.get_row(now)]
                return UNKNOWN if math.isnan(value) else to_bounds(value)
            case ast.Updated(ast.Name(name)):
                rows = [j for j in range(self.get_row(now) + 1) if self.is_sampled(name, j)]
                if rows and math.isnan(self.signals[name][rows[-1]]):
                    return UNKNOWN
                return to_bounds(rows and self.row_cells[rows[-1]] == now)
            case ast.Compare(comparison, left, right, scale):
                left, right = self.evaluate_expression(left, now), self.evaluate_expression(right, now)
                if math.isnan(difference := left - right):
                    return UNKNOWN
                if self.atoms == "truth":
                    return to_bounds(COMPARISONS[comparison](left, right))
                margins = {"<": -difference, ">": difference, "=": -abs(difference), "!": abs(difference)}
                return (margins[comparison[0]] / scale,) * 2
            case ast.Not(operand):
                return get_negation(operand)
            case ast.And(operands):
                return conjoin_bounds([get(operand) for operand in operands])
            case ast.Or(operands):
                return disjoin_bounds([get(operand) for operand in operands])
            case ast.Implies(left, right):
                return disjoin_bounds([get_negation(left), get(right)])
            case ast.Iff(left, right):
                forward, backward = [get_negation(left), get(right)], [get_negation(right), get(left)]
                return conjoin_bounds([disjoin_bounds(forward), disjoin_bounds(backward)])
            case ast.Eventually(operand, interval) | ast.Once(operand, interval):
                return compute_maximum(partial(get, operand), interval, past)
            case ast.Always(operand, interval) | ast.Historically(operand, interval):
                return negate_bounds(compute_maximum(partial(get_negation, operand), interval, past))
            case ast.Until(left, right, interval) | ast.Since(left, right, interval):
                return self.compute_until(partial(get, left), partial(get, right), interval, now, past)
            case ast.Unless(left, right, interval):
                from_now = ast.Interval(ast.Number(0, interval.upper.unit), interval.upper, False, interval.upper_open)
                always = negate_bounds(compute_maximum(partial(get_negation, left), from_now, False))
                return disjoin_bounds(
                    [self.compute_until(partial(get, left), partial(get, right), interval, now, False), always]
                )
            case ast.Release(left, right, interval):
                return negate_bounds(
                    self.compute_until(partial(get_negation, left), partial(get_negation, right), interval, now, False)
                )
            case ast.Next(operand) | ast.Prev(operand):
                return compute_maximum(partial(get, operand), ONE_STEP, past)
            case ast.Rise(operand) | ast.Fall(operand):
                get_level = partial(get if isinstance(formula, ast.Rise) else get_negation, operand)
                before = get_level(now - 1) if now else self.get_outside_bounds(True)
                return conjoin_bounds([get_level(now), negate_bounds(before)])
            case ast.Initially(operand):
                return get(operand)

    def get_trace_bounds(self, formula):
        lower, upper = zip(*(self.get_bounds(formula, now) for now in self.row_cells), strict=True)
        return list(lower), list(upper)


def to_bounds(truth):
    return (INF, INF) if truth else (-INF, -INF)


def negate_bounds(bounds):
    return -bounds[1], -bounds[0]


def conjoin_bounds(pairs):
    return tuple(min((bounds[side] for bounds in pairs), default=INF) for side in (0, 1))


def disjoin_bounds(pairs):
    return negate_bounds(conjoin_bounds([negate_bounds(bounds) for bounds in pairs]))


def compute_robustness(formula, signals, time=None):
    return NaiveEvaluator(formula, signals, time).get_trace_bounds(formula)[0]
