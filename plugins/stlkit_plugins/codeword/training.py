"""Gradient descent on the thresholds of formulas, through their exact robustness."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from stlkit.plugin import Floats, ast
from stlkit_plugins.codeword import objectives
from stlkit_plugins.codeword.atoms import is_shiftable, iter_atoms, shift_atoms
from stlkit_plugins.codeword.kernels import Float32Array, IndexArray

_MIN_BATCH_SIZE, _MAX_BATCH_SIZE, _BATCH_CELLS = 64, 2048, 50_000
_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.8, 0.99, 1e-4  # Of Adam.
_ROUNDING_TOLERANCE = 0.02  # In an atom's `units`.

type _Constraint = Callable[[Float32Array], Any]
# (margins, labels, shifts, targets) -> the gradients by the margins, the shifts and the targets.
type _GradientFunction = Callable[
    [Float32Array, IndexArray, Float32Array, Float32Array],
    tuple[Float32Array, Float32Array | float, Float32Array | float],
]


class ThresholdTrainer:
    """A threshold only shifts the margin of its atom, so `atom_margins` (atoms, traces) are computed once.

    Steps and rounding are relative to `units`: 1, or an atom's spread if that is smaller, as in a long code.
    """

    def __init__(
        self, formulas: Sequence[ast.Formula], code: Floats, atom_margins: Floats, labels: IndexArray, seed: int
    ) -> None:
        self.formulas, self.code, self.labels, self.seed = formulas, code.astype(np.float32), labels, seed
        self.atom_margins = np.ascontiguousarray(atom_margins.T, np.float32)
        self.is_shiftable = np.array([is_shiftable(atom) for atom in iter_atoms(formulas)])
        self.units = np.clip(self.atom_margins.std(axis=0), 1e-6, 1)

    def train_discriminative(
        self, steps: int, learning_rate: float, keep_decisions: bool, **weights: float
    ) -> list[ast.Formula]:
        """Run stage 1, which also learns a target margin for each formula.

        With `keep_decisions`, the formulas must be atoms, and their shifts cancel out between any two classes.
        """

        def compute_gradients(
            margins: Float32Array, labels: IndexArray, _: Float32Array, targets: Float32Array
        ) -> tuple[Float32Array, float, Float32Array]:
            by_margin, by_target = objectives.compute_discriminative_gradients(
                margins, self.code, labels, targets, **weights
            )
            return by_margin, 0.0, by_target

        return self._minimize_loss(
            compute_gradients,
            steps,
            learning_rate,
            self._make_projection() if keep_decisions else self._make_clipping(),
        )

    def refine_thresholds(self, steps: int, learning_rate: float, loosen: bool, **weights: float) -> list[ast.Formula]:
        """Run stage 2."""

        def compute_gradients(
            margins: Float32Array, labels: IndexArray, shifts: Float32Array, _: Float32Array
        ) -> tuple[Float32Array, Float32Array, float]:
            return *objectives.compute_refinement_gradients(margins, self.code, labels, shifts, **weights), 0.0

        return self._minimize_loss(
            compute_gradients, steps, learning_rate, np.copy if loosen else partial(np.maximum, 0)
        )

    def _make_clipping(self) -> _Constraint:
        """Keep each threshold among the training values, so that its predicate can both hold and fail."""
        slack = 2 * _ROUNDING_TOLERANCE * self.units
        low, high = self.atom_margins.min(axis=0) + slack, self.atom_margins.max(axis=0) - slack
        return lambda shifts: np.clip(shifts, np.minimum(low, 0), np.maximum(high, 0))

    def _make_projection(self) -> _Constraint:
        centered = (self.code - self.code.mean(axis=0)).astype(float)
        inverse = self.units[:, None] * np.linalg.pinv(centered * self.units, 1e-6)
        return lambda shifts: shifts - inverse @ (centered @ shifts)

    def _minimize_loss(
        self, compute_gradients: _GradientFunction, steps: int, learning_rate: float, constrain: _Constraint
    ) -> list[ast.Formula]:
        """Run Adam with a linearly decaying learning rate, and return the formulas with shifted thresholds."""
        rng, (trace_count, atom_count) = np.random.default_rng(self.seed), self.atom_margins.shape
        batch_size = min(max(_BATCH_CELLS // atom_count, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        target_units = np.clip(self._select_atoms(self.atom_margins[:_MAX_BATCH_SIZE])[0].std(axis=0), 1e-6, 1)
        parameters = np.concatenate([np.zeros(atom_count, np.float32), target_units])
        (shifts, targets), (means, squares) = np.split(parameters, [atom_count]), np.zeros((2, len(parameters)))
        step_sizes = learning_rate * np.concatenate([self.units * self.is_shiftable, target_units])
        for step in range(1, steps + 1):
            rows = slice(None) if trace_count <= batch_size else rng.integers(trace_count, size=batch_size)
            margins, atoms = self._select_atoms(self.atom_margins[rows] - shifts)
            by_margin, by_shift, by_target = compute_gradients(margins, self.labels[rows], shifts, targets)
            by_atom = (
                by_margin.sum(axis=0) if atoms is None else np.bincount(atoms.ravel(), by_margin.ravel(), atom_count)
            )
            gradient = np.concatenate([by_shift - by_atom, by_target + np.zeros_like(targets)])
            means += (1 - _MEAN_DECAY) * (gradient - means)
            squares += (1 - _SQUARE_DECAY) * (gradient**2 - squares)
            direction = means / (1 - _MEAN_DECAY**step) / (np.sqrt(squares / (1 - _SQUARE_DECAY**step)) + _EPSILON)
            parameters -= (1 - (step - 1) / steps) * step_sizes * direction
            shifts[:], targets[:] = constrain(shifts), np.abs(targets)
        return shift_atoms(self.formulas, shifts.tolist(), (_ROUNDING_TOLERANCE * self.units).tolist())

    def _select_atoms(self, atom_margins: Float32Array) -> tuple[Float32Array, IndexArray | None]:
        """Return each formula's margin and, unless all formulas are atoms, the atom that attains it."""
        if atom_margins.shape[1] == len(self.formulas):
            return atom_margins, None
        values, atom_indices = np.ascontiguousarray(atom_margins.T), count()

        def select_atom(node: ast.Formula) -> tuple[Float32Array, IndexArray]:
            if not isinstance(node, ast.Junction):
                return values[index := next(atom_indices)], np.full(values.shape[1], index)
            margin, atom = select_atom(node.operands[0])
            for other_margin, other_atom in map(select_atom, node.operands[1:]):
                use_other = other_margin < margin if isinstance(node, ast.And) else other_margin > margin
                margin, atom = np.where(use_other, other_margin, margin), np.where(use_other, other_atom, atom)
            return margin, atom

        margins, atoms = zip(*map(select_atom, self.formulas), strict=True)
        return np.column_stack(margins), np.column_stack(atoms)
