"""Timestamps as exact tick counts."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.signals import Clock
from stlkit.signals.arrays import Floats, to_ticks

SECONDS_PER_DAY = 86400


@dataclass(frozen=True, eq=False)
class Timestamps:
    """Timestamps as stored in the source: `ticks[i] * tick_size` is a time in `clock.unit`."""

    ticks: NDArray[Any]
    tick_size: Fraction
    clock: Clock

    @property
    def earliest(self) -> Fraction:
        return Fraction(self.ticks.min().item()) * self.tick_size

    def format_tick(self, tick: Any) -> str:
        return self.clock.format_time(float(tick) * float(self.tick_size)).removeprefix("time ")

    def compute_elapsed(self, origin: Fraction) -> Floats:
        """Return the times relative to `origin`, each the float nearest to the exact difference."""
        shift, scale = origin / self.tick_size, 1
        if self.ticks.dtype.kind == "i" and shift.denominator == 1:
            ticks = self.ticks - int(shift)
        elif shift == 0 and self.ticks.dtype == np.float64:
            ticks = self.ticks
        else:
            dtype = self.ticks.dtype if self.ticks.dtype.kind == "f" else np.float64
            ticks, scale = to_ticks(np.append(self.ticks, np.array(float(shift), dtype)))
            ticks = np.maximum(ticks[:-1] - ticks[-1], 0)
        return self.scale_ticks(ticks, scale)

    def scale_ticks(self, ticks: NDArray[Any], scale: int) -> Floats:
        """Return `ticks * tick_size / scale`."""
        floats: Floats = ticks.astype(np.float64, copy=False)
        if self.tick_size == scale:
            return floats
        return floats * self.tick_size.numerator / (self.tick_size.denominator * scale)
