"""AST -> IR, for the primitive operators. The operator table defines all others in terms of these."""

from dataclasses import replace
from functools import lru_cache
from typing import cast

from stlkit.engine.ir import (
    STRICT_POLARITY,
    Certainly,
    Margin,
    Max,
    Plan,
    Ref,
    Step,
    Window,
    WindowReduce,
    WindowUntil,
)
from stlkit.errors import SpecError
from stlkit.language import ast
from stlkit.language.aggregates import has_aggregates
from stlkit.language.operators import expand_operator, reads_past

_MARKED_POLARITY = STRICT_POLARITY + 1  # Within `Certainly`.
_COMPLEMENTS: dict[str, ast.Comparison] = {"<": ">=", "<=": ">", "==": "!="}


def lower_formula(formula: ast.Formula, polarized: bool) -> Plan:
    """Return the plan of `formula`. Unless `polarized`, a subformula and its negation share their steps."""
    builder = _PlanBuilder()
    root = builder.lower_node(formula, int(polarized))
    return Plan([step for step, _ in builder.indices], [polarity for _, polarity in builder.indices], root)


@lru_cache(maxsize=256)
def lower_truth(formula: ast.Formula) -> Plan:
    """Return the polarized plan of a formula that is the operand of an aggregate."""
    return lower_formula(formula, polarized=True)


class _PlanBuilder:
    def __init__(self) -> None:
        self.indices: dict[tuple[Step, int], int] = {}
        # Keyed by id, since hashing a shared subtree takes exponential time. Each entry keeps its formula alive.
        self._visited: dict[tuple[int, int], tuple[ast.Formula, Ref]] = {}

    def lower_node(self, formula: ast.Formula, polarity: int) -> Ref:
        if (key := (id(formula), polarity)) not in self._visited:
            self._visited[key] = formula, self._lower_operator(formula, polarity)
        return self._visited[key][1]

    def _add_step(self, step: Step, polarity: int) -> Ref:
        return Ref(self.indices.setdefault((step, polarity), len(self.indices)))

    def _lower_operator(self, formula: ast.Formula, polarity: int) -> Ref:
        match formula:
            case ast.Not(operand):
                return -self.lower_node(operand, -polarity)
            case ast.Or((first, *rest)):
                result = self.lower_node(first, polarity)
                for operand in rest:
                    result = self._add_step(Max((result, self.lower_node(operand, polarity))), polarity)
                return result
            case ast.Once() | ast.Since() if polarity == -_MARKED_POLARITY and ast.is_unbounded(formula.interval):
                return self.lower_node(formula, -1)  # `historically p` is about the part of the log where `p` is known.
            case ast.Once(operand) | ast.Since(_, operand) if polarity == 1 and ast.is_unbounded(formula.interval):
                result = self._lower_temporal(formula, self.lower_node(operand, STRICT_POLARITY), polarity)
                if not _includes_now(formula.interval):
                    return result
                # The current instant changes the result only if it lies in an ignored warm-up period.
                return self._add_step(Max((self.lower_node(operand, polarity), result)), polarity)
            case ast.Eventually(right) | ast.Once(right) | ast.Until(_, right) | ast.Since(_, right):
                return self._lower_temporal(formula, self.lower_node(right, polarity), polarity)
            case ast.Compare(">" | ">=" as comparison, left, ast.Number(threshold, None), scale):
                return self._add_step(Margin(left, threshold, scale, comparison == ">"), polarity)
            case ast.Compare(">" | ">=" as comparison, left, right, scale):
                difference = ast.Arithmetic("-", left, right, span=left.span)
                return self._add_step(Margin(difference, 0.0, scale, comparison == ">"), polarity)
            case ast.Compare("!=", left, right, scale) if has_aggregates(formula):
                # Each side has its own bound, and changes its sign where the two are equal.
                sides = (ast.Compare(">", *pair, scale, span=formula.span) for pair in ((left, right), (right, left)))
                return self.lower_node(ast.Or(tuple(sides)), polarity)
            case ast.Compare("!=", scale=scale):
                return self._add_step(Margin(formula, scale=scale), polarity)
            case ast.Compare(comparison, left, right, scale):
                complement = ast.Compare(_COMPLEMENTS[comparison], left, right, scale, span=formula.span)
                return -self.lower_node(complement, -polarity)
            case ast.Or(()):
                return self.lower_node(ast.Truth(False), polarity)
            case Certainly(operand):
                return self.lower_node(operand, _MARKED_POLARITY)
            case ast.Rise(operand):
                window = Window(ast.steps(1, 1), past=True, is_left_limit=True)
                before = self._add_step(WindowReduce("max", window, (self.lower_node(operand, -polarity),)), -polarity)
                return -self._add_step(Max((-self.lower_node(operand, polarity), before)), -polarity)
            case ast.Flag() | ast.Truth() | ast.Updated():
                return self._add_step(Margin(formula), polarity)
        if (definition := expand_operator(formula)) is None:
            raise SpecError(f"Expected a formula, not {type(formula).__name__}.", "Pass text or the result of `parse`.")
        return self.lower_node(definition, polarity)

    def _lower_temporal(self, formula: ast.Windowed | ast.Spanning, right: Ref, polarity: int) -> Ref:
        interval, past = formula.interval, reads_past(formula)
        if isinstance(formula, ast.Windowed):
            return self._add_step(WindowReduce("max", Window(interval, past), (right,)), polarity)
        is_strict = past and polarity == -1 and ast.is_unbounded(interval)
        left = self.lower_node(formula.left, -STRICT_POLARITY if is_strict else polarity)
        until = self._add_step(WindowUntil(Window(interval, past), (left, right)), polarity)
        if _includes_now(interval):
            return until
        gap_violation = self._add_step(WindowReduce("max", Window(interval, past, is_gap=True), (-left,)), -polarity)
        return -self._add_step(Max((gap_violation, -until)), -polarity)


def _includes_now(interval: ast.Interval) -> bool:
    return isinstance(interval.lower, ast.Number) and not interval.lower.value and not interval.lower_open


def saturate_triggers(formula: ast.Formula) -> ast.Formula:
    """Return the formula whose robustness is the margin of `formula`: each antecedent of `->` counts as ±inf.

    Every operator commutes with that saturation, so it is applied to the antecedent's predicates, as a scale of 0.
    Without an implication, the result is `formula` itself. Any other is memoized on the node, to be compiled once.
    """
    if memoized := vars(formula).get("_saturated"):
        return cast(ast.Formula, memoized)
    rewritten: dict[tuple[int, bool], ast.Node] = {}

    def rewrite_node[N: ast.Node](node: N, is_trigger: bool) -> N:
        if not isinstance(node, ast.Formula):
            return node
        if (key := (id(node), is_trigger)) not in rewritten:
            match node:
                case ast.Compare():
                    rewritten[key] = replace(node, scale=0.0) if is_trigger else node
                case ast.Implies(left, right):
                    rewritten[key] = replace(node, left=rewrite_node(left, True), right=rewrite_node(right, is_trigger))
                case _:
                    is_same = all(rewrite_node(child, is_trigger) is child for child in ast.get_children(node))
                    rewritten[key] = node if is_same else ast.map_children(node, lambda n: rewrite_node(n, is_trigger))
        return cast(N, rewritten[key])

    if (saturated := rewrite_node(formula, False)) is not formula:
        vars(formula)["_saturated"] = saturated
    return saturated
