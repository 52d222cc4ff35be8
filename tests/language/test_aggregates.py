"""The syntax, type checks and timing of aggregates."""

import math

import pytest

from stlkit.errors import SpecError
from stlkit.language import ast, parse, parse_spec, precedes, timing
from stlkit.language.formatter import format_spec
from stlkit.language.horizons import compute_required_length


@pytest.mark.parametrize(
    "text",
    [
        "rms[-10s, 0](x) < mean",
        "count(-1min, 0](x == 1) <= 3",
        "max(-2, 3)(x) - min(x) > min(x, y)",
        "std[-inf steps, 0](x) > 0",
        "mean[-T, 0](x) > 0",
        "integral(v * i) / 1h < 5",
        "duration(p) + 1s <= 2 * time_since(rise(p))",
        "abs(z - value_at(z, p until q)) < 1 and age(z) < 200ms",
    ],
)
def test_aggregate_prints_as_written(text):
    assert str(parse(text)) == text


def test_equivalent_spellings_parse_equally():
    assert parse("time_since(updated(x)) < 1") == parse("age(x) < 1")
    assert parse("fraction[0, inf](p) > 90%") == parse("fraction(p) > 0.9")
    assert parse("mean(x) > 0").left == ast.Aggregate("mean", ast.Name("x"))


def test_formatter_keeps_window_next_to_operand():
    assert (
        format_spec("let a=mean [ - 10 s,0 ] ( x )<count (-1,0] (p)") == "let a = mean[-10s, 0](x) < count(-1, 0](p)\n"
    )


@pytest.mark.parametrize(
    ("text", "message", "marked"),
    [
        ("mean(x > 0) > 0", "`mean` takes one value", "mean(x > 0)"),
        ("count[0, 1](x + 1) > 0", "`count` takes one condition", "count[0, 1](x + 1)"),
        ("mean[10s, 0](x) > 0", r"negative: `\[-10s, 0\]`", "[10s, 0]"),
        ("mean[-1s, 2 steps](x) > 0", "mixes steps with time", "[-1s, 2 steps]"),
        ("mean[-inf, -inf](x) > 0", "is empty", "[-inf, -inf]"),
        ("mean[-10s](x) > 0", "both of its bounds", "]"),
        ("mean[-10s, 0] x > 0", "goes in parentheses", "x"),
        ("maen[-10s, 0](x) > 0", "Did you mean `mean`", "maen"),
        ("mean[-1s, 0](x) < 2s", "belongs in a window", "2s"),
        ("age(x) < y + 1s", "belongs in a window", "1s"),
        ("mean(x) < 50%", "percentage of", "50%"),
        ("mean[0] > 1", "cannot be indexed", "["),
        ("always[0, mean(x)] (p)", "not a constant", "mean(x)"),
    ],
)
def test_error_marks_its_cause(text, message, marked):
    with pytest.raises(SpecError, match=message) as error:
        parse(text)
    assert text[error.value.span.start : error.value.span.end] == marked


def test_name_without_parameters_does_not_hide_aggregate():
    spec = parse_spec("const count = 3\nrequire r = count(p) < count")
    assert spec.requirements[0].formula == parse("count(p) < 3")


def test_only_aggregate_that_looks_ahead_needs_no_operator():
    assert parse_spec("require r = max(x) - min(x) < 3").requirements
    for text in ("mean[-10s, 0](x) < 3", "age(x) < 1s", "max(x) < 2 * x"):
        with pytest.raises(SpecError, match="only at the first instant"):
            parse_spec(f"require r = {text}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mean[-2, 10](x) < 3", (10, 10, 10, -2)),
        ("max[1, 10](x) < 3", (10, 10, 1, 1)),
        ("-min[1, 10](x) > 3", (10, 1, 10, 1)),
        ("count[1, 10](p) > 3", (10, 1, 9, 0)),
        ("duration[2s, 5s](F[0, 1s] p) > 1s", (6, 2, 2, 2)),
        ("age(x) < 200ms", (0, 0, 0, -math.inf)),
    ],
)
def test_timing_accounts_for_early_bounds(text, expected):
    result = timing(text)
    assert (result.horizon, result.bs, result.bv, result.first) == expected


def test_precedence_and_required_length_count_aggregates():
    assert precedes("mean[0, 3](x) > 0", "max[4, 9](x) > 0")
    assert not precedes("mean[0, 4](x) > 0", "max[4, 9](x) > 0")
    formula = parse("H[0, 1] (mean[-7, 2](x) > 0)")
    assert compute_required_length([formula], lambda number: (number.value, True), in_steps=True) == 8
