"""The paper's baselines. They find no rules, so their edges get the illustrative formulas of graded links."""

import math
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
lazy from scipy.special import fdtrc

from stlkit.plugin import Context, DataError, Diagram, Floats, Traces, format_list
from stlkit_plugins.causal.arrays import Indices, forward_fill, standardize_rows
from stlkit_plugins.causal.bitsets import compute_information
from stlkit_plugins.causal.conditional.description import DirectEffect, Parent
from stlkit_plugins.causal.conditional.formula_builder import build_links
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.conditional.terms import Term, TermForm
from stlkit_plugins.causal.edges import build_diagram
from stlkit_plugins.causal.evaluator import TruthEvaluator
from stlkit_plugins.causal.grid import SignalChannel, UniformGrid
from stlkit_plugins.causal.surrogates import SurrogateTest

_MAX_ORDER = 10
_MIN_UNIQUE_VARIANCE = 1e-8
_MIN_ROWS_PER_COLUMN = 3


def build_granger_diagram(traces: Traces, alpha: float, lags: int | None) -> Diagram:
    grid = _remove_collinear_channels(UniformGrid.from_traces(traces))
    parents = _find_granger_parents(grid, alpha, lags) if len(grid.channels) > 1 else []
    return _build_baseline_diagram(parents, grid, traces, "granger")


def _remove_collinear_channels(grid: UniformGrid) -> UniformGrid:
    """A signal that others determine linearly would hide their edges and its own, so skip it with a note."""
    kept: list[SignalChannel] = []
    notes, columns = [], np.reshape([forward_fill(c.values) for c in grid.channels], (-1, len(grid.position)))
    values = standardize_rows(columns)
    correlation, indices = values @ values.T / len(grid.position), list[int]()
    for index, channel in enumerate(grid.channels):
        weights = np.linalg.solve(correlation[np.ix_(indices, indices)], correlation[indices, index])
        if 1 - weights @ correlation[indices, index] > _MIN_UNIQUE_VARIANCE:
            kept.append(channel)
            indices.append(index)
            continue
        sources = [f"`{other.signal}`" for other, weight in zip(kept, weights, strict=True) if abs(weight) > 1e-3]
        if sources := [name for name in dict.fromkeys(sources) if name != f"`{channel.signal}`"]:
            relation = "duplicates" if len(sources) == 1 else "is a linear combination of"
            notes.append(f"Skipped `{channel.signal}`: it {relation} {format_list(sources)}.")
    return replace(grid, channels=kept, notes=[*grid.notes, *dict.fromkeys(notes)])


def _find_granger_parents(grid: UniformGrid, alpha: float, lags: int | None) -> list[Parent]:
    filled = np.array([forward_fill(channel.values) for channel in grid.channels])
    values = standardize_rows(filled)
    signal_count = len(values)
    requested = [lags] if lags else range(1, _MAX_ORDER + 1)
    orders = [n for n in requested if np.sum(grid.position >= n) > _MIN_ROWS_PER_COLUMN * signal_count * n]
    if not orders:
        raise DataError(f"Too few samples for an autoregression of order {requested[0]} on {signal_count} signals.")
    rows = np.flatnonzero(grid.position >= orders[-1])
    lagged = np.concatenate([values[:, rows - lag] for lag in range(orders[-1] + 1)])
    covariance = np.cov(lagged) + 1e-10 * np.eye(len(lagged))
    fits = {order: _fit_vector_autoregression(covariance, signal_count, order) for order in orders}
    order = min(orders, key=lambda n: len(rows) * np.linalg.slogdet(fits[n][2])[1] + 2 * n * signal_count**2)  # AIC
    precision, coefficients, noise = fits[order]
    degrees_of_freedom, parents = len(rows) - signal_count * order - 1, []
    for cause in range(signal_count):
        block = slice(cause, None, signal_count)
        weights = coefficients[block]
        gains = np.sum(weights * np.linalg.solve(precision[block, block], weights), axis=0) / np.diag(noise)
        p_values = fdtrc(order, degrees_of_freedom, gains * degrees_of_freedom / order)
        for effect in np.flatnonzero(p_values <= alpha).tolist():
            lag = int(np.abs(weights[:, effect]).argmax())
            p_value, strength = float(p_values[effect]), math.log2(1 + gains[effect]) / 2
            parents.append(_make_graded_parent(cause, effect, lag + 1, weights[lag, effect], p_value, strength))
    past = lagged[signal_count : signal_count * (order + 1)]
    parents = [parent for parent in parents if parent.cause != parent.effect]
    for index, (cause, effect, term, *_) in enumerate(parents):
        contributions = (coefficients[:, effect, None] * past * filled[effect].std()).reshape(order, signal_count, -1)
        noise = filled[effect, rows] - contributions.sum(axis=(0, 1))
        confounding = np.delete(contributions, [cause, effect], axis=1).sum(axis=(0, 1))
        siblings = [*other.term.factors for other in parents if other.effect == effect and other.cause != cause]
        direct_effect = DirectEffect(rows, noise + contributions[term.first_lag - 1, cause], confounding, siblings)
        parents[index] = parents[index]._replace(direct_effect=direct_effect)
    return parents


