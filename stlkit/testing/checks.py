"""The conformance checks. Each raises a `StlkitError` if the component violates its contract."""

import copy
import inspect
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stlkit.errors import PluginError, StlkitError
from stlkit.language import parse
from stlkit.pipeline.models import load_model, save_model
from stlkit.plugin import Model, PlainContext, Registry, Rules, SetModel, protocols
from stlkit.plugin.catalogue import get_docstring
from stlkit.plugin.components import get_component_name, get_option_values
from stlkit.plugin.contracts import require_contract, validate_blocks, validate_model, validate_pair_scorer
from stlkit.plugin.kinds import get_return_annotation, get_union_members, has_type
from stlkit.plugin.options import OptionScope, build_component
from stlkit.report.html import render_html_page
from stlkit.report.json import render_json
from stlkit.report.terminal import render_text
from stlkit.results import Graph, Note, Report, Result, Table
from stlkit.signals import Traces

_RETURN_TYPES: dict[str, tuple[type, ...]] = {"learn": (Model, Rules), "calibrate": (SetModel,), "build": (Result,)}


class ConformanceCase:
    """A component and its input `traces`. The checks share its cached `output`."""

    def __init__(self, component: Any, traces: Traces) -> None:
        self.component, self.traces, self.context = component, traces, PlainContext()
        self.owner = f"`{get_component_name(type(component)) or type(component).__name__}`"
        self.method = next((method for method in _RETURN_TYPES if hasattr(component, method)), "")

    def run_component(self, traces: Traces, context: PlainContext) -> Any:
        """Return the output of a learner, a calibrator or a graph builder. A model is its own output."""
        return getattr(self.component, self.method)(traces, context) if self.method else self.component

    @cached_property
    def output(self) -> Any:
        return self.run_component(copy.deepcopy(self.traces), self.context)

    def require(self, condition: object, violation: str) -> None:
        require_contract(condition, self.owner, violation)

    def matches_output(self, other: Any) -> bool:
        if isinstance(other, Model):
            methods = ["losses", "sets"] if isinstance(other, SetModel) else ["losses"]
            pairs = [[getattr(model, method)(self.traces) for model in (self.output, other)] for method in methods]
            return list(self.output.classes) == list(other.classes) and all(np.array_equal(*pair) for pair in pairs)
        if isinstance(other, Result):
            return render_json({"": self.output}) == render_json({"": other})
        return dict(self.output.rules()) == dict(other.rules())


def _are_traces_equal(first: Traces, second: Traces) -> bool:
    pairs = zip(first.signals.values(), second.signals.values(), strict=True)
    return first.labels == second.labels and all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def check_docstring(case: ConformanceCase) -> None:
    case.require(get_component_name(type(case.component)), "lacks the `@component` decorator")
    case.require(get_docstring(type(case.component)), "has no docstring to show as its help")


def check_option_types(case: ConformanceCase) -> None:
    build_component(type(case.component), get_option_values(case.component), OptionScope())


def check_pickling(case: ConformanceCase) -> None:
    try:
        pickle.loads(pickle.dumps(case.component))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise PluginError(f"{case.owner} cannot be pickled: {error}") from error


def check_loaded_data(case: ConformanceCase) -> None:
    data = case.component.load()
    case.require(has_type(data, protocols.Data), "must return `Data` from `load`, such as `Traces` or a `Log`")
    traces = data.traces()
    case.require(len(traces), "returned no traces")
    case.require(set(traces.signals) <= set(data.signal_names), "returned signals that are not in `signal_names`")
    case.require(len(set(traces.provenance)) == len(traces), "returned two traces with the same id")
    case.require(_are_traces_equal(traces, case.component.load().traces()), "loads different data each time: seed it")


def check_return_type(case: ConformanceCase) -> None:
    expected, actual = _RETURN_TYPES[case.method], type(case.output).__name__
    expected_names = " or ".join(f"`{cls.__name__}`" for cls in expected)
    case.require(has_type(case.output, *expected), f"must return {expected_names}, not `{actual}`")
    declared = get_union_members(get_return_annotation(getattr(case.component, case.method)))
    case.require(Any in declared or has_type(case.output, *declared), f"returns `{actual}`, contrary to its annotation")


def check_purity(case: ConformanceCase) -> None:
    second_output = case.run_component(traces := copy.deepcopy(case.traces), PlainContext())
    case.require(_are_traces_equal(traces, case.traces), "modified its input traces")
    case.require(case.matches_output(second_output), "returns a different result each time: seed it")


