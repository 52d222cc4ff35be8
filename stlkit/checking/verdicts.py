"""A requirement's verdict on a complete log, and the outcome that reports it."""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial

import numpy as np

from stlkit.checking.episodes import find_episodes
from stlkit.checking.evaluator import FormulaEvaluator, find_nearest, find_runs
from stlkit.checking.explanation.builder import MAX_CLAUSES, explain_episode, explain_violation
from stlkit.checking.explanation.templates import quote_node
from stlkit.checking.explanation.unknown_causes import find_causes, find_signal_cause, join_causes, make_boundary_cause
from stlkit.checking.policy import decide_verdict, select_ignored_boundaries, skips_late_start, starts_in_warmup
from stlkit.checking.requirements import CompiledRequirement
from stlkit.engine import TIE_MARGIN, Boundaries, StepFunction, TimeRange
from stlkit.engine.ir import Certainly
from stlkit.engine.step_function import combine_functions, count_rows_before
from stlkit.language import ast
from stlkit.results.base import Verdict
from stlkit.results.formatting import format_count
from stlkit.results.verdicts import Episodes, Outcome, coalesce_intervals
from stlkit.signals.alignment import deduplicate_times

_mark_certain = lru_cache(maxsize=1024)(Certainly)  # A formula is compiled once per object.


def compute_verdict(requirement: CompiledRequirement, evaluator: FormulaEvaluator, allow_pending: bool) -> Verdict:
    """Return the verdict at time zero, without the cost of episodes, trigger counts and explanations."""
    return decide_verdict(_LogBounds(requirement, evaluator, allow_pending), allow_pending)


def evaluate_requirement(
    requirement: CompiledRequirement, evaluator: FormulaEvaluator, allow_pending: bool = False
) -> Outcome:
    """Return the verdict with its details. With `allow_pending`, windows open at the end of the log pass."""
    bounds = _LogBounds(requirement, evaluator, allow_pending)
    return _OutcomeBuilder(bounds).build_outcome(decide_verdict(bounds, allow_pending))


def _find_enclosing_range(mask: StepFunction) -> TimeRange:
    return mask.get_range(int(mask.values.argmax()), find_nearest(mask.values, past=True) or 0)


class _LogBounds:
    """The `RequirementBounds` of a complete log.

    Most requirements hold on most logs, so one evaluation finds where the lower bound is negative. Further evaluations
    and all masks cover only `undecided_range`, which runs from the first such instant to the last.
    """

    def __init__(self, requirement: CompiledRequirement, evaluator: FormulaEvaluator, allow_pending: bool) -> None:
        self.requirement, self.evaluator, self.allow_pending = requirement, evaluator, allow_pending
        self.pending: Boundaries = ("end",) if allow_pending else ()
        window, guard, self.start = requirement.window, requirement.window_guard, evaluator.log_range.start
        self.window = evaluator.get_window(window, False, self.start) if window else TimeRange.from_instant(self.start)
        self.exceeds_log = guard is not None and not evaluator.has_truth_value(guard, True, self.start)
        self.lower = evaluator.summarize_bound(requirement.body, "lower", self.window)
        self.robustness = self.lower.values.min(initial=np.inf)
        self.is_decided = self.robustness > 0
        self._lower_cache: dict[Boundaries, StepFunction] = {}

    @cached_property
    def undecided_range(self) -> TimeRange:
        return self.window.intersect(_find_enclosing_range(self.lower.with_values(self.lower.values < 0)))

    @cached_property
    def upper(self) -> StepFunction:
        return self.evaluator.summarize_bound(self.requirement.body, "upper", self.undecided_range)

    def get_lower_bound(self, ignored: Boundaries) -> StepFunction:
        if ignored not in self._lower_cache:
            body, time_range = self.requirement.body, self.undecided_range
            lower = (
                self.evaluator.summarize_bound(body, "lower", time_range, ignored)
                if ignored
                else self.lower.clip(time_range)
            )
            self._lower_cache[ignored] = lower
        return self._lower_cache[ignored]

    @cached_property
    def warmup(self) -> StepFunction:
        """Marks where the body is unknown only because of the start of the log."""
        bounds = self.get_lower_bound(self.pending), self.get_lower_bound(("start", *self.pending))
        return combine_functions(lambda lower, skipping: (lower < 0) & (skipping > 0), *bounds)

    def fires_in_warmup(self, trigger: ast.Formula) -> bool:
        fired = self.evaluator.summarize_bound(
            _mark_certain(trigger), "lower", self.undecided_range, ("start", *self.pending)
        )
        return bool(combine_functions(lambda lower, warmup: (lower > 0) & warmup, fired, self.warmup).values.any())

    def is_violated(self) -> bool:
        return not self.is_decided and bool(self.upper.values.min() < 0)

    def is_satisfied(self, ignored_boundaries: Boundaries) -> bool:
        if self.exceeds_log and "end" not in ignored_boundaries:
            return False
        return bool(self.is_decided or self.get_lower_bound(ignored_boundaries).values.min() > 0)

    def has_instants_after_warmup(self) -> bool:
        if not self.requirement.window or self.is_decided:
            return bool(self.requirement.window and self.window)
        return bool(self.lower.values.max() > 0 or not self.warmup.values.all())

    def all_signals_start_in_warmup(self) -> bool:
        frame, signals = self.evaluator.frame, self.evaluator.log.signals
        return all(
            index < len(frame.time)
            and starts_in_warmup(frame.time[index], deduplicate_times(signals[name].time), frame.end)
            for name, index in frame.first_valid_indices.items()
            if name in signals  # A text view starts with its signal.
        )

    def warmup_hides_no_trigger(self) -> bool:
        guard = self.requirement.warmup_guard
        if guard is None or self.is_decided or not any(map(self.fires_in_warmup, self.requirement.triggers)):
            return True
        lower = self.evaluator.summarize_bound(
            guard, "lower", TimeRange.from_instant(self.start), ("start", *self.pending)
        )
        return bool(lower.values[0] > 0)


