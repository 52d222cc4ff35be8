"""Array types and operations that the graph builders share."""

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats

type Mask = NDArray[np.bool_]
type Indices = NDArray[np.intp]


def forward_fill(values: Floats) -> Floats:
    """Replace each NaN with the previous valid value, and leading NaN with the first valid value."""
    valid = ~np.isnan(values)
    if valid.all():
        return values
    return values[np.maximum.accumulate(np.where(valid, np.arange(len(values)), valid.argmax()))]


def standardize_rows(matrix: Floats) -> Floats:
    centered = matrix - matrix.mean(axis=1, keepdims=True)
    return np.asarray(centered / np.maximum(np.sqrt((centered * centered).mean(axis=1, keepdims=True)), 1e-150))


def subsample_indices(indices: Indices, max_count: int) -> Indices:
    """Return at most `max_count` evenly spaced elements of `indices`."""
    return indices[:: -(-len(indices) // max_count) or 1]
