"""Chooses the structure of a model's formulas, from candidate predicates on a sample of the training traces."""

from collections.abc import Sequence

import numpy as np

from stlkit.plugin import Context, DataError, Traces, ast
from stlkit_plugins.codeword import candidates
from stlkit_plugins.codeword.codes import fit_code
from stlkit_plugins.codeword.features import build_feature_table
from stlkit_plugins.codeword.grid import TimeGrid
from stlkit_plugins.codeword.kernels import Float32Array, IndexArray
from stlkit_plugins.codeword.long_code import fit_long_code
from stlkit_plugins.codeword.screening import rank_signals, screen_candidates
from stlkit_plugins.codeword.trees import Gate, Tree
from stlkit_plugins.codeword.voting import build_voting_formulas

_MIN_TRACE_LIMIT, _MAX_TRACE_LIMIT, _MIN_TRACES_PER_CLASS = 1500, 8000, 30
_SAMPLE_BUDGET = 600_000
_CANDIDATE_COUNT, _CANDIDATES_PER_SIGNAL, _MAX_CELLS = 12_000, 200, 30_000_000
_MAX_UNRANKED_SIGNALS = 6
_MAX_VOTING_CLASSES, _MAX_VOTING_CLASS_SIZE, _MAX_VOTING_ERROR = 8, 20, 0.08


class StructureSearch:
    """Searches `traces`, whose class indices are `labels`. Without `derived`, only signals and their rates are read."""

    def __init__(self, traces: Traces, labels: IndexArray, grid: TimeGrid, derived: bool, seed: int) -> None:
        self.rng, self.derived = np.random.default_rng(seed), derived
        self.horizon, self.allows_rate = candidates.choose_horizon(grid.count_points(traces)), grid.allows_rate(traces)
        subset = self._subsample_traces(traces, labels)
        self.labels, self.samples = labels[subset], grid.resample(traces.take(subset))
        is_varying = np.ptp(self.samples.signals, axis=1) > 0
        self.names: Sequence[str] = [
            name for name, varies in zip(self.samples.names, is_varying, strict=True) if varies
        ]
        if not self.names:
            raise DataError(candidates.INDISTINGUISHABLE_MESSAGE)
        if len(self.names) > _MAX_UNRANKED_SIGNALS:
            ranked = rank_signals(self._tabulate_channels([]), self.labels)
            self.names = list(dict.fromkeys([*ranked, *self.names]))

    def _subsample_traces(self, traces: Traces, labels: IndexArray) -> IndexArray:
        """Return the indices of the traces to search, sorted by class. The largest classes are truncated first."""
        samples_per_trace = len(traces.signals) * min(100, int(np.median(traces.lengths)))
        limit = np.clip(_SAMPLE_BUDGET // samples_per_trace, _MIN_TRACE_LIMIT, _MAX_TRACE_LIMIT)
        shuffled = self.rng.permutation(len(labels))
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        ranks = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
        count = max(limit, _MIN_TRACES_PER_CLASS * (labels.max() + 1))
        return by_class[np.sort(np.argsort(ranks, kind="stable")[:count])]

    def _tabulate_channels(self, extra_channels: Sequence[candidates.ChannelChoice]) -> candidates.CandidateTable:
        choices = [*candidates.list_basic_channels(self.names, self.allows_rate), *extra_channels]
        count = min(_CANDIDATE_COUNT + _CANDIDATES_PER_SIGNAL * len(self.names), _MAX_CELLS // len(self.labels))
        generated = candidates.generate_candidates(choices, self.samples, self.horizon, count, self.rng)
        return candidates.tabulate_candidates(generated, self.samples)

    def _list_derived_channels(self, filters: Sequence[Sequence[int]]) -> list[candidates.ChannelChoice]:
        arguments = self.names, self.samples, self.horizon, filters, self.rng
        return candidates.list_derived_channels(*arguments) if self.derived else []

    def find_long_code(self, length: int) -> tuple[Float32Array, list[ast.Formula]]:
        """Return a code (classes, formulas) of up to `length` single predicates, and those predicates."""
        table = self._tabulate_channels(self._list_derived_channels(candidates.FILTERS))
        return fit_long_code(table, self.labels, length)

    def find_formulas(self, code: Float32Array, max_size: int, context: Context) -> list[ast.Formula]:
        """Return a formula of up to `max_size` comparisons for each column of `code`."""
        nested = candidates.list_nested_channels(self.names, self.horizon)
        table = self._tabulate_channels(nested + self._list_derived_channels(candidates.SHORT_FILTERS))
        is_small = len(code) <= _MAX_VOTING_CLASSES and np.median(np.bincount(self.labels)) <= _MAX_VOTING_CLASS_SIZE
        if is_small and np.array_equal(code > 0, np.eye(len(code))):
            formulas, error = build_voting_formulas(table, self.labels, max_size)
            if error <= _MAX_VOTING_ERROR:
                return formulas
        table = screen_candidates(table, self.labels, self.rng)

        def to_formula(tree: Tree) -> ast.Formula:
            if isinstance(tree, Gate):
                return (ast.And if tree.is_conjunction else ast.Or)(tuple(map(to_formula, tree.children)))
            return table.make_formula(tree.feature_id, tree.threshold, tree.gain)

        features = build_feature_table(table, self.labels, self.horizon, self.rng)
        return list(map(to_formula, fit_code(features, code, max_size, self.rng, context)))
