"""Fingerprints of the training traces of each model, so that calibration on them can be rejected."""

import re
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import batched, pairwise

import numpy as np

from stlkit.errors import DataError
from stlkit.plugin import Data
from stlkit.plugin.components import walk_values
from stlkit.signals import Floats, Traces

# A saved model stores the smallest fingerprints, which are a random sample of its training traces.
_SAVED_FINGERPRINT_COUNT = 48
_FINGERPRINTS_PER_LINE = 8
# With this fraction of distinct traces, about a tenth of new traces equal a training trace by chance.
_MIN_DISTINCT_FRACTION = 0.95
_MAX_CHANCE_MATCH_FRACTION, _MAX_CHANCE_MATCH_COUNT = 0.25, 4
_COMMENT_PREFIX = "# fitted to:"


class Lineage:
    def __init__(self) -> None:
        # Keyed by `id(value)`. The reference to the value prevents reuse of its id.
        self._records: dict[int, tuple[object, frozenset[str]]] = {}

    def record_fingerprints(self, value: object, fingerprints: Iterable[str]) -> None:
        self._records[id(value)] = value, frozenset(fingerprints)

    def get_fingerprints(self, value: object) -> frozenset[str]:
        """Return the fingerprints recorded for `value` and, recursively, for its options."""
        records = (self._records.get(id(part)) for part in walk_values(value))
        return frozenset().union(*(record[1] for record in records if record))

    def record_fit(self, value: object, learner: object, traces: Traces) -> None:
        """Record that `value` depends on `traces`, and on the data and models among the options of `learner`."""
        fingerprints = set(self.get_fingerprints(learner))
        for dataset in [traces, *(part.traces() for part in walk_values(learner) if isinstance(part, Data))]:
            candidates = _fingerprint_contents(dataset)
            distinct = (hashes for hashes in candidates if len(set(hashes)) >= _MIN_DISTINCT_FRACTION * len(hashes))
            fingerprints.update(_fingerprint_provenance(dataset), _fingerprint_groups(dataset), next(distinct, []))
        self.record_fingerprints(value, fingerprints)

    def find_reused_traces(self, value: object, traces: Traces) -> list[str]:
        """Return the ids or groups of `traces` that `value` was fitted to. A few equal contents count as chance."""
        if not (recorded := self.get_fingerprints(value)):
            return []
        origins = _fingerprint_provenance(traces) | _fingerprint_groups(traces)
        if reused := [name for key, name in origins.items() if key in recorded]:
            return reused
        largest = max(recorded)  # A saved sample has no information on larger fingerprints.
        for hashes in _fingerprint_contents(traces):
            comparable = {key: trace_id for key, trace_id in zip(hashes, traces.ids, strict=True) if key <= largest}
            copies = [trace_id for key, trace_id in comparable.items() if key in recorded]
            if len(copies) > max(_MAX_CHANCE_MATCH_COUNT, _MAX_CHANCE_MATCH_FRACTION * len(comparable)):
                return copies
        return []

    def reject_reused_traces(self, calibrator: object, traces: Traces) -> None:
        if reused := self.find_reused_traces(calibrator, traces):
            raise DataError(
                f"The model was trained or tightened on calibration {'groups' if traces.groups else 'traces'} "
                f"(such as `{reused[0]}`), which voids the coverage guarantee.",
                "Calibrate on held-out traces: `split DATA into train 60%, cal 20%, test 20%`.",
            )


def _hash_bytes(content: bytes) -> str:
    return blake2b(content, digest_size=6).hexdigest()


def _fingerprint_provenance(traces: Traces) -> dict[str, str]:
    """Map the hash of each trace's provenance to its id. Traces from plain arrays have no provenance."""
    pairs = zip(traces.provenance, traces.ids, strict=True)
    return {_hash_bytes(text.encode(errors="backslashreplace")): trace_id for text, trace_id in pairs if "#" in text}


def _fingerprint_groups(traces: Traces) -> dict[str, str]:
    return {
        _hash_bytes(f"group {name}".encode(errors="backslashreplace")): name
        for name in dict.fromkeys(traces.groups or ())
    }


def _fingerprint_contents(traces: Traces) -> Iterator[list[str]]:
    """Yield a hash per trace, independent of column names and order: for each signal, then for all together."""
    hashes_by_signal = []
    for values in traces.signals.values():
        hashes_by_signal.append(compute_signal_fingerprints(values, traces))
        yield hashes_by_signal[-1]
    yield [_hash_bytes("".join(sorted(hashes)).encode()) for hashes in zip(*hashes_by_signal, strict=True)]


def compute_signal_fingerprints(values: Floats, traces: Traces) -> list[str]:
    """Return a hash of the signal `values` in each trace, invariant under conversion to single precision."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    return [_hash_bytes(rounded[start:stop].tobytes()) for start, stop in pairwise(traces.offsets.tolist())]


def format_fingerprint_comments(fingerprints: Iterable[str]) -> list[str]:
    rows = batched(sorted(fingerprints)[:_SAVED_FINGERPRINT_COUNT], _FINGERPRINTS_PER_LINE, strict=False)
    lines = [" ".join([_COMMENT_PREFIX, *row]) for row in rows]
    return ["# Fingerprints of some training traces, used to reject calibration on them.", *lines] if lines else []


def parse_fingerprint_comments(text: str) -> list[str]:
    return " ".join(re.findall(f"^{_COMMENT_PREFIX}(.*)", text, re.MULTILINE)).split()
