import json
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

from stlkit.cli.main import main
from stlkit.plugin import Registry

IMPORTS = "import numpy as np\nfrom stlkit.plugin import component, hookimpl\n"
PLUGIN_SOURCE = (
    IMPORTS
    + '''
@component
class ConstantModel:
    classes: tuple[str, ...] = ("a", "b")
    def losses(self, traces):
        return np.zeros((len(traces), 2))

@component
class Custom:
    """Returns a constant model."""
    depth: int = 3
    """The search depth."""
    def learn(self, traces, context):
        return ConstantModel()

@hookimpl
def stlkit_learners():
    return [Custom]
'''
)
DATA_STEP = "data d = naval(n=12)\n"


@pytest.fixture
def run_with_plugin(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(plugin, spec, *flags):
        Path("custom.py").write_text(plugin)
        Path("spec.stl").write_text(DATA_STEP + spec)
        status = main(["run", "spec.stl", "--plugin", "custom.py", *flags])
        return status, *capsys.readouterr()

    return run_command


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import numpy", "import no_such_library", "No module named 'no_such_library' (custom.py, line 1)"),
        ("import numpy as np", "raise SystemExit(1)", "SystemExit"),
        ("class Custom:", "class Custom", "SyntaxError"),
        ("stlkit_learners", "stlkit_learner", "Did you mean `stlkit_learners`?"),
        ("stlkit_learners()", "stlkit_learners(registry)", "registry"),
        ("@hookimpl", "", "`stlkit_learners` lacks the `@hookimpl` decorator"),
        ("[Custom]", "Custom", "must return a list"),
        ("[Custom]", "[Custom()]", "not a class decorated with `@component`"),
        ("[Custom]", "1 / 0", "ZeroDivisionError"),
        ("@component\nclass Custom", '@component("abs")\nclass Custom', "`abs` is reserved"),
        ("def learn", "def fit", "has no method `learn`"),
        ("depth: int", 'depth: "Missing"', "'Missing' is not defined"),
    ],
)
def test_broken_plugin_is_reported_and_fails_only_dependent_specs(run_with_plugin, old, new, message):
    status, stdout, stderr = run_with_plugin(PLUGIN_SOURCE.replace(old, new), "")
    assert (status, "12 traces" in stdout) == (0, True)
    assert stderr.startswith("warning: Plugin `custom.py` is broken")
    assert message in stderr
    status, stdout, stderr = run_with_plugin(PLUGIN_SOURCE.replace(old, new), "learn m = custom() on d")
    assert (status, stdout) == (2, "")
    assert "`custom.py`" in stderr.partition("error:")[2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "return ConstantModel()",
            "return 3",
            "returned an integer; expected a model or a set of formulas",
        ),
        ("return ConstantModel()", "return {}['key']", "failed: KeyError: 'key' (custom.py, line 16)"),
        ("(len(traces), 2)", "len(traces)", "here (8, 2), not float64 of shape (8,)"),
        ("np.zeros((", "np.nan * np.zeros((", "not all finite"),
        ("return ConstantModel()", "return ConstantModel((0, 1))", "not distinct strings"),
        ("def learn(self, traces, context)", "def learn(self, traces)", "TypeError"),
    ],
)
def test_invalid_return_or_exception_is_attributed_to_plugin(run_with_plugin, old, new, message):
    status, stdout, stderr = run_with_plugin(PLUGIN_SOURCE.replace(old, new), "learn m = custom() on d")
    assert (status, stdout) == (2, "")
    assert "of plugin `custom.py`" in stderr
    assert message in stderr


def test_pair_scorer_is_validated_before_execution(run_with_plugin):
    plugin = IMPORTS + "@component\nclass NoScore:\n    def score(self, a, b): ...\n"
    plugin += "@hookimpl\ndef stlkit_scorers(): return [NoScore]"
    status, _, stderr = run_with_plugin(plugin, "graph g = stlcd([x > 1, y > 1], scorer=no_score()) on d")
    assert status == 2
    assert "`no_score` of plugin `custom.py` returned NoneType from `score`" in stderr


