"""The outcome of one requirement on one log. Times count from the log's first row."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from stlkit.results.base import Verdict
from stlkit.results.blocks import MarkedInterval
from stlkit.signals import Clock, Floats

CauseKind = Literal["pending", "gap", "stale", "missing", "undefined", "late", "history", "shortfall"]

_NO_ROWS = np.empty((0, 3))
_TIME_DECIMALS = 9
_DISPLAY_RESOLUTION = 500


def coalesce_intervals(starts: Floats, ends: Floats, duration: float) -> tuple[tuple[float, float], ...]:
    """Merge sorted intervals that are too close to distinguish on an axis of length `duration`."""
    if len(starts) > 1:
        is_separate = starts[1:] - ends[:-1] > duration / _DISPLAY_RESOLUTION
        starts, ends = starts[np.append(True, is_separate)], ends[np.append(is_separate, True)]
    return tuple(zip(starts.tolist(), ends.tolist(), strict=True))


class Episode(NamedTuple):
    """The first and last instant of consecutive violations, and their lowest robustness."""

    start: float
    end: float
    worst: float


class Episodes(Sequence[Episode]):
    """Episodes in time order, stored as the `rows` of one array. `margins` has the lowest margin of each."""

    def __init__(self, rows: Floats = _NO_ROWS, margins: Floats | None = None) -> None:
        self.rows, self.margins = rows, rows[:, 2] if margins is None else margins

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> Episodes: ...
    def __getitem__(self, index: int | slice) -> Episode | Episodes:
        if isinstance(index, slice):
            return Episodes(self.rows[index], self.margins[index])
        return Episode(*self.rows[index].tolist())

    def __iter__(self) -> Iterator[Episode]:
        return map(Episode._make, self.rows.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self)) if len(self) <= 5 else f"[{self[0]}, ... {len(self):,} in total]"

    def to_json(self) -> list[dict[str, float]]:
        starts, ends = self.rows[:, :2].round(_TIME_DECIMALS).T.tolist()
        rows = zip(starts, ends, self.rows[:, 2].tolist(), self.margins.tolist(), strict=True)
        return [{"start": start, "end": end, "worst": worst, "margin": margin} for start, end, worst, margin in rows]


@dataclass(frozen=True, slots=True)
class UnknownCause:
    """Why a value is unknown from `time` on, and the responsible `signal`, if any."""

    kind: CauseKind
    text: str
    time: float = 0.0
    signal: str | None = None


@dataclass(frozen=True, slots=True)
class EffectFrequency:
    """How often the effect of an `expect` rule followed its cause. A duration counts as the samples that it covers."""

    expected: float
    occurrences: int
    followed: int
    independent: float
    p_value: float
    observed: float | None


class Outcome(NamedTuple):
    """One requirement on one log.

    `explanation` says why it failed or is inconclusive. `triggers` counts the rising edges of an implication's
    antecedent, `left_out` counts the skipped warm-up instants, and `unknown_intervals` could not be decided.
    `margin` is the robustness with each trigger taken as true or false.
    """

    log: str
    requirement: str
    verdict: Verdict
    robustness: float | None = None
    explanation: str = ""
    episodes: Episodes = Episodes()
    causes: tuple[UnknownCause, ...] = ()
    triggers: int | None = None
    notes: tuple[str, ...] = ()
    frequency: EffectFrequency | None = None
    left_out: int = 0
    unknown_intervals: tuple[tuple[float, float], ...] = ()
    clock: Clock = Clock()
    duration: float = 0.0
    margin: float | None = None

    def __repr__(self) -> str:
        reason = f": {self.explanation}" if self.explanation else ""
        return f"<{self.requirement} on {self.log}: {self.verdict}, robustness {self.robustness}{reason}>"

    @property
    def vacuous(self) -> bool:
        """Whether it passed only because its trigger never fired, or its window was empty."""
        return self.verdict == "pass" and self.triggers == 0

    def get_marked_intervals(self) -> list[MarkedInterval]:
        """Return the intervals to mark on a time axis: the unknown ones, then the episodes."""
        violated = coalesce_intervals(self.episodes.rows[:, 0], self.episodes.rows[:, 1], self.duration)
        intervals: list[MarkedInterval] = [(start, end, "warning") for start, end in self.unknown_intervals]
        intervals += [(start, end, "bad") for start, end in violated]
        return intervals

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "log": self.log,
            "requirement": self.requirement,
            "verdict": self.verdict,
            "robustness": self.robustness,
            "margin": self.margin,
            "episodes": self.episodes.to_json() if self.episodes else [],
            "explanation": self.explanation,
            "causes": [asdict(cause) for cause in self.causes],
            "triggers": self.triggers,
            "vacuous": self.vacuous,
            "left_out": self.left_out,
            "notes": list(self.notes),
        }
        if self.frequency:
            data["frequency"] = asdict(self.frequency)
        return data


@dataclass(frozen=True, slots=True)
class UncheckedLog:
    log: str
    error: str


@dataclass(frozen=True, eq=False)
class FormulaValues:
    """A formula over `time`: `truth` is 1, -1 or 0 (unknown), and `lower` and `upper` bound its robustness."""

    time: Floats
    truth: Floats
    lower: Floats
    upper: Floats

    @property
    def robustness(self) -> Floats:
        """The bound that decides the truth value, or NaN where that is unknown."""
        return np.where(self.truth > 0, self.lower, np.where(self.truth < 0, self.upper, np.nan))
