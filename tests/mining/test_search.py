import re
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stlkit
from stlkit.errors import DataError, SpecError

# For every formula, the direction in which `p` tightens it.
TIGHTENING_SIGNS = {
    "G(x <= p)": -1,
    "G(x < p)": -1,
    "G(2 * p - 3 < x + 4)": 1,
    "F(x > p)": 1,
    "not F(x - y > p)": -1,
    "G(x > p -> y > 1)": -1,
    "G(abs(x - y) <= p * abs(y + 1) / 4)": -1,
    "G(x <= sqrt(p) * max(y, 2))": -1,
    "G(x + abs(p) * min(y - 9, -1) < 1)": -1,
    "x < p U y > 5": -1,
    "G(rate(x) < p)": -1,
    "F[0, 4] G[0, 2] (x >= p)": 1,
    "F[0, p] (x > 4)": -1,
    "G[0, p] (x > 0)": 1,
    "G[p, inf] (x > 0)": -1,
    "G[p, 6] (x > 1)": -1,
    "F[2, p] (x > 4)": -1,
    "F[p, 9] (x > 4)": 1,
    "G[0, 5] (x > 4 -> F[0, p] y > 3)": -1,
    "G(x > 5 -> O[0, p] y > 3)": -1,
    "G(x > 5 -> H[0, p] y > 0)": 1,
    "x > 0 U[0, p] y > 4": -1,
    "x > 0 unless[0, p] y > 5": 1,
    "y > 5 release[0, p] x > 0": 1,
    "not G[0, p] (x > 1)": -1,
}
# A window that starts after the log is clamped to its last instant.
GUARDED_FORMULAS = {
    "G[p, inf] (x > 0)": "G[p, inf] (x > 0) and F(G(x > 0))",
    "G[a, inf] (x <= b)": "G[a, inf] (x <= b) and F(G(x <= b))",
}


def make_random_logs(seed, count=3, with_nan=False):
    rng = np.random.default_rng(seed)
    logs = [{name: rng.integers(0, 7, size).astype(float) for name in "xy"} for size in rng.integers(10, 16, count)]
    if with_nan:
        logs[0]["y"][rng.integers(1, 10)] = np.nan
    return logs


def passes_check(formula, logs, allow_pending=False, **values):
    spec = "".join(f"const {name} = {value}\n" for name, value in values.items()) + f"require r = {formula}"
    try:
        return stlkit.check(spec, logs, allow_pending=allow_pending).verdict == "pass"
    except SpecError:  # The values leave a window empty.
        return False


