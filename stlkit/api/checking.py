"""`stlkit.check`."""

import os
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
lazy import polars

from stlkit.checking import CheckControls, LogSource, make_file_sources, make_spec
from stlkit.checking.log_range import TimeArgument
from stlkit.engine import Functions
from stlkit.errors import DataError, SpecError
from stlkit.io.arrays import to_log
from stlkit.io.options import ReadOptions
from stlkit.language import Spec, load_spec, parse, parse_spec
from stlkit.language.ast import Formula
from stlkit.language.overrides import Overrides
from stlkit.pipeline.context import ParallelContext
from stlkit.plugin import Data, Registry
from stlkit.results.checks import CheckResult
from stlkit.signals import Log, Traces
from stlkit.signals.arrays import is_data_frame, to_array, widen_float32
lazy from stlkit.io import find_logs, read_logs

type Requirements = str | os.PathLike[str] | Formula | Spec | Mapping[str, str | Formula] | Iterable[str | Formula]

_DEFAULT_REGISTRY = Registry()
_TIME_KEY_PATTERN = re.compile(r"t|(?i:time(stamp)?([\W_]+[munµ]?s\W?)?)")
_MAX_SECONDS = 1e11  # Larger times are taken as epoch timestamps in a smaller unit.
_STATEMENT_PATTERN = re.compile(
    r"^[ \t\ufeff]*(?:format|include|signal|const|param|let|require|expect|model|data)\b",
    re.MULTILINE | re.IGNORECASE,
)


def check(
    requirements: Requirements,
    data: Any,
    time: Any = None,
    *,
    allow_pending: bool = False,
    select: str | Iterable[str] = (),
    constants: Overrides | None = None,
    start: TimeArgument | None = None,
    end: TimeArgument | None = None,
    fail_on_vacuous: bool = False,
    reference: Any = None,
    baseline: str | os.PathLike[str] | CheckResult | None = None,
    functions: Functions | None = None,
    plugins: Iterable[object] = (),
    cluster: str | None = None,
    **options: Any,
) -> CheckResult:
    """Check whether `data` meets `requirements`.

    Args:
        requirements: A formula, a list or mapping of formulas, or a spec: its path, its text or a `Spec`.
        data: Arrays of shape (steps,) or (traces, steps) by name, a data frame, a `Log` or `Traces`, the path of
            a file or directory, or a glob pattern; or a list of those. A single number is a constant.
        time: Seconds or datetimes, or the time column's name. Without times, bounds count steps.
        allow_pending: Count a window that is still open at the end of the log as passed.
        select: Glob patterns of the requirements to check. Signals that only the others read may be absent.
        constants: New values for the spec's `const`s and `param`s: numbers, or spec syntax such as "300ms".
        start: The time from which to check each log: on the log's clock, as reports print it, or like "start+10s".
        end: The time up to which to check each log, such as "end-5s".
        fail_on_vacuous: Fail a requirement that no log triggered.
        reference: One log, in any form of `data`, whose signals formulas read as `reference.NAME`.
        baseline: An earlier result, or the path of its JSON report. The result's `comparison` has the changes.
        functions: The functions that formulas may call besides the built-in ones; by default, those of plugins.
        plugins: Plugins besides the installed ones, as for `run`.
        cluster: The address of a Dask scheduler on which to check the logs.
        options: The reader's options, for files and data frames.

    Returns:
        The outcome of each requirement on each log. Its `verdict` is "pass", "fail" or "inconclusive".

    Raises:
        SpecError: A requirement or a keyword is invalid, or there is no requirement.
        DataError: The only log, the reference or the baseline cannot be read, or no log has one of the signals.
    """
    registry = Registry(plugins, warnings.warn) if plugins else _DEFAULT_REGISTRY
    scalars: dict[str, float] = {}
    if isinstance(data, Mapping):
        scalars = {name: float(value) for name, value in data.items() if _is_scalar(value)}
        data = {name: value for name, value in data.items() if name not in scalars}
    controls = CheckControls(
        allow_pending=allow_pending,
        select=[select] if isinstance(select, str) else list(select),
        constants=constants or {},
        start=start,
        end=end,
        fail_on_vacuous=fail_on_vacuous,
        reference=() if reference is None else _make_reference_sources(reference, time, options, registry),
        baseline=baseline,
    )
    suite = controls.make_suite(to_spec(requirements), registry.functions if functions is None else functions, scalars)
    sources = make_log_sources(data, time, options, registry)
    # Sending arrays to worker processes would cost more than checking them in this one.
    use_workers = cluster or _are_paths(data)
    return controls.run_check(suite, sources, ParallelContext(cluster).map if use_workers else None)


