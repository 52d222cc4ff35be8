"""The significance of a term, corrected for the search that selected it."""

import math

import numpy as np

from stlkit.plugin import Floats
from stlkit_plugins.causal.conditional.kernels import compute_chernoff_exponent, compute_variance_inflation
from stlkit_plugins.causal.conditional.regression import LeastSquaresFit

_MAX_AUTOCORRELATION_LAG = 32
# The approximate maximum shift of a z-score that is due to regressing on a random walk.
_MAX_UNIT_ROOT_BIAS = 2.0


def compute_z_score(column: Floats, fit: LeastSquaresFit, is_graded: bool) -> float:
    """Return the z-score of adding `column` to `fit`, corrected for the residual's tails and autocorrelation."""
    direction = fit.orthonormalize_columns(column[None])[0]
    if not (coefficient := float(direction @ fit.residual)):
        return 0.0
    residual = fit.residual - coefficient * direction
    exponent = compute_chernoff_exponent(direction, fit.residual / math.sqrt(fit.sum_of_squares))
    z_squared = 2 * exponent * fit.degrees_of_freedom / len(column)
    if residual @ residual > 1e-6 * fit.sum_of_squares:
        if is_graded:  # Use the robust variance: unlinked signals with correlated noise levels have large products.
            variance = float(np.sum((direction * residual) ** 2)) * len(column) / fit.degrees_of_freedom  # HC1
            z_squared = min(z_squared, coefficient**2 / max(variance, 1e-300))
        z_squared /= compute_variance_inflation(direction, residual, min(_MAX_AUTOCORRELATION_LAG, len(column) // 16))
    return math.sqrt(z_squared)


def compute_cycle_z_score(column: Floats, fit: LeastSquaresFit, cycle_length: int) -> float:
    """Return a z-score for which the `cycle_length` rows of a cycle may be dependent, as by a common amplitude."""
    direction = fit.orthonormalize_columns(column[None])[0]
    coefficient = float(direction @ fit.residual)
    prefix_sums = np.pad(np.cumsum(direction * (fit.residual - coefficient * direction)), cycle_length, "edge")
    # The Newey-West variance, whose Bartlett kernel equals a mean of squared moving sums.
    variance = np.sum((prefix_sums[cycle_length:] - prefix_sums[:-cycle_length]) ** 2) / cycle_length
    return min(abs(coefficient) / math.sqrt(variance + 1e-300), compute_z_score(column, fit, False))


def correct_unit_root_bias(z_with_level: float, z_without_level: float) -> float:
    """A random walk's level correlates spuriously with any slow term, so the term must also count without it."""
    return min(z_with_level, max(z_without_level, z_with_level - _MAX_UNIT_ROOT_BIAS))


def compute_p_value(z_score: float, cost: float) -> float:
    """Return the two-sided tail probability divided by the term's Bonferroni weight, `exp(-cost)`."""
    return min(1.0, max(math.erfc(z_score / math.sqrt(2)) * math.exp(cost), 1e-300))
