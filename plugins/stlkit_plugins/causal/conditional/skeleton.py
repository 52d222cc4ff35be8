"""Finds same-sample links: the pairs of innovations that are correlated conditional on any set of the others."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from stlkit_plugins.causal.conditional.significance import compute_p_value
from stlkit_plugins.causal.conditional.space import SearchSpace, find_factor_loadings
from stlkit_plugins.causal.grid import MIN_TRANSITIONS

# A false link counts for both directions, so it gets a smaller Bonferroni weight than most simple terms.
SAME_SAMPLE_COST = math.log(6)
# A mediator's noise, and its path between samples, leave a remainder of an indirect cause's information.
MIN_DIRECT_FRACTION = 0.2
_MAX_CONDITIONS = 6
_RIDGE = 1e-6


class Skeleton:
    """The PC algorithm's adjacency phase, from the weakest link to the strongest."""

    def __init__(self, space: SearchSpace, innovations: NDArray[np.float32], alpha: float) -> None:
        products, squares = (innovations @ innovations.T).astype(float), innovations * innovations
        sums = np.maximum(np.diag(products), 1e-30)
        self.correlation = products / np.sqrt(np.outer(sums, sums))
        np.fill_diagonal(self.correlation, 1 + _RIDGE)
        # Signals with correlated noise levels have fewer effective samples, as the fourth moments show.
        effective = np.outer(sums, sums) * (1 + 2 * self.correlation**2) / np.maximum(squares @ squares.T, 1e-30)
        is_sampled = (innovations != 0).astype(np.float32)
        overlaps = is_sampled @ is_sampled.T
        self._sample_counts = np.minimum(effective, innovations.shape[1]) * (overlaps >= MIN_TRANSITIONS)
        self._alpha, self._separators = alpha, dict[frozenset[int], tuple[int, ...]]()
        self.neighbors: list[set[int]] = [set() for _ in innovations]
        pairs = [
            (a, b) for a, b in self._list_dependent_pairs(innovations.shape[1]) if space.names[a] != space.names[b]
        ]
        for a, b in pairs:
            self.neighbors[a].add(b)
            self.neighbors[b].add(a)
        for a, b in sorted(pairs, key=lambda pair: abs(self.correlation[pair])):
            self._remove_if_separable(a, b)

    def compute_z_score(self, a: int, b: int, given: Sequence[int] = ()) -> float:
        """Return Fisher's z-score of the partial correlation of `a` and `b`, with its sign."""
        partial = self.correlation[a, b]
        if given:
            precision = np.linalg.inv(self.correlation[np.ix_([a, b, *given], [a, b, *given])])
            partial = -precision[0, 1] / math.sqrt(abs(precision[0, 0] * precision[1, 1]))
        return math.atanh(min(max(partial, -1 + _RIDGE), 1 - _RIDGE)) * math.sqrt(self._sample_counts[a, b])

    def _is_significant(self, z_score: float) -> bool:
        return z_score > 0 and compute_p_value(z_score, SAME_SAMPLE_COST) <= self._alpha

    def _list_dependent_pairs(self, row_count: int) -> Iterator[tuple[int, int]]:
        z_scores = np.abs(self.correlation) * np.sqrt(self._sample_counts)
        if (loadings := find_factor_loadings(self.correlation, row_count)).size:
            # An unrecorded factor adds a low-rank part to the partial correlations, which no conditioning removes.
            precision = np.linalg.inv(self.correlation)
            partial = np.eye(len(precision)) - precision / np.sqrt(np.abs(np.outer(*[np.diag(precision)] * 2)))
            projection = loadings @ loadings.T
            sparse = (partial - projection @ partial @ projection) * np.sign(self.correlation)
            z_scores = np.minimum(z_scores, sparse * np.sqrt(self._sample_counts))
        pairs = np.argwhere(np.triu(z_scores > 0, 1)).tolist()
        return ((a, b) for a, b in pairs if self._is_significant(z_scores[a, b]))

    def _remove_if_separable(self, a: int, b: int) -> None:
        min_z_score = MIN_DIRECT_FRACTION**0.5 * abs(self.compute_z_score(a, b))
        for given in dict.fromkeys([*self._generate_conditions(a, b), *self._generate_conditions(b, a)]):
            if (z_score := abs(self.compute_z_score(a, b, given))) < min_z_score or not self._is_significant(z_score):
                self.neighbors[a].remove(b)
                self.neighbors[b].remove(a)
                self._separators[frozenset((a, b))] = given
                return

    def _generate_conditions(self, a: int, b: int) -> Iterator[tuple[int, ...]]:
        """Yield sets of neighbors of `a`. One that reaches `b` only through `a` explains nothing, and costs power."""
        eligible = [c for c in self.neighbors[a] - {b} if self._separators.get(frozenset((b, c))) != (a,)]
        strongest = sorted(eligible, key=lambda c: -abs(self.correlation[a, c] * self.correlation[b, c]))
        strongest = strongest[:_MAX_CONDITIONS]
        for size in sorted({1, 2, len(strongest) - 1, len(strongest)} - {0, -1}):
            yield from (tuple(sorted(subset)) for subset in combinations(strongest, size))


def screen_symmetric_links(space: SearchSpace, innovations: NDArray[np.float32], alpha: float) -> list[tuple[int, int]]:
    """List the (cause, effect) in which a cause's distance from its median predicts the innovation, strongest first.

    Such a response, as to a band, has no correlation. It also has only one direction, since it has no inverse.
    """
    distances = np.abs(space.ranks)
    distances -= distances.mean(axis=1, keepdims=True)
    distances *= np.array([predictor.max_code > 2 for predictor in space.predictors])[:, None]
    z_scores = np.abs(distances @ innovations.T) / np.sqrt(distances**2 @ (innovations**2).T + 1e-30)
    pairs = [(a, b) for a, b in np.argwhere(z_scores > 3).tolist() if space.allows_edge(a, b)]
    significant = (pair for pair in pairs if compute_p_value(float(z_scores[pair]), SAME_SAMPLE_COST) <= alpha)
    return sorted(significant, key=lambda pair: -z_scores[pair])
