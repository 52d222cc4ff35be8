"""The source `naval`: the naval case of the classification paper in docs/learning.md."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from stlkit.plugin import Traces, component
from stlkit_plugins.simulators.waypoints import interpolate_waypoints

_ROUTES = {
    "normal": [(78, 40), (58, 33), (40, 29), (24, 27), (8, 26)],
    "island": [(78, 38), (58, 27), (44, 16), (26, 25), (8, 26)],
    "turns_back": [(78, 40), (58, 33), (38, 30), (48, 35), (64, 41)],
}
_STEP_COUNT = 61


@component
class Naval:
    """Simulated ships that approach a harbour, with positions `x` and `y` over 61 steps.

    Half are `normal`. A quarter call at an `island` to the south, and a quarter are `turns_back`: they come
    near the harbour and return to the open sea.
    """

    n: Annotated[int, Interval(ge=4, le=1_000_000)] = 2000
    """The number of ships."""
    noise: Annotated[float, Ge(0)] = 0.3
    """The standard deviation of the error in each position."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed."""

    def load(self) -> Traces:
        rng = np.random.default_rng([self.seed, self.n])
        labels = rng.permutation(np.resize([0, 1, 0, 2], self.n))
        waypoints = np.array(list(_ROUTES.values()), float)[labels]
        waypoints += rng.uniform(-1, 1, waypoints.shape) * [5, 3]
        arrival_times = np.linspace(0, _STEP_COUNT - 1, 5) + rng.uniform(-4, 4, (self.n, 5)) * [0, 1, 1, 1, 1]
        paths = interpolate_waypoints(waypoints, arrival_times, _STEP_COUNT)
        paths += rng.normal(0, self.noise, paths.shape)
        return Traces.from_arrays(paths, np.array(list(_ROUTES))[labels], ("x", "y"), source=repr(self))
