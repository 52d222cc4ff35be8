"""The inner loops of the search. A code is the 1-based index of a value's bin; code 0 means unknown or false."""

import math
from typing import Any

import numpy as np

from stlkit_plugins.causal.jit import kernel

Array = Any


@kernel
def compute_rolling_extremum(codes: Array, position: Array, length: int, is_minimum: bool) -> Array:
    """Return the minimum or maximum of the last `length` codes, by doubling. Codes before a segment's start are 0."""
    size, covered = len(codes), 1
    while covered < length:
        lag = min(covered, length - covered, size)
        result = np.empty_like(codes)
        for row in range(lag):
            result[row] = 0 if is_minimum else codes[row]
        current, lagged, steps, output = codes[lag:], codes[: size - lag], position[lag:], result[lag:]
        for row in range(size - lag):
            other = np.uint8(lagged[row] * (steps[row] >= lag))
            output[row] = min(current[row], other) if is_minimum else max(current[row], other)
        codes, covered = result, covered + lag
    return codes


@kernel
def _compute_gain(products: Array) -> float:
    """Return the sum of squares that a column explains, from its `products` with (residual, *basis, itself)."""
    projected = 0.0
    for index in range(1, len(products) - 1):
        projected += products[index] * products[index]
    total = products[len(products) - 1]
    return products[0] * products[0] / (total - projected) if total - projected > 1e-5 * total else 0.0


@kernel
def sweep_thresholds(
    codes: Array, recoding: Array, position: Array, rows: Array, design: Array, rule: tuple[int, int, int, bool, bool]
) -> Array:
    """Return the gain of a rule for each threshold k, with the predicate `recoding[code] >= k`.

    A row satisfies all thresholds up to its code, so one cumulative histogram evaluates all of them.
    """
    duration, first_lag, last_lag, is_onset, is_count = rule
    held = np.empty_like(codes)
    for row in range(len(codes)):
        held[row] = recoding[codes[row]]
    held = compute_rolling_extremum(held, position, duration, True)
    active = held if is_count else compute_rolling_extremum(held, position, last_lag - first_lag + 1, False)
    width = design.shape[1]
    sums = np.zeros((recoding.max() + 2, width))
    for index in range(len(rows)):
        row = rows[index]
        for lag in range(first_lag, min(last_lag if is_count else first_lag, position[row]) + 1):
            code = active[row - lag]
            if code:
                for column in range(width):
                    sums[code, column] += design[index, column]
                for other_lag in range(first_lag, lag):
                    sums[min(code, active[row - other_lag]), width - 1] += 2 * design[index, width - 1]
                if is_onset and position[row] > last_lag:
                    previous = min(code, held[row - last_lag - 1])
                    for column in range(width):
                        sums[previous, column] -= design[index, column]
    gains = np.zeros(len(sums) - 1)
    for code in range(len(gains) - 1, 0, -1):
        for column in range(width):
            sums[code, column] += sums[code + 1, column]
        gains[code] = _compute_gain(sums[code])
    return gains


@kernel
def compute_exponential_sums(values: Array, position: Array, decays: Array) -> Array:
    """Return the exponentially weighted sum of the segment so far, with shape (rows, decays)."""
    sums = np.empty((len(values), len(decays)))
    for row in range(len(values)):
        for index, decay in enumerate(decays):
            sums[row, index] = values[row] + (decay * sums[row - 1, index] if position[row] else 0.0)
    return sums


@kernel
def compute_window_sums(prefix_sums: Array, position: Array, rows: Array, first_lag: int, last_lag: int) -> Array:
    """Sum the values `first_lag` to `last_lag` steps before each row. A segment is padded with its first value."""
    sums = np.empty(len(rows))
    for index in range(len(rows)):
        row = rows[index]
        start = row - position[row]
        padding = min(max(last_lag - position[row], 0), last_lag - first_lag + 1)
        inside = prefix_sums[max(row - first_lag + 1, start)] - prefix_sums[max(row - last_lag, start)]
        sums[index] = inside + padding * (prefix_sums[start + 1] - prefix_sums[start])
    return sums


@kernel
def build_lead_matrix(values: Array, remaining: Array, lag_count: int) -> Array:
    """Return the next `lag_count` values of each row, with zeros past the end of its segment."""
    leads = np.zeros((len(values), lag_count), np.float32)
    for row in range(len(values)):
        following = values[row + 1 :]
        for lag in range(min(lag_count, remaining[row], len(following))):
            leads[row, lag] = following[lag]
    return leads


