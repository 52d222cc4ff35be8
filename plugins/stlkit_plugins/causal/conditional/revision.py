"""Revises the causes of an effect given the other effects' results: same-sample links, and copies of a rule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stlkit_plugins.causal.conditional.description import Parent, describe_causes
from stlkit_plugins.causal.conditional.model import EffectModel
from stlkit_plugins.causal.conditional.parents import EffectResult, restore_model
from stlkit_plugins.causal.conditional.same_sample import NeighborEvidence, Pair
from stlkit_plugins.causal.conditional.selection import (
    MIN_NONLINEAR_STRENGTH,
    Cause,
    Selection,
    TermSelector,
    remove_predictor,
)
from stlkit_plugins.causal.conditional.skeleton import MIN_DIRECT_FRACTION, SAME_SAMPLE_COST
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.conditional.terms import AnyTerm, JointTerm, Term, TermForm, has_predictor

# In bits. A rule with the first strength replaces its effect as a cause if it fits better. With the second it explains
# three quarters of that effect's unpredictable variance, and needs only to fit as well.
_MIN_PROXY_STRENGTH, _MIN_COPY_STRENGTH = 0.2, 1.0


@dataclass(frozen=True, eq=False)
class Reviser:
    """`links` has both directions of each same-sample link, and `directed` the (cause, effect) of the oriented ones.

    `symmetric` lists the untested candidates for same-sample links without a correlation.
    """

    space: SearchSpace
    alpha: float
    results: Sequence[EffectResult]
    links: Mapping[Pair, NeighborEvidence]
    directed: set[Pair]
    symmetric: Sequence[Pair]

    def needs_revision(self, effect: int) -> bool:
        causes = self.results[effect].selection.causes
        has_copy = any(self._list_copied_rules(cause, effect) for cause in causes)
        return (
            has_copy
            or any(pair[1] == effect for pair in self.symmetric)
            or any(causes or (n, effect) in self.directed for n in self._list_non_children(effect))
        )

    def revise_parents(self, effect: int) -> tuple[list[Parent], list[int]]:
        """Return the parents of `effect`, and the former ones that were replaced by the rule that they copy."""
        model, selection = restore_model(self.space, effect, self.results[effect]), self.results[effect].selection
        copies = []
        for cause in selection.causes:
            if cause in selection.causes and (replaced := self._replace_copy(model, selection, cause)):
                selection = replaced
                copies.append(cause)
        return describe_causes(model, self._condition_on_neighbors(model, selection)), copies

    def _list_non_children(self, effect: int) -> list[int]:
        return [a for a, b in self.links if b == effect and (b, a) not in self.directed]

    def _list_copied_rules(self, copy: int, effect: int) -> list[tuple[AnyTerm, float]]:
        """List the rules and joint terms that drive `copy`, at its lag to `effect`, with their strengths."""
        term = next(f for f in self.results[effect].selection.causes[copy].term.factors if f.predictor == copy)
        if term.duration > 1 or self.space.requires_edge(copy, effect):
            return []
        strengths: dict[AnyTerm, float] = {}
        for rule, _, strength in self.results[copy].selection.causes.values():
            if isinstance(rule, JointTerm) or rule.is_rule or self.space.predictors[rule.predictor].max_code == 2:
                strengths[rule] = strengths.get(rule, 0) + strength
        return [
            (rule.shift_lags(term.first_lag), strength)
            for rule, strength in strengths.items()
            if strength >= _MIN_PROXY_STRENGTH
            and all(self.space.allows_edge(factor.predictor, effect) for factor in rule.factors)
            and rule.last_lag + term.first_lag <= self.space.max_lag
        ]

    def _replace_copy(self, model: EffectModel, selection: Selection, copy: int) -> Selection | None:
        """A mediator passes on its own noise. A signal that does not is only another effect of the same rule."""
        copy_terms = [term for term in selection.terms if has_predictor(term, copy)]
        for rule, strength in self._list_copied_rules(copy, model.effect):
            terms = list(dict.fromkeys([*remove_predictor(selection.terms, copy), rule]))
            if strength < _MIN_COPY_STRENGTH and model.compute_strength(selection.terms, terms) > 0:
                continue
            p_values = (model.test_flexibly(term, terms, self.alpha) for term in copy_terms)
            if model.is_saturated(terms) or all(p_value > self.alpha for p_value in p_values):
                replaced = TermSelector(model, self.alpha).eliminate_causes(terms)
                if all(factor.predictor in replaced.causes for factor in rule.factors):
                    return replaced
        return None

    def _condition_on_neighbors(self, model: EffectModel, selection: Selection) -> Selection:
        """Add the same-sample causes, and remove the lagged ones that act only through a same-sample link."""
        effect, terms, causes = model.effect, selection.terms, dict(selection.causes)
        search = model.get_search([term for term in terms if model.is_own_term(term)])
        current = {neighbor: search.find_same_sample_term(neighbor) for neighbor in self._list_non_children(effect)}
        direct = {n: self.links[n, effect].p_value for n in current if (n, effect) in self.directed}
        for cause in (cause for cause, other in self.symmetric if other == effect):
            if found := self._confirm_symmetric_link(model, cause, [*terms, *current.values()]):
                current[cause], direct[cause] = found
        for cause in sorted(causes, key=lambda cause: causes[cause].strength):
            if given := [term for n, term in current.items() if n in direct or self._can_mediate(cause, n, effect)]:
                retested = self._retest_cause(model, cause, causes[cause], terms, given)
                is_mediated = retested.strength < MIN_DIRECT_FRACTION * causes[cause].strength
                if (retested.p_value > self.alpha or is_mediated) and not self.space.requires_edge(cause, effect):
                    terms = remove_predictor(terms, cause)
                    del causes[cause]
                elif any(term.predictor in direct for term in given):
                    causes[cause] = retested
        terms = [*terms, *(current[neighbor] for neighbor in direct)]
        for neighbor, p_value in direct.items():
            term = current[neighbor]
            # A pair has one edge, so the stronger of a same-sample and a lagged term describes it.
            if (
                neighbor not in causes
                or model.compute_strength(terms, [t for t in terms if t != term]) > causes[neighbor].strength
            ):
                causes[neighbor] = Cause(term, p_value, 0.0)
            strength = model.compute_strength(terms, remove_predictor(terms, neighbor))
            causes[neighbor] = causes[neighbor]._replace(strength=strength)
        return Selection(terms, causes, selection.periodic)

    def _confirm_symmetric_link(
        self, model: EffectModel, cause: int, terms: list[AnyTerm]
    ) -> tuple[Term, float] | None:
        """Return the same-sample term of `cause` and its p-value, if it is significant beyond a linear one."""
        if model.is_saturated(terms):
            return None
        term = model.get_search(remove_predictor(terms, cause)).find_same_sample_term(cause)
        others = [*terms, Term(cause, TermForm.LEVEL, 0, 0)]
        if not (term.form == TermForm.DISTANCE or 1 < term.low <= term.high < self.space.predictors[cause].max_code):
            return None
        if model.compute_strength([*others, term], others) < MIN_NONLINEAR_STRENGTH:
            return None
        p_value = max(model.test_term(term, others), model.test_flexibly(term, terms, self.alpha)) * math.exp(
            SAME_SAMPLE_COST
        )
        if p_value <= self.alpha:
            p_value = max(p_value, model.test_beyond_cycle(cause, model.get_column(term), others))
        return (term, p_value) if p_value <= self.alpha else None

    def _retest_cause(
        self, model: EffectModel, index: int, cause: Cause, terms: list[AnyTerm], given: list[Term]
    ) -> Cause:
        others = [*remove_predictor(terms, index), *given]
        if model.is_saturated(others):
            return Cause(cause.term, 1.0, 0.0)
        candidates = list(dict.fromkeys([cause.term, *(term for term in terms if has_predictor(term, index))]))
        best = model.find_strongest_term(candidates, others)
        # The flexible fit of a same-sample term includes that signal's lags, which would hide its lagged terms.
        is_neighbor = any(term.predictor == index for term in given)
        p_value = model.test_term(best, others) if is_neighbor else model.test_flexibly(best, others, self.alpha)
        return Cause(best, max(p_value, cause.p_value), model.compute_strength([*terms, *given], others))

    def _can_mediate(self, cause: int, neighbor: int, effect: int) -> bool:
        """An unoriented neighbor may be an effect, so it mediates only what predicts it better than `effect`."""
        if cause == neighbor or (cause, neighbor) in self.links:
            return True
        at_neighbor, at_effect = (self.results[index].selection.causes.get(cause) for index in (neighbor, effect))
        return at_neighbor is not None and (at_effect is None or at_neighbor.strength > at_effect.strength)
