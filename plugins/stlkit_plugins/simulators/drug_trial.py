"""The source `drug_trial`: the drug case of the causal paper in docs/discovery.md."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from stlkit.plugin import Traces, component

_FEVER, _NORMAL = 101.0, 99.0


@component
class DrugTrial:
    """Simulated patients, whose fever ends one or two days after four doses in a row.

    `drug` is 1 on a day with a dose and -1 otherwise, and `temperature` is in degrees Fahrenheit. A trace is
    labelled `positive` if the fever ended and `negative` if not.
    """

    n: Annotated[int, Interval(ge=2, le=1_000_000)] = 18
    """The number of patients."""
    days: Annotated[int, Interval(ge=12, le=1000)] = 25
    """The number of days per patient."""
    cut_short: Annotated[float, Interval(ge=0, le=1)] = 0.25
    """The fraction of patients who stop after three, two or one doses."""
    stray: Annotated[float, Interval(ge=0, le=1)] = 0.05
    """The probability of a dose on any other day."""
    noise: Annotated[float, Ge(0)] = 0.3
    """The standard deviation of the thermometer."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed."""

    def load(self) -> Traces:
        rng = np.random.default_rng(self.seed)
        day = np.arange(self.days)
        doses = np.full(self.n, 4)
        dropouts = rng.permutation(self.n)[: round(self.cut_short * self.n)]
        doses[dropouts] = np.resize([3, 2, 1], len(dropouts))
        since_start = day - rng.integers(1, self.days // 2, (self.n, 1))
        dosed = (since_start >= 0) & (since_start < doses[:, None])
        dosed |= rng.random(dosed.shape) < self.stray
        completed = np.asarray(np.lib.stride_tricks.sliding_window_view(dosed, 4, axis=1).all(axis=2))
        fourth_dose = np.where(completed.any(axis=1), completed.argmax(axis=1) + 3, self.days)
        cured = day >= (fourth_dose + rng.integers(1, 3, self.n))[:, None]
        temperature = np.where(cured, _NORMAL, _FEVER) + rng.normal(0, self.noise, cured.shape)
        signals = {"drug": np.where(dosed, 1.0, -1.0), "temperature": temperature}
        labels = np.where(cured[:, -1], "positive", "negative")
        return Traces.from_arrays(signals, labels, source=repr(self))
