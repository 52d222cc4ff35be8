"""The calibrated model `class_sets`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, Protocol, runtime_checkable

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from stlkit.plugin import (
    Figure,
    Floats,
    Formula,
    MeasurableModel,
    Model,
    PlottableModel,
    Rules,
    SpecError,
    Traces,
    component,
    get_windowing,
)

Alpha = Annotated[float, Interval(gt=0, lt=1)]
Score = Literal["loss", "capped"]
Method = Literal["classwise", "pooled", "clustered"]

_GUARANTEE_SCOPES = {
    "classwise": "for each class",
    "pooled": "over all classes together, though not for each",
    "clustered": "for each cluster of classes, though not for each class",
}


@runtime_checkable
class _CappedLossModel(Protocol):
    def capped_losses(self, traces: Traces) -> Floats: ...


@component
class ClassSets:
    """A model whose prediction set contains each class with a score at or below that class's threshold."""

    model: Model
    """The model that was calibrated."""
    alpha: Alpha
    """The maximum probability that a set misses the true class."""
    thresholds: Mapping[str, float]
    """The highest score with which each class is in a set."""
    score: Score = "loss"
    """The score that the thresholds apply to, as in `conformal`."""
    method: Method = "classwise"
    """How the thresholds were computed, as in `conformal`."""
    group: str | None = None
    """What the calibration traces were grouped by. The guarantee is then over new groups."""

    def __post_init__(self) -> None:
        get_score_function(self.model, self.score)
        if mismatched := sorted(set(self.thresholds) ^ set(self.classes)):
            raise SpecError(f"The keys of `thresholds` must be the model's classes, but differ in `{mismatched[0]}`.")
        if any(map(math.isnan, self.thresholds.values())):
            raise SpecError("`thresholds` contains NaN.")

    @property
    def classes(self) -> Sequence[str]:
        return self.model.classes

    @property
    def guarantee(self) -> str:
        windowing = get_windowing(self.model)
        noun = "window" if windowing and not windowing.max_ratio else "trace"
        group = self.group if self.group in ("recording", "group") else f"`{self.group}`"
        population = f"a {noun} of a new {group}" if self.group else f"a new, independent {noun}"
        if len(self.classes) == 1:
            return f"{population} that is normal raises a false alarm at most {100 * self.alpha:.6g}% of the time"
        frequency = f"at least {100 * (1 - self.alpha):.6g}% of the time"
        return f"the set of {population} holds its class {frequency}, {_GUARANTEE_SCOPES[self.method]}"

    def losses(self, traces: Traces) -> Floats:
        return self.model.losses(traces)

    def sets(self, traces: Traces) -> NDArray[np.bool_]:
        """Return the prediction sets of `traces`, as a mask of shape (traces, classes)."""
        scores = np.asarray(get_score_function(self.model, self.score)(traces), float)
        return scores <= [self.thresholds[name] for name in self.classes]

    def rules(self) -> Mapping[str, Formula]:
        return self.model.rules() if isinstance(self.model, Rules) else {}

    def measures(self, traces: Traces) -> Mapping[str, float]:
        return self.model.measures(traces) if isinstance(self.model, MeasurableModel) else {}

    def figures(self, traces: Traces) -> Sequence[Figure]:
        return self.model.figures(traces) if isinstance(self.model, PlottableModel) else []


def get_score_function(model: Model, score: Score) -> Callable[[Traces], Floats]:
    """Return the method of `model` that computes nonconformity scores of shape (traces, classes)."""
    if score == "loss":
        return model.losses
    if not isinstance(model, _CappedLossModel):
        raise SpecError('`score="capped"` needs a model of codewords.', 'Use `score="loss"`.')
    return model.capped_losses
