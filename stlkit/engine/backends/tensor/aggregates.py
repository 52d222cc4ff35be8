"""Aggregates on tensors. Each is computed at the rows, from its operands at the rows."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stlkit.engine.backends.tensor.leaves import TensorLeafEvaluator
from stlkit.engine.backends.tensor.runtime import load_constant
from stlkit.engine.context import EvaluationContext
from stlkit.engine.ir import Leaf
from stlkit.engine.native.aggregate_kernels import INTEGRAL, MAXIMUM, MEAN
from stlkit.engine.native.edge_kernels import Edge
from stlkit.engine.native.pointers import Ints
from stlkit.engine.reductions import Reduction
from stlkit.engine.row_aggregates import AggregateEvaluator, locate_rows
from stlkit.language import ast
from stlkit.signals import Floats


@lru_cache(maxsize=256)
def _split_comparisons(formula: ast.Formula) -> tuple[ast.Formula, dict[ast.Compare, str]]:
    """Return `formula` over signals that hold the margins of its comparisons, and the name of each one's signal."""
    names: dict[ast.Compare, str] = {}

    def replace_comparison(node: Any) -> Any:
        if isinstance(node, ast.Compare):
            return ast.Compare(">", ast.Name(names.setdefault(node, f"\0{len(names)}")), ast.Number(0))
        return ast.map_children(node, replace_comparison) if isinstance(node, ast.Formula) else node

    return replace_comparison(formula), names


def _compute_root(values: Tensor) -> Tensor:
    """Return the square root, with a gradient of 0 instead of infinity at 0."""
    return torch.where(values <= 0, 0.0, torch.where(values <= 0, 1.0, values).sqrt())


def _locate_windows(reduction: Reduction, context: EvaluationContext) -> tuple[Ints, Ints, Floats, Floats, Floats]:
    """Return each window's range of rows, which is never empty, the times of its edges, and when each row starts."""
    early, late, is_timed, first_edge, first_shift, stop_edge = locate_rows(reduction)
    starts, lengths = context.get_row_starts(), context.get_lengths()
    lasts = context.shape[-1] - 1 if context.offsets is None else starts + np.repeat(lengths, lengths) - 1
    firsts = np.maximum(context.get_edge_indices(Edge(*first_edge), early < 0) + first_shift, starts)
    stops = np.maximum(context.get_edge_indices(Edge(*stop_edge), late <= 0), firsts)
    time, edges = np.arange(float(context.shape[-1])), (firsts.astype(float), stops.astype(float))
    if is_timed:
        time = context.get_times()
        end = time[lasts] if math.isnan(context.end) else context.end
        edges = np.clip(time + early, time[starts], end), np.clip(time + late, time[starts], end)
    firsts = np.minimum(firsts, lasts)
    return firsts, np.maximum(stops, firsts + 1), *edges, time


class TensorAggregateEvaluator(TensorLeafEvaluator, AggregateEvaluator):
    def evaluate_formula(self, formula: ast.Formula) -> Tensor:
        """Return the robustness of `formula` at all rows."""
        raise NotImplementedError

    def evaluate(self, leaf: Leaf) -> Tensor:
        if isinstance(leaf, ast.Aggregate) and leaf.function == "rms" and isinstance(leaf.operand, ast.Expr):
            square = ast.Arithmetic("^", leaf.operand, ast.Number(2))
            return _compute_root(self.evaluate(replace(leaf, function="mean", operand=square)))
        return super().evaluate(leaf)

    def evaluate_truth(self, formula: ast.Formula, marks_rises: bool = False, is_smooth: bool = False) -> Tensor:
        """In the smooth semantics, a truth value is the sigmoid of the robustness."""
        (template, names), sharpness = _split_comparisons(formula), self.sharpness if is_smooth else math.inf
        values = {name: self._evaluate_margin(comparison) for comparison, name in names.items()}
        context = replace(self.context, values={**self.context.values, **values})
        margins = type(self)(context, sharpness, self.validates).evaluate_formula(template).to(self.dtype)
        # The exact value keeps a gradient of zero, and NaN.
        truth = (margins * sharpness).sigmoid() if sharpness < math.inf else margins.sigmoid() * 0 + (margins > 0)
        if not marks_rises:
            return truth
        rows = np.arange(self.context.shape[-1])
        previous = self._take_earlier(truth, rows - 1) * self.to_array(rows > self.context.get_row_starts())
        return (truth - previous).relu()

    def _evaluate_margin(self, comparison: ast.Compare) -> Tensor:
        """Return the robustness with ties decided. An equality has no margin to smooth, so it is infinite."""
        margins, sign = self.evaluate_formula(comparison), 1 if comparison.comparison in ("<=", ">=", "==") else -1
        if comparison.comparison in ("==", "!="):
            return margins.sigmoid() * 0 + self.to_array(math.inf) * torch.where(margins == 0, sign, -sign)
        return margins + (margins == 0) * self.to_array(sign * torch.finfo(self.dtype).tiny)

    def hold_latest(self, truth: Tensor, values: Tensor, initial: Tensor) -> Tensor:
        rows, starts = (
            load_constant(np.atleast_1d(indices), torch.int64, self.device)
            for indices in (np.arange(self.context.shape[-1]), self.context.get_row_starts())
        )
        latest = torch.where(truth.expand(self.context.shape) > 0, rows, -1).cummax(-1).values
        held = values.expand(self.context.shape).gather(-1, latest.clamp(min=0))
        return torch.where(latest >= starts, held, initial) + truth * 0

    def reduce_window(self, reduction: Reduction, values: Tensor) -> Tensor:
        firsts, stops, starts, ends, time = _locate_windows(reduction, self.context)
        if reduction.function == MAXIMUM:
            return self.reduce_ranges("max", values, firsts, stops)
        following = np.append(time[1:], math.inf)
        tail, head = np.minimum(following[firsts], ends) - starts, (ends - time[stops - 1]) * (stops > firsts + 1)
        weights = np.where(np.isfinite(following), np.maximum(following - time, 0), 0)
        tail = np.where(stops > firsts + 1, tail, ends - starts)

        def integrate(integrand: Tensor) -> Tensor:
            inner = self.reduce_ranges(
                "sum", self._weigh(integrand, weights), firsts + 1, np.maximum(stops - 1, firsts + 1)
            )
            return (
                inner
                + self._weigh(self.take(integrand, firsts), tail)
                + self._weigh(self.take(integrand, stops - 1), head)
            )

        def average(integrand: Tensor) -> Tensor:
            is_point = ends <= starts
            nearest = self._weigh(self.take(integrand, firsts), is_point)
            return integrate(integrand) / self.to_array(np.where(is_point, 1.0, ends - starts)) + nearest

        if reduction.function in (MEAN, INTEGRAL):
            return (average if reduction.function == MEAN else integrate)(values)
        deviations = values - values.detach().nanmedian(-1, keepdim=True).values.nan_to_num(0, 0, 0)
        return _compute_root(self._weigh(average(deviations**2) - average(deviations) ** 2, following[firsts] < ends))

    def _weigh(self, values: Tensor, weights: Any) -> Tensor:
        """Multiply by `weights`, of which a zero also cancels an infinity."""
        factors = self.to_array(weights)
        return torch.where(factors > 0, values, 0.0) * factors
