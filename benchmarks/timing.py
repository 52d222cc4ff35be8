"""Timing and table output for all benchmarks."""

import gc
import platform
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table


def measure_min_seconds(*functions, budget=0.5, clock=time.perf_counter):
    """Return the minimum time per call of each function. Runs are interleaved, so drift affects all equally."""
    gc.freeze()  # Otherwise each garbage collection would traverse the benchmark inputs.
    call_counts, min_seconds = [], []
    for function in functions:
        function()
        start = clock()
        function()
        min_seconds.append(max(clock() - start, 1e-7))
        call_counts.append(max(1, int(0.002 / min_seconds[-1])))
    deadline = time.perf_counter() + budget
    while time.perf_counter() < deadline:
        for index, function in enumerate(functions):
            start = clock()
            for _ in range(call_counts[index]):
                function()
            min_seconds[index] = min(min_seconds[index], (clock() - start) / call_counts[index])
    return min_seconds


def describe_cpu():
    cpuinfo = Path("/proc/cpuinfo")
    models = [line for line in cpuinfo.read_text().splitlines() if "model name" in line] if cpuinfo.exists() else []
    return f"{len(models)} cores of {models[0].partition(': ')[2]}" if models else platform.processor()


def print_table(title, columns, rows):
    table = Table(*columns, title=f"{title} ({describe_cpu()})")
    for row in rows:
        table.add_row(*(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row))
    Console(markup=False, width=130).print(table)
