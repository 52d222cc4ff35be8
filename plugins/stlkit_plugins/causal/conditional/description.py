"""Turns a selected term into a parent: the simplest equivalent rule, with short thresholds, and its direct effect."""

from typing import NamedTuple

import numpy as np

from stlkit.plugin import Floats
from stlkit_plugins.causal.arrays import Indices
from stlkit_plugins.causal.conditional.joint_search import negate_predicate
from stlkit_plugins.causal.conditional.model import EffectModel
from stlkit_plugins.causal.conditional.predictors import Predictor
from stlkit_plugins.causal.conditional.search import TermSearch
from stlkit_plugins.causal.conditional.selection import Selection
from stlkit_plugins.causal.conditional.terms import AnyTerm, JointOperator, JointTerm, Term, TermForm

type Thresholds = tuple[float | None, float | None]

_DEVIANCE_TOLERANCE = 4.0  # Alternatives within this deviance of the best are equivalent to it.
_MAX_OUTLIER_FRACTION = 0.03
_JOINT_SWEEP_RADIUS = 16
_MAX_DISJUNCTION_FREQUENCY = 0.85


class DirectEffect(NamedTuple):
    """A decomposition of the effect at `rows`, in its own unit."""

    rows: Indices
    partial_residual: Floats  # What the cause and the noise contribute.
    confounding: Floats  # What the other causes contribute.
    other_terms: list[Term]  # One for each of those causes.


class Parent(NamedTuple):
    """`thresholds` has the lower and upper bound of the predicate of each factor of `term`."""

    cause: int
    effect: int
    term: AnyTerm
    thresholds: list[Thresholds]
    is_positive: bool
    p_value: float
    strength: float
    direct_effect: DirectEffect | None


def describe_causes(model: EffectModel, selection: Selection) -> list[Parent]:
    parents = []
    for cause, (term, p_value, strength) in selection.causes.items():
        names = {model.space.names[factor.predictor] for factor in term.factors}
        predictors = {index for index, name in enumerate(model.space.names) if name in names}
        others = [other for other in selection.terms if not predictors & {f.predictor for f in other.factors}]
        search = model.get_search(others)
        if isinstance(term, JointTerm):
            term = _simplify_joint_rule(search, term)
            thresholds = [_select_joint_thresholds(search, term, side) for side in ("left", "right")]
        else:
            term, thresholds = _describe_single_term(search, term)
        columns, fit = model.build_columns([term, *others]), model.null_model.fit
        contributions = fit.compute_coefficients(columns)[:, None] * columns * model.null_model.scale
        # `build_columns` may append a second column for each term.
        contributions = contributions.reshape(-1, len(others) + 1, len(model.rows)).sum(axis=0)
        noise = model.get_fit([*others, term]).residual / fit.weights * model.null_model.scale
        confounding = contributions[1:][[not model.is_own_term(other) for other in others]].sum(axis=0)
        other_terms = [f for c in selection.causes.values() for f in c.term.factors if f.predictor not in predictors]
        direct_effect = DirectEffect(
            model.rows, contributions[0] + noise, confounding, list(dict.fromkeys(other_terms))
        )
        is_positive = bool((model.get_column(term) * fit.weights) @ search.fit.residual > 0)
        parents.append(Parent(cause, model.effect, term, thresholds, is_positive, p_value, strength, direct_effect))
    return parents


def _describe_single_term(search: TermSearch, term: Term) -> tuple[Term, list[Thresholds]]:
    lower = upper = None
    if term.is_rule:
        term = _select_count_duration(search, term) if term.form == TermForm.COUNT else _simplify_rule(search, term)
        predictor = search.space.predictors[term.predictor]
        if term.low > 1:
            lower = _select_threshold(search, predictor, *search.sweep_threshold(term, False), False)
        if term.high < predictor.max_code:
            upper = _select_threshold(search, predictor, *search.sweep_threshold(term, True), True)
    return term, [(lower, upper)]


