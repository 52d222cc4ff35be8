"""The scorer `conformal`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

import numpy as np
from annotated_types import Ge

from stlkit.plugin import (
    Context,
    DataError,
    Floats,
    Model,
    Note,
    Table,
    Traces,
    component,
    drop_short_traces,
    format_list,
    get_class_indices,
    label_as_normal,
)
from stlkit_plugins.conformal.sets import Alpha, ClassSets, Method, Score, get_score_function
lazy from stlkit.plugin import compute_min_score_count, describe_sample, format_groups, to_exact_fraction
lazy from stlkit_plugins.conformal.thresholds import CalibrationScores, compute_thresholds

_COUNT_SCOPES = {"classwise": "per class", "pooled": "in total", "clustered": "per cluster"}


@runtime_checkable
class _Envelope(Protocol):
    """See `Codewords`."""

    @property
    def is_envelope(self) -> bool: ...

    def compute_violations(self, traces: Traces) -> Floats: ...

    def widen(self, amount: float) -> Model: ...


@component
class Conformal:
    """Calibrate any model, so that its prediction sets contain the true class with probability 1 - alpha.

    The guarantee holds for new traces that are exchangeable with the calibration traces of their class, and
    only if the model was not trained or tightened on those. If the traces have groups, it holds for a new group.
    With a single class, it bounds the rate of false alarms.
    """

    model: Model
    """A learner's model. Any earlier calibration is discarded."""
    alpha: Alpha = 0.1
    """The maximum probability that a set misses the true class."""
    method: Method = "classwise"
    """One threshold per class; one for all; or one per cluster of classes with similar scores."""
    score: Score = "loss"
    """The model's own loss or, for codewords, a capped hinge loss."""
    clusters: Annotated[int, Ge(1)] | None = None
    """The number of clusters. By default, as many as leaves each enough traces."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed that selects the traces used for clustering or sampled from groups."""
    per_group: Literal["weighted", "sampled"] = "weighted"
    """Whether each group counts through all its traces, or through a random one: less conservative, but noisier."""

    def calibrate(self, traces: Traces, context: Context) -> ClassSets:
        """Return `model` with thresholds from the labelled `traces`, and report them to `context`.

        Raises:
            SpecError: `model` does not support `score`.
            DataError: A label is absent or not one of the model's classes, or a single class has too few traces.
        """
        model = self.model.model if isinstance(self.model, ClassSets) else self.model
        classes, coverage = list(model.classes), 1 - to_exact_fraction(self.alpha)
        traces, notes = drop_short_traces(model, traces if classes[1:] else label_as_normal(traces))
        envelope = model if isinstance(model, _Envelope) and model.is_envelope else None
        scores = self._compute_scores(envelope or model, traces, envelope is not None)
        used = scores.sample_groups(self.method != "pooled", self.seed) if self.per_group == "sampled" else scores
        values = compute_thresholds(used, len(classes), coverage, self.method, self.clusters, self.seed)
        if uncalibrated := [name for name, value in zip(classes, values, strict=True) if value == np.inf]:
            requirement = (
                f"alpha = {self.alpha:g} needs {format_groups(compute_min_score_count(coverage), traces.group_name)}"
            )
            if not classes[1:]:
                raise DataError(
                    f"Cannot bound false alarms from {describe_sample(traces)}: {requirement} for calibration."
                )
            reason = f"{requirement} {_COUNT_SCOPES[self.method]} for calibration"
            notes.append(Note(f"Every set holds {format_list(uncalibrated)}, because {reason}.", "warning"))
        if envelope:  # The threshold becomes part of the formulas, so that `check` raises the same alarms.
            model, values = envelope.widen(values[0]), [0.0]
        thresholds = dict(zip(classes, values, strict=True))
        calibrated = ClassSets(
            model, self.alpha, thresholds, "loss" if envelope else self.score, self.method, traces.group_name
        )
        context.show(Note(f"Calibrated on {describe_sample(traces)}: {calibrated.guarantee}."), *notes)
        context.show(
            Table("Formulas", ("name", "formula"), list(calibrated.rules().items()))
            if envelope
            else _make_table(thresholds, scores, traces)
        )
        return calibrated

    def _compute_scores(self, model: Any, traces: Traces, is_envelope: bool) -> CalibrationScores:
        labels = get_class_indices(traces, model.classes)
        if is_envelope:
            values = model.compute_violations(traces)
        else:
            values = np.asarray(get_score_function(model, self.score)(traces), float)[np.arange(len(traces)), labels]
        groups = np.unique(traces.groups, return_inverse=True)[1] if traces.groups else np.arange(len(traces))
        return CalibrationScores(values, labels, groups)


def _make_table(thresholds: Mapping[str, float], scores: CalibrationScores, traces: Traces) -> Table:
    rows: list[Sequence[Any]] = []
    for index, (name, threshold) in enumerate(thresholds.items()):
        mask = scores.labels == index
        rows.append((name, int(mask.sum()), *[scores.count_groups(mask)] * bool(traces.groups), threshold))
    return Table(
        "Thresholds", ("class", f"calibration {traces.noun}s", *["groups"] * bool(traces.groups), "threshold"), rows
    )
