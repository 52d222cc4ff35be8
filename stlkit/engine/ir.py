"""The intermediate representation (IR): four primitives and negation, to which every operator is lowered."""

import math
import sys
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stlkit.language import ast
from stlkit.language.aggregates import has_aggregates

type Leaf = ast.Expr | ast.Flag | ast.Truth | ast.Compare | ast.Updated
type Reduction = Literal["max"]
type Step = Margin | Max | WindowReduce | WindowUntil

STRICT_POLARITY = 2
TIE_MARGIN = sys.float_info.min  # In a bound, ±TIE_MARGIN replaces a margin of 0 to encode its truth value.


class UnknownPolicy(NamedTuple):
    """Whether unknown values count for (1) or against (-1) the formula, by their cause."""

    default: float
    before_start: float
    after_end: float


REJECT_UNKNOWNS = UnknownPolicy(0.0, 0.0, 0.0)


class Certainly(ast.Prefix):
    """In a lower bound, the lower bound of its operand even under a negation. It has no spelling.

    Unknowns at the start of the log are ignored in it only by an unbounded `historically`.
    """


class Ref(NamedTuple):
    """The values of the step at index `step`, multiplied by `sign`."""

    step: int
    sign: int = 1

    def __neg__(self) -> Ref:
        return Ref(self.step, -self.sign)


@dataclass(frozen=True)
class Window:
    """The instants in `interval` or, if `is_gap`, those between the current instant and the interval.

    With `is_left_limit`, it is the instant just before the current one, which on rows is the previous row.
    """

    interval: ast.Interval
    past: bool
    is_gap: bool = False
    is_left_limit: bool = False


@dataclass(frozen=True)
class Margin:
    """(leaf - threshold) / scale. A margin of zero is true unless `strict`. A `scale` of 0 yields only ±inf."""

    leaf: Leaf
    threshold: float = 0.0
    scale: float = 1.0
    strict: bool = True
    operands: tuple[()] = ()

    def get_tie(self, polarity: int) -> float:
        """Return the value that replaces a margin of zero."""
        return (TIE_MARGIN * bool(polarity) if self.scale else math.inf) * (-1 if self.strict else 1)


@dataclass(frozen=True)
class Max:
    """The pointwise maximum of the operands."""

    operands: tuple[Ref, Ref]


@dataclass(frozen=True)
class WindowReduce:
    """The `reduction` of the operand over `window`."""

    reduction: Reduction
    window: Window
    operands: tuple[Ref]


@dataclass(frozen=True)
class WindowUntil:
    """The maximum over `window` of the right operand, capped by the left one at all nearer instants of `window`."""

    window: Window
    operands: tuple[Ref, Ref]


class Plan:
    """Distinct steps in evaluation order; `root` refers to the last one.

    A step's polarity says whether the formula increases (1) or decreases (-1) with it, which determines the
    substitute for an unknown value. It is ±STRICT_POLARITY where an unknown at the start cannot be ignored because
    it determines the rest of the log, and 0 throughout a plan that rejects unknowns.
    """

    def __init__(self, steps: list[Step], polarities: list[int], root: Ref) -> None:
        self.steps, self.polarities, self.root = steps, polarities, root
        self.leaves = tuple(dict.fromkeys(step.leaf for step in steps if isinstance(step, Margin)))
        self.aggregated_leaves = tuple(filter(has_aggregates, self.leaves))
        self.leaf_names = tuple(dict.fromkeys(name for leaf in self.leaves for name in ast.get_names(leaf)))
        intervals = [step.window.interval for step in steps if isinstance(step, WindowReduce | WindowUntil)]
        self.bound_names = tuple(dict.fromkeys(name for interval in intervals for name in ast.get_names(interval)))

    def is_windowed(self, index: int) -> bool:
        """Return whether a window reads the step at `index`, directly or through other steps."""
        readers = {index}
        for reader, step in enumerate(self.steps):
            if any(operand.step in readers for operand in step.operands):
                if not isinstance(step, Max):
                    return True
                readers.add(reader)
        return False
