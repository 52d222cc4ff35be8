import json
import os
import subprocess
import sys
from pathlib import Path

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "stlkit-trees"


def test_example_package_installs_runs_and_conforms(tmp_path):
    def run_module(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PYTHONDONTWRITEBYTECODE": "1"}
        process = subprocess.run(
            [sys.executable, "-m", *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    run_module(
        "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", "site", EXAMPLE_DIRECTORY
    )
    steps = json.loads(run_module("stlkit", "run", EXAMPLE_DIRECTORY / "trees.stl", "--json"))["steps"]
    assert steps["evaluate sets on test"]["accuracy"] > 0.95
    assert [(edge["cause"], edge["effect"]) for edge in steps["diagram"]["edges"]] == [("drug", "temperature")]
    assert json.loads(run_module("stlkit", "plugins", "decision_tree", "--json"))["origin"] == "stlkit-trees"
    assert " passed" in run_module("pytest", "-p", "no:cacheprovider", EXAMPLE_DIRECTORY / "tests")
