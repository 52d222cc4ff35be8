import pickle
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stlkit
from stlkit.errors import SpecError
from stlkit.language import load_spec, parse, parse_spec, substitute_names, timing
from stlkit.language.dialects import import_spec
from stlkit.language.formatter import format_spec
from stlkit.language.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_INCLUDE_DEPTH
from stlkit.language.parser_cache import load_lalr_parser
from stlkit.language.syntax import Tree

NESTED_FORMULAS = {
    "prefixes": lambda depth: "F[0, 1] " * depth + "x > 0",
    "junctions": lambda depth: "(x > 0 and " * depth + "x > 1" + ")" * depth,
    "implications": lambda depth: "x > 0 -> " * depth + "x > 1",
    "calls": lambda depth: "abs(" * depth + "x" + ")" * depth + " > 0",
    "powers": lambda depth: "x ^ " * depth + "1 > 0",
}


@pytest.mark.parametrize("make_text", NESTED_FORMULAS.values(), ids=NESTED_FORMULAS)
def test_max_depth_is_accepted_and_deeper_is_rejected(make_text):
    formula = parse(make_text(MAX_DEPTH - 2))
    assert parse(str(formula)) == substitute_names(formula, {}) == pickle.loads(pickle.dumps(formula))
    assert timing(formula).bs == 0
    assert stlkit.robustness(formula, {"x": [1.0, 1.0]})[0] >= 0
    for depth in (MAX_DEPTH, 3000, 100_000):
        with pytest.raises(SpecError, match="limit of 100 levels"):
            parse(make_text(depth))


def test_parentheses_and_flat_junctions_add_no_depth():
    assert parse("(" * 3000 + "p" + ")" * 3000) == parse("p")
    flat = parse(" and ".join(f"x > {index}" for index in range(3000)))
    assert stlkit.robustness(flat, {"x": [5000.0]})[0] == 2001


@pytest.mark.parametrize(
    ("first", "line", "last", "limit_unit"),
    [
        ("let a0 = x > 0", "let a{next} = a{n} and a{n}", "", "nodes"),
        ("let a0 = x", "let a{next} = a{n} + a{n}", "", "nodes"),
        ("let a0(p) = p and p", "let a{next}(p) = a{n}(a{n}(p))", "require r = G(a20(q))", "nodes"),
        ("let a0 = x > 0", "let a{next} = F(a{n})", "", "levels"),
        ("", "let a{n} = a{next}", "", "levels"),
        ("let a200(p) = p", "let a{n}(p) = a{next}(p)", "require r = G(a0(q))", "levels"),
    ],
)
def test_let_expansion_is_limited(first, line, last, limit_unit):
    with pytest.raises(SpecError, match=f"limit of .* {limit_unit}"):
        parse_spec("\n".join([first, *(line.format(n=n, next=n + 1) for n in range(200)), last]))


def test_limits_on_options_files_and_includes(tmp_path):
    with pytest.raises(SpecError, match="options are nested deeper"):
        parse_spec("model m = f(" + "[" * 3000 + "]" * 3000 + ")")
    (tmp_path / "long.stl").write_text(" " * (MAX_CHARACTERS + 10))
    with pytest.raises(SpecError, match="longer than the limit"):
        load_spec(tmp_path / "long.stl")
    for index in range(MAX_INCLUDE_DEPTH + 2):
        (tmp_path / f"{index}.stl").write_text(f'include "{index + 1}.stl" ' * 2)
    with pytest.raises(SpecError, match="limit of 32 levels"):
        load_spec(tmp_path / "0.stl")


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("rtamt", "a = " + "not " * 3000 + "x > 0"),
        ("breach", "a := " + "(" * 40 + "x[t] > 0" + " until x[t] > 1)" * 40),
        ("stlrom", "a := " + "x[t] > 0 => " * 3000 + "x[t] > 1"),
    ],
    ids=lambda value: value[:6],
)
def test_imports_have_the_same_limits(dialect, text):
    with pytest.raises(SpecError, match="limit of"):
        import_spec(text, dialect)


