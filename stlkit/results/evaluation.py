"""A model's accuracy and coverage on labelled traces."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.results.base import Result
from stlkit.results.blocks import Block, Cell, Figure, Line, Note, Plot, Table, Threshold
from stlkit.results.formatting import format_count, format_list
from stlkit.results.labels import get_labels, label_as_normal, list_classes, list_outcomes, relabel_anomalies
from stlkit.results.model_protocols import (
    CoverageModel,
    GuaranteeModel,
    MeasurableModel,
    Model,
    PlottableModel,
    SetModel,
    drop_short_traces,
)
from stlkit.signals import Traces

_Z_TWO_SIDED_95 = 1.959964
_MAX_CONFUSION_CLASSES = 10
_RATE_LEGEND = "PSR: share of required formulas that hold. CSR: share of traces with every formula as coded."


def compute_wilson_interval(successes: float, count: int, z: float = _Z_TWO_SIDED_95) -> tuple[float, float]:
    """Return the Wilson interval of `successes / count`. Unlike SciPy's, it accepts fractional `successes`."""
    center, radius = successes + z**2 / 2, z * math.sqrt(successes * (count - successes) / count + z**2 / 4)
    return max(0.0, (center - radius) / (count + z**2)), min(1.0, (center + radius) / (count + z**2))


@dataclass(frozen=True)
class ClassScores:
    """The metrics of one true class. The last three are None for a model without prediction sets."""

    traces: int
    accuracy: float
    coverage: float | None = None
    coverage_interval: tuple[float, float] | None = None
    set_size: float | None = None


