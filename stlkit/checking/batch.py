"""Checks a suite on many logs. Only the logs being checked are in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stlkit.checking.evidence import LogEvidence
from stlkit.checking.expectations import ExpectationAccumulator
from stlkit.checking.log_sources import LogSource
from stlkit.checking.suite import Suite
from stlkit.errors import DataError
from stlkit.results.checks import CheckResult
from stlkit.results.provenance import Provenance
from stlkit.results.verdicts import Outcome, UncheckedLog

type ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any], str], Iterator[Any]]
_MEMORY_HINT = "Split it, or check requirements that read fewer signals."


@dataclass
class _SourceResult:
    """A worker's result for one source. `available_columns` is filled only if a signal is missing."""

    outcomes: list[Outcome] = field(default_factory=list)
    missing_signals: set[str] | None = None  # Those that every log of the source lacks; None if no log was read.
    available_columns: Sequence[str] = ()
    time_units: set[str] = field(default_factory=set)
    error: DataError | None = None


def _check_source(suite: Suite, source: LogSource) -> _SourceResult:
    result, log_names = _SourceResult(), []
    accumulators = [ExpectationAccumulator(expectation) for expectation in suite.expectations]
    try:
        for log in source.read_logs(suite.requested_columns):
            if missing := suite.find_missing_signals(log.signals):
                result.available_columns = log.signal_names
                if len(missing) == len(suite.columns):
                    raise suite.make_unknown_signal_error(missing[0], log.signal_names, log.name)
            previous = result.missing_signals
            result.missing_signals = set(missing) if previous is None else previous.intersection(missing)
            result.outcomes += suite.check_log(log, accumulators)
            result.time_units.add(log.clock.unit)
            log_names.append(log.name)
        if not log_names:
            raise DataError(f"{source.name} has no rows")
    except DataError as error:
        result.error = error.with_traceback(None)  # The traceback's frames would keep the log in memory.
        return result
    except MemoryError:
        return _SourceResult(error=DataError(f"{source.name} is too large for the available memory.", _MEMORY_HINT))
    name = log_names[0] if len(log_names) == 1 else source.name
    result.outcomes += [accumulator.make_outcome(name, suite.allow_pending) for accumulator in accumulators]
    return result


@dataclass(frozen=True)
class _SourceChecker:
    """The executor's `RecoverableWork`, so that a source that ends its process costs only its own verdicts."""

    suite: Suite

    def __call__(self, source: LogSource) -> _SourceResult:
        return _check_source(self.suite, source)

    def may_exhaust_memory(self, source: LogSource) -> bool:
        return source.is_large

    def make_crash_result(self, source: LogSource) -> _SourceResult:
        message = f"The process that checked {source.name} ended unexpectedly, probably out of memory."
        return _SourceResult(error=DataError(message, _MEMORY_HINT))


def check_sources(suite: Suite, sources: Sequence[LogSource], parallel_map: ParallelMap | None = None) -> CheckResult:
    """Check every log of `sources`, through `parallel_map` if it is given.

    A source that cannot be checked is reported in the result. A signal that only some logs lack makes their
    verdicts inconclusive.

    Raises:
        DataError: The only source cannot be checked, all fail at one position in the spec, or all lack a signal.
    """
    check = _SourceChecker(suite)
    results = list(parallel_map(check, sources, "Checking") if parallel_map and sources[1:] else map(check, sources))
    errors = [result.error for result in results if result.error]
    all_failed_alike = len(errors) == len(results) and len({error.span for error in errors}) == 1
    if all_failed_alike and (len(sources) == 1 or errors[0].span):
        raise errors[0]
    pairs = list(zip(sources, results, strict=True))
    if read := [(source, result) for source, result in pairs if result.missing_signals is not None]:
        for name in suite.columns:
            if all(name in (result.missing_signals or ()) for _, result in read):
                raise suite.make_unknown_signal_error(name, read[0][1].available_columns, read[0][0].name)
    readers = {outcome.log: source.read_logs for source, result in pairs for outcome in result.outcomes}
    return CheckResult(
        [outcome for result in results for outcome in result.outcomes],
        {item.name: item.formula for item in suite.items},
        [UncheckedLog(source.name, str(result.error)) for source, result in pairs if result.error],
        sorted({unit for result in results for unit in result.time_units}) if suite.has_unitless_bounds else [],
        LogEvidence(suite, readers),
        ignored_files=[str(path) for source in sources for path in source.ignored_files],
        descriptions=suite.descriptions,
        provenance=Provenance(suite.spec_texts, [source.get_input_file() for source in sources]),
    )
