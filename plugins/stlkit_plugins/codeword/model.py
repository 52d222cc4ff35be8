"""The model `codewords`: formulas, and for each class which of them should hold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Annotated, Literal, Self

import numpy as np
from annotated_types import Gt
from numpy.typing import NDArray

from stlkit.plugin import (
    MAX_LENGTH_RATIO,
    Duration,
    Figure,
    Floats,
    Formula,
    SpecError,
    Traces,
    Windowing,
    ast,
    component,
    get_labels,
)
from stlkit_plugins.codeword.atoms import is_shiftable, shift_atoms
from stlkit_plugins.codeword.margins import MarginEvaluator
lazy from stlkit_plugins.codeword.figures import make_class_figures

_LOSS_CAP = 4
_WIDENING_TOLERANCE = 0.01
_MAX_RAGGED_LENGTH_RATIO = 4  # A model of ragged traces reads their ends too, and the whole of them.


@component
class Codewords:
    """Formulas with a codeword for each class. A trace gets the class whose codeword its margins violate least.

    With only one class, a trace that violates the codeword is anomalous.
    """

    formulas: Sequence[Formula]
    """Each is evaluated at a trace's first step."""
    code: Mapping[str, Sequence[Literal[-1, 1]]]
    """For each class and each formula, 1 if it should hold and -1 if it should fail."""
    names: Sequence[str] | None = None
    """A name for each formula. By default, that of the one class which requires it, or a number."""
    period: Annotated[float, Gt(0)] | None = None
    """The sampling period in seconds, if windows count the steps of timed data."""
    ragged: bool = False
    """Whether traces differ in length. A trace then needs to cover only half of the formulas' horizon."""
    abstain: bool | None = None
    """Whether a predicate has the margin 0 on a trace that ends before its window does. Otherwise the window is cut."""
    window: Duration | None = None
    """The length of the longest training trace. A much longer recording is classified in windows of this length."""
    stride: Duration | None = None
    """The distance between windows, if the model was trained on windows. Every recording is then cut."""

    def __post_init__(self) -> None:
        validate_code(self.code, len(self.formulas), "formula")
        if self.names is not None and not len(set(self.names)) == len(self.names) == len(self.formulas):
            raise SpecError("`names` must hold one unique name for each formula.")
        if self.stride and not self.window:
            raise SpecError("`stride` needs a `window`.")
        self.windowing  # noqa: B018 (validates both durations)

    @property
    def classes(self) -> Sequence[str]:
        return tuple(self.code)

    @cached_property
    def matrix(self) -> Floats:
        """The code, of shape (classes, formulas)."""
        return np.array(list(self.code.values()), float)

    @property
    def windowing(self) -> Windowing | None:
        max_ratio = 0 if self.stride else _MAX_RAGGED_LENGTH_RATIO if self.ragged else MAX_LENGTH_RATIO
        return Windowing(self.window, self.stride or self.window, max_ratio) if self.window else None

    @property
    def predicate_count(self) -> int:
        return sum(isinstance(node, ast.Compare | ast.Flag) for formula in self.formulas for node in ast.walk(formula))

    def rules(self) -> Mapping[str, Formula]:
        """Return the formulas by unique name."""
        rules: dict[str, Formula] = {}
        is_single, first_classes = (self.matrix > 0).sum(axis=0) == 1, self.matrix.argmax(axis=0).tolist()
        for index, formula in enumerate(self.formulas):
            default_name = self.classes[first_classes[index]] if is_single[index] else f"rule_{index + 1}"
            name = self.names[index] if self.names else default_name
            while name in rules:
                name = f"{name}_{index + 1}"
            rules[name] = formula
        return rules

    def compute_margins(self, traces: Traces) -> Floats:
        """Return each formula's exact robustness on `traces`, of shape (traces, formulas).

        Raises:
            DataError: A signal is absent or not finite, a trace is too short, or the sampling period is not `period`.
        """
        traces.validate_sampling_period(self.period)
        return self.evaluator.compute_margins(traces)

    @cached_property
    def evaluator(self) -> MarginEvaluator:
        return MarginEvaluator(self.formulas, self.ragged, bool(self.abstain))

    def find_short_traces(self, traces: Traces) -> NDArray[np.bool_]:
        """Return a mask of the `traces` that are too short to classify."""
        return self.evaluator.find_short_traces(traces)

    def losses(self, traces: Traces) -> Floats:
        """Return the decoding losses of `traces`, of shape (traces, classes). Raises as `compute_margins` does."""
        return self.decode(self.compute_margins(traces))

    def decode(self, margins: Floats) -> Floats:
        """Sum, for each codeword, the magnitudes of the `margins` whose sign contradicts it."""
        # Unlike a matrix product, `einsum` gives a trace the same sum in any batch, so ties with a threshold are kept.
        parts = np.ascontiguousarray(np.hstack([np.maximum(-margins, 0), np.maximum(margins, 0)]))
        return np.asarray(np.einsum("tk,ck->tc", parts, np.hstack([self.matrix > 0, self.matrix < 0]).astype(float)))

    def capped_losses(self, traces: Traces) -> Floats:
        """Return hinge losses (traces, classes) that also penalize margins below 1, with each term capped at 4."""
        margins = self.compute_margins(traces)
        return np.column_stack([np.clip(1 - codeword * margins, 0, _LOSS_CAP).sum(axis=1) for codeword in self.matrix])

    @property
    def is_envelope(self) -> bool:
        """Whether one class requires all formulas, and `widen` can move all their thresholds."""
        return len(self.code) == 1 and bool((self.matrix > 0).all()) and all(map(is_shiftable, self.formulas))

    def compute_violations(self, traces: Traces) -> Floats:
        """Return, for each trace, the least amount with which `widen` makes all formulas hold on it."""
        return np.asarray(-self.compute_margins(traces).min(axis=1))

    def widen(self, amount: float) -> Self:
        """Return the model with every margin raised by at least `amount`."""
        shifts = repeat(-amount - _WIDENING_TOLERANCE * (1 + 1e-6))
        return replace(self, formulas=shift_atoms(self.formulas, shifts, repeat(_WIDENING_TOLERANCE)))

    def measures(self, traces: Traces) -> Mapping[str, float]:
        """Return PSR, CSR and the median margin of required formulas, over the `traces` of known classes."""
        known = traces.take(np.isin(get_labels(traces), self.classes))
        if not len(known):
            return {}
        codewords = self.matrix[[self.classes.index(label) for label in known.labels or ()]]
        return compute_satisfaction_rates(self.compute_margins(known), codewords)

    def figures(self, traces: Traces) -> Sequence[Figure]:
        """Return a figure for each class that occurs in the labelled `traces`."""
        return make_class_figures(self.formulas, self.code, traces)


def compute_satisfaction_rates(margins: Floats, codewords: Floats) -> dict[str, float]:
    """Compute `csr`, `psr` and `median_margin` from `margins` and the true `codewords`, both (traces, formulas)."""
    measures = {"csr": float((codewords * margins > 0).all(axis=1).mean())}
    if len(required := margins[codewords > 0]):
        measures |= {"psr": float((required > 0).mean()), "median_margin": float(np.median(required))}
    return measures


def validate_code(code: Mapping[str, Sequence[int]], length: int, column_noun: str) -> None:
    if not code or not length:
        raise SpecError(f"`code` needs at least one class and one {column_noun}.")
    class_by_codeword: dict[tuple[int, ...], str] = {}
    for name, codeword in code.items():
        if len(codeword) != length:
            message = f"The codeword of `{name}` has length {len(codeword)}, not {length}: one for each {column_noun}."
            raise SpecError(message)
        if (other := class_by_codeword.setdefault(tuple(codeword), name)) != name:
            raise SpecError(f"`{other}` and `{name}` have the same codeword, so they are indistinguishable.")
