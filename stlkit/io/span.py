"""The time span of a log whose topics have separate time axes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Span = tuple[Any, Any]  # In the type of the timestamps, so that integers stay exact.

EDGE_SAMPLE_COUNT = 8
_MIN_SAMPLE_COUNT = 3
_STRAY_FACTOR = 10  # A stray sample or topic is this many of its intervals or durations away from the others.


def find_log_span(read_axes: Iterable[NDArray[Any]], other_axes: Iterable[NDArray[Any]]) -> Span:
    """Return the first and last time of a log, or (0, 0) if it has no samples.

    The span covers all of `read_axes`, so no requested sample is lost. It also covers the regularly sampled part of
    `other_axes`, so a signal that stops early is unknown afterwards, unless they are on an unrelated time base.

    Args:
        read_axes: The sorted times of the topics that are read.
        other_axes: The sorted times of other topics. The first and last `EDGE_SAMPLE_COUNT` of each suffice.
    """
    read_axes = [axis for axis in read_axes if len(axis)]
    anchors = [span for axis in read_axes if (span := _find_regular_span(axis))]
    spans = sorted(span for axis in other_axes if (span := _find_regular_span(axis)))
    anchors = anchors or spans[len(spans) // 2 :][:1]
    bounds = [time.item() for axis in read_axes for time in (axis[0], axis[-1])]
    if anchors:
        start, end = min(first for first, _ in anchors), max(last for _, last in anchors)
        for first, last in spans + spans[::-1]:
            if max(first - end, start - last) <= _STRAY_FACTOR * max(end - start, last - first):
                start, end = min(start, first), max(end, last)
        bounds += [start, end]
    return min(bounds, default=0), max(bounds, default=0)


def _find_regular_span(times: NDArray[Any]) -> Span | None:
    """Return the span of `times` without isolated leading and trailing samples, or None if they are too few."""
    times = np.unique(np.concatenate([times[:EDGE_SAMPLE_COUNT], times[-EDGE_SAMPLE_COUNT:]]))
    if len(times) < _MIN_SAMPLE_COUNT:
        return None
    intervals = np.diff(times)
    median = np.sort(intervals)[(len(intervals) - 1) // 2]
    regular = np.flatnonzero(intervals / _STRAY_FACTOR <= median)
    return times[regular[0]].item(), times[regular[-1] + 1].item()
