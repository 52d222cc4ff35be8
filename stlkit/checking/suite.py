"""A spec's requirements, validated once and then checked on any number of logs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from stlkit.checking.evaluator import FormulaEvaluator
from stlkit.checking.expectations import CompiledExpectation, ExpectationAccumulator
from stlkit.checking.explanation.unknown_causes import join_causes, make_absent_signal_cause
from stlkit.checking.log_range import RangeAligner, RangeBound, drop_held_rate_operands
from stlkit.checking.log_sources import LogSource
from stlkit.checking.reference import REFERENCE_PREFIX, attach_reference
from stlkit.checking.requirements import CompiledRequirement
from stlkit.checking.verdicts import evaluate_requirement
from stlkit.engine import Functions, resolve_duration
from stlkit.errors import DataError, SpecError, suggest_name
from stlkit.language import Spec, ast, quote_name, reject_first_instant_read
from stlkit.language.comments import find_description
from stlkit.language.functions import DEFAULT_CONSTANTS, validate_function_names
from stlkit.language.loader import LIBRARIES
from stlkit.language.overridable import apply_overrides
from stlkit.language.spec import Expectation, Requirement
from stlkit.results.verdicts import Outcome
from stlkit.signals import Clock, Log
from stlkit.signals.alignment import Aligner


def make_spec(formulas: Iterable[ast.Formula], names: Sequence[str] = ()) -> Spec:
    """Return a spec that requires each formula, named by `names` or by its own text."""
    by_name = {str(names[index] if names else formula): formula for index, formula in enumerate(formulas)}
    for formula in by_name.values():
        reject_first_instant_read(formula)
    return Spec("<formula>", requirements=tuple(Requirement(*item) for item in by_name.items()))


def list_checks(spec: Spec) -> list[Requirement | Expectation]:
    return [*spec.requirements, *spec.expectations]


def override_functions(spec: Spec, functions: Functions | None) -> Spec:
    """Return `spec` with calls of `functions` instead of the built-ins that have their names."""
    override = partial(apply_overrides, functions=functions)
    requirements = [replace(item, formula=override(item.formula)) for item in spec.requirements]
    expectations = [
        replace(item, cause=override(item.cause), effect=override(item.effect)) for item in spec.expectations
    ]
    return replace(spec, requirements=tuple(requirements), expectations=tuple(expectations))


class Suite:
    """The requirements and expectations of a spec, checked from `start` to `end` of each log.

    `columns` maps each signal that they read from the log to its column.
    """

    def __init__(
        self,
        spec: Spec,
        functions: Functions | None = None,
        allow_pending: bool = False,
        start: RangeBound | None = None,
        end: RangeBound | None = None,
    ) -> None:
        spec = override_functions(spec, functions)
        self.descriptions = {item.name: text for item in list_checks(spec) if (text := find_description(item.span))}
        library_names = {str(path): name for name, path in LIBRARIES.items()}  # Their paths vary by installation.
        self.spec_texts = {library_names.get(file, file): text for file, text in spec.texts.items()}
        self.start, self.end = start, end
        self._reference: tuple[Log, dict[str, str]] | None = None
        self.requirements = [CompiledRequirement.from_formula(item.name, item.formula) for item in spec.requirements]
        self.expectations = [CompiledExpectation.from_declaration(item) for item in spec.expectations]
        self.functions, self.allow_pending = functions, allow_pending
        self.items: list[CompiledRequirement | CompiledExpectation] = [*self.requirements, *self.expectations]
        if not self.items:
            example = next(map(quote_name, spec.formulas), "always (...)")
            hint = f"Write one such as `require holds = {example}`, there or in a spec that includes it."
            raise SpecError(f"{spec.file} has no requirement to check", hint)
        self._declarations = declarations = spec.signals
        names = (name for item in self.items for name in item.signals)
        self.columns = {name: self._get_column(name) for name in names}
        # A formula that reads no signal is evaluated on the rows of all columns.
        self.requested_columns = set(self.columns.values()) if all(item.signals for item in self.items) else None
        self._column_holds = column_holds = {
            signal.column: signal.hold for signal in declarations.values() if signal.hold
        }
        self._holds = {
            name: hold
            for name, column in self.columns.items()
            if (hold := (name in declarations and declarations[name].hold) or column_holds.get(column))
        }
        self.has_unitless_bounds = any(map(_is_unitless, self._holds.values()))
        for node in self._walk_nodes():
            if isinstance(node, ast.Name) and node.name in spec.parameters:
                hint = "Find it with `stlkit mine`, or declare it with `const`."
                raise SpecError(f"the parameter `{node.name}` has no value", hint, node.span)
            if isinstance(node, ast.Call):
                validate_function_names(node, () if functions is None else functions)
            self.has_unitless_bounds |= any(map(_is_unitless, ast.get_durations(node)))

    def _get_column(self, name: str) -> str:
        return self._declarations[name].column if name in self._declarations else name

    def load_reference(self, source: LogSource) -> None:
        """Take each signal `reference.NAME` from `source`. Raise DataError unless it is one log that has them all."""
        targets = {
            name: column.removeprefix(REFERENCE_PREFIX)
            for name, column in self.columns.items()
            if column.startswith(REFERENCE_PREFIX)
        }
        columns = {name: self._get_column(target) for name, target in targets.items()}
        if not columns:
            return
        if len(logs := list(source.read_logs(set(columns.values())))) != 1:
            raise DataError(f"the reference {source.name} has {len(logs):,} traces, but must have one")
        for name, column in columns.items():
            if column not in logs[0].signals:
                self.columns[name] = column
                raise self.make_unknown_signal_error(name, logs[0].signal_names, f"the reference {source.name}")
            declaration = self._declarations.get(targets[name])
            if hold := (declaration and declaration.hold) or self._column_holds.get(column):
                self._holds.setdefault(name, hold)
            del self.columns[name]
        self._reference = logs[0], columns
        if self.requested_columns is not None:
            self.requested_columns = set(self.columns.values()) or None

    def _walk_nodes(self) -> Iterator[ast.Node]:
        return (node for item in self.items for node in ast.walk(item.formula))

    def make_unknown_signal_error(self, name: str, available: Sequence[str], log_name: str) -> DataError:
        """Return the error for a signal that the data lacks, positioned at its declaration or first use."""
        uses = (node for node in self._walk_nodes() if isinstance(node, ast.Name | ast.Flag) and node.name == name)
        span = self._declarations[name].span if name in self._declarations else next(uses).span
        column = self.columns[name]
        candidates = available if name in self._declarations else [*available, *self._declarations]
        hint = suggest_name(column, candidates)
        if column.startswith(REFERENCE_PREFIX):
            hint = "To read it from another log, use `stlkit check --reference LOG`."
        return DataError(f"{log_name} has no signal `{column}`", hint, span)

    def find_missing_signals(self, available: Iterable[str]) -> list[str]:
        """Return the signals whose columns are not in `available`."""
        present = set(available)
        return [
            name for name, column in self.columns.items() if column not in present and column not in DEFAULT_CONSTANTS
        ]

    def rename_signals(self, log: Log) -> Log:
        """Return `log` with its columns under the spec's signal names."""
        signals = {name: log.signals[column] for name, column in self.columns.items() if column in log.signals}
        if self.requested_columns is None:  # No spec can spell these names.
            signals |= {f"\n{column}": series for column, series in log.signals.items()}
        return replace(log, signals=signals)

    def resolve_holds(self, clock: Clock) -> dict[str, float]:
        """Return the declared hold limits in the unit of `clock`."""
        return {name: _resolve_hold(hold, clock) for name, hold in self._holds.items()}

    def make_aligner(self, log: Log) -> Aligner:
        if log.signals and not log.end and not any(len(series.time) for series in log.signals.values()):
            raise DataError(f"{log.name} has no rows")
        log, holds = self.rename_signals(log), self.resolve_holds(log.clock)
        if self._reference:
            log = attach_reference(log, *self._reference)
        return RangeAligner(log, holds, self.start, self.end) if self.start or self.end else Aligner(log, holds)

    def make_evaluator(self, aligner: Aligner, item: CompiledRequirement | CompiledExpectation) -> FormulaEvaluator:
        frame = aligner.build_frame(item.signals)
        frame = drop_held_rate_operands(frame, item.formula) if self.start else frame
        return FormulaEvaluator(aligner.log, frame, self.functions)

    def check_log(self, log: Log, accumulators: Sequence[ExpectationAccumulator] = ()) -> list[Outcome]:
        """Return the outcome of each requirement on `log`, and add `log` to the expectations' `accumulators`."""
        aligner, missing, outcomes = self.make_aligner(log), set(self.find_missing_signals(log.signals)), []
        for requirement in self.requirements:
            if missing.isdisjoint(requirement.signals):
                evaluator = self.make_evaluator(aligner, requirement)
                outcomes.append(evaluate_requirement(requirement, evaluator, self.allow_pending))
            else:
                causes = tuple(make_absent_signal_cause(name) for name in requirement.signals if name in missing)
                explanation = join_causes(causes)
                outcomes.append(Outcome(log.name, requirement.name, "inconclusive", None, explanation, causes=causes))
        for accumulator in accumulators:
            if absent := [name for name in accumulator.expectation.signals if name in missing]:
                accumulator.causes = [make_absent_signal_cause(name) for name in absent]
            else:
                accumulator.add_log(self.make_evaluator(aligner, accumulator.expectation))
        return outcomes


def _is_unitless(bound: ast.Expr) -> bool:
    return isinstance(bound, ast.Number) and bound.unit is None and 0 < abs(bound.value) < math.inf


def _resolve_hold(hold: ast.Number, clock: Clock) -> float:
    length, in_steps = resolve_duration(hold, clock)
    if in_steps and clock.unit != "steps" and 0 < length < math.inf:
        raise DataError(f"a hold of `{hold}` needs a log without times", "Give it as a time, such as `2s`.", hold.span)
    return length
