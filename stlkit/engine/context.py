"""The input of an evaluation: values by name, and their time axis."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stlkit.engine.ir import Leaf
from stlkit.engine.native.edge_kernels import EDGE_STEP, Edge, fill_edge_indices, find_array_period
from stlkit.engine.native.pointers import Address, Ints, get_address
from stlkit.errors import DataError, suggest_name
from stlkit.language.functions import DEFAULT_CONSTANTS
from stlkit.signals import Clock, Floats, Frame, Traces

type Array = Any  # A numpy array or a torch tensor.
type Functions = Mapping[str, Callable[..., Any]]

DEFAULT_VALUES = {name: np.float64(value) for name, value in DEFAULT_CONSTANTS.items()}
STEP_CLOCK, SECONDS_CLOCK = Clock(), Clock("s")


@dataclass(slots=True)
class EvaluationContext:
    """Values that broadcast to `shape`, on times that never decrease within a trace.

    Without `offsets`, the last axis is time and all traces share `time`. With `offsets`, arrays are flat
    concatenations of the traces. `end` is the end time of the log, or NaN for each trace's last instant.
    `categories`, `first_valid_indices` and `sample_masks` are as in `Frame`. A reused context has a `leaf_cache`,
    which holds each leaf's values and the functions that computed them.
    """

    values: Mapping[str, Array]
    shape: tuple[int, ...]
    time: Floats | None = None
    clock: Clock = STEP_CLOCK
    offsets: Ints | None = None
    end: float = math.nan
    functions: Functions | None = None
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    first_valid_indices: Mapping[str, int] | None = None
    sample_masks: Mapping[str, NDArray[np.bool_]] | None = None
    leaf_cache: dict[Leaf, tuple[Floats, Functions]] | None = None
    _sampling_period: float | None = None

    @classmethod
    def from_frame(cls, frame: Frame, functions: Functions | None) -> Self:
        time = np.ascontiguousarray(frame.time, np.float64)
        metadata = frame.categories, frame.first_valid_indices, frame.sample_masks
        return cls(frame.values, time.shape, time, frame.clock, None, float(frame.end), functions, *metadata)

    @classmethod
    def from_traces(cls, traces: Traces, functions: Functions | None) -> Self:
        offsets = np.ascontiguousarray(traces.offsets, np.int64)
        time = None if traces.time is None else np.ascontiguousarray(traces.time, np.float64)
        shape = (int(offsets[-1]),)
        return cls(
            DEFAULT_VALUES | dict(traces.signals),
            shape,
            time,
            traces.clock,
            offsets,
            math.nan,
            functions,
            traces.categories,
        )

    def get_value(self, name: str) -> Array:
        if name not in self.values:
            raise DataError(f"The data has no signal `{name}`.", suggest_name(name, self.values))
        return self.values[name]

    def get_constants(self, names: tuple[str, ...]) -> dict[str, float]:
        """Return the scalar values of `names`, which occur in bounds."""
        for name in names:
            if np.ndim(self.get_value(name)):
                raise DataError(f"`{name}` is in a bound, so it must be a single number and not a signal.")
        return {name: float(self.values[name].item()) for name in names}

    def get_times(self) -> Floats:
        """Return the time of each instant, which defaults to its index within its trace."""
        if self.time is None:
            self.time = np.arange(float(self.shape[-1])) - self.get_row_starts()
        return self.time

    def get_row_starts(self) -> Any:
        """Return, for each instant, the index at which its trace starts."""
        return 0 if self.offsets is None else np.repeat(self.offsets[:-1], np.diff(self.offsets))

    def get_lengths(self) -> Ints:
        return np.full(math.prod(self.shape[:-1]), self.shape[-1]) if self.offsets is None else np.diff(self.offsets)

    def get_trace(self, index: int) -> EvaluationContext:
        """Return the context of one trace, counted along the flattened batch axes."""
        if self.offsets is not None:
            return replace(self.slice_rows(*self.offsets[index : index + 2].tolist()), offsets=None)
        if len(self.shape) == 1:
            return self
        position = np.unravel_index(index, self.shape[:-1])
        values = {
            name: np.broadcast_to(array, self.shape)[position] if array.ndim else array
            for name, array in self.values.items()
        }
        return replace(self, values=values, shape=self.shape[-1:], time=self.get_times())

    def slice_rows(self, start: int, stop: int) -> EvaluationContext:
        """Return a view of the rows `start:stop` of a flat context."""
        if self.shape == (stop - start,):
            return self
        values = {name: array[start:stop] if array.ndim else array for name, array in self.values.items()}
        first_valid = {name: index - start for name, index in (self.first_valid_indices or {}).items() if index > start}
        masks = {name: mask[start:stop] for name, mask in (self.sample_masks or {}).items()}
        metadata = self.end, self.functions, self.categories, first_valid, masks
        return EvaluationContext(values, (stop - start,), self.get_times()[start:stop], self.clock, None, *metadata)

    def get_common_period(self) -> float:
        """Like `get_sampling_period`, also for traces that each have their own times."""
        if self.offsets is None or not self.shape[-1]:
            return self.shape[-1] and self.get_sampling_period()
        time, starts = self.get_times(), self.get_row_starts()
        steps, elapsed = np.arange(len(time)) - starts, time - time[starts]
        period = elapsed[longest := steps.argmax()] / max(steps[longest], 1)
        return (
            float(period)
            if np.abs(elapsed - steps * period).max() <= 4 * np.spacing(np.abs(time).max()) < period / 100
            else 0.0
        )

    def get_layout(self, needs_times: bool, period: float = 0.0) -> tuple[int, Address, Address, float, float]:
        """Return the fields of a `TraceLayout`."""
        times = get_address(self.get_times()) if needs_times else 0
        if self.offsets is None:
            return self.shape[-1], 0, times, period, self.end
        return int(np.diff(self.offsets).max(initial=0)), get_address(self.offsets), times, period, self.end

    def get_edge_indices(self, edge: Edge, past: bool, instants: range | None = None) -> Ints:
        """Return the index of `edge` along the last axis, at `instants` (default: all)."""
        if instants is not None and self.offsets is not None:
            return self.get_edge_indices(edge, past)[instants.start : instants.stop]
        instants = range(self.shape[-1]) if instants is None else instants
        out, row_count = np.empty(len(instants), np.int64), 1 if self.offsets is None else len(self.offsets) - 1
        layout = self.get_layout(edge.mode != EDGE_STEP)
        fill_edge_indices(edge.mode, edge.offset, past, layout, row_count, instants.start, instants.stop, out)
        return out

    def get_sampling_period(self) -> float:
        """Return the uniform period of `time`, or 0.0 if it is irregular or stops before `end`."""
        if self._sampling_period is None:
            time = self.get_times()
            self._sampling_period = find_array_period(time) if self.offsets is None and not self.end > time[-1] else 0.0
        return self._sampling_period
