"""The verdict policy, shared by batch checks and streams."""

from typing import Protocol

from stlkit.checking.requirements import CompiledRequirement
from stlkit.engine import Boundaries
from stlkit.results.base import Verdict
from stlkit.signals import Floats
from stlkit.signals.expiry import HOLD_INTERVAL_COUNT

_WARMUP_LIMITS = (2, 0.5), (10, 0.1)  # Intervals of the signal, and the fraction of the log that they may cover.
_MIN_WARMUP_FRACTION = 0.01
_RELATIVE_TOLERANCE = 1e-9


class RequirementBounds(Protocol):
    """Queries on the robustness bounds of one requirement. Each may cost an evaluation, so they are methods."""

    requirement: CompiledRequirement

    def is_violated(self) -> bool:
        """Whether the requirement is false for all values of the unknowns."""

    def is_satisfied(self, ignored_boundaries: Boundaries) -> bool:
        """Whether it is true for all values of the unknowns, except those caused by `ignored_boundaries`."""

    def has_instants_after_warmup(self) -> bool:
        """Whether it is an `always` whose window is not entirely warm-up."""

    def all_signals_start_in_warmup(self) -> bool:
        """Whether `starts_in_warmup` is true of each signal that has no value at time zero."""

    def warmup_hides_no_trigger(self) -> bool:
        """Whether the requirement's `warmup_guard` is true."""


def decide_verdict(bounds: RequirementBounds, allow_pending: bool, is_closed: bool = True) -> Verdict:
    """Return the verdict at time zero. On a log that is not yet closed, a pass or a fail is final."""
    if skips_late_start(bounds):
        return "inconclusive"
    if bounds.is_violated():
        return "fail"
    if bounds.is_satisfied(()):
        return "pass"
    if allow_pending and not is_closed:  # Later samples may still violate what is pending.
        return "inconclusive"
    ignored_boundaries = select_ignored_boundaries(bounds, allow_pending)
    return "pass" if ignored_boundaries and bounds.is_satisfied(ignored_boundaries) else "inconclusive"


def skips_late_start(bounds: RequirementBounds) -> bool:
    """Whether an unbounded aggregate, which starts when its signals do, leaves out more than a warm-up."""
    return bounds.requirement.has_unbounded_aggregate and not bounds.all_signals_start_in_warmup()


def select_ignored_boundaries(bounds: RequirementBounds, allow_pending: bool) -> Boundaries:
    """Return the boundaries of the log whose unknowns do not prevent a pass."""
    pending: Boundaries = ("end",) if allow_pending else ()
    skips_warmup = bounds.all_signals_start_in_warmup() and bounds.has_instants_after_warmup()
    return ("start", *pending) if skips_warmup and bounds.warmup_hides_no_trigger() else pending


def starts_in_warmup(start_time: float, distinct_times: Floats, end_time: float) -> bool:
    """Whether a signal's first valid value, at `start_time`, is soon enough to skip the time before it.

    The interval is the mean over the first 33 `distinct_times`, so a stream needs to keep only those.
    """
    times = distinct_times[: HOLD_INTERVAL_COUNT + 1]
    interval = (times[-1] - times[0]) / max(len(times) - 1, 1)
    limits = (min(count * interval, fraction * end_time) for count, fraction in _WARMUP_LIMITS)
    limit = max(_MIN_WARMUP_FRACTION * end_time, *limits)
    return bool(start_time <= limit * (1 + _RELATIVE_TOLERANCE))
