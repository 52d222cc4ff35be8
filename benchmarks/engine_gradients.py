"""The part of `benchmarks.engine` that needs torch. Every tool computes the value at time 0 and its gradient."""

from functools import partial

import numpy as np
import sentil
import torch

import stlkit
from benchmarks.engine import make_sentil_trace, measure_row
from benchmarks.gradient_cases import SHARPNESS, make_cases, make_inputs, run_backward, run_stlcg, run_stlkit
from benchmarks.timing import measure_min_seconds


def measure_saved_megabytes(function, inputs):
    """Return the size of the tensors that autograd saves for the backward pass, besides `inputs`."""
    storages = {}

    def record_storage(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        function()
    addresses = storages.keys() - {signal.data_ptr() for signal in inputs.values()}
    return sum(storages[address].nbytes() for address in addresses) / 1e6


def measure_small_batch():
    """At this size the masked variant of stlcg++ is the faster one for some formulas, so both run."""
    inputs = make_inputs((32, 50))
    for name, (text, variants) in make_cases(50).items():
        for smooth in (None, SHARPNESS):
            calls = [partial(run_stlcg, variant, inputs, smooth) for variant in variants]
            seconds = measure_min_seconds(*calls, budget=0)
            label, peer_call = f"32 x 50, {name}, {'smooth' if smooth else 'exact'}", calls[np.argmin(seconds)]
            yield measure_row(label, partial(run_stlkit, text, inputs, smooth), peer_call, 10, 1e6)


def measure_gradients():
    torch.set_num_threads(1)
    yield from measure_small_batch()
    inputs = make_inputs((256, 200))
    for name, (text, variants) in make_cases(200).items():
        expected = run_stlcg(variants[-1], inputs, None)
        np.testing.assert_allclose(run_stlkit(text, inputs, None), expected, atol=1e-6)
        for smooth in (None, SHARPNESS):
            label = f"{name}, {'smooth' if smooth else 'exact'}"
            stlkit_call, stlcg_call = (
                partial(run_stlkit, text, inputs, smooth),
                partial(run_stlcg, variants[-1], inputs, smooth),
            )
            yield measure_row(f"{label}, stlcg++", stlkit_call, stlcg_call, 20 if name == "nested" else 100, 1e6)

            def run_every_step(text=text, smooth=smooth):
                return run_backward(stlkit.robustness(text, inputs, smooth=smooth)[:, 0], inputs)

            yield f"{label}, every step", measure_min_seconds(run_every_step)[0] * 1e3, "", "", ""
            if name == "until":
                megabytes = [measure_saved_megabytes(call, inputs) for call in (stlkit_call, stlcg_call)]
                yield (
                    f"{label}, MB saved",
                    *megabytes,
                    megabytes[1] / megabytes[0],
                    "10" + " MISSED" * (megabytes[1] < 10 * megabytes[0]),
                )

    text = make_cases(200)["nested"][0]
    peer_formula, config = sentil.Formula.parse(text), sentil.SmoothConfig(SHARPNESS)
    pairs = zip(*(signal.detach().double().numpy() for signal in inputs.values()), strict=True)
    sentil_traces = [make_sentil_trace({"x": x_row, "y": y_row}) for x_row, y_row in pairs]
    np.testing.assert_allclose(
        run_stlkit(text, inputs, None), [peer_formula.robustness(trace) for trace in sentil_traces], atol=1e-6
    )

    def run_sentil():
        return [peer_formula.smooth_value_and_gradient(trace, config) for trace in sentil_traces]

    yield measure_row("nested, smooth, sentil", partial(run_stlkit, text, inputs, SHARPNESS), run_sentil, 5, 1e6)
