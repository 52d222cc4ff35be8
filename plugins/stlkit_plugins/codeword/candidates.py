"""Generates the candidate primitives of a data set, and tabulates them on its traces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from stlkit.plugin import DataError, Floats, ast
from stlkit_plugins.codeword.aggregate_kernels import COUNT, FRACTION, MAX, MEAN, MIN, STD, TO_END
from stlkit_plugins.codeword.grid import GridSamples, round_significant
from stlkit_plugins.codeword.kernels import Float32Array, IndexArray, standardize_rows
from stlkit_plugins.codeword.primitives import PRIMITIVE_DTYPE, Channel, Primitives, Term, make_formula

# The coefficients of a signal at successive multiples of a lag.
DIFFERENCES = (1, -1), (1, -2, 1)
SHORT_FILTERS = *DIFFERENCES, (1, 1, -2), (2, -1, -1), (1, -3, 3, -1), (1, -1, -1, 1), (1, 1, -1, -1)
FILTERS = (
    *SHORT_FILTERS, (1, -4, 6, -4, 1), (1, -1, 1, -1), (1, -1, 0, -1, 1), (1, -1, 0, 1, -1), (1, 1, -2, -2, 1, 1),
    (1, 1, 1, -1, -1, -1),
)  # fmt: skip
_MAX_FILTER_SPAN = 0.67  # Of the horizon.
_MAX_DERIVED_SIGNALS, _MAX_PAIRED_SIGNALS, _MAX_FILTERED_CHANNELS = 24, 6, 240
_LEVEL_SAMPLE_SIZE = 400
# The first seven levels are used on parts of a trace too.
_LEVEL_QUANTILES = np.array(
    [0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.005, 0.02, 0.1, 0.22, 0.4, 0.6, 0.78, 0.9, 0.98, 0.995]
)
_COARSE_LEVEL_COUNT = 7
_LENGTH_QUANTILE, _LENGTH_SLACK = 0.1, 0.2
INDISTINGUISHABLE_MESSAGE = "No signal differs between the traces, so their classes are indistinguishable."

# For each kind of channel, the depth of each function: its shortest window is 2 ** -depth of the horizon.
_DEPTHS = {
    "signal": {MEAN: 5, MIN: 5, MAX: 5, STD: 3, FRACTION: 2, COUNT: 1},
    "rate": {MEAN: 4, MIN: 4, MAX: 4, STD: 3},
    "levels": {FRACTION: 2, COUNT: 1},
    "difference": {MEAN: 4, MIN: 3, MAX: 3, STD: 2, FRACTION: 2, COUNT: 1},
    "filter": {MEAN: 2, MIN: 2, MAX: 2, STD: 1, FRACTION: 2, COUNT: 0},
    "magnitude": {MEAN: 2, MAX: 2},
    "sliding_max": {MIN: 3},
    "sliding_min": {MAX: 3},
}
_TEMPLATE_DTYPE = np.dtype(
    [("function", int), ("level", int), ("from_end", int), ("start", float), ("stop", float), ("depth", int)]
)


class ChannelChoice(NamedTuple):
    """`kind` is a key of `_DEPTHS`. `complexity` penalizes expressions that are hard to read."""

    channel: Channel
    kind: str
    complexity: int


class Horizon(NamedTuple):
    """Bounded windows end within `points` of a trace's start or, if it `is_ragged`, of its end."""

    points: int
    is_ragged: bool


def choose_horizon(sizes: IndexArray) -> Horizon:
    """With traces of different `sizes`, the horizon leaves room for shorter new ones."""
    min_size = int(sizes.min())
    if sizes.max() == min_size:
        return Horizon(min_size, False)
    usable = min(float(np.quantile(sizes, _LENGTH_QUANTILE)), 2 * min_size)
    slack = min(_LENGTH_SLACK * usable, max(2.0, float(np.median(sizes)) - min_size))
    return Horizon(max(1, int(usable - slack)), True)


