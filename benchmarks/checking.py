"""Checking: python -m benchmarks.checking [large] [episodes] [requirements] [startup] [--rows N]"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import stlkit
from benchmarks.timing import measure_min_seconds, print_table
from stlkit.checking import Suite
from stlkit.language import parse_spec
from stlkit.report.json import render_json

SIGNALS = [f"s{number}" for number in range(9)]
FORMULA_TEMPLATES = [
    "always ({a} < 120)",
    "always (-120 < {a} < 120 and {b} > -120)",
    "always ({a} > 90 -> eventually[0, 5s] ({a} < 100))",
    "always ({a} > 95 -> eventually[0, 2s] ({b} > 0))",
    "always (abs({a} - {b}) < 250)",
    "always (rise({a} > 50) -> always[0, 1s] ({a} > 20))",
    "always ({a} > 99 -> once[0, 10s] ({a} < 99))",
    "always ({a} > 80 -> ({a} > 0 until[0, 30s] {a} < 50))",
    "always (abs(rate({a})) < 2000)",
    "always[0, 50s] eventually[0, 20s] always[0, 1s] ({a} > 0)",
]
SPEC = "\n".join(
    f"require r{number} = " + FORMULA_TEMPLATES[number % 10].format(a=SIGNALS[number % 9], b=SIGNALS[(number + 4) % 9])
    for number in range(20)
)
# The lower bound for a small check: importing its libraries, and loading one cached numba kernel.
BASELINE_SCRIPT = """
import lark, numba, numpy, pluggy, polars, pydantic.type_adapter, rich.console, rich.table, typer
@numba.njit(cache=True)
def kernel(x):
    return x[0] + 1
kernel(numpy.zeros(1))
"""


def write_log(path, row_count):
    """Write a time column and nine noisy sine waves at 100 Hz."""
    rng, index = np.random.default_rng(0), np.arange(row_count)
    waves = {
        name: (100 * np.sin(index / (150 + 17 * number)) + rng.uniform(-2, 2, row_count)).round(3)
        for number, name in enumerate(SIGNALS)
    }
    pl.DataFrame({"time_s": index / 100, **waves}).write_csv(path)


def measure_process(*arguments):
    """Return the seconds, CPU seconds and peak GB of a fresh Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1, 3):
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def benchmark_large_log(directory, row_count):
    if not (log := directory / f"large{row_count}.csv").exists():
        write_log(log, row_count)
    commands = (
        ("-m", "stlkit", "check", directory / "spec.stl", log),
        ("-c", f"import pandas; pandas.read_csv({str(log)!r})"),
    )
    stlkit_cost, pandas = map(
        min, zip(*([measure_process(*command) for command in commands] for _ in range(4)), strict=True)
    )
    table = [("stlkit check, 20 requirements", *stlkit_cost), ("pandas.read_csv alone", *pandas)]
    print_table(f"{row_count:,} rows by 10 columns", ["work", "seconds", "CPU seconds", "peak GB"], table)


def benchmark_episodes(directory, row_count):
    table = []
    for count in (100_000, 1_000_000):
        signals = {"p": np.tile([1.0, 0, 0, 0, 0], count), "q": np.zeros(5 * count)}

        def run_check(signals=signals):
            return stlkit.check("always (p > 0 -> eventually[0, 2] (q > 0))", signals)

        result = run_check()
        functions = run_check, result.__str__, lambda result=result: render_json({"": result})
        table.append((f"{len(result.episodes):,}", *measure_min_seconds(*functions)))
    print_table("Many episodes, in seconds", ["episodes", "check", "terminal report", "JSON"], table)


def benchmark_requirements(directory, row_count):
    write_log(path := directory / "fleet.csv", 10_000)
    log = stlkit.read_log(path)
    table = []
    for line in [*SPEC.splitlines()[:10], SPEC]:
        suite = Suite(parse_spec(line))
        outcomes = suite.check_log(log)
        (seconds,) = measure_min_seconds(lambda suite=suite: suite.check_log(log), budget=0.1)
        labels = ("all 20", "") if line is SPEC else (line.partition(" = ")[2], outcomes[0].verdict)
        table.append((*labels, round(1e6 * seconds / len(outcomes))))
    print_table("A log of 10,000 rows, in memory", ["requirement", "verdict", "µs a requirement"], table)


def benchmark_startup(directory, row_count):
    (baseline := directory / "baseline.py").write_text(BASELINE_SCRIPT)
    command = "-m", "stlkit", "check", directory / "spec.stl", directory / "small.csv"
    measure_process(baseline)
    times = [(measure_process(*command)[0], measure_process(baseline)[0]) for _ in range(7)]
    stlkit_cost, libraries = map(min, zip(*times, strict=True))
    print_table(
        "Start-up, in seconds",
        ["a small check", "its libraries", "ratio"],
        [(stlkit_cost, libraries, stlkit_cost / libraries)],
    )


def main():
    benchmarks = {
        "large": benchmark_large_log,
        "episodes": benchmark_episodes,
        "requirements": benchmark_requirements,
        "startup": benchmark_startup,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=list(benchmarks))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--directory", type=Path, help="cache the generated logs in this directory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        # An installed package has its bytecode, as the libraries do; a checkout may not.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(directory / "bytecode")
        (directory / "spec.stl").write_text(SPEC)
        write_log(directory / "small.csv", 1000)
        # The first run fills the kernel cache.
        measure_process("-m", "stlkit", "check", directory / "spec.stl", directory / "small.csv")
        for name in arguments.benchmarks:
            benchmarks[name](directory, arguments.rows)


if __name__ == "__main__":
    main()
