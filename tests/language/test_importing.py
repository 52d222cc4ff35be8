import re
from random import Random

import numpy as np
import pytest
import rtamt
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import stlkit
from stlkit.cli.main import main
from stlkit.errors import SpecError
from stlkit.language import ast, parse, parse_spec
from stlkit.language.dialects import import_spec


def import_formula(text, dialect, **options):
    formula = parse_spec(import_spec(text, dialect, **options).text).requirements[-1].formula
    return formula.operand if isinstance(formula, ast.Initially) else formula


# Productions with few parentheses, so that RTAMT's precedence determines the parse. A word in braces is a
# nonterminal, and the first three productions of FORMULA and VALUE are not recursive.
RTAMT_SYNTAX = {
    "FORMULA": [
        *["{VALUE} {COMPARATOR} {VALUE}", "part", "y < 1"],
        *["{PREFIX} {FORMULA}", "{WINDOWED}{WINDOW} {FORMULA}", "{OPENING}{FORMULA})"],
        *["{FORMULA} {CONNECTIVE} {FORMULA}", "{FORMULA} {CONNECTIVE} {FORMULA} {CONNECTIVE} {FORMULA}"],
        *[
            "{FORMULA} {BINARY_TEMPORAL}{WINDOW} {FORMULA}",
            "{FORMULA} unless[1:3] {FORMULA}",
            "{FORMULA} W[0,2] {FORMULA}",
        ],
    ],
    # RTAMT cannot parse a number after a minus.
    "VALUE": [
        *["x", "y", "K", "{VALUE} + 2", "{VALUE} * 0.5", "{VALUE} / 2 * K", "({VALUE})", "abs({VALUE})"],
        *["{VALUE} - {VALUE}", "{VALUE} + {VALUE}", "{VALUE} * {VALUE}", "pow({VALUE}, 2)"],
    ],
    "COMPARATOR": ["<", "<=", ">", ">=", "==", "!=="],
    "PREFIX": ["not", "!", "next", "X", "prev", "Y", "s_next", "sY"],
    "WINDOWED": ["always", "G", "eventually", "F", "historically", "H", "once", "O"],
    "CONNECTIVE": ["and", "&", "or", "|", "implies", "->"],
    "BINARY_TEMPORAL": ["until", "U", "since", "S"],
    "OPENING": ["(", "(", "rise(", "fall("],
    "WINDOW": ["", "", "[0:2]", "[1,3]", "[2:2]", "[0s:1s]", "[1000:3000ms]", "[1s,K s]"],
}


def generate_rtamt_text(random, kind, depth):
    choices = RTAMT_SYNTAX[kind][: 3 if depth <= 0 and kind in ("FORMULA", "VALUE") else None]
    return re.sub(r"\{(\w+)\}", lambda match: generate_rtamt_text(random, match[1], depth - 1), random.choice(choices))


@settings(max_examples=2 * settings().max_examples)
@given(st.integers(0, 2**32), st.integers(1, 4), st.sampled_from([1000, 500]))
def test_imported_formulas_match_discrete_rtamt_at_any_timestamps(seed, depth, period_ms):
    formula = generate_rtamt_text(Random(seed), "FORMULA", depth)
    assume(re.search(r"\b(x|y|part)\b", formula))
    text = f"input float x input float y float part float out const int K = 4 part = x >= y out = {formula}"
    # RTAMT pads a trace in place when it is shorter than a window, so these are longer than any.
    signals = dict(zip("xy", np.random.default_rng(seed).integers(-4, 5, (2, 20)) / 2, strict=True))
    rtamt_spec = rtamt.StlDiscreteTimeOfflineSpecification()
    rtamt_spec.spec = text
    rtamt_spec.set_sampling_period(period_ms, "ms")
    rtamt_spec.parse()
    expected = rtamt_spec.evaluate(
        {"time": list(range(20)), **{name: list(values) for name, values in signals.items()}}
    )
    time = np.cumsum(np.random.default_rng(seed).choice([0.1, 1, 2.5], 20))
    actual = stlkit.robustness(import_formula(text, "rtamt", sampling_period=f"{period_ms}ms"), signals, time=time)
    np.testing.assert_allclose(actual, [value for _, value in expected], err_msg=formula)


