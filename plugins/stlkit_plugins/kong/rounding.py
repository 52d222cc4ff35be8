"""Rounds thresholds to as few digits as possible."""

import math


def find_shortest_decimal(low: float, high: float) -> float:
    """Return the number with the fewest significant digits in the central 80% of [`low`, `high`]."""
    midpoint, tolerance = float(low + high) / 2, float(high - low) * 0.4
    min_digits = -math.ceil(math.log10(max(abs(low), abs(high), 1e-300))) - 1
    candidates = (round(midpoint, digits) for digits in range(min_digits, min_digits + 17))
    return next((value for value in candidates if abs(value - midpoint) <= tolerance), midpoint) + 0.0
