"""The source `synthetic`: a substitute for the many-class case of the classification paper in docs/learning.md."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from stlkit.plugin import Traces, component
from stlkit_plugins.simulators.waypoints import interpolate_waypoints

_CORNERS = {"ne": (1, 1), "nw": (-1, 1), "sw": (-1, -1), "se": (1, -1)}
_STEPS_PER_VISIT = 20


@component
class Synthetic:
    """A simulated point (`x`, `y`) that visits corners of a square, in an order that names its class.

    Class `ne_sw` goes north-east and then south-west. Later classes in the list (`ne`, `nw`, `sw`, `se`, and
    so on for each visit) are noisier, so one threshold for all classes would cover them less often.
    """

    n: Annotated[int, Interval(ge=4, le=1_000_000)] = 3200
    """The number of traces."""
    visits: Annotated[int, Interval(ge=1, le=4)] = 2
    """The number of corners per trace. There are 4 classes for one, 16 for two and 64 for three."""
    noise: Annotated[float, Ge(0)] = 0.7
    """The standard deviation of the last class's waypoints. That of the first class is a third of it."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed."""

    def load(self) -> Traces:
        rng = np.random.default_rng([self.seed, self.n])
        class_count = len(_CORNERS) ** self.visits
        class_indices = rng.permutation(self.n) % class_count
        order = np.column_stack(np.unravel_index(class_indices, (len(_CORNERS),) * self.visits))
        targets = np.array(list(_CORNERS.values()), float)[order]
        noise_factors = np.linspace(1 / 3, 1, class_count)[class_indices, None, None]
        targets += rng.normal(0, self.noise, targets.shape) * noise_factors
        waypoints = np.concatenate([np.zeros((self.n, 1, 2)), targets.repeat(2, axis=1)], axis=1)
        arrival_times = np.arange(2 * self.visits + 1) * _STEPS_PER_VISIT / 2 + rng.uniform(-3, 3, waypoints.shape[:2])
        paths = interpolate_waypoints(waypoints, arrival_times, self.visits * _STEPS_PER_VISIT + 1, min_jerk=True)
        labels = ["_".join(corners) for corners in np.array(list(_CORNERS))[order]]
        return Traces.from_arrays(paths + rng.normal(0, 0.1, paths.shape), labels, ("x", "y"), source=repr(self))
