"""The robustness values that a `Monitor` returns. Each sample is one row, and values do not expire."""

from typing import Any

import numpy as np

from stlkit.engine import EvaluationContext, Functions
from stlkit.engine.backends.piecewise.network import Query
from stlkit.engine.backends.piecewise.queues import CLOSED
from stlkit.engine.backends.piecewise.sample_buffer import OMITTED, SampleBuffer
from stlkit.engine.compiled import compile_formula, create_stream_evaluator
from stlkit.language import ast
from stlkit.language.functions import DEFAULT_CONSTANTS
from stlkit.monitoring.samples import SECONDS_CLOCK, Signals
from stlkit.signals import Floats, Series


class RobustnessStream:
    """Returns each robustness value of `formula` once it is final. `buffer` is the fast path for single samples."""

    def __init__(self, formula: ast.Formula, functions: Functions | None) -> None:
        query, self._names = Query(compile_formula(formula).plan), ast.get_names(formula)
        self._evaluator = create_stream_evaluator([query], SECONDS_CLOCK, functions, samples_output=True)
        self._categories: dict[str, tuple[str, ...]] = {}
        self.buffer = SampleBuffer(self._evaluator, self._names)
        self.buffer.held[:] = [DEFAULT_CONSTANTS.get(name, np.nan) for name in self._names]

    def __getstate__(self) -> dict[str, Any]:
        """The journal must be empty."""
        return vars(self) | {"buffer": self.buffer.held.copy()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, buffer=SampleBuffer(state["_evaluator"], state["_names"]))
        self.buffer.held[:] = state["buffer"]
        self._update_text_codes()

    def feed(self, time: Floats, signals: Signals) -> Floats:
        if not len(time):
            return np.empty(0)
        held, functions = self.buffer.held, self._evaluator.functions
        omitted = {
            name: np.full(len(time), held[0, index]) for index, name in enumerate(self._names) if name not in signals
        }
        values, masks = (
            omitted | {name: series.values for name, series in signals.items()},
            dict.fromkeys(omitted, np.zeros(len(time), bool)),
        )
        categories = self._categories | {name: text.categories for name, text in signals.items() if text.categories}
        context = EvaluationContext(
            values, time.shape, time, SECONDS_CLOCK, None, np.nan, functions, categories, None, masks
        )
        final_values = self._evaluator.feed(context)
        if categories != self._categories:
            self._categories = categories
            self._update_text_codes()
        for index, name in enumerate(self._names):
            held[:, index] = value = values[name].item(-1)
            if name in categories and value == value:
                held[:, index] = self.buffer.text_codes[index][categories[name][int(value)]]
        return final_values

    def _update_text_codes(self) -> None:
        for name, codes in zip(self._names, self.buffer.text_codes, strict=True):
            for code, text in enumerate(self._categories.get(name, ())):
                codes[text] = float(code), float(self._evaluator.text_codes.get(text, np.nan))

    def drain(self) -> tuple[Floats, Signals, dict[str, Any]]:
        """Remove and return the samples in `buffer`: the times, the signals, and masks of those left out."""
        rows = self.buffer.drain()
        (time, *columns), is_given = rows, rows[1:].view(np.int64) != np.array(OMITTED).view(np.int64)
        signals, masks = {}, {}
        for name, values, mask in zip(self._names, columns, is_given, strict=True):
            if not mask.all():
                values, masks[name] = values[mask], mask
            signals[name] = Series(
                time[mask] if name in masks else time, values, "number", self._categories.get(name, ())
            )
        return time, signals, masks

    def close(self) -> Floats:
        return self._evaluator.finish(-np.inf, CLOSED)
