import datetime as dt
import gzip
import json
import os
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stlkit import StlkitError, check
from stlkit.io import find_logs, read_log, read_logs, read_traces
from tests.io.samples import get_samples, get_values

START = dt.datetime(2024, 3, 1, 10)
COLUMNS = {
    "time": [START + dt.timedelta(milliseconds=offset) for offset in (0, 100, 300)],
    "x": [1.5, float("nan"), 3.0],
    "X": [1, 2, 3],
    "open": [True, False, True],
    "mode": ["a", "b", "a"],
}
EXPECTED = {
    "x": [(0, 1.5), (0.1, None), (0.3, 3)],
    "X": [(0, 1), (0.1, 2), (0.3, 3)],
    "open": [(0, 1), (0.1, 0), (0.3, 1)],
    "mode": [(0, "a"), (0.1, "b"), (0.3, "a")],
}
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]


def write_workbook(sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(["NA" if cell != cell else cell for cell in row])
    workbook.save("log.xlsx")
    return "log.xlsx"


SOURCES = {
    "pandas": lambda write_file: pd.DataFrame(COLUMNS),
    "pandas with an index": lambda write_file: (
        pd.DataFrame(COLUMNS).set_index("time").rename_axis(None).tz_localize("CET")
    ),
    "pandas with extension types": lambda write_file: (
        pd.DataFrame(COLUMNS).convert_dtypes().astype({"mode": "category"})
    ),
    "pandas with text times": lambda write_file: pd.DataFrame(COLUMNS).astype({"time": str}),
    "pandas with timedeltas": lambda write_file: pd.DataFrame(COLUMNS).assign(time=lambda frame: frame.time - START),
    "polars": lambda write_file: pl.DataFrame(COLUMNS),
    "polars with times of day": lambda write_file: pl.DataFrame(COLUMNS).with_columns(pl.col("time").dt.time()),
    "parquet": lambda write_file: pl.DataFrame(COLUMNS).write_parquet("log.parquet") or "log.parquet",
    "jsonl": lambda write_file: write_file("\n".join(json.dumps(row, default=str) for row in ROWS), "log.jsonl"),
    "json list": lambda write_file: write_file(json.dumps(ROWS, default=str, indent=1), "log.json"),
    "gzipped jsonl": lambda write_file: write_file(
        gzip.compress("\n".join(json.dumps(row, default=str) for row in ROWS).encode()), "log.gz"
    ),
    "npz": lambda write_file: (
        np.savez("log.npz", **COLUMNS | {"time": np.array(COLUMNS["time"], "M8[ms]")}) or "log.npz"
    ),
    "xlsx": lambda write_file: write_workbook(
        {"notes": [["Rig 4"]], "run": [["Title"], [], list(COLUMNS), *(row.values() for row in ROWS)]}
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_formats_give_the_same_log(write_file, source):
    log = read_log(SOURCES[source](write_file))
    assert get_samples(log) == EXPECTED
    assert [series.kind for series in log.signals.values()] == ["number", "number", "boolean", "text"]


@pytest.mark.parametrize("count", [2, 60])
def test_json_supports_nested_null_and_late_keys(write_file, count):
    lines = [{"t": time, "pose": {"x": time, "q": [0, 1]}} for time in range(count)]
    lines += [{"t": count, "pose": {"x": None}, "late": True}, {"t": count + 1, "pose": {"x": 0.5}}]
    log = read_log(write_file("\n".join(map(json.dumps, lines)), "log.jsonl"))
    assert list(log.signals) == ["pose.x", "pose.q[0]", "pose.q[1]", "late"]
    assert get_samples(log)["pose.x"][-2:] == [(count - 1, count - 1), (count + 1, 0.5)]
    assert get_samples(log)["late"] == [(count, 1)]


@pytest.mark.parametrize(
    ("last", "message"),
    [('{"t": 99, "x"', "invalid JSON"), ('{"t": 99, "x": "?!"}', "is numeric"), ("[1]", "one JSON object")],
)
def test_json_error_reports_line_number(write_file, last, message):
    lines = [json.dumps({"t": time, "x": 1}) for time in range(60)]
    with pytest.raises(StlkitError, match=f"line 62: .*{message}"):
        read_log(write_file("\n".join([*lines, "", last]), "log.jsonl"))


def test_errors_and_uncalculated_formulas_are_unknown(write_file):
    write_workbook({"run": [["t", "x"], [0, 1], [1, "#DIV/0!"], [2, "=B2*100"], [3, None], [4, 2], [5, "=B2"]]})
    assert get_samples(read_log("log.xlsx"))["x"] == [(0, 1), (1, None), (2, None), (4, 2), (5, None)]


@pytest.mark.parametrize(
    ("cell", "calculated", "expected"),
    [
        ("><f>B2*7</f><v>7</v>", True, [1, 7]),
        ("><f>B2*0</f><v>0</v>", True, [1, 0]),
        ("><f>B2*7</f><v>0</v>", False, [1, None]),
        (' t="str"><f>""</f><v></v>', True, [1]),
        ('><f t="shared" si="0"/>', True, [1, None]),
    ],
)
def test_formula_cell_uses_stored_result(write_file, cell, calculated, expected):
    write_workbook({"run": [["t", "x"], [0, 1], [1, "=B2"]]})
    with zipfile.ZipFile("log.xlsx") as source, zipfile.ZipFile("saved.xlsx", "w") as target:
        for part in source.namelist():
            content = re.sub(r"><f>B2</f><v ?/?>(</v>)?", cell, source.read(part).decode())
            target.writestr(part, content.replace(' fullCalcOnLoad="1"', "") if calculated else content)
    assert get_values(read_log("saved.xlsx"), "x") == expected


@pytest.mark.parametrize("cells", [[1.5, None, 3], [True, None, False], ["a", None, "b"]])
@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns, dtype=object),
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
    ],
)
def test_missing_data_frame_cell_is_unknown(frame, cells):
    assert get_values(read_log(frame({"t": [0, 1, 2], "x": cells})), "x") == cells


