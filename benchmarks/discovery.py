"""Compares causal discovery with PCMCI+, VARLiNGAM and Granger causality, with one set of defaults.

python -m benchmarks.discovery [--data DIRECTORY] [--seeds N] [PART ...] [--sets NAME ...] [--methods NAME ...]

The directory holds NAME.csv, and NAME.truth.csv with columns `cause` and `effect`. An undirected link counts as
both of its directions.
"""

import argparse
import csv
import signal
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

import stlkit
from benchmarks import systems
from benchmarks.discovery_peers import run_pcmci, run_varlingam
from benchmarks.timing import print_table
from stlkit.plugin import PlainContext, Registry, Traces

REGISTRY = Registry()

simulate_five_signals = partial(systems.simulate_random_graph, signal_count=5)
GRAPH_GENERATORS = {
    "rules, 5 signals": simulate_five_signals,
    "rules, 10 signals": partial(systems.simulate_random_graph, signal_count=10),
    "rules, 20 signals": partial(systems.simulate_random_graph, signal_count=20),
    "rules, heavy tails": partial(simulate_five_signals, noise="heavy-tailed"),
    "rules, heteroscedastic": partial(simulate_five_signals, noise="heteroscedastic"),
    "rules on onsets": partial(simulate_five_signals, response="onset"),
    "additive rules": partial(simulate_five_signals, response="additive"),
    "rules, 50 traces of 30": partial(simulate_five_signals, shape=(50, 30)),
    "feedback": systems.simulate_feedback,
    "smooth nonlinear": partial(simulate_five_signals, kinds=("saturating", "square")),
    "linear, 5 signals": partial(simulate_five_signals, kinds=("linear",)),
    "linear, 10 signals": partial(systems.simulate_random_graph, signal_count=10, kinds=("linear",)),
    "weak linear": partial(simulate_five_signals, kinds=("weak",)),
    "rules, some in one sample": partial(simulate_five_signals, lags=(0, 2)),
    "linear, half in one sample": partial(systems.simulate_linear_graph, lags=(0, 0, 1, 2)),
    "subsampled": systems.simulate_subsampled,
    "subsampled, noisy sensors": partial(systems.simulate_subsampled, sensor_noise=0.4),
    "tanks": systems.simulate_tanks,
    "queues": systems.simulate_queues,
}
CASE_GENERATORS = {
    "confounded sign": systems.simulate_confounded_sign,
    **{f"joint {name}": partial(systems.simulate_joint_cause, function=name) for name in systems.JOINT_FUNCTIONS},
    "copy of a rule": systems.simulate_rule_copy,
    "same-sample chain": systems.simulate_same_sample_chain,
}


def build_diagram(traces, builder="conditional", *arguments, **options):
    """Run in this process, so that `time.process_time` covers all of the work."""
    return REGISTRY.create_component(builder, *arguments, **options).build(traces, PlainContext())


def find_edges(traces, builder="conditional", *arguments, **options):
    return {(edge.cause, edge.effect): edge for edge in build_diagram(traces, builder, *arguments, **options).edges}


def run_paper_pipeline(traces, segment_range=(1, 20), **options):
    kong = REGISTRY.create_component("kong", REGISTRY.create_component("trends", *segment_range))
    return find_edges(traces, "stlcd", kong.learn(traces, PlainContext()), **options)


def find_links(traces, builder="conditional"):
    return systems.list_links(build_diagram(traces, builder))


METHODS = {
    "conditional": find_links,
    "PCMCI+": run_pcmci,
    "VARLiNGAM": run_varlingam,
    "Granger": partial(find_links, builder="granger"),
}


def _raise_timeout(*_):
    raise TimeoutError


def measure_method(method, traces, timeout):
    """Return the edges, or None after `timeout` CPU seconds, and the CPU seconds used."""
    signal.signal(signal.SIGPROF, _raise_timeout)
    start = time.process_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, timeout)
        edges = method(traces)
    except TimeoutError:
        edges = None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return edges, time.process_time() - start


def benchmark_drug(options):
    methods = {
        "conditional": find_edges,
        "stlcd": run_paper_pipeline,
        "stlcd(paper=true)": partial(run_paper_pipeline, paper=True),
    }
    rows, seeds, expected = [], range(5 * options.seeds), ("drug", "temperature")
    for patient_count in (18, 200):
        trials = [REGISTRY.create_component("drug_trial", n=patient_count, seed=seed).load() for seed in seeds]
        for name, method in methods.items():
            correct = [edges[expected] for edges in map(method, trials) if list(edges) == [expected]]
            rows.append((patient_count, name, len(correct), sum(edge.duration == 4 for edge in correct)))
    print_table(f"Drug case, {len(seeds)} seeds", ["patients", "method", "only the true edge", "with duration 4"], rows)


def benchmark_independent(options):
    rows, pair_count = [], 24 * options.seeds
    for kind in systems.INDEPENDENT_GENERATORS:
        false_edges = Counter()
        for seed in range(options.first_seed, options.first_seed + 2 * options.seeds):
            long = Traces.from_arrays(systems.simulate_independent(kind, seed).signals)
            signals = systems.simulate_independent(kind, seed, shape=(20, 50)).signals
            short = Traces.from_arrays(signals, signals["x0"].mean(axis=1).argsort().argsort() < 14)
            false_edges["conditional 1x1000"] += len(find_links(long))
            false_edges["conditional 20x50"] += len(find_links(short))
            false_edges["stlcd 1x1000"] += len(
                find_edges(long, "stlcd", systems.build_median_predicates(long), retime=True)
            )
            false_edges["kong, stlcd 20x50"] += len(run_paper_pipeline(short, (1, 5)))
            false_edges["Granger 1x1000"] += len(find_edges(long, "granger"))
        rows.append((kind, *(f"{count / pair_count:.1%}" for count in false_edges.values())))
    print_table(f"Independent signals: edges among {pair_count} ordered pairs", ["signals", *false_edges], rows)


