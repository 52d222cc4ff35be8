import numpy as np
import rtamt
from hypothesis import given
from hypothesis import strategies as st

import stlkit

WINDOWS = st.just("") | st.tuples(st.integers(0, 4), st.integers(0, 5)).map(lambda pair: f"[{pair[0]},{sum(pair)}]")
ATOMS = st.builds(
    "({} {} {})".format,
    st.sampled_from(["x", "y", "abs(x - y)"]),
    st.sampled_from(["<", "<=", ">", ">=", "=="]),
    st.integers(0, 2),
)


def extend_formulas(operands):
    """Add an operator that means the same in both tools; RTAMT defines `next`, `prev` and `iff` differently."""
    prefixes = st.sampled_from(["always", "eventually", "historically", "once"])
    return st.one_of(
        st.builds("({}{} {})".format, prefixes, WINDOWS, operands),
        st.builds("({} {}{} {})".format, operands, st.sampled_from(["until", "since"]), WINDOWS, operands),
        st.builds("({} {} {})".format, operands, st.sampled_from(["and", "or", "implies"]), operands),
        st.builds("({}({}))".format, st.sampled_from(["not", "rise", "fall"]), operands),
    )


@given(st.recursive(ATOMS, extend_formulas, max_leaves=5), st.integers(2, 25), st.integers(0, 2**32))
def test_robustness_matches_discrete_rtamt(text, size, seed):
    x, y = np.random.default_rng(seed).integers(-3, 4, (2, size)).astype(float)
    oracle = rtamt.StlDiscreteTimeOfflineSpecification()
    for name in "xy":
        oracle.declare_var(name, "float")
    oracle.spec = text
    oracle.parse()
    expected = [value for _, value in oracle.evaluate({"time": list(range(size)), "x": list(x), "y": list(y)})]
    assert stlkit.robustness(text, {"x": x, "y": y}).tolist() == expected


def extend_dense_formulas(operands):
    """Return pairs of our text and RTAMT's. Its dense `until` and `since` need the left side at the hand-over too."""

    def build_prefix(operator, window, operand):
        return tuple(f"({operator}{window} {text})" for text in operand)

    def build_binary(left, operator, right):
        overlap = f"({left[0]} and {right[0]})" if operator[:5] in ("until", "since") else right[0]
        return f"({left[0]} {operator} {overlap})", f"({left[1]} {operator} {right[1]})"

    windows = st.tuples(st.integers(0, 3), st.integers(1, 4)).map(lambda pair: f"[{pair[0]},{sum(pair)}]")
    binary = st.sampled_from(["and", "or", "implies"]) | st.builds(
        "{}{}".format, st.sampled_from(["until", "since"]), windows
    )
    return st.one_of(
        st.builds(build_prefix, st.sampled_from(["always", "eventually", "historically", "once"]), windows, operands),
        st.builds(build_prefix, st.just("not"), st.just(""), operands),
        st.builds(build_binary, operands, binary, operands),
    )


@given(st.recursive(ATOMS.map(lambda text: (text, text)), extend_dense_formulas, max_leaves=4), st.integers(0, 2**32))
def test_robustness_matches_dense_time_rtamt(texts, seed):
    rng = np.random.default_rng(seed)
    time = np.append(0, rng.integers(1, 12, 120).cumsum()) / 4
    signals = dict(zip("xy", rng.integers(-3, 4, (2, len(time))).astype(float), strict=True))
    oracle = rtamt.StlDenseTimeOfflineSpecification()
    for name in signals:
        oracle.declare_var(name, "float")
    oracle.spec = texts[1]
    oracle.parse()
    columns = ([name, np.column_stack([time, values]).tolist()] for name, values in signals.items())
    changes, expected = np.transpose(oracle.evaluate(*columns))
    # The tools treat windows that extend outside the log differently.
    reach = 7 * texts[1].count("[")
    is_inside = (time >= reach) & (time < time[-1] - reach)
    actual = stlkit.robustness(texts[0], signals, time)
    assert actual[is_inside].tolist() == expected[changes.searchsorted(time[is_inside], "right") - 1].tolist()
