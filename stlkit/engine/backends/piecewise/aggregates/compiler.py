"""Expression with aggregates -> the program and the operands of its host."""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

from stlkit.engine.backends.piecewise.aggregates.inputs import (
    CountInput,
    Input,
    Source,
    StepInput,
    TimeSinceInput,
    ValueAtInput,
    WindowInput,
)
from stlkit.engine.backends.piecewise.aggregates.program import (
    Instruction,
    MarginSettings,
    Program,
    Shape,
    get_monotonicity,
    infer_shape,
)
from stlkit.engine.backends.piecewise.aggregates.unknowns import Fill
from stlkit.engine.ir import REJECT_UNKNOWNS, Leaf, UnknownPolicy
from stlkit.engine.reductions import ConstantResolver, counts_steps, expand_aggregate, resolve_reduction
from stlkit.engine.windows import resolve_duration
from stlkit.errors import SpecError
from stlkit.language import ast, evaluate_constant
from stlkit.language.aggregates import AGGREGATES, has_aggregates, is_event
from stlkit.language.functions import FUNCTIONS
from stlkit.signals import Clock

_LOWER, _UPPER = UnknownPolicy(-1.0, -1.0, -1.0), UnknownPolicy(1.0, 1.0, 1.0)
_STEPS_HINT = "or count that window in `steps`, so that it reads samples."


class OperandBuilder(Protocol):
    """The network, as the source of the nodes that a host reads."""

    clock: Clock

    def add_expression(self, leaf: ast.Expr, *breakpoints: int) -> int: ...

    def add_truth(self, formula: ast.Formula, policy: UnknownPolicy) -> int: ...


