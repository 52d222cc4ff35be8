"""The abstract syntax tree of formulas. Nodes are frozen, and equality ignores their spans and aliases."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, Literal, cast, get_origin

from stlkit.errors import Span
lazy from stlkit.language import printer

type Unit = Literal["ns", "us", "ms", "s", "min", "h", "d", "steps"]
type Comparison = Literal["<", "<=", ">", ">=", "==", "!="]
type Operation = Literal["+", "-", "*", "/", "^"]

SECONDS_PER_UNIT: dict[str, float] = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Node:
    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)
    # The name or call of the `let` or `const` that this node was expanded from.
    alias: Name | Call | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __str__(self) -> str:
        return printer.format_node(self)


class Expr(Node):
    """A numeric or text value at each instant."""


class Formula(Node):
    """A truth value and a robustness at each instant."""


@dataclass(frozen=True)
class Number(Expr):
    """A number, or with a unit a duration."""

    value: float
    unit: Unit | None = None


@dataclass(frozen=True)
class Text(Expr):
    value: str


@dataclass(frozen=True)
class Name(Expr):
    """A signal, or a constant that is bound later: a `param`, or a scalar passed with the data."""

    name: str


@dataclass(frozen=True)
class Negate(Expr):
    operand: Expr


@dataclass(frozen=True)
class Arithmetic(Expr):
    operation: Operation
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Call(Expr):
    """A call of an entry of `functions.FUNCTIONS`, or of a plugin function."""

    function: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class Rate(Expr):
    operand: Expr


@dataclass(frozen=True)
class Delay(Expr):
    operand: Expr
    by: Expr


@dataclass(frozen=True)
class Interval(Node):
    """A window. Each bound is a `Number`, unless it contains a `Name`."""

    lower: Expr = Number(0)
    upper: Expr = Number(math.inf)
    lower_open: bool = False
    upper_open: bool = False


class Offsets(Interval):
    """The window of an aggregate. Its bounds are signed: negative ones lie in the past."""


UNBOUNDED, TO_END = Interval(), Offsets()


class Summary(Expr):
    """An aggregate of any kind: a value that is computed from a range of instants."""


@dataclass(frozen=True)
class Aggregate(Summary):
    """An entry of `aggregates.AGGREGATES`, which says whether `operand` is an `Expr` or a `Formula`."""

    function: str
    operand: Node
    window: Offsets = TO_END


@dataclass(frozen=True)
class ValueAt(Summary):
    """The value of `operand` at the latest instant at which `condition` held."""

    operand: Expr
    condition: Formula


@dataclass(frozen=True)
class TimeSince(Summary):
    """The time since `condition` last held. `age(x)` is `time_since(updated(x))`."""

    condition: Formula


@dataclass(frozen=True)
class Truth(Formula):
    value: bool


@dataclass(frozen=True)
class Flag(Formula):
    """A Boolean signal, used as a formula."""

    name: str


@dataclass(frozen=True)
class Updated(Formula):
    """True only at the sample times of the signal `operand`."""

    operand: Name


@dataclass(frozen=True)
class Compare(Formula):
    """A predicate. Its robustness is divided by `scale`."""

    comparison: Comparison
    left: Expr
    right: Expr
    scale: float = 1.0


@dataclass(frozen=True)
class Junction(Formula):
    operands: tuple[Formula, ...]


class And(Junction): ...


class Or(Junction): ...


@dataclass(frozen=True)
class Connective(Formula):
    left: Formula
    right: Formula


class Implies(Connective): ...


class Iff(Connective): ...


@dataclass(frozen=True)
class Prefix(Formula):
    operand: Formula


class Not(Prefix): ...


class Next(Prefix): ...


class Prev(Prefix): ...


class Rise(Prefix): ...


class Fall(Prefix): ...


class Initially(Prefix):
    """Its operand, explicitly evaluated at the first instant only."""


@dataclass(frozen=True)
class Windowed(Formula):
    operand: Formula
    interval: Interval = UNBOUNDED


class Always(Windowed): ...


class Eventually(Windowed): ...


class Historically(Windowed): ...


class Once(Windowed): ...


@dataclass(frozen=True)
class Spanning(Formula):
    left: Formula
    right: Formula
    interval: Interval = UNBOUNDED


class Until(Spanning): ...


class Since(Spanning): ...


class Unless(Spanning): ...


class Release(Spanning): ...


def steps(lower: float, upper: float) -> Interval:
    """Return the closed window from `lower` to `upper` samples away."""
    return Interval(Number(lower, "steps" if lower else None), Number(upper, "steps"))


def is_unbounded(interval: Interval) -> bool:
    return isinstance(interval.upper, Number) and interval.upper.value == math.inf


@cache
def _get_child_fields(node_type: type) -> tuple[str, ...]:
    """Return the names of the fields that hold a node or a tuple of nodes."""
    types = {spec.name: get_origin(spec.type) or spec.type for spec in fields(node_type)}
    return tuple(name for name, cls in types.items() if isinstance(cls, type) and issubclass(cls, Node | tuple))


def get_children(node: Node) -> list[Node]:
    """Return the direct children of `node` in field order, so that a window follows the operands."""
    children: list[Node] = []
    for name in _get_child_fields(cast(type, type(node))):
        value = getattr(node, name)
        children += value if isinstance(value, tuple) else (value,)
    return children


def walk(node: Node) -> Iterator[Node]:
    """Yield `node` and its descendants in preorder."""
    stack = [node]
    while stack:
        yield (current := stack.pop())
        stack.extend(reversed(get_children(current)))


def map_children[N: Node](node: N, transform: Callable[[Any], Node]) -> N:
    """Return a copy of `node` with `transform` applied to each child."""
    changes: dict[str, Any] = {}
    for name in _get_child_fields(cast(type, type(node))):
        value = getattr(node, name)
        changes[name] = tuple(map(transform, value)) if isinstance(value, tuple) else transform(value)
    return replace(node, **changes)


def get_durations(node: Node) -> tuple[Expr, ...]:
    """Return the bounds of `node` if it is a window, and its length if it is a delay."""
    return (node.lower, node.upper) if isinstance(node, Interval) else (node.by,) if isinstance(node, Delay) else ()


def get_names(node: Node) -> tuple[str, ...]:
    """Return the distinct signals and free constants under `node`, in preorder."""
    return tuple(dict.fromkeys(leaf.name for leaf in walk(node) if isinstance(leaf, (Name, Flag))))


def has_names(node: Node, ignored: Collection[str] = ()) -> bool:
    """Return whether `node` reads a signal or a free constant that is not in `ignored`."""
    return any(isinstance(leaf, (Name, Flag)) and leaf.name not in ignored for leaf in walk(node))
