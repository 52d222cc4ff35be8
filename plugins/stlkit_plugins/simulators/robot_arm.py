"""The source `robot_arm`: a substitute for the robot case of the classification paper in docs/learning.md."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from stlkit.plugin import Traces, component
from stlkit_plugins.simulators.waypoints import interpolate_waypoints

_SIGNALS = ("x", "y", "z", "yaw", "grip")
_BLOCK, _DRAWER, _BUTTON = (0, 45, 2), (12, 30, 0), (-12, 50, 4)
# For each task: the object's position, the hand's displacement in x, y, z and yaw, and the grip width.
_TASKS = {
    "lift_block": (_BLOCK, (0, 0, 10, 0), 4),
    "push_left": (_BLOCK, (-10, 0, 0, 0), 0),
    "push_right": (_BLOCK, (10, 0, 0, 0), 0),
    "rotate_left": (_BLOCK, (0, 0, 2, 50), 4),
    "rotate_right": (_BLOCK, (0, 0, 2, -50), 4),
    "open_drawer": (_DRAWER, (0, -12, 0, 0), 2),
    "close_drawer": (_DRAWER, (0, 12, 0, 0), 0),
    "press_button": (_BUTTON, (0, 0, -3, 0), 0),
}
_OPEN_GRIP = 8
_SAMPLING_RATE = 20
_MIN_LENGTH, _MAX_LENGTH = 50, 70


@component
class RobotArm:
    """A simulated robot hand that does one of eight tasks at a table, sampled at 20 Hz for 2.5 to 3.5 s.

    It lifts, pushes or rotates a block, opens or closes a drawer, or presses a button. `x`, `y`, `z` and the
    fingers' `grip` are in centimetres, and `yaw` is in degrees. Positions, timing and distances vary between traces.
    """

    n: Annotated[int, Interval(ge=4, le=1_000_000)] = 1600
    """The number of traces."""
    noise: Annotated[float, Ge(0)] = 1.0
    """A factor on the waypoint and sensor noise."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed."""

    def load(self) -> Traces:
        rng = np.random.default_rng([self.seed, self.n])
        labels = rng.permutation(self.n) % len(_TASKS)
        position, displacement, grip = (np.array(part, float)[labels] for part in zip(*_TASKS.values(), strict=True))
        start = np.array([0, 40, 20, 0, _OPEN_GRIP]) + rng.normal(0, [8, 6, 4, 15, 0], (self.n, 5))
        reached = np.column_stack([position, np.zeros(self.n), np.full(self.n, _OPEN_GRIP)])
        reached += rng.normal(0, [7, 5, 1, 20, 0], reached.shape)
        holding = np.column_stack([reached[:, :4], grip])
        moved = holding + np.column_stack([displacement * rng.uniform(0.3, 1.3, (self.n, 1)), np.zeros(self.n)])
        waypoints = np.stack([start, reached, holding, moved], axis=1)
        jitter = self.noise * np.array([1.2, 1.2, 1.0, 6, 0.7])
        waypoints += rng.normal(0, jitter, waypoints.shape)
        lengths = rng.integers(_MIN_LENGTH, _MAX_LENGTH + 1, self.n)
        arrival_fractions = np.array([0, 0.4, 0.55, 0.92]) + rng.uniform(-0.06, 0.06, (self.n, 4))
        paths = interpolate_waypoints(waypoints, arrival_fractions * lengths[:, None], _MAX_LENGTH, min_jerk=True)
        paths += rng.normal(0, jitter[:, None] / 10, paths.shape)
        return Traces.from_arrays(
            [path[:, :length] for path, length in zip(paths, lengths, strict=True)],
            np.array(list(_TASKS))[labels],
            _SIGNALS,
            time=[np.arange(length) / _SAMPLING_RATE for length in lengths],
            source=repr(self),
        )
