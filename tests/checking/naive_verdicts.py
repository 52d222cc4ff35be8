"""Alignment, expiry and the warm-up rule, implemented directly from their definitions on the naive evaluator.

A log is a mapping from names to lists of (time, value), with times as fractions.
"""

import copy
import math
from fractions import Fraction
from functools import partial
from itertools import groupby, pairwise

from stlkit.checking.requirements import CompiledRequirement
from stlkit.engine.ir import Certainly
from stlkit.language import ast
from tests.naive import INF, UNKNOWN, NaiveEvaluator, negate_bounds

# Bounds that resolve in favour of the formula under any number of negations.
IGNORED = INF, -INF
PAST_OPERATORS = ast.Historically | ast.Once | ast.Since


def insert_expiries(samples, end, hold):
    times = sorted({time for time, _ in samples})
    intervals = [later - earlier for earlier, later in pairwise(times)]
    reference = max(min(intervals[:2]), *sorted(intervals[:32], reverse=True)[2:3], 0)
    expiries, gap_indices = [], set()
    for index, (time, next_time) in enumerate(pairwise([*times, end])):
        if hold is None and index < min(8, len(intervals)) and next_time - time <= 100 * reference:
            continue
        recent = range(max(0, index - 32), index)
        counted = [earlier for earlier in recent if earlier not in gap_indices] or (recent if len(recent) == 32 else [])
        limit = (
            10 * sum(intervals[earlier] for earlier in counted) / Fraction(len(counted) or 1) if hold is None else hold
        )
        if next_time - time > limit:
            gap_indices.add(index)
            expiries.append((time + max(limit * (1 + Fraction(1, 10**7)), Fraction(1, 10**30)), math.nan))
    return sorted(samples + expiries, key=lambda sample: sample[0])


def align_naively(log, end, holds):
    """Return the times of the instants, and each signal's values and sample marks at them."""
    keyed = {}
    for name, samples in log.items():
        by_time = groupby(insert_expiries(samples, end, holds.get(name)), lambda sample: sample[0])
        keyed[name] = [((time, rank), value) for time, group in by_time for rank, (_, value) in enumerate(group)]
    instants = sorted({(0, 0)} | {key for samples in keyed.values() for key, _ in samples})
    values = {
        name: [([math.nan] + [value for key, value in samples if key <= now])[-1] for now in instants]
        for name, samples in keyed.items()
    }
    sample_times = {name: {time for time, _ in samples} for name, samples in log.items()}
    keys = {name: {key for key, _ in samples if key[0] in sample_times[name]} for name, samples in keyed.items()}
    return [time for time, _ in instants], values, {name: [now in keys[name] for now in instants] for name in log}


