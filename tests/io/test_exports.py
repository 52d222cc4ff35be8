"""Exports of data loggers, databases and localized spreadsheets."""

import io
import os

import pytest

from stlkit import StlkitError
from stlkit.io import find_logs, read_log, read_logs, read_stream, stream
from stlkit.io.formats.csv import reader as csv_reader
from tests.io.samples import get_samples, get_values

INTEGER_CSV = "time;rpm;temp\n" + "".join(f"{row};850;20\n" for row in range(500))


def test_ambiguous_point_with_semicolons_is_resolved_by_other_cells(write_file, monkeypatch):
    monkeypatch.setattr(csv_reader, "CHUNK_BYTES", 1000)
    with pytest.raises(StlkitError, match=r"line 502: in 7\.200.*\n.*--decimal"):
        read_log(write_file(INTEGER_CSV + "500;7.200;20\n"))
    assert get_values(read_log("log.csv", decimal="."), "rpm")[-1] == 7.2
    later = "".join(f"{row};850;20\n" for row in range(501, 900))
    for unambiguous_cell, expected in (("20,5", 7200), ("20.5", 7.2)):
        log = read_log(write_file(f"{INTEGER_CSV}500;7.200;20\n{later}900;850;{unambiguous_cell}\n"))
        assert (get_values(log, "rpm")[500], get_values(log, "temp")[-1]) == (expected, 20.5)


def test_ambiguous_point_in_stream_is_resolved_by_earlier_cells(monkeypatch):
    def read_speeds(text):
        logs = read_stream(io.BufferedReader(io.BytesIO(text.encode())))
        return [value for log in logs for value in get_values(log, "rpm")]

    monkeypatch.setattr(stream, "CHUNK_BYTES", 1000)
    with pytest.raises(StlkitError, match=r"line 502: in 7\.200"):
        read_speeds(INTEGER_CSV + "500;7.200;20\n")
    assert read_speeds(INTEGER_CSV.replace("300;850;20", "300;850;20,5") + "500;7.200;20\n")[-1] == 7200


@pytest.mark.parametrize("column", ["host", "Message", "device_id", "unit"])
def test_long_table_rejects_signal_with_two_sources(write_file, column):
    write_file(f"time,{column},name,value\n0,a,x,1\n0,b,x,2\n0,b,y,3\n1,a,x,4\n1,,y,5\n")
    with pytest.raises(StlkitError, match=f"line 3: `x` has more than one `{column}`: a and b"):
        read_log("log.csv", ["x"])
    assert get_values(read_log("log.csv", ["y"]), "y") == [3, 5]
    assert get_values(read_log("log.csv", trace="none"), "x") == [1, 2, 4]
    write_file(f"time,{column},name,value\n0,a,x,1\n0,b,x,2\n1,a,x,4\n")
    assert [get_values(log, "x") for log in read_logs("log.csv", trace=column)] == [[1, 4], [2]]


def test_data_rows_starting_with_hash_are_kept(write_file):
    assert get_values(read_log(write_file("rig,time,x\nref,0,1\n#2,1,150\n#ref,2,9\nref,3,1\n")), "x") == [1, 150, 1]
    assert get_values(read_log(write_file("time,x\n0,1\n#1,150\n#######\n2,1\n")), "x") == [1, 1]
    with pytest.raises(StlkitError, match="line 3: `time` has"):
        read_log(write_file("time,x\n0,1\n########,150\n2,1\n"))


@pytest.mark.parametrize(
    ("name", "unit", "end"),
    [
        ("Test Time (uS)", "s", 0.0005),
        ("Run Time (mS)", "s", 0.5),
        ("time_ms_since_boot", "s", 0.5),
        ("Time of day", "s", 500),
        ("time (seconds of day)", "s", 500),
        ("Time (x10 ms)", "ticks", 500),
    ],
)
def test_time_unit_is_parsed_from_column_name(write_file, name, unit, end):
    log = read_log(write_file(f"{name},x\n43200.0,1\n43450.0,2\n43700.0,3\n"))
    assert (log.clock.unit, log.end) == (unit, end)


def test_millisecond_column_is_fraction_only_if_increasing(write_file):
    def read_milliseconds(milliseconds):
        rows = (f"2024/01/15 12:00:0{row // 3},{fraction},1\n" for row, fraction in enumerate(milliseconds))
        return read_log(write_file("Date&Time,ms,x\n" + "".join(rows)))

    assert read_milliseconds([0, 250, 750, 0, 250, 500]).signals["x"].time.tolist() == [0, 0.25, 0.75, 1, 1.25, 1.5]
    assert get_values(read_milliseconds([20, 25, 21, 30, 20, 22]), "ms") == [20, 25, 21, 30, 20, 22]


def test_reads_labview_export(write_file):
    head = "LabVIEW Measurement\t\n***End_of_Header***\t\nX_Dimension\tTime\tTime\t\n***End_of_Header***\t\t\t\n"
    rows = "X_Value\ta\tb\tComment\n0,000000\t1,5\t2\tstart\n0,250000\t3\t4\n0,500000\t5\t6\n"
    assert get_samples(read_log(write_file(head + rows, "run.lvm")))["a"] == [(0, 1.5), (0.25, 3), (0.5, 5)]


def test_reads_influxdb_export(write_file):
    head = "#group,false,false,false,false,true,true\n#datatype,string,long,dateTime,double,string,string\n"
    rows = [f",,{n // 2},2024-01-01T00:00:0{n % 2}Z,{n},{'ab'[n // 2]},m\n" for n in range(4)]
    log = read_log(write_file(head + ",result,table,_time,_value,_field,_measurement\n" + "".join(rows)))
    assert get_samples(log) == {"a": [(0, 0), (1, 1)], "b": [(0, 2), (1, 3)]}


def test_directory_search_includes_symlinks_and_unsupported_logs(write_file):
    for name in ("runs/run1.csv", "elsewhere/run2.csv", "runs/run3.csv.zip", "runs/run1.mf4"):
        write_file("time,x\n0,1\n", name)
    os.symlink("../elsewhere", "runs/linked")
    os.symlink("..", "runs/above")
    os.symlink("../runs", "elsewhere/back")
    found = {path.as_posix() for path in find_logs(["runs"])}
    assert found == {"runs/run1.csv", "runs/linked/run2.csv", "runs/run3.csv.zip"}
    with pytest.raises(StlkitError, match=r"\.zip files are not supported"):
        read_log("runs/run3.csv.zip")


def test_nested_file_with_topic_columns_is_separate_log(write_file):
    write_file("time,speed,brake\n0,1,2\n", "day/brake.csv")
    write_file("time,rain,wind\n0,1,2\n", "day/weather.csv")
    write_file("time,speed,brake\n0,1,2\n", "day/again/hot.csv")
    assert [path.as_posix() for path in find_logs(["day"])] == ["day", "day/again/hot.csv"]


@pytest.mark.parametrize("rows", [5, 300_000])
def test_stream_yields_rows_before_invalid_row(rows):
    text = "time,x\n" + "".join(f"{row}.5,1\n" for row in range(rows)) + f"{rows}.5,ERR\n{rows + 1}.5,1\n"
    logs = []
    with pytest.raises(StlkitError, match=f"line {rows + 2}: "):
        logs.extend(read_stream(io.BufferedReader(io.BytesIO(text.encode()))))
    assert sum(len(log.signals["x"].time) for log in logs) == rows
