"""Reports for the steps whose value is not itself a result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stlkit.plugin import Data, Model, Rules
from stlkit.plugin.components import get_component_name, walk_values
from stlkit.results import Code, Note, Report, Table
from stlkit.results.blocks import Block
from stlkit.results.formatting import format_count, format_list
from stlkit.signals import Traces
lazy from stlkit.results.evaluation import describe_sample


def summarize_data(data: Data, source: object) -> Report:
    signals, notes = list(data.signal_names), []
    details: dict[str, Any] = {"component": get_component_name(type(source)), "signals": signals}
    text = f"{format_count(len(signals), 'signal')} ({format_list(signals)})"
    if isinstance(data, Traces):
        details |= _count_traces(data)
        classes = f" in {format_count(len(details['classes']), 'class')}" if len(details["classes"]) > 1 else ""
        text, notes = f"{describe_sample(data)}{classes}, with {text}", [Note(note, "warning") for note in data.notes]
    origin = next((value for value in walk_values(source) if isinstance(value, Path)), details["component"])
    return Report([Note(f"{text}, from {origin}."), *notes], details, data)


def summarize_split(parts: Mapping[str, Traces], seed: int, notes: Sequence[Note] = ()) -> Report:
    sizes = ", ".join(
        f"{name} {describe_sample(part) if part.groups else f'{len(part):,}'}" for name, part in parts.items()
    )
    details = {"seed": seed, "parts": {name: _count_traces(part) for name, part in parts.items()}}
    return Report([Note(f"Traces: {sizes}."), *notes], details, dict(parts))


def _count_traces(traces: Traces) -> dict[str, Any]:
    groups = {"groups": list(dict.fromkeys(traces.groups))} if traces.groups else {}
    return {"traces": len(traces), "classes": dict(sorted(Counter(traces.labels or ()).items())), **groups}


def summarize_fit(value: object, component: object, traces: Traces, blocks: Sequence[Block], verb: str) -> Report:
    """Return the `blocks` that `component` showed, adding a leading note and a formula table if they are absent."""
    details: dict[str, Any] = {"component": get_component_name(type(component)), "traces": len(traces)}
    description = "a result"
    if isinstance(value, Rules):
        details["formulas"] = dict(value.rules())
        description = format_count(len(details["formulas"]), "formula")
    if isinstance(value, Model):
        details["classes"] = list(value.classes)
        description = f"a model of {format_count(len(value.classes), 'class')}"
    summary = f"{details['component']} {verb} {description} on {format_count(len(traces), 'trace')}."
    if not (blocks and isinstance(blocks[0], Note)):
        blocks = [Note(summary), *blocks]
    if details.get("formulas") and verb == "learned" and not any(isinstance(block, Table | Code) for block in blocks):
        blocks = [*blocks, Table("", ("name", "formula"), list(details["formulas"].items()))]
    return Report(blocks, details, value)
