"""Measures how often an effect follows a cause, exactly as an `expect` rule counts it."""

from collections.abc import Iterable
from typing import NamedTuple

from stlkit.checking.evaluator import FormulaEvaluator
from stlkit.checking.expectations import CompiledExpectation, ExpectationAccumulator
from stlkit.checking.occurrences import compute_statistics
from stlkit.engine import Functions
from stlkit.language.ast import Formula
from stlkit.language.spec import Expectation
from stlkit.signals import Log
from stlkit.signals.alignment import Aligner


class MeasuredRate(NamedTuple):
    """The effect is known for `known_fraction` of the occurrences, and follows `rate` of those.

    If it is not `checkable`, too much is unknown for any `expect` rule to pass.
    """

    rate: float
    known_fraction: float
    checkable: bool


def measure_rate(
    cause: Formula, effect: Formula, logs: Iterable[Log], functions: Functions | None = None
) -> MeasuredRate:
    """Return the rate at which `effect` follows `cause`, pooled over `logs`. Without an occurrence it is 0."""
    accumulator = ExpectationAccumulator(CompiledExpectation.from_declaration(Expectation("", cause, effect, 0.0)))
    for log in logs:
        frame = Aligner(log, {}).build_frame(accumulator.expectation.signals)
        accumulator.add_log(FormulaEvaluator(log, frame, functions))
    if not (statistics := compute_statistics(accumulator.logs)):
        return MeasuredRate(0.0, 0.0, False)
    is_checkable = accumulator.make_outcome("", False).verdict == "pass"
    return MeasuredRate(float(statistics.observed_rate), float(statistics.decided_fraction), is_checkable)
