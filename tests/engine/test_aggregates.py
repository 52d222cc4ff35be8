"""The robustness of aggregates on arrays and tensors: accuracy, batches, gradients and errors."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

import stlkit
from stlkit.errors import DataError, SpecError
from stlkit.signals import Clock, Traces

RNG = np.random.default_rng(0)
EXPRESSIONS = [
    *(
        f"{name}{window}(x)"
        for name in ("mean", "rms", "std", "integral", "min", "max")
        for window in ("[-2.5, 0]", "")
    ),
    *(f"{name}[-1, 2](x >= 0)" for name in ("duration", "fraction", "count")),
    "mean[2 steps, 4 steps](x)",
    "std[-3 steps, -1 steps](x)",
    "count[0, 3 steps](x == 1)",
    "max(1, 3](x)",
    "integral[20, 30](x)",
    "count(rise(x > 0) and not (x > 1))",
    "value_at(x, rise(x > 0))",
    "time_since(x > 1)",
    "age(x)",
]


def compute_values(expression, x, time=None, **options):
    return stlkit.robustness(f"{expression} > 0", {"x": x}, time, **options)


def make_trace(size):
    return RNG.integers(-2, 4, size).astype(float), np.cumsum(RNG.choice([0.3, 1, 1.7], size))


@pytest.mark.parametrize("name", ["mean", "std", "max"])
@pytest.mark.parametrize("width", [1, 7, 2500])
def test_windows_in_steps_match_pandas(name, width):
    x = RNG.normal(size=6000)
    expected = getattr(pd.Series(x).rolling(width + 1, min_periods=1), name)(**{"ddof": 0} if name == "std" else {})
    assert compute_values(f"{name}[-{width} steps, 0](x)", x) == pytest.approx(expected.to_numpy(), abs=1e-9)


@pytest.mark.parametrize("window", ["[-inf, 0]", "[-5000, 0]"])
def test_large_offset_costs_no_precision(window):
    noise, time = RNG.integers(-500, 500, 300_000) / 1024, np.cumsum(RNG.uniform(0.01, 0.1, 300_000))
    for name, offset in (("mean", 1e12), ("std", 0)):
        expected = compute_values(f"{name}{window}(x)", noise, time) + offset
        np.testing.assert_allclose(compute_values(f"{name}{window}(x)", noise + 1e12, time), expected, 3e-16, 1e-12)


@pytest.mark.parametrize("name", ["mean", "rms", "integral", "std"])
@pytest.mark.parametrize("outlier", [1e100, math.inf])
def test_outlier_leaves_no_trace_after_window(name, outlier):
    x, time = RNG.normal(size=200), np.arange(200) / 10
    spiked, formula = np.where(np.arange(200) == 20, outlier, x), f"{name}[-3s, 0](x) > 0"
    for text in (formula, f"always[0, 0.25s] ({formula})"):  # The kernel for rows, and the piecewise network.
        for row in range(51, 200, 15):
            actual, expected = (stlkit.robustness(text, {"x": values}, time, at=row) for values in (spiked, x))
            assert actual == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_kernel_for_rows_matches_piecewise_network(expression):
    x, time = make_trace(20_000)
    # A delay that is off the grid needs the network.
    actual = compute_values(f"{expression} + 0 * delay(x, 0.123)", x, time)
    np.testing.assert_allclose(actual, compute_values(expression, x, time), 1e-9, 1e-7)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_batches_and_tensors_match_single_traces(expression):
    traces = [make_trace(size) for size in (9, 1, 14, 9)]
    expected = [compute_values(expression, *trace) for trace in traces]
    x, time = map(np.concatenate, zip(*traces, strict=True))
    ragged = Traces(
        {"x": x},
        np.array([0, 9, 10, 24, 33]),
        tuple("abcd"),
        None,
        time - np.repeat(time[[0, 9, 10, 24]], [9, 1, 14, 9]),
        clock=Clock("s"),
    )
    assert stlkit.robustness(f"{expression} > 0", ragged) == pytest.approx(np.concatenate(expected))
    batch, times = (np.array([traces[0][part], traces[3][part]]) for part in (0, 1))
    for values in (batch, torch.tensor(batch)):
        actual = compute_values(expression, values, times)
        np.testing.assert_allclose(actual, [expected[0], expected[3]], atol=1e-7)
        shared_time = compute_values(expression, values, times[0], at=0)
        np.testing.assert_allclose(shared_time[0], expected[0][0], atol=1e-7)


@pytest.mark.parametrize("expression", [text for text in EXPRESSIONS if "==" not in text and "age" not in text])
def test_smooth_gradient_matches_finite_differences(expression):
    x, time = torch.tensor(RNG.normal(size=8), requires_grad=True), make_trace(8)[1]
    assert torch.autograd.gradcheck(lambda values: compute_values(expression, values, time, smooth=2), [x], atol=1e-4)


@pytest.mark.parametrize("name", ["count", "duration", "fraction"])
def test_smooth_counting_has_gradient_and_converges(name):
    x = torch.tensor([-1.0, 0.5, 1, -0.5, 0.7, -1], requires_grad=True)
    compute_values(f"{name}(x > 0)", x, at=0, smooth=3).backward()
    assert x.grad[4] > 0
    exact, sharp = (compute_values(f"{name}(x > 0)", x, at=0, smooth=sharpness).item() for sharpness in (None, 100))
    assert sharp == pytest.approx(exact) == {"count": 2, "duration": 3, "fraction": 0.5}[name]


def test_constant_window_has_finite_gradient():
    x = torch.zeros(5, requires_grad=True)
    compute_values("std(x) + rms(x)", x).sum().backward()
    assert x.grad.tolist() == [0] * 5


def test_window_finds_extreme_between_rows():
    # The mean peaks at 3 s, where the window's start reaches the end of the low value.
    signals, time = {"x": np.array([0.0, 4, 1, 1])}, [0, 1, 2.5, 9]
    assert stlkit.robustness("eventually[2.6, 9] (mean[-2, 0](x) > 0)", signals, time, at=0) == pytest.approx(3.25)


def test_bound_may_be_scalar():
    for length, expected in ((1, 2.5), (3, 1.5)):
        assert stlkit.robustness("mean[-T, 0](x) > 0", {"x": np.arange(4.0), "T": length}, at=3) == expected


@pytest.mark.parametrize(
    ("formula", "time", "error", "message"),
    [
        ("duration(x > 0) < 2s", None, DataError, "is a time, but the data has no times"),
        ("duration[0, 2 steps](x > 0) < 2s", [0, 1, 2], DataError, "measures steps"),
        ("age(x) < 2 steps", [0, 1, 2], DataError, "measures time"),
        ("mean(0, 1)(x) > 0", None, SpecError, "is empty"),
        ("max(mean[-1, 0](x)) > 0", [0, 1, 2], SpecError, "varies between samples"),
        ("delay(age(x), 1) > 0", [0, 1, 2], SpecError, "Shift the aggregate's window"),
        ("value_at(mean(x), x > 0) > 0", [0, 1, 2], SpecError, "needs an event"),
        ("mean(x, x) > 0", None, SpecError, "`mean` takes one value"),
        ("mean(log(x - 2)) > 0", None, DataError, "NaN"),
    ],
)
def test_unsupported_input_is_rejected(formula, time, error, message):
    with pytest.raises(error, match=message):
        stlkit.robustness(formula, {"x": np.array([1.0, 2, 3])}, time)


@pytest.mark.parametrize("aggregate", ["mean[-1, 0](x)", "max[-1, 0](x)", "integral(x)"])
def test_tensors_reject_aggregate_that_a_window_reads_between_rows(aggregate):
    x, irregular = make_trace(30)
    formula, uniform = f"always[0, 1] ({aggregate} > 0 or x > 9)", np.arange(30) / 4
    for time in (irregular, uniform):
        with pytest.raises(DataError, match="only at samples"):
            stlkit.robustness(formula, {"x": torch.tensor(x)}, time)
    for bound, time in (("500 steps", uniform), ("3 steps", irregular)):
        text = f"always[0 steps, {bound}] ({aggregate} > 0)"
        actual, expected = (stlkit.robustness(text, {"x": values}, time) for values in (torch.tensor(x), x))
        np.testing.assert_allclose(actual, expected, atol=1e-7)


@pytest.mark.parametrize("aggregate", ["std[-1, 0](x)", "time_since(x > 0)", "age(x)"])
def test_tensors_reject_aggregate_that_peaks_between_uniform_rows(aggregate):
    x, time = torch.tensor(make_trace(30)[0]), np.arange(30) / 4
    with pytest.raises(DataError, match="only at samples"):
        stlkit.robustness(f"always[0, 1] ({aggregate} < 2)", {"x": x}, time)