def test_parquet_null_is_absent_sample(write_file):
    pl.DataFrame({"t": [0, 1, 2], "x": [1, None, 3]}).write_parquet("log.parquet")
    assert get_samples(read_log("log.parquet"))["x"] == [(0, 1), (2, 3)]


def test_parquet_from_pandas_is_read_like_its_frame(write_file):
    frame = pd.DataFrame({"x": [0, np.nan, 1, 1]}, pd.RangeIndex(0, 40, 10, name="time"))
    frame.to_parquet("log.parquet")
    expected = {"x": [(0, 0), (10, None), (20, 1), (30, 1)]}
    assert get_samples(read_log("log.parquet")) == get_samples(read_log(frame)) == expected


def test_parquet_binary_column_is_text(write_file):
    pl.DataFrame({"t": [0, 1, 2], "mode": [b"RUN", b"FAULT", b"RUN\0"]}).write_parquet("log.parquet")
    assert get_values(read_log("log.parquet"), "mode") == ["RUN", "FAULT", "RUN"]


@pytest.mark.parametrize("zone", ["+05:30", "Asia/Kolkata"])
def test_typed_times_keep_their_zone(write_file, capfd, zone):
    table = pa.table({"time": pa.array([0, 1500], pa.timestamp("ms", zone)), "x": [1, 2]})
    pq.write_table(table, "log.parquet")
    for log in map(read_log, ["log.parquet", table.to_pandas()]):
        assert log.clock.format_time(log.end) == "1970-01-01 05:30:01.500+05:30"
    assert not capfd.readouterr().err


def test_parquet_extension_types_and_wide_decimals_do_not_prevent_reading(write_file):
    columns = {
        "t": [0, 1],
        "settings": pa.array(["{}", "[]"], pa.json_()),
        "image": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4.0).reshape(2, 1, 2)),
        "total": pa.array([1, 2], pa.decimal256(50, 2)),
    }
    pq.write_table(pa.table(columns), "log.parquet")
    assert get_values(read_log("log.parquet"), "image[1]") == [1, 3]


