"""Runs a spec: validates every step and opens the data before any step runs."""

import os
from dataclasses import replace
from typing import Any

from stlkit.language import Spec
from stlkit.language.spec import CheckStep, CreateStep, EvaluateStep, SaveStep, SplitStep, Step
from stlkit.pipeline.aliases import get_aliases_by_column, get_columns_by_alias, rename_trace_signals
from stlkit.pipeline.lineage import parse_fingerprint_comments
from stlkit.pipeline.resolver import Resolver, attach_span
from stlkit.pipeline.runner import Runner
from stlkit.pipeline.summaries import summarize_data
from stlkit.pipeline.validation import SpecValidator
from stlkit.plugin import Data, Model, Rules, Savable
from stlkit.plugin.components import get_option_values
from stlkit.plugin.kinds import StepPlaceholder
from stlkit.results import Result
from stlkit.results.formatting import format_count
from stlkit.results.report import MissingVerdicts
from stlkit.signals import Traces
lazy from stlkit.io.windows import group_traces
lazy from stlkit.pipeline.falsification import resolve_input_search


def run_spec(spec: Spec, runner: Runner) -> dict[str, Result]:
    """Return the result of each step, keyed by the step's name or else its statement, such as "check on drive"."""
    validator = SpecValidator(spec, runner.registry)
    validator.validate_steps()
    interpreter = _SpecInterpreter(spec, runner, validator.values)
    validator.validate_signals(interpreter.open_sources())
    for step in spec.steps:
        with attach_span(step.span):
            interpreter.run_step(step)
    if not validator.suite and (count := len(spec.requirements) + len(spec.expectations)):
        note = f"Skipped {format_count(count, 'requirement')}: there is no step `check on DATA`."
        runner.add_result("requirements", MissingVerdicts(note, "inconclusive"))
    return runner.results


class _SpecInterpreter:
    """Replaces the placeholders in `values` by running the steps."""

    def __init__(self, spec: Spec, runner: Runner, values: dict[str, Any]) -> None:
        self.spec, self.runner, self.values = spec, runner, values
        self.columns = get_columns_by_alias(spec)
        self.resolver = Resolver(spec, runner.registry, values, get_aliases_by_column(spec))
        self._sources: dict[int, tuple[str, object]] = {}  # Both are keyed by `id(data)`.
        self._traces_cache: dict[int, Traces] = {}

    def open_sources(self) -> dict[str, list[str]]:
        """Open each source that depends on no learned value. Return the signal names of its data and split parts."""
        signals: dict[str, list[str]] = {}
        for step in self.spec.steps:
            if isinstance(step, SplitStep) and step.data.name in signals:
                signals.update((part.name, signals[step.data.name]) for part, _ in step.shares)
            elif isinstance(step, CreateStep) and step.kind == "data":
                with attach_span(step.span):
                    if not isinstance(source := self.resolver.resolve_component(step.component), StepPlaceholder):
                        names = self._open_source(step.name, source).signal_names
                        aliases = (alias for alias, column in self.columns.items() if column in names)
                        signals[step.name] = [*names, *aliases]
        return signals

    def run_step(self, step: Step) -> None:
        runner, values = self.runner, self.values
        match step:
            case CreateStep(kind="falsify"):
                search = resolve_input_search(step, self.resolver)
                values[step.name] = runner.run_falsify(step.name, self.spec, search)
            case CreateStep():
                self._run_create_step(step)
            case SplitStep(data, shares, seed, group):
                fractions, traces = {part.name: share for part, share in shares}, self._read_traces(values[data.name])
                traces = group_traces(traces, self.columns.get(group, group), values[data.name]) if group else traces
                values |= runner.run_split(f"split {data.name}", traces, fractions, seed)
            case EvaluateStep(subject, data):
                model, traces = self.resolver.get_step_value(subject, Model), self._read_aliased(values[data.name])
                runner.run_evaluate(f"evaluate {subject.name} on {data.name}", model, traces)
            case SaveStep(subject, path):
                value = self.resolver.get_step_value(subject, Model, Rules, Savable, Result)
                runner.run_save(subject.name, value, step.base_directory / os.path.expanduser(path), self.columns)
            case CheckStep(data):
                runner.run_check(f"check on {data.name}", self.spec, data.name, values[data.name])

    def _run_create_step(self, step: CreateStep) -> None:
        name, results, lineage = step.name, self.runner.results, self.runner.lineage
        if step.kind == "data" and name in results:
            results[name] = results.pop(name)  # Opened in advance; this restores the order of the report.
            return
        component = self.resolver.resolve_component(step.component)
        if step.kind == "data":
            self._open_source(name, component)
        elif step.data is None:
            self.values[name] = component
            saved = parse_fingerprint_comments(step.span.text if step.span else "")
            lineage.record_fingerprints(component, lineage.get_fingerprints(component).union(saved))
        else:
            # Data among the options gets the same aliases as the data after `on`.
            options = get_option_values(component).items()
            if datasets := {option: self._read_aliased(value) for option, value in options if isinstance(value, Data)}:
                component = replace(component, **datasets)
            run = getattr(self.runner, f"run_{step.kind}")
            self.values[name] = run(name, component, self._read_aliased(self.values[step.data.name]))

    def _open_source(self, name: str, source: Any) -> Data:
        data = self.values[name] = self.runner.run_data(name, source)
        self._sources[id(data)] = name, source
        return data

    def _read_traces(self, data: Data) -> Traces:
        """Read `data` once. Traces without provenance get that of their source component."""
        if id(data) not in self._traces_cache:
            with self.runner.enter_step("reading traces", data):
                traces = data.traces()
                self.runner.registry.validate_return(data, traces, Traces)
            if id(data) in self._sources:
                name, source = self._sources[id(data)]
                if not all("#" in provenance for provenance in traces.provenance):
                    traces = replace(traces, source=repr(source))
                self.runner.results[name] = summarize_data(traces, source)  # Adds the trace and class counts.
            self._traces_cache[id(data)] = traces
        return self._traces_cache[id(data)]

    def _read_aliased(self, data: Data) -> Traces:
        return rename_trace_signals(self._read_traces(data), self.columns)