class ProgramCompiler:
    """Compiles for a `side`: 1 fills each unknown so that it moves the result in the direction of its cause's
    substitute, -1 in the opposite one, and 0 makes the result unknown. Under `REJECT_UNKNOWNS`, windows are cut.

    `operands` are the nodes that the program reads, and `reaches` the (early, late, in_steps) offsets at which it does.
    """

    def __init__(
        self,
        network: OperandBuilder,
        get_constants: ConstantResolver,
        policy: UnknownPolicy,
        settings: MarginSettings | None,
        operands: list[int],
    ) -> None:
        self._network, self._get_constants, self._policy, self._settings = network, get_constants, policy, settings
        self.program, self.operands = Program(), {node: index for index, node in enumerate(operands)}
        self.reaches: list[tuple[float, float, bool]] = []
        self._indices: dict[tuple[ast.Expr, int], int] = {}

    def compile_program(self, leaf: Leaf) -> Program:
        assert isinstance(leaf, ast.Expr)
        if (settings := self._settings) and settings.threshold:
            leaf = ast.Arithmetic("-", leaf, ast.Number(settings.threshold))
        if settings and settings.scale not in (0, 1):
            leaf = ast.Arithmetic("/", leaf, ast.Number(settings.scale))
        self.compile_expression(leaf, int(settings is not None))
        return self.program

    def compile_expression(self, expr: ast.Expr, side: int) -> int:
        """Return the index of the instruction that computes `expr`."""
        side = side if self._policy is not REJECT_UNKNOWNS and _can_widen(expr) else 0
        if (expr, side) not in self._indices:
            self._indices[expr, side] = self._compile_node(expr, side)
        return self._indices[expr, side]

    def add_operation(self, operation: ast.Expr, *operands: int) -> int:
        """Append `operation`, whose children are replaced by the results of the instructions `operands`."""
        shapes, names = [self.program.instructions[index].shape for index in operands], iter(range(len(operands)))
        if (shape := infer_shape(operation, shapes)) is None:
            message = f"`{operation}` applies a function of unknown shape to an aggregate that varies between samples."
            raise SpecError(message, f"Apply it inside the aggregate, {_STEPS_HINT}", operation.span)
        template = ast.map_children(operation, lambda _: ast.Name(str(next(names)))) if operands else operation
        self.program.instructions.append(Instruction(shape, None, template, operands))
        return len(self.program.instructions) - 1

    def _add_input(self, create: Callable[[], Input], shape: Shape = Shape.CONSTANT) -> int:
        self.program.instructions.append(Instruction(shape, len(self.program.input_factories)))
        self.program.input_factories.append(create)
        return len(self.program.instructions) - 1

    def _compile_node(self, expr: ast.Expr, side: int) -> int:
        match expr:
            case ast.Summary():
                return self._compile_aggregate(expr, side)
            case ast.Number():
                return self.add_operation(expr)
            case _ if isinstance(expr, ast.Rate | ast.Delay) or not has_aggregates(expr):
                if isinstance(expr, ast.Delay) and self._varies(expr):
                    message = f"`{expr}` delays an aggregate that varies between samples."
                    raise SpecError(message, "Shift the aggregate's window instead.", expr.span)
                return self._add_input(partial(StepInput, self._add_source(expr)))
            case ast.Call("abs", (operand,)) if side:
                arguments = operand, ast.Negate(operand), ast.Number(0)
                return self.compile_expression(ast.Call("max", arguments), side)
        children = [child for child in ast.get_children(expr) if isinstance(child, ast.Expr)]
        polarities = _get_polarities(expr, len(children))
        operands = (
            self.compile_expression(child, side * sign) for child, sign in zip(children, polarities, strict=True)
        )
        return self.add_operation(expr, *operands)

    def _compile_aggregate(self, aggregate: ast.Summary, side: int) -> int:
        clock, is_cut = self._network.clock, self._policy is REJECT_UNKNOWNS
        is_discrete = counts_steps(aggregate, clock, self._get_constants)
        if not isinstance(aggregate, ast.Aggregate):
            self.reaches.append((-math.inf, 0.0, False))
        if isinstance(aggregate, ast.TimeSince):
            create = partial(
                TimeSinceInput, self._add_source(aggregate.condition), self._get_fill(side, 0, 1), is_discrete
            )
            return self._add_input(create, Shape.CONSTANT if is_discrete else Shape.LINEAR)
        if isinstance(aggregate, ast.ValueAt):
            if self._varies(aggregate.operand) and not is_event(aggregate.condition):
                message = f"`{aggregate.operand}` varies between samples, so `value_at` needs an event."
                raise SpecError(message, "Use `rise`, `fall` or `updated` as the condition.", aggregate.span)
            condition = self._add_source(aggregate.condition)
            value = self._network.add_expression(aggregate.operand, list(self.operands)[condition.value])
            return self._add_input(partial(ValueAtInput, Source(self._add_operand(value)), condition, is_cut))
        assert isinstance(aggregate, ast.Aggregate)
        if not is_discrete and isinstance(aggregate.operand, ast.Expr) and self._varies(aggregate.operand):
            message = (
                f"The operand of `{aggregate.function}` varies between samples, so it cannot be aggregated in time."
            )
            raise SpecError(message, f"Compare the inner aggregate under `always`, {_STEPS_HINT}", aggregate.span)
        if expanded := expand_aggregate(aggregate):
            return self.compile_expression(expanded, side)
        return self._compile_window(aggregate, side)

    def _compile_window(self, aggregate: ast.Aggregate, side: int) -> int:
        reduction = resolve_reduction(aggregate, self._network.clock, self._get_constants)
        (early, late, *_, in_steps, _), function = reduction.window, aggregate.function
        self.reaches.append((early - (in_steps and function == "count"), late, in_steps))
        source = self._add_source(aggregate.operand)
        fill = self._get_fill(side, *(0, 1) if source.is_formula else (-math.inf, math.inf))
        if function == "count" and isinstance(aggregate.operand, ast.Formula):
            return self._add_input(partial(CountInput, source, reduction, fill, is_event(aggregate.operand)))
        # A mean is linear only while its window has a constant length.
        is_linear = function in ("integral", "duration") or (fill is not None and math.isfinite(late - early))
        shape = Shape.GENERAL if function == "std" else Shape.LINEAR if is_linear else Shape.MONOTONIC
        return self._add_input(
            partial(WindowInput, source, reduction, fill), shape if reduction.is_timed else Shape.CONSTANT
        )

    def _get_fill(self, side: int, lowest: float, highest: float) -> Fill | None:
        signs = self._settings.substitutes if self._settings else (0, 0, 0)
        missing, start, end = (highest if side * sign > 0 else lowest if side else math.nan for sign in signs)
        return None if self._policy is REJECT_UNKNOWNS else (missing, start, end)

    def _add_operand(self, node: int) -> int:
        return self.operands.setdefault(node, len(self.operands))

    def _add_truth(self, formula: ast.Formula, policy: UnknownPolicy) -> int:
        return self._add_operand(self._network.add_truth(formula, policy))

    def _add_source(self, operand: ast.Node) -> Source:
        if not isinstance(operand, ast.Formula):
            assert isinstance(operand, ast.Expr)
            return Source(self._add_operand(self._network.add_expression(operand)))
        if self._policy is REJECT_UNKNOWNS:
            return Source(self._add_truth(operand, REJECT_UNKNOWNS), is_formula=True)
        # A contradiction holds only where its unknowns all count for it.
        contradiction, ignores_end = (
            ast.And((operand, ast.Not(operand))),
            self._policy.after_end != self._policy.default,
        )
        start_mask = self._add_truth(contradiction, _LOWER._replace(before_start=1.0))
        end_mask = self._add_truth(contradiction, _LOWER._replace(after_end=1.0)) if ignores_end else None
        return Source(self._add_truth(operand, _LOWER), True, self._add_truth(operand, _UPPER), start_mask, end_mask)

    def _varies(self, expr: ast.Node) -> bool:
        """Return whether `expr` changes continuously between its breakpoints."""
        if isinstance(expr, ast.Summary):
            is_weighted = (
                AGGREGATES[expr.function].is_weighted
                if isinstance(expr, ast.Aggregate)
                else isinstance(expr, ast.TimeSince)
            )
            return is_weighted and not counts_steps(expr, self._network.clock, self._get_constants)
        if isinstance(expr, ast.Delay):
            length = evaluate_constant(expr.by, self._get_constants(ast.get_names(expr.by)))
            return not resolve_duration(length, self._network.clock)[1] and self._varies(expr.operand)
        return (
            isinstance(expr, ast.Expr)
            and not isinstance(expr, ast.Rate)
            and any(map(self._varies, ast.get_children(expr)))
        )


