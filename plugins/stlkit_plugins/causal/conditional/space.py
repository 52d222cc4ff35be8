"""The search space: the predictors, the range of lags, and the terms that they admit."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats
from stlkit_plugins.causal.arrays import Indices, standardize_rows
from stlkit_plugins.causal.conditional.kernels import compute_rolling_extremum, compute_window_sums
from stlkit_plugins.causal.conditional.predictors import Codes, Predictor
from stlkit_plugins.causal.conditional.terms import AnyTerm, JointTerm, Term, TermForm, compute_term_cost
from stlkit_plugins.causal.grid import UniformGrid
from stlkit_plugins.causal.priors import PriorKnowledge

LAGS_PER_SCALE = 24
_COARSE_STRIDES = (4, 16, 64, 256)
_MIN_DEFAULT_LAG, _MAX_DEFAULT_LAG = 12, 384
_MAX_COUNT_WINDOW = 8
_MIN_SIGNALS_PER_FACTOR = 4
_MIN_SEGMENTS_FOR_UNBOUNDED_WINDOW = 4


@dataclass(frozen=True, eq=False)
class SearchSpace:
    grid: UniformGrid
    predictors: list[Predictor]
    max_lag: int
    unbounded_lag: int  # The `last_lag` that stands for an unbounded window, or 0 if those are not searched.
    common_factors: Floats
    priors: PriorKnowledge

    @classmethod
    def from_grid(cls, grid: UniformGrid, max_delay: int | None, priors: PriorKnowledge | None = None) -> Self:
        lengths = np.diff(grid.offsets)
        max_length = int(lengths.max())
        default_lag = max(_MIN_DEFAULT_LAG, min(max_length // 3, len(grid.position) // 8, _MAX_DEFAULT_LAG))
        max_lag = min(max_delay or default_lag, max_length - 1)
        strides = [1, *(stride for stride in _COARSE_STRIDES if stride * LAGS_PER_SCALE // 4 < max_lag)]
        predictors = [Predictor.from_channel(channel, grid, strides) for channel in grid.channels]
        unbounded_lag = max_length if len(lengths) >= _MIN_SEGMENTS_FOR_UNBOUNDED_WINDOW else 0
        factors = _extract_common_factors(predictors, grid)
        return cls(grid, predictors, max_lag, unbounded_lag, factors, priors or PriorKnowledge())

    @cached_property
    def names(self) -> list[str]:
        """The signal of each predictor."""
        return [predictor.channel.signal for predictor in self.predictors]

    def allows_edge(self, cause: int, effect: int) -> bool:
        names = self.names[cause], self.names[effect]
        return names[0] != names[1] and self.priors.allows_edge(*names)

    def requires_edge(self, cause: int, effect: int) -> bool:
        return (self.names[cause], self.names[effect]) in self.priors.required

    @cached_property
    def ranks(self) -> NDArray[np.float32]:
        """The standardized rank of each predictor at each row."""
        return _compute_ranks(self.predictors).astype(np.float32)

    def compute_spectrum(self, values: Floats) -> NDArray[np.complex64]:
        """Return the FFT of `values`, zero-padded by at least `max_lag` to an efficient size."""
        multiple = 2 ** max(1, len(values).bit_length() - 3)
        fft_size = -(-(len(values) + self.max_lag) // multiple) * multiple
        return np.asarray(np.fft.rfft(values.astype(np.float32), fft_size), np.complex64)

    @cached_property
    def conjugate_spectra(self) -> list[NDArray[np.complex64]]:
        return [self.compute_spectrum(np.diff(p.prefix_sums[TermForm.LEVEL])).conj() for p in self.predictors]

    def evaluate_predicate(self, term: Term) -> Codes:
        """Return 1 at each row where the predicate of a rule has held for its duration."""
        codes = self.predictors[term.predictor].codes
        in_band = ((codes >= term.low) & (codes <= term.high)).view(np.uint8)
        return np.asarray(compute_rolling_extremum(in_band, self.grid.position, term.duration, True))

    def evaluate_term(self, term: AnyTerm, rows: Indices) -> Floats:
        """Return the regression column of `term` at `rows`."""
        if isinstance(term, JointTerm):
            return term.build_column(lambda factor: self.evaluate_term(factor, rows))
        if not term.is_rule:
            prefix_sums = self.predictors[term.predictor].prefix_sums[term.form]
            return np.asarray(compute_window_sums(prefix_sums, self.grid.position, rows, term.first_lag, term.last_lag))
        held, position = self.evaluate_predicate(term), self.grid.position[rows]
        if term.form == TermForm.HELD and term.first_lag == term.last_lag:
            return np.asarray(held.take(rows - term.first_lag, mode="clip") * (position >= term.first_lag), float)
        prefix_counts = np.append(0, held.cumsum(dtype=np.int64))
        start, stop = self.grid.lag_rows(rows, term.last_lag), rows + 1 - np.minimum(term.first_lag, position + 1)
        counts = prefix_counts[stop] - prefix_counts[start]
        if term.form == TermForm.ONSET:
            counts[(position > term.last_lag) & (held[start - 1] > 0)] = 0
        return np.asarray(counts if term.form == TermForm.COUNT else counts > 0, float)

    def compute_cost(self, term: AnyTerm) -> float:
        if isinstance(term, JointTerm):  # The second factor is also a choice among the predictors.
            choice_count = len(self.predictors) * (term.width + 1) ** 2
            return sum(map(self.compute_cost, term.factors)) + math.log(choice_count)
        predictor, form, first_lag, last_lag, duration, low, high = term
        max_code = self.predictors[predictor].max_code
        end = None if last_lag == self.unbounded_lag else last_lag
        return compute_term_cost(form, first_lag, end, duration, max_code, low > 1 and high < max_code)

    def make_median_rule(self, predictor: int, lag: int) -> Term:
        max_code = self.predictors[predictor].max_code
        return Term(predictor, TermForm.HELD, lag, lag, 1, max_code // 2 + 1, max_code)

    def complement_rule(self, term: Term) -> Term | None:
        """Return the negation of a one-sided rule: the opposite predicate, with duration and window width swapped."""
        max_code = self.predictors[term.predictor].max_code
        if term.form != TermForm.HELD or term.last_lag > self.max_lag or (term.low > 1 and term.high < max_code):
            return None
        low, high = (1, term.low - 1) if term.high == max_code else (term.high + 1, max_code)
        timing = term.first_lag, term.first_lag + term.duration - 1, term.last_lag - term.first_lag + 1
        complement = Term(term.predictor, term.form, *timing, low, high)
        return complement if self.contains_term(complement.shift_lags(not term.first_lag)) else None

    def contains_term(self, term: Term) -> bool:
        predictor, form, first_lag, last_lag, duration, _, _ = term
        if not (1 <= first_lag <= last_lag and first_lag <= self.max_lag and 1 <= duration < 2 * self.max_lag + 12):
            return False
        if last_lag > self.max_lag:
            return last_lag == self.unbounded_lag and form == TermForm.HELD
        if form == TermForm.COUNT:
            return 0 < last_lag - first_lag < _MAX_COUNT_WINDOW
        return form >= TermForm.HELD or form < len(self.predictors[predictor].prefix_sums)


def _compute_ranks(predictors: list[Predictor]) -> Floats:
    return np.array([np.diff(p.prefix_sums[TermForm.RANK if p.max_code > 2 else TermForm.LEVEL]) for p in predictors])


def find_factor_loadings(correlation: Floats, row_count: int) -> Floats:
    """Return the eigenvectors of `correlation`, as columns, that explain as much as several whole signals."""
    if len(correlation) < 2 * _MIN_SIGNALS_PER_FACTOR:
        return np.empty((len(correlation), 0))
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    noise_eigenvalue = (1 + np.sqrt(len(correlation) / row_count)) ** 2  # The Marchenko-Pastur upper edge.
    return np.asarray(eigenvectors[:, eigenvalues > _MIN_SIGNALS_PER_FACTOR * noise_eigenvalue])


def _extract_common_factors(predictors: list[Predictor], grid: UniformGrid) -> Floats:
    """Return the leading principal components of the predictors' innovations.

    They are a proxy for an unrecorded common cause, which would otherwise link every pair of signals.
    """
    ranks = _compute_ranks(predictors).reshape(-1, len(grid.position))
    previous = ranks[:, grid.lag_rows(np.arange(ranks.shape[1]), 1)]
    innovations = standardize_rows(ranks - (ranks * previous).mean(axis=1, keepdims=True) * previous)
    return np.asarray(find_factor_loadings(innovations @ innovations.T / ranks.shape[1], ranks.shape[1]).T @ ranks)
