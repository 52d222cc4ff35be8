"""`stlkit.falsify`."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from stlkit.api.checking import Requirements, to_spec
from stlkit.pipeline.context import ParallelContext
from stlkit.pipeline.falsification import build_input_search, run_input_search
from stlkit.plugin import Registry
from stlkit.report.progress import ProgressBars
from stlkit.results.falsification import FalsificationResult

_DEFAULT_REGISTRY = Registry()


def falsify(
    requirements: Requirements,
    system: Any = None,
    inputs: Mapping[str, Any] | None = None,
    *,
    plugins: Iterable[object] = (),
    cluster: str | None = None,
    **options: Any,
) -> FalsificationResult:
    """Search for inputs with which `system` violates `requirements`.

    Args:
        requirements: As for `check`. A spec's `falsify` step supplies the arguments that are not given here.
        system: A function `simulate(time, inputs)` that returns arrays over `time` by name, or a data frame; a system
            component or its name; or the path of an FMU.
        inputs: The domain of each input: a range `(low, high)`, or a set of levels.
        plugins: Plugins besides the installed ones, as for `run`.
        cluster: The address of a Dask scheduler that runs the simulations.
        options: Those of `stlkit plugins input_search`: `duration`, `time_step` and `timeout` in seconds, `segments`,
            `interpolation`, `parameters`, `assume`, `budget`, `strategy`, `seed`, `batch_size`,
            `simplification_budget` and `allow_pending`.

    Returns:
        The counterexample to each requirement, or else its closest run. After Ctrl-C, the best runs so far.

    Raises:
        SpecError: A requirement or an option is invalid, or no input was found that meets the assumption.
        DataError: Every simulation failed, or the system lacks a signal.
    """
    registry = Registry(plugins, warnings.warn) if plugins else _DEFAULT_REGISTRY
    spec = to_spec(requirements)
    search = build_input_search(spec, registry, {"system": system, "inputs": inputs, **options})
    with closing(ProgressBars()) as progress:
        return run_input_search(spec, search, registry, ParallelContext(cluster, progress))
