"""Small labelled data with a known rule."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stlkit.signals import Traces


def make_bump_data(class_size=20, steps=30, seed=0):
    """Two noisy signals. Class `early` has a bump in x0 early, `late` late, and `dip` a dip in x1."""
    rng, y = np.random.default_rng(seed), np.repeat(["early", "late", "dip"], class_size)
    X = rng.normal(0, 0.2, (len(y), 2, steps))
    X[y == "early", 0, 4:9] += 3
    X[y == "late", 0, -9:-4] += 3
    X[y == "dip", 1, 12:18] -= 3
    return X, y


@dataclass(frozen=True)
class IdentityModel:
    """A model whose losses are the samples of a trace."""

    classes: tuple

    def losses(self, traces):
        return traces.signals["x0"].reshape(len(traces), -1)


def make_loss_traces(losses, labels=None):
    return Traces.from_arrays(np.asarray(losses, float), labels)


def make_recording(seed, row_count=300, fault=(120, 200), offset=0.0):
    """A data frame at 1 Hz, in which `flow` drops during the rows `fault`."""
    rng, rows = np.random.default_rng(seed), np.arange(row_count)
    is_faulty = (rows >= fault[0]) & (rows < fault[1])
    flow, heat = (rng.normal(mean, 0.3, row_count).round(2) for mean in (10 + offset - 3 * is_faulty, 50))
    return pd.DataFrame({"time_s": rows, "flow": flow, "heat": heat, "state": np.where(is_faulty, "leak", "ok")})


def write_recordings(directory, count, **options):
    Path(directory).mkdir()
    for seed in range(count):
        make_recording(seed, **options).to_csv(f"{directory}/run{seed}.csv", index=False)
