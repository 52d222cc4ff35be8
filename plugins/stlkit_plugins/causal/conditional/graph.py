"""Builds the whole graph: the lagged parents of each effect, then the same-sample links, then a revision of both."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from stlkit.plugin import Context, Diagram, Traces, format_list
from stlkit_plugins.causal.conditional.description import Parent
from stlkit_plugins.causal.conditional.formula_builder import build_links
from stlkit_plugins.causal.conditional.orientation import orient_links
from stlkit_plugins.causal.conditional.parents import EffectResult, find_parents
from stlkit_plugins.causal.conditional.revision import Reviser
from stlkit_plugins.causal.conditional.same_sample import NeighborEvidence, Pair, measure_neighbors
from stlkit_plugins.causal.conditional.skeleton import Skeleton, screen_symmetric_links
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.edges import build_diagram
from stlkit_plugins.causal.evaluator import TruthEvaluator
from stlkit_plugins.causal.grid import UniformGrid
from stlkit_plugins.causal.priors import PriorKnowledge

_MAX_CAUSES_AT_FULL_ALPHA = 5
# The minimum strength of a feedback link, relative to the opposite link. The second is for slowly refreshed effects.
_MIN_FEEDBACK_RATIO, _MIN_STALE_FEEDBACK_RATIO = 0.1, 0.5

_get_thread_pools = cache(ThreadpoolController)


def build_conditional_diagram(
    traces: Traces, alpha: float, max_delay: int | None, priors: PriorKnowledge, context: Context
) -> Diagram:
    priors.validate_names(traces.signal_names)
    with _get_thread_pools().limit(limits=1):
        return _search_graph(
            traces, SearchSpace.from_grid(UniformGrid.from_traces(traces), max_delay, priors), alpha, context
        )


def _search_graph(traces: Traces, space: SearchSpace, alpha: float, context: Context) -> Diagram:
    effects = range(len(space.predictors))
    alpha *= min(1, _MAX_CAUSES_AT_FULL_ALPHA / max(len(effects) - 1, 1))
    results = _map_effects(context, partial(find_parents, space, alpha), effects, "Finding causes")
    reviser = _find_same_sample_links(space, alpha, results, context)
    revised_effects = list(filter(reviser.needs_revision, effects))
    revisions = _map_effects(context, reviser.revise_parents, revised_effects, "Revising causes")
    revised = dict(zip(revised_effects, revisions, strict=True))
    parents = [*(revised[effect][0] if effect in revised else results[effect].parents) for effect in effects]
    by_pair = {(parent.cause, parent.effect): parent for parent in parents}
    spurious = [pair for pair, parent in by_pair.items() if _is_spurious(space, parent, by_pair, reviser)]
    links = build_links(space, [parent for pair, parent in by_pair.items() if pair not in spurious])
    unoriented = [(a, b) for a, b in reviser.links if a < b and not {(a, b), (b, a)} & reviser.directed]
    undirected = _name_pairs(space, sorted(unoriented, key=lambda pair: -reviser.links[pair].strength))
    omissions = {
        "a periodic component explains them equally well": [
            (cause, effect) for effect in effects for cause in sorted(results[effect].selection.periodic)
        ],
        "noisy or stale samples produce such weak echoes of a link": spurious,
        "the cause only copies a rule that explains the effect equally well": [
            (cause, effect) for effect, (_, copies) in revised.items() for cause in copies
        ],
    }
    notes = [*space.grid.notes, *_build_notes(space, parents), *space.priors.describe_missing_edges(links)]
    for reason, pairs in omissions.items():
        if names := [
            f"{cause} -> {effect}" for cause, effect in _name_pairs(space, pairs) if (cause, effect) not in links
        ]:
            notes.append(f"Omitted, because {reason}: {format_list(names)}.")
    return build_diagram(links.values(), TruthEvaluator(traces), "conditional", notes, undirected)


def _run_single_threaded[T, R](work: Callable[[T], R], item: T) -> R:
    """The matrices are too narrow for BLAS threads, which only contend on a loaded machine."""
    with _get_thread_pools().limit(limits=1):
        return work(item)


def _map_effects[R](context: Context, work: Callable[[int], R], effects: Sequence[int], label: str) -> list[R]:
    return list(context.map(partial(_run_single_threaded, work), effects, label)) if effects else []


def _find_same_sample_links(space: SearchSpace, alpha: float, results: list[EffectResult], context: Context) -> Reviser:
    innovations = np.reshape([result.robust_innovation for result in results], (-1, len(space.grid.position)))
    skeleton = Skeleton(space, innovations, alpha)
    linked = [effect for effect, neighbors in enumerate(skeleton.neighbors) if neighbors]
    measure = partial(measure_neighbors, space, results, skeleton.neighbors)
    evidence: dict[Pair, NeighborEvidence] = {
        **measured for measured in _map_effects(context, measure, linked, "Testing same-sample links")
    }
    links = {
        (a, b): item._replace(p_value=p_value)
        for (a, b), item in evidence.items()
        if (p_value := max(item.p_value, evidence[b, a].p_value)) <= alpha
        and (space.allows_edge(a, b) or space.allows_edge(b, a))
    }
    symmetric = [pair for pair in screen_symmetric_links(space, innovations, alpha) if pair not in links]
    return Reviser(space, alpha, results, links, orient_links(space, results, skeleton, links), symmetric)


def _is_spurious(space: SearchSpace, parent: Parent, parents: Mapping[Pair, Parent], reviser: Reviser) -> bool:
    """An effect weakly predicts its cause if the cause is measured with noise or is not refreshed at every row."""
    pair = parent.cause, parent.effect
    if space.requires_edge(*pair) or pair in reviser.directed or not parent.term.first_lag:
        return False
    if link := reviser.links.get(pair):  # Such an echo of a same-sample link has its sign.
        return parent.is_positive == link.is_positive and parent.term.first_lag == 1 and parent.strength < link.strength
    opposite = parents.get(pair[::-1])
    min_ratio = _MIN_STALE_FEEDBACK_RATIO if space.predictors[parent.effect].refresh_period > 1 else _MIN_FEEDBACK_RATIO
    return opposite is not None and parent.strength < opposite.strength * min_ratio


def _name_pairs(space: SearchSpace, pairs: Iterable[Pair]) -> list[tuple[str, str]]:
    return list(dict.fromkeys((space.names[a], space.names[b]) for a, b in pairs))


def _build_notes(space: SearchSpace, parents: Sequence[Parent]) -> list[str]:
    notes = []
    if any(space.max_lag in (parent.term.first_lag, parent.term.last_lag) for parent in parents):
        notes.append(f"A delay equals the limit of {space.max_lag} samples, so it may be longer. Increase `max_delay`.")
    if len(space.common_factors):
        notes.append("Many signals share a common factor, such as an unrecorded cause. Links are conditional on it.")
    return notes
