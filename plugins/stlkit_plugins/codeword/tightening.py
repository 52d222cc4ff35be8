"""The learner `tighten`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Annotated, Any, cast

import numpy as np
from annotated_types import Ge, Gt, MaxLen

from stlkit.plugin import (
    Cell,
    Context,
    Data,
    DataError,
    Floats,
    Formula,
    Model,
    Note,
    Rules,
    SpecError,
    Table,
    Traces,
    component,
    drop_short_traces,
    format_count,
    get_base_model,
    get_class_indices,
)
from stlkit_plugins.codeword.learner import StepCount, Weight, make_formula_table
from stlkit_plugins.codeword.margins import MarginEvaluator
from stlkit_plugins.codeword.model import Codewords, compute_satisfaction_rates
lazy from stlkit.plugin import hold_out_validation
lazy from stlkit_plugins.codeword.training import ThresholdTrainer

_LEARNING_RATE = 0.1


@component
class Tighten:
    """Retrain only a model's thresholds, so that its formulas hold for their classes by a small margin.

    If that lowers the accuracy on validation traces, a smaller weight is used, or the model is left as it is.
    """

    model: Model
    """A model that is made of formulas. Any earlier calibration is discarded."""
    tight: Weight = 1.0
    """η_tight, the weight of small margins."""
    sign: Weight = 100.0
    """η_sign, the weight of required formulas that fail or hold by less than `gamma`."""
    rank: Weight = 10.0
    """η_rank, the weight of the ranking loss."""
    anchor: Weight = 0.01
    """η_anchor, the weight of the distance from the initial thresholds."""
    beta: Annotated[Weight, Gt(0)] = 20.0
    """β. A larger value gives a smaller target margin: 0.15 for 20."""
    gamma: Weight | None = None
    """γ, the minimum margin of a required formula. By default 0.15 + 5 / traces per class."""
    lead: Weight = 1.0
    """μ, the target gap in decoding loss between the true class and the runner-up."""
    loosen: bool = False
    """Whether a threshold may also move away from its class, as in the paper, to make more formulas hold."""
    steps: StepCount = 60
    """The number of gradient steps."""
    compare: Annotated[Sequence[Weight], MaxLen(50)] = (0.25, 4.0, 16.0)
    """Other values of `tight`. All are reported to show the trade-off, and the smaller ones are fallbacks."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed of the batches and of the validation split."""
    validation: Data | None = None
    """Labelled traces that the model has not seen. By default, a quarter of the traces is withheld from tightening."""
    tolerance: Annotated[float, Ge(0)] = 0.0
    """The validation accuracy that tightening may cost, such as 1%."""

    def learn(self, traces: Traces, context: Context) -> Model:
        """Return `model` with its thresholds tightened on the labelled `traces`; report the trade-off to `context`.

        Raises:
            SpecError: `model` has no formulas among its options, or only one class.
            DataError: A label is unknown, or the code requires no formula of any of the traces.
        """
        initial: Any = get_base_model(self.model)
        traces = drop_short_traces(initial, traces)[0]
        problem = _TighteningProblem(initial, traces)
        if self.validation is None:
            train, validation = hold_out_validation(traces, self.seed)
        else:
            validation = replace(self.validation.traces(), functions=traces.functions)
            train, validation = traces, drop_short_traces(initial, validation)[0]
        weights = sorted({self.tight, *self.compare})
        models = self._tighten_models(problem, train, context.track(weights, "weights"))
        before = problem.compute_metrics(initial, validation)
        metrics = {tight: problem.compute_metrics(model, validation) for tight, model in models.items()}
        min_accuracy = before["accuracy"] - self.tolerance
        acceptable = [tight for tight in weights if tight <= self.tight and metrics[tight]["accuracy"] >= min_accuracy]
        chosen, sample = max(acceptable, default=None), format_count(len(validation), f"validation {traces.noun}")
        if chosen is None:
            model, change = initial, f"from {before['accuracy']:.1%} to {metrics[self.tight]['accuracy']:.1%}"
            context.show(Note(f"Not tightened: that would lower the accuracy on {sample} {change}."))
        else:
            model = (models if train is traces else self._tighten_models(problem, traces, [chosen]))[chosen]
            after = metrics[chosen]
            margin_change = f"from {before['median margin']:.3g} to {after['median margin']:.3g}"
            changes = [f"{name} {after[name]:.1%} (was {before[name]:.1%})" for name in ("accuracy", "PSR", "CSR")]
            context.show(Note(f"Tightened the median margin {margin_change}; on {sample}, {', '.join(changes)}."))
        if initial is not self.model:
            context.show(Note("The earlier calibration no longer applies, and was dropped.", "warning"))
        rows: list[list[Cell]] = [["before", *before.values()]]
        rows += ([f"{tight:g}" + " (chosen)" * (tight == chosen), *metrics[tight].values()] for tight in metrics)
        formulas = Table("Formulas", ("name", "formula"), list(model.rules().items()))
        context.show(Table("Trade-off", ("weight", *before), rows))
        context.show(make_formula_table(model) if isinstance(model, Codewords) else formulas)
        return cast(Model, model)

    def _tighten_models(
        self, problem: _TighteningProblem, traces: Traces, weights: Iterable[float]
    ) -> dict[float, Any]:
        labels = get_class_indices(traces, problem.model.classes)
        trainer = ThresholdTrainer(
            problem.formulas, problem.code, problem.evaluator.compute_atom_margins(traces), labels, self.seed
        )
        # New traces exceed the observed range of a small class by more, so it needs a wider margin.
        gamma = 0.15 + 5 * len(problem.code) / len(traces) if self.gamma is None else self.gamma
        options = {name: getattr(self, name) for name in ("sign", "rank", "anchor", "beta", "lead")}
        refine = partial(trainer.refine_thresholds, self.steps, _LEARNING_RATE, self.loosen, gamma=gamma, **options)
        return {tight: problem.replace_formulas(refine(tight=tight)) for tight in weights}