@dataclass(frozen=True, eq=False)
class Candidates:
    """`primitives`, sorted by their `channel_indices` into `channels`."""

    channels: Sequence[Channel]
    channel_indices: IndexArray
    primitives: Primitives
    depths: IndexArray
    complexities: Float32Array

    def __len__(self) -> int:
        return len(self.primitives)

    @property
    def sizes(self) -> IndexArray:
        """The number of comparisons in the formula of each primitive."""
        return 1 + np.isin(self.primitives["function"], (FRACTION, COUNT))

    def select(self, rows: NDArray[np.integer | np.bool_]) -> Candidates:
        arrays: Any = self.channel_indices, self.primitives, self.depths, self.complexities
        return Candidates(self.channels, *(array[rows] for array in arrays))

    def iter_values(self, samples: GridSamples) -> Iterator[tuple[slice, Floats]]:
        """Yield each channel's rows and their values (rows, traces)."""
        edges = np.flatnonzero(np.diff(self.channel_indices, prepend=-1, append=-1)).tolist()
        for start, stop in pairwise(edges):
            channel = self.channels[self.channel_indices[start]]
            yield slice(start, stop), channel.compute_values(self.primitives[start:stop], samples)

    def shift_windows(self, shift: int, horizon: Horizon) -> Candidates:
        """Move each window by `shift` points, and clip it to the valid points."""
        primitives = self.primitives.copy()
        first = np.array([channel.first_valid_point for channel in self.channels])[self.channel_indices]
        first += primitives["function"] == COUNT
        low, high = first * ~primitives["from_end"], horizon.points - 1 - first * primitives["from_end"]
        for bound in ("lower", "upper"):
            shifted = np.clip(primitives[bound].astype(int) + shift, low, high)
            primitives[bound] = np.where(primitives[bound] == TO_END, TO_END, shifted)
        return replace(self, primitives=primitives)


@dataclass(frozen=True, eq=False)
class CandidateTable:
    """`values` (candidates, traces) are standardized by `means` and `spreads`; 0 where a window does not fit."""

    candidates: Candidates
    samples: GridSamples
    values: Float32Array
    means: Floats
    spreads: Floats

    def select(self, rows: NDArray[np.integer | np.bool_]) -> CandidateTable:
        arrays = self.values[rows], self.means[rows], self.spreads[rows]
        return CandidateTable(self.candidates.select(rows), self.samples, *arrays)

    def make_formula(self, row: int, threshold: float, gain: float) -> ast.Formula:
        """Build the formula whose margin is `gain * (values[row] - threshold)`, up to the rounding of its scale."""
        candidates, spread = self.candidates, float(self.spreads[row])
        channel, primitive = candidates.channels[candidates.channel_indices[row]], candidates.primitives[row].item()
        level, scale = float(self.means[row]) + spread * threshold, round_significant(spread / abs(gain), 2)
        return make_formula(channel, primitive, self.samples.grid, ">" if gain > 0 else "<", level, scale)


def tabulate_candidates(candidates: Candidates, samples: GridSamples) -> CandidateTable:
    """Evaluate `candidates`, and drop those that do not vary. Raises `DataError` if none is left."""
    values, (means, spreads) = np.empty((len(candidates), len(samples)), np.float32), np.empty((2, len(candidates)))
    magnitudes = dict(zip(samples.names, np.abs(samples.signals).mean(axis=1).tolist(), strict=True))
    for rows, exact in candidates.iter_values(samples):
        standardize_rows(exact, values[rows], means[rows], spreads[rows])
    # Smaller differences are rounding errors of the signals.
    noise = np.array(
        [1e-13 * max(magnitudes[term.signal] for term in channel.terms) for channel in candidates.channels]
    )
    is_count = candidates.sizes > 1
    varies = spreads > np.where(is_count, 1e-9, noise[candidates.channel_indices])
    if not varies[~is_count].any():
        raise DataError(INDISTINGUISHABLE_MESSAGE)
    table = CandidateTable(candidates, samples, values, means, spreads)
    return table if varies.all() else table.select(varies)


def list_basic_channels(names: Sequence[str], allows_rate: bool) -> list[ChannelChoice]:
    """Return each signal and its change over one point."""
    choices = []
    for name in names:
        change = Term(name, 0, 1), Term(name, 1, -1)
        choices.append(ChannelChoice(Channel(change[:1]), "signal", 0))
        choices.append(ChannelChoice(Channel(change, is_rate=allows_rate), "rate", 1))
    return choices


