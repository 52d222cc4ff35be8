"""Formats from the `stlkit_formats` hook, through every interface."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import stlkit
from stlkit.cli.main import main
from stlkit.errors import DataError, PluginError, SpecError
from stlkit.io import LogFormat, find_logs, read_log
from stlkit.plugin import Registry
from tests.io.samples import get_samples

PLUGIN = """
import numpy as np
from stlkit.plugin import Clock, Log, Series, hookimpl

class PairsFormat:
    name, extensions = "pairs", ["pairs", "csv"]

    def read(self, file, signals, options):
        with file.open() as stream:
            lines = dict(line.split(": ") for line in stream.read().decode().splitlines())
        if "none" in lines:
            return None
        series = {
            name: Series(*np.array([pair.split("=") for pair in text.split()], float).T.copy())
            for name, text in lines.items()
            if signals is None or name in signals
        }
        return Log(file.name, series, 2.0, Clock("s"), tuple(name for name in lines if name not in series))

@hookimpl
def stlkit_formats():
    return [PairsFormat()]
"""
LOG = "x: 0=1 1=2 2=3\ny: 0=5 2=6\n"


@pytest.fixture
def plugin(write_file):
    return write_file(PLUGIN, "pairs_plugin.py")


def test_builtin_formats_are_registered_through_the_hook():
    formats = Registry().load_formats()
    assert {"csv", "jsonl", "parquet", "xlsx", "npz", "ts"} <= {log_format.name for log_format in formats}
    assert all(isinstance(log_format, LogFormat) for log_format in formats)


def test_plugin_format_decodes_only_requested_signals(write_file, plugin):
    log = stlkit.read_log(write_file(LOG + "broken: ?\n", "run.PAIRS"), ["y"], plugins=[plugin])
    assert (get_samples(log), log.unread_names) == ({"y": [(0, 5), (2, 6)]}, ("x", "broken"))


def test_plugin_format_is_selected_by_name(write_file, plugin):
    assert stlkit.read_log(write_file(LOG, "run.bin"), file_format="pairs", plugins=[plugin]).end == 2
    with pytest.raises(SpecError, match="Did you mean `pairs`"):
        stlkit.read_log("run.bin", file_format="pair", plugins=[plugin])
    with pytest.raises(SpecError, match="`file_format` cannot be 'pairs'"):
        stlkit.read_log("run.bin", file_format="pairs")


def test_builtin_format_takes_precedence(write_file, plugin):
    assert get_samples(stlkit.read_log(write_file("t,x\n0,7\n"), plugins=[plugin])) == {"x": [(0, 7)]}


def test_builtin_format_does_not_load_plugins(write_file):
    write_file("t,x\n0,7\n", "runs/run1.csv")
    write_file("Notes", "runs/README.txt")
    (path,) = find_logs(["runs"], format_loader=pytest.fail)
    assert read_log(path, format_loader=pytest.fail).end == 0


def test_csv_check_imports_no_plugin_package(write_file):
    script = "import sys; from stlkit.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "inspect", write_file("t,x\n0,7\n")]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "stlkit.io.formats.csv.reader" in modules
    assert not {"stlkit_plugins", "python_calamine"} & set(modules)


def test_plugin_format_errors_name_the_format(write_file, plugin):
    with pytest.raises(DataError, match=r"Cannot read run\.pairs as `pairs`: ValueError"):
        stlkit.read_log(write_file("x: ?\n", "run.pairs"), plugins=[plugin])
    with pytest.raises(PluginError, match="`pairs` returned NoneType"):
        stlkit.read_log(write_file("none: 0\n", "run.pairs"), plugins=[plugin])


def test_python_functions_use_plugin_formats(write_file, plugin):
    write_file(LOG, "runs/dry.pairs")
    write_file(LOG.replace("=3", "=9"), "runs/wet.pairs")
    assert stlkit.check("always (x < 5)", "runs/dry.pairs", plugins=[plugin]).verdict == "pass"
    assert stlkit.check("always (x < 5)", "runs", plugins=[plugin]).verdict == "fail"
    assert stlkit.read_traces("runs", ["x"], plugins=[plugin]).signals["x"].tolist() == [1, 2, 3, 1, 2, 9]


def test_commands_and_table_source_use_plugin_formats(write_file, plugin, capsys):
    write_file(LOG, "runs/dry.pairs")
    assert main(["inspect", "runs/dry.pairs", "--plugin", plugin, "--json"]) == 0
    assert [signal["samples"] for signal in json.loads(capsys.readouterr().out)["signals"]] == [3, 2]
    assert main(["check", "-f", "always (x < 3)", "runs", "--plugin", plugin]) == 1
    Path("a.stl").write_text('data drive = table("runs")\nrequire r = always (x < 5)\ncheck on drive\n')
    assert main(["run", "a.stl", "--plugin", plugin]) == 0
