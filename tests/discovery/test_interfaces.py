import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stlkit
from benchmarks import systems
from stlkit.cli.main import main
from stlkit.language import ast, parse_spec
from stlkit.plugin import PlainContext
from stlkit.signals import Traces
from stlkit_plugins.causal import Conditional, Stlcd
from stlkit_plugins.kong import Kong, Trends
from stlkit_plugins.simulators.drug_trial import DrugTrial

SPECIAL_NAME = 'a "b" `c`\\N <i>&amp;|]\n# --> G'


def simulate_linked_signals(steps=600):
    x, y, z = np.random.default_rng(0).normal(size=(3, steps))
    y[1:] += x[:-1]
    return {"x": x, "y": y, "z": z}


def list_pairs(diagram):
    return [(edge.cause, edge.effect) for edge in diagram.edges]


@pytest.fixture(scope="module")
def special_name_diagram():
    data = simulate_linked_signals()
    return stlkit.discover({SPECIAL_NAME: data["x"], "always": data["y"]})


def test_all_input_types_give_same_diagram(tmp_path):
    data, time = simulate_linked_signals(), np.arange(600) / 2
    frame = pd.DataFrame({"time": time} | data)
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    expected = stlkit.discover(data, time).edges[0].label
    assert "0.5s" in expected
    for source in (data | {"time": time}, frame, path, stlkit.read_log(path)):
        assert [edge.label for edge in stlkit.discover(source).edges] == [expected]
    assert list_pairs(stlkit.discover({name: np.split(values, [250]) for name, values in data.items()})) == [("x", "y")]
    assert stlkit.discover(data, signals=["y", "z"]).signals == ("y", "z")


@pytest.mark.parametrize("method", ["granger", "symbolic_te"])
def test_baselines_find_linear_link(method):
    assert list_pairs(stlkit.discover(simulate_linked_signals(), method=method, seed=1)) == [("x", "y")]


def test_granger_p_value_matches_nested_regression_f_test():
    x, y, z = (values[:60] for values in simulate_linked_signals().values())
    (edge,) = stlkit.discover({"x": x, "y": y, "z": z}, method="granger", lags=2, alpha=1e-4).edges
    columns = np.column_stack([np.ones(58), *(values[2 - lag : -lag] for values in (y, z, x) for lag in (1, 2))])
    full, reduced = (np.linalg.lstsq(design, y[2:])[1][0] for design in (columns, columns[:, :5]))
    assert edge.p_value == pytest.approx(stats.f.sf((reduced - full) / 2 / (full / 51), 2, 51), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "kong"}, "not a graph builder"),
        ({"alpha": 2}, "alpha"),
        ({"signals": ["xx"]}, "no signal"),
    ],
)
def test_rejects_invalid_options(options, message):
    with pytest.raises(stlkit.StlkitError, match=message):
        stlkit.discover(simulate_linked_signals(), **options)


def test_results_are_independent_of_task_order_and_pickling():
    class ReversedPicklingContext(PlainContext):
        def map(self, work, items, label):
            return reversed([pickle.loads(pickle.dumps(work))(item) for item in reversed(items)])

    graph = Traces.from_arrays(systems.simulate_random_graph(3, 4, shape=(10, 60)).signals, [0, 1] * 5)
    for builder in (Conditional(), Stlcd(Kong(Trends(1, 6)).learn(graph, PlainContext()))):
        diagram = builder.build(graph, PlainContext())
        assert diagram.edges
        assert builder.build(graph, ReversedPicklingContext()) == diagram


def test_saved_spec_escapes_signal_names(special_name_diagram):
    (rule,) = parse_spec(special_name_diagram.to_spec()).expectations
    assert special_name_diagram.to_spec().startswith("format 2\n")
    assert (rule.cause, rule.effect) == (
        special_name_diagram.edges[0].cause_formula,
        special_name_diagram.edges[0].effect_formula,
    )
    assert ast.get_names(rule.cause) == (SPECIAL_NAME,)


def test_dot_and_mermaid_escape_signal_names(special_name_diagram):
    quoted = r'"(?:[^"\\\n]|\\["\\])*"'
    assert re.fullmatch(rf"digraph {{\n(  n\d( -> n\d)? \[label={quoted}\];\n){{3}}}}\n", special_name_diagram.to_dot())
    assert "&amp;amp;" in special_name_diagram.to_dot()
    text = r'"(?:[^"`<>|&#\\\n]|#\d+;)*"'
    assert re.fullmatch(
        rf"flowchart LR\n(  n\d\[{text}\]\n){{2}}  n0 -->\|{text}\| n1\n", special_name_diagram.to_mermaid()
    )


def test_networkx_and_json_contain_every_edge_field(special_name_diagram):
    attributes = special_name_diagram.to_networkx().edges[SPECIAL_NAME, "always"]
    assert attributes == json.loads(json.dumps(special_name_diagram.to_json()))["edges"][0]
    assert attributes.keys() == vars(special_name_diagram.edges[0]).keys()


@pytest.mark.parametrize("timing", ["steps", "even", "jittered", "ticks"])
def test_saved_rules_pass_on_source_data_and_fail_on_shuffled_data(timing, tmp_path, capsys):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: values[0] for name, values in systems.simulate_random_graph(3, 5).signals.items()})
    frame["walk"] = (frame["x0"] - frame["x0"].mean()).shift(1, fill_value=0).cumsum() + rng.normal(0, 0.1, 1000)
    times = {"even": np.arange(1000) / 4, "jittered": np.arange(1000) / 4 + rng.uniform(0, 0.05, 1000)}
    times["ticks"] = np.arange(1000) * 50 + rng.integers(0, 5, 1000)
    log, shuffled, rules = (str(tmp_path / name) for name in ("log.csv", "shuffled.csv", "rules.stl"))
    for path, table in ((log, frame), (shuffled, frame.apply(rng.permutation))):
        table.assign(**({"time": times[timing]} if timing in times else {})).to_csv(path, index=False)
    assert main(["discover", log, "-o", rules, "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["edges"]) >= 3
    assert main(["check", rules, log]) == 0
    assert main(["check", rules, shuffled]) == 1


def test_command_reads_traces_and_writes_dot_and_html(tmp_path, capsys):
    ward = DrugTrial().load()
    table = pd.DataFrame({"trace": np.repeat(ward.ids, 25), **ward.signals})
    table.to_csv(data := tmp_path / "ward.csv", index=False)
    flags = ["-o", str(tmp_path / "ward.dot"), "--html", str(tmp_path / "ward.html")]
    assert main(["discover", str(data), *flags]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "drug above 0 for 4 steps is followed" in output
    assert "A common cause that was not recorded" in output
    assert (tmp_path / "ward.dot").read_text().startswith("digraph")
    assert "<svg" in (tmp_path / "ward.html").read_text()
    assert main(["discover", str(data), "-o", str(data)]) == 2
    assert pd.read_csv(data).shape == table.shape


def test_command_succeeds_with_empty_diagram(tmp_path, capsys):
    pd.DataFrame(simulate_linked_signals()).to_csv(path := tmp_path / "log.csv", index=False)
    assert main(["discover", str(path), "--signal", "x", "--signal", "z"]) == 0
    assert "No causal link found" in capsys.readouterr().out
