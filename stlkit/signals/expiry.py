"""Hold limits: which intervals between a signal's samples are gaps, and when the held value expires in them."""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from stlkit.signals.arrays import Floats

Indices = NDArray[np.intp]

HOLD_INTERVAL_COUNT = 32
EARLY_INTERVAL_COUNT = 8

_HOLD_FACTOR = 10
_EARLY_HOLD_FACTOR = 100
_TOLERANCE_FACTOR = 1 + 1e-7  # Rounding must not expire a sample whose age equals its hold limit.
_BLOCK_SIZE = 1 << 16


def cannot_expire(times: Floats, end: float, hold: float | None) -> bool:
    """A fast sufficient condition, which most logs meet."""
    min_interval, max_interval = np.inf, 0.0
    for start in range(0, len(times) - 1, _BLOCK_SIZE):
        intervals = np.diff(times[start : start + _BLOCK_SIZE + 1])
        min_interval, max_interval = min(min_interval, intervals.min()), max(max_interval, intervals.max())
    limit = _HOLD_FACTOR * min_interval if hold is None else hold
    return len(times) > 1 and bool(max(max_interval, end - times[-1]) <= limit)


def find_expiries(
    times: Floats,
    end: float,
    hold: float | None = None,
    known_gaps: NDArray[np.bool_] | None = None,
    is_complete: bool = True,
) -> tuple[Indices, Floats]:
    """Return the indices of the distinct `times` that expire before the next sample or `end`, and when they do.

    The limit is `hold`, or else ten times the mean of the last 32 intervals, leaving out those that were gaps unless
    all were. That mean is unreliable for the first eight samples, so the interval to the next one must also exceed
    100 times both the third longest of the first 32 intervals and the shorter of the first two.

    A stream passes `known_gaps`, which says for each of the first samples whether it expired; those are not returned.
    Unless `times` `is_complete`, further samples can show that one of the first eight does not expire.
    """
    known_gaps = np.empty(0, bool) if known_gaps is None else known_gaps
    if hold is not None:
        expiry_times = _add_limit(times, hold)
    else:
        expiry_times = _compute_default_expiries(times, end, known_gaps, is_complete)
    indices = np.flatnonzero(expiry_times < np.append(times[1:], end))
    indices = indices[indices >= len(known_gaps)]
    return indices, expiry_times[indices]


def _add_limit(times: Floats, limits: Floats | float) -> Floats:
    return np.nextafter(times + limits * _TOLERANCE_FACTOR, np.inf)


def _compute_default_expiries(times: Floats, end: float, known_gaps: NDArray[np.bool_], is_complete: bool) -> Floats:
    next_times, head = np.append(times[1:], end), times[:HOLD_INTERVAL_COUNT]
    spans = np.append(head - head[:1], times[HOLD_INTERVAL_COUNT:] - times[:-HOLD_INTERVAL_COUNT])
    limits = spans * (_HOLD_FACTOR / HOLD_INTERVAL_COUNT)
    limits[: len(head)] = spans[: len(head)] * (_HOLD_FACTOR / np.maximum(np.arange(len(head)), 1))
    expiry_times = _add_limit(times, limits)
    intervals = np.diff(times[: HOLD_INTERVAL_COUNT + 1])
    is_early_held = intervals[:EARLY_INTERVAL_COUNT] <= _compute_early_limit(intervals, is_complete)
    expiry_times[: len(is_early_held)][is_early_held] = np.inf
    expiry_times[: len(known_gaps)] = np.where(known_gaps, -np.inf, np.inf)
    # So far each mean includes gaps. Recompute it for the samples that follow one, which can reveal further gaps.
    index = 0
    for first_gap in np.flatnonzero(expiry_times < next_times).tolist():
        if first_gap < index:
            continue
        gap_indices, gap_lengths, index = deque[int](), deque[float](), first_gap
        while index < len(times) and (gap_indices or index == first_gap):
            time, expiry_time = times.item(index), expiry_times.item(index)
            if 0 < len(gap_indices) < HOLD_INTERVAL_COUNT and math.isfinite(expiry_time):
                count = min(index, HOLD_INTERVAL_COUNT) - len(gap_indices)
                limit = (spans.item(index) - sum(gap_lengths)) * (_HOLD_FACTOR / count) if count else 0.0
                expiry_times[index] = expiry_time = math.nextafter(time + limit * _TOLERANCE_FACTOR, math.inf)
            if expiry_time < (next_time := next_times.item(index)):
                gap_indices.append(index)
                gap_lengths.append(next_time - time)
            if gap_indices[0] == index - HOLD_INTERVAL_COUNT:
                gap_indices.popleft()
                gap_lengths.popleft()
            index += 1
    return expiry_times


def _compute_early_limit(intervals: Floats, is_complete: bool) -> float:
    """Use the third longest, so that two gaps do not mask each other. The first two let a stream decide sooner."""
    if len(intervals) < 2:
        return math.inf if is_complete else 0.0
    reference = max(intervals[:2].min(), np.sort(intervals)[-3] if len(intervals) > 2 else 0.0)
    return float(_EARLY_HOLD_FACTOR * _TOLERANCE_FACTOR * reference)
