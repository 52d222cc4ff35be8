"""The learner `codeword`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Interval
from numpy.typing import NDArray

from stlkit.plugin import (
    Context,
    DataError,
    Formula,
    Note,
    SpecError,
    Table,
    Traces,
    component,
    format_count,
    format_list,
    get_class_indices,
    get_labels,
    label_as_normal,
    list_classes,
    suggest_name,
)
from stlkit_plugins.codeword.margins import MIN_RAGGED_FRACTION, validate_finite
from stlkit_plugins.codeword.model import Codewords, validate_code
lazy from stlkit.plugin import describe_sample
lazy from stlkit_plugins.codeword.envelope import find_envelope
lazy from stlkit_plugins.codeword.grid import TimeGrid
lazy from stlkit_plugins.codeword.structure import StructureSearch
lazy from stlkit_plugins.codeword.training import ThresholdTrainer

Weight = Annotated[float, Interval(ge=0, le=1e6)]
StepCount = Annotated[int, Interval(ge=0, le=100_000)]

_MAX_CLASSES = 500
_FORMULAS_PER_CLASS, _MIN_DEFAULT_LENGTH, _MAX_DEFAULT_LENGTH = 50, 300, 1000
_SHORT_TRACE_QUANTILE = 0.1
_ENVELOPE_MARGIN = 0.5
_LEARNING_RATE = 0.02


@component
class Codeword:
    """Learn short formulas that separate many classes, or that describe the normal traces of a single class."""

    code: Literal["one_vs_rest", "long"] | Mapping[str, Sequence[Literal[-1, 1]]] = "one_vs_rest"
    """One formula per class; a learned code of single predicates; or each class's 1 or -1 for each attribute."""
    attributes: Sequence[str] | None = None
    """Names for the columns of a given code."""
    max_predicates: Annotated[int, Interval(ge=1, le=20)] = 6
    """The maximum number of comparisons in one formula. `fraction` and `count` have two."""
    length: Annotated[int, Interval(ge=1, le=5000)] | None = None
    """Selects a long code of up to this many formulas. By default 50 per class, from 300 to 1,000."""
    derived: bool = True
    """Whether predicates may also read lagged differences, and sums and differences of two signals."""
    steps: StepCount = 40
    """The number of gradient steps on the discriminative loss."""
    negative: Weight = 1.0
    """λ_neg, the weight of formulas that should fail."""
    reward: Weight = 0.2
    """δ, the reward for wide margins."""
    rank: Weight = 10.0
    """λ_rank, the weight of the ranking loss."""
    lead: Weight = 2.0
    """μ, the target gap in decoding loss between the true class and the runner-up."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed of the search and of the batches."""

    def __post_init__(self) -> None:
        if self.length is not None and not isinstance(self.code, str):
            raise SpecError("`length` is only for a learned code, not for a given one.")
        if self.reward >= 1 + self.negative:
            raise SpecError("`reward` must be less than 1 + `negative`, or the loss is unbounded below.")
        if isinstance(self.code, str):
            if self.attributes is not None:
                raise SpecError("`attributes` names the columns of a given code.", 'Add `code={"a": [1, -1], ...}`.')
            return
        names = self.attributes or [str(index + 1) for index in range(len(next(iter(self.code.values()), ())))]
        validate_code(self.code, len(names), "attribute")
        if len(set(names)) < len(names):
            raise SpecError("`attributes` must be unique.")
        for name, column in zip(names, zip(*self.code.values(), strict=True), strict=True):
            if len(set(column)) == 1:
                raise SpecError(f"The attribute `{name}` is the same for every class, so it cannot be learned.")

    @property
    def _is_long(self) -> bool:
        return self.code == "long" or self.length is not None

    def learn(self, traces: Traces, context: Context) -> Codewords:
        """Return a model fitted to `traces`, and report its formulas to `context`.

        If the traces have one class or no labels, the formulas describe them as normal behavior.

        Raises:
            DataError: There are over 500 classes, a value is not finite, or no numeric signal varies.
            SpecError: `code` or `length` does not match the classes.
        """
        notes = [Note(f"Text signals are not used: {format_list(list(traces.categories))}.", "faint")] * bool(
            traces.categories
        )
        if traces.labels is None:
            hint = 'To learn classes, name their column with `--label` or `label="..."`.'
            notes.append(Note(f"The data has no labels, so all of it counts as normal. {hint}", "warning"))
        traces = label_as_normal(traces).select([name for name in traces.signals if name not in traces.categories])
        classes = self._get_classes(traces)
        if not traces.signals:
            raise DataError("There is no numeric or Boolean signal to learn from.")
        validate_finite(traces)
        if (is_short := _find_short_outliers(traces)).any():
            ids = format_list([f"`{trace_id}`" for trace_id in compress(traces.ids, is_short)])
            notes.append(
                Note(f"Left out {format_count(int(is_short.sum()), 'trace')} far shorter than most: {ids}.", "warning")
            )
            traces = traces.take(~is_short)
        model = self._fit_classes(traces, classes, context) if classes[1:] else _fit_envelope(traces, classes[0])
        size = f"{format_count(len(model.formulas), 'formula')}"
        size += "" if self._is_long else f" with {format_count(model.predicate_count, 'predicate')}"
        data_size = f"{format_count(len(classes), 'class')} on {describe_sample(traces)}"
        context.show(Note(f"Learned {size} for {data_size}."), *notes, make_formula_table(model))
        return model

    def _get_classes(self, traces: Traces) -> list[str]:
        classes = list_classes(get_labels(traces))
        if len(classes) < 2 and (self.code != "one_vs_rest" or self.length):
            raise DataError(f"This `code` needs at least two classes, but the only label is `{classes[0]}`.")
        if len(classes) > _MAX_CLASSES:
            hint = "Check that the label column holds classes, not measurements or ids."
            raise DataError(f"There are {len(classes):,} distinct labels; the limit is {_MAX_CLASSES}.", hint)
        if isinstance(self.code, str):
            return classes
        if uncoded := [name for name in classes if name not in self.code]:
            raise SpecError(f"`code` has no row for the class `{uncoded[0]}`.", suggest_name(uncoded[0], self.code))
        if unused := [name for name in self.code if name not in classes]:
            raise DataError(f"No trace has the class `{unused[0]}` of `code`.", suggest_name(unused[0], classes))
        return list(self.code)

    def _fit_classes(self, traces: Traces, classes: list[str], context: Context) -> Codewords:
        labels, grid = get_class_indices(traces, classes), _choose_grid(traces)
        search = StructureSearch(traces, labels, grid, self.derived, self.seed)
        if self._is_long:
            default_length = min(max(_FORMULAS_PER_CLASS * len(classes), _MIN_DEFAULT_LENGTH), _MAX_DEFAULT_LENGTH)
            code, formulas = search.find_long_code(self.length or default_length)
            if len(set(map(bytes, code))) < len(classes):
                message = (
                    f"A code of {format_count(len(formulas), 'formula')} cannot tell all {len(classes)} classes apart."
                )
                raise DataError(message, "Raise `length`, or merge classes whose traces are alike.")
        else:
            one_vs_rest = 2 * np.eye(len(classes)) - 1
            code = np.array(one_vs_rest if isinstance(self.code, str) else list(self.code.values()), np.float32)
            formulas = search.find_formulas(code, self.max_predicates, context)
        model = _make_model(
            formulas, dict(zip(classes, code.astype(int).tolist(), strict=True)), self.attributes, traces, grid
        )
        trainer = ThresholdTrainer(
            formulas, model.matrix, model.evaluator.compute_atom_margins(traces), labels, self.seed
        )
        weights = {"negative": self.negative, "reward": self.reward, "rank": self.rank, "lead": self.lead}
        return replace(
            model, formulas=trainer.train_discriminative(self.steps, _LEARNING_RATE, self._is_long, **weights)
        )


