"""Components by name. A broken plugin is reported, and does not affect the others."""

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from stlkit.errors import PluginError, SpecError, StlkitError, suggest_name
from stlkit.plugin.components import get_component_name
from stlkit.plugin.kinds import describe_types, describe_value, has_type
from stlkit.plugin.loading import (
    BUILT_IN_ORIGIN,
    HookFunction,
    RegistryEntry,
    collect_entries,
    collect_formats,
    find_plugins,
    summarize_error,
)
from stlkit.plugin.protocols import Reporter
from stlkit.results.base import Result
lazy from stlkit.io import LogFormat
lazy from stlkit.plugin.options import OptionScope, bind_options, build_component


class Registry:
    """The components of all installed plugins. No plugin is imported until a component is requested.

    Args:
        plugins: Additional plugins: component classes, objects with hooks, or paths of Python files.
        warn: Called with a message for each broken plugin and each name conflict.
    """

    def __init__(self, plugins: Iterable[object] = (), warn: Callable[[str], None] | None = None) -> None:
        is_collection = isinstance(plugins, Iterable) and not isinstance(plugins, str)
        self._extra_plugins, self._warn = list(plugins) if is_collection else [plugins], warn
        self._problems: list[str] = []
        self._conflicts: dict[str, str] = {}
        self._formats: list[LogFormat] | None = None

    @property
    def problems(self) -> list[str]:
        """The message for each broken plugin and each name conflict."""
        self.load_formats()
        return self._problems

    @cached_property
    def entries(self) -> Mapping[str, RegistryEntry]:
        entries: dict[str, RegistryEntry] = {}
        self._format_hooks: list[tuple[str, list[HookFunction]]] = []
        for origin, load_plugin in find_plugins(self._extra_plugins):
            with self._isolate_plugin(origin):
                plugin_entries, format_hooks = collect_entries(load_plugin(), origin)
                self._format_hooks.append((origin, format_hooks))
                for entry in plugin_entries:
                    self._add_entry(entry, entries)
        return entries

    def load_formats(self) -> list[LogFormat]:
        """Return the log formats of all plugins. Their hooks run only now, because readers are slow to import."""
        if self._formats is None:
            _, self._formats = self.entries, []
            for origin, format_hooks in self._format_hooks:
                with self._isolate_plugin(origin):
                    self._formats += collect_formats(format_hooks)
        return self._formats

    @contextmanager
    def _isolate_plugin(self, origin: str) -> Iterator[None]:
        try:
            with redirect_stdout(sys.stderr):  # Stdout is reserved for the report.
                yield
        except (Exception, SystemExit) as error:
            self._report_problem(f"Plugin `{origin}` is broken: {summarize_error(error)}")

    def get_entry(self, name: str, kind: str | None = None) -> RegistryEntry:
        """Return the entry of component `name`. `kind` only restricts the suggestions for an unknown name.

        Raises:
            SpecError: No component has that name.
            PluginError: Two plugins define it.
        """
        if name not in self.entries:
            hint = suggest_name(name, (entry.name for entry in self.entries.values() if kind in (None, entry.kind)))
            hints = [hint, *self._problems, "A custom component needs `--plugin FILE` or its installed package."]
            raise SpecError(f"There is no {kind or 'component'} `{name}`.", "\n".join(filter(None, hints)))
        if name in self._conflicts:
            raise PluginError(self._conflicts[name], "Rename one of the components, or remove one plugin.")
        return self.entries[name]

    def create_component(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Return component `name`, built from validated and converted positional `arguments` and keyword `options`.

        Raises:
            SpecError: The name is unknown, or an option is invalid.
            PluginError: The constructor failed.
        """
        cls = self.get_entry(name).cls
        with self.attribute_errors(cls):
            return build_component(cls, bind_options(cls, arguments, options), OptionScope())

    @property
    def functions(self) -> Mapping[str, Callable[..., Any]]:
        """The functions that formulas can call. Plugins are loaded on the first lookup."""
        return _LazyFunctions(self)

    def find_reporter(self, path: Path) -> str | None:
        """Return the name of the first reporter whose `suffix` is the extension of `path`, if there is one."""
        reporters, suffix = (entry for entry in self.entries.values() if entry.kind == "reporter"), path.suffix.lower()
        return next((entry.name for entry in reporters if getattr(entry.cls, "suffix", None) == suffix), None)

    def render_report(self, reporter: Reporter, results: Mapping[str, Result]) -> str:
        with self.attribute_errors(type(reporter)):
            text = reporter.render(results)
        self.validate_return(reporter, text, str)
        return text

    def validate_return(self, component: object, value: object, *expected: type) -> None:
        """Raise a `PluginError` unless the `value` that `component` returned has one of the `expected` types."""
        if not has_type(value, *expected):
            owner = self.describe_class(type(component))
            raise PluginError(f"{owner} returned {describe_value(value)}; expected {describe_types(*expected)}.")

    def describe_class(self, cls: type) -> str:
        """Return the name and plugin of `cls`, for an error message."""
        return f"`{get_component_name(cls) or cls.__name__}` of plugin `{self._find_origin(cls) or cls.__module__}`"

    def _find_origin(self, cls: type) -> str | None:
        """Return the plugin that has a component in the module of `cls`."""
        return next((entry.origin for entry in self.entries.values() if entry.cls.__module__ == cls.__module__), None)

    @contextmanager
    def attribute_errors(self, cls: type) -> Iterator[None]:
        """Convert an exception to a `PluginError` of the innermost third-party class among `cls` and its callees."""
        try:
            yield
        except StlkitError, BrokenPipeError, MemoryError:
            raise
        except Exception as error:
            callees = [type(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__)]
            for candidate in reversed([cls, *callees]):
                if self._find_origin(candidate) not in (None, BUILT_IN_ORIGIN):
                    summary = summarize_error(error, getattr(sys.modules.get(candidate.__module__), "__file__", None))
                    raise PluginError(f"{self.describe_class(candidate)} failed: {summary}") from error
            raise

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the loaded entries, since a worker may lack the plugin files."""
        loaded = {"entries": self.entries} if self._extra_plugins else {}
        return vars(self) | loaded | {"_extra_plugins": [], "_warn": None}

    def _add_entry(self, entry: RegistryEntry, entries: dict[str, RegistryEntry]) -> None:
        first = entries.setdefault(entry.name, entry)
        if first.cls is entry.cls:
            return
        problem = f"The name `{entry.name}` is defined twice, by plugins `{first.origin}` and `{entry.origin}`."
        if first.origin == BUILT_IN_ORIGIN:
            problem += " The built-in component is used."
        else:
            self._conflicts[entry.name] = problem
        self._report_problem(problem)

    def _report_problem(self, problem: str) -> None:
        self._problems.append(problem)
        if self._warn:
            self._warn(problem)


class _LazyFunctions(Mapping[str, Callable[..., Any]]):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in list(self):
            raise KeyError(name)
        return partial(self._call_function, self._registry.get_entry(name).cls)

    def _call_function(self, cls: type, *values: Any) -> Any:
        with self._registry.attribute_errors(cls):
            return cls()(*values)

    def __iter__(self) -> Iterator[str]:
        return (entry.name for entry in self._registry.entries.values() if entry.kind == "function")

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True  # `functions or {}` must not load the plugins.
