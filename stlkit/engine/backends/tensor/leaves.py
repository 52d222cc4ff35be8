"""Evaluates expressions on tensors, at the rows or at the cells of continuous time."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from stlkit.engine.backends.tensor.cells import POINTWISE_NODES, Cells, Timeline, count_cells
from stlkit.engine.backends.tensor.operators import Reduction, run_reductions
from stlkit.engine.backends.tensor.ranges import MAX, SUM, IndexRanges, Scalars
from stlkit.engine.backends.tensor.runtime import is_capturing, is_eager, load_constant
from stlkit.engine.context import EvaluationContext
from stlkit.engine.expressions import LeafEvaluator
from stlkit.engine.ir import Leaf
from stlkit.engine.native.pointers import Ints
from stlkit.language import ast


class TensorLeafEvaluator(LeafEvaluator):
    """Computes on the device of the signals that are tensors, in their dtype but at least in float32.

    Unless it `validates`, it never reads a value on the host, and an invalid one becomes NaN.
    """

    def __init__(self, context: EvaluationContext, sharpness: float, validates: bool) -> None:
        super().__init__(context)
        tensors = sorted((value for value in context.values.values() if isinstance(value, Tensor)), key=Tensor.dim)
        dtypes = {tensor.dtype for tensor in tensors if tensor.dim() and tensor.is_floating_point()}
        self.result_dtype = functools.reduce(torch.promote_types, dtypes) if dtypes else torch.float64
        self.dtype = torch.float64 if self.result_dtype == torch.float64 else torch.float32
        self.device = tensors[-1].device if tensors else torch.device("cpu")
        self.validates = validates and is_eager(*tensors) and not is_capturing(self.device)
        self.xp, self.sharpness, self._stays_on_device = torch, sharpness, not validates
        self._signals: dict[str, Tensor] = {}

    @functools.cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.context)

    def to_array(self, values: Any) -> Tensor:
        if isinstance(values, Tensor):
            is_converted = values.dtype is self.dtype and values.device == self.device
            return values if is_converted else values.to(self.device, self.dtype)
        if not (array := np.asarray(values)).ndim:
            return torch.full((), array.item(), dtype=self.dtype, device=self.device)
        return load_constant(array, self.dtype, self.device)

    def take(self, values: Tensor, indices: Ints) -> Tensor:
        """Return `values[..., indices]`."""
        return values.index_select(-1, load_constant(indices, torch.int64, self.device))

    def reduce_ranges(self, reduction: Literal["max", "sum"], values: Tensor, firsts: Ints, stops: Ints) -> Tensor:
        """Return the exact maximum or the sum of each `values[..., first:stop]`, for non-decreasing edges."""
        ranges = IndexRanges.from_edges(MAX if reduction == "max" else SUM, firsts, stops, values.shape[-1])
        reduction_call = Reduction((0,), self.load_indices(ranges), ranges.layout, Scalars())
        return run_reductions([self.to_array(values)], [reduction_call])

    def load_indices(self, ranges: IndexRanges) -> Tensor | None:
        return None if ranges.indices is None else load_constant(ranges.indices, torch.int64, self.device)

    def evaluate(self, leaf: Leaf) -> Tensor:
        if type(leaf) is ast.Name:
            return self._get_numeric_signal(leaf.name)
        return self._evaluate_rows(leaf, super().evaluate)

    def _encode_text(self, expr: ast.Expr, codes: dict[str, int]) -> Tensor:
        return self._evaluate_rows(expr, functools.partial(super()._encode_text, codes=codes))

    def _evaluate_rows(self, node: Any, evaluate: Callable[[Any], Tensor]) -> Tensor:
        """A delay in time reads its operand between the rows, where another delay may have changed it."""
        if isinstance(node, ast.Delay) and self.timeline.get_delay(node) and self._has_delay(node.operand):
            return self.evaluate_at(node, self.timeline.rows, evaluate)
        return evaluate(node)

    def evaluate_at(self, node: Any, cells: Cells, evaluate: Callable[[Any], Tensor]) -> Tensor:
        """Return the values of `node` at the starts of `cells`. `evaluate` returns those of a node at the rows."""
        timeline, shape = self.timeline, self.context.shape[:-1]
        if (amount := timeline.get_delay(node)) is not None:
            operand_cells = timeline.get_leaf_cells(node.operand)
            values = self.evaluate_at(node.operand, operand_cells, evaluate).expand(*shape, operand_cells.shape[1])
            return self.take(values, timeline.find_delayed_cells(operand_cells, amount, cells))
        if isinstance(node, POINTWISE_NODES) and self._has_delay(node):
            result: Tensor = LeafEvaluator.evaluate(_OperandEvaluator(self, cells), node)
            return result
        counts = count_cells(timeline.rows, cells)
        values = self.take(evaluate(node).expand(self.context.shape), counts - 1)
        if isinstance(node, ast.Updated):
            is_row = counts > count_cells(timeline.rows, cells, is_strict=True)
            return torch.minimum(values, self.to_array(np.where(is_row, math.inf, -math.inf)))
        return values

    def _has_delay(self, node: ast.Node) -> bool:
        return self.context.clock.unit != "steps" and any(map(self.timeline.get_delay, ast.walk(node)))

    def _get_numeric_signal(self, name: str) -> Tensor:
        if (signal := self._signals.get(name)) is None:
            values = super()._get_numeric_signal(name)
            is_host_signal = isinstance(values, np.ndarray) and values.ndim
            signal = self._signals[name] = self.to_array(torch.tensor(values.copy()) if is_host_signal else values)
        return signal

    def _evaluate_flag(self, name: str) -> Tensor:
        values = self._get_numeric_signal(name)
        result: Tensor = (
            super()._evaluate_flag(name)
            if self.validates
            else self._to_boolean_margin(values == 1, values.masked_fill((values != 0) & (values != 1), math.nan))
        )
        return result

    def _take_earlier(self, values: Tensor, indices: Ints) -> Tensor:
        return self.take(values.expand(self.context.shape), np.maximum(indices, self.context.get_row_starts()))


class _OperandEvaluator(LeafEvaluator):
    """Evaluates the operands of a pointwise node at `cells`."""

    def __init__(self, rows: TensorLeafEvaluator, cells: Cells) -> None:
        super().__init__(replace(rows.context, shape=(*rows.context.shape[:-1], cells.shape[1])))
        self.xp, self._rows, self._cells = torch, rows, cells

    def to_array(self, values: Any) -> Tensor:
        return self._rows.to_array(values)

    def evaluate(self, leaf: Leaf) -> Tensor:
        return self._rows.evaluate_at(leaf, self._cells, self._rows.evaluate)

    def _encode_text(self, expr: ast.Expr, codes: dict[str, int]) -> Tensor:
        return self._rows.evaluate_at(expr, self._cells, functools.partial(self._rows._encode_text, codes=codes))
