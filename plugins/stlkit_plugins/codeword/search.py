"""Greedy search for one formula, a literal at a time, with the other formulas fixed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stlkit_plugins.codeword import trees
from stlkit_plugins.codeword.features import CELL_SCALE, FeatureTable
from stlkit_plugins.codeword.kernels import (
    Float32Array,
    IndexArray,
    compute_column_losses,
    compute_importances,
    compute_row_losses,
    compute_weighted_moments,
    estimate_literals,
    run_compass_search,
    sample_rows,
    select_terms,
)
from stlkit_plugins.codeword.trees import MAX_MARGIN, Gate, Literal, Tree

_CLASS_BALANCE_EXPONENT = 0.25
_RIDGE_WEIGHT, _BASE_LITERAL_COST = np.float32(0.02 * CELL_SCALE**2), 0.03
_SCREENING_ROW_COUNT, _FITTING_ROW_COUNT = 80, 600
_CANDIDATE_COUNT = 16


class SearchWeights(NamedTuple):
    """The ranking term's fraction of the loss, a literal's cost per trace, and that cost's growth with complexity."""

    rank: float
    literal_cost: float
    complexity: float


class FormulaSearch:
    """Searches for a formula that holds for the classes where `column` is 1 and fails for the others.

    `offsets` is the margin that each row needs to be ranked correctly, given the other formulas. A literal's cost
    grows with its gain, so of two that separate the rows, the one with the wider gap wins. A formula has
    at most `max_size` comparisons.
    """

    def __init__(
        self,
        table: FeatureTable,
        column: Float32Array,
        offsets: Float32Array,
        weights: SearchWeights,
        max_size: int,
        rng: Generator,
    ) -> None:
        self.table, self.max_size, self.rng = table, max_size, rng
        signs = column[table.labels]
        self.is_positive = signs > 0
        positive_fraction = self.is_positive.mean()
        self.prefers_conjunction = bool(positive_fraction <= 0.5)
        balance = np.where(self.is_positive, positive_fraction, 1 - positive_fraction) ** -_CLASS_BALANCE_EXPONENT
        sign_weights = (1 - weights.rank) * table.row_weight * balance / balance.mean()
        rank_weights = np.full(len(signs), weights.rank * table.row_weight)
        self.terms = np.array([signs, offsets, rank_weights, sign_weights, offsets, offsets], np.float32)
        literal_cost = _BASE_LITERAL_COST + weights.literal_cost * table.row_weight * len(signs)
        self.costs = literal_cost * (1 + weights.complexity * table.complexities)

    def compute_objective(self, tree: Tree) -> float:
        return float(compute_row_losses(tree.margins, self.terms).sum()) + tree.cost

    def fit_first_literal(self) -> Tree:
        ceiling = np.full(len(self.is_positive), MAX_MARGIN)
        return self._find_best_literal(-ceiling, ceiling, self.prefers_conjunction, 0)

    def grow_tree(self, tree: Tree) -> Tree:
        """Add the literal that lowers the objective most, if any does."""
        extensions = self._iter_extensions(tree) if tree.size + self.table.sizes.min() <= self.max_size else ()
        return min([tree, *extensions], key=self.compute_objective)

    def _iter_extensions(self, tree: Tree) -> Iterator[Tree]:
        """Yield trees with one more literal. They stay two levels deep: an `and` of `or`s, or the reverse."""
        is_flat = all(len(path) < 2 for path, _ in trees.iter_nodes(tree))
        for path, node in trees.iter_nodes(tree):
            if not path:
                gate_kinds = [tree.is_conjunction] if isinstance(tree, Gate) and not is_flat else [True, False]
            else:
                gate_kinds = [not tree.is_conjunction] if isinstance(tree, Gate) and len(path) == 1 else []
            for is_conjunction in gate_kinds:
                bounds = trees.narrow_bounds(*trees.compute_clip_bounds(tree, path), is_conjunction, node.margins)
                literal = self._find_best_literal(*bounds, is_conjunction, tree.size)
                yield trees.replace_node(tree, path, trees.join_trees(is_conjunction, node, literal))

    def refit_tree(self, tree: Tree) -> Tree:
        """Select each literal again given the others, then prune those whose removal does not raise the objective."""
        for path, literal in trees.list_literals(tree):
            is_conjunction = (
                tree.is_conjunction == (len(path) == 1) if isinstance(tree, Gate) else self.prefers_conjunction
            )
            candidate = self._find_best_literal(
                *trees.compute_clip_bounds(tree, path), is_conjunction, tree.size - literal.size, literal
            )
            tree = min(tree, trees.replace_node(tree, path, candidate), key=self.compute_objective)
        while isinstance(tree, Gate):
            subtrees = (trees.replace_node(tree, path) for path, _ in trees.list_literals(tree))
            pruned = min(subtrees, key=self.compute_objective)
            if self.compute_objective(pruned) > self.compute_objective(tree):
                break
            tree = pruned
        return tree

    def _find_best_literal(
        self,
        floor: Float32Array,
        ceiling: Float32Array,
        is_conjunction: bool,
        used_size: int,
        current: Literal | None = None,
    ) -> Literal:
        """Screen all columns on a few rows at an estimated threshold, then fit the best candidates on many rows."""
        terms = self.terms
        terms[4], terms[5] = floor, ceiling
        importances = compute_importances(terms, np.float32(1e-3 * self.table.row_weight))
        costs = np.where(used_size + self.table.sizes > self.max_size, np.float32(np.inf), self.costs)
        columns, gains, thresholds = self._screen_columns(terms, importances, is_conjunction, costs)
        if current:
            columns[-1], gains[-1], thresholds[-1] = current.table_parameters
        rows, weights = sample_rows(importances, _FITTING_ROW_COUNT, self.rng.random())
        values = self.table.columns[columns].take(rows, axis=1)
        losses = run_compass_search(values, select_terms(terms, rows, weights), gains, thresholds, _RIDGE_WEIGHT)
        best = (losses + costs[columns]).argmin()
        return self._make_literal(int(columns[best]), float(gains[best]), float(thresholds[best]))

    def _screen_columns(
        self, terms: Float32Array, importances: Float32Array, is_conjunction: bool, costs: Float32Array
    ) -> tuple[IndexArray, Float32Array, Float32Array]:
        # Under `and` a literal must accept the positive rows, and under `or` it must reject the negative ones.
        masks = (self.is_positive == side for side in (is_conjunction, not is_conjunction))
        samples = [sample_rows(importances * mask, _SCREENING_ROW_COUNT, self.rng.random()) for mask in masks]
        (mean, spread), (other_mean, _) = (
            compute_weighted_moments(self.table.cells, rows, importances[rows] * weights) for rows, weights in samples
        )
        gains, thresholds = estimate_literals(mean, spread, other_mean, is_conjunction, np.float32(CELL_SCALE))
        rows, weights = (np.concatenate(arrays) for arrays in zip(*samples, strict=True))
        losses = compute_column_losses(self.table.cells, rows, select_terms(terms, rows, weights), gains, thresholds)
        count = min(_CANDIDATE_COUNT, len(losses))
        candidates = np.argpartition(losses + _RIDGE_WEIGHT * gains**2 + costs, count - 1)[:count]
        return candidates, gains[candidates], thresholds[candidates]

    def _make_literal(self, column: int, gain: float, threshold: float) -> Literal:
        """Convert a fit to the units of the data, by linearizing the column's map between the margins -1 and 1."""
        knots, levels = self.table.knots[column], self.table.levels[column]
        middle = min(max(threshold, levels[0]), levels[-1])
        low, high = max(middle - 1 / abs(gain), levels[0]), min(middle + 1 / abs(gain), levels[-1])
        data_low, data_middle, data_high = np.interp([low, middle, high], levels, knots)
        slope = (high - low) / (data_high - data_low)
        data_threshold, data_gain = float(data_middle + (threshold - middle) / slope), float(gain * slope)
        margins = (self.table.columns[column] - np.float32(threshold)) * np.float32(gain)
        cost = float(self.costs[column] + _RIDGE_WEIGHT * gain**2)
        feature_id = int(self.table.feature_ids[column])
        return Literal(
            feature_id,
            data_threshold,
            data_gain,
            (column, gain, threshold),
            margins,
            cost,
            int(self.table.sizes[column]),
        )
