"""Surrogate data, which preserves a signal's own structure and removes its dependence on other signals."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from stlkit.plugin import Floats, Traces
from stlkit_plugins.causal.arrays import Indices
from stlkit_plugins.causal.grid import MAX_DISCRETE_VALUES
from stlkit_plugins.causal.seasonality import SeasonalBasis

_MIN_PERMUTATIONS = 5000
_MAX_TREND_DEGREE = 8
_BLOCK_COUNT = 6


@dataclass(frozen=True)
class SurrogateTest:
    alpha: float
    surrogate_count: int
    seed: int

    def compute_p_value(self, observed: float, surrogate_scores: Iterable[float]) -> float:
        """Return the fraction of scores that reach `observed`. Stop early once it must exceed `alpha`."""
        exceedance_count = 1
        for drawn_count, score in enumerate(islice(surrogate_scores, self.surrogate_count), 1):
            exceedance_count += bool(score >= observed - 1e-12)
            if exceedance_count > self.alpha * (self.surrogate_count + 1):
                return exceedance_count / (drawn_count + 1)
        return exceedance_count / (self.surrogate_count + 1)


def _group_by_label(traces: Traces) -> list[Indices]:
    labels = np.array(traces.labels or ("",) * len(traces))
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def can_permute_traces(traces: Traces) -> bool:
    return sum(math.lgamma(len(group) + 1) for group in _group_by_label(traces)) >= math.log(_MIN_PERMUTATIONS)


def generate_permutations(traces: Traces, rng: np.random.Generator) -> Iterator[Indices]:
    """Permute the traces within each class, so that formulas learned from the labels have no advantage."""
    groups = _group_by_label(traces)
    while True:
        order = np.arange(len(traces))
        for group in groups:
            order[group] = rng.permutation(group)
        yield order


def generate_block_shuffles(traces: Traces, name: str, rng: np.random.Generator) -> Iterator[Traces]:
    """Shuffle blocks of the signal `name` in equal-length `traces`, preserving its trend and seasonality.

    Circular shifts alone do not suffice: under a search over delays, too few of them are effectively distinct.
    """
    values = traces.signals[name].reshape(len(traces), -1)
    step_count, baseline = values.shape[1], _fit_trend_and_seasonality(values)
    while True:
        blocks = np.split(values - baseline, np.sort(rng.integers(0, step_count, _BLOCK_COUNT - 1)), axis=1)
        shuffled = np.concatenate([blocks[index] for index in rng.permutation(_BLOCK_COUNT)], axis=1)
        shuffled = np.roll(shuffled, rng.integers(step_count), axis=1) + baseline
        yield replace(traces, signals={name: shuffled.ravel()})


def _fit_trend_and_seasonality(values: Floats) -> Floats:
    known = np.isfinite(values)
    if len(np.unique(values[known])) <= MAX_DISCRETE_VALUES:
        return np.zeros_like(values)
    length = values.shape[1]
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, length), min(_MAX_TREND_DEGREE, 1 + length // 50))
    coefficients = [np.linalg.lstsq(basis[rows], trace[rows])[0] for trace, rows in zip(values, known, strict=True)]
    trend = np.array(coefficients) @ basis.T
    residual = np.where(known, values - trend, 0).ravel()
    seasonal = SeasonalBasis.detect(residual, np.arange(0, len(residual), length)).project_columns(residual)
    return np.asarray(trend + seasonal.reshape(-1, length))
