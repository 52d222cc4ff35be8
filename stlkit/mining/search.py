"""The search over all logs. Each round reads every log once and runs many line searches on it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from stlkit.checking.batch import ParallelMap
from stlkit.checking.log_sources import LogSource
from stlkit.checking.quantile import (
    compute_conformal_quantile,
    compute_conformal_rank,
    compute_min_score_count,
    to_exact_fraction,
)
from stlkit.checking.suite import Suite, override_functions
from stlkit.engine import Functions
from stlkit.errors import DataError, SpecError
from stlkit.language import Spec, ast, parse_spec, substitute_names
from stlkit.language.parameter_rewrite import rewrite_parameters
from stlkit.language.spec import Requirement
from stlkit.language.syntax import SourceFile
from stlkit.mining.bisection import InfeasibleResult, LineResult, LineSearch, LineSearchWorker, TightestIndex
from stlkit.mining.parameter_space import ParameterGroup, Point, group_parameters, replace_index
from stlkit.results.formatting import format_count
from stlkit.results.mining import MinedCoverage, MinedValue, MiningResult, ParetoFront

# A Pareto front on which the first parameter takes more values is sampled at this many.
_MAX_FRONT_POINTS = 50
_TIGHTER_DIRECTIONS: dict[int, Literal["smaller", "larger"]] = {1: "smaller", -1: "larger"}


def mine_parameters(
    spec_file: SourceFile,
    sources: Sequence[LogSource],
    parallel_map: ParallelMap,
    *,
    coverage: float | None = None,
    allow_pending: bool = False,
    functions: Functions | None = None,
) -> MiningResult:
    """Mine the parameters of `spec_file` from the logs of `sources`. See `stlkit.mine` for options and errors."""
    spec = override_functions(parse_spec(spec_file.text, spec_file.file), functions)
    _validate_request(spec, coverage)
    groups = group_parameters(spec)
    miner = _ParameterMiner(_make_reader_suite(spec, functions, allow_pending), sources, parallel_map, groups)
    result = miner.find_tightest_values() if coverage is None else miner.find_conformal_value(coverage)
    values = {value.name: value for value in result.values}
    text = rewrite_parameters(spec_file, {name: value.number for name, value in values.items()})
    return replace(result, values=[values[name] for name in spec.parameters], spec=text)


def _validate_request(spec: Spec, coverage: float | None) -> None:
    if not spec.parameters:
        hint = "Declare one as `param top in [0, 50] step 0.1`, and use it in a requirement."
        raise SpecError(f"{spec.file} has no parameter to mine", hint)
    for rule in spec.expectations:
        if spec.parameters.keys() & {*ast.get_names(rule.cause), *ast.get_names(rule.effect)}:
            raise SpecError("parameters are mined from `require`, not from `expect`", None, rule.span)
    if coverage is not None and not 0 < coverage < 1:
        raise SpecError(f"`coverage` must be between 0 and 1, not {coverage:g}", "Write 95% as 0.95.")
    if coverage is not None and len(spec.parameters) > 1:
        message = f"`coverage` requires a single parameter, but the spec has {len(spec.parameters)}"
        raise SpecError(message, "Declare the others with `const`.", list(spec.parameters.values())[1].span)


def _remove_windows(node: ast.Node) -> Any:
    """Return `node` with a fixed window instead of each one that it contains."""
    if isinstance(node, ast.Interval):
        return type(node)(ast.Number(0), ast.Number(1, "steps"))
    return ast.map_children(node, _remove_windows)


def _make_reader_suite(spec: Spec, functions: Functions | None, allow_pending: bool) -> Suite:
    """Build a suite that reads the spec's signals. It holds only the atoms, where any parameter value is valid."""
    nodes = (node for requirement in spec.requirements for node in ast.walk(requirement.formula))
    atoms = ast.And(
        tuple(_remove_windows(node) for node in nodes if isinstance(node, ast.Compare | ast.Flag | ast.Updated))
    )
    requirement = Requirement("atoms", substitute_names(atoms, dict.fromkeys(spec.parameters, 1)))
    return Suite(replace(spec, requirements=(requirement,), expectations=()), functions, allow_pending)


@dataclass
class _CombinedResult:
    """The results of one line search over all logs."""

    limit: TightestIndex = field(default_factory=lambda: TightestIndex(0))
    infeasible: list[InfeasibleResult] = field(default_factory=list)

    def add_result(self, result: LineResult) -> None:
        if isinstance(result, InfeasibleResult):
            self.infeasible.append(result)
        elif (result.index, -result.margin) > (self.limit.index, -self.limit.margin):
            self.limit = result


