"""Cycles of any waveform. They need fewer periods than the sinusoids of `seasonality`, but have one period only."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stlkit.plugin import Floats
from stlkit_plugins.causal.arrays import Indices
from stlkit_plugins.causal.grid import UniformGrid

_MIN_PERIODS = 2.5
_MIN_PEAK_Z_SCORE, _MIN_PEAK_PROMINENCE = 3.0, 0.3
_DRIFTS = np.linspace(-3, 3, 25)  # The phase errors to try, in samples over a whole segment.


def compute_autocorrelation(values: Floats, grid: UniformGrid) -> Floats:
    """Return the autocorrelation of the detrended segments, up to the longest period that they can show."""
    lengths = np.diff(grid.offsets)
    segment, time = grid.segment, (grid.position - grid.remaining) / 2
    slopes = np.bincount(segment, values * time) / np.maximum(np.bincount(segment, time * time), 1)
    detrended = values - (np.bincount(segment, values) / lengths)[segment] - slopes[segment] * time
    power = np.abs(np.fft.rfft(detrended, 2 ** (len(values) * 3 // 2).bit_length())) ** 2
    covariance = np.fft.irfft(power)[: int(np.median(lengths[segment]) / _MIN_PERIODS) + 1]
    return covariance / max(covariance[0], 1e-300)


def has_period(autocorrelation: Floats, period: float, row_count: int) -> bool:
    """Whether `autocorrelation` rises again at `period`, to a value that Bartlett's standard error does not explain."""
    lag = min(round(period), len(autocorrelation) - 1)
    peak, trough = autocorrelation[lag], int(autocorrelation[: lag + 1].argmin())
    variance = (2 * np.sum(autocorrelation[: trough + 1].clip(0) ** 2) - 1) / row_count
    return bool(peak - autocorrelation[trough] > _MIN_PEAK_PROMINENCE and peak > _MIN_PEAK_Z_SCORE * variance**0.5)


def estimate_period(values: Floats, autocorrelation: Floats, grid: UniformGrid) -> float | None:
    """Return the period of `values` in rows, which may be fractional, or None if they have no cycle."""
    is_rebound = autocorrelation - np.minimum.accumulate(autocorrelation) > _MIN_PEAK_PROMINENCE
    period = float(np.argmax(autocorrelation * is_rebound))
    if not has_period(autocorrelation, period, len(values)):
        return None
    multiple = 2
    while (lag := round(multiple * period)) + 1 < len(autocorrelation):  # Each doubling halves the error.
        period = (lag - 1 + int(autocorrelation[lag - 1 : lag + 2].argmax())) / multiple
        multiple *= 2
    candidates = [round(period), *(period * (1 + _DRIFTS / (grid.position.max() + 1)))]
    rows = np.arange(len(values))
    profiles = ((PhaseProfile.from_period(candidate, grid, rows), candidate) for candidate in candidates)
    return float(max(profiles, key=lambda item: item[0].project_columns(values) @ values)[1])


@dataclass(frozen=True, eq=False)
class PhaseProfile:
    """A free mean for each phase of each segment. Rows with the same value in `groups` share one."""

    period: float
    groups: Indices
    weights: Floats

    @classmethod
    def from_period(cls, period: float, grid: UniformGrid, rows: Indices) -> Self:
        bin_count = round(period)
        phases = np.rint(grid.position[rows] * (bin_count / period)).astype(np.intp) % bin_count
        return cls(period, grid.segment[rows] * bin_count + phases, np.ones(len(rows)))

    @cached_property
    def rank(self) -> int:
        return int(np.count_nonzero(np.bincount(self.groups)))

    def apply_weights(self, weights: Floats) -> Self:
        return replace(self, weights=self.weights * weights)

    def project_columns(self, columns: Floats) -> Floats:
        scale = self.weights / np.bincount(self.groups, self.weights**2)[self.groups]
        sums = [np.bincount(self.groups, column)[self.groups] for column in np.atleast_2d(columns * self.weights)]
        return np.asarray(np.reshape(sums, columns.shape) * scale)
