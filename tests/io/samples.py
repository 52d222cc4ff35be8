"""Conversion of logs to plain lists, for comparison."""

import math


def get_values(log, name):
    """Return a signal's values, with None for a missing value and the category for a text value."""
    series = log.signals[name]
    decode = (lambda code: series.categories[int(code)]) if series.kind == "text" else float
    return [None if math.isnan(value) else decode(value) for value in series.values.tolist()]


def get_samples(log):
    """Return the (time, value) pairs of each signal."""
    return {
        name: list(zip(series.time.tolist(), get_values(log, name), strict=True))
        for name, series in log.signals.items()
    }
