"""Resolves the system and the options of a falsification, and runs it."""

import math
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stlkit.checking import Suite
from stlkit.errors import SpecError
from stlkit.falsification.fmu import FmuSystem
from stlkit.falsification.objective import Assumption
from stlkit.falsification.search import Falsifier
from stlkit.falsification.simulation import SimulationFailure, Simulator
from stlkit.falsification.space import Channel, InputSpace
from stlkit.language import Spec
from stlkit.language.ast import Number
from stlkit.language.constants import convert_duration
from stlkit.language.spec import CreateStep
from stlkit.pipeline.aliases import get_columns_by_alias, rename_formula_signals
from stlkit.pipeline.context import ParallelContext
from stlkit.pipeline.input_search import InputSearch
from stlkit.pipeline.resolver import Resolver, attach_span
from stlkit.pipeline.workers import PersistentWorkers
from stlkit.plugin import Registry, System
from stlkit.plugin.kinds import has_type
from stlkit.plugin.options import OptionScope, bind_options, build_component
from stlkit.results.falsification import FalsificationResult

_DEFAULT_SEGMENTS, _DEFAULT_STEP_COUNT = 10, 1000


@dataclass(frozen=True)
class _FunctionSystem:
    simulate: Callable[..., Any]


def list_falsify_steps(spec: Spec) -> list[CreateStep]:
    return [step for step in spec.steps if isinstance(step, CreateStep) and step.kind == "falsify"]


def resolve_input_search(step: CreateStep, resolver: Resolver) -> InputSearch:
    """Return the options of a `falsify` step, whose right side is `input_search(...)` or just a system."""
    component = resolver.resolve_component(step.component)
    if isinstance(component, InputSearch | System):
        return component if isinstance(component, InputSearch) else InputSearch(component)
    message = f"A `falsify` step needs `input_search(...)` or a system, not `{step.component.name}`."
    raise SpecError(message, "See `stlkit plugins input_search`.", step.component.span)


def build_input_search(spec: Spec, registry: Registry, options: Mapping[str, Any]) -> InputSearch:
    """Return the options of the spec's `falsify` step, if any, overridden by those of `options` that are not None.

    Its `system` may also be a function, a name or the path of an FMU, and its `strategy` a name.
    """
    given = {name: value for name, value in options.items() if value is not None}
    steps, search = list_falsify_steps(spec), InputSearch()
    if len(steps) > 1:
        raise SpecError(f"{spec.file} has several `falsify` steps.", "Run them with `stlkit run`.", steps[1].span)
    if steps:
        with attach_span(steps[0].span):
            search = resolve_input_search(steps[0], Resolver(spec, registry, {}, {}))
    given |= {name: value.item() for name, value in given.items() if isinstance(value, np.generic)}
    system = given.get("system")
    if isinstance(system, os.PathLike) or (isinstance(system, str) and system.lower().endswith(".fmu")):
        given["system"] = FmuSystem(system, Suite(spec, registry.functions).columns.values())
    elif callable(system) and not has_type(system, System):
        given["system"] = _FunctionSystem(system)
    for option, kind in ("system", "system"), ("strategy", "search strategy"):
        if isinstance(name := given.get(option), str):
            registry.get_entry(name, kind)
            given[option] = registry.create_component(name)
    overrides = build_component(InputSearch, bind_options(InputSearch, (), given), OptionScope())
    return replace(search, **{name: getattr(overrides, name) for name in given})


def _to_seconds(value: Number | float, name: str) -> float:
    number = value if isinstance(value, Number) else Number(value)
    if number.unit == "steps" or not 0 < number.value < math.inf:
        raise SpecError(f"`{name}` must be a positive, finite time, not {number.value:g} {number.unit or 's'}.")
    return convert_duration(number, "s")


def build_input_space(search: InputSearch) -> InputSpace:
    """Raises `SpecError` if an option is missing or invalid."""
    if search.system is None:
        hint = "Name a system component in the step, or pass a function or an FMU with `stlkit falsify --system`."
        raise SpecError("There is no system to simulate.", hint)
    defaults = getattr(search.system, "defaults", {})
    options = {**defaults, **{name: value for name, value in vars(search).items() if value is not None}}
    parameters = {**defaults.get("parameters", {}), **(search.parameters or {})}
    inputs = {name: domain for name, domain in defaults.get("inputs", {}).items() if name not in parameters}
    inputs |= search.inputs or {}
    if "duration" not in options:
        raise SpecError("A falsification needs the `duration` of a simulation.")
    duration, segments = _to_seconds(options["duration"], "duration"), options.get("segments", _DEFAULT_SEGMENTS)
    channels = [Channel.from_domain(name, domain, segments, search.interpolation) for name, domain in inputs.items()]
    channels += [Channel.from_domain(name, domain, 0) for name, domain in parameters.items()]
    if isinstance(search.system, FmuSystem):
        search.system.select_variables(inputs, parameters)
    time_step = options.get("time_step", duration / max([_DEFAULT_STEP_COUNT, *(item.segments for item in channels)]))
    return InputSpace(channels, duration, _to_seconds(time_step, "time_step"))


def run_input_search(
    spec: Spec, search: InputSearch, registry: Registry, context: ParallelContext
) -> FalsificationResult:
    if spec.expectations and not spec.requirements:
        raise SpecError("`expect` rules are statistical, so one simulation cannot falsify them.", "Add a `require`.")
    suite = Suite(replace(spec, expectations=()), registry.functions, search.allow_pending)
    space, strategy = build_input_space(search), search.strategy or registry.create_component("guided")
    formula = search.assume and rename_formula_signals(search.assume, get_columns_by_alias(spec))
    assumption = Assumption(formula, space, registry.functions)
    assert search.system is not None
    simulator = Simulator(search.system.simulate, space, set(suite.columns.values()))
    timeout = None if search.timeout is None else _to_seconds(search.timeout, "timeout")
    is_native = isinstance(search.system, FmuSystem)
    with (
        closing(PersistentWorkers(simulator, SimulationFailure, context.cluster, timeout, is_native)) as workers,
        registry.attribute_errors(type(strategy)),
    ):
        return Falsifier(suite, space, assumption, workers).run_search(
            strategy, search.seed, search.budget, search.batch_size, search.simplification_budget, context.track
        )
