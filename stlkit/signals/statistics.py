"""Summary statistics of signals, for `stlkit inspect`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stlkit.signals.alignment import deduplicate_times
from stlkit.signals.arrays import Floats, SignalKind, compute_sampling_period
from stlkit.signals.containers import Log, Series
from stlkit.signals.expiry import find_expiries

_BARS, _SPARKLINE_WIDTH = "▁▂▃▄▅▆▇█", 16
_COMMON_SENTINELS = (-200, -999, -9999, -99999, -999.25, -999.9, -32768, 9999, 99999, 32767, 65535)


@dataclass(frozen=True)
class SampleGap:
    """An interval without samples that exceeds the signal's hold limit."""

    log: str
    start: float
    end: float


@dataclass(frozen=True)
class SignalSummary:
    """The field names are JSON keys. `interval` is the sampling period, `suspect` a likely missing-value sentinel."""

    name: str
    kind: SignalKind
    samples: int
    missing: int
    repeated_times: int
    interval: float | None
    gaps: int
    longest_gap: SampleGap | None
    lowest: float | None
    highest: float | None
    words: tuple[str, ...]
    suspect: float | None
    sparkline: str
    unit: str


def summarize_signal(logs: Sequence[Log], name: str) -> SignalSummary:
    """Summarize the signal `name` over all `logs`. The sparkline shows the first log only."""
    first = logs[0].signals[name]
    values = np.concatenate([log.signals[name].values for log in logs])
    valid = values[~np.isnan(values)]
    axes = [deduplicate_times(log.signals[name].time) for log in logs]
    gaps = [_find_gaps(log, axis) for log, axis in zip(logs, axes, strict=True) if len(axis)]
    has_range = len(valid) > 0 and first.kind != "text"
    return SignalSummary(
        name,
        first.kind,
        samples=len(values),
        missing=len(values) - len(valid),
        repeated_times=len(values) - sum(map(len, axes)),
        interval=compute_sampling_period(*axes),
        gaps=sum(count for count, _ in gaps),
        longest_gap=max((gap for _, gap in gaps if gap), key=lambda gap: gap.end - gap.start, default=None),
        lowest=float(valid.min()) if has_range else None,
        highest=float(valid.max()) if has_range else None,
        words=_list_common_texts([log.signals[name].text_view or log.signals[name] for log in logs]),
        suspect=_find_sentinel(valid) if has_range else None,
        sparkline=_render_sparkline(first, logs[0].end),
        unit=first.unit,
    )


def _list_common_texts(parts: Sequence[Series]) -> tuple[str, ...]:
    if parts[0].kind != "text":
        return ()
    codes = np.concatenate([series.values for series in parts])
    counts = Counter(dict(enumerate(np.bincount(codes[~np.isnan(codes)].astype(int)).tolist())))
    return tuple(text for code, count in counts.most_common(20) if count and (text := parts[0].categories[code]))


def _find_gaps(log: Log, times: Floats) -> tuple[int, SampleGap | None]:
    """Return the number of gaps, and the longest."""
    indices, _ = find_expiries(times, log.end)
    if not len(indices):
        return 0, None
    starts, ends = times[indices], np.append(times, log.end)[indices + 1]
    longest = (ends - starts).argmax()
    return len(indices), SampleGap(log.name, float(starts[longest]), float(ends[longest]))


def _find_sentinel(values: Floats) -> float | None:
    """Return the minimum or maximum if it is a common sentinel and far from all other values."""
    for extreme in (values.min(), values.max()):
        if extreme in _COMMON_SENTINELS:
            distance = np.abs(values[values != extreme] - extreme).min(initial=np.inf)
            if 0.1 * abs(extreme) < distance < np.inf:
                return float(extreme)
    return None


def _render_sparkline(series: Series, end: float) -> str:
    """Each bar shows its bucket's value furthest from the median, so that spikes remain visible."""
    is_finite = np.isfinite(series.values)
    time, values = series.time[is_finite], series.values[is_finite] / 4  # Scaled so that the range cannot overflow.
    if not len(values):
        return ""
    minimum, span, median = values.min(), np.ptp(values) or 1.0, np.median(values)
    edges = np.linspace(0, end, min(_SPARKLINE_WIDTH, len(series.time)) + 1)[1:-1]
    bars = ""
    for bucket in np.split(values, np.searchsorted(time, edges)):
        extreme = max(bucket.min(), bucket.max(), key=lambda value: abs(value - median)) if len(bucket) else None
        bars += "·" if extreme is None else _BARS[round((extreme - minimum) / span * (len(_BARS) - 1))]
    return bars
