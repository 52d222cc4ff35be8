"""Learning beside MiniRocket: python -m benchmarks.learning DIRECTORY PART [NAME...]

DIRECTORY holds NAME_train.* and NAME_test.* for each data set, in any format that stlkit reads, and the NAMEs
select some. PART is accuracy, seeds, naval, coverage or scaling. MiniRocket needs aeon.
"""

import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from stlkit import STLClassifier, read_traces
from stlkit.plugin import PlainContext
from stlkit_plugins.codeword import Tighten
from stlkit_plugins.conformal import Conformal
from stlkit_plugins.simulators import Naval, Synthetic

SPLIT_COUNT = 1000
CALIBRATION_SETTINGS = {
    "one_vs_rest": [
        ("classwise", "loss"),
        ("classwise", "capped"),
        ("pooled", "loss"),
        ("clustered", "loss"),
    ],
    "long": [("classwise", "loss"), ("pooled", "loss")],
}


def iter_data_sets(directory, names):
    for train in sorted(Path(directory).iterdir()):
        name, found, _ = train.name.lower().partition("_train.")
        if found and (not names or name in map(str.lower, names)):
            (test,) = (
                path
                for path in train.parent.iterdir()
                if path.name.lower() == train.name.lower().replace("_train.", "_test.")
            )
            yield name, read_traces(train), read_traces(test)


def measure_cpu_time(function):
    start = time.process_time()
    return function(), time.process_time() - start


def warm_up():
    for code in ("one_vs_rest", "long"):
        STLClassifier(code=code).fit(traces := Naval(40).load()).predict(traces)


def pad_traces(traces, steps):
    """Return an array (traces, signals, steps), with zeros after each trace's end."""
    array = np.zeros((len(traces), steps, len(traces.signals)))
    array[np.arange(steps) < traces.lengths[:, None]] = np.column_stack(list(traces.signals.values()))
    return np.ascontiguousarray(array.swapaxes(1, 2))


def measure_classifier(classifier, train_X, train_y, test_X, test_y):
    """Return the accuracy, and the CPU seconds of `fit` and of the first `predict`."""
    fit_seconds = measure_cpu_time(partial(classifier.fit, train_X, train_y))[1]
    predicted, predict_seconds = measure_cpu_time(partial(classifier.predict, test_X))
    return [float(np.mean(predicted == np.array(test_y))), fit_seconds, predict_seconds]


def measure_minirocket(train, test):
    from aeon.classification.convolution_based import MiniRocketClassifier

    # The kernels are 9 long, and the ridge regression is cubic in the number of traces.
    steps, max_traces = max(9, train.lengths.max(), test.lengths.max()), 2000
    X, y = pad_traces(train, steps)[:max_traces], np.array(train.labels)[:max_traces]
    MiniRocketClassifier().fit(
        X[:4, :, :20].copy() + np.random.default_rng(0).random(X[:4, :, :20].shape), np.arange(4) % 2
    ).predict(X[:1, :, :20].copy())
    return measure_classifier(MiniRocketClassifier(random_state=0), X, y, pad_traces(test, steps), test.labels)


def benchmark_accuracy(directory, names, seed_count=1, with_peer=True):
    rows, columns = [], ["set"]
    learners = ["default", "long", *["MiniRocket"] * bool(with_peer and find_spec("aeon"))]
    for name, train, test in iter_data_sets(directory, names):
        rows.append([name])
        for code in ("one_vs_rest", "long"):
            classifiers = [STLClassifier(code=code, random_state=seed) for seed in range(seed_count)]
            scores = [
                [*measure_classifier(item, train, None, test, test.labels), item.n_predicates_ / len(item.classes_)]
                for item in classifiers
            ]
            rows[-1] += np.mean(scores, axis=0).tolist()
        rows[-1] += measure_minirocket(train, test) if learners[2:] else []
    for learner in learners:
        columns += [learner, "fit s", "predict s", *["per class"] * (learner != "MiniRocket")]
    means = np.mean([row[1:] for row in rows if row[0] != "naval"], axis=0).tolist()
    print_table(f"Test accuracy, CPU seconds and comparisons; seeds: {seed_count}", columns, [*rows, ["mean", *means]])


def benchmark_seeds(directory, names):
    benchmark_accuracy(directory, names, seed_count=5, with_peer=False)


