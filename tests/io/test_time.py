import re

import pytest

from stlkit import StlkitError
from stlkit.io import read_log
from tests.io.samples import get_samples


@pytest.fixture
def read_times(write_file):
    def read_times(header, timestamps, **options):
        return read_log(write_file(f"{header};x\n" + "".join(f"{stamp};1\n" for stamp in timestamps)), **options)

    return read_times


@pytest.mark.parametrize(
    ("header", "timestamps", "times", "last"),
    [
        ("time", ["10.1", "10.2", "10.3"], [0, 0.1, 0.2], "10.3 s"),
        ("Time [s]", [5, 6], [0, 1], "6 s"),
        ("time_ms", [1000, 1100, 1300], [0, 0.1, 0.3], "1300 ms"),
        ("TimeUS", [7, 10], [0, 3e-6], "10 us"),
        ("Zeit (min)", ["0", "0,5"], [0, 30], "0.5 min"),
        ("millis", [0, 20], [0, 0.02], "20 ms"),
        ("timestamp", ["1700000000.1", "1700000000.2", "1700000000.4"], [0, 0.1, 0.3], "2023-11-14 22:13:20.400+00:00"),
        ("timestamp", [1700000000, 1700003600], [0, 3600], "2023-11-14 23:13:20+00:00"),
        ("timestamp", [1700000000100, 1700000000400], [0, 0.3], "2023-11-14 22:13:20.400+00:00"),
        ("timestamp", [1700000000100000, 1700000000100001], [0, 1e-6], "2023-11-14 22:13:20.100001+00:00"),
        ("timestamp", [1700000000000000001, 1700000000000000004], [0, 3e-9], "2023-11-14 22:13:20+00:00"),
        ("stamp", ["1700000000.000000001", "1700000000.000000004"], [0, 3e-9], "2023-11-14 22:13:20+00:00"),
        ("when", ["2024-03-01T10:00:00Z", "2024-03-01T10:00:00.5Z"], [0, 0.5], "2024-03-01 10:00:00.500+00:00"),
        ("when", ["2024-10-27 02:59:00+02:00", "2024-10-27 02:00:00+01:00"], [0, 60], "2024-10-27 03:00:00+02:00"),
        ("when", ["2024-10-27 02:59:00 CEST", "2024-10-27 02:00:00 CET"], [0, 60], "2024-10-27 03:00:00+02:00"),
        ("when", ["2024-03-01 10:00:00.000000001", "2024-03-01 10:00:00.000000003"], [0, 2e-9], "2024-03-01 10:00:00"),
        ("when", ["2024/3/1 23:59", "2024/3/2"], [0, 60], "2024-03-02 00:00:00"),
        ("when", ["2024-03-01 10:00:00,25", "2024-03-01 10:00:01"], [0, 0.75], "2024-03-01 10:00:01"),
        (
            " Device Time",
            ["23-Feb-2022 06:34:27.403", "23-Feb-2022 06:34:28.373"],
            [0, 0.97],
            "2022-02-23 06:34:28.373",
        ),
        ("when", ["May 31, 2024 11:59:59 PM", "June 1, 2024 12:00:01 AM"], [0, 2], "2024-06-01 00:00:01"),
        (
            "when",
            ["Wed Feb 23 06:34:27 GMT+08:00 2022", "Wed Feb 23 06:34:28 GMT+08:00 2022"],
            [0, 1],
            "2022-02-23 06:34:28+08:00",
        ),
        ("when", ["01.02.2024 10:00", "02.02.2024 10:00"], [0, 86400], "2024-02-02 10:00:00"),
        ("when", ["12/03/2024 23:00", "13/03/2024 01:00"], [0, 7200], "2024-03-13 01:00:00"),
        ("when", ["3/12/24 11:00 PM", "3/13/24 1:00 AM"], [0, 7200], "2024-03-13 01:00:00"),
        ("date", [20240228, 20240301], [0, 172800], "2024-03-01 00:00:00"),
        ("time", [20240228235959, 20240229000001], [0, 2], "2024-02-29 00:00:01"),
        ("time", [2024013023, 2024013100], [0, 3600], "2024-01-31 00:00:00"),
        ("ts", [202401302330, 202401310000], [0, 1800], "2024-01-31 00:00:00"),
        ("utc_time", ["125959.50", "130000.00"], [0, 0.5], "13:00:00"),
        ("date;utc_time", ["2024-03-01;235959", "2024-03-03;000000"], [0, 86401], "2024-03-03 00:00:00"),
        ("gps_time", ["125959.5", "125960.0"], [0, 0.5], "125960 s"),
        ("Date", ["30/01/24", "31/01/24", "01/02/24"], [0, 86400, 172800], "2024-02-01 00:00:00"),
        ("Date", ["15/12/23", "15/01/24"], [0, 31 * 86400], "2024-01-15 00:00:00"),
        ("when", ["24/01/13 10:00", "24/01/13 11:00"], [0, 3600], "2013-01-24 11:00:00"),
        (
            "header.stamp.sec;header.stamp.nanosec",
            ["1700000000;900000000", "1700000001;0", "1700000001;1"],
            [0, 0.1, 0.100000001],
            "2023-11-14 22:13:21+00:00",
        ),
        ("stamp.secs;stamp.nsecs", ["5;0", "5;500000000"], [0, 0.5], "5.5 s"),
        ("n;Test_Time(s)", ["1;0", "2;0.5", "3;2"], [0, 0.5, 2], "2 s"),
        ("datetime", ["45352.5", "45352.5000115741"], [0, 1], "2024-03-01 12:00:01"),
        ("Time", ["23:59:59.5", "00:00:00.25", "0:00:01"], [0, 0.75, 1.5], "00:00:01"),
        ("Time", ["23:59:59", "24:00:01", "1 days 01:00:00"], [0, 2, 3601], "01:00:00"),
        ("Time", ["59:59.5", "00:00.5"], [0, 1], "01:00:00.500"),
        ("Date;Time", ["12/03/2004;23.00.00", "13/03/2004;00.00.00"], [0, 3600], "2004-03-13 00:00:00"),
        ("Datum;Uhrzeit", ["01.03.24;23:59", "02.03.24;00:01"], [0, 120], "2024-03-02 00:01:00"),
        ("epoch;time_ms;datetime", ["1;0;2024-03-01 10:00:00", "1;600;2024-03-01 10:00:00"], [0, 0.6], "600 ms"),
    ],
)
def test_time_formats_are_inferred(read_times, header, timestamps, times, last):
    log = read_times(header, timestamps)
    assert log.signals["x"].time.tolist() == times
    assert (log.clock.unit, log.clock.format_time(log.end)) == ("s", last)


