"""The disk cache of compiled kernels.

numba's own cache tracks only the file that defines a kernel, although the machine code also contains the functions
and constants that the kernel imports. This one tracks those too, and verifies a checksum before it loads code.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_DIGEST_SIZE = hashlib.sha256().digest_size


@cache
def _hash_file(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def _list_names(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for inner in nested for name in _list_names(inner))]


def _describe_dependency(value: Any, names: list[str], visited: set[object]) -> Iterator[bytes]:
    """Yield bytes that change when `value` compiles differently. `names` are the attributes that its user reads."""
    value = getattr(value, "py_func", None) or getattr(value, "_defn", value)  # Unwrap dispatchers and intrinsics.
    if isinstance(value, np.ndarray):
        yield value.tobytes()
    elif not isinstance(value, FunctionType | ModuleType | type):
        yield (repr(value) if " at 0x" not in repr(value) else type(value).__name__).encode()
    elif (key := value if isinstance(value, FunctionType) else (value, *names)) not in visited:
        visited.add(key)
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if module.partition(".")[0] in {"numba", "numpy", "llvmlite", *sys.stdlib_module_names}:
            return
        if path := getattr(sys.modules.get(module), "__file__", None):
            yield _hash_file(path)
        scope, captured = vars(value), []
        if isinstance(value, FunctionType):
            scope, names = value.__globals__, _list_names(value.__code__)
            captured = [*(cell.cell_contents for cell in value.__closure__ or ()), *(value.__defaults__ or ())]
        for dependency in (*(scope[name] for name in names if name in scope), *captured):
            yield from _describe_dependency(dependency, names, visited)


class _CacheFiles:
    """One file for each signature: a checksum of the dependencies and the payload, then the payload."""

    def __init__(self, function: Callable[..., Any], options: object, prefix: Path) -> None:
        self.function, self.options, self.prefix = function, options, prefix

    def _get_path(self, key: object) -> Path:
        return Path(f"{self.prefix}.{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}.nbc")

    def _compute_checksum(self, payload: bytes) -> bytes:
        environment = f"{numba.__version__} {np.__version__} {self.options}".encode()
        dependencies = _describe_dependency(self.function, [], set())
        return hashlib.sha256(b"\0".join([environment, *dependencies, payload])).digest()

    def load(self, key: object) -> Any:
        with suppress(OSError):
            content = self._get_path(key).read_bytes()
            if content[:_DIGEST_SIZE] == self._compute_checksum(payload := content[_DIGEST_SIZE:]):
                return pickle.loads(payload)
        return None

    def save(self, key: object, compiled: object) -> None:
        payload, temporary = dumps(compiled), Path(f"{self.prefix}.{uuid4().hex}")
        try:
            temporary.write_bytes(self._compute_checksum(payload) + payload)
            temporary.replace(self._get_path(key))
        except OSError:  # A full disk costs only a recompilation.
            temporary.unlink(missing_ok=True)


def attach_cache(dispatcher: Any, function: Callable[..., Any], options: object) -> None:
    """Cache on disk what `dispatcher` compiles from `function` with the compiler `options`."""
    dispatcher._cache = numba_cache = FunctionCache(function)
    prefix = Path(numba_cache.cache_path, f"{function.__module__.rpartition('.')[2]}.{function.__name__}")
    numba_cache._cache_file = _CacheFiles(function, options, prefix)  # type: ignore[assignment]
