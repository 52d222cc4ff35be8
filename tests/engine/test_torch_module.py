"""Tensors inside PyTorch's own machinery: transforms, precision, operators, compilation and CUDA graphs."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

import stlkit
from stlkit.engine.backends.tensor import operators
from stlkit.engine.backends.tensor.ranges import MAX, SUM, UNTIL, IndexRanges, Scalars
from stlkit.torch import Robustness

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TIME = np.array([0, 0.5, 2, 2.2, 3, 5, 5.5, 7, 9])
NESTED, UNTIL_FORMULA = "G[0,4](x > 0 -> F[1,3] y < 0.2)", "x > 0 U[1,4] y > 0"
MIXED = "G[0,3](rise(b) or rate(x) < level or F[0, deadline] delay(y, 0.7) > 0)"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="There is no GPU.")


def make_signals(*shape, dtype=torch.float64, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator).to(DEVICE, dtype).requires_grad_() for _ in "xy"]


def make_loss(formula, time=None, smooth=2):
    return lambda x, y: stlkit.robustness(formula, {"x": x, "y": y}, time, at=1, smooth=smooth)


def make_mixed_module(time):
    constants = {"level": torch.tensor(0.5), "deadline": torch.tensor(1.6)}
    return Robustness(MIXED, smooth=3, at=0, time=time, constants=constants).to(DEVICE)


def make_mixed_signals(batch_size, seed=0):
    x, y = make_signals(batch_size, 9, dtype=torch.float32, seed=seed)
    return {"x": x, "y": y, "b": x.detach() > 0}


def compute_value_and_gradients(module, signals):
    result = module(signals)
    return result.detach(), torch.autograd.grad(result.sum(), [signals["x"], signals["y"], *module.parameters()])


@pytest.mark.parametrize(
    ("dtype", "bound", "time", "index"),
    [(torch.float32, 0.7, np.arange(9) / 10, 7), (torch.float16, 2049, None, 2049), (torch.bfloat16, 257, None, 257)],
)
def test_bound_is_not_rounded_to_signal_dtype(dtype, bound, time, index):
    x = torch.zeros(index + 2, dtype=dtype, device=DEVICE)
    x[index] = 1
    assert stlkit.robustness("F[0, d](x > 0)", {"x": x, "d": bound}, time, at=0) == 1
    assert stlkit.robustness("delay(x, d) > 0", {"x": x.flip(0), "d": bound}, time, at=-1) == 1


@pytest.mark.parametrize("x", [[0.3, -1.2, 0.8, 0.5, 2.0], [1.0, 1.0, -1.0, 1.0, 0.0]], ids=["distinct", "tied"])
@pytest.mark.parametrize("hessian", [torch.autograd.functional.hessian, lambda f, x: torch.func.hessian(f)(x)])
def test_hessian_matches_logsumexp(hessian, x):
    x = torch.tensor(x, dtype=torch.float64, device=DEVICE)
    actual = hessian(lambda x: stlkit.robustness("G[0,3](x*x > 0.5)", {"x": x}, at=0, smooth=2), x)
    torch.testing.assert_close(actual, hessian(lambda x: torch.logsumexp(2 * (0.5 - x[:4] ** 2), 0) / -2, x))


@pytest.mark.parametrize(("time", "smooth"), [(None, 2), (TIME, 2), (None, None)])
@pytest.mark.parametrize("formula", [NESTED, UNTIL_FORMULA, "x * x > 1 S y > 0"])
def test_derivatives_in_every_mode(formula, time, smooth):
    loss, inputs, options = (
        make_loss(formula, time, smooth),
        make_signals(2, 9),
        {"fast_mode": True, "nondet_tol": 1e-12},
    )
    assert torch.autograd.gradcheck(loss, inputs, check_forward_ad=True, check_batched_grad=True, **options)
    assert torch.autograd.gradgradcheck(loss, inputs, **options)


@pytest.mark.parametrize("time", [None, TIME])
@pytest.mark.parametrize("formula", [NESTED, UNTIL_FORMULA])
def test_vmap_and_grad_match_native_batch(formula, time):
    loss, (x, y) = make_loss(formula, time), make_signals(3, 9)
    torch.testing.assert_close(torch.vmap(loss, (1, None))(x.T, y[0]), loss(x, y[0]))
    expected = torch.autograd.grad(loss(x, y).sum(), [x, y])
    torch.testing.assert_close(torch.vmap(torch.func.grad(loss, (0, 1)))(x, y), expected)
    torch.testing.assert_close(torch.func.grad(lambda x, y: torch.vmap(loss)(x, y).sum(), (0, 1))(x, y), expected)


@pytest.mark.parametrize("smooth", [None, 10])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_rounds_only_the_result(dtype, smooth):
    loss = make_loss("G(sqrt(x^2 * 1e6) > 5 U[0,4] y > 0)", smooth=smooth)  # The square overflows float16.
    x, y = make_signals(3, 9, dtype=dtype)
    actual, expected = loss(x, y), loss(x.double(), y.double()).to(dtype)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), [x, y]) for result in (actual, expected)))


@pytest.mark.parametrize(
    ("reduction", "sharpness", "stops"),
    [(MAX, math.inf, [3, 4, 5]), (SUM, math.inf, [0, 4, 4]), (UNTIL, 2.0, [2, 2, 5])],
)
def test_opcheck(reduction, sharpness, stops):
    layout, indices = IndexRanges.from_edges(reduction, np.arange(3), np.array(stops), 5)
    values, others = make_signals(2, 5)
    indices = None if indices is None else torch.tensor(indices, device=DEVICE)
    arguments = values, others if reduction == UNTIL else None, indices, list(layout), list(Scalars(sharpness))
    torch.library.opcheck(operators.forward_operator, arguments)
    if reduction == MAX:  # Tracing the second derivative of until takes long.
        torch.library.opcheck(operators.backward_operator, (make_signals(2, 3)[0], *arguments))


def test_until_of_one_instant_has_zero_gradient_for_left_operand():
    x, _ = make_signals(3)
    stlkit.robustness("x < 0 U[0,0] b", {"x": x, "b": np.array([True, False, True])}).sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


def test_module_matches_function_and_trains_its_constants():
    module, signals = make_mixed_module(TIME), make_mixed_signals(4)
    expected = stlkit.robustness(MIXED, signals | dict(module.constants), TIME, at=0, smooth=3)
    torch.testing.assert_close(module(signals), expected)
    assert list(module.state_dict()) == ["constants.deadline", "constants.level"]
    module(signals).sum().backward()
    assert all(parameter.grad > 0 for parameter in module.parameters())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_copy_outlives_its_module(duplicate):
    module, signals = make_mixed_module(TIME), make_mixed_signals(2)
    expected, module = module(signals), duplicate(module)
    torch.testing.assert_close(module(signals), expected)


def test_module_turns_invalid_values_into_nan():
    signals = {"x": torch.tensor([1, math.nan, 1, 1, 1]), "b": torch.tensor([0, 0, 0, 0, 2])}
    assert Robustness("(G[0,1] x > 0) or b")(signals).isnan().tolist() == [True, True, False, False, True]


def test_module_rejects_unknown_constant_and_bare_tensor():
    with pytest.raises(stlkit.StlkitError, match="no constant `levl`"):
        Robustness("x > level", constants={"levl": nn.Parameter(torch.zeros(()))})
    with pytest.raises(stlkit.StlkitError, match="must be a mapping"):
        Robustness("x > 0")(torch.zeros(3))


@pytest.mark.parametrize("time", [None, TIME])
def test_module_reads_no_value_on_the_host(time):
    """A fake tensor has no values, so reading one raises an error."""
    module = make_mixed_module(time)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert compute_value_and_gradients(module, make_mixed_signals(4))[0].shape == (4,)


@pytest.mark.parametrize("time", [None, TIME] if DEVICE == "cuda" else [TIME])
def test_full_graph_compilation(time):
    module = make_mixed_module(time)
    compiled = torch.compile(module, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager")
    for batch_size in (4, 6):
        signals = make_mixed_signals(batch_size)
        torch.testing.assert_close(*(compute_value_and_gradients(m, signals) for m in (compiled, module)))


@needs_gpu
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("time", [None, TIME])
def test_cuda_graph_replays_without_synchronizing(time, is_compiled):
    module, signals, graph = make_mixed_module(time), make_mixed_signals(4), torch.cuda.CUDAGraph()
    captured_module = torch.compile(module, fullgraph=True) if is_compiled else module
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        compute_value_and_gradients(captured_module, signals)
    with torch.cuda.graph(graph, stream=stream):
        actual = compute_value_and_gradients(captured_module, signals)
    with torch.no_grad():
        for name, values in make_mixed_signals(4, seed=1).items():
            signals[name].copy_(values)
        module.constants["deadline"] += 1
    graph.replay()
    torch.cuda.set_sync_debug_mode("error")
    try:
        expected = compute_value_and_gradients(module, signals)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(actual, expected)