@dataclass(frozen=True, eq=False)
class Evaluation(Result):
    """`measures` are model-specific metrics, such as `psr` and `csr`.

    With groups, coverage and false alarms weight each group equally, as the guarantee does, and all intervals count
    groups instead of traces.
    """

    model: Model = field(repr=False)
    traces: Traces = field(repr=False)
    predicted: NDArray[np.str_] = field(repr=False)
    sets: NDArray[np.bool_] | None = field(repr=False)
    measures: Mapping[str, float]
    seen_in_training: bool = False
    notes: Sequence[Note] = ()

    @cached_property
    def labels(self) -> NDArray[np.str_]:
        return get_labels(self.traces)

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predicted == self.labels))

    @cached_property
    def by_class(self) -> dict[str, ClassScores]:
        return {name: self._score_class(name) for name in list_classes(self.labels)}

    @cached_property
    def confusion(self) -> Counter[tuple[str, str]]:
        """The number of traces for each (true, predicted) pair of classes."""
        return Counter(zip(self.labels.tolist(), self.predicted.tolist(), strict=True))

    @cached_property
    def alarm_scores(self) -> dict[str, float]:
        """`false_alarm_rate` and `detection_rate`, where there are such traces; empty with several classes."""
        if len(self.model.classes) > 1:
            return {}
        is_normal, is_alarm = self.labels == self.model.classes[0], self.predicted != self.model.classes[0]
        masks = {"false_alarm_rate": is_normal, "detection_rate": ~is_normal}
        return {name: self._average_groups(is_alarm, mask)[0] for name, mask in masks.items() if mask.any()}

    def _average_groups(self, values: NDArray[np.bool_], mask: NDArray[np.bool_]) -> tuple[float, int]:
        """Return the mean over groups of the mean of their `values` in `mask`, and the number of those groups."""
        groups = np.array(self.traces.groups or range(len(mask)))[mask]
        _, indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        return float((np.bincount(indices, values[mask]) / sizes).mean()), len(sizes)

    @cached_property
    def set_scores(self) -> dict[str, Any]:
        """Coverage and set sizes; empty for a model without prediction sets."""
        if self.sets is None:
            return {}
        sizes = self.sets.sum(axis=1)
        coverage = {name: scores.coverage or 0.0 for name, scores in self.by_class.items()}
        return {
            "alpha": self.model.alpha if isinstance(self.model, CoverageModel) else None,
            "coverage": self._average_groups(self._is_covered, np.ones(len(sizes), bool))[0],
            "worst_class": min(coverage, key=coverage.__getitem__),
            "worst_coverage": min(coverage.values()),
            "set_size": float(sizes.mean()),
            "set_sizes": dict(sorted(Counter(sizes.tolist()).items())),
            "empty_sets": int((sizes == 0).sum()),
        }

    @cached_property
    def _is_covered(self) -> NDArray[np.bool_]:
        return np.asarray(((self.labels[:, None] == np.array(self.model.classes)) & self.sets).any(axis=1))

    @property
    def _target_coverage(self) -> float | None:
        return None if (alpha := self.set_scores.get("alpha")) is None else 1 - alpha

    def _score_class(self, name: str) -> ClassScores:
        mask = self.labels == name
        count, accuracy = int(mask.sum()), float(np.mean(self.predicted[mask] == name))
        if self.sets is None:
            return ClassScores(count, accuracy)
        coverage, group_count = self._average_groups(self._is_covered, mask)
        interval = compute_wilson_interval(coverage * group_count, group_count)
        return ClassScores(count, accuracy, coverage, interval, float(self.sets[mask].sum(axis=1).mean()))

    def get_blocks(self) -> Sequence[Block]:
        count, sample = len(set(self.traces.groups or ())) or len(self.labels), describe_sample(self.traces)
        lower, upper = compute_wilson_interval(self.accuracy * count, count)
        rates = "".join(f"; {key.upper()} {self.measures[key]:.1%}" for key in ("psr", "csr") if key in self.measures)
        interval = f"95% interval {lower:.1%} to {upper:.1%}"
        notes = [Note(f"Accuracy {self.accuracy:.1%} on {sample} ({interval}){rates}.")]
        if self.alarm_scores:
            parts = [f"{name.replace('_', ' ')} {rate:.1%}" for name, rate in self.alarm_scores.items()]
            notes, rates = [Note(f"On {sample}: {'; '.join(parts)}.")], ""
        if self.set_scores:
            notes.append(self._describe_sets())
        if isinstance(self.model, GuaranteeModel):
            notes.append(Note(f"The guarantee: {self.model.guarantee}.", "faint"))
        notes += self.notes
        if self.seen_in_training:
            notes.append(Note("The model was trained on these traces, so these scores are optimistic.", "warning"))
        if unknown := [name for name in self.by_class if name not in list_outcomes(self.model.classes)]:
            notes.append(Note(f"Not among the model's classes, so always wrong: {format_list(unknown)}.", "warning"))
        return [*notes, self.to_table(), *self._tabulate_errors(), *([Note(_RATE_LEGEND, "faint")] if rates else [])]

    def _describe_sets(self) -> Note:
        scores, count = self.set_scores, self.set_scores["empty_sets"]
        target = "" if self._target_coverage is None else f" (target {100 * self._target_coverage:.4g}%)"
        empty = (
            f"{format_count(count, self.traces.noun)} fit{'s' * (count == 1)} no class" if count else "none is empty"
        )
        return Note(
            f"Sets cover {scores['coverage']:.1%}{target}; the worst class is {scores['worst_class']}, at "
            f"{scores['worst_coverage']:.1%}. They hold {scores['set_size']:.2f} classes on average; {empty}."
        )

    def to_table(self) -> Table:
        rows: list[list[Cell]] = []
        for name, scores in self.by_class.items():
            rows.append([name, scores.traces, scores.accuracy])
            if scores.coverage_interval:
                lower, upper = scores.coverage_interval
                is_undercovered = upper < (self._target_coverage or 0)
                interval = Note(f"{lower:.3f} to {upper:.3f}", "warning" if is_undercovered else "plain")
                rows[-1] += [scores.coverage, interval, scores.set_size]
        set_columns = ("coverage", "its 95% interval", "set size") if self.set_scores else ()
        return Table("By class", ("class", f"{self.traces.noun}s", "accuracy", *set_columns), rows)

    def _tabulate_errors(self) -> Iterator[Table]:
        errors = [(*pair, count) for pair, count in self.confusion.most_common() if pair[0] != pair[1]]
        classes = list_outcomes(self.model.classes)
        rows: list[list[Cell]]
        if errors and len(classes) > _MAX_CONFUSION_CLASSES:
            yield Table("Most frequent errors", ("class", "predicted", "traces"), errors[:_MAX_CONFUSION_CLASSES])
        elif errors:
            rows = [[true, *(self.confusion[true, name] for name in classes)] for true in self.by_class]
            yield Table("Confusion", ("true \\ predicted", *classes), rows)

    def get_figures(self) -> Sequence[Figure]:
        model_figures = self.model.figures(self.traces) if isinstance(self.model, PlottableModel) else ()
        return [*([self._make_coverage_figure()] if self.set_scores else ()), *model_figures]

    def _make_coverage_figure(self) -> Figure:
        by_class, x = self.by_class.values(), np.arange(float(len(self.by_class)))
        lines = [
            Line("95% interval", np.full(2, float(index)), np.array(scores.coverage_interval), "faint")
            for index, scores in enumerate(by_class)
        ]
        lines.append(Line("coverage", x, np.array([scores.coverage for scores in by_class]), style="points"))
        thresholds = [] if self._target_coverage is None else [Threshold("target", self._target_coverage)]
        sizes = Line("set size", x, np.array([scores.set_size for scores in by_class]), style="points")
        plots = [Plot("coverage", lines, thresholds), Plot("set size", [sizes])]
        return Figure("Coverage by class", "class", plots, list(self.by_class))

    def to_json(self) -> dict[str, Any]:
        confusion: dict[str, dict[str, int]] = {name: {} for name in self.by_class}
        for (true, predicted), count in sorted(self.confusion.items()):
            confusion[true][predicted] = count
        by_class = {
            name: {key: value for key, value in vars(scores).items() if value is not None}
            for name, scores in self.by_class.items()
        }
        overall = {"traces": len(self.labels), "accuracy": self.accuracy, **self.measures, **self.set_scores}
        overall |= self.alarm_scores | ({"groups": len(set(self.traces.groups))} if self.traces.groups else {})
        overall |= {"guarantee": self.model.guarantee} if isinstance(self.model, GuaranteeModel) else {}
        return {**overall, "seen_in_training": self.seen_in_training, "classes": by_class, "confusion": confusion}


