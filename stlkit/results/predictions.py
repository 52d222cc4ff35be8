"""The result of `predict`: a model's classes and prediction sets for new traces, or for the windows of recordings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stlkit.language.ast import Formula
from stlkit.results.base import Result, Status
from stlkit.results.blocks import Block, Cell, Figure, Line, Note, Plot, Table, Timeline, Tone
from stlkit.results.formatting import format_count, format_list
from stlkit.results.labels import list_outcomes
from stlkit.signals import Clock, Floats

_MAX_BARS, _MAX_FIGURES, _MAX_NAMES = 12, 12, 3


@dataclass(frozen=True, eq=False)
class PredictionBatch:
    """The traces of one file, one per row. `sets` has a column per class; `held` and `margins` one per formula.

    `reasons` says why a trace has no class, or is "". For windows, `spans` has their start and end on `clock`.
    """

    file: str
    ids: Sequence[str]
    labels: Sequence[str] | None
    predicted: NDArray[Any]
    sets: NDArray[np.bool_] | None
    held: NDArray[np.bool_]
    margins: Floats
    reasons: NDArray[np.str_]
    notes: Sequence[Note] = ()
    spans: Floats | None = None
    clock: Clock = field(default_factory=Clock)


class Prediction(NamedTuple):
    """`set` is None if the model gives no sets, and `label` if the data has none.

    If `predicted` is None, `undecided` says why, and `set` has every class. `start` and `end` are a window's times
    from the start of its recording.
    """

    file: str
    trace: str
    predicted: str | None
    set: list[str] | None
    label: str | None
    held: list[str]
    failed: list[str]
    robustness: dict[str, float]
    undecided: str | None
    start: float | None
    end: float | None


@dataclass(frozen=True, eq=False)
class Predictions(Result):
    """`errors` maps each file that could not be classified to its error message."""

    classes: Sequence[str]
    formulas: Mapping[str, Formula]
    batches: Sequence[PredictionBatch]
    errors: Mapping[str, str]
    guarantee: str | None = None

    def __iter__(self) -> Iterator[Prediction]:
        classes, names = np.array(self.classes, object), np.array(list(self.formulas), object)
        for batch in self.batches:
            for row, (trace, held, reason) in enumerate(
                zip(batch.ids, batch.held, batch.reasons.tolist(), strict=True)
            ):
                yield Prediction(
                    batch.file,
                    trace,
                    None if reason else str(batch.predicted[row]),
                    None if batch.sets is None else classes[batch.sets[row]].tolist(),
                    None if batch.labels is None else batch.labels[row] or None,
                    names[held].tolist(),
                    [] if reason else names[~held].tolist(),
                    {} if reason else dict(zip(self.formulas, batch.margins[row].tolist(), strict=True)),
                    reason or None,
                    *((None, None) if batch.spans is None else batch.spans[row].tolist()),
                )

    @property
    def status(self) -> Status:
        return "error" if self.errors else "pass"

    @property
    def has_windows(self) -> bool:
        return any(batch.spans is not None for batch in self.batches)

    def _count_outcomes(self) -> Counter[tuple[str, str]]:
        """Count the pairs (label, predicted class) of the traces that have both."""
        pairs = (
            pair for batch in self.batches for pair in zip(batch.labels or (), batch.predicted.tolist(), strict=False)
        )
        return Counter(filter(all, pairs))

    @property
    def accuracy(self) -> float | None:
        """The accuracy on the traces that have a label and a class, or None if there are none."""
        counts = self._count_outcomes()
        return sum(count for pair, count in counts.items() if pair[0] == pair[1]) / counts.total() if counts else None

    def get_blocks(self) -> Sequence[Block]:
        tables = (
            [*self._make_bars(), self._make_timeline_table()] if self.has_windows else [self._make_table(_MAX_NAMES)]
        )
        formulas = [Table("Formulas", ("name", "formula"), list(self.formulas.items()))] * bool(self.formulas)
        return [*self._make_notes(), *tables, *formulas]

    def _make_notes(self) -> Iterator[Note]:
        noun, outcomes = "window" if self.has_windows else "trace", self._count_outcomes()
        counts = Counter(name for batch in self.batches for name in batch.predicted.tolist() if name)
        distribution = format_list([f"{name} ({count:,})" for name, count in counts.most_common()])
        yield Note(f"Classified {format_count(counts.total(), noun)}: {distribution or 'none'}.")
        for reason, count in Counter(
            reason for batch in self.batches for reason in batch.reasons.tolist() if reason
        ).items():
            yield Note(f"No class for {format_count(count, noun)}: {reason}.", "warning")
        if self.accuracy is not None:
            yield Note(f"{self.accuracy:.1%} agree with the labels in the data.")
        if len(self.classes) == 1:
            normal, anomalous = list_outcomes(self.classes)
            for label, title in ((normal, "False alarms"), (anomalous, "Detected")):
                if total := outcomes[label, normal] + outcomes[label, anomalous]:
                    rate = outcomes[label, anomalous] / total
                    yield Note(f"{title}: {rate:.1%} of {format_count(total, f'{label} {noun}')}.")
        if unknown := sorted({label for label, _ in outcomes} - set(list_outcomes(self.classes))):
            yield Note(f"The model has no class for the labels {format_list(unknown)}.", "warning")
        if sizes := [batch.sets.sum(axis=1) for batch in self.batches if batch.sets is not None]:
            empty, single, multiple = np.bincount(np.minimum(np.concatenate(sizes), 2), minlength=3)
            yield Note(f"Sets with one class: {single:,}; with several: {multiple:,}; with none: {empty:,}.")
        if self.guarantee:
            yield Note(f"The guarantee: {self.guarantee}.", "faint")
        elif self.batches and not sizes:
            missing = "sets" if self.classes[1:] else "bound on false alarms"
            yield Note(f"The model is not calibrated, so it gives no {missing}.", "faint")
        yield from dict.fromkeys(note for batch in self.batches for note in batch.notes)
        yield from (Note(f"Not classified: {file}: {error}", "bad") for file, error in self.errors.items())

    def to_table(self) -> Table:
        return self._make_table(max_names=len(self.formulas))

    def _select_columns(self, title: str, rows: Sequence[Mapping[str, Cell]], names: Sequence[str]) -> Table:
        """Tabulate those of the columns `names` that say something."""
        is_visible = {
            "file": len(self.batches) + len(self.errors) > 1,
            "trace": (len(self.batches) < 2 and not self.has_windows)
            or any(len(set(batch.ids)) > 1 for batch in self.batches),
            "set": any(batch.sets is not None for batch in self.batches),
            "label": any(batch.labels for batch in self.batches),
            "held": bool(self.formulas) and len(self.classes) > 1,
            "failed": bool(self.formulas),
            **dict.fromkeys(["start", "end"], self.has_windows),
        }
        columns = list(compress(names, (is_visible.get(name, True) for name in names)))
        return Table(title, columns, [[row[name] for name in columns] for row in rows])

    def _make_table(self, max_names: int) -> Table:
        names = "file", "trace", "start", "end", "class", "set", "label", "held", "failed"
        return self._select_columns("Traces", [_make_cells(prediction, max_names) for prediction in self], names)

    def _make_timeline_table(self) -> Table:
        """Merge consecutive windows with the same result."""
        clocks, rows = {batch.file: batch.clock for batch in self.batches}, []
        for _, run in groupby(
            self, lambda item: (item.file, item.trace, item.predicted, item.set, item.label, item.undecided)
        ):
            first, *others = windows = list(run)
            failed = Counter(name for window in windows for name in window.failed)
            cells = _make_cells(first._replace(failed=[name for name, _ in failed.most_common()]), _MAX_NAMES)
            times = {"start": first.start, "end": (others or [first])[-1].end}
            cells |= {
                key: None if time is None else clocks[first.file].format_time(time) for key, time in times.items()
            }
            rows.append(cells | {"windows": len(windows)})
        names = [
            "file",
            "trace",
            "start",
            "end",
            "windows",
            "class",
            "set",
            "label",
            *["failed"] * (len(self.classes) == 1),
        ]
        return self._select_columns("Timeline", rows, names)

    def _iter_recordings(self) -> Iterator[tuple[str, PredictionBatch, Floats, slice]]:
        """Yield each cut recording's name, batch, window spans and rows."""
        for batch in self.batches:
            start, has_several = 0, len(set(batch.ids)) > 1
            for trace, members in groupby(batch.ids if batch.spans is not None else ()):
                assert batch.spans is not None
                rows = slice(start, start := start + len(list(members)))
                yield f"{batch.file}#{trace}" if has_several else batch.file, batch, batch.spans[rows], rows

    def _make_bars(self) -> list[Timeline]:
        """Draw where each class but the most frequent is predicted, unless that takes too many bars."""
        counts = Counter(name for batch in self.batches for name in batch.predicted.tolist() if name)
        marked = (
            list_outcomes(self.classes)[1:] if len(self.classes) < 3 else [name for name, _ in counts.most_common()[1:]]
        )
        bars = []
        for name, batch, spans, rows in self._iter_recordings():
            end = float(spans[-1, 1])
            for class_name in marked:
                tones: dict[str, Tone] = {class_name: "bad", "": "warning"}
                stretches = [
                    (start, stop, tones.get(item, "plain"))
                    for (start, stop), item in zip(spans.tolist(), batch.predicted[rows], strict=True)
                ]
                labels = batch.clock.format_time(0), batch.clock.format_time(end)
                bars.append(Timeline(name, end, stretches, labels, {"bad": class_name, "warning": "no class"}))
            if len(bars) > _MAX_BARS:
                return []
        return bars

    def get_figures(self) -> Sequence[Figure]:
        indices, figures = {name: index for index, name in enumerate(list_outcomes(self.classes))}, []
        y_label = format_list([f"{index}: {name}" for name, index in indices.items()], 4)
        for name, batch, spans, rows in list(self._iter_recordings())[:_MAX_FIGURES]:
            make_line = partial(_make_line, spans.mean(axis=1), indices)
            lines = [make_line("label", batch.labels[rows], "faint", "held")] if batch.labels else []
            lines.append(make_line("class", batch.predicted[rows], "plain", "points"))
            figures.append(Figure(name, f"middle of the window [{batch.clock.unit}]", [Plot(y_label, lines)]))
        return figures

    def to_json(self) -> dict[str, Any]:
        keys = ["class" if name == "predicted" else name for name in Prediction._fields]
        return {
            "classes": list(self.classes),
            "formulas": dict(self.formulas),
            "accuracy": self.accuracy,
            "guarantee": self.guarantee,
            "predictions": [dict(zip(keys, prediction, strict=True)) for prediction in self],
            "errors": [{"file": file, "error": error} for file, error in self.errors.items()],
        }


def _make_line(
    x: Floats, indices: Mapping[str, int], title: str, classes: Iterable[str], tone: Tone, style: Any
) -> Line:
    return Line(title, x, np.array([indices.get(name, np.nan) for name in classes], float), tone, style)


def _make_cells(prediction: Prediction, max_names: int) -> dict[str, Cell]:
    predicted, label = prediction.predicted, prediction.label
    return {
        "file": prediction.file,
        "trace": prediction.trace,
        "start": prediction.start,
        "end": prediction.end,
        "class": Note(f"none: {prediction.undecided}", "warning") if predicted is None else predicted,
        "set": ", ".join(prediction.set) if prediction.set else Note("fits no class", "warning"),
        "label": label if label in (None, predicted) or predicted is None else Note(str(label), "bad"),
        "held": format_list(prediction.held, max_names),
        "failed": format_list(prediction.failed, max_names),
    }
