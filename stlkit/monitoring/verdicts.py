"""A requirement's verdict on a stream. A pass or a fail is final, and equals the batch verdict."""

import copy
from collections.abc import Mapping

import numpy as np

from stlkit.checking.policy import decide_verdict
from stlkit.checking.requirements import CompiledRequirement, counts_instants
from stlkit.engine import Boundaries, EvaluationContext, Functions, make_unknown_policy
from stlkit.engine.backends.piecewise.executor import PiecewiseEvaluator
from stlkit.engine.backends.piecewise.network import Query
from stlkit.engine.backends.piecewise.queues import CLOSED, PAUSED
from stlkit.engine.bounds import Side
from stlkit.engine.compiled import compile_formula, create_stream_evaluator
from stlkit.engine.wide_integers import add_residuals
from stlkit.language import ast
from stlkit.language.operators import reads_past
from stlkit.monitoring.alignment import StreamAligner
from stlkit.results.base import Verdict
from stlkit.signals import Clock, Frame, Log


def make_query(formula: ast.Formula, side: Side, ignored: Boundaries = (), is_truth_only: bool = True) -> Query:
    return Query(compile_formula(formula, polarized=True).plan, make_unknown_policy(side, ignored), is_truth_only)


class RequirementMonitor:
    """The `RequirementBounds` and the verdict of a stream. `allow_pending` applies once the stream is closed.

    Only the signs of the bounds are computed, except for the upper bound if it `needs_margin`.
    """

    def __init__(
        self,
        requirement: CompiledRequirement,
        clock: Clock,
        holds: Mapping[str, float],
        functions: Functions | None = None,
        allow_pending: bool = False,
        needs_margin: bool = False,
    ) -> None:
        self.requirement, self.functions, self._allow_pending = requirement, functions, allow_pending
        self.aligner, self.is_closed = StreamAligner(requirement.signals, holds), False
        body, window = requirement.body, requirement.window
        self._formula = ast.Always(body, window, span=requirement.formula.span) if window else body
        reads_expiries = any(
            isinstance(node, ast.Call) and node.function == "known" for node in ast.walk(self._formula)
        )
        self._observes_expiries = reads_expiries or counts_instants(self._formula, clock)
        self._queries: dict[object, Query] = {"upper": make_query(self._formula, "upper", (), not needs_margin)}
        create_stream_evaluator([self._queries["upper"]], clock, functions)  # Rejects an unsupported formula early.
        self._evaluator: PiecewiseEvaluator | None = None  # Created with the first frame.
        self._snapshot: PiecewiseEvaluator | None = None  # A copy that is closed provisionally.
        self._final_values: dict[object, float] = {}  # By the keys of `_queries`.
        self._verdict: Verdict = "inconclusive"

    def feed(self, chunk: Log) -> None:
        """Process the next `chunk` of the log, whose times count from the start of the stream."""
        if self._verdict == "inconclusive":
            self.feed_frame(self.aligner.add_chunk(chunk))

    def close(self) -> None:
        if self._verdict == "inconclusive" and not self.is_closed:
            self.feed_frame(self.aligner.close(), is_last=True)
        self.is_closed = True

    @property
    def verdict(self) -> Verdict:
        if self._verdict == "inconclusive" and self._evaluator:
            self._verdict = decide_verdict(self, self._allow_pending, self.is_closed)
        return self._verdict

    @property
    def is_final(self) -> bool:
        """Whether no further sample can change the verdict."""
        if len(self._final_values) < len(self._queries):
            return self._verdict != "inconclusive"
        return self.verdict != "inconclusive" or "after warm-up" not in self._queries

    def feed_frame(self, frame: Frame, is_last: bool = False) -> None:
        """Process the instants that `aligner` emitted."""
        self._snapshot, self.is_closed = None, is_last
        if len(frame.time):
            self._evaluator = self._evaluator or self._create_evaluator(frame)
            self._evaluator.feed(EvaluationContext.from_frame(frame, self.functions), self.aligner.watermark)
        if not self._evaluator:
            return
        if is_last:
            self._evaluator.finish(self.aligner.watermark, CLOSED)
        for key, root in zip(self._queries, self._evaluator.network.roots, strict=True):
            if key not in self._final_values and (value := self._evaluator.get_initial_value(root)) is not None:
                self._final_values[key] = value

    def get_withheld_frame(self) -> Frame | None:
        """Return the instants that `aligner` withholds. There are none if an expiry itself could decide a verdict."""
        if self.is_closed or self._observes_expiries:
            return None
        return self.aligner.peek_withheld()

    def peek_evaluator(self, evaluator: PiecewiseEvaluator) -> PiecewiseEvaluator:
        """Return a copy of `evaluator` that has read the withheld instants too, with all that may follow unknown."""
        if not (frame := self.get_withheld_frame()):
            return evaluator.peek(self.aligner.watermark)
        evaluator = copy.copy(evaluator)
        evaluator.feed(EvaluationContext.from_frame(frame, self.functions), frame.end)
        evaluator.finish(frame.end, PAUSED)
        return evaluator

    def _create_evaluator(self, frame: Frame) -> PiecewiseEvaluator:
        requirement, queries = self.requirement, self._queries
        formula, body = (add_residuals(part, frame.values) for part in (self._formula, requirement.body))
        queries["upper"] = make_query(formula, "upper", (), queries["upper"].is_truth_only)
        pending: Boundaries = ("end",) if self._allow_pending else ()
        queries |= {ignored: make_query(formula, "lower", ignored) for ignored in ((), pending)}
        if requirement.window and (frame.first_valid_indices or any(map(reads_past, ast.walk(formula)))):
            queries["start", *pending] = make_query(formula, "lower", ("start", *pending))
            eventually = ast.Eventually(body, requirement.window)
            queries["after warm-up"] = make_query(eventually, "lower", pending)._replace(clips_root=True)
            if requirement.warmup_guard:
                queries["warm-up guard"] = make_query(
                    add_residuals(requirement.warmup_guard, frame.values), "lower", ("start", *pending)
                )
        return create_stream_evaluator(list(queries.values()), frame.clock, self.functions)

    def _compute_bound(self, key: object) -> float:
        """Return a bound at the first instant, as known so far. It is NaN if it is not followed."""
        if key in self._final_values or key not in self._queries or not self._evaluator:
            return self._final_values.get(key, np.nan)
        self._snapshot = self._snapshot or self.peek_evaluator(self._evaluator)
        value = self._snapshot.get_initial_value(self._snapshot.network.roots[list(self._queries).index(key)])
        return np.nan if value is None else value

    def compute_upper_bound(self) -> float:
        return self._compute_bound("upper")

    def is_violated(self) -> bool:
        return self.compute_upper_bound() < 0

    def is_satisfied(self, ignored_boundaries: Boundaries) -> bool:
        return self._compute_bound(ignored_boundaries) > 0

    def has_instants_after_warmup(self) -> bool:
        return self._compute_bound("after warm-up") > 0

    def all_signals_start_in_warmup(self) -> bool:
        return self.aligner.all_signals_start_in_warmup(self.is_closed)

    def warmup_hides_no_trigger(self) -> bool:
        return self.requirement.warmup_guard is None or self._compute_bound("warm-up guard") > 0
