"""Preprocesses a channel for use as a cause: quantization, graded features and downsampled copies."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats
from stlkit_plugins.causal.arrays import Indices, forward_fill, standardize_rows
from stlkit_plugins.causal.grid import MAX_DISCRETE_VALUES, SignalChannel, UniformGrid
from stlkit_plugins.kong.rounding import find_shortest_decimal

type Codes = NDArray[np.uint8]

_MAX_FILLED_SAMPLES = 3  # After more consecutive missing samples, the code is 0.
_OUTLIER_RANGE_FACTOR = 3
_FINE_QUANTILES = np.linspace(0, 1, 251)[1:-1]
_COARSE_QUANTILES = np.array([0.02, 0.06, 0.14, 0.25, 0.37, 0.5, 0.63, 0.75, 0.86, 0.94, 0.98])


class TimeScale(NamedTuple):
    """Coarse codes and standardized graded features, for blocks of `stride` rows."""

    stride: int
    codes: Codes
    features: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Predictor:
    channel: SignalChannel
    codes: Codes  # Code k is the bin around `bin_medians[k - 1]`, and code 0 is unknown.
    values: Floats  # Forward-filled, with outliers clipped.
    bin_medians: Floats
    coarse_starts: list[int]  # Coarse code k starts at the code `coarse_starts[k - 1]`.
    prefix_sums: Floats  # Of the graded features, indexed by `TermForm`.
    scales: list[TimeScale]
    refresh_period: int  # In rows.

    @cached_property
    def max_code(self) -> int:
        return len(self.bin_medians)

    def round_threshold(self, codes: Indices) -> float:
        """Return a short decimal that separates some code in the range of `codes` from the next code."""
        low, high = np.clip([codes.min(), codes.max()], 1, self.max_code - 1)
        return find_shortest_decimal(self.bin_medians[low - 1], self.bin_medians[high])

    @classmethod
    def from_channel(cls, channel: SignalChannel, grid: UniformGrid, strides: list[int]) -> Self:
        known, rows = ~np.isnan(channel.values), np.arange(len(channel.values))
        ordered = _clip_sorted_outliers(np.sort(channel.values[known]))
        values = forward_fill(channel.values).clip(ordered[0], ordered[-1])
        starts = _find_bin_starts(ordered, _FINE_QUANTILES)
        medians = ordered[(starts + np.append(starts[1:], len(ordered))) // 2]
        bins = np.searchsorted(ordered[starts], values, "right")
        nearest = np.abs(starts[:, None] - _find_bin_starts(ordered, _COARSE_QUANTILES)).argmin(axis=0)
        coarse_starts = np.unique(nearest) + 1
        period = _estimate_refresh_period(values) if len(starts) > MAX_DISCRETE_VALUES else 1
        level = (values - ordered[len(ordered) // 2]) / (ordered[-1] - ordered[0])
        all_features = [level, level - level[grid.lag_rows(rows, period)], starts[bins - 1], level**2]
        features = standardize_rows(np.array(all_features[: 2 if len(starts) == 2 else 4]))
        is_recent = rows - np.maximum.accumulate(np.where(known, rows, -len(rows))) <= _MAX_FILLED_SAMPLES * period
        codes = (bins * is_recent).astype(np.uint8)
        coarse_codes = np.searchsorted(coarse_starts, np.arange(256), "right").astype(np.uint8)[codes]
        scales = []
        for stride in strides:
            block_features = standardize_rows(sum_blocks(features, stride)).astype(np.float32)
            scales.append(TimeScale(stride, coarse_codes[stride - 1 :: stride].copy(), block_features))
        prefix_sums = np.concatenate([np.zeros((len(features), 1)), features.cumsum(axis=1)], axis=1)
        return cls(channel, codes, values, medians, coarse_starts.tolist(), prefix_sums, scales, period)


def sum_blocks(values: Floats, stride: int) -> Floats:
    if stride == 1:
        return values
    block_count = values.shape[-1] // stride
    return np.asarray(values[..., : block_count * stride].reshape(*values.shape[:-1], block_count, stride).sum(axis=-1))


def _clip_sorted_outliers(ordered: Floats) -> Floats:
    """Clip the values that lie far outside the range of the central 99%."""
    tail_count = len(ordered) // 200
    low, high = ordered[tail_count], ordered[-1 - tail_count]
    margin = _OUTLIER_RANGE_FACTOR * (high - low)
    return ordered.clip(low - margin, high + margin) if high > low else ordered


def _find_bin_starts(ordered: Floats, quantiles: Floats) -> Indices:
    """Return the first index of each bin: one bin per distinct value if there are few, otherwise near `quantiles`."""
    starts = np.flatnonzero(np.append(True, ordered[1:] > ordered[:-1]))
    if len(starts) <= len(quantiles) + 1:
        return starts
    following = np.minimum(np.searchsorted(starts, quantiles * len(ordered)), len(starts) - 1)
    return starts.take(np.unique(np.append(0, following)))


def _estimate_refresh_period(values: Floats) -> int:
    """Return the modal number of rows between changes, or 1 if much shorter runs are common."""
    runs = np.diff(np.flatnonzero(np.diff(values)))
    period = int(np.bincount(runs).argmax()) if len(runs) else 1
    if period == 1:
        return 1
    is_regular = np.mean(np.abs(runs - period) <= period / 4 + 0.5) > 0.3 and np.mean(runs <= period / 2) < 0.1
    return period if is_regular else 1