def make_log_sources(data: Any, time: Any, options: dict[str, Any], registry: Registry) -> list[LogSource]:
    """Return the sources for the `data`, `time` and `options` arguments of `check`."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    if not items:
        raise DataError("There is no log to check.")
    if _are_paths(items):
        if not _is_column_selector(time):
            raise DataError("For a file, `time` names the time column.")
        read_options = ReadOptions.from_keywords({"time": time, **options}).with_formats(registry.load_formats)
        return make_file_sources(find_logs(items, **read_options.to_keywords()), read_options)
    names = [f"data[{index}]" for index in range(len(items))] if len(items) > 1 else ["data"]
    return [_make_memory_source(name, item, time, options) for name, item in zip(names, items, strict=True)]


def _make_reference_sources(reference: Any, time: Any, options: dict[str, Any], registry: Registry) -> list[LogSource]:
    """`time` and `options` describe `data`, and apply to the reference where its form allows."""
    if _are_paths(reference):
        return make_log_sources(reference, time if _is_column_selector(time) else None, options, registry)
    has_own_times = isinstance(reference, Log | Traces) or (isinstance(reference, Mapping) and "time" in reference)
    options = options if is_data_frame(reference) else {}
    return [_make_memory_source("reference", reference, None if has_own_times else time, options)]


def is_spec_path(text: str) -> bool:
    return text.lower().endswith(".stl") and "\n" not in text


def _is_spec_text(text: str) -> bool:
    """The words that start statements are not reserved, so a formula can start with one too."""
    if not _STATEMENT_PATTERN.search(text):
        return False
    try:
        parse(text)
    except SpecError:
        return True
    return False


def to_spec(requirements: Requirements) -> Spec:
    if isinstance(requirements, os.PathLike) or (isinstance(requirements, str) and is_spec_path(requirements)):
        requirements = load_spec(requirements)
    elif isinstance(requirements, str) and _is_spec_text(requirements):
        requirements = parse_spec(requirements)
    if isinstance(requirements, Spec):
        return requirements
    if isinstance(requirements, Mapping):
        return make_spec(map(parse, requirements.values()), list(requirements))
    if isinstance(requirements, str | Formula):
        return make_spec([parse(requirements)])
    if not isinstance(requirements, Iterable):
        raise SpecError(f"Expected a formula or a spec, not {type(requirements).__name__}.")
    return make_spec(map(parse, requirements))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Real) or (getattr(value, "shape", None) == () and np.asarray(value).dtype.kind in "iuf")


def _are_paths(data: Any) -> bool:
    return all(isinstance(item, str | os.PathLike) for item in (data if isinstance(data, list | tuple) else [data]))


def _is_column_selector(time: Any) -> bool:
    return time is None or all(isinstance(item, str) for item in np.atleast_1d(time))


def _is_batch(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return bool(values) and np.ndim(values[0]) > 0
    return bool(getattr(values, "ndim", 1) > 1)


def _make_memory_source(name: str, data: Any, time: Any, options: dict[str, Any]) -> LogSource:
    if isinstance(data, Mapping) and time is None and _needs_time_detection(data):
        try:
            data = polars.DataFrame({str(key): to_array(values, key) for key, values in data.items()})
        except polars.exceptions.PolarsError as error:
            raise DataError(f"The arrays of {name} differ in length.") from error
    if is_data_frame(data) and _is_column_selector(time):
        read_options = ReadOptions.from_keywords({"time": time, **options})
        return LogSource(name, partial(_read_data_frame, name, data, read_options))
    if options:
        ReadOptions.from_keywords(options)  # Rejects an unknown option first.
        raise DataError(f"The option `{next(iter(options))}` is for files and data frames with a time column.")
    if not isinstance(data, Mapping) and not is_data_frame(data) and isinstance(data, Data):
        if time is not None:
            raise DataError(f"A {type(data).__name__} has its own times, so `time` cannot be given.")
        return LogSource(name, partial(_read_data_set, name, data))
    return LogSource(name, partial(_read_arrays, name, data, time))


def _needs_time_detection(data: Mapping[Any, Any]) -> bool:
    """Whether `data` has a time key other than `time` in seconds, so that the reader must infer its unit."""
    if any(_is_batch(values) or not np.ndim(values) for values in data.values()):
        return False
    if "time" in data:
        first = to_array(data["time"], "time")[:1]
        return first.dtype.kind in "iuf" and bool((first > _MAX_SECONDS).any())
    return any(_TIME_KEY_PATTERN.fullmatch(str(key)) for key in data)


def _read_data_frame(name: str, frame: Any, options: ReadOptions, columns: Collection[str] | None) -> list[Log]:
    logs = read_logs(frame, columns, **options.to_keywords())
    return [replace(log, name=name + "".join(log.name.partition("#")[1:])) for log in logs]


def _read_data_set(name: str, data: Data, columns: Collection[str] | None) -> Iterable[Log]:
    """Logs of several data sets may share names, so each is prefixed with the `name` of its set."""
    logs = data.logs(columns)
    return logs if name == "data" else (replace(log, name=f"{name} {log.name}") for log in logs)


def _widen_batch(values: Any, name: str) -> Any:
    if isinstance(values, list | tuple) and _is_batch(values):
        return [widen_float32(to_array(trace, name)) for trace in values]
    return widen_float32(to_array(values, name))


def _read_arrays(name: str, data: Any, time: Any, columns: Collection[str] | None) -> Iterable[Log]:
    keys = [key for key in data if columns is None or key in columns] if isinstance(data, Mapping) else []
    if any(_is_batch(data[key]) for key in keys):
        for column in keys:
            shape = tuple(getattr(data[column], "shape", ()))
            if shape[1:] == (1,) and shape != (1, 1):
                hint = "For one log, pass an array of shape (steps,), as with `.ravel()`."
                raise DataError(f"`{column}` has shape {shape}, which would be traces of one step.", hint)
        widened = {key: _widen_batch(values, key) if key in keys else values for key, values in data.items()}
        return _read_data_set(name, Traces.from_arrays(widened, time=time), columns)
    return [to_log(data, time, name, columns or None)]
