import math
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stlkit.errors import SpecError
from stlkit.language import ast, format_option_value, load_spec, parse, parse_spec
from stlkit.language.spec import (
    Argument,
    CheckStep,
    ComponentCall,
    CreateStep,
    EvaluateStep,
    Parameter,
    SaveStep,
    SignalDeclaration,
    SplitStep,
)
from tests.engine.strategies import formulas

CRUISE_SPEC = """\
# A comment
signal rpm   = `Engine RPM [RPM]`
signal speed = `Vehicle Speed [km/h]` hold 2s
signal mode hold forever
const redline = 6000 + 500

let responds(cause, effect, deadline) = always (cause -> eventually[0, deadline] effect)
let cruising = mode == "AUTO"

require below_redline = always (rpm < redline)
require pulls_away    = responds(rpm > 2000 and cruising, speed > 60, 5s)
"""


def parse_single_requirement(text):
    (requirement,) = parse_spec(text).requirements
    return requirement.formula


def test_consts_and_lets_are_expanded():
    spec = parse_spec(CRUISE_SPEC)
    assert list(spec.signals.values()) == [
        SignalDeclaration("rpm", "Engine RPM [RPM]"),
        SignalDeclaration("speed", "Vehicle Speed [km/h]", ast.Number(2, "s")),
        SignalDeclaration("mode", "mode", ast.Number(math.inf)),
    ]
    assert spec.formulas == {"cruising": parse('mode == "AUTO"')}
    assert {item.name: item.formula for item in spec.requirements} == {
        "below_redline": parse("G(rpm < 6500)"),
        "pulls_away": parse('G(rpm > 2000 and mode == "AUTO" -> F[0, 5s] speed > 60)'),
    }


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CRUISE_SPEC.encode(),
        CRUISE_SPEC.replace("\n", "\r\n").encode(),
        CRUISE_SPEC.replace("\n", "\r").encode(),
        CRUISE_SPEC.replace('"AUTO"', "“AUTO”").encode(),
        CRUISE_SPEC.replace(" = ", "\u00a0=\t").replace("5s", "5\u202fs").encode(),
        CRUISE_SPEC.replace("require", "Require").replace(" and ", " AND ").replace("signal", "SIGNAL").encode(),
        CRUISE_SPEC.partition("\n")[2].replace("\n", " ").encode(),
        CRUISE_SPEC.replace(" -> ", "  # why\n\n  -> ").rstrip().encode(),
    ],
    ids=["bom", "crlf", "cr", "curly", "spaces", "case", "one line", "wrapped"],
)
def test_encoding_whitespace_and_case_variants_parse_equal(content, tmp_path):
    (path := tmp_path / "cruise.stl").write_bytes(content)
    assert load_spec(path) == parse_spec(CRUISE_SPEC, str(path))


def test_non_utf8_file_is_rejected(tmp_path):
    (path := tmp_path / "cruise.stl").write_text(CRUISE_SPEC, encoding="utf-16")
    with pytest.raises(SpecError, match="save it as UTF-8"):
        load_spec(path)


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        ("require r = G(late)  let late = x > limit  const limit = 3", "G(x > 3)"),
        ("let error = x - y  require r = G(2 * error < 1)", "G(2 * (x - y) < 1)"),
        ("let x = `x` * 3.6  require x = G(x < 1)", "G(x * 3.6 < 1)"),
        ("let f(x) = x > y  let g(y) = f(y + 1)  require r = G(g(z))", "G(z + 1 > y)"),
        ("let twice(p) = F(p)  require r = twice(twice(on))", "F(F(on))"),
        ("let `a b` = on  require r = G(`a b`)", "G(on)"),
        ('const auto = "A"  const t = 2s  require r = G[t, 2 * t](m == auto)', 'G[2s, 4s](m == "A")'),
        (
            "const tol = 5%  require r = G(e < tol * r and x < (1 - tol) * r)",
            "G(e < 0.05 * r and x < 0.95 * r)",
        ),
        ("const t = 2  require r = G[0, t] (true)", "G[0, 2] (true)"),
        ("const debug = 1  require r = G(x > 0 | debug == 1)", "G(x > 0 or 1 == 1)"),
        ("param top in [0, 1]  require r = top > 0 and G(x < top)", "top > 0 and G(x < top)"),
        ("require r = initially (x < 5)", "initially (x < 5)"),
        ("require release = G(data > step\n)", "G(data > step)"),
    ],
)
def test_name_resolution(text, equivalent):
    assert parse_single_requirement(text) == parse(equivalent)


