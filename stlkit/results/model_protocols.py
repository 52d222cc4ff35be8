"""The protocols of classifiers. Only `Model` is required; reports use the others where a model implements them."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from stlkit.results.blocks import Figure, Note
from stlkit.results.formatting import format_count, format_list
from stlkit.signals import Floats, Traces
from stlkit.signals.windowing import Windowing


@runtime_checkable
class Model(Protocol):
    """A classifier. It is serialized by printing its fields."""

    @property
    def classes(self) -> Sequence[str]: ...

    def losses(self, traces: Traces) -> Floats:
        """Return finite losses of shape (traces, classes). The minimum of a row is the prediction."""


@runtime_checkable
class SetModel(Model, Protocol):
    def sets(self, traces: Traces) -> NDArray[np.bool_]:
        """Return the prediction sets, as a mask of shape (traces, classes)."""


@runtime_checkable
class CoverageModel(SetModel, Protocol):
    @property
    def alpha(self) -> float:
        """The maximum probability that a prediction set lacks the true class."""


@runtime_checkable
class MeasurableModel(Model, Protocol):
    def measures(self, traces: Traces) -> Mapping[str, float]:
        """Return model-specific metrics on labelled `traces`, by name."""


@runtime_checkable
class PlottableModel(Model, Protocol):
    def figures(self, traces: Traces) -> Sequence[Figure]:
        """Return model-specific figures of labelled `traces`."""


@runtime_checkable
class GuaranteeModel(CoverageModel, Protocol):
    """A calibration of another model."""

    @property
    def model(self) -> Model: ...

    @property
    def guarantee(self) -> str:
        """A clause that says what is guaranteed, and over which traces."""


@runtime_checkable
class WindowedModel(Model, Protocol):
    """A model of formulas that knows the length of the traces that it classifies."""

    @property
    def windowing(self) -> Windowing | None:
        """How longer recordings are cut, or None if that is unknown."""

    def find_short_traces(self, traces: Traces) -> NDArray[np.bool_]:
        """Return a mask of the `traces` that `losses` would reject as too short."""

    def compute_margins(self, traces: Traces) -> Floats:
        """Return the robustness of each of `rules()` at the first step, of shape (traces, formulas)."""


def get_base_model(model: Model) -> Model:
    """Return `model` without its calibration."""
    return model.model if isinstance(model, GuaranteeModel) else model


def get_windowing(model: Model) -> Windowing | None:
    return base.windowing if isinstance(base := get_base_model(model), WindowedModel) else None


def drop_short_traces(model: Model, traces: Traces) -> tuple[Traces, list[Note]]:
    """Remove the `traces` that are too short for `model`, unless all are. Return the others, and a warning if any."""
    base = get_base_model(model)
    is_short = base.find_short_traces(traces) if isinstance(base, WindowedModel) and len(traces) else np.zeros(0, bool)
    if is_short.all() or not is_short.any():
        return traces, []
    ids = [f"`{trace_id}`" for trace_id in compress(traces.ids, is_short)]
    text = f"Left out {format_count(len(ids), traces.noun)} too short for the model: {format_list(ids)}."
    return traces.take(~is_short), [Note(text, "warning")]
