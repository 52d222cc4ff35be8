"""The options of a check that the command line and Python share."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from stlkit.checking.batch import ParallelMap, check_sources
from stlkit.checking.log_range import RangeBound, TimeArgument
from stlkit.checking.log_sources import LogSource
from stlkit.checking.reference import REFERENCE_PREFIX
from stlkit.checking.suite import Suite, list_checks
from stlkit.engine import Functions
from stlkit.errors import SpecError, suggest_name
from stlkit.language import Spec, ast, substitute_names
from stlkit.language.constants import Bindings
from stlkit.language.loader import parse_spec
from stlkit.language.overrides import Overrides, format_override, parse_override
from stlkit.results.baseline import Baseline
from stlkit.results.checks import CheckResult
from stlkit.results.verdicts import Outcome


@dataclass(frozen=True, kw_only=True)
class CheckControls:
    """The keywords of `stlkit.check` that have these names."""

    allow_pending: bool = False
    select: Sequence[str] = ()
    constants: Overrides = field(default_factory=dict)
    start: TimeArgument | None = None
    end: TimeArgument | None = None
    fail_on_vacuous: bool = False
    reference: Sequence[LogSource] = ()
    baseline: str | os.PathLike[str] | CheckResult | None = None

    def make_suite(self, spec: Spec, functions: Functions | None, scalars: Bindings | None = None) -> Suite:
        """Return the selected requirements of `spec`, with `scalars` for free names. Raises as `stlkit.check` does."""
        spec = bind_names(_set_constants(spec, self.constants), scalars or {})
        start = None if self.start is None else RangeBound.parse("start", self.start)
        end = None if self.end is None else RangeBound.parse("end", self.end)
        suite = Suite(_select_requirements(spec, self.select), functions, self.allow_pending, start, end)
        if self.reference:
            self._validate_reference(spec)
            suite.load_reference(self.reference[0])
        return suite

    def run_check(self, suite: Suite, sources: Sequence[LogSource], parallel_map: ParallelMap | None) -> CheckResult:
        """Check `sources` against the `suite` of `make_suite`, and compare the outcomes with the baseline."""
        baseline = None if self.baseline is None else Baseline.load(self.baseline)
        result = check_sources(suite, sources, parallel_map)
        options: dict[str, Any] = {
            "select": list(self.select),
            "set": {name: format_override(value) for name, value in self.constants.items()},
            "start": suite.start and suite.start.text,
            "end": suite.end and suite.end.text,
            "reference": self.reference and self.reference[0].name,
            "allow_pending": self.allow_pending,
            "fail_on_vacuous": self.fail_on_vacuous,
        }
        provenance = replace(
            result.provenance,
            reference_file=self.reference[0].get_input_file() if self.reference else None,
            options={name: value for name, value in options.items() if value},
        )
        outcomes = _fail_untriggered(result.outcomes) if self.fail_on_vacuous else result.outcomes
        result = replace(result, outcomes=outcomes, provenance=provenance)
        return replace(result, comparison=baseline.compare(result)) if baseline else result

    def _validate_reference(self, spec: Spec) -> None:
        if len(self.reference) > 1:
            raise SpecError(f"the reference must be one log, not {len(self.reference):,}")
        names = [name for formula in _get_formulas(spec) for name in ast.get_names(formula)]
        names += [signal.column for signal in spec.signals.values()]
        if not any(name.startswith(REFERENCE_PREFIX) for name in names):
            hint = "Compare with it as in `always (abs(speed - reference.speed) < 2)`."
            raise SpecError("no requirement reads the reference", hint)


def _get_formulas(spec: Spec) -> Iterable[ast.Formula]:
    yield from (requirement.formula for requirement in spec.requirements)
    yield from (formula for rule in spec.expectations for formula in (rule.cause, rule.effect))


def _select_requirements(spec: Spec, patterns: Sequence[str]) -> Spec:
    """Keep the requirements that match any of the glob `patterns`. Raise SpecError for one that matches none."""
    if not patterns:
        return spec
    names, selected = [item.name for item in list_checks(spec)], set[str]()
    for pattern in patterns:
        if not (matches := [name for name in names if name == pattern or fnmatchcase(name, pattern)]):
            raise SpecError(f"no requirement matches `{pattern}`", suggest_name(pattern, names))
        selected.update(matches)
    return replace(
        spec,
        requirements=tuple(item for item in spec.requirements if item.name in selected),
        expectations=tuple(item for item in spec.expectations if item.name in selected),
    )


def bind_names(spec: Spec, values: Bindings) -> Spec:
    """Return `spec` with the free names of its requirements and expectations replaced by `values`."""
    if not values:
        return spec
    requirements = [replace(item, formula=substitute_names(item.formula, values)) for item in spec.requirements]
    expectations = [
        replace(item, cause=substitute_names(item.cause, values), effect=substitute_names(item.effect, values))
        for item in spec.expectations
    ]
    return replace(spec, requirements=tuple(requirements), expectations=tuple(expectations))


def _set_constants(spec: Spec, constants: Overrides) -> Spec:
    """Return `spec` with `constants` in place of its `const`s and `param`s or, for bare formulas, of free names.

    Raises `SpecError` for an unknown name or an unsuitable value.
    """
    if not constants:
        return spec
    if spec.texts:
        return parse_spec(spec.texts[spec.file], spec.file, constants)
    names = [name for formula in _get_formulas(spec) for name in ast.get_names(formula)]
    for name in constants.keys() - set(names):
        raise SpecError(f"no formula has a name `{name}` to set", suggest_name(name, names))
    return bind_names(spec, {name: parse_override(name, value) for name, value in constants.items()})


def _fail_untriggered(outcomes: Sequence[Outcome]) -> list[Outcome]:
    triggered = {outcome.requirement for outcome in outcomes if outcome.triggers}
    failure: dict[str, Any] = {"verdict": "fail", "robustness": None, "margin": None}
    return [
        outcome._replace(explanation="no log triggered it, so it was never tested", **failure)
        if outcome.vacuous and outcome.requirement not in triggered
        else outcome
        for outcome in outcomes
    ]