def _can_widen(expr: ast.Node) -> bool:
    """Return whether `expr` may have bounds where it has unknowns."""
    if isinstance(expr, ast.Aggregate):
        return AGGREGATES[expr.function].is_bounded_by_part
    if isinstance(expr, ast.Rate | ast.Delay | ast.Summary):
        return isinstance(expr, ast.TimeSince)
    return isinstance(expr, ast.Expr) and any(map(_can_widen, ast.get_children(expr)))


def _get_constant_sign(expr: ast.Expr) -> int:
    is_constant = not ast.has_names(expr) and not has_aggregates(expr)
    if not is_constant or any(isinstance(node, ast.Call) and node.function not in FUNCTIONS for node in ast.walk(expr)):
        return 0
    return ((value := evaluate_constant(expr).value) > 0) - (value < 0)


def _get_polarities(expr: ast.Expr, operand_count: int) -> list[int]:
    """Return for each operand 1 if `expr` increases with it, -1 if it decreases, and otherwise 0."""
    match expr:
        case ast.Negate():
            return [-1]
        case ast.Arithmetic("+" | "-" as operation):
            return [1, 1 if operation == "+" else -1]
        case ast.Arithmetic("*" | "/" as operation, left, right):
            return [_get_constant_sign(right), _get_constant_sign(left) if operation == "*" else 0]
    return [int(get_monotonicity(expr) == "increasing")] * operand_count
