"""Trainable window bounds, by interpolation between the windows that end on the two adjacent samples.

Such a window is evaluated at the rows and reads the rows. Its edges are found on the device.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from stlkit.engine.backends.tensor import plain
from stlkit.engine.backends.tensor.leaves import TensorLeafEvaluator
from stlkit.engine.backends.tensor.operators import Reduction, run_reductions
from stlkit.engine.backends.tensor.ranges import IndexRanges, Layout, Scalars
from stlkit.engine.backends.tensor.runtime import is_eager, load_constant
from stlkit.engine.context import EvaluationContext
from stlkit.engine.ir import Window
from stlkit.engine.native.edge_kernels import RELATIVE_TOLERANCE
from stlkit.engine.native.pointers import Ints
from stlkit.engine.windows import resolve_edges
from stlkit.language import ast, evaluate_constant

type _WeightedEdge = tuple[Tensor, Tensor | float]


def is_trainable(bound: ast.Node, trainable: Collection[str]) -> bool:
    return any(name in trainable for name in ast.get_names(bound))


class SoftWindow:
    """`window` at `rows`, where `trainable` names the constants that have gradients."""

    def __init__(self, window: Window, context: EvaluationContext, rows: Ints, trainable: Collection[str]) -> None:
        self._window, self._rows, self._trainable, interval = window, rows, trainable, window.interval
        # A gap lies between now and the lower bound. Fixed edges do not depend on what replaces a trainable bound.
        lower, upper = interval.lower, interval.upper
        if window.is_gap or is_trainable(lower, trainable):
            interval = replace(interval, lower=ast.Number(0.0), lower_open=False)
        if window.is_gap or is_trainable(upper, trainable):
            interval = replace(interval, upper=ast.Number(math.inf), upper_open=False)
        edges = resolve_edges(
            Window(interval, window.past), context.clock, context.get_constants(ast.get_names(interval))
        )
        self._fixed_edges = [context.get_edge_indices(edge, window.past)[rows] for edge in edges]
        # Each bound, and whether its edge lies after a sample that the bound falls on.
        near, far = (
            (lower, window.interval.lower_open != window.past),
            (upper, window.interval.upper_open == window.past),
        )
        bounds = [(interval.lower, False), near] if window.is_gap else [near, far]
        self._bounds = bounds[::-1] if window.past else bounds

    def reduce(
        self, evaluator: TensorLeafEvaluator, operands: list[Tensor], layout: Layout, scalars: Scalars
    ) -> Tensor:
        """Return the weighted mean of the reductions over up to four windows. The first replaces infinite ones."""
        results, weights = [], []
        for (firsts, first_weight), (stops, stop_weight) in product(*(self._locate(evaluator, i) for i in range(2))):
            weights.append(first_weight * stop_weight)
            if firsts.is_cpu and is_eager(firsts, stops):
                ranges = IndexRanges.from_edges(layout.reduction, firsts.numpy(), stops.numpy(), layout.size)
                reduction = Reduction(
                    tuple(range(len(operands))), evaluator.load_indices(ranges), ranges.layout, scalars
                )
                results.append(run_reductions(operands, [reduction]))
            else:
                others = operands[1] if len(operands) > 1 else None
                results.append(plain.reduce_ranges(operands[0], others, torch.cat([firsts, stops]), layout, scalars))
        base = total = results[0]
        for weight, result in zip(weights[1:], results[1:], strict=True):
            delta = torch.where(base.isinf() | result.isinf(), 0, result - base)
            total = total + (weight * delta).to(total.dtype)
        return total

    def _locate(self, evaluator: TensorLeafEvaluator, side: int) -> list[_WeightedEdge]:
        context, rows, past, device = evaluator.context, self._rows, self._window.past, evaluator.device
        bound, is_after = self._bounds[side]
        if not is_trainable(bound, self._trainable):
            return [(load_constant(self._fixed_edges[side], torch.int64, device), 1.0)]
        placeholders = dict.fromkeys(ast.get_names(bound), 1.0)
        size = context.shape[-1]
        starts = np.broadcast_to(context.get_row_starts(), size)
        in_steps = evaluate_constant(bound, placeholders).unit == "steps"
        time = np.arange(float(size)) - starts if in_steps else context.get_times() - context.get_times()[starts]
        time = time + np.cumsum(np.diff(starts, prepend=0) > 0) * (time.max() + 1)  # One sorted axis for all traces.
        dtype = torch.float32 if device.type == "mps" else torch.float64
        limits = np.stack([rows, starts[rows], starts.searchsorted(starts[rows], "right") - 1])
        times, (now, first, last) = load_constant(time, dtype, device), load_constant(limits, torch.int64, device)
        constants = replace(context, values={name: context.values[name] for name in placeholders})
        bound_evaluator = TensorLeafEvaluator(constants, evaluator.sharpness, False)
        bound_evaluator.dtype, bound_evaluator.device = dtype, device
        offset = bound_evaluator.evaluate(bound)
        target = times[now] + (-offset if past else offset)
        tolerance = RELATIVE_TOLERANCE * offset.detach().abs()
        previous = torch.searchsorted(times, target.detach() + tolerance, right=True) - 1
        is_between, low = (previous >= first) & (previous < last), previous.clamp(first, last)
        spacing = torch.where(is_between, times[(low + 1).clamp(max=size - 1)] - times[low], math.inf)
        fraction = (target.clamp(times[first] - 1, times[last] + 1) - times[low]) / spacing
        earlier = torch.where(target > times[last] + tolerance, last + 1, (previous + is_after).clamp(first, last + 1))
        earlier = torch.where(previous < first, first, earlier)
        edges = earlier, (earlier + is_between).cummax(0)[0]
        earlier, later = (edge.clamp(max=now + 1) if past else edge.clamp(min=now) for edge in edges)
        return [(earlier, 1 - fraction), (later, fraction)]
