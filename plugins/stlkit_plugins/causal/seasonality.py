"""The periodic components of a signal, which any other signal with the same period would predict."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stlkit.plugin import Floats
from stlkit_plugins.causal.arrays import Indices

# With fewer periods, one trace cannot distinguish seasonality from oscillations that a cause transmits.
_MIN_ROWS, _MIN_PERIODS = 60, 10
_MIN_POOLED_ROWS, _MIN_POOLED_PERIODS = 16, 1.5
_ZERO_PADDING_FACTOR, _MEDIAN_BAND_WIDTH = 4, 32
# Multiples of the local median power. Noise rarely reaches the first; given such a peak, harmonics need the second.
_MIN_PEAK_RATIO, _MIN_HARMONIC_RATIO = 18.0, 7.0
_MIN_POOLED_PEAK_RATIO, _MIN_POOLED_Z_SCORE = 1.5, 3.0
_MAX_FREQUENCIES, _MIN_ROWS_PER_FREQUENCY = 48, 10


@dataclass(frozen=True, eq=False)
class SeasonalBasis:
    """Basis `vectors` of shape (count, rows), orthonormal or zero within each segment. Segments begin at `starts`.

    Segments share the array but no coefficient, so memory does not grow with the number of segments.
    """

    vectors: Floats
    starts: Indices
    rank: int

    @classmethod
    def detect(cls, values: Floats, starts: Indices) -> Self:
        """Each frequency gives a sine, a cosine, and their products with time, which absorb a frequency error."""
        segments = np.split(values, starts[1:])
        pooled = _find_pooled_frequencies([segment for segment in segments if len(segment) >= _MIN_POOLED_ROWS])
        by_segment = [_select_resolvable([*pooled, *_find_frequencies(s)], len(s)) for s in segments]
        vectors = np.zeros((4 * max(map(len, by_segment)), len(values)))
        for start, length, frequencies in zip(starts, map(len, segments), by_segment, strict=True):
            time = np.arange(length) - length / 2
            sinusoids = np.concatenate([function(np.outer(frequencies, time)) for function in (np.cos, np.sin)])
            block = np.concatenate([sinusoids, sinusoids * time / length])
            vectors[: len(block), start : start + length] = block
        return cls._orthonormalize_vectors(vectors, starts)

    @classmethod
    def _orthonormalize_vectors(cls, vectors: Floats, starts: Indices) -> Self:
        basis, rank = np.zeros_like(vectors), 0
        for start, stop in pairwise([*starts, vectors.shape[1]]) if len(vectors) else ():
            block = vectors[:, start:stop]
            eigenvalues, eigenvectors = np.linalg.eigh(block @ block.T)
            nonzero = eigenvalues > 1e-8 * eigenvalues[-1]
            block_rank = int(nonzero.sum())
            basis[:block_rank, start:stop] = (eigenvectors[:, nonzero] / np.sqrt(eigenvalues[nonzero])).T @ block
            rank += block_rank
        return cls(basis, starts, rank)

    def select_rows(self, rows: Indices) -> Self:
        starts = np.unique(np.searchsorted(rows, self.starts))
        return self._orthonormalize_vectors(self.vectors[:, rows], starts[starts < len(rows)])

    def apply_weights(self, weights: Floats) -> Self:
        return self._orthonormalize_vectors(self.vectors * weights, self.starts)

    def project_columns(self, columns: Floats) -> Floats:
        projection = np.empty_like(columns)
        for start, stop in pairwise([*self.starts.tolist(), None]):
            block = self.vectors[:, start:stop]
            projection[..., start:stop] = columns[..., start:stop] @ block.T @ block
        return projection


def _select_resolvable(frequencies: list[float], row_count: int) -> list[float]:
    """Return the leading `frequencies` that differ by at least half a period over `row_count` rows."""
    selected: list[float] = []
    for frequency in frequencies:
        if all(abs(frequency - other) * row_count > math.pi for other in selected):
            selected.append(frequency)
    return selected[: min(_MAX_FREQUENCIES, row_count // _MIN_ROWS_PER_FREQUENCY)]


def _compute_periodogram(values: Floats, length: int) -> Floats:
    differences = np.diff(values)
    fft_size = _ZERO_PADDING_FACTOR * 2 ** (length - 1).bit_length() // 2
    spectrum = np.fft.rfft((differences - differences.mean()) * np.hanning(len(differences)), fft_size)
    return np.asarray(np.abs(spectrum) ** 2 + 1e-300)


def _find_frequencies(values: Floats) -> list[float]:
    """Return the spectral peaks of one segment."""
    if len(values) < _MIN_ROWS:
        return []
    power = _compute_periodogram(values, len(values))
    width = min(_MEDIAN_BAND_WIDTH * _ZERO_PADDING_FACTOR, len(power) - 1)
    noise_floor = np.median(power[1:].reshape(-1, width), axis=1)
    ratios = power / np.interp(np.arange(len(power)), (np.arange(len(noise_floor)) + 0.5) * width, noise_floor)
    ratios[: _MIN_PERIODS * 2 * (len(power) - 1) // (len(values) - 1)] = 0
    return _locate_peaks(power, ratios, _MIN_HARMONIC_RATIO) if ratios.max() > _MIN_PEAK_RATIO else []


def _find_pooled_frequencies(segments: list[Floats]) -> list[float]:
    """Return the prominent peaks of the mean periodogram, which does not depend on each segment's phase."""
    if len(segments) < 2:
        return []
    length = int(np.median([len(segment) for segment in segments]))
    chunks = [s[start : start + length] for s in segments for start in range(0, len(s) - length // 2, length)]
    periodograms = (_compute_periodogram(chunk, length) for chunk in chunks)
    power = np.sum([periodogram / periodogram.mean() for periodogram in periodograms], axis=0)
    bins_per_period = 2 * (len(power) - 1) / length
    radius = math.ceil(2.5 * bins_per_period)
    minima = sliding_window_view(np.pad(power, radius, "reflect"), radius + 1).min(axis=1)
    ratios = power / np.maximum(minima[:-radius], minima[radius:])
    ratios[: int(_MIN_POOLED_PERIODS * bins_per_period)] = 0
    noise_ratio = math.exp(_MIN_POOLED_Z_SCORE * math.sqrt(2 / len(chunks)))
    return _locate_peaks(power, ratios, max(_MIN_POOLED_PEAK_RATIO, noise_ratio))


def _locate_peaks(power: Floats, ratios: Floats, min_ratio: float) -> list[float]:
    """Return peak frequencies in radians per step, by parabolic interpolation, in descending order of `ratios`."""
    log_power = np.log(np.pad(power, 1, "reflect"))
    frequencies = []
    for peak in sorted(np.flatnonzero(ratios > min_ratio).tolist(), key=lambda index: -ratios[index]):
        left, center, right = log_power[peak : peak + 3]
        if left <= center > right:
            offset = (left - right) / (2 * (left - 2 * center + right))
            frequencies.append(math.pi * (peak + offset) / (len(power) - 1))
    return frequencies