@pytest.mark.parametrize(
    ("header", "timestamps", "unit"),
    [
        ("time", [0, 10, 20], "ticks"),
        ("timestamp", [1200000000, 1200004000, 1200008000], "ticks"),  # Microseconds since power-on.
        ("timestamp", [20321827, 20821827], "ticks"),
        ("timestamp", [20321127, 20821827], "ticks"),  # Only the first is a valid date.
        ("Time [frames]", ["0.5", "1.5"], "ticks"),
        ("time_weeks", [0, 0.5, 1], "ticks"),
        ("settling_time", [0.1, 0.2, 0.3], "steps"),
        ("ResponseTime [ms]", range(50), "steps"),
        ("step", [3, 4, 5], "steps"),
        ("step", [0, 10, 20], "ticks"),
        ("T", [20.1, 20.5, 20.7], "steps"),
        ("response_time", [3, 1, 2, 1], "steps"),
    ],
)
def test_time_unit_is_not_assumed(read_times, header, timestamps, unit):
    assert read_times(header, timestamps).clock.unit == unit


@pytest.mark.parametrize(
    ("header", "timestamps", "message", "options", "end"),
    [
        (
            "when",
            ["01/02/2024", "01/03/2024"],
            "line 2: .*day or the month first.\n.*--date-order",
            {"date_order": "mdy"},
            86400,
        ),
        ("time", ["10:30", "10:31"], "line 2: .*minutes and seconds.\n.*--time-format", {"time_format": "%M:%S"}, 1),
        ("time", ["45352.50001", "45352.60001"], "line 2: .*spreadsheet.*\n.*--time-unit", {"time_unit": "d"}, 8640),
        ("time", [0, 5, 4], "line 4: `time` decreases from 5 to 4.\n.*--sort", {"sort": True}, 5),
        ("time", ["00:00:01", "00:00:00", "23:59:59"], "line 3: .*decreases", {"sort": True}, 2),
        ("time;timestamp", ["0.0;5.0", "1.0;7.5"], "`time` or `timestamp`.\n.*--time", {"time": "timestamp"}, 2.5),
        (
            "time",
            ["2024 061 10h", "2024 062 11h"],
            "line 2: .*not a time.\n.*--time-format",
            {"time_format": "%Y %j %Hh"},
            90000,
        ),
        (
            "Date",
            ["24/01/13", "24/01/14", "24/01/15"],
            "line 2: .*day or the year first.\n.*--date-order",
            {"date_order": "ymd"},
            172800,
        ),
        (
            "time",
            ["95958.0", "95959.0", "100000.0"],
            "line 4: .*hours, minutes and seconds.\n.*--time-format",
            {"time_format": "%H%M%S"},
            2,
        ),
        ("time", [10058, 10059, 10100], "line 4: .*\n.*--time-unit", {"time_unit": "s"}, 42),
        (
            "lap;lap_time",
            ["1;90.1", "2;90.5", "3;95.1"],
            "line 2: .*time column, or an increasing measurement.*\n.*--time",
            {"time": "lap_time"},
            5,
        ),
        (
            "time",
            ["2024-10-27 02:45:00", "2024-10-27 02:00:00"],
            "line 3: .*daylight saving.*\nExport the times in UTC",
            {"time": "none"},
            1,
        ),
        ("time", [9, 2, 3], "decreases", {"time": "none"}, 2),
    ],
)
def test_ambiguous_time_requires_option(read_times, header, timestamps, message, options, end):
    with pytest.raises(StlkitError, match=message):
        read_times(header, timestamps)
    assert read_times(header, timestamps, **options).end == end


