"""Aligns a log that arrives in chunks to the same instants as the complete log."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stlkit.checking.policy import starts_in_warmup
from stlkit.errors import DataError
from stlkit.signals import Floats, Frame, Log, Series
from stlkit.signals.alignment import Aligner, deduplicate_times, find_first_valid_index
from stlkit.signals.arrays import merge_categories
from stlkit.signals.expiry import EARLY_INTERVAL_COUNT, HOLD_INTERVAL_COUNT, cannot_expire, find_expiries
from stlkit.signals.frame import get_text_view_name

_HISTORY_LENGTH = HOLD_INTERVAL_COUNT + 1  # The distinct times that a hold limit or the warm-up rule depends on.
MAX_WITHHELD_SAMPLES = 250_000  # Of one signal. Beyond that, the undecided values expire.
_NO_TIMES = np.empty(0)
_EMPTY_SERIES = Series(_NO_TIMES, np.empty(0))


def _concatenate_series(name: str, old: Series, new: Series, time: Floats) -> Series:
    if "text" not in (old.kind, new.kind):
        residuals = None
        if old.residuals is not None or new.residuals is not None:
            parts = (np.zeros(len(part.time)) if part.residuals is None else part.residuals for part in (old, new))
            residuals = np.concatenate(list(parts))
        text_view = new.text_view and _concatenate_series(name, old.text_view or _EMPTY_SERIES, new.text_view, time)
        return Series(time, np.concatenate([old.values, new.values]), new.kind, (), new.unit, text_view, residuals)
    if any(series.kind != "text" and not np.isnan(series.values).all() for series in (old, new)):
        raise DataError(f"`{name}` mixes text with numbers.")
    codes = {category: code for code, category in enumerate(old.categories)}
    values = np.concatenate([old.values, merge_categories(new.values, new.categories, codes)])
    return Series(time, values, "text", tuple(codes))


class StreamAligner:
    """Emits each instant once no later sample can change it. All instants before `watermark` have been emitted."""

    def __init__(self, names: Sequence[str], holds: Mapping[str, float]) -> None:
        self._names, self._holds = names, dict(holds)
        self._log = Log("stream", dict.fromkeys(names, _EMPTY_SERIES), 0.0)
        self._first_times = dict.fromkeys(names, _NO_TIMES)
        self._expiry_times = dict.fromkeys(names, _NO_TIMES)  # Within the retained samples; final before `watermark`.
        self._start_times: dict[str, float] = {}
        self._late_signals: set[str] = set()
        self.watermark = 0.0
        self._emitted_at_watermark = 0
        self._withheld: Frame | None = None

    def add_chunk(self, chunk: Log) -> Frame:
        """Append `chunk`, whose times count from the start of the stream, and return the instants now final."""
        if not self._names:
            chunk = self._track_all_signals(chunk)
        signals, shared_times = {}, {}
        for name, old in self._log.signals.items():
            new = chunk.signals.get(name, _EMPTY_SERIES)
            if (key := (id(old.time), id(new.time))) not in shared_times:
                shared_times[key] = np.concatenate([old.time, new.time])
            signals[name] = _concatenate_series(name, old, new, shared_times[key])
            if len(self._first_times[name]) < _HISTORY_LENGTH:
                self._first_times[name] = deduplicate_times(shared_times[key])[:_HISTORY_LENGTH].copy()
        self._log, self._withheld = replace(chunk, signals=signals), None
        first_undecided = self._update_expiries(is_complete=False)
        if first_undecided < math.inf:
            frame = self._emit_instants(first_undecided, 0)
        else:
            frame = self._emit_instants(chunk.end, self._count_final_instants())
        self._drop_old_samples()
        return frame

    def close(self) -> Frame:
        """Return all remaining instants."""
        self._update_expiries(is_complete=True)
        max_instant_count = sum(len(series.time) + 1 for series in self._log.signals.values()) + 1
        return self._emit_instants(self._log.end, max_instant_count)

    def peek_withheld(self) -> Frame | None:
        """Return the instants that wait for an undecided expiry, with the value unknown wherever it may expire."""
        if self.watermark == self._log.end:
            return None
        self._withheld = self._withheld or self._slice_unemitted(self._log.end, self._count_final_instants())[0]
        return self._withheld

    def all_signals_start_in_warmup(self, is_closed: bool) -> bool:
        """On an open stream, this is false until the mean interval of each late signal is known."""
        return all(
            name in self._start_times
            and (is_closed or len(self._first_times[name]) == _HISTORY_LENGTH)
            and starts_in_warmup(self._start_times[name], self._first_times[name], self._log.end)
            for name in self._late_signals
        )

    def _track_all_signals(self, chunk: Log) -> Log:
        """A formula that reads no signal has the instants of all signals. Return `chunk` with only their times."""
        for name in chunk.signals.keys() - self._log.signals.keys():
            self._log = replace(self._log, signals={**self._log.signals, name: _EMPTY_SERIES})
            self._holds[name], self._first_times[name], self._expiry_times[name] = math.inf, _NO_TIMES, _NO_TIMES
        return replace(chunk, signals={name: Series(one.time, one.time) for name, one in chunk.signals.items()})

    def _update_expiries(self, is_complete: bool) -> float:
        """Recompute the expiries from the watermark on. Return the first that further samples could withdraw."""
        signals, end, first_undecided = self._log.signals, self._log.end, math.inf
        buffered_count = max((len(series.time) for series in signals.values()), default=0)
        shared: dict[tuple[int, float | None, int], tuple[Floats, Floats]] = {}  # Retains the arrays of its keys.
        for name, series in signals.items():
            previous, hold = self._expiry_times[name], self._holds.get(name)
            if (key := (id(series.time), hold, id(previous))) not in shared:
                shared[key] = previous, self._extend_expiries(series.time, hold, previous, is_complete)
            self._expiry_times[name] = expiry_times = shared[key][1]
            if hold is None and len(first_times := self._first_times[name]) < _HISTORY_LENGTH:
                early_end = first_times[EARLY_INTERVAL_COUNT] if len(first_times) > EARLY_INTERVAL_COUNT else end
                is_undecided = (expiry_times >= self.watermark) & (expiry_times < early_end)
                first_undecided = expiry_times.min(initial=first_undecided, where=is_undecided)
        return first_undecided if buffered_count <= MAX_WITHHELD_SAMPLES else math.inf

    def _extend_expiries(self, time: Floats, hold: float | None, previous: Floats, is_complete: bool) -> Floats:
        if not len(time):
            return _NO_TIMES
        emitted = previous[previous.searchsorted(time[0], "right") : previous.searchsorted(self.watermark)]
        if len(time) >= _HISTORY_LENGTH and not len(emitted) and cannot_expire(time, self._log.end, hold):
            return _NO_TIMES
        times = deduplicate_times(time)
        gap_indices = times.searchsorted(emitted) - 1
        known_count = max(int(times.searchsorted(self.watermark, "right")) - 1, int(gap_indices.max(initial=-1)) + 1)
        known_gaps = np.zeros(known_count, bool)
        known_gaps[gap_indices] = True
        return np.append(emitted, find_expiries(times, self._log.end, hold, known_gaps, is_complete)[1])

    def _count_final_instants(self) -> int:
        """A signal with fewer samples at the latest time than the others may still receive more."""
        all_series, end = self._log.signals.values(), self._log.end
        return min((len(series.time) - int(np.searchsorted(series.time, end)) for series in all_series), default=1)

    def _slice_unemitted(self, time: float, count_at_time: int) -> tuple[Frame, int]:
        """Return the instants not yet emitted, up to `count_at_time` at `time`, and how many of those there are."""
        aligner = Aligner(self._log, passed_zero=self.watermark > 0, expiry_times=self._expiry_times)
        buffered = aligner.build_frame(self._names)
        start = int(np.searchsorted(buffered.time, self.watermark)) + self._emitted_at_watermark
        left, right = (int(buffered.time.searchsorted(time, side)) for side in ("left", "right"))
        stop = max(start, min(left + count_at_time, right))
        frame = buffered.slice_rows(start, stop)
        unstarted = set(self._names).difference(self._start_times) if start < stop else ()
        columns = {name: frame.values.get(get_text_view_name(name), frame.values[name]) for name in unstarted}
        first_valid = {name: index for name, values in columns.items() if (index := find_first_valid_index(values))}
        return replace(frame, first_valid_indices=first_valid), stop - left

    def _emit_instants(self, time: float, count_at_time: int) -> Frame:
        frame, emitted_count = self._slice_unemitted(time, count_at_time)
        if time >= self.watermark:
            self.watermark, self._emitted_at_watermark = time, emitted_count
        self._late_signals.update(frame.first_valid_indices)
        for name in frame.values.keys() - self._start_times.keys():
            if (index := frame.first_valid_indices.get(name, 0)) < len(frame.time):
                self._start_times[name] = frame.time[index]
        return frame

    def _drop_old_samples(self) -> None:
        """Keep the samples from the watermark on, and `_HISTORY_LENGTH` distinct times before it."""
        signals, shared_times = {}, {}
        for name, series in self._log.signals.items():
            if id(series.time) not in shared_times:
                stop = int(np.searchsorted(series.time, self.watermark))
                recent = series.time[max(0, stop - _HISTORY_LENGTH) : stop]
                history = recent if deduplicate_times(recent) is recent else deduplicate_times(series.time[:stop])
                is_full = len(history) >= _HISTORY_LENGTH
                start = int(np.searchsorted(series.time, history[-_HISTORY_LENGTH])) if is_full else 0
                shared_times[id(series.time)] = start, series.time[start:].copy()
            start, time = shared_times[id(series.time)]
            residuals = None if series.residuals is None else series.residuals[start:].copy()
            view = series.text_view and replace(series.text_view, time=time, values=series.text_view.values[start:])
            values = series.values[start:].copy()
            signals[name] = replace(series, time=time, values=values, text_view=view, residuals=residuals)
        self._log = replace(self._log, signals=signals)
