"""A command that has no verdict never leaves a pass behind: in its exit status, on stdout or in a report file."""

import json
import os
import resource
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from stlkit.cli.main import main

STLKIT_COMMAND = [sys.executable, "-m", "stlkit"]
CHECK = ["check", "-f", "always (x < 5)", "drive.csv"]
REPORT_FLAGS = ["--junit", "r.xml", "--html", "r.html", "--report", "json=r.json"]


@pytest.fixture(autouse=True)
def passing_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("drive.csv").write_text("time,x\n0,1\n1,2\n")


@pytest.mark.parametrize(
    ("log", "flags", "message"),
    [
        ("time,y\n0,1\n", [], "has no signal"),
        ("time,x\n0,1\n", ["-f", "always (x <"], "ERROR"),
        ("time,x\n0,1\n", ["--time", "clock"], "clock"),
    ],
)
def test_error_replaces_earlier_reports(log, flags, message):
    assert main([*CHECK, *REPORT_FLAGS]) == 0
    Path("drive.csv").write_text(log)
    assert main([*CHECK, *REPORT_FLAGS, *flags]) == 2
    assert ElementTree.parse("r.xml").getroot().attrib.items() >= {("tests", "1"), ("errors", "1")}
    assert json.loads(Path("r.json").read_text())["status"] == "error"
    assert message in Path("r.html").read_text()
    assert "PASS" not in Path("r.html").read_text()


def test_full_disk_empties_earlier_report(monkeypatch):
    def raise_error(_):
        raise OSError(28, "No space left on device")

    assert main([*CHECK, "--junit", "r.xml"]) == 0
    monkeypatch.setattr(os, "fsync", raise_error)
    assert (main([*CHECK, "--junit", "r.xml"]), Path("r.xml").read_text()) == (2, "")


def test_partial_write_to_unbuffered_stdout_is_an_error():
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))
    with Path("out.json").open("w") as output:
        process = subprocess.run(
            [sys.executable, "-u", "-B", "-m", "stlkit", "analyze", "-f", "F[0, 1] x > 0", "--json"],
            stdout=output,
            stderr=subprocess.PIPE,
            preexec_fn=limit_file_size,
        )
    assert (process.returncode, b"too large" in process.stderr) == (2, True)


def test_junit_class_name_has_no_dot():
    assert main([*CHECK, "--junit", "r.xml"]) == 0
    (suite,) = ElementTree.parse("r.xml").getroot()
    assert (suite.get("name"), suite.find("testcase").get("classname")) == ("drive.csv", "drive_csv")


def test_run_without_check_step_is_inconclusive(capsys):
    Path("spec.stl").write_text('data drive = table("drive.csv")\nrequire low = always (x < 0)')
    assert main(["run", "spec.stl"]) == 3
    assert "Skipped 1 requirement" in capsys.readouterr().out


def test_watch_prints_to_a_legacy_code_page_and_is_interrupted_on_an_idle_pipe():
    with subprocess.Popen(
        [*STLKIT_COMMAND, "watch", "-f", "always (Δp < 5)"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # A background job ignores SIGINT.
    ) as process:
        process.stdin.write("time_s,Δp\n0,1\n1,1\n2,1\n3,9\n4,1\n".encode())
        process.stdin.flush()
        assert b"?p < 5) fails at 3 s" in process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
