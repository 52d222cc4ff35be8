import json
import subprocess
import sys
from pathlib import Path

import pytest

import stlkit
from stlkit.cli.main import main
from stlkit.errors import DataError, SpecError
from stlkit.language.formatter import format_spec

MODEL = """
import numpy as np

def simulate(time, inputs):
    print("solving")
    return {"y": np.cumsum(inputs["u"]) / 30, "mode": np.where(inputs["u"] > 0, "up", "down"), "on": inputs["u"] > 0}
"""
SPEC = """signal height = y
require ceiling = always (mode == "up" and on -> height < 3.3)
require floor = always (height > -1)

falsify search = input_search(inputs={u: [-1, 1]}, duration=10s, time_step=100ms)
"""
FMU_SOURCE = """
from pythonfmu import Boolean, DefaultExperiment, Fmi2Causality, Fmi2Slave, Fmi2Variability, Real

class Tank(Fmi2Slave):
    default_experiment = DefaultExperiment(start_time=0, stop_time=10, step_size=0.25)

    def __init__(self, **options):
        super().__init__(**options)
        self.inflow, self.drain, self.area, self.level, self.outflow = 0.0, False, 1.0, 0.0, 0.0
        self.register_variable(Real("inflow", causality=Fmi2Causality.input))
        self.register_variable(Boolean("drain", causality=Fmi2Causality.input, variability=Fmi2Variability.discrete))
        self.register_variable(Real("area", causality=Fmi2Causality.parameter, variability=Fmi2Variability.fixed))
        self.register_variable(Real("level", causality=Fmi2Causality.output))
        self.register_variable(Real("outflow", causality=Fmi2Causality.local))

    def do_step(self, time, step):
        self.outflow = self.level * self.drain
        self.level += step * (self.inflow - self.outflow) / self.area
        return True
"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("model.py").write_text(MODEL)
    Path("model.stl").write_text(SPEC)


@pytest.fixture(scope="module")
def fmu_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fmu")
    (directory / "tank.py").write_text(FMU_SOURCE)
    subprocess.run([sys.executable, "-m", "pythonfmu", "build", "-f", "tank.py"], cwd=directory, check=True)
    return directory / "Tank.fmu"


def run_json(capsys, *arguments):
    status = main([*map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_check_fails_on_the_saved_counterexamples(capsys):
    arguments = "-o", "found.csv", "--html", "found.html", "--junit", "found.xml"
    status, result = run_json(capsys, "falsify", "model.stl", "--system", "model.py", *arguments)
    assert (status, [finding["status"] for finding in result["findings"]]) == (1, ["falsified"] * 2)
    status, checked = run_json(capsys, "check", "model.stl", "found.csv")
    failures = [
        outcome | {"log": "the counterexample"} for outcome in checked["results"] if outcome["verdict"] == "fail"
    ]
    assert (status, failures) == (1, [finding["check"] for finding in result["findings"]])
    assert "<svg" in Path("found.html").read_text()
    assert 'failures="2"' in Path("found.xml").read_text()


def test_flags_equal_function_arguments(capsys):
    flags = "--system model.py:simulate --input u=-1,0,1 --duration 0.5min --segments 3 --budget 9 --seed 4"
    status, result = run_json(capsys, "falsify", "-f", "always (y < 99)", *flags.split())
    exec(MODEL, namespace := {})
    options = {"duration": 30, "segments": 3, "budget": 9, "seed": 4}
    expected = stlkit.falsify("always (y < 99)", namespace["simulate"], {"u": [-1, 0, 1]}, **options)
    assert (status, result) == (0, json.loads(json.dumps(expected.to_json())))


def test_spec_step_saves_a_failing_log():
    requirement = "require close = always (y5 - y4 < 40)\n"
    results = stlkit.run(f'{requirement}falsify cars = chasing_cars\nsave cars to "cars.csv"')
    assert (results.status, results["cars"].falsified) == ("fail", True)
    assert stlkit.check(requirement, "cars.csv").margin == results["cars"].margin


def test_step_is_formatted_and_its_keyword_is_not_reserved():
    assert format_spec(SPEC.replace("u: [-1, 1]", "u:[-1,1]")) == SPEC
    assert stlkit.check("require r = always (falsify > 0)", {"falsify": [1]})


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('input_search("model.py", inputs={u: [0, 1]}, duration=1s)', "should be a system"),
        ('input_search("Tank.fmu")', "should be a system"),
        ("input_search(duration=1s)", "no system to simulate"),
        ("naval()", r"needs `input_search\(...\)` or a system"),
    ],
)
def test_spec_alone_loads_no_code(step, message):
    with pytest.raises(SpecError, match=message):
        stlkit.run(f"require r = always (y < 1)\nfalsify f = {step}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--system model.py:simulat", "Did you mean `simulate`?"),
        ("--system missing.py", "Cannot load missing.py"),
        ("--system missing.fmu", "Cannot read missing.fmu as an FMU"),
        ("--system chasing_car", "Did you mean `chasing_cars`?"),
        ("--system model.py --input u=[0,1]", "Write a range as 0:100"),
        ("--system model.py --duration soon", "--duration must be a time"),
        ("--system model.py -o found.xlsx", "cannot be saved"),
    ],
)
def test_invalid_flags_exit_with_status_2(flags, message, capsys):
    assert main(["falsify", "model.stl", *flags.split()]) == 2
    assert message in capsys.readouterr().err


def test_fmu_is_falsified(fmu_path, capsys):
    formula = "always (outflow < 6)"  # The tank must fill, and then drain.
    flags = "--input inflow=0:1 --parameter area=1:2 --segments 5 -o tank.csv"
    status, result = run_json(capsys, "falsify", "-f", formula, "--system", fmu_path, *flags.split())
    [finding] = result["findings"]
    assert (status, result["failures"], finding["deterministic"]) == (1, {}, True)
    assert finding["inputs"]["drain"]["breakpoints"][-1][1] is True
    assert stlkit.check(formula, "tank.csv").verdict == "fail"


def test_fmu_variables_are_validated(fmu_path):
    with pytest.raises(SpecError, match="Did you mean `inflow`"):
        stlkit.falsify("always (level < 1)", fmu_path, {"inflo": (0, 1)})
    with pytest.raises(DataError, match="`drain` has type Boolean"):
        stlkit.falsify("always (level < 1)", fmu_path, {"drain": (0.2, 0.8)}, budget=1)
