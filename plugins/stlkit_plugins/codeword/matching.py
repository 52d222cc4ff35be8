"""Recognizes the formulas that `primitives.make_formula` builds, so that one kernel call can evaluate many."""

import math
from typing import NamedTuple

from stlkit.plugin import ast
from stlkit_plugins.codeword.aggregate_kernels import FRACTION, MAX, MIN, TO_END
from stlkit_plugins.codeword.grid import TimeGrid
from stlkit_plugins.codeword.primitives import AGGREGATE_NAMES, OPERATORS, Channel, Primitive, Term

_FUNCTIONS_BY_NAME = {name: function for function, name in AGGREGATE_NAMES.items()}
# Operator -> (whether it is universal, whether it reads the past).
_OPERATOR_KINDS: dict[type, tuple[bool, bool]] = {
    cls: (is_universal, bool(is_past)) for is_universal, pair in OPERATORS.items() for is_past, cls in enumerate(pair)
}


class MatchedAtom(NamedTuple):
    """The atom's margin is `(primitive - threshold) / signed_scale`."""

    channel: Channel
    primitive: Primitive
    threshold: float
    signed_scale: float


class _NoMatchError(Exception):
    pass


class AtomMatcher:
    """Matches atoms on `grid`. `rate` matches only if `allows_rate`: it depends on the actual sample times."""

    def __init__(self, grid: TimeGrid, allows_rate: bool) -> None:
        self.grid, self.allows_rate = grid, allows_rate
        self._channel_cache: dict[int, Channel] = {}  # Keyed by `id(expression)`; the atoms keep those alive.

    def match_atom(self, atom: ast.Formula) -> MatchedAtom | None:
        try:
            match atom:
                case ast.Eventually(ast.Always(operand, ast.UNBOUNDED), ast.UNBOUNDED):
                    return self._match_comparison(operand, from_end=True)
            return self._match_comparison(atom, from_end=False)
        except _NoMatchError:
            return None

    def _match_comparison(self, node: ast.Formula, from_end: bool) -> MatchedAtom:
        operators: list[ast.Windowed] = []
        while isinstance(node, ast.Windowed):
            operators.append(node)
            node = node.operand
        if not (isinstance(node, ast.Compare) and isinstance(node.right, ast.Number) and node.comparison[0] in "<>"):
            raise _NoMatchError
        is_above = node.comparison[0] == ">"
        if operators:
            channel, (function, lower, upper) = self._match_operators(operators, node.left, is_above, from_end)
            level = 0.0
        else:
            channel, (function, lower, upper), level = self._match_aggregate(node.left, from_end)
        if node.right.unit or not 0 <= lower <= upper or lower >= TO_END or (from_end and upper >= TO_END):
            raise _NoMatchError
        primitive = function, from_end, int(lower), int(min(upper, TO_END)), level
        return MatchedAtom(channel, primitive, node.right.value, node.scale if is_above else -node.scale)

    def _match_operators(
        self, operators: list[ast.Windowed], expression: ast.Expr, is_above: bool, from_end: bool
    ) -> tuple[Channel, tuple[int, float, float]]:
        is_universal, is_past = _OPERATOR_KINDS[type(operators[0])]
        if is_past != from_end or len(operators) > 2:
            raise _NoMatchError
        channel, (lower, upper) = self._match_channel(expression), self._match_interval(operators[0].interval)
        function = MIN if is_universal == is_above else MAX
        for inner in operators[1:]:
            (start, width), (is_inner_universal, is_inner_past) = (
                self._match_interval(inner.interval),
                _OPERATOR_KINDS[type(inner)],
            )
            is_shifted = not is_inner_past
            if (
                start
                or width >= TO_END
                or is_inner_universal == is_universal
                or (is_shifted and (from_end or upper >= TO_END))
            ):
                raise _NoMatchError
            channel = channel._replace(inner_width=int(width if function == MIN else -width))
            lower, upper = lower + is_shifted * width, upper + is_shifted * width
        return channel, (function, lower, upper)

    def _match_aggregate(self, node: ast.Expr, from_end: bool) -> tuple[Channel, tuple[int, float, float], float]:
        if not isinstance(node, ast.Aggregate) or (function := _FUNCTIONS_BY_NAME.get(node.function)) is None:
            raise _NoMatchError
        lower, upper = self._match_interval(node.window)
        window = (function, -upper, -lower) if from_end else (function, lower, upper)
        match node.operand:
            case ast.Compare(">", expression, ast.Number(level, None)) if function >= FRACTION:
                # Dividing by the step would round differently from the engine, which can flip a tie.
                if not (channel := self._match_channel(expression)).is_rate:
                    return channel, window, level
            case ast.Expr() as expression:
                return self._match_channel(expression), window, 0.0
        raise _NoMatchError

    def _match_interval(self, interval: ast.Interval) -> tuple[float, float]:
        is_unbounded = not isinstance(interval, ast.Offsets) and ast.is_unbounded(interval)
        lower, upper = (
            self.grid.to_points(interval.lower),
            math.inf if is_unbounded else self.grid.to_points(interval.upper),
        )
        if lower is None or upper is None or interval.lower_open or interval.upper_open:
            raise _NoMatchError
        return lower, upper

    def _match_channel(self, expression: ast.Expr) -> Channel:
        if (channel := self._channel_cache.get(id(expression))) is None:
            match expression:
                case ast.Call("abs", (operand,)):
                    channel = self._match_channel(operand)._replace(is_magnitude=True)
                case ast.Rate(ast.Name(name)) if self.allows_rate:
                    channel = Channel((Term(name, 0, 1), Term(name, 1, -1)), is_rate=True)
                case _:
                    channel = Channel(self._match_sum(expression))
            self._channel_cache[id(expression)] = channel
        return channel

    def _match_sum(self, node: ast.Expr) -> tuple[Term, ...]:
        if isinstance(node, ast.Arithmetic) and node.operation in "+-":
            return *self._match_sum(node.left), self._match_term(node.right, 1 if node.operation == "+" else -1)
        return (self._match_term(node, 1),)

    def _match_term(self, node: ast.Expr, coefficient: float) -> Term:
        match node:
            case ast.Name(name):
                return Term(name, 0, coefficient)
            case ast.Delay(ast.Name(name), by) if (lag := self.grid.to_points(by)) is not None and 0 <= lag < TO_END:
                return Term(name, int(lag), coefficient)
            case ast.Arithmetic("*", ast.Number(factor, None), ast.Name() | ast.Delay() as operand):
                return self._match_term(operand, coefficient * factor)
        raise _NoMatchError
