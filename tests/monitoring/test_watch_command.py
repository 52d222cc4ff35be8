import io
import json
import subprocess
import sys

import pytest

from stlkit.cli.main import main

RESPONSE = "always (x > 0 -> eventually[0, 1s] (y > 0))"
CSV = "time,x,y\n0.0,0,0\n0.5,1,0\n1.0,0,0\n1.5,0,0\n2.0,0,1\n"


@pytest.fixture
def run_watch(monkeypatch, capsys):
    def run_command(text, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(text.encode()))))
        return main(["watch", *arguments]), *capsys.readouterr()

    return run_command


def test_violation_is_explained(run_watch):
    status, out, _ = run_watch(CSV, "-f", RESPONSE)
    assert status == 1
    assert "fails at 0.5 s: x rose above 0 at 0.5 s; y had to exceed 0 by 1.5 s" in out


def test_json_lines_input_and_output(run_watch):
    rows = "".join(json.dumps({"time": t / 2, "x": x}) + "\n" for t, x in enumerate([1, -2, 1, -3]))
    status, out, _ = run_watch(rows, "-f", "always (x > 0)", "--json")
    *violations, summary = map(json.loads, out.splitlines())
    assert status == 1
    assert [(violation["start"], violation["worst"]) for violation in violations] == [(0.5, -2), (1.5, -3)]
    assert summary == {"results": [{"requirement": "always (x > 0)", "verdict": "fail", "episodes": 2}]}


@pytest.mark.parametrize(("flags", "status"), [([], 3), (["--allow-pending"], 0)])
def test_open_deadline_passes_only_with_allow_pending(run_watch, flags, status):
    assert run_watch("time,x,y\n0.0,0,0\n0.5,1,0\n", "-f", RESPONSE, *flags)[0] == status


@pytest.mark.parametrize(
    ("text", "formula", "message"),
    [
        ("", RESPONSE, "no rows"),
        (CSV, "always (X > 0)", "Did you mean `x`"),
        (CSV, "always (x > 0 -> eventually (y > 0))", "deadline"),
    ],
)
def test_invalid_stream_or_formula_is_rejected(run_watch, text, formula, message):
    status, _, err = run_watch(text, "-f", formula)
    assert status == 2
    assert message in err


@pytest.mark.parametrize("column", ["trace", "id"])
def test_traces_are_merged_only_with_trace_none(run_watch, column):
    text = f"time,{column},x,y\n0.0,1,1,0\n0.0,2,0,0\n1.0,1,0,0\n1.0,2,0,1\n2.0,1,0,0\n2.0,2,0,0\n"
    status, _, err = run_watch(text, "-f", RESPONSE)
    assert status == 2
    assert "--trace none" in err
    assert run_watch(text, "-f", RESPONSE, "--trace", "none")[0] == 0


def test_violation_is_printed_while_pipe_is_open():
    command = [sys.executable, "-m", "stlkit", "watch", "-f", RESPONSE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdin.write(CSV)
        process.stdin.flush()
        assert "fails at 0.5 s" in process.stdout.readline()
        assert process.poll() is None
        process.communicate()
    assert process.returncode == 1
