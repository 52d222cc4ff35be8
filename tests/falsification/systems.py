"""Small systems to falsify."""

import numpy as np

import stlkit


def integrate_input(time, inputs):
    """`y` is the integral of `u`, so it stays within ±10."""
    return {"y": np.append(0, np.cumsum(inputs["u"][:-1] * np.diff(time)))}


def falsify(requirements, system=integrate_input, **options):
    defaults = {"inputs": {"u": (-1, 1)}, "duration": 10, "time_step": 0.1, "segments": 5, "budget": 100}
    return stlkit.falsify(requirements, system, **defaults | options)


class Recorder:
    """Calls `system`, and keeps the inputs of each call."""

    def __init__(self, system=integrate_input):
        self.system, self.calls = system, []

    def __call__(self, time, inputs):
        self.calls.append(inputs)
        return self.system(time, inputs)


# Violated only if `y` rises above 3.5 and later falls below -1.5.
SWING = "always (y > 3.5 -> always (y > -1.5))"
