"""Confirms same-sample links in the regression of each end, and measures the evidence for their direction."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stlkit.plugin import Floats
from stlkit_plugins.causal.conditional.flexible_fit import build_spline_basis
from stlkit_plugins.causal.conditional.model import EffectModel
from stlkit_plugins.causal.conditional.parents import EffectResult, restore_model
from stlkit_plugins.causal.conditional.regression import LeastSquaresFit
from stlkit_plugins.causal.conditional.selection import remove_predictor
from stlkit_plugins.causal.conditional.significance import compute_p_value, compute_z_score
from stlkit_plugins.causal.conditional.skeleton import SAME_SAMPLE_COST
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.conditional.terms import Term, TermForm

type Pair = tuple[int, int]

_MIN_ROWS_PER_KNOT = 50


class NeighborEvidence(NamedTuple):
    """What an effect's regression shows about a same-sample neighbor."""

    p_value: float
    strength: float
    is_positive: bool
    lag_z_score: float  # Of the neighbor's past, which reaches the effect if the neighbor is the cause.
    shared_z_scores: dict[int, float]  # Of each lagged cause of both, given the neighbor's current value.


def measure_neighbors(
    space: SearchSpace, results: Sequence[EffectResult], neighbors: Sequence[set[int]], effect: int
) -> dict[Pair, NeighborEvidence]:
    """Return the evidence for each (neighbor, `effect`)."""
    model, (terms, causes, _) = restore_model(space, effect, results[effect]), results[effect].selection
    model = model if causes else model.add_seasonality(terms) or model
    innovations = {index: results[index].innovation[model.rows] for index in neighbors[effect]}
    flexible_fit, evidence = model.fit_flexibly(terms), {}
    for neighbor, innovation in innovations.items():
        fit = flexible_fit
        for index in sorted(neighbors[effect] & neighbors[neighbor]):  # The skeleton assumed linear responses.
            splines = build_spline_basis(space.predictors[index], 0, space.grid, model.rows)
            fit = fit.add_columns(
                np.vstack([innovations[index], splines[: fit.degrees_of_freedom // _MIN_ROWS_PER_KNOT]])
            )
        # Both signals are regressed on their own past, so the z-score needs no correction for random walks.
        robust = results[neighbor].robust_innovation[model.rows] / fit.weights
        p_value = compute_p_value(compute_z_score(robust, fit, True), SAME_SAMPLE_COST)
        p_value = max(p_value, model.test_beyond_cycle(neighbor, robust, terms))
        gain = float(fit.orthonormalize_columns(innovation[None])[0] @ fit.residual)
        strength = -math.log2(max(1 - gain**2 / max(fit.sum_of_squares, 1e-300), 1e-8)) / 2
        lag_fit = model.get_search(remove_predictor(terms, neighbor)).fit
        past = _build_past_columns(model, neighbor, results[neighbor])
        lag_z_score = max(_compute_signed_z_score(column * gain, lag_fit) for column in past)
        shared_z_scores = {}
        for cause in causes.keys() & results[neighbor].selection.causes.keys():
            fit = model.get_search([*remove_predictor(terms, cause), Term(neighbor, TermForm.LEVEL, 0, 0)]).fit
            shared_z_scores[cause] = compute_z_score(model.get_column(causes[cause].term), fit, True)
        evidence[neighbor, effect] = NeighborEvidence(p_value, strength, gain > 0, lag_z_score, shared_z_scores)
    return evidence


def _build_past_columns(model: EffectModel, neighbor: int, result: EffectResult) -> list[Floats]:
    """Return the neighbor's previous value, and its predicted current value."""
    values, innovation = model.space.predictors[neighbor].values, result.innovation[model.rows]
    previous = values[model.rows - 1]
    return [
        previous - previous.mean(),
        np.where(innovation, values[model.rows] - innovation, previous) - previous.mean(),
    ]


def _compute_signed_z_score(column: Floats, fit: LeastSquaresFit) -> float:
    return math.copysign(compute_z_score(column, fit, True), (column * fit.weights) @ fit.residual)
