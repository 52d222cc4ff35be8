import os
import signal
import stat
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from stlkit.cli.main import main
from stlkit.errors import StlkitError
from stlkit.files import write_atomically

STLKIT_COMMAND = [sys.executable, "-m", "stlkit"]
BLOCKING_PLUGIN = """
import sys, time
from stlkit.plugin import component, hookimpl

@component
class Blocking:
    def learn(self, traces, context):
        print("started", file=sys.stderr, flush=True)
        # A signal that arrives just before a sleep, or at another thread, is handled only when the sleep ends.
        for _ in range(1200):
            time.sleep(0.05)

@hookimpl
def stlkit_learners():
    return [Blocking]
"""


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_imports_only_typer():
    process = run_python(
        "import sys; from stlkit.cli.main import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    )
    assert "discover" in process.stdout
    assert not {"numpy", "lark", "rich", "pydantic", "pluggy"} & set(process.stderr.split())


def test_plugin_registration_imports_no_slow_library():
    process = run_python(
        "import sys; from stlkit.plugin import Registry; assert Registry([], sys.exit).entries; print(*sys.modules)"
    )
    assert not {"numba", "polars", "torch", "scipy.stats", "scipy.linalg", "sklearn", "matplotlib", "pandas"} & set(
        process.stdout.split()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonsense"], "No such command"),
        (["run"], "Missing argument"),
        (["run", "gone.stl"], "gone.stl"),
        (["plugins", "--plugin", "gone.py"], "There is no plugin file gone.py"),
        (["plugins", "--html", "nowhere/a.html"], "Cannot write nowhere/a.html"),
        (["plugins", "--report", "cvs"], "Did you mean `csv`?"),
        (["plugins", "--report", "naval"], "not a reporter"),
        (["plugins", "--report", "csv", "--json"], "only one report"),
    ],
)
def test_invalid_usage_prints_error_and_exits_with_2(arguments, message, capsys):
    assert main(arguments) == 2
    stdout, stderr = capsys.readouterr()
    assert (stdout, message in stderr) == ("", True)


def test_html_flag_does_not_overwrite_log(capsys):
    Path("a.csv").write_text("time,x\n0,1\n")
    assert main(["plugins", "--html", "a.csv"]) == 2
    assert Path("a.csv").read_text() == "time,x\n0,1\n"


@pytest.mark.parametrize("logs", ["logs/a.csv", "logs", "l*/*.csv"])
def test_report_flag_does_not_overwrite_log(logs, capsys):
    Path("logs").mkdir()
    Path("logs/a.csv").write_text("x\n1\n")
    assert main(["check", "-f", "G(x > 0)", logs, "--report", "csv=logs/a.csv"]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert Path("logs/a.csv").read_text() == "x\n1\n"
    assert [main(["check", "-f", "G(x > 0)", logs, "--report", "csv=stdout.csv"]) for _ in range(2)] == [0, 0]


def test_version_flag_prints_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.startswith("stlkit 0.")


@pytest.mark.parametrize(("formula", "status"), [("G(y > -99)", 0), ("G(y > 99)", 1), ("G[0, 999](y > -99)", 3)])
def test_exit_status_reflects_worst_verdict(formula, status):
    Path("spec.stl").write_text(f"data d = naval(n=4) require r = {formula} check on d")
    assert main(["run", "spec.stl"]) == status


def test_closed_pipe_exits_silently_with_141():
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = subprocess.run([*STLKIT_COMMAND, "plugins"], stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (process.returncode, process.stderr) == (141, b"")


def test_interrupt_exits_with_130_and_preserves_outputs():
    Path("blocking.py").write_text(BLOCKING_PLUGIN)
    Path("spec.stl").write_text("data d = naval(n=4) learn m = blocking() on d")
    Path("old.html").write_text("old")
    command = [*STLKIT_COMMAND, "run", "spec.stl", "--plugin", "blocking.py", "--html", "old.html"]
    restore_handler = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores SIGINT.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_handler) as process:
        assert process.stderr.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("Interrupted.\n", 130)
    assert Path("old.html").read_text() == "old"


def test_compilation_is_announced_once():
    process = run_python(
        "from stlkit.cli.messages import announce_compilation\n"
        "with announce_compilation():\n"
        "    import numba\n"
        "    double = numba.njit(lambda x: 2 * x)\n"
        "    double(1), double(1.5)"
    )
    assert process.stderr.count("Compiling") == 1


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_write_preserves_file_and_removes_temporary(monkeypatch, error):
    def raise_error(_):
        raise error

    Path("a.txt").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises((StlkitError, KeyboardInterrupt)):
        write_atomically("a.txt", "new")
    assert (os.listdir(), Path("a.txt").read_text()) == (["a.txt"], "old")


def test_write_preserves_symlink_and_permissions():
    Path("private.txt").touch(0o600)
    Path("link.txt").symlink_to("private.txt")
    write_atomically("link.txt", "né")
    assert Path("private.txt").read_bytes() == "né".encode()
    assert stat.S_IMODE(os.stat("private.txt").st_mode) == 0o600
