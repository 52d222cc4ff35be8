"""Coverage and false alarms on unseen recordings: python -m benchmarks.recordings [SKAB_DIRECTORY [NORMAL_FILE]]

Each split learns a new model, as `stlkit learn --no-tighten` does. Without arguments, only simulated data is used.
"""

import sys
import warnings
from dataclasses import replace

import numpy as np

from benchmarks.timing import print_table
from stlkit import STLClassifier, read_windows
from stlkit.pipeline.splits import split_for_learning
from stlkit.signals import Traces

SPLIT_COUNT = 40
SKAB_OPTIONS = {"window": "30s", "stride": "10s"}


def simulate_subjects(seed, class_count=3, subject_count=24):
    """Return overlapping windows of activities, each an oscillation whose level and rate depend on the subject."""
    rng, recordings = np.random.default_rng(seed), []
    for _ in range(subject_count):
        activity = np.repeat(rng.permutation(class_count), 150)
        level, rate = (rng.normal(0, spread, class_count)[activity] for spread in (0.5, 0.04))
        phase = np.cumsum(0.4 + 0.1 * activity + rate)
        signal = 0.5 * activity + level + np.sin(phase) + rng.normal(0, 0.2, len(activity))
        recordings.append({"x": signal, "label": activity})
    return read_windows(recordings, "40 steps", "10 steps")


def format_mean(values):
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}"


def benchmark_coverage(title, load_windows):
    results = {"groups, weighted": [], "groups, sampled": [], "windows": []}
    for seed in range(SPLIT_COUNT):
        parts = split_for_learning(load_windows(seed), 0.1, True, seed)[0]
        classifier = STLClassifier(random_state=seed).fit(parts["train"])
        for name, evaluations in results.items():
            cal = parts["cal"]
            cal = replace(cal, groups=cal.provenance) if name == "windows" else cal
            classifier.calibrate(cal, per_group="sampled" if "sampled" in name else "weighted", seed=seed)
            evaluations.append(classifier.evaluate(parts["test"]))
    classes = classifier.classes_.tolist()
    rows = [
        [
            name,
            *(format_mean([item.by_class[label].coverage for item in evaluations]) for label in classes),
            np.mean([item.set_scores["set_size"] for item in evaluations]),
            np.mean([item.accuracy for item in evaluations]),
        ]
        for name, evaluations in results.items()
    ]
    columns = ["calibration over", *(f"coverage of {label}" for label in classes), "set size", "accuracy"]
    print_table(f"{title}, alpha 0.1, {SPLIT_COUNT} splits", columns, rows)


def format_alarms(name, evaluations):
    rates = ([item.alarm_scores[key] for item in evaluations] for key in ("false_alarm_rate", "detection_rate"))
    return [name, *(format_mean(values) if values[1:] else f"{values[0]:.3f}" for values in rates)]


def measure_independent_alarms(seed):
    train, cal, test = np.random.default_rng(seed).standard_t(5, (3, 199, 3, 50)).cumsum(axis=3)
    test[100:, 0, 25:] += 20
    classifier = STLClassifier().fit(train, ["normal"] * 199).calibrate(cal)
    return classifier.evaluate(Traces.from_arrays(test, ["normal"] * 100 + ["jump"] * 99))


def measure_skab_alarms(windows, seed):
    """Learn and calibrate on the normal windows of some recordings, and test on all windows of the others."""
    parts = split_for_learning(windows.take(np.array(windows.labels) == "0"), 0.1, True, seed)[0]
    classifier = STLClassifier().fit(parts["train"]).calibrate(parts["cal"])
    return classifier.evaluate(windows.take(np.isin(windows.groups, parts["test"].groups)))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Left out|The data has no labels")
    benchmark_coverage("Simulated subjects", simulate_subjects)
    alarms = [format_alarms("independent random walks", list(map(measure_independent_alarms, range(SPLIT_COUNT))))]
    if sys.argv[1:]:
        skab = read_windows(sys.argv[1], label="anomaly", ignore=["changepoint"], **SKAB_OPTIONS)
        benchmark_coverage("SKAB", lambda _: skab)
        alarms.append(format_alarms("SKAB", [measure_skab_alarms(skab, seed) for seed in range(SPLIT_COUNT)]))
    if sys.argv[2:]:
        evaluation = STLClassifier().fit(read_windows(sys.argv[2], **SKAB_OPTIONS)).evaluate(skab)
        alarms.append(format_alarms("SKAB, the one normal recording: no bound", [evaluation]))
    print_table("One class, alpha 0.1", ["learned from", "false alarms", "detection rate"], alarms)
