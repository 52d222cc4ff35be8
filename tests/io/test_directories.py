"""Every file of a directory is checked, reported as an error or listed as ignored."""

import json
from compression import bz2, gzip, lzma, zstd

import pytest

import stlkit
from stlkit import StlkitError
from stlkit.cli.main import main
from stlkit.io import find_logs, read_log
from tests.io.samples import get_samples

PASSING, FAILING = b"time,x\n0,1\n1,2\n", b"time,x\n0,1\n1,99\n"
FORMULA = "always (x < 10)"


def make_topic(header, times, value="1"):
    return f"{header}\n" + "".join(f"{time},{value}\n" for time in times)


@pytest.mark.parametrize(
    ("name", "content", "status"),
    [
        ("run2.json", b'[{"time": 0, "x": 1}, {"ti', "error"),
        ("run2.json", b'{"time": [0, 1], "x": [1, 99]}', "error"),
        ("run2.json", b'{\n"time": [0, 1],\n"x": [1, 99]\n}', "error"),
        ("run2.log", b"time,x\n", "error"),
        ("run2.log", b"time,x\n0,1,2\n1,2,3\n", "error"),
        ("run2.log.gz", gzip.compress(FAILING)[:20], "error"),
        ("run2.zip", b"PK\x03\x04\0", "error"),
        ("week.tar.gz", gzip.compress(b"\0"), "error"),
        ("run2", FAILING, "fail"),
        ("run.csv.1", FAILING, "fail"),
        ("run.csv-20240301", FAILING, "fail"),
        ("run.csv.2.gz", gzip.compress(FAILING), "fail"),
        ("tuesday.csv.xz", lzma.compress(FAILING), "fail"),
        ("tuesday.CSV.bz2", bz2.compress(FAILING), "fail"),
        ("tuesday.log.zst", zstd.compress(FAILING), "fail"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_second_log_is_never_skipped(write_file, name, content, status):
    write_file(PASSING, "runs/good.csv")
    write_file(content, f"runs/{name}")
    result = stlkit.check(FORMULA, "runs")
    assert (result.status, result.ignored_files) == (status, [])


def test_other_files_are_listed_as_ignored(write_file, capsys):
    others = {
        ".hidden.csv": FAILING,
        "README.md": "# Runs",
        "console.log": "Started at 10:00, then stopped\n",
        "plots/run1.png": b"\x89PNG\0",
        "run1.csv.zip": b"PK\x03\x04\0",
        "settings.json": '{\n "time": 5,\n "driver": "A"\n}',
    }
    for name, content in (others | {"run1.csv": PASSING}).items():
        write_file(content, f"runs/{name}")
    assert main(["check", "-f", FORMULA, "runs", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ignored"] == [f"runs/{name}" for name in others]
    assert main(["check", "-f", FORMULA, "runs"]) == 0
    assert "Ignored 6 files: runs/.hidden.csv, runs/README.md" in capsys.readouterr().out


def test_subdirectory_with_renamed_topics_is_a_second_log(write_file):
    for name, rpm in [("{}.csv", "1"), ("day2/{}_2.csv", "99")]:
        write_file(make_topic("time,rpm", [0, 1], rpm), "car/" + name.format("engine"))
        write_file(make_topic("time,speed", [0, 1]), "car/" + name.format("gps"))
    write_file(make_topic("time,mean", [0, 1]), "car/plots/summary.csv")
    result = stlkit.check("always (engine.rpm < 10)", "car")
    assert [(outcome.log, outcome.verdict) for outcome in result] == [("car", "pass"), ("car/day2", "fail")]
    assert result.ignored_files == ["car/plots/summary.csv"]


@pytest.mark.parametrize(
    ("content", "ignored"),
    [
        ("time,a,b\n20.0,1,2\n21.0,1\n22.0,1,2\n", []),
        ("time,a\n0,1\n", []),
        ("time,a\n1194.0,1\n", []),
        ("time,timestamp,a\n20.0,5.0,1\n21.0,7.5,1\n", []),
        ("time,a\n22.0,1\n21.0,1\n", []),
        (make_topic("time,a", [f"2024-03-01 10:00:0{second}" for second in range(5)]), []),
        ("time,a\n", []),
        ("\0\0\0damaged", ["flight/other.csv"]),
    ],
)
def test_unread_topic_does_not_affect_the_verdict(write_file, content, ignored):
    times = [20 + row / 10 for row in range(70)]
    write_file(make_topic("time,x", times), "flight/position.csv")
    write_file(make_topic("time,armed", times), "flight/status.csv")
    write_file(content, "flight/other.csv")
    result = stlkit.check(FORMULA, "flight")
    assert (result.status, result.ignored_files) == ("pass", ignored)
    assert read_log("flight", ["x"]).end == 6.9


@pytest.mark.parametrize(("content", "message"), [("time,a,b\n0,1,2\n1,1\n", "2 of 3 cells"), ("\0\0\0damaged", "not")])
def test_damaged_topic_is_an_error_if_it_is_read(write_file, content, message):
    write_file(make_topic("time,x", [0, 1]), "flight/position.csv")
    write_file(content, "flight/other.csv")
    with pytest.raises(StlkitError, match=f"other.csv.*{message}"):
        read_log("flight", ["x", "a"])


def test_topic_that_stops_before_an_unread_one_is_inconclusive(write_file):
    write_file(make_topic("time_s,x", range(20)), "flight/position.csv")
    write_file(make_topic("time_s,armed", range(2000)), "flight/status.csv")
    assert stlkit.check(FORMULA, "flight").verdict == "inconclusive"


def test_topics_align_across_midnight(write_file):
    write_file(make_topic("time,a", ["23:59:59", "00:00:01"]), "night/a.csv")
    write_file(make_topic("time,b", ["00:00:00", "00:00:02"]), "night/b.csv")
    assert get_samples(read_log("night")) == {"a": [(0, 1), (2, 1)], "b": [(1, 1), (3, 1)]}


def write_ulog_export(write_file, prefix):
    times = [20321827 + 500_000 * row for row in range(4)]
    write_file(make_topic("timestamp,timestamp_sample,z", times, "0,-1"), f"px4/{prefix}vehicle_local_position_0.csv")
    write_file(make_topic("timestamp,x", times, "2"), f"px4/{prefix}sensor_accel_0.csv")
    write_file(make_topic("timestamp,x", times, "3"), f"px4/{prefix}sensor_accel_1.csv")
    write_file(make_topic("timestamp,safe", [19443729, 20460075, 21481871]), f"px4/{prefix}safety_0.csv")
    write_file(make_topic("timestamp,count", [0], "7"), f"px4/{prefix}mission_0.csv")


@pytest.mark.parametrize("prefix", ["", "log_7_2024-03-01_", "vehicle_"])
def test_ulog_export_has_the_names_and_times_of_its_ulog(write_file, prefix):
    write_ulog_export(write_file, prefix)
    assert list(map(str, find_logs(["px4"]))) == ["px4"]
    log = read_log("px4")
    assert {"vehicle_local_position.z", "sensor_accel.x", "sensor_accel_1.x", "mission.count"} < log.signals.keys()
    assert (log.end, log.clock.unit, get_samples(log)["mission.count"]) == (1.5, "s", [(0, 7)])
    names = ["z", "vehicle_local_position_0.z", f"{prefix}sensor_accel_1.x", "mission.timestamp"]
    assert [series.values[0] for series in map(read_log("px4", names).signals.get, names)] == [-1, -1, 3, 0]


def test_two_flights_in_one_directory_are_not_merged(write_file):
    write_ulog_export(write_file, "first_")
    write_ulog_export(write_file, "second_")
    with pytest.raises(StlkitError, match="several flights"):
        read_log("px4", ["z"])