@pytest.mark.parametrize(
    "formula",
    [
        "(x > 0) until[0, 2] (y > 0)",
        "(x > 0) until[0.5, 2] (y > 0)",
        "(x > 0) since[0, 2] (y > 0)",
        "(x > 0) unless[0, 2] (y > 0)",
        "always[0, 1.5] (eventually[0.5, 1] (x > y))",
        "once[0, 1.5] ((x > 0) until[0, 1] (y > 0))",
    ],
)
@pytest.mark.parametrize("seed", range(5))
def test_imported_formulas_match_dense_rtamt(formula, seed):
    rng, text = np.random.default_rng(seed), f"input float x input float y float out out = {formula}"
    # No window edge coincides with a sample, where RTAMT cannot represent a value that holds for one instant.
    time = np.cumsum([0, *rng.uniform(0.1, 1.5, 39)])
    signals = dict(zip("xy", rng.normal(size=(2, 40)), strict=True))
    rtamt_spec = rtamt.StlDenseTimeSpecification()
    rtamt_spec.spec = text
    rtamt_spec.parse()
    arguments = ([name, np.column_stack([time, values]).tolist()] for name, values in signals.items())
    change_times, values = np.array(rtamt_spec.evaluate(*arguments)).T
    expected = values[np.searchsorted(change_times, time, "right") - 1]
    actual = stlkit.robustness(import_formula(text, "rtamt", dense=True), signals, time=time)
    is_interior = (time > 3) & (time < time[-1] - 3)
    np.testing.assert_allclose(actual[is_interior], expected[is_interior])


def test_rtamt_time_options(tmp_path, capsys):
    (source := tmp_path / "old.stl").write_text("out = G(rise(x > 0) -> (x > 0) U[0, 2s] (y > 0))")

    def run_import(*flags):
        return main(["import", str(source), "--from", "rtamt", *flags]), *capsys.readouterr()

    _, output, warnings = run_import()
    assert "x > 0 and not prev (x > 0) -> (x > 0) until[0, 2 steps] (y > 0)" in output
    assert "one per second" in warnings
    _, output, warnings = run_import("--sampling-period", "100ms")
    assert ("until[0, 20 steps]" in output, warnings) == (True, "")
    _, output, warnings = run_import("--dense")
    assert "rise(x > 0) -> (x > 0) until[0s, 2s] (x > 0 and y > 0)" in output
    assert "`p until (p and q)`" in warnings
    for period, message in [("300ms", "not a multiple"), ("0", "not a sampling period"), ("fast", "such as 100ms")]:
        status, _, error = run_import("--sampling-period", period)
        assert (status, message in error) == (2, True)


ATOMS = "a := x[t] > 1  b := x[t] > 2  c := x[t] > 3  "


def parse_with_atoms(text):
    return parse(re.sub(r"\b[abc]\b", lambda name: f"(x > {'abc'.index(name[0]) + 1})", text))


