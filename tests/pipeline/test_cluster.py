import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from distributed import Client, LocalCluster

from stlkit import StlkitError
from stlkit.cli.main import main
from stlkit.pipeline import context, executor

LOG_COUNT = 120
PLUGIN_SOURCE = """
from stlkit.plugin import component, hookimpl

@component
class Double:
    def __call__(self, x):
        return 2 * x

@hookimpl
def stlkit_functions():
    return [Double]
"""


@pytest.fixture
def cluster():
    loopback_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=0, **loopback_options) as cluster:
        yield cluster


@pytest.fixture
def workers(cluster, tmp_path_factory):
    """Two worker processes, in a directory other than the client's."""
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    command += [
        "--no-nanny",
        "--no-dashboard",
        "--nthreads=1",
        "--host=127.0.0.1",
        "--dashboard-address=127.0.0.1:0",
    ]
    with ExitStack() as stack:
        processes = []
        for _ in range(2):
            processes.append(stack.enter_context(subprocess.Popen(command, cwd=tmp_path_factory.mktemp("worker"))))
            stack.callback(processes[-1].kill)
        with Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=240)
        yield processes


def test_killed_worker_neither_loses_nor_duplicates_logs(cluster, workers, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for number in range(LOG_COUNT):
        (tmp_path / f"run{number}.csv").write_text("junk" if number == 70 else f"time,x\n0,1\n1,{number}\n2,1\n")
    (tmp_path / "double.py").write_text(PLUGIN_SOURCE)
    command = ["check", "-f", "always (double(x) < 99)", "run*.csv", "--plugin", "double.py", "--json"]
    local = main(command), json.loads(capsys.readouterr().out)

    def map_and_kill_worker(*arguments):
        for index, result in enumerate(executor.ordered_map(*arguments)):
            if index == 10:
                assert len(cluster.scheduler.workers) == 2
                workers[0].kill()
            yield result

    monkeypatch.setattr(context, "ordered_map", map_and_kill_worker)
    remote = main([*command, "--cluster", cluster.scheduler_address]), json.loads(capsys.readouterr().out)
    assert (workers[0].wait(60) != 0, workers[1].poll()) == (True, None)
    assert remote == local
    margins = {row["log"]: row["robustness"] for row in remote[1]["results"] if row.get("robustness") is not None}
    assert margins == {f"run{n}.csv": 99 - 2 * max(n, 1) for n in range(LOG_COUNT) if n != 70}


def test_unreachable_cluster_raises_error(monkeypatch):
    monkeypatch.setattr(executor, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        with pytest.raises(StlkitError, match=f"Cannot reach a Dask scheduler at {address}"):
            next(executor.ordered_map(abs, [1], address))


def test_cluster_without_workers_raises_error(cluster, monkeypatch):
    monkeypatch.setattr(executor, "WORKER_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(StlkitError, match="has no workers"):
        next(executor.ordered_map(abs, [1], cluster.scheduler_address))
