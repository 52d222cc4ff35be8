"""Formulas for small classes, in which several good predicates outvote one that fits by chance.

A search that minimizes the training loss stops at the first predicate that separates a few traces. Here each class gets
an `or` of two `and`s, whose robustness approximates the median margin of their predicates.
"""

from typing import NamedTuple

import numpy as np

from stlkit.plugin import ast
from stlkit_plugins.codeword.candidates import CandidateTable
from stlkit_plugins.codeword.kernels import Float32Array, IndexArray

_VARIANCE_FLOOR = 0.3  # Added to the within-class variance of a standardized candidate.
_DEPTH_DISCOUNT, _SIZE_DISCOUNT, _COMPLEXITY_DISCOUNT, _CORRELATION_DISCOUNT = 0.1, 0.07, 0.01, 0.3
_RIVAL_DECAY = 0.5  # How fast a rival's weight falls with the squared separation from it.
_DECISIVE_SEPARATION, _MIN_DEGREES_OF_FREEDOM = 12, 10


class _Literal(NamedTuple):
    row: int
    threshold: float
    gain: float


def build_voting_formulas(table: CandidateTable, labels: IndexArray, max_size: int) -> tuple[list[ast.Formula], float]:
    """Return a formula of up to `max_size` comparisons for each class index in `labels`, and their training error."""
    builder, formulas, margins = _VotingBuilder(table, labels), [], []
    for label in range(len(builder.means)):
        clauses = builder.choose_clauses(label, max_size)
        formulas.append(
            _join_formulas(
                ast.Or, [_join_formulas(ast.And, [table.make_formula(*item) for item in clause]) for clause in clauses]
            )
        )
        clause_margins = [
            np.min([gain * (table.values[row] - threshold) for row, threshold, gain in clause], axis=0)
            for clause in clauses
        ]
        margins.append(np.max(clause_margins, axis=0))
    return formulas, float(np.mean(np.argmax(margins, axis=0) != labels))


def _join_formulas(junction: type[ast.Junction], operands: list[ast.Formula]) -> ast.Formula:
    return junction(tuple(operands)) if operands[1:] else operands[0]


class _VotingBuilder:
    def __init__(self, table: CandidateTable, labels: IndexArray) -> None:
        one_hot, candidates = np.eye(labels.max() + 1, dtype=np.float32)[labels], table.candidates
        self.means = (one_hot / one_hot.sum(axis=0)).T @ table.values.T
        residuals = table.values - self.means[labels].T
        self.variances = np.einsum("ij,ij->i", residuals, residuals) / len(labels)
        self.directions = residuals / np.sqrt(len(labels) * self.variances + np.float32(1e-9))[:, None]
        self.spreads, self.sizes = np.sqrt(self.variances + np.float32(_VARIANCE_FLOOR)), candidates.sizes
        discounts = 1 - _SIZE_DISCOUNT * (self.sizes - 1) - _COMPLEXITY_DISCOUNT * candidates.complexities
        self.priors = ((1 - _DEPTH_DISCOUNT) ** candidates.depths * discounts).astype(np.float32)
        self.may_decide = (candidates.complexities == 0) & (len(labels) - len(self.means) >= _MIN_DEGREES_OF_FREEDOM)
        self.novelties = np.ones(len(self.priors), np.float32)

    def choose_clauses(self, label: int, max_size: int) -> list[list[_Literal]]:
        """Return one or two conjunctions, each of which separates the class `label` from all its rivals."""
        if len(self.means) > 2:  # Two classes have the same good predicates, and gain from not sharing them.
            self.novelties[:] = 1
        gaps = np.delete(self.means[label] - self.means, label, axis=0)
        margins = np.maximum(gaps.min(axis=0), -gaps.max(axis=0)) / np.sqrt(self.variances + np.float32(1e-9))
        if (is_decisive := self.may_decide & (margins > _DECISIVE_SEPARATION)).any():
            row = int((is_decisive * margins * self.priors).argmax())
            return [[self._make_literal(label, row, float(gaps[np.abs(gaps[:, row]).argmin(), row]))]]
        separations = np.maximum(np.array([gaps, -gaps]), 0) / self.spreads
        sizes = [max_size] if max_size < 4 else [max_size // 2, (max_size + 1) // 2]
        return [clause for size in sizes if (clause := self._choose_clause(label, separations, size))]

    def _choose_clause(self, label: int, separations: Float32Array, size: int) -> list[_Literal]:
        """`separations` (above or below, rivals, candidates) are distances from the class, in spreads."""
        weights = np.ones(separations.shape[1], np.float32)
        clause: list[_Literal] = []
        while size:
            scores = (weights @ separations) * self.priors * self.novelties * (self.sizes <= size)
            side, row = divmod(int(scores.argmax()), len(self.priors))
            if not scores[side, row] and clause:
                break
            distances = separations[side, :, row].astype(float) + 1e-9
            gap = (weights * distances) @ distances / (weights @ distances) * self.spreads[row]
            clause.append(self._make_literal(label, row, -gap if side else gap))
            weights = weights * np.exp(-_RIVAL_DECAY * distances**2).astype(np.float32)
            weights, size = weights / weights.sum(), size - self.sizes[row]
            self.novelties = np.minimum(
                self.novelties, 1 - _CORRELATION_DISCOUNT * (self.directions @ self.directions[row]) ** 2
            )
            self.novelties[row] = 1e-6
        return clause

    def _make_literal(self, label: int, row: int, gap: float) -> _Literal:
        """Put the threshold halfway to the rivals, whose mean is `gap` below that of the class."""
        return _Literal(row, float(self.means[label, row] - gap / 2), float(np.sign(gap) / self.spreads[row]))
