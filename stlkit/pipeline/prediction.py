"""Classifies traces and long recordings with a model, and leaves undecided what a gap leaves open."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.engine import Functions, compute_bound, initial_robustness
from stlkit.errors import DataError, PluginError, SpecError
from stlkit.io import ReadOptions, read_traces
from stlkit.io.windows import LabelledRecordings, read_recordings
from stlkit.language import ast, timing
from stlkit.plugin import Context, Model, Registry, Rules
from stlkit.results import Note
from stlkit.results.evaluation import classify_traces
from stlkit.results.labels import relabel_anomalies
from stlkit.results.model_protocols import GuaranteeModel, SetModel, WindowedModel, get_base_model, get_windowing
from stlkit.results.predictions import PredictionBatch, Predictions
from stlkit.signals import Floats, Traces
from stlkit.signals.alignment import align_signals
from stlkit.signals.windowing import Windowing
from stlkit.signals.windows import cut_windows, find_gaps, find_long_traces

_MAX_UNREAD_RATIO = 4  # Of a trace's length to the horizon of a model that does not know its window.


class Predictor:
    """Applies `model`. Long recordings are cut by `windowing`, by default the model's own."""

    def __init__(self, model: Model, functions: Functions | None = None, windowing: Windowing | None = None) -> None:
        self.model, self.functions, self.windowing = model, functions, windowing or get_windowing(model)

    @cached_property
    def formulas(self) -> Mapping[str, ast.Formula]:
        return dict(self.model.rules()) if isinstance(self.model, Rules) else {}

    @cached_property
    def signal_names(self) -> list[str]:
        return list(dict.fromkeys(name for formula in self.formulas.values() for name in ast.get_names(formula)))

    def needs_cutting(self, traces: Traces) -> bool:
        return self.windowing is not None and bool(find_long_traces(traces, self.windowing).any())

    def fill_gaps(self, traces: Traces) -> tuple[Traces, NDArray[np.bool_]]:
        """Return `traces` without NaN, and a mask of those whose robustness depends on a gap."""
        if not (is_undecided := find_gaps(traces, traces.signals)).any():
            return traces, is_undecided
        if self.formulas:
            is_undecided = find_gaps(traces.select(self.signal_names), self.signal_names)
            for index in np.flatnonzero(is_undecided).tolist():
                bounds = (self._compute_bounds(formula, traces, index) for formula in self.formulas.values())
                is_undecided[index] = any(lower != upper for lower, upper in bounds)
        signals = {name: np.where(np.isnan(values), 0, values) for name, values in traces.signals.items()}
        return replace(traces, signals=signals), is_undecided

    def _compute_bounds(self, formula: ast.Formula, traces: Traces, index: int) -> list[float]:
        frame = align_signals(traces.get_log(index), ast.get_names(formula))
        sides: Any = "lower", "upper"
        return [compute_bound(formula, frame, side, instants=range(1), functions=self.functions)[0] for side in sides]

    def predict_recordings(self, recordings: LabelledRecordings, name: str) -> PredictionBatch:
        """Classify each window of `recordings`, which come from the file `name`."""
        assert self.windowing is not None
        traces = recordings.traces
        traces = traces.select([*self.signal_names, *filter(None, [recordings.label])]) if self.formulas else traces
        windows = cut_windows(traces, self.windowing, recordings.label)
        is_short, base = windows.is_short, get_base_model(self.model)
        if isinstance(base, WindowedModel):
            is_short = is_short | base.find_short_traces(windows.traces)
        if is_short.all():
            message = f"{name} is too short for the model, whose window is {self.windowing.length}."
            raise DataError(message, "Check the unit and the sampling rate of its times.")
        ids = [traces.ids[index] for index in windows.recording_indices.tolist()]
        batch = self.predict_traces(windows.traces, name, is_short)
        return replace(batch, ids=ids, spans=np.column_stack([windows.starts, windows.ends]), clock=traces.clock)

    def predict_traces(self, traces: Traces, name: str, is_short: NDArray[np.bool_] | None = None) -> PredictionBatch:
        """Classify each of `traces`, except those that `is_short` masks or that a gap leaves undecided."""
        traces = replace(relabel_anomalies(traces, self.model.classes), functions=self.functions)
        traces, has_gap = self.fill_gaps(traces)
        reasons = (
            np.where(has_gap, "gap", "")
            if is_short is None
            else np.select([is_short, has_gap], ["too short", "gap"], "")
        )
        is_decided = reasons == ""
        decided = traces if is_decided.all() else traces.take(is_decided)
        predicted, margins = np.full(len(traces), "", object), np.full((len(traces), len(self.formulas)), np.nan)
        has_sets = len(self.model.classes) > 1 and isinstance(self.model, SetModel)
        sets, held = (
            np.ones((len(traces), len(self.model.classes)), bool) if has_sets else None,
            np.zeros(margins.shape, bool),
        )
        if len(decided):
            predicted[is_decided], decided_sets = classify_traces(self.model, decided)
            if sets is not None:
                sets[is_decided] = decided_sets
            margins[is_decided] = self._compute_margins(decided)
            held[is_decided] = self._decide_formulas(margins[is_decided], decided)
        return PredictionBatch(
            name, traces.ids, traces.labels, predicted, sets, held, margins, reasons, self._warn_of_unread(traces)
        )

    def _compute_margins(self, traces: Traces) -> Floats:
        if isinstance(base := get_base_model(self.model), WindowedModel) and base.windowing:
            return base.compute_margins(traces)
        columns = [initial_robustness(formula, traces) for formula in self.formulas.values()]
        return np.reshape(columns, (len(columns), len(traces))).T

    def _decide_formulas(self, margins: Floats, traces: Traces) -> NDArray[np.bool_]:
        """At a robustness of 0, the truth value depends on which comparisons are strict."""
        held = margins > 0
        for column, formula in enumerate(self.formulas.values()):
            if len(rows := np.flatnonzero(margins[:, column] == 0)):
                tie_values = _list_tie_values(formula)
                lower_bounds = (self._compute_bounds(formula, traces, row)[0] for row in rows.tolist())
                held[rows, column] = [bound > 0 for bound in lower_bounds] if len(tie_values) > 1 else tie_values.pop()
        return held

    def _warn_of_unread(self, traces: Traces) -> list[Note]:
        """A model of format 1 does not know how long its training traces were."""
        if self.windowing or not self.formulas:
            return []
        timings = [timing(formula) for formula in self.formulas.values()]
        extents = {"steps": traces.lengths.max(), "s": traces.durations.max()}
        if all(extents[item.unit] > _MAX_UNREAD_RATIO * max(item.horizon, item.steps_ahead, 1) for item in timings):
            text = "The formulas read only the start of the longest trace. To classify all of it, pass --window."
            return [Note(text, "warning")]
        return []

    def summarize(self, batches: Sequence[PredictionBatch], errors: Mapping[str, str]) -> Predictions:
        guarantee = self.model.guarantee if isinstance(self.model, GuaranteeModel) else None
        return Predictions(self.model.classes, self.formulas, batches, errors, guarantee)


