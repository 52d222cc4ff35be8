"""The workloads of the CPU and GPU benchmarks for gradients."""

from functools import partial

import torch
from stlcgpp import formula as stlcg

import stlkit

SHARPNESS = 10


def make_cases(step_count):
    """Return each formula as text, and in the masked and the recurrent variant of stlcg++.

    Windows scale with the trace and end within it, since stlcg++ pads it. Its until also requires the left operand at
    the final instant, so the stlkit formula repeats that operand on the right.
    """
    x, y = (stlcg.Predicate(name, lambda signals, i=i: signals[:, i]) for i, name in enumerate("xy"))
    outer, inner, lower, upper = step_count * 3 // 4, step_count // 5, step_count // 20, step_count // 4
    variants = (stlcg.Always, stlcg.Eventually), (stlcg.AlwaysRecurrent, stlcg.EventuallyRecurrent)
    return {
        "nested": (
            f"always[0,{outer}]((x > 0) implies (eventually[0,{inner}](y < 0)))",
            [
                always(stlcg.Implies(x > 0, eventually(y < 0, [0, inner])), [0, outer])
                for always, eventually in variants
            ],
        ),
        "until": (
            f"x > 0 until[{lower},{upper}] (x > 0 and y > 0)",
            [until(x > 0, y > 0, [lower, upper]) for until in (stlcg.Until, stlcg.UntilRecurrent)],
        ),
    }


def make_inputs(shape, device="cpu"):
    torch.manual_seed(0)
    return {name: torch.randn(shape, device=device, requires_grad=True) for name in "xy"}


def run_backward(values, inputs):
    torch.autograd.grad(values.sum(), list(inputs.values()))
    return values.detach()


def run_stlkit(text, inputs, smooth):
    return run_backward(stlkit.robustness(text, inputs, at=0, smooth=smooth), inputs)


def run_stlcg(formula, inputs, smooth):
    options = {"approx_method": "logsumexp", "temperature": smooth} if smooth else {}
    signals = torch.stack(list(inputs.values()), -1)
    signals = signals.flip(1) if type(formula).__name__.endswith("Recurrent") else signals
    return run_backward(torch.vmap(partial(formula.robustness, **options))(signals), inputs)
