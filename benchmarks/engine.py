"""The engine against sentil and stlcg++, through public APIs: `python -m benchmarks.engine [PART...]`.

Install the peers with `pip install sentil` and `pip install --no-deps stlcgpp`. Each row first checks that
the exact values agree. Every part except `threads` is single-threaded.
"""

import sys
from functools import partial

import numba
import numpy as np
import sentil

import stlkit
from benchmarks.timing import measure_min_seconds, print_table

CORE_COUNT = numba.config.NUMBA_NUM_THREADS
RNG = np.random.default_rng(0)
COLUMNS = ["Workload", "stlkit", "Peer", "Ratio", "Target"]


def make_formulas(width=100):
    """Return formulas that mean the same in both tools, with windows proportional to `width`."""
    return {
        "G": f"always[0,{width}](x > 0)",
        "nested": f"always[0,{10 * width}]((x > 0) implies (eventually[0,{width}](y < 0)))",
        "until": f"(x > 0) until[{width // 10},{2 * width}] (y > 0)",
        "since": f"(x > 0) since[{width // 10},{2 * width}] (y > 0)",
    }


def make_signals(text, shape, kind="noise"):
    steps = np.broadcast_to(np.arange(float(shape[-1])), shape)
    generators = {
        "noise": lambda: RNG.normal(size=shape),
        "smooth": lambda: np.sin(steps / RNG.uniform(200, 400)),
        "monotone": lambda: steps * RNG.choice([-1, 1]),
        "constant": lambda: np.ones(shape),
    }
    return {name: generators[kind]() for name in sentil.Formula.parse(text).variables}


def make_sentil_trace(data, time=None):
    trace = sentil.Trace.indexed(len(data["x"])) if time is None else sentil.Trace(memoryview(time))
    trace.add_signals({name: memoryview(values) for name, values in data.items()})
    return trace


def measure_row(name, run_stlkit, run_peer, target, count, budget=0.4):
    stlkit_ns, peer_ns = (seconds / count * 1e9 for seconds in measure_min_seconds(run_stlkit, run_peer, budget=budget))
    ratio = peer_ns / stlkit_ns
    return name, stlkit_ns, peer_ns, ratio, f"{target or ''}{'' if ratio >= target else ' MISSED'}"


def measure_trace(label, text, size, target, kind="noise", time=None):
    """sentil's trace is built beforehand, so only its evaluation is timed."""
    data, formula = make_signals(text, (size,), kind), stlkit.parse(text)
    run_peer = partial(sentil.Formula.parse(text).robustness_signal, make_sentil_trace(data, time))
    run_stlkit = partial(stlkit.robustness, formula, data, time)
    if time is None:  # sentil ignores what lies between irregular samples. `benchmarks.continuous` checks those values.
        np.testing.assert_array_equal(run_stlkit(), run_peer())
    return measure_row(label, run_stlkit, run_peer, target, size)


def list_targets(width=100):
    return [(name, text, 10 if name in ("G", "nested") else 50) for name, text in make_formulas(width).items()]


def benchmark_traces():
    rows = [measure_trace(name, text, 10**6, target) for name, text, target in list_targets()]
    time = RNG.uniform(0.5, 1.5, 10**6).cumsum()
    rows += [measure_trace(f"{name}, irregular", text, 10**6, 3, time=time) for name, text, _ in list_targets()[:3]]
    print_table("One trace of a million samples, ns per sample", COLUMNS, rows)


def benchmark_varied_inputs():
    rows = []
    for width, size, kind in [
        (10, 10**6, "noise"),
        (1000, 10**5, "noise"),
        (100, 10**4, "noise"),
        *((100, 10**6, kind) for kind in ("smooth", "monotone", "constant")),
    ]:
        label = f"window {width}, {size:.0e} samples, {kind}"
        rows += [
            measure_trace(f"{name}, {label}", text, size, target, kind)
            for name, text, target in list_targets(width)[:3]
        ]
    print_table("Other windows, sizes and data, ns per sample", COLUMNS, rows)


def measure_batch(name, text, shape):
    data, formula, sentil_formula = make_signals(text, shape), stlkit.parse(text), sentil.Formula.parse(text)
    rows = [{key: values[index] for key, values in data.items()} for index in range(shape[0])]

    def run_peer():
        return [sentil_formula.robustness(make_sentil_trace(trace)) for trace in rows]

    run_stlkit = partial(stlkit.robustness, formula, data, at=0)
    np.testing.assert_array_equal(run_stlkit(), run_peer())
    return measure_row(f"{name}, {shape[0]} x {shape[1]} at time 0", run_stlkit, run_peer, 10, shape[0] * shape[1])


