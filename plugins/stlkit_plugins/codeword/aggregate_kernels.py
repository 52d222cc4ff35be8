"""Evaluates many aggregates of one expression at the first step of each trace."""

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats, make_kernel_decorator

MEAN, STD, FRACTION, COUNT, MIN, MAX = range(6)
TO_END = np.iinfo(np.int32).max

# Expressions are computed without fast-math, so that they equal the engine's bit for bit and ties agree.
_exact_kernel = make_kernel_decorator(nogil=True, error_model="numpy")
_reduction = make_kernel_decorator(fastmath={"reassoc", "nnan", "nsz"}, error_model="numpy", _nrt=False)


@_exact_kernel
def compute_aggregates(
    signals: Floats,
    offsets: NDArray[np.int64],
    terms: Floats,
    is_magnitude: bool,
    inner_width: int,
    primitives: NDArray[np.void],
    is_continuous: bool,
) -> Floats:
    """Return the values (primitives, traces), with NaN where a window does not fit in a trace.

    Args:
        signals: One row for each signal, with the traces concatenated at `offsets`.
        terms: Rows of (signal index, lag, coefficient), whose sum is the expression.
        is_magnitude: Whether to take the absolute value of the sum.
        inner_width: Replaces the expression by its maximum over this many earlier points and the current one; if
            negative, by its minimum.
        primitives: Records of `primitives.PRIMITIVE_DTYPE`.
        is_continuous: Whether windows are in time, so that the last point of a window has no weight.
    """
    results = np.empty((len(primitives), len(offsets) - 1))
    max_size = 0
    for trace in range(len(offsets) - 1):
        max_size = max(max_size, offsets[trace + 1] - offsets[trace])
    values, spare = np.empty(max_size), np.empty(max_size)
    max_lag = 0
    for term in range(len(terms)):
        max_lag = max(max_lag, int(terms[term, 1]))
    first_valid = max_lag + abs(inner_width)
    for trace in range(len(offsets) - 1):
        start, size = offsets[trace], offsets[trace + 1] - offsets[trace]
        if size > first_valid:
            expression = values[max_lag:size]
            for term in range(len(terms)):
                lag, coefficient = int(terms[term, 1]), terms[term, 2]
                source = signals[int(terms[term, 0])][start + max_lag - lag : start + size - lag]
                for index in range(len(expression)):
                    expression[index] = (expression[index] if term else 0.0) + coefficient * source[index]
            for index in range(len(expression) if is_magnitude else 0):
                expression[index] = abs(expression[index])
            _slide_extreme(expression, spare, inner_width)
        for row in range(len(primitives)):
            primitive = primitives[row]
            lower, upper = primitive.lower, size - 1 if primitive.upper == TO_END else primitive.upper
            if primitive.from_end:
                lower, upper = size - 1 - upper, size - 1 - lower
            if first_valid + (primitive.function == COUNT) <= lower <= upper < size:
                upper -= is_continuous and lower < upper and primitive.function <= FRACTION
                results[row, trace] = _reduce_window(values, lower, upper + 1, primitive.function, primitive.level)
            else:
                results[row, trace] = np.nan
    return results


@_reduction
def _slide_extreme(values: Floats, spare: Floats, width: int) -> None:
    """Widen the window of each element by doubling."""
    covered, sign = 0, 1.0 if width > 0 else -1.0
    while covered < abs(width):
        lag = min(covered + 1, abs(width) - covered)
        newer = values[lag:]
        for index in range(len(newer)):
            spare[index] = values[index]
        for index in range(len(newer)):
            newer[index] = sign * max(sign * newer[index], sign * spare[index])
        covered += lag


@_reduction
def _reduce_window(values: Floats, start: int, stop: int, function: int, level: float) -> float:
    window, total, count = values[start:stop], 0.0, 0
    if function == FRACTION:
        for index in range(len(window)):
            count += window[index] > level
        return count / len(window)
    if function == COUNT:
        previous = values[start - 1 : stop]
        for index in range(len(window)):
            count += (window[index] > level) & (previous[index] <= level)
        return float(count)
    first: float = window[0]
    if function >= MIN:
        # Four independent chains: LLVM does not vectorize numba's `max`.
        sign, quarter = 1.0 if function == MAX else -1.0, (len(window) + 3) // 4
        a = b = c = d = sign * first
        for index in range(quarter):
            a, b = max(a, sign * window[index]), max(b, sign * window[np.uint64(len(window) - 1 - index)])
            middle = np.uint64(min(quarter + index, len(window) - 1))
            c, d = max(c, sign * window[middle]), max(d, sign * window[np.uint64(len(window) - 1) - middle])
        return sign * max(max(a, b), max(c, d))
    squares = 0.0
    for index in range(len(window)):
        deviation = window[index] - first
        total += deviation
        squares += deviation * deviation
    mean = total / len(window)
    return first + mean if function == MEAN else float(np.sqrt(max(squares / len(window) - mean * mean, 0.0)))
