"""A minimal third-party plugin, so that the pipeline's tests need no built-in learner."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge

from stlkit.plugin import (
    Data,
    Duration,
    Formula,
    Formulas,
    Model,
    Note,
    PairScorer,
    Report,
    Rules,
    Table,
    Traces,
    component,
    hookimpl,
    initial_robustness,
    parse,
)
from stlkit.testing import sample_traces

LEARNER_INPUTS = []
PEAK_FORMULA = parse("eventually (x > 2)")


@component
class FakeSource:
    """Traces of two classes, without provenance."""

    seed: int = 0
    n: Annotated[int, Ge(1)] = 60

    def load(self) -> Traces:
        traces = sample_traces(self.seed, self.n)
        return Traces(traces.signals, traces.offsets, traces.ids, traces.labels)


@component
class BinaryModel:
    """Predicts the second class if the formula holds."""

    formula: Formula
    classes: tuple[str, str]

    def losses(self, traces):
        margins = initial_robustness(self.formula, traces)
        return np.column_stack([margins, -margins])

    def rules(self):
        return {self.classes[1]: self.formula}


@component
class FixedLearner:
    """Returns a model of the given formula."""

    formula: Formula = PEAK_FORMULA
    """The formula that separates the classes."""
    mode: Literal["fast", "slow"] = "fast"
    delay: Duration | None = None
    notes_path: Path | None = None
    extra_data: Data | None = None

    def learn(self, traces, context) -> BinaryModel:
        LEARNER_INPUTS.append(traces)
        context.show(Table("Signals", ["signal"], [[name] for name in traces.signals]))
        return BinaryModel(self.formula, ("low", "high"))


@component
class CopyLearner:
    """Returns a copy of a model, in the role of `tighten`."""

    model: BinaryModel

    def learn(self, traces, context) -> BinaryModel:
        return BinaryModel(self.model.formula, self.model.classes)


@component
class RulesLearner:
    """Returns formulas instead of a model."""

    formulas: Rules

    def learn(self, traces, context) -> Formulas:
        return Formulas(self.formulas.rules())


@component
class ThresholdSets:
    """Prediction sets of the classes whose loss is at most `limit`."""

    model: Model
    limit: float

    @property
    def classes(self):
        return self.model.classes

    def losses(self, traces):
        return self.model.losses(traces)

    def sets(self, traces):
        return self.losses(traces) <= self.limit


@component
class FixedCalibrator:
    """Returns sets with a constant limit."""

    model: Model

    def calibrate(self, traces, context) -> ThresholdSets:
        return ThresholdSets(self.model, 0.5)


@component
class NameLister:
    """Reports the names of its formulas."""

    rules: Rules
    scorer: PairScorer | None = None

    def build(self, traces, context) -> Report:
        return Report([Note(" ".join(self.rules.rules()))])


@component
class Double:
    """Doubles a value."""

    def __call__(self, x):
        return 2 * x


@hookimpl
def stlkit_sources():
    return [FakeSource]


@hookimpl
def stlkit_learners():
    return [FixedLearner, CopyLearner, RulesLearner]


@hookimpl
def stlkit_scorers():
    return [FixedCalibrator]


@hookimpl
def stlkit_graph_builders():
    return [NameLister]


@hookimpl
def stlkit_functions():
    return [Double]


@hookimpl
def stlkit_parts():
    return [BinaryModel, ThresholdSets]
