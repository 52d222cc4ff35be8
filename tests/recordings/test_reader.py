"""What the reader does for every recording: names, lazy decoding, inspection and the commands."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster

import stlkit
from stlkit.cli.main import main
from stlkit.errors import DataError, SpecError
from stlkit.io.recordings.names import filter_names, make_names_unique, resolve_names
from stlkit.plugin import Channel
from stlkit_plugins.recordings.ulog import UlogRecording
from tests.recordings.helpers import inspect_log, read_samples
from tests.recordings.ulog_writer import Topic, make_ramp, write_ulog

POSITION = Topic(0, "position", "float z")
NAMES = ["odom.pose.x", "odom.twist.x", "imu.q[0]", "Bench.Oil  temp", "speed", "gps.speed", "cell.v"]


@pytest.fixture
def decoded_names(monkeypatch):
    names, decode_channels = [], UlogRecording.decode_channels

    def record_names(recording, channels):
        names.extend(channel.name for channel in channels)
        return decode_channels(recording, channels)

    monkeypatch.setattr(UlogRecording, "decode_channels", record_names)
    return names


def write_wide_log():
    topics = [Topic(index, f"topic{index}") for index in range(150)]
    return write_ulog(topics, [topic.make_data(time, topic.message_id) for time in (1, 2, 3) for topic in topics])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("twist.x", "odom.twist.x"),
        ("/odom/pose/x", "odom.pose.x"),
        ("q.0", "imu.q[0]"),
        ("oil temp", "Bench.Oil  temp"),
        ("speed", "speed"),
        ("SPEED", "speed"),
        ("V", None),
        ("ose.x", None),
    ],
)
def test_name_resolution(name, expected):
    resolved = resolve_names("log", list(map(Channel, NAMES)), [name])
    assert [channel.name for channel in resolved.values()] == [expected] * bool(expected)


def test_ambiguous_name_lists_the_choices():
    with pytest.raises(DataError, match=r"`x` matches 2 signals of log\.\n.*`odom\.pose\.x` or `odom\.twist\.x`"):
        resolve_names("log", list(map(Channel, NAMES)), ["x"])


def test_repeated_names_without_a_unique_alias_are_numbered():
    channels = [Channel("x", aliases=("a.x",)), Channel("x", aliases=("a.x",)), Channel("x", aliases=("a.x", "b.x"))]
    assert [channel.name for channel in make_names_unique(channels)] == ["x#1", "x#2", "b.x"]


def test_filter_matches_text_and_wildcards():
    assert filter_names(NAMES, ["ODOM*.x", "q[0]"]) == NAMES[:3]
    assert filter_names(NAMES, []) == NAMES


def test_check_decodes_only_the_signals_of_the_spec(decoded_names):
    assert main(["check", "-f", "always (topic7.x == 7)", write_wide_log()]) == 0
    assert decoded_names == ["topic7.x"]


def test_inspect_lists_many_channels_and_decodes_few(decoded_names, capsys):
    report = inspect_log(path := write_wide_log())
    assert (len(report["listed_signals"]), report["duration"], decoded_names) == (150, 2, [])
    assert report["listed_signals"][0] == {"name": "topic0.x", "unit": "", "samples": 3}
    signals = inspect_log(path, "--filter", "topic12.", "--filter", "c7.*x")["signals"]
    assert [(signal["name"], signal["highest"]) for signal in signals] == [("topic12.x", 12), ("topic7.x", 7)]
    assert decoded_names == ["topic12.x", "topic7.x"]
    assert main(["inspect", path, "--filter", "absent"]) == 0
    assert "No signal matches" in capsys.readouterr().out


def test_inspect_filters_tables():
    Path("log.csv").write_text("t,speed,rpm\n0,1,2\n")
    assert [signal["name"] for signal in inspect_log("log.csv", "--filter", "RPM")["signals"]] == ["rpm"]


def test_unknown_signal_suggests_a_name(capsys):
    assert main(["check", "-f", "always (positon.z > 0)", write_ulog([POSITION], make_ramp(POSITION, 0, 1))]) == 2
    assert "Did you mean `position.z`" in capsys.readouterr().err


def test_compressed_or_renamed_file_is_recognized():
    content = Path(write_ulog([POSITION], make_ramp(POSITION, 0, 0.1))).read_bytes()
    Path("flight.ulg.gz").write_bytes(gzip.compress(content))
    Path("flight.bin").write_bytes(content)
    assert read_samples("flight.ulg.gz") == read_samples("flight.bin") == {"position.z": [(0, 1)]}


def test_missing_library_names_its_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "stlkit_plugins.recordings.mdf", raising=False)
    monkeypatch.setitem(sys.modules, "asammdf.blocks", None)
    monkeypatch.setitem(sys.modules, "asammdf", None)
    Path("drive.mf4").touch()
    with pytest.raises(DataError, match=r'needs the package `asammdf`\.\n.*pip install "\.\[mdf\]"'):
        stlkit.read_log("drive.mf4")


def test_ulog_imports_no_other_library():
    script = "import sys; from stlkit.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "inspect", "/dev/stdin"]
    content = Path(write_ulog([POSITION], make_ramp(POSITION, 0, 1))).read_bytes()
    words = subprocess.run(command, input=content, capture_output=True, check=True).stdout.decode().split()
    assert {"position.z", "pyulog"} <= set(words)
    assert not {"asammdf", "can", "cantools", "nptdms", "pyfive", "rosbags", "torch"} & set(words)


def test_sample_rate_applies_to_traces():
    np.savez("set.npz", X=np.zeros((2, 1, 3)))
    assert stlkit.read_traces("set.npz", sample_rate=2).time.tolist() == [0, 0.5, 1] * 2
    with pytest.raises(SpecError, match="`sample_rate` must be a positive"):
        stlkit.read_traces("set.npz", sample_rate=0)


def test_mine_and_read_traces_take_recordings(capsys):
    for label, height in (("low", 1), ("high", 4)):
        write_ulog([POSITION], make_ramp(POSITION, 0, 1, height), name=f"{label}/flight.ulg")
    Path("spec.stl").write_text("param limit in [0, 10]\nrequire below = always (z <= limit)\n")
    assert main(["mine", "spec.stl", "low", "high"]) == 0
    assert "limit" in capsys.readouterr().out
    traces = stlkit.read_traces("*/flight.ulg")
    assert (traces.labels, traces.signals["position.z"].tolist()) == (("high", "low"), [4] * 10 + [1] * 10)


def test_cluster_checks_recordings(capsys):
    for index in range(3):
        write_ulog([POSITION], make_ramp(POSITION, 0, 1, index), name=f"runs/flight{index}.ulg")
    Path("runs/flight3.ulg").write_bytes(b"ULog")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, processes=False, protocol="tcp://", **options) as cluster:
        main(["check", "-f", "always (z < 2)", "runs", "--json", "--cluster", cluster.scheduler_address])
    report = json.loads(capsys.readouterr().out)
    assert [outcome["verdict"] for outcome in report["results"]] == ["pass", "pass", "fail"]
    assert "flight3.ulg" in json.dumps(report["errors"])
