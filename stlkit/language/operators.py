"""The table of operators: their spelling, direction in time, polarity and definition in terms of primitives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from stlkit.errors import Span
from stlkit.language import ast

type Polarity = Literal[1, -1] | None
"""1 if raising an operand never lowers the result, -1 if it never raises it, and None if it can do both."""


@dataclass(frozen=True, slots=True)
class Operator:
    """The properties of one node type. An operator with neither `dual` nor `definition` is a primitive."""

    keyword: str
    abbreviation: str = ""
    call_arity: int = 0  # Nonzero if it is written as a function call, in which case `keyword` is not reserved.
    direction: Literal["future", "past"] | None = None
    reads_adjacent_sample: bool = False
    empty_value: bool | None = None  # Its truth value on an empty window, if that is a constant.
    polarities: tuple[Polarity, Polarity] = (1, 1)  # Of the first operand, and of the others.
    dual: str | None = None  # The keyword of the operator that defines it by De Morgan's law.
    definition: Callable[[Any], ast.Formula] | None = None

    @property
    def bound_polarities(self) -> tuple[Polarity, Polarity]:
        """The polarities of the window's lower and upper bounds."""
        return 1 if self.empty_value else -1, 1 if self.empty_value is False else -1


def _define_unless(node: ast.Unless) -> ast.Formula:
    from_now = ast.Interval(upper=node.interval.upper, upper_open=node.interval.upper_open)
    return ast.Or((ast.Until(node.left, node.right, node.interval), ast.Always(node.left, from_now)))


_ONE_STEP, _ADJACENT_SAMPLES = ast.steps(1, 1), ast.steps(0, 1)
_EDGE: dict[str, Any] = {
    "call_arity": 1,
    "direction": "past",
    "reads_adjacent_sample": True,
    "polarities": (None, None),
}

# fmt: off
OPERATORS: dict[type[ast.Node], Operator] = {
    ast.Not: Operator("not", polarities=(-1, -1)),
    ast.Or: Operator("or"),
    ast.And: Operator("and", dual="or"),
    ast.Implies: Operator("implies", polarities=(-1, 1), definition=lambda f: ast.Or((ast.Not(f.left), f.right))),
    ast.Iff: Operator("iff", polarities=(None, None),
                      definition=lambda f: ast.And((ast.Implies(f.left, f.right), ast.Implies(f.right, f.left)))),
    ast.Initially: Operator("initially", definition=lambda f: f.operand),
    ast.Eventually: Operator("eventually", "F", direction="future", empty_value=False),
    ast.Always: Operator("always", "G", direction="future", empty_value=True, dual="eventually"),
    ast.Once: Operator("once", "O", direction="past", empty_value=False),
    ast.Historically: Operator("historically", "H", direction="past", empty_value=True, dual="once"),
    ast.Until: Operator("until", "U", direction="future", empty_value=False),
    ast.Since: Operator("since", "S", direction="past", empty_value=False),
    ast.Release: Operator("release", direction="future", empty_value=True, dual="until"),
    ast.Unless: Operator("unless", direction="future", definition=_define_unless),
    ast.Next: Operator("next", direction="future", reads_adjacent_sample=True,
                       definition=lambda f: ast.Eventually(f.operand, _ONE_STEP)),
    ast.Prev: Operator("prev", direction="past", reads_adjacent_sample=True,
                       definition=lambda f: ast.Once(f.operand, _ONE_STEP)),
    ast.Rise: Operator("rise", **_EDGE, definition=lambda f: ast.And((f.operand, ast.Not(ast.Prev(f.operand))))),
    ast.Fall: Operator("fall", **_EDGE, definition=lambda f: ast.Rise(ast.Not(f.operand))),
    ast.Rate: Operator("rate", **_EDGE),
    ast.Delay: Operator("delay", call_arity=2, direction="past", polarities=(1, None)),
}
# fmt: on
NODE_TYPES: dict[str, Any] = {operator.keyword: node_type for node_type, operator in OPERATORS.items()}
_NO_OPERATOR = Operator("")


