"""`stlkit.Monitor`."""

import math
import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from datetime import timedelta
from numbers import Real
from typing import Any, Self

import numpy as np

from stlkit.api.robustness import INSTALLED_FUNCTIONS
from stlkit.checking.requirements import CompiledRequirement
from stlkit.engine import Functions
from stlkit.engine.backends.piecewise.fast_update import make_update_function
from stlkit.errors import SpecError, StlkitError, suggest_name
from stlkit.language import ast, parse
from stlkit.language.lints import find_first_instant_read
from stlkit.language.overridable import apply_overrides
from stlkit.monitoring.robustness import RobustnessStream
from stlkit.monitoring.samples import SECONDS_CLOCK, SampleBatcher
from stlkit.monitoring.verdicts import RequirementMonitor
from stlkit.results.base import Verdict
from stlkit.signals import Floats


class Monitor:
    """Evaluates a formula on samples as they arrive, in memory bounded by its windows.

    It returns the formula's robustness at each instant once no later sample can change it, or for
    `always (body)` that of the body. A value whose window contains a NaN is NaN. It can be copied and
    pickled, and is not thread-safe.

    Args:
        formula: Text, or the result of `parse`.
        holds: For the verdict, the seconds for which a signal's value stays valid, instead of the default limit.
        functions: The functions that the formula may call besides the built-in ones; by default, those of plugins.

    Raises:
        SpecError: `formula` or `holds` is invalid, or an unbounded future operator is nested in another.
    """

    def __init__(
        self,
        formula: ast.Formula | str,
        *,
        holds: Mapping[str, float] | None = None,
        functions: Functions = INSTALLED_FUNCTIONS,
    ) -> None:
        requirement = CompiledRequirement.from_formula("", apply_overrides(parse(formula), functions))
        hold_seconds = _validate_holds(holds or {}, requirement.signals)
        self._monitor = RequirementMonitor(requirement, SECONDS_CLOCK, hold_seconds, functions)
        reported = requirement.body if requirement.window == ast.UNBOUNDED else requirement.formula
        self._robustness, self._batcher = RobustnessStream(reported, functions), SampleBatcher(self._monitor)
        self._reads_signals = bool(requirement.signals)
        self._bind_fast_path()

    def _bind_fast_path(self) -> None:
        self._record = self._robustness.buffer.record
        self._record.min_time = math.inf if self._monitor.is_closed else self._batcher.min_fast_path_time
        if type(self).update is Monitor.update:  # Ordinary samples take a native path; `update` is its fallback.
            vars(self)["update"] = make_update_function(self._robustness.buffer, self.update)

    def __getstate__(self) -> dict[str, Any]:
        self._drain_buffer()
        return {name: value for name, value in vars(self).items() if name not in ("update", "_record")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind_fast_path()

    def __copy__(self) -> Self:
        """A copy continues independently of the original."""
        return deepcopy(self)

    def update(self, time: Any, values: Mapping[str, Any]) -> float | None:
        """Process one sample, and return the robustness at the latest instant that became final, or None.

        Args:
            time: Seconds or a datetime, no earlier than the previous sample.
            values: A value for each signal. An omitted signal keeps its last value.

        Raises:
            StlkitError: The sample is invalid, in which case it is not stored, or the monitor is closed.
        """
        if not isinstance(values, Mapping):
            raise StlkitError("A sample must be a mapping from names to values.", 'Write {"x": 1.5}.')
        final_values = self.extend([time], {name: [value] for name, value in values.items()})
        return final_values[-1].item() if len(final_values) else None

    def extend(self, times: Any, values: Mapping[str, Any]) -> Floats:
        """Like `update`, for an array of `times` and arrays of `values`. Return all values that became final."""
        if (final_values := self._robustness.buffer.push_chunk(times, values)) is not None:
            return final_values
        if self._monitor.is_closed:
            raise StlkitError("This monitor is closed.")
        if self._record.size:
            self._drain_buffer()
            return Monitor.extend(self, times, values)  # The journal may have been full.
        time, signals = self._batcher.validate_samples(times, values)
        final_values = self._robustness.feed(time, signals) if signals or not self._reads_signals else np.empty(0)
        self._batcher.add_samples(time, signals, {})
        self._record.min_time = self._batcher.min_fast_path_time
        return final_values

    @property
    def verdict(self) -> Verdict:
        """The verdict so far: "pass", "fail" or "inconclusive". A pass or a fail is final."""
        if find_first_instant_read(self._monitor.requirement.formula):
            warnings.warn("This verdict is about the first instant only. Write `always (...)`.", stacklevel=2)
        self._drain_buffer()
        self._batcher.flush()
        return self._monitor.verdict

    def close(self) -> Floats:
        """End the stream, and return the remaining values. `verdict` then equals that of `check`.

        Raises:
            DataError: No sample contained one of the formula's signals.
        """
        if self._monitor.is_closed:
            return np.empty(0)
        self._drain_buffer()
        self._record.min_time = math.inf
        self._batcher.flush()
        self._monitor.close()
        self._batcher.require_all_signals()
        return self._robustness.close()

    def _drain_buffer(self) -> None:
        if self._record.size:
            self._batcher.add_samples(*self._robustness.drain())


def _validate_holds(holds: Mapping[str, Any], signals: Sequence[str]) -> dict[str, float]:
    seconds = {name: hold.total_seconds() if isinstance(hold, timedelta) else hold for name, hold in holds.items()}
    for name, hold in seconds.items():
        if name not in signals:
            raise SpecError(f"`holds` names `{name}`, which the formula does not read.", suggest_name(name, signals))
        if not isinstance(hold, Real) or not float(hold) >= 0:
            raise SpecError(f"The hold of `{name}` cannot be {hold!r}.", "Give seconds, or `math.inf`.")
    return seconds
