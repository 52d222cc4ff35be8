"""The blocks of a check's report: the headline, the verdicts, then details of the outcomes that did not pass."""

from collections.abc import Iterable, Iterator, Sequence

from stlkit.language.ast import Formula
from stlkit.results.base import STATUS_TONES
from stlkit.results.blocks import Block, Cell, Code, Heading, Link, Note, Table, Timeline, Tone
from stlkit.results.formatting import format_count
from stlkit.results.ranking import VERDICT_RANKS, RankedOutcomes, get_severity
from stlkit.results.verdicts import Outcome

_LEGEND: dict[Tone, str] = {"bad": "violated", "warning": "unknown"}
_BOUND_UNITS = {"s": "in seconds", "ticks": "in the time column's own numbers", "steps": "in steps"}

_MAX_GRID_LOGS, _MAX_GRID_REQUIREMENTS = 20, 6
_MIN_LISTED_LOGS = 15
_MAX_DETAILS, _MAX_EPISODES, _MAX_NOTES = 10, 12, 20


def make_headline(result: RankedOutcomes) -> Note:
    summaries, logs = result.by_requirement, result.by_log
    totals = {key: sum(getattr(summary, key) for summary in summaries) for key in ("failed", "inconclusive", "passed")}
    text = ", ".join(f"{count:,} {key}" for key, count in totals.items() if count)
    if vacuous_count := sum(summary.vacuous for summary in summaries):
        text += f" ({vacuous_count:,} vacuously)"
    if logs:
        text += f" on {logs[0].name if len(logs) == 1 else format_count(len(logs), 'log')}"
    if result.unchecked:
        text += f"{'; ' * bool(text)}{format_count(len(result.unchecked), 'log')} could not be checked"
    return Note(f"{result.status.upper()}: {text}", STATUS_TONES[result.status])


def select_detailed_outcomes(result: RankedOutcomes) -> list[Outcome]:
    """Return the outcomes to explain: each requirement's worst, then others that did not pass, up to a limit."""
    not_passed = [outcome for outcome in result.outcomes if outcome.verdict != "pass"]
    if len(result.by_log) == 1:
        return sorted(not_passed, key=lambda outcome: VERDICT_RANKS[outcome.verdict])
    worst = {id(summary.worst): summary.worst for summary in result.by_requirement if summary.worst.verdict != "pass"}
    others = sorted((outcome for outcome in not_passed if id(outcome) not in worst), key=get_severity)
    return [*worst.values(), *others[: max(0, _MAX_DETAILS - len(worst))]]


def make_check_blocks(result: RankedOutcomes, details: Iterable[Block]) -> Iterator[Block]:
    yield make_headline(result)
    for log in result.unchecked[:_MAX_NOTES]:
        yield Note(log.error if log.log in log.error else f"{log.log}: {log.error}", "bad")
    yield from _note_omitted(len(result.unchecked) - _MAX_NOTES, "unchecked log")
    is_single_log = len(result.by_log) == 1
    if result.outcomes:
        yield from [_tabulate_outcomes(result.outcomes)] if is_single_log else _tabulate_rankings(result)
    yield from details
    shown = {outcome.requirement for outcome in result.outcomes if outcome.verdict != "pass"}
    if rows := [item for item in result.descriptions.items() if item[0] not in shown]:
        yield Table("Passed requirements" if result.outcomes else "", ["requirement", "description"], rows)
    yield from _collect_notes(result.outcomes, is_single_log)
    if result.unitless_bound_units:
        units = " or, depending on the log, ".join(_BOUND_UNITS[unit] for unit in result.unitless_bound_units)
        yield Note(f"Bounds without a unit are {units}.", "faint")


def describe_outcomes(result: RankedOutcomes) -> Iterator[Block]:
    detailed, max_episodes = select_detailed_outcomes(result), _MAX_EPISODES // (1 if len(result.by_log) == 1 else 4)
    for outcome in detailed:
        name = outcome.requirement
        yield from describe_outcome(outcome, result.formulas[name], max_episodes, result.descriptions.get(name, ""))
    not_passed_count = sum(outcome.verdict != "pass" for outcome in result.outcomes)
    yield from _note_omitted(not_passed_count - len(detailed), "explanation")


def _note_omitted(count: int, noun: str) -> Iterator[Note]:
    if count > 0:
        yield Note(f"The JSON report has {format_count(count, 'more ' + noun)}.", "faint")


def format_verdict(outcome: Outcome) -> Note:
    key = outcome.requirement, outcome.log
    if outcome.vacuous:
        return Link("pass (vacuous)", "warning", key)
    return (
        Note("pass", "good") if outcome.verdict == "pass" else Link(outcome.verdict, STATUS_TONES[outcome.verdict], key)
    )


def link_requirement(name: str) -> Link:
    return Link(name, key=(name,))


