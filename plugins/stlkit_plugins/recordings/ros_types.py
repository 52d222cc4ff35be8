"""The message types of a ROS bag, and the paths of their fields."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.interfaces import MessageDefinitionFormat, Nodetype
from rosbags.typesys import Stores, TypesysError, get_types_from_idl, get_types_from_msg, get_typestore

from stlkit.plugin import DataError, format_option

type FieldPath = tuple[str | int, ...]
type IndexSelector = Callable[[FieldPath, int | None], Sequence[int]]  # Of an array's path and its fixed length.

_MAX_LISTED_LENGTH = 64
_IDL_SEPARATOR = re.compile(r"^={80}\nIDL: .*\n", re.MULTILINE)


class MessageTypes:
    """Loads each type separately, so that a missing or conflicting definition affects only its own topics."""

    def __init__(self, is_ros1: bool, directories: Sequence[Path]) -> None:
        self._is_ros1, self._directories = is_ros1, directories
        self._load_definitions = cache(self._parse_definitions)

    @cached_property
    def _external_definitions(self) -> dict[str, Any]:
        """The standard types, and those in `PACKAGE/msg/*.msg`. Bags before ROS 2 Iron may lack their definitions."""
        definitions = dict(get_typestore(Stores.LATEST).fielddefs)
        for path in (path for directory in self._directories for path in sorted(directory.rglob("*.msg"))):
            definitions |= get_types_from_msg(path.read_text(), f"{path.parent.parent.name}/msg/{path.stem}")
        return definitions

    def _parse_definitions(self, type_name: str, definition: Any) -> dict[str, Any]:
        """Return the definitions of `type_name` and of the types in it."""
        try:
            if definition.format == MessageDefinitionFormat.NONE or not definition.data:
                available = self._external_definitions
            elif definition.format == MessageDefinitionFormat.MSG:
                available = get_types_from_msg(definition.data, type_name)
            else:
                texts = filter(str.strip, _IDL_SEPARATOR.split(definition.data))
                available = {name: fields for text in texts for name, fields in get_types_from_idl(text).items()}
        except TypesysError as error:
            raise DataError(f"Cannot parse the definition of {type_name}: {error!s:.200}") from error
        definitions, pending = {}, [type_name]
        while pending:
            if (name := pending.pop()) not in definitions:
                if not (fields := available.get(name) or self._external_definitions.get(name)):
                    hint = f"Pass the directory of its package with {format_option('message_types', 'DIRECTORY')}."
                    raise DataError(f"The bag does not define the message type {name}.", hint)
                definitions[name] = fields
                nodes = (node if node[0] in (Nodetype.BASE, Nodetype.NAME) else node[1][0] for _, node in fields[1])
                pending += [detail for kind, detail in nodes if kind == Nodetype.NAME]
        return definitions

    def get_deserializer(self, connection: Any) -> Callable[[bytes, str], Any]:
        """Return the function from a message's bytes and type name to the message."""
        store = get_typestore(Stores.EMPTY)
        store.register(self._load_definitions(connection.msgtype, connection.msgdef))
        deserialize: Callable[[bytes, str], Any] = store.deserialize_ros1 if self._is_ros1 else store.deserialize_cdr
        return deserialize

    def list_fields(self, connection: Any, read_message: Callable[[], Any]) -> list[FieldPath]:
        """Return the scalar fields, with the first elements that each sequence has in the message `read_message()`."""
        get_message = cache(read_message)

        def select_indices(path: FieldPath, length: int | None) -> range:
            return range(min(length or len(_get_field(path, get_message())), _MAX_LISTED_LENGTH))

        return self._list_paths(connection, select_indices)

    def list_requested_fields(self, connection: Any, signals: Collection[str]) -> list[FieldPath]:
        """Return the scalar fields, with the first element of each array and those that `signals` may name."""
        indices: dict[str, set[int]] = defaultdict(lambda: {0})
        for field, digits in re.findall(r"(\w+)[\[.](\d+)\b", " ".join(signals).lower()):
            indices[field].add(int(digits))

        def select_indices(path: FieldPath, length: int | None) -> list[int]:
            return sorted(index for index in indices[str(path[-1]).lower()] if not length or index < length)

        return self._list_paths(connection, select_indices)

    def has_field(self, connection: Any, path: FieldPath) -> bool:
        return self._get_base_type(connection, path) is not None

    def make_buffer(self, connection: Any, path: FieldPath) -> array[float] | list[Any]:
        """Return an empty container for a field's values. Compact floats are exact for all but 64-bit integers."""
        is_exact = self._get_base_type(connection, path) not in ("string", "wstring", "int64", "uint64")
        return array("d") if is_exact else []

    def make_array(self, connection: Any, path: FieldPath, buffer: Any) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """Return the values in `buffer` with their type, and the mask of those that their message lacks."""
        base_type = self._get_base_type(connection, path)
        if base_type in ("string", "wstring"):
            return np.array(buffer, object), None
        values = np.asarray(buffer, np.float32 if base_type == "float32" else None)
        return (values != 0, np.isnan(values)) if base_type == "bool" else (values, None)

    def _get_base_type(self, connection: Any, path: FieldPath) -> str | None:
        definitions = self._load_definitions(connection.msgtype, connection.msgdef)
        kind, detail = Nodetype.NAME, connection.msgtype
        for part in path:
            members = dict(definitions[detail][1]) if kind == Nodetype.NAME else {}
            if isinstance(part, str) and part not in members:
                return None
            kind, detail = members[part] if isinstance(part, str) else detail[0]
        return str(detail[0])

    def _list_paths(self, connection: Any, select_indices: IndexSelector) -> list[FieldPath]:
        definitions = self._load_definitions(connection.msgtype, connection.msgdef)

        def walk_node(path: FieldPath, kind: Any, detail: Any) -> Iterator[FieldPath]:
            if kind == Nodetype.BASE:
                yield path
            elif kind == Nodetype.NAME:
                for name, node in definitions[detail][1]:
                    yield from walk_node((*path, name), *node)
            else:
                for index in select_indices(path, detail[1] if kind == Nodetype.ARRAY else None):
                    yield from walk_node((*path, index), *detail[0])

        return list(walk_node((), Nodetype.NAME, connection.msgtype))


def format_path(path: FieldPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)


def make_field_getter(path: FieldPath) -> Callable[[Any], Any]:
    """Return the function from a message to its field at `path`, which is NaN if a sequence is too short."""
    return (
        partial(_get_field, path) if any(isinstance(part, int) for part in path) else attrgetter(format_path(path)[1:])
    )


def _get_field(path: FieldPath, value: Any) -> Any:
    for part in path:
        if isinstance(part, int) and part >= len(value):
            return np.nan
        value = value[part] if isinstance(part, int) else getattr(value, part)
    return value
