"""The unit, origin and display format of a time axis."""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Literal

from stlkit.language.ast import SECONDS_PER_UNIT

_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Clock:
    """Maps in-memory times, which count from the first row, to the source's timestamps.

    Attributes:
        unit: `s`; `ticks` for a time column of unknown unit; or `steps` if there is no time column.
        origin: The source's timestamp of the first row, in `unit`.
        time_format: `date` (`origin` counts from 1970), `daytime` (from midnight), or a time unit such as `ms`.
        utc_offset: Seconds east of UTC, if the source has a time zone.
    """

    unit: Literal["s", "ticks", "steps"] = "steps"
    origin: float = 0.0
    time_format: str = "s"
    utc_offset: int | None = None

    def format_time(self, time: float) -> str:
        """Return the in-memory `time` in the source's format: `17:58:32.847`, `1250 ms` or `step 12`."""
        if self.unit != "s":
            return f"{'step' if self.unit == 'steps' else 'time'} {_format_number(self.origin + time)}"
        if self.time_format in SECONDS_PER_UNIT:
            return f"{_format_number((self.origin + time) / SECONDS_PER_UNIT[self.time_format])} {self.time_format}"
        try:
            timestamp = _EPOCH + timedelta(seconds=self.origin) + timedelta(seconds=time + (self.utc_offset or 0))
        except OverflowError, ValueError:
            return f"{_format_number(time)} s"
        if self.utc_offset is not None:
            timestamp = timestamp.replace(tzinfo=timezone(timedelta(seconds=self.utc_offset)))
        fraction = timestamp.microsecond
        precision = "microseconds" if fraction % 1000 else "milliseconds" if fraction else "seconds"
        text = timestamp.isoformat(" ", precision)
        return text if self.time_format == "date" else text.partition(" ")[2]


def _format_number(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 1e14 else f"{number:.14g}"
