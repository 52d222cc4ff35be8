"""The options of a falsification, which a spec's step, the command and the function share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from annotated_types import Ge

from stlkit.plugin import Duration, Formula, Strategy, System, component, hookimpl


@component
class InputSearch:
    """The options of a `falsify` step, which searches for inputs that violate the spec's requirements.

    The system may supply `inputs`, `parameters`, `duration`, `time_step` and `segments`, as `chasing_cars` does.
    """

    system: System | None = None
    """The system to simulate. If it is omitted, `stlkit falsify` needs `--system`."""
    inputs: Mapping[str, Any] | None = None
    """The domain of each input: a range such as `[0, 100]`, or levels such as `{levels: [0, 1]}`."""
    parameters: Mapping[str, Any] | None = None
    """The domain of each value that is constant during a simulation."""
    duration: Duration | None = None
    """The length of a simulation."""
    time_step: Duration | None = None
    """The interval between samples; by default a thousandth of `duration`."""
    segments: Annotated[int, Ge(1)] | None = None
    """The number of pieces, of equal length, of each input; 10 by default."""
    interpolation: Literal["constant", "linear"] = "constant"
    """The shape of a continuous input within a segment."""
    assume: Formula | None = None
    """A formula over the inputs and parameters. Inputs that violate it are not simulated."""
    budget: Annotated[int, Ge(1)] = 300
    """The maximum number of simulations of the search."""
    strategy: Strategy | None = None
    """The search strategy; `guided()` by default."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed."""
    batch_size: Annotated[int, Ge(1)] | None = None
    """The number of simulations that run at once; by default 1, or the number of workers if simulations are slow."""
    timeout: Duration | None = None
    """The wall-clock time after which a simulation is ended, and counted as failed."""
    simplification_budget: Annotated[int, Ge(0)] = 20
    """The maximum number of further simulations that simplify each counterexample."""
    allow_pending: bool = False
    """Whether a deadline that is still open at the end of the closest run counts as passed."""


@hookimpl
def stlkit_parts() -> list[type]:
    return [InputSearch]
