"""Compare `read_log` with pandas on each kind of file: python -m benchmarks.reading [--rows N] [KIND...]

pandas only loads the table and parses its dates; stlkit also validates it and converts it to signals.
Each writer returns the path of its file and the pandas call that reads it.
"""

import argparse
import gzip
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import stlkit
from benchmarks.timing import measure_min_seconds, print_table

SIGNALS = [f"s{index}" for index in range(9)]


def make_frame(row_count):
    values = np.random.default_rng(0).uniform(-100, 100, (9, row_count)).round(3)
    return pl.DataFrame({"time": np.arange(row_count) / 100, **dict(zip(SIGNALS, values, strict=True))})


def write_numbers(frame, path):
    frame.write_csv(path)
    return path, partial(pd.read_csv, path)


def write_dates(frame, path):
    timestamps = (pl.col("time") * 1000 + 1.7e12).round().cast(pl.Int64).cast(pl.Datetime("ms"))
    frame.with_columns(timestamps).write_csv(path)
    return path, partial(pd.read_csv, path, parse_dates=["time"])


def write_decimal_commas(frame, path):
    frame.write_csv(path, separator=";", decimal_comma=True)
    return path, partial(pd.read_csv, path, sep=";", decimal=",")


def write_sparse(frame, path):
    """Each signal is sampled in every third row; `s0` has missing-value markers, and `s1` is text."""
    row = pl.int_range(pl.len())
    frame = frame.with_columns(
        s0=pl.when(row % 1000 == 999).then(pl.lit("NA")).otherwise(pl.col("s0").cast(pl.String)),
        s1=pl.when(pl.col("s1") > 0).then(pl.lit("drive")).otherwise(pl.lit("idle")),
    )
    sparse = frame.with_columns(pl.when(row % 3 == index % 3).then(name) for index, name in enumerate(SIGNALS))
    return write_numbers(sparse, path)


def write_long(frame, path):
    samples = frame.head(len(frame) // 9).unpivot(index="time", variable_name="name")
    return write_numbers(samples.sort("time", maintain_order=True), path)


def write_truncated(frame, path):
    path.write_text(frame.write_csv() + "1e9,1.5")
    return path, partial(pd.read_csv, path)


def write_gzipped(frame, path):
    (path := path.with_suffix(".csv.gz")).write_bytes(gzip.compress(frame.write_csv().encode(), 1))
    return path, partial(pd.read_csv, path)


def write_parquet(frame, path):
    frame.write_parquet(path := path.with_suffix(".parquet"))
    return path, partial(pd.read_parquet, path)


def write_json_lines(frame, path):
    frame.write_ndjson(path := path.with_suffix(".jsonl"))
    return path, partial(pd.read_json, path, lines=True)


WRITERS = {name.removeprefix("write_"): writer for name, writer in dict(globals()).items() if name.startswith("write_")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", choices=WRITERS)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    frame, results = make_frame(arguments.rows), []
    for kind in arguments.kinds or WRITERS:
        with tempfile.TemporaryDirectory() as directory:
            path, read_with_pandas = WRITERS[kind](frame, Path(directory, "log.csv"))
            read_with_stlkit = partial(stlkit.read_log, path, short_rows="skip" if kind == "truncated" else None)
            seconds, pandas_seconds = measure_min_seconds(read_with_stlkit, read_with_pandas, budget=0.3)
        results.append((kind, f"{1e3 * seconds:.1f}", f"{1e3 * pandas_seconds:.1f}", seconds / pandas_seconds))
    print_table(f"Reading {arguments.rows:,} rows", ["file", "stlkit ms", "pandas ms", "stlkit / pandas"], results)


if __name__ == "__main__":
    main()
