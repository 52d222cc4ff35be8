"""Files saved by a release must keep giving the results that the release recorded. One directory per release commit."""

import json
from pathlib import Path

import pytest

from stlkit import STLClassifier, read_traces
from stlkit.cli.main import main

WORDING_KEYS = {"explanation", "notes"}
MODEL_NAMES = ["ships", "ships_long"]


@pytest.fixture(autouse=True)
def release_directory(monkeypatch):
    monkeypatch.chdir(Path(__file__).with_name("13dbd36"))


def assert_matches_record(actual, expected, path="$"):
    """Compare JSON values. Later releases may add keys and reword text, but may not remove or change results."""
    if isinstance(expected, dict):
        for key in expected:
            assert key in actual, f"{path}.{key}"
            if key not in WORDING_KEYS:
                assert_matches_record(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_matches_record(*pair, f"{path}[{index}]")
    else:
        assert actual == (pytest.approx(expected, rel=1e-9) if isinstance(expected, float) else expected), path


@pytest.mark.parametrize(
    ("command", "record"),
    [
        ("check plant.stl plant.csv", "plant.results.json"),
        *((f"predict {name}.model.stl ships.csv", f"{name}.predictions.json") for name in MODEL_NAMES),
    ],
)
def test_command_reproduces_recorded_results(command, record, capsys):
    assert main([*command.split(), "--json"]) == 0
    assert_matches_record(json.loads(capsys.readouterr().out), json.loads(Path(record).read_text()))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_classifier_reproduces_recorded_classes_and_sets(name):
    classifier, traces = STLClassifier.load(f"{name}.model.stl"), read_traces("ships.csv")
    expected = json.loads(Path(f"{name}.predictions.json").read_text())["predictions"]
    assert classifier.predict(traces).tolist() == [prediction["class"] for prediction in expected]
    sets = [classifier.classes_[mask].tolist() for mask in classifier.predict_set(traces)]
    assert sets == [prediction["set"] for prediction in expected]
