"""A requirement, decomposed once for all the logs that it is checked on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from stlkit.engine import saturate_triggers
from stlkit.engine.ir import Certainly
from stlkit.language import ast, evaluate_constant
from stlkit.language.aggregates import is_unbounded_aggregate
from stlkit.signals import Clock


@dataclass(frozen=True)
class CompiledRequirement:
    """`body` must hold throughout `window` if `formula` is an `always`, and otherwise at the first instant.

    `window_guard` is unknown if a bounded `window` extends past the end of the log. `warmup_guard` is false if skipping
    the warm-up would hide a trigger: one that becomes true in it, or that is true nowhere else.
    """

    name: str
    formula: ast.Formula
    signals: tuple[str, ...]
    body: ast.Formula
    window: ast.Interval | None
    window_guard: ast.Always | None
    triggers: tuple[ast.Formula, ...]
    warmup_guard: ast.Formula | None

    @cached_property
    def has_unbounded_aggregate(self) -> bool:
        return any(map(is_unbounded_aggregate, ast.walk(self.formula)))

    @cached_property
    def margin_body(self) -> ast.Formula:
        """The formula whose robustness is the margin of `body`: the same object if it has no implication."""
        return saturate_triggers(self.body)

    @classmethod
    def from_formula(cls, name: str, formula: ast.Formula) -> Self:
        always = find_outermost_always(formula)
        body, window = (always.operand, always.interval) if always else (formula, None)
        guard = ast.Always(ast.Truth(True), window) if window and window != ast.UNBOUNDED else None
        triggers = tuple(dict.fromkeys(_find_triggers(body)))
        warmup_guard = (
            ast.And(tuple(_build_warmup_guard(body, window, trigger) for trigger in triggers))
            if window and triggers
            else None
        )
        return cls(name, formula, ast.get_names(formula), body, window, guard, triggers, warmup_guard)


def _build_warmup_guard(body: ast.Formula, window: ast.Interval, trigger: ast.Formula) -> ast.Formula:
    is_checked = ast.Eventually(Certainly(ast.And((trigger, body))), window)
    edges_are_checked = ast.Always(ast.Implies(Certainly(ast.Rise(trigger)), Certainly(body)), window)
    return ast.And((edges_are_checked, ast.Or((ast.Always(ast.Not(Certainly(trigger)), window), is_checked))))


def counts_instants(formula: ast.Formula, clock: Clock) -> bool:
    """Whether `formula` has `next`, `prev`, or a bound that is in steps on `clock`."""
    bounds = (bound for node in ast.walk(formula) for bound in ast.get_durations(node))
    return any(isinstance(node, ast.Next | ast.Prev) for node in ast.walk(formula)) or any(
        0 < abs(number.value) < math.inf and (number.unit == "steps" or clock.unit == "steps")
        for number in map(evaluate_constant, bounds)
    )


def find_outermost_always(formula: ast.Formula) -> ast.Always | None:
    """Return `formula` as one `always`, if it is one or a conjunction of several with the same window."""
    match formula:
        case ast.Always():
            return formula
        case ast.Initially(operand):
            return find_outermost_always(operand)
        case ast.And(operands):
            parts = [always for operand in operands if (always := find_outermost_always(operand))]
            if len(parts) == len(operands) and len({part.interval for part in parts}) == 1:
                return ast.Always(ast.And(tuple(part.operand for part in parts)), parts[0].interval)
    return None


def _find_triggers(body: ast.Formula) -> Iterator[ast.Formula]:
    """Yield the antecedents of the implications in `body`."""
    match body:
        case ast.Implies(left, ast.Implies(inner, right)):
            yield from _find_triggers(ast.Implies(ast.And((left, inner)), right))
        case ast.Implies(left):
            yield left
        case ast.And(operands):
            for operand in operands:
                yield from _find_triggers(operand)
        case ast.Always(operand, interval):
            yield from (ast.Eventually(trigger, interval) for trigger in _find_triggers(operand))
        case ast.Initially(operand):
            yield from _find_triggers(operand)
