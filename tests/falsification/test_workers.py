"""Simulations in other processes."""

import os
import time as clock

import pytest
from distributed import LocalCluster

from stlkit.pipeline import workers
from tests.falsification.systems import falsify


def make_unreliable_system():
    """A closure is pickled by value, so workers need not import this module."""

    def simulate(time, inputs):
        if (inputs["u"] == 1).all():
            clock.sleep(60)
        if (inputs["u"] == -1).all():
            os._exit(1)
        return {"y": inputs["u"]}

    return simulate


def test_timeout_and_process_crash_are_failed_simulations():
    result = falsify("always (y < 2)", make_unreliable_system(), timeout=2, budget=8)
    assert (result.simulation_count, result.margin) == (8, 1)
    assert result.failures == {"The timeout of 2 s was exceeded.": 1, "The process terminated unexpectedly.": 1}


def test_parallel_result_equals_sequential_result(monkeypatch):
    def simulate(time, inputs):
        return {"y": inputs["u"].cumsum(), "pid": os.getpid()}

    options = {"requirements": "eventually (abs(y - 17) < 100)", "system": simulate, "budget": 20}
    sequential = falsify(**options, batch_size=2)
    monkeypatch.setattr(workers, "SLOW_ITEM_SECONDS", 0)
    monkeypatch.setattr(workers, "count_cores", lambda: 2)
    assert falsify(**options).to_json() == sequential.to_json()
    assert falsify(f"always (pid == {os.getpid()})", simulate, budget=4).worst.simulation_count == 3


@pytest.fixture
def cluster_address():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=3, **options) as cluster:
        yield cluster.scheduler_address


def test_cluster_runs_batches_and_enforces_the_timeout(cluster_address):
    def simulate(time, inputs):
        return {"y": inputs["u"].cumsum()}

    options = {"requirements": "always (y < 200)", "system": simulate, "budget": 12}
    assert falsify(**options, cluster=cluster_address).to_json() == falsify(**options, batch_size=3).to_json()
    result = falsify("always (y < 2)", make_unreliable_system(), cluster=cluster_address, timeout=2, budget=2)
    assert result.failures == {"The timeout of 2 s was exceeded.": 1}
