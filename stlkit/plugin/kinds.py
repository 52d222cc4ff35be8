"""The kinds of component, and structural type checks for the values that steps exchange."""

from annotationlib import Format, get_annotations
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints, is_protocol

from stlkit.falsification.protocols import Strategy, System
from stlkit.language.ast import Formula, Number
from stlkit.plugin import protocols
from stlkit.plugin.components import component, get_component_name
from stlkit.results.base import Result
from stlkit.results.model_protocols import Model, SetModel


class ComponentKind(NamedTuple):
    """A hook. Each component that it returns must implement one of `protocols`."""

    name: str
    hook: str
    protocols: tuple[type, ...]


KINDS = (
    ComponentKind("source", "stlkit_sources", (protocols.Source,)),
    ComponentKind("learner", "stlkit_learners", (protocols.Learner,)),
    ComponentKind("scorer", "stlkit_scorers", (protocols.Calibrator, protocols.PairScorer)),
    ComponentKind("graph builder", "stlkit_graph_builders", (protocols.GraphBuilder,)),
    ComponentKind("system", "stlkit_systems", (System,)),
    ComponentKind("search strategy", "stlkit_strategies", (Strategy,)),
    ComponentKind("reporter", "stlkit_reporters", (protocols.Reporter,)),
    ComponentKind("function", "stlkit_functions", (protocols.Function,)),
    ComponentKind("part", "stlkit_parts", (object,)),
)

# The first match is used, so subtypes precede their supertypes.
_TYPE_DESCRIPTIONS: dict[type, str] = {
    protocols.Data: "data",
    SetModel: "a calibrated model",
    Model: "a model",
    protocols.Source: "a source",
    protocols.Learner: "a learner",
    protocols.Calibrator: "a calibrator",
    protocols.PairScorer: "a pair scorer",
    protocols.GraphBuilder: "a graph builder",
    System: "a system",
    Strategy: "a search strategy",
    protocols.Reporter: "a reporter",
    Result: "a result",
    protocols.Rules: "a set of formulas",
    Formula: "a formula",
    Number: "a duration",
    bool: "a Boolean",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a mapping",
    type(None): "None",
}


@component
class Formulas:
    """Formulas by name. A list or a mapping of formulas is converted to this where a set of formulas is expected."""

    formulas: Mapping[str, Formula]
    """The formulas, keyed by name."""

    def rules(self) -> Mapping[str, Formula]:
        return self.formulas


@component
class StepPlaceholder:
    """The value of a step that has not run yet, typed by the return `annotation` of the step's method.

    A component with a placeholder among its options is itself a placeholder, which retains those `options`.
    """

    annotation: Any
    options: Mapping[str, Any] | None = None

    def may_have_type(self, expected: type) -> bool:
        return any(
            declared is Any
            or is_subtype(declared, expected)
            or (is_protocol(declared) and not is_protocol(expected) and is_subtype(expected, declared))
            for declared in get_union_members(self.annotation)
        )


def get_union_members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) is Union else (annotation,)


def get_return_annotation(method: Any) -> Any:
    """Return the declared return type of `method`, or `Any`, which defers the check until it has run."""
    try:
        return get_type_hints(method).get("return", Any)
    except NameError:
        return Any


@cache
def get_public_members(cls: type) -> set[str]:
    """Return the names of the public attributes, methods and fields of `cls`."""
    names = {name for base in cls.__mro__ for name in (*vars(base), *get_annotations(base, format=Format.FORWARDREF))}
    return {name for name in names if not name.startswith("_") or name == "__call__"}


def is_subtype(cls: Any, expected: type) -> bool:
    """Like `issubclass`, which rejects protocols with data attributes."""
    if not isinstance(cls, type):
        return False
    if not is_protocol(expected):
        return issubclass(cls, expected)
    return get_public_members(expected) <= get_public_members(cls) and _has_methods(cls, expected)


def _has_methods(owner: object, protocol: type) -> bool:
    """Test that the protocol's methods are callable on `owner`: an option named `score` is not a method."""
    methods = (name for name in get_public_members(protocol) if callable(getattr(protocol, name, None)))
    return all(callable(getattr(owner, name, None)) for name in methods)


def has_type(value: object, *expected: type) -> bool:
    """Like `isinstance` with any of `expected`. For a placeholder, test whether its future value can match."""
    if isinstance(value, StepPlaceholder):
        return any(map(value.may_have_type, expected))
    return any(
        _has_methods(value, cls) and all(hasattr(value, name) for name in get_public_members(cls))
        if is_protocol(cls)
        else isinstance(value, cls)
        for cls in expected
    )


def describe_types(*types: type) -> str:
    """Return alternatives for an error message, such as "a model or a result"."""
    return " or ".join(_TYPE_DESCRIPTIONS.get(cls) or f"`{get_component_name(cls) or cls.__name__}`" for cls in types)


def describe_value(value: object) -> str:
    """Return the type of `value` for an error message, such as "a model (`codewords`)"."""
    cls = get_union_members(value.annotation)[0] if isinstance(value, StepPlaceholder) else type(value)
    description = next((text for base, text in _TYPE_DESCRIPTIONS.items() if is_subtype(cls, base)), None)
    name = get_component_name(cls)
    if description and name:
        return f"{description} (`{name}`)"
    return description or f"`{name or getattr(cls, '__name__', cls)}`"