def describe_sample(traces: Traces) -> str:
    """Return a phrase such as "310 windows of 9 recordings"."""
    text = format_count(len(traces), traces.noun)
    return f"{text} of {format_groups(len(set(traces.groups)), traces.group_name)}" if traces.groups else text


def format_groups(count: int, group_name: str | None) -> str:
    """Count groups or, without a `group_name`, traces. The name of a column may have no plural."""
    if group_name in (None, "recording", "group"):
        return format_count(count, group_name or "trace")
    return f"{format_count(count, 'group')} by `{group_name}`"


def classify_traces(model: Model, traces: Traces) -> tuple[NDArray[np.str_], NDArray[np.bool_] | None]:
    """Return each trace's predicted class, and its prediction set if `model` has sets and several classes."""
    if len(model.classes) == 1:
        is_normal = model.sets(traces) if isinstance(model, SetModel) else model.losses(traces) <= 0
        return np.where(is_normal[:, 0], *list_outcomes(model.classes)), None
    predicted = np.array(model.classes)[model.losses(traces).argmin(axis=1)]
    return predicted, model.sets(traces) if isinstance(model, SetModel) else None


def evaluate_model(model: Model, traces: Traces, seen_in_training: bool = False) -> Evaluation:
    """Score `model` on `traces`. Raises `DataError` if they have no labels."""
    traces, notes = drop_short_traces(model, traces)
    traces = relabel_anomalies(label_as_normal(traces), model.classes) if len(model.classes) == 1 else traces
    get_labels(traces)
    predicted, sets = classify_traces(model, traces)
    measures = model.measures(traces) if isinstance(model, MeasurableModel) else {}
    return Evaluation(model, traces, predicted, sets, measures, seen_in_training, notes)
