"""Messages on stderr: errors, warnings, and the notice that kernels are being compiled."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from stlkit.report.text import escape_control_characters


def print_message(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_warning(text: str) -> None:
    print_message(f"warning: {text}")


class _NumbaImportHook:
    """A meta path finder that finds nothing. It registers a listener once numba, which is often unused, is loaded."""

    listener: Any = None

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        event_module = sys.modules.get("numba.core.event")
        if self.listener is None and event_module and hasattr(event_module, "install_recorder"):
            self.listener = _make_compile_listener(event_module)
            event_module.register("numba:compile", self.listener)


def _make_compile_listener(event_module: Any) -> Any:
    class CompileListener(event_module.Listener):  # type: ignore[misc]
        has_announced = False

        def on_start(self, _: object) -> None:
            if not self.has_announced:
                self.has_announced = True
                print_message("Compiling kernels for this machine. Later runs load them from the cache.")

        def on_end(self, _: object) -> None: ...

    return CompileListener()


@contextmanager
def announce_compilation() -> Iterator[None]:
    """Print one notice if numba compiles a kernel instead of loading it from the cache."""
    sys.meta_path.insert(0, hook := _NumbaImportHook())
    try:
        yield
    finally:
        sys.meta_path.remove(hook)
        if hook.listener:
            sys.modules["numba.core.event"].unregister("numba:compile", hook.listener)
