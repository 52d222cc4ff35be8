"""Continuous time on irregular samples: `python -m benchmarks.continuous [PART...]`. All parts use one thread."""

import sys
import tracemalloc
import typing
from functools import partial

import numba
import numpy as np

import stlkit
from benchmarks.engine import RNG, make_formulas, make_signals
from benchmarks.timing import measure_min_seconds, print_table
from stlkit.signals import Clock, Log, Series

FIVE_LEVELS = "G[1,9](x > -3 or F[2,17](y > 0 and H[0.5,6](x > -2 U[1,11] O[0.25,3](y < 1))))"


def make_irregular_time(size):
    return np.append(0, RNG.uniform(0.5, 1.5, size - 1).cumsum())


def evaluate_dense_rtamt(text, columns):
    sys.modules["typing.io"] = typing  # RTAMT's ANTLR runtime imports this removed module.
    import rtamt

    monitor = rtamt.StlDenseTimeOfflineSpecification()
    for name, _ in columns:
        monitor.declare_var(name, "float")
    monitor.spec = text
    monitor.parse()
    return monitor.evaluate(*columns)


def benchmark_rtamt(size=20_000):
    """RTAMT's dense `until` is our `p until (p and q)`."""
    rows, time = [], np.append(0, RNG.integers(32, 97, size - 1).cumsum()) / 64  # Sums of these are exact.
    for name, text in list(make_formulas().items())[:3]:
        data = make_signals(text, (size,))
        columns = [[signal, np.column_stack([time, values]).tolist()] for signal, values in data.items()]
        formula = stlkit.parse(text.replace("(y > 0)", "(x > 0 and y > 0)"))
        run_stlkit, run_peer = (
            partial(stlkit.robustness, formula, data, time),
            partial(evaluate_dense_rtamt, text, columns),
        )
        changes, expected = np.transpose(run_peer())
        inside = time < time[-1] - 1100
        np.testing.assert_array_equal(run_stlkit()[inside], expected[changes.searchsorted(time[inside], "right") - 1])
        stlkit_ns, peer_ns = (seconds / size * 1e9 for seconds in measure_min_seconds(run_stlkit, run_peer))
        rows.append((name, stlkit_ns, peer_ns, peer_ns / stlkit_ns))
    print_table(f"{size:,} irregular samples, ns per sample", ["Formula", "stlkit", "dense RTAMT", "Ratio"], rows)


def benchmark_nesting():
    rows = []
    for size in (10**4, 10**5, 10**6, 10**7):
        data, time = {name: RNG.normal(size=size) for name in "xy"}, make_irregular_time(size)
        run = partial(stlkit.robustness, FIVE_LEVELS, data, time)
        (seconds,) = measure_min_seconds(run)
        tracemalloc.start()
        run()
        rows.append((f"{size:.0e}", seconds / size * 1e9, tracemalloc.get_traced_memory()[1] / size))
        tracemalloc.stop()
    print_table("Five levels of nesting", ["Samples", "ns per sample", "Peak bytes per sample"], rows)


def benchmark_sparse_log(change_count=1000, duration=7 * 86400.0):
    signals = {
        name: Series(
            np.append(0, np.sort(RNG.uniform(0, duration, change_count // 2 - 1))), np.arange(change_count // 2) % 2.0
        )
        for name in ("request", "grant")
    }
    spec = "signal request = request hold forever\nsignal grant = grant hold forever\n"
    spec += "require granted = always (request == 1 -> eventually[0, 10min] (always[0, 1ms] (grant == 1)))"
    run = partial(stlkit.check, spec, Log("week", signals, duration, Clock("s")))
    row = run().verdict, len(run().episodes), 1e3 * measure_min_seconds(run)[0]
    print_table(f"`check` on a week of {change_count:,} changes", ["Verdict", "Episodes", "ms"], [row])


def benchmark_update_variants(size=200_000):
    x, y = RNG.normal(size=(2, size)).tolist()
    numbers = [{"x": first, "y": second} for first, second in zip(x, y, strict=True)]
    cases = {
        "plain": ("x > 0 or y > 0", numbers),
        "a signal left out": (
            "x > 0 or y > 0",
            [sample if index % 3 == 0 else {"x": sample["x"]} for index, sample in enumerate(numbers)],
        ),
        "text": (
            'x > 0 or y == "ON"',
            [{"x": sample["x"], "y": "ON" if sample["y"] > 0 else "OFF"} for sample in numbers],
        ),
        "rate": ("rate(x) > 0 or y > 0", numbers),
        "delay": ("delay(x, 2.5s) > 0 or y > 0", numbers),
    }

    def feed_samples(body, samples):
        monitor = stlkit.Monitor(f"always (historically[0,100] ({body}))")
        for time, sample in enumerate(samples):
            monitor.update(time, sample)
        monitor.close()

    times = measure_min_seconds(*(partial(feed_samples, *case) for case in cases.values()))
    rows = [(name, seconds / size * 1e9, seconds / times[0]) for name, seconds in zip(cases, times, strict=True)]
    print_table("`Monitor.update`", ["Samples", "ns per sample", "Against plain"], rows)


PARTS = {
    "rtamt": benchmark_rtamt,
    "nesting": benchmark_nesting,
    "sparse": benchmark_sparse_log,
    "update": benchmark_update_variants,
}

if __name__ == "__main__":
    numba.config.NUMBA_NUM_THREADS = 1
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
