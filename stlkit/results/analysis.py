"""The result of `analyze`: the timing and precedence of formulas, without data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from stlkit.errors import SpecError
from stlkit.language import Spec, Timing, ast, precedes, timing
from stlkit.language.printer import format_number
from stlkit.results.base import Result
from stlkit.results.blocks import Block, Cell, Note, Table

MAX_PRECEDENCE_FORMULAS = 100  # Precedence compares every pair.

_LEGEND = (
    "ws and wv: the worst-case time to decide that the formula is satisfied or violated. bs and bv: the best case."
    " Integer bounds without a unit count as steps, unless the formula contains a time unit."
)


@dataclass(frozen=True)
class _FormulaAnalysis:
    """`timing` is None if bounds depend on parameters. `body_timing` is that of an unbounded `always`'s operand."""

    name: str
    formula: ast.Formula
    signals: tuple[str, ...]
    depends_on: tuple[str, ...]
    timing: Timing | None = None
    body_timing: Timing | None = None


@dataclass(frozen=True)
class Analysis(Result):
    formulas: Mapping[str, ast.Formula]
    parameters: Sequence[str] = ()

    @classmethod
    def from_spec(cls, spec: Spec) -> Analysis:
        formulas = {requirement.name: requirement.formula for requirement in spec.requirements}
        for rule in spec.expectations:
            formulas |= {f"{rule.name} (cause)": rule.cause, f"{rule.name} (effect)": rule.effect}
        for name, formula in spec.formulas.items():
            formulas[f"{name} (let)" if name in formulas else name] = formula
        return cls(formulas, tuple(spec.parameters))

    @cached_property
    def _entries(self) -> list[_FormulaAnalysis]:
        return [self._analyze_formula(name, formula) for name, formula in self.formulas.items()]

    def _analyze_formula(self, name: str, formula: ast.Formula) -> _FormulaAnalysis:
        bounds = [bound for node in ast.walk(formula) for bound in ast.get_durations(node)]
        depends_on = tuple(dict.fromkeys(parameter for bound in bounds for parameter in ast.get_names(bound)))
        signals = tuple(signal for signal in ast.get_names(formula) if signal not in (*depends_on, *self.parameters))
        if depends_on:
            return _FormulaAnalysis(name, formula, signals, depends_on)
        body = formula.operand if isinstance(formula, ast.Always) and formula.interval == ast.UNBOUNDED else None
        return _FormulaAnalysis(name, formula, signals, (), timing(formula), None if body is None else timing(body))

    @cached_property
    def _precedence(self) -> list[tuple[str, str, bool]] | None:
        """(cause, effect, whether they read disjoint samples) for each ordered pair; None if there are too many."""
        timed = [(entry, entry.timing) for entry in self._entries if entry.timing]
        effects = [(entry, after) for entry, after in timed if min(after.horizon, after.bs, after.bv) < math.inf]
        causes = [(entry, before) for entry, before in timed if before.horizon < math.inf]
        if len(causes) > MAX_PRECEDENCE_FORMULAS:
            return None
        return [
            (cause.name, effect.name, before.horizon < after.first)
            for cause, before in causes
            for effect, after in effects
            if cause is not effect and before.horizon < min(after.bs, after.bv) and _is_ordered(cause, effect)
        ]

    def get_blocks(self) -> Sequence[Block]:
        if not self.formulas:
            return [Note("The spec has no formula to analyze.", "warning")]
        columns = ["formula", "ws", "wv", "bs", "bv", "horizon", "looks back"]
        timing_rows = [row for entry in self._entries for row in _make_timing_rows(entry)]
        blocks: list[Block] = [Table("Timing", columns, timing_rows), Note(_LEGEND, "faint")]
        if self._precedence is None:
            blocks.append(
                Note(f"Precedence is listed for at most {MAX_PRECEDENCE_FORMULAS} bounded formulas.", "faint")
            )
        elif self._precedence:
            rows = [(cause, effect, "no" if strict else "perhaps") for cause, effect, strict in self._precedence]
            blocks.append(Table("Precedence", ["formula", "precedes", "shared samples"], rows))
        expanded = [(entry.name, entry.formula, ", ".join(entry.signals)) for entry in self._entries]
        return [*blocks, Table("Expanded formulas", ["name", "formula", "signals"], expanded)]

    def to_json(self) -> dict[str, Any]:
        pairs = [dict(zip(("cause", "effect", "strict"), pair, strict=True)) for pair in self._precedence or ()]
        entries = [
            {key: getattr(entry, key) for key in ("name", "formula", "signals", "depends_on")}
            | _timing_to_json(entry.timing)
            | {"body": _timing_to_json(entry.body_timing) or None}
            for entry in self._entries
        ]
        return {"formulas": entries, "precedes": None if self._precedence is None else pairs}


def _is_ordered(cause: _FormulaAnalysis, effect: _FormulaAnalysis) -> bool:
    try:
        return precedes(cause.formula, effect.formula)
    except SpecError:  # Precedence is undefined for past operators and mixed units.
        return False


def _timing_to_json(value: Timing | None) -> dict[str, Any]:
    return {**asdict(value), "look_back": value.look_back} if value else {}


def _make_timing_rows(entry: _FormulaAnalysis) -> list[list[Cell]]:
    if entry.timing is None:
        return [[entry.name, *[None] * 4, Note(f"depends on {', '.join(entry.depends_on)}", "warning"), None]]
    rows: list[list[Cell]] = [[entry.name, *_format_timing(entry.timing)]]
    if entry.body_timing:
        rows.append([Note("  at each instant", "faint"), *_format_timing(entry.body_timing)])
    return rows


def _format_timing(value: Timing) -> list[str]:
    def format_duration(amount: float, steps: float) -> str:
        text = str(ast.Number(amount, value.unit if 0 < amount < math.inf else None))
        return f"{text} + {format_number(steps)} steps" if steps and amount < math.inf else text

    amounts = value.ws, value.wv, value.bs, value.bv, value.horizon, value.look_back
    steps = value.steps_ahead, value.steps_ahead, 0, 0, value.steps_ahead, value.steps_back
    return list(map(format_duration, amounts, steps, strict=True))