def test_built_in_component_wins_name_conflict(run_with_plugin):
    status, _, stderr = run_with_plugin(
        PLUGIN_SOURCE.replace("@component\nclass Custom", '@component("naval")\nclass Custom'), ""
    )
    assert status == 0
    assert "`naval` is defined twice, by plugins `stlkit` and `custom.py`" in stderr


def test_conflicting_name_is_rejected(run_with_plugin):
    Path("other.py").write_text(PLUGIN_SOURCE)
    assert run_with_plugin(PLUGIN_SOURCE, "", "--plugin", "other.py")[0] == 0
    status, _, stderr = run_with_plugin(PLUGIN_SOURCE, "learn m = custom() on d", "--plugin", "other.py")
    assert status == 2
    assert "by plugins `custom.py` and `other.py`" in stderr.partition("error:")[2]


def test_duplicate_plugin_file_is_loaded_once(run_with_plugin):
    assert run_with_plugin(PLUGIN_SOURCE, "learn m = custom() on d", "--plugin", "./custom.py")[::2] == (0, "")


def test_plugin_output_is_redirected_to_stderr(run_with_plugin):
    printing_source = (
        PLUGIN_SOURCE.replace("return ConstantModel()", "print('learning'); return ConstantModel()")
        + "print('imported')"
    )
    _, stdout, stderr = run_with_plugin(printing_source, "learn m = custom() on d", "--json", "--report", "csv=a.csv")
    assert json.loads(stdout)["steps"]["m"]["classes"] == ["a", "b"]
    assert stderr == "imported\nlearning\n"


def test_spec_does_not_load_plugin_files(run_with_plugin, capsys):
    run_with_plugin(PLUGIN_SOURCE, "learn m = custom() on d")
    assert main(["run", "spec.stl"]) == 2
    assert "There is no learner `custom`" in capsys.readouterr().err


def test_catalogue_lists_kind_origin_options_and_defaults(run_with_plugin, capsys):
    run_with_plugin(PLUGIN_SOURCE, "")
    assert main(["plugins", "--plugin", "custom.py", "--json"]) == 0
    components = {entry["name"]: entry for entry in json.loads(capsys.readouterr().out)["components"]}
    option = {
        "name": "depth",
        "type": "an integer",
        "required": False,
        "default": "3",
        "help": "The search depth.",
    }
    assert components["custom"] == {
        "name": "custom",
        "kind": "learner",
        "origin": "custom.py",
        "help": "Returns a constant model.",
        "options": [option],
    }
    assert main(["plugins", "custom", "--plugin", "custom.py"]) == 0
    assert "The search depth." in capsys.readouterr().out


def test_invalid_format_is_reported_and_other_formats_load(tmp_path):
    (tmp_path / "custom.py").write_text(PLUGIN_SOURCE.replace("stlkit_learners", "stlkit_formats"))
    warnings = []
    registry = Registry([tmp_path / "custom.py"], warnings.append)
    assert "csv" in [log_format.name for log_format in registry.load_formats()]
    assert registry.problems == warnings
    assert ["must return instances with `name`" in warning for warning in warnings] == [True]


def test_registries_are_independent(tmp_path):
    (tmp_path / "custom.py").write_text(PLUGIN_SOURCE)
    assert "custom" in Registry([tmp_path / "custom.py"]).entries
    assert "custom" not in Registry().entries


def test_pickled_registry_needs_no_plugin_file(tmp_path):
    """The registry is pickled before its first lookup, and the plugin has an unresolved lazy import."""
    source = IMPORTS + "lazy import fractions\n@component\nclass Half:\n"
    source += "    def __call__(self, x): return fractions.Fraction(x, 2)\n"
    (tmp_path / "custom.py").write_text(source + "@hookimpl\ndef stlkit_functions(): return [Half]")
    pickled = cloudpickle.dumps(Registry([tmp_path / "custom.py"]).functions)
    (tmp_path / "custom.py").unlink()
    worker_code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['half'](3))"
    assert subprocess.check_output([sys.executable, "-c", worker_code], input=pickled).strip() == b"3/2"
