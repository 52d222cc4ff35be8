"""The interfaces of systems and search strategies. A point is an input, encoded in the unit cube."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from stlkit.signals import Floats


class Trial(NamedTuple):
    """The result at `point`, for one requirement.

    `margin` and `robustness` are infinite, and `features` is None, if the simulation failed or did not run.
    `features` are subsampled traces of what the requirement reads. `infeasibility` is positive if `point` violates the
    assumption.
    """

    point: Floats
    margin: float = np.inf
    robustness: float = np.inf
    features: Floats | None = None
    infeasibility: float = 0.0

    @property
    def cost(self) -> tuple[float, float, float]:
        """The sort key. Where no trigger fires, the margin is infinite and the robustness leads toward a trigger."""
        return self.infeasibility, self.margin, self.robustness


class SearchProblem(Protocol):
    """One requirement over the input space."""

    @property
    def channels(self) -> NDArray[np.intp]:
        """For each coordinate, the index of its input or parameter. A channel's coordinates are in time order."""

    def snap_points(self, points: Floats) -> Floats:
        """Return `points` clipped to the cube, with one representative coordinate for each discrete level."""

    def measure_infeasibility(self, point: Floats) -> float:
        """Return 0 if `point` meets the assumption, and otherwise a positive distance. It costs no simulation."""

    @property
    def variant_count(self) -> int:
        """The number of objectives. Variant 0 is the requirement, and the others are terms that it can mask."""

    def score_features(self, features: Floats, variant: int = 0) -> tuple[Floats, Floats]:
        """Return the approximate margin and robustness of each row of `features`, such as predictions."""


class Search(Protocol):
    def propose_point(self) -> Floats:
        """Return the next point to simulate. A batch takes several proposals before any is recorded."""

    def record_trial(self, trial: Trial, is_own: bool) -> None:
        """Receive each proposal's trial, in order, and with `is_own` false those of other requirements' searches."""


@runtime_checkable
class Strategy(Protocol):
    def start_search(self, problem: SearchProblem, rng: np.random.Generator) -> Search:
        """Return a search whose only source of randomness is `rng`."""


@runtime_checkable
class System(Protocol):
    """An optional mapping `defaults` supplies `inputs`, `parameters`, `duration`, `time_step` or `segments`."""

    def simulate(self, time: Floats, inputs: Mapping[str, Any]) -> Any:
        """Return arrays over `time` by name, or a table with a `time` column. In `inputs`, a parameter is a scalar."""
