"""The gradients of the losses in docs/learning.md. `margins` and the true `codewords` have shape (traces, formulas)."""

import numpy as np

from stlkit_plugins.codeword.kernels import Float32Array, IndexArray


def compute_hinge_gradient(
    margins: Float32Array, codewords: Float32Array, targets: Float32Array | float, sign: int
) -> Float32Array:
    """Differentiate L_pos (`sign` 1) or L_neg (-1) by the margins. With one fixed target, L_pos is L_sign."""
    is_counted = codewords == sign
    slope = np.float32(-sign / max(1, int(np.count_nonzero(is_counted))))
    return np.asarray((is_counted & (sign * margins < targets)) * slope)


def compute_rank_gradient(margins: Float32Array, code: Float32Array, labels: IndexArray, lead: float) -> Float32Array:
    """Differentiate L_rank. Up to a term that all classes share, d(x, c) is minus half the sum of signed margins."""
    scores, rows = margins @ code.T / 2, np.arange(len(labels))
    true_scores = scores[rows, labels]
    scores[rows, labels] = -np.inf
    runners_up = scores.argmax(axis=1)
    differences = np.zeros_like(scores)
    differences[rows, labels], differences[rows, runners_up] = -1, 1
    is_active = true_scores - scores[rows, runners_up] < lead
    return np.asarray(differences * (is_active / np.float32(2 * len(labels)))[:, None] @ code, np.float32)


def compute_tightness_gradient(margins: Float32Array, codewords: Float32Array, beta: float) -> Float32Array:
    """Differentiate L_tight, which is minus the mean of T_β over the required formulas that hold."""
    is_counted, positive = (codewords > 0) & (margins > 0), np.maximum(margins, 0)
    decay = np.exp(-np.minimum(beta * positive, 40))
    slopes = (1 - beta * decay) / (positive + decay) ** 2 - np.exp(-np.minimum(positive, 40))
    return np.asarray(slopes * is_counted / max(1, int(np.count_nonzero(is_counted))), np.float32)


def compute_discriminative_gradients(
    margins: Float32Array,
    code: Float32Array,
    labels: IndexArray,
    targets: Float32Array,
    *,
    negative: float,
    reward: float,
    rank: float,
    lead: float,
) -> tuple[Float32Array, Float32Array]:
    """Differentiate L_disc by `margins` and by the `targets` of the formulas. The weights are those of `codeword`."""
    codewords = code[labels]
    positive_gradient = compute_hinge_gradient(margins, codewords, targets, 1)
    negative_gradient = negative * compute_hinge_gradient(margins, codewords, targets, -1)
    margin_gradient = positive_gradient + negative_gradient + rank * compute_rank_gradient(margins, code, labels, lead)
    return margin_gradient, (negative_gradient - positive_gradient).sum(axis=0) - reward / len(targets)


def compute_refinement_gradients(
    margins: Float32Array,
    code: Float32Array,
    labels: IndexArray,
    shifts: Float32Array,
    *,
    tight: float,
    sign: float,
    rank: float,
    anchor: float,
    beta: float,
    gamma: float,
    lead: float,
) -> tuple[Float32Array, Float32Array]:
    """Differentiate L_ref by `margins`, and L_anchor by the `shifts`. The weights are those of `tighten`."""
    codewords = code[labels]
    margin_gradient = tight * compute_tightness_gradient(margins, codewords, beta)
    margin_gradient += sign * compute_hinge_gradient(margins, codewords, gamma, 1)
    return margin_gradient + rank * compute_rank_gradient(margins, code, labels, lead), 2 * anchor * shifts / len(
        shifts
    )
