"""The source `vehicle`: a substitute for the vehicle case of the causal paper in docs/discovery.md."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from stlkit.plugin import Traces, component


@component
class Vehicle:
    """Simulated drives, in which the pedal opens the throttle, which raises rpm, which raises speed.

    The true edges are those three. Pedal and throttle are in percent and speed is in km/h. Drives are
    labelled `positive`, and runs in which the car stands with its engine idling `negative`.
    """

    moving: Annotated[int, Interval(ge=1, le=1000)] = 9
    """The number of drives."""
    idle: Annotated[int, Interval(ge=0, le=1000)] = 3
    """The number of runs at a standstill."""
    steps: Annotated[int, Interval(ge=10, le=100_000)] = 3000
    """The length of each trace."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed."""

    def load(self) -> Traces:
        rng = np.random.default_rng(self.seed)
        is_moving = np.arange(self.moving + self.idle) < self.moving
        shape = (self.steps, len(is_moving))
        pedal, throttle, speed = np.zeros((3, *shape))
        rpm = np.full(shape, 800.0)
        pedal_target = np.zeros(len(is_moving))
        for step in range(3, self.steps):
            noise = rng.normal(size=(4, len(is_moving)))
            new_target = np.maximum(rng.uniform(-25, 80, len(is_moving)), 0)
            pedal_target = np.where(rng.random(len(is_moving)) < 1 / 60, new_target, pedal_target)
            pedal[step] = is_moving * np.clip(0.7 * pedal[step - 1] + 0.3 * pedal_target + 1.5 * noise[0], 0, 100)
            throttle[step] = np.clip(0.5 * throttle[step - 1] + 0.45 * pedal[step - 2] + 5 + noise[1], 0, 100)
            rpm[step] = 0.85 * rpm[step - 1] + 0.15 * (400 + 45 * throttle[step - 3]) + 40 * noise[2]
            acceleration = 0.0008 * (rpm[step - 2] - 900) - 0.01 * speed[step - 1]
            speed[step] = is_moving * np.maximum(speed[step - 1] + acceleration + 0.15 * noise[3], 0)
        signals = {"pedal": pedal.T, "throttle": throttle.T, "rpm": rpm.T, "speed": speed.T}
        return Traces.from_arrays(signals, np.where(is_moving, "positive", "negative"), source=repr(self))
