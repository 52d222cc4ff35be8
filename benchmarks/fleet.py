"""Checks many logs against 20 requirements, compared with a pandas and sentil loop: python -m benchmarks.fleet [LOGS]

Each tool runs in a new process on the same files, and their margins must agree.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.timing import print_table

ROW_COUNT = 10_000
SIGNALS = [f"s{index}" for index in range(9)]
# With no time unit, a bound counts rows in both tools, and sentil gets its fastest kind of trace.
FORMULA_TEMPLATES = [
    "always ({a} < 120)",
    "always (({a} > -120) and ({b} < 120))",
    "always (abs({a} - {b}) < 250)",
    "always[0, 9000] (({a} > 90) -> (eventually[0, 500] ({a} < 99)))",
    "always[0, 9000] (({a} > 95) -> (eventually[0, 700] ({b} > -90)))",
    "always[0, 9000] (({a} > 80) -> (always[0, 50] ({a} > 20)))",
    "always[1000, 9000] (({a} > 99) -> (once[0, 1000] ({a} < 99)))",
    "always[0, 9000] (({a} > 80) -> (({a} > -50) until[0, 100] ({a} > 60)))",
    "always[0, 5000] (eventually[0, 2500] (always[0, 100] ({a} > 0)))",
    "always ({a} + {b} < 203.8)",  # Fails in some logs.
]
FORMULAS = [FORMULA_TEMPLATES[n % 10].format(a=SIGNALS[n % 9], b=SIGNALS[(n + 4) % 9]) for n in range(20)]
PEER_SCRIPT = """
import json, sys, pandas, sentil
from pathlib import Path
formulas = [sentil.Formula.parse(text) for text in json.loads(sys.argv[1])]
margins = {}
for path in sorted(Path(sys.argv[2]).glob(sys.argv[3])):
    frame = pandas.read_csv(path)
    trace = sentil.Trace.indexed(len(frame))
    trace.add_signals({name: memoryview(frame[name].to_numpy()) for name in frame.columns[1:]})
    margins[path.name] = [formula.robustness(trace) for formula in formulas]
json.dump(margins, sys.stdout)
"""


def write_logs(directory, log_count):
    """Write noisy sine waves in ten columns, with random phases per log. Every tenth log is named `few...`."""
    steps = np.arange(ROW_COUNT)
    for index in range(log_count):
        if not (path := directory / f"{'few' if index % 10 == 0 else 'run'}{index:05}.csv").exists():
            rng = np.random.default_rng(index)
            phases, periods = rng.uniform(0, 7, (9, 1)), 150 + 17 * np.arange(9)[:, None]
            waves = 100 * np.sin(steps / periods + phases) + rng.uniform(-2, 2, (9, ROW_COUNT))
            pl.DataFrame({"time": steps, **dict(zip(SIGNALS, waves.round(3), strict=True))}).write_csv(path)


def measure_process(*arguments):
    """Run a new Python process. Return its JSON output, its seconds, and its peak MB, workers included."""
    with tempfile.TemporaryFile() as output:
        start, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in [process, *process.children()]))
                process.wait(0.2)
        seconds = time.perf_counter() - start
        output.seek(0)
        return json.load(output), seconds, round(peak_bytes / 1e6)


def compare_with_peer(directory, pattern):
    command = ["-m", "stlkit", "check", directory / "spec.stl", directory / pattern, "--json"]
    report, seconds, memory = measure_process(*command)
    peer_margins, peer_seconds, peer_memory = measure_process(
        "-c", PEER_SCRIPT, json.dumps(FORMULAS), directory, pattern
    )
    assert len(report["results"]) == len(FORMULAS) * len(peer_margins)
    for result in report["results"]:
        expected = peer_margins[os.path.basename(result["log"])][int(result["requirement"][1:])]
        assert abs(result["robustness"] - expected) < 1e-9, (result, expected)
    return len(peer_margins), seconds, peer_seconds, peer_seconds / seconds, memory, peer_memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="?", type=int, default=5000)
    parser.add_argument("--directory", type=Path, help="keep the logs (0.7 MB each) here, for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.directory or Path(temporary_directory)) / str(arguments.logs)
        directory.mkdir(parents=True, exist_ok=True)
        write_logs(directory, arguments.logs)
        (directory / "spec.stl").write_text("\n".join(f"require r{n} = {text}" for n, text in enumerate(FORMULAS)))
        compare_with_peer(directory, "few00000.csv")  # Warms the kernel cache.
        rows = [compare_with_peer(directory, pattern) for pattern in ("few*.csv", "*.csv")]
    columns = [
        "logs",
        "stlkit s",
        "pandas and sentil s",
        "times as fast",
        "stlkit MB",
        "pandas and sentil MB",
    ]
    print_table(f"Logs of {ROW_COUNT:,} rows against {len(FORMULAS)} requirements", columns, rows)


if __name__ == "__main__":
    main()
