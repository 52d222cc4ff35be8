"""The regressions of one effect on sets of terms, and the significance tests of a further term."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stlkit.plugin import Floats
from stlkit_plugins.causal.conditional.autoregression import Autoregression, fit_autoregression
from stlkit_plugins.causal.conditional.flexible_fit import add_flexible_terms
from stlkit_plugins.causal.conditional.regression import LeastSquaresFit
from stlkit_plugins.causal.conditional.search import TermSearch
from stlkit_plugins.causal.conditional.significance import (
    compute_cycle_z_score,
    compute_p_value,
    compute_z_score,
    correct_unit_root_bias,
)
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.conditional.terms import AnyTerm, JointTerm
from stlkit_plugins.causal.periodicity import PhaseProfile, compute_autocorrelation, estimate_period, has_period

_MIN_EVENTS = 3
_MIN_SEASONAL_Z_SCORE = 2.0
# The search optimizes the fit to a shared cycle, so it adds little to the multiplicity of the test without that cycle.
_CYCLE_TEST_COST = math.log(4)
_EXACT_FIT_TOLERANCE = 1e-8
_SEARCH_CACHE_ELEMENTS = 4_000_000


class EffectModel:
    def __init__(self, space: SearchSpace, effect: int, null_model: Autoregression) -> None:
        self.space, self.effect, self.null_model, self.rows = space, effect, null_model, null_model.rows
        self.own_channels = {index for index, name in enumerate(space.names) if name == space.names[effect]}
        self._min_sum_of_squares = _EXACT_FIT_TOLERANCE * null_model.total_sum_of_squares
        self._columns: dict[AnyTerm, Floats] = {}
        self._residualized: dict[AnyTerm, Floats] = {}
        self._p_values: dict[tuple[AnyTerm, frozenset[AnyTerm]], float] = {}
        self._searches: dict[frozenset[AnyTerm], TermSearch] = {}

    def list_causes(self, terms: Sequence[AnyTerm]) -> list[int]:
        predictors = dict.fromkeys(factor.predictor for term in terms for factor in term.factors)
        return [predictor for predictor in predictors if predictor not in self.own_channels]

    def is_own_term(self, term: AnyTerm) -> bool:
        return term.factors[0].predictor in self.own_channels

    def add_seasonality(self, terms: Sequence[AnyTerm]) -> EffectModel | None:
        """Return this model with the effect's periodic components, or None if `terms` leave none unexplained."""
        if self.null_model.fit.seasonal or self.is_saturated(terms):
            return None
        if not (seasonal := self.null_model.detect_seasonality()).rank:
            return None
        fit = self.get_fit(terms)
        seasonal_fit = fit.refit(fit.weights, seasonal)
        gain = seasonal_fit.degrees_of_freedom * (fit.sum_of_squares / max(seasonal_fit.sum_of_squares, 1e-300) - 1)
        if gain <= seasonal.rank + _MIN_SEASONAL_Z_SCORE * math.sqrt(2 * seasonal.rank):
            return None
        null_model = fit_autoregression(self.space, self.effect, seasonal)
        return EffectModel(self.space, self.effect, null_model) if null_model else None

    def test_term(self, term: AnyTerm, others: Sequence[AnyTerm]) -> float:
        """Return the p-value of `term` conditional on `others`."""
        if (key := (term, frozenset(others))) not in self._p_values:
            self._p_values[key] = self._compute_p_value(term, others)
        return self._p_values[key]

    def _compute_p_value(self, term: AnyTerm, others: Sequence[AnyTerm]) -> float:
        column = self.get_column(term)
        if not self.is_own_term(term) and count_events(column) < _MIN_EVENTS:
            return 1.0  # One or two coincidences are not a rule, however large.
        fit = self.get_search(others).fit
        z_score = compute_z_score(column, fit, not term.is_rule)
        if isinstance(term, JointTerm) and z_score > 3:  # A product of sparse signals also rests on a few rows.
            support = np.abs(fit.orthonormalize_columns(column[None])[0] * fit.residual)
            weights = fit.weights.copy()
            weights[np.argpartition(-support, _MIN_EVENTS)[: _MIN_EVENTS - 1]] *= 1e-4
            z_score = min(z_score, compute_z_score(column, fit.reweight(weights), not term.is_rule))
        if self.null_model.unit_root_fit and z_score < 10:
            fit = self.null_model.unit_root_fit.add_columns(self.build_columns(others)).clip_outliers()
            z_score = correct_unit_root_bias(z_score, compute_z_score(column, fit, not term.is_rule))
        return compute_p_value(z_score, self.space.compute_cost(term))

    def find_strongest_term(self, candidates: Sequence[AnyTerm], others: Sequence[AnyTerm]) -> AnyTerm:
        if len(candidates) == 1:
            return candidates[0]
        gains = self.get_search(others).compute_gains(candidates)
        return candidates[gains.index(max(gains))]

    def test_flexibly(self, term: AnyTerm, others: Sequence[AnyTerm], alpha: float) -> float:
        """Like `test_term`, but a p-value up to `alpha` is confirmed against `fit_flexibly(others)`."""
        if (p_value := self.test_term(term, others)) > alpha or not self.list_causes(others):
            return p_value
        z_score = compute_z_score(self.get_column(term), self.fit_flexibly(others), not term.is_rule)
        return max(p_value, compute_p_value(z_score, self.space.compute_cost(term)))

    def fit_flexibly(self, terms: Sequence[AnyTerm]) -> LeastSquaresFit:
        """Whatever `terms` miss of a cause, a second effect of that cause would predict. So model much more."""
        fit, causes = self.get_search(terms).fit, [term for term in terms if not self.is_own_term(term)]
        return add_flexible_terms(fit, self.space, self.rows, causes) if causes else fit

    def test_beyond_cycle(self, cause: int, column: Floats, others: Sequence[AnyTerm]) -> float:
        """Return the p-value of `column` given a cycle that the effect shares with `cause`, or 0 without one."""
        if self._period is None:
            return 0.0
        values = self.space.predictors[cause].values
        if not has_period(compute_autocorrelation(values, self.space.grid), self._period, len(values)):
            return 0.0
        fit = self._cycle_fit.add_columns(self.build_columns(others)).clip_outliers()
        cycle_length = math.ceil(self._period * len(self.rows) / len(values))
        return compute_p_value(compute_cycle_z_score(column, fit, cycle_length), _CYCLE_TEST_COST)

    @cached_property
    def _period(self) -> float | None:
        values, grid = self.space.predictors[self.effect].values, self.space.grid
        return estimate_period(values - values.mean(), compute_autocorrelation(values, grid), grid)

    @cached_property
    def _cycle_fit(self) -> LeastSquaresFit:
        fit = self.null_model.fit
        return fit.refit(fit.weights, PhaseProfile.from_period(self._period or 1, self.space.grid, self.rows))

    def compute_strength(self, terms: Sequence[AnyTerm], others: Sequence[AnyTerm]) -> float:
        """Return the information about the effect that `terms` have beyond `others`, in bits."""
        before, after = (max(self.get_fit(x).sum_of_squares, self._min_sum_of_squares) for x in (others, terms))
        return max(math.log2(before / after) / 2, 0.0)

    def is_saturated(self, terms: Sequence[AnyTerm]) -> bool:
        """Whether the fit is exact, or has used half of its degrees of freedom."""
        return self.is_exact(terms) or self.get_fit(terms).degrees_of_freedom < len(self.rows) // 2

    def is_exact(self, terms: Sequence[AnyTerm]) -> bool:
        return self.get_fit(terms).sum_of_squares <= self._min_sum_of_squares

    def get_fit(self, terms: Sequence[AnyTerm]) -> LeastSquaresFit:
        return self.get_search(terms).unclipped_fit

    def get_search(self, terms: Sequence[AnyTerm]) -> TermSearch:
        if (key := frozenset(terms)) not in self._searches:
            fit = self.null_model.fit
            if terms:
                fit = fit.add_residualized(np.concatenate([self._get_residualized(term) for term in terms]))
            # Each search holds a copy of the whole regression, so only the most recent are cached.
            capacity = 2 + _SEARCH_CACHE_ELEMENTS // (fit.column_count * len(self.rows))
            self._searches = dict(list(self._searches.items())[-capacity:])
            self._searches[key] = TermSearch(self.space, self.rows, fit)
        return self._searches[key]

    def compute_correlation(self, first: AnyTerm, second: AnyTerm) -> float:
        """Return the absolute correlation of two terms, given the effect's own past."""
        a, b = self._get_residualized(first)[0], self._get_residualized(second)[0]
        return float(abs(a @ b) / math.sqrt((a @ a) * (b @ b) + 1e-300))

    def _get_residualized(self, term: AnyTerm) -> Floats:
        if term not in self._residualized:
            self._residualized[term] = self.null_model.fit.residualize_columns(self.build_columns([term]))
        return self._residualized[term]

    def get_column(self, term: AnyTerm) -> Floats:
        if term not in self._columns:
            self._columns[term] = self.space.evaluate_term(term, self.rows)
        return self._columns[term]

    def build_columns(self, terms: Sequence[AnyTerm]) -> Floats:
        columns, idle = [self.get_column(term) for term in terms], self.null_model.idle
        # An idle signal may respond differently to its causes, and no other signal should be selected to model that.
        return np.array(columns if idle is None else columns + [column * idle for column in columns])


def count_events(column: Floats) -> int:
    differences = np.diff(column)
    return int(max(np.count_nonzero(differences > 1e-9), np.count_nonzero(differences < -1e-9)))