class BoundaryEvaluator(NaiveEvaluator):
    """Resolves the unknowns of the `ignored_boundaries` of the log in favour of the formula."""

    def __init__(self, formula, time, values, masks, end, atoms="truth", ignored_boundaries=()):
        super().__init__(formula, values, time, end, True, atoms, masks)
        self.ignored_boundaries, self.start_unknowns, self.skipping = ignored_boundaries, None, None
        if "start" in ignored_boundaries:
            start_unknowns = {
                name: [value if all(map(math.isnan, column[: row + 1])) else 0.0 for row, value in enumerate(column)]
                for name, column in values.items()
            }
            self.start_unknowns = BoundaryEvaluator(formula, time, start_unknowns, masks, end)
            self.strict = BoundaryEvaluator(
                formula, time, values, masks, end, atoms, set(ignored_boundaries) - {"start"}
            )
            self.marked = copy.copy(self.strict)
            self.marked.cache, self.marked.skipping = {}, self

    def get_outside_bounds(self, past):
        return IGNORED if ("start" if past else "end") in self.ignored_boundaries else UNKNOWN

    def compute_bounds(self, formula, now):
        if isinstance(formula, Certainly):
            return (self.marked.get_bounds(formula.operand, now)[0],) * 2
        if self.skipping and isinstance(formula, PAST_OPERATORS) and formula.interval.upper.value == INF:
            strict, skipping = super().compute_bounds(formula, now), self.skipping.get_bounds(formula, now)
            return (skipping[0], strict[1]) if isinstance(formula, ast.Historically) else (strict[0], skipping[1])
        if self.start_unknowns and isinstance(formula, ast.Compare | ast.Flag | ast.Updated):
            return (
                IGNORED
                if self.start_unknowns.get_bounds(formula, now) == UNKNOWN
                else super().compute_bounds(formula, now)
            )
        if self.start_unknowns and isinstance(formula, PAST_OPERATORS) and formula.interval.upper.value == INF:
            return self.compute_unbounded_past(formula, now)
        return super().compute_bounds(formula, now)

    def compute_unbounded_past(self, formula, now):
        """An unknown at the start is ignored only where it cannot decide later instants."""
        if isinstance(formula, ast.Historically):
            return negate_bounds(self.compute_unbounded_past(ast.Once(ast.Not(formula.operand), formula.interval), now))
        left = formula.left if isinstance(formula, ast.Since) else ast.Truth(True)
        right = formula.right if isinstance(formula, ast.Since) else formula.operand

        def compute_bound(side, left_evaluator, right_evaluator):
            get_left, get_right = partial(left_evaluator.get_bounds, left), partial(right_evaluator.get_bounds, right)
            return self.compute_until(get_left, get_right, formula.interval, now, True)[side]

        interval = formula.interval
        present = self.get_bounds(right, now)[0] if interval.lower.value == 0 and not interval.lower_open else -INF
        return max(present, compute_bound(0, self, self.strict)), compute_bound(1, self.strict, self)


def starts_in_warmup(samples, end):
    times = sorted({time for time, _ in samples})[:33]
    start = next((time for time, value in samples if not math.isnan(value)), INF)
    interval = (times[-1] - times[0]) / (len(times) - 1)
    return start <= max(min(2 * interval, end / 2), min(10 * interval, end / 10), end / 100)


def check_naively(formula, log, end, holds, allow_pending=False):
    """Return the verdict, the robustness (for a pass, only if nothing is pending) and the episodes."""
    if names := ast.get_names(formula):
        log = {name: log[name] for name in names}
    else:  # The instants are the rows of all signals.
        holds = dict.fromkeys(log, INF)
    guard = CompiledRequirement.from_formula("", formula).warmup_guard
    make_evaluator = partial(
        BoundaryEvaluator, ast.And((formula, guard or formula)), *align_naively(log, end, holds), end
    )
    truth, margin = make_evaluator(), make_evaluator("margin")
    pending, is_always = ("end",) if allow_pending else (), isinstance(formula, ast.Always)
    inside = truth.get_window(formula.interval, 0, False)[0] if is_always else []
    if truth.get_bounds(formula, 0)[1] < 0:
        path, episodes = (
            [
                *(truth.row_cells if is_always and truth.counts_steps(formula.interval) else range(truth.size)),
                truth.size,
            ],
            [],
        )
        for is_violated, run in groupby(inside, lambda now: truth.get_bounds(formula.operand, now)[1] < 0):
            if is_violated:
                cells = list(run)
                stop = truth.get_time(path[path.index(cells[-1]) + 1])
                worst = min(margin.get_bounds(formula.operand, now)[1] for now in cells)
                episodes.append((float(truth.get_time(cells[0])), float(stop), worst))
        return "fail", margin.get_bounds(formula, 0)[1], episodes
    if truth.get_bounds(formula, 0)[0] > 0:
        return "pass", margin.get_bounds(formula, 0)[0], []
    pending_truth = make_evaluator(ignored_boundaries=pending)
    if pending_truth.get_bounds(formula, 0)[0] > 0:
        return "pass", None, []
    if inside and all(starts_in_warmup(samples, end) for samples in map(log.get, names)):
        checked = [now for now in inside if pending_truth.get_bounds(formula.operand, now)[0] > 0]
        skipping = make_evaluator(ignored_boundaries=("start", *pending))
        if checked and all(skipping.get_bounds(part, 0)[0] > 0 for part in filter(None, (formula, guard))):
            return "pass", None if pending else min(margin.get_bounds(formula.operand, now)[0] for now in checked), []
    return "inconclusive", None, []
