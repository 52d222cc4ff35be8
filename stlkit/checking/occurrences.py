"""The occurrences of an `expect` rule's cause, and the number of independent trials that they amount to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stlkit.checking.evaluator import Mask
from stlkit.signals import Floats

_DECIMALS = 6  # Of positions in units of the resolution, which have rounding errors.


class Occurrences(NamedTuple):
    """The runs of one log on which the cause holds and the outcome is constant, in time or in rows.

    A run covers `durations` or else `instant_counts` instants, each of which weighs one unit of resolution.
    `resolution` is the finest that the log needs, and occurrences within `window_width` read the same data.
    """

    starts: Floats
    durations: Floats
    instant_counts: Floats
    is_followed: Mask
    is_decided: Mask
    resolution: float
    window_width: float


class OccurrenceStatistics(NamedTuple):
    """`observed_rate` and `effective_count`, the effective sample size, are those of the decided occurrences."""

    observed_rate: float
    decided_fraction: float
    effective_count: float


def compute_statistics(logs: Sequence[Occurrences]) -> OccurrenceStatistics | None:
    """Pool the occurrences of `logs`. Return None if none is decided."""
    resolution = min((log.resolution for log in logs), default=1.0)
    followed = total = 0.0
    block_counts = np.zeros(5)
    for log in logs:
        weights = np.round(log.durations / resolution, _DECIMALS) + log.instant_counts
        followed, total = followed + weights[log.is_followed].sum(), total + weights.sum()
        if (mask := log.is_decided).any():
            starts, width = log.starts[mask] / resolution, log.window_width / resolution
            block_counts += _count_blocks(starts, weights[mask], log.is_followed[mask], width)
    decided, squared_group_sum, block_count, pair_count, switch_count = block_counts.tolist()
    if not decided:
        return None
    rate = float(followed) / decided
    # The effective size lies between the group count, corrected for unequal sizes (Kish), and the block count.
    group_count = decided**2 / squared_group_sum
    if not pair_count:
        count = min(group_count, block_count)
    elif rate in (0, 1):  # The autocorrelation is undefined, so use the batch count of the batch means method.
        count = max(group_count, math.sqrt(block_count))
    else:
        correlation = max(0.0, 1 - switch_count / (2 * rate * (1 - rate) * pair_count))
        count = max(group_count, block_count * (1 - correlation) / (1 + correlation))
    return OccurrenceStatistics(rate, decided / float(total), count)


def _count_blocks(starts: Floats, weights: Floats, is_followed: Mask, width: float) -> Floats:
    """Group the runs whose windows touch, and split each group into blocks that do not overlap.

    Return the total weight, the sum of the groups' squared weights, and the numbers of blocks, of pairs of consecutive
    blocks in a group, and of those pairs whose first outcomes differ.
    """
    starts_group = np.append(True, np.round(np.diff(starts) - weights[:-1] - width, _DECIMALS) > 0)
    groups = np.cumsum(starts_group) - 1
    offsets = starts - starts[starts_group][groups]
    first_blocks = np.floor(np.round(offsets / (width + 1), _DECIMALS))
    last_blocks = np.maximum(np.ceil(np.round((offsets + weights) / (width + 1), _DECIMALS)) - 1, first_blocks)
    is_new = starts_group | (first_blocks > np.append(-1, last_blocks[:-1]))
    new_block_counts = last_blocks - first_blocks + is_new
    outcomes, is_adjacent = is_followed[new_block_counts > 0], ~starts_group[new_block_counts > 0][1:]
    block_count, switch_count = new_block_counts.sum(), np.count_nonzero(is_adjacent & (outcomes[1:] != outcomes[:-1]))
    squared_sum = np.square(np.bincount(groups, weights)).sum()
    return np.array([weights.sum(), squared_sum, block_count, block_count - groups[-1] - 1, switch_count])
