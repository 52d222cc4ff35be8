"""Approximate scores of all terms of a predictor at each time scale, which initialize the exact search."""

import math
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats
from stlkit_plugins.causal.arrays import Indices
from stlkit_plugins.causal.conditional import kernels
from stlkit_plugins.causal.conditional.predictors import sum_blocks
from stlkit_plugins.causal.conditional.regression import LeastSquaresFit
from stlkit_plugins.causal.conditional.space import LAGS_PER_SCALE, SearchSpace
from stlkit_plugins.causal.conditional.terms import JointTerm, ScoredTerm, Term, TermForm, compute_term_cost

_MAX_INTERACTION_ROWS = 20_000
# The factors' lags differ by at most `_MAX_LAG_OFFSET`, and by less if pairs times offsets would exceed the budget.
_MAX_LAG_OFFSET, _INTERACTION_BUDGET = 5, 20_000


class _BlockResidual(NamedTuple):
    """The residual in blocks of `stride` rows, at unit variance. `leads[t]` holds the blocks after block t."""

    stride: int
    position: NDArray[np.int32]
    leads: NDArray[np.float32]


class TermScreen:
    def __init__(self, space: SearchSpace, rows: Indices, fit: LeastSquaresFit) -> None:
        self.space, self._residual = space, np.zeros(len(space.grid.position))
        deviation = math.sqrt(fit.variance * (fit.weights @ fit.weights) / len(self._residual))
        self._residual[rows] = fit.residual * fit.weights / deviation
        self._blocks = [self._downsample_residual(scale.stride) for scale in space.predictors[0].scales]

    def find_graded_term(self, index: int) -> Term:
        candidates = []
        for scale, (stride, _, leads) in zip(self.space.predictors[index].scales, self._blocks, strict=True):
            sums = scale.features @ leads
            scores = sums * sums / len(leads) - 2 * _get_graded_costs(stride)[: len(sums), : sums.shape[1]]
            form, lag = divmod(int(scores.argmax()), sums.shape[1])
            candidates.append(ScoredTerm(scores[form, lag], Term(index, form, *self._get_lag_window(lag + 1, stride))))
        return max(candidates).term

    def find_long_lag_term(self, index: int) -> ScoredTerm:
        """Return the best single lag beyond the finest scale. Block sums would average out a fast predictor."""
        lags = range(LAGS_PER_SCALE + 1, self.space.max_lag + 1)
        if not lags:
            return ScoredTerm(-math.inf, Term(index, TermForm.LEVEL, 1, 1))
        sums = np.fft.irfft(self._spectrum * self.space.conjugate_spectra[index])[lags.start : lags.stop]
        lag = lags[best := int(np.abs(sums).argmax())]
        term = Term(index, TermForm.LEVEL, lag, lag)
        return ScoredTerm(float(sums[best]) ** 2 / len(self._residual) - 2 * self.space.compute_cost(term), term)

    @cached_property
    def _spectrum(self) -> NDArray[np.complex64]:
        return self.space.compute_spectrum(self._residual)

    def find_rule_term(self, index: int) -> ScoredTerm:
        predictor = self.space.predictors[index]
        candidates = [ScoredTerm(-math.inf, Term(index, TermForm.LEVEL, 1, 1))]
        edges = [*predictor.coarse_starts, predictor.max_code + 1]
        for scale, (stride, position, leads) in zip(predictor.scales, self._blocks, strict=True):
            choices = _get_rule_choices(stride)
            counts = np.zeros((len(choices), len(edges) + 1, len(edges)))
            sums = np.zeros((*counts.shape, leads.shape[1]), np.float32)
            for choice, (form, duration) in enumerate(choices):
                if form == TermForm.HELD:
                    kernels.accumulate_bands(scale.codes, position, leads, duration, sums[choice], counts[choice])
                else:  # At an onset the predicate has held for `duration` steps, but not for `duration + 1`.
                    sums[choice] = sums[duration - 1] - sums[duration]
                    counts[choice] = counts[duration - 1] - counts[duration]
            costs = _get_rule_costs(stride, predictor.max_code)
            score, choice, lag, low, high = kernels.find_best_band(sums, counts, len(leads), costs)
            if math.isfinite(score):
                form, duration = choices[choice]
                timing = *self._get_lag_window(lag, stride), (duration - 1) * stride + 1
                candidates.append(ScoredTerm(score, Term(index, form, *timing, edges[low - 1], edges[high] - 1)))
        return max(candidates)

    def find_interactions(self, predictors: list[int]) -> list[tuple[float, JointTerm]]:
        """Score, for each of `predictors`, the best product of its rank and another's rank at a nearby lag."""
        step = -(-len(self._residual) // _MAX_INTERACTION_ROWS)
        ranks, leads = self.space.ranks[predictors], self._blocks[0].leads[::step].T.copy()
        offset_count = min(max(_INTERACTION_BUDGET // len(predictors) ** 2, 1), _MAX_LAG_OFFSET + 1, len(leads))
        older = np.concatenate([np.roll(ranks, offset, axis=1)[:, ::step] for offset in range(offset_count)])
        penalties, candidates = 4 * _get_graded_costs(1)[TermForm.LEVEL, : len(leads)], []
        for index, newer in enumerate(ranks[:, ::step]):
            sums = (older @ (leads * newer).T).reshape(offset_count, len(predictors), -1)
            scores = sums * sums / leads.shape[1] - penalties
            scores[:, index] = -np.inf
            offset, partner, lag = map(int, np.unravel_index(scores.argmax(), scores.shape))
            factors = (predictors[index], lag + 1), (predictors[partner], min(lag + 1 + offset, self.space.max_lag))
            left, right = (Term(predictor, TermForm.LEVEL, first, first) for predictor, first in sorted(factors))
            candidates.append((float(scores.max()), JointTerm(left, right)))
        return candidates

    def _downsample_residual(self, stride: int) -> _BlockResidual:
        grid, lag_count = self.space.grid, min(LAGS_PER_SCALE, -(-self.space.max_lag // stride))
        position, remaining = (counts[stride - 1 :: stride] // stride for counts in (grid.position, grid.remaining))
        blocks = sum_blocks(self._residual, stride) / math.sqrt(stride)
        return _BlockResidual(stride, position, kernels.build_lead_matrix(blocks, remaining, lag_count))

    def _get_lag_window(self, block_lag: int, stride: int) -> tuple[int, int]:
        return min(block_lag * stride - stride // 2, self.space.max_lag), min(block_lag * stride, self.space.max_lag)


@cache
def _get_rule_choices(stride: int) -> list[tuple[int, int]]:
    """List the (form, duration in blocks) to screen."""
    if stride > 1:
        return [*product([TermForm.HELD], (1, 2, 4, 7))]
    return [*product([TermForm.HELD], (1, 2, 3, 4, 5, 6, 9)), *product([TermForm.ONSET], (1, 2, 3, 4, 5))]


def _get_lags(stride: int) -> range:
    return range(stride, (LAGS_PER_SCALE + 1) * stride, stride)


@cache
def _get_graded_costs(stride: int) -> Floats:
    costs = [compute_term_cost(form, lag - stride // 2, lag) for form in TermForm.GRADED for lag in _get_lags(stride)]
    return np.reshape(costs, (-1, LAGS_PER_SCALE))


@cache
def _get_rule_costs(stride: int, max_code: int) -> Floats:
    costs = [
        compute_term_cost(form, lag, lag, (duration - 1) * stride + 1, max_code, is_band)
        for (form, duration), is_band, lag in product(_get_rule_choices(stride), (False, True), _get_lags(stride))
    ]
    return np.reshape(costs, (-1, 2, LAGS_PER_SCALE))
