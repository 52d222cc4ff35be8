"""The inner loops of the search. After `standardize_rows` all values are finite, which makes `fastmath` safe."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats, make_kernel_decorator

type Float32Array = NDArray[np.float32]
type Int16Array = NDArray[np.int16]
type IndexArray = NDArray[np.int64]

_ZERO, _QUARTER, _ONE, _TWO = np.float32(0), np.float32(0.25), np.float32(1), np.float32(2)
_COMPASS_ITERATIONS = 5
_PROBE_MARGIN, _EDGE_FRACTION = np.float32(1.5), np.float32(0.02)

_kernel = make_kernel_decorator(nogil=True, fastmath=True, error_model="numpy")


@make_kernel_decorator(nogil=True, fastmath={"reassoc", "nsz"}, error_model="numpy")
def standardize_rows(values: Floats, standardized: Float32Array, means: Floats, spreads: Floats) -> None:
    """Fill the other arguments from the rows of `values`. A NaN counts as its row's mean."""
    for row in range(len(values)):
        source, target, total, count, squares = values[row], standardized[row], 0.0, 0, 0.0
        for index in range(len(source)):
            total += source[index] if source[index] == source[index] else 0.0
            count += source[index] == source[index]
        mean = total / max(count, 1)
        for index in range(len(source)):
            squares += (source[index] - mean) ** 2 if source[index] == source[index] else 0.0
        means[row], spreads[row] = mean, np.sqrt(squares / len(source))
        factor = 1 / spreads[row] if squares else 0.0
        for index in range(len(source)):
            target[index] = (source[index] - mean) * factor if source[index] == source[index] else 0.0


@_kernel
def compute_class_moments(
    columns: Float32Array, centers: Float32Array, spreads: Float32Array, starts: IndexArray
) -> Float32Array:
    """Return means and mean squares (2, columns, runs) over runs of rows, after a softsign that bounds outliers."""
    moments = np.empty((2, len(columns), len(starts) - 1), np.float32)
    for column in range(len(columns)):
        center, spread = centers[column], spreads[column]
        for run in range(len(starts) - 1):
            values = columns[column, starts[run] : starts[run + 1]]
            total = squares = _ZERO
            for index in range(len(values)):
                bounded = (values[index] - center) / (abs(values[index] - center) + spread)
                total += bounded
                squares += bounded * bounded
            moments[0, column, run], moments[1, column, run] = total / len(values), squares / len(values)
    return moments


@_kernel
def map_piecewise_linear(columns: Float32Array, knots: Float32Array, slopes: Float32Array) -> Float32Array:
    """Apply to each column its own piecewise linear map, which is 0 at the first knot."""
    mapped = np.zeros_like(columns)
    for column in range(len(columns)):
        source, target = columns[column], mapped[column]
        for piece in range(slopes.shape[1]):
            low, high, slope = knots[column, piece], knots[column, piece + 1], slopes[column, piece]
            for row in range(len(source)):
                target[row] += slope * (min(max(source[row], low), high) - low)
    return mapped


@_kernel
def compute_weighted_moments(
    cells: Int16Array, rows: IndexArray, weights: Float32Array
) -> tuple[Float32Array, Float32Array]:
    """Return each column's mean and standard deviation over `rows`, with `weights`."""
    means, squares = np.zeros(cells.shape[1], np.float32), np.zeros(cells.shape[1], np.float32)
    total = _ZERO
    for weight in weights:
        total += weight
    for index, row in enumerate(rows):
        values, weight = cells[row], weights[index] / total
        for column in range(len(values)):
            value = np.float32(values[column])
            means[column] += weight * value
            squares[column] += weight * value * value
    return means, np.sqrt(np.maximum(squares - means * means, _ZERO))


@_kernel
def _compute_smooth_hinge(excess: np.float32) -> np.float32:
    """Return 0 up to -1, `excess` from 1 on, and a parabola in between."""
    clamped = min(max(excess + _ONE, _ZERO), _TWO)
    return clamped * clamped * _QUARTER + max(excess - _ONE, _ZERO)


@_kernel
def _compute_loss(margin: Any, sign: Any, offset: Any, rank_weight: Any, sign_weight: Any) -> Any:
    rank_loss = _compute_smooth_hinge(sign * (offset - margin))
    return rank_weight * rank_loss + sign_weight * _compute_smooth_hinge(-sign * margin)


@_kernel
def compute_row_losses(margins: Float32Array, terms: Float32Array) -> Float32Array:
    """Return the search loss of each row. The rows of `terms` are sign, offset, rank weight and sign weight."""
    losses = np.empty_like(margins)
    for row in range(len(margins)):
        losses[row] = _compute_loss(margins[row], terms[0, row], terms[1, row], terms[2, row], terms[3, row])
    return losses


