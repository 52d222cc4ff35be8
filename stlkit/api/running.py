"""`stlkit.run`."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

from stlkit.language import Spec, load_spec, parse_spec
from stlkit.pipeline.runner import Runner
from stlkit.pipeline.specs import run_spec
from stlkit.plugin import Registry
from stlkit.results.base import Result, Status, combine_statuses
lazy from stlkit.report.html import render_html_fragment
lazy from stlkit.report.terminal import render_text


class StepResults(dict[str, Result]):
    """The result of each step. Printed or displayed in a notebook, it is the report of `stlkit run`."""

    @property
    def status(self) -> Status:
        return combine_statuses(result.status for result in self.values())

    def __str__(self) -> str:
        return render_text(self).rstrip()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return render_html_fragment(self)


def run(spec: str | os.PathLike[str] | Spec, plugins: Iterable[object] = (), cluster: str | None = None) -> StepResults:
    """Validate a spec, then run its steps.

    Args:
        spec: The path of a spec, or its text.
        plugins: Component classes, modules or other objects with hooks, and paths of Python files.
        cluster: The address of a Dask scheduler for parallel work.

    Returns:
        The result of each step, keyed by the step's name or else its statement, such as "check on drive".

    Raises:
        StlkitError: The spec, its data or a plugin is invalid.
    """
    if not isinstance(spec, Spec):
        is_text = isinstance(spec, str) and ("\n" in spec or "=" in spec) and not os.path.isfile(spec)
        spec = parse_spec(str(spec)) if is_text else load_spec(spec)
    return StepResults(run_spec(spec, Runner(Registry(plugins, warnings.warn), cluster)))
