"""The labels of traces, and their relation to a model's classes."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stlkit.errors import DataError
from stlkit.results.formatting import format_list
from stlkit.signals import Traces

NORMAL, ANOMALOUS = "normal", "anomalous"
_NORMAL_LABELS = ("normal", "0", "0.0", "false")


def get_labels(traces: Traces) -> NDArray[np.str_]:
    """Return the labels of `traces`. Raises `DataError` if they have none."""
    if traces.labels is None:
        raise DataError("The traces have no labels.", 'Name the column of classes with `--label` or `label="..."`.')
    return np.array(traces.labels, str)


def list_classes(labels: NDArray[np.str_]) -> list[str]:
    """Return the distinct `labels` in natural order: class 2 before class 10."""
    return sorted(np.unique(labels).tolist(), key=lambda name: re.sub(r"\d+", lambda match: match[0].zfill(20), name))


def get_class_indices(traces: Traces, classes: Sequence[str]) -> NDArray[np.intp]:
    """Return each trace's label as an index into `classes`. Raises `DataError` if a label is not in `classes`."""
    labels, inverse = np.unique(get_labels(traces), return_inverse=True)
    indices = {name: index for index, name in enumerate(classes)}
    if unknown := [label for label in labels.tolist() if label not in indices]:
        hint = f"Its classes are {format_list(list(classes))}. Correct the label, or train on that class too."
        raise DataError(f"The model has no class `{unknown[0]}`.", hint)
    return np.array([indices[label] for label in labels.tolist()], np.intp)[inverse]


def label_as_normal(traces: Traces) -> Traces:
    """Return `traces`, with the label "normal" if they have no labels."""
    return traces if traces.labels else replace(traces, labels=(NORMAL,) * len(traces))


def list_outcomes(classes: Sequence[str]) -> Sequence[str]:
    """Return what a model of `classes` can predict. With one class, a trace that does not fit it is anomalous."""
    return classes if len(classes) > 1 else [*classes, NORMAL if classes[0] == ANOMALOUS else ANOMALOUS]


def relabel_anomalies(traces: Traces, classes: Sequence[str]) -> Traces:
    """If there is only one of `classes`, label all other `traces` as anomalous. 0 and false mean "normal"."""
    if len(classes) > 1 or traces.labels is None:
        return traces
    normal, anomalous = list_outcomes(classes)
    aliases = _NORMAL_LABELS if normal == NORMAL else ()
    renames = {
        label: normal if label == normal or label.lower() in aliases else label and anomalous
        for label in set(traces.labels)
    }
    return replace(traces, labels=tuple(map(renames.__getitem__, traces.labels)))
