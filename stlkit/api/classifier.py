"""`STLClassifier`: the learners and conformal calibration as a scikit-learn estimator."""

import json
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from stlkit.api.overlap import TraceAddresses
from stlkit.errors import DataError, SpecError, StlkitError
from stlkit.files import write_atomically
from stlkit.io.arrays import to_traces
from stlkit.io.options import ReadOptions
from stlkit.io.windows import find_row_labels, is_table_source, read_recordings
from stlkit.language import ast, load_spec
from stlkit.pipeline.lineage import Lineage, parse_fingerprint_comments
from stlkit.pipeline.models import load_model, serialize_model
from stlkit.pipeline.prediction import Predictor, choose_windowing
from stlkit.pipeline.tightening import find_tightening_objection
from stlkit.plugin import PlainContext, Registry, Rules, SetModel
from stlkit.results import Note
from stlkit.results.evaluation import Evaluation, classify_traces, evaluate_model
from stlkit.results.labels import list_outcomes
from stlkit.results.predictions import Predictions
from stlkit.signals import Floats, Traces
from stlkit.signals.arrays import is_data_frame, is_missing, to_array
from stlkit.signals.groups import assign_groups
from stlkit.signals.windowing import MAX_LENGTH_RATIO
from stlkit.signals.windows import find_long_traces

_METADATA_PREFIX = "# STLClassifier: "
_LABEL_PARSERS: dict[str, Callable[[str], Any]] = {"i": int, "u": int, "f": float, "b": "True".__eq__}
_LEARNER_OPTIONS = ("code", "attributes", "max_predicates", "length", "derived", "steps")
_get_default_registry = cache(Registry)


class NotReadyError(StlkitError, NotFittedError):  # type: ignore[misc]
    """A classifier was used before `fit`, or `predict_set` was called before `calibrate`."""


class STLClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies traces by short STL formulas, and gives prediction sets once it is calibrated.

    In all methods, `X` is an array (traces, signals, steps), a list of arrays (signals, steps) or of data frames, or
    `Traces`, and `y` holds one label per trace. `y` may be omitted if `X` has labels. `groups` holds one value per
    trace, or names a signal; the result of `read_windows` has its own. Methods that apply the model raise
    `NotFittedError` before `fit`, and `DataError`, which is a `ValueError`, if a signal is absent or not finite, or if
    a trace is too short or much too long.

    Args:
        code, attributes, max_predicates, length, derived, steps: The options of the learner `codeword`.
        tighten: Whether to run the learner `tighten` afterwards, unless that costs validation accuracy.
        names: The signal names of a bare array; by default x0, x1, ...
        random_state: An integer seed, a `RandomState` or None.
    """

    _plugin_registry: Registry | None = None

    def __init__(
        self,
        *,
        code: str | Mapping[Any, Sequence[int]] = "one_vs_rest",
        attributes: Sequence[str] | None = None,
        max_predicates: int = 6,
        length: int | None = None,
        derived: bool = True,
        steps: int = 40,
        tighten: bool = False,
        names: Sequence[str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.code, self.attributes, self.length = code, attributes, length
        self.max_predicates, self.derived, self.steps = max_predicates, derived, steps
        self.tighten, self.names, self.random_state = tighten, names, random_state

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn formulas from `X` and `y`, discard any calibration, and return `self`.

        With one class or no labels, the formulas describe normal traces, and `predict` calls others "anomalous".

        Raises:
            SpecError: An option is invalid.
            DataError: A label, group or value is missing, or no signal varies.
        """
        labels = None if y is None else _validate_labels(y)
        traces, context = assign_groups(to_traces(X, labels, self.names), groups), PlainContext()
        learner, lineage, registry = self._create_learner(), Lineage(), self._registry
        model = learner.learn(traces, context)
        if (
            self.tighten
            and model.classes[1:]
            and not find_tightening_objection(learner, traces, registry, learner.seed)
        ):
            model = registry.create_component("tighten", model, compare=(), seed=learner.seed).learn(traces, context)
        _forward_warnings(context)
        lineage.record_fit(model, learner, traces)
        self._fingerprints, self._addresses = lineage.get_fingerprints(model), TraceAddresses(X, traces)
        self.model_, self.signal_names_, self._has_groups = model, list(traces.signals), bool(traces.groups)
        self.classes_ = _get_unique_labels(model.classes if labels is None else labels)
        return self

    def _create_learner(self) -> Any:
        options = {name: getattr(self, name) for name in _LEARNER_OPTIONS}
        options |= {name: value.item() for name, value in options.items() if isinstance(value, np.generic)}
        if isinstance(self.code, Mapping):
            options["code"] = {str(label): np.asarray(codeword).tolist() for label, codeword in self.code.items()}
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return self._registry.create_component("codeword", **options, seed=int(seed))

    def calibrate(self, X: Any, y: Any = None, alpha: float = 0.1, groups: Any = None, **options: Any) -> Self:
        """Calibrate prediction sets on `X` and `y`, and return `self`. Warns if a class has too few traces.

        Args:
            alpha: The maximum probability that a set misses the true class or, with one class, of a false alarm.
            options: Further options of the scorer `conformal`.

        Raises:
            DataError: The model was trained on these traces or groups, a label is unknown, or only `fit` had groups.
        """
        traces, lineage, context = self._to_labelled_traces(X, y, groups), Lineage(), PlainContext()
        if self._has_groups and not traces.groups:
            raise DataError("The model was fitted to groups, so a guarantee needs those of `X` too.", "Pass `groups=`.")
        calibrator = self._registry.create_component("conformal", self._model, alpha=alpha, **options)
        lineage.record_fingerprints(calibrator, self._fingerprints)
        lineage.reject_reused_traces(calibrator, traces)
        if self._addresses.overlaps(TraceAddresses(X, traces)):
            hint = "Hold out some traces before `fit`, for example with scikit-learn's `train_test_split`."
            raise DataError("Calibrating on training traces voids the coverage guarantee.", hint)
        self.model_ = calibrator.calibrate(traces, context)
        _forward_warnings(context)
        return self

    def losses(self, X: Any) -> Floats:
        """Return the decoding losses of `X`, of shape (traces, classes), in the order of `classes_`."""
        return np.asarray(self._model.losses(self._to_decidable_traces(X))[:, self._class_order])

    def decision_function(self, X: Any) -> Floats:
        """Return the negated `losses` of `X`; with two classes, one score per trace that is positive for the second."""
        losses = self.losses(X)
        return losses[:, 0] - losses[:, 1] if len(self.classes_) == 2 else -losses

    def predict(self, X: Any) -> NDArray[Any]:
        """Return, for each trace of `X`, the element of `classes_` with the lowest loss."""
        if len(self._model.classes) == 1:
            outcomes = np.array([self.classes_[0], list_outcomes(self._model.classes)[1]], object)
            is_anomalous = classify_traces(self._model, self._to_decidable_traces(X))[0] != self._model.classes[0]
            return np.asarray(outcomes[is_anomalous.astype(int)])
        best = self._model.losses(self._to_decidable_traces(X)).argmin(axis=1)  # Breaks ties as the saved model does.
        return np.asarray(self.classes_[np.argsort(self._class_order)[best]])

    def predict_set(self, X: Any) -> NDArray[np.bool_]:
        """Return the prediction sets of `X` as a mask (traces, classes). Raises `NotFittedError` before `calibrate`."""
        if not isinstance(model := self._model, SetModel):
            raise NotReadyError("This model is not calibrated.", "Call `calibrate` on held-out traces.")
        return model.sets(self._to_decidable_traces(X))[:, self._class_order]

    def predict_timeline(
        self, recordings: Any, stride: str | float | None = None, window: str | float | None = None, **options: Any
    ) -> Predictions:
        """Return the class, the set and the failed formulas of each window of `recordings`, as a result.

        Args:
            recordings: A path, a pattern or a data frame, which is read with the reader's `options`; or as `X`.
            stride: The distance between windows, such as `"10s"`. By default, the model's.
            window: The length of a window, for a model that does not record it.
        """
        if not (windowing := choose_windowing(self._model, window, stride)):
            raise SpecError("The model has no window.", 'Pass one, such as `window="30s"`.')
        predictor = Predictor(self._model, self._registry.functions, replace(windowing, max_ratio=0))
        if is_table_source(recordings):
            read_options = ReadOptions.from_keywords(options).with_formats(self._registry.load_formats)
            data = read_recordings(recordings, read_options, required=predictor.signal_names)
        else:
            data = find_row_labels(self._to_traces(recordings), options.get("label"))
        name = str(recordings) if isinstance(recordings, str | Path) else "data"
        return predictor.summarize([predictor.predict_recordings(data, name)], {})

    def evaluate(self, X: Any, y: Any = None, groups: Any = None) -> Evaluation:
        """Return the accuracy, PSR, CSR and class-wise coverage on `X` and `y`, as a result that prints and plots."""
        return evaluate_model(self._model, self._to_labelled_traces(X, y, groups))

    @property
    def rules_(self) -> dict[str, ast.Formula]:
        """The formulas by name. Those named after a class come first, in the order of `classes_`."""
        rules = dict(model.rules()) if isinstance(model := self._model, Rules) else {}
        return {name: rules[name] for name in map(str, self.classes_.tolist()) if name in rules} | rules

    @property
    def n_features_in_(self) -> int:
        """The number of signals: as in scikit-learn, the size of the second axis of `X`."""
        return len(Predictor(self._model).signal_names if not vars(self).get("signal_names_") else self.signal_names_)

    @property
    def formulas_(self) -> list[ast.Formula]:
        return list(self.rules_.values())

    @property
    def n_predicates_(self) -> int:
        return sum(isinstance(node, ast.Compare | ast.Flag) for formula in self.formulas_ for node in ast.walk(formula))

    def save(self, path: str | Path) -> None:
        """Write the model, with its calibration, to the `.stl` file `path`."""
        text = serialize_model(self._model, "classifier", self._registry, fingerprints=self._fingerprints)
        metadata = {"labels": self.classes_.dtype.kind, "signals": self.signal_names_, "groups": self._has_groups}
        write_atomically(path, f"{text}{_METADATA_PREFIX}{json.dumps(metadata)}\n")

    @classmethod
    def load(cls, path: str | Path, names: Sequence[str] | None = None, plugins: Iterable[object] = ()) -> Self:
        """Return a classifier for the model saved in `path` by `save`, `stlkit learn` or a spec.

        Args:
            names: The signal names of the bare arrays that it will be given; by default, those saved by `save`.
            plugins: Plugins that define the model's components, or the functions that its formulas call.

        Raises:
            SpecError: The file is unreadable, damaged or of a newer format.
        """
        classifier = cls(names=names)
        classifier._plugin_registry = Registry(plugins) if plugins else None
        classifier.model_ = load_model(path, classifier._registry)
        text = span.text if (span := load_spec(path).models[-1].span) else ""
        dtype_kind, signals, classifier._has_groups = _parse_metadata(text, path)
        classifier.classes_ = _get_unique_labels(_parse_labels(classifier.model_.classes, dtype_kind))
        classifier.signal_names_ = list(names) if names is not None else signals
        classifier._fingerprints, classifier._addresses = frozenset(parse_fingerprint_comments(text)), TraceAddresses()
        return classifier

    @property
    def _model(self) -> Any:
        if "model_" not in vars(self):
            raise NotReadyError("This STLClassifier is not fitted.", "Call `fit`, or use `STLClassifier.load`.")
        return self.model_

    @property
    def _registry(self) -> Registry:
        return self._plugin_registry or _get_default_registry()

    @property
    def _class_order(self) -> list[int]:
        """The index of each of `classes_` in the model's classes."""
        indices = {name: index for index, name in enumerate(self._model.classes)}
        return [indices[str(label)] for label in self.classes_.tolist()]

    def _to_traces(self, X: Any) -> Traces:
        traces = replace(to_traces(X), functions=self._registry.functions)
        first = X[0] if isinstance(X, list | tuple) and X else X
        if isinstance(first, Traces | Mapping) or is_data_frame(first):
            return traces
        if not self.signal_names_:
            signals = (name for formula in self.formulas_ for name in ast.get_names(formula))
            if missing := [name for name in signals if name not in traces.signals]:
                hint = "Name them, in order, with `STLClassifier.load(path, names=[...])`, or pass data frames."
                raise DataError(f"The model reads `{missing[0]}`, but the signals of X have no names.", hint)
            return traces
        if len(traces.signals) != len(self.signal_names_):
            message = f"The model reads {len(self.signal_names_)} signals, but X has {len(traces.signals)}."
            raise DataError(message, "X must have the shape (traces, signals, steps).")
        return replace(traces, signals=dict(zip(self.signal_names_, traces.signals.values(), strict=True)))

    def _to_decidable_traces(self, X: Any) -> Traces:
        """Reject traces for which one class would ignore a gap or most of the trace."""
        traces, predictor = self._to_traces(X), Predictor(self._model, self._registry.functions)
        hint = "`predict_timeline` classifies a recording window by window, and marks its gaps."
        if windowing := predictor.windowing:
            is_long = find_long_traces(traces, replace(windowing, max_ratio=windowing.max_ratio or MAX_LENGTH_RATIO))
            if is_long.any():
                name = traces.ids[is_long.argmax()]
                raise DataError(f"Trace `{name}` is much longer than the model's window, {windowing.length}.", hint)
        if traces.time is not None and (has_gap := predictor.fill_gaps(traces)[1]).any():
            raise DataError(f"The class of trace `{traces.ids[has_gap.argmax()]}` depends on a gap in its data.", hint)
        return traces

    def _to_labelled_traces(self, X: Any, y: Any, groups: Any) -> Traces:
        """Match labels to classes by equality, so that the label 1.0 is the class 1."""
        if y is not None:
            classes = {label: label for label in self.classes_.tolist()}
            y = [str(classes.get(label, label)) for label in _validate_labels(y).tolist()]
        return assign_groups(Traces.from_arrays(self._to_traces(X), y), groups)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _forward_warnings(context: PlainContext) -> None:
    for block in context.blocks:
        if isinstance(block, Note) and block.tone == "warning":
            warnings.warn(block.text, stacklevel=3)


