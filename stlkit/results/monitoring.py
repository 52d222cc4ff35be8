"""The results of `watch`: violations while the stream runs, and verdicts when it ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stlkit.results.base import STATUS_TONES, Result, Status, Verdict, combine_statuses
from stlkit.results.blocks import Block, Note, Table
from stlkit.signals import Clock


@dataclass(frozen=True)
class Violation:
    """`requirement` is false from `start`, which was decided at `known_at`. `worst` is the lowest robustness so far."""

    requirement: str
    start: float
    known_at: float
    worst: float
    explanation: str
    clock: Clock

    def __str__(self) -> str:
        reason = self.explanation or f"robustness {self.worst:g}"
        return f"{self.requirement} fails at {self.clock.format_time(self.start)}: {reason}"

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "clock"}


@dataclass(frozen=True)
class StreamOutcome:
    requirement: str
    verdict: Verdict
    episodes: int


@dataclass(frozen=True)
class WatchResult(Result):
    outcomes: Sequence[StreamOutcome]

    def get_blocks(self) -> Sequence[Block]:
        rows = [
            (outcome.requirement, Note(outcome.verdict, STATUS_TONES[outcome.verdict]), outcome.episodes)
            for outcome in self.outcomes
        ]
        blocks: list[Block] = [Table("At the end of the stream", ["requirement", "verdict", "episodes"], rows)]
        if any(outcome.verdict == "inconclusive" for outcome in self.outcomes):
            blocks.append(Note("Inconclusive: a deadline was still open, or a value was missing or stale.", "faint"))
        return blocks

    def to_json(self) -> dict[str, Any]:
        return {"results": [vars(outcome) for outcome in self.outcomes]}

    @property
    def status(self) -> Status:
        return combine_statuses(outcome.verdict for outcome in self.outcomes)
