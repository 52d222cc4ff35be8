"""Selects the terms of one effect by forward selection, refitting and backward elimination."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from stlkit_plugins.causal.conditional.joint_search import JointSearch, find_interaction_candidates
from stlkit_plugins.causal.conditional.model import EffectModel
from stlkit_plugins.causal.conditional.search import TermSearch
from stlkit_plugins.causal.conditional.terms import AnyTerm, JointTerm, ScoredTerm, Term, has_predictor

_MAX_TERMS_PER_PREDICTOR = 5
_MAX_CAUSES, _MAX_JOINT_TERMS = 16, 3
_MAX_CANDIDATES = 3
_NEXT_LAG_PENALTY = 10.0
# In bits. A weaker interaction or same-sample curvature is a misfit of the known terms, as all long real data has.
MIN_NONLINEAR_STRENGTH = 0.02
# Another term of an already selected predictor adds no edge, so it needs less evidence.
_ADDITIONAL_TERM_ALPHA = 0.1
# In long data it must also explain about this fraction of the variance. The flexible fit covers the rest.
_MIN_ADDITIONAL_SCORE_PER_ROW, _MAX_SHORT_DATA_ROWS = 0.025, 2000
# A new term with less information (in bits) or correlation leaves the optimum of the other terms where it was.
_MIN_MAJOR_STRENGTH, _MIN_REFIT_CORRELATION = 0.1, 0.15


class Cause(NamedTuple):
    """The term that describes a cause best, and the information in all its terms, in bits."""

    term: AnyTerm
    p_value: float
    strength: float


class Selection(NamedTuple):
    terms: list[AnyTerm]
    causes: dict[int, Cause]
    periodic: set[int]  # Predictors that are significant only if the effect's cycles are not modelled.


def remove_predictor(terms: Sequence[AnyTerm], predictor: int) -> list[AnyTerm]:
    """Return `terms` without `predictor`. The other factor of a joint term remains."""
    parts = (term.factors if has_predictor(term, predictor) else [term] for term in terms)
    return list(dict.fromkeys(part for group in parts for part in group if not has_predictor(part, predictor)))


class TermSelector:
    def __init__(self, model: EffectModel, alpha: float) -> None:
        self.model, self.space, self.alpha = model, model.space, alpha
        self.allowed = [i for i in range(len(self.space.predictors)) if self.space.allows_edge(i, model.effect)]
        self._promising: dict[int, Term] = {}

    def select_terms(self) -> Selection:
        model = self.model
        terms = self._add_required_causes(self._add_remaining_terms([], model.own_channels))
        while len(model.list_causes(terms)) < _MAX_CAUSES and not model.is_saturated(terms):
            if not (extended := self._add_next_cause(terms) or self._add_joint_term(terms)):
                break
            new_terms, causes = [term for term in extended if term not in terms], model.list_causes(terms)
            is_major = model.compute_strength(extended, terms) > _MIN_MAJOR_STRENGTH
            extended = (
                self._refit_terms(extended, new_terms) if causes or isinstance(extended[-1], JointTerm) else extended
            )
            changed = set(model.list_causes([term for term in extended if is_major or term not in terms]))
            terms = self._add_remaining_terms(extended, changed | model.own_channels if is_major else changed)
        return self.eliminate_causes(terms)

    def eliminate_causes(self, terms: list[AnyTerm]) -> Selection:
        """Remove one cause at a time, the latest first, until each is significant conditional on the others."""
        model, periodic = self.model, set()
        while True:
            causes = {}
            for cause in reversed(model.list_causes(terms)):
                others = remove_predictor(terms, cause)
                p_value, term = self._test_cause(cause, terms, others)
                if p_value <= self.alpha:
                    p_value = max(p_value, model.test_beyond_cycle(cause, model.get_column(term), others))
                    periodic |= {cause} if p_value > self.alpha else set()
                if p_value > self.alpha and not self._is_last_required(cause, others):
                    terms = others
                    break
                causes[cause] = Cause(term, p_value, model.compute_strength(terms, others))
            else:
                return Selection(terms, causes, periodic - causes.keys())

    def _is_last_required(self, cause: int, others: list[AnyTerm]) -> bool:
        """Whether `cause` is required, and no other channel of its signal remains."""
        remaining = {self.space.names[index] for index in self.model.list_causes(others)}
        return self.space.requires_edge(cause, self.model.effect) and self.space.names[cause] not in remaining

    def _add_required_causes(self, terms: list[AnyTerm]) -> list[AnyTerm]:
        for cause in self.allowed:
            if self.space.requires_edge(cause, self.model.effect):
                base = [] if self.model.is_saturated(terms) else terms
                terms = [*terms, self.model.get_search(base).find_best_term(cause).term]
        return self._add_remaining_terms(terms, set(self.model.list_causes(terms)))

    def _add_next_cause(self, terms: list[AnyTerm]) -> list[AnyTerm] | None:
        search, used = self.model.get_search(terms), self.model.list_causes(terms)
        leading = search.find_leading_terms(index for index in self.allowed if index not in used)
        candidates = list(islice(self._filter_significant(leading, terms, self.alpha), _MAX_CANDIDATES))
        if not candidates:
            # Screening misses a true cause that is nearly collinear with another of its effects.
            unused = (term for index, term in self._promising.items() if index in self.allowed and index not in used)
            retried = [search.retry_term(term) for term in unused]
            candidates = list(islice(self._filter_significant(retried, terms, self.alpha), _MAX_CANDIDATES))
        for term in search.get_promising_terms():
            self._promising.setdefault(term.predictor, term)
        return (
            [*terms, *max(self._add_next_lag(candidate, search) for candidate in candidates)[1]] if candidates else None
        )

    def _add_next_lag(self, candidate: ScoredTerm, search: TermSearch) -> tuple[float, list[Term]]:
        """Add the same term one lag later if that improves the fit. An effect on the signal's level needs both."""
        score, term = candidate
        if self.space.contains_term(later := term.shift_lags(1)):
            fit = search.fit.add_columns(self.model.build_columns([term]))
            remaining = fit.add_columns(self.model.build_columns([later])).sum_of_squares
            ratio = fit.sum_of_squares / max(remaining, 1e-300)
            if (improvement := fit.degrees_of_freedom * math.log(max(ratio, 1)) - _NEXT_LAG_PENALTY) > 0:
                return score + improvement, [term, later]
        return score, [term]

    def _add_joint_term(self, terms: list[AnyTerm]) -> list[AnyTerm] | None:
        """Return `terms` with an interaction that no additive model of its factors explains, if there is one."""
        model, singles = self.model, [term for term in terms if isinstance(term, Term)]
        if len(self.allowed) < 2 or len(terms) - len(singles) >= _MAX_JOINT_TERMS:
            return None
        selected = [term for term in singles if not model.is_own_term(term)]
        for seed in find_interaction_candidates(model.get_search(terms), self.allowed, selected):
            additive = list(dict.fromkeys([*terms, *seed.factors]))
            adds_edge = len(model.list_causes(additive)) > len(model.list_causes(terms))
            is_relevant = adds_edge or model.compute_strength([*additive, seed], additive) > MIN_NONLINEAR_STRENGTH
            if (
                not is_relevant
                or model.is_saturated(additive)
                or model.test_flexibly(seed, additive, self.alpha) > self.alpha
            ):
                continue
            _, added = JointSearch(model.get_search(additive)).optimize_term(seed)
            # If the joint term accounts for the effects of its factors, it replaces their terms.
            rest = [t for t in terms if t not in singles or not has_predictor(seed, t.factors[0].predictor)]
            _, replacement = JointSearch(model.get_search(rest)).optimize_term(added)
            return min([*rest, replacement], [*dict.fromkeys([*terms, *added.factors]), added], key=self._compute_loss)
        return None

    def _compute_loss(self, terms: list[AnyTerm]) -> float:
        deviance = len(self.model.rows) * math.log(self.model.get_fit(terms).sum_of_squares + 1e-300)
        return deviance + 2 * sum(map(self.space.compute_cost, terms))

    def _add_remaining_terms(self, terms: list[AnyTerm], predictors: set[int]) -> list[AnyTerm]:
        """Add every useful term of `predictors`, so that no other signal is selected as a proxy for them."""
        while predictors and not self.model.is_saturated(terms):
            search, used = self.model.get_search(terms), [term.predictor for term in terms if isinstance(term, Term)]
            min_score = _MIN_ADDITIONAL_SCORE_PER_ROW * (len(search.rows) - _MAX_SHORT_DATA_ROWS)
            eligible = (index for index in sorted(predictors) if used.count(index) < _MAX_TERMS_PER_PREDICTOR)
            scored = [search.find_best_term(i) for i in eligible if search.is_promising(i, min_score / 2)]
            scored = [item for item in scored if item.score > min_score]
            if not (best := next(self._filter_significant(scored, terms, _ADDITIONAL_TERM_ALPHA), None)):
                break
            terms, predictors = [*terms, best.term], {term.predictor for score, term in scored if score > 0}
        return terms

    def _refit_terms(self, terms: list[AnyTerm], new_terms: list[AnyTerm]) -> list[AnyTerm]:
        """Optimize each term that correlates with `new_terms` again, and drop it if it has become redundant."""
        for term in list(terms):
            if all(
                self.model.compute_correlation(term, new) < _MIN_REFIT_CORRELATION for new in new_terms if new != term
            ):
                continue
            index = terms.index(term)
            others = terms[:index] + terms[index + 1 :]
            if isinstance(term, Term) and not self.model.is_own_term(term) and not self.model.is_saturated(others):
                score, optimized = self.model.get_search(others).optimize_term(term)
                is_redundant = score < 0 and any(has_predictor(other, term.predictor) for other in others)
                terms = others if is_redundant else [*others[:index], optimized, *others[index:]]
        return terms

    def _test_cause(self, cause: int, terms: list[AnyTerm], others: list[AnyTerm]) -> tuple[float, AnyTerm]:
        """Return the p-value of `cause` conditional on `others`, and its best term."""
        model, own_terms = self.model, [term for term in terms if has_predictor(term, cause)]
        if model.is_saturated(others):
            return 1.0, own_terms[0]
        search = model.get_search(others)
        candidates: list[AnyTerm] = [term for term in own_terms if isinstance(term, JointTerm)]
        if initial := next((term for term in own_terms if isinstance(term, Term)), None):
            candidates += [search.refine_rule(max(search.find_best_term(cause), search.optimize_term(initial))).term]
        tested = min(dict.fromkeys([*candidates, own_terms[0]]), key=lambda term: model.test_term(term, others))
        return model.test_flexibly(tested, others, self.alpha), model.find_strongest_term(candidates, others)

    def _filter_significant(self, scored: list[ScoredTerm], terms: list[AnyTerm], alpha: float) -> Iterator[ScoredTerm]:
        # The score ignores the residual's tails, so it is rarely stricter than the test and serves as a prefilter.
        plausible = (item for item in sorted(scored, reverse=True) if item.score > -2 * math.log(alpha) - 6)
        return (item for item in plausible if self.model.test_term(item.term, terms) <= alpha)
