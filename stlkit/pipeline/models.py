"""Models as `.stl` files: serialized by printing their fields, and loaded through the registry."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, cast

import numpy as np

from stlkit.errors import PluginError, SpecError, StlkitError
from stlkit.files import write_atomically
from stlkit.language import Spec, format_option_value, load_spec, parse_spec
from stlkit.language.ast import Call, Formula, Name, Number, get_names, walk
from stlkit.language.functions import BUILT_IN_ARITIES
from stlkit.language.quoting import is_plain_name
from stlkit.language.spec import FORMAT_VERSION, Argument, ComponentCall
from stlkit.pipeline.aliases import get_columns_by_alias, rename_formula_signals
from stlkit.pipeline.lineage import format_fingerprint_comments
from stlkit.pipeline.resolver import Resolver
from stlkit.plugin import Formulas, Model, Registry, Rules
from stlkit.plugin.components import get_component_name, get_option_fields, walk_values
from stlkit.results.model_protocols import get_windowing

_MAX_IDENTIFIER_LENGTH = 40


def save_model(model: object, path: str | Path, name: str = "model", registry: Registry | None = None) -> None:
    write_atomically(path, serialize_model(model, name, registry or Registry()))


def load_model(path: str | Path, registry: Registry | None = None) -> Model:
    """Return the last model of the file `path`. Its formulas read the columns that the `signal` statements name."""
    spec = load_spec(path)
    if not spec.models:
        hint = "`stlkit learn` and the `save` step write models. The file may be truncated."
        raise SpecError(f"{path} has no `model` statement.", hint)
    reference = Name(spec.models[-1].name, span=spec.models[-1].span)
    return cast(Model, _resolve_models(spec, registry or Registry()).get_step_value(reference, Model))


def _resolve_models(spec: Spec, registry: Registry) -> Resolver:
    values: dict[str, Any] = {}
    resolver = Resolver(spec, registry, values, get_columns_by_alias(spec))
    for step in spec.models:
        values[step.name] = resolver.resolve_component(step.component, "part")
    return resolver


def serialize_model(
    model: object,
    name: str,
    registry: Registry,
    columns: Mapping[str, str] | None = None,
    fingerprints: Iterable[str] = (),
) -> str:
    """Return the `.stl` text of a model or a set of formulas, after verifying that it loads.

    Aliases are replaced by their `columns`, so that the file needs no `signal` statement.
    """
    if isinstance(model, Rules) and not isinstance(model, Model):
        model = Formulas(model.rules())
    require_registered(type(model), registry)
    model_name, columns = _make_identifier(name, "model"), columns or {}
    bindings = _name_formulas(model, name, columns)
    lines = [f"let {identifier} = {rename_formula_signals(formula, columns)}" for identifier, formula in bindings]
    try:
        call = _to_option_value(model, {formula: identifier for identifier, formula in reversed(bindings)}, registry)
        lines += [f"model {model_name} = {format_option_value(call)}", *format_fingerprint_comments(fingerprints)]
        if isinstance(model, Model) and len(model.classes) == 1:
            lines += _format_requirements(model, [identifier for identifier, _ in bindings])
        text = "\n".join([f"format {FORMAT_VERSION}", *lines, ""])
        _resolve_models(parse_spec(text), registry)
    except StlkitError as error:
        hint = error.hint or "A model's fields may hold numbers, strings, formulas, arrays, lists, mappings and parts."
        raise PluginError(f"{registry.describe_class(type(model))} cannot be saved: {error.message}", hint) from error
    return text


def _format_requirements(model: Model, identifiers: Sequence[str]) -> list[str]:
    """Require each formula of a one-class model: of a whole trace or, if it was trained on windows, of every window."""
    template = "require {0} = {0}"
    if (windowing := get_windowing(model)) and not windowing.max_ratio:
        extent = Number(windowing.length.value - windowing.counts_steps, windowing.length.unit)
        template = f"require {{0}} = always[{extent}, inf] (once[{extent}, {extent}] {{0}})"
    return list(map(template.format, identifiers))


def require_registered(cls: type, registry: Registry) -> None:
    entry = registry.entries.get(get_component_name(cls) or "")
    if entry is None or entry.cls is not cls:
        hint = "Decorate it with `@component`, and return it from the hook `stlkit_parts`."
        raise PluginError(f"`{cls.__name__}` is not a registered component, so it could not be loaded again.", hint)


def _name_formulas(model: object, name: str, columns: Mapping[str, str]) -> list[tuple[str, Formula]]:
    """Give each formula an identifier, based on its name in `rules()`, that shadows no signal or component."""
    parts = list(walk_values(model))
    named: list[tuple[str, Formula]] = []
    for part in parts:
        if isinstance(part, Rules):
            seen = {formula for _, formula in named}
            named += [(rule_name, formula) for rule_name, formula in part.rules().items() if formula not in seen]
    seen = {formula for _, formula in named}
    unnamed = dict.fromkeys(part for part in parts if isinstance(part, Formula) and part not in seen)
    named += [(f"{name}_{number}", formula) for number, formula in enumerate(unnamed, 1)]
    reserved = {_make_identifier(name, "model"), *BUILT_IN_ARITIES, *(get_component_name(type(part)) for part in parts)}
    for _, formula in named:
        reserved.update(columns.get(signal, signal) for signal in get_names(formula))
        reserved.update(node.function for node in walk(formula) if isinstance(node, Call))
    bindings = []
    for preferred_name, formula in named:
        identifier = stem = _make_identifier(str(preferred_name), "is")
        suffixes = count(2)
        while identifier in reserved:
            identifier = f"{stem}_{next(suffixes)}"
        reserved.add(identifier)
        bindings.append((identifier, formula))
    return bindings


def _make_identifier(text: str, prefix: str) -> str:
    word = re.sub(r"\W+", "_", text).strip("_")[:_MAX_IDENTIFIER_LENGTH]
    return word if is_plain_name(word) else f"{prefix}_{word}"


def _to_option_value(value: Any, identifiers: Mapping[Formula, str], registry: Registry) -> Any:
    """Convert `value` to types that have a spec syntax. Options that equal their default of None are omitted."""
    if name := get_component_name(type(value)):
        require_registered(type(value), registry)
        arguments = (
            Argument(option.name, _to_option_value(item, identifiers, registry))
            for option in get_option_fields(type(value))
            if (item := getattr(value, option.name)) is not None or option.default is not None
        )
        return ComponentCall(name, tuple(arguments))
    match value:
        case Formula():
            return Name(identifiers[value])
        case np.ndarray() | np.generic():
            return value.tolist()
        case Path():
            return value.resolve()
        case Mapping():
            return {key: _to_option_value(item, identifiers, registry) for key, item in value.items()}
        case list() | tuple():
            return [_to_option_value(item, identifiers, registry) for item in value]
        case set() | frozenset():
            return sorted(value)
    return value
