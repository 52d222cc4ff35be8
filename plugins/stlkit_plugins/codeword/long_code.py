"""Learns a code of single predicates.

With a code of 1 and -1, the class with the lowest decoding loss is that with the highest sum of signed margins. So the
code is a linear classifier over the candidates, and is fitted as a logistic regression by forward selection.
"""

from collections.abc import Callable

import numpy as np

from stlkit.plugin import Floats, ast
from stlkit_plugins.codeword.candidates import CandidateTable
from stlkit_plugins.codeword.kernels import Float32Array, IndexArray

_RIDGE_WEIGHT, _VARIANCE_FLOOR = 30.0, 0.2
_PENALTY_PER_DEPTH = 1.5  # Short windows are many, and each is more likely to fit by chance.
_GROWTH = 0.7  # A round adds this fraction of the current length.
_MIN_SHORTLIST_SIZE, _MAX_ROUNDS = 96, 40
_ROUND_ITERATIONS, _FINAL_ITERATIONS, _HISTORY_SIZE = 6, 20, 6


def fit_long_code(table: CandidateTable, labels: IndexArray, length: int) -> tuple[Float32Array, list[ast.Formula]]:
    """Return a code (classes, formulas) for the class indices `labels`, and its up to `length` formulas."""
    regression = _CodeRegression(table, labels)
    for _ in range(_MAX_ROUNDS):
        size = len(regression.rows)
        # A short code gains from choosing each predicate after a refit.
        count = max(1, min(regression.class_count // 2, length // 12), int(size * min(_GROWTH, length / 200)))
        if size >= length or not regression.add_predicates(min(count, length - size)):
            break
        regression.refit_weights(_ROUND_ITERATIONS)
    regression.refit_weights(_FINAL_ITERATIONS)
    return regression.export_code()


class _CodeRegression:
    """The logit of class c is `biases[c]` plus the sum over k of `code[c, k] * weights[k] * values[rows[k]]`."""

    def __init__(self, table: CandidateTable, labels: IndexArray) -> None:
        self.table, self.values, self.class_count = table, table.values, int(labels.max()) + 1
        self.targets = np.ascontiguousarray(np.eye(self.class_count, dtype=np.float32)[labels].T)
        self.priors = self.targets.mean(axis=1)
        self.class_means = (self.targets / self.targets.sum(axis=1, keepdims=True)) @ self.values.T
        within = np.maximum(1 - self.priors @ self.class_means**2, 0)
        relevance = _PENALTY_PER_DEPTH**-table.candidates.depths
        self.penalties = (
            _RIDGE_WEIGHT / len(labels) * (within + _VARIANCE_FLOOR) * relevance.mean() / relevance
        ).astype("f4")
        # A column is a cut through the classes, in descending order of their means.
        self.order = np.argsort(-self.class_means, axis=0)
        self.flat_order = self.order * len(self.values) + np.arange(len(self.values))
        self.mean_codes = 2 * np.cumsum(self.priors[self.order], axis=0) - 1
        self.rows, self.code = np.zeros(0, np.int64), np.zeros((self.class_count, 0), np.float32)
        self.weights, self.biases = np.zeros(0, np.float32), np.log(self.priors)

    def add_predicates(self, count: int) -> bool:
        """Add the `count` unused candidates whose Newton step gains most. Return whether any gains."""
        probabilities = _apply_softmax((self.code * self.weights) @ self.values[self.rows] + self.biases[:, None])
        class_gradients = (self.targets - probabilities) @ self.values.T / np.float32(self.targets.shape[1])
        cut_gradients = class_gradients.take(self.flat_order[:-1])
        for cut in range(1, len(cut_gradients)):  # Several times as fast as `np.cumsum` along this axis.
            cut_gradients[cut] += cut_gradients[cut - 1]
        curvature = (probabilities * (1 - probabilities)).sum(axis=0).mean()
        gains = np.maximum(cut_gradients, 0) ** 2 / (curvature * (1.1 - self.mean_codes[:-1] ** 2) + self.penalties)
        gains[:, self.rows] = 0
        best_gains = gains.max(axis=0)
        size = min(len(best_gains), max(_MIN_SHORTLIST_SIZE, 2 * count))
        shortlist = np.argpartition(-best_gains, size - 1)[:size]
        if not len(shortlist := shortlist[best_gains[shortlist] > 0]):
            return False
        cuts = gains[:, shortlist].argmax(axis=0)
        columns = np.where(np.argsort(self.order[:, shortlist], axis=0) <= cuts, np.float32(1), np.float32(-1))
        values, gradients = self.values[shortlist], 2 * cut_gradients[cuts, shortlist]
        hessians = (values**2 * (1 - (columns.T @ probabilities) ** 2)).mean(axis=1) + self.penalties[shortlist]
        chosen = np.argsort(-(gradients**2) / hessians, kind="stable")[:count]
        steps, rows = np.minimum(gradients / hessians, 1)[chosen], shortlist[chosen]
        # The steps are correlated, so they are shortened together by one more Newton step.
        change = (columns[:, chosen] * steps) @ values[chosen]
        variance = (probabilities * change**2).sum(axis=0) - (probabilities * change).sum(axis=0) ** 2
        steps *= min(1, steps @ gradients[chosen] / (variance.mean() + self.penalties[rows] @ steps**2 + 1e-12))
        self.rows, self.weights = np.append(self.rows, rows), np.append(self.weights, steps)
        self.code = np.hstack([self.code, columns[:, chosen]])
        return True

    def refit_weights(self, iteration_count: int) -> None:
        """Minimize the penalized cross-entropy with non-negative weights, and drop the predicates of weight 0."""
        values, penalties, class_count = self.values[self.rows], self.penalties[self.rows], self.class_count
        units = 1 / np.sqrt(penalties + np.float32(0.02))  # A diagonal preconditioner.

        def compute_loss(parameters: Float32Array) -> tuple[float, Float32Array]:
            weights = parameters[class_count:] * units
            probabilities = _apply_softmax((self.code * weights) @ values + parameters[:class_count, None])
            residuals = (probabilities - self.targets) / np.float32(self.targets.shape[1])
            loss = -np.log((probabilities * self.targets).sum(axis=0)).mean() + (penalties * weights) @ weights / 2
            gradient = ((residuals @ values.T) * self.code).sum(axis=0) + penalties * weights
            return float(loss), np.concatenate([residuals.sum(axis=1), gradient * units])

        lower_bounds = np.repeat(np.array([-np.inf, 0], np.float32), [class_count, len(units)])
        initial = np.concatenate([self.biases, self.weights / units])
        parameters = _minimize_bounded(compute_loss, initial, lower_bounds, iteration_count)
        is_used = parameters[class_count:] > 0
        self.biases, self.weights = parameters[:class_count], (parameters[class_count:] * units)[is_used]
        self.rows, self.code = self.rows[is_used], self.code[:, is_used]

    def export_code(self) -> tuple[Float32Array, list[ast.Formula]]:
        """Put each threshold at its cut, then move them as little as gives the biases. The heaviest come first."""
        order = np.argsort(-self.weights, kind="stable")
        rows, code, weights = self.rows[order], self.code[:, order], self.weights[order].astype(float)
        means = self.class_means[:, rows]
        thresholds: Floats = (
            np.where(code > 0, means, np.inf).min(axis=0) + np.where(code < 0, means, -np.inf).max(axis=0)
        ) / 2
        centered = (code - code.mean(axis=0)) * weights
        thresholds = (
            thresholds - np.linalg.lstsq(centered, centered @ thresholds + self.biases - self.biases.mean(), 1e-3)[0]
        )
        # A formula reads best if it holds for the smaller group of classes.
        signs = np.where(code.sum(axis=0) > 0, np.float32(-1), np.float32(1))
        arguments = rows.tolist(), thresholds.tolist(), (2 * weights * signs).tolist()
        return code * signs, list(map(self.table.make_formula, *arguments, strict=True))


def _apply_softmax(logits: Float32Array) -> Float32Array:
    exponentials = np.exp(np.maximum(logits - logits.max(axis=0), -40))  # Denormal numbers are slow.
    return np.asarray(exponentials / exponentials.sum(axis=0))


def _minimize_bounded(
    compute_loss: Callable[[Float32Array], tuple[float, Float32Array]],
    point: Float32Array,
    lower_bounds: Float32Array,
    iteration_count: int,
) -> Float32Array:
    """Run projected L-BFGS. SciPy's takes longer to import than a small fit does in all."""
    loss, gradient = compute_loss(point)
    history: list[tuple[Float32Array, Float32Array, float]] = []
    scale = 1 / max(1.0, float(np.linalg.norm(gradient)))
    for _ in range(iteration_count):
        is_free = (point > lower_bounds) | (gradient < 0)
        direction, factors = gradient * is_free, []
        for step, change, product in reversed(history):
            factors.append(step @ direction / product)
            direction -= factors[-1] * change
        direction *= scale
        for (step, change, product), factor in zip(history, reversed(factors), strict=True):
            direction += (factor - change @ direction / product) * step
        for attempt in range(8):
            new_point = np.maximum(point - 0.3**attempt * direction * is_free, lower_bounds)
            new_loss, new_gradient = compute_loss(new_point)
            if new_loss <= loss:
                break
        else:
            break
        step, change = new_point - point, new_gradient - gradient
        if (product := float(step @ change)) > 1e-12:
            history, scale = [*history[1 - _HISTORY_SIZE :], (step, change, product)], product / float(change @ change)
        point, loss, gradient = new_point, new_loss, new_gradient
    return point