def test_parameters_and_expectations():
    spec = parse_spec("param wait in [0, 2s] step 50ms  expect e = p -> F[1, 2] q at least 85.1%")
    assert spec.parameters == {"wait": Parameter("wait", 0, 2, 0.05, "s")}
    (rule,) = spec.expectations
    assert (rule.cause, rule.effect, rule.rate) == (parse("p"), parse("F[1, 2] q"), 0.851)


def test_percentage_const_is_accepted_where_unambiguous():
    spec = parse_spec("const most = 90%  expect e = p -> q at least most - 5%  data d = t(alpha=1 - most)")
    assert spec.expectations[0].rate == pytest.approx(0.85)
    assert spec.steps[0].component.arguments[0].value == pytest.approx(0.1)


def test_steps_are_parsed_in_order():
    spec = parse_spec("""
        const n = 10
        data ships = naval(n=2 * n, until=5s, share=10%)
        split ships into train 60%, test 40% seed 3
        learn m = tighten(rough, trends(min=1), plain) on train
        evaluate m on test
        save m to "m.stl"
        check on ships
    """)
    ships, train, test, m = map(ast.Name, ["ships", "train", "test", "m"])
    options = Argument("n", 20), Argument("until", ast.Number(5, "s")), Argument("share", 0.1)
    values = ast.Name("rough"), ComponentCall("trends", (Argument("min", 1),)), ast.Name("plain")
    assert spec.steps == (
        CreateStep("data", "ships", ComponentCall("naval", options)),
        SplitStep(ships, ((train, 0.6), (test, 0.4)), seed=3),
        CreateStep("learn", "m", ComponentCall("tighten", tuple(Argument(None, value) for value in values)), train),
        EvaluateStep(m, test),
        SaveStep(m, "m.stl"),
        CheckStep(ships),
    )
    assert type(spec.steps[0].component.arguments[0].value) is int


OPTION_VALUES = st.recursive(
    st.one_of(st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), formulas(depth=1)),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.dictionaries(st.text(), inner, max_size=3),
        st.builds(ComponentCall, st.just("part"), st.tuples(st.builds(Argument, st.none() | st.text(), inner))),
    ),
    max_leaves=8,
)


@given(OPTION_VALUES)
def test_option_value_round_trip(value):
    component = ComponentCall("whole", (Argument("option", value),))
    assert parse_spec(f"model m = {format_option_value(component)}").models[0].component == component


