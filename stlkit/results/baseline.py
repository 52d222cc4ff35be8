"""Compares the outcomes of a check with those of an earlier one."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from stlkit.errors import DataError
from stlkit.results.base import Verdict
from stlkit.results.blocks import Block, Note, Table, Tone
from stlkit.results.ranking import RankedOutcomes
from stlkit.results.verdicts import Outcome

ChangeKind = Literal["new failure", "now inconclusive", "now vacuous", "margin shrank", "not checked", "fixed"]

_TONES: dict[ChangeKind, Tone] = {"new failure": "bad", "fixed": "good", "not checked": "faint"}
_RELATIVE_TOLERANCE = 1e-9
_VALUE_KEYS = ("robustness", "margin")
_HINT = "Pass what `stlkit check --json` printed."


class BaselineOutcome(NamedTuple):
    """An earlier outcome. `margin` is None in the files of releases that recorded only `robustness`."""

    verdict: Verdict
    robustness: float | None
    margin: float | None
    vacuous: bool


class Change(NamedTuple):
    """How one outcome differs from the baseline. A verdict is None where there is no such outcome."""

    kind: ChangeKind
    log: str
    requirement: str
    old_verdict: Verdict | None
    verdict: Verdict | None
    old_margin: float | None
    margin: float | None


@dataclass(frozen=True)
class Baseline:
    """The `outcomes` of an earlier check by (log, requirement), and the text of its `formulas`."""

    name: str
    outcomes: Mapping[tuple[str, str], BaselineOutcome]
    formulas: Mapping[str, str]

    @classmethod
    def load(cls, source: str | os.PathLike[str] | RankedOutcomes) -> Baseline:
        """Read a result, or the JSON report of `check` or `run`. Raise DataError if `source` is neither."""
        if isinstance(source, RankedOutcomes):
            report = {"results": [outcome.to_json() for outcome in source.outcomes], "requirements": source.formulas}
            return cls._from_reports("the baseline", [report])
        if not isinstance(source, str | os.PathLike):
            raise DataError(f"A baseline is a path or the result of `check`, not a {type(source).__name__}.")
        try:
            report = json.loads(Path(source).read_bytes())
            return cls._from_reports(os.fspath(source), report.get("steps", {"": report}).values())
        except OSError as error:
            raise DataError(f"Cannot read the baseline {source}: {error.strerror}.") from None
        except ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError:
            raise DataError(f"The baseline {source} is not the JSON report of a check with verdicts.", _HINT) from None

    @classmethod
    def _from_reports(cls, name: str, reports: Iterable[Any]) -> Baseline:
        outcomes, formulas = {}, dict[str, str]()
        for report in (report for report in reports if "requirements" in report):
            formulas |= {requirement: str(formula) for requirement, formula in report["requirements"].items()}
            for row in report["results"]:
                if row["verdict"] not in ("pass", "fail", "inconclusive"):
                    raise ValueError(row["verdict"])
                robustness, margin = (None if row.get(key) is None else float(row[key]) for key in _VALUE_KEYS)
                key = str(row["log"]), str(row["requirement"])
                outcomes[key] = BaselineOutcome(row["verdict"], robustness, margin, bool(row["vacuous"]))
        if not formulas:
            raise ValueError(name)
        return cls(name, outcomes, formulas)

    def compare(self, result: RankedOutcomes) -> Comparison:
        """Return how `result` differs from this baseline."""
        old_logs = _match_logs({outcome.log for outcome in result.outcomes}, {log for log, _ in self.outcomes})
        remaining, changes, matched_count = dict(self.outcomes), list[Change](), 0
        for outcome in result.outcomes:
            old = remaining.pop((old_logs.get(outcome.log, outcome.log), outcome.requirement), None)
            matched_count += old is not None
            changes += _find_change(old, outcome)
        for (log, requirement), old in remaining.items():
            margin = old.robustness if old.margin is None else old.margin
            changes.append(Change("not checked", log, requirement, old.verdict, None, margin, None))
        edited = [
            name for name, formula in result.formulas.items() if self.formulas.get(name) not in (None, str(formula))
        ]
        return Comparison(self.name, sorted(changes, key=_rank_change), matched_count, edited)


def _match_logs(names: set[str], old_names: set[str]) -> dict[str, str]:
    """Pair logs by the longest path suffix that is unique on both sides, as each build may have its own directory."""
    if len(names) == len(old_names) == 1:
        return dict(zip(names, old_names, strict=True))
    sides = [{name: tuple(name.replace("\\", "/").split("/")) for name in side} for side in (names, old_names)]
    pairs: dict[str, str] = {}
    for length in range(max(map(len, sides[0].values()), default=0), 0, -1):
        counts = [Counter(parts[-length:] for parts in side.values()) for side in sides]
        old_by_suffix = {parts[-length:]: name for name, parts in sides[1].items()}
        for name, parts in list(sides[0].items()):
            if counts[0][suffix := parts[-length:]] == counts[1][suffix] == 1:
                pairs[name] = old_by_suffix[suffix]
                del sides[0][name], sides[1][pairs[name]]
    return pairs


def _find_change(old: BaselineOutcome | None, new: Outcome) -> Iterator[Change]:
    before, after = old and old.margin, new.margin
    if old and old.margin is None and old.robustness is not None:
        before, after = old.robustness, new.robustness
    old_verdict = old.verdict if old else None
    kind: ChangeKind
    if new.verdict != "pass" and new.verdict != old_verdict:
        kind = "new failure" if new.verdict == "fail" else "now inconclusive"
    elif old and new.vacuous and not old.vacuous:
        kind = "now vacuous"
    elif old_verdict == "fail" and new.verdict == "pass":
        kind = "fixed"
    elif old and old_verdict == new.verdict != "inconclusive" and not old.vacuous and _has_shrunk(before, after):
        kind = "margin shrank"
    else:
        return
    yield Change(kind, new.log, new.requirement, old_verdict, new.verdict, before, after)


def _has_shrunk(before: float | None, after: float | None) -> bool:
    if before is None or after is None:
        return False
    return after < before and not math.isclose(after, before, rel_tol=_RELATIVE_TOLERANCE)


def _rank_change(change: Change) -> tuple[int, float]:
    """Within a kind, the largest relative loss comes first."""
    before, after, relative_change = change.old_margin, change.margin, -math.inf
    if before and after is not None and math.isfinite(before):
        relative_change = (after - before) / abs(before)
    return get_args(ChangeKind).index(change.kind), relative_change


@dataclass(frozen=True)
class Comparison:
    """The `changes` since `baseline`, most severe first.

    `matched_count` outcomes have a counterpart in it. `edited_requirements` had another formula there.
    """

    baseline: str
    changes: Sequence[Change]
    matched_count: int
    edited_requirements: Sequence[str]

    @property
    def new_failures(self) -> list[Change]:
        return self._select_changes("new failure")

    @property
    def fixed(self) -> list[Change]:
        return self._select_changes("fixed")

    @property
    def shrunk_margins(self) -> list[Change]:
        return self._select_changes("margin shrank")

    def _select_changes(self, kind: ChangeKind) -> list[Change]:
        return [change for change in self.changes if change.kind == kind]

    def make_blocks(self) -> Iterator[Block]:
        counts = Counter(change.kind for change in self.changes)
        summary = ", ".join(f"{kind}: {count:,}" for kind, count in counts.items()) or "nothing is worse or fixed"
        yield Note(f"Compared with {self.baseline}, {summary}.", "bad" if self.new_failures else "plain")
        if not self.matched_count:
            yield Note("No outcome has a counterpart there: the names of the logs or requirements differ.", "warning")
        if self.edited_requirements:
            yield Note(f"The formula changed for {', '.join(self.edited_requirements)}.", "warning")
        rows = [
            [change.requirement, change.log, Note(change.kind, _TONES.get(change.kind, "warning")), *change[-2:]]
            for change in self.changes
            if change.kind != "not checked"  # `--select` would fill the table with them.
        ]
        if rows:
            yield Table("", ["requirement", "log", "change", "old margin", "margin"], rows)

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.baseline,
            "matched": self.matched_count,
            "edited_requirements": list(self.edited_requirements),
            "changes": [change._asdict() for change in self.changes],
        }
