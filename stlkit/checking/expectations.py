"""`expect` rules: whether the effect follows the cause as often as stated, or significantly less often."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
lazy from scipy.special import betainc

from stlkit.checking.evaluator import FormulaEvaluator
from stlkit.checking.explanation.builder import explain_violation
from stlkit.checking.explanation.templates import quote_node
from stlkit.checking.explanation.unknown_causes import find_causes, join_causes
from stlkit.checking.occurrences import Occurrences, OccurrenceStatistics, compute_statistics
from stlkit.checking.requirements import counts_instants
from stlkit.engine.step_function import StepFunction, align_functions
from stlkit.language import ast
from stlkit.language.horizons import build_window_guard, strip_edges, sum_nested_windows
from stlkit.language.spec import Expectation
from stlkit.results.base import Verdict
from stlkit.results.formatting import format_count
from stlkit.results.verdicts import EffectFrequency, Outcome, UnknownCause
from stlkit.signals.arrays import Floats, compute_sampling_period

_SIGNIFICANCE_LEVEL = 0.01
_MAX_RESOLUTION = 0.01  # A fraction of the log, so that one long violation can fail.
_TIME_TOLERANCE = 1e-12
_NONE, _FOLLOWED, _VIOLATED, _UNKNOWN = range(4)


@dataclass(frozen=True)
class CompiledExpectation:
    """An `expect` rule. `window_guard` is true at the instants where all its bounded windows lie within the log."""

    name: str
    formula: ast.Implies
    rate: float
    signals: tuple[str, ...]
    window_guard: ast.Formula
    row_window_guard: ast.Formula  # For a rule that counts rows, where `rise` and `fall` read the previous row.

    @classmethod
    def from_declaration(cls, expectation: Expectation) -> Self:
        formula = ast.Implies(expectation.cause, expectation.effect, span=expectation.span)
        guards = build_window_guard(strip_edges(formula)), build_window_guard(formula)
        return cls(expectation.name, formula, expectation.rate, ast.get_names(formula), *guards)


@dataclass
class ExpectationAccumulator:
    """The evidence for one expectation in the logs added so far.

    An occurrence is an instant at which the cause holds, or a row if the rule counts rows.
    """

    expectation: CompiledExpectation
    logs: list[Occurrences] = field(default_factory=list)
    sample_count: float = 0.0  # The decided occurrences, with durations in sampling periods. It decides no verdict.
    has_durations: bool = False
    has_windows_in_log: bool = False
    has_truncated_occurrence: bool = False
    has_unknown_cause: bool = False
    unknown_cause_duration: float = 0.0
    total_duration: float = 0.0
    causes: Sequence[UnknownCause] = ()
    first_counterexample: str = ""

    def add_log(self, evaluator: FormulaEvaluator) -> None:
        formula, frame = self.expectation.formula, evaluator.frame
        is_discrete = frame.clock.unit == "steps" or counts_instants(formula, frame.clock)
        time_range = evaluator.log_range._replace(is_discrete=is_discrete)
        guard = self.expectation.row_window_guard if is_discrete else self.expectation.window_guard
        functions = [evaluator.compute_lower_bound(guard, time_range)]
        for side in (formula.left, formula.right):
            functions += (
                evaluator.compute_lower_bound(side, time_range),
                evaluator.compute_upper_bound(side, time_range),
            )
        pieces, bounds = align_functions(*functions)
        in_log, fired, may_fire, followed, may_follow = (values > 0 for values in bounds)
        violated, unknown_effect = fired & in_log & ~may_follow, fired & in_log & may_follow & ~followed
        unknown_cause = in_log & may_fire & ~fired
        times = pieces.get_boundary_times(np.arange(len(pieces) + 1))
        outcomes = np.select([violated, unknown_effect, fired & in_log], [_VIOLATED, _UNKNOWN, _FOLLOWED], _NONE)
        self._add_occurrences(evaluator, pieces.with_values(outcomes), times, is_discrete)
        self.has_windows_in_log |= bool(in_log.any())
        self.has_truncated_occurrence |= bool((fired & ~in_log).any())
        self.has_unknown_cause |= bool(unknown_cause.any())
        self.unknown_cause_duration += np.diff(times)[unknown_cause].sum()
        self.total_duration += np.diff(times)[in_log].sum()
        if not self.first_counterexample and violated.any():
            explanation = explain_violation(evaluator, formula, pieces.get_instant(int(violated.argmax())))
            self.first_counterexample = f"in {evaluator.log.name}, {explanation.text}"
        for side, unknown in ((formula.right, unknown_effect), (formula.left, unknown_cause)):
            if not self._has_data_fault():
                self.causes = find_causes(evaluator, side, time_range, pieces.with_values(unknown), ()) or self.causes

    def _has_data_fault(self) -> bool:
        return bool(self.causes) and self.causes[0].kind not in ("late", "history")

    def _add_occurrences(
        self, evaluator: FormulaEvaluator, outcomes: StepFunction, times: Floats, is_discrete: bool
    ) -> None:
        """Merge equal `outcomes` into runs, which repeated rows and unrelated signals do not change."""
        frame, formula = evaluator.frame, self.expectation.formula
        firsts = np.append(0, np.flatnonzero(np.diff(outcomes.values)) + 1)
        edges, values = np.append(firsts, len(outcomes)), outcomes.values[firsts]
        width = sum_nested_windows(formula, partial(_measure_window, evaluator, is_discrete))
        if is_discrete:
            starts, durations, instant_counts, resolution = firsts, np.zeros(len(firsts)), np.diff(edges), 1.0
        else:
            starts, durations = times[firsts], np.diff(times[edges])
            durations[durations <= _TIME_TOLERANCE * frame.end] = 0
            resolution = durations.min(where=durations > 0, initial=_MAX_RESOLUTION * frame.end or 1.0)
            # An isolated instant counts once for each row that it has. Next to a duration, it weighs nothing.
            is_stretch = np.pad((values != _NONE) & (durations > 0), 1)
            instant_counts = np.diff(edges) * ~(is_stretch[:-2] | is_stretch[2:] | (durations > 0))
        is_decided = (values == _FOLLOWED) | (values == _VIOLATED)
        kept = (values != _NONE) & (durations + instant_counts > 0)
        runs = starts[kept], durations[kept], instant_counts[kept]
        self.logs.append(Occurrences(*runs, values[kept] == _FOLLOWED, is_decided[kept], resolution, width))
        self.sample_count += instant_counts[is_decided].sum()
        if duration := durations[is_decided].sum():
            self.sample_count += duration / (compute_sampling_period(frame.time) or duration)
            self.has_durations = True

    def _compute_frequency(self, statistics: OccurrenceStatistics | None) -> EffectFrequency:
        expected = self.expectation.rate
        if not statistics:
            return EffectFrequency(expected, 0, 0, 0.0, 1.0, None)
        observed, count, p_value = statistics.observed_rate, statistics.effective_count, 1.0
        if not _reaches_rate(observed, expected):  # The binomial distribution function, for a fractional count.
            p_value = float(betainc(count * (1 - observed), count * observed + 1, 1 - expected))
        occurrence_count = max(round(self.sample_count), 1)
        return EffectFrequency(expected, occurrence_count, round(observed * occurrence_count), count, p_value, observed)

    def make_outcome(self, log_name: str, allow_pending: bool) -> Outcome:
        statistics = compute_statistics(self.logs)
        frequency = self._compute_frequency(statistics)
        summary = self._summarize_frequency(frequency)
        causes = self._find_missing_evidence(statistics, allow_pending)
        verdict: Verdict = "inconclusive" if causes else "fail" if frequency.p_value < _SIGNIFICANCE_LEVEL else "pass"
        if (
            verdict == "pass"
            and statistics
            and not _reaches_rate(statistics.observed_rate * statistics.decided_fraction, frequency.expected)
        ):
            is_short = not _reaches_rate(statistics.observed_rate, frequency.expected)
            verdict, causes = "inconclusive", (UnknownCause("shortfall", summary),) if is_short else tuple(self.causes)
        failure = f"{summary}. For example, {self.first_counterexample}"
        return Outcome(
            log_name,
            self.expectation.name,
            verdict,
            explanation=failure if verdict == "fail" else join_causes(causes),
            causes=causes,
            triggers=frequency.occurrences,
            notes=(f"{summary[0].upper()}{summary[1:]}.",) if verdict == "pass" else (),
            frequency=frequency,
        )

    def _find_missing_evidence(
        self, statistics: OccurrenceStatistics | None, allow_pending: bool
    ) -> tuple[UnknownCause, ...]:
        """Return causes if the cause or the effect is mostly unknown, or if every occurrence is truncated."""
        is_cause_unknown = 2 * self.unknown_cause_duration >= self.total_duration and (
            self.has_unknown_cause or not self.has_windows_in_log
        )
        if statistics:
            is_effect_unknown = statistics.decided_fraction < 0.5
        else:
            is_effect_unknown = self._has_data_fault() or any(len(log.starts) for log in self.logs)
        if self.causes and (is_cause_unknown or is_effect_unknown):
            return tuple(self.causes)
        if statistics or allow_pending or (self.has_windows_in_log and not self.has_truncated_occurrence):
            return ()
        return (UnknownCause("pending", "no occurrence of the cause has all its windows within the log"),)

    def _summarize_frequency(self, frequency: EffectFrequency) -> str:
        if frequency.observed is None:
            return f"the cause {quote_node(self.expectation.formula.left)} never occurred"
        if self.has_durations:
            share = f"for {frequency.observed:.1%} of the time that the cause held"
        else:
            occurrences = format_count(frequency.occurrences, "occurrence")
            share = f"{frequency.followed:,} of {occurrences} ({frequency.observed:.1%})"
        text = f"the effect followed {share}, against at least {100 * frequency.expected:.4g}% expected"
        if _reaches_rate(frequency.observed, frequency.expected):
            return text
        degree = "significantly" if frequency.p_value < _SIGNIFICANCE_LEVEL else "not significantly"
        return f"{text}: {degree} less (p = {frequency.p_value:.2g}, effective sample size {frequency.independent:.0f})"


def _reaches_rate(rate: float, expected: float) -> bool:
    return rate >= expected or math.isclose(rate, expected)


def _measure_window(
    evaluator: FormulaEvaluator, in_rows: bool, node: ast.Node, window: ast.Interval, _past: bool
) -> float:
    """Return the width of the `window` of `node`: in time or, from the mean sampling rate, `in_rows`."""
    if not isinstance(node, ast.Windowed | ast.Spanning | ast.Aggregate):
        return 0
    frame, (upper, in_steps) = evaluator.frame, evaluator.resolve_duration(window.upper)
    width = upper - (evaluator.resolve_duration(window.lower)[0] if not isinstance(node, ast.Spanning) else 0)
    if not in_rows:
        return min(width, frame.end)
    rows_per_unit = 1 if in_steps or not frame.end else (len(frame.time) - 1) / frame.end
    return len(frame.time) if upper == math.inf else round(min(width * rows_per_unit, len(frame.time)))
