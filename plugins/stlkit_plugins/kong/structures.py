"""The temporal structures that Algorithm 2 selects from, and their values on signal windows."""

from functools import cache
from typing import NamedTuple

import numpy as np

from stlkit.plugin import Floats, ast


class TemporalStructure(NamedTuple):
    """The minimum (or maximum) from step `first` to `last` of the maximum (or minimum) `inner_width` steps ahead."""

    is_minimum: bool
    first: int
    last: int
    inner_width: int = 0

    def build_formula(self, predicate: ast.Compare, offset: int) -> ast.Formula:
        """Return the formula whose robustness is the margin of this value, shifted `offset` steps later."""
        is_always = self.is_minimum == (predicate.comparison == ">")
        outer, inner = (ast.Always, ast.Eventually) if is_always else (ast.Eventually, ast.Always)
        body = inner(predicate, ast.steps(0, self.inner_width)) if self.inner_width else predicate
        return outer(body, ast.steps(offset + self.first, offset + self.last)) if offset + self.last else body


@cache
def list_structures(step_count: int, segment_count: int) -> tuple[TemporalStructure, ...]:
    """List the windows over consecutive equal segments, longest first, followed by the nested structures."""
    boundaries = sorted({step_count * index // segment_count for index in range(segment_count + 1)})
    windows = [(start, stop - 1, 0) for start in boundaries for stop in boundaries if stop > start]
    windows.sort(key=lambda window: window[0] - window[1])
    inner_widths = sorted({*range(1, 6), *(round(5 * 1.5**power) for power in range(1, 30))})
    windows += [(0, step_count - 1 - width, width) for width in inner_widths if width < step_count - 1]
    return tuple(TemporalStructure(is_minimum, *window) for window in windows for is_minimum in (True, False))


def evaluate_structures(windows: Floats, structures: tuple[TemporalStructure, ...]) -> Floats:
    """Map `windows` of shape (intervals, traces, steps) to values of shape (intervals, structures, traces)."""
    by_step = np.ascontiguousarray(np.moveaxis(windows, 2, 0))
    rolling = {True: (by_step, 0), False: (by_step, 0)}
    columns = []
    for is_minimum, first, last, inner_width in structures:
        outer, inner = (np.minimum, np.maximum) if is_minimum else (np.maximum, np.minimum)
        # Inner widths are ascending and at most double each time, so each extends the previous rolling result.
        values, width = rolling[is_minimum]
        if inner_width > width:
            values = inner(values[: width - inner_width], values[inner_width - width :])
            rolling[is_minimum] = values, inner_width
        columns.append(outer.reduce(values[first : last + 1]))
    return np.stack(columns, axis=1)
