import numpy as np
import pytest

import stlkit
from stlkit import StlkitError
from stlkit.engine import initial_robustness
from stlkit.language import ast
from stlkit.plugin import PlainContext
from stlkit.results.evaluation import evaluate_model
from stlkit.signals import Traces
from stlkit_plugins.codeword import Codeword
from stlkit_plugins.simulators import Naval, Synthetic
from tests.learning.samples import make_bump_data


def learn_model(traces, **options):
    return Codeword(**options).learn(traces, PlainContext())


def test_naval_formulas_are_short_and_simple():
    model = learn_model(Naval(600).load())
    assert evaluate_model(model, Naval(600, seed=1).load()).accuracy >= 0.995
    assert model.predicate_count <= 6
    predicates = [node for formula in model.formulas for node in ast.walk(formula) if isinstance(node, ast.Compare)]
    assert all(isinstance(node.left, ast.Name) and len(str(node.right)) <= 5 for node in predicates)


def plant_exclusive_or(rng, X):
    a, b = rng.choice([-1, 1], (2, len(X), 1))
    X[:, 0] += 2 * a
    X[:, 1] += 2 * b
    return (a * b)[:, 0]


def plant_band(rng, X):
    X[:, 0] += (level := rng.choice([-3, 0, 3], len(X)))[:, None]
    return level == 0


def plant_adjacent_spikes(rng, X):
    X[np.arange(len(X)), 0, 20 + (y := rng.integers(3, size=len(X)))] += 4
    return y


def plant_pulse_duration(rng, X):
    for trace, long in zip(X, y := rng.random(len(X)) < 0.5, strict=True):
        trace[0, (start := rng.integers(30)) : start + (9 if long else 3)] += 4
    return y


def plant_rare_class(rng, X):
    X[(y := np.arange(len(X)) < 6), 1, 10:20] += 3
    return y


def plant_large_offset(rng, X):
    X[(y := rng.random(len(X)) < 0.5), 0] += 3
    X += 1e9
    return y


def plant_outlier(rng, X):
    X[(y := rng.random(len(X)) < 0.5), 0] += 3
    X[3, 0, 4] = -1e9
    return y


def plant_extreme_scales(rng, X):
    X[(y := rng.random(len(X)) < 0.5), 0] += 3
    X *= [[1e-60], [1e60]]
    return y


@pytest.mark.parametrize(
    "plant_rule",
    [
        plant_outlier,
        plant_extreme_scales,
        plant_exclusive_or,
        plant_band,
        plant_adjacent_spikes,
        plant_pulse_duration,
        plant_rare_class,
        plant_large_offset,
    ],
)
def test_planted_rules_are_found(plant_rule):
    rng = np.random.default_rng(0)
    train, test = (Traces.from_arrays(X, plant_rule(rng, X).copy()) for X in rng.normal(0, 0.3, (2, 120, 2, 40)))
    assert min(result.accuracy for result in evaluate_model(learn_model(train), test).by_class.values()) >= 0.95


def test_windows_align_to_end_of_ragged_traces():
    rng = np.random.default_rng(0)
    X = [rng.normal(0, 3, (1, length)) for length in rng.integers(20, 60, 160)]
    for index, trace in enumerate(X):
        trace[0, -2:] = index % 2 + rng.normal(0, 0.1, 2)
    traces = Traces.from_arrays(X, np.arange(160) % 2)
    assert evaluate_model(learn_model(traces.take(slice(80))), traces.take(slice(80, None))).accuracy >= 0.95


@pytest.mark.parametrize(("min_length", "expects_warning"), [(34, False), (1, True), (2, True), (9, True)])
def test_short_trace_does_not_narrow_the_windows(min_length, expects_warning):
    rng = np.random.default_rng(0)
    X = [rng.normal(0, 3, (1, length)) for length in [min_length, *rng.integers(60, 100, 159)]]
    for index, trace in enumerate(X):
        trace[0, 38:46] = index % 2 + rng.normal(0, 0.1)
    traces, context = Traces.from_arrays(X, np.arange(160) % 2), PlainContext()
    model = Codeword().learn(traces.take(slice(80)), context)
    assert ("far shorter than most: `0`" in str(context.blocks)) == expects_warning
    assert evaluate_model(model, traces.take(slice(80, None))).accuracy >= 0.95


