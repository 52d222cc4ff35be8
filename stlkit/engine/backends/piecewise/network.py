"""IR -> network: the nodes that evaluate one or more formulas, with window bounds resolved for one clock."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from stlkit.engine.backends.piecewise import queues
from stlkit.engine.backends.piecewise.aggregates.compiler import ProgramCompiler
from stlkit.engine.backends.piecewise.aggregates.host import AggregateHost
from stlkit.engine.backends.piecewise.aggregates.program import MarginSettings
from stlkit.engine.backends.piecewise.graph import CLOCK_NODE, NEVER_READ, Column, NodeGraph
from stlkit.engine.backends.piecewise.hosts import PointwiseHost
from stlkit.engine.backends.piecewise.queues import BEFORE_START
from stlkit.engine.backends.protocol import emit_step
from stlkit.engine.ir import (
    REJECT_UNKNOWNS,
    STRICT_POLARITY,
    Leaf,
    Margin,
    Max,
    Plan,
    UnknownPolicy,
    Window,
    WindowReduce,
    WindowUntil,
)
from stlkit.engine.lowering import lower_truth
from stlkit.engine.reductions import validate_duration_literals
from stlkit.engine.windows import ContinuousWindow, resolve_continuous_window, resolve_duration
from stlkit.errors import SpecError
from stlkit.language import ast, evaluate_constant
from stlkit.language.aggregates import has_aggregates
from stlkit.signals import Clock

_ARITHMETIC = {"+": queues.ADD, "-": queues.SUBTRACT, "*": queues.MULTIPLY, "/": queues.DIVIDE, "^": queues.POWER}
_UNARY = {"abs": queues.ABS, "sqrt": queues.SQRT, "exp": queues.EXP, "log": queues.LOG}


class Query(NamedTuple):
    """A plan and the treatment of its unknowns."""

    plan: Plan
    policy: UnknownPolicy = REJECT_UNKNOWNS
    is_truth_only: bool = False  # Only the sign of the result matters, so most pieces merge.
    clips_root: bool = False  # The outermost window stops at the end of the log.
    reads_first_instant: bool = False  # No later value is read.


class Reach(NamedTuple):
    """The offsets, in time or in rows, within which `node` reads its operands."""

    node: int
    early: float
    late: float
    in_steps: bool


def is_pointwise(node: ast.Node) -> bool:
    """Whether the value of `node` at a row depends on that row only, and holds until the next."""
    return not any(isinstance(part, ast.Rate | ast.Delay | ast.Updated | ast.Summary) for part in ast.walk(node))


def strip_delays(expr: ast.Expr) -> ast.Expr:
    return strip_delays(expr.operand) if isinstance(expr, ast.Delay) else expr


class Network(NodeGraph):
    """A `Backend` that emits nodes. Equal nodes are shared, also between queries.

    With `samples_output`, the only query is read at each row. A stream `bounds_memory`: a node that waits for the end
    of the log reads through private taps, whose old pieces can be folded. With `splits_leaves`, arithmetic runs in the
    network instead of numpy, so that a single sample needs no arrays.
    """

    def __init__(
        self,
        queries: Sequence[Query],
        clock: Clock,
        get_constants: Callable[[tuple[str, ...]], Mapping[str, float]],
        *,
        samples_output: bool = False,
        bounds_memory: bool = False,
        splits_leaves: bool = False,
    ) -> None:
        super().__init__()
        self.clock, self.samples_output = clock, samples_output
        self._get_constants, self._bounds_memory, self._splits_leaves = get_constants, bounds_memory, splits_leaves
        self.text_codes: dict[str, int] = {}
        self.text_comparisons: dict[int, ast.Compare] = {}  # Nodes that compare text if their signals are text.
        self.reaches: list[Reach] = []
        self._shared_nodes: dict[object, int] = {}  # Those that the operands of aggregates and their hosts gave.
        self.roots = [self._emit_query(query, is_root=True) for query in queries]
        self.clock_tap = self._add_tap(CLOCK_NODE) if self.waiting else CLOCK_NODE
        self._nodes[self.clock_tap].retained = 0 if self.waiting else NEVER_READ  # Folding reads the first rows.
        if samples_output:
            self.roots = [self._add_node(queues.SAMPLE, self.roots[0][0], CLOCK_NODE, self.roots[0][1], retained=0)]
        else:
            self.roots = [self._add_merge(queues.COPY, node, sign=sign, retained=0) for node, sign in self.roots]
        self.nodes, self.readers = self._link_nodes()
        del self._get_constants, self._nodes, self._indices, self._query, self._shared_nodes

    def _resolve_constants(self, node: ast.Node) -> Mapping[str, float]:
        return self._get_constants(ast.get_names(node))

    def _emit_query(self, query: Query, is_root: bool) -> Any:
        self._query, self._step_nodes, self._is_root = query, list[int](), is_root
        for index, step in enumerate(query.plan.steps):
            self._step_nodes.append(emit_step(self, index, step))
        return self._step_nodes[query.plan.root.step], query.plan.root.sign

    def _get_substitutes(self, index: int) -> tuple[float, float, float]:
        """Return what replaces a step's unknowns: any, those before the start, and those after the end."""
        polarity, policy = self._query.plan.polarities[index], self._query.policy
        before_start = policy.default if abs(polarity) >= STRICT_POLARITY else policy.before_start
        return (
            polarity * policy.default * math.inf,
            polarity * before_start * math.inf,
            polarity * policy.after_end * math.inf,
        )

    def emit_margin(self, index: int, step: Margin) -> int:
        unknown, before_start, _ = self._get_substitutes(index)
        tie = step.get_tie(self._query.plan.polarities[index])
        if step.leaf in self._query.plan.aggregated_leaves:
            is_value = not tie and self._query.policy is not REJECT_UNKNOWNS
            scale = 0.0 if self._query.is_truth_only else step.scale
            settings = None if is_value else MarginSettings(tie, self._get_substitutes(index), step.threshold, scale)
            return self._add_aggregates(step.leaf, settings, self._is_root and not self._query.plan.is_windowed(index))
        fields: dict[str, Any] = {"tie": tie, "unknown": unknown, "before_start": before_start}
        source = None if self._is_column(step.leaf) else self.add_expression(step.leaf)
        if source is None and self._query.is_truth_only:
            sign = self._add_input(Column("values", step.leaf), queues.SIGN, threshold=step.threshold)
            return self._add_merge(queues.MARGIN, sign, **fields)
        fields |= {"threshold": step.threshold, "scale": step.scale}
        if source is None:
            return self._add_input(Column("values", step.leaf), queues.MARGIN, **fields)
        return self._add_merge(queues.MARGIN, source, **fields)

    def emit_max(self, index: int, step: Max) -> int:
        left, right = step.operands
        operands = self._step_nodes[left.step], self._step_nodes[right.step]
        return self._add_merge(queues.MAX, *operands, sign=left.sign, right_sign=right.sign)

    def emit_window_reduce(self, index: int, step: WindowReduce) -> int:
        if step.window.is_left_limit:
            before_start = math.inf if self._get_substitutes(index)[1] > 0 else -math.inf
            return self._add_left_limit(self._step_nodes[step.operands[0].step], before_start, step.operands[0].sign)
        return self._add_window(index, step.window, step.operands)

    def emit_window_until(self, index: int, step: WindowUntil) -> int:
        return self._add_window(index, step.window, step.operands)

    def _add_window(self, index: int, window: Window, refs: Sequence[Any]) -> int:
        edges = resolve_continuous_window(window, self.clock, self._resolve_constants(window.interval))
        operands = [(self._step_nodes[ref.step], float(ref.sign)) for ref in refs]
        if edges.is_empty:
            operands[-1] = self._add_constant(-math.inf), 1.0
        if edges.in_steps:
            operands = [(self._add_node(queues.SAMPLE, node, CLOCK_NODE, sign), 1.0) for node, sign in operands]
        waits = self._bounds_memory and edges.late == math.inf
        if waits and not self.waiting.isdisjoint(node for node, _ in operands):
            message = "A stream cannot have an unbounded future operator inside another: its memory would be unbounded."
            raise SpecError(
                message, "Give the inner one a deadline, such as `eventually[0, 5s]`.", window.interval.span
            )
        (source, sign), kind = operands[0], queues.WINDOW_MAX if len(operands) == 1 else queues.WINDOW_UNTIL
        if kind == queues.WINDOW_UNTIL:
            private = {"column": 0} if waits else {}
            source, sign = (
                self._add_merge(queues.PAIR, source, operands[1][0], sign=sign, right_sign=operands[1][1], **private),
                1.0,
            )
            self.taps.update([source] * waits)
        elif waits:
            source, sign = self._add_tap(source, sign), 1.0
        node = self._add_node(kind, source, sign=sign, **self._get_window_fields(index, window, edges))
        self.reaches.append(Reach(node, edges.early, edges.late, edges.in_steps))
        self.waiting.update([node] * waits)
        return self._add_node(queues.HOLD, node, CLOCK_NODE) if edges.in_steps else node

    def _get_window_fields(self, index: int, window: Window, edges: ContinuousWindow) -> dict[str, Any]:
        _, before_start, after_end = self._get_substitutes(index)
        is_clipped = window.is_gap or (self._query.clips_root and index == self._query.plan.root.step)
        starts_true = window.past and not is_clipped and before_start > 0 and edges.early > -math.inf
        before_start = math.inf if starts_true else -math.inf
        return {
            "early_bound": edges.early_bound,
            "early": edges.early,
            "late_bound": edges.late_bound,
            "late": edges.late,
            "past": window.past,
            "is_unbounded": edges.late == math.inf,
            "before_start": before_start,
            "after_end": math.inf if after_end > 0 and not is_clipped else -math.inf,
            "pivot": -1,
            "floor": before_start,
            "ceiling": math.inf,
        }

    def _add_left_limit(self, source: int, before_start: float, sign: float = 1.0) -> int:
        if self.clock.unit == "steps":
            return self._add_delay(source, 1.0, True, before_start, sign)
        node = self._add_node(queues.LEFT_LIMIT, source, CLOCK_NODE, sign, before_start=before_start)
        self.reaches.append(Reach(node, 0.0, 0.0, False))
        return node

    def _add_delay(self, source: int, amount: float, in_steps: bool, before_start: float, sign: float = 1.0) -> int:
        source = self._add_node(queues.SAMPLE, source, CLOCK_NODE) if in_steps else source
        node = (
            self._add_node(queues.DELAY, source, sign=sign, late=-amount, before_start=before_start)
            if amount
            else source
        )
        self.reaches.append(Reach(node, -amount, 0.0, in_steps))
        return self._add_node(queues.HOLD, node, CLOCK_NODE) if in_steps else node

    def _is_column(self, leaf: Leaf) -> bool:
        return isinstance(leaf, ast.Name | ast.Flag) or (not self._splits_leaves and is_pointwise(leaf))

    def add_truth(self, formula: ast.Formula, policy: UnknownPolicy) -> int:
        """Return a node that is positive where `formula` holds under `policy`, and otherwise negative."""
        if (formula, policy) not in self._shared_nodes:
            outer = self._query, self._step_nodes, self._is_root
            node, sign = self._emit_query(Query(lower_truth(formula), policy, is_truth_only=True), is_root=False)
            self._query, self._step_nodes, self._is_root = outer
            self._shared_nodes[formula, policy] = self._add_merge(queues.COPY, node, sign=sign)
        return self._shared_nodes[formula, policy]

    def _add_aggregates(
        self, leaf: Leaf, settings: MarginSettings | None, is_outermost: bool, *breakpoints: int
    ) -> int:
        """Return the host of `leaf`, which is exact at the starts of the pieces of the nodes `breakpoints`."""
        policy = self._query.policy
        if (key := (leaf, settings, policy, is_outermost, breakpoints)) in self._shared_nodes:
            return self._shared_nodes[key]
        validate_duration_literals(leaf, self.clock, self._get_constants)
        compiler = ProgramCompiler(self, self._get_constants, policy, settings, [CLOCK_NODE, *breakpoints])
        program = compiler.compile_program(leaf)
        waits = self._bounds_memory and any(late == math.inf for _, late, _ in compiler.reaches)
        if (waits and not is_outermost) or not self.waiting.isdisjoint(compiler.operands):
            message = "A stream cannot have an unbounded future window inside another: its memory would be unbounded."
            raise SpecError(message, "Give the inner one a deadline, or look back: `mean[-inf, 0](x)`.", leaf.span)
        is_initial = waits or (is_outermost and self._query.reads_first_instant)
        node = self.add_host(list(compiler.operands), partial(AggregateHost, program, settings, is_initial))
        self.reaches += [Reach(node, *reach) for reach in compiler.reaches]
        self.waiting.update([node] * waits)
        return self._shared_nodes.setdefault(key, node)

    def add_expression(self, leaf: Leaf, *breakpoints: int) -> int:
        """Return the node that computes `leaf`, in which NaN is unknown. For `breakpoints`, see `_add_aggregates`."""
        if not isinstance(leaf, ast.Rate | ast.Delay) and has_aggregates(leaf):
            return self._add_aggregates(leaf, None, False, *breakpoints)
        if self._is_column(leaf):
            return self._add_input(Column("values", leaf))
        add, before_start = self.add_expression, 0.0 if self._query.policy is REJECT_UNKNOWNS else BEFORE_START
        match leaf:
            case ast.Number(value, unit):
                return self._add_constant(value * ast.SECONDS_PER_UNIT.get(unit or "", 1))
            case ast.Truth(value):
                return self._add_constant(math.inf if value else -math.inf)
            case ast.Negate(operand):
                return self._add_merge(queues.COPY, add(operand), sign=-1.0)
            case ast.Arithmetic(operation, left, right):
                return self._add_merge(_ARITHMETIC[operation], add(left), add(right))
            case ast.Call(function, (operand,)) if function in _UNARY:
                return self._add_merge(_UNARY[function], add(operand))
            case ast.Call("min" | "max" as function, arguments):
                sign = 1.0 if function == "max" else -1.0
                operands = [self._add_merge(queues.COPY, add(argument), sign=sign) for argument in arguments]
                return self._add_merge(queues.COPY, reduce(partial(self._add_merge, queues.MAX), operands), sign=sign)
            case ast.Compare(_, left, right):
                return self._add_not_equal(leaf, before_start)
            case ast.Delay():
                return self._add_delayed(leaf, add, before_start)
            case ast.Rate(operand):
                names = [Column("known_samples", ast.Name(name)) for name in ast.get_names(operand)]
                samples = [self._add_input(column, queues.LAST_SAMPLE) for column in names] or [CLOCK_NODE]
                clock, times = reduce(partial(self._add_merge, queues.MAX), samples), ("last_time", "previous_time")
                node = self._add_node(
                    queues.RATE, add(operand), clock, before_start=before_start, **dict.fromkeys(times, -math.inf)
                )
                self.reaches.append(Reach(node, math.nan, 0.0, False))
                return node
            case ast.Updated(operand):
                last_sample = self._add_input(Column("samples", operand), queues.LAST_SAMPLE)
                return self._add_merge(queues.UPDATED, last_sample, self._add_left_limit(last_sample, -1.0))
        if is_pointwise(leaf):
            return self._add_input(Column("values", leaf))
        children: list[Any] = [
            child for child in ast.get_children(leaf) if ast.has_names(child) or has_aggregates(child)
        ]
        return self.add_host([add(child) for child in children], partial(PointwiseHost, leaf, children))

    def _add_delayed(self, expr: ast.Expr, add: Callable[[ast.Expr], int], before_start: float) -> int:
        if not isinstance(expr, ast.Delay):
            return add(expr)
        amount, in_steps = resolve_duration(evaluate_constant(expr.by, self._resolve_constants(expr.by)), self.clock)
        if self.clock.unit == "steps" and amount < math.inf:
            amount, in_steps = math.ceil(amount), True
        return self._add_delay(self._add_delayed(expr.operand, add, before_start), amount, in_steps, before_start)

    def _add_not_equal(self, comparison: ast.Compare, before_start: float) -> int:
        sides = comparison.left, comparison.right
        undelayed = [strip_delays(side) for side in sides]
        if not all(isinstance(side, ast.Name | ast.Text) for side in undelayed):
            return self._add_merge(queues.DIFFER, *map(self.add_expression, sides))
        add_codes = partial(self._add_codes, any(isinstance(side, ast.Text) for side in undelayed))
        node = self._add_merge(queues.DIFFER, *(self._add_delayed(side, add_codes, before_start) for side in sides))
        self.text_comparisons[node] = ast.Compare("!=", undelayed[0], undelayed[1], span=comparison.span)
        return node

    def _add_codes(self, has_literal: bool, expr: ast.Expr) -> int:
        if isinstance(expr, ast.Text):
            return self._add_constant(self.text_codes.setdefault(expr.value, len(self.text_codes)))
        return self._add_input(Column("text_codes" if has_literal else "codes", expr))
