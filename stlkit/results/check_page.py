"""The blocks that a check's page has instead of the terminal's details: a map, and a section for each requirement."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from stlkit.errors import DataError
from stlkit.language.aliases import format_with_aliases, iter_definitions
from stlkit.language.ast import Formula
from stlkit.results.base import STATUS_TONES
from stlkit.results.blocks import Anchor, Block, Cell, Chart, Code, Heading, Note, Table, VerdictMap
from stlkit.results.check_report import describe_outcome, format_verdict, link_requirement
from stlkit.results.formatting import format_count
from stlkit.results.ranking import VERDICT_RANKS, RankedOutcomes, get_severity
from stlkit.results.verdicts import Outcome

type ChartMaker = Callable[[Outcome], Sequence[Chart]]

_MAX_CHARTED, _MAX_CHARTED_PASSES, _MAX_LOGS_PER_SECTION = 40, 12, 3
_MAX_MAP_CELLS, _MAX_LISTED_OUTCOMES = 10_000, 2_000
_MAX_EPISODES, _MAX_DEFINITIONS, _MAX_LINE_LENGTH = 12, 12, 300


def make_verdict_map(result: RankedOutcomes) -> Iterator[VerdictMap]:
    """Yield the map if there are several logs. If it would be too large, it has the worst logs."""
    logs = list(dict.fromkeys(outcome.log for outcome in result.outcomes))
    if len(logs) < 2:
        return
    names = [summary.name for summary in result.by_requirement][: _MAX_MAP_CELLS // 2]
    worst = {summary.name for summary in result.by_log[: _MAX_MAP_CELLS // len(names)]}
    title = "Verdicts" + f" on the {len(worst):,} logs of lowest margin" * (len(worst) < len(logs))
    logs = [log for log in logs if log in worst]
    cells = {(one.requirement, one.log): format_verdict(one) for one in result.outcomes if one.log in worst}
    absent = Note("not checked", "faint")
    rows = [(link_requirement(name), [cells.get((name, log), absent) for log in logs]) for name in names]
    yield VerdictMap(title, logs, rows)


def make_requirement_sections(result: RankedOutcomes, make_charts: ChartMaker) -> Iterator[Block]:
    """Yield a section for each requirement that did not pass, with the charts of its worst logs."""
    summaries = sorted(result.by_requirement, key=lambda summary: VERDICT_RANKS[summary.worst.verdict])
    groups: dict[str, list[Outcome]] = {summary.name: [] for summary in summaries if summary.worst.verdict != "pass"}
    for outcome in sorted((outcome for outcome in result.outcomes if outcome.verdict != "pass"), key=get_severity):
        groups[outcome.requirement].append(outcome)
    log_count = min(max(_MAX_CHARTED // 3 // max(len(groups), 1), 1), _MAX_LOGS_PER_SECTION)
    charted = [outcome for outcomes in groups.values() for outcome in outcomes[:log_count]][:_MAX_CHARTED]
    charts = make_all_charts(charted, make_charts)
    for name, outcomes in groups.items():
        yield Anchor("", key=(name,))
        for index, outcome in enumerate(outcomes[:log_count]):
            yield Anchor("", key=(name, outcome.log))
            fallback = [Note("`stlkit check --explain` shows its subformulas.", "faint")]
            yield from describe_with_charts(result, outcome, charts.get((name, outcome.log), fallback), not index)
        yield from _tabulate_other_logs(name, outcomes[log_count:], _MAX_LISTED_OUTCOMES // len(groups))


def make_pass_sections(result: RankedOutcomes, make_charts: ChartMaker) -> Iterator[Block]:
    """Yield a chart for the passed requirements of lowest margin, vacuous ones first."""
    passes = [summary.worst for summary in result.by_requirement if summary.worst.verdict == "pass"]
    passes = sorted(passes, key=lambda outcome: (not outcome.vacuous, get_severity(outcome)))[:_MAX_CHARTED_PASSES]
    charts = make_all_charts(passes, make_charts)
    for outcome in passes:
        yield Anchor("", key=(outcome.requirement,))
        yield from describe_with_charts(result, outcome, charts[outcome.requirement, outcome.log])


def describe_with_charts(
    result: RankedOutcomes, outcome: Outcome, charts: Sequence[Block], is_first: bool = True
) -> Iterator[Block]:
    """Yield the explanation of `outcome` and its `charts`. The first of a requirement has its formula and episodes."""
    name, formula = outcome.requirement, result.formulas[outcome.requirement]
    heading, *blocks = describe_outcome(outcome, formula, _MAX_EPISODES)
    if outcome.verdict == "pass":
        heading = Heading(
            f"{name} passed{' vacuously' * outcome.vacuous} on {outcome.log}", format_verdict(outcome).tone
        )
        blocks = list(map(Note, outcome.notes))
    yield heading
    if is_first:
        yield from [Note(result.descriptions[name])] if name in result.descriptions else ()
        yield Code(_format_source(formula))
    yield from (block for block in blocks if not isinstance(block, Table | Code))
    yield from charts
    yield from (block for block in blocks if is_first and isinstance(block, Table) and len(block.rows) > 1)


def _format_source(formula: Formula) -> str:
    lines = [
        format_with_aliases(formula),
        *(f"  {line}" for line in islice(iter_definitions(formula), _MAX_DEFINITIONS)),
    ]
    return "\n".join(line if len(line) <= _MAX_LINE_LENGTH else f"{line[: _MAX_LINE_LENGTH - 3]}..." for line in lines)


def make_all_charts(outcomes: Sequence[Outcome], make_charts: ChartMaker) -> dict[tuple[str, str], Sequence[Block]]:
    charts: dict[tuple[str, str], Sequence[Block]] = {}
    for outcome in sorted(outcomes, key=lambda outcome: outcome.log):  # Each log is read once.
        try:
            charts[outcome.requirement, outcome.log] = make_charts(outcome)
        except DataError as error:  # The log may have been deleted or lack a signal; its verdict remains valid.
            charts[outcome.requirement, outcome.log] = [Note(f"No chart: {error.message}", "faint")]
    return charts


def _tabulate_other_logs(name: str, outcomes: Sequence[Outcome], max_rows: int) -> Iterator[Table]:
    rows: list[list[Cell]] = [
        [
            Anchor(one.log, key=(name, one.log)),
            Note(one.verdict, STATUS_TONES[one.verdict]),
            one.margin,
            one.explanation,
        ]
        for one in outcomes[:max_rows]
    ]
    if rows:
        title = f"{name} on {format_count(len(outcomes), 'more log')}" + f": the worst {len(rows):,}" * (
            len(rows) < len(outcomes)
        )
        yield Table(title, ["log", "verdict", "margin", "explanation"], rows)