def test_given_code_learns_one_formula_per_attribute():
    code = {"ne": [1, 1], "nw": [1, -1], "se": [-1, 1], "sw": [-1, -1]}
    model = learn_model(Synthetic(200, visits=1, noise=0.2).load(), code=code, attributes=["north", "east"])
    assert model.code == code
    assert {name: ast.get_names(formula) for name, formula in model.rules().items()} == {
        "north": ("y",),
        "east": ("x",),
    }


@pytest.mark.parametrize("length", [12, None])
def test_long_code_has_single_predicates_that_partition_the_classes(length):
    (train, test), context = (Synthetic(160, noise=0.3, seed=seed).load() for seed in (0, 1)), PlainContext()
    model = Codeword(code="long", length=length).learn(train, context)
    assert 4 <= len(model.formulas) <= (length or 800)
    assert not any(isinstance(node, ast.Junction) for formula in model.formulas for node in ast.walk(formula))
    assert (model.matrix > 0).sum(axis=0).max() > 1
    assert context.blocks[-1].columns == ("name", "holds for", "fails for", "formula")
    assert evaluate_model(model, test).accuracy >= 0.95


def test_training_a_long_code_moves_thresholds_but_no_decision():
    train, test = (Synthetic(160, noise=1.0, seed=seed).load() for seed in (0, 1))
    before, after = (learn_model(train, length=60, steps=steps) for steps in (0, 40))
    assert before.formulas != after.formulas
    differences = [losses - losses.mean(axis=1, keepdims=True) for losses in (before.losses(test), after.losses(test))]
    assert differences[1] == pytest.approx(differences[0], abs=0.03 * differences[0].std())


@pytest.mark.parametrize("max_predicates", [1, 2, 3])
def test_aggregates_count_towards_the_comparison_limit(max_predicates):
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    X = rng.choice([-1.0, 1.0], (160, 1, 200)) * np.where(
        y[:, None, None], 1, np.sqrt(2) * (rng.random((160, 1, 200)) < 0.5)
    )
    traces = Traces.from_arrays(X + rng.normal(0, 0.3, X.shape), y)
    model = learn_model(traces.take(slice(60)), max_predicates=max_predicates)
    assert (
        max(sum(isinstance(node, ast.Compare) for node in ast.walk(item)) for item in model.formulas) <= max_predicates
    )
    if max_predicates > 1:
        assert any(isinstance(node, ast.Aggregate) for node in ast.walk(model.formulas[0]))
        assert evaluate_model(model, traces.take(slice(60, None))).accuracy >= 0.97


def test_model_is_determined_by_seed():
    traces = Traces.from_arrays(np.random.default_rng(0).normal(size=(50, 20)), np.arange(50) % 2)
    assert learn_model(traces, seed=3) == learn_model(traces, seed=3) != learn_model(traces, seed=4)


def test_constant_and_text_signals_are_ignored():
    on = np.zeros((20, 12), bool)
    on[::2, 5:8] = True
    signals = {"flat": np.ones((20, 12)), "mode": np.full((20, 12), "auto"), "on": on}
    traces = Traces.from_arrays(signals, list("ab") * 10)
    model = learn_model(traces)
    assert {name for formula in model.formulas for name in ast.get_names(formula)} == {"on"}
    assert [stlkit.check(model.formulas[0], traces.get_log(n)).verdict for n in (0, 1)] == ["pass", "fail"]


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_learning_from_two_minimal_traces(steps):
    traces = Traces.from_arrays(np.arange(2.0 * steps).reshape(2, 1, steps), ["low", "high"])
    model = learn_model(traces)
    assert evaluate_model(model, traces).accuracy == 1
    assert initial_robustness(model.rules()["high"], traces)[1] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"code": {"early": [1], "late": [-1]}}, "no row for the class `dip`"),
        ({"code": {"early": [1], "late": [-1], "dip": [-1]}}, "same codeword"),
        ({"code": {"early": [1, 1], "late": [-1]}}, "has length 1, not 2"),
        ({"code": {"early": [1, 1], "late": [1, -1]}, "attributes": ["big", "soon"]}, "`big` is the same"),
        ({"attributes": ["big"]}, "columns of a given code"),
        ({"code": {"early": [1], "late": [-1]}, "length": 10}, "only for"),
        ({"length": 1}, "cannot tell all 3 classes apart"),
    ],
)
def test_invalid_code_is_rejected(options, message):
    with pytest.raises(StlkitError, match=message):
        learn_model(Traces.from_arrays(*make_bump_data()), **options)
