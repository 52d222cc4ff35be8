"""The regression terms that a cause can contribute, and their multiple-testing costs."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stlkit.plugin import Floats


class TermForm:
    """Plain integers, which are several times faster than an enum in the inner loop of the search."""

    # The sum over the lag window of the value, its difference, its rank, or its squared distance from the median.
    GRADED = LEVEL, CHANGE, RANK, DISTANCE = 0, 1, 2, 3
    # Whether the predicate held at some lag of the window, whether it began to hold, or at how many lags it held.
    RULES = HELD, ONSET, COUNT = 4, 5, 6


class Term(NamedTuple):
    """A feature of a predictor over the lags `first_lag` to `last_lag`.

    The predicate of a rule is `low <= code <= high` for `duration` consecutive steps.
    """

    predictor: int
    form: int
    first_lag: int
    last_lag: int
    duration: int = 1
    low: int = 0
    high: int = 0

    @property
    def is_rule(self) -> bool:
        return self.form >= TermForm.HELD

    @property
    def factors(self) -> tuple[Term, ...]:
        return (self,)

    def shift_lags(self, steps: int) -> Term:
        return Term(self.predictor, self.form, self.first_lag + steps, self.last_lag + steps, *self[4:])


class JointOperator:
    ALL = AND, OR, XOR = 0, 1, 2


class JointTerm(NamedTuple):
    """Two single-lag terms of different signals, combined by `operator`. With a graded factor, AND is the product.

    A joint rule is true if the combination held at the factors' lags, or up to `width` steps before them.
    """

    left: Term
    right: Term
    operator: int = JointOperator.AND
    width: int = 0

    @property
    def is_rule(self) -> bool:
        return self.left.is_rule and self.right.is_rule

    @property
    def factors(self) -> tuple[Term, ...]:
        return self.left, self.right

    @property
    def first_lag(self) -> int:
        return min(self.left.first_lag, self.right.first_lag)

    @property
    def last_lag(self) -> int:
        return self.first_lag + self.width

    def shift_lags(self, steps: int) -> JointTerm:
        return JointTerm(self.left.shift_lags(steps), self.right.shift_lags(steps), self.operator, self.width)

    def build_column(self, evaluate: Callable[[Term], Floats]) -> Floats:
        left, right = evaluate(self.left), evaluate(self.right)
        if self.operator == JointOperator.AND:
            column = left * right
        else:
            column = np.maximum(left, right) if self.operator == JointOperator.OR else np.abs(left - right)
        if not self.width:
            return column
        return np.maximum(column, self.shift_lags(1)._replace(width=self.width - 1).build_column(evaluate))


type AnyTerm = Term | JointTerm


def has_predictor(term: AnyTerm, predictor: int) -> bool:
    return any(factor.predictor == predictor for factor in term.factors)


class ScoredTerm(NamedTuple):
    score: float  # 2 * (log-likelihood gain - cost)
    term: Term


# Weighted Bonferroni correction: alpha is divided among all terms a priori, and simple terms get the largest weights.
# The weights sum to at most 1, so the false-positive rate stays below alpha for any search strategy.
_FORM_WEIGHTS = (0.45, 0.06, 0.03, 0.06, 0.3, 0.05, 0.05)
_GRADED_SINGLE_LAG_WEIGHT, _RULE_SINGLE_LAG_WEIGHT = 0.8, 0.3
_BAND_WEIGHT = 0.3
_UNBOUNDED_WINDOW_WEIGHT = 0.2
# Adjacent thresholds give nearly identical terms, so only this many count as independent tests.
_EFFECTIVE_THRESHOLD_COUNT = 16


def _compute_length_cost(steps: int) -> float:
    """The weights are 1/3, 1/6, 1/10, ... for 1, 2, 3, ... steps."""
    return math.log((steps + 1) * (steps + 2) / 2)


def _compute_predicate_cost(code_count: int, is_band: bool) -> float:
    threshold_count = min(code_count - 1, _EFFECTIVE_THRESHOLD_COUNT)
    if is_band:
        return math.log(max(threshold_count * (threshold_count - 1) / 2, 1) / _BAND_WEIGHT)
    return math.log(2 * threshold_count / (1 - _BAND_WEIGHT * (code_count > 2)))


@lru_cache(maxsize=1 << 14)
def compute_term_cost(
    form: int, first_lag: int, last_lag: int | None, duration: int = 1, code_count: int = 0, is_band: bool = False
) -> float:
    """Return -log of a term's weight. `last_lag` is None for an unbounded window."""
    is_rule = form in TermForm.RULES
    single_weight = _RULE_SINGLE_LAG_WEIGHT if is_rule else _GRADED_SINGLE_LAG_WEIGHT
    cost = _compute_length_cost(first_lag) - math.log(_FORM_WEIGHTS[form])
    if last_lag is None:
        cost -= math.log((1 - single_weight) * _UNBOUNDED_WINDOW_WEIGHT)
    elif last_lag == first_lag:
        cost -= math.log(single_weight)
    else:
        bounded_weight = (1 - single_weight) * (1 - _UNBOUNDED_WINDOW_WEIGHT)
        cost += _compute_length_cost(last_lag - first_lag) - math.log(bounded_weight)
    return cost + (_compute_length_cost(duration) + _compute_predicate_cost(code_count, is_band) if is_rule else 0)
