"""The feature table of the search: one row per trace or augmented copy, and one column per screened candidate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from stlkit.plugin import Floats
from stlkit_plugins.codeword.candidates import CandidateTable, Horizon
from stlkit_plugins.codeword.kernels import Float32Array, IndexArray, Int16Array, map_piecewise_linear

CELL_SCALE = 1024  # The int16 value of one within-class standard deviation.

_SHIFT_FRACTION = 0.025  # Of the median trace length.
_MAX_ACCURACY_DROP_BY_SHIFT = 0.2
_KNOT_COUNT = 17
_TIE_TOLERANCE = 1e-5  # Relative to a column's standard deviation.
_RANK_WEIGHT, _WITHIN_CLASS_WEIGHT = 0.35, 0.8
_NOISE_LEVEL, _NOISY_ROW_COUNT = 0.7, 800
_FULL_NOISE_CLASS_SIZE, _MAX_AUGMENTED_CLASS_SIZE, _MAX_AUGMENTED_TRACE_COUNT = 25, 100, 1500


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """`cells` holds each column's values, mapped piecewise linearly from its `knots` to its `levels`.

    `row_weight` is such that a trace and its copies have a total weight of 1. For each column, `sizes` is its number
    of comparisons, and `feature_ids` its row in the table of candidates.
    """

    cells: Int16Array
    labels: IndexArray
    row_weight: float
    knots: Floats
    levels: Floats
    complexities: Float32Array
    sizes: IndexArray
    feature_ids: IndexArray

    @cached_property
    def columns(self) -> Float32Array:
        return np.ascontiguousarray(self.cells.T).astype(np.float32)

    def select_columns(self, columns: IndexArray) -> FeatureTable:
        metadata: Any = self.knots, self.levels, self.complexities, self.sizes, self.feature_ids
        cells = self.cells.take(columns, axis=1)
        return FeatureTable(cells, self.labels, self.row_weight, *(array[columns] for array in metadata))


def build_feature_table(table: CandidateTable, labels: IndexArray, horizon: Horizon, rng: Generator) -> FeatureTable:
    """Equalize the candidates of `table`, whose traces have the class indices `labels`. Augment small classes."""
    class_size, candidates = float(np.median(np.bincount(labels))), table.candidates
    augment = class_size <= _MAX_AUGMENTED_CLASS_SIZE and len(labels) <= _MAX_AUGMENTED_TRACE_COUNT
    columns = _append_shifted_copies(table, labels, horizon) if augment else table.values
    knots, levels, equalized = _equalize_columns(columns)
    noise = _NOISE_LEVEL * min(1, _FULL_NOISE_CLASS_SIZE / class_size) ** 0.5 * augment
    cells, scales, row_labels = _quantize_with_noise(equalized, np.resize(labels, columns.shape[1]), noise, rng)
    metadata = knots, levels * scales[:, None], candidates.complexities, candidates.sizes, np.arange(len(knots))
    return FeatureTable(cells, row_labels, len(labels) / len(row_labels), *metadata)


def _append_shifted_copies(table: CandidateTable, labels: IndexArray, horizon: Horizon) -> Float32Array:
    """Add the values in shifted windows, which keep the search from overfitting window positions."""
    shift = round(_SHIFT_FRACTION * float(np.median(np.diff(table.samples.offsets))))
    factors = [] if not shift else [1, -1] if len(labels) > 250 else [1, -1, 2, -2]
    copies = np.empty((len(table.values), 1 + len(factors), len(labels)), np.float32)
    copies[:, 0] = table.values
    for index, factor in enumerate(factors, 1):
        for rows, values in table.candidates.shift_windows(shift * factor, horizon).iter_values(table.samples):
            copies[rows, index] = (values - table.means[rows, None]) / table.spreads[rows, None]
    columns = np.nan_to_num(copies, copy=False).reshape(len(copies), -1)
    return table.values if factors and _is_shift_sensitive(columns, labels) else columns


def _is_shift_sensitive(columns: Float32Array, labels: IndexArray) -> bool:
    """Return whether a nearest-centroid classifier often assigns shifted copies to another class."""
    one_hot = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    means = columns[:, : len(labels)] @ (one_hot / one_hot.sum(axis=0))
    # The columns are standardized, so this is the spread within classes.
    spreads = np.sqrt(np.maximum(1 - means**2 @ one_hot.mean(axis=0), 0) + 0.02)[:, None]
    best = np.argsort(spreads[:, 0], kind="stable")[: 10 * means.shape[1]]
    rows, centroids = (columns[best] / spreads[best]).T, means[best] / spreads[best]
    nearest = (2 * rows @ centroids - (centroids**2).sum(axis=0)).argmax(axis=1)
    accuracies = (nearest.reshape(-1, len(labels)) == labels).mean(axis=1)
    return bool(accuracies[0] - accuracies[1:3].min() > _MAX_ACCURACY_DROP_BY_SHIFT)


def _equalize_columns(columns: Float32Array) -> tuple[Floats, Floats, Float32Array]:
    """Blend each column's values with their ranks, so that outliers do not dominate. Return knots, levels, values."""
    knots = np.sort(columns, axis=1)[:, np.linspace(0, columns.shape[1] - 1, _KNOT_COUNT).astype(int)]
    spread, widths = columns.std(axis=1, dtype=float)[:, None], np.diff(knots).astype(float)
    rank_step = np.sqrt(12) / (_KNOT_COUNT - 1)
    slopes = (1 - _RANK_WEIGHT) / spread + _RANK_WEIGHT * rank_step / np.maximum(widths, _TIE_TOLERANCE * spread)
    levels = np.pad(np.cumsum(slopes * widths, axis=1), ((0, 0), (1, 0)))
    equalized = map_piecewise_linear(columns, np.ascontiguousarray(knots), slopes.astype(np.float32))
    means = equalized.mean(axis=1, keepdims=True)
    equalized -= means
    return knots.astype(float), levels - means, equalized


def _quantize_with_noise(
    columns: Float32Array, labels: IndexArray, noise: float, rng: Generator
) -> tuple[Int16Array, Float32Array, IndexArray]:
    """Scale `columns` by their within-class spread, and append noisy copies of the rows. Return cells, scales, labels.

    A copy adds `noise` times another row's residual from its class mean, so all classes share the observed variation.
    """
    rows = np.ascontiguousarray(columns.T)
    means = np.stack([rows[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    residuals = rows - means[labels]
    within, overall = (np.einsum("ij,ij->j", array, array) / len(rows) for array in (residuals, rows))
    scales = CELL_SCALE / np.sqrt(_WITHIN_CLASS_WEIGHT * within + (1 - _WITHIN_CLASS_WEIGHT) * overall)
    if noise:
        copied = np.tile(np.arange(len(rows)), max(1, _NOISY_ROW_COUNT // len(rows)))
        factors = rng.choice(np.array([-noise, noise], np.float32), (len(copied), 1))
        rows = np.concatenate([rows, rows[copied] + factors * residuals[rng.permutation(copied)]])
        labels = np.concatenate([labels, labels[copied]])
    rows *= scales
    return np.clip(rows, -32000, 32000, out=rows).astype(np.int16), scales, labels
