"""Counts the simulations that each search needs to falsify a requirement, and times the search itself."""

import argparse
import time
from contextlib import suppress

import numpy as np
from scipy.optimize import dual_annealing

import stlkit
from benchmarks import falsification_models as models
from benchmarks.falsification_plants import CRANE, GLUCOSE, REACTOR, TURBINE
from benchmarks.timing import print_table
from stlkit.engine import compute_bound
from stlkit.pipeline.falsification import build_input_space
from stlkit.pipeline.input_search import InputSearch
from stlkit.signals import Clock, Frame

BUDGET = 1500
SEARCHES = ("guided", "uniform", "annealing", "cmaes")


def run_strategy(problem, formula, strategy, seed):
    """Return the number of simulations until the first counterexample, or None."""
    options = {"strategy": strategy, "seed": seed, "budget": BUDGET, "batch_size": 1, "simplification_budget": 0}
    result = stlkit.falsify(formula, problem.simulate, **problem.options, **options)
    return result.simulation_count if result.falsified else None


def run_annealing(problem, formula, seed):
    """Minimize the robustness with SciPy's `dual_annealing` and no local search, as psy-taliro does."""
    space, formula = build_input_space(InputSearch(problem, **problem.options)), stlkit.parse(formula)
    values = []

    def compute_cost(point):
        inputs = space.decode_point(point, space.time)
        signals = {name: np.full(space.time.shape, value) for name, value in inputs.items()}
        frame = Frame(space.time, signals | problem.simulate(space.time, inputs), space.duration, Clock("s"))
        values.append(compute_bound(formula, frame, "upper", instants=range(1)).item())
        if values[-1] < 0 or len(values) == BUDGET:
            raise StopIteration
        return min(values[-1], 1e9)

    with suppress(StopIteration):
        dual_annealing(compute_cost, [(0, 1)] * len(space.channel_indices), no_local_search=True, rng=seed)
    return len(values) if values[-1] < 0 else None


def summarize_counts(counts):
    """Return the geometric mean, with a run that failed counted as `BUDGET`, and the runs that succeeded."""
    mean = np.exp(np.mean(np.log([count or BUDGET for count in counts])))
    return f"{mean:.1f} ({sum(map(bool, counts))}/{len(counts)})"


def compare_searches(title, problems, searches, seeds):
    rows, totals = [], {search: [] for search in searches}
    for problem in problems:
        for name, formula in problem.requirements.items():
            rows.append([name])
            for search in searches:
                counts = [
                    run_annealing(problem, formula, seed)
                    if search == "annealing"
                    else run_strategy(problem, formula, search, seed)
                    for seed in seeds
                ]
                totals[search] += counts
                rows[-1].append(summarize_counts(counts))
            print(*rows[-1], sep="  ", flush=True)
    print_table(title, ["requirement", *searches], [*rows, ["all", *map(summarize_counts, totals.values())]])


def measure_overhead():
    """Time everything but the simulations, on requirements that are never violated."""
    problem, rows = models.make_chasing_cars(), []
    formulas = "G[0,100](y5 - y4 < 1e9)", "G[0,72] F[0,8](G[0,5](y2 - y1 >= 9) -> G[5,20](y5 - y4 >= -1e9))"
    system, simulation_seconds = models.ChasingCars(max_step=0.05), []

    def simulate(times, inputs):
        start = time.perf_counter()
        outputs = system.simulate(times, inputs)
        simulation_seconds.append(time.perf_counter() - start)
        return outputs

    for formula in formulas:
        rows.append([formula])
        for budget in 20, 100, 1000, 3000:
            simulation_seconds.clear()
            start = time.perf_counter()
            result = stlkit.falsify(formula, simulate, **problem.options, budget=budget, batch_size=1)
            rows[-1].append((time.perf_counter() - start - sum(simulation_seconds)) / result.simulation_count * 1e3)
        del rows[-1][1]  # The warm-up.
    print_table("Milliseconds added per simulation, by budget", ["requirement", "100", "1,000", "3,000"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["competition", "plants", "held-out", "overhead"])
    parser.add_argument("--transmission", help="The JSON file with the tables of the automatic transmission.")
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=SEARCHES)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 10), metavar=("START", "STOP"))
    arguments = parser.parse_args()
    if arguments.part == "overhead":
        return measure_overhead()
    competition = [models.make_chasing_cars(), *map(models.make_transmission, filter(None, [arguments.transmission]))]
    problems = {"competition": competition, "plants": [CRANE, REACTOR], "held-out": [GLUCOSE, TURBINE]}[arguments.part]
    title = "Simulations: geometric mean (runs falsified)"
    return compare_searches(title, problems, arguments.searches, range(*arguments.seeds))


if __name__ == "__main__":
    main()
