"""Signs, confounded rules, joint causes and copies of a rule."""

import numpy as np
import pytest

import stlkit
from benchmarks import systems
from stlkit.language import ast

STEP_COUNT = 2000


def index_edges(diagram):
    return {(edge.cause, edge.effect): edge for edge in diagram.edges}


@pytest.mark.parametrize("method", ["conditional", "granger"])
def test_confounded_edge_has_conditional_sign_and_rule(method):
    system = systems.simulate_confounded_sign(0)
    diagram = stlkit.discover(system.signals, method=method)
    assert {pair: edge.sign for pair, edge in index_edges(diagram).items()} == system.signs
    edge = index_edges(diagram)["x", "y"]
    assert edge.given == ("z",)
    assert "delay(z, 2 steps) below" in edge.sentence
    assert edge.rate_with > edge.rate_without + 0.3
    assert [outcome.verdict for outcome in stlkit.check(diagram.to_spec(), system.signals).outcomes] == ["pass"] * 3
    without_link = system.signals | {"y": system.signals["y"] + 0.5 * systems.delay_values(system.signals["x"], 1)}
    outcomes = stlkit.check(diagram.to_spec(), without_link).outcomes
    assert outcomes[list(diagram.edges).index(edge)].verdict == "fail"


def test_rule_with_nonlinear_confounder_is_saved_as_comment():
    z, x, y = np.random.default_rng(0).normal(size=(3, STEP_COUNT))
    in_band = 1.0 * (np.abs(z) < 0.7)
    x += 2 * systems.delay_values(in_band, 1)
    y += 6 * systems.delay_values(in_band, 2) - 0.5 * systems.delay_values(x, 1)
    diagram = stlkit.discover({"z": z, "x": x, "y": y})
    edge = index_edges(diagram)["x", "y"]
    assert (edge.sign, edge.checkable) == (-1, False)
    assert "with z held constant" in edge.sentence
    assert "# expect x_drives_y" in diagram.to_spec()
    assert index_edges(diagram)["z", "y"].sign == 0


def test_signs_in_random_confounded_graphs():
    for seed in range(2):
        system = systems.simulate_linear_graph(seed)
        assert {pair: edge.sign for pair, edge in index_edges(stlkit.discover(system.signals)).items()} == system.signs


@pytest.mark.parametrize(
    ("function", "node_type"), [("and", ast.And), ("or", ast.Or), ("xor", ast.Not), ("product", ast.Iff)]
)
def test_joint_cause_gives_edge_from_both_signals(function, node_type):
    system = systems.simulate_joint_cause(1, function)
    diagram = stlkit.discover(system.signals)
    assert systems.list_links(diagram) == set(system.edges)
    for edge in diagram.edges:
        assert (type(edge.cause_formula), ast.get_names(edge.cause_formula)) == (node_type, ("a", "b"))
        assert edge.delay == {"y": (1, 1), "z": (3, 3)}[edge.effect]
    assert [outcome.verdict for outcome in stlkit.check(diagram.to_spec(), system.signals).outcomes] == ["pass"] * 2


def test_joint_cause_with_durations_and_unequal_delays():
    a, b, y = np.random.default_rng(0).normal(size=(3, STEP_COUNT))
    signals = {"a": systems.simulate_ar1(a, 0.8), "b": b}
    active = stlkit.robustness("O[4, 4] (H[0, 2] (a > 0)) and O[2, 2] (b < 0)", signals) > 0
    edges = index_edges(stlkit.discover(signals | {"y": 3 * active + y}))
    assert {pair: (edge.sign, edge.duration, edge.delay) for pair, edge in edges.items()} == {
        ("a", "y"): (1, 3, (2, 2)),
        ("b", "y"): (-1, 3, (2, 2)),
    }
    assert edges["a", "y"].rate_with > edges["a", "y"].rate_without + 0.8


def test_additive_causes_are_not_joint():
    a, b, y = np.random.default_rng(0).normal(size=(3, STEP_COUNT))
    diagram = stlkit.discover({"a": a, "b": b, "y": y + systems.delay_values(2.0 * (a > 0) + 2 * (b > 0), 1)})
    assert sorted(ast.get_names(edge.cause_formula) for edge in diagram.edges) == [("a",), ("b",)]


@pytest.mark.parametrize("seed", range(3))
def test_copy_of_rule_is_not_a_cause(seed):
    system = systems.simulate_rule_copy(seed)
    assert systems.list_links(stlkit.discover(system.signals)) == set(system.edges)


def test_mediator_that_passes_on_its_noise_is_a_cause():
    x, y, z = np.random.default_rng(0).normal(size=(3, STEP_COUNT))
    y = 3 * systems.delay_values(x > 0, 1) + 0.4 * y
    diagram = stlkit.discover({"x": x, "y": y, "z": systems.delay_values(y, 2) + z})
    assert systems.list_links(diagram) == {("x", "y"), ("y", "z")}
