"""The operator and function tables, and the analyses built on them, compared with the engine's results."""

import math
from itertools import product

import numpy as np
import pytest

import stlkit
from stlkit.errors import SpecError
from stlkit.language import ast, is_plain_name, parse
from stlkit.language.functions import FUNCTIONS, validate_function_names
from stlkit.language.horizons import build_window_guard, compute_required_length
from stlkit.language.operators import OPERATORS, create_operator_node, get_operator, get_signed_operands

# Every pair of Boolean traces of length 4. Index 1 has both earlier and later samples.
_BITS = np.array(list(product([False, True], repeat=8)))
TRACES = {"p": _BITS[:, :4], "q": _BITS[:, 4:]}
FORMULA_TYPES = [node_type for node_type in OPERATORS if issubclass(node_type, ast.Formula)]
WINDOWED_TYPES = [node_type for node_type in OPERATORS if issubclass(node_type, ast.Windowed | ast.Spanning)]


def make_formula(node_type, lower=0, upper=1):
    operands = [ast.Flag(name) for name in ("p" if issubclass(node_type, ast.Prefix | ast.Windowed) else "pq")]
    window = [ast.steps(lower, upper)] if node_type in WINDOWED_TYPES else []
    return create_operator_node(OPERATORS[node_type].keyword, *operands, *window)


def evaluate_truth(formula, **overrides):
    return stlkit.robustness(formula, TRACES | overrides, at=1) > 0


def flip_sample(name, index):
    return TRACES[name] ^ (np.arange(4) == index)


def infer_polarity(before, after):
    can_rise, can_fall = (after & ~before).any(), (before & ~after).any()
    assert can_rise or can_fall
    return None if can_rise and can_fall else 1 if can_rise else -1


@pytest.mark.parametrize("node_type", FORMULA_TYPES)
def test_operator_spellings_parse(node_type):
    formula, operator = make_formula(node_type), OPERATORS[node_type]
    assert parse(str(formula)) == formula
    assert parse(str(formula).replace(operator.keyword, operator.abbreviation or operator.keyword)) == formula
    assert is_plain_name(operator.keyword) == bool(operator.call_arity)


@pytest.mark.parametrize("node_type", FORMULA_TYPES)
def test_direction_matches_samples_read(node_type):
    formula = make_formula(node_type)
    truth = evaluate_truth(formula)
    directions = [
        direction
        for direction, index in (("past", 0), ("future", 2))
        if any((evaluate_truth(formula, **{name: flip_sample(name, index)}) != truth).any() for name in TRACES)
    ]
    assert (directions or [None]) == [get_operator(formula).direction]


@pytest.mark.parametrize("node_type", FORMULA_TYPES)
def test_operand_polarities_match_robustness(node_type):
    formula = make_formula(node_type)
    for operand, polarity in get_signed_operands(formula):
        raised = [TRACES[operand.name] | mask for mask in np.eye(4, dtype=bool)]
        after = np.array([evaluate_truth(formula, **{operand.name: values}) for values in raised])
        assert infer_polarity(evaluate_truth(formula), after) == polarity


@pytest.mark.parametrize("node_type", WINDOWED_TYPES)
def test_window_properties_match_robustness(node_type):
    truth = {bounds: evaluate_truth(make_formula(node_type, *bounds)) for bounds in [(0, 0), (0, 1), (1, 1), (9, 9)]}
    polarities = infer_polarity(truth[0, 1], truth[1, 1]), infer_polarity(truth[0, 0], truth[0, 1])
    assert polarities == OPERATORS[node_type].bound_polarities
    assert (True if truth[9, 9].all() else None if truth[9, 9].any() else False) is OPERATORS[node_type].empty_value


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.evaluate])
def test_function_properties_match_numpy(name):
    function, inputs = FUNCTIONS[name], np.array([0.25, 0.5, 0.8, 1.0])
    other_arguments = [0.75] * (function.arity - 1)
    values = function.apply(np, inputs, *other_arguments)
    assert [function.evaluate(value, *other_arguments) for value in inputs] == pytest.approx(values)
    assert not function.is_reserved or math.isnan(function.evaluate(*other_arguments, math.nan))
    assert function.monotonicity is None or (np.diff(values) >= 0).all()
    assert not function.is_nonnegative or (values >= 0).all()
    if sign := function.dominant_sign:
        assert function.evaluate(sign, -9 * sign) == sign


def test_unknown_function_is_rejected_with_suggestion():
    formula = parse("G(abs(kmh(x)) > sqr(y))")
    validate_function_names(formula, ["kmh", "sqr"])
    with pytest.raises(SpecError, match=r"(?s)no function `sqr`.*Did you mean `sqrt`"):
        validate_function_names(formula, ["kmh"])


@pytest.mark.parametrize(
    ("text", "expected_steps", "expected_seconds"),
    [
        ("G[0, 2s] (F[1s, 3s] (p) and next (q))", 1, 5),
        ("F[4s, inf] (H[0, 3 steps] (delay(rate(x), 6s) > 0))", 4, 6),
    ],
)
def test_required_length_sums_nested_windows_by_direction(text, expected_steps, expected_seconds):
    def compute_length(in_steps):
        return compute_required_length([parse(text)], lambda n: (n.value, n.unit == "steps"), in_steps=in_steps)

    assert (compute_length(True), compute_length(False)) == (expected_steps, expected_seconds)


def test_window_guard_covers_bounded_windows_only():
    guard = build_window_guard(parse("rise(p) -> F[1, 2] (q) and G(F[0, 9] q)"))
    windows = [(type(node), str(node.interval)) for node in ast.walk(guard) if isinstance(node, ast.Windowed)]
    assert windows == [(ast.Historically, "[0, 1 steps]"), (ast.Always, "[1, 2]")]
