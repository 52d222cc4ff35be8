"""Prior knowledge, and the graph of formulas."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import stlkit
from benchmarks import systems
from stlkit.cli.main import main

PREDICATES = ["a > 0", "b > 0", "c > 0"]


def simulate_chain():
    """`a` drives `b` one step later, `b` drives `c` in the same sample, and `d` is independent."""
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 600))
    b += systems.delay_values(a, 1)
    return {"a": a, "b": b, "c": b + c, "d": d}


def simulate_ring():
    values = np.random.default_rng(0).normal(size=(1000, 3))
    for step in range(1, len(values)):
        values[step] += 0.6 * np.roll(values[step - 1], 1)
    return dict(zip("abc", values.T, strict=True))


def test_forbidden_edge_is_absent():
    links = systems.list_links(stlkit.discover(simulate_chain(), forbid=[("a", "b"), "b -> c", "c->b"]))
    assert links == {("a", "c")}


@pytest.mark.parametrize("options", [{"inputs": ["y"]}, {"forbid": ["x -> y"]}, {"require": ["y -> x"]}])
def test_priors_orient_same_sample_link(options):
    x, y = np.random.default_rng(0).normal(size=(2, 600))
    diagram = stlkit.discover({"x": x, "y": x + y}, **options)
    assert [(edge.cause, edge.effect, edge.delay) for edge in diagram.edges] == [("y", "x", (0, 0))]
    assert not diagram.undirected_edges


def test_required_edge_keeps_its_p_value():
    diagram = stlkit.discover(simulate_chain(), require=["d -> a"])
    (edge,) = (edge for edge in diagram.edges if edge.cause == "d")
    assert edge.effect == "a"
    assert edge.p_value > 0.01


def test_required_edge_of_constant_signal_is_reported():
    diagram = stlkit.discover(simulate_chain() | {"d": np.ones(600)}, require=["d -> a"])
    assert "The required edge d -> a is missing" in diagram.notes[-1]


def test_stlcd_follows_priors():
    diagram = stlkit.discover(simulate_ring(), method="stlcd", rules=PREDICATES, retime=True, inputs=["a"])
    assert {("a", "b"), ("b", "c")} <= systems.list_links(diagram)
    assert all(edge.effect != "a" for edge in diagram.edges)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forbid": ["a-"]}, "is not an edge"),
        ({"require": ["a -> a"]}, "two different signals"),
        ({"inputs": ["aa"]}, "`inputs` names `aa`"),
        ({"require": ["a -> b"], "forbid": [("a", "b")]}, "also in `forbid`"),
        ({"require": ["a -> b"], "inputs": ["b"]}, "`b` is in `inputs`"),
    ],
)
def test_rejects_invalid_priors(options, message):
    with pytest.raises(stlkit.StlkitError, match=message):
        stlkit.discover(simulate_chain(), **options)


def test_flags_and_spec_options_match_keywords(tmp_path, capsys):
    pd.DataFrame(simulate_chain()).to_csv(log := tmp_path / "log.csv", index=False)
    expected = stlkit.discover(log, forbid=["a -> b"], require=["d -> b"], inputs=["c"]).to_json()["edges"]
    assert main(["discover", str(log), "--forbid", "a -> b", "--require", "d->b", "--inputs", "c", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["edges"] == expected
    options = 'forbid=["a -> b"], require=[["d", "b"]], inputs=["c"]'
    steps = f'data log = table("log.csv")\ngraph g = conditional({options}) on log\nsave g to "g.json"\n'
    (spec := tmp_path / "graph.stl").write_text(steps)
    assert main(["run", str(spec)]) == 0
    assert json.loads((tmp_path / "g.json").read_text())["edges"] == expected


@pytest.mark.parametrize(
    "options", [{"method": "stlcd", "rules": PREDICATES, "retime": True}, {"nodes": "formulas"}], ids=str
)
def test_ring_gives_acyclic_graph_of_formulas(options):
    diagram = stlkit.discover(simulate_ring(), **options)
    assert nx.find_cycle(diagram.to_networkx("signals"))
    graph = diagram.to_networkx()
    assert nx.is_directed_acyclic_graph(graph)
    assert (graph.number_of_edges(), diagram.to_json()["formula_graph"]["nodes"]) == (3, list(graph))
    assert all(stlkit.precedes(cause, effect, strict=True) for cause, effect in graph.edges)
    assert all(f'[label="{node}"]' in diagram.to_dot() for node in graph)
    assert diagram.to_mermaid().count("-->") == 3
    assert diagram.get_blocks()[1].nodes == list(graph)
    if "rules" in options:  # Equal predicates join, so the ring unrolls into one chain.
        assert nx.dag_longest_path_length(graph) == 3


def test_empty_diagram_says_so_in_each_file():
    diagram = stlkit.discover(simulate_chain(), signals=["a", "d"])
    assert all("No causal link found" in text for text in (diagram.to_spec(), diagram.to_dot(), diagram.to_mermaid()))


def test_granger_reports_and_skips_duplicated_signals():
    data = simulate_chain()
    diagram = stlkit.discover(data | {"twin": 2 * data["a"] + 1, "sum": data["a"] + data["d"]}, method="granger")
    assert diagram.notes == [
        "Skipped `twin`: it duplicates `a`.",
        "Skipped `sum`: it is a linear combination of `a`, `d`.",
    ]
    assert ("a", "b") in systems.list_links(diagram)
