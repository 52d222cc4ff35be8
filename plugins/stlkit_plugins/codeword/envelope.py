"""Learns from normal traces alone: a band around a few statistics of each signal."""

from collections.abc import Iterator

import numpy as np

from stlkit.plugin import Floats, Traces, ast
from stlkit_plugins.codeword.aggregate_kernels import MAX, MEAN, MIN, STD, TO_END
from stlkit_plugins.codeword.candidates import Horizon, choose_horizon
from stlkit_plugins.codeword.grid import GridSamples, TimeGrid, round_significant
from stlkit_plugins.codeword.primitives import PRIMITIVE_DTYPE, Channel, Primitive, Term, make_formula

_TAIL_QUANTILE = 0.01
_MEDIAN_MARGIN = 3.0  # The margin of a typical trace. That of one at the tail quantile is 0.
_PART_COUNT = 4
_COMPARISONS: tuple[ast.Comparison, ...] = ">=", "<="
_CONSTANT_TOLERANCE = 1e-3  # The least half-width of a band, relative to the range of its signal.


def find_envelope(traces: Traces, grid: TimeGrid) -> dict[str, ast.Formula]:
    """Return named formulas, each of which holds on about 98% of `traces`."""
    samples, horizon = grid.resample(traces), choose_horizon(grid.count_points(traces))
    formulas = {}
    for name, signal in zip(samples.names, samples.signals, strict=True):
        min_width = _CONSTANT_TOLERANCE * (float(np.ptp(signal)) or abs(float(signal[0])) or 1)
        for title, channel, upper, lower in _iter_statistics(name, samples, horizon, traces.window is None):
            bounds = [
                _make_bound(channel, primitive, samples, comparison, min_width)
                for primitive, comparison in zip((lower, upper), _COMPARISONS, strict=True)
                if primitive
            ]
            formulas[f"{name}_{title}"] = ast.And(tuple(bounds)) if bounds[1:] else bounds[0]
    return formulas


def _iter_statistics(
    name: str, samples: GridSamples, horizon: Horizon, is_aligned: bool
) -> Iterator[tuple[str, Channel, Primitive, Primitive | None]]:
    """Yield a title, a channel, and the primitives to bound from above and from below."""
    last, signal = TO_END if horizon.is_ragged else horizon.points - 1, Channel((Term(name, 0, 1),))
    yield "range", signal, (MAX, False, 0, last, 0), (MIN, False, 0, last, 0)
    mean, spread = (MEAN, False, 0, last, 0.0), (STD, False, 0, last, 0.0)
    if horizon.points < 2 or not np.ptp(samples.signals[samples.names.index(name)]):
        return
    yield "mean", signal, mean, mean
    yield "std", signal, spread, spread
    yield "jump", Channel((Term(name, 0, 1), Term(name, 1, -1)), is_magnitude=True), (MAX, False, 1, last, 0), None
    # Where traces start at the same event, a part of them can have a level of its own.
    size = horizon.points // _PART_COUNT
    for part in range(_PART_COUNT if is_aligned and size > 1 else 0):
        part_mean = MEAN, False, part * size, (part + 1) * size - 1, 0.0
        values = _compute_values(signal, part_mean, samples)
        if abs(values.mean() - _compute_values(signal, mean, samples).mean()) > values.std():
            yield f"mean_{part + 1}", signal, part_mean, part_mean


def _compute_values(channel: Channel, primitive: Primitive, samples: GridSamples) -> Floats:
    values = channel.compute_values(np.array([primitive], PRIMITIVE_DTYPE), samples)[0]
    return np.asarray(values[~np.isnan(values)])


def _make_bound(
    channel: Channel, primitive: Primitive, samples: GridSamples, comparison: ast.Comparison, min_width: float
) -> ast.Formula:
    values, sign = _compute_values(channel, primitive, samples), 1 if comparison == "<=" else -1
    median, tail = np.quantile(sign * values, [0.5, 1 - _TAIL_QUANTILE]).tolist()
    # A statistic with few distinct values can have its tail at its median.
    width = max(tail - median, float(values.std()), min_width)
    scale = round_significant(width / _MEDIAN_MARGIN, 2)
    return make_formula(channel, primitive, samples.grid, comparison, sign * (median + width), scale)
