"""Ranks outcomes, requirements and logs, worst first."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from stlkit.errors import DataError
from stlkit.language.ast import Formula
from stlkit.results.base import Status, Verdict
from stlkit.results.verdicts import Outcome, UncheckedLog

VERDICT_RANKS = {"fail": 0, "inconclusive": 1, "pass": 2}


def get_severity(outcome: Outcome) -> tuple[int, float, float]:
    """Return the sort key that puts the worst outcome first: by verdict, then by margin, then by robustness."""
    robustness = math.inf if outcome.robustness is None else outcome.robustness
    return VERDICT_RANKS[outcome.verdict], robustness if outcome.margin is None else outcome.margin, robustness


def find_min_robustness(outcomes: Iterable[Outcome], verdict: Verdict) -> float | None:
    """Return the lowest robustness among `outcomes` with `verdict`. It need not be that of the lowest margin."""
    values = (outcome.robustness for outcome in outcomes if outcome.verdict == verdict)
    return min((value for value in values if value is not None), default=None)


@dataclass(frozen=True)
class OutcomeSummary:
    """The verdict counts and the worst outcome of one requirement, or of one log."""

    name: str
    failed: int
    inconclusive: int
    passed: int
    vacuous: int
    worst: Outcome
    robustness: float | None


@dataclass(frozen=True, repr=False)
class RankedOutcomes:
    """The `outcomes` of a check, ordered by log, and their rankings.

    `unitless_bound_units` are the units of the logs' clocks, if a bound has no unit.
    """

    outcomes: Sequence[Outcome]
    formulas: Mapping[str, Formula]
    unchecked: Sequence[UncheckedLog]
    unitless_bound_units: Sequence[str]
    descriptions: Mapping[str, str] = field(default_factory=dict, kw_only=True)  # Of the requirements that have one.

    @cached_property
    def worst(self) -> Outcome:
        """The most severe outcome. Raises `DataError` if no log could be checked."""
        if not self.outcomes:
            raise DataError(self.unchecked[0].error)
        return min(self.outcomes, key=get_severity)

    @property
    def verdict(self) -> Verdict:
        """The worst verdict, which is never "pass" if a log is unchecked."""
        if self.unchecked and not (self.outcomes and self.worst.verdict == "fail"):
            return "inconclusive"
        return self.worst.verdict

    @property
    def status(self) -> Status:
        return "error" if self.unchecked else self.verdict

    @cached_property
    def by_requirement(self) -> list[OutcomeSummary]:
        """The requirements, by decreasing number of failed logs."""
        return sorted(self._summarize_by("requirement"), key=lambda summary: (-summary.failed, -summary.inconclusive))

    @cached_property
    def by_log(self) -> list[OutcomeSummary]:
        """The logs, by the severity of their worst outcome."""
        return sorted(self._summarize_by("log"), key=lambda summary: get_severity(summary.worst))

    def _summarize_by(self, attribute: Literal["requirement", "log"]) -> Iterator[OutcomeSummary]:
        groups: dict[str, list[Outcome]] = {}
        for outcome in self.outcomes:
            groups.setdefault(getattr(outcome, attribute), []).append(outcome)
        for name, group in groups.items():
            counts, worst = Counter(outcome.verdict for outcome in group), min(group, key=get_severity)
            vacuous = sum(outcome.vacuous for outcome in group)
            robustness = find_min_robustness(group, worst.verdict)
            yield OutcomeSummary(
                name, counts["fail"], counts["inconclusive"], counts["pass"], vacuous, worst, robustness
            )
