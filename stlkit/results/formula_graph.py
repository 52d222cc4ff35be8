"""Joins the formula pairs of a diagram's edges into an acyclic graph, by unrolling chains and cycles in time."""

from collections.abc import Sequence
from dataclasses import replace

from stlkit.language import ast

type FormulaPair = tuple[ast.Formula, ast.Formula]


def unroll_formulas(pairs: Sequence[FormulaPair]) -> list[FormulaPair]:
    """Return `pairs` of (cause, effect), each delayed if necessary to start at an effect that equals its cause.

    An effect never starts before its cause, so the pairs form no cycle unless pairs without delay do.
    """
    reached = {_split_delay(effect)[1] for _, effect in pairs}
    result: dict[int, FormulaPair] = {}
    for root in sorted(range(len(pairs)), key=lambda index: pairs[index][0] in reached):
        queue = [] if root in result else [root]
        result.setdefault(root, pairs[root])
        for current in queue:
            delay, operand = _split_delay(node := result[current][1])
            for index, (cause, effect) in enumerate(pairs):
                if index not in result and cause == operand:
                    result[index] = node, _delay_formula(effect, delay)
                    queue.append(index)
    return [result[index] for index in range(len(pairs))]


def _split_delay(formula: ast.Formula) -> tuple[ast.Number, ast.Formula]:
    match formula:
        case ast.Eventually(operand, ast.Interval(ast.Number() as lower, upper)) if lower == upper:
            return lower, operand
    return ast.Number(0), formula


def _delay_formula(formula: ast.Formula, delay: ast.Number) -> ast.Formula:
    if not delay.value:
        return formula
    match formula:
        case ast.Eventually(_, ast.Interval(ast.Number() as lower, ast.Number() as upper) as interval) if (
            lower.unit == upper.unit == delay.unit
        ):
            lower, upper = (ast.Number(round(bound.value + delay.value, 9), delay.unit) for bound in (lower, upper))
            return replace(formula, interval=replace(interval, lower=lower, upper=upper))
    return ast.Eventually(formula, ast.Interval(delay, delay))
