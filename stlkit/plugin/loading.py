"""Discovers and imports plugins, and collects the components that their hooks return."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, get_type_hints
lazy from importlib.metadata import entry_points

import pluggy
lazy import cloudpickle

from stlkit.errors import PluginError, StlkitError, suggest_name
from stlkit.language.functions import BUILT_IN_ARITIES
from stlkit.plugin import hooks
from stlkit.plugin.components import get_component_name
from stlkit.plugin.kinds import KINDS, ComponentKind, get_public_members, has_type, is_subtype
lazy from stlkit.io import LogFormat

BUILT_IN_ORIGIN = "stlkit"
_FORMATS_HOOK = "stlkit_formats"
type HookFunction = Callable[[], object]


class RegistryEntry(NamedTuple):
    """A component class. `origin` is the name of its plugin."""

    name: str
    kind: str
    origin: str
    cls: type


def find_plugins(extra_plugins: Iterable[object]) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield the origin and loader of each plugin: built-in ones, other installed ones, then `extra_plugins`."""
    installed = [(point.dist.name if point.dist else point.name, point.load) for point in entry_points(group="stlkit")]
    yield from sorted(installed, key=lambda pair: (pair[0] != BUILT_IN_ORIGIN, pair[0]))
    seen_paths = set()
    for plugin in extra_plugins:
        if not isinstance(plugin, str | os.PathLike):
            yield getattr(plugin, "__name__", type(plugin).__name__), partial(_instantiate_plugin, plugin)
        elif (real_path := os.path.realpath(plugin)) not in seen_paths:
            seen_paths.add(real_path)
            yield str(plugin), partial(import_file, Path(plugin))


def _instantiate_plugin(plugin: object) -> object:
    return plugin() if isinstance(plugin, type) and not get_component_name(plugin) else plugin


def import_file(path: Path) -> ModuleType:
    """Execute a file as a module, registered in `sys.modules` for dataclasses and pickle."""
    name = f"stlkit_file_{path.stem}_{os.urandom(4).hex()}"
    module = module_from_spec(ModuleSpec(name, SourceFileLoader(name, str(path))))
    module.__file__ = str(path)
    code = compile(path.read_bytes(), path, "exec")
    sys.modules[name] = module
    exec(code, vars(module))
    cloudpickle.register_pickle_by_value(module)  # Workers cannot import it.
    for attribute in dir(module):  # Resolves its lazy imports, which cannot be pickled.
        getattr(module, attribute)
    return module


def collect_entries(plugin: object, origin: str) -> tuple[list[RegistryEntry], list[HookFunction]]:
    """Return the components of `plugin` (an object with hooks, or a component class) and its uncalled format hooks."""
    if get_component_name(plugin):
        return [_make_entry(plugin, next(kind for kind in KINDS if _is_of_kind(plugin, kind)), origin)], []
    manager = pluggy.PluginManager("stlkit")
    manager.add_hookspecs(hooks)
    manager.register(plugin, origin)
    hook_names = [*(kind.hook for kind in KINDS), _FORMATS_HOOK]
    decorated = [name for name in dir(plugin) if manager.parse_hookimpl_opts(plugin, name) is not None]
    try:
        manager.check_pending()
    except pluggy.PluginValidationError:
        unknown = next(name for name in decorated if name not in hook_names)
        raise PluginError(f"there is no hook `{unknown}`. {suggest_name(unknown, hook_names)}") from None
    if undecorated := [name for name in hook_names if hasattr(plugin, name) and name not in decorated]:
        raise PluginError(f"`{undecorated[0]}` lacks the `@hookimpl` decorator.")
    if not decorated:
        raise PluginError("it has no function decorated with `@hookimpl`.")
    functions = {name: [hook.function for hook in getattr(manager.hook, name).get_hookimpls()] for name in hook_names}
    entries = [_make_entry(cls, kind, origin) for kind in KINDS for cls in _call_hook(kind.hook, functions[kind.hook])]
    return entries, functions[_FORMATS_HOOK]


def collect_formats(functions: Iterable[HookFunction]) -> list[LogFormat]:
    formats = list(_call_hook(_FORMATS_HOOK, functions))
    for log_format in formats:
        if isinstance(log_format, type) or not has_type(log_format, LogFormat):
            expected = "instances with `name`, `extensions` and `read`"
            raise PluginError(f"`{_FORMATS_HOOK}` must return {expected}, not {log_format!r:.60}.")
    return formats


def _call_hook(name: str, functions: Iterable[HookFunction]) -> Iterator[Any]:
    for function in functions:
        if not isinstance(items := function(), list | tuple):
            raise PluginError(f"`{name}` must return a list, not {items!r:.60}.")
        yield from items


def _is_of_kind(cls: object, kind: ComponentKind) -> bool:
    return any(is_subtype(cls, protocol) for protocol in kind.protocols)


def _make_entry(cls: Any, kind: ComponentKind, origin: str) -> RegistryEntry:
    name = get_component_name(cls)
    if name is None:
        raise PluginError(f"`{kind.hook}` returned {cls!r:.60}, which is not a class decorated with `@component`.")
    if not (name.isidentifier() and name.isascii()):
        raise PluginError(f"the component name `{name}` is invalid: use letters, digits and underscores.")
    if name in BUILT_IN_ARITIES:
        raise PluginError(f"the name `{name}` is reserved for a built-in function.")
    if not _is_of_kind(cls, kind):
        methods = " or ".join(f"`{method}`" for protocol in kind.protocols for method in get_public_members(protocol))
        raise PluginError(f"`{name}` is not a {kind.name}: it has no method {methods}.")
    try:
        get_type_hints(cls)
    except NameError as error:
        raise PluginError(f"the option types of `{name}` must exist at run time, but {error}.") from None
    return RegistryEntry(name, kind.name, origin, cls)


def summarize_error(error: BaseException, file: str | None = None) -> str:
    """Return `error` on one line, with its last frame in `file`, or else its last frame outside importlib."""
    if isinstance(error, StlkitError):
        return error.message
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).parent != Path(__file__).parent
        and (frame.filename == file if file else "importlib" not in frame.filename)
    ]
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"