def _simplify_joint_rule(search: TermSearch, joint: JointTerm) -> JointTerm:
    """De Morgan's laws give a rule two forms. Prefer lower thresholds ("above"), and otherwise the rarer event."""
    if not joint.is_rule or joint.width or any(factor.duration > 1 for factor in joint.factors):
        return joint
    space = search.space
    left, right = (negate_predicate(space, factor) for factor in joint.factors)
    if joint.operator == JointOperator.XOR:
        return JointTerm(max(left, joint.left), max(right, joint.right), JointOperator.XOR)
    if left == joint.left or right == joint.right:  # A band has no negation.
        return joint

    def rank_form(form: JointTerm) -> tuple[bool, float]:
        frequency = float(space.evaluate_term(form, search.rows).mean())
        return min(form.left.low, form.right.low) == 1 or frequency > _MAX_DISJUNCTION_FREQUENCY, frequency

    return min(joint, JointTerm(left, right, JointOperator.AND + JointOperator.OR - joint.operator), key=rank_form)


def _select_joint_thresholds(search: TermSearch, joint: JointTerm, side: str) -> Thresholds:
    factor: Term = getattr(joint, side)
    predictor, thresholds = search.space.predictors[factor.predictor], list[float | None]([None, None])
    for is_upper, is_bounded in enumerate((factor.low > 1, 0 < factor.high < predictor.max_code)):
        if is_bounded:
            code, limits = (
                (factor.high, (factor.low, predictor.max_code - 1)) if is_upper else (factor.low, (2, factor.high))
            )
            codes = range(max(code - _JOINT_SWEEP_RADIUS, limits[0]), min(code + _JOINT_SWEEP_RADIUS, limits[1]) + 1)
            moved = [factor._replace(high=code) if is_upper else factor._replace(low=code) for code in codes]
            variants = [joint._replace(left=f) if side == "left" else joint._replace(right=f) for f in moved]
            gains = search.compute_gains(variants)
            thresholds[is_upper] = _select_threshold(search, predictor, codes, np.array(gains), bool(is_upper))
    return thresholds[0], thresholds[1]


def _simplify_rule(search: TermSearch, term: Term) -> Term:
    """Among rules that fit equally well, choose the rarer event with the longest duration."""
    space, predictor = search.space, search.space.predictors[term.predictor]
    if term.low > 1 and term.high < predictor.max_code:  # Drop a threshold that only excludes a few outliers.
        codes = predictor.codes
        below, above = np.mean((codes > 0) & (codes < term.low)), np.mean(codes > term.high)
        if min(below, above) < _MAX_OUTLIER_FRACTION:
            term = term._replace(low=1) if below < above else term._replace(high=predictor.max_code)
    if (complement := space.complement_rule(term)) and 1 in (term.duration, complement.duration):
        rows = search.rows[space.grid.position[search.rows] >= term.first_lag]
        term = complement if 2 * space.evaluate_term(term, rows).sum() > len(rows) else term
    min_gain = search.compute_gains([term])[0] - 1e-3 * search.fit.variance
    while True:
        last_lag = term.last_lag - (term.form != TermForm.HELD)
        longer = term._replace(duration=term.duration + 1, first_lag=term.first_lag - 1, last_lag=last_lag)
        if not space.contains_term(longer) or search.compute_gains([longer])[0] < min_gain:
            return term
        term = longer


def _select_count_duration(search: TermSearch, term: Term) -> Term:
    """Choose the duration with a free coefficient per lag, because a short rule can mimic a variable delay."""
    lags, errors = range(max(term.first_lag - 3, 1), term.last_lag + 3), {}
    for change in range(max(-1, 1 - term.duration), min(3, term.first_lag)):
        rule = term._replace(duration=term.duration + change, first_lag=term.first_lag - change)
        columns = [search.space.evaluate_term(rule._replace(first_lag=lag, last_lag=lag), search.rows) for lag in lags]
        errors[rule] = search.fit.add_columns(np.array(columns)).sum_of_squares
    max_error = min(errors.values()) * (1 + _DEVIANCE_TOLERANCE / 2 / search.fit.degrees_of_freedom)
    return max((rule for rule in errors if errors[rule] <= max_error), key=lambda rule: rule.duration)


def _select_threshold(search: TermSearch, predictor: Predictor, codes: range, gains: Floats, is_upper: bool) -> float:
    variance = (search.fit.sum_of_squares - gains.max()) / search.fit.degrees_of_freedom
    equivalent = np.array(codes)[gains >= gains.max() - _DEVIANCE_TOLERANCE * max(variance, 0)]
    return predictor.round_threshold(equivalent - (not is_upper))