@pytest.mark.parametrize("count", [3, 3000])
def test_json_times_keep_nanoseconds(write_file, count):
    write_file("".join(f'{{"time": 1700000000.{row:09}, "x": 1}}\n' for row in range(count)), "log.jsonl")
    assert read_log("log.jsonl").signals["x"].time.tolist() == [row / 1e9 for row in range(count)]


def test_multiple_data_sheets_require_sheet_option(write_file):
    write_workbook({"first": [["t", "x"], [0, 1]], "second": [["t", "x"], [0, 2], [1, 3], [2, "oops"]]})
    with pytest.raises(StlkitError, match="several sheets: first, second"):
        read_log("log.xlsx")
    assert get_values(read_log("log.xlsx", sheet="first"), "x") == [1]
    with pytest.raises(StlkitError, match="row 4: `x` is numeric"):
        read_log("log.xlsx", sheet="second")


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.npz", "a.ts", "a.jsonl"])
def test_damaged_file_error_names_the_file(write_file, name):
    with pytest.raises(StlkitError, match=name):
        read_log(write_file("PK\x03\x04 not at all", name))


def test_arrays_of_objects_are_not_unpickled(write_file):
    np.savez("log.npz", x=np.array([{}], object))
    with pytest.raises(StlkitError, match="objects"):
        read_log("log.npz")


def test_reads_long_table(write_file):
    write_file(
        '"SECONDS";"PID";"VALUE";"UNITS"\n"60.1";"Обороты";"900";"rpm"\n"60.3";"gear";"N";""\n"60.2";"Обороты";"950";"rpm"\n"61.1";"v";"0";"km/h"\n'
    )
    log = read_log("log.csv", ["Обороты", "gear"])
    assert get_samples(log) == {"Обороты": [(0, 900), (0.1, 950)], "gear": [(0.2, "N")]}
    assert (log.end, log.unread_names) == (1, ("v",))
    assert get_values(read_log(write_file("t,what,much\n0,a,1\n1,a,2\n"), layout="long"), "a") == [1, 2]


def test_topic_directory_is_one_log(write_file):
    write_file("timestamp,z,q[0]\n1710773350100000,nan,1\n1710773350400000,inf,2\n", "flight/position.csv")
    write_file(
        "timestamp,z,armed\n1710773350000000,5,0\n1710773350500000,5,0\n1710773351000000,6,1\n", "flight/status.csv"
    )
    write_file("timestamp,value\n1710773350200,16.2\n", "flight/volts.csv")
    write_file("Notes on the flight", "flight/README.txt")
    assert [str(path) for path in find_logs(["flight"])] == ["flight"]
    log = read_log("flight", ["q[0]", "position.z", "volts"])
    assert get_samples(log) == {
        "position.z": [(0.1, None), (0.4, np.inf)],
        "q[0]": [(0.1, 1), (0.4, 2)],
        "volts": [(0.2, 16.2)],
    }
    assert (log.end, log.unread_names) == (1, ("status.z", "armed"))
    with pytest.raises(StlkitError, match=r"`position\.z` or `status\.z`"):
        read_log("flight", ["z"])


def test_topics_must_share_a_clock(write_file):
    write_file("time,a\n2024-03-01 10:00:00,1\n", "run/a.csv")
    write_file("time,b\n0.5,1\n", "run/b.csv")
    with pytest.raises(StlkitError, match="incompatible clocks"):
        read_log("run")


def test_files_with_same_columns_are_separate_logs(write_file):
    for name in ("good/run10", "good/run2", "bad/run1"):
        write_file("time,x\n0.0,1\n0.5,2\n", f"runs/{name}.csv")
    found = find_logs(["runs/good", "runs/*/run?.csv"])
    assert [path.as_posix() for path in found] == ["runs/good/run2.csv", "runs/good/run10.csv", "runs/bad/run1.csv"]
    traces = read_traces("runs")
    assert traces.labels == ("bad", "good", "good")
    assert len(set(traces.provenance)) == 3
    with pytest.raises(StlkitError, match="No file matches"):
        find_logs(["runs/*.tsv"])


