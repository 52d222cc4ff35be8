"""Aggregates over time windows, beside pandas and polars: python -m benchmarks.aggregates [SAMPLES] [FUNCTION...]

stlkit computes the robustness of a comparison, weighted by time. The peers compute only the rolling value, weighted by
sample, on a frame that already has its time index. For `count`, all three start from the signal.
"""

import sys
import time as clock
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl

import stlkit
from benchmarks.timing import print_table

PERIOD = 0.01
WINDOWS = [0.1, 10, 10_000]  # Seconds.
REQUIREMENTS = [
    "always (mean[-10s, 0](x) < 5)",
    "always (std[-10s, 0](x) < 5)",
    "always (count[-10s, 0](x > 2) < 100)",
    "duration(x > 2) < 5000s",
]


def measure_seconds(function, repeats):
    durations = []
    for _ in range(repeats):
        start = clock.perf_counter()
        function()
        durations.append(clock.perf_counter() - start)
    return min(durations)


def make_workloads(function, window, x, nanoseconds):
    """Return the calls of stlkit, pandas and polars."""
    stamps, length, time = nanoseconds.view("datetime64[ns]"), timedelta(seconds=window), nanoseconds / 1e9
    series = pd.Series(x, index=pd.DatetimeIndex(stamps))
    frame = pl.DataFrame({"time": stamps, "x": x}).set_sorted("time")
    formula = stlkit.parse(f"{function}[-{window}s, 0]({'x > 1' if function == 'count' else 'x'}) < 5")

    def run_pandas():
        if function != "count":
            return getattr(series.rolling(length), function)()
        return ((holds := series > 1) & ~holds.shift(fill_value=False)).rolling(length).sum()

    def run_polars():
        column, holds = pl.col("x"), pl.col("x") > 1
        if function == "count":
            column = (holds & ~holds.shift(fill_value=False)).cast(pl.Int32)
        return frame.select(getattr(column, f"rolling_{function.replace('count', 'sum')}_by")("time", length))

    return lambda: stlkit.robustness(formula, {"x": x}, time), run_pandas, run_polars


def main(size=10**7, functions=("mean", "std", "max", "count", "check")):
    rng, rows = np.random.default_rng(0), []
    x, period = rng.normal(size=size), round(PERIOD * 1e9)
    axes = {"uniform": np.arange(size) * period, "irregular": rng.integers(period // 5, 9 * period // 5, size).cumsum()}
    for function in (name for name in functions if name != "check"):
        for axis, nanoseconds in axes.items():
            for window in WINDOWS:
                ours, *peers = make_workloads(function, window, x, nanoseconds)
                seconds = [measure_seconds(ours, 3), *(measure_seconds(peer, 2) for peer in peers)]
                rows.append(
                    (function, axis, window, *(1e3 * value for value in seconds), min(seconds[1:]) / seconds[0])
                )
    if rows:
        columns = ["aggregate", "time", "window (s)", "stlkit (ms)", "pandas (ms)", "polars (ms)", "speedup"]
        print_table(f"{size:,} samples", columns, rows)
    if "check" in functions:
        log = {"time": axes["irregular"][: size // 10] / 1e9, "x": x[: size // 10]}
        rows = [(text, measure_seconds(lambda text=text: stlkit.check(text, log), 2)) for text in REQUIREMENTS]
        print_table(f"Verdicts on {size // 10:,} irregular samples", ["requirement", "seconds"], rows)


if __name__ == "__main__":
    main(*[int(float(size)) for size in sys.argv[1:2]], *[sys.argv[2:]] * bool(sys.argv[2:]))
