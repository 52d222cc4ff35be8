"""The result of `mine`: a value for each parameter, and the witness that limits it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from stlkit.language.ast import Number
from stlkit.language.constants import convert_duration
from stlkit.results.base import Result, Status
from stlkit.results.blocks import Block, Cell, Figure, Line, Note, Plot, Table
from stlkit.results.formatting import format_count, format_list

_VERDICT_VERBS = {"fail": "fails", "inconclusive": "is inconclusive"}


@dataclass(frozen=True)
class Witness:
    """Where a tighter value would not pass. `time` counts from the log's first row; `at` is the formatted timestamp."""

    log: str
    requirement: str
    time: float
    at: str
    explanation: str


@dataclass(frozen=True)
class MinedValue:
    """`witness` is None if `number` is the tightest value in the parameter's range."""

    name: str
    number: Number
    tighter: Literal["smaller", "larger"]
    witness: Witness | None


@dataclass(frozen=True)
class ParetoFront:
    """Pairs of values of which neither can be tightened alone, starting with the tightest first value."""

    points: Sequence[Mapping[str, Number]]
    chosen_index: int
    is_complete: bool


@dataclass(frozen=True)
class MinedCoverage:
    """A new log passes with probability at least `level`. `passing` counts the given logs that pass."""

    level: float
    passing: int


@dataclass(frozen=True)
class MiningResult(Result):
    """The mined `values`, from `logs` logs.

    Attributes:
        unmet: The number of logs by verdict, for each requirement that has no parameter and does not always pass.
        sequential_groups: Groups of more than two parameters that trade off, and are tightened in declaration order.
        spec: The spec's text, with a `const` for each `param`.
    """

    values: Sequence[MinedValue]
    logs: int
    unmet: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    fronts: Sequence[ParetoFront] = ()
    sequential_groups: Sequence[Sequence[str]] = ()
    coverage: MinedCoverage | None = None
    spec: str = field(default="", repr=False)

    @property
    def parameters(self) -> dict[str, float]:
        """The values by name. A duration with a time unit is in seconds."""
        return _to_floats({value.name: value.number for value in self.values})

    @property
    def front(self) -> list[dict[str, float]]:
        """The points of all Pareto fronts, in the form of `parameters`."""
        return [_to_floats(point) for front in self.fronts for point in front.points]

    @property
    def status(self) -> Status:
        verdicts = {verdict for counts in self.unmet.values() for verdict in counts}
        return "fail" if "fail" in verdicts else "inconclusive" if verdicts else "pass"

    def get_blocks(self) -> Sequence[Block]:
        table = Table("Parameters", ["parameter", "value", "set by", "at"], list(map(_make_row, self.values)))
        blocks: list[Block] = [Note(self._format_headline(), "good"), table, *map(_describe_value, self.values)]
        blocks += [block for front in self.fronts for block in _describe_front(front)]
        for names in self.sequential_groups:
            text = f"{format_list(names)} trade off. Each is as tight as those declared before it allow."
            blocks.append(Note(text, "warning"))
        for name, counts in self.unmet.items():
            clauses = [
                f"{_VERDICT_VERBS[verdict]} on {format_count(count, 'log')}" for verdict, count in counts.items()
            ]
            blocks.append(Note(f"{name} has no parameter, and {' and '.join(clauses)}.", "bad"))
        return blocks

    def _format_headline(self) -> str:
        values = format_list([f"{value.name} = {value.number}" for value in self.values])
        if self.coverage is None:
            condition = "the log passes" if self.logs == 1 else f"all {self.logs:,} logs pass"
            return f"{values}: the tightest with which {condition}."
        return (
            f"{values}: a new log like these passes with a probability of at least {self.coverage.level:g}."
            f" Of the {format_count(self.logs, 'log')} given, {self.coverage.passing:,} pass."
        )

    def get_figures(self) -> Sequence[Figure]:
        return list(map(_make_front_figure, self.fronts))

    def to_json(self) -> dict[str, Any]:
        return {
            "parameters": self.parameters,
            "tighter": {value.name: value.tighter for value in self.values},
            "set_by": {value.name: value.witness and asdict(value.witness) for value in self.values},
            "front": self.front,
            "logs": self.logs,
            "coverage": self.coverage and asdict(self.coverage),
            "unmet": self.unmet,
        }


def _to_floats(numbers: Mapping[str, Number]) -> dict[str, float]:
    return {name: convert_duration(number, "s") for name, number in numbers.items()}


def _make_row(value: MinedValue) -> list[Cell]:
    limit = (value.witness.log, value.witness.at) if value.witness else (Note("its range", "warning"), None)
    return [value.name, str(value.number), *limit]


def _describe_value(value: MinedValue) -> Note:
    if value.witness:
        return Note(f"With a {value.tighter} {value.name}: {value.witness.explanation}", "faint")
    text = f"The logs would allow a {value.tighter} {value.name} than the spec does, or never exercise it."
    return Note(f"{text} `check` with the completed spec reports whether a trigger never fired.", "warning")


def _describe_front(front: ParetoFront) -> list[Block]:
    first, second = front.points[0]
    rows = [
        [str(point[first]), str(point[second]), "chosen" * (index == front.chosen_index)]
        for index, point in enumerate(front.points)
    ]
    caveat = "" if front.is_complete else " There may be others between them."
    text = f"{first} and {second} trade off. Of these tightest pairs, the most balanced is chosen.{caveat}"
    return [Note(text, "warning"), Table("Front", [first, second, ""], rows)]


def _make_front_figure(front: ParetoFront) -> Figure:
    (first, second), chosen = front.points[0], [front.chosen_index]
    x, y = np.array([list(_to_floats(point).values()) for point in front.points]).T
    lines = [Line("tightest pairs", x, y, style="points"), Line("chosen", x[chosen], y[chosen], "good", "points")]
    return Figure(f"{second} against {first}", first, [Plot(second, lines)])
