import numpy as np
import pytest

import stlkit
from benchmarks import systems
from stlkit.cli.main import main

STEP_COUNT = 2000


def get_delays(diagram):
    return {(edge.cause, edge.effect): edge.delay for edge in diagram.edges}


def draw_signals(count, noise="normal"):
    return systems.draw_noise(np.random.default_rng(0), (count, STEP_COUNT), noise)


def test_white_gaussian_chain_is_undirected_without_shortcut():
    diagram = stlkit.discover(systems.simulate_same_sample_chain(0).signals)
    assert not diagram.edges
    assert sorted(diagram.undirected_edges) == [("x", "y"), ("y", "z")]


def test_autocorrelated_cause_orients_chain_without_false_delay():
    signals = systems.simulate_same_sample_chain(1).signals
    diagram = stlkit.discover(signals)
    assert get_delays(diagram) == {("x", "y"): (0, 0), ("y", "z"): (0, 0)}
    assert not diagram.undirected_edges
    assert all("in the same sample" in edge.sentence for edge in diagram.edges)
    assert stlkit.check(diagram.to_spec(), signals).verdict == "pass"


def test_collider_orients_its_links_and_the_next():
    a, b, c, d = draw_signals(4)
    diagram = stlkit.discover({"a": a, "b": b, "c": a - b + c, "d": a - b + c + d})
    assert {(edge.cause, edge.effect): edge.sign for edge in diagram.edges} == {
        ("a", "c"): 1,
        ("b", "c"): -1,
        ("c", "d"): 1,
    }
    assert not diagram.undirected_edges


def test_non_gaussian_noise_orients_link():
    x, y = np.random.default_rng(0).uniform(size=(2, STEP_COUNT))
    assert get_delays(stlkit.discover({"y": x + y, "x": x})) == {("x", "y"): (0, 0)}


def test_lagged_cause_does_not_skip_same_sample_mediator():
    w, x, y = draw_signals(3)
    x += systems.delay_values(w, 2)
    assert get_delays(stlkit.discover({"w": w, "x": x, "y": x + y})) == {("w", "x"): (2, 2), ("x", "y"): (0, 0)}


def test_same_sample_threshold_is_found():
    x, y = draw_signals(2)
    x = systems.simulate_ar1(x, 0.8)
    (edge,) = stlkit.discover({"x": x, "y": y + 3 * (x > 1)}).edges
    assert (edge.cause, edge.kind, edge.delay, str(edge.cause_formula)) == ("x", "rule", (0, 0), "x > 1")


def test_same_sample_band_is_not_a_delay():
    x, y, z = draw_signals(3)
    x = systems.simulate_ar1(x, 0.8)
    y += 3 * (np.abs(x) < 1)
    assert get_delays(stlkit.discover({"x": x, "y": y, "z": y + z})) == {("x", "y"): (0, 0), ("y", "z"): (0, 0)}


def test_two_sensors_of_one_hidden_signal_get_no_direction():
    hidden, a, b = draw_signals(3)
    hidden = systems.simulate_ar1(hidden, 0.8)
    diagram = stlkit.discover({"a": hidden + 0.7 * a, "b": hidden + 0.7 * b})
    assert (list(diagram.edges), diagram.undirected_edges) == ([], [("a", "b")])


def test_nonlinear_common_cause_at_equal_delays_gives_no_same_sample_link():
    z, a, b = draw_signals(3)
    response = systems.delay_values(3 * np.tanh(2 * z) + z**2, 2)
    diagram = stlkit.discover({"z": z, "a": response + 0.3 * a, "b": response + 0.3 * b})
    assert systems.list_links(diagram) == {("z", "a"), ("z", "b")}


def test_duplicated_signal_is_linked_and_hides_no_edge():
    x, y = draw_signals(2)
    diagram = stlkit.discover({"x": x, "copy": 2 * x, "y": y + systems.delay_values(x, 1)})
    assert diagram.undirected_edges == [("x", "copy")]
    assert [edge.effect for edge in diagram.edges] == ["y"]


def test_undirected_link_has_no_arrowhead_in_any_output(tmp_path, capsys):
    x, y = draw_signals(2)
    diagram = stlkit.discover({"x": x, "y": x + y})
    assert "n0 -> n1 [dir=none]" in diagram.to_dot()
    assert "n0 --- n1" in diagram.to_mermaid()
    assert "# x and y are linked in the same sample" in diagram.to_spec()
    assert diagram.to_json()["undirected_edges"] == [["x", "y"]]
    assert diagram.to_networkx().graph["undirected_edges"] == [("x", "y")]
    np.savetxt(path := tmp_path / "log.csv", np.c_[x, x + y], delimiter=",", header="x,y", comments="")
    assert main(["discover", str(path), "--html", str(tmp_path / "page.html")]) == 0
    assert "x ─── y" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["daylight", "square wave"])
def test_shared_cycle_does_not_mask_true_edge(kind):
    signals = systems.simulate_independent(kind, 0, signal_count=3).signals
    signals["x1"] += 0.7 * systems.delay_values(signals["x0"], 3)
    assert systems.list_links(stlkit.discover(signals)) == {("x0", "x1")}
