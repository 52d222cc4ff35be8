"""Predicts the features of unsimulated points from those of nearby simulations."""

from collections.abc import Callable

import numpy as np

from stlkit.plugin import Floats

_CAPACITY = 400  # Older simulations are overwritten, so a step's cost does not grow with the budget.
_NEIGHBOUR_COUNT = 60
_NOISE_VARIANCE = 1e-3


class Surrogate:
    """Kernel regression, with a linear and a Matérn 3/2 term, of the differences from a parent's features."""

    def __init__(self) -> None:
        self.count = 0
        self._points, self._features = np.empty((2, 0, 0))

    def add_simulation(self, point: Floats, features: Floats) -> None:
        if not self.count:
            self._points, self._features = np.empty((_CAPACITY, len(point))), np.empty((_CAPACITY, len(features)))
        self._points[self.count % _CAPACITY], self._features[self.count % _CAPACITY] = point, features
        self.count += 1

    def fit_predictor(self, parent: Floats, parent_features: Floats) -> Callable[[Floats], Floats]:
        """Return a function from points near `parent` to their predicted features."""
        offsets = self._points[: self.count] - parent
        nearest = np.einsum("ij,ij->i", offsets, offsets).argsort()[:_NEIGHBOUR_COUNT]
        scale = np.sqrt(np.square(offsets[nearest]).sum() / len(nearest)) + 1e-9
        known = offsets[nearest] / scale
        covariance = _compute_covariance(known, known) + _NOISE_VARIANCE * np.eye(len(known))
        coefficients = np.linalg.inv(covariance) @ (self._features[nearest] - parent_features)

        def predict_features(points: Floats) -> Floats:
            covariances = _compute_covariance((points - parent) / scale, known)
            return np.asarray(parent_features + covariances @ coefficients)

        return predict_features


def _compute_covariance(rows: Floats, columns: Floats) -> Floats:
    """Return the covariance between two sets of offsets, for a function that is 0 at the origin."""
    row_norms, column_norms, products = np.square(rows).sum(1)[:, None], np.square(columns).sum(1), rows @ columns.T
    matern = _evaluate_matern(row_norms + column_norms - 2 * products) + 1
    return np.asarray(products + matern - _evaluate_matern(row_norms) - _evaluate_matern(column_norms))


def _evaluate_matern(squared_distances: Floats) -> Floats:
    distances = np.sqrt(3 * squared_distances.clip(0))
    return np.asarray((1 + distances) * np.exp(-distances))
