"""Restricts a check to a range of each log's time."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta, timezone
from numbers import Real

import numpy as np

from stlkit.errors import DataError, SpecError
from stlkit.language import ast
from stlkit.language.ast import SECONDS_PER_UNIT
from stlkit.signals import Floats, Log, Series
from stlkit.signals.alignment import Aligner, deduplicate_times, find_first_valid_index
from stlkit.signals.expiry import cannot_expire, find_expiries
from stlkit.signals.frame import Frame

type TimeArgument = str | float | datetime | time | timedelta

_NUMBER = re.compile(
    r"(?:(?:step|time) |(?P<anchor>start|end) *(?=[-+]))?(?P<sign>[-+]?) *(?P<amount>(\d+\.?\d*|\.\d+)(e[-+]?\d+)?) *"
    rf"(?P<unit>{'|'.join(SECONDS_PER_UNIT)}|steps?)?"
)
_FORMS = "Write a time as reports print it, like `90s`, `17:58:30` or `2027-01-08 17:58`, or `start+10s` or `end-5s`."
_SIGNIFICANT_DIGITS = 15
_DAY = SECONDS_PER_UNIT["d"]


@dataclass(frozen=True)
class RangeBound:
    """The value of the option `name`, which is `start` or `end`, as `text` and parsed."""

    name: str
    text: str
    value: float | datetime | time
    unit: str | None = None
    anchor: str | None = None  # `start` or `end`, if `value` is an offset from there.

    @classmethod
    def parse(cls, name: str, argument: TimeArgument) -> RangeBound:
        """Raise SpecError if `argument` is no time. A `timedelta` counts from the start of the log."""
        if isinstance(argument, timedelta):
            argument = f"start{argument.total_seconds():+}s"
        text = (repr(float(argument)) if isinstance(argument, Real) else str(argument)).strip()
        if (match := _NUMBER.fullmatch(text)) and math.isfinite(amount := float(match["sign"] + match["amount"])):
            return cls(name, text, amount, match["unit"], match["anchor"])
        with suppress(ValueError):
            if re.match(r"\d\d?:", text):
                return cls(name, text, time.fromisoformat(text if text[2] == ":" else f"0{text}"))
            return cls(name, text, datetime.fromisoformat(text))
        raise SpecError(f"the {name} `{text}` is not a time", _FORMS)

    def resolve_time(self, log: Log) -> float:
        """Return this bound as an in-memory time of `log`. Raise DataError if it does not suit the log's clock."""
        clock, value = log.clock, self.value
        has_calendar = clock.time_format in ("date", "daytime")
        if isinstance(value, float):
            if self.unit and clock.unit != ("s" if self.unit in SECONDS_PER_UNIT else "steps"):
                raise self._make_error(log, "has a unit that does not apply to")
            offset = value * SECONDS_PER_UNIT.get(self.unit or clock.time_format, 1)
            if self.anchor or has_calendar:
                if not self.anchor and offset < 0:
                    raise self._make_error(log, "is negative, unlike the times of")
                return offset + log.end * (self.anchor == "end")
            if 0 < offset < clock.origin and not math.isclose(offset, clock.origin):  # Probably meant as an offset.
                raise self._make_error(log, "is before the first row of")
            return _subtract_origin(offset, clock.origin)
        if not has_calendar or (isinstance(value, datetime) and clock.time_format != "date"):
            raise self._make_error(log, "is not on the clock of")
        if value.tzinfo and clock.utc_offset is None:
            raise self._make_error(log, "has a time zone, unlike")
        zone = value.tzinfo or timezone(timedelta(seconds=clock.utc_offset or 0))
        if isinstance(value, datetime):
            return _subtract_origin(value.replace(tzinfo=zone).timestamp(), clock.origin)
        first_day = datetime.combine(datetime.fromtimestamp(clock.origin, UTC), value, zone).timestamp()
        offset = _subtract_origin(first_day, clock.origin) % _DAY
        if offset + _DAY <= log.end:
            raise self._make_error(log, "occurs on several days in")
        return offset if offset - log.end <= _DAY - offset else offset - _DAY  # The nearest occurrence.

    def _make_error(self, log: Log, problem: str) -> DataError:
        return DataError(f"the {self.name} `{self.text}` {problem} {_describe_log(log)}", _FORMS)


