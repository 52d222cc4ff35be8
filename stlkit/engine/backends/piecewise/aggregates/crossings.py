"""Finds the instants within cells at which a margin changes its sign, and turns cells into constant pieces."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stlkit.engine.backends.piecewise.aggregates.program import Enclosure
from stlkit.engine.backends.piecewise.aggregates.sliding import TIME_ROUNDING
from stlkit.engine.native.edge_kernels import RELATIVE_TOLERANCE
from stlkit.engine.native.instants import RANK_AFTER, Key, precedes
from stlkit.engine.native.jit import helper, inline, kernel
from stlkit.engine.native.pointers import Ints
from stlkit.signals import Floats

MAX_PIECES_PER_SEGMENT = 4
_MAX_BISECTIONS = 20  # The remaining millionth of a cell is taken as linear.
_MAX_SEGMENTS_PER_CELL = 64  # That are undecided at one depth.
_TOUCHING_MARGIN = 1e-200
_MAX_CROSSING_ERROR = 2.0**-14  # As a share of a segment.
_LIMIT_WIDTH = 2.0**-24  # The share of a segment that holds the margin's limit at its end.


class Segments(NamedTuple):
    """Parts of `cells`, from the times `starts` to `ends`, with the margin's limits there."""

    cells: Ints
    starts: Floats
    ends: Floats
    first_margins: Floats
    last_margins: Floats

    def select(self, selection: Any) -> Segments:
        return Segments(*(field[selection] for field in self))

    def split(self, margins: Floats) -> Segments:
        """Return both halves of each segment, given the `margins` at their middles."""
        middles = (self.starts + self.ends) / 2
        halves = self._replace(ends=middles, last_margins=margins), self._replace(starts=middles, first_margins=margins)
        return _concatenate_segments(halves)


def _concatenate_segments(parts: Sequence[Segments]) -> Segments:
    fields: list[Any] = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    return Segments(*fields)


def bisect_segments(
    segments: Segments,
    evaluate: Callable[[Ints, Floats], Floats],
    enclose: Callable[[Segments], Enclosure] | None,
    tolerances: Floats,
    marks_undecided: bool,
) -> Segments:
    """Split `segments` until the margin has one sign within each, or is close to linear. Return them in order.

    `enclose` bounds the margin on segments, unless it is monotonic. Margins within the cells' `tolerances` are ties. If
    the bounds do not converge, the margin becomes unknown with `marks_undecided`, and is otherwise taken as linear.
    """
    finished: list[Segments] = []
    for depth in range(_MAX_BISECTIONS + 1):
        cells, starts, ends, first, last = segments
        is_open = np.sign(first) != np.sign(last)
        is_touching = np.zeros(len(cells), bool)
        if enclose:
            (low, high), tolerance = enclose(segments), tolerances[cells]
            is_tie = (first == 0) & (last == 0) & (low >= -tolerance) & (high <= tolerance)
            is_touching = ~is_open & (first != 0) & (np.abs(np.where(first > 0, low, high)) < _TOUCHING_MARGIN)
            is_open |= ~((low > _TOUCHING_MARGIN) | (high < -_TOUCHING_MARGIN) | is_tie)
        is_open &= (first == first) | (last == last)
        is_divisible = (ends - starts > 64 * TIME_ROUNDING * np.abs(ends)) & (depth < _MAX_BISECTIONS)
        is_touching &= ~is_divisible & (ends > starts)
        is_open &= is_divisible
        if np.count_nonzero(is_open) > _MAX_SEGMENTS_PER_CELL:
            is_undecided = is_open & (np.bincount(cells, is_open)[cells] > _MAX_SEGMENTS_PER_CELL)
            is_open &= ~is_undecided
            if marks_undecided:
                first[is_undecided] = last[is_undecided] = math.nan
        if not (depth or is_open.any() or is_touching.any()):
            return segments
        finished += (
            segments.select(~is_open & ~is_touching),
            segments.select(is_touching).split(np.zeros(is_touching.sum())),
        )
        if not len((segments := segments.select(is_open)).cells):
            break
        segments = segments.split(evaluate(segments.cells, (segments.starts + segments.ends) / 2))
    segments = _concatenate_segments(finished)
    return segments.select(np.lexsort((segments.starts, segments.cells)))