@pytest.mark.parametrize("formula", TIGHTENING_SIGNS)
@settings(max_examples=settings().max_examples // 20)
@given(seed=st.integers(0, 2**32), with_nan=st.booleans(), allow_pending=st.booleans())
def test_mined_value_matches_exhaustive_search(formula, seed, with_nan, allow_pending):
    logs, spec = make_random_logs(seed, with_nan=with_nan), f"param p in [0, 18] step 1\nrequire r = {formula}"
    candidates = range(19)[:: -TIGHTENING_SIGNS[formula]]
    guarded = GUARDED_FORMULAS.get(formula, formula)
    tightest = next((value for value in candidates if passes_check(guarded, logs, allow_pending, p=value)), None)
    if tightest is None:
        with pytest.raises(DataError, match="no value of `p` in range"):
            stlkit.mine(spec, logs, allow_pending=allow_pending)
    else:
        mined = stlkit.mine(spec, logs, allow_pending=allow_pending)
        assert mined.parameters == {"p": tightest}
        assert stlkit.check(mined.spec, logs, allow_pending=allow_pending).verdict == "pass"


@settings(max_examples=settings().max_examples // 4)
@given(st.lists(st.floats(-40, 40), min_size=1, max_size=5), st.sampled_from(["<", "<="]))
def test_value_without_step_is_tight_to_seven_digits(x, comparison):
    formula = f"G(x {comparison} p)"
    value = stlkit.mine(f"param p in [-50, 50]\nrequire r = {formula}", {"x": x}).parameters["p"]
    assert passes_check(formula, {"x": x}, p=value)
    assert not passes_check(formula, {"x": x}, p=value - 1.1e-6 * abs(value) - 2e-30)


@pytest.mark.parametrize("value_range", ["[0, 1e9]", "[-1e6, 1e6]", "[-1e300, 1e300]"])
@pytest.mark.parametrize(("peak", "expected"), [(0.123456, 0.123456), (2.5e-9, 2.5e-9), (98765.4321, 98765.44), (0, 0)])
def test_precision_is_independent_of_range_width(value_range, peak, expected):
    spec = f"param c in {value_range}  param d in [-1e9, 0]  require a = G(x <= c)  require b = G(-x >= d)"
    assert stlkit.mine(spec, {"x": [-1, peak]}).parameters == {"c": expected, "d": -expected}


def test_front_without_steps_is_sampled_evenly():
    mined = stlkit.mine("param a in [0, 9]  param b in [0, 9]  require r = G(x <= a + b)", {"x": [4.9]})
    assert [point["a"] for point in mined.front] == pytest.approx(np.arange(50) / 10, abs=1e-5)
    assert mined.parameters == pytest.approx({"a": 2.45, "b": 2.45}, abs=0.06)


WAIT_PREFIX = "param wait in [0, 10s] step 0.5s\nrequire settles = "
RINGING, SETTLING = {"x": [0, 5, -5, 9], "time": [0, 1, 2, 3]}, {"x": [0, 5, 1, 1], "time": [0, 1, 2, 3]}


@pytest.mark.parametrize(
    ("formula", "allow_pending"),
    [
        ("always[wait, inf] (abs(x - 1) < 0.1)", False),
        ("always[wait, 10s] (abs(x - 1) < 0.1)", True),
        ("not eventually[wait, inf] (abs(x - 1) > 0.1)", False),
        ("eventually[wait, inf] (abs(x - 1) > 0.1) -> always (x > 99)", False),
        ("always (x == 0 -> always[wait, inf] (abs(x - 1) < 0.1))", False),
        ("x > 99 release[wait, inf] abs(x - 1) < 0.1", False),
        ("not (x < 99 until[wait, inf] abs(x - 1) > 0.1)", False),
    ],
)
def test_window_outside_log_does_not_pass_vacuously(formula, allow_pending):
    assert stlkit.mine(WAIT_PREFIX + formula, SETTLING, allow_pending=allow_pending).parameters == {"wait": 2}
    with pytest.raises(DataError, match=r"(?s)no value of `wait`.*outside the log") as caught:
        stlkit.mine(WAIT_PREFIX + formula, RINGING, allow_pending=allow_pending)
    if "x > 99" not in formula:
        assert "was 8 at 3 s" in caught.value.hint


def test_past_or_constant_window_outside_log_does_not_pass_vacuously():
    for spec in (
        WAIT_PREFIX + "always (x == 9 -> historically[wait, inf] (x > 0))",
        "param top in [0, 10]  require late = always[5s, inf] (x <= top)",
    ):
        with pytest.raises(DataError, match="outside the log"):
            stlkit.mine(spec, RINGING)


@pytest.mark.parametrize("order", [1, -1])
def test_short_log_passes_only_if_its_last_sample_holds(order):
    slow, spec = {"x": [0, 5, 1, 1], "time": [0, 4, 8, 9]}, WAIT_PREFIX + "always[wait, inf] (x == 1)"
    assert stlkit.mine(spec, [slow, SETTLING][::order]).parameters == {"wait": 8}
    with pytest.raises(DataError, match="outside the log"):
        stlkit.mine(spec, [slow, RINGING][::order])


@pytest.mark.parametrize(
    ("value_range", "formula", "expected"),
    [
        ("[0, 50]", "G(x <= p)", 2.25),
        ("[0, 50]", "G(x < p)", 2.250001),
        ("[0, 50] step 0.1", "G(x <= p)", 2.3),
        ("[-5, 5] step 0.2", "G(x >= p)", 0.2),
        ("[0.05, 2.27] step 0.1", "G(x <= p)", 2.27),
        ("[1e9, 1e9 + 5]", "G(x + 1e9 <= p)", 1e9 + 2.25),
        ("[0, 10s]", "F[0, p] (x > 2)", 1.5),
        ("[0, 10s] step 400ms", "F[0, p] (x > 2)", 1.6),
        ("[0, 10 steps]", "F[0, p] (x > 2)", 2),
        ("[0, 10]", "F[0, p * 1 steps] (x > 2)", 2),
        ("[0, 1min] step 1s", "G[p, inf] (x < 2)", 4),
    ],
)
def test_values_are_rounded_outward(value_range, formula, expected):
    spec = f"param p in {value_range}\nrequire r = {formula}"
    assert stlkit.mine(spec, {"x": [0.3, 1, 2.25, 1, 1]}, time=[0, 1, 1.5, 4, 5]).parameters == {"p": expected}


@pytest.mark.parametrize(
    ("formula", "log", "time"),
    [
        ("G(x < p)", "data[1]", 3),
        ("not F(x > p)", "data[1]", 3),
        ("F(x > p)", "data[0]", 1),
        ("F(y > 0) and G[1, 2] (x < p)", "data[1]", 2),
        ("G(y > 0 -> F[0, p] x > 1.15)", "data[1]", 0),
        ("F[0, p] (x > 1.15)", "data[1]", 2),
    ],
)
def test_witness_names_limiting_log_and_instant(formula, log, time):
    logs = [{"x": [0, 1.2, 0, 0], "y": [1, 0, 0, 0]}, {"x": [0, 1.1, 1.5, 1.9], "y": [1, 0, 0, 0]}]
    (value,) = stlkit.mine(f"param p in [0, 3] step 1\nrequire r = {formula}", logs).values
    assert (value.witness.log, value.witness.time) == (log, time)


@pytest.mark.parametrize(
    ("formula", "tightening_signs"),
    [("G[a, inf] (x <= b)", (-1, -1)), ("F[0, a] (x >= b)", (-1, 1)), ("G(x > b -> y >= a)", (1, -1))],
)
@settings(max_examples=settings().max_examples // 33)
@given(seed=st.integers(0, 2**32))
def test_front_matches_exhaustive_search(formula, tightening_signs, seed):
    logs = make_random_logs(seed, count=2)
    guarded = GUARDED_FORMULAS.get(formula, formula)
    passing = {(a, b) for a, b in product(range(13), range(7)) if passes_check(guarded, logs, a=a, b=b)}
    front = {(a, b) for a, b in passing if not {(a + tightening_signs[0], b), (a, b + tightening_signs[1])} & passing}
    mined = stlkit.mine(f"param a in [0, 12] step 1\nparam b in [0, 6] step 1\nrequire r = {formula}", logs)
    assert {(point["a"], point["b"]) for point in mined.front or [mined.parameters]} == front
    assert tuple(mined.parameters.values()) in front


def test_independent_parameters_have_no_front():
    spec = """
        param high in [-9, 9]  param low in [-9, 9]  param other in [0, 9]
        require band = G(low <= x <= high)
        require apart = G(y <= other)"""
    mined = stlkit.mine(spec, [{"x": [1, 2], "y": [3, 0]}, {"x": [-4, 0], "y": [0, 0]}])
    assert (list(mined.parameters.items()), mined.front) == ([("high", 2), ("low", -4), ("other", 3)], [])


def test_three_coupled_parameters_are_tightened_in_declaration_order():
    spec = "param a in [1, 5]  param b in [0, 5]  param c in [0, 5]\nrequire r = G(x <= a + b + c)"
    mined = stlkit.mine(spec, {"x": [8.0]})
    assert (mined.parameters, mined.sequential_groups) == ({"a": 1, "b": 2, "c": 5}, [("a", "b", "c")])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("G(x < p and y > p)", "loosens `x < p`, tightens `y > p`"),
        ("G[p, p + 1] (x > 0)", "not be monotonic in `p`"),
        ("G(abs(x - p) < 1)", "not be monotonic in `p`"),
        ("G(x == p)", "not be monotonic in `p`"),
        ("G(x < p * y)", "k * abs(x)"),
        ("G(rise(x > p) -> y > 0)", "not be monotonic in `p`"),
        ("G(x > p <-> y > 0)", "not be monotonic in `p`"),
        ("G(delay(x, p) > 0)", "not be monotonic in `p`"),
        ("G(x > 0)", "no requirement depends"),
        ("G(p)", "not a condition"),
        ("G(z < p)", "no signal `z`"),
        ("G(x + 9 < p)", "Even with p = 5, `r` fails on data"),
        ("G(x > 1 -> F[0, p] y > 9)", "--allow-pending"),
    ],
)
def test_unminable_formula_is_rejected(formula, message):
    with pytest.raises(stlkit.StlkitError, match=re.escape(message)):
        stlkit.mine(f"param p in [0, 5]\nrequire r = {formula}", {"x": [1, 2], "y": [1, 2]})


TOP_SPEC = "param top in [0, 50] step 0.001\nrequire r = G(x <= top)"


@pytest.mark.parametrize(("count", "coverage", "rank"), [(19, 0.95, 19), (30, 0.8, 25), (149, 0.82, 123)])
def test_coverage_uses_conformal_rank(count, coverage, rank):
    peaks = np.random.default_rng(0).permutation(count) + 1.0
    mined = stlkit.mine(TOP_SPEC, {"x": np.outer(peaks, [0, 0.25])}, coverage=coverage)
    assert (mined.parameters, mined.coverage.passing) == ({"top": rank / 4}, rank)


def test_coverage_holds_in_simulation():
    """The probability that a new peak is below the mined value is known exactly, and must average 8 in 10."""
    rng, spec = np.random.default_rng(0), TOP_SPEC.replace("[0, 50] step 0.001", "[0, 1] step 0.005")
    values = [stlkit.mine(spec, {"x": rng.random((4, 3))}, coverage=0.8).parameters["top"] for _ in range(100)]
    probabilities = np.array(values) ** 3
    assert probabilities.mean() == pytest.approx(0.8, abs=3 * probabilities.std() / np.sqrt(len(probabilities)))


def test_infeasible_logs_count_against_coverage():
    x = np.outer(np.arange(9.0), [0, 1])
    x[0] = np.nan
    assert stlkit.mine(TOP_SPEC, {"x": x}, coverage=0.8).parameters == {"top": 8}
    with pytest.raises(DataError, match=re.escape("gives a coverage of 0.9")):
        stlkit.mine(TOP_SPEC, {"x": x}, coverage=0.9)


@pytest.mark.parametrize(
    ("spec", "coverage", "message"),
    [
        (TOP_SPEC, 0.95, "at least 19 logs, not 18"),
        (TOP_SPEC, 95, "Write 95% as 0.95"),
        (TOP_SPEC + " param b in [0, 1] require s = G(x > b)", 0.5, "single parameter"),
        ("require r = G(x > 0)", None, "no parameter"),
    ],
)
def test_invalid_request_is_rejected(spec, coverage, message):
    with pytest.raises(stlkit.StlkitError, match=re.escape(message)):
        stlkit.mine(spec, {"x": np.ones((18, 2))}, coverage=coverage)