def choose_windowing(model: Model, window: str | float | None, stride: str | float | None) -> Windowing | None:
    """Return the windows of `model` at another `stride`, or those of length `window` for a model that has none.

    Raises `SpecError` if a duration is invalid, or `window` is missing or contradicts the model.
    """
    own = get_windowing(model)
    if window is None and stride is None:
        return own
    if own and window is not None:
        raise SpecError(f"The model has its own window, {own.length}.", "Give only a stride.")
    if own is None and window is None:
        raise SpecError("The model has no window, so a stride needs one too.")
    return Windowing.parse(own.length if own else window or 0, stride)


def _list_tie_values(formula: ast.Node) -> set[bool]:
    """Return the truth values that `formula` can have at a robustness of 0."""
    match formula:
        case ast.Compare("<" | ">" | "<=" | ">=" as comparison):
            return {comparison.endswith("=")}
        case ast.Junction(operands):
            return set().union(*map(_list_tie_values, operands))
        case ast.Windowed(operand):
            return _list_tie_values(operand)
    return {False, True}


def predict_files(
    predictor: Predictor, paths: Sequence[Path], options: ReadOptions, registry: Registry, context: Context
) -> Predictions:
    """Classify the traces in `paths`. The error of a file is raised if it is the only file, and else recorded."""
    predict_file = partial(_predict_file, predictor, options, registry)
    batches, errors = [], {}
    for path, result in zip(paths, context.map(predict_file, paths, "Classifying"), strict=True):
        if isinstance(result, PredictionBatch):
            batches.append(result)
        elif len(paths) == 1:
            raise result
        else:
            errors[str(path)] = str(result)
    return predictor.summarize(batches, errors)


def _predict_file(
    predictor: Predictor, options: ReadOptions, registry: Registry, path: Path
) -> PredictionBatch | DataError | PluginError:
    try:
        data = _read_file(predictor, options, path)
        with registry.attribute_errors(type(predictor.model)):
            if isinstance(data, LabelledRecordings):
                return predictor.predict_recordings(data, str(path))
            return predictor.predict_traces(data, str(path))
    except (DataError, PluginError) as error:
        return error.with_traceback(None)  # The frames would keep the traces in memory.


def _read_file(predictor: Predictor, options: ReadOptions, path: Path) -> Traces | LabelledRecordings:
    read_as_recordings = partial(read_recordings, path, options, required=predictor.signal_names)
    if predictor.windowing and not predictor.windowing.max_ratio:
        return read_as_recordings()
    try:
        traces = read_traces(path, **options.to_keywords())
    except DataError:  # A label that changes within a trace is an error only if the trace is not cut.
        if predictor.windowing and predictor.needs_cutting((recordings := read_as_recordings()).traces):
            return recordings
        raise
    if not set(predictor.signal_names) <= set(traces.signals):  # Requested names are matched case-insensitively.
        traces = read_traces(path, predictor.signal_names, **options.to_keywords())
    if not predictor.needs_cutting(traces):
        return traces
    return LabelledRecordings(traces, None) if traces.labels else read_as_recordings()
