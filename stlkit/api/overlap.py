"""Detects that bare arrays, which have no provenance, share memory with a model's training traces."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from stlkit.pipeline.lineage import compute_signal_fingerprints
from stlkit.signals import Traces


class TraceAddresses:
    """The addresses of traces whose buffers are still alive. Fingerprints detect a buffer that was overwritten."""

    def __init__(self, X: Any = (), traces: Traces | None = None) -> None:
        fingerprints = compute_signal_fingerprints(next(iter(traces.signals.values())), traces) if traces else []
        self.buffers: WeakValueDictionary[tuple[int, str], Any] = WeakValueDictionary()
        for (address, array), fingerprint in zip(_iter_addresses(X), fingerprints, strict=False):
            self.buffers[address, fingerprint] = array.base if isinstance(array.base, np.ndarray) else array

    def overlaps(self, other: TraceAddresses) -> bool:
        return not set(self.buffers).isdisjoint(other.buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        return TraceAddresses, ()  # Addresses mean nothing in another process.


def _iter_addresses(X: Any) -> Iterator[tuple[int, Any]]:
    """Yield the address of each trace, and the array that contains it."""
    if isinstance(X, np.ndarray) and X.dtype != object:
        start = X.ctypes.data
        yield from ((start + index * X.strides[0], X) for index in range(len(X)))
    elif isinstance(X, list | tuple | np.ndarray) and all(isinstance(trace, np.ndarray) for trace in X):
        yield from ((trace.ctypes.data, trace) for trace in X)
