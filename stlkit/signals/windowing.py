"""The length and the stride with which recordings are cut into windows."""

import math
import re
from dataclasses import dataclass, replace

from stlkit.errors import DataError, SpecError
from stlkit.language.ast import SECONDS_PER_UNIT, Number
from stlkit.signals.clock import Clock

MAX_LENGTH_RATIO = 1.5  # A trace this many times as long as a model's window is no longer classified as one.

_DURATION = re.compile(rf"\s*(\d+\.?\d*|\.\d+)\s*({'|'.join(SECONDS_PER_UNIT)}|steps?)?\s*")


@dataclass(frozen=True)
class Windowing:
    """A window in steps has `length` samples. One in time includes both its ends.

    A trace of up to `max_ratio` times `length` is kept whole.
    """

    length: Number
    stride: Number
    max_ratio: float = 0

    def __post_init__(self) -> None:
        for name, duration in (("window", self.length), ("stride", self.stride)):
            if not 0 < duration.value < math.inf or (duration.unit == "steps" and duration.value % 1):
                raise SpecError(f"The {name} must be a positive time or a whole number of steps, not {duration}.")

    @classmethod
    def parse(cls, length: str | float | Number, stride: str | float | Number | None) -> Windowing:
        """Read durations such as `30s`, `100 steps` or `30`. The default `stride` is `length`."""
        return cls(_parse_duration(length), _parse_duration(length if stride is None else stride))

    @property
    def counts_steps(self) -> bool:
        return self.length.unit == "steps"

    def resolve_units(self, clock: Clock) -> Windowing:
        """Give durations without a unit that of `clock`. Raises `DataError` if a unit does not suit `clock`."""
        length, stride = (
            Number(duration.value, duration.unit or (None if clock.unit == "ticks" else clock.unit))
            for duration in (self.length, self.stride)
        )
        if (length.unit == "steps") != (stride.unit == "steps"):
            raise SpecError(f"The window, {length}, and the stride, {stride}, must both be times or both be steps.")
        if clock.unit != "s" and {length.unit, stride.unit} & SECONDS_PER_UNIT.keys():
            hint = "Name the time column and its unit with `--time` and `--time-unit`, or give the window in `steps`."
            raise DataError(f"The window is a time, {length}, but the data has no times in a known unit.", hint)
        return replace(self, length=length, stride=stride)

    def get_amounts(self) -> tuple[float, float]:
        """Return the distance from a window's first instant to its last, and the stride, in seconds, ticks or steps."""
        length, stride = (item.value * SECONDS_PER_UNIT.get(item.unit or "", 1) for item in (self.length, self.stride))
        return length - self.counts_steps, stride


def _parse_duration(duration: str | float | Number) -> Number:
    if isinstance(duration, Number):
        return duration
    if not (match := _DURATION.fullmatch(str(duration))):
        raise SpecError(f"`{duration}` is not a duration.", "Write it as `30s`, `500ms`, `2min` or `100steps`.")
    return Number(float(match[1]), "steps" if match[2] == "step" else match[2])  # type: ignore[arg-type]