def test_parser_cache_is_reused_and_tolerates_corruption_and_write_errors(tmp_path, monkeypatch):
    def parse_empty_text():
        return load_lalr_parser(("stlrom",), ("start",), Tree).parse("").type

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert parse_empty_text() == "start"
    (cache_file,) = (tmp_path / "stlkit").iterdir()
    inode = cache_file.stat().st_ino
    assert parse_empty_text() == "start"
    assert cache_file.stat().st_ino == inode
    cache_file.write_bytes(cache_file.read_bytes()[:1000])
    assert parse_empty_text() == "start"
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_file))
    assert parse_empty_text() == "start"


FUZZ_SEEDS = {
    "formula": 'G[0, 2 * 5s] (1 < abs(x) <= -2 ^ 3 scale 2 -> p U(0, inf) m == "A") | delay(y, 1 step) > 0x1',
    "spec": """format 1 signal v = `a b` hold 2s const c = 3 / 2 param p in [0, 5s] step 1s # note
        let f(a, d) = F[1, d] (a) require r = G(rise(q) -> f(v > c, p)) expect e = q -> next (q) at least 5%
        data d = table("a", n=1) split d into a 50%, b 50% seed 1 evaluate m on a save m to "m" check on d""",
    "model": """format 1 let a = F[0, 40 steps] (y < 21.1 scale 5.6)
        model m = sets(words(formulas=[a, (true)], code={"n": [-1, 1e3]}), alpha=10%, on=false)""",
    "rtamt": """specification s /* a */ input float x const int T = 3 e = pow(x, 2) - prev(x) + 1;
        out = G[0:T s](e >= 1 xor rise(X x !== 2) since[1, 2] y) // b""",
    "breach": """signal x, y param a = 1, d = -0.5 * 2 # note
        p := abs(x[t - d] - y[t + a]) ./ 2 ^ 2 > a q := alw_[0, a + 1] (not p => p until_[0 1] ev p) or p""",
    "stlrom": "signal x param a = 1 p := x[t] * 2 > -a q := not p => [] [0 a] p U_[0, 1] p and F[1, 2] p | p",
}
TOKEN_PATTERN = re.compile(r"\s+|[\w.]+|:=|[-=<>]>|[<>=!]+=|.")
EDGE_CASE_TOKENS = [
    "inf",
    "1e999",
    "-",
    "0",
    "9" * 5000,
    "\0",
    "\ud800",
    "\r",
    "”",
    "`",
    "[",
    "(",
    ")",
    "{",
    ",",
    "=",
    "t",
    "1e-999s",
]


@st.composite
def mutate_seed(draw, kind):
    """Draw the seed for `kind` with up to three token runs deleted, inserted or replaced."""
    tokens = TOKEN_PATTERN.findall(FUZZ_SEEDS[kind])
    replacements = (
        st.sampled_from([token for token in tokens if token.strip()])
        | st.sampled_from(EDGE_CASE_TOKENS)
        | st.text(max_size=2)
    )
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(tokens)))
        tokens[start : start + draw(st.sampled_from([0, 1, 1, 1, 2, 4, 99]))] = draw(st.lists(replacements, max_size=2))
    return "".join(tokens)


def get_error_message(kind, text):
    """Return the error message for `text`, or assert that it round-trips and return an empty string."""
    parse_text = {"formula": parse, "spec": parse_spec, "model": parse_spec}.get(kind)
    try:
        result = parse_text(text) if parse_text else import_spec(text, kind)
    except SpecError as error:
        return str(error)
    if parse_text is parse:
        assert parse(str(result)) == result
    elif parse_text:
        assert parse_spec(format_spec(text)) == result
    else:
        assert parse_spec(result.text).requirements
    return ""


@pytest.mark.parametrize("kind", FUZZ_SEEDS)
def test_fuzz_seeds_are_valid(kind):
    assert not get_error_message(kind, FUZZ_SEEDS[kind])


@pytest.mark.parametrize("kind", FUZZ_SEEDS)
@settings(max_examples=2 * settings().max_examples)
@given(data=st.data())
def test_mutated_text_round_trips_or_fails_without_token_names(kind, data):
    message = get_error_message(kind, data.draw(mutate_seed(kind)))
    assert not re.search(r"\b([LR](PAR|SQB|BRACE)|COMPARATOR|NUMBER|Token|None)\b|\$END|__ANON", message)
