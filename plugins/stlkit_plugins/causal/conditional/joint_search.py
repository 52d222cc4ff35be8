"""Finds joint causes: conjunctions, disjunctions, exclusive disjunctions and products of two signals."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, product

from stlkit_plugins.causal.conditional.search import TermSearch
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.conditional.terms import JointOperator, JointTerm, Term, TermForm

_MAX_CANDIDATES = 2
_MAX_WIDTH = 4
_THRESHOLD_STEPS = (-48, -16, -4, -1, 1, 4, 16, 48)


def find_interaction_candidates(search: TermSearch, predictors: list[int], selected: Sequence[Term]) -> list[JointTerm]:
    """Return the most promising products: from screening all of `predictors`, and of pairs of `selected` terms."""
    space = search.space
    seeds = [joint for score, joint in search.screen.find_interactions(predictors) if score > 0]
    factors = {term.predictor: _convert_to_factor(term) for term in reversed(selected)}
    seeds += [JointTerm(left, right) for left, right in combinations(sorted(factors.values()), 2)]
    seeds = [seed for seed in dict.fromkeys(seeds) if len({space.names[f.predictor] for f in seed.factors}) == 2]
    scored = []
    for seed in seeds:
        left, right = (space.evaluate_term(factor, search.rows) for factor in seed.factors)
        (gain,) = search.fit.compute_gains(((left - left.mean()) * (right - right.mean()))[None])
        scored.append((search.convert_to_score(gain, seed), seed))
    return [seed for score, seed in sorted(scored, reverse=True)[:_MAX_CANDIDATES] if score > 0]


def _convert_to_factor(term: Term) -> Term:
    return term._replace(form=TermForm.HELD if term.is_rule else TermForm.LEVEL, last_lag=term.first_lag)


class JointSearch:
    """Hill climbing over joint terms against one fit."""

    def __init__(self, search: TermSearch) -> None:
        self.search, self.space = search, search.space
        self._scores: dict[JointTerm, float] = {}

    def optimize_term(self, start: JointTerm) -> tuple[float, JointTerm]:
        """Climb from the best rule and from the best product on the factors of `start`; return the better result."""
        variants = list(_generate_variants(self.space, start))
        groups = ([variant for variant in variants if variant.is_rule == is_rule] for is_rule in (True, False))
        first, *others = sorted((self._find_best(group) for group in groups if group), reverse=True)
        return max(map(self._climb, [first, *(other for other in others if 2 * other[0] > first[0])]))

    def _climb(self, best: tuple[float, JointTerm]) -> tuple[float, JointTerm]:
        while (candidate := self._find_best([best[1], *self._generate_neighbors(best[1])]))[0] > best[0] + 1e-6:
            best = candidate
        return best

    def _find_best(self, terms: Iterable[JointTerm]) -> tuple[float, JointTerm]:
        terms = list(dict.fromkeys(terms))
        if new_terms := [term for term in terms if term not in self._scores]:
            gains = self.search.compute_gains(new_terms)
            self._scores |= {t: self.search.convert_to_score(g, t) for t, g in zip(new_terms, gains, strict=True)}
        return max((self._scores[term], term) for term in terms)

    def _generate_neighbors(self, joint: JointTerm) -> Iterator[JointTerm]:
        left, right = (list(self._generate_factor_moves(factor)) for factor in joint.factors)
        moves = [*(joint._replace(left=f) for f in left), *(joint._replace(right=f) for f in right)]
        moves += [joint.shift_lags(-1), joint.shift_lags(1)]
        if joint.is_rule:
            for change, shift in ((1, 0), (1, -1), (-1, 0), (-1, 1)):
                longer_left, longer_right = (f._replace(duration=f.duration + change) for f in joint.factors)
                moves.append(joint._replace(left=longer_left, right=longer_right).shift_lags(shift))
                moves.append(joint._replace(width=joint.width + change).shift_lags(shift))
            moves += [variant for variant in _generate_variants(self.space, joint) if variant.is_rule]
        return (m for m in moves if 0 <= m.width <= _MAX_WIDTH and all(map(self.space.contains_term, m.factors)))

    def _generate_factor_moves(self, factor: Term) -> Iterator[Term]:
        yield from (factor.shift_lags(-1), factor.shift_lags(1))
        if not factor.is_rule:
            return
        for change, shift in ((1, 0), (1, -1), (-1, 0), (-1, 1)):
            yield factor._replace(duration=factor.duration + change).shift_lags(shift)
        max_code = self.space.predictors[factor.predictor].max_code
        for step in _THRESHOLD_STEPS:
            if factor.low > 1 and 1 < factor.low + step <= factor.high:
                yield factor._replace(low=factor.low + step)
            if factor.high < max_code and factor.low <= factor.high + step < max_code:
                yield factor._replace(high=factor.high + step)


def _generate_variants(space: SearchSpace, joint: JointTerm) -> Iterator[JointTerm]:
    """Yield each operator on each factor's predicate, its negation and its level."""
    choices = []
    for factor in joint.factors:
        rule = factor if factor.is_rule else space.make_median_rule(factor.predictor, factor.first_lag)
        level = Term(factor.predictor, TermForm.LEVEL, factor.first_lag, factor.last_lag)
        is_binary = space.predictors[factor.predictor].max_code == 2
        choices.append([rule, negate_predicate(space, rule), *[level] * (not is_binary)])
    for left, right in product(*choices):
        if left.is_rule and right.is_rule:
            yield from (JointTerm(left, right, operator, joint.width) for operator in JointOperator.ALL)
        else:
            yield JointTerm(left, right)


def negate_predicate(space: SearchSpace, rule: Term) -> Term:
    """Return `rule` with the opposite side of its threshold. A band is returned unchanged."""
    max_code = space.predictors[rule.predictor].max_code
    if rule.low == 1:
        return rule._replace(low=rule.high + 1, high=max_code)
    return rule._replace(low=1, high=rule.low - 1) if rule.high == max_code else rule
