"""Converts a parent to a link, whose effect formula shows the cause's direct effect and not a confounded one."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stlkit.plugin import Floats, ast
from stlkit_plugins.causal.arrays import Indices, Mask
from stlkit_plugins.causal.conditional.cause_formulas import (
    build_cause_formula,
    build_trend_predicate,
    convert_offset,
    make_predicate,
    make_window,
)
from stlkit_plugins.causal.conditional.description import DirectEffect, Parent
from stlkit_plugins.causal.conditional.kernels import compute_rolling_extremum
from stlkit_plugins.causal.conditional.predictors import Codes, Predictor
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.conditional.terms import AnyTerm, TermForm
from stlkit_plugins.causal.edges import Link
from stlkit_plugins.causal.grid import SignalChannel, UniformGrid
from stlkit_plugins.causal.intervals import make_duration

_MAX_EXACT_WINDOW = 8
_MIN_TREND_CONTRAST_RATIO = 1.5
_MIN_CONTRAST = 0.03
# The largest share of the direct effect that other causes may add to, or take from, the difference that a rule shows.
_MAX_RELATIVE_BIAS = 1 / 3


class _Response(NamedTuple):
    contrast: float
    last_lag: int
    predicate: ast.Formula
    threshold: float = math.nan
    given: tuple[str, ...] = ()
    rates: tuple[float, float] | None = None


def build_links(space: SearchSpace, parents: Iterable[Parent]) -> dict[tuple[str, str], Link]:
    """Return the strongest link for each ordered pair of signals. A text signal has several channels."""
    ordered = sorted(parents, key=lambda parent: parent.strength)
    strongest = {(space.names[parent.cause], space.names[parent.effect]): parent for parent in ordered}
    return {pair: _build_link(space, parent) for pair, parent in strongest.items() if pair[0] != pair[1]}


def _build_link(space: SearchSpace, parent: Parent) -> Link:
    term, effect = parent.term, space.predictors[parent.effect]
    cause = build_cause_formula(space, term, parent.thresholds)
    increases = parent.is_positive != cause.is_negated
    response = _build_response(space, effect, cause.triggered, term, increases)
    if direct := parent.direct_effect:
        adjuster = _Adjuster(space, parent, direct, cause.triggered, increases)
        if response.contrast < _MIN_CONTRAST or not adjuster.is_negligible(direct.confounding):
            response = adjuster.subtract_other_causes() or adjuster.hold_other_causes() or response
    first, last = cause.horizon + term.first_lag, cause.horizon + response.last_lag
    window = make_window(first, last, space.grid, term.factors[0].form == TermForm.ONSET)
    formula = ast.Eventually(response.predicate, window) if last else response.predicate
    is_graded = any(not factor.is_rule and space.predictors[factor.predictor].max_code > 2 for factor in term.factors)
    return Link(
        space.names[parent.cause],
        space.names[parent.effect],
        cause.formula,
        formula,
        parent.p_value,
        parent.strength,
        kind="graded" if is_graded else "rule",
        period=space.grid.period,
        jitter=0.0 if term.factors[0].form == TermForm.ONSET else float(f"{space.grid.jitter:.2g}"),
        given=response.given,
        rates=response.rates,
        is_marginal=direct is None,
    )


class _Adjuster:
    """Describes the effect of one parent without the contributions of the others."""

    def __init__(self, space: SearchSpace, parent: Parent, direct: DirectEffect, triggered: Mask, increases: bool):
        self.space, self.term, self.direct, self.increases = space, parent.term, direct, increases
        self.effect, self.triggered = space.predictors[parent.effect], triggered
        self.effect_index = parent.effect
        self.is_treated = triggered[space.grid.lag_rows(direct.rows, parent.term.first_lag)]

    def is_negligible(self, bias: Floats) -> bool:
        """Whether `bias` changes little with the cause, relative to the direct effect."""
        if self.is_treated.all() or not self.is_treated.any():
            return True
        shift, direct = (
            x[self.is_treated].mean() - x[~self.is_treated].mean() for x in (bias, self.direct.partial_residual)
        )
        return bool(abs(shift) <= _MAX_RELATIVE_BIAS * abs(direct))

    def subtract_other_causes(self) -> _Response | None:
        """Threshold the effect minus a linear function of the other causes, and of its own past if that is needed."""
        space, rows = self.space, self.direct.rows
        if self.effect.max_code <= 2:
            return None
        lags = [
            (term.predictor, term.first_lag + step * space.predictors[term.predictor].refresh_period)
            for term in self.direct.other_terms
            for step in range(1 + (term.form == TermForm.CHANGE))
            if space.predictors[term.predictor].channel.category is None
        ]
        background = self.effect.values[rows] - self.direct.partial_residual
        for regressors in filter(None, (lags, [(self.effect_index, self.effect.refresh_period), *lags])):
            columns = np.array([space.predictors[i].values[space.grid.lag_rows(rows, lag)] for i, lag in regressors])
            columns -= columns.mean(axis=1, keepdims=True)
            coefficients = [float(f"{value:.3g}") for value in np.linalg.lstsq(columns.T, background)[0]]
            if self.is_negligible(background - coefficients @ columns):
                response = self._threshold_channel(self._build_channel(regressors, coefficients))
                if response and response.contrast >= _MIN_CONTRAST:
                    return response._replace(given=tuple(dict.fromkeys(space.names[i] for i, _ in regressors)))
        return None

    def _build_channel(self, regressors: list[tuple[int, int]], coefficients: list[float]) -> SignalChannel:
        grid, channel = self.space.grid, self.effect.channel
        values, rows = channel.values.copy(), np.arange(len(channel.values))
        expression: ast.Expr = ast.Name(channel.signal)
        for (index, lag), coefficient in zip(regressors, coefficients, strict=True):
            operand: ast.Expr = ast.Name(self.space.names[index])
            if lag:
                operand = ast.Delay(operand, make_duration(convert_offset(lag, grid), grid.unit))
            if abs(coefficient) != 1:
                operand = ast.Arithmetic("*", ast.Number(abs(coefficient)), operand)
            expression = ast.Arithmetic("-" if coefficient > 0 else "+", expression, operand)
            values -= coefficient * self.space.predictors[index].channel.values[grid.lag_rows(rows, lag)]
        return replace(channel, values=values, expression=expression)

    def hold_other_causes(self) -> _Response | None:
        """Return the rates that the regression implies with all else at its mean. A log would not show them."""
        partial, channel = self.direct.partial_residual, self.effect.channel
        held = partial - partial.mean() + self.effect.values[self.direct.rows].mean()
        if self.is_treated.all() or not self.is_treated.any():
            return None
        if self.effect.max_code <= 2:  # A linear probability model.
            response = _build_response(self.space, self.effect, self.triggered, self.term, self.increases)
            low, high = self.effect.bin_medians
            followed = (held - low if self.increases else high - held) / (high - low)
        else:
            values = np.full(len(channel.values), np.nan)
            values[self.direct.rows] = held
            adjusted = self._threshold_channel(replace(channel, values=values, expression=ast.Name(channel.signal)))
            if adjusted is None:
                return None
            response, followed = adjusted, held > adjusted.threshold if self.increases else held < adjusted.threshold
        rate_with, rate_without = (float(followed[m].mean().clip(0, 1)) for m in (self.is_treated, ~self.is_treated))
        given = tuple(dict.fromkeys(self.space.names[term.predictor] for term in self.direct.other_terms))
        given = given or (channel.signal,)
        return response._replace(last_lag=self.term.first_lag, given=given, rates=(rate_with, rate_without))

    def _threshold_channel(self, channel: SignalChannel) -> _Response | None:
        known = channel.values[~np.isnan(channel.values)]
        if not len(known) or np.ptp(known) == 0:
            return None
        predictor = Predictor.from_channel(channel, self.space.grid, [])
        return _build_response(self.space, predictor, self.triggered, self.term, self.increases)


def _build_response(
    space: SearchSpace, effect: Predictor, triggered: Mask, term: AnyTerm, increases: bool
) -> _Response:
    """Return the threshold or trend that shows the effect best."""
    grid, max_width = space.grid, min(term.last_lag, space.max_lag) - term.first_lag
    is_exact = max_width < _MAX_EXACT_WINDOW and term.last_lag <= space.max_lag
    widths = [max_width] if is_exact else [*(width for width in (0, 1, 3, 7) if width < max_width), max_width]
    windows = [(term.first_lag, term.first_lag + width) for width in widths]
    codes = effect.codes if increases else (effect.max_code + 1 - effect.codes) * (effect.codes > 0)
    contrast, last_lag, best_codes = _maximize_contrast(codes, triggered, windows, grid)
    if effect.max_code > 2 and effect.channel.expression is None:
        trend, trend_true = build_trend_predicate(effect, increases, grid)
        trend_contrast, trend_lag, _ = _maximize_contrast(trend_true.view(np.uint8), triggered, windows, grid)
        if trend_contrast > _MIN_TREND_CONTRAST_RATIO * contrast:
            return _Response(trend_contrast, trend_lag, trend)
    limit = effect.round_threshold(best_codes if increases else effect.max_code - best_codes)
    thresholds = (limit, None) if increases else (None, limit)
    return _Response(contrast, last_lag, make_predicate(effect, *thresholds), limit)


def _maximize_contrast(
    codes: Codes, triggered: Mask, windows: list[tuple[int, int]], grid: UniformGrid
) -> tuple[float, int, Indices]:
    """Maximize the contrast, P(window exceeds a code | triggered) - P(window exceeds it | not triggered).

    Return the maximum, the last lag of the first window that comes close to it, and the codes at which it does.
    """
    contrasts = []
    for first_lag, last_lag in windows:
        rows = np.flatnonzero(grid.remaining >= last_lag)
        maxima = compute_rolling_extremum(codes, grid.position, last_lag - first_lag + 1, False)[rows + last_lag]
        counts = np.bincount(maxima + 256 * triggered[rows], minlength=512).reshape(2, 256).cumsum(axis=1)
        untriggered_cdf, triggered_cdf = counts / np.maximum(counts[:, -1:], 1)
        contrasts.append(untriggered_cdf - triggered_cdf)
    best = float(np.max(contrasts))
    is_close = np.array(contrasts) >= best - max(best / 20, min(best / 3, 0.7 / math.sqrt(triggered.sum() + 1)))
    index = int(is_close.any(axis=1).argmax())
    return best, windows[index][1], np.flatnonzero(is_close[index])
