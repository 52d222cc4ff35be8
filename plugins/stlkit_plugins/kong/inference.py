"""Minimizes the paper's objective (4): a hinge loss on robustness plus a penalty per predicate.

The first axis of each array is a batch of independent problems.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats

_TIE_TOLERANCE = 1e-9


class LiteralBatch(NamedTuple):
    """One literal `sign * (table[column] - threshold) > 0` per problem, with its margin on each trace."""

    column: NDArray[np.intp]
    sign: Floats
    threshold: Floats
    margins: Floats

    def select_problems(self, mask: NDArray[np.bool_]) -> LiteralBatch:
        return LiteralBatch(self.column[mask], self.sign[mask], self.threshold[mask], self.margins[mask])


class Clause(NamedTuple):
    """A conjunction or disjunction of literals, each a (column, sign, threshold)."""

    is_conjunction: bool
    literals: list[tuple[int, float, float]]


@dataclass(frozen=True)
class HingeObjective:
    """`signs` holds the class of each trace as +1 or -1. Both classes have the same total weight."""

    signs: Floats
    margin: float
    penalty: float
    max_predicates: int

    @property
    def weights(self) -> Floats:
        positive_count = np.count_nonzero(self.signs > 0)
        return np.where(self.signs > 0, 0.5 / positive_count, 0.5 / (len(self.signs) - positive_count))

    def find_best_clauses(self, tables: Floats) -> list[Clause]:
        """Return the best clause for each problem in `tables`, of shape (problems, columns, traces)."""
        first = self._find_best_literals(tables, np.broadcast_to(self.weights, (len(tables), len(self.signs))))
        best_loss = self._compute_clipped_loss(first.margins)
        clauses = [_make_clause(True, [first], index) for index in range(len(tables))]
        for polarity in (1.0, -1.0):  # Conjunctions, then disjunctions.
            active, literals = np.arange(len(tables)), [first]
            for added_count in range(1, self.max_predicates):
                can_improve = best_loss[active] > added_count * self.penalty
                if not can_improve.any():
                    break
                active, literals = active[can_improve], [batch.select_problems(can_improve) for batch in literals]
                literals = self._add_literal(tables[active], literals, polarity)
                loss = self._compute_clipped_loss(_combine_margins(literals, polarity)) + added_count * self.penalty
                for index in np.flatnonzero(loss < best_loss[active]).tolist():
                    clauses[active[index]] = _make_clause(polarity > 0, literals, index)
                best_loss[active] = np.minimum(loss, best_loss[active])
        return clauses

    def _add_literal(self, tables: Floats, literals: list[LiteralBatch], polarity: float) -> list[LiteralBatch]:
        """Add one literal, then reselect each earlier one."""
        for _ in range(len(literals) + 1):
            # In a conjunction, a negative trace that another literal rejects needs little weight. Dually for `or`.
            discount = np.clip(1 + polarity * _combine_margins(literals, polarity) / self.margin, 0.01, 1)
            weights = self.weights * np.where(self.signs == polarity, 1, discount)
            extended = [*literals, self._find_best_literals(tables, weights)]
            literals = extended[1:]
        return extended

    def _find_best_literals(self, tables: Floats, weights: Floats) -> LiteralBatch:
        signed = np.stack([tables, -tables], axis=2).reshape(len(tables), -1, tables.shape[2])
        thresholds = self._optimize_thresholds(signed, weights)
        margins = signed - thresholds[:, :, None]
        loss = self._compute_loss(margins, weights[:, None, :])
        # Ties are broken by the largest margin, then in favor of `always`, then by the simplest structure.
        index = np.arange(signed.shape[1])
        tie_breaker = (index // 4 + (index % 4 % 3 > 0) / 2) * _TIE_TOLERANCE
        min_margin = np.where(loss <= 0, (margins * self.signs).min(axis=2), 0)
        best = np.argmin(loss - min_margin + tie_breaker, axis=1)
        rows, sign = np.arange(len(tables)), np.where(best % 2, -1.0, 1.0)
        return LiteralBatch(best // 2, sign, sign * thresholds[rows, best], margins[rows, best])

    def _optimize_thresholds(self, tables: Floats, weights: Floats) -> Floats:
        """The loss is convex and piecewise linear in the threshold, so a weighted quantile of its knots is optimal."""
        knots = tables - self.margin * self.signs
        order = np.argsort(knots, axis=2)
        cumulative = np.take_along_axis(weights[:, None, :], order, axis=2).cumsum(axis=2)
        slope = cumulative - weights[:, self.signs < 0].sum(axis=1)[:, None, None]
        ends = np.stack([np.argmax(slope > -_TIE_TOLERANCE, axis=2), np.argmax(slope > _TIE_TOLERANCE, axis=2)], axis=2)
        return np.asarray(np.take_along_axis(knots, np.take_along_axis(order, ends, axis=2), axis=2).mean(axis=2))

    def _compute_clipped_loss(self, margins: Floats) -> Floats:
        """Compares clause sizes. Unclipped, a tautology would reduce the loss by shrinking wrong margins."""
        return self._compute_loss(np.clip(margins, -self.margin, self.margin), self.weights)

    def _compute_loss(self, margins: Floats, weights: Floats) -> Floats:
        return np.asarray((np.maximum(self.margin - self.signs * margins, 0) * weights).sum(axis=-1))


def _combine_margins(literals: list[LiteralBatch], polarity: float) -> Floats:
    return np.asarray(polarity * np.min([polarity * batch.margins for batch in literals], axis=0))


def _make_clause(is_conjunction: bool, literals: list[LiteralBatch], index: int) -> Clause:
    unique = {(int(batch.column[index]), float(batch.sign[index]), float(batch.threshold[index])) for batch in literals}
    return Clause(is_conjunction, sorted(unique))
