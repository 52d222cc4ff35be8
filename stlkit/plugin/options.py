"""Validates the options of a component against its typed fields, and converts them."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from operator import or_
from pathlib import Path
from textwrap import shorten
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import AfterValidator, BeforeValidator, PlainValidator, TypeAdapter, ValidationError, ValidationInfo

from stlkit.errors import SpecError, suggest_name
from stlkit.language import format_option_value, parse
from stlkit.language.ast import Formula, Number
from stlkit.plugin.components import get_component_name, get_option_fields, is_required, walk_values
from stlkit.plugin.kinds import Formulas, StepPlaceholder, describe_types, describe_value, has_type
from stlkit.plugin.protocols import Rules
from stlkit.results.formatting import format_count

# Pydantic's terms, and their equivalents in the spec language.
_SPEC_TERMS = {
    "a valid integer": "an integer",
    "a valid tuple": "a list",
    "a valid dictionary": "a mapping",
    "an instance of Sequence": "a list",
    "a valid ": "a ",
    "'": '"',
}
_PYDANTIC_TYPES = (bool, str, list, tuple, dict, set, frozenset, type(None), object, Any, Ellipsis)


class OptionError(SpecError):
    """An invalid option. `option` is its name, by which the resolver locates it in the spec."""

    option: str | None = None


@dataclass(frozen=True)
class OptionScope:
    """What options are resolved against: the base of relative paths, and the `let` name of each formula."""

    base_directory: Path = Path()
    formula_names: Mapping[Formula, str] = field(default_factory=dict)


def bind_options(cls: type, arguments: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return positional `arguments` and keyword `options`, keyed by the field names of `cls`."""
    name, known = get_component_name(cls), [option.name for option in get_option_fields(cls)]
    if len(arguments) > len(known):
        raise _make_error(None, f"`{name}` takes {format_count(len(known), 'option')}, not {len(arguments)}.")
    bound = dict(zip(known, arguments, strict=False))
    for option in options:
        if option not in known:
            raise _make_error(option, f"`{name}` has no option `{option}`.", suggest_name(option, known))
        if option in bound:
            raise _make_error(option, f"Option `{option}` of `{name}` is given twice.")
    bound |= options
    for required in filter(is_required, get_option_fields(cls)):
        if required.name not in bound:
            raise _make_error(None, f"`{name}` requires the option `{required.name}`.", f"See `stlkit plugins {name}`.")
    return bound


def build_component(cls: type, options: Mapping[str, Any], scope: OptionScope) -> Any:
    """Return an instance of `cls`, or a placeholder if `options` contain one."""
    values = {option: _convert_option(cls, option, value, scope) for option, value in options.items()}
    is_deferred = any(isinstance(value, StepPlaceholder) for value in walk_values(options))
    return StepPlaceholder(cls, values) if is_deferred else cls(**values)


def _make_error(option: str | None, message: str, hint: str | None = None) -> OptionError:
    error = OptionError(message, hint)
    error.option = option
    return error


def _convert_option(cls: type, option: str, value: Any, scope: OptionScope) -> Any:
    try:
        return _get_adapter(cls, option).validate_python(value, context=scope)
    except FileNotFoundError as error:
        path = Path(error.filename)
        siblings = sorted(os.listdir(path.parent)) if os.path.isdir(path.parent) else []
        raise _make_error(option, f"There is no file {path}.", suggest_name(path.name, siblings)) from None
    except ValidationError as error:
        name = get_component_name(cls)
        message = f"Option `{option}` of `{name}` {_describe_validation_error(error)}."
        raise _make_error(option, message, f"See `stlkit plugins {name}`.") from None


