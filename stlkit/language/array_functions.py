"""The built-in functions that neither numpy nor torch has. Each takes one of these modules as `xp`."""

import math
from collections.abc import Callable
from typing import Any


def to_truth(xp: Any, holds: Any, source: Any) -> Any:
    """Return 1 or 0 by `holds`, and NaN where `source` is NaN."""
    return xp.where(source != source, source, xp.where(holds, xp.ones_like(source), xp.zeros_like(source)))


def compare_values(comparison: Callable[[Any, Any], Any], xp: Any, left: Any, right: Any) -> Any:
    return to_truth(xp, comparison(left, right), left - right)


def conjoin_truths(xp: Any, left: Any, right: Any) -> Any:
    return xp.where((left == 0) | (right == 0), 0.0, left * right)


def select_branch(xp: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    return xp.where(condition != condition, math.nan, xp.where(condition > 0, if_true, if_false))


def mark_known(xp: Any, values: Any) -> Any:
    return xp.where(values == values, xp.ones_like(values), xp.zeros_like(values))


def clip_values(xp: Any, values: Any, lower: Any, upper: Any) -> Any:
    return xp.minimum(xp.maximum(values, lower), upper)


def extract_bit(xp: Any, values: Any, index: Any, residuals: Any = 0) -> Any:
    """Return a bit of the two's complement integer `values + residuals`, or NaN if that or `index` is fractional."""
    unit = 2**index
    high = xp.floor(values / unit)
    # Each difference is exact where it is small enough for the residual to matter.
    below, above = values - high * unit + residuals, values - (high + 1) * unit + residuals
    carry = xp.where(unit > 4096, xp.where(below < 0, -1.0, xp.where(above >= 0, 1.0, 0.0)), xp.floor(below / unit))
    is_valid = (values == xp.floor(values)) & (index == xp.floor(index)) & (index >= 0)
    return xp.where(is_valid, xp.remainder(xp.remainder(high, 2) + carry, 2), math.nan)


def interpolate_table(xp: Any, values: Any, *table: Any) -> Any:
    """`table` is the increasing breakpoints, then the result at each. Beyond its ends, the result is constant."""
    points, results = table[: len(table) // 2], table[len(table) // 2 :]
    interpolated = results[0]
    for start, stop, first, last in zip(points, points[1:], results, results[1:], strict=False):
        segment = first + (clip_values(xp, values, start, stop) - start) * ((last - first) / (stop - start))
        interpolated = xp.where(values >= stop, last, xp.where(values > start, segment, interpolated))
    return interpolated
