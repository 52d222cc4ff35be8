"""The input space: the domain of each input and parameter, and the decoding of points to signals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stlkit.errors import SpecError, suggest_name
from stlkit.signals import Floats

MAX_DIMENSION, MAX_SAMPLE_COUNT = 2_000, 10_000_000
_DOMAIN_KEYS = ("range", "levels", "segments", "interpolation")
_DOMAIN_HINT = 'Give a range, such as [0, 100], or levels, such as {"levels": [0, 1]}.'
_TIME_DIGITS = 13
_SEGMENT_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Channel:
    """An input, or with 0 `segments` a parameter. `values` are its levels if it `is_discrete`, and else its bounds."""

    name: str
    values: NDArray[Any]
    is_discrete: bool
    segments: int
    is_linear: bool

    @classmethod
    def from_domain(cls, name: str, domain: Any, segments: int, interpolation: str = "constant") -> Self:
        """`domain` is two bounds, any other collection of levels, one value, or a mapping with `_DOMAIN_KEYS`."""
        options = dict(domain) if isinstance(domain, Mapping) else {_classify_domain(domain): domain}
        for key in options:
            if key not in (known := _DOMAIN_KEYS if segments else _DOMAIN_KEYS[:2]):
                raise SpecError(f"`{name}` has no option `{key}`.", suggest_name(str(key), known))
        if ("range" in options) == (is_discrete := "levels" in options):
            raise SpecError(f"`{name}` needs either `range` or `levels`.", _DOMAIN_HINT)
        items = _list_items(options["levels" if is_discrete else "range"])
        is_numeric = all(isinstance(item, Real | np.bool_) and math.isfinite(item) for item in items)
        if is_discrete and not (items and (is_numeric or all(isinstance(item, str) for item in items))):
            raise SpecError(f"The levels of `{name}` must be finite numbers or strings, not {items}.", _DOMAIN_HINT)
        if not is_discrete and not (is_numeric and len(items) == 2 and items[0] <= items[1]):
            raise SpecError(f"The range of `{name}` must be two finite numbers, the smaller first, not {items}.")
        count = options.get("segments", segments)
        if segments and not (isinstance(count, Integral) and 1 <= int(count) <= MAX_DIMENSION):
            raise SpecError(f"`segments` of `{name}` must be an integer from 1 to {MAX_DIMENSION:,}, not {count!r}.")
        allowed = ("constant",) if is_discrete else ("constant", "linear")
        if (mode := options.get("interpolation", "constant" if is_discrete else interpolation)) not in allowed:
            raise SpecError(f"`interpolation` of `{name}` must be {' or '.join(allowed)}, not {mode!r}.")
        values = np.array(list(dict.fromkeys(items))) if is_discrete else np.array(items, float)
        return cls(name, values, is_discrete, int(count), mode == "linear")

    @property
    def size(self) -> int:
        """The number of coordinates. A linear input has one at each end of each segment."""
        return max(self.segments + self.is_linear, 1)

    def decode_coordinates(self, coordinates: Floats) -> Any:
        if self.is_discrete:
            return self.values[np.minimum(coordinates * len(self.values), len(self.values) - 1).astype(int)]
        low, high = self.values
        return np.where(coordinates < 1, np.minimum(low + coordinates * (high - low), high), high)


def _classify_domain(domain: Any) -> str:
    is_pair = isinstance(domain, Sequence | np.ndarray) and len(items := _list_items(domain)) == 2
    is_range = is_pair and not isinstance(domain, range) and not any(isinstance(item, bool | str) for item in items)
    return "range" if is_range else "levels"


def _list_items(values: Any) -> list[Any]:
    if isinstance(values, set | frozenset):
        return sorted(values, key=lambda value: (not isinstance(value, Real), value))
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return list(values) if isinstance(values, Sequence) and not isinstance(values, str) else [values]


def _round_times(times: Floats, duration: float) -> Floats:
    """Remove the rounding error of multiplied steps, so that 3 * 0.1 is 0.3."""
    return times.round(_TIME_DIGITS - math.ceil(math.log10(duration)))


class InputSpace:
    """Maps points of the unit cube to inputs over `time`.

    `slices` locate each of `channels` in a point, and `coordinate_times` are the times from which coordinates apply.
    """

    def __init__(self, channels: Sequence[Channel], duration: float, time_step: float) -> None:
        self.channels, self.duration, self.time_step = channels, duration, time_step
        self.names = [channel.name for channel in channels]
        if not channels:
            raise SpecError("There is no input or parameter to search.", "Pass `inputs`, with a range for each.")
        if "time" in self.names or len(set(self.names)) < len(self.names):
            raise SpecError("Inputs and parameters need distinct names, other than `time`.")
        self.channel_indices = np.repeat(np.arange(len(channels)), [channel.size for channel in channels])
        if (dimension := len(self.channel_indices)) > MAX_DIMENSION:
            raise SpecError(f"The inputs have {dimension:,} values; the limit is {MAX_DIMENSION:,}.")
        if not (step_count := duration / time_step) <= MAX_SAMPLE_COUNT:
            raise SpecError(f"`duration` / `time_step` is {step_count:g} samples; the limit is {MAX_SAMPLE_COUNT:,}.")
        if step_count + _SEGMENT_TOLERANCE < max(1, *(channel.segments for channel in channels)):
            raise SpecError(f"`time_step`, {time_step:g}, is longer than a segment of `duration`, {duration:g}.")
        self.time = _round_times(np.append(np.arange(math.ceil(step_count - 1e-6)) * time_step, duration), duration)
        stops = np.cumsum([channel.size for channel in channels]).tolist()
        self.slices = [slice(stop - channel.size, stop) for channel, stop in zip(channels, stops, strict=True)]
        fractions = np.concatenate([np.arange(channel.size) / max(channel.segments, 1) for channel in channels])
        self.coordinate_times = _round_times(fractions * duration, duration)
        # 0 for a continuous coordinate.
        self._level_counts = np.array([_count_levels(channel) for channel in channels])[self.channel_indices]

    def snap_points(self, points: Floats) -> Floats:
        points, counts = np.clip(points, 0.0, 1.0), self._level_counts
        if not counts.any():
            return points
        return np.where(counts, np.minimum(np.floor(points * counts), counts - 1) / np.maximum(counts - 1, 1), points)

    def decode_point(self, point: Floats, time: Floats) -> dict[str, Any]:
        """Return each input as a new array over the sorted `time`, and each parameter as a scalar."""
        inputs = {}
        for channel, coordinates in zip(self.channels, self.slices, strict=True):
            values, times = channel.decode_coordinates(point[coordinates]), self.coordinate_times[coordinates]
            if not channel.segments:
                inputs[channel.name] = values.item()
            elif channel.is_linear:
                inputs[channel.name] = np.interp(time, times, values)
            else:
                starts = time.searchsorted(times[1:] - _SEGMENT_TOLERANCE * self.time_step).tolist()
                inputs[channel.name] = values.repeat(np.subtract([*starts, len(time)], [0, *starts]))
        return inputs

    def find_switches(self, point: Floats) -> NDArray[np.intp]:
        """Return the coordinates that differ from their predecessor in the same channel."""
        return np.flatnonzero((np.diff(point) != 0) & (np.diff(self.channel_indices) == 0)) + 1

    def list_breakpoints(self, point: Floats) -> dict[str, list[tuple[float, Any]]]:
        """Return the times and values that define each input, without those that repeat their neighbours."""
        breakpoints = {}
        for channel, coordinates in zip(self.channels, self.slices, strict=True):
            if channel.segments:
                values = channel.decode_coordinates(point[coordinates])
                is_kept = np.append(True, values[1:] != values[:-1])
                is_kept[:-1] |= channel.is_linear & is_kept[1:]
                times = self.coordinate_times[coordinates][is_kept]
                breakpoints[channel.name] = list(zip(times.tolist(), values[is_kept].tolist(), strict=True))
        return breakpoints


def _count_levels(channel: Channel) -> int:
    return len(channel.values) if channel.is_discrete else int(channel.values[0] == channel.values[1])