class _OutcomeBuilder:
    """Adds the robustness, episodes, trigger counts, causes and notes to a verdict."""

    def __init__(self, bounds: _LogBounds) -> None:
        self.bounds, self.requirement, self.evaluator = bounds, bounds.requirement, bounds.evaluator
        self.robustness, self.skipped_count = bounds.robustness, 0  # The rows in the warm-up.
        self.notes: list[str] = []
        log_name, frame = self.evaluator.log.name, self.evaluator.frame
        self.make_outcome = partial(Outcome, log_name, self.requirement.name, clock=frame.clock, duration=frame.end)

    def build_outcome(self, verdict: Verdict) -> Outcome:
        if verdict == "fail":
            return self._build_failure()
        if skips_late_start(self.bounds):
            indices = self.evaluator.frame.first_valid_indices
            cause = find_signal_cause(self.evaluator, max(indices, key=indices.__getitem__), self.bounds.start)
            return self.make_outcome(verdict, None, cause.text, causes=(cause,))
        bounds, guard, causes = self.bounds, self.requirement.window_guard, []
        unknown_intervals: tuple[tuple[float, float], ...] = ()
        if not bounds.is_decided:
            lower = bounds.get_lower_bound(())
            unknown, ignored = self._ignore_boundaries(lower.with_values(lower.values < 0))
            if verdict != "pass":
                causes = find_causes(self.evaluator, self.requirement.body, bounds.undecided_range, unknown, ignored)
                unknown_intervals = self._to_time_intervals(unknown)
        if guard and bounds.exceeds_log:
            pending_cause = make_boundary_cause(self.evaluator, self.requirement.formula, guard.interval, bounds.start)
            if bounds.allow_pending:
                self.notes.append(f"{pending_cause.text}. That counts as passed.")
            elif all(cause.kind != "pending" for cause in causes):
                causes.append(pending_cause)
        trigger_counts, robustness, margin = self._count_triggers(), None, None
        if verdict == "pass":
            values = self.robustness, self._compute_pass_margin()
            robustness, margin = (0.0 if value <= TIE_MARGIN else float(value) for value in values)
            self.notes += list(self._describe_triggers(trigger_counts))[:MAX_CLAUSES]
            if not bounds.window:
                trigger_counts, self.notes = [0], ["The window of `always` contains no instant of the log."]
        return self.make_outcome(
            verdict,
            robustness,
            join_causes(causes),
            causes=tuple(causes),
            triggers=sum(trigger_counts) if trigger_counts else None,
            notes=tuple(self.notes),
            left_out=self.skipped_count,
            unknown_intervals=unknown_intervals,
            margin=margin,
        )

    def _compute_pass_margin(self) -> float:
        bounds, body = self.bounds, self.requirement.margin_body
        if body is self.requirement.body:
            return float(self.robustness)
        lower = self.evaluator.summarize_bound(body, "lower", bounds.window, bounds.pending).values
        return float(lower.min(initial=np.inf, where=lower > 0))  # The negative values are in the warm-up.

    def _build_failure(self) -> Outcome:
        bounds, upper, body = self.bounds, self.bounds.upper, self.requirement.body
        firsts, lasts, minima = find_episodes(upper.values)
        margins = minima
        if (margin_body := self.requirement.margin_body) is not body:
            margin_upper = self.evaluator.summarize_bound(margin_body, "upper", bounds.undecided_range)
            _, _, margins = find_episodes(margin_upper.values)
        if self.requirement.window:
            ends = upper.get_boundary_times(lasts + 1)
            if self.evaluator.frame.clock.unit == "steps":  # Without times, an episode ends at its last step.
                ends -= (lasts + 1 < len(upper)) | (not upper.stop.rank)
            episodes = Episodes(np.array([upper.get_boundary_times(firsts), ends, minima]).T, margins)
            first_episode = bounds.window.intersect(upper.get_range(int(firsts[0]), int(lasts[0])))
            explanation = explain_episode(self.evaluator, body, first_episode)
        else:
            episodes, explanation = Episodes(), explain_violation(self.evaluator, body, bounds.start)
        unknown = combine_functions(lambda upper, lower: (lower < 0) & (upper > 0), upper, bounds.get_lower_bound(()))
        if unknown.values[0] or bounds.allow_pending:
            unknown, _ = self._ignore_boundaries(unknown)
        triggers = sum(self._count_triggers()) if self.requirement.triggers else None
        robustness, intervals = minima.min().item(), self._to_time_intervals(unknown)
        return self.make_outcome(
            "fail",
            robustness,
            explanation.text,
            episodes,
            triggers=triggers,
            unknown_intervals=intervals,
            margin=margins.min().item(),
        )

    def _ignore_boundaries(self, unknown: StepFunction) -> tuple[StepFunction, Boundaries]:
        """Return `unknown` without what is pending or warm-up, and the ignored boundaries. Updates the robustness."""
        bounds, format_instant, ignored = self.bounds, self.evaluator.format_instant, self.bounds.pending
        self.robustness = bounds.lower.values.min(initial=np.inf, where=bounds.lower.values > 0)
        if ignored:
            margins = combine_functions(
                lambda mask, lower: np.where(mask, lower, -np.inf), unknown, bounds.get_lower_bound(ignored)
            )
            if (is_pending := margins.values > 0).any():
                self.robustness = min(self.robustness, margins.values[is_pending].min())
                unknown = combine_functions(np.greater, unknown, margins.with_values(is_pending))
                time = format_instant(margins.get_instant(int(is_pending.argmax())))
                self.notes.append(f"What was still open at the end of the log, from {time} on, counts as passed.")
        if unknown.values.any():
            ignored = select_ignored_boundaries(bounds, bounds.allow_pending)
        if "start" in ignored and bounds.warmup.values.any():
            unknown, frame = combine_functions(np.greater, unknown, bounds.warmup), self.evaluator.frame
            start, stop, _ = _find_enclosing_range(bounds.warmup)
            self.skipped_count = max(count_rows_before(frame.time, stop) - count_rows_before(frame.time, start), 1)
            latest = max(frame.first_valid_indices, key=frame.first_valid_indices.__getitem__, default="the log")
            samples = f"{format_count(self.skipped_count, 'warm-up sample')} before {format_instant(stop)}"
            self.notes.append(f"Skipped {samples}: values from before {latest} starts are unknown.")
        return unknown, ignored

    def _count_triggers(self) -> list[int]:
        """Count the rising edges of each trigger, outside the warm-up."""
        bounds, counts = self.bounds, []
        for trigger in self.requirement.triggers:
            lower = self.evaluator.summarize_bound(trigger, "lower", bounds.window)
            fired = lower.values > 0
            if self.skipped_count:
                (start, stop, _), mask = bounds.undecided_range, lower.with_values(fired)
                before, after = mask.clip(TimeRange(bounds.window.start, start)), mask.clip(TimeRange(stop, mask.stop))
                within = combine_functions(np.greater, mask.clip(bounds.undecided_range), bounds.warmup)
                fired = np.concatenate([before.values, within.values, after.values])
            counts.append(int(np.count_nonzero(fired[1:] > fired[:-1])) + int(len(fired) and fired[0]))
        return counts

    def _describe_triggers(self, counts: list[int]) -> Iterator[str]:
        for trigger, count in zip(self.requirement.triggers, counts, strict=True):
            if not count:
                yield f"The trigger {quote_node(trigger)} never fired."
            elif self.skipped_count and self.bounds.fires_in_warmup(trigger):
                yield f"The trigger {quote_node(trigger)} was already true in the warm-up, which was not checked."

    def _to_time_intervals(self, mask: StepFunction) -> tuple[tuple[float, float], ...]:
        if not self.requirement.window or not mask.values.any():
            return ()
        firsts, lasts = find_runs(mask.values)
        return coalesce_intervals(
            mask.get_boundary_times(firsts), mask.get_boundary_times(lasts + 1), self.evaluator.frame.end
        )
