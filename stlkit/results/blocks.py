"""The building blocks of reports. Every format renders each of them, and treats their strings as plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stlkit.language.ast import Formula
from stlkit.signals import Clock, Floats

Tone = Literal["plain", "good", "bad", "warning", "faint"]
type MarkedInterval = tuple[float, float, Tone]


@dataclass(frozen=True)
class Note:
    """A sentence, as a block or as a table cell."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Anchor(Note):
    """A note that the links with the same `key` lead to. On a page, one without text is invisible."""

    key: tuple[str, ...] = ()


@dataclass(frozen=True)
class Link(Note):
    """A note that leads to the anchor with the same `key`. Without that anchor, it is a plain note."""

    key: tuple[str, ...] = ()


@dataclass(frozen=True)
class Heading:
    """The title of a subsection, such as one failure among several."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Code:
    """Spec source. It is highlighted, and wrapped only between tokens so that it can be pasted."""

    text: str


Cell = str | int | float | bool | Formula | Note | None


@dataclass(frozen=True)
class Table:
    """`rows` of cells under the column titles `columns`. The first column identifies the row."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Timeline:
    """A bar from time 0 to `end`, with `labels` at its ends, and `stretches` (start, end, tone) that `legend` names."""

    title: str
    end: float
    stretches: Sequence[MarkedInterval]
    labels: tuple[str, str]
    legend: Mapping[Tone, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Line:
    """The points (`x`, `y`), drawn as a line, as steps (`held`) or as markers."""

    label: str
    x: Floats
    y: Floats
    tone: Tone = "plain"
    style: Literal["line", "held", "points"] = "line"


@dataclass(frozen=True)
class Threshold:
    """A horizontal line at `value`, across `window` or the whole plot."""

    label: str
    value: float
    window: tuple[float, float] | None = None


@dataclass(frozen=True)
class Plot:
    """One pair of axes. Lines with the same label share a colour. `value_labels` replace the numbers of the y axis."""

    y_label: str
    lines: Sequence[Line]
    thresholds: Sequence[Threshold] = ()
    shaded: Sequence[MarkedInterval] = ()
    value_labels: Mapping[float, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Figure:
    """Plots with a shared x axis. If `categories` is given, x values are indices into it."""

    title: str
    x_label: str
    plots: Sequence[Plot]
    categories: Sequence[str] = ()


@dataclass(frozen=True)
class Graph:
    """A graph of named `nodes`, `arrows` (source, target, label), and `lines`, which are arrows without a head."""

    title: str
    nodes: Sequence[str]
    arrows: Sequence[tuple[str, str, str]]
    lines: Sequence[tuple[str, str, str]] = ()

    @property
    def edges(self) -> list[tuple[str, str, str]]:
        return [*self.arrows, *self.lines]


class Track(NamedTuple):
    """A subformula at `depth` in its formula. `truths[i]` is 1, -1 or 0 (unknown) from `times[i]` to `times[i + 1]`.

    If those times are equal, the value holds at one instant. `windows` are where an operator read the subformula.
    """

    label: str
    depth: int
    times: Floats
    truths: Floats
    windows: Sequence[tuple[float, float]] = ()


class Marker(NamedTuple):
    label: str
    time: float


@dataclass(frozen=True, eq=False)
class Chart:
    """The signals (`plots`) and subformulas (`tracks`) of a log from `start` to `end`, labelled in its `clock`."""

    title: str
    clock: Clock
    start: float
    end: float
    plots: Sequence[Plot]
    tracks: Sequence[Track] = ()
    markers: Sequence[Marker] = ()
    caption: str = ""
    omitted_track_count: int = 0


@dataclass(frozen=True)
class VerdictMap:
    """For each requirement in `rows`, its verdict on each of `logs`. Only pages show it."""

    title: str
    logs: Sequence[str]
    rows: Sequence[tuple[Note, Sequence[Note]]]


Block = Note | Heading | Code | Table | Timeline | Figure | Graph | Chart | VerdictMap