def _find_short_outliers(traces: Traces) -> NDArray[np.bool_]:
    """Mask the traces that are so short that they would narrow all windows, unless they are typical of a class."""
    durations, (_, labels) = traces.durations, np.unique(get_labels(traces), return_inverse=True)
    is_short = durations < MIN_RAGGED_FRACTION * np.quantile(durations, _SHORT_TRACE_QUANTILE, method="higher")
    return np.asarray(is_short & (2 * np.bincount(labels, is_short) <= np.bincount(labels))[labels])


def _choose_grid(traces: Traces) -> TimeGrid:
    """Windows that were cut by steps have equal sample counts, but not equal durations."""
    return TimeGrid.from_traces(traces, True if traces.window and traces.window.counts_steps else None)


def _make_model(
    formulas: Sequence[Formula],
    code: Mapping[str, Sequence[Literal[-1, 1]]],
    names: Sequence[str] | None,
    traces: Traces,
    grid: TimeGrid,
) -> Codewords:
    """Record what the formulas assume about the length and the sampling of `traces`."""
    sizes, period = grid.count_points(traces), None if grid.is_continuous else traces.sampling_period
    is_ragged = bool(sizes.max() > sizes.min())
    stride = traces.window.stride if traces.window else None
    window = traces.window.length if traces.window else grid.to_duration(max(1, int(sizes.max()) - grid.is_continuous))
    return Codewords(formulas, code, names, period, is_ragged, is_ragged or None, window, stride)


def _fit_envelope(traces: Traces, class_name: str) -> Codewords:
    """Until a calibration replaces this choice, all training traces hold with room to spare."""
    grid = _choose_grid(traces)
    formulas = find_envelope(traces, grid)
    model = _make_model(list(formulas.values()), {class_name: [1] * len(formulas)}, list(formulas), traces, grid)
    return model.widen(max(0.0, float(model.compute_violations(traces).max())) + _ENVELOPE_MARGIN)


def make_formula_table(model: Codewords) -> Table:
    """List the formulas. Unless their names say so, list the classes that each separates too."""
    rules = model.rules()
    positives, negatives = (
        [list(compress(model.classes, mask)) for mask in np.equal(model.matrix.T, sign).tolist()] for sign in (1, -1)
    )
    if len(model.code) == 1 or positives == [[name] for name in rules]:
        return Table("Formulas", ("class" if len(model.code) > 1 else "name", "formula"), list(rules.items()))
    rows = [
        (name, format_list(holds_for, 4), "the others" if len(fails_for) > 4 else format_list(fails_for), formula)
        for (name, formula), holds_for, fails_for in zip(rules.items(), positives, negatives, strict=True)
    ]
    return Table("Formulas", ("name", "holds for", "fails for", "formula"), rows)
