"""Pair scorers that measure information, in bits, from counts of truth values."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from stlkit.plugin import Floats, component
from stlkit_plugins.causal.arrays import Mask
lazy from stlkit_plugins.causal.bitsets import compute_information

HistoryLength = Annotated[int, Interval(ge=1, le=6)]


def count_transitions(cause: Mask, effect: Mask, history: int, given: Sequence[Mask] = ()) -> NDArray[np.int64]:
    """Count each (current state, next effect, current cause). The state's lowest bit is the current effect."""
    cause, effect = np.atleast_2d(cause, effect)
    count = max(effect.shape[1] - history, 0)
    current = slice(history - 1, history - 1 + count)
    bits = [cause[:, current], effect[:, history:]]
    bits += [effect[:, history - lag : history - lag + count] for lag in range(1, history + 1)]
    bits += [np.atleast_2d(condition)[:, current] for condition in given]
    codes = np.sum([bit.astype(np.int64) << index for index, bit in enumerate(bits)], axis=0)
    return np.bincount(codes.ravel(), minlength=2 ** len(bits)).reshape(1, -1, 2, 2)


class CountScorer:
    """A scorer that needs only counts, which `stlcd` computes for many pairs at once from bitsets."""

    history: int

    def score(self, cause: Mask, effect: Mask, given: Sequence[Mask] = ()) -> float:
        """Return the score of truth values of shape (traces, steps), conditional on the truth values in `given`."""
        return float(self.score_counts(count_transitions(cause, effect, self.history, given))[0])

    def score_counts(self, counts: NDArray[np.int64]) -> Floats:
        """Return one score per pair, from `counts` of shape (pair, state, effect, cause)."""
        return compute_information(counts)[0]


@component
class TransferEntropy(CountScorer):
    """The information in the cause about the effect's next truth value, given the effect's past, in bits."""

    history: HistoryLength = 1
    """The number of past values of the effect to condition on."""


@component("ratio_te")
class RatioTE(CountScorer):
    """Transfer entropy divided by the joint entropy of cause and effect, so that formulas are comparable."""

    history: HistoryLength = 1
    """The number of past values of the effect to condition on."""

    def score_counts(self, counts: NDArray[np.int64]) -> Floats:
        information, joint_entropy = compute_information(counts)
        return information / np.maximum(joint_entropy, 1e-12)


@component
class CausationEntropy(CountScorer):
    """Transfer entropy conditional on the effect's stronger causes, so that `stlcd` prunes indirect edges."""

    history: HistoryLength = 2
    """The number of past values of the effect to condition on."""
