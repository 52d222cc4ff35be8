"""Validates the steps of a spec before any of them runs."""

import os
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, is_protocol

from stlkit.errors import SpecError, suggest_name
from stlkit.files import require_writable
from stlkit.language import Spec
from stlkit.language.ast import Flag, Formula, Name, walk
from stlkit.language.functions import validate_function_names
from stlkit.language.spec import CheckStep, CreateStep, EvaluateStep, SaveStep, SplitStep, Step
from stlkit.pipeline.aliases import get_aliases_by_column
from stlkit.pipeline.models import require_registered
from stlkit.pipeline.resolver import Resolver, attach_span
from stlkit.pipeline.runner import make_unsavable_error
from stlkit.plugin import Calibrator, Data, GraphBuilder, Learner, Model, PairScorer, Registry, Rules, Savable, Source
from stlkit.plugin.components import walk_values
from stlkit.plugin.contracts import validate_pair_scorer
from stlkit.plugin.kinds import (
    StepPlaceholder,
    describe_types,
    describe_value,
    get_return_annotation,
    get_union_members,
    has_type,
    is_subtype,
)
from stlkit.results import Result
lazy from stlkit.checking import Suite
lazy from stlkit.pipeline.falsification import build_input_space, resolve_input_search
lazy from stlkit.results.falsification import FalsificationResult

# Step keyword -> (component kind, protocol, method).
_STEP_COMPONENTS: dict[str, tuple[str, type, str]] = {
    "data": ("source", Source, "load"),
    "learn": ("learner", Learner, "learn"),
    "score": ("scorer", Calibrator, "calibrate"),
    "graph": ("graph builder", GraphBuilder, "build"),
}


class SpecValidator:
    """Type-checks the steps, storing a placeholder for the value of each in `values`."""

    def __init__(self, spec: Spec, registry: Registry) -> None:
        self.spec, self.registry = spec, registry
        self.values: dict[str, Any] = {}
        self.suite: Suite | None = None
        self._resolver = Resolver(spec, registry, self.values, get_aliases_by_column(spec))
        self._signal_reads: list[tuple[str, Name | Flag]] = []  # The data name and node of each signal reference.
        self._input_paths = {os.path.realpath(path) for path in (spec.file, *spec.files)}
        self._output_paths: dict[str, SaveStep] = {}

    def validate_steps(self) -> None:
        if all(step in self.spec.models for step in self.spec.steps):
            hint = f"To check logs against its requirements: `stlkit check {self.spec.file} LOG`."
            raise SpecError(f"{self.spec.file} has no steps to run.", hint if self.spec.requirements else None)
        for step in self.spec.steps:
            with attach_span(step.span):
                self._validate_step(step)
        for path, step in self._output_paths.items():
            if path in self._input_paths:
                raise SpecError(f"Saving to {step.path} would overwrite a file that this spec reads.", None, step.span)

    def validate_signals(self, signals_by_data: Mapping[str, Sequence[str]]) -> None:
        """Reject references to signals that their data lacks. Data not in `signals_by_data` is not yet open."""
        for name, node in self._signal_reads:
            if (signals := signals_by_data.get(name)) and node.name not in signals:
                raise SpecError(f"`{name}` has no signal `{node.name}`.", suggest_name(node.name, signals), node.span)
        for name in (step.data.name for step in self.spec.steps if isinstance(step, CheckStep)):
            signals, data = signals_by_data.get(name), self.values.get(name)
            if self.suite and signals and self.suite.find_missing_signals(signals) and isinstance(data, Data):
                # A reader also resolves short names, such as `z` for `vehicle_local_position.z`.
                first_logs = islice(data.logs(self.suite.requested_columns), 1)
                signals = [*signals, *(signal for log in first_logs for signal in log.signals)]
            if self.suite and signals is not None and (missing := self.suite.find_missing_signals(signals)):
                raise self.suite.make_unknown_signal_error(missing[0], signals, f"`{name}`")

    def _validate_step(self, step: Step) -> None:
        match step:
            case CreateStep(kind="model"):
                self.values[step.name] = self._resolver.resolve_component(step.component, "part")
            case CreateStep(kind="falsify"):
                build_input_space(resolve_input_search(step, self._resolver))
                self.suite = self.suite or Suite(self.spec, self.registry.functions)
                self.values[step.name] = StepPlaceholder(FalsificationResult)
            case CreateStep():
                self.values[step.name] = StepPlaceholder(self._validate_create_step(step))
            case SplitStep(data, shares):
                self._resolver.get_step_value(data, Data)
                self.values.update((part.name, StepPlaceholder(Data)) for part, _ in shares)
            case EvaluateStep(subject, data):
                self._validate_formulas(self._resolver.get_step_value(subject, Model), data)
            case SaveStep():
                self._validate_save_step(step)
            case CheckStep(data):
                self._resolver.get_step_value(data, Data)
                self.suite = self.suite or Suite(self.spec, self.registry.functions)

    def _validate_create_step(self, step: CreateStep) -> Any:
        """Return the declared type of the step's value."""
        kind, protocol, method = _STEP_COMPONENTS[step.kind]
        with attach_span(step.component.span):
            cls = self.registry.get_entry(step.component.name, kind).cls
            if not is_subtype(cls, protocol):
                keywords = [keyword for keyword, (_, other, _) in _STEP_COMPONENTS.items() if is_subtype(cls, other)]
                hint = f"Start the step with `{keywords[0]}`." if keywords else "It is an option of another component."
                actual = describe_value(StepPlaceholder(cls))
                raise SpecError(f"A `{step.kind}` step needs {describe_types(protocol)}, not {actual}.", hint)
        component = self._resolver.resolve_component(step.component)
        for part in walk_values(component):
            if isinstance(part, Path):
                self._input_paths.add(os.path.realpath(part))
            elif isinstance(part, PairScorer) and callable(part.score):
                with self.registry.attribute_errors(type(part)):
                    validate_pair_scorer(part, self.registry.describe_class(type(part)))
        if step.kind == "data":
            return Data
        if step.data is None:
            raise SpecError(f"A `{step.kind}` step needs data.", "End it with `on NAME`, where NAME is a data set.")
        self._validate_formulas(component, step.data)
        return get_return_annotation(getattr(cls, method))

    def _validate_formulas(self, component: object, data: Name) -> None:
        """Check the function calls in the formulas of `component`, and record the signals that they read."""
        self._resolver.get_step_value(data, Data)
        for formula in (part for part in walk_values(component) if isinstance(part, Formula)):
            validate_function_names(formula, self.registry.functions)
            self._signal_reads += [(data.name, node) for node in walk(formula) if isinstance(node, Name | Flag)]

    def _validate_save_step(self, step: SaveStep) -> None:
        path = step.base_directory / os.path.expanduser(step.path)
        if self.registry.find_reporter(path):
            self._resolver.get_step_value(step.subject, Model, Rules, Result)
        else:
            value = self._resolver.get_step_value(step.subject, Model, Rules, Savable, Result)
            declared = get_union_members(value.annotation) if isinstance(value, StepPlaceholder) else ()
            for cls in declared:
                if is_subtype(cls, Model) and not (is_protocol(cls) or is_subtype(cls, Savable)):
                    require_registered(cls, self.registry)
            if Result not in declared and not has_type(value, Model, Rules, Savable):
                raise make_unsavable_error(step.subject.name)
        require_writable(path)
        if self._output_paths.setdefault(os.path.realpath(path), step) is not step:
            raise SpecError(f"An earlier step also saves to {step.path}.")
