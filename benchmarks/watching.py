"""The speed and memory of `stlkit watch` on a long pipe: `python -m benchmarks.watching [ROWS]`."""

import subprocess
import sys
import time

import numpy as np
import polars as pl
import psutil

from benchmarks.timing import print_table

FORMULAS = [
    "always (x < 6)",
    "always (x > 3 -> eventually[0, 2s] (y < 0))",
    "always (y > 4 -> once[0, 10s] (x > 0))",
    "always (abs(rate(x)) < 2000)",
    "(x < 9) until (y > 9)",
]
CHUNK_SIZE = 100_000


def main(row_count=10_000_000):
    command = [
        sys.executable,
        "-m",
        "stlkit",
        "watch",
        *(argument for formula in FORMULAS for argument in ("-f", formula)),
    ]
    rng, table, start = np.random.default_rng(0), [], time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watcher:
        process = psutil.Process(watcher.pid)
        for offset in range(0, row_count, CHUNK_SIZE):
            x, y = rng.normal(size=(2, CHUNK_SIZE))
            chunk = pl.DataFrame({"time": np.arange(offset, offset + CHUNK_SIZE) / 100, "x": x, "y": y})
            watcher.stdin.write(chunk.write_csv(include_header=not offset, float_precision=3).encode())
            if (offset + CHUNK_SIZE) % (row_count // 5) == 0:
                table.append(
                    (f"{offset + CHUNK_SIZE:,}", time.perf_counter() - start, round(process.memory_info().rss / 1e6))
                )
        watcher.stdin.close()
    print_table(f"watch, {len(FORMULAS)} requirements", ["Rows", "Seconds", "Resident MB"], table)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
