import json
import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import stlkit
from stlkit.cli.main import main
from stlkit.errors import SpecError
from stlkit.language import ast, precedes, timing

STEP_COUNT = 7
P, Q = ast.Flag("p"), ast.Flag("q")

# Every Boolean trace of two signals. Those that share their first k steps form a block.
_BITS = (np.arange(4**STEP_COUNT)[:, None] >> np.arange(2 * STEP_COUNT)[::-1]) & 1
TRACES = {"p": _BITS[:, ::2] == 1, "q": _BITS[:, 1::2] == 1}


def compute_timing_by_enumeration(formula, now=0):
    """Return ws, wv, bs and bv, from the first step at which all continuations of each trace agree."""
    truth = stlkit.robustness(formula, TRACES, at=now) > 0
    decision_step = np.zeros(len(truth))
    for step in range(now, STEP_COUNT):
        blocks = truth.reshape(4 ** (step + 1), -1)
        decision_step += np.repeat(blocks.any(axis=1) != blocks.all(axis=1), len(blocks[0]))
    satisfied, violated = decision_step[truth], decision_step[~truth]
    worst = [steps.max(initial=0) for steps in (satisfied, violated)]
    return (*worst, *(steps.min(initial=math.inf) for steps in (satisfied, violated)))


def get_decision_offsets(formula):
    result = timing(formula)
    return result.ws, result.wv, result.bs, result.bv


WINDOWS = [f"[{a}, {b}]" for a in range(4) for b in range(a, 4)] + ["(0, 3]", "[1, 3)", "(0, 3)"]


@pytest.mark.parametrize("template", ["G{} p", "F{} p", "p U{} q", "p release{} q", "not F{} (p and next q)"])
def test_timing_is_exact_for_one_operator(template):
    for window in WINDOWS:
        assert get_decision_offsets(template.format(window)) == compute_timing_by_enumeration(
            template.format(window)
        ), window


@pytest.mark.parametrize(
    "text", ["p <-> F[1,3] q", "G[0,2] (p) <-> F[1,3] q", "next (p) -> G[2,4] q", "true", "true U[1,3] q"]
)
def test_timing_is_exact_for_derived_operators(text):
    assert get_decision_offsets(text) == compute_timing_by_enumeration(text)


def test_best_case_is_overestimated_for_atom_in_both_polarities():
    text = "F[1,3](p & q) & F[1,3](!p)"
    assert (compute_timing_by_enumeration(text)[3], timing(text).bv) == (2, 3)


def make_formula_strategy(atoms, unary_types, binary_types):
    windows = st.sampled_from([ast.steps(a, b) for a in range(3) for b in range(a, 3)])
    return st.recursive(
        atoms,
        lambda inner: st.one_of(
            *(st.builds(node_type, inner, windows) for node_type in unary_types),
            *(st.builds(node_type, inner, inner, windows) for node_type in binary_types),
            st.builds(ast.And, st.tuples(inner, inner)),
            st.builds(ast.Or, st.tuples(inner, inner)),
        ),
        max_leaves=3,
    )


@given(
    make_formula_strategy(st.sampled_from([P, Q, ast.Not(P)]), [ast.Always, ast.Eventually], [ast.Until, ast.Unless])
)
def test_worst_cases_are_upper_bounds(formula):
    assume(timing(formula).horizon < STEP_COUNT)
    ws, wv, _, _ = compute_timing_by_enumeration(formula)
    assert max(ws, wv) <= timing(formula).ws == timing(formula).wv


@given(make_formula_strategy(st.sampled_from([P, ast.Next(Q)]), [ast.Always, ast.Eventually], [ast.Until]))
def test_best_cases_are_exact_without_negation(formula):
    assume(timing(formula).horizon < STEP_COUNT)
    assert get_decision_offsets(formula)[2:] == compute_timing_by_enumeration(formula)[2:]


@given(
    make_formula_strategy(
        st.sampled_from([P, ast.Next(Q), ast.Rise(Q)]), [ast.Once, ast.Always], [ast.Since, ast.Until]
    )
)
def test_samples_outside_horizon_do_not_affect_robustness(formula):
    now, result = 3, timing(formula)
    assume(result.look_back <= now and now + result.horizon < STEP_COUNT)
    offsets = np.arange(STEP_COUNT) - now
    outside = (offsets < result.first) | (offsets > result.horizon)
    flipped = {name: values ^ outside for name, values in TRACES.items()}
    assert np.array_equal(stlkit.robustness(formula, flipped, at=now), stlkit.robustness(formula, TRACES, at=now))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("G(p -> F[0, 5s] q)", {"ws": math.inf, "bs": math.inf, "bv": 5, "unit": "s"}),
        ("F[0, 100ms] F[0, 0.2] p", {"horizon": 0.3}),
        ("G[0, 1s] (p) U[2s, 3s] q", {"ws": 4, "bs": 3}),
        ("H[1, 4] O[0, 2] p", {"horizon": 0, "look_back": 6, "unit": "steps"}),
        ("F[3, 5] (delay(x, 4) > rate(y))", {"horizon": 5, "look_back": 1}),
        ("F[0, 2s] next next p", {"horizon": 2, "steps_ahead": 2}),
        ("once p", {"look_back": math.inf}),
    ],
)
def test_time_units_and_past_operators(text, expected):
    assert {name: getattr(timing(text), name) for name in expected} == expected


def test_precedence():
    assert precedes("G[0,3] drug", "F[4,5] well", strict=True)
    assert not precedes("G[0,4] drug", "F[4,5] well")
    assert not precedes("F[4,5] well", "G[0,3] drug")
    assert precedes("G[0, 900ms] drug", "F[1, 2] well")
    reads_first_sample = "(p | F[5,5] q) & F[5,5] r"
    assert precedes("G[0,3] c", reads_first_sample)
    assert not precedes("G[0,3] c", reads_first_sample, strict=True)


def test_precedence_allows_rise_in_cause():
    assert precedes("rise(p) and G[0, 1s] p", "F[2s, 3s] q", strict=True)
    assert not precedes("rise(p) and G[0, 2s] p", "F[2s, 3s] q")


@pytest.mark.parametrize(
    ("cause", "expected_message"), [("once[0, 1] p", "past operator"), ("next p", "mix steps with time")]
)
def test_precedence_rejects_past_operators_and_mixed_units(cause, expected_message):
    with pytest.raises(SpecError, match=expected_message):
        precedes(cause, "F[4s, 5s] q")


def test_analyze_command_reports_timing_and_precedence(tmp_path, capsys):
    (spec := tmp_path / "s.stl").write_text("""
        param wait in [0, 9]
        expect works = G[0, 3] (drug) -> F[4, 5] (well) at least 80%
        require soon = G(p -> F[0, 5s] q)
        require open = G(p -> F[0, wait] q)""")
    assert main(["analyze", str(spec), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    soon, parametric, cause, _ = report["formulas"]
    assert (soon["ws"], soon["body"]["horizon"], cause["bs"], parametric["depends_on"]) == ("inf", 5, 3, ["wait"])
    assert {"cause": "works (cause)", "effect": "works (effect)", "strict": True} in report["precedes"]
    assert main(["analyze", "-f", "F[1s, 2s] next p"]) == 0
    assert "2s + 1 steps" in capsys.readouterr().out
    assert main(["analyze"]) == 2