def _validate_labels(y: Any) -> NDArray[Any]:
    labels = to_array(y, "y")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    for index, label in enumerate(labels.ravel().tolist()):
        if is_missing(label):
            raise DataError(f"The label of trace {index} is missing.")
    if labels.dtype.kind == "f" and (labels % 1).any() and 2 < len(np.unique(labels)) == labels.size:
        raise DataError("The labels in `y` are continuous values.", "They must be classes, not measurements.")
    return labels


def _get_unique_labels(labels: Any) -> NDArray[Any]:
    values = np.asarray(labels)
    return np.unique(values.tolist() if values.dtype == object else values)


def _parse_labels(classes: Sequence[str], dtype_kind: str) -> Sequence[Any]:
    """Convert `classes` to the original type of the labels, if all of them round-trip."""
    with suppress(ValueError):
        labels = list(map(_LABEL_PARSERS.get(dtype_kind, str), classes))
        if list(map(str, labels)) == list(classes):
            return labels
    return classes


def _parse_metadata(text: str, path: str | Path) -> tuple[str, list[str], bool]:
    """Return the dtype kind of the labels, the order of the signals in bare arrays, and whether `fit` had groups."""
    if not (match := re.search(f"^{_METADATA_PREFIX}(.*)", text, re.MULTILINE)):
        return "i", [], False
    try:
        metadata = json.loads(match[1])
        return str(metadata["labels"]), [str(name) for name in metadata["signals"]], bool(metadata.get("groups"))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise SpecError(
            f"The line `{_METADATA_PREFIX}...` in {path} is invalid.", "The file may be truncated."
        ) from error
