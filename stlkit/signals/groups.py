"""Groups of traces that are not independent, such as the windows of one recording or the runs of one subject."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stlkit.errors import DataError, suggest_name
from stlkit.signals.arrays import is_missing, to_array
from stlkit.signals.containers import Traces

_VALIDATION_FRACTION = 0.25


def decode_column(traces: Traces, name: str) -> tuple[NDArray[np.int64], NDArray[np.object_]]:
    """Return the signal `name` as indices into texts. A value holds over missing ones; before the first, it is ""."""
    if name not in traces.signals:
        raise DataError(f"The data has no column `{name}`.", suggest_name(name, traces.signals))
    values = traces.signals[name]
    is_source = ~np.isnan(values)
    is_source[traces.offsets[:-1]] = True
    distinct, codes = np.unique(values[np.maximum.accumulate(np.arange(len(values)) * is_source)], return_inverse=True)
    categories = ("False", "True") if name in traces.boolean_names else traces.categories.get(name)
    texts = [
        "" if value != value else categories[int(value)] if categories else repr(value) for value in distinct.tolist()
    ]
    # As in a column of labels, 1.0 and 1 are the same.
    texts = [text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text for text in texts]
    unique_texts, text_codes = np.unique(texts, return_inverse=True)
    return text_codes[codes], unique_texts.astype(object)


def group_by_column(traces: Traces, name: str) -> Traces:
    """Return `traces` without the signal `name`, whose value becomes each trace's group.

    Raises `DataError` if the signal is absent, missing in a trace, or changes within one.
    """
    if name == traces.group_name:
        return traces
    codes, texts = decode_column(traces, name)
    last_codes = codes[traces.offsets[1:] - 1]
    is_invalid = np.logical_or.reduceat(
        (codes != np.repeat(last_codes, traces.lengths)) & (texts != "")[codes], traces.offsets[:-1]
    )
    if (is_invalid := is_invalid | (texts == "")[last_codes]).any():
        hint = "A group holds whole traces. To cut recordings where it changes, give it with the window."
        raise DataError(f"`{name}` does not have exactly one value in trace `{traces.ids[is_invalid.argmax()]}`.", hint)
    others = traces.select([signal for signal in traces.signals if signal != name])
    return replace(others, groups=tuple(texts[last_codes]), group_name=name)


def assign_groups(traces: Traces, groups: Any) -> Traces:
    """Return `traces` with `groups`: one value per trace, the name of a signal, or None to keep theirs."""
    if groups is None or isinstance(groups, str):
        return traces if groups is None else group_by_column(traces, groups)
    if (values := to_array(groups, "groups")).shape != (len(traces),):
        raise DataError(f"There are {len(traces)} traces, but the groups have shape {values.shape}.")
    if missing := [index for index, value in enumerate(values.tolist()) if is_missing(value)]:
        raise DataError(f"The group of trace {missing[0]} is missing.")
    return replace(traces, groups=tuple(str(value).removesuffix(".0") for value in values.tolist()), group_name="group")


@dataclass(frozen=True, eq=False)
class SplitUnits:
    """What a split assigns to its parts: groups or, without those, single traces.

    `indices` maps traces to units, and `has_class` is a mask (units, `classes`). A unit's stratum is its class if
    no unit has several, and otherwise 0.
    """

    indices: NDArray[np.intp]
    classes: list[str]
    has_class: NDArray[np.bool_]
    strata: NDArray[np.intp]

    @classmethod
    def from_traces(cls, traces: Traces) -> Self:
        indices = np.unique(traces.groups, return_inverse=True)[1] if traces.groups else np.arange(len(traces))
        classes, labels = np.unique(traces.labels or [""] * len(traces), return_inverse=True)
        has_class = np.zeros((indices.max(initial=-1) + 1, len(classes)), bool)
        has_class[indices, labels] = True
        is_pure = has_class.sum() == len(has_class)
        return cls(indices, classes.tolist(), has_class, has_class.argmax(axis=1) * is_pure)

    def shuffle_strata(self, seed: int) -> list[NDArray[np.intp]]:
        """Return the units of each stratum, in random order."""
        rng = np.random.default_rng(seed)
        return [rng.permutation(np.flatnonzero(self.strata == stratum)) for stratum in np.unique(self.strata)]

    def keep_all_classes(self, parts: NDArray[np.int64], part: int) -> None:
        """Change `parts`, the part of each unit, so that `part` has a unit of every class."""
        while len(missing := np.flatnonzero(~self.has_class[parts == part].any(axis=0))):
            parts[self.has_class[:, missing[0]].argmax()] = part


def hold_out_validation(traces: Traces, seed: int) -> tuple[Traces, Traces]:
    """Split off a quarter of `traces` for validation. If there are too few for that, return `traces` twice."""
    units = SplitUnits.from_traces(traces)
    parts = np.zeros(len(units.strata), np.int64)
    for members in units.shuffle_strata(seed):
        parts[members[: round(_VALIDATION_FRACTION * len(members) + 1e-9)]] = 1
    units.keep_all_classes(parts, 0)
    is_validation = parts[units.indices] == 1
    return (traces.take(~is_validation), traces.take(is_validation)) if is_validation.any() else (traces, traces)