def _is_exact(system):
    """Whether every link is found, and each edge has a true direction and sign."""
    diagram = build_diagram(Traces.from_arrays(system.signals))
    edges = {(edge.cause, edge.effect): edge.sign for edge in diagram.edges}
    are_edges_true = all(pair in system.edges and system.signs.get(pair, sign) == sign for pair, sign in edges.items())
    return are_edges_true and _drop_directions(systems.list_links(diagram)) == _drop_directions(system.edges)


def benchmark_cases(options):
    seeds = range(options.first_seed, options.first_seed + 2 * options.seeds)
    rows = [(title, sum(_is_exact(simulate(seed)) for seed in seeds)) for title, simulate in CASE_GENERATORS.items()]
    print_table(f"Small systems, {len(seeds)} seeds", ["system", "exact graph"], rows)
    matches = []
    for system in map(systems.simulate_linear_graph, seeds):
        edges = find_edges(Traces.from_arrays(system.signals))
        matches += [pair in edges and edges[pair].sign == sign for pair, sign in system.signs.items()]
    print_table("Confounded linear graphs", ["true edges", "found with the right sign"], [(len(matches), sum(matches))])


def _drop_directions(pairs):
    return {frozenset(pair) for pair in pairs}


def _format_scores(predicted, expected):
    """Format the directed and the adjacency F1 of sets of (cause, effect)."""
    adjacency = systems.compute_f1(_drop_directions(predicted), _drop_directions(expected))
    return f"{systems.compute_f1(predicted, expected):.3f}, {adjacency:.3f}"


def benchmark_graphs(options):
    rows, methods = [], {name: METHODS[name] for name in options.methods}
    for title in options.sets or GRAPH_GENERATORS:
        expected, predicted, mean_seconds = set(), defaultdict(set), Counter()
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            system = GRAPH_GENERATORS[title](seed)
            expected |= {((seed, cause), (seed, effect)) for cause, effect in system.edges}
            for name, method in methods.items():
                links, seconds = measure_method(method, Traces.from_arrays(system.signals), options.timeout)
                predicted[name] |= {((seed, cause), (seed, effect)) for cause, effect in links or ()}
                mean_seconds[name] += seconds / options.seeds
        rows.append((title, *(_format_scores(predicted[name], expected) for name in methods), *mean_seconds.values()))
    columns = ["system", *methods, *(f"CPU s {name}" for name in methods)]
    print_table(f"Random graphs, {options.seeds} seeds: directed and adjacency F1", columns, rows)


def _read_true_edges(path):
    with path.open(newline="") as file:
        return {(row["cause"], row["effect"]) for row in csv.DictReader(file)}


def benchmark_real(options):
    rows = []
    for data_name in options.sets or sorted(path.name.split(".")[0] for path in options.data.glob("*.truth.csv")):
        expected = _read_true_edges(options.data / f"{data_name}.truth.csv")
        traces = stlkit.read_traces(options.data / f"{data_name}.csv")
        for name in options.methods:
            links, seconds = measure_method(METHODS[name], traces, options.timeout)
            if seconds < 6:  # Short timings are noisy.
                seconds = min(measure_method(METHODS[name], traces, options.timeout)[1] for _ in range(3))
            score = ["timeout", ""] if links is None else [_format_scores(links, expected), len(links)]
            rows.append((data_name, name, *score, seconds))
    print_table("Real data", ["set", "method", "directed and adjacency F1", "edges", "CPU s"], rows)


def benchmark_vehicle(options):
    moving, idle = (stlkit.read_traces(options.data / f"car_toyota{suffix}.csv") for suffix in ("", "_idle"))
    traces = REGISTRY.create_component("labelled", moving, idle).load()
    rows, expected = [], _read_true_edges(options.data / "car_toyota.truth.csv")
    for name, paper in (("stlcd", False), ("stlcd(paper=true)", True)):
        method = partial(run_paper_pipeline, segment_range=(90, 100), paper=paper)
        edges, seconds = measure_method(method, traces, options.timeout)
        rows.append((name, len(edges), len(expected & edges.keys()), seconds))
    print_table("trends, kong and stlcd on car_toyota", ["method", "edges", "true, of 6", "CPU s"], rows)


def main():
    simulated = {
        "drug": benchmark_drug,
        "independent": benchmark_independent,
        "cases": benchmark_cases,
        "graphs": benchmark_graphs,
    }
    parts = simulated | {"real": benchmark_real, "vehicle": benchmark_vehicle}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", choices=parts, help=f"Any of {', '.join(parts)}.")
    parser.add_argument("--data", type=Path, help="The data directory, for the parts `real` and `vehicle`.")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000, help="Lower seeds were used in development.")
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="The sets of `real` or systems of `graphs` to run.")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="For `graphs` and `real`.")
    parser.add_argument("--timeout", type=float, default=120, help="CPU seconds after which a method is stopped.")
    options = parser.parse_args()
    available = parts if options.data else simulated
    if set(options.parts) - available.keys():
        parser.error("the parts `real` and `vehicle` require --data")
    run_paper_pipeline(REGISTRY.create_component("drug_trial").load())
    for name in options.methods:  # Exclude imports and kernel loading from the timings.
        METHODS[name](Traces.from_arrays(systems.simulate_linear_graph(0, 3, (0, 1)).signals))
    with threadpool_limits(1):
        for name in options.parts or available:
            parts[name](options)


if __name__ == "__main__":
    main()
