"""The only module that parallelizes work: over local processes, or over a Dask cluster."""

import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

lazy import cloudpickle
lazy from joblib import cpu_count
lazy from joblib.externals.loky import ProcessPoolExecutor

from stlkit.errors import StlkitError
from stlkit.signals.location import working_directory

POOL_STARTUP_SECONDS = 4.0  # Less remaining work than this finishes sooner without a process pool.
TARGET_CHUNK_SECONDS = 0.2
CONNECT_TIMEOUT_SECONDS = 4.0
WORKER_TIMEOUT_SECONDS = 8.0  # How long a cluster may have no worker.
_CHUNKS_PER_WORKER = 2
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("POLARS_MAX_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
_worker_job = b""  # The serialized job in a pool worker; empty in any other process.


class WorkerCrashError(StlkitError):
    """A worker process ended while it had work."""


@runtime_checkable
class RecoverableWork(Protocol):
    """Work that has a result even for an item that ends its process."""

    def may_exhaust_memory(self, item: Any) -> bool: ...

    def make_crash_result(self, item: Any) -> Any: ...


def ordered_map[T, R](work: Callable[[T], R], items: Sequence[T], cluster: str | None = None) -> Iterator[R]:
    """Like `map`, in parallel, with a bounded number of items in flight. An error is raised at its item's position.

    Without `cluster`, work starts in this process and moves to a process pool only if enough of it remains, or if it
    is `RecoverableWork` that may exhaust the memory.
    """
    if cluster is not None:
        yield from _map_in_pools(work, items, 0, lambda item_count: ClusterPool(cluster, work))
    elif isinstance(work, RecoverableWork) and not _worker_job and any(map(work.may_exhaust_memory, items)):
        yield from _map_in_pools(work, items, 0, partial(ProcessPool, work))
    else:
        done_count = yield from _map_sequentially(work, items)
        yield from _map_in_pools(work, items, done_count, partial(ProcessPool, work), overlap_startup=True)


def _map_in_pools(
    work: Callable[[Any], Any],
    items: Sequence[Any],
    start: int,
    make_pool: Callable[[int], Any],
    overlap_startup: bool = False,
) -> Iterator[Any]:
    """After a crash, submit one item at a time to a new pool, until a second crash identifies the cause."""
    is_serial = False
    while start < len(items):
        try:
            with closing(make_pool(1 if is_serial else len(items) - start)) as pool:
                while overlap_startup and start < len(items) - 1 and not pool.startup_future.done():
                    yield work(items[start])
                    start += 1
                while start < len(items):
                    for result in _map_chunks(pool, items, start, start + 1 if is_serial else len(items)):
                        yield result
                        start += 1
        except WorkerCrashError:
            if not isinstance(work, RecoverableWork):
                raise
            if is_serial:
                yield work.make_crash_result(items[start])
            start, is_serial, overlap_startup = start + is_serial, not is_serial, False


def _map_sequentially[T, R](work: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, int]:
    """Yield results until a process pool would be faster, then return the number of finished items."""
    total_seconds = 0.0
    for done_count, item in enumerate(items, 1):
        start = time.perf_counter()
        result = work(item)
        seconds = time.perf_counter() - start
        yield result
        total_seconds += seconds * (done_count > 1)  # The first item's time includes imports.
        mean_seconds = total_seconds / (done_count - 1) if done_count > 1 else seconds - POOL_STARTUP_SECONDS
        is_reliable = done_count == 1 or total_seconds > POOL_STARTUP_SECONDS / 40
        remaining = len(items) - done_count
        if is_reliable and remaining > 1 and mean_seconds * remaining > POOL_STARTUP_SECONDS and count_cores() > 1:
            return done_count
    return len(items)


def count_cores() -> int:
    return 1 if _worker_job else int(cpu_count())


class _ChunkResult(NamedTuple):
    """The results of consecutive items, up to the first that raised `error`."""

    results: list[Any]
    seconds: float
    error: Exception | None


def _map_chunks(pool: ProcessPool | ClusterPool, items: Sequence[Any], start: int, end: int) -> Iterator[Any]:
    futures: deque[Any] = deque()
    chunk_size = 1
    while start < end or futures:
        while start < end and len(futures) < _CHUNKS_PER_WORKER * pool.worker_count:
            stop = start + max(1, min(chunk_size, (end - start) // (2 * pool.worker_count)))
            futures.append(pool.submit_chunk(items[start:stop]))
            start = stop
        chunk = pool.wait_for_chunk(futures.popleft())
        yield from chunk.results
        if chunk.error:
            raise chunk.error
        chunk_size = min(4 * chunk_size, int(TARGET_CHUNK_SECONDS * len(chunk.results) / (chunk.seconds + 1e-6))) or 1


def serialize_value(value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise StlkitError(f"Cannot serialize the work for other processes: {error}.") from error


_deserialize_job = lru_cache(maxsize=1)(pickle.loads)


def _run_chunk(job: bytes, items: bytes) -> bytes:
    directory, work = _deserialize_job(job or _worker_job)
    results, failure, start = [], None, time.perf_counter()
    with working_directory.set(directory):
        try:
            for item in pickle.loads(items):
                results.append(work(item))
        except Exception as error:
            failure = error
    return serialize_value(_ChunkResult(results, time.perf_counter() - start, failure))


def _initialize_worker(job: bytes) -> None:
    global _worker_job
    _worker_job = job


@contextmanager
def _ignore_interrupts() -> Iterator[None]:
    """Processes started in this block ignore SIGINT. The parent handles it, and terminates them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


class ProcessPool:
    """Spawned loky processes, which are safe beside threads, unlike forked ones, and need no `__main__` guard."""

    def __init__(self, work: object, item_count: int) -> None:
        self.worker_count = min(count_cores(), item_count)
        job = serialize_value((working_directory.get(), work))
        self._executor = ProcessPoolExecutor(
            self.worker_count, initializer=_initialize_worker, initargs=(job,), env=_SINGLE_THREAD_ENVIRONMENT
        )
        with _ignore_interrupts():
            self.startup_future = self._last_future = self._executor.submit(_run_chunk, b"", serialize_value([]))

    def submit_chunk(self, items: Sequence[Any]) -> Any:
        with suppress(BrokenExecutor):
            self._last_future = self._executor.submit(_run_chunk, b"", serialize_value(items))
            return self._last_future
        return None

    def wait_for_chunk(self, future: Any) -> _ChunkResult:
        with suppress(BrokenExecutor):
            if future is not None:
                return _ChunkResult(*pickle.loads(future.result()))
        raise WorkerCrashError("A worker process terminated unexpectedly, possibly out of memory.")

    def close(self) -> None:
        deadline = time.monotonic() + 1  # loky fails if it is shut down before it has queued all submitted work.
        while not (self._last_future.running() or self._last_future.done()) and time.monotonic() < deadline:
            time.sleep(0.001)
        self._executor.shutdown(kill_workers=True)


class ClusterPool:
    """A Dask client. The scheduler resubmits the tasks of a lost worker."""

    def __init__(self, address: str, work: object) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise StlkitError("A cluster needs Dask.", "Install it with `pip install 'stlkit[cluster]'`.") from None
        self._address, self.worker_count = address, 0
        job = serialize_value((Path.cwd() / working_directory.get(), work))
        try:
            if not address.strip():
                raise ValueError("the address is empty")
            self._client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except Exception as error:
            hint = "Start one with `dask scheduler`, and pass the address that it prints."
            raise StlkitError(f"Cannot reach a Dask scheduler at {address}: {error}", hint) from error
        self._wait_for_workers()
        self._job = self._client.submit(bytes, job, pure=False)  # Unlike scattered data, this survives a lost worker.

    def submit_chunk(self, items: Sequence[Any]) -> Any:
        payload = serialize_value(items)
        with self._convert_errors():
            return self._client.submit(_run_chunk, self._job, payload, pure=False)

    def wait_for_chunk(self, future: Any) -> _ChunkResult:
        while True:
            with self._convert_errors(), suppress(TimeoutError):
                return _ChunkResult(*pickle.loads(future.result(timeout=CONNECT_TIMEOUT_SECONDS)))
            self._wait_for_workers()

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=1)

    def _wait_for_workers(self) -> None:
        deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
        with self._convert_errors():
            while not (thread_count := sum(self._client.nthreads().values())) and time.monotonic() < deadline:
                time.sleep(0.1)
        if not thread_count:
            self.close()
            hint = f"Start some with `dask worker {self._address}`."
            raise StlkitError(f"The cluster at {self._address} has no workers.", hint)
        self.worker_count = thread_count

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            hint = "Each worker needs the same versions of stlkit and its plugins, and enough memory."
            message = f"The cluster at {self._address} failed: {type(error).__name__}: {error}"
            error_type = WorkerCrashError if type(error).__name__ == "KilledWorker" else StlkitError
            raise error_type(message, hint) from error
