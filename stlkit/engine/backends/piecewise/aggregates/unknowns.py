"""Unknown values and their causes. A cause is encoded in the bits of a NaN."""

import math
from typing import Any

import numpy as np

from stlkit.engine.backends.piecewise.queues import BEFORE_START
from stlkit.signals import Floats

# A missing value, the start of the log or of a signal, and the end of the log. Sets of causes are bit masks.
MISSING, START, END = CAUSES = np.array([1, 2, 4], np.uint8)
AFTER_END = (np.array(BEFORE_START).view(np.int64) + 1).view(np.float64).item()
NANS = math.nan, BEFORE_START, AFTER_END

type Fill = tuple[float, float, float]
"""The values that replace unknowns, in the order of `CAUSES`."""


def get_bits(values: Floats) -> Any:
    return np.asarray(values).view(np.int64)


def get_causes(values: Floats) -> Any:
    """Return the cause of each unknown value, and 0 for the others."""
    causes = np.isnan(values).view(np.uint8)
    if causes.any():
        bits = get_bits(np.abs(values))
        causes[bits == get_bits(np.array(BEFORE_START))], causes[bits == get_bits(np.array(AFTER_END))] = START, END
    return causes


def fill_unknowns(values: Floats, fill: Fill) -> Floats:
    causes = get_causes(values)
    return np.where(causes, np.array([0.0, *fill])[np.minimum(causes, 3)], values) if causes.any() else values


def encode_causes(causes: Any) -> Floats:
    """Return a NaN for each set of `causes`. A set of several counts as a missing value."""
    return np.where(causes == START, BEFORE_START, np.where(causes == END, AFTER_END, math.nan))