def _subtract_origin(timestamp: float, origin: float) -> float:
    """Round off the error of large timestamps, so that the time of a row selects that row."""
    return round(timestamp - origin, -math.ceil(math.log10(2 * math.ulp(max(abs(timestamp), abs(origin), 1)))))


def _describe_log(log: Log) -> str:
    return f"{log.name}, which runs from {log.clock.format_time(0)} to {log.clock.format_time(log.end)}"


class RangeAligner(Aligner):
    """Aligns the part of `log` from `start` to `end`, both included, as a log whose time 0 is `start`.

    An earlier sample is still held at time 0 and expires as in the whole log, but does not count as a sample there.

    Raises:
        DataError: A bound does not suit the log's clock, or the range is outside the log.
    """

    def __init__(self, log: Log, holds: Mapping[str, float], start: RangeBound | None, end: RangeBound | None) -> None:
        self._decimals = _SIGNIFICANT_DIGITS - len(str(int(log.end)))
        first = max(0.0, start.resolve_time(log)) if start else 0.0
        last = min(log.end, end.resolve_time(log)) if end else log.end
        if log.clock.unit == "steps":
            first, last = float(math.ceil(first)), float(math.floor(last))
        self._offset = first
        if (duration := self._shift_times(np.array([last])).item()) < 0:
            bounds = " and ".join(f"the {bound.name} `{bound.text}`" for bound in (start, end) if bound)
            raise DataError(f"with {bounds}, nothing remains of {_describe_log(log)}", _FORMS)
        self._duration, self._cut_axes = duration, dict[int, tuple[Floats, slice]]()
        signals = {name: self._cut_series(series) for name, series in log.signals.items()}
        keys = {name: (id(series.time), holds.get(name)) for name, series in log.signals.items()}
        representatives = {key: log.signals[name].time for name, key in keys.items()}
        expiries = {key: self._find_expiries(axis, log.end, key[1]) for key, axis in representatives.items()}
        clock = replace(log.clock, origin=log.clock.origin + first)
        cut = replace(
            log, signals=signals, end=duration, clock=clock, is_truncated=log.is_truncated and last == log.end
        )
        super().__init__(cut, holds, expiry_times={name: expiries[key] for name, key in keys.items()})

    def _shift_times(self, times: Floats) -> Floats:
        """Rounding restores the decimal times that the subtraction perturbs."""
        return np.round(times - self._offset, self._decimals)

    def _cut_series(self, series: Series) -> Series:
        if id(series.time) not in self._cut_axes:
            times = self._shift_times(series.time)
            first, stop = int(times.searchsorted(0)), int(times.searchsorted(self._duration, "right"))
            rows = slice(first - 1 if first and 0 not in times[first : first + 1] else first, stop)
            self._cut_axes[id(series.time)] = times[rows].copy(), rows
        times, rows = self._cut_axes[id(series.time)]
        return replace(
            series,
            time=times,
            values=series.values[rows],
            text_view=series.text_view and self._cut_series(series.text_view),
            residuals=None if series.residuals is None else series.residuals[rows],
        )

    def _find_expiries(self, times: Floats, end: float, hold: float | None) -> Floats:
        cut_times, _ = self._cut_axes[id(times)]
        if not len(cut_times) or cannot_expire(times, end, hold):
            return np.empty(0)
        expiries: Floats = find_expiries(deduplicate_times(times), end, hold)[1] - self._offset
        return expiries.compress((expiries > cut_times[0]) & (expiries < self._duration))

    def build_frame(self, names: Iterable[str]) -> Frame:
        frame = super().build_frame(names)
        frame = frame.slice_rows(int(frame.time.searchsorted(0)), len(frame.time))
        return _replace_values(frame, {})


def drop_held_rate_operands(frame: Frame, formula: ast.Formula) -> Frame:
    """Make the signals under `rate` unknown before their first sample, as the engine would date a held value at 0."""
    names = {name for node in ast.walk(formula) if isinstance(node, ast.Rate) for name in ast.get_names(node)}
    masks = {name: frame.sample_masks[name] for name in names & frame.sample_masks.keys()}
    values = {
        name: np.where(np.logical_or.accumulate(mask), frame.values[name], np.nan) for name, mask in masks.items()
    }
    return _replace_values(frame, values)


def _replace_values(frame: Frame, values: Mapping[str, Floats]) -> Frame:
    values = {**frame.values, **values}
    indices = {name: find_first_valid_index(column) for name, column in values.items() if np.isnan(column[0])}
    return replace(frame, values=values, first_valid_indices=indices)
