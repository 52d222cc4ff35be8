"""The Triton kernels: on a GPU if there is one, and otherwise in Triton's interpreter, which is slow."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import stlkit
from stlkit.engine.backends.tensor import operators, plain
from stlkit.engine.backends.tensor.ranges import MAX, PAIR, SINCE, SUM, UNTIL, IndexRanges, Layout, Scalars
from tests import naive
from tests.engine.strategies import formulas, traces

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Each size has several groups, and ranges that span several tiles.
SIZES = [(2, 9)] if DEVICE == "cpu" else [(3, 9), (37, 3000)]
if DEVICE == "cpu" and not os.environ.get("TRITON_INTERPRET"):
    pytest.skip("There is no usable GPU. Set TRITON_INTERPRET=1.", allow_module_level=True)
triton_kernels = pytest.importorskip("stlkit.engine.backends.tensor.triton_kernels", exc_type=ImportError)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The interpreter computes inf - inf with numpy.


@pytest.fixture(autouse=True, scope="module")
def use_triton_kernels():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operators, "_find_kernels", lambda values: triton_kernels)
        if DEVICE == "cpu":
            patch.setattr(triton_kernels, "_MIN_TILE_SIZE", 4)
            patch.setattr(triton_kernels, "_MAX_TILE_SIZE", 4)
        yield


@settings(max_examples=15)
@given(formulas(depth=2), traces(max_size=6))
def test_exact_values_match_naive_evaluator(formula, trace):
    signals, time = trace
    tensors = {name: torch.tensor(values, device=DEVICE) for name, values in signals.items()}
    actual = stlkit.robustness(formula, tensors, time).cpu()
    np.testing.assert_allclose(actual, naive.compute_robustness(formula, signals, time), rtol=1e-12)


def make_ranges(reduction, kind, size):
    now = np.arange(size)
    if reduction == PAIR:
        return IndexRanges(Layout(PAIR, size, size))
    if kind == "constant":
        return IndexRanges.from_edges(reduction, now - 1, now + min(size // 3, 100), size)
    firsts, lengths = np.sort(np.random.default_rng(0).integers(0, size, size)), now * 5 % (size * 2 // 3 + 1)
    return IndexRanges.from_edges(reduction, firsts, np.maximum.accumulate(firsts + lengths), size)


@pytest.mark.parametrize("shape", SIZES)
@pytest.mark.parametrize(
    ("reduction", "sharpness", "kind"),
    [
        (reduction, sharpness, kind)
        for reduction in (MAX, SUM, UNTIL, SINCE, PAIR)
        for sharpness in (math.inf, 2.0)[: 1 if reduction == SUM else 2]
        for kind in ("constant", "irregular")[: 1 if reduction == PAIR else 2]
    ],
)
def test_values_and_gradients_match_plain_torch(reduction, sharpness, kind, shape):
    shape, dtype = (shape, torch.float32) if kind == "constant" else ((1, shape[1]), torch.float64)
    generator, ranges = torch.Generator().manual_seed(0), make_ranges(reduction, kind, shape[1])
    # A permutation has no ties, at which kernels may select different samples.
    numbers = torch.randperm(3 * math.prod(shape), generator=generator).reshape(3, *shape) / math.prod(shape) * 2
    values, others, weights = numbers.to(DEVICE, dtype)
    if reduction != SUM:
        values[0, 5], others[0, 2], others[0, 6] = -math.inf, -math.inf, math.inf
    operands = [values.requires_grad_(), others.requires_grad_() if reduction >= UNTIL else None]
    indices = None if ranges.indices is None else torch.tensor(ranges.indices, device=DEVICE)
    arguments = indices, ranges.layout, Scalars(sharpness, -1.0, 1.0, 3.0, -1.0, 3.0 + math.pi)
    inputs = [operand for operand in operands if operand is not None]
    actual = operators.run_reductions(inputs, [operators.Reduction(tuple(range(len(inputs))), *arguments)])
    results = []
    for result in (actual, plain.reduce_ranges(*operands, *arguments)):
        loss = torch.where(result.isfinite(), result * weights, 0).sum()
        results.append([result, *torch.autograd.grad(loss, inputs)])
    tolerance = 1e-3 if dtype == torch.float32 else 1e-9
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("smooth", [None, 2])
@pytest.mark.parametrize("formula", ["F[0,2] x > 0", "x < 9 U[0,2] x > 0"])
def test_nan_propagates_to_its_windows_only(formula, smooth):
    x = torch.tensor([1, 2, 3, math.nan, 5, 6], device=DEVICE)
    result = stlkit.torch.Robustness(formula, smooth=smooth)({"x": x})
    assert result.isnan().tolist() == [False, True, True, True, False, False]


def test_kernels_compile_for_a_gpu(tmp_path):
    """The interpreter accepts code that the compiler rejects. Triton can be imported in only one of the two modes."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = os.path.join(os.path.dirname(__file__), "compile_triton.py")
    subprocess.run([sys.executable, script], env=environment, check=True)