@pytest.mark.parametrize(
    ("dialect", "text", "equivalent"),
    [
        ("breach", "a or b => c", "a or (b -> c)"),
        ("breach", "a => b or c", "(a -> b) or c"),
        ("breach", "a and b => c", "(a and b) -> c"),
        ("breach", "a => b => c", "a -> (b -> c)"),
        ("breach", "b and a or c", "(b and a) or c"),
        ("breach", "not a => c", "(not a) -> c"),
        ("breach", "alw a => c", "G(a) -> c"),
        ("breach", "ev_[0, 1] a and hist_[1 2] c", "F[0, 1](a) and H[1, 2](c)"),
        ("breach", "a until_[0, 1] b and c", "(a U[0, 1] (a and b)) and c"),
        ("breach", "a until b until c", "a U (a and (b U (b and c)))"),
        ("breach", "a until_[0,1] b until c", "(a U[0, 1] (a and b)) U ((a U[0, 1] (a and b)) and c)"),
        ("breach", "a until b until_[0,1] c", "a U (a and (b U[0, 1] (b and c)))"),
        ("breach", "a until_[0,1] b until_[0,2] c", "a U[0, 1] (a and (b U[0, 2] (b and c)))"),
        ("breach", "alw (flag[t] or x[t] > 1)", "G(flag != 0 or a)"),
        ("breach", "alw (not(0) and a or 2)", "G((not false and a) or true)"),
        ("breach", "not a until b", "(not a) U ((not a) and b)"),
        ("breach", "-x[t]^2^3 ~= 2.*pi./4", "-((x^2)^3) != 2 * 3.141592653589793 / 4"),
        ("stlrom", "b and a or c", "b and (a or c)"),
        ("stlrom", "a or b and c", "(a or b) and c"),
        ("stlrom", "not a => c", "not (a -> c)"),
        ("stlrom", "not a or c", "(not a) or c"),
        ("stlrom", "!a -> b | c", "not (a -> (b or c))"),
        ("stlrom", "a and b => c", "a and (b -> c)"),
        ("stlrom", "a => b and c", "(a -> b) and c"),
        ("stlrom", "a or b => c", "a or (b -> c)"),
        ("stlrom", "a => b => c", "a -> (b -> c)"),
        ("stlrom", "[] [0 1] a => <>_[0, 2] c", "G[0, 1](a) -> F[0, 2](c)"),
        ("stlrom", "not a U[0, 1] b", "not (a U[0, 1] (a and b))"),
        ("stlrom", "G[0, 1] a U[0, 1] b", "G[0, 1](a) U[0, 1] (G[0, 1](a) and b)"),
        ("stlrom", "a U[0, 1] b U[0, 2] c", "(a U[0, 1] (a and b)) U[0, 2] ((a U[0, 1] (a and b)) and c)"),
    ],
)
def test_precedence_of_breach_and_stlrom(dialect, text, equivalent):
    assert import_formula(f"{ATOMS} top := {text}", dialect) == parse_with_atoms(equivalent)


def test_rtamt_iff_and_xor_stay_logical_with_warning():
    text = "out = G(x > 1 xor x > 2 iff x > 3)"
    assert import_formula(text, "rtamt") == parse_with_atoms("G(not (a <-> (b <-> c)))")
    assert "logical meaning" in import_spec(text, "rtamt").warnings[0]


def test_breach_reads_shifted_samples():
    x = np.array([1.0, 4, 9, 16, 25, 36])
    formula = import_formula("param d = 2  jump := x[t + d] - 10 * x[t] + 100 * x[t - 1] + x[t + 1] > 0", "breach")
    expected = x[3:] - 10 * x[1:4] + 100 * x[:3] + x[2:5]
    np.testing.assert_allclose(stlkit.robustness(formula, {"x": x})[1:4], expected)


def test_names_constants_and_comments_are_preserved():
    text = """\
# Gearbox
signal speed, gear, spare
param low = 30, wait = 2 * low

gear := gear[t] == 3  # the same name
slow := alw_[0, wait] (gear => speed[t] > low)
speed := speed[t] > low
param low = 50, wait = 60
"""
    result = import_spec(text, "breach", "old.stl")
    assert result.text.splitlines() == [
        "# Imported from Breach.",
        "",
        "# Gearbox",
        "signal speed",
        "signal gear",
        "const low = 30",
        "const wait = 2 * low",
        "",
        "# the same name",
        "let gear_2 = gear == 3",
        "require slow = always[0, wait] (gear_2 -> speed > low)",
        "const low_2 = 50",
        *(f"# Note: {warning.removeprefix('old.stl:7: ')}" for warning in result.warnings),
        "require speed = initially (speed > low_2)",
    ]