class _TighteningProblem:
    """The formulas of `model`, and a `code`. Unless the model has one, a class requires what holds on most of it."""

    formulas: list[Formula]
    code: Floats
    evaluator: MarginEvaluator

    def __init__(self, model: Any, traces: Traces) -> None:
        if not (isinstance(model, Rules) and model.rules() and is_dataclass(model)):
            raise SpecError("`tighten` needs a model that is made of formulas, such as `codeword` learns.")
        self.model: Any = model
        if len(self.model.classes) < 2:
            raise SpecError(
                "`tighten` needs at least two classes.", "`conformal` sets the thresholds of a single class."
            )
        self.formulas, labels = list(model.rules().values()), get_class_indices(traces, self.model.classes)
        if isinstance(model, Codewords):
            self.evaluator, self.code = model.evaluator, model.matrix
        else:
            self.evaluator = MarginEvaluator(self.formulas, ragged=True, abstain=False)
            signs = np.sign(self.evaluator.compute_margins(traces))
            self.code = np.where(np.eye(len(self.model.classes))[:, labels] @ signs > 0, 1.0, -1.0)
        if (self.code[labels] < 0).all():
            raise DataError("No formula is required of any of these traces, so there is nothing to tighten.")

    def replace_formulas(self, formulas: Sequence[Formula]) -> Any:
        replacements = {id(old): new for old, new in zip(self.formulas, formulas, strict=True)}

        def replace_in(value: Any) -> Any:
            if isinstance(value, Formula):
                return replacements.get(id(value), value)
            if isinstance(value, Mapping):
                return {key: replace_in(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return type(value)(map(replace_in, value))
            if is_dataclass(value) and not isinstance(value, type):
                return replace(
                    value,
                    **{field.name: replace_in(getattr(value, field.name)) for field in fields(value) if field.init},
                )
            return value

        model = replace_in(self.model)
        if list(model.rules().values()) != list(formulas):
            raise SpecError("`tighten` needs a model whose `rules()` are the formulas among its options.")
        return model

    def compute_metrics(self, model: Any, traces: Traces) -> dict[str, float]:
        labels = get_class_indices(traces, model.classes)
        evaluator = (
            model if isinstance(model, Codewords) else MarginEvaluator(list(model.rules().values()), True, False)
        )
        margins: Floats = evaluator.compute_margins(traces)
        rates = compute_satisfaction_rates(margins, self.code[labels])
        accuracy = float((model.losses(traces).argmin(axis=1) == labels).mean())
        psr, margin = rates.get("psr", np.nan), rates.get("median_margin", np.nan)
        return {"accuracy": accuracy, "PSR": psr, "CSR": rates["csr"], "median margin": margin}
