"""Mining a fleet of CSV logs, and its coverage in simulation: python -m benchmarks.mining [LOGS]"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import stlkit
from benchmarks.timing import print_table

ROW_COUNT = 10_000
SETTLES = "always (abs(x) > 1 -> eventually[0, {wait}] (abs(x) < {calm}))"
WAIT, CALM = "param wait in [0, 1000] step 1\n", "param calm in [0.01, 1] step 0.01\n"


def write_fleet(directory, count):
    """Write damped oscillations after random impulses, which decay before each log ends."""
    rng, steps = np.random.default_rng(0), np.arange(ROW_COUNT)
    for index in range(count):
        impulses = rng.normal(0, 2, ROW_COUNT) * (rng.random(ROW_COUNT) < 0.002) * (steps < ROW_COUNT - 1500)
        response = np.exp(-steps[:1000] / rng.uniform(40, 80)) * np.cos(steps[:1000] / rng.uniform(20, 40))
        table = pd.DataFrame({"time": steps, "x": np.convolve(impulses, response)[:ROW_COUNT].round(4)})
        table.to_csv(Path(directory, f"{index:05}.csv"), index=False)


def main(count=200):
    single_spec = WAIT + "require r = " + SETTLES.format(wait="wait", calm=0.1)
    pair_spec = WAIT + CALM + "require r = " + SETTLES.format(wait="wait", calm="calm")
    with tempfile.TemporaryDirectory() as directory:
        write_fleet(directory, count)
        logs, first_log = f"{directory}/*.csv", f"{directory}/00000.csv"
        completed = stlkit.mine(single_spec, logs).spec
        stlkit.check(completed, first_log)
        workloads = {
            "check, with the mined value": lambda: stlkit.check(completed, logs).verdict,
            "mine a single parameter": lambda: stlkit.mine(single_spec, logs).parameters,
            "the same with a coverage of 0.95": lambda: stlkit.mine(single_spec, logs, coverage=0.95).parameters,
            "mine a Pareto front": lambda: f"{len(stlkit.mine(pair_spec, logs).front)} pairs",
        }
        rows = []
        for name, workload in workloads.items():
            start = time.perf_counter()
            result = workload()
            rows.append((name, time.perf_counter() - start, result))
    print_table(f"{count:,} logs of {ROW_COUNT:,} rows", ["task", "seconds", "result"], rows)
    print_table("Coverage of a new log", ["logs", "requested", "measured", "standard error"], list(measure_coverage()))


def measure_coverage(repeats=300):
    """Mine fresh logs in each repetition, and check the result on 100 more. Every log has its own variance."""
    rng = np.random.default_rng(0)

    def simulate_logs(count):
        return {"x": rng.normal(0, 1, (count, 20)) * rng.lognormal(0, 0.5, (count, 1))}

    for count, coverage in ((19, 0.95), (30, 0.8)):
        pass_rates = []
        for _ in range(repeats):
            mined = stlkit.mine(
                "param top in [0, 99] step 0.01 require r = G(x < top)", simulate_logs(count), coverage=coverage
            )
            pass_rates.append(np.mean(simulate_logs(100)["x"].max(axis=1) < mined.parameters["top"]))
        yield count, coverage, float(np.mean(pass_rates)), float(np.std(pass_rates) / np.sqrt(repeats))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
