"""Workers that persist across batches, for work that may be slow, hang or end its process."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import closing, suppress
from functools import partial
from itertools import batched
from typing import Any

from stlkit.errors import StlkitError
from stlkit.pipeline.executor import ClusterPool, ProcessPool, WorkerCrashError, count_cores, serialize_value

SLOW_ITEM_SECONDS = 0.25  # Faster work is not worth the startup of processes, nor the loss of feedback in a batch.


class PersistentWorkers[T, R]:
    """Maps `work` over successive batches. An item that crashes or times out yields `make_failure(message)`.

    Work runs in this process while it is fast, unless it `is_isolated` or has a `timeout`. Each local worker is a pool
    of its own, so that ending it affects no other item.
    """

    def __init__(
        self,
        work: Callable[[T], R],
        make_failure: Callable[[str], R],
        cluster: str | None = None,
        timeout: float | None = None,
        is_isolated: bool = False,
    ) -> None:
        self._work, self._make_failure, self._timeout = work, make_failure, timeout
        self._is_isolated, self._last_seconds = is_isolated or timeout is not None, 0.0
        self._pools: dict[int, ProcessPool] = {}
        remote_work = partial(_run_isolated, work, make_failure, timeout) if self._is_isolated else work
        self._cluster = None if cluster is None else ClusterPool(cluster, remote_work)

    def choose_batch_size(self) -> int:
        """Return how many items should run at once, from the duration of the last one."""
        if self._cluster:
            return self._cluster.worker_count
        if self._last_seconds > SLOW_ITEM_SECONDS:
            with suppress(StlkitError):  # Work that cannot be serialized stays in this process.
                serialize_value(self._work)
                return count_cores()
        return 1

    def map(self, items: Sequence[T]) -> Iterator[R]:
        """Yield the results in order."""
        if cluster := self._cluster:
            for future in [cluster.submit_chunk([item]) for item in items]:
                yield self._receive_result(cluster, future)
        elif self._is_isolated or (len(items) > 1 and (self._pools or self.choose_batch_size() > 1)):
            for group in batched(items, count_cores(), strict=False):
                yield from self._map_in_pools(group)
        else:
            for item in items:
                start = time.perf_counter()
                result = self._work(item)
                self._last_seconds = time.perf_counter() - start
                yield result

    def _map_in_pools(self, items: Sequence[T]) -> list[R]:
        for index in range(len(items)):
            if index not in self._pools:
                self._pools[index] = ProcessPool(partial(_redirect_stdout, self._work), 1)
        pools = [self._pools[index] for index in range(len(items))]
        for pool in pools:  # The timeout excludes the startup.
            pool.wait_for_chunk(pool.startup_future)
        futures = [pool.submit_chunk([item]) for pool, item in zip(pools, items, strict=True)]
        unfinished, results = wait(filter(None, futures), self._timeout).not_done, []
        for index, (pool, future) in enumerate(zip(pools, futures, strict=True)):
            if future is None or future in unfinished or future.exception():
                self._pools.pop(index).close()
            if future in unfinished:
                results.append(self._make_failure(f"The timeout of {self._timeout:g} s was exceeded."))
            else:
                results.append(self._receive_result(pool, future))
        return results

    def _receive_result(self, pool: ProcessPool | ClusterPool, future: Any) -> R:
        try:
            results, self._last_seconds, error = pool.wait_for_chunk(future)
        except WorkerCrashError:
            return self._make_failure("The process terminated unexpectedly.")
        if error:
            raise error
        result: R = results[0]
        return result

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()
        if self._cluster:
            self._cluster.close()


def _redirect_stdout[T, R](work: Callable[[T], R], item: T) -> R:
    os.dup2(2, 1)  # Stdout is reserved for the parent's report, and native code bypasses `sys.stdout`.
    return work(item)


def _run_isolated[T, R](work: Callable[[T], R], make_failure: Callable[[str], R], timeout: float | None, item: T) -> R:
    """Run one item in a child of a cluster's worker, whose own threads cannot be ended."""
    multiprocessing.current_process().daemon = False  # Dask starts workers as daemons, which cannot have children.
    with closing(PersistentWorkers(work, make_failure, None, timeout, is_isolated=True)) as workers:
        return next(workers.map([item]))
