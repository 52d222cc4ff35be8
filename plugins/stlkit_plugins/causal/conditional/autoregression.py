"""The null model: a regression of a signal's next difference on its own past and on time. A cause must improve it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats
from stlkit_plugins.causal.arrays import Indices, Mask, subsample_indices
from stlkit_plugins.causal.conditional.predictors import Predictor
from stlkit_plugins.causal.conditional.regression import LeastSquaresFit
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.grid import MAX_DISCRETE_VALUES, MIN_TRANSITIONS, UniformGrid
from stlkit_plugins.causal.seasonality import SeasonalBasis

_MAX_ROWS = 200_000
_MIN_LAGS, _MAX_LAGS, _MAX_COSINES = 2, 24, 48
_MIN_ROWS_PER_COLUMN = 12
_COMMON_FACTOR_LAGS = 6
_MIN_IDLE_FRACTION = 0.01
# In twice the log-likelihood. It is low because omitting a column risks a false edge.
_COLUMN_PENALTY = 2.5
_UNIT_ROOT_T_STATISTIC = 4.5
_MIN_HETEROSCEDASTICITY_GAIN = 12.0
_MIN_PROFILE_SEGMENTS, _PROFILE_BIN_COUNT, _MIN_PROFILE_VARIANCE = 8, 8, 0.03
_MAX_START_ROWS, _MIN_START_VARIANCE_RATIO = 6, 3.0


@dataclass(frozen=True, eq=False)
class Autoregression:
    rows: Indices
    scale: float  # The unit of the fits' target, in the signal's unit.
    fit: LeastSquaresFit
    unit_root_fit: LeastSquaresFit | None  # `fit` without the signal's level, if the signal may be a random walk.
    total_sum_of_squares: float
    idle: Mask | None  # The rows before which a continuous signal was constant, as when saturated or switched off.
    detect_seasonality: Callable[[], SeasonalBasis]  # Deferred, because it is needed only if the signal has a cause.


def fit_autoregression(space: SearchSpace, effect: int, seasonal: SeasonalBasis | None = None) -> Autoregression | None:
    """Return the null model of the channel `effect`, or None if it has too few changes to predict."""
    target, grid = space.predictors[effect], space.grid
    refresh_rows = _find_refresh_rows(target, grid)
    known, values = ~np.isnan(target.channel.values[refresh_rows]), target.values[refresh_rows]
    scale = max(float(np.ptp(values)), 1e-300)
    values = (values - values.mean()) / scale
    indices = np.arange(len(refresh_rows))
    position = indices - np.maximum.accumulate(indices * (grid.position[refresh_rows] == 0))
    # Long traces skip their first rows, whose history is incomplete.
    samples = np.flatnonzero((position > min(int(position.max()) // 50, 4)) & known & np.roll(known, 1))
    samples = subsample_indices(samples, _MAX_ROWS)
    difference, history = values[samples] - values[samples - 1], position[samples]
    if len(samples) < MIN_TRANSITIONS or not difference.any():
        return None
    level = values[None, samples - 1]
    idle = (values[samples - 1] == values[samples - np.minimum(history, 2)]) & (history > 1)
    has_idle_state = target.max_code > MAX_DISCRETE_VALUES and _MIN_IDLE_FRACTION < idle.mean() < 1 - _MIN_IDLE_FRACTION
    fixed = np.array([np.ones(len(samples)), history, *[idle] * int(has_idle_state)])
    trend_fit = LeastSquaresFit.from_target(difference, np.ones(len(samples)), seasonal).add_columns(fixed)
    lagged = _build_lagged_differences(values, samples, history)
    count, fit = trend_fit.add_columns(level).select_leading_columns(lagged, _COLUMN_PENALTY, _MIN_LAGS)
    selected = [fixed, lagged[:count]]
    level_gain = trend_fit.add_columns(lagged[:count]).sum_of_squares - fit.sum_of_squares
    has_unit_root = level_gain < _UNIT_ROOT_T_STATISTIC**2 * fit.variance
    rows = refresh_rows[samples]
    factors = [space.common_factors[:, grid.lag_rows(rows, lag)] for lag in range(1, _COMMON_FACTOR_LAGS + 1)]
    cosines, deviations = _build_cosine_basis(grid.position[rows]), _build_mean_deviations(values, samples, history)
    for block in (np.concatenate(factors), cosines, deviations):
        count, fit = fit.select_leading_columns(block, _COLUMN_PENALTY)
        selected.append(block[:count])
    weights = _estimate_start_weights(fit.residual, history)
    if len(grid.offsets) > _MIN_PROFILE_SEGMENTS:
        weights *= _estimate_profile_weights(fit.residual * weights, history)
    weights *= _estimate_weights(fit.residual * weights)
    unit_root_fit = LeastSquaresFit.from_target(difference, weights, seasonal).add_columns(np.concatenate(selected))
    return Autoregression(
        rows,
        scale,
        unit_root_fit.add_columns(level).merge_blocks(),
        unit_root_fit if has_unit_root else None,
        LeastSquaresFit.from_target(difference, weights).sum_of_squares,
        idle if has_idle_state else None,
        lambda: SeasonalBasis.detect(values, np.flatnonzero(position == 0)).select_rows(samples),
    )


def _find_refresh_rows(target: Predictor, grid: UniformGrid) -> Indices:
    """Return the rows with a new sample: each change, and one row per refresh period while the value is constant."""
    rows, period = np.arange(len(target.codes)), target.refresh_period
    if period == 1:
        return rows
    changed = np.append(True, np.diff(target.values) != 0) | (grid.position == 0)
    since_change = rows - np.maximum.accumulate(rows * changed)
    until_change = np.minimum.accumulate(np.where(changed, rows, len(rows))[::-1])[::-1] - rows
    return np.flatnonzero(changed | ((since_change % period == 0) & (until_change > period // 2)))


def _build_lagged_differences(values: Floats, samples: Indices, history: Indices) -> Floats:
    lags = np.arange(1, min(_MAX_LAGS, len(samples) // _MIN_ROWS_PER_COLUMN, int(history.max()) - 1) + 1)[:, None]
    return np.where(lags < history, np.diff(values, prepend=0).take(samples - lags, mode="clip"), 0)


def _build_cosine_basis(position: NDArray[np.int32]) -> Floats:
    """Return a DCT basis over the trace, lowest frequency first. It absorbs drift and the traces' common profile."""
    length = int(position.max()) + 1
    orders = np.arange(1, min(_MAX_COSINES, len(position) // (2 * _MIN_ROWS_PER_COLUMN), length - 2) + 1)
    cosine_table = np.cos(np.arange(4 * length) * (np.pi / (2 * length)))
    return np.asarray(cosine_table[orders[:, None] * (2 * position + 1) % (4 * length)])


def _compute_trailing_means(values: Floats, samples: Indices, lengths: Indices) -> Floats:
    prefix_sums = np.append(0, values.cumsum())
    return np.asarray((prefix_sums[samples] - prefix_sums[samples - lengths]) / lengths)


def _build_mean_deviations(values: Floats, samples: Indices, history: Indices) -> Floats:
    """Return the previous value minus its trailing mean, for windows of increasing length."""
    lengths = np.array([length for length in (8, 32, 128, 512) if length < 4 * history.max()], int)[:, None]
    return np.asarray(values[samples - 1] - _compute_trailing_means(values, samples, np.minimum(lengths, history)))


def _estimate_start_weights(residual: Floats, history: Indices) -> Floats:
    """Downweight a segment's first rows if their short history predicts much worse, as for a smooth signal."""
    groups = np.minimum(history, _MAX_START_ROWS + 1)
    variances = np.bincount(groups, residual**2) / np.maximum(np.bincount(groups), 1)
    ratios = variances / max(variances[-1], 1e-300)
    return np.asarray(np.where(ratios > _MIN_START_VARIANCE_RATIO, ratios, 1)[groups] ** -0.5)


def _estimate_profile_weights(residual: Floats, history: Indices) -> Floats:
    """Return the reciprocal noise level by position, if the segments share one. Recent residuals miss its reset."""
    groups = history * _PROFILE_BIN_COUNT // (history.max() + 1)
    ratios = np.bincount(groups, residual**2) / np.maximum(np.bincount(groups), 1) / (np.mean(residual**2) + 1e-300)
    variances = np.maximum(ratios, _MIN_PROFILE_VARIANCE)[groups]
    is_significant = -np.log(variances).sum() > _PROFILE_BIN_COUNT * _MIN_HETEROSCEDASTICITY_GAIN
    return variances**-0.5 if is_significant else np.ones(len(residual))


def _estimate_weights(residual: Floats) -> Floats:
    """Return the reciprocal of the noise's standard deviation, as predicted from recent residuals."""
    squares = residual**2 / max(float(np.mean(residual**2)), 1e-300)
    samples = np.arange(1, len(residual))
    trailing = _compute_trailing_means(squares, samples, np.minimum(np.array([4, 16, 64])[:, None], samples))
    estimates = np.concatenate([trailing[1:], trailing.mean(axis=0, keepdims=True)])
    variances = np.concatenate([0.5 + 0.5 * estimates, 0.1 + 0.9 * estimates])
    loss = np.log(variances).mean(axis=1) + np.log((squares[1:] / variances).mean(axis=1) + 1e-300)
    if len(samples) * (np.log(squares[1:].mean() + 1e-300) - loss.min()) < _MIN_HETEROSCEDASTICITY_GAIN:
        return np.ones(len(residual))
    return np.append(1, variances[loss.argmin()] ** -0.5)
