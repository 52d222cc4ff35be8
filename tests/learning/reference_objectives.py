"""The losses of docs/learning.md. `margins` and the true `codewords` have shape (traces, formulas)."""

import torch
from torch import Tensor, relu


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def decoding_losses(margins: Tensor, code: Tensor) -> Tensor:
    """d(x, c), of shape (traces, classes)."""
    return (margins.abs().sum(dim=1, keepdim=True) - margins @ code.T) / 2


def positive_loss(margins: Tensor, codewords: Tensor, targets: Tensor | float) -> Tensor:
    """L_pos, with a target margin for each formula. With one fixed target, it is L_sign."""
    return _compute_masked_mean(relu(targets - margins), codewords > 0)


def negative_loss(margins: Tensor, codewords: Tensor, targets: Tensor) -> Tensor:
    """L_neg, with a target margin for each formula."""
    return _compute_masked_mean(relu(targets + margins), codewords < 0)


def rank_loss(margins: Tensor, code: Tensor, labels: Tensor, lead: float) -> Tensor:
    """L_rank: by how much the gap between the true class and the runner-up falls short of `lead`."""
    losses = decoding_losses(margins, code)
    runner_up_losses = losses.scatter(1, labels[:, None], torch.inf).min(dim=1).values
    return relu(lead + losses.gather(1, labels[:, None])[:, 0] - runner_up_losses).mean()


def compute_tightness_reward(margins: Tensor, beta: float) -> Tensor:
    """T_β, which is 0 at 0, has its maximum just above 0, and decays towards 0."""
    return 1 / (margins + torch.exp(-beta * margins)) - torch.exp(-margins)


def tightness_loss(margins: Tensor, codewords: Tensor, beta: float) -> Tensor:
    """L_tight, over the required formulas that hold."""
    return -_compute_masked_mean(compute_tightness_reward(relu(margins), beta), (codewords > 0) & (margins > 0))


def anchor_loss(shifts: Tensor) -> Tensor:
    """L_anchor, with each threshold's shift in units of its predicate's scale."""
    return shifts.square().mean()


def discriminative_loss(
    margins: Tensor,
    code: Tensor,
    labels: Tensor,
    targets: Tensor,
    *,
    negative: float,
    reward: float,
    rank: float,
    lead: float,
) -> Tensor:
    """L_disc. The weights are the options of `codeword`."""
    codewords = code[labels]
    sign_loss = positive_loss(margins, codewords, targets) + negative * negative_loss(margins, codewords, targets)
    return sign_loss - reward * targets.mean() + rank * rank_loss(margins, code, labels, lead)


def refinement_loss(
    margins: Tensor,
    code: Tensor,
    labels: Tensor,
    shifts: Tensor,
    *,
    tight: float,
    sign: float,
    rank: float,
    anchor: float,
    beta: float,
    gamma: float,
    lead: float,
) -> Tensor:
    """L_ref. The weights are the options of `tighten`."""
    codewords = code[labels]
    margin_loss = tight * tightness_loss(margins, codewords, beta) + sign * positive_loss(margins, codewords, gamma)
    return margin_loss + rank * rank_loss(margins, code, labels, lead) + anchor * anchor_loss(shifts)