@pytest.mark.parametrize(
    ("text", "line", "expected_message"),
    [
        ("require r = x < 5", 1, "always (x < 5)\n  initially (x < 5)"),
        ("\nrequire r = G(p) -> q", 2, "first instant"),
        ("require r = rise(p)", 1, "first instant"),
        ("require r = historically (x > 0)", 1, "looks back from the first instant"),
        ("require always (x > 0)", 1, "require NAME ="),
        ("\n\nrequier r = G(p)", 3, "`require`"),
        ("require a = G(x >\nrequire b = G(p)", 1, "missing after `>`"),
        ("require a = G(x > 0\nrequire b = G(p)", 1, "not closed"),
        ("require a = G(p)\nrequire a = G(q)", 2, "declared twice"),
        ("const x = 1\nsignal x = `X`", 2, "<spec>:1"),
        ("let a = b\nlet b = a", 2, "a -> b -> a"),
        ("let f(p) = f(p)\nrequire r = f(q)", 1, "itself"),
        ("let f(p) = G(p)\nrequire r = f(p, q)", 2, "`f(p)`"),
        ("let holds(p) = G(p)\nrequire r = hold(x > 0)", 2, "`holds`"),
        ("let w(d) = F[1, d] p\nrequire r = w(0.5)", 1, "`w(...)` at <spec>:2"),
        ("const idle = 50%\nrequire r = G(throttle > idle)", 2, "`idle`, which is 50%,"),
        ("const a = 5%  const b = -a\nlet over(x, c) = x + c > 0\nrequire r = G(over(y, b))", 2, "percentage of"),
        (
            "const speed = 5\nrequire r = always (speed < 20)",
            2,
            "reads no signal, since `speed` is a `const`",
        ),
        ("const on = true  let ok(t) = F[0, t] on\nrequire r = ok(1)", 2, "since `on` is a `const`"),
        ("param speed in [0, 9]\nrequire r = always (speed < 20)", 2, "since `speed` is a `param`"),
        ("const mask = 4\nrequire r = G(flags & mask != 0)", 2, "not a bitwise operator"),
        ("require a = always (x < 1,000)\nrequire b = G(p)", 1, "separator of thousands"),
        ("require a = G(p)\nrequire b = a and always (q)", 2, "`let a = ...`"),
        ("require door = door", 1, "first instant"),
        ("const c = x + 1", 1, "`let`"),
        ("param p in [5, 1]", 1, "smaller first"),
        ("param p in [0, 5] step 0", 1, "positive"),
        ("expect e = G(p -> q) at least 85%", 1, "a cause and an effect"),
        ("expect e = p -> q at least 85", 1, "`85%`"),
        ("split d into a 60%, b 30%", 1, "90%"),
        ("data d = t(a=1, a=2)", 1, "twice"),
        ("data d = t(a=1, 2)", 1, "needs a name"),
        ("learn m = codeword() train", 1, "on DATA"),
        ("format 3\nsomething ? new", 1, "Upgrade"),
        ('include "missing.stl"', 1, "no file missing.stl"),
        ("signal x, y\nok := alw (x[t] > 0)", 1, "stlkit import <spec> --from breach"),
        ("# Breach\nparam a = 1\nok := alw (x[t] > a)", 2, "--from breach"),
        ("// RTAMT\ninput float x\nout = always(x > 0)", 1, "stlkit import <spec> --from rtamt"),
        ("out = always[0:5](x > 0);", 1, "--from rtamt"),
    ],
)
def test_spec_error_has_line_and_message(text, line, expected_message):
    with pytest.raises(SpecError, match=re.escape(expected_message)) as exception_info:
        parse_spec(text)
    assert exception_info.value.span.line == line


def test_includes_are_relative_and_read_once(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "base.stl").write_text("const top = 3")
    (tmp_path / "lib/a.stl").write_text('include "../base.stl"  data d = table("d.csv")')
    (tmp_path / "main.stl").write_text('include "lib\\a.stl"  include "base.stl"  require r = G(x < top)')
    spec = load_spec(tmp_path / "main.stl")
    assert spec.requirements[0].formula == parse("G(x < 3)")
    assert spec.steps[0].base_directory == tmp_path / "lib"
    assert [Path(file).name for file in spec.files] == ["a.stl", "base.stl"]


def test_include_cycle_and_directory_are_rejected(tmp_path):
    (tmp_path / "a.stl").write_text('\ninclude "b.stl"')
    (tmp_path / "b.stl").write_text('\n\ninclude "a.stl"')
    with pytest.raises(SpecError, match=r"b\.stl:3:1: .*a\.stl includes itself"):
        load_spec(tmp_path / "a.stl")
    (tmp_path / "b.stl").write_text('include "."')
    with pytest.raises(SpecError, match="not a regular file"):
        load_spec(tmp_path / "a.stl")
