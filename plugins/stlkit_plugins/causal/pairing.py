"""Algorithm 3's search over the formulas of two signals: the paper's version, and a pooled one with a test."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from stlkit.plugin import Floats, PairScorer, PluginError
from stlkit_plugins.causal import surrogates
from stlkit_plugins.causal.arrays import Indices, Mask
from stlkit_plugins.causal.bitsets import Bitset, count_joint_states, delay_mask, pack_bits, partition_cells
from stlkit_plugins.causal.candidates import CandidateFormulas, build_truth_table, get_step_counts
from stlkit_plugins.causal.entropy import CountScorer
from stlkit_plugins.causal.evaluator import TruthEvaluator

_WINDOW_WIDTHS = (0, 1, 3)
_MIN_TRUTH_CHANGES = 4
_PAIR_BATCH_SIZE = 20_000


class FormulaPair(NamedTuple):
    """Indices of two candidate formulas. The effect is read `offset` to `offset + width` samples after the cause."""

    direction_score: float
    score: float
    cause: int
    effect: int
    offset: int = 0
    width: int = 0


def find_best_unpooled_pair(cause: CandidateFormulas, effect: CandidateFormulas, scorer: PairScorer) -> FormulaPair:
    """The paper's lines 12 to 19: each pair that satisfies precedence scores its maximum over the traces."""
    precedes = cause.last_offsets[:, None] < np.minimum(effect.decision_offsets, effect.first_offsets)
    scores = np.zeros(precedes.shape)
    for trace in range(cause.true.shape[1]):
        causes, effects, known = cause.true[:, trace], effect.true[:, trace], effect.known[:, trace]
        if isinstance(scorer, CountScorer):
            varying = _find_varying(causes, cause.known[:, trace])[:, None] & _find_varying(effects, known)
            pairs = np.ascontiguousarray(np.argwhere(precedes & varying))
            cells = _partition_transitions(effects, known, scorer.history)
            trace_scores = _score_bitsets(scorer, pack_bits(causes), cells, pairs)
        else:
            pairs = np.argwhere(precedes)
            trace_scores = np.array(
                [scorer.score(causes[None, c, known[e]], effects[None, e, known[e]]) for c, e in pairs]
            )
        indices = pairs[:, 0] * len(effect.formulas) + pairs[:, 1]
        scores.put(indices, np.fmax(scores.take(indices), trace_scores))
    return FormulaPair(float(scores.sum()), float(scores.max()), *divmod(int(scores.argmax()), len(effect.formulas)))


def _find_varying(true: Mask, known: Mask) -> Mask:
    return np.logical_and(true.any(axis=-1), (known & ~true).any(axis=-1))


def _partition_transitions(true: Mask, known: Mask, history: int) -> Bitset:
    bits = [delay_mask(true, lag) for lag in range(-1, history)]
    return partition_cells(delay_mask(known, -1) & delay_mask(known, history - 1) & known, bits).swapaxes(0, 1)


def _score_bitsets(scorer: CountScorer, causes: Bitset, effects: Bitset, pairs: Indices) -> Floats:
    batches = np.split(pairs, range(_PAIR_BATCH_SIZE, len(pairs), _PAIR_BATCH_SIZE))
    return np.concatenate([scorer.score_counts(count_joint_states(causes, effects, batch)) for batch in batches])