def list_nested_channels(names: Sequence[str], horizon: Horizon) -> list[ChannelChoice]:
    """Return the inner operators of `eventually always` and `always eventually`."""
    factor = 2 if horizon.points < 60 else 4
    widths = [width - 1 for power in range(12) if (width := 2 * factor**power) <= horizon.points / 2]
    return [
        ChannelChoice(Channel((Term(name, 0, 1),), inner_width=sign * width), kind, 1)
        for name in names[:_MAX_DERIVED_SIGNALS]
        for width in widths
        for sign, kind in ((1, "sliding_max"), (-1, "sliding_min"))
    ]


def list_derived_channels(
    names: Sequence[str], samples: GridSamples, horizon: Horizon, filters: Sequence[Sequence[int]], rng: Generator
) -> list[ChannelChoice]:
    """Return sums and differences of the first `names`, and a random sample of `filters` at many lags."""
    spreads = dict(zip(samples.names, samples.signals.std(axis=1).tolist(), strict=True))
    pairs = []
    for wide, narrow in combinations(sorted(names[:_MAX_PAIRED_SIGNALS], key=lambda name: -spreads[name]), 2):
        weight = round_significant(spreads[wide] / spreads[narrow], 1)
        pairs += [((wide, 1.0), (narrow, sign * weight)) for sign in (1, -1)]
    lags = sorted({round(2 ** (power / 2)) for power in range(2 * horizon.points.bit_length())})
    options = [
        (base, coefficients, lag)
        for base in [*(((name, 1.0),) for name in names[:_MAX_DERIVED_SIGNALS]), *pairs]
        for coefficients in (filters if len(base) == 1 else filters[:1])
        for lag in lags
        if lag <= horizon.points / 2 and lag * (len(coefficients) - 1) <= _MAX_FILTER_SPAN * horizon.points
    ]
    priorities = rng.random(len(options)) * [len(base) * len(coefficients) for base, coefficients, _ in options]
    choices = [
        ChannelChoice(Channel(tuple(Term(name, 0, weight) for name, weight in base)), "signal", 1) for base in pairs
    ]
    for index in np.sort(np.argsort(priorities)[:_MAX_FILTERED_CHANNELS]):
        base, coefficients, lag = options[index]
        taps = [(position * lag, factor) for position, factor in enumerate(coefficients) if factor]
        terms = tuple(Term(name, delay, factor * weight) for delay, factor in taps for name, weight in base)
        kind = "difference" if coefficients in DIFFERENCES else "filter"
        has_rate_channel = len(terms) == 2 and lag == 1
        choices.append(ChannelChoice(Channel(terms), "levels" if has_rate_channel else kind, len(terms) - 1))
        if len(terms) == 2:
            choices.append(ChannelChoice(Channel(terms, is_magnitude=True), "magnitude", 2))
    return choices


@cache
def _make_template(kind: str, is_ragged: bool) -> NDArray[np.void]:
    """List the primitives of one channel. Windows are fractions of its valid points, and overlap by half."""
    rows: list[tuple[int, int, bool, float, float, int]] = []
    for function, max_depth in _DEPTHS[kind].items():
        windows = [
            (from_end, index / 2 ** (depth + 1), (index + 2) / 2 ** (depth + 1), depth + is_ragged)
            for depth in range(max_depth + 1)
            for index in range(2 ** (depth + 1) - 1)
            for from_end in (False, True)[: 1 + (is_ragged and depth < max(1, max_depth))]
        ]
        windows += [(False, 0, np.inf, 0), (False, 0.5, np.inf, 1)] * is_ragged
        for window in windows:
            level_count = len(_LEVEL_QUANTILES) if function == FRACTION and not window[-1] else _COARSE_LEVEL_COUNT
            rows += [(function, level, *window) for level in range(level_count if function in (FRACTION, COUNT) else 1)]
    return np.array(rows, _TEMPLATE_DTYPE)


