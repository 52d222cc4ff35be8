"""The result of `check`: every requirement on every log."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Protocol

from stlkit.errors import DataError, SpecError, suggest_name
from stlkit.results.base import Result
from stlkit.results.baseline import Comparison
from stlkit.results.blocks import Block, Chart, Figure, Note, Table
from stlkit.results.check_page import (
    describe_with_charts,
    make_all_charts,
    make_pass_sections,
    make_requirement_sections,
    make_verdict_map,
)
from stlkit.results.check_report import (
    describe_outcomes,
    make_check_blocks,
    make_headline,
    note_ignored_files,
    select_detailed_outcomes,
)
from stlkit.results.provenance import Provenance
from stlkit.results.ranking import OutcomeSummary, RankedOutcomes, find_min_robustness, get_severity
from stlkit.results.report import Report
from stlkit.results.verdicts import Episode, Episodes, FormulaValues, Outcome, UnknownCause

_MAX_FIGURES = 12


class Evidence(Protocol):
    """Recomputes details from the logs on demand, as they are too large to retain for thousands of logs."""

    def make_figure(self, outcome: Outcome) -> Figure: ...

    def make_charts(self, outcome: Outcome, with_plots: bool) -> Sequence[Chart]: ...

    def evaluate_subformulas(self, outcome: Outcome) -> dict[str, FormulaValues]: ...

    def explain_episode(self, outcome: Outcome, episode: Episode) -> str: ...


@dataclass(frozen=True, repr=False)
class CheckResult(RankedOutcomes, Result):
    """A sequence of outcomes. `robustness`, `episodes` and similar attributes are those of the worst one.

    `ignored_files` are the files of the checked directories that are not logs. `comparison` has the changes
    since the baseline, if one was given. The report shows the subformula tracks of the `explained` requirements.
    """

    evidence: Evidence
    ignored_files: Sequence[str] = ()
    provenance: Provenance = field(default_factory=Provenance)
    comparison: Comparison | None = None
    explained: Sequence[str] = ()

    def __iter__(self) -> Iterator[Outcome]:
        return iter(self.outcomes)

    def __len__(self) -> int:
        return len(self.outcomes)

    def __bool__(self) -> bool:
        """True only for a pass, so that `assert check(...)` can fail."""
        return self.status == "pass"

    def __getitem__(self, key: int | str | tuple[str, str]) -> Outcome:
        """Return the outcome at an index or for `log, requirement`, or a requirement's worst outcome.

        Raises `SpecError` for an unknown requirement, and `DataError` for an unknown log.
        """
        if isinstance(key, int):
            return self.outcomes[key]
        log, requirement = key if isinstance(key, tuple) else (None, key)
        if requirement not in self.formulas:
            raise SpecError(f"there is no requirement `{requirement}`", suggest_name(requirement, self.formulas))
        matches = [outcome for outcome in self if outcome.requirement == requirement and log in (None, outcome.log)]
        if not matches:
            raise DataError(f"no log `{log}` was checked", suggest_name(log or "", {outcome.log for outcome in self}))
        return min(matches, key=get_severity)

    def __repr__(self) -> str:
        reason = f": {self.explanation}" if self.outcomes and self.explanation else ""
        return f"<{make_headline(self).text}{reason}>"

    @property
    def robustness(self) -> float | None:
        return find_min_robustness(self, self.verdict)

    @property
    def margin(self) -> float | None:
        return None if self.verdict == "inconclusive" else self.worst.margin

    @property
    def episodes(self) -> Episodes:
        return self.worst.episodes

    @property
    def explanation(self) -> str:
        return self.worst.explanation

    @property
    def causes(self) -> tuple[UnknownCause, ...]:
        return self.worst.causes

    @property
    def triggers(self) -> int | None:
        return self.worst.triggers

    @property
    def notes(self) -> tuple[str, ...]:
        return self.worst.notes

    @property
    def vacuous(self) -> bool:
        """Whether any requirement passed only because its trigger never fired."""
        return any(outcome.vacuous for outcome in self)

    def subformulas(self, outcome: Outcome | None = None) -> dict[str, FormulaValues]:
        """Return each subformula's values, keyed by its text, for `outcome` (default: the worst)."""
        return self.evidence.evaluate_subformulas(outcome or self.worst)

    def explain(self, episode: Episode, outcome: Outcome | None = None) -> str:
        """Return the explanation of any `episode` of `outcome` (default: the worst). `explanation` covers the first."""
        return self.evidence.explain_episode(outcome or self.worst, episode)

    def explain_requirement(self, name: str, log: str | None = None) -> Report:
        """Return a report with the subformula tracks of the requirement `name` on `log` (default: its worst log).

        Raises `SpecError` for an unknown requirement, and `DataError` for an unknown log.
        """
        outcome = self[name] if log is None else self[log, name]
        charts = make_all_charts([outcome], partial(self.evidence.make_charts, with_plots=False))
        return Report(list(describe_with_charts(self, outcome, charts[name, outcome.log])))

    def get_blocks(self) -> Sequence[Block]:
        details = [block for name in self.explained if self.outcomes for block in self.explain_requirement(name).blocks]
        return self._make_blocks(details or describe_outcomes(self))

    def get_page_blocks(self) -> Sequence[Block]:
        make_charts = partial(self.evidence.make_charts, with_plots=True)
        headline, *blocks = self._make_blocks(make_requirement_sections(self, make_charts))
        passes = make_pass_sections(self, make_charts)
        return [headline, *make_verdict_map(self), *blocks, *passes, self.provenance.to_table()]

    def _make_blocks(self, details: Iterable[Block]) -> list[Block]:
        blocks = list(make_check_blocks(self, [*(self.comparison.make_blocks() if self.comparison else ()), *details]))
        if options := self.provenance.format_options():
            blocks.append(Note(f"Checked with {options}.", "faint"))
        return [*blocks, *note_ignored_files(self.ignored_files)]

    def to_table(self) -> Table:
        columns = ["log", "requirement", "verdict", "robustness", "episodes", "triggers", "vacuous", "explanation"]
        columns.append("margin")
        rows = [
            [len(outcome.episodes) if column == "episodes" else getattr(outcome, column) for column in columns]
            for outcome in self
        ]
        for row, outcome in zip(rows, self, strict=True):
            row.append(self.descriptions.get(outcome.requirement, ""))
        return Table("Verdicts", [*columns, "description"], rows)

    def get_figures(self) -> Sequence[Figure]:
        worst = sorted((summary.worst for summary in self.by_requirement), key=get_severity)
        unique = {id(outcome): outcome for outcome in [*select_detailed_outcomes(self), *worst]}
        figures = []
        for outcome in list(unique.values())[:_MAX_FIGURES]:
            with suppress(DataError):  # The log may have been deleted or lack a signal; its verdict remains valid.
                figures.append(self.evidence.make_figure(outcome))
        return [figure for figure in figures if figure.plots]

    def to_json(self) -> dict[str, Any]:
        return {
            "results": [outcome.to_json() for outcome in self],
            "status": self.status,
            "errors": list(map(asdict, self.unchecked)),
            "ignored": list(self.ignored_files),
            "requirements": dict(self.formulas),
            "descriptions": dict(self.descriptions),
            "provenance": self.provenance.to_json(),
            "baseline": self.comparison and self.comparison.to_json(),
            "bare_bounds": list(self.unitless_bound_units),
            "summary": {
                "requirements": [_summary_to_json(summary, "requirement", "log") for summary in self.by_requirement],
                "logs": [_summary_to_json(summary, "log", "requirement") for summary in self.by_log],
            },
        }


def _summary_to_json(summary: OutcomeSummary, name_key: str, worst_key: str) -> dict[str, Any]:
    return {
        name_key: summary.name,
        "verdict": summary.worst.verdict,
        "robustness": summary.robustness,
        "margin": summary.worst.margin,
        f"worst_{worst_key}": getattr(summary.worst, worst_key),
        **{key: getattr(summary, key) for key in ("failed", "inconclusive", "passed", "vacuous")},
    }
