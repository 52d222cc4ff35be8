"""IR -> tensor instructions. All work on the host that depends on the time axis happens here, once."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stlkit.engine.backends.protocol import emit_step, make_range_propagator
from stlkit.engine.backends.tensor.cells import Cells, Timeline, clip_to_trace, count_cells, merge_cells
from stlkit.engine.backends.tensor.leaves import TensorLeafEvaluator
from stlkit.engine.backends.tensor.operators import Reduction, run_reductions
from stlkit.engine.backends.tensor.ranges import MAX, PAIR, SINCE, UNTIL, IndexRanges, Layout, Scalars
from stlkit.engine.backends.tensor.soft_windows import SoftWindow, is_trainable
from stlkit.engine.context import EvaluationContext
from stlkit.engine.ir import Margin, Max, Plan, Ref, Step, Window, WindowReduce, WindowUntil
from stlkit.engine.native.pointers import Ints
from stlkit.engine.windows import ContinuousWindow, resolve_continuous_window, resolve_edges
from stlkit.language import ast

type _MarginInstruction = Callable[[TensorLeafEvaluator], Tensor]


class _ReductionInstruction(NamedTuple):
    """`fields` are those of `Scalars`, except the sharpness."""

    operands: tuple[int, ...]
    ranges: IndexRanges
    fields: list[float]
    soft_window: SoftWindow | None


class ScheduleOptions(NamedTuple):
    """Unless `is_continuous`, every step is evaluated at the rows. `trainable` names the bounds with gradients."""

    rows: range
    is_continuous: bool
    trainable: Collection[str]
    dtype: torch.dtype


class Schedule:
    """The instructions that yield a formula's values at `options.rows`: first all margins, then all reductions."""

    def __init__(self, plan: Plan, context: EvaluationContext, options: ScheduleOptions) -> None:
        backend = _TensorBackend(plan, context, options)
        instructions: list[Any] = [emit_step(backend, index, step) for index, step in enumerate(backend.steps)]
        order = sorted(range(len(instructions)), key=lambda index: not isinstance(backend.steps[index], Margin))
        slots, count = np.argsort(order).tolist(), sum(isinstance(step, Margin) for step in backend.steps)
        self._margins: list[_MarginInstruction] = [instructions[index] for index in order[:count]]
        self._reductions: list[_ReductionInstruction] = [
            instructions[index]._replace(operands=tuple(slots[step] for step in instructions[index].operands))
            for index in order[count:]
        ]
        self._has_soft_windows = any(reduction.soft_window for reduction in self._reductions)

    def run(self, evaluator: TensorLeafEvaluator) -> Tensor:
        tensors = [compute_margin(evaluator) for compute_margin in self._margins]
        reductions = [
            Reduction(operands, evaluator.load_indices(ranges), ranges.layout, Scalars(evaluator.sharpness, *fields))
            for operands, ranges, fields, _ in self._reductions
        ]
        if reductions and not self._has_soft_windows:
            return run_reductions(tensors, reductions)
        for reduction, (slots, _, _, soft_window) in zip(reductions, self._reductions, strict=True):
            operands = [tensors[slot] for slot in slots]
            if soft_window:
                tensors.append(soft_window.reduce(evaluator, operands, reduction.layout, reduction.scalars))
            else:
                tensors.append(run_reductions(operands, [reduction._replace(operands=tuple(range(len(slots))))]))
        return tensors[-1]


