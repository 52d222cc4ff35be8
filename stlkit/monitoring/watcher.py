"""Checks a suite on a stream, and reports each violation as soon as it is certain."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from stlkit.checking.episodes import EpisodeTracker
from stlkit.checking.evaluator import FormulaEvaluator, zero_ties
from stlkit.checking.explanation.builder import explain_episode, explain_violation
from stlkit.checking.requirements import CompiledRequirement
from stlkit.checking.suite import Suite
from stlkit.engine import EvaluationContext, Functions, Instant, TimeRange, Window
from stlkit.engine.backends.piecewise.executor import PiecewiseEvaluator
from stlkit.engine.backends.piecewise.queues import CLOSED, RUNNING
from stlkit.engine.bounds import get_continuous_range
from stlkit.engine.compiled import create_stream_evaluator
from stlkit.engine.step_function import count_rows_before, get_row_instant
from stlkit.engine.wide_integers import add_residuals
from stlkit.engine.windows import resolve_continuous_window
from stlkit.errors import DataError, SpecError
from stlkit.language import ast
from stlkit.language.operators import get_directed_windows
from stlkit.monitoring.verdicts import RequirementMonitor, make_query
from stlkit.results.monitoring import StreamOutcome, Violation, WatchResult
from stlkit.signals import Clock, Frame, Log

_HISTORY_LENGTH = 1024  # The final instants that are kept for explanations.
_MAX_EXPLANATIONS_PER_CHUNK = 20  # Bounds the latency that a burst of violations adds.


class SuiteWatcher:
    """Watches all requirements of `suite`. Raises `SpecError` for what cannot be evaluated in bounded memory."""

    def __init__(self, suite: Suite) -> None:
        if suite.expectations:
            raise SpecError("`expect` needs a complete log, so it cannot be watched on a stream.", "Use `check`.")
        for requirement in suite.requirements:
            RequirementMonitor(requirement, Clock("s"), {})  # Rejects an unsupported formula before the first row.
        self._suite = suite
        self._watchers: list[_RequirementWatcher] = []
        self._seen_columns: set[str] = set()

    def feed(self, chunk: Log) -> Iterator[Violation]:
        """Process the next `chunk`, and yield the violations that it makes certain."""
        suite = self._suite
        if not self._watchers:
            self._watchers = [_RequirementWatcher(item, chunk.clock, suite) for item in suite.requirements]
        self._seen_columns.update(chunk.signal_names)
        chunk = suite.rename_signals(chunk)
        for watcher in self._watchers:
            if watcher.requirement.window or not watcher.monitor.is_final:
                yield from watcher.poll_violations(watcher.monitor.aligner.add_chunk(chunk))
            else:
                yield from watcher.poll_failure()

    def close(self) -> Iterator[Violation]:
        """End the stream, and yield the remaining violations. Raises `DataError` if it lacked rows or a signal."""
        if not self._watchers:
            raise DataError("The stream had no rows.")
        for watcher in self._watchers:
            yield from watcher.poll_violations(watcher.monitor.aligner.close(), is_last=True)
        for name in self._suite.find_missing_signals(self._seen_columns):
            raise self._suite.make_unknown_signal_error(name, sorted(self._seen_columns), "the stream")

    def get_result(self) -> WatchResult:
        return WatchResult([watcher.get_outcome() for watcher in self._watchers])


class _RequirementWatcher:
    """Evaluates the body of an `always` beside the verdict, so that episodes are found after the first failure."""

    _history: Frame  # The recent rows. Set by the first frame that is not empty.

    def __init__(self, requirement: CompiledRequirement, clock: Clock, suite: Suite) -> None:
        self.requirement, self._tracker = requirement, EpisodeTracker()
        self._edges = resolve_continuous_window(Window(requirement.window or ast.UNBOUNDED, False), clock, {})
        body = self._create_body_evaluator(clock, suite.functions) if requirement.window else None
        self._body = None if not body or body.network.waiting else body
        settings = clock, suite.resolve_holds(clock), suite.functions, suite.allow_pending
        self.monitor = RequirementMonitor(requirement, *settings, needs_margin=not self._body)
        self._dropped_count = 0  # The rows before `_history`.
        self._has_started = self._has_reported = False

    def _create_body_evaluator(
        self, clock: Clock, functions: Functions | None, columns: Collection[str] = ()
    ) -> PiecewiseEvaluator:
        body = add_residuals(self.requirement.body, columns)
        body = ast.Always(body, ast.steps(0, 0)) if self._edges.in_steps else body
        return create_stream_evaluator(
            (make_query(body, "lower"), make_query(body, "upper", is_truth_only=False)), clock, functions
        )

    def poll_violations(self, frame: Frame, is_last: bool = False) -> Iterator[Violation]:
        """Process the aligned rows of `frame`, and yield the violations that have become certain."""
        self.monitor.feed_frame(frame, is_last)
        if len(frame.time):
            if self._body and not self._has_started:  # The first frame shows which signals are wide integers.
                self._body = self._create_body_evaluator(frame.clock, self._body.functions, frame.values)
            self._history = self._history.concatenate(frame) if self._has_started else frame
            self._has_started = True
        if not self._has_started:
            return
        final_count = len(self._history.time)
        if body := self._body:
            end = self.monitor.aligner.watermark
            if len(frame.time):
                body.feed(EvaluationContext.from_frame(frame, body.functions), end)
            body.finish(end, CLOSED if is_last else RUNNING)
            provisional = None if is_last else self.monitor.peek_evaluator(body)
            lower, upper = map(body.read_pieces, body.network.roots)
            final_stop, window = upper.stop, self._get_window()
            if provisional:
                lower, upper = map(provisional.read_pieces, body.network.roots)
            episodes = self._tracker.update(lower.clip(window), upper.clip(window), final_stop)
            for number, (episode, worst) in enumerate(episodes):
                yield self._report_violation(episode, worst, explain=number < _MAX_EXPLANATIONS_PER_CHUNK)
            final_count = count_rows_before(self._history.time, final_stop)
        yield from self.poll_failure()
        # Rows that share a timestamp stay together, so that their ranks are kept.
        if final_count > _HISTORY_LENGTH and (
            start := int(self._history.time.searchsorted(self._history.time[final_count - _HISTORY_LENGTH]))
        ):
            self._history = self._history.slice_rows(start, len(self._history.time))
            self._dropped_count += start

    def poll_failure(self) -> Iterator[Violation]:
        """Yield the failure of the requirement as a whole, unless a violation has been reported."""
        if not self._has_reported and (not self._body or self.monitor.is_closed) and self.monitor.verdict == "fail":
            yield self._report_violation(None, zero_ties(np.array(self.monitor.compute_upper_bound())).item())

    def get_outcome(self) -> StreamOutcome:
        return StreamOutcome(self.requirement.name, self.monitor.verdict, self._tracker.episode_count)

    def _get_window(self) -> TimeRange:
        """Return the window of the outermost `always`, as far as `_history` shows it."""
        edges, time = self._edges, self._history.time
        if edges.is_empty or not edges.in_steps:
            return (
                TimeRange(Instant(0.0), Instant(0.0)) if edges.is_empty else get_continuous_range(edges, Instant(0.0))
            )
        rows = (max(offset - self._dropped_count, 0) for offset in (edges.early, edges.late + 1))
        start, stop = (get_row_instant(time, int(row)) if row < len(time) else Instant(np.inf) for row in rows)
        return TimeRange(start, stop)

    def _report_violation(self, episode: TimeRange | None, margin: float, explain: bool = True) -> Violation:
        self._has_reported = True
        frame, requirement, text = replace(self._history, end=self.monitor.aligner.watermark), self.requirement, ""
        if withheld := self.monitor.get_withheld_frame():
            frame = frame.concatenate(withheld)
        # After rows were dropped, an explanation is valid only if the remaining ones prove the violation.
        if explain and (not self._dropped_count or (episode and not _has_unbounded_past(requirement.body))):
            evaluator = FormulaEvaluator(Log("stream", {}, frame.end, frame.clock), frame, self.monitor.functions)
            if episode is None and evaluator.has_truth_value(requirement.formula, False, evaluator.log_range.start):
                text = explain_violation(evaluator, requirement.formula, evaluator.log_range.start).text
            elif (
                episode
                and (
                    evaluator.compute_upper_bound(
                        requirement.body, episode := episode._replace(is_discrete=self._edges.in_steps)
                    ).values
                    < 0
                ).all()
            ):
                text = explain_episode(evaluator, requirement.body, episode).text
        return Violation(
            requirement.name, episode.start.round_time() if episode else 0.0, frame.end, margin, text, frame.clock
        )


def _has_unbounded_past(formula: ast.Formula) -> bool:
    windows = (window for node in ast.walk(formula) for window in get_directed_windows(node))
    return any(past and ast.is_unbounded(interval) for interval, past in windows)
