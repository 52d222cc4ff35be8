"""Each class's conformal threshold, from its own scores, from those of all classes, or from its cluster's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.cluster import KMeans

from stlkit.plugin import Floats, compute_conformal_quantile, compute_min_score_count
from stlkit_plugins.conformal.sets import Method

_PROFILE_QUANTILES = (0.5, 0.6, 0.7, 0.8, 0.9)
_CLUSTERING_FRACTION = 0.35
_MIN_PROFILE_SCORES = 2
_CLUSTER_SIZE_FACTOR = 4  # The threshold of a cluster with barely enough traces has a high variance.


@dataclass(frozen=True, eq=False)
class CalibrationScores:
    """Each trace's score, class index and group index. A trace without a group is a group of its own."""

    values: Floats
    labels: NDArray[np.intp]
    groups: NDArray[np.intp]

    def count_groups(self, mask: NDArray[np.bool_]) -> int:
        return len(np.unique(self.groups[mask]))

    def compute_threshold(self, mask: NDArray[np.bool_], coverage: Fraction) -> float:
        """Return the quantile of the scores in `mask`, with equal weight on each group and on one more at infinity."""
        values = self.values[mask]
        _, groups, sizes = np.unique(self.groups[mask], return_inverse=True, return_counts=True)
        if len(sizes) == len(values):
            return compute_conformal_quantile(values, coverage)
        order = np.argsort(values)
        rank = np.searchsorted(np.cumsum(1 / sizes[groups[order]]), float(coverage * (len(sizes) + 1)) * (1 - 1e-10))
        return float(values[order[rank]]) if rank < len(values) else math.inf

    def sample_groups(self, by_class: bool, seed: int) -> CalibrationScores:
        """Keep one random trace of each group or, if `by_class`, of each class in each group."""
        order = np.random.default_rng(seed).permutation(len(self.values))
        keys = self.groups * (self.labels.max() + 1) + self.labels * by_class
        kept = np.sort(order[np.unique(keys[order], return_index=True)[1]])
        return CalibrationScores(self.values[kept], self.labels[kept], self.groups[kept])


def compute_thresholds(
    scores: CalibrationScores,
    class_count: int,
    coverage: Fraction,
    method: Method,
    cluster_count: int | None,
    seed: int,
) -> list[float]:
    if method == "clustered":
        return _compute_clustered_thresholds(scores, class_count, coverage, cluster_count, seed)
    if method == "pooled":
        return [scores.compute_threshold(scores.labels >= 0, coverage)] * class_count
    return [scores.compute_threshold(scores.labels == label, coverage) for label in range(class_count)]


def _compute_clustered_thresholds(
    scores: CalibrationScores, class_count: int, coverage: Fraction, cluster_count: int | None, seed: int
) -> list[float]:
    """Cluster the classes on some groups, and calibrate on the rest. Rare classes get the pooled threshold."""
    # Each group is assigned independently, so the held-out scores stay exchangeable within a cluster.
    is_profile = np.empty(len(scores.values), bool)
    is_profile[np.argsort(scores.labels, kind="stable")] = (
        np.random.default_rng(seed).random(len(is_profile)) < _CLUSTERING_FRACTION
    )
    _, first_traces, groups = np.unique(scores.groups, return_index=True, return_inverse=True)
    is_profile = is_profile[first_traces][groups]
    thresholds = np.full(class_count, scores.compute_threshold(~is_profile, coverage))
    if len(frequent := np.flatnonzero(np.bincount(scores.labels[is_profile]) >= _MIN_PROFILE_SCORES)):
        cluster_size = _CLUSTER_SIZE_FACTOR * compute_min_score_count(coverage)
        cluster_count = cluster_count or max(
            1, scores.count_groups(~is_profile & np.isin(scores.labels, frequent)) // cluster_size
        )
        profiles = [scores.values[is_profile & (scores.labels == label)] for label in frequent]
        clusters = _cluster_classes(profiles, cluster_count, seed)
        for members in (frequent[clusters == cluster] for cluster in np.unique(clusters)):
            thresholds[members] = scores.compute_threshold(~is_profile & np.isin(scores.labels, members), coverage)
    return [float(threshold) for threshold in thresholds]


def _cluster_classes(class_scores: Sequence[Floats], max_clusters: int, seed: int) -> NDArray[np.int32]:
    profiles = np.array([np.quantile(scores, _PROFILE_QUANTILES) for scores in class_scores])
    kmeans = KMeans(min(max_clusters, len(np.unique(profiles, axis=0))), n_init=10, random_state=seed)
    return np.asarray(kmeans.fit_predict(profiles, sample_weight=np.sqrt([len(scores) for scores in class_scores])))
