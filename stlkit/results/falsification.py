"""The result of `falsify`: a counterexample or the closest run, for each requirement."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import numpy as np

from stlkit.errors import SpecError, suggest_name
from stlkit.results.base import STATUS_TONES, Result, Status, Verdict, combine_statuses
from stlkit.results.blocks import Block, Cell, Figure, Heading, Line, Note, Plot, Table
from stlkit.results.check_report import describe_outcome
from stlkit.results.checks import CheckResult
from stlkit.results.formatting import format_count
from stlkit.results.ranking import get_severity
from stlkit.results.verdicts import Outcome
from stlkit.signals import Floats, Log, Series

type FindingStatus = Literal["falsified", "unconfirmed", "not falsified"]
type StopReason = Literal["falsified", "budget", "exhausted", "interrupted"]

_MAX_EPISODES, _MAX_FAILURE_MESSAGES, _MAX_INPUT_PLOTS = 4, 5, 6
_STOP_NOTES = {
    "exhausted": "The search stopped early: it found no further input that is new and meets any assumption.",
    "interrupted": "The search was interrupted. These are the best runs so far.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    """The counterexample to one requirement, or else its closest run.

    Attributes:
        status: "unconfirmed" is a violation that did not recur when its input was simulated again.
        simulation_count: The number of the simulation that found it.
        time, inputs: The arguments with which the system reproduces it.
        breakpoints: The times and values that define each input. Those in `linear_inputs` are interpolated.
        log, check: The inputs and outputs, and the result of checking the requirement on them.
        switch_count, original_switch_count: The changes of the inputs; the latter before any simplification.
        deterministic: Whether the confirming simulation returned the same outputs, if there was one.
    """

    status: FindingStatus
    simulation_count: int
    time: Floats
    inputs: Mapping[str, Any]
    breakpoints: Mapping[str, Sequence[tuple[float, Any]]]
    linear_inputs: Collection[str]
    log: Log
    check: CheckResult
    switch_count: int
    original_switch_count: int | None
    deterministic: bool | None

    def __repr__(self) -> str:
        return f"<{self.outcome.requirement}: {self.status}, margin {self.outcome.margin}>"

    @property
    def falsified(self) -> bool:
        return self.status == "falsified"

    @property
    def outcome(self) -> Outcome:
        return self.check.worst

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: value for name, value in self.inputs.items() if name not in self.breakpoints}

    @property
    def verdict(self) -> Verdict:
        return "inconclusive" if self.status == "unconfirmed" else self.outcome.verdict

    def to_json(self) -> dict[str, Any]:
        inputs = {
            name: {"interpolation": "linear" if name in self.linear_inputs else "constant", "breakpoints": points}
            for name, points in self.breakpoints.items()
        }
        keys = "status", "falsified", "simulation_count", "parameters", "switch_count", "original_switch_count"
        attributes = {key: getattr(self, key) for key in (*keys, "deterministic")}
        return {
            "requirement": self.outcome.requirement,
            **attributes,
            "inputs": inputs,
            "check": self.outcome.to_json(),
        }


@dataclass(frozen=True, eq=False, repr=False)
class FalsificationResult(Result):
    """`inputs`, `log`, `margin` and `explanation` are those of the `worst` finding.

    Attributes:
        findings: The finding of each requirement. `result[name]` returns one.
        simulation_count: The simulations of the search, including failed ones.
        extra_simulation_count: Those that confirmed and simplified counterexamples.
        rejected_count: The proposed inputs that violated the assumption, and were not simulated.
        failures: The number of failed simulations, by error message.
    """

    findings: Mapping[str, Finding]
    simulation_count: int
    extra_simulation_count: int
    rejected_count: int
    failures: Mapping[str, int]
    stop_reason: StopReason
    seed: int
    batch_size: int

    def __getitem__(self, requirement: str) -> Finding:
        if requirement not in self.findings:
            raise SpecError(f"there is no requirement `{requirement}`", suggest_name(str(requirement), self.findings))
        return self.findings[requirement]

    def __repr__(self) -> str:
        return f"<{self._make_headline().text}>"

    @cached_property
    def worst(self) -> Finding:
        return min(self.findings.values(), key=lambda finding: (not finding.falsified, get_severity(finding.outcome)))

    @property
    def falsified(self) -> bool:
        """Whether any requirement has a confirmed counterexample."""
        return self.worst.falsified

    @property
    def inputs(self) -> Mapping[str, Any]:
        return self.worst.inputs

    @property
    def log(self) -> Log:
        return self.worst.log

    @property
    def margin(self) -> float | None:
        return self.worst.outcome.margin

    @property
    def explanation(self) -> str:
        return self.worst.outcome.explanation

    @property
    def failure_count(self) -> int:
        return sum(self.failures.values())

    @property
    def status(self) -> Status:
        search_status: Status = "inconclusive" if self.stop_reason == "interrupted" else "pass"
        return combine_statuses([search_status, *(finding.verdict for finding in self.findings.values())])

    def _make_headline(self) -> Note:
        simulations = format_count(self.simulation_count, "simulation")
        simulations += f", of which {self.failure_count:,} failed" * bool(self.failures)
        if count := sum(finding.falsified for finding in self.findings.values()):
            return Note(
                f"FALSIFIED: {count} of {format_count(len(self.findings), 'requirement')} in {simulations}", "bad"
            )
        noun = "confirmed counterexample" if self.worst.status == "unconfirmed" else "counterexample"
        prefix = "INCONCLUSIVE: " * (self.status == "inconclusive")
        return Note(f"{prefix}No {noun} in {simulations}. That is not a proof.", STATUS_TONES[self.status])

    def get_blocks(self) -> Sequence[Block]:
        rows: list[Sequence[Cell]] = [
            (name, Note(item.status, STATUS_TONES[item.verdict]), item.simulation_count, item.outcome.margin)
            for name, item in self.findings.items()
        ]
        blocks: list[Block] = [
            self._make_headline(),
            Table("", ("requirement", "result", "simulation", "margin"), rows),
        ]
        for finding in sorted(self.findings.values(), key=lambda finding: not finding.falsified):
            blocks += _describe_finding(finding)
        return [*blocks, *self._describe_search()]

    def _describe_search(self) -> Iterator[Block]:
        if self.failures:
            rows = list(islice(self.failures.items(), _MAX_FAILURE_MESSAGES))
            yield Table("Failed simulations", ("most frequent errors", "count"), rows)
        if note := _STOP_NOTES.get(self.stop_reason):
            yield Note(note, "warning")
        if self.falsified and not all(finding.falsified for finding in self.findings.values()):
            yield Note("That a requirement was not falsified is not a proof.", "warning")
        text = f"Seed {self.seed}, batch size {self.batch_size}."
        if self.extra_simulation_count:
            text += f" Confirming and simplifying took {format_count(self.extra_simulation_count, 'more simulation')}."
        if self.rejected_count:
            text += f" The assumption excluded {format_count(self.rejected_count, 'proposed input')}."
        yield Note(text, "faint")

    def get_figures(self) -> Sequence[Figure]:
        return [
            replace(figure, plots=[*figure.plots, *islice(_plot_inputs(finding), _MAX_INPUT_PLOTS)])
            for finding in self.findings.values()
            for figure in finding.check.get_figures()
        ]

    def to_table(self) -> Table:
        """Return the log of `worst` or, with a `trace` column, those of all falsified requirements."""
        logs = {name: finding.log for name, finding in self.findings.items() if finding.falsified} or {"": self.log}
        names = [
            name for name in self.log.signals if name != "time" and all(name in log.signals for log in logs.values())
        ]
        rows: list[Sequence[Cell]] = []
        for trace, log in logs.items():
            time = (log.signals[names[0]].time + log.clock.origin).tolist()
            columns = [[trace] * len(time)] * (len(logs) > 1) + [time, *(_decode_series(log.signals[n]) for n in names)]
            rows += zip(*columns, strict=True)
        return Table("Log", ["trace"] * (len(logs) > 1) + ["time", *names], rows)

    def to_json(self) -> dict[str, Any]:
        keys = "status", "falsified", "simulation_count", "extra_simulation_count", "rejected_count", "failure_count"
        attributes = {key: getattr(self, key) for key in (*keys, "failures", "stop_reason", "seed", "batch_size")}
        return attributes | {"findings": [finding.to_json() for finding in self.findings.values()]}


def _decode_series(series: Series) -> list[Any]:
    values: list[float] = series.values.tolist()
    if series.kind == "number":
        return values
    labels = series.categories or (False, True)
    return [labels[int(value)] if value == value else None for value in values]


def _describe_finding(finding: Finding) -> Iterator[Block]:
    outcome = finding.outcome
    if outcome.verdict == "pass":
        yield Heading(f"{outcome.requirement}: the closest run")
        yield from (Note(note, "warning" if outcome.vacuous else "faint") for note in outcome.notes)
    else:
        yield from describe_outcome(outcome, finding.check.formulas[outcome.requirement], _MAX_EPISODES)
    if finding.status == "unconfirmed":
        yield Note("This violation did not recur when its input was simulated again.", "warning")
    if finding.deterministic is False:
        yield Note("The system is not deterministic: the same input gave different outputs.", "warning")
    yield _tabulate_inputs(finding)


def _tabulate_inputs(finding: Finding) -> Table:
    """Return a row for each time at which an input has a breakpoint, with the value of each that does."""
    columns = {name: dict(points) for name, points in finding.breakpoints.items()}
    columns |= {name: {0.0: value} for name, value in finding.parameters.items()}
    times = sorted({time for column in columns.values() for time in column})
    rows = [[f"{time:g} s", *(column.get(time) for column in columns.values())] for time in times]
    title = f"Inputs, with {finding.switch_count:,} switch{'es' * (finding.switch_count != 1)}"
    if (finding.original_switch_count or 0) > finding.switch_count:
        title += f" (simplified from {finding.original_switch_count:,})"
    return Table(title, ["time", *(name + " (linear)" * (name in finding.linear_inputs) for name in columns)], rows)


def _plot_inputs(finding: Finding) -> Iterator[Plot]:
    for name in finding.breakpoints:
        if (series := finding.log.signals[name]).kind != "text":
            style: Literal["line", "held"] = "line" if name in finding.linear_inputs else "held"
            yield Plot(name, [Line(name, series.time, np.asarray(series.values), style=style)])
