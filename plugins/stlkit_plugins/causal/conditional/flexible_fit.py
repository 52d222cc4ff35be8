"""A regression in which the known causes may have any nonlinear response and a long memory."""

from collections import Counter

import numpy as np

from stlkit.plugin import Floats
from stlkit_plugins.causal.arrays import Indices, Mask
from stlkit_plugins.causal.conditional.kernels import compute_exponential_sums
from stlkit_plugins.causal.conditional.predictors import Predictor
from stlkit_plugins.causal.conditional.regression import LeastSquaresFit
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.conditional.terms import AnyTerm, JointTerm, Term, TermForm
from stlkit_plugins.causal.grid import UniformGrid

_KNOT_QUANTILES = (0.01, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.99)
_DECAYS = 1 - 0.5 ** np.arange(8)
_SPLINE_LAG_COUNT, _EXPLICIT_LAG_COUNT = 2, 6
_JOINT_SHIFTS = (1, 2, 3)
_MIN_CODES_OF_BINNED_SIGNAL = 100
_MAX_WARMUP_ROWS = 60
_MIN_ROWS_PER_COLUMN = 10
_MAX_UNRELIABLE_FRACTION = 0.5
_UNRELIABLE_ROW_WEIGHT = 1e-4


def add_flexible_terms(
    fit: LeastSquaresFit, space: SearchSpace, rows: Indices, causes: list[AnyTerm]
) -> LeastSquaresFit:
    """Add splines and distributed lags for each predictor in `causes`, and downweight rows where one is unreliable."""
    terms = [*cause.factors for cause in causes]
    grid, first_terms = space.grid, {term.predictor: term for term in reversed(terms)}
    masks = [_find_unreliable_rows(space.predictors[index], term, grid, rows) for index, term in first_terms.items()]
    masks += [_find_borderline_rows(space, term, rows) for term in terms if term.is_rule]
    unreliable = np.logical_or.reduce(masks)
    weights = fit.weights * np.where(
        unreliable & (unreliable.mean() < _MAX_UNRELIABLE_FRACTION), _UNRELIABLE_ROW_WEIGHT, 1
    )
    max_columns, columns = fit.degrees_of_freedom // (_MIN_ROWS_PER_COLUMN * 2 * len(first_terms)), []
    for index, term in first_terms.items():
        predictor, lags = space.predictors[index], Counter(t.first_lag for t in terms if t.predictor == index)
        splines = [build_spline_basis(predictor, lag, grid, rows) for lag, _ in lags.most_common(_SPLINE_LAG_COUNT)]
        columns += [np.concatenate(splines)[:max_columns], _build_lag_basis(predictor, term, grid, rows)[:max_columns]]
    for joint in (cause for cause in causes if isinstance(cause, JointTerm)):
        columns += [space.evaluate_term(joint.shift_lags(steps), rows)[None] for steps in _JOINT_SHIFTS]
    return fit.reweight(weights, columns)


def _find_borderline_rows(space: SearchSpace, rule: Term, rows: Indices) -> Mask:
    """Mark rows that depend on where in its bin a threshold lies. A second effect of the rule would predict those."""
    max_code = space.predictors[rule.predictor].max_code
    if max_code < _MIN_CODES_OF_BINNED_SIGNAL:
        return np.zeros(len(rows), bool)
    low, high = rule.low > 1, rule.high < max_code
    wider, narrower = (rule._replace(low=rule.low - low * step, high=rule.high + high * step) for step in (1, -1))
    return np.asarray(space.evaluate_term(wider, rows) != space.evaluate_term(narrower, rows))


def _find_unreliable_rows(predictor: Predictor, term: Term, grid: UniformGrid, rows: Indices) -> Mask:
    """Mark rows where `term` reads a missing value or an outlier, or that depend on values before the segment."""
    imputed_counts = np.append(0, np.cumsum(predictor.values != predictor.channel.values))
    oldest = grid.lag_rows(rows, min(term.last_lag, term.first_lag + _EXPLICIT_LAG_COUNT) + term.duration - 1)
    warmup = grid.position[rows] < term.first_lag + np.minimum(grid.remaining[rows] // 10, _MAX_WARMUP_ROWS)
    return np.asarray(imputed_counts[grid.lag_rows(rows, term.first_lag) + 1] > imputed_counts[oldest]) | warmup


def build_spline_basis(predictor: Predictor, lag: int, grid: UniformGrid, rows: Indices) -> Floats:
    """Return hinge functions of the value at `lag`, one per knot."""
    if predictor.max_code <= len(_KNOT_QUANTILES) + 3:
        knots = predictor.bin_medians[:-1]
    else:
        knots = predictor.bin_medians[(np.array(_KNOT_QUANTILES) * predictor.max_code).astype(int)]
    return np.asarray(np.maximum(predictor.values[grid.lag_rows(rows, lag)] - knots[:, None], 0))


def _build_lag_basis(predictor: Predictor, term: Term, grid: UniformGrid, rows: Indices) -> Floats:
    """Return the values at the lags around `term.first_lag`, and exponentially weighted sums of older values."""
    values, stop = np.diff(predictor.prefix_sums[TermForm.LEVEL]), term.first_lag + _EXPLICIT_LAG_COUNT
    lags = np.arange(max(1, term.first_lag - _EXPLICIT_LAG_COUNT // 2), stop)[:, None]
    older = compute_exponential_sums(values, grid.position, _DECAYS)[grid.lag_rows(rows, stop)].T
    return np.concatenate([values[grid.lag_rows(rows, lags)], older])
