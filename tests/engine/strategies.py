"""Hypothesis strategies for formulas and traces, biased to edge cases: ties, repeated times, edges on samples."""

import math

import numpy as np
from hypothesis import strategies as st

from stlkit.language import ast

NAMES = st.sampled_from([ast.Name("x"), ast.Name("y")])
NUMBERS = st.integers(-2, 2).map(lambda value: ast.Number(float(value)))
TIME_BOUNDS = [0.0, 0.0, 0.1, 0.25, 0.3, 0.5, 1.0, 2.0, 3.0, 7.0, 40.0]


@st.composite
def intervals(draw, unbounded=True):
    unit = draw(st.sampled_from([None, None, "steps"]))
    bounds = st.integers(0, 9).map(float) if unit else st.sampled_from(TIME_BOUNDS)
    lower, upper = sorted([draw(bounds), draw(bounds)])
    if unbounded and draw(st.integers(0, 3)) == 0:
        upper = math.inf
    is_open = [lower < upper and draw(st.integers(0, 4)) == 0 for _ in range(2)]
    return ast.Interval(ast.Number(lower, unit), ast.Number(upper, unit), is_open[0], is_open[1] and upper < math.inf)


DELAYS = st.sampled_from([ast.Number(0.3), ast.Number(1.0), ast.Number(2.0, "steps")])
EXPRESSIONS = st.one_of(
    NAMES,
    NAMES,
    NAMES,
    st.builds(ast.Arithmetic, st.sampled_from("+-*"), NAMES, NAMES | NUMBERS),
    st.builds(ast.Call, st.just("abs"), st.tuples(NAMES)),
    st.builds(ast.Call, st.sampled_from(["min", "max"]), st.tuples(NAMES, NAMES)),
    st.builds(ast.Rate, NAMES),
    st.builds(ast.Delay, NAMES | st.builds(ast.Rate, NAMES), DELAYS),
)
COMPARISONS = st.sampled_from(["<", "<=", ">", ">=", "==", "!="])
PREDICATES = st.builds(ast.Compare, COMPARISONS, EXPRESSIONS, NUMBERS | NAMES, st.sampled_from([1.0, 1.0, 2.5]))
ATOMS = st.one_of(
    *[PREDICATES] * 5, st.just(ast.Flag("b")), st.builds(ast.Truth, st.booleans()), st.builds(ast.Updated, NAMES)
)


@st.composite
def formulas(draw, depth=3, unbounded_future=True):
    if depth == 0 or draw(st.integers(0, 7)) == 0:
        return draw(ATOMS)
    node_type = draw(st.sampled_from(NODE_TYPES))
    operands = formulas(depth - 1, unbounded_future)
    window = intervals(unbounded_future or node_type in (ast.Historically, ast.Once, ast.Since))
    if issubclass(node_type, ast.Junction):
        return node_type(tuple(draw(st.lists(operands, min_size=2, max_size=3))))
    if issubclass(node_type, ast.Connective):
        return node_type(draw(operands), draw(operands))
    if issubclass(node_type, ast.Windowed):
        return node_type(draw(operands), draw(window))
    if issubclass(node_type, ast.Spanning):
        return node_type(draw(operands), draw(operands), draw(window))
    return node_type(draw(operands))


NODE_TYPES = [ast.Always, ast.Eventually, ast.Historically, ast.Once, ast.Until, ast.Since] * 2
NODE_TYPES += [ast.Unless, ast.Release, ast.And, ast.Or, ast.Implies, ast.Iff]
NODE_TYPES += [ast.Not, ast.Next, ast.Prev, ast.Rise, ast.Fall]


@st.composite
def traces(draw, max_size=24, missing=False, size=None):
    """Return signals and their times, which are None, uniform, or irregular with repeats."""
    size = size or draw(st.integers(1, max_size))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    signals = {name: rng.integers(-3, 4, size).astype(float) for name in "xy"}
    signals["b"] = rng.integers(0, 2, size).astype(float)
    if missing and draw(st.booleans()):
        for values in signals.values():
            values[rng.random(size) < 0.12] = np.nan
    interval_tenths = draw(st.sampled_from([None, [1], [5], [0, 1, 2, 3, 10], [1, 2, 30]]))
    if interval_tenths is None:
        return signals, None
    return signals, np.append(0, rng.choice(interval_tenths, size - 1).cumsum()) / 10