def generate_candidates(
    choices: Sequence[ChannelChoice], samples: GridSamples, horizon: Horizon, max_count: int, rng: Generator
) -> Candidates:
    """Return up to `max_count` distinct primitives. A sample favors long windows and simple expressions."""
    channels = [choice.channel for choice in choices]
    templates = [_make_template(choice.kind, horizon.is_ragged) for choice in choices]
    indices = np.repeat(np.arange(len(choices)), [len(template) for template in templates])
    template = np.concatenate([item.view(np.uint8) for item in templates]).view(_TEMPLATE_DTYPE)
    function, from_end = template["function"], template["from_end"]
    first = np.array([channel.first_valid_point for channel in channels])[indices] + (function == COUNT)
    span = horizon.points - first
    start = np.minimum(np.rint(template["start"] * span), span - 1)
    stop = np.maximum(np.rint(np.minimum(template["stop"], 1) * span) - 1, start)
    lower = (start + first * (1 - from_end)).astype(int)
    upper = np.where(np.isinf(template["stop"]), TO_END, stop + first * (1 - from_end)).astype(int)
    levels, is_new_level = _choose_levels(channels, samples, rng)
    # On a single point, `always` stands for the mean, the minimum and the maximum.
    is_point, is_nested = lower == upper, np.array([bool(channel.inner_width) for channel in channels])[indices]
    is_valid = (span > 0) & is_new_level[indices, template["level"]] & (~is_point | (function == MEAN) | is_nested)
    function = np.where(is_point & ~is_nested, MIN, function)
    keys = indices, function, template["level"], from_end, lower, upper
    order = np.flatnonzero(is_valid)[np.lexsort([key[is_valid] for key in reversed(keys)])]
    rows = order[np.any([np.diff(key[order], prepend=-1) != 0 for key in keys], axis=0)]
    complexities = np.array([choice.complexity for choice in choices])[indices]
    if len(rows) > max_count:
        costs = (1 + template["depth"][rows]) * (0.1 + complexities[rows])
        rows = rows[np.sort(np.argpartition(rng.random(len(rows)) * costs, max_count)[:max_count])]
    primitives = np.empty(len(rows), PRIMITIVE_DTYPE)
    columns = function, from_end, lower, upper, levels[indices, template["level"]]
    for name, column in zip(PRIMITIVE_DTYPE.names or (), columns, strict=True):
        primitives[name] = column[rows]
    complexities = complexities + from_end + np.isin(function, (FRACTION, COUNT))
    return Candidates(channels, indices[rows], primitives, template["depth"][rows], complexities[rows].astype("f4"))


def _choose_levels(
    channels: Sequence[Channel], samples: GridSamples, rng: Generator
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return rounded quantiles of each channel, and whether each differs from the earlier ones."""
    traces, fractions = rng.integers(len(samples), size=_LEVEL_SAMPLE_SIZE), rng.random(_LEVEL_SAMPLE_SIZE)
    first = np.array([[channel.first_valid_point] for channel in channels])
    points = (
        samples.offsets[traces + 1] - 1 - (fractions * (np.diff(samples.offsets)[traces] - first).clip(0)).astype(int)
    )
    terms = [(samples.names.index(name), lag, weight) for channel in channels for name, lag, weight in channel.terms]
    (signals, lags, weights), counts = np.array(terms).T[:, :, None], [len(channel.terms) for channel in channels]
    products = (
        weights * samples.signals[signals.astype(int), (np.repeat(points, counts, axis=0) - lags.astype(int)).clip(0)]
    )
    values = np.sort(np.add.reduceat(products, np.cumsum(counts) - counts), axis=1)
    ranks = (_LEVEL_QUANTILES * _LEVEL_SAMPLE_SIZE).astype(int)
    gaps = values[:, np.minimum(ranks + 8, _LEVEL_SAMPLE_SIZE - 1)] - values[:, np.maximum(ranks - 8, 0)]
    gaps = np.where(gaps > 1e-9 * (ranges := np.ptp(values, axis=1, keepdims=True)), gaps, 0.01 * ranges + 1e-300)
    digits = -np.floor(np.log10(np.maximum(gaps, 1e-12 * np.abs(values[:, ranks]))))
    factors = 10 ** np.abs(digits)
    with np.errstate(over="ignore"):
        quantiles = values[:, ranks]
        levels = np.where(digits > 0, np.rint(quantiles * factors) / factors, np.rint(quantiles / factors) * factors)
    return levels + 0.0, ~np.tril(levels[:, :, None] == levels[:, None, :], -1).any(axis=2)
