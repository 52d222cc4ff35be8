"""Each conformance check detects its fault, and accepts valid components."""

from dataclasses import field

import numpy as np
import pytest

from stlkit.errors import StlkitError
from stlkit.plugin import Formulas, component
from stlkit.results import Report
from stlkit.signals import Traces
from stlkit.testing import check_component, get_checks, parametrize_with_checks
from tests.pipeline import fake_plugin

MODEL = fake_plugin.BinaryModel(fake_plugin.PEAK_FORMULA, ("low", "high"))


@parametrize_with_checks(
    [
        fake_plugin.FakeSource(),
        fake_plugin.FixedLearner(),
        fake_plugin.FixedCalibrator(MODEL),
        fake_plugin.NameLister(MODEL),
        fake_plugin.Double(),
        MODEL,
    ]
)
def test_valid_component_passes(check):
    check()


def make_component(**members):
    return component(type("Faulty", (), members))()


def draw_unseeded():
    return np.random.default_rng().random((2, 9))


def learn_with_wrong_annotation(self, traces, context) -> Formulas:
    return MODEL


def learn_and_modify_input(self, traces, context):
    traces.signals["x"][0] = 99
    return MODEL


def compute_batch_dependent_losses(self, traces):
    return np.column_stack([traces.signals["x"][traces.offsets[:-1]] - traces.signals["x"].mean()] * 2)


FAULTY_COMPONENTS = [
    ("check_docstring", make_component()),
    ("check_option_types", make_component(__annotations__={"depth": int}, depth=field(default="deep"))),
    ("check_pickling", make_component()),
    ("check_loaded_data", make_component(load=lambda self: Traces.from_arrays({"x": draw_unseeded()}))),
    ("check_return_type", make_component(learn=learn_with_wrong_annotation)),
    ("check_return_type", make_component(calibrate=lambda self, traces, context: MODEL)),
    ("check_purity", make_component(learn=learn_and_modify_input)),
    ("check_purity", make_component(build=lambda *_: Report([], {"r": draw_unseeded()}))),
    ("check_trace_independence", make_component(classes=("a", "b"), losses=compute_batch_dependent_losses)),
    ("check_serialization", make_component(classes=("a", "b"), losses=compute_batch_dependent_losses)),
    ("check_report_formats", make_component(build=lambda *_: Report(["just text"]))),
    ("check_score_ranking", make_component(score=lambda self, cause, effect: 1.0)),
    ("check_constant_inputs", make_component(score=lambda self, cause, effect: 1.0 if cause.any() else np.nan)),
    ("check_rendering", make_component(render=lambda self, results: None)),
    ("check_elementwise", make_component(__call__=lambda self, x: np.cumsum(x))),
]


@pytest.mark.parametrize(("name", "faulty"), FAULTY_COMPONENTS)
def test_check_detects_fault(name, faulty):
    with pytest.raises(StlkitError):
        get_checks(faulty)[name]()


def test_check_component_runs_all_checks():
    check_component(fake_plugin.Double())
    with pytest.raises(StlkitError, match="`faulty` has no docstring"):
        check_component(make_component())
