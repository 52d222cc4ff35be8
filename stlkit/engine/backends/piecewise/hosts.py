"""Nodes that Python computes between runs of the network's kernel."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from stlkit.engine.backends.piecewise.queues import BEFORE_START
from stlkit.engine.context import EvaluationContext, Functions
from stlkit.engine.expressions import evaluate_leaf
from stlkit.engine.ir import Leaf
from stlkit.engine.step_function import StepFunction
from stlkit.language import ast


class HostOperator(Protocol):
    def advance(self, operands: StepFunction, phase: int) -> StepFunction:
        """Return the next part of the result. `operands` has a row of values for each operand, on the next range.

        Once `phase` is not RUNNING, that range is the last, and the result must extend to its end.
        """


class PointwiseHost:
    """Evaluates with numpy a function that the kernel lacks, and whose `arguments` change between rows."""

    def __init__(self, leaf: Leaf, arguments: Sequence[ast.Expr], functions: Functions | None) -> None:
        names = {argument: ast.Name(str(index)) for index, argument in enumerate(arguments)}
        self._names, self._functions = [names[argument].name for argument in arguments], functions
        self._leaf = ast.map_children(leaf, lambda child: names.get(child, child))

    def advance(self, operands: StepFunction, phase: int) -> StepFunction:
        arguments = dict(zip(self._names, operands.values, strict=True))
        context = EvaluationContext(arguments, (len(operands),), functions=self._functions)
        values = evaluate_leaf(self._leaf, context, unknown_start=False)
        is_early = (np.abs(operands.values).view(np.int64) == np.array(BEFORE_START).view(np.int64)).any(0)
        return operands.with_values(np.where(values == values, values, np.where(is_early, BEFORE_START, np.nan)))