class _ParameterMiner:
    def __init__(
        self, suite: Suite, sources: Sequence[LogSource], parallel_map: ParallelMap, groups: Sequence[ParameterGroup]
    ) -> None:
        self.suite, self.sources, self.parallel_map = suite, sources, parallel_map
        self.pending_checks = [LineSearch(group, (), None) for group in groups if not group.axes]
        self.base_points = {group: tuple(axis.max_index for axis in group.axes) for group in groups if group.axes}
        self.log_count = 0
        self.unmet: dict[str, Counter[str]] = {}

    def _run_round(self, lines: Sequence[LineSearch], top_count: int = 1) -> Iterator[list[LineResult]]:
        """Yield each log's results for `lines`. The first round also checks requirements without parameters."""
        worker = LineSearchWorker(self.suite, [*lines, *self.pending_checks], top_count)
        self.pending_checks, self.log_count = [], 0
        for source_results in self.parallel_map(worker, self.sources, "Mining"):
            for results in source_results:
                self.log_count += 1
                for result in results[len(lines) :]:
                    if isinstance(result, InfeasibleResult):
                        self.unmet.setdefault(result.outcome.requirement, Counter())[result.outcome.verdict] += 1
                yield results[: len(lines)]

    def _search_all_logs(self, lines: Sequence[LineSearch]) -> dict[LineSearch, _CombinedResult]:
        combined = {line: _CombinedResult() for line in lines}
        for results in self._run_round(lines):
            for line, result in zip(lines, results, strict=True):
                combined[line].add_result(result)
        return combined

    def _find_limits(self, lines: Sequence[LineSearch]) -> list[TightestIndex]:
        combined = self._search_all_logs([replace(line, windows_fit=True) for line in lines])
        for line, result in combined.items():
            if result.infeasible:
                raise _make_infeasible_error(line, result.infeasible)
        return [result.limit for result in combined.values()]

    def _find_independent_limits(self) -> dict[ParameterGroup, list[TightestIndex]]:
        """Find each parameter's limit while the others are as loose as every log allows."""
        for is_retry in (False, True):
            bases = self.base_points.items()
            lines = [LineSearch(group, base, axis) for group, base in bases for axis in range(len(base))]
            combined = self._search_all_logs(lines)
            blocked = {line: result.infeasible for line, result in combined.items() if result.infeasible}
            if not blocked:
                break
            for line, infeasible in blocked.items():
                fallbacks = [result.fallback_point for result in infeasible if result.fallback_point is not None]
                if is_retry or len(fallbacks) < len(infeasible):
                    raise _make_infeasible_error(line, infeasible)
                self.base_points[line.group] = tuple(map(min, line.base_point, *fallbacks, strict=True))
        limits = (result.limit for result in combined.values())
        return {group: [next(limits) for _ in group.axes] for group in self.base_points}

    def find_tightest_values(self) -> MiningResult:
        """Tighten each parameter in declaration order, as far as the earlier ones allow."""
        independent = self._find_independent_limits()
        chosen = {group: limits[:1] for group, limits in independent.items()}
        for axis in range(1, max(map(len, independent.values()))):
            bases = {group: base for group, base in self.base_points.items() if axis < len(base)}
            lines = [LineSearch(group, _to_point(chosen[group]) + base[axis:], axis) for group, base in bases.items()]
            for group, limit in zip(bases, self._find_limits(lines), strict=True):
                chosen[group].append(limit)
        coupled = [group for group in independent if _to_point(chosen[group]) != _to_point(independent[group])]
        fronts = []
        for group in coupled:
            if len(group.axes) == 2:
                front, chosen[group] = self._find_pareto_front(group, _to_point(independent[group]))
                fronts.append(front)
        values = [value for group, limits in chosen.items() for value in _make_values(group, limits)]
        sequential_groups = [tuple(axis.name for axis in group.axes) for group in coupled if len(group.axes) > 2]
        return MiningResult(values, self.log_count, self.unmet, fronts, sequential_groups)

    def _find_pareto_front(self, group: ParameterGroup, ideal: Point) -> tuple[ParetoFront, list[TightestIndex]]:
        """Return the front of two parameters, and the limits of its point nearest to the `ideal` point."""
        base = self.base_points[group]
        (loosest_first,) = self._find_limits([LineSearch(group, replace_index(base, 1, ideal[1]), 0)])
        first_indices = group.axes[0].sample_indices(ideal[0], loosest_first.index, _MAX_FRONT_POINTS)
        second_limits: dict[int, TightestIndex] = {}
        for limit in self._find_limits([LineSearch(group, (index, base[1]), 1) for index in first_indices]):
            second_limits.setdefault(limit.index, limit)
        first_limits = self._find_limits([LineSearch(group, (base[0], index), 0) for index in second_limits])
        pairs = [list(pair) for pair in zip(first_limits, second_limits.values(), strict=True)]
        extents = list(zip(group.axes, ideal, (loosest_first.index, pairs[0][1].index), strict=True))

        def compute_normalized_distance(pair: list[TightestIndex]) -> float:
            fractions = (
                axis.compute_distance(tightest, limit.index) / (axis.compute_distance(tightest, loosest) or 1)
                for (axis, tightest, loosest), limit in zip(extents, pair, strict=True)
            )
            return math.hypot(*fractions)

        balanced = min(pairs, key=compute_normalized_distance)
        points = [group.get_values(_to_point(pair)) for pair in pairs]
        return ParetoFront(points, pairs.index(balanced), loosest_first.index - ideal[0] < _MAX_FRONT_POINTS), balanced

    def find_conformal_value(self, coverage: float) -> MiningResult:
        """Take the conformal quantile of the logs' own limits. A log that no value satisfies scores infinity."""
        ((group, base),) = self.base_points.items()
        line, level = LineSearch(group, base, 0), to_exact_fraction(coverage)
        results, count = list[LineResult](), len(self.sources)
        while len(results) != count:  # A second round is needed only if a source holds several logs.
            count = len(results) or count
            top_count = max(1, count + 1 - compute_conformal_rank(count, level))
            results = [result for (result,) in self._run_round([line], top_count)]
            if self.log_count < (min_count := compute_min_score_count(level)):
                message = f"a coverage of {coverage:g} needs at least {min_count:,} logs, not {self.log_count:,}"
                raise DataError(message, "Add logs, or lower the coverage.")
        scores = [result.index if isinstance(result, TightestIndex) else math.inf for result in results]
        if (index := compute_conformal_quantile(scores, level)) == math.inf:
            infeasible = [result for result in results if isinstance(result, InfeasibleResult)]
            raise _make_infeasible_error(line, infeasible, f"gives a coverage of {coverage:g}")
        limits = (result for result in results if isinstance(result, TightestIndex) and result.index == index)
        values = _make_values(group, [min(limits, key=lambda limit: limit.margin)])
        pass_count = sum(score <= index for score in scores)
        return MiningResult(values, self.log_count, self.unmet, coverage=MinedCoverage(coverage, pass_count))