@kernel
def accumulate_bands(codes: Array, position: Array, leads: Array, duration: int, sums: Array, counts: Array) -> None:
    """For each (low, high), sum `leads` over the rows whose last `duration` codes are all within those bounds.

    Rows are binned by their rolling minimum and maximum, so one 2-D prefix sum evaluates all bands.
    """
    max_code, lag_count = sums.shape[1] - 1, leads.shape[1]
    minima = compute_rolling_extremum(codes, position, duration, True)
    maxima = compute_rolling_extremum(codes, position, duration, False)
    for row in range(len(codes)):
        low, high = minima[row], maxima[row]
        counts[low, high] += 1
        for lag in range(lag_count):
            sums[low, high, lag] += leads[row, lag]
    for low in range(max_code, 0, -1):
        for high in range(low, max_code + 1):
            counts[low, high] += counts[low + 1, high] + counts[low, high - 1] - counts[low + 1, high - 1]
            for lag in range(lag_count):
                inner = sums[low + 1, high, lag] + sums[low, high - 1, lag] - sums[low + 1, high - 1, lag]
                sums[low, high, lag] += inner


@kernel
def find_best_band(sums: Array, counts: Array, row_count: int, costs: Array) -> tuple[float, int, int, int, int]:
    """Return the best (score, choice, lag, low, high). `costs` is indexed by (choice, is_two_sided, lag)."""
    max_code, best = sums.shape[2] - 1, (-np.inf, 0, 0, 0, 0)
    for choice in range(len(sums)):
        for low in range(1, max_code + 1):
            for high in range(low, max_code + 1 - (low == 1)):
                count, is_two_sided = counts[choice, low, high], int(low > 1 and high < max_code)
                if 0 < count < row_count:
                    scale = 1 / (count * (1 - count / row_count))
                    for lag in range(sums.shape[3]):
                        total = sums[choice, low, high, lag]
                        score = total * total * scale - 2 * costs[choice, is_two_sided, lag]
                        if score > best[0]:
                            best = score, choice, lag + 1, low, high
    return best


@kernel
def _compute_histogram(values: Array, bin_count: int) -> tuple[Array, Array]:
    """Return the counts and means of equal-width bins."""
    minimum = values.min()
    scale = (bin_count - 1) / max(values.max() - minimum, 1e-300)
    counts, means = np.zeros(bin_count), np.zeros(bin_count)
    for value in values:
        index = int((value - minimum) * scale + 0.5)
        counts[index] += 1
        means[index] += (value - means[index]) / counts[index]
    return counts, means


@kernel
def compute_chernoff_exponent(column: Array, residual: Array) -> float:
    """Return -log of the Chernoff bound on `column @ residual` under resampling of `residual`. Both have norm 1.

    The empirical distribution gives skewed, heavy-tailed and binary residuals their longer tails.
    """
    column_counts, column_means = _compute_histogram(column, 48)
    residual_counts, residual_means = _compute_histogram(residual, 96)
    observed = 0.0
    for index in range(len(column)):
        observed += column[index] * residual[index]
    tilt, low, high, best = abs(observed) * len(column), 0.0, np.inf, 0.0
    for _ in range(30):  # Newton's method on `tilt`, bracketed by `low` and `high`.
        exponent, slope, curvature = tilt * abs(observed), abs(observed), 1e-300
        for row in range(len(column_means)):
            if column_counts[row]:
                factor = column_means[row] * math.copysign(1.0, observed)
                peak = tilt * max(factor * residual_means[0], factor * residual_means[len(residual_means) - 1])
                mass = mean = square = 0.0
                for cell in range(len(residual_means)):
                    if residual_counts[cell]:
                        product = factor * residual_means[cell]
                        tilted = residual_counts[cell] * math.exp(tilt * product - peak)
                        mass, mean, square = mass + tilted, mean + tilted * product, square + tilted * product**2
                exponent -= column_counts[row] * (peak + math.log(mass / len(residual)))
                slope -= column_counts[row] * mean / mass
                curvature += column_counts[row] * (square / mass - (mean / mass) ** 2)
        best = max(best, exponent)
        if slope * slope < 0.02 * curvature:
            break
        low, high = (tilt, high) if slope > 0 else (low, tilt)
        tilt = min(tilt + slope / curvature, 4 * tilt)
        tilt = tilt if low < tilt < high else (low + high) / 2
    return best


@kernel
def compute_variance_inflation(column: Array, residual: Array, max_lag: int) -> float:
    """Return Bartlett's factor on the variance of `column @ residual`, which corrects for autocorrelation."""
    total, scale = 0.0, 1.0
    for lag in range(max_lag + 1):
        column_covariance = residual_covariance = 0.0
        column_lead, residual_lead = column[lag:], residual[lag:]
        for index in range(len(column_lead)):
            column_covariance += column_lead[index] * column[index]
            residual_covariance += residual_lead[index] * residual[index]
        if lag:
            total += 2 * (1 - lag / (max_lag + 1)) * column_covariance * residual_covariance
        else:
            scale = column_covariance * residual_covariance
    return 1 + total / scale if total > 0 else 1.0