class _TensorBackend:
    """A `Backend` that computes each step only where later steps read it.

    A window reads its operands at their own cells, and a maximum reads them wherever it is read itself. So a step of
    the plan is repeated in `steps` for each set of cells, and None stands for the rows.
    """

    def __init__(self, plan: Plan, context: EvaluationContext, options: ScheduleOptions) -> None:
        self._context, self._options, self._timeline, self._sign = context, options, Timeline(context), plan.root.sign
        self.steps, self._cells = plan.steps, list[Cells | None]([None] * len(plan.steps))
        if options.is_continuous:
            self._assign_cells(plan.steps)
        self._starts, self._stops = [0] * len(self.steps), [0] * len(self.steps)
        self._reads: dict[int, range] = {}
        self._edges: dict[int, tuple[Ints, Ints]] = {}
        max_size, rows = max(map(self._get_size, range(len(self.steps)))), options.rows
        propagate_ranges = make_range_propagator(self._get_reads)
        propagate_ranges(self.steps, None, max_size, rows.start, rows.stop, self._starts, self._stops)

    def _get_size(self, index: int) -> int:
        return self._context.shape[-1] if (cells := self._cells[index]) is None else cells.shape[1]

    def _resolve_in_time(self, window: Window) -> ContinuousWindow | None:
        """Return None if `window` reads the rows only."""
        if not self._options.is_continuous or is_trainable(window.interval, self._options.trainable):
            return None
        constants = self._context.get_constants(ast.get_names(window.interval))
        edges = resolve_continuous_window(window, self._context.clock, constants)
        return None if edges.in_steps and not window.is_left_limit else edges

    def _assign_cells(self, steps: list[Step]) -> None:
        timeline, rows = self._timeline, self._timeline.rows
        own_cells: list[Cells] = []
        read_cells: dict[int, Cells] = {}
        for index, step in enumerate(steps):
            if isinstance(step, Margin):
                own_cells.append(timeline.get_leaf_cells(step.leaf))
                continue
            cells = merge_cells(*(own_cells[operand.step] for operand in step.operands))
            if not isinstance(step, Max):
                edges = self._resolve_in_time(step.window)
                cells = read_cells[index] = cells if edges else rows
                if edges and step.window.is_left_limit:
                    cells = timeline.get_successors(cells)
                elif edges:
                    cells = timeline.get_window_cells(cells, edges)
            own_cells.append(cells)
        demands: list[dict[int, Cells]] = [{} for _ in steps[:-1]] + [{id(rows): rows}]
        for index, step in reversed(list(enumerate(steps))):
            for operand in step.operands:
                is_window = index in read_cells
                demands[operand.step] |= {id(read_cells[index]): read_cells[index]} if is_window else demands[index]
        self.steps, self._cells, indices = [], [], dict[tuple[int, int], int]()
        for index, step in enumerate(steps):
            for key, cells in demands[index].items():
                indices[index, key], read_key = len(self.steps), id(read_cells.get(index, cells))
                operands = tuple(Ref(indices[operand.step, read_key], operand.sign) for operand in step.operands)
                self.steps.append(replace(step, operands=operands))  # type: ignore[arg-type]
                self._cells.append(None if cells is rows else cells)

    def _get_cells(self, index: int) -> Cells:
        return self._timeline.rows if (cells := self._cells[index]) is None else cells

    def _get_rows(self, index: int) -> Ints:
        """Return the row that each computed value of a step belongs to."""
        start, stop, cells = self._starts[index], self._stops[index], self._cells[index]
        return np.arange(start, stop) if cells is None else count_cells(self._timeline.rows, cells[:, start:stop]) - 1

    def _locate_window(self, index: int, step: WindowReduce | WindowUntil) -> tuple[Ints, Ints]:
        context, window = self._context, step.window
        if (edges := self._resolve_in_time(window)) is None:
            rows, constants = self._get_rows(index), context.get_constants(ast.get_names(window.interval))
            firsts, stops = (
                context.get_edge_indices(edge, window.past, range(rows[0], rows[-1] + 1))[rows - rows[0]]
                for edge in resolve_edges(window, context.clock, constants)
            )
            return firsts, stops
        cells = self._get_cells(step.operands[0].step)
        instants = self._get_cells(index)[:, self._starts[index] : self._stops[index]]
        if window.is_left_limit:
            stops = count_cells(cells, instants, is_strict=True)
            return clip_to_trace(stops - 1, cells, instants), stops
        firsts, stops = (count_cells(edge, instants) for edge in self._timeline.get_window_edges(cells, edges))
        return firsts, firsts if edges.is_empty else stops

    def _get_reads(self, steps: list[Step], index: int, _: None, start: int, stop: int) -> tuple[list[int], int, int]:
        if isinstance(step := steps[index], WindowReduce | WindowUntil):
            start, stop = 0, self._get_size(step.operands[0].step)
            if not is_trainable(step.window.interval, self._options.trainable):
                firsts, stops = self._edges[index] = self._locate_window(index, step)
                # Read at least one instant, so that even an infinite result has a gradient.
                start = min(stop - 1, int(firsts[0]))
                stop = max(start + 1, int(stops[-1]))
        self._reads[index] = range(start, stop)
        return [operand.step for operand in step.operands], start, stop

    def _is_deferred(self, index: int) -> bool:
        """Whether a step yields its whole leaf, from which the readers' kernels subtract the threshold."""
        return isinstance(step := self.steps[index], Margin) and step.scale == 1 and index < len(self.steps) - 1

    def emit_margin(self, index: int, step: Margin) -> _MarginInstruction:
        cells, size, is_deferred = self._cells[index], self._get_size(index), self._is_deferred(index)
        part, divisor = slice(self._starts[index], self._stops[index]), step.scale * self._get_result_sign(index)

        def compute_margin(evaluator: TensorLeafEvaluator) -> Tensor:
            leaf, shape = step.leaf, (*evaluator.context.shape[:-1], size)
            values = (
                evaluator.evaluate(leaf) if cells is None else evaluator.evaluate_at(leaf, cells, evaluator.evaluate)
            )
            values = values if values.shape == shape else values.expand(shape)
            return values if is_deferred else (values[..., part] - step.threshold) / divisor

        return compute_margin

    def emit_max(self, index: int, step: Max) -> _ReductionInstruction:
        count = len(self._reads[index])
        return self._emit_reduction(index, step.operands, IndexRanges(Layout(PAIR, count, count)))

    def emit_window_reduce(self, index: int, step: WindowReduce) -> _ReductionInstruction:
        return self._emit_window(index, step.window, {"max": MAX}[step.reduction], step.operands)

    def emit_window_until(self, index: int, step: WindowUntil) -> _ReductionInstruction:
        return self._emit_window(index, step.window, SINCE if step.window.past else UNTIL, step.operands[::-1])

    def _emit_window(
        self, index: int, window: Window, reduction: int, operands: tuple[Ref, ...]
    ) -> _ReductionInstruction:
        start, size = self._reads[index].start, len(self._reads[index])
        if index in self._edges:
            firsts, stops = self._edges[index]
            ranges = IndexRanges.from_edges(reduction, firsts - start, stops - start, size)
            return self._emit_reduction(index, operands, ranges)
        soft_window = SoftWindow(window, self._context, rows := self._get_rows(index), self._options.trainable)
        layout = Layout(reduction, size, len(rows), max_length=int(self._context.get_lengths().max()))
        return self._emit_reduction(index, operands, IndexRanges(layout), soft_window)

    def _emit_reduction(
        self, index: int, operands: tuple[Ref, ...], ranges: IndexRanges, soft_window: SoftWindow | None = None
    ) -> _ReductionInstruction:
        starts, fields = [], [self._get_result_sign(index)]
        for source, sign in operands:
            step, is_deferred = self.steps[source], self._is_deferred(source)
            threshold = step.threshold if isinstance(step, Margin) and is_deferred else 0.0
            starts.append(self._reads[index].start - (0 if is_deferred else self._starts[source]))
            with np.errstate(over="ignore"):
                fields += (
                    float(sign),
                    threshold if self._options.dtype == torch.float64 else float(np.float32(threshold)),
                )
        ranges = ranges._replace(layout=ranges.layout._replace(values_start=starts[0], others_start=starts[-1]))
        return _ReductionInstruction(tuple(operand.step for operand in operands), ranges, fields, soft_window)

    def _get_result_sign(self, index: int) -> float:
        return float(self._sign) if index == len(self.steps) - 1 else 1.0