def test_breach_parameter_applies_to_the_formula_before_it():
    text = "param c=1\nphi0 := alw x[t] < c\nphi1 := alw x[t] > c\nparam c=5\nphi2 := ev x[t] > c"
    result = import_spec(text, "breach")
    formulas = [requirement.formula for requirement in parse_spec(result.text).requirements]
    assert formulas == [parse("G(x < 1)"), parse("G(x > 5)"), parse("F(x > 5)")]
    (warning,) = result.warnings
    assert warning.startswith("<spec>:3: `c` is 5 here, as in Breach")


def test_stlrom_parameter_takes_last_value():
    assert import_formula("param k = 1  a := x[t] > k  param k = 5", "stlrom") == parse("x > 5")


def test_rtamt_declarations():
    text = """specification demo
        from msgs import Pose
        input Pose robot/pose
        input float release;
        output float out
        @ topic(out, results)
        /* the
           gap */ gap = abs(robot/pose.x - release);
        always(gap <= 3 and abs(gap - prev(gap)) < 1);"""
    gap = "abs(`robot/pose.x` - `release`)"
    assert import_formula(text, "rtamt") == parse(f"G({gap} <= 3 and abs({gap} - delay({gap}, 1 steps)) < 1)")
    assert "# the\n# gap\nlet gap" in import_spec(text, "rtamt").text
    assert not any("robot" in warning for warning in import_spec(text, "rtamt").warnings)


@pytest.mark.parametrize(
    ("text", "equivalent", "expected_message"),
    [
        ("# Speed, in m/s\nfloat x\nout = G(x > 1)  # why", "G(x > 1)", "skips only the sign"),
        ("float a = 3\nout = G(x > a)", "G(x > a)", "`a` is a signal of the log. If it is to be `3`"),
        ("float unread = 3\nout = G(x > 1)", "G(x > 1)", "ignores the value"),
        ("out = G(x/2 > 1)", "G(`x/2` > 1)", "write `x / 2`"),
    ],
)
def test_rtamt_quirks_produce_warnings(text, equivalent, expected_message):
    result = import_spec(text, "rtamt")
    assert import_formula(text, "rtamt") == parse(equivalent)
    (warning,) = result.warnings
    assert expected_message in warning
    assert expected_message in result.text


@pytest.mark.parametrize(
    ("dialect", "text", "expected_message"),
    [
        ("breach", "a := alw (norm(x[t]) < 1)", "MATLAB call"),
        ("breach", "a := alw (ddt{x}[t] < 1)", "Of MATLAB"),
        ("breach", "a := alw (x[0] < 1)", "only at `t`"),
        ("breach", "a := alw (t > 5 => x[t] < 1)", "time is not a signal"),
        ("breach", "a := alw (x[t] < limit)", "param limit"),
        ("breach", "param T = 1  a := alw_[2, T] (x[t] < 1)", "ends before it starts"),
        ("breach", "param k = 1  a := alw (k < 2)", "reads no signal"),
        ("stlrom", "a := alw_[0, 1] (x[t] < 1", "ends too early"),
        ("rtamt", "a = always((x > 0) + 1 > 2)", "as a number"),
        ("rtamt", "a := alw (x[t] > 0)", "right tool"),
    ],
)
def test_unsupported_construct_error_has_line(dialect, text, expected_message):
    with pytest.raises(SpecError, match=re.escape(expected_message)) as exception_info:
        import_spec("\n\n" + text, dialect)
    assert exception_info.value.span.line == 3


def test_import_command_prints_or_writes_spec(tmp_path, capsys):
    (source := tmp_path / "old.stl").write_bytes(b"\xef\xbb\xbfok := x[t] > 0\r\n")
    assert main(["import", str(source), "--from", "breach"]) == 0
    output = capsys.readouterr()
    assert "require ok = initially (x > 0)" in output.out
    assert "first instant only" in output.err
    assert main(["import", str(source), "--from", "breach", "-o", str(source)]) == 2
    assert main(["import", str(source), "--from", "breach", "-o", str(tmp_path / "new.stl")]) == 0
    assert (tmp_path / "new.stl").read_text() == output.out