def _describe_validation_error(error: ValidationError) -> str:
    """Join Pydantic's messages about the most deeply nested invalid value into one clause."""
    details = error.errors()
    value = max(details, key=lambda detail: len(detail["loc"]))["input"]
    messages = (detail["msg"] for detail in details if detail["input"] is value)
    expectations = dict.fromkeys(re.sub("^Value error, |^Input |, (unable|got) .*", "", text) for text in messages)
    clause = " or ".join(expectations).replace(" or should be ", " or ")
    for pydantic_term, spec_term in _SPEC_TERMS.items():
        clause = clause.replace(pydantic_term, spec_term)
    is_literal = isinstance(value, int | float | str | Number) and value == value  # NaN has no literal.
    actual = shorten(format_option_value(value), 60) if is_literal else describe_value(value)
    return f"{clause}, not {actual}" if clause.startswith("should") else f"is invalid: {clause}"


@cache
def _get_adapter(cls: type, option: str) -> TypeAdapter[Any]:
    return TypeAdapter(_add_validators(get_option_types(cls)[option]))


@cache
def get_option_types(cls: type) -> dict[str, Any]:
    return get_type_hints(cls, include_extras=True)


def expand_alias(annotation: Any) -> Any:
    """Return the value of a `type` alias, such as `NDArray[np.float64]`, and any other annotation unchanged."""
    if not isinstance(alias := get_origin(annotation) or annotation, TypeAliasType):
        return annotation
    return expand_alias(alias.__value__[get_args(annotation)] if get_args(annotation) else alias.__value__)


def _add_validators(annotation: Any) -> Any:
    """Return `annotation` with a validator in place of each type that Pydantic does not support."""
    annotation = expand_alias(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    # Numeric constraints stay adjacent to their type, where Pydantic words its messages best.
    if (arguments[0] if origin is Annotated else annotation) in (int, float):
        return Annotated[annotation, BeforeValidator(_reject_boolean)]
    if origin is Literal or origin is Callable or annotation in _PYDANTIC_TYPES:
        return annotation
    if origin is Annotated:
        return Annotated[_add_validators(arguments[0]), *arguments[1:]]
    if origin is Union:
        return reduce(or_, map(_add_validators, arguments))
    if annotation is Path:
        return Annotated[Path, AfterValidator(_resolve_path)]
    if np.ndarray in (annotation, origin):
        dtype = next(iter(get_args(arguments[1])), None) if arguments else None
        return Annotated[Any, PlainValidator(partial(_convert_array, dtype if dtype in np.ScalarType else None))]
    if origin is not None:
        return origin[tuple(map(_add_validators, arguments))] if arguments else annotation
    return Annotated[Any, PlainValidator(partial(_convert_instance, annotation))]


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _resolve_path(path: Path, info: ValidationInfo[OptionScope]) -> Path:
    """Resolve `path` against the base directory. It must exist, unless it is a glob pattern."""
    resolved = info.context.base_directory / os.path.expanduser(path)
    if not (os.path.exists(resolved) or set(str(path)) & set("*?[")):
        raise FileNotFoundError(0, "", resolved)
    return resolved


def _convert_array(dtype: Any, value: Any) -> Any:
    with suppress(TypeError, ValueError, OverflowError):
        if (array := np.asarray(value, dtype)).dtype != object:
            return array
    raise ValueError("should be a list, or nested lists of equal length")


def _convert_instance(expected: type, value: Any, info: ValidationInfo[OptionScope]) -> Any:
    if has_type(value, expected):
        return value
    if expected is Number and isinstance(value, int | float):
        return Number(value)
    if expected is Formula and isinstance(value, str):
        return parse(value)
    if expected is Rules and isinstance(value, Mapping):
        return Formulas({str(name): _convert_instance(Formula, item, info) for name, item in value.items()})
    if expected is Rules and isinstance(value, Formula | list | tuple):
        formulas = [value] if isinstance(value, Formula) else [_convert_instance(Formula, item, info) for item in value]
        return Formulas({info.context.formula_names.get(formula, str(formula)): formula for formula in formulas})
    raise ValueError(f"should be {describe_types(expected)}")