def check_trace_independence(case: ConformanceCase) -> None:
    """Coverage requires that the losses of a trace depend neither on its label nor on the other traces."""
    model, traces, indices = case.output, case.traces, [len(case.traces) - 1, 0]
    validate_model(model, traces, case.owner)
    if isinstance(model, Model):
        is_equal = np.allclose(model.losses(replace(traces.take(indices), labels=None)), model.losses(traces)[indices])
        case.require(is_equal, "returned a model whose losses for a trace depend on its label or on other traces")


def check_serialization(case: ConformanceCase) -> None:
    cls, registry = type(case.component), Registry()
    if get_component_name(cls) not in registry.entries:  # Its plugin is not installed.
        registry = Registry([sys.modules[cls.__module__]])
    with tempfile.TemporaryDirectory() as directory:
        save_model(case.output, path := Path(directory, "model.stl"), registry=registry)
        if isinstance(case.output, Model):
            case.require(case.matches_output(load_model(path, registry)), "returned a model that changes when saved")


def check_report_formats(case: ConformanceCase) -> None:
    report = Report(case.context.blocks, value=case.output)
    validate_blocks(report.get_blocks(), case.owner)
    for render in (render_text, render_json, render_html_page):
        render({"step": report})


def check_score_ranking(case: ConformanceCase) -> None:
    validate_pair_scorer(scorer := case.component, case.owner)
    cause, noise = np.random.default_rng(0).random((2, 20, 200)) < 0.4
    effect, original_cause = np.roll(cause, 1, axis=1), cause.copy()
    score = scorer.score(cause, effect)
    case.require(np.array_equal(cause, original_cause), "modified its input arrays")
    case.require(score == scorer.score(cause, effect), "returns a different score each time")
    case.require(score > scorer.score(noise, effect), "scores noise as high as a cause that the effect copies")


def check_constant_inputs(case: ConformanceCase) -> None:
    varying = np.random.default_rng(0).random((3, 40)) < 0.5
    never, always = np.zeros_like(varying), np.ones_like(varying)
    for pair in (never, varying), (always, varying), (varying, never), (always, always):
        case.require(np.isfinite(case.component.score(*pair)), "returns a non-finite score for a constant formula")


def check_rendering(case: ConformanceCase) -> None:
    """A reporter returns a string for any result, or rejects it with a `StlkitError`."""
    table = Table("Table", ("a", "b"), [(parse("x > 0"), Note("<b>", "bad")), (None, float("inf"))])
    report = Report([Note("A note."), table, Graph("Graph", ("x", "y"), [("x", "y", "")])])
    for results in ({"": report}, {"first": report, "second": Report([])}):
        text: object = ""
        with suppress(StlkitError):
            text = case.component.render(results)
        case.require(isinstance(text, str), "must return a string from `render`")


def check_elementwise(case: ConformanceCase) -> None:
    """Streams and partial logs get the same values as whole logs only if a function is elementwise."""
    function = case.component
    arity = sum(parameter.default is parameter.empty for parameter in inspect.signature(function).parameters.values())
    arguments = np.random.default_rng(0).uniform(0.1, 0.9, (arity, 12))
    batch = np.asarray(function(*arguments.copy()))
    case.require(batch.shape == (12,), "must return one value per sample")
    incremental = np.concatenate([function(*arguments[:, index : index + 1]) for index in range(12)])
    case.require(np.allclose(incremental, batch, equal_nan=True), "is not an elementwise function")


_OUTPUT_CHECKS = (check_return_type, check_purity, check_report_formats)
_MODEL_CHECKS = (check_trace_independence, check_serialization)
CHECKS_BY_TYPE: dict[type, tuple[Callable[[ConformanceCase], None], ...]] = {
    object: (check_docstring, check_option_types, check_pickling),
    protocols.Source: (check_loaded_data,),
    protocols.Learner: _OUTPUT_CHECKS + _MODEL_CHECKS,
    protocols.Calibrator: _OUTPUT_CHECKS + _MODEL_CHECKS,
    protocols.GraphBuilder: _OUTPUT_CHECKS,
    Model: _MODEL_CHECKS,
    protocols.PairScorer: (check_score_ranking, check_constant_inputs),
    protocols.Reporter: (check_rendering,),
    protocols.Function: (check_elementwise,),
}
