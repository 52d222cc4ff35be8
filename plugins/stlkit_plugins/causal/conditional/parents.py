"""Finds the lagged causes of one signal, and the innovation that they leave unexplained."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats
from stlkit_plugins.causal.conditional.autoregression import Autoregression, fit_autoregression
from stlkit_plugins.causal.conditional.description import Parent, describe_causes
from stlkit_plugins.causal.conditional.model import EffectModel
from stlkit_plugins.causal.conditional.selection import Selection, TermSelector
from stlkit_plugins.causal.conditional.space import SearchSpace

# A null model takes about fifty times the memory of its signal.
_MAX_CACHED_SAMPLES = 250_000
_null_models: WeakKeyDictionary[SearchSpace, dict[int, Autoregression]] = WeakKeyDictionary()


class EffectResult(NamedTuple):
    """The arrays have a value for each row of the grid. It is 0 where the effect has no new sample."""

    selection: Selection
    parents: list[Parent]
    is_seasonal: bool
    innovation: Floats  # The residual, in the signal's unit.
    robust_innovation: NDArray[np.float32]  # The same, divided by the local noise level and winsorized.


def find_parents(space: SearchSpace, alpha: float, effect: int) -> EffectResult:
    """If the causes do not explain the effect's seasonality, they must also be significant conditional on it."""
    innovation, robust = np.zeros(len(space.grid.position)), np.zeros(len(space.grid.position), np.float32)
    if not (null_model := fit_autoregression(space, effect)):
        return EffectResult(Selection([], {}, set()), [], False, innovation, robust)
    model = EffectModel(space, effect, null_model)
    selection = TermSelector(model, alpha).select_terms()
    if selection.causes and (seasonal_model := model.add_seasonality(selection.terms)):
        # A fitted sinusoid depends on future rows, which can make effects look like causes. So admit no new cause.
        selector, model = TermSelector(seasonal_model, alpha), seasonal_model
        selector.allowed = sorted(selection.causes)
        terms, causes, periodic = selector.select_terms()
        selection = Selection(terms, causes, selection.periodic | periodic | (selection.causes.keys() - causes))
    if space.ranks.size <= _MAX_CACHED_SAMPLES:
        _null_models.setdefault(space, {})[effect] = model.null_model
    search = model.get_search(selection.terms)
    if not model.is_exact(selection.terms):
        innovation[model.rows] = search.unclipped_fit.residual / search.fit.weights * null_model.scale
        robust[model.rows] = search.fit.residual / search.fit.variance**0.5
    is_seasonal = model.null_model is not null_model
    return EffectResult(selection, describe_causes(model, selection), is_seasonal, innovation, robust)


def restore_model(space: SearchSpace, effect: int, result: EffectResult) -> EffectModel:
    """Return the model of `result`. It is fitted again if the data is large or another process fitted it."""
    if null_model := _null_models.get(space, {}).get(effect):
        return EffectModel(space, effect, null_model)
    null_model = fit_autoregression(space, effect)
    if null_model and result.is_seasonal:
        null_model = fit_autoregression(space, effect, null_model.detect_seasonality())
    assert null_model, "An effect without a null model has no causes and no same-sample links."
    return EffectModel(space, effect, null_model)
