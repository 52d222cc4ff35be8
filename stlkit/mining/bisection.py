"""The work on each log: bisection along one axis for the tightest value with which the log passes."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import heappushpop
from typing import Any

import numpy as np

from stlkit.checking.evaluator import FormulaEvaluator
from stlkit.checking.explanation.builder import explain_violation
from stlkit.checking.log_sources import LogSource
from stlkit.checking.requirements import CompiledRequirement
from stlkit.checking.suite import Suite
from stlkit.checking.verdicts import compute_verdict, evaluate_requirement
from stlkit.engine import Instant
from stlkit.errors import DataError, SpecError
from stlkit.language import ast, substitute_names
from stlkit.mining.parameter_space import ParameterGroup, Point, replace_index
from stlkit.results.mining import Witness
from stlkit.results.verdicts import Outcome
from stlkit.signals import Log

_FALLBACK_SAMPLE_COUNT = 32
_VERDICTS_WORST_FIRST = ("fail", "inconclusive", "pass")


@dataclass(frozen=True)
class LineSearch:
    """A search along `axis` from `base_point`, where every log should pass. Without an axis, a check of that point."""

    group: ParameterGroup
    base_point: Point
    axis: int | None
    windows_fit: bool = False
    """Whether all windows are known to lie inside every log. A pass at a tighter point then implies one at the base."""


@dataclass(frozen=True)
class TightestIndex:
    """The tightest index with which a log passes. There is no witness if that is the end of the range."""

    index: int
    witness: Witness | None = None
    margin: float = 0.0
    """The robustness at `index - 1`, which breaks ties between logs."""


@dataclass(frozen=True)
class InfeasibleResult:
    """A log does not pass at the base point. It passes at `fallback_point`, if a window merely overran the log."""

    outcome: Outcome
    fallback_point: Point | None = None
    is_guard: bool = False
    """Whether `outcome` belongs to a window guard, and not to the requirement itself."""


type LineResult = TightestIndex | InfeasibleResult


@dataclass
class LineSearchWorker:
    """Runs `lines` on each log. Only the `top_count` loosest limits of a line are exact.

    A log that is tighter than `top_count` earlier ones gets index 0, so most logs cost two evaluations.
    """

    suite: Suite
    lines: Sequence[LineSearch]
    top_count: int
    _top_indices: dict[int, list[int]] = field(default_factory=dict)

    def __call__(self, source: LogSource) -> list[list[LineResult]]:
        """Return, for each log of `source`, one result for each line."""
        results = [self._search_log(log) for log in source.read_logs(set(self.suite.columns.values()))]
        if not results:
            raise DataError(f"{source.name} has no rows")
        return results

    def _search_log(self, log: Log) -> list[LineResult]:
        if missing := self.suite.find_missing_signals(log.signals):
            raise self.suite.make_unknown_signal_error(missing[0], log.signal_names, log.name)
        bisector, results = _LogBisector(self.suite, log), []
        for line_index, line in enumerate(self.lines):
            heap = self._top_indices.setdefault(line_index, [0] * self.top_count)
            results.append(result := bisector.search_line(line, min_index=heap[0]))
            if isinstance(result, TightestIndex):
                heappushpop(heap, result.index)
        return results


@lru_cache(maxsize=1024)
def _compile_requirements(group: ParameterGroup, values: tuple[ast.Number, ...]) -> list[CompiledRequirement]:
    """Substitute `values` into the requirements and guards. Cached, since all logs try the same values."""
    bindings = {axis.name: value for axis, value in zip(group.axes, values, strict=True)}
    items = (*group.requirements, *group.guards)
    return [CompiledRequirement.from_formula(item.name, substitute_names(item.formula, bindings)) for item in items]


class _LogBisector:
    def __init__(self, suite: Suite, log: Log) -> None:
        self.suite, self.aligner = suite, suite.make_aligner(log)
        self._evaluators: dict[str, FormulaEvaluator] = {}
        self._verdicts: dict[tuple[ParameterGroup, Point], str] = {}

    def search_line(self, line: LineSearch, min_index: int) -> LineResult:
        group, base, axis = line.group, line.base_point, line.axis

        def passes_at(index: int) -> bool:
            return self._get_verdict(group, replace_index(base, axis or 0, index)) == "pass"

        is_dominated = axis is not None and passes_at(max(min_index - 1, 0))
        if not (is_dominated and line.windows_fit) and self._get_verdict(group, base) != "pass":
            outcome, position = self._find_worst_outcome(group, base)
            is_guard = (position or 0) >= len(group.requirements)
            return InfeasibleResult(outcome, self._find_fallback_point(group, base), is_guard)
        if axis is None or is_dominated:
            return TightestIndex(0)
        index = min_index if passes_at(min_index) else bisect_left(range(base[axis]), True, min_index, key=passes_at)
        return self._attach_witness(group, replace_index(base, axis, index), axis)

    def _bind_point(self, group: ParameterGroup, point: Point) -> list[tuple[CompiledRequirement, FormulaEvaluator]]:
        """Return the requirements at `point` with their evaluators. Raises `SpecError` if a window is empty."""
        requirements = _compile_requirements(group, tuple(group.get_values(point).values()))
        for requirement in requirements:
            if requirement.name not in self._evaluators:
                self._evaluators[requirement.name] = self.suite.make_evaluator(self.aligner, requirement)
        return [(requirement, self._evaluators[requirement.name]) for requirement in requirements]

    def _get_verdict(self, group: ParameterGroup, point: Point) -> str:
        if (group, point) not in self._verdicts:
            try:
                pairs = self._bind_point(group, point)
            except SpecError:
                return "inconclusive"
            worst = "pass"
            for pair in pairs:
                if worst != "fail" and (verdict := compute_verdict(*pair, self.suite.allow_pending)) != "pass":
                    worst = verdict
            self._verdicts[group, point] = worst
        return self._verdicts[group, point]

    def _find_worst_outcome(self, group: ParameterGroup, point: Point) -> tuple[Outcome, int | None]:
        """Return the worst outcome at `point`, with its explanation, and the position of its requirement."""
        try:
            pairs = self._bind_point(group, point)
        except SpecError as error:
            return Outcome(self.aligner.log.name, group.requirements[0].name, "inconclusive", None, error.message), None
        outcomes = [evaluate_requirement(*pair, self.suite.allow_pending) for pair in pairs]
        ranks = [_VERDICTS_WORST_FIRST.index(outcome.verdict) for outcome in outcomes]
        return outcomes[position := ranks.index(min(ranks))], position

    def _attach_witness(self, group: ParameterGroup, point: Point, axis: int) -> TightestIndex:
        tighter_point = replace_index(point, axis, point[axis] - 1)
        outcome, position = self._find_worst_outcome(group, tighter_point)
        if position is None:
            return TightestIndex(point[axis])
        failing, evaluator = self._bind_point(group, tighter_point)[position]
        time, explanation = outcome.causes[0].time if outcome.causes else 0.0, outcome.explanation
        if outcome.verdict == "fail":
            passing, _ = self._bind_point(group, point)[position]
            instant = _find_decisive_instant(_to_formula(failing), _to_formula(passing), evaluator)
            time = instant.round_time()
            explanation = explain_violation(evaluator, failing.body, instant).text if failing.window else explanation
        witness = Witness(outcome.log, outcome.requirement, time, evaluator.frame.clock.format_time(time), explanation)
        return TightestIndex(point[axis], witness, outcome.robustness or 0.0)

    def _find_fallback_point(self, group: ParameterGroup, base: Point) -> Point | None:
        """Find the loosest point whose windows lie inside the log, if those of `base` do not."""
        if self._get_verdict(group, base) == "fail":
            return None
        for axis in range(len(base)):
            if group.axes[axis].is_duration and (index := self._find_last_passing_index(group, base, axis)) is not None:
                return replace_index(base, axis, index)
        return None

    def _find_last_passing_index(self, group: ParameterGroup, base: Point, axis: int) -> int | None:
        def get_verdict(index: int) -> str:
            return self._get_verdict(group, replace_index(base, axis, index))

        indices = range(base[axis])
        start = bisect_left(indices, True, key=lambda index: get_verdict(index) != "fail")
        candidates = group.axes[axis].sample_indices(start, base[axis] - 1, _FALLBACK_SAMPLE_COUNT)
        if (passing := next((index for index in candidates if get_verdict(index) == "pass"), None)) is None:
            return None
        return bisect_left(indices, True, passing, key=lambda index: get_verdict(index) != "pass") - 1


def _to_formula(requirement: CompiledRequirement) -> ast.Formula:
    return ast.Always(requirement.body, requirement.window) if requirement.window else requirement.formula


def _find_decisive_instant(
    failing: ast.Formula, passing: ast.Formula, evaluator: FormulaEvaluator, truth: bool = True
) -> Instant:
    """Find the instant because of which `passing` has the value `truth` and its tighter version `failing` does not."""
    future_operator, start = ast.Always | ast.Eventually | ast.Until, evaluator.log_range.start
    if not isinstance(failing, future_operator) or not isinstance(passing, future_operator):
        is_boolean = isinstance(failing, ast.Junction | ast.Implies | ast.Not | ast.Initially)
        operands: Any = zip(ast.get_children(failing), ast.get_children(passing), strict=True) if is_boolean else ()
        for tight, loose in operands:
            for value in (False, True):
                if evaluator.has_truth_value(tight, value, start) and not evaluator.has_truth_value(
                    loose, value, start
                ):
                    return _find_decisive_instant(tight, loose, evaluator, not value)
        return start
    # A universal operator is decided by its worst instant, and an existential one by its best.
    is_always = isinstance(failing, ast.Always)
    formula = failing if is_always == truth else passing
    window = evaluator.get_window(formula.interval, False, start)
    operand = formula.right if isinstance(formula, ast.Until) else formula.operand
    margins = evaluator.compute_margin(operand, not is_always, window)
    return margins.get_instant(int(np.argmax(margins.values))) if window else start