@helper
def _append_piece(out: Any, count: int, key: Key, value: float) -> int:
    """Append a piece, or replace the value of the last one if that is not earlier. Return the new count."""
    if count and not precedes((out[0, count - 1], out[1, count - 1], out[2, count - 1]), key):
        out[3, count - 1] = value
        return count
    out[0, count], out[1, count], out[2, count], out[3, count] = key[0], key[1], key[2], value
    return count + int(count == 0 or value != out[3, count - 1])


@inline
def _locate_crossing(first: float, last: float) -> float:
    """Return the share of a segment after which its margin is zero."""
    share = first / (first - last)
    return share if share == share else 0.5 if math.isinf(last) else 1.0


@helper
def _append_interior(out: Any, count: int, key: Key, end: Key, first: float, last: float, tie: float) -> int:
    """Append the pieces of a margin that goes from `first` at `key` to `last` at `end`, without changing its sign."""
    count = _append_piece(out, count, key, tie if first == 0 else first)
    if first == last:
        return count
    if first == 0:
        count = _append_piece(out, count, (key[0], RANK_AFTER, key[2]), math.copysign(tie, last))
    limit_width = max((end[0] - key[0]) * _LIMIT_WIDTH, 4 * end[2])
    if 2 * (limit_width + key[2]) > end[0] - key[0]:
        return count
    # The limit stays just short of an equal margin at `end`, so that the extreme is reported there.
    limit = last + (first - last) * 2.0**-40 if abs(first - last) < math.inf else last
    return _append_piece(
        out, count, (end[0] - limit_width, 0.0, 0.0), math.copysign(tie, first) if last == 0 else limit
    )


@helper
def _append_crossing(out: Any, count: int, key: Key, end: Key, margins: Any, tie: float) -> int:
    """Like `_append_interior`, for a margin that changes its sign. A crossing within rounding of an end lies there."""
    (first, last, error), width = margins, end[0] - key[0]
    tolerance = end[2] + width * max(min(error / abs(last - first), _MAX_CROSSING_ERROR), RELATIVE_TOLERANCE)
    crossing = key[0] + width * _locate_crossing(first, last)
    if crossing - key[0] <= 2 * tolerance:
        return _append_interior(out, count, key, end, 0.0, last, tie)
    if end[0] - crossing <= 2 * tolerance:
        return _append_interior(out, count, key, end, first, 0.0, tie)
    return _append_interior(out, _append_piece(out, count, key, first), (crossing, 0.0, tolerance), end, 0.0, last, tie)


@kernel
def write_pieces(keys: Floats, segments: Any, unknowns: Floats, tolerances: Floats, tie: float, out: Floats) -> int:
    """Write to the (4, n) array `out` the instants and values of pieces that have the margin's sign at every instant.

    A segment holds its first margin, and at its very end the last, so that a window finds both extremes. `keys` has
    the cells' instants and the one after them. `unknowns` replace NaN in each cell, and `tie` replaces zero.
    """
    (cells, starts, ends, first_margins, last_margins), count = segments, 0
    for index in range(len(cells)):
        cell, first, last = cells[index], first_margins[index], last_margins[index]
        rounding = TIME_ROUNDING * max(abs(starts[index]), abs(ends[index]))
        key = starts[index], 0.0, rounding
        if not index or cells[index - 1] != cell:
            key = keys[0, cell], keys[1, cell], keys[2, cell]
        end = ends[index], 0.0, rounding + key[2] + keys[2, cell + 1]
        if first != first:
            count = _append_piece(out, count, key, unknowns[cell])
        elif end[0] - key[0] <= end[2] or last != last:
            count = _append_interior(out, count, key, end, first, first, tie)
            if end[0] - key[0] > end[2]:
                count = _append_piece(out, count, (key[0], RANK_AFTER, key[2]), unknowns[cell])
        elif np.sign(first) * np.sign(last) < 0:
            count = _append_crossing(out, count, key, end, (first, last, tolerances[cell]), tie)
        else:
            count = _append_interior(out, count, key, end, first, last, tie)
    return count
