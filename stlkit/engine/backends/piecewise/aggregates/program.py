"""The pointwise operations that a host applies to its inputs, on values and on intervals."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from stlkit.engine.backends.piecewise.aggregates.inputs import Input
from stlkit.engine.backends.piecewise.aggregates.sliding import Reading
from stlkit.engine.backends.piecewise.aggregates.unknowns import Fill
from stlkit.engine.context import EvaluationContext, Functions
from stlkit.engine.expressions import LeafEvaluator
from stlkit.language import ast
from stlkit.language.functions import FUNCTIONS
from stlkit.signals import Floats

NEAR_ZERO = 1e-300

type Enclosure = tuple[Floats, Floats]


class MarginSettings(NamedTuple):
    """The margin is (value - threshold) / scale. `tie` replaces zero, and `substitutes` replace NaN, by its cause."""

    tie: float
    substitutes: Fill
    threshold: float
    scale: float


class Shape(IntEnum):
    """How a value varies with time within a cell."""

    CONSTANT, LINEAR, MONOTONIC, GENERAL = range(4)


class Instruction(NamedTuple):
    """Reads the input at index `input`, or applies `operation`, in which the name "i" is the result `operands[i]`."""

    shape: Shape
    input: int | None = None
    operation: ast.Expr = ast.Number(0)
    operands: tuple[int, ...] = ()


def get_monotonicity(operation: ast.Expr) -> str | None:
    """Return how a built-in function depends on each argument, or None if that is not known."""
    if isinstance(operation, ast.Call) and operation.function in FUNCTIONS:
        return FUNCTIONS[operation.function].monotonicity
    return None


def infer_shape(operation: ast.Expr, shapes: Sequence[Shape]) -> Shape | None:
    """Return the shape of the result of `operation`, or None if its values within a cell cannot be bounded."""
    if not (varying := [shape for shape in shapes if shape]):
        return Shape.CONSTANT
    match operation:
        case ast.Arithmetic("+" | "-") if max(varying) == Shape.LINEAR:
            return Shape.LINEAR
        case ast.Negate() | ast.Arithmetic("+" | "-" | "*") if len(varying) == 1:
            return varying[0]
        case ast.Arithmetic(name):
            return shapes[0] if name == "/" and not shapes[1] else Shape.GENERAL
    if (monotonicity := get_monotonicity(operation)) == "increasing" and len(varying) == 1:
        return max(varying[0], Shape.MONOTONIC)
    return Shape.GENERAL if monotonicity else None


class Program:
    """Instructions in evaluation order, of which the last gives the result. Copies of a host share it."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.input_factories: list[Callable[[], Input]] = []

    def __deepcopy__(self, _: object) -> Self:
        return self

    def run(self, inputs: Sequence[Floats], functions: Functions | None) -> list[Floats]:
        """Return the result of each instruction."""
        results: list[Floats] = []
        for _, index, operation, operands in self.instructions:
            arguments = [results[operand] for operand in operands]
            results.append(_apply_operation(operation, arguments, functions) if index is None else inputs[index])
        return results

    def enclose(self, starts: Sequence[Reading], ends: Sequence[Reading], functions: Functions | None) -> Enclosure:
        """Return bounds on the result between two instants of a cell, at which the inputs were read."""
        results = (self.run([reading.value for reading in readings], functions) for readings in (starts, ends))
        enclosures: list[Enclosure] = []
        for (shape, index, operation, operands), first, last in zip(self.instructions, *results, strict=True):
            if shape < Shape.GENERAL:
                enclosures.append((np.minimum(first, last), np.maximum(first, last)))
            elif index is None:
                enclosures.append(_enclose_operation(operation, [enclosures[operand] for operand in operands]))
            else:
                enclosures.append(_enclose_deviation(starts[index], ends[index]))
        return enclosures[-1]


def _apply_operation(operation: ast.Expr, arguments: Sequence[Floats], functions: Functions | None = None) -> Floats:
    values, shape = {str(index): array for index, array in enumerate(arguments)}, np.broadcast(0, *arguments[:60]).shape
    result: Floats = LeafEvaluator(EvaluationContext(values, shape, functions=functions)).evaluate(operation)
    return result


def _enclose_deviation(start: Reading, end: Reading) -> Enclosure:
    """Within a cell, a window's distribution is a mixture of those at the two ends. Its variance is a parabola."""
    first, last, curvature = start.value**2, end.value**2, (end.mean - start.mean) ** 2
    share = np.clip(0.5 + (last - first) / (2 * np.maximum(curvature, NEAR_ZERO)), 0, 1)
    peak = np.sqrt(first + share * (last - first) + share * (1 - share) * curvature)
    return np.minimum(start.value, end.value), np.maximum(peak, np.maximum(start.value, end.value))


def _enclose_operation(operation: ast.Expr, operands: Sequence[Enclosure]) -> Enclosure:
    if (monotonicity := get_monotonicity(operation)) == "increasing_in_magnitude":
        operands = [(np.maximum(np.maximum(low, -high), 0), np.maximum(high, -low)) for low, high in operands]
    if monotonicity:
        lows, highs = zip(*operands, strict=True)
        return _apply_operation(operation, lows), _apply_operation(operation, highs)
    # Arithmetic is monotonic in each operand on either side of zero.
    zeros = (-NEAR_ZERO, NEAR_ZERO) if isinstance(operation, ast.Arithmetic) and operation.operation in "/^" else ()
    candidates = [
        np.array([low, high, *(np.clip(zero, low, high) for zero in zeros)]).reshape(2 + len(zeros), -1)
        for low, high in operands
    ]
    results = _apply_operation(operation, [candidates[0][:, None], candidates[-1][None]])
    return results.min((0, 1)), results.max((0, 1))
