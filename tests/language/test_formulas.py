import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stlkit
from stlkit.errors import SpecError
from stlkit.language import ast, evaluate_constant, parse, quote_name, quote_text, substitute_names
from tests.engine.strategies import formulas


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        ("x - 10 + 10 > 0", "((x - 10) + 10) > 0"),
        ("x / 2 * 4 > 0", "((x / 2) * 4) > 0"),
        ("-x ^ 2 > 2 ^ 3 ^ -2", "-(x ^ 2) > 2 ^ (3 ^ (-2))"),
        ("not x > 0 and p", "(not (x > 0)) and p"),
        ("p or q and r", "p or (q and r)"),
        ("p and q until r", "p and (q until r)"),
        ("not p until q", "(not p) until q"),
        ("p -> q -> r", "p -> (q -> r)"),
        ("p or q -> r <-> s", "((p or q) -> r) <-> s"),
        ("G (p) -> F q", "(always (p)) -> (eventually (q))"),
        ("G (x + 1) * 2 > 0", "always (((x + 1) * 2) > 0)"),
        ("1 < x <= 2", "(1 < x) and (x <= 2)"),
        ("□[0,5](¬p ∧ x ≤ 3 → ◇(q ∨ y ≥ −2))", "G[0,5](!p & x <= 3 -> F(q | y >= -2))"),
        ("p && q || r", "p and q or r"),
        ("p AND q Or r IMPLIES s", "p and q or r -> s"),
        ("p == true and q != True", "p and not q"),
        ("F[0, 1min + 30s] p", "F[0, 90s] p"),
        ("F[0, 2 * 250 ms] p", "F[0, 500ms] p"),
        ("F[1 step, (1s / 100ms) * 1 steps] p", "F[1 steps, 10 steps] p"),
        ("F[0, inf) p", "F p"),
        ("x\u00a0>\u202f+3  # a comment", "x > 3"),
        ("mode == “AUTO” or mode == 'OFF'", 'mode == "AUTO" or mode == "OFF"'),
        ("p & (1 < 2) && 3 == 3", "p and 1 < 2 and 3 == 3"),
        ("x < r * (1 + 5%)", "x < r * 1.05"),
        ("flags == 0x1F", "flags == 31"),
        ("abs(e) < 5% * r", "abs(e) < 0.05 * r"),
    ],
)
def test_equivalent_spellings_parse_equal(text, equivalent):
    assert parse(text) == parse(equivalent)


def test_parse_builds_expected_nodes():
    window = ast.Interval(ast.Number(1, "s"), ast.Name("T"), lower_open=True)
    predicate = ast.Compare("<", ast.Name("a b"), ast.Number(-2), scale=4)
    assert parse("p U(1s, T] `a b` < -2 scale 4") == ast.Until(ast.Flag("p"), predicate, window)


@pytest.mark.parametrize("name", ["data", "score", "step", "d", "s", "rate", "scale", "on", "order", "Fx", "a.b", "µ"])
def test_unreserved_words_are_signal_names(name):
    assert ast.get_names(parse(f"G({name} > 0 and 1 < {name} U {name})")) == (name,)


@pytest.mark.parametrize(
    ("text", "expected_span", "expected_message"),
    [
        ("always p -> q", "always p", "always (p -> q)\n  always (p) -> q"),
        ("a and F[0,1] x > 0 or q", "F[0,1] x > 0", "F[0,1] (x > 0 or q)"),
        ("not G p U q", "G p", "G (p) U q"),
        ("H - 2 > 0", "H", "`H` - 2 > 0"),
        ("p U q S[0,1] r", "S", "(p U q) S[0,1] r\n  p U (q S[0,1] r)"),
        ("prev(x) < x", "prev(x) < x", "delay(x, 1 steps)"),
        ("a < b > c", "a < b > c", "one direction"),
        ("throttle > 50%", "50%", "percentage of"),
        ("latency < 200ms", "200ms", "unit of the signal"),
        ("G[5,2](x > 0)", "[5,2]", "[2, 5]"),
        ("G[100, 200ms] p", "[100, 200ms]", "in seconds"),
        ("G[2, 2) p", "[2, 2)", "empty"),
        ("G[-1, 2] p", "-1", "negative"),
        ("G[1s, 5 steps] p", "[1s, 5 steps]", "mixes steps"),
        ("G[0, 1.5 steps] p", "1.5 steps", "whole"),
        ("G[0, 1s + 2] p", "1s + 2", "incompatible units"),
        ("G[0, 1/0] p", "1/0", "undefined"),
        ("G[0, rate(x)] p", "rate(x)", "not a constant"),
        ("G[0:5] p", ":", "[0, 5s]"),
        ("F > 0", "F", "backticks"),
        ("x > U", "U", "backticks"),
        ("x = 3", "=", "`==`"),
        ("p => q", "=>", "`->`"),
        ("x > 1,5", "1", "decimal point"),
        ("F[0, 5sec] p", "sec", "Write `5s`"),
        ("F[0, 5 Seconds] p", "Seconds", "Write `5s`"),
        ("F[0, 2.5 msec] p", "msec", "Write `2.5ms`"),
        ("F[0, 5 mins] p", "mins", "Write `5min`"),
        ("F[0, 1 hour] p", "hour", "Write `1h`"),
        ("delay(x, 3 samples) > 0", "samples", "Write `3 steps`"),
        ("F[0, T sec] p", "sec", "Write `T * 1s`"),
        ("gap < 5 m", "m", "carry no unit"),
        ("always (speed <= 1,000)", "1", "separator of thousands"),
        ("always (speed <= 1,000 and f(a, b) > 0) -> F(p)", "1", "separator of thousands"),
        ("always (x > 0, y > 0)", ",", "`and` or `or`"),
        ("x % 2 == 0", "%", "mod(x, n)"),
        ("G(x % n == 0)", "%", "mod(x, n)"),
        ("G(x > y) % why", "%", "comment"),
        ("q[0] < 1", "[", "`q[0]`"),
        ("G(arm.g[1].x < 1)", "[", "`arm.g[1].x`"),
        ("G(flags & 4 == 4)", "&", "logical `and`"),
        ("G(0x4 != 0 | x > 1)", "|", "logical `or`"),
        ("G((flags & 4) == 4)", "&", "not a bitwise operator"),
        ("x > -5%", "-5%", "percentage of"),
        ("x > (5% + 1%)", "(5% + 1%)", "percentage of"),
        ("x > 1 - 5%", "1 - 5%", "percentage of"),
        ("x > y + 5%", "5%", "percentage of"),
        ("G(x > 0", "(", "not closed"),
        ("G(x > 0))", ")", "no opening bracket"),
        ("x >", ">", "missing"),
        ('m == "a', '"', "not closed"),
        ("Engine RPM > 3", "RPM", "backticks"),
        ('"Engine RPM" > 3', '"Engine RPM"', "`Engine RPM`"),
        ("x[t] > 0", "[", "without `[t]`"),
        ("ALWAYS (x > 0)", "ALWAYS (x > 0)", "`always`"),
        ("alw_[0,1] p", "alw_", "`always`"),
        ("allways (x > 0)", "allways (x > 0)", "`always`"),
        ("x == 1 or 2", "2", "complete comparison"),
        ("(x > 0) + 1 > 0", "(x > 0)", "a number is needed"),
        ("abs(x, y) > 0", "abs(x, y)", "1 argument"),
        ("x > 0 scale 0", "0", "positive"),
        ("x° > 3", "°", "degree sign"),
    ],
)
def test_error_has_span_and_hint(text, expected_span, expected_message):
    with pytest.raises(SpecError, match=re.escape(expected_message)) as exception_info:
        parse(text)
    span = exception_info.value.span
    assert text[span.start : span.end] == expected_span
    assert "^" in str(exception_info.value)


