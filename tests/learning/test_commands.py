import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stlkit import STLClassifier
from stlkit.pipeline.splits import split_for_learning
from stlkit.signals import Traces
from tests.learning.samples import make_bump_data

MODEL = """format 1
let high = eventually[0, 2 steps] (x >= 3)
let low  = always[0, 2 steps] (x < 1 scale 2)
model m = class_sets(
    codewords(formulas=[high, low], code={"high": [1, -1], "low": [-1, 1]}),
    alpha=0.1, thresholds={"high": 0, "low": 0})
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.stl").write_text(MODEL)
    for name, values in {"a": "0 3 0", "b": "0 0 0", "c": "2 2 2"}.items():
        Path(f"run_{name}.csv").write_text("\n".join(["x", *values.split()]))


def write_traces(name, class_size, seed=0):
    X, y = make_bump_data(class_size, seed=seed)
    rows = [f"{n},{step / 2},{a:.3f},{b:.3f},{y[n]}" for n in range(len(X)) for step, (a, b) in enumerate(X[n].T)]
    Path(name).write_text("\n".join(["trace,Time [s],Lift [m],sag,label", *rows]))


def test_learn_then_predict_then_check(run_cli):
    write_traces("train.csv", 30)
    write_traces("new.csv", 4, seed=1)
    steps = run_cli("learn train.csv -o model.stl --json --html report.html")["steps"]
    assert steps["split"]["parts"]["cal"]["classes"] == {"dip": 9, "early": 9, "late": 9}
    assert steps["test"]["accuracy"] == 1
    assert "Coverage by class" in Path("report.html").read_text()
    assert "s]" in Path("model.stl").read_text()
    predictions = run_cli("predict model.stl new.csv --json")["predictions"]
    assert all(item["class"] == item["label"] for item in predictions)
    Path("spec.stl").write_text('include "model.stl"\nrequire is_early = early')
    verdicts = [item["verdict"] for item in run_cli("check spec.stl new.csv --json", 1)["results"]]
    assert verdicts == ["pass" if "early" in item["held"] else "fail" for item in predictions]


def test_small_data_reports_why_sets_are_omitted(run_cli):
    write_traces("train.csv", 10)
    report = run_cli("learn train.csv -o model.stl --no-tighten --signal sag")
    assert "each class needs 19 traces, 9 of them for calibration, and dip has 10" in report
    assert "class_sets" not in Path("model.stl").read_text()
    assert "Lift" not in Path("model.stl").read_text()


@pytest.mark.parametrize(("alpha", "min_count"), [(0.5, 1), (0.1, 9), (0.05, 19)])
def test_calibration_split_is_sufficient_for_every_class_or_absent(alpha, min_count):
    sizes = []
    for size in range(1, 70):
        parts, notes = split_for_learning(
            Traces.from_arrays(np.zeros((size + 200, 1)), ["a"] * size + ["b"] * 200), alpha, True, 0
        )
        assert sorted(int(trace_id) for part in parts.values() for trace_id in part.ids) == list(range(size + 200))
        assert "a" in parts["train"].labels
        assert ("cal" in parts) != bool(notes)
        sizes.append(parts["cal"].labels.count("a") if "cal" in parts else 0)
    assert sizes == sorted(sizes)
    assert min(filter(None, sizes)) == min_count


def test_predict_reports_class_set_and_formulas_per_file(run_cli):
    result = run_cli("predict m.stl run_*.csv --json")["predictions"]
    assert [(item["class"], item["set"], item["held"], item["failed"]) for item in result] == [
        ("high", ["high"], ["high"], ["low"]),  # By a margin of exactly 0.
        ("low", ["low"], ["low"], ["high"]),
        ("low", [], [], ["high", "low"]),
    ]
    assert "fits no class" in run_cli("predict m.stl run_*.csv")


def test_predict_continues_after_invalid_file(run_cli):
    Path("run_0.csv").write_text("x\n1\n2\n")
    result = run_cli("predict m.stl run_*.csv --json", 2)
    assert len(result["predictions"]) == 3
    assert "too short" in result["errors"][0]["error"]


def test_predict_error_names_failing_plugin_model(run_cli):
    Path("mine.py").write_text(
        "import numpy as np\n"
        "from stlkit.plugin import component, hookimpl\n"
        "@component\n"
        "class First:\n"
        "    classes: list[str]\n"
        "    def losses(self, traces):\n"
        "        return np.zeros((len(traces), 2)) + traces.signals['x'][0]\n"
        "@hookimpl\n"
        "def stlkit_parts():\n"
        "    return [First]\n"
    )
    Path("first.stl").write_text('format 1\nmodel m = first(classes=["a", "b"])\n')
    Path("run_0.csv").write_text("y\n1\n2\n")
    result = run_cli("predict first.stl run_*.csv --plugin mine.py --json", 2)
    assert len(result["predictions"]) == 3
    assert "`first` of plugin `mine.py` failed: KeyError" in result["errors"][0]["error"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn run_a.csv", "is one trace"),
        ("learn run_a.csv --stride 1s", "needs --window"),
        ("learn run_a.csv -o run_b.csv", "A model is a .stl file"),
        ("learn run_a.csv --alpha 10", "between 0 and 1"),
        ("learn run_a.csv --max-predicates 0", "max_predicates"),
        ("predict none.stl run_a.csv", "none.stl"),
        ("predict m.stl none.csv", "none.csv"),
    ],
)
def test_invalid_arguments_exit_with_status_2(run_cli, command, message):
    assert message in run_cli(command, 2)


def test_predict_loads_no_heavy_library():
    code = "import sys; from stlkit.cli.main import main; assert main(['predict', 'm.stl', 'run_a.csv']) == 0;"
    code += "assert not {'torch', 'sklearn', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_formulas_of_a_saved_model_call_plugin_functions(run_cli):
    Path("mine.py").write_text(
        "from stlkit.plugin import component, hookimpl\n"
        "@component\n"
        "class Double:\n"
        "    def __call__(self, value):\n"
        "        return 2 * value\n"
        "@hookimpl\n"
        "def stlkit_functions():\n"
        "    return [Double]\n"
    )
    Path("f.stl").write_text('model m = codewords([eventually[0, 2] (double(x) > 5)], {"high": [1], "low": [-1]})')
    result = run_cli("predict f.stl run_*.csv --plugin mine.py --json")["predictions"]
    assert [item["class"] for item in result] == ["high", "low", "low"]
    classifier = STLClassifier.load("f.stl", ["x"], [Path("mine.py")]).calibrate(
        [[3, 3, 3], [0, 0, 0]], ["high", "low"], 0.5
    )
    assert classifier.predict_set([[0, 4, 0]]).tolist() == [[True, False]]
    Path("data.csv").write_text("trace,x,label\n" + "0,3,high\n" * 3 + "1,0,low\n" * 3)
    Path("s.stl").write_text(
        'include "f.stl"\ndata d = table("data.csv")\nscore s = conformal(m, 0.5) on d\nevaluate s on d'
    )
    assert "Accuracy 100.0%" in run_cli("run s.stl --plugin mine.py")