def test_directory_search_distinguishes_logs_from_notes(write_file):
    table = "time,x\n0,1\n1,2\n"
    logs = {
        "day2/run3.csv": table,
        "day3/wet.log": table.replace("time", "t"),
        "day4/dry.txt": table,
        "rig.log": "time,x,°C\n0,1,2\n".encode("cp1252"),
        "run1.csv": table,
        "run2.txt": table,
        "run4.json": '{"time": 0, "x": 1}',
        "run5.txt": "",
    }
    others = {
        "README.txt": "Columns\ntime,x\n",
        "day4/README.txt": "Dry runs, 2 of them",
        "docs/setup.txt": "Plug it in.\nWait 5 minutes, then start.\n",
        "run1.json": '{\n "time": 5,\n "driver": "A"\n}',
        "build.log": "time,level\n10:00:00,INFO\n",
    }
    for name, content in (logs | others).items():
        write_file(content, f"runs/{name}")
    assert [path.relative_to("runs").as_posix() for path in find_logs(["runs"])] == list(logs)


def test_subdirectory_of_topics_is_log_only_with_same_topics(write_file):
    for directory in ("flight", "flight/retry"):
        write_file("time,a,b\n0,1,2\n", f"{directory}/gps.csv")
        write_file("time,c,d\n0,1,2\n", f"{directory}/imu.csv")
    write_file("time,a\n0,1\n", "flight/plots/summary.csv")
    assert [path.as_posix() for path in find_logs(["flight"])] == ["flight", "flight/retry"]


def test_damaged_file_does_not_turn_logs_into_topics(write_file):
    for name in ("city", "rural", "wet"):
        write_file("time,x,y\n0,1,2\n", f"runs/{name}.csv")
    write_file("junk\n1\n", "runs/broken.csv")
    assert len(find_logs(["runs"])) == 4


def test_trace_column_splits_table(write_file):
    write_file("trace,step,x,label\nb,0,1,up\na,0,5,down\nb,1,2,up\na,1,4,down\na,2,3,down\n")
    traces = read_traces("log.csv")
    assert (traces.ids, traces.labels, traces.time) == (("b", "a"), ("up", "down"), None)
    assert {name: values.tolist() for name, values in traces.signals.items()} == {"x": [1, 2, 5, 4, 3]}
    assert [(log.name, log.end) for log in read_logs("log.csv")] == [("log.csv#b", 1), ("log.csv#a", 2)]
    with pytest.raises(StlkitError, match="contains 2 traces"):
        read_log("log.csv")


def test_trace_times_are_relative_to_trace_start(write_file):
    traces = read_traces(write_file("run,time,x,kind\n1,10.1,1,007\n1,10.4,2,\n2,3.3,3,7\n2,3.5,4,7\n"), label="kind")
    assert (traces.time.tolist(), traces.labels) == ([0, 0.3, 0, 0.2], ("007", "7"))


def test_tentative_trace_and_label_columns_fall_back_to_signals(write_file):
    traces = read_traces(write_file("time,run,label\n0,0,0\n1,0,1\n2,1,0\n3,1,0\n"))
    assert (len(traces), traces.labels, list(traces.signals)) == (1, None, ["run", "label"])


@pytest.mark.parametrize(("last", "message"), [("1,3,a\n1,4,b", "labelled both"), ("1,3,\n1,4,", "no label")])
def test_trace_requires_exactly_one_label(write_file, last, message):
    with pytest.raises(StlkitError, match=f"line 4: .*{message}"):
        read_traces(write_file(f"trace,x,label\n0,1,a\n0,2,a\n{last}\n"))


