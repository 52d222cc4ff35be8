"""The exact robustness of a model's formulas, on traces that are validated to decide them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial, reduce
from itertools import count

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import DataError, Floats, Formula, Traces, ast, compute_required_length
from stlkit_plugins.codeword.atoms import iter_atoms
lazy from stlkit.plugin import initial_robustness, resolve_duration
lazy from stlkit_plugins.codeword.grid import TimeGrid
lazy from stlkit_plugins.codeword.matching import AtomMatcher, MatchedAtom
lazy from stlkit_plugins.codeword.primitives import PRIMITIVE_DTYPE, Channel

# With ragged training traces, some new trace will be shorter than all of them. It needs this fraction of the horizon.
MIN_RAGGED_FRACTION = 0.5
_MAX_MARGIN = 1e9  # Replaces the infinite margin of a Boolean or text atom, because losses must be finite.
_TIME_TOLERANCE = 1e-9


class _AtomTable:
    """The atoms that the aggregate kernel can evaluate on `grid`, grouped by their expression."""

    def __init__(self, atoms: Sequence[Formula], grid: TimeGrid, allows_rate: bool) -> None:
        matches = list(map(AtomMatcher(grid, allows_rate).match_atom, atoms))
        members: dict[Channel, list[tuple[int, MatchedAtom]]] = defaultdict(list)
        for index, match in enumerate(matches):
            if match:
                members[match.channel].append((index, match))
        self.groups = [
            (channel, [index for index, _ in group], np.array([match.primitive for _, match in group], PRIMITIVE_DTYPE))
            for channel, group in members.items()
        ]
        self.thresholds, self.scales = np.array([match[2:] if match else (0, 1) for match in matches]).T[:, :, None]
        self.grid, self.unmatched = grid, [atom for atom, match in zip(atoms, matches, strict=True) if not match]
        self.names = dict.fromkeys(term.signal for channel in members for term in channel.terms)

    def compute_margins(self, traces: Traces) -> Floats:
        """Return the margins (atoms, traces), with NaN where the kernel does not apply."""
        values, numeric = np.full((len(self.scales), len(traces)), np.nan), traces.select(self.names)
        if self.groups and not numeric.categories and self.grid.is_exact(traces):
            samples = self.grid.resample(numeric)
            for channel, rows, primitives in self.groups:
                values[rows] = channel.compute_values(primitives, samples)
        return np.asarray((values - self.thresholds) / self.scales)


class MarginEvaluator:
    """Evaluates `formulas` on many batches of traces, and analyzes them only once. See `Codewords` for the flags."""

    def __init__(self, formulas: Sequence[Formula], ragged: bool, abstain: bool) -> None:
        self.formulas, self.atoms = formulas, list(iter_atoms(formulas))
        self.required_fraction, self.abstain = MIN_RAGGED_FRACTION if ragged else 1, abstain
        self._tables: dict[tuple[TimeGrid, bool], _AtomTable] = {}
        self._required_lengths: dict[tuple[int, str, bool], float] = {}

    @cached_property
    def _counts_steps(self) -> bool:
        durations = (bound for atom in self.atoms for node in ast.walk(atom) for bound in ast.get_durations(node))
        bounds = (bound for bound in durations if isinstance(bound, ast.Number) and 0 < abs(bound.value) < np.inf)
        return next((bound.unit == "steps" for bound in bounds), True)

    def compute_margins(self, traces: Traces) -> Floats:
        """Return the robustness at the first step, of shape (traces, formulas)."""
        margins = self.compute_atom_margins(traces)
        if len(self.atoms) == len(self.formulas):
            return margins.T
        indices = count()

        def combine_margins(node: Formula) -> Floats:
            if not isinstance(node, ast.Junction):
                return np.asarray(margins[next(indices)])
            return reduce(np.minimum if isinstance(node, ast.And) else np.maximum, map(combine_margins, node.operands))

        return np.column_stack([combine_margins(formula) for formula in self.formulas])

    def compute_atom_margins(self, traces: Traces) -> Floats:
        """Return the robustness of each atom, of shape (atoms, traces). The engine computes what the kernel cannot."""
        table, traces = self._prepare_table(traces)
        validate_finite(traces)
        margins = table.compute_margins(traces)
        pending = np.flatnonzero(np.isnan(margins).any(axis=1)).tolist()
        self._validate_lengths(pending, traces)
        for index in pending:
            is_missing = np.isnan(margins[index])
            if self.abstain:
                margins[index, is_missing] = 0
                is_missing &= ~self._find_short_traces([index], traces, 1)
            if is_missing.any():
                subset = traces if is_missing.all() else traces.take(is_missing)
                margins[index, is_missing] = initial_robustness(self.atoms[index], subset)
        return np.clip(margins, -_MAX_MARGIN, _MAX_MARGIN, out=margins)

    def _prepare_table(self, traces: Traces) -> tuple[_AtomTable, Traces]:
        """Return the table for the grid of `traces`, and those traces with only the signals that the atoms read."""
        grid = TimeGrid.from_traces(traces, self._counts_steps)
        if (key := (grid, grid.allows_rate(traces))) not in self._tables:
            self._tables[key] = _AtomTable(self.atoms, *key)
        table = self._tables[key]
        return table, traces.select(
            table.names | {name: None for atom in table.unmatched for name in ast.get_names(atom)}
        )

    def find_short_traces(self, traces: Traces) -> NDArray[np.bool_]:
        """Return a mask of the `traces` that `compute_margins` would reject as too short."""
        table, shortest = self._prepare_table(traces.take([traces.lengths.argmin(), traces.durations.argmin()]))
        pending = np.flatnonzero(np.isnan(table.compute_margins(shortest)).any(axis=1)).tolist()
        return self._find_short_traces(pending, traces, self.required_fraction)

    def _get_required_length(self, indices: Sequence[int], traces: Traces, in_steps: bool) -> float:
        resolve, lengths = partial(resolve_duration, clock=traces.clock), [0.0]
        for index in indices:
            if (key := (index, traces.clock.unit, in_steps)) not in self._required_lengths:
                self._required_lengths[key] = compute_required_length([self.atoms[index]], resolve, in_steps=in_steps)
            lengths.append(self._required_lengths[key])
        return max(lengths)

    def _find_short_traces(self, indices: Sequence[int], traces: Traces, fraction: float) -> NDArray[np.bool_]:
        steps, time = (fraction * self._get_required_length(indices, traces, in_steps) for in_steps in (True, False))
        return (traces.lengths <= steps) | (traces.durations < time * (1 - _TIME_TOLERANCE))

    def _validate_lengths(self, indices: Sequence[int], traces: Traces) -> None:
        """Reject traces that the windows of the atoms `indices` overrun, on which `check` would be inconclusive."""
        if not (is_short := self._find_short_traces(indices, traces, self.required_fraction)).any():
            return
        index, unit = is_short.argmax(), " s" if traces.clock.unit == "s" else ""
        steps, time = (
            self.required_fraction * self._get_required_length(indices, traces, flag) for flag in (True, False)
        )
        if traces.lengths[index] <= steps:
            problem = f"it has {traces.lengths[index]:,} samples, but needs {int(steps) + 1:,}"
        else:
            problem = f"it has a duration of {traces.durations[index]:g}{unit}, but needs {time:g}{unit}"
        hint = (
            "If it is truncated, exclude it. To classify traces this short, include more of them in the training data."
        )
        raise DataError(f"Trace `{traces.ids[index]}` is too short for the model: {problem}.", hint)


def validate_finite(traces: Traces) -> None:
    for name, values in traces.signals.items():
        if not (is_finite := np.isfinite(values)).all():
            row = int(is_finite.argmin())
            trace = int(np.searchsorted(traces.offsets, row, "right")) - 1
            problem = "missing (NaN)" if np.isnan(values[row]) else "infinite"
            message = f"`{name}` is {problem} at step {row - traces.offsets[trace]} of trace `{traces.ids[trace]}`."
            raise DataError(
                message, "A classifier needs finite values: fill the gaps, or exclude that trace or signal."
            )
