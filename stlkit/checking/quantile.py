"""The conformal quantile. Ranks use rational arithmetic, because a float's ceiling can be one too high."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike


def to_exact_fraction(value: float) -> Fraction:
    """Return the shortest decimal that rounds to `value`, such as exactly 1/10 for 0.1."""
    return Fraction(str(value))


def compute_conformal_rank(score_count: int, coverage: Fraction) -> int:
    """Return the 1-based rank of the score that bounds a new score with probability `coverage`."""
    return math.ceil((score_count + 1) * coverage)


def compute_min_score_count(coverage: Fraction) -> int:
    """Return the smallest score count that is at least its own conformal rank."""
    return math.ceil(coverage / (1 - coverage))


def compute_conformal_quantile(scores: ArrayLike, coverage: Fraction) -> float:
    """Return the score at the conformal rank, or infinity if there are too few `scores`."""
    sorted_scores = np.sort(scores)
    rank = compute_conformal_rank(len(sorted_scores), coverage)
    return float(sorted_scores[rank - 1]) if rank <= len(sorted_scores) else math.inf
