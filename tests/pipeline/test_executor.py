import os
import time
from collections.abc import Sequence

import pytest

from stlkit import StlkitError
from stlkit.pipeline import executor
from stlkit.pipeline.executor import ordered_map


@pytest.fixture
def forced_process_pool(monkeypatch):
    """Use a pool of three processes for any job, and wait until it has started."""
    monkeypatch.setattr(executor, "POOL_STARTUP_SECONDS", 0)
    monkeypatch.setattr(executor, "count_cores", lambda: 3)
    initialize = executor.ProcessPool.__init__

    def initialize_and_wait(pool, *arguments):
        initialize(pool, *arguments)
        pool.startup_future.result()

    monkeypatch.setattr(executor.ProcessPool, "__init__", initialize_and_wait)


class RecordingRange(Sequence):
    """A range that records the largest index accessed."""

    max_index = 0

    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        accessed = range(len(self))[index]
        self.max_index = max(self.max_index, accessed[-1] if isinstance(index, slice) else accessed)
        return accessed


def test_short_job_runs_in_current_process():
    assert set(ordered_map(lambda _: os.getpid(), range(50))) == {os.getpid()}
    assert list(ordered_map(abs, [])) == []


def test_results_and_errors_keep_input_order(forced_process_pool):
    def work(number):
        if number == 57:
            raise StlkitError("item 57 failed")
        time.sleep(0.002 * (number % 3))
        return number, os.getpid()

    results = []
    with pytest.raises(StlkitError, match="item 57 failed"):
        results.extend(ordered_map(work, range(80)))
    assert [number for number, _ in results] == list(range(57))
    assert len({pid for _, pid in results}) > 1


def test_pending_items_are_bounded_and_interrupt_terminates_workers(forced_process_pool):
    items = RecordingRange()
    results = ordered_map(lambda number: time.sleep(600 * (number > 1)) or os.getpid(), items)
    _, worker_pid = next(results), next(results)
    assert items.max_index < 20
    with pytest.raises(KeyboardInterrupt):
        results.throw(KeyboardInterrupt)
    with pytest.raises(ProcessLookupError):
        os.kill(worker_pid, 0)


def test_terminated_worker_raises_error(forced_process_pool):
    with pytest.raises(StlkitError, match="worker process terminated"):
        list(ordered_map(lambda number, parent=os.getpid(): os.getpid() == parent or os._exit(1), range(9)))  # noqa: B008
