"""Gradients on a GPU, beside stlcg++: `python -m benchmarks.engine_gpu`. Times include the host's work."""

import gc
import statistics
import time
from functools import partial

import torch

import stlkit
from benchmarks.gradient_cases import SHARPNESS, make_cases, make_inputs, run_backward, run_stlcg
from benchmarks.timing import print_table
from stlkit.torch import Robustness


def measure_call(function, budget=0.3):
    """Return the median milliseconds of a call that has finished on the device, and its peak megabytes."""
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    baseline, start = torch.cuda.memory_allocated(), time.perf_counter()
    function()
    torch.cuda.synchronize()
    first_seconds, megabytes = time.perf_counter() - start, (torch.cuda.max_memory_allocated() - baseline) / 1e6
    seconds = []
    while len(seconds) < (3 if first_seconds < 3 else 1) or sum(seconds) < budget:
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * 1e3, megabytes


def measure_stlcg(variants, module, inputs):
    """Return the measurements and the name of the faster variant that fits in memory, or None."""
    results = []
    for variant in variants:
        call = partial(run_stlcg, variant, inputs, module.smooth)
        try:
            with torch.device("cuda"):  # stlcg++ creates some tensors on the default device.
                results.append((*measure_call(call), type(variant).__name__))
                if not module.smooth:
                    torch.testing.assert_close(module(inputs), call().flatten())
        except torch.OutOfMemoryError:
            pass
        torch.cuda.empty_cache()
    return min(results, default=None)


def run_module(module, inputs):
    return run_backward(module(inputs), inputs)


def capture_graph(function):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        function()
    return graph.replay


def compare_gradients(trace_count, step_count):
    """Halve the batch until stlcg++ fits."""
    for name, (text, variants) in make_cases(step_count).items():
        for smooth in (None, SHARPNESS):
            module, batch_size = Robustness(text, smooth=smooth, at=0), trace_count
            while not (
                peer := measure_stlcg(variants, module, inputs := make_inputs((batch_size, step_count), "cuda"))
            ):
                batch_size //= 2
            milliseconds, megabytes = measure_call(call := partial(run_module, module, inputs))
            label = f"{batch_size} x {step_count}, {name}, {'smooth' if smooth else 'exact'}"
            replay = measure_call(capture_graph(call))[0]
            yield (
                label,
                milliseconds,
                replay,
                peer[0],
                peer[0] / milliseconds,
                round(megabytes),
                round(peer[1]),
                peer[2],
            )


def compare_with_copy():
    x, text = torch.randn(65536, 1024, device="cuda"), "eventually[0, 100] (x > 0)"
    module, smooth_module = Robustness(text), Robustness(text, smooth=SHARPNESS)
    signal, gradient = x.detach().requires_grad_(), torch.randn_like(x)
    calls = {
        "Device copy": x.clone,
        "Robustness": lambda: module({"x": x}),
        "stlkit.robustness": lambda: stlkit.robustness(text, {"x": x}),
        "Robustness, smooth": lambda: smooth_module({"x": x}),
        "Robustness, with the backward pass": lambda: torch.autograd.grad(module({"x": signal}), signal, gradient),
    }
    milliseconds = {name: measure_call(call)[0] for name, call in calls.items()}
    return [(name, value, value / milliseconds["Device copy"]) for name, value in milliseconds.items()]


if __name__ == "__main__":
    title = f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    print_table(f"eventually[0, 100] on 65536 x 1024: {title}", ["Call", "ms", "Copies"], compare_with_copy())
    columns = ["Workload", "ms", "In a graph", "stlcg++", "Ratio", "MB", "stlcg++ MB", "Variant"]
    for shape in ((256, 200), (8192, 1024)):
        print_table(f"Forward and backward: {title}", columns, compare_gradients(*shape))
