"""Reporters that export a diagram for graph tools."""

from collections.abc import Mapping
from typing import ClassVar

from stlkit.plugin import Diagram, Result, StlkitError, component


@component
class Dot:
    """The last causal diagram, for Graphviz."""

    suffix: ClassVar[str] = ".dot"

    def render(self, results: Mapping[str, Result]) -> str:
        return _get_last_diagram(results).to_dot()


@component
class Mermaid:
    """The last causal diagram, as a Mermaid flowchart."""

    suffix: ClassVar[str] = ".mmd"

    def render(self, results: Mapping[str, Result]) -> str:
        return _get_last_diagram(results).to_mermaid()


def _get_last_diagram(results: Mapping[str, Result]) -> Diagram:
    if diagrams := [result for result in results.values() if isinstance(result, Diagram)]:
        return diagrams[-1]
    raise StlkitError("There is no causal diagram to write.", "Use `stlkit discover` or a `graph` step.")
