"""Downsamples lines and intervals to screen resolution, preserving every spike and every episode."""

import math
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Literal

import numpy as np

from stlkit.results.blocks import MarkedInterval, Tone, Track
from stlkit.signals import Floats

type TruthCell = Literal["false", "unknown", "true", "outside", "changes"]

_TRUTH_CELLS: tuple[TruthCell, ...] = ("false", "unknown", "true", "outside", "changes")
_TONES_BY_PRIORITY: tuple[Tone, ...] = ("plain", "good", "faint", "warning", "bad")


def downsample_line(x: Floats, y: Floats, bucket_count: int) -> tuple[Floats, Floats]:
    """Return the minimum, the maximum, the first non-finite and the last point of each equal-width bucket of `x`."""
    if len(x) <= 3 * bucket_count:
        return x, y
    if np.all(x[1:] >= x[:-1]):
        starts = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], bucket_count + 1)[:-1]))
    else:
        starts = np.arange(bucket_count) * len(x) // bucket_count
    selected = {0}
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(x)], strict=True):
        bucket = y[start:stop]
        argmin, argmax = bucket.argmin(), bucket.argmax()
        if not math.isfinite(bucket.item(argmin) - bucket.item(argmax)):
            is_finite = np.isfinite(bucket)
            argmin, argmax = np.where(is_finite, bucket, np.inf).argmin(), np.where(is_finite, bucket, -np.inf).argmax()
            selected.add(start + int(is_finite.argmin()))
        selected.update((start + int(argmin), start + int(argmax), stop - 1))
    indices = sorted(selected)
    return x[indices], y[indices]


def rasterize_intervals(intervals: Sequence[MarkedInterval], start: float, end: float, count: int) -> list[Tone]:
    """Return the highest-priority tone in each of `count` equal cells. Every interval covers at least one cell."""
    priorities = np.zeros(count, int)
    for priority, tone in enumerate(_TONES_BY_PRIORITY):
        bounds = np.array([interval[:2] for interval in intervals if interval[2] == tone], float).reshape(-1, 2)
        if end > start:
            cells = np.clip((bounds - start) * (count / (end - start)), 0, count - 1).astype(int)
        else:
            cells = np.tile([0, count - 1], (len(bounds), 1))
        deltas = np.bincount(cells[:, 0], minlength=count) - np.bincount(cells[:, 1] + 1, minlength=count)[:count]
        priorities[np.cumsum(deltas) > 0] = priority
    return [_TONES_BY_PRIORITY[priority] for priority in priorities]


def rasterize_track(track: Track, start: float, end: float, count: int) -> list[TruthCell]:
    """Return the truth in each of `count` equal cells. Every value, even that of one instant, reaches a cell."""
    positions = ((track.times - start) * (count / (end - start))).round(6)
    firsts = np.floor(positions[:-1]).clip(0, count - 1).astype(int)
    stops = np.ceil(positions[1:]).clip(firsts + 1, count).astype(int)
    is_covered = []
    for mask in (track.truths < 0, track.truths == 0, track.truths > 0):
        deltas = np.bincount(firsts[mask], minlength=count + 1) - np.bincount(stops[mask], minlength=count + 1)
        is_covered.append(deltas.cumsum()[:count] > 0)
    value_counts = np.sum(is_covered, axis=0)
    indices = np.select([value_counts == 0, value_counts > 1], [3, 4], np.argmax(is_covered, axis=0))
    return [_TRUTH_CELLS[index] for index in indices]


def find_tone_runs[T](cells: Sequence[T]) -> list[tuple[int, int, T]]:
    """Return (start index, length, tone) for each run of equal `cells`."""
    runs = [(len(list(run)), tone) for tone, run in groupby(cells)]
    starts = accumulate((length for length, _ in runs), initial=0)
    return [(start, *run) for start, run in zip(starts, runs, strict=False)]