def _fit_vector_autoregression(covariance: Floats, signal_count: int, order: int) -> tuple[Floats, Floats, Floats]:
    """Return the precision matrix of the lagged values, their coefficients, and the residual covariance."""
    current, past = slice(signal_count), slice(signal_count, signal_count * (order + 1))
    precision = np.asarray(np.linalg.inv(covariance[past, past]), float)
    coefficients = precision @ covariance[past, current]
    return precision, coefficients, covariance[current, current] - covariance[current, past] @ coefficients


def build_symbolic_te_diagram(traces: Traces, order: int, test: SurrogateTest, context: Context) -> Diagram:
    grid = UniformGrid.from_traces(traces)
    rows = np.flatnonzero((grid.position >= order - 1) & (grid.remaining > 0))
    if not len(rows):
        raise DataError(f"`symbolic_te` with `order` = {order} needs a trace of more than {order} steps.")
    values = [forward_fill(channel.values) for channel in grid.channels]
    pairs = list(combinations(range(len(values)), 2))
    parents = context.map(partial(_find_symbolic_parent, values, rows, order, test), pairs, "Comparing signals")
    return _build_baseline_diagram(list(filter(None, parents)), grid, traces, "symbolic_te")


def _find_symbolic_parent(
    values: list[Floats], rows: Indices, order: int, test: SurrogateTest, pair: tuple[int, int]
) -> Parent | None:
    current, following = ({i: _encode_permutations(values[i], rows + lead, order) for i in pair} for lead in (0, 1))
    size = math.factorial(order)

    def compute_transfer_entropy(cause: int, effect: int, shift: int = 0) -> float:
        codes = (current[effect] * size + following[effect]) * size + np.roll(current[cause], shift)
        return float(compute_information(np.bincount(codes, minlength=size**3).reshape(1, size, size, size))[0][0])

    cause, effect = max(pair, pair[::-1], key=lambda direction: compute_transfer_entropy(*direction))
    strength, rng = compute_transfer_entropy(cause, effect), np.random.default_rng([test.seed, *pair])
    shifts = rng.integers(len(rows) // 10, len(rows) - len(rows) // 10, test.surrogate_count)
    p_value = test.compute_p_value(strength, (compute_transfer_entropy(cause, effect, shift) for shift in shifts))
    sign = float(np.diff(values[cause])[rows - 1] @ np.diff(values[effect])[rows])
    return _make_graded_parent(cause, effect, 1, sign, p_value, strength) if p_value <= test.alpha else None


def _encode_permutations(values: Floats, rows: Indices, order: int) -> Indices:
    """Return, for each row, the index of the permutation that sorts the last `order` values."""
    symbols = np.zeros(len(rows), np.intp)
    for lag in range(order - 1, 0, -1):
        symbols = symbols * (lag + 1) + sum(values[rows - newer] < values[rows - lag] for newer in range(lag))
    return symbols


def _make_graded_parent(cause: int, effect: int, lag: int, sign: float, p_value: float, strength: float) -> Parent:
    term = Term(cause, TermForm.LEVEL, lag, lag)
    return Parent(cause, effect, term, [(None, None)], bool(sign > 0), p_value, strength, None)


def _build_baseline_diagram(parents: list[Parent], grid: UniformGrid, traces: Traces, method: str) -> Diagram:
    space = SearchSpace.from_grid(grid, max((parent.term.last_lag for parent in parents), default=1))
    return build_diagram(build_links(space, parents).values(), TruthEvaluator(traces), method, grid.notes)
