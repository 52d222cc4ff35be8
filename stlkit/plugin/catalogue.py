"""Help for components, generated from their fields and docstrings."""

import ast
import inspect
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, asdict, dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

import numpy as np

from stlkit.errors import SpecError
from stlkit.language import format_option_value
from stlkit.plugin.components import get_component_name, get_option_fields, is_required
from stlkit.plugin.kinds import KINDS, describe_types
from stlkit.plugin.loading import BUILT_IN_ORIGIN, RegistryEntry
from stlkit.plugin.options import expand_alias, get_option_types
from stlkit.plugin.registry import Registry
from stlkit.results import Code, Heading, Note, Result, Table
from stlkit.results.blocks import Block
from stlkit.results.formatting import format_count

_CONSTRAINT_PHRASES = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


@dataclass(frozen=True)
class OptionHelp:
    name: str
    type: str
    required: bool
    default: str | None  # In spec syntax.
    help: str


@dataclass(frozen=True)
class ComponentHelp(Result):
    name: str
    kind: str
    origin: str
    help: str
    options: Sequence[OptionHelp]

    @classmethod
    def from_entry(cls, entry: RegistryEntry) -> Self:
        docstrings, types = _get_field_docstrings(entry.cls), get_option_types(entry.cls)
        options = [
            OptionHelp(
                option.name,
                _describe_annotation(types[option.name]),
                is_required(option),
                _format_default(option),
                option.metadata.get("help") or docstrings.get(option.name, ""),
            )
            for option in get_option_fields(entry.cls)
        ]
        return cls(entry.name, entry.kind, entry.origin, get_docstring(entry.cls), options)

    @property
    def paragraphs(self) -> list[str]:
        return [" ".join(paragraph.split()) for paragraph in self.help.split("\n\n") if paragraph]

    @property
    def signature(self) -> str:
        options = (option.name + ("" if option.required else f"={option.default or '...'}") for option in self.options)
        return f"{self.name}({', '.join(options)})"

    def to_table(self) -> Table:
        rows = [(row.name, row.type, "required" if row.required else row.default, row.help) for row in self.options]
        return Table("", ("option", "type", "default", "description"), rows)

    def get_blocks(self) -> Sequence[Block]:
        heading = Heading(f"{self.name}: {self.kind}, from {self.origin}")
        return [heading, *map(Note, self.paragraphs), *([self.to_table()] if self.options else [])]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Catalogue(Result):
    components: Sequence[ComponentHelp]
    problems: Sequence[str]

    @classmethod
    def from_registry(cls, registry: Registry) -> Self:
        kind_names = [kind.name for kind in KINDS]
        entries = sorted(registry.entries.values(), key=lambda entry: (kind_names.index(entry.kind), entry.name))
        return cls([ComponentHelp.from_entry(entry) for entry in entries], registry.problems)

    def to_table(self) -> Table:
        rows = [(row.name, row.kind, row.origin, row.signature) for row in self.components]
        return Table("", ("component", "kind", "origin", "options"), rows)

    def get_blocks(self) -> Sequence[Block]:
        count = format_count(len(self.components), "component")
        blocks: list[Block] = [Note(f"{count}. `stlkit plugins NAME` shows the help of one.")]
        if self.problems:
            count = format_count(len(self.problems), "problem")
            blocks.append(Note(f"Plugins have {count}: see the warnings.", "warning"))
        for kind, components in groupby(self.components, lambda component: component.kind):
            blocks.append(Heading(format_kind_heading(kind)))
            for component in components:
                origin = "built in" if component.origin == BUILT_IN_ORIGIN else f"from {component.origin}"
                summary = Note(f"    {' '.join(component.paragraphs[:1])} ({origin})", "faint")
                blocks += [Code(component.signature), summary]
        return blocks

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def format_kind_heading(kind: str) -> str:
    return kind.capitalize().removesuffix("y") + ("ies" if kind.endswith("y") else "s")


def get_docstring(cls: type) -> str:
    """Return the docstring of `cls`, ignoring the signature that `dataclass` substitutes for a missing one."""
    text = inspect.cleandoc(cls.__doc__ or "")
    return "" if text.startswith(f"{cls.__name__}(") else text


def _format_default(option: Field[Any]) -> str | None:
    value = option.default if option.default_factory is MISSING else option.default_factory()
    if value is MISSING or value is None:
        return None
    if name := get_component_name(type(value)):
        return f"{name}()"
    try:
        return format_option_value(value)
    except SpecError:
        return repr(value)


def _get_field_docstrings(cls: type) -> dict[str, str]:
    """Return the string literal below each field, which exists only in the source code."""
    docstrings = {}
    for base in reversed(cls.__mro__):
        try:
            body = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0].body  # type: ignore[attr-defined]
        except OSError, TypeError, SyntaxError:
            continue
        for pair in pairwise(body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docstrings[name] = " ".join(text.split())
    return docstrings


def _describe_annotation(annotation: Any) -> str:
    annotation = expand_alias(annotation)
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return ", ".join([_describe_annotation(arguments[0]), *_describe_constraints(arguments[1:])])
    if origin is Literal:
        return " or ".join(map(format_option_value, arguments))
    if origin is Union:
        members = (member for member in arguments if member is not type(None))
        return " or ".join(dict.fromkeys(map(_describe_annotation, members)))
    if origin is Any or not isinstance(origin, type):
        return "any value"
    if issubclass(origin, Mapping):
        return f"{{name: {_describe_annotation(arguments[1])}}}" if arguments else "a mapping"
    if issubclass(origin, Sequence | set | frozenset) and origin is not str:
        items = ["..." if item is Ellipsis else _describe_annotation(item) for item in arguments]
        return f"[{', '.join(items if origin is tuple else [*items, '...'])}]"
    return {np.ndarray: "an array", Path: "a path"}.get(origin) or describe_types(origin)


def _describe_constraints(constraints: Sequence[object]) -> Iterator[str]:
    for constraint in constraints:
        yield from _describe_constraints(getattr(constraint, "metadata", ()))
        for attribute, phrase in _CONSTRAINT_PHRASES.items():
            if (limit := getattr(constraint, attribute, None)) is not None:
                yield f"{phrase} {limit:,}"
