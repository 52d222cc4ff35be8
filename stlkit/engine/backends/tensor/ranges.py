"""The static description of a reduction over index ranges, which the plain, CPU and Triton kernels share.

Each range is split at a pivot, and the ranges of a group share theirs. Two scans, which run outward from the pivot,
then serve the whole group, so the cost per range is constant.

For until, an element is the map r -> max(floor, gain + min(knee, r)); an instant has floor = q, knee = p and gain = 0.
Exact or smooth, such maps compose to one of the same form:

    floor = max(floor1, gain1 + min(knee1, floor2))
    knee = min(max(knee1, floor2) - gain2, knee2)
    gain = gain1 + gain2 - 2 * max(floor2 - knee1, 0)

Reversing the order and exchanging floor with -knee leaves these equations unchanged. So the near side of the pivot,
where each instant is prepended, can use the scan of the far side on such mirrored elements.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from stlkit.engine.native.jit import kernel
from stlkit.engine.native.pointers import Ints

# PAIR has no window: it is the maximum of the two operands at one index.
MAX, SUM, UNTIL, SINCE, PAIR = range(5)
# Smooth kernels replace infinity with the largest finite value divided by this, because inf - inf is NaN.
HEADROOM = 32


class Layout(NamedTuple):
    """Ranges within `size` elements, which start at column `values_start` or `others_start` of the operands.

    Without an index array, range i is `first + i : stop + i`, clipped. For until, the `others` are the left operand.
    """

    reduction: int
    size: int
    range_count: int
    first: int = 0
    stop: int = 1
    max_length: int = 1
    group_count: int = 1
    values_start: int = 0
    others_start: int = 0


class Scalars(NamedTuple):
    """An operand is read as `sign * (element - threshold)`. `sharpness` is infinite for the exact semantics."""

    sharpness: float = math.inf
    result_sign: float = 1.0
    values_sign: float = 1.0
    values_threshold: float = 0.0
    others_sign: float = 1.0
    others_threshold: float = 0.0


class IndexRanges(NamedTuple):
    """`indices` concatenates the firsts, the stops and the group boundaries. Ranges of constant width need none."""

    layout: Layout
    indices: Ints | None = None

    @classmethod
    def from_edges(cls, reduction: int, firsts: Ints, stops: Ints, size: int) -> Self:
        """Describe the slices `firsts[i]:stops[i]`. Both arrays are non-decreasing, and are clipped to `size`."""
        firsts, stops, count = firsts.clip(0, size), stops.clip(0, size), len(firsts)
        layout = Layout(reduction, size, count, max_length=int((stops - firsts).max(initial=1)))
        first, stop = _find_constant_offset(firsts, size), _find_constant_offset(stops, size)
        if first is not None and stop is not None and first < stop:
            return cls(layout._replace(first=first, stop=stop, group_count=-(-count // (stop - first))))
        group_count = _find_groups(firsts, stops, boundaries := np.empty(count + 1, np.int64))
        indices = np.concatenate([firsts, stops, boundaries[: group_count + 1]])
        return cls(layout._replace(group_count=group_count), indices)


def _find_constant_offset(edges: Ints, size: int) -> int | None:
    """Return the offset for which `edges[i]` is `i + offset`, clipped, if there is one."""
    index = int(edges.searchsorted(1))
    offset = int(edges[index]) - index if index < len(edges) else 1 - len(edges)
    return offset if np.array_equal(edges, np.arange(offset, offset + len(edges)).clip(0, size)) else None


@kernel
def _find_groups(firsts: Ints, stops: Ints, boundaries: Ints) -> int:
    """A group's pivot is the stop of its first range. Return the number of groups."""
    pivot = group_count = 0
    for window in range(len(firsts)):
        if pivot <= firsts[window]:
            pivot, boundaries[group_count] = stops[window], window
            group_count += 1
    boundaries[group_count] = len(firsts)
    return group_count
