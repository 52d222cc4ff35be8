"""Signals on one time axis: the engine's input."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from stlkit.signals.arrays import Floats
from stlkit.signals.clock import Clock

TEXT_VIEW_SUFFIX = "\ntext"
RESIDUAL_SUFFIX = "\nresidual"  # Names the column of a signal's `Series.residuals`. No spec can spell it.


def get_text_view_name(name: str) -> str:
    """Return the name under which a frame has the `Series.text_view` of the signal `name`. No spec can spell it."""
    return name + TEXT_VIEW_SUFFIX


@dataclass(frozen=True, eq=False)
class Frame:
    """Each signal's value at each instant of `time`, or NaN where it is unknown.

    The log spans 0 to `end`, which may extend beyond `time` on either side. `first_valid_indices` omits signals that
    are valid at index 0. `sample_masks` marks the instants at which a signal was sampled, for `rate` and `updated`;
    it omits signals sampled at every instant.
    """

    time: Floats
    values: Mapping[str, Floats]
    end: float
    clock: Clock = field(default_factory=Clock)
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    first_valid_indices: Mapping[str, int] = field(default_factory=dict)
    sample_masks: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)

    def slice_rows(self, start: int, stop: int) -> Frame:
        """Return a view of the rows `start:stop`."""
        first_valid = self.first_valid_indices.items()
        return replace(
            self,
            time=self.time[start:stop],
            values={name: values[start:stop] for name, values in self.values.items()},
            first_valid_indices={name: min(index, stop) - start for name, index in first_valid if index > start},
            sample_masks={name: mask[start:stop] for name, mask in self.sample_masks.items()},
        )

    def concatenate(self, later: Frame) -> Frame:
        """Return this frame followed by `later`, whose `categories` must extend this frame's."""
        frames, first_valid = (self, later), self.first_valid_indices.items()
        return replace(
            later,
            time=np.concatenate([frame.time for frame in frames]),
            values={  # A stream has residuals only from the first chunk that needs them.
                name: np.concatenate([frame.values.get(name, np.zeros(len(frame.time))) for frame in frames])
                for name in {**self.values, **later.values}
            },
            first_valid_indices={name: index + later.first_valid_indices.get(name, 0) for name, index in first_valid},
            sample_masks={
                name: np.concatenate([frame.sample_masks.get(name, np.ones(len(frame.time), bool)) for frame in frames])
                for name in {*self.sample_masks, *later.sample_masks}
            },
        )
