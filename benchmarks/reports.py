"""Times each report format on large results, and the command's startup."""

import subprocess
import sys
from functools import partial

import numpy as np

import stlkit
from benchmarks.timing import measure_min_seconds, print_table
from stlkit.report.html import render_html_page
from stlkit.report.json import render_json
from stlkit.report.terminal import render_text
from stlkit.results import Figure, Graph, Line, Note, Plot, Report, Table, Timeline


def make_long_log_blocks(sample_count, rng):
    time = np.arange(float(sample_count))
    episodes = [(start, start + 3.0, "bad") for start in time[::100].tolist()]
    plot = Plot("x", [Line("x", time, rng.normal(size=sample_count), style="held")], shaded=episodes)
    return [Timeline("", sample_count, episodes, ("0", "end")), Figure("x", "time", [plot])]


def generate_cases():
    rng = np.random.default_rng(0)
    names = [f"name {index}" for index in range(50)]
    counts = rng.integers(0, 99, (50, 50)).tolist()
    yield (
        "50 × 50 table",
        [Table("", ["", *names], [[name, *row] for name, row in zip(names, counts, strict=True)])],
    )
    rows = [[f"log {index}", Note("pass", "good"), margin] for index, margin in enumerate(rng.random(5000))]
    yield "5,000 × 3 table", [Table("", ["log", "verdict", "margin"], rows)]
    yield "10⁶ samples, 10⁴ episodes", make_long_log_blocks(10**6, rng)
    yield "10⁷ samples, 10⁵ episodes", make_long_log_blocks(10**7, rng)
    arrows = [(names[a], names[b], "label") for a, b in rng.integers(0, 50, (100, 2)) if a != b]
    yield f"50 nodes, {len(arrows)} arrows", [Graph("", names, arrows)]


def generate_checks():
    rng = np.random.default_rng(0)
    requirements = ["always (x < 4)", "always (x > 3 -> eventually[0, 1s] y > 2)", "eventually (y > 9)"]
    for name, log_count, row_count in (("1 log of 10⁷ rows", 1, 10**7), ("500 logs of 10⁴ rows", 500, 10**4)):
        time = np.arange(row_count) / 100
        logs = [{"time": time, **{key: rng.normal(size=row_count) for key in "xy"}} for _ in range(log_count)]
        yield name, stlkit.check(requirements, logs)


def main():
    rows = []
    for name, result in generate_checks():
        (seconds,) = measure_min_seconds(render := partial(render_html_page, {"": result}))
        rows.append([name, seconds, len(render().encode()) // 1000])
    print_table("Pages of three failed requirements", ["check", "page, s", "page, kB"], rows)
    rows = []
    for name, blocks in generate_cases():
        results = {"": Report(blocks)}
        calls = [partial(render, results) for render in (render_text, render_json, render_html_page)]
        rows.append(
            [name, *(1000 * seconds for seconds in measure_min_seconds(*calls)), len(render_html_page(results)) // 1000]
        )
    print_table("Reports", ["result", "terminal, ms", "JSON, ms", "page, ms", "page, kB"], rows)
    rows = []
    for argument in ("--help", "plugins"):
        command = [sys.executable, "-m", "stlkit", argument]
        (seconds,) = measure_min_seconds(partial(subprocess.run, command, capture_output=True, check=True))
        rows.append([f"stlkit {argument}", seconds])
    print_table("Startup", ["command", "seconds"], rows)


if __name__ == "__main__":
    main()