def get_operator(node: ast.Node) -> Operator:
    """Return the table row of `node`. Predicates, names and other non-operators get a row of default values."""
    return OPERATORS.get(type(node), _NO_OPERATOR)


def reads_past(node: ast.Node) -> bool:
    """Return whether `node` itself reads earlier samples, as a past operator, `rise`, `rate` or an aggregate does."""
    if isinstance(node, ast.Summary):
        return any(past for _, past in get_directed_windows(node))
    return get_operator(node).direction == "past"


def is_past_operator(node: ast.Node) -> bool:
    """Return whether `node` is `historically`, `once`, `since` or `prev`."""
    return get_operator(node).direction == "past" and not get_operator(node).call_arity


def get_window(node: ast.Node) -> ast.Interval | None:
    """Return the offsets, in its own direction, within which `node` reads its operands; None if it reads only now."""
    if isinstance(node, ast.Windowed | ast.Spanning):
        return node.interval
    if isinstance(node, ast.Delay):
        return ast.Interval(node.by, node.by)
    return _ADJACENT_SAMPLES if get_operator(node).reads_adjacent_sample else None


def get_directed_windows(node: ast.Node) -> list[tuple[ast.Interval, bool]]:
    """Like `get_window`, with whether the window lies in the past. An aggregate may have one in each direction."""
    if isinstance(node, ast.Aggregate):
        lower, upper, window = node.window.lower, node.window.upper, node.window
        past = _clip_window(_negate_bound(upper), _negate_bound(lower), window.upper_open, window.lower_open)
        future = _clip_window(lower, upper, window.lower_open, window.upper_open)
        parts = [(part, part is past) for part in (past, future) if part]
        return parts or [(ast.Interval(lower, upper), False)]
    if isinstance(node, ast.Summary):
        return [(ast.UNBOUNDED, True)]
    return [(interval, reads_past(node))] if (interval := get_window(node)) else []


def _negate_bound(bound: ast.Expr) -> ast.Expr:
    return ast.Number(0.0 - bound.value, bound.unit) if isinstance(bound, ast.Number) else ast.Negate(bound)


def _clip_window(lower: ast.Expr, upper: ast.Expr, lower_open: bool, upper_open: bool) -> ast.Interval | None:
    """Return the part of a signed window at non-negative offsets, unless it has no positive ones."""
    if isinstance(upper, ast.Number) and upper.value <= 0:
        return None
    if isinstance(lower, ast.Number) and lower.value < 0:
        lower, lower_open = ast.Number(0), False
    bounds = (
        bound if isinstance(bound, ast.Number) else ast.Call("max", (bound, ast.Number(0))) for bound in (lower, upper)
    )
    return ast.Interval(next(bounds), next(bounds), lower_open, upper_open)


def get_signed_operands(formula: ast.Formula) -> list[tuple[ast.Formula, Polarity]]:
    """Return each direct subformula of `formula` with its polarity."""
    polarities = get_operator(formula).polarities
    children = enumerate(ast.get_children(formula))
    return [(child, polarities[index > 0]) for index, child in children if isinstance(child, ast.Formula)]


def create_operator_node(keyword: str, *children: ast.Node, span: Span | None = None) -> ast.Formula:
    """Create the formula whose operator is `keyword`, in any letter case, from its operands and optional window."""
    node_type: Callable[..., ast.Formula] = NODE_TYPES[keyword.lower()]
    return node_type(*(children,) if keyword.lower() in ("and", "or") else children, span=span)


def expand_operator(formula: ast.Formula) -> ast.Formula | None:
    """Rewrite the outermost operator of `formula` in terms of simpler ones. Return None for a primitive."""
    operator = get_operator(formula)
    if operator.dual is None:
        return None if operator.definition is None else operator.definition(formula)
    operands = [ast.Not(child) if isinstance(child, ast.Formula) else child for child in ast.get_children(formula)]
    return ast.Not(create_operator_node(operator.dual, *operands))