@pytest.mark.parametrize("late", ["2024-02-30 10:00:00", "2024-03-01 10:00:05+01:00", "2024-03-01 10:00:05 PM", "soon"])
def test_time_format_change_after_sample_is_rejected(read_times, late):
    with pytest.raises(StlkitError, match=re.escape(f'line 52: `time` has "{late}"')):
        read_times("time", ["2024-03-01 10:00:00"] * 50 + [late])


def test_daylight_saving_hint_needs_a_month_in_which_it_ends(read_times):
    with pytest.raises(StlkitError, match=r"02:00:00\.\n.*--sort"):
        read_times("time", ["2024-01-14 02:55:00", "2024-01-14 02:00:00"])


def test_fraction_of_a_second_may_change_its_width(read_times):
    stamps = [f"2024-03-01 10:00:{seconds}" for seconds in ("00.000", "00.25", "01", "01.000001", "01.500")]
    assert read_times("time", stamps).signals["x"].time.tolist() == [0, 0.25, 1, 1.000001, 1.5]


@pytest.mark.parametrize(("header", "end"), [("y", 0.2), ("sample", 0.2), ("time_s", 2)])
def test_sample_rate_applies_only_without_times(read_times, header, end):
    log = read_times(header, [0, 1, 2], sample_rate=10)
    assert (log.clock.unit, log.end) == ("s", end)


def test_time_unit_comes_from_option_or_unit_row(read_times, write_file):
    assert read_times("time", [0, 250], time_unit="ms").end == 0.25
    assert read_log(write_file("time,x\nms,V\n0,1\n250,2\n")).end == 0.25


@pytest.mark.parametrize("name", ["time", "t", "ts", "Elapsed"])
@pytest.mark.parametrize("subheader", ["min,-,-", "[min],counts,raw flag", "Since start,Pump,Valve\nmin,,"])
def test_unit_row_applies_to_any_time_column(write_file, name, subheader):
    write_file(f"{name},p,q\n{subheader}\n0.0,1,0\n0.5,0,0\n1.0,0,1\n")
    for options in ({}, {"time": name}, {"header": 1}, {"columns": "t,p,q"}):
        assert get_samples(read_log("log.csv", **options))["p"] == [(0, 1), (30, 0), (60, 0)]


def test_explicit_seconds_column_keeps_fraction_column(read_times):
    assert read_times("a.sec;a.nanosec", ["5;0", "5;250000000"], time="a.sec").end == 0.25


def test_sort_is_stable_for_repeated_times(write_file):
    log = read_log(write_file("t,x\n1,5\n0,1\n1,4\n1,6\n"), sort=True)
    assert get_samples(log)["x"] == [(0, 1), (1, 5), (1, 4), (1, 6)]


def test_repeated_time_columns_define_signal_groups(write_file):
    log = read_log(write_file("Time,a,Time,b\n1.1,1,1.2,5\n1.3,2,1.6,6\n1.4,3,,\n"))
    assert get_samples(log) == {"a": [(0, 1), (0.2, 2), (0.3, 3)], "b": [(0.1, 5), (0.5, 6)]}