def measure_small_call(name, text):
    data, formula, sentil_formula = make_signals(text, (100,)), stlkit.parse(text), sentil.Formula.parse(text)
    views = {key: memoryview(values) for key, values in data.items()}

    def run_peer():
        trace = sentil.Trace.indexed(100)
        trace.add_signals(views)
        return sentil_formula.robustness_signal(trace)

    np.testing.assert_array_equal(stlkit.robustness(formula, data), run_peer())
    return measure_row(f"{name}, one call on 100 samples", lambda: stlkit.robustness(formula, data), run_peer, 1, 100)


def benchmark_batches():
    rows = [
        measure_batch(name, text, shape) for shape in [(2000, 61), (1000, 500)] for name, text, _ in list_targets()[:3]
    ]
    rows += [measure_small_call(name, text) for name, text, _ in list_targets()[:3]]
    print_table("Short traces, ns per sample", COLUMNS, rows)


def benchmark_scaling():
    rows = []
    for size, width in [
        (10**5, 100),
        (10**6, 100),
        (10**7, 100),
        (10**8, 100),
        (10**7, 10),
        (10**7, 10**4),
        (10**7, 10**6),
    ]:
        data = {name: np.resize(RNG.normal(size=10**6 + 1), size) for name in "xy"}
        functions = [partial(stlkit.robustness, text, data) for _, text, _ in list_targets(width)[:3]]
        times = measure_min_seconds(*functions, partial(np.subtract, data["x"], 1.0), budget=0.3)
        rows.append((f"{size:.0e}", f"{width:.0e}", *(seconds / size * 1e9 for seconds in times)))
    print_table("ns per sample", ["Samples", "Window", "G", "nested", "until", "One numpy pass"], rows)


def benchmark_threads():
    def run_on_threads(count, *arguments, **options):
        numba.config.NUMBA_NUM_THREADS = count
        stlkit.robustness(*arguments, **options)

    rows = []
    for shape, at in [((10**7,), None), ((20_000, 500), 0)]:
        for name, text, _ in list_targets()[:3]:
            data = make_signals(text, shape)
            functions = [partial(run_on_threads, count, text, data, at=at) for count in (CORE_COUNT, 1)]
            rows.append(measure_row(f"{name}, {shape}", *functions, 1.6, 10**7, budget=0.6))
    print_table("All cores against one, ns per sample", ["Workload", "All", "One", "Ratio", "Target"], rows)


def benchmark_gradients():
    from benchmarks.engine_gradients import measure_gradients

    print_table("Forward and backward, 256 x 200 unless stated, float32, ms", COLUMNS, measure_gradients())


def measure_stream(name, text, size=500_000):
    data, formula = make_signals(text, (size,)), stlkit.parse(text)
    time = np.arange(float(size))
    samples = [(float(t), {key: float(values[t]) for key, values in data.items()}) for t in range(size)]
    chunks = [
        (time[t : t + 1000], {key: values[t : t + 1000] for key, values in data.items()}) for t in range(0, size, 1000)
    ]

    def feed_samples(monitor):
        for timestamp, values in samples:
            monitor.update(timestamp, values)
        return monitor

    def feed_chunks(monitor):
        for timestamp, values in chunks:
            monitor.extend(timestamp, values)
        return monitor

    def run_peer():
        feed_samples(sentil.OnlineMonitor(body))

    def run_stlkit(feed):
        return feed(stlkit.Monitor(formula)).close()

    monitor = stlkit.Monitor(formula)
    final = [value for sample in samples if (value := monitor.update(*sample)) is not None]
    body = text.removeprefix("always") if text.startswith("always(") else text
    expected = sentil.Formula.parse(body).robustness_signal(make_sentil_trace(data))
    np.testing.assert_array_equal([*final, *monitor.close()], expected)
    return [
        measure_row(f"{name}, update", partial(run_stlkit, feed_samples), run_peer, 1 if name == "H" else 0, size),
        measure_row(f"{name}, extend by 1000", partial(run_stlkit, feed_chunks), run_peer, 10, size),
    ]


def benchmark_streams():
    formulas = {
        "H": "historically[0,100](x > 0)",
        "nested": make_formulas()["nested"],
        "until": make_formulas()["until"],
    }
    formulas["always H, never failing"] = "always(historically[0,100](x > -9))"
    print_table("Streams, ns per sample", COLUMNS, [row for pair in formulas.items() for row in measure_stream(*pair)])


PARTS = {
    "traces": benchmark_traces,
    "varied": benchmark_varied_inputs,
    "batches": benchmark_batches,
    "scaling": benchmark_scaling,
    "threads": benchmark_threads,
    "gradients": benchmark_gradients,
    "streams": benchmark_streams,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        numba.config.NUMBA_NUM_THREADS = 1
        PARTS[part]()
