"""Reduces the number of switches in a counterexample."""

from collections.abc import Generator

import numpy as np

from stlkit.falsification.space import InputSpace
from stlkit.signals import Floats

type Simplification = Generator[Floats, bool, Floats]
"""Yields simpler candidates, receives whether each is still a counterexample, and returns the last that was."""


def simplify_point(space: InputSpace, point: Floats) -> Simplification:
    point = yield from _hold_tail(space, point)
    for coordinates in space.slices:
        if np.ptp(values := point[coordinates]):
            candidate = point.copy()
            candidate[coordinates] = np.sort(values)[len(values) // 2]
            point = candidate if (yield candidate) else point
    return (yield from _merge_runs(space, point))


def _hold_tail(space: InputSpace, point: Floats) -> Simplification:
    """Bisect for the earliest switch from which all inputs can stay constant: later ones follow the violation."""
    times = space.coordinate_times
    switch_times = np.unique(times[space.find_switches(point)])
    low, high = 0, len(switch_times)
    while low < high:
        middle = (low + high) // 2
        candidate = point[np.maximum.accumulate(np.arange(len(point)) * (times < switch_times[middle]))]
        if (yield candidate):
            point, high = candidate, middle
        else:
            low = middle + 1
    return point


def _merge_runs(space: InputSpace, point: Floats) -> Simplification:
    """Remove the smallest switches first, in groups whose size doubles on a success and halves on a failure."""
    required: set[int] = set()
    group_size = max(len(space.find_switches(point)) // 3, 1)
    while True:
        candidate, removed = point, list[int]()
        while len(removed) < group_size and (merge := _remove_smallest_switch(space, candidate, required)):
            candidate = merge[0]
            removed.append(merge[1])
        if not removed:
            return point
        if (yield candidate):
            point, group_size = candidate, 2 * len(removed)
        else:
            required.update(removed if len(removed) == 1 else ())
            group_size = max(len(removed) // 2, 1)


def _remove_smallest_switch(space: InputSpace, point: Floats, required: set[int]) -> tuple[Floats, int] | None:
    """Return `point` with the shorter run at one switch set to the value of the longer, and that switch."""
    switches = space.find_switches(point)
    if not len(optional := switches[~np.isin(switches, list(required))]):
        return None
    edges = np.union1d(switches, [0, *(coordinates.stop for coordinates in space.slices)])
    starts, stops = edges[edges.searchsorted(optional) - 1], edges[edges.searchsorted(optional) + 1]
    index = (abs(point[optional] - point[starts]) * np.minimum(optional - starts, stops - optional)).argmin()
    start, switch, stop, merged = starts[index], int(optional[index]), stops[index], point.copy()
    merged[start:stop] = point[start if switch - start >= stop - switch else switch]
    return merged, switch
