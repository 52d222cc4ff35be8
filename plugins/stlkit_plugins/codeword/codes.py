"""Fits one formula to each column of a code."""

import numpy as np
from numpy.random import Generator

from stlkit.plugin import Context
from stlkit_plugins.codeword.features import FeatureTable
from stlkit_plugins.codeword.kernels import Float32Array
from stlkit_plugins.codeword.search import FormulaSearch, SearchWeights
from stlkit_plugins.codeword.trees import Tree

_TEMPERATURE = 0.4
_SPARSE_WEIGHTS = SearchWeights(rank=0.5, literal_cost=0.002, complexity=1.0)
_ACCURATE_WEIGHTS = SearchWeights(rank=0.7, literal_cost=0.0002, complexity=0.5)
_MIN_TRACES_FOR_SPARSE_SEARCH = 100
_ERROR_TOLERANCE, _MAX_ERROR_RATIO = 0.002, 1.15


def fit_code(table: FeatureTable, code: Float32Array, max_size: int, rng: Generator, context: Context) -> list[Tree]:
    """Fit a formula to each column of `code`. Of the attempts with near-minimal error, the simplest wins."""
    attempts = [(table, _ACCURATE_WEIGHTS)]
    if table.row_weight * len(table.labels) >= _MIN_TRACES_FOR_SPARSE_SEARCH:
        attempts.insert(0, (table, _SPARSE_WEIGHTS))
        if (is_simple := table.complexities == 0).any():
            attempts.insert(0, (table.select_columns(np.flatnonzero(is_simple)), _SPARSE_WEIGHTS))
    results = []
    for subtable, weights in attempts:
        trees = _backfit_trees(subtable, code, max_size, weights, rng, context)
        results.append((error := _compute_error(table, code, trees), trees))
        if error <= _ERROR_TOLERANCE:
            break
    min_error = min(error for error, _ in results)
    return next(trees for error, trees in results if error <= _MAX_ERROR_RATIO * min_error + _ERROR_TOLERANCE)


def _backfit_trees(
    table: FeatureTable, code: Float32Array, max_size: int, weights: SearchWeights, rng: Generator, context: Context
) -> list[Tree]:
    """In round-robin order, add a literal to each formula and refit it, with the other formulas fixed."""
    columns, zero_offsets = list(np.ascontiguousarray(code.T)), np.zeros(len(table.labels), np.float32)
    trees = [
        FormulaSearch(table, column, zero_offsets, weights, max_size, rng).fit_first_literal() for column in columns
    ]
    scores, stall_counts = _compute_scores(code, trees), [0] * len(trees)
    for index in context.track(list(range(len(trees))) * max_size, "formulas"):
        if stall_counts[index] > 1:
            continue
        tree, column = trees[index], columns[index]
        scores -= _compute_votes(tree, column)
        search = FormulaSearch(table, column, _compute_tie_margins(scores, column), weights, max_size, rng)
        trees[index] = search.refit_tree(search.grow_tree(tree))
        is_stalled = search.compute_objective(trees[index]) > 0.99 * search.compute_objective(tree)
        stall_counts[index] = stall_counts[index] + 1 if is_stalled else 0
        scores += _compute_votes(trees[index], column)
    return trees


def _compute_scores(code: Float32Array, trees: list[Tree]) -> Float32Array:
    return np.asarray(code @ np.array([tree.margins for tree in trees]) / 2, np.float32)


def _compute_error(table: FeatureTable, code: Float32Array, trees: list[Tree]) -> float:
    """Return the misclassification rate plus a fifth of the rate of rows with a wrong sign."""
    has_wrong_sign = (code[table.labels].T * [tree.margins for tree in trees] <= 0).any(axis=0)
    return float(np.mean(_compute_scores(code, trees).argmax(axis=0) != table.labels) + has_wrong_sign.mean() / 5)


def _compute_votes(tree: Tree, column: Float32Array) -> Float32Array:
    """Return a formula's term in the scores (classes, rows). The highest score has the lowest decoding loss."""
    return np.outer(column / 2, tree.margins).astype(np.float32, copy=False)


def _compute_tie_margins(scores: Float32Array, column: Float32Array) -> Float32Array:
    """Return, for each row, the margin at which the positive and negative classes of `column` tie."""
    return _compute_smooth_max(scores[column < 0]) - _compute_smooth_max(scores[column > 0])


def _compute_smooth_max(scores: Float32Array) -> Float32Array:
    maximum = scores.max(axis=0)
    exponentials = np.exp(np.maximum((scores - maximum) / _TEMPERATURE, -30))
    return np.asarray(maximum + _TEMPERATURE * np.log(exponentials.sum(axis=0)))
