"""Orients the same-sample links whose direction the priors or the data decide."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from stlkit.plugin import Floats
from stlkit_plugins.causal.conditional.parents import EffectResult
from stlkit_plugins.causal.conditional.same_sample import NeighborEvidence, Pair
from stlkit_plugins.causal.conditional.skeleton import Skeleton
from stlkit_plugins.causal.conditional.space import SearchSpace

# A test that rejects both directions shows feedback or a hidden cause, unless it objects far less to one of them.
_REJECTION_Z_SCORE, _MAX_OBJECTION_RATIO = 3.3, 0.25
_MIN_COMBINED_Z_SCORE = 1.96
_DEPENDENCE_DEGREES_OF_FREEDOM = 8


def orient_links(
    space: SearchSpace, results: Sequence[EffectResult], skeleton: Skeleton, links: Mapping[Pair, NeighborEvidence]
) -> set[Pair]:
    """Return the (cause, effect) of each of `links` that is decided. They form no cycle."""
    scores = {}
    for a, b in ((a, b) for a, b in links if a < b):
        scores[a, b] = _combine_tests(list(_generate_objections(results, skeleton, links, a, b)))
        scores[b, a] = -scores[a, b]
    for pair in scores:  # The priors override the data.
        forward, backward = (space.allows_edge(*p) + space.requires_edge(*p) for p in (pair, pair[::-1]))
        if forward != backward or space.requires_edge(*pair):
            scores[pair] = math.copysign(math.inf, forward - backward) if forward != backward else math.nan
    directed: set[Pair] = set()
    pending = sorted((pair for pair in scores if scores[pair] > _MIN_COMBINED_Z_SCORE), key=lambda pair: -scores[pair])
    for cause, effect in pending:  # The list grows by Meek's first rule: a non-collider passes the direction on.
        if (cause, effect) not in directed and not _has_path(directed, effect, cause):
            directed.add((cause, effect))
            for other in sorted(skeleton.neighbors[effect] - skeleton.neighbors[cause] - {cause}):
                marginal, conditional = _test_triple(skeleton, cause, effect, other)
                is_open = scores.get((effect, other), math.nan) > -_MIN_COMBINED_Z_SCORE
                if is_open and _combine_tests([(conditional, marginal)]) > _MIN_COMBINED_Z_SCORE:
                    pending.append((effect, other))
    return directed


def _generate_objections(
    results: Sequence[EffectResult], skeleton: Skeleton, links: Mapping[Pair, NeighborEvidence], a: int, b: int
) -> Iterator[tuple[float, float]]:
    """Yield each test's z-scores against `a` -> `b` and against `b` -> `a`."""
    forward, backward = links[a, b], links[b, a]
    yield backward.lag_z_score, forward.lag_z_score
    yield from ((z_score, backward.shared_z_scores[cause]) for cause, z_score in forward.shared_z_scores.items())
    first, second = results[a].innovation, results[b].innovation
    yield _measure_dependence(first, second), _measure_dependence(second, first)
    for end, middle, step in ((a, b, 1), (b, a, -1)):
        for other in sorted(skeleton.neighbors[middle] - skeleton.neighbors[end] - {end}):
            # A collider: two causes of one effect are independent, and become dependent given that effect.
            z_scores = _test_triple(skeleton, end, middle, other)
            if (other, middle) in links and z_scores[1] > max(z_scores[0], _REJECTION_Z_SCORE):
                yield z_scores[::step][0], z_scores[::step][1]


def _test_triple(skeleton: Skeleton, a: int, middle: int, b: int) -> tuple[float, float]:
    """Return the z-scores of the dependence of `a` and `b`, unconditionally and given `middle`."""
    return abs(skeleton.compute_z_score(a, b)), abs(skeleton.compute_z_score(a, b, (middle,)))


def _combine_tests(objections: list[tuple[float, float]]) -> float:
    """Return Stouffer's z-score for the first direction, or 0 if tests clearly contradict each other."""
    differences = [
        max(second, 0) - max(first, 0)
        for first, second in objections
        if min(first, second) < max(_REJECTION_Z_SCORE, _MAX_OBJECTION_RATIO * max(first, second))
    ]
    if not differences or min(max(differences), -min(differences)) > math.sqrt(2) * _REJECTION_Z_SCORE:
        return 0.0
    return sum(differences) / math.sqrt(2 * len(differences))


def _has_path(edges: set[Pair], source: int, target: int) -> bool:
    reached = {source}
    while successors := {b for a, b in edges if a in reached} - reached:
        reached |= successors
    return target in reached


def _measure_dependence(cause: Floats, effect: Floats) -> float:
    """Return a z-score against the independence of `cause` and the residual of `effect` on it.

    Only non-Gaussian noise makes them dependent in the wrong direction, which is the principle of LiNGAM.
    """
    x, y = np.array([cause, effect])[:, (cause != 0) & (effect != 0)]
    x, y, bases = x / x.std(), y / y.std(), []
    for values in (x, y - x * (x @ y) / (x @ x)):
        bounded = np.tanh(values / max(values.std(), 1e-300))
        bases.append(np.linalg.qr(np.column_stack([np.ones(len(x)), values, bounded, bounded**2]))[0][:, 1:])
    chi_squared, count = len(x) * float(np.sum((bases[0].T @ bases[1]) ** 2)), _DEPENDENCE_DEGREES_OF_FREEDOM
    return math.sqrt(2 * chi_squared) - math.sqrt(2 * count - 1)  # Fisher's normal approximation.
