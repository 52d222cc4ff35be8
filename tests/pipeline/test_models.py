import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray

import stlkit
from stlkit.errors import PluginError, StlkitError
from stlkit.language import load_spec
from stlkit.language.ast import Compare, Eventually, Name, Number
from stlkit.pipeline.models import load_model, save_model, serialize_model
from stlkit.plugin import Duration, Registry, component
from tests.pipeline import fake_plugin


@component
class ArrayModel:
    classes: tuple[str, ...]
    matrix: NDArray[np.float64]
    counts: dict[int, float]
    delay: Duration
    exact: bool = True
    unset: float | None = None

    def losses(self, traces):
        return np.zeros((len(traces), len(self.classes)))


REGISTRY = Registry([fake_plugin, ArrayModel])
MODEL = fake_plugin.ThresholdSets(fake_plugin.BinaryModel(fake_plugin.PEAK_FORMULA, ("low", "high")), 0.5)
FORMAT_1_TEXT = """\
format 2
let high = eventually (x > 2)
model sets = threshold_sets(model=binary_model(formula=high, classes=["low", "high"]), limit=0.5)
"""


def test_model_round_trips_through_its_text(tmp_path):
    assert serialize_model(MODEL, "sets", REGISTRY) == FORMAT_1_TEXT
    (tmp_path / "m.stl").write_text(FORMAT_1_TEXT)
    assert load_model(tmp_path / "m.stl", REGISTRY) == MODEL


def test_arrays_infinities_and_durations_round_trip_exactly(tmp_path):
    matrix = np.array([[0.1 + 0.2, -np.inf], [1e-300, 2]])
    save_model(ArrayModel(("a",), matrix, {3: 1 / 3}, Number(2, "s"), np.False_), tmp_path / "m.stl", registry=REGISTRY)
    loaded = load_model(tmp_path / "m.stl", REGISTRY)
    assert np.array_equal(loaded.matrix, matrix)
    assert (loaded.counts, loaded.delay, loaded.exact, loaded.unset) == (
        {3: 1 / 3},
        Number(2, "s"),
        False,
        None,
    )


NAME_STRATEGY = st.text(min_size=1, max_size=8) | st.sampled_from(
    ["x", "m", "binary_model", "G", "abs", "1", "let", "model", '"\nrequire evil = always (false)\n#', "`"]
)


@settings(max_examples=60)
@given(signal=NAME_STRATEGY, label=NAME_STRATEGY, name=NAME_STRATEGY)
def test_names_and_labels_are_escaped(tmp_path_factory, signal, label, name):
    path = tmp_path_factory.getbasetemp() / "names.stl"
    model = fake_plugin.BinaryModel(Eventually(Compare(">", Name(signal), Number(2))), ("other", label))
    save_model(model, path, name, REGISTRY)
    assert load_model(path, REGISTRY) == model
    assert not load_spec(path).requirements


def test_included_model_defines_its_formulas(tmp_path):
    (tmp_path / "m.stl").write_text(FORMAT_1_TEXT)
    (tmp_path / "use.stl").write_text('include "m.stl"\nrequire peaks = high\ndata d = fake_source(n=2)\ncheck on d')
    checks = stlkit.run(tmp_path / "use.stl", plugins=[fake_plugin])["check on d"]
    assert sorted(outcome.verdict for outcome in checks) == ["fail", "pass"]


def test_truncated_model_file_is_rejected(tmp_path):
    for length in range(len(FORMAT_1_TEXT) - 1):
        (tmp_path / "m.stl").write_text(FORMAT_1_TEXT[:length])
        with pytest.raises(StlkitError):
            load_model(tmp_path / "m.stl", REGISTRY)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format 2", "format 3", "Upgrade stlkit"),
        ("binary_model(", "unknown_model(", "There is no component `unknown_model`"),
        ("limit=0.5", 'limit="high"', "should be a number"),
        ('"low", ', "", "`classes` of `binary_model`"),
    ],
)
def test_corrupt_model_file_error_names_the_cause(tmp_path, old, new, message):
    (tmp_path / "m.stl").write_text(FORMAT_1_TEXT.replace(old, new))
    with pytest.raises(StlkitError, match=message):
        load_model(tmp_path / "m.stl", REGISTRY)


def test_unloadable_model_is_not_saved(tmp_path):
    path = tmp_path / "m.stl"
    with pytest.raises(PluginError, match="stlkit_parts"):
        save_model(MODEL, path, registry=Registry())
    with pytest.raises(PluginError, match="cannot be saved"):
        save_model(fake_plugin.ThresholdSets(MODEL.model, float("nan")), path, registry=REGISTRY)
    assert not path.exists()
