"""Components: frozen dataclasses whose typed fields are their options."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, dataclass_transform, overload

_WORD_BOUNDARY = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"


@overload
def component[T](target: type[T], /) -> type[T]: ...
@overload
def component[T](target: str, /) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def component[T](target: type[T] | str, /) -> type[T] | Callable[[type[T]], type[T]]:
    """Turn a class into a frozen dataclass that specs can refer to by name.

    Args:
        target: The class, which gets its own name in snake case; or another name, as in `@component("name")`.

    Returns:
        The dataclass, or a class decorator if `target` is a name.
    """
    if isinstance(target, str):
        return lambda cls: _make_component(cls, target)
    return _make_component(target, re.sub(_WORD_BOUNDARY, "_", target.__name__).lower())


def _make_component[T](cls: type[T], name: str) -> type[T]:
    cls.__component__ = name  # type: ignore[attr-defined]
    return dataclass(frozen=True)(cls)


def get_component_name(cls: object) -> str | None:
    """Return the name that specs use for `cls`, or None if it is not a component class."""
    return vars(cls).get("__component__") if isinstance(cls, type) else None


def get_option_fields(cls: type) -> list[Field[Any]]:
    """Return the options of a component class, in positional order."""
    return sorted((option for option in fields(cls) if option.init), key=lambda option: option.kw_only is True)


def get_option_values(instance: object) -> dict[str, Any]:
    return {option.name: getattr(instance, option.name) for option in get_option_fields(type(instance))}


def is_required(option: Field[Any]) -> bool:
    return option.default is MISSING and option.default_factory is MISSING


def walk_values(value: object) -> Iterator[object]:
    """Yield `value` and, recursively, the non-scalar contents of components, lists and mappings."""
    yield value
    if get_component_name(type(value)):
        value = get_option_values(value)
    if isinstance(value, Mapping | list | tuple):
        for child in value.values() if isinstance(value, Mapping) else value:
            if not isinstance(child, int | float | str):
                yield from walk_values(child)
