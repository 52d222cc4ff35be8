"""Feature selection: keeps the candidates that best separate the classes."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.random import Generator

from stlkit_plugins.codeword.candidates import CandidateTable
from stlkit_plugins.codeword.kernels import Float32Array, IndexArray, compute_class_moments

_MAX_FEATURES = 2500
_MAX_CLASS_PAIRS = 200
_QUANTILE_SAMPLE_SIZE = 33
_DEPTH_DISCOUNT = 0.02


def screen_candidates(table: CandidateTable, labels: IndexArray, rng: Generator) -> CandidateTable:
    """Select the best overall, with quotas for each class and pair so that one easy split cannot dominate."""
    (means, variances), candidates = _compute_class_moments(table, labels), table.candidates
    discounts = 1 - 0.02 * candidates.complexities - np.float32(_DEPTH_DISCOUNT) * candidates.depths.astype("f4")
    noise = variances + variances.mean(axis=0) + 0.02
    first, second = rng.permutation(np.array(list(combinations(range(len(means)), 2))))[:_MAX_CLASS_PAIRS].T
    pair_scores = discounts * (means[first] - means[second]) ** 2 / (noise[first] + noise[second])
    class_scores = discounts * (1 + means**2) / (variances + 0.1)
    selected, is_simple = np.zeros(len(candidates), bool), candidates.complexities == 0
    for scores, quota in ((pair_scores, 0.4), (class_scores, 0.15), (pair_scores * is_simple, 0.1)):
        count = min(len(selected), max(2, int(quota * _MAX_FEATURES / len(scores))))
        selected[np.argpartition(-scores, count - 1, axis=1)[:, :count]] = True
    selected[np.argsort(-discounts * (means**2).mean(axis=0) - selected, kind="stable")[:_MAX_FEATURES]] = True
    return table.select(selected)


def rank_signals(table: CandidateTable, labels: IndexArray) -> Sequence[str]:
    """Order the signals by taking, for each class in turn, the one whose candidates best separate it."""
    means, candidates = np.abs(_compute_class_moments(table, labels)[0]), table.candidates
    starts = np.flatnonzero(np.diff(candidates.channel_indices, prepend=-1))
    names = [candidates.channels[index].terms[0].signal for index in candidates.channel_indices[starts]]
    order = np.argsort(-np.maximum.reduceat(means, starts, axis=1).T, axis=0)
    return list(dict.fromkeys(names[index] for index in order.ravel()))


def _compute_class_moments(table: CandidateTable, labels: IndexArray) -> tuple[Float32Array, Float32Array]:
    """Return robust means and variances (classes, candidates), in units of the overall spread. `labels` are sorted."""
    sample = np.sort(table.values.take(np.linspace(0, len(labels) - 1, _QUANTILE_SAMPLE_SIZE).astype(int), axis=1))
    low, medians, high = sample[:, _QUANTILE_SAMPLE_SIZE // 8 :: 3 * _QUANTILE_SAMPLE_SIZE // 8].T
    starts = np.searchsorted(labels, np.arange(labels[-1] + 2))
    moments = compute_class_moments(table.values, medians.copy(), high - low + np.float32(0.005), starts)
    means, squares = np.ascontiguousarray(moments.swapaxes(1, 2))
    variances, centered = np.maximum(squares - means**2, 0), means - means.mean(axis=0)
    total_variance = (variances + centered**2).mean(axis=0) + np.float32(1e-12)
    return centered / np.sqrt(total_variance), variances / total_variance
