"""Divides the rows of a batch, or the instants of its rows, among threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numba

MIN_SAMPLES_PER_THREAD = 400_000


def run_partitioned(run: Callable[[tuple[int, ...]], bool], row_count: int, instants: range, sample_count: int) -> bool:
    """Call `run` with (first row, stop row, start, stop) for each part. Return whether all calls returned true.

    It partitions the rows or, if there are too few, the instants. The threads exist for this call only.
    """
    start, stop = instants.start, instants.stop
    count = min(numba.config.NUMBA_NUM_THREADS, sample_count // MIN_SAMPLES_PER_THREAD)  # type: ignore[attr-defined]
    if count < 2:
        return run((0, row_count, start, stop))
    if row_count >= 4 * count or row_count % count == 0:
        partitions = [(low, high, start, stop) for low, high in _split_range(0, row_count, count)]
    else:
        partitions = [(0, row_count, low, high) for low, high in _split_range(start, stop, count)]
    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(run, partition) for partition in partitions[1:]]
        return all([run(partitions[0]), *(future.result() for future in futures)])


def _split_range(start: int, stop: int, count: int) -> list[tuple[int, int]]:
    return list(pairwise(start + (stop - start) * index // count for index in range(count + 1)))
