"""`stlkit.discover`."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from typing import Any, cast

from stlkit.errors import SpecError
from stlkit.io import read_traces
from stlkit.io.arrays import to_traces
from stlkit.pipeline.runner import Runner
from stlkit.plugin import GraphBuilder, Registry
from stlkit.results.diagram import Diagram
from stlkit.signals import Log, Traces
from stlkit.signals.arrays import is_data_frame


def discover(
    data: Any,
    time: Any = None,
    *,
    signals: Collection[str] | None = None,
    method: str = "conditional",
    seed: int = 0,
    plugins: Iterable[object] = (),
    cluster: str | None = None,
    **options: Any,
) -> Diagram:
    """Find the causal links between signals, with their thresholds, durations and delays.

    Args:
        data: A mapping from names to arrays of shape (steps,) or (traces, steps), or to lists of traces; a data frame;
            a path; or the result of `read_log` or `read_traces`.
        time: The timestamps in seconds, or the name of their column.
        signals: The signals to use; all by default.
        method: The name of a graph builder. `options` are passed to it, and so is `seed` if it has that option.
            Those of "conditional" are `alpha`, `max_delay`, `nodes`, the edges `forbid` and `require` (pairs of names,
            or "cause -> effect"), and `inputs`, the signals that nothing causes.
        plugins: Additional plugin modules or objects.
        cluster: The address of a Dask scheduler that runs the work.

    Returns:
        The diagram, which has no edges if no link is significant.

    Raises:
        SpecError: `method` or one of `options` is invalid.
        DataError: `data` is unreadable, or has too few signals or samples.
    """
    runner = Runner(Registry(plugins, warnings.warn), cluster)
    builder = create_graph_builder(runner.registry, method, seed, options)
    traces = _load_traces(data, time, runner.registry)
    return cast(Diagram, runner.run_graph("diagram", builder, traces.select(signals) if signals else traces))


def create_graph_builder(registry: Registry, method: str, seed: int, options: Mapping[str, Any]) -> GraphBuilder:
    entry = registry.get_entry(method, "graph builder")
    if entry.kind != "graph builder":
        raise SpecError(f"`{method}` is a {entry.kind}, not a graph builder.", "See `stlkit plugins`.")
    option_names = {field.name for field in fields(entry.cls)}
    if "rules" in option_names and "rules" not in options:
        hint = f"Use it in a spec, as `graph diagram = {method}(rules) on data`; from Python, pass `rules=`."
        raise SpecError(f"`{method}` needs formulas in its `rules` option.", hint)
    seed_option = {"seed": seed} if "seed" in option_names else {}
    return cast(GraphBuilder, registry.create_component(method, **options, **seed_option))


def _load_traces(data: Any, time: Any, registry: Registry) -> Traces:
    if isinstance(data, str | os.PathLike) or (is_data_frame(data) and isinstance(time, str)):
        return read_traces(data, time=time, format_loader=registry.load_formats)
    if isinstance(data, Mapping) and (time is None or isinstance(time, str)) and (time or "time") in data:
        data = dict(data)
        time = data.pop(time or "time")
    return to_traces(data.traces() if isinstance(data, Log) else data, time=time)
