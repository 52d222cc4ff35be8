"""The candidate values of each parameter, and the groups of parameters that are mined together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import MAX_PREC, Context, Decimal
from fractions import Fraction
from functools import cached_property
from typing import Self

from stlkit.errors import SpecError
from stlkit.language import Spec, ast
from stlkit.language.spec import Parameter, Requirement
from stlkit.mining.monotonicity import find_loosening_sign
from stlkit.mining.window_guards import make_window_guard

# Significant digits and smallest step of a parameter that declares no `step`.
_DEFAULT_DIGITS, _MIN_STEP = 7, Decimal("1e-30")
_MAX_VALUE_COUNT = 10**15
_EXACT_CONTEXT = Context(MAX_PREC)

type Point = tuple[int, ...]
"""One index for each axis of a parameter group."""


@dataclass(frozen=True)
class _DecimalGrid:
    """The multiples of `step` with at most `digits` significant digits, indexed in order from zero.

    Decimal arithmetic yields 0.3 where floats yield 0.1 * 3.
    """

    step: Decimal
    digits: int

    @property
    def _values_per_decade(self) -> int:
        return int(9 * 10 ** (self.digits - 1))

    def get_value(self, index: int) -> float:
        decades = max(0, (abs(index) - self._values_per_decade // 9) // self._values_per_decade)
        multiple = (abs(index) - decades * self._values_per_decade) * 10**decades
        return float(_EXACT_CONTEXT.multiply(self.step, multiple if index > 0 else -multiple))

    def get_index(self, value: Decimal | Fraction) -> Fraction:
        """Invert `get_value`. The index is fractional if `value` lies between two grid values."""
        multiple = abs(Fraction(value) / Fraction(self.step))
        decades = max(0, len(str(int(multiple))) - self.digits)
        index: Fraction = decades * self._values_per_decade + multiple / 10**decades
        return index if value > 0 else -index


@dataclass(frozen=True)
class ParameterAxis:
    """The ends of a parameter's range and the grid values between, from tightest (0) to loosest (`max_index`)."""

    parameter: Parameter
    loosening_sign: int
    is_duration: bool
    grid: _DecimalGrid
    grid_offset: int
    max_index: int

    @classmethod
    def from_parameter(cls, parameter: Parameter, spec: Spec) -> Self:
        name = parameter.name
        formulas = [item.formula for item in spec.requirements if name in ast.get_names(item.formula)]
        sign = find_loosening_sign(name, formulas, spec.parameters)
        nodes = (node for formula in formulas for node in ast.walk(formula))
        bounds = [bound for node in nodes for bound in ast.get_durations(node) if name in ast.get_names(bound)]
        units = [parameter.unit, *(getattr(node, "unit", None) for bound in bounds for node in ast.walk(bound))]

        lower, upper = Decimal(repr(parameter.lower)), Decimal(repr(parameter.upper))
        if step := parameter.step or (1 if "steps" in units else None):
            grid = _DecimalGrid(Decimal(repr(step)), digits=40)
        else:
            width_exponent = (upper - lower).adjusted()
            # A narrow range far from zero needs more digits to distinguish its values.
            digits = _DEFAULT_DIGITS + max(0, max(abs(lower), abs(upper)).adjusted() - width_exponent)
            grid = _DecimalGrid(min(_MIN_STEP, Decimal(10) ** (width_exponent - _DEFAULT_DIGITS)), digits)
        first, last = math.floor(grid.get_index(lower)), math.ceil(grid.get_index(upper))
        if last - first > _MAX_VALUE_COUNT:
            hint = "Increase its `step`, or omit it."
            raise SpecError(f"`{name}` has more values than the limit of 10^15", hint, parameter.span)
        return cls(parameter, sign, bool(bounds), grid, first if sign > 0 else last, last - first)

    @property
    def name(self) -> str:
        return self.parameter.name

    def get_value(self, index: int) -> ast.Number:
        value = self.grid.get_value(self.grid_offset + self.loosening_sign * index)
        return ast.Number(min(max(value, self.parameter.lower), self.parameter.upper), self.parameter.unit)

    def compute_distance(self, first: int, last: int) -> float:
        return abs(self.get_value(last).value - self.get_value(first).value)

    def sample_indices(self, first: int, last: int, count: int) -> Sequence[int]:
        """Return the indices from `first` to `last`, thinned to at most `count` with evenly spaced values."""
        indices = range(first, last + 1)
        if len(indices) <= count:
            return indices
        start, end = (Fraction(self.get_value(index).value) for index in (first, last))
        values = (start + (end - start) * part / (count - 1) for part in range(count))
        sampled = (self.loosening_sign * (round(self.grid.get_index(value)) - self.grid_offset) for value in values)
        return sorted({first, last, *(index for index in sampled if index in indices)})


@dataclass(frozen=True, eq=False)
class ParameterGroup:
    """Parameters that are connected by shared requirements, and those requirements."""

    axes: tuple[ParameterAxis, ...]
    requirements: tuple[Requirement, ...]

    @cached_property
    def guards(self) -> list[Requirement]:
        """Extra conditions, named after their requirements, that fail if a window lies outside the log."""
        names = frozenset(axis.name for axis in self.axes)
        guards = ((item.name, make_window_guard(item.formula, names)) for item in self.requirements)
        return [Requirement(name, guard) for name, guard in guards if guard]

    def get_values(self, point: Point) -> dict[str, ast.Number]:
        return {axis.name: axis.get_value(index) for axis, index in zip(self.axes, point, strict=True)}


def replace_index(point: Point, axis: int, index: int) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])


def group_parameters(spec: Spec) -> list[ParameterGroup]:
    """Partition the requirements by shared parameters. One without parameters forms a group with no axes."""
    axes = [ParameterAxis.from_parameter(parameter, spec) for parameter in spec.parameters.values()]
    groups: list[ParameterGroup] = []
    for requirement in spec.requirements:
        names = set(ast.get_names(requirement.formula))
        connected = [group for group in groups if any(axis.name in names for axis in group.axes)]
        names.update(axis.name for group in connected for axis in group.axes)
        requirements = (*(item for group in connected for item in group.requirements), requirement)
        groups = [group for group in groups if group not in connected]
        groups.append(ParameterGroup(tuple(axis for axis in axes if axis.name in names), requirements))
    return groups
