"""Interpolation of paths between waypoints."""

import numpy as np

from stlkit.plugin import Floats


def interpolate_waypoints(waypoints: Floats, arrival_times: Floats, step_count: int, min_jerk: bool = False) -> Floats:
    """Return paths (traces, signals, steps) that reach `waypoints` (traces, count, signals) at `arrival_times`.

    Segments are linear, or with `min_jerk` start and end at rest.
    """
    starts, durations = arrival_times[:, :-1, None], np.diff(arrival_times)[:, :, None]
    progress = np.clip((np.arange(step_count) - starts) / durations, 0, 1)
    if min_jerk:
        progress = progress**3 * (10 - 15 * progress + 6 * progress**2)
    paths: Floats = waypoints[:, 0, :, None] + np.diff(waypoints, axis=1).swapaxes(1, 2) @ progress
    return paths