NUMBERS = st.floats(allow_nan=False).map(ast.Number)
EXPRESSIONS = st.recursive(
    NUMBERS | st.builds(ast.Name, st.text(max_size=3) | st.sampled_from(["x", "F", "inf", "s", "scale"])),
    lambda inner: st.one_of(
        st.builds(ast.Negate, inner),
        st.builds(ast.Arithmetic, st.sampled_from("+-*/^"), inner, inner),
        st.builds(ast.Call, st.sampled_from(["max", "my plugin"]), st.tuples(inner, inner)),
    ),
    max_leaves=6,
)


@given(formulas())
def test_formula_round_trip(formula):
    assert parse(str(formula)) == formula


@given(EXPRESSIONS, EXPRESSIONS, EXPRESSIONS, st.sampled_from(["<", ">", "=="]), st.sampled_from(["<=", ">"]))
def test_arithmetic_and_comparison_chain_round_trip(a, b, c, first, second):
    chain = ast.And((ast.Compare(first, a, b), ast.Compare(second, b, c)))
    for formula in (chain, ast.Eventually(chain), ast.And((chain, ast.Not(chain)))):
        assert parse(str(formula)) == formula


@given(st.text(st.characters() | st.sampled_from("`\"'\\u{}a#\n“")), st.just("\\u{41}") | st.text())
def test_quoted_name_and_text_round_trip(name, text):
    source = f"{quote_name(name)} == {quote_text(text)}"
    assert parse(source) == ast.Compare("==", ast.Name(name), ast.Text(text))
    assert source.isprintable()


def test_backslash_is_not_an_escape():
    assert parse(r'p == "C:\new\table\"').right == ast.Text("C:\\new\\table\\")


@pytest.mark.parametrize("term_count", [32, 33, 34, 70, 5000])
def test_regrouped_long_sum_preserves_value(term_count):
    signs = ["+-"[index % 3 == 0] for index in range(term_count)]
    formula = parse("x " + " ".join(f"{sign} {index}" for index, sign in enumerate(signs)) + " > 0")
    total = sum(index if sign == "+" else -index for index, sign in enumerate(signs))
    assert stlkit.robustness(formula, {"x": [1.0]})[0] == 1 + total
    assert parse(str(formula)) == formula


def test_parenthesized_long_sum_preserves_association():
    formula = parse("(" * 70 + "x" + " - 1)" * 70 + " > 0")
    assert parse(str(formula)) == formula


def test_substitute_names_renames_and_folds_bounds():
    formula = parse("F[0, 2 * T] (on and x > -c)")
    values = {"T": ast.Number(3, "s"), "on": ast.Name("Is On"), "c": 2}
    assert substitute_names(formula, values) == parse("F[0, 6s] (`Is On` and x > -2)")
    with pytest.raises(SpecError, match="ends before it starts"):
        substitute_names(parse("F[3, T] p"), {"T": 2})


def test_evaluate_constant_requires_all_bindings():
    bound = parse("F[0, max(T, 1s) + 500ms] p").interval.upper
    assert evaluate_constant(bound, {"T": ast.Number(2, "s")}) == ast.Number(2500, "ms")
    assert evaluate_constant(bound, {"T": math.inf}).value == math.inf
    with pytest.raises(SpecError, match="`T` must be a constant"):
        evaluate_constant(bound)