def benchmark_naval(directory, _):
    ((_, train, test),), rows = iter_data_sets(directory, ["naval"]), []
    for seed in range(10):
        model, seconds = measure_cpu_time(partial(STLClassifier(random_state=seed).fit, train))
        before = model.evaluate(test)
        model.model_ = Tighten(model.model_, compare=()).learn(train, PlainContext())
        after = model.evaluate(test)
        changes = [f"{before.measures[key]:.3f} to {after.measures[key]:.3f}" for key in ("psr", "median_margin")]
        rows.append([seed, model.n_predicates_, seconds, f"{before.accuracy:.4f} to {after.accuracy:.4f}", *changes])
    columns = ["seed", "predicates", "CPU s", "accuracy", "PSR", "median margin"]
    print_table("Naval test set, before and after tightening", columns, rows)


class CachedModel:
    """Caches a model's losses on fixed traces, so that their splits need no further evaluation."""

    def __init__(self, model, traces):
        self.classes, self.rows = model.classes, {name: row for row, name in enumerate(traces.ids)}
        self.plain, self.capped = model.losses(traces), model.capped_losses(traces)

    def losses(self, traces):
        return self.plain[[self.rows[name] for name in traces.ids]]

    def capped_losses(self, traces):
        return self.capped[[self.rows[name] for name in traces.ids]]


def benchmark_coverage(directory, _, class_size=19):
    ((_, train, test),), rows = iter_data_sets(directory, ["characters"]), []
    labels, rng = np.array(test.labels), np.random.default_rng(0)
    members = [np.flatnonzero(labels == name) for name in np.unique(labels)]
    splits = [
        np.concatenate([rng.permutation(indices)[:class_size] for indices in members]) for _ in range(SPLIT_COUNT)
    ]
    for code, settings in CALIBRATION_SETTINGS.items():
        model = CachedModel(STLClassifier(code=code).fit(train).model_, test)
        truth, signalless = labels[:, None] == np.array(model.classes), test.select(())
        for method, score in settings:
            coverages, sizes = [], []
            for cal_indices in splits:
                is_test = ~np.isin(np.arange(len(test)), cal_indices)
                calibrated_model = Conformal(model, 0.1, method, score).calibrate(
                    signalless.take(cal_indices), PlainContext()
                )
                sets = calibrated_model.sets(signalless.take(is_test))
                coverages.append((sets & truth[is_test]).sum(axis=0) / truth[is_test].sum(axis=0))
                sizes.append(sets.sum(axis=1))
            means, errors = np.mean(coverages, axis=0), np.std(coverages, axis=0) / SPLIT_COUNT**0.5
            worst = f"{means.min():.3f} ± {errors[means.argmin()]:.3f}"
            rows.append([code, method, score, means.mean(), worst, np.mean(sizes), np.mean(np.equal(sizes, 0))])
    columns = ["code", "method", "score", "mean coverage", "worst class", "set size", "empty sets"]
    print_table(
        f"characters at alpha 0.1, {class_size} calibration traces per class, {SPLIT_COUNT} splits", columns, rows
    )


def measure_fit(count, signals):
    warm_up()
    traces = Synthetic(count).load()
    X = pad_traces(traces, traces.lengths[0])
    X = np.hstack([X, np.random.default_rng(0).normal(size=(count, signals - 2, X.shape[2]))])
    seconds = measure_cpu_time(partial(STLClassifier().fit, X, traces.labels))[1]
    # Not getrusage, whose peak starts from that of the parent process.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return [count, signals, seconds, int(peak[1]) // 1024]


def benchmark_scaling(*_):
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(measure_fit, (500, 5000, 50_000, 2000), (2, 2, 2, 100)))
    print_table(
        "synthetic(), 16 classes, with added noise signals",
        ["traces", "signals", "CPU s", "peak MB"],
        rows,
    )


BENCHMARKS = (benchmark_accuracy, benchmark_seeds, benchmark_naval, benchmark_coverage, benchmark_scaling)
PARTS = {benchmark.__name__.removeprefix("benchmark_"): benchmark for benchmark in BENCHMARKS}

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[2] not in PARTS:
        sys.exit(__doc__)
    warm_up()
    PARTS[sys.argv[2]](sys.argv[1], sys.argv[3:])
