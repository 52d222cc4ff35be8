"""The declarations and steps of a spec, with every `const` and `let` expanded."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stlkit.errors import Span
from stlkit.language.ast import Expr, Formula, Name, Number, Unit

FORMAT_VERSION = 2  # The newest file format that this release reads, and the one that it writes.

# A duration is a `Number`, a percentage is a fraction, and a reference to a step is a `Name`.
type OptionValue = (
    bool | int | float | str | Formula | Expr | ComponentCall | list[OptionValue] | dict[str, OptionValue]
)


@dataclass(frozen=True)
class SpecElement:
    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)

    @property
    def base_directory(self) -> Path:
        """The directory that relative paths in this element are resolved against."""
        return Path(self.span.file).parent if self.span else Path()


@dataclass(frozen=True)
class SignalDeclaration(SpecElement):
    """A name for `column`. A sample is valid for `hold`: `inf` is forever, and None is the default hold limit."""

    name: str
    column: str
    hold: Number | None = None


@dataclass(frozen=True)
class Parameter(SpecElement):
    """A constant for `mine` to find. `lower`, `upper` and `step` are in `unit`."""

    name: str
    lower: float
    upper: float
    step: float | None = None
    unit: Unit | None = None


@dataclass(frozen=True)
class Requirement(SpecElement):
    name: str
    formula: Formula


@dataclass(frozen=True)
class Expectation(SpecElement):
    """`effect` must follow at least the fraction `rate` of the occurrences of `cause`."""

    name: str
    cause: Formula
    effect: Formula
    rate: float


@dataclass(frozen=True)
class Argument(SpecElement):
    name: str | None  # None for a positional argument.
    value: OptionValue


@dataclass(frozen=True)
class ComponentCall(SpecElement):
    name: str
    arguments: tuple[Argument, ...] = ()


@dataclass(frozen=True)
class CreateStep(SpecElement):
    """`KIND name = component(options) on data`."""

    kind: Literal["data", "learn", "score", "graph", "model", "falsify"]
    name: str
    component: ComponentCall
    data: Name | None = None


@dataclass(frozen=True)
class SplitStep(SpecElement):
    data: Name
    shares: tuple[tuple[Name, float], ...]  # The name and fraction of each partition. The fractions sum to 1.
    seed: int = 0
    group: str | None = None  # The column whose values stay together.


@dataclass(frozen=True)
class EvaluateStep(SpecElement):
    subject: Name
    data: Name


@dataclass(frozen=True)
class SaveStep(SpecElement):
    subject: Name
    path: str


@dataclass(frozen=True)
class CheckStep(SpecElement):
    data: Name


type Step = CreateStep | SplitStep | EvaluateStep | SaveStep | CheckStep


@dataclass(frozen=True)
class Spec:
    """A parsed spec. Elements are in source order, with those of an included file at its `include` statement."""

    file: str = "<spec>"
    signals: dict[str, SignalDeclaration] = field(default_factory=dict)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    formulas: dict[str, Formula] = field(default_factory=dict)  # The `let`s that are formulas without parameters.
    requirements: tuple[Requirement, ...] = ()
    expectations: tuple[Expectation, ...] = ()
    steps: tuple[Step, ...] = ()  # Including `model` statements.
    files: tuple[str, ...] = ()  # The included files.
    texts: dict[str, str] = field(default_factory=dict, compare=False, repr=False)  # Of `file` and `files`.

    @property
    def models(self) -> tuple[CreateStep, ...]:
        return tuple(step for step in self.steps if isinstance(step, CreateStep) and step.kind == "model")
