"""Algorithm 3: builds a diagram from the candidate formulas of each signal."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, combinations, permutations
from typing import NamedTuple

import numpy as np

from stlkit.plugin import Context, Diagram, Model, PairScorer, Rules, Traces, ast, precedes, timing
from stlkit_plugins.causal.arrays import Mask
from stlkit_plugins.causal.candidates import CandidateFormulas, expand_durations, group_by_signal, truncate_traces
from stlkit_plugins.causal.edges import Link, build_diagram
from stlkit_plugins.causal.entropy import CausationEntropy
from stlkit_plugins.causal.evaluator import TruthEvaluator
from stlkit_plugins.causal.grid import validate_data_size
from stlkit_plugins.causal.intervals import get_bound_unit, shift_formula
from stlkit_plugins.causal.pairing import FormulaPair, PooledSearch, delay_over_window, find_best_unpooled_pair
from stlkit_plugins.causal.priors import PriorKnowledge
from stlkit_plugins.causal.surrogates import SurrogateTest

_MAX_CONDITIONS = 3


class _CandidateEdge(NamedTuple):
    cause: str
    effect: str
    pair: FormulaPair
    p_value: float | None = None


def build_stlcd_diagram(
    traces: Traces,
    rules: Rules,
    scorer: PairScorer,
    test: SurrogateTest | None,
    retime: bool | None,
    priors: PriorKnowledge,
    context: Context,
) -> Diagram:
    """With `test` = None, follow the paper exactly: no pooling, no retiming and no significance test."""
    validate_data_size(traces)
    priors.validate_names(traces.signal_names)
    is_learned = isinstance(rules, Model)
    groups, skipped_count = group_by_signal(rules.rules().values(), traces)
    for formula in () if is_learned else chain.from_iterable(groups.values()):
        precedes(formula, formula)  # Raises for past operators, and for steps mixed with time.
    truncated = truncate_traces(traces)
    retime = test is not None and (is_learned if retime is None else retime)
    evaluator = TruthEvaluator(truncated, context.functions)
    if retime:
        groups = {name: expand_durations(group, truncated.lengths[0]) for name, group in groups.items()}
    candidates = {name: CandidateFormulas.evaluate(name, groups[name], evaluator, test is not None) for name in groups}
    search = _EdgeSearch(scorer, test, evaluator, candidates, retime, priors)
    edges = [*found for found in context.map(search.find_edges, list(combinations(candidates, 2)), "Pairing formulas")]
    if isinstance(scorer, CausationEntropy) and test:
        edges_by_effect = [[edge for edge in edges if edge.effect == name] for name in candidates]
        edges = [*direct for direct in context.map(search.prune_indirect_edges, edges_by_effect, "Pruning edges")]
    notes = priors.describe_missing_edges([(edge.cause, edge.effect) for edge in edges])
    if truncated.offsets[-1] < traces.offsets[-1]:
        used = f"the first {truncated.lengths[0]:,} steps of {len(truncated):,} of the {len(traces):,} traces"
        notes.append(f"The traces differ in length, so the search used {used}.")
    if skipped_count and not is_learned:
        notes.append(f"Skipped formulas that do not read exactly one signal: {skipped_count}.")
    if not test:
        notes.append("The paper's procedure has no significance test, so it also links independent signals.")
    if not retime and not any(_can_precede(cause, effect) for cause, effect in permutations(candidates.values(), 2)):
        notes.append("No formula ends before a formula of another signal begins, so no pair could be tested.")
    return build_diagram(map(search.build_link, edges), TruthEvaluator(traces, context.functions), "stlcd", notes)


def _can_precede(cause: CandidateFormulas, effect: CandidateFormulas) -> bool:
    return bool((cause.shifts + cause.last_offsets).min() < (effect.shifts + effect.first_offsets).max())


@dataclass(frozen=True, eq=False)
class _EdgeSearch:
    scorer: PairScorer
    test: SurrogateTest | None
    evaluator: TruthEvaluator
    candidates: Mapping[str, CandidateFormulas]
    retime: bool
    priors: PriorKnowledge

    def find_edges(self, signals: tuple[str, str]) -> list[_CandidateEdge]:
        """Return the required edges between two `signals`, or else the stronger direction if it is significant."""
        allowed = [names for names in (signals, signals[::-1]) if self.priors.allows_edge(*names)]
        edges = [_CandidateEdge(*names, self._find_best_pair(*names)) for names in allowed]
        required = [edge for edge in edges if (edge.cause, edge.effect) in self.priors.required]
        selected = required or sorted(edges, key=lambda edge: -edge.pair.direction_score)[:1]
        return [tested for edge in selected if (tested := self._test_edge(edge, []))]

    def prune_indirect_edges(self, edges: list[_CandidateEdge]) -> list[_CandidateEdge]:
        """Return the `edges` into one effect that remain significant conditional on the stronger ones."""
        direct: list[_CandidateEdge] = []
        given: list[Mask] = []
        for edge in sorted(edges, key=lambda edge: -edge.pair.score):
            pair = self._make_pooled_search(edge.cause, edge.effect, given).find_best_pair()
            if tested := self._test_edge(edge._replace(pair=pair), given) if direct else edge:
                direct.append(tested)
                cause_true = self.candidates[tested.cause].true[tested.pair.cause]
                given.append(delay_over_window(cause_true, tested.pair.offset, tested.pair.width))
        return direct

    def _make_pooled_search(self, cause: str, effect: str, given: list[Mask]) -> PooledSearch:
        formulas = self.candidates[cause], self.candidates[effect]
        return PooledSearch(*formulas, self.scorer, self.retime, given[:_MAX_CONDITIONS])

    def _find_best_pair(self, cause: str, effect: str) -> FormulaPair:
        if self.test:
            return self._make_pooled_search(cause, effect, []).find_best_pair()
        return find_best_unpooled_pair(self.candidates[cause], self.candidates[effect], self.scorer)

    def _test_edge(self, edge: _CandidateEdge, given: list[Mask]) -> _CandidateEdge | None:
        if not self.test:
            return edge if edge.pair.score > 0 else None
        if not edge.pair.offset:
            return None
        names = list(self.candidates)
        rng = np.random.default_rng([self.test.seed, names.index(edge.cause), names.index(edge.effect)])
        scores = self._make_pooled_search(edge.cause, edge.effect, given).score_surrogates(self.evaluator, rng)
        p_value = self.test.compute_p_value(edge.pair.score, scores)
        is_required = (edge.cause, edge.effect) in self.priors.required
        return edge._replace(p_value=p_value) if p_value <= self.test.alpha or is_required else None

    def build_link(self, edge: _CandidateEdge) -> Link:
        """Shift both formulas so that the cause starts at time 0."""
        cause = self.candidates[edge.cause].formulas[edge.pair.cause]
        effect = self.candidates[edge.effect].formulas[edge.pair.effect]
        unit, start = get_bound_unit(cause, effect), timing(cause).first
        offset = edge.pair.offset * self.evaluator.get_sample_duration(ast.And((cause, effect)))
        if edge.pair.width:
            effect = ast.Eventually(effect, ast.steps(0, edge.pair.width))
        formulas = shift_formula(cause, -start, unit), shift_formula(effect, offset - start, unit)
        return Link(edge.cause, edge.effect, *formulas, edge.p_value, edge.pair.score)
