"""The state that commands share: plugins, workers and report outputs."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from stlkit.cli.messages import print_warning
from stlkit.errors import PluginError, StlkitError
from stlkit.files import reject_input_overwrite, require_writable, write_atomically
from stlkit.io.options import ReadOptions
lazy from stlkit.io.directories import has_log_extension
lazy from stlkit.pipeline.context import ParallelContext
lazy from stlkit.pipeline.runner import Runner
lazy from stlkit.plugin import Registry, Reporter
lazy from stlkit.report.html import render_html_page
lazy from stlkit.report.json import render_json
lazy from stlkit.report.junit import render_junit
lazy from stlkit.report.progress import ProgressBars
lazy from stlkit.report.terminal import print_report
lazy from stlkit.results.base import Result, combine_statuses
lazy from stlkit.results.report import MissingVerdicts

EXIT_STATUS = {"pass": 0, "fail": 1, "error": 2, "inconclusive": 3}


@dataclass
class Invocation:
    """One run of a command. Each field is a flag, and is validated before any work starts."""

    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of the report.")] = False
    full: Annotated[bool, typer.Option("--full", help="Print every row of long tables.")] = False
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")] = None
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None
    report: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=FILE]", help="Print with this reporter instead, or also write FILE with it."),
    ] = None
    plugin: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Load a Python file as a plugin.")] = None
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None

    def __post_init__(self) -> None:
        self.reporters: list[tuple[Reporter, str]] = []  # Each with its output file; "" is stdout.
        self._unwritten_reports: dict[Path, Callable[[Mapping[str, Result]], str]] = {}

    def validate_flags(self, input_paths: Sequence[str | Path]) -> None:
        """Validate the flags, and register each report file that does not overwrite one of `input_paths`."""
        # In `--html logs/*.csv`, the file name is missing and the shell substitutes a log.
        if self.junit:
            if self.junit.suffix.lower() == ".stl" or self.is_log_name(self.junit):
                raise StlkitError(f"--junit would overwrite {self.junit}.", "Pass a file name such as report.xml.")
            self._register_report(self.junit, lambda results: render_junit(results.values()), input_paths)
        if self.html:
            if self.html.is_file() and self.html.stat().st_size and not self.html.suffix.lower().startswith(".htm"):
                raise StlkitError(f"--html would overwrite {self.html}.", "Pass a file name such as report.html.")
            self._register_report(self.html, render_html_page, input_paths)
        for path in self.plugin or ():
            if not path.is_file():
                raise PluginError(f"There is no plugin file {path}.")
        for request in self.report or ():
            name, _, file = request.partition("=")
            if (kind := self.registry.get_entry(name, "reporter").kind) != "reporter":
                raise PluginError(f"`{name}` is a {kind}, not a reporter.", "See `stlkit plugins`.")
            self.reporters.append((reporter := self.registry.create_component(name), file))
            if file:
                self._register_report(Path(file), partial(self.registry.render_report, reporter), input_paths)
        if self.json + sum(not file for _, file in self.reporters) > 1:
            raise typer.BadParameter("only one report can be printed; pass the others as --report NAME=FILE.")

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.plugin or (), print_warning)

    @cached_property
    def _progress(self) -> ProgressBars:
        return ProgressBars()

    def clear_progress(self) -> None:
        if "_progress" in vars(self):
            self._progress.close()

    def make_context(self) -> ParallelContext:
        return ParallelContext(self.cluster, self._progress)

    def make_runner(self) -> Runner:
        return Runner(self.registry, self.cluster, self._progress)

    def report_and_exit(self, results: Result | Mapping[str, Result]) -> NoReturn:
        """Write every requested report, and exit with the combined status of `results`."""
        results_by_step = results if isinstance(results, Mapping) else {"": results}
        try:
            with self._progress.step("writing reports") if self.html else nullcontext():
                self._write_report_files(results_by_step)
        except StlkitError:  # The result is printed even if the disk is full.
            self._print_report(results_by_step)
            raise
        self.clear_progress()
        self._print_report(results_by_step)
        raise typer.Exit(EXIT_STATUS[combine_statuses(result.status for result in results_by_step.values())])

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """On an error, write it to the report files, so that an earlier run's pass does not remain in them."""
        try:
            yield
        except Exception as error:
            results = {"": MissingVerdicts(str(error) or type(error).__name__, "error")}
            for path, render in self._unwritten_reports.items():
                try:
                    write_atomically(path, render(results))
                except Exception:  # The disk is full, or a plugin's reporter failed.
                    with suppress(OSError):
                        if path.is_file():
                            os.truncate(path, 0)
            raise
        finally:
            self.clear_progress()

    def is_log_name(self, path: Path) -> bool:
        """Return whether a format has the extension of `path`. The usual names of specs and reports load no format."""
        options = ReadOptions().with_formats(self.registry.load_formats)
        return path.suffix.lower() not in (".stl", ".xml") and has_log_extension(path, options)

    def _register_report(
        self, path: Path, render: Callable[[Mapping[str, Result]], str], input_paths: Sequence[str | Path]
    ) -> None:
        require_writable(path)
        reject_input_overwrite(path, input_paths)
        self._unwritten_reports[path] = render

    def _write_report_files(self, results: Mapping[str, Result]) -> None:
        for path, render in list(self._unwritten_reports.items()):
            write_atomically(path, render(results))
            del self._unwritten_reports[path]

    def _print_report(self, results: Mapping[str, Result]) -> None:
        if reporters := [reporter for reporter, file in self.reporters if not file]:
            sys.stdout.write(self.registry.render_report(reporters[0], results).removesuffix("\n") + "\n")
        elif self.json:
            sys.stdout.write(render_json(results))
        else:
            print_report(results, self.full)
