"""Finds the term of a predictor that best explains a residual: approximate screening, then exact hill climbing."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache, partial
from itertools import product

import numpy as np

from stlkit.plugin import Floats
from stlkit_plugins.causal.arrays import Indices
from stlkit_plugins.causal.conditional import kernels
from stlkit_plugins.causal.conditional.predictors import Codes
from stlkit_plugins.causal.conditional.regression import LeastSquaresFit
from stlkit_plugins.causal.conditional.screening import TermScreen
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.conditional.terms import AnyTerm, JointTerm, ScoredTerm, Term, TermForm

# A term, and whether to optimize the upper threshold of its predicate rather than the lower.
type _Move = tuple[Term, bool]

# Changes of (duration, first_lag, last_lag).
_MOVE_DIRECTIONS = [(0, 1, 1), (0, 1, 0), (0, 0, 1), (1, 0, 0), (1, -1, 0), (1, -1, -1), (1, 0, 1), (0, -1, 1)]
_SWEEP_RADIUS = 32
_MIN_SCORE_TO_OPTIMIZE = -3.0
_DOMINANCE_RATIO, _DOMINANCE_SCORE_FLOOR = 4.0, 5.0
_SCORE_TOLERANCE = 1e-6


class TermSearch:
    """A search against one fit, which caches the scores that it computes."""

    def __init__(self, space: SearchSpace, rows: Indices, fit: LeastSquaresFit) -> None:
        self.space, self.rows, self.unclipped_fit = space, rows, fit
        self._scores: dict[_Move, ScoredTerm] = {}
        self._initial_terms: dict[int, tuple[ScoredTerm, ScoredTerm]] = {}
        self._best_terms: dict[int, ScoredTerm] = {}

    @cached_property
    def fit(self) -> LeastSquaresFit:
        return self.unclipped_fit.clip_outliers()

    @cached_property
    def screen(self) -> TermScreen:
        return TermScreen(self.space, self.rows, self.fit)

    def find_best_term(self, predictor: int) -> ScoredTerm:
        if predictor not in self._best_terms:
            graded, rule = self._get_initial_terms(predictor)
            is_competitive = _DOMINANCE_RATIO * max(graded.score, _DOMINANCE_SCORE_FLOOR) > rule.score
            if graded.score > _MIN_SCORE_TO_OPTIMIZE and is_competitive:
                graded = self.optimize_term(graded.term)
            is_promising = rule.score > _MIN_SCORE_TO_OPTIMIZE or graded.score > 0
            best = max(graded, self.optimize_term(rule.term, graded.score)) if is_promising else graded
            self._best_terms[predictor] = self.refine_rule(best) if best.score > 0 else best
        return self._best_terms[predictor]

    def is_promising(self, predictor: int, min_score: float) -> bool:
        """Whether screening reaches a positive `min_score`. A lower one is within reach of hill climbing."""
        return min_score <= 0 or max(self._get_initial_terms(predictor)).score > min_score

    def find_same_sample_term(self, predictor: int) -> Term:
        """Return the best term at lag 0: a graded one, or a threshold or a band held for some steps."""
        max_code = self.space.predictors[predictor].max_code
        forms = TermForm.GRADED[: len(self.space.predictors[predictor].prefix_sums)]
        graded = max(self._score_move(Term(predictor, form, 0, 0), False) for form in forms)
        upper = self.space.make_median_rule(predictor, 0)
        starts = [upper, upper._replace(low=1, high=upper.low - 1)]
        starts += [upper._replace(low=max_code // 4 + 2, high=3 * max_code // 4)] * (max_code > 4)
        starts += [start._replace(duration=3) for start in starts]
        rule = max(self._score_move(start, self._get_sides(start)[0]) for start in starts)
        while _DOMINANCE_RATIO / 2 * rule.score > max(graded.score, 0):
            moves = [rule.term._replace(duration=max(rule.term.duration + change, 1)) for change in (-1, 0, 1)]
            candidate = max(self._score_move(move, side) for move in moves for side in self._get_sides(move))
            if candidate.score <= rule.score + _SCORE_TOLERANCE:
                break
            rule = candidate
        return max(graded, rule).term

    def find_leading_terms(self, predictors: Iterable[int]) -> list[ScoredTerm]:
        """Return the best term of each of `predictors`, except those whose screening score is dominated."""
        leading: list[ScoredTerm] = []
        for score, predictor in sorted(((max(self._get_initial_terms(i)).score, i) for i in predictors), reverse=True):
            if leading and max(leading).score > _DOMINANCE_RATIO * max(score, _DOMINANCE_SCORE_FLOOR):
                break
            leading.append(self.find_best_term(predictor))
        return leading

    def get_promising_terms(self) -> list[Term]:
        """Return the best known term of each predictor that has a positive score."""
        known = (self._best_terms.get(index) or max(initial) for index, initial in self._initial_terms.items())
        return [term for score, term in known if score > 0]

    def retry_term(self, term: Term) -> ScoredTerm:
        """Score a `term` from another search, and optimize it if it is still promising."""
        scored = self._score_move(term, self._get_sides(term)[0])
        return self.optimize_term(term) if scored.score > _MIN_SCORE_TO_OPTIMIZE else scored

    def _get_initial_terms(self, predictor: int) -> tuple[ScoredTerm, ScoredTerm]:
        """Return the starting points of hill climbing: a graded term and a rule."""
        if predictor not in self._initial_terms:
            # Lag 1 is always tried, because screening misses a slow predictor that is collinear with the effect's past.
            graded = [self.screen.find_graded_term(predictor), Term(predictor, TermForm.LEVEL, 1, 1)]
            rule = self.screen.find_rule_term(predictor)
            if (long_lag := self.screen.find_long_lag_term(predictor)).score > 0:
                graded.append(long_lag.term)
                upper_half = self.space.make_median_rule(predictor, long_lag.term.first_lag)
                rule = max(rule, self._score_move(upper_half, False))
            self._initial_terms[predictor] = max(self._score_moves((term, False) for term in graded)), rule
        return self._initial_terms[predictor]

    def refine_rule(self, best: ScoredTerm) -> ScoredTerm:
        """Escape a local optimum by restarting from the complementary rule and from other durations."""
        while best.term.is_rule:
            jumps = self._score_moves(self._generate_duration_jumps(best.term))
            restarts = [self.space.complement_rule(best.term), max(jumps, default=best).term]
            candidate = max(self.optimize_term(term, best.score) for term in restarts if term)
            if candidate.score <= best.score + _SCORE_TOLERANCE:
                break
            best = candidate
        return best

    def optimize_term(self, term: Term, score_to_beat: float = -math.inf) -> ScoredTerm:
        """Hill-climb from `term` to a local optimum. Stop early if progress is too slow to reach `score_to_beat`."""
        best = self._score_move(term, self._get_sides(term)[0])
        while True:
            candidate = max(self._score_moves(self._generate_neighbors(best.term)), default=best)
            if candidate.score <= best.score + _SCORE_TOLERANCE:
                return best
            if candidate.score + 3 * (candidate.score - best.score) < score_to_beat:
                return candidate
            best = candidate

    def compute_gains(self, terms: Iterable[AnyTerm]) -> list[float]:
        """Return the sum of squares that each of `terms` explains by itself, with its thresholds fixed."""
        evaluate = cache(partial(self.space.evaluate_term, rows=self.rows))
        columns = [term.build_column(evaluate) if isinstance(term, JointTerm) else evaluate(term) for term in terms]
        return self.fit.compute_gains(np.array(columns))

    def sweep_threshold(self, term: Term, is_upper: bool) -> tuple[range, Floats]:
        """Return the codes near one threshold of a rule, and the rule's gain with that threshold at each code."""
        predictor, position = self.space.predictors[term.predictor], self.space.grid.position
        codes, recoding = _build_recoding(term.low, term.high, predictor.max_code, is_upper)
        rule = term.duration, term.first_lag, term.last_lag, term.form == TermForm.ONSET, term.form == TermForm.COUNT
        gains = kernels.sweep_thresholds(predictor.codes, recoding, position, self.rows, self.fit.design, rule)
        return codes, gains[1:]

    def _score_moves(self, moves: Iterable[_Move]) -> list[ScoredTerm]:
        moves = [move for move in dict.fromkeys(moves) if move in self._scores or self.space.contains_term(move[0])]
        if graded := [move for move in moves if not move[0].is_rule and move not in self._scores]:
            for move, gain in zip(graded, self.compute_gains(term for term, _ in graded), strict=True):
                self._scores[move] = ScoredTerm(self.convert_to_score(gain, move[0]), move[0])
        return [self._score_move(*move) for move in moves]

    def _score_move(self, term: Term, is_upper: bool) -> ScoredTerm:
        """Score `term`. For a rule, first optimize the threshold that `is_upper` selects."""
        if (key := (term, is_upper)) not in self._scores:
            if term.is_rule:
                codes, gains = self.sweep_threshold(term, is_upper)
                gain = gains.item(best := int(gains.argmax()))
                term = Term(*term[:6], codes[best]) if is_upper else Term(*term[:5], codes[best], term.high)
            else:
                (gain,) = self.compute_gains([term])
            self._scores[key] = ScoredTerm(self.convert_to_score(gain, term), term)
        return self._scores[key]

    def convert_to_score(self, gain: float, term: AnyTerm) -> float:
        log_ratio = math.log(max(1 - gain / self.fit.sum_of_squares, 1e-12))
        return -self.fit.degrees_of_freedom * log_ratio - 2 * self.space.compute_cost(term)

    def _get_sides(self, term: Term) -> list[bool]:
        """List the thresholds that the predicate has: False for the lower, True for the upper."""
        has_upper = 0 < term.high < self.space.predictors[term.predictor].max_code
        return [False, True] if has_upper and term.low > 1 else [has_upper]

    def _generate_neighbors(self, term: Term) -> Iterator[_Move]:
        predictor, form, first_lag, last_lag, duration, low, high = term
        sides, unbounded_lag = self._get_sides(term), self.space.unbounded_lag
        strides = {1, max(1, min(last_lag, self.space.max_lag) // 4), max(1, duration // 4)}
        for (duration_change, first_change, last_change), stride, sign in product(_MOVE_DIRECTIONS, strides, (1, -1)):
            if term.is_rule or not duration_change:
                step = sign * stride
                end = last_lag if last_lag == unbounded_lag else last_lag + step * last_change
                timing = first_lag + step * first_change, end, duration + step * duration_change
                yield Term(predictor, form, *timing, low, high), sides[0] if sign > 0 else sides[-1]
        for end in {first_lag, first_lag + 1, first_lag + 3, 2 * last_lag - first_lag + 1, unbounded_lag}:
            yield term._replace(last_lag=end), sides[0]
        for other_form in TermForm.RULES if term.is_rule else TermForm.GRADED:
            yield term._replace(form=other_form), sides[0]
        if term.is_rule and (max_code := self.space.predictors[predictor].max_code) > 2:
            yield from ((term, False), (term, True))
            if len(sides) == 2:
                yield from ((term._replace(low=1), True), (term._replace(high=max_code), False))

    def _generate_duration_jumps(self, term: Term) -> Iterator[_Move]:
        """Yield other durations with which the effect starts at about the same time."""
        side = self._get_sides(term)[0]
        for change, offset in product((-3, -2, -1, 1, 2, 3), (-1, 0, 1)):
            first = term.first_lag - change + offset
            for last in {term.last_lag, first} if offset == 0 else {term.last_lag}:
                jump = term._replace(first_lag=first, last_lag=max(first, last), duration=term.duration + change)
                yield jump, side
                if term.form == TermForm.COUNT:
                    yield jump._replace(form=TermForm.HELD), side


@lru_cache(maxsize=4096)
def _build_recoding(low: int, high: int, max_code: int, is_upper: bool) -> tuple[range, Codes]:
    """Return the candidate values of one threshold, and for each code the number of candidates that it satisfies."""
    codes = np.arange(256)
    if is_upper:
        candidates = range(min(high + _SWEEP_RADIUS, max_code - (low == 1)), max(high - _SWEEP_RADIUS, low) - 1, -1)
        counts = (candidates.start + 1 - codes) * (codes >= low)
    else:
        candidates = range(max(low - _SWEEP_RADIUS, 1 + (high == max_code)), min(low + _SWEEP_RADIUS, high) + 1)
        counts = (codes + 1 - candidates.start) * (codes <= high)
    return candidates, np.clip(counts, 0, len(candidates)).astype(np.uint8)
