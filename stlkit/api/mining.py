"""`stlkit.mine`."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

from stlkit.api.checking import is_spec_path, make_log_sources
from stlkit.errors import SpecError
from stlkit.language.loader import read_spec_text
from stlkit.language.syntax import SourceFile
from stlkit.mining import mine_parameters
from stlkit.pipeline.context import ParallelContext
from stlkit.plugin import Registry
from stlkit.results.mining import MiningResult


def mine(
    spec: str | os.PathLike[str],
    data: Any,
    time: Any = None,
    *,
    coverage: float | None = None,
    allow_pending: bool = False,
    plugins: Iterable[object] = (),
    cluster: str | None = None,
    **options: Any,
) -> MiningResult:
    """Find the tightest values of a spec's `param`s with which every log passes.

    Args:
        spec: The path or the text of the spec.
        data, time, allow_pending, plugins, cluster, options: As in `check`.
        coverage: If given, find the value of a single parameter with which a new log passes with this probability.

    Returns:
        A result with the values in `.parameters`, any Pareto front in `.front` and the completed spec in `.spec`.

    Raises:
        SpecError: The spec is invalid, has no parameter or is not monotonic in one, or `coverage` is invalid.
        DataError: A log cannot be read, no value in range passes, or there are too few logs for `coverage`.
    """
    if not isinstance(spec, str | os.PathLike):
        raise SpecError(f"`spec` must be a path or the text of a spec, not {type(spec).__name__}.")
    is_path = not isinstance(spec, str) or is_spec_path(spec)
    spec_file = SourceFile(os.fspath(spec), read_spec_text(spec)) if is_path else SourceFile("<spec>", str(spec))
    registry = Registry(plugins, warnings.warn)
    sources, parallel_map = make_log_sources(data, time, options, registry), ParallelContext(cluster).map
    return mine_parameters(
        spec_file, sources, parallel_map, coverage=coverage, allow_pending=allow_pending, functions=registry.functions
    )