class PooledSearch:
    """Scores formula pairs on counts pooled over the traces. With `retime`, it also searches delays.

    `given` holds the truth values of other causes, aligned with the effect. Each row of `delays` is (cause, offset,
    width), and each row of `pairs` holds an index into `delays` and one into `effects`.
    """

    def __init__(
        self, cause: CandidateFormulas, effect: CandidateFormulas, scorer: PairScorer, retime: bool, given: list[Mask]
    ) -> None:
        self.cause, self.effect, self.scorer = cause, effect, scorer
        choices = np.array(self._list_choices(retime), np.intp).reshape(-1, 4)
        self.delays, rows = np.unique(choices[:, :3], axis=0, return_inverse=True)
        effects, columns = np.unique(choices[:, 3], return_inverse=True)
        self.effects, self.pairs = effects.tolist(), np.stack([rows.ravel(), columns], axis=1)
        if isinstance(scorer, CountScorer) and self.effects:
            self.cells = np.stack([self._partition_effect(index, scorer.history, given) for index in self.effects])

    def find_best_pair(self) -> FormulaPair:
        """Return the pair with the highest score. Its `offset` is 0 if no pair satisfies precedence."""
        if not len(self.pairs):
            return FormulaPair(0.0, 0.0, 0, 0)
        scores = self._score_pairs(self._delay_causes(self.cause.true))
        row, effect = self.pairs[scores.argmax()].tolist()
        cause, offset, width = self.delays[row].tolist()
        return FormulaPair(float(scores.max()), float(scores.max()), cause, self.effects[effect], offset, width)

    def score_surrogates(self, evaluator: TruthEvaluator, rng: np.random.Generator) -> Iterator[float]:
        """Repeat the search on an unbounded series of surrogates, and yield the best score of each."""
        if surrogates.can_permute_traces(traces := evaluator.traces):
            causes = self._delay_causes(self.cause.true)
            for order in surrogates.generate_permutations(traces, rng):
                yield self._score_pairs(causes, order).max()
        else:
            for shuffled in surrogates.generate_block_shuffles(traces, self.cause.signal, rng):
                true, _ = build_truth_table(self.cause.formulas, TruthEvaluator(shuffled, evaluator.functions))
                yield self._score_pairs(self._delay_causes(true)).max()

    def _list_choices(self, retime: bool) -> list[tuple[int, int, int, int]]:
        """List each (cause, offset, width, effect) that satisfies precedence and fits in a trace."""
        cause, effect = self.cause, self.effect
        trace_length, ends = cause.true.shape[2], cause.last_offsets
        pairs = list(product(_select_informative(cause), _select_informative(effect)))
        if retime:
            windows = list(product(get_step_counts(trace_length), _WINDOW_WIDTHS))
            pairs = [(c, e) for c, e in pairs if not effect.last_offsets[e]]
            choices = [(c, ends[c] + delay, width, e) for c, e in pairs for delay, width in windows]
        else:
            choices = [(c, effect.shifts[e] - cause.shifts[c], 0, e) for c, e in pairs]
        return [choice for choice in choices if ends[choice[0]] < choice[1] < trace_length - 1]

    def _partition_effect(self, index: int, history: int, given: Sequence[Mask]) -> Bitset:
        """The effect's history consists of earlier disjoint windows, because overlapping ones would leak its value."""
        true, known, last_offset = self.effect.true[index], self.effect.known[index], self.effect.last_offsets[index]
        stride = last_offset + 1 if last_offset < true.shape[1] else 1
        bits = [delay_mask(true, lag * stride) for lag in range(history + 1)]
        return partition_cells(known & delay_mask(known, stride), [*bits, *given])

    def _delay_causes(self, true: Mask) -> Bitset | Mask:
        causes = np.stack([delay_over_window(true[c], offset, width) for c, offset, width in self.delays.tolist()])
        return pack_bits(causes) if isinstance(self.scorer, CountScorer) else causes

    def _score_pairs(self, causes: Bitset | Mask, order: Indices | slice = slice(None)) -> Floats:
        """Score each pair, with the effect's traces permuted by `order`."""
        scorer, effect = self.scorer, self.effect
        if isinstance(scorer, CountScorer):
            return _score_bitsets(scorer, causes.view(np.uint64), self.cells[:, :, order], self.pairs)
        stops = effect.true.shape[2] - effect.known[self.effects].any(axis=1)[:, ::-1].argmax(axis=1)
        scores, effects = np.full(len(self.pairs), -np.inf), effect.true[self.effects][:, order]
        for index, (row, column) in enumerate(self.pairs.tolist()):
            if (start := self.delays[row, 1]) < (stop := stops[column]):
                scores[index] = scorer.score(causes[row, :, start:stop].view(bool), effects[column, :, start:stop])
        if np.isnan(scores).any() and not np.isfinite(scores).any():
            raise PluginError(f"The scorer `{type(scorer).__name__}` returned NaN for every pair of formulas.")
        return np.where(np.isnan(scores), -np.inf, scores)


def delay_over_window(true: Mask, offset: int, width: int) -> Mask:
    """Mark the instants that are `offset` to `offset + width` samples after a true value."""
    return reduce(np.logical_or, (delay_mask(true, lag) for lag in range(offset, offset + width + 1)))


def _select_informative(candidates: CandidateFormulas) -> list[int]:
    """Return the indices of the formulas whose truth value changes often enough to be evidence."""
    true, known = candidates.true, candidates.known
    change_counts = ((true[..., 1:] != true[..., :-1]) & known[..., 1:] & known[..., :-1]).sum(axis=(1, 2))
    return [int(index) for index in np.flatnonzero(change_counts >= _MIN_TRUTH_CHANGES)]
