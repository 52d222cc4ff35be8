"""Incremental weighted least squares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats
from stlkit_plugins.causal.periodicity import PhaseProfile
from stlkit_plugins.causal.seasonality import SeasonalBasis

type Seasonal = SeasonalBasis | PhaseProfile

# Added to the diagonal of the Gram matrix, so that a collinear column contributes nothing.
_RIDGE = 1e-11
_MIN_UNIQUE_FRACTION = 1e-7
_OUTLIER_Z_SCORE = 3.5


@dataclass(frozen=True, eq=False)
class _Block:
    """Weighted `vectors` of shape (columns, rows). They are orthonormal, or become so if multiplied by `whitening`."""

    vectors: Floats
    weights: Floats
    whitening: Floats | None = None

    def project_columns(self, weighted: Floats) -> Floats:
        products = weighted @ self.vectors.T
        if self.whitening is not None:
            products = (products @ self.whitening.T) @ self.whitening
        return np.asarray(products @ self.vectors)

    @cached_property
    def design(self) -> NDArray[np.float32]:
        return np.ascontiguousarray((self.vectors * self.weights).T, np.float32)


def _compute_whitening(weighted: Floats) -> Floats:
    return np.asarray(np.linalg.inv(np.linalg.cholesky(weighted @ weighted.T + _RIDGE * np.eye(len(weighted)))))


def _orthonormalize_rows(weighted: Floats) -> Floats:
    if len(weighted) == 1:
        return weighted / math.sqrt(weighted[0] @ weighted[0] + _RIDGE)
    return np.asarray(_compute_whitening(weighted) @ weighted)


@dataclass(frozen=True, eq=False)
class LeastSquaresFit:
    """The `residual` of the weighted target against mutually orthogonal `blocks`, which derived fits share.

    Both are orthogonal to `seasonal`. `design` omits it, so the search underestimates the gain of periodic columns.
    """

    weights: Floats
    blocks: tuple[_Block, ...]
    residual: Floats
    seasonal: Seasonal | None = None

    @classmethod
    def from_target(cls, target: Floats, weights: Floats, seasonal: Seasonal | None = None) -> LeastSquaresFit:
        fit = cls(weights, (), target * weights, seasonal and seasonal.apply_weights(weights))
        fit._orthogonalize_in_place(fit.residual)
        return fit

    def refit(self, weights: Floats, seasonal: Seasonal | None, columns: Sequence[Floats] = ()) -> LeastSquaresFit:
        """Return a fit with other weights and further `columns`. It serves tests, but has no `design` for a search.

        The residual serves as the target, because the two differ only by columns that are fitted again.
        """
        fit = self.from_target(self.residual / self.weights, weights, seasonal)
        vectors = np.concatenate([*(block.vectors for block in self.blocks), *columns])
        vectors[: self.column_count] *= weights / self.weights
        vectors[self.column_count :] *= weights
        block = _Block(fit._residualize_in_place(vectors), weights, _compute_whitening(vectors))
        return replace(fit, blocks=(block,), residual=fit.residual - block.project_columns(fit.residual))

    def reweight(self, weights: Floats, columns: Sequence[Floats] = ()) -> LeastSquaresFit:
        return self.refit(weights, self.seasonal and self.seasonal.apply_weights(1 / self.weights), columns)

    def _orthogonalize_in_place(self, weighted: Floats) -> Floats:
        for block in self.blocks:
            weighted -= block.project_columns(weighted)
        if self.seasonal:
            weighted -= self.seasonal.project_columns(weighted)
        return weighted

    def _residualize_in_place(self, weighted: Floats) -> Floats:
        weighted /= np.maximum(np.sqrt(np.einsum("ij,ij->i", weighted, weighted)), 1e-150)[:, None]
        return self._orthogonalize_in_place(weighted)

    @cached_property
    def column_count(self) -> int:
        return sum(len(block.vectors) for block in self.blocks)

    @cached_property
    def sum_of_squares(self) -> float:
        return float(self.residual @ self.residual)

    @cached_property
    def degrees_of_freedom(self) -> int:
        return max(len(self.residual) - self.column_count - (self.seasonal.rank if self.seasonal else 0), 1)

    @cached_property
    def variance(self) -> float:
        return max(self.sum_of_squares / self.degrees_of_freedom, 1e-300)

    @cached_property
    def design(self) -> NDArray[np.float32]:
        """The weighted (residual, *basis, weights) as columns. Products with them give a candidate column's gain."""
        residual, weights = ((values * self.weights)[:, None] for values in (self.residual, self.weights))
        return np.concatenate([residual, *(block.design for block in self.blocks), weights], axis=1, dtype=np.float32)

    def compute_gains(self, columns: Floats) -> list[float]:
        """Return the sum of squares that each of `columns` explains by itself."""
        weighted = columns * self.weights
        totals = np.einsum("ij,ij->i", weighted, weighted)
        remaining = totals - sum(np.square(weighted @ block.vectors.T).sum(axis=1) for block in self.blocks)
        remaining[remaining <= _MIN_UNIQUE_FRACTION * totals] = np.inf
        return list(((weighted @ self.residual) ** 2 / remaining).tolist())

    def residualize_columns(self, columns: Floats) -> Floats:
        """Return the weighted `columns`, scaled to norm 1, minus their projections on the fit."""
        return self._residualize_in_place(columns * self.weights)

    def orthonormalize_columns(self, columns: Floats) -> Floats:
        """Orthonormalize the weighted `columns`, in order, against the fit and each other."""
        return _orthonormalize_rows(self.residualize_columns(columns))

    def add_residualized(self, residualized: Floats) -> LeastSquaresFit:
        """Like `add_columns`, for the results of `residualize_columns`."""
        return self._extend_basis(_orthonormalize_rows(residualized))

    def merge_blocks(self) -> LeastSquaresFit:
        return replace(self, blocks=(_Block(np.concatenate([block.vectors for block in self.blocks]), self.weights),))

    def compute_coefficients(self, columns: Floats) -> Floats:
        """Return the coefficients that `columns` get if they are added together."""
        weighted = self._orthogonalize_in_place(columns * self.weights)
        return np.asarray(np.linalg.lstsq(weighted @ weighted.T, weighted @ self.residual, rcond=_RIDGE)[0])

    def add_columns(self, columns: Floats) -> LeastSquaresFit:
        return self._extend_basis(self.orthonormalize_columns(columns)) if len(columns) else self

    def _extend_basis(self, directions: Floats) -> LeastSquaresFit:
        residual = self.residual - (directions @ self.residual) @ directions
        return LeastSquaresFit(self.weights, (*self.blocks, _Block(directions, self.weights)), residual, self.seasonal)

    def clip_outliers(self) -> LeastSquaresFit:
        """Winsorize the residual, so that a few outliers neither create nor mask a link."""
        residual = self.residual
        if np.abs(residual).max() <= _OUTLIER_Z_SCORE * math.sqrt(self.sum_of_squares / len(residual)):
            return self
        for _ in range(2):
            limit = _OUTLIER_Z_SCORE * math.sqrt(residual @ residual / len(residual))
            residual = np.clip(residual, -limit, limit)
        return LeastSquaresFit(self.weights, self.blocks, self._orthogonalize_in_place(residual), self.seasonal)

    def select_leading_columns(self, columns: Floats, penalty: float, minimum: int = 0) -> tuple[int, LeastSquaresFit]:
        """Return the number of leading `columns` that minimizes deviance plus `penalty` per column, and their fit."""
        if not len(columns):
            return 0, self
        directions, total = self.orthonormalize_columns(columns), self.sum_of_squares
        remaining = total - np.append(0, np.cumsum((directions @ self.residual) ** 2))
        deviance = self.degrees_of_freedom * np.log(np.maximum(remaining, 1e-14 * total + 1e-300))
        minimum = min(minimum, len(columns))
        count = minimum + int((deviance + penalty * np.arange(len(remaining)))[minimum:].argmin())
        return count, self._extend_basis(directions[:count])