def _make_infeasible_error(
    line: LineSearch, results: list[InfeasibleResult], goal: str = "lets every log pass"
) -> DataError:
    worst = min(results, key=lambda result: (result.fallback_point is not None, result.outcome.verdict != "fail"))
    outcome, explanation = worst.outcome, worst.outcome.explanation.rstrip(".")
    values = " and ".join(f"{name} = {value}" for name, value in line.group.get_values(line.base_point).items())
    names = " and ".join(f"`{axis.name}`" for axis in line.group.axes)
    log = outcome.log + (f" (one of {format_count(len(results), 'log')})" if len(results) > 1 else "")
    verb = "fails" if outcome.verdict == "fail" else "is inconclusive"
    hint = f"Even with {values}, `{outcome.requirement}` {verb} on {log}: {explanation}."
    if worst.is_guard:
        hint = f"`{outcome.requirement}` is not met within {log}: {explanation}."
        hint += f"\nWith {values}, a window lies outside the log, so a pass would be vacuous."
    elif outcome.verdict == "fail":
        hint += "\nWiden the range."
    elif any(cause.kind == "pending" for cause in outcome.causes):
        hint += "\nWith --allow-pending, obligations still pending at the end of a log count as passed."
    return DataError(f"no value of {names} in range {goal}", hint, line.group.axes[0].parameter.span)


def _to_point(limits: Sequence[TightestIndex]) -> Point:
    return tuple(limit.index for limit in limits)


def _make_values(group: ParameterGroup, limits: Sequence[TightestIndex]) -> list[MinedValue]:
    return [
        MinedValue(axis.name, axis.get_value(limit.index), _TIGHTER_DIRECTIONS[axis.loosening_sign], limit.witness)
        for axis, limit in zip(group.axes, limits, strict=True)
    ]
