import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stlkit
from stlkit.engine.backends.tensor import operators
from stlkit.language import ast
from tests import naive
from tests.engine.strategies import formulas, intervals, traces

NESTED = "G[0,6](x > 0 -> F[1,3] y < 0.2)"
FORMULAS = [
    NESTED,
    "x > 0 U[2,5] y > 0",
    "x > 0 S y > 0",
    "H(x * y < 1) <-> prev rate(x) > 0",
    "F[8,9] (x > 0 or b)",
]


@pytest.fixture(params=["compiled", "plain"], scope="module")
def window_kernels(request):
    """Also run, on the CPU, the path for devices without kernels."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "plain":
            patch.setattr(operators, "_find_kernels", lambda values: None)
        yield


pytestmark = pytest.mark.usefixtures("window_kernels")


def to_tensors(signals, **options):
    return {name: torch.tensor(values, **options) for name, values in signals.items()}


def make_random_signals(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=dtype, generator=generator).requires_grad_() for _ in "xy"]


@given(formulas(), traces(), st.integers(0, 99))
def test_exact_values_match_naive_evaluator(formula, trace, at):
    signals, time = trace
    expected = naive.compute_robustness(formula, signals, time)
    np.testing.assert_allclose(stlkit.robustness(formula, to_tensors(signals), time), expected, rtol=1e-12)
    at %= len(expected)
    assert stlkit.robustness(formula, to_tensors(signals), time, at=at).item() == pytest.approx(expected[at])


@given(formulas(), st.lists(traces(size=7), min_size=2, max_size=2))
def test_batch_with_separate_time_axes(formula, pair):
    batch = {name: np.array([signals[name] for signals, _ in pair]) for name in "xyb"}
    time = np.array([np.arange(7.0) if time is None else time for _, time in pair])
    for at in (None, 3):
        actual = stlkit.robustness(formula, to_tensors(batch), time, at=at)
        np.testing.assert_allclose(actual, stlkit.robustness(formula, batch, time, at=at), rtol=1e-12)


def compute_error_bound(formula, size):
    """Return the documented error bound, multiplied by the sharpness."""
    inner = max(
        (compute_error_bound(child, size) for child in ast.get_children(formula) if isinstance(child, ast.Formula)),
        default=None,
    )
    if inner is None:
        return 0
    if isinstance(formula, ast.Windowed | ast.Spanning):
        return inner + math.log(size + isinstance(formula, ast.Unless) * size)
    return inner + math.log(len(formula.operands) if isinstance(formula, ast.Junction) else 2)


def find_differentiable_signals(formula):
    if isinstance(formula, ast.Compare):
        return set(ast.get_names(formula))
    return set().union(*map(find_differentiable_signals, ast.get_children(formula)))


@given(formulas(), traces(), st.sampled_from([1, 10, 1000]))
def test_smooth_error_is_bounded_and_gradients_are_finite(formula, trace, smooth):
    signals, time = trace
    inputs = to_tensors(signals, requires_grad=True)
    actual = stlkit.robustness(formula, inputs, time, smooth=smooth)
    tolerance = compute_error_bound(formula, naive.NaiveEvaluator(formula, signals, time).size + 1) / smooth + 1e-9
    np.testing.assert_allclose(
        actual.detach(), naive.compute_robustness(formula, signals, time), rtol=0, atol=tolerance
    )
    if actual.requires_grad:
        actual.sum().backward()
    gradients = {name: tensor.grad for name, tensor in inputs.items() if tensor.grad is not None}
    assert find_differentiable_signals(formula) <= gradients.keys()
    assert all(gradient.isfinite().all() for gradient in gradients.values())


@pytest.mark.parametrize("formula", ["G[0,3] x > 0", "F[1,4] H[0,2] x > 0", "x > -1 U[1,5] x > 0", "x > 0 S x > 1"])
def test_smooth_gradient_sums_to_one(formula):
    """Adding a constant to `x` adds it to every margin, and so to every log-sum-exp of them."""
    x, _ = make_random_signals(12)
    stlkit.robustness(formula, {"x": x}, at=5, smooth=2).backward()
    assert x.grad.sum().item() == pytest.approx(1)
    assert (x.grad > 0).sum() > 1


@settings(max_examples=40)
@given(intervals(), traces(), st.booleans())
def test_smooth_operators_match_log_sum_exp_recursion(interval, trace, past):
    signals, time = trace[0], None
    x, y = signals["x"], signals["y"]
    p, q = stlkit.parse("x > 0"), stlkit.parse("y > 0")
    window_max = stlkit.robustness((ast.Once if past else ast.Eventually)(q, interval), signals, time, smooth=1)
    until = stlkit.robustness((ast.Since if past else ast.Until)(p, q, interval), signals, time, smooth=1)
    for now in range(len(x)):
        indices, _ = naive.NaiveEvaluator(ast.Once(q, interval), signals).get_window(interval, now, past)
        expected = -math.inf
        for index in (range(min(indices), now + 1) if past else range(max(indices), now - 1, -1)) if indices else ():
            expected = np.logaddexp(y[index] if index in indices else -math.inf, -np.logaddexp(-x[index], -expected))
        assert window_max[now] == pytest.approx(np.logaddexp.reduce(y[indices]))
        assert until[now] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("smooth", [None, 3])
@pytest.mark.parametrize("time", [None, np.array([0, 0.5, 2, 2.2, 3, 5, 5.5, 7, 9, 9.1, 10])])
@pytest.mark.parametrize("formula", FORMULAS)
def test_gradcheck(formula, time, smooth):
    def compute_finite_values(x, y):
        values = stlkit.robustness(formula, {"x": x, "y": y, "b": np.arange(11) == 10}, time, smooth=smooth)
        return values[values.isfinite()]

    assert torch.autograd.gradcheck(compute_finite_values, make_random_signals(2, 11), fast_mode=True)


@pytest.mark.parametrize("time", [None, np.array([0, 0.5, 2, 2.2, 3, 5, 5.5, 7, 9, 9.1, 10])])
@pytest.mark.parametrize("formula", ["G[a, b] x > c", "O[a, b] x > c", "x > c U[a, b] y > 0", "x > c S(a, b) y > 0"])
def test_thresholds_and_bounds_have_gradients(formula, time):
    x, y = make_random_signals(11)

    def compute_finite_values(a, b, c):
        values = stlkit.robustness(formula, {"x": x, "y": y, "a": a, "b": b, "c": c}, time, smooth=2)
        return values[values.isfinite()]

    constants = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in (1.27, 4.63, 0.1)]
    assert torch.autograd.gradcheck(compute_finite_values, constants)
    assert all(gradient != 0 for gradient in torch.autograd.grad(compute_finite_values(*constants).sum(), constants))


def test_differentiable_bound_interpolates_between_steps():
    x, _ = make_random_signals(12)

    def evaluate_at_bound(bound, **options):
        return stlkit.robustness("F[0, b] x > 0", {"x": x, "b": torch.tensor(bound, **options)}, smooth=2).detach()

    torch.testing.assert_close(evaluate_at_bound(3.0, requires_grad=True), evaluate_at_bound(3.0))
    torch.testing.assert_close(
        evaluate_at_bound(3.25, requires_grad=True), 0.75 * evaluate_at_bound(3.0) + 0.25 * evaluate_at_bound(4.0)
    )


@pytest.mark.parametrize("formula", ["G[0,3] x > 0", "x > 0 U x > 5", "x > 0 and x > 0"])
def test_exact_gradient_selects_one_sample_in_a_tie(formula):
    x = torch.ones(6, requires_grad=True)
    stlkit.robustness(formula, {"x": x}, at=0).backward()
    assert sorted(x.grad.tolist()) == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("smooth", [None, 10])
@pytest.mark.parametrize("magnitude", [1e-30, 1, 1e30])
@pytest.mark.parametrize("formula", FORMULAS[:3])
def test_float32_stays_float32_and_finite(formula, magnitude, smooth):
    x, y = make_random_signals(3, 20, dtype=torch.float32)
    values = stlkit.robustness(formula, {"x": x * magnitude, "y": y * magnitude}, at=9, smooth=smooth)
    exact = stlkit.robustness(formula, {"x": x * magnitude, "y": y * magnitude}, at=9)
    assert values.dtype == torch.float32
    torch.testing.assert_close(values, exact, rtol=1e-5, atol=0.4)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad((values / magnitude).sum(), [x, y]))


def test_nan_error_names_signal_and_index():
    with pytest.raises(stlkit.StlkitError, match=r"`x` is NaN at index \(1, 0\)"):
        stlkit.robustness("F x > 0", {"x": torch.tensor([[1.0, 2.0], [math.nan, 0.0]])})


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_nan_between_samples_is_reported(convert):
    with pytest.raises(stlkit.StlkitError, match="NaN between two samples"):
        stlkit.robustness("G sqrt(delay(x, 0.5) - delay(x, 0.2)) > 0", {"x": convert([0.0, 1, 1])}, np.arange(3.0))


@pytest.mark.parametrize(
    "formula",
    [
        'G[0,1](delay(delay(mode, 0.4), 0.5) == "a" or x > 0)',
        "F[0,0.8](delay(mode, 0.4) != mode and x > 0)",
        "G[0,1] rate(delay(delay(x, 0.2), 0.5)) > delay(delay(x, 1 steps), 0.3)",
    ],
)
def test_nested_delays_match_arrays(formula):
    signals = {"x": np.array([1.0, -2, 3, 0.5, -1, 4, -3, 2]), "mode": np.array(list("abbabaab"))}
    time = np.array([0, 0.3, 1, 1, 1.7, 2, 3, 4.5])
    actual = stlkit.robustness(formula, signals | {"x": torch.tensor(signals["x"])}, time)
    np.testing.assert_allclose(actual, stlkit.robustness(formula, signals, time))


def test_smooth_result_of_arrays_is_an_array():
    actual = stlkit.robustness("F x > 0", {"x": [0, 0]}, smooth=1)
    np.testing.assert_allclose(actual, [math.log(2), 0], strict=True)