def _tabulate_outcomes(outcomes: Sequence[Outcome]) -> Table:
    if len(outcomes) > _MAX_GRID_LOGS:  # A long table may be truncated, so failures come first.
        outcomes = sorted(outcomes, key=lambda outcome: (VERDICT_RANKS[outcome.verdict], not outcome.vacuous))
    shows_margin = any(outcome.margin != outcome.robustness for outcome in outcomes)
    rows: list[list[Cell]] = []
    for outcome in outcomes:
        episodes = len(outcome.episodes) or None
        values = [outcome.robustness, *[outcome.margin] * shows_margin]
        rows.append(
            [link_requirement(outcome.requirement), format_verdict(outcome), *values, episodes, outcome.triggers]
        )
    return Table("", ["requirement", "verdict", "robustness", *["margin"] * shows_margin, "episodes", "triggers"], rows)


def note_ignored_files(paths: Sequence[str]) -> Iterator[Note]:
    if paths:
        rest = f", and {len(paths) - _MAX_NOTES:,} more that --json lists" * (len(paths) > _MAX_NOTES)
        yield Note(f"Ignored {format_count(len(paths), 'file')}: {', '.join(paths[:_MAX_NOTES])}{rest}.", "faint")


def _tabulate_rankings(result: RankedOutcomes) -> Iterator[Table]:
    logs, names = result.by_log, result.formulas
    rows: list[list[Cell]]
    if len(logs) <= _MAX_GRID_LOGS and len(names) <= _MAX_GRID_REQUIREMENTS:
        cells = {(outcome.log, outcome.requirement): format_verdict(outcome) for outcome in result.outcomes}
        rows = [[log.name, *(cells.get((log.name, name)) for name in names), log.worst.margin] for log in logs]
        yield Table("Logs, by margin", ["log", *names, "margin"], rows)
    else:
        row_count = max(_MIN_LISTED_LOGS, sum(log.worst.verdict != "pass" for log in logs))
        rows = [
            [log.name, format_verdict(log.worst), log.failed, log.worst.requirement, log.worst.margin]
            for log in logs[:row_count]
        ]
        title = "Logs, by margin" if len(logs) <= row_count else f"The {row_count:,} logs of lowest margin"
        yield Table(title, ["log", "verdict", "failed", "worst requirement", "margin"], rows)
    rows = [
        [link_requirement(one.name), one.failed, one.inconclusive, one.passed, one.vacuous, one.worst.margin]
        for one in result.by_requirement
    ]
    columns = ["requirement", "failed", "inconclusive", "passed", "vacuous", "margin"]
    yield Table("Requirements, by failures", columns, rows)


def describe_outcome(outcome: Outcome, formula: Formula, max_episodes: int, description: str = "") -> Iterator[Block]:
    verb = "failed" if outcome.verdict == "fail" else "is inconclusive"
    yield Heading(f"{outcome.requirement} {verb} on {outcome.log}", STATUS_TONES[outcome.verdict])
    if description:
        yield Note(description)
    if (text := str(formula)) != outcome.requirement:
        yield Code(text if len(text) <= 300 else f"{text[:297]}...")
    yield Note(f"{outcome.explanation}.")
    format_time = outcome.clock.format_time
    if intervals := outcome.get_marked_intervals():
        legend = {tone: _LEGEND[tone] for *_, tone in intervals}
        yield Timeline("", outcome.duration, intervals, (format_time(0), format_time(outcome.duration)), legend)
    if episodes := outcome.episodes:
        indices = sorted({*range(min(len(episodes), max_episodes)), int(episodes.margins.argmin())})
        rows = [
            (i + 1, format_time(episodes[i].start), format_time(episodes[i].end), episodes.margins.item(i))
            for i in indices
        ]
        title = format_count(len(episodes), "episode") + ": the first, and the worst" * (len(rows) < len(episodes))
        yield Table(title, ["episode", "start", "end", "worst"], rows)


def _collect_notes(outcomes: Sequence[Outcome], is_single_log: bool) -> Iterator[Note]:
    """Yield the notes of one outcome per requirement, preferring a vacuous pass."""
    groups: dict[str, list[Outcome]] = {}
    for outcome in sorted((outcome for outcome in outcomes if outcome.notes), key=lambda outcome: not outcome.vacuous):
        groups.setdefault(outcome.requirement, []).append(outcome)
    for name, (first, *others) in list(groups.items())[:_MAX_NOTES]:
        location = "" if is_single_log else f" on {first.log}"
        prefix = f"{name} passed vacuously{location}." if first.vacuous else f"{name}{location}:"
        suffix = f" The JSON report has notes on {format_count(len(others), 'more log')}." if others else ""
        yield Note(f"{prefix} {' '.join(first.notes)}{suffix}", "warning" if first.vacuous else "faint")
    yield from _note_omitted(len(groups) - _MAX_NOTES, "note")