def test_empty_cells_in_traces_are_forward_filled(write_file):
    traces = read_traces(write_file("trace,step,x\n0,0,1\n0,1,\n0,2,3\n0,3,\n1,0,4\n1,1,5\n"))
    assert (traces.signals["x"].tolist(), traces.lengths.tolist()) == ([1, 1, 3, 4, 5], [3, 2])


def test_provenance_uses_canonical_path(write_file):
    write_file("trace,x\n7,1\n8,2\n", "data/log.csv")
    os.symlink("data", "link")
    path_variants = ["data/log.csv", "./data/../link/log.csv", os.path.abspath("data/log.csv"), "data/*.csv"]
    assert len({read_traces(path).provenance for path in path_variants}) == 1


ARCHIVE_FILES = {
    "a.ts": "# a note\n@problemName A\n@classLabel true 1 2\n@data\n1,2,3:1\n4,5:2\n",
    "A_TRAIN.tsv": "1\t1\t2\t3\n2\t4\t5\tNaN\n",
    "A_TEST.txt": "  1.0000000e+00  1.0e+00  2.0e+00  3.0e+00\n  2.0000000e+00  4.0e+00  5.0e+00\n",
}


@pytest.mark.parametrize("name", ARCHIVE_FILES)
def test_reads_uea_and_ucr_files(write_file, name):
    traces = read_traces(write_file(ARCHIVE_FILES[name], name))
    assert (traces.signals["x0"].tolist(), traces.lengths.tolist()) == ([1, 2, 3, 4, 5], [3, 2])
    assert traces.labels == ("1", "2")


def test_reads_rows_layout_with_header_and_multivariate_ts(write_file):
    traces = read_traces(write_file("t0,t1,class\n1,2,up\n4,3,down\n"), layout="rows")
    assert (traces.signals["x0"].tolist(), traces.labels) == ([1, 2, 4, 3], ("up", "down"))
    text = "@classLabel true a\n@data\n1,2:3,4:a\n"
    assert read_traces(write_file(text, "a.ts")).signals["x1"].tolist() == [3, 4]
    with pytest.raises(StlkitError, match="line 4"):
        read_traces(write_file(text + "1,2:3", "a.ts"))


def test_trailing_missing_values_of_ts_file_are_unknown(write_file):
    write_file("@equalLength true\n@data\n1,2,?,?\n", "a.ts")
    assert check("always (x0 < 5)", "a.ts").verdict == "inconclusive"


@pytest.mark.parametrize(
    ("rows", "times", "unit"),
    [
        ("(0,1.5),(2,2.5):a\n(1,3):a", [0, 2, 0], "ticks"),
        ("(0,1.5),(2,2.5):a\n(1,3),(4,?):a", [0, 2, 0, 3], "ticks"),
        ("(2024-03-01 10:00:00,1.5), (2024-03-01 10:01:00,2.5):a", [0, 60], "s"),
    ],
)
def test_reads_ts_file_with_timestamps(write_file, rows, times, unit):
    traces = read_traces(write_file(f"@timeStamps true\n@classLabel true a\n@data\n{rows}\n", "a.ts"))
    assert (traces.time.tolist(), traces.clock.unit) == (times, unit)
    assert (traces.signals["x0"].tolist()[:2], traces.labels[0]) == ([1.5, 2.5], "a")


def test_regression_targets_are_not_classes(write_file):
    write_file("@targetLabel true\n@data\n1,2:0.25\n3,4:0.5\n", "a.ts")
    with pytest.raises(StlkitError, match="regression"):
        read_traces("a.ts")
    assert (read_traces("a.ts", label="none").labels, len(read_logs("a.ts"))) == (None, 2)


def test_reads_npz_trace_batch(write_file):
    np.savez("a.npz", X=np.arange(12).reshape(2, 2, 3), y=[0.0, 1.0])
    traces = read_traces("a.npz")
    assert (traces.signals["x1"].tolist(), traces.labels) == ([3, 4, 5, 9, 10, 11], ("0", "1"))
