"""Compares each reference loss with its closed-form value, and the learner's gradients with those of autograd."""

import numpy as np
import pytest
import torch

from stlkit import parse
from stlkit.signals import Traces
from stlkit_plugins.codeword import Codewords
from stlkit_plugins.codeword.objectives import compute_discriminative_gradients, compute_refinement_gradients
from tests.learning import reference_objectives as objectives

CODE = torch.tensor([[1.0, -1], [-1, 1], [1, 1]])
MARGINS = torch.tensor([[2.0, -1], [0.5, 0.25], [1, -3]])
LABELS = torch.tensor([0, 1, 2])
TARGETS = torch.tensor([1.5, 0.5])
LOSSES = [[0, 3, 1], [0.25, 0.5, 0], [0, 4, 3]]
POSITIVE = (0 + 0.25 + 0.5 + 3.5) / 4
NEGATIVE = (0 + 2) / 2
RANK = (1 + 2.5 + 5) / 3  # With a lead of 2.
# The required formulas that hold have the margins 2, 0.25 and 1.
TIGHT = -(0.364665 + 3.116223 + 0.632121) / 3
SIGN = (0 + 0.25 + 0 + 3.5) / 4  # With a gamma of 0.5.


def approx(expected):
    return pytest.approx(expected, rel=1e-5)


def test_discriminative_loss_terms():
    assert objectives.decoding_losses(MARGINS, CODE).tolist() == LOSSES
    assert objectives.positive_loss(MARGINS, CODE, TARGETS) == approx(POSITIVE)
    assert objectives.negative_loss(MARGINS, CODE, TARGETS) == approx(NEGATIVE)
    assert objectives.rank_loss(MARGINS, CODE, LABELS, 2) == approx(RANK)
    total = objectives.discriminative_loss(MARGINS, CODE, LABELS, TARGETS, negative=2, reward=0.1, rank=3, lead=2)
    assert total == approx(POSITIVE + 2 * NEGATIVE - 0.1 * 1 + 3 * RANK)


def test_refinement_loss_terms():
    shifts = torch.tensor([1.0, -2, 0, 1])
    assert objectives.tightness_loss(MARGINS, CODE, 20) == approx(TIGHT)
    assert objectives.positive_loss(MARGINS, CODE, 0.5) == approx(SIGN)
    assert objectives.anchor_loss(shifts) == approx(1.5)
    weights = {"tight": 2, "sign": 3, "rank": 5, "anchor": 7, "beta": 20, "gamma": 0.5, "lead": 2}
    total = objectives.refinement_loss(MARGINS, CODE, LABELS, shifts, **weights)
    assert total == approx(2 * TIGHT + 3 * SIGN + 5 * RANK + 7 * 1.5)


@pytest.mark.parametrize(("beta", "expected"), [(20, 0.152), (1, 1.144)])
def test_peak_location(beta, expected):
    margins = torch.linspace(0, 2, 2001, dtype=torch.float64)
    assert margins[objectives.compute_tightness_reward(margins, beta).argmax()] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("compute_gradients", "compute_loss", "weights"),
    [
        (
            compute_discriminative_gradients,
            objectives.discriminative_loss,
            {"negative": 2, "reward": 0.1, "rank": 3, "lead": 2},
        ),
        (
            compute_refinement_gradients,
            objectives.refinement_loss,
            {"tight": 2, "sign": 3, "rank": 5, "anchor": 7, "beta": 20, "gamma": 0.5, "lead": 2},
        ),
    ],
)
def test_gradients_match_autograd(compute_gradients, compute_loss, weights):
    rng = np.random.default_rng(0)
    margins, parameters, labels = rng.normal(size=(40, 2)).astype("f4"), rng.random(2, "f4"), rng.integers(3, size=40)
    margins[0] = -1e4, 1e4
    tensors = [torch.tensor(array, requires_grad=True) for array in (margins, parameters)]
    expected = torch.autograd.grad(compute_loss(tensors[0], CODE, torch.tensor(labels), tensors[1], **weights), tensors)
    for actual, reference in zip(
        compute_gradients(margins, CODE.numpy(), labels, parameters, **weights), expected, strict=True
    ):
        np.testing.assert_allclose(actual, reference, rtol=1e-4, atol=1e-6)


def test_model_losses_and_measures_match_expected_values():
    formulas = [parse("always (x0 > 0)"), parse("always (x1 > 0 scale 4)")]
    model = Codewords(formulas, dict(zip("abc", CODE.int().tolist(), strict=True)))
    traces = Traces.from_arrays((MARGINS.numpy() * [1, 4])[:, :, None], list("abc"))
    assert model.losses(traces).tolist() == LOSSES
    assert model.measures(traces) == {"psr": 3 / 4, "csr": 1 / 3, "median_margin": (0.25 + 1) / 2}
    np.testing.assert_array_equal(model.capped_losses(traces)[2], [0, 6, 4])
