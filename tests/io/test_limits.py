"""Input beyond a stated limit is refused early, and costs only its own verdict."""

import bz2
import gzip
import os

import numpy as np
import openpyxl
import pytest

from stlkit import StlkitError
from stlkit.checking import LogSource, Suite, check_sources, make_file_sources, make_spec
from stlkit.io import ReadOptions, find_logs, read_log, text
from stlkit.language import parse
from stlkit.pipeline.context import ParallelContext
from stlkit.report.junit import render_junit


@pytest.mark.parametrize("name", ["log.csv.gz", "log.jsonl.gz", "log.ts.gz"])
@pytest.mark.parametrize("row_count", [0, 20_000])
def test_long_row_is_refused_before_it_is_read(write_file, name, row_count):
    row = {"csv": b"0,1\n", "jsonl": b'{"x": 1}\n', "ts": b"#\n"}[name.split(".")[1]]
    write_file(gzip.compress(row * row_count) + gzip.compress(b"1" * 2**20) * 5000, name)  # A row of 5 GB.
    with pytest.raises(StlkitError, match="a row of over 16 MB"):
        read_log(name)


def test_extreme_compression_is_refused(write_file, monkeypatch):
    monkeypatch.setattr(text, "MAX_EXPANDED_BYTES", 2**20)
    write_file(bz2.compress(b"x\n" + b"1\n" * 2**19 + b"1\n"), "log.csv.bz2")
    np.savez_compressed("log.npz", x=np.zeros(2**19))
    for name in ("log.csv.bz2", "log.npz"):
        with pytest.raises(StlkitError, match="expands to over 1 MB and 500 times its size"):
            read_log(name)


@pytest.mark.parametrize("cell", ["AZ1048576", "XFD1048576"])
def test_stray_cell_far_from_the_table_is_refused(write_file, cell):
    workbook = openpyxl.Workbook()
    for row in [["t", "x"], [0, 1], [1, 2]]:
        workbook.active.append(row)
    workbook.active[cell].number_format = "0.00"
    workbook.save("formatted.xlsx")
    assert read_log("formatted.xlsx").end == 1
    workbook.active[cell] = " "
    workbook.save("log.xlsx")
    with pytest.raises(StlkitError, match=r"1,048,576 rows by .* over 5,000,000 cells"):
        read_log("log.xlsx")


@pytest.mark.parametrize(
    ("read_logs", "is_large"), [(lambda columns: np.empty(2**50), False), (lambda columns: os._exit(9), True)]
)
def test_log_too_large_for_memory_costs_only_its_own_verdict(write_file, read_logs, is_large):
    write_file("t,x\n0,1\n", "runs/run1.csv")
    write_file("t,x\n0,99\n", "runs/run2.csv")
    first, last = make_file_sources(find_logs(["runs"]), ReadOptions())
    sources = [first, LogSource("huge.csv", read_logs, is_large), last]
    result = check_sources(Suite(make_spec([parse("always (x < 10)")]), {}), sources, ParallelContext().map)
    assert [outcome.verdict for outcome in result] == ["pass", "fail"]
    assert [(log.log, "memory" in log.error) for log in result.unchecked] == [("huge.csv", True)]
    assert 'tests="3" failures="1" errors="1"' in render_junit([result])


def test_only_large_files_are_isolated(write_file):
    for name in ("a.csv", "a.parquet"):
        os.truncate(write_file("", name), 2**23)
    assert [source.is_large for source in make_file_sources(find_logs(["a.*"]), ReadOptions())] == [False, True]