@_kernel
def compute_column_losses(
    cells: Int16Array, rows: IndexArray, terms: Float32Array, gains: Float32Array, thresholds: Float32Array
) -> Float32Array:
    """Return the loss of each column's literal. Two more rows of `terms` are the floor and ceiling of its margin."""
    losses = np.zeros(cells.shape[1], np.float32)
    for index, row in enumerate(rows):
        values = cells[row]
        sign, offset, rank_weight, sign_weight = terms[0, index], terms[1, index], terms[2, index], terms[3, index]
        floor, ceiling = terms[4, index], terms[5, index]
        for column in range(len(values)):
            margin = (np.float32(values[column]) - thresholds[column]) * gains[column]
            losses[column] += _compute_loss(min(max(margin, floor), ceiling), sign, offset, rank_weight, sign_weight)
    return losses


@_kernel
def _compute_literal_loss(values: Float32Array, terms: Float32Array, gain: Any, threshold: Any, ridge: Any) -> Any:
    signs, offsets, rank_weights, sign_weights, floors, ceilings = (
        terms[0],
        terms[1],
        terms[2],
        terms[3],
        terms[4],
        terms[5],
    )
    loss = ridge * gain * gain
    for row in range(len(values)):
        margin = min(max((values[row] - threshold) * gain, floors[row]), ceilings[row])
        loss += _compute_loss(margin, signs[row], offsets[row], rank_weights[row], sign_weights[row])
    return loss


@_kernel
def run_compass_search(
    columns: Float32Array, terms: Float32Array, gains: Float32Array, thresholds: Float32Array, ridge: np.float32
) -> Float32Array:
    """Optimize each column's entry of `gains` and `thresholds` in place. Return the losses, with `ridge * gain**2`."""
    losses, steps = np.empty_like(gains), np.empty(2, np.float32)
    for column in range(len(columns)):
        steps[:] = 0.5
        low = high = columns[column, 0]
        for row in range(columns.shape[1]):
            low, high = min(low, columns[column, row]), max(high, columns[column, row])
        # Beyond the values, a threshold would give a predicate that never holds, or always does.
        low, high = low + _EDGE_FRACTION * (high - low), high - _EDGE_FRACTION * (high - low)
        thresholds[column] = min(max(thresholds[column], low), high)
        losses[column] = _compute_literal_loss(columns[column], terms, gains[column], thresholds[column], ridge)
        for probe in range(4 * _COMPASS_ITERATIONS):
            axis, gain, threshold = probe // 2 % 2, gains[column], thresholds[column]
            if axis:
                gain *= np.exp(steps[axis])
            else:
                threshold = min(max(threshold + steps[axis] / gain, low), high)
            loss = _compute_literal_loss(columns[column], terms, gain, threshold, ridge)
            if loss < losses[column]:
                losses[column], gains[column], thresholds[column] = loss, gain, threshold
            else:
                steps[axis] *= -0.6
    return losses


@_kernel
def compute_importances(terms: Float32Array, base: np.float32) -> Float32Array:
    """Return how much each row's loss depends on a new literal: at least `base`, unless its margin is fixed."""
    importances = np.empty(terms.shape[1], np.float32)
    for row in range(len(importances)):
        floor, ceiling, arguments = (
            terms[4, row],
            terms[5, row],
            (terms[0, row], terms[1, row], terms[2, row], terms[3, row]),
        )
        low = _compute_loss(min(max(-_PROBE_MARGIN, floor), ceiling), *arguments)
        high = _compute_loss(min(max(_PROBE_MARGIN, floor), ceiling), *arguments)
        importances[row] = abs(high - low) + (base if ceiling > floor else _ZERO) + np.float32(1e-9)
    return importances


@_kernel
def sample_rows(importances: Float32Array, count: int, phase: float) -> tuple[IndexArray, Float32Array]:
    """Draw up to `count` rows by systematic importance sampling, with their inverse-probability weights."""
    total = 0.0
    for row in range(len(importances)):
        total += importances[row]
    rows, weights, size = np.empty(count + 1, np.int64), np.empty(count + 1, np.float32), 0
    for row in range(len(importances)):
        probability = min(importances[row] * (count / total), 1.0)
        phase += probability
        if phase >= size + 1:
            rows[size], weights[size] = row, 1 / probability
            size += 1
    return rows[:size], weights[:size]


@_kernel
def select_terms(terms: Float32Array, rows: IndexArray, weights: Float32Array) -> Float32Array:
    """Return the columns `rows` of `terms`, with their rank and sign weights multiplied by `weights`."""
    selected = np.empty((len(terms), len(rows)), np.float32)
    for term in range(len(terms)):
        for index in range(len(rows)):
            selected[term, index] = terms[term, rows[index]] * (weights[index] if 2 <= term < 4 else _ONE)
    return selected


@_kernel
def estimate_literals(
    means: Float32Array, spreads: Float32Array, other_means: Float32Array, is_conjunction: bool, unit: np.float32
) -> tuple[Float32Array, Float32Array]:
    """Return a gain and a threshold for each column that separate the rows around `means` from the others."""
    gains, thresholds = np.empty_like(means), np.empty_like(means)
    for column in range(len(means)):
        distance = other_means[column] - means[column]
        direction = _ONE if distance > 0 else -_ONE
        thresholds[column] = means[column] + direction * max(np.float32(1.3) * spreads[column], abs(distance) / _TWO)
        gains[column] = direction * np.float32(-1.8 if is_conjunction else 1.8) / (spreads[column] + unit / _TWO)
    return gains, thresholds
