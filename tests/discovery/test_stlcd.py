import numpy as np
import pytest

import stlkit
from benchmarks import systems
from stlkit.errors import SpecError, StlkitError
from stlkit.plugin import PlainContext, Registry, component
from stlkit.signals import Traces
from stlkit_plugins.causal import CausationEntropy, RatioTE, Stlcd
from stlkit_plugins.causal.intervals import shift_formula
from stlkit_plugins.kong import Kong, Trends
from stlkit_plugins.simulators.drug_trial import DrugTrial

REGISTRY = Registry()
CAUSE = stlkit.parse("G[0, 3 steps] (drug > 0)")
EFFECT = stlkit.parse("F[4 steps, 5 steps] (temperature < 100)")
SHIFTED_RULES = ["G[4 steps, 7 steps] (drug > 0)", "F[8 steps, 9 steps] (temperature < 100)"]


@component
class Lift:
    def score(self, cause, effect):
        return effect[cause].mean() - effect.mean() if cause.any() else 0.0


@component
class UnpackedRatio:
    def score(self, cause, effect):
        return RatioTE().score(cause, effect)


def run_stlcd(traces, rules, **options):
    return REGISTRY.create_component("stlcd", rules, **options).build(traces, PlainContext())


def get_pairs(diagram):
    return {(edge.cause, edge.effect) for edge in diagram.edges}


@pytest.mark.parametrize("seed", range(3))
def test_drug_trial_reproduces_paper_example_1(seed):
    ward = DrugTrial(seed=seed).load()
    (edge,) = Stlcd(Kong(Trends(1, 20)).learn(ward, PlainContext())).build(ward, PlainContext()).edges
    assert (edge.cause_formula, edge.effect_formula) == (CAUSE, EFFECT)
    assert (edge.duration, edge.delay, edge.rate_with, edge.p_value) == (4, (1, 2), 1, 0.005)
    assert edge.sentence.startswith("drug above 0 for 4 steps is followed 1 to 2 steps later by temperature below")


@pytest.mark.parametrize("options", [{}, {"scorer": Lift()}])
def test_paper_example_5_shifts_cause_to_time_0(options):
    (edge,) = run_stlcd(DrugTrial(n=60).load(), SHIFTED_RULES, **options).edges
    assert (edge.cause_formula, edge.effect_formula) == (CAUSE, EFFECT)


def test_paper_mode_shifts_cause_to_time_0():
    # Paper mode scores the effect's next value. Example 5's `eventually` is true offset then, and `always` is not.
    rules = [SHIFTED_RULES[0], "G[8 steps, 9 steps] (temperature < 100)"]
    (edge,) = run_stlcd(DrugTrial(n=60).load(), rules, paper=True).edges
    assert edge.cause_formula == CAUSE
    assert edge.effect_formula == stlkit.parse("G[4 steps, 5 steps] (temperature < 100)")


def test_formulas_that_violate_precedence_produce_no_edge():
    overlapping = [CAUSE, "F[3 steps, 5 steps] (temperature < 100)"]
    for paper in (False, True):
        diagram = run_stlcd(DrugTrial().load(), overlapping, paper=paper)
        assert not diagram.edges
        assert "no pair could be tested" in diagram.notes[-1]


def test_error_names_scorer_that_returns_only_nan():
    @component
    class NanScorer:
        def score(self, cause, effect):
            return np.nan

    with pytest.raises(StlkitError, match="`NanScorer` returned NaN"):
        run_stlcd(DrugTrial().load(), SHIFTED_RULES, scorer=NanScorer())


def test_bitset_and_plugin_scorers_agree_in_paper_mode():
    ward = DrugTrial(n=6).load()
    rules = Kong(((0, 4), (5, 9), (8, 12), (10, 14))).learn(ward, PlainContext())
    (packed,), (plain,) = (run_stlcd(ward, rules, scorer=s, paper=True).edges for s in (RatioTE(), UnpackedRatio()))
    assert (packed.label, packed.strength) == (plain.label, pytest.approx(plain.strength))


@pytest.mark.parametrize("shape", [(1, 600), (12, 60)])
def test_only_paper_mode_links_independent_signals(shape):
    traces = Traces.from_arrays(systems.simulate_independent("trending", 0, 3, shape).signals)
    rules = [
        f"F[{lag}, {lag}] ({predicate})" for predicate in systems.build_median_predicates(traces) for lag in (0, 2)
    ]
    assert len(run_stlcd(traces, rules, paper=True).edges) == 3
    assert not run_stlcd(traces, rules).edges


def test_shared_seasonality_produces_no_edge():
    traces = Traces.from_arrays(systems.simulate_independent("weekly", 0).signals)
    assert not run_stlcd(traces, systems.build_median_predicates(traces), retime=True).edges


def test_causation_entropy_prunes_transitive_edge():
    rng = np.random.default_rng(0)
    a = rng.random((10, 200)) < 0.4
    b = np.roll(a, 1, axis=1) ^ (rng.random(a.shape) < 0.1)
    c = np.roll(b, 1, axis=1) ^ (rng.random(a.shape) < 0.1)
    traces, rules = Traces.from_arrays({"a": a, "b": b, "c": c}), ["a", "F[1, 1] b", "F[2, 2] c"]
    assert get_pairs(run_stlcd(traces, rules)) == {("a", "b"), ("b", "c"), ("a", "c")}
    assert get_pairs(run_stlcd(traces, rules, scorer=CausationEntropy())) == {("a", "b"), ("b", "c")}


def test_supports_windows_in_seconds_and_ties_at_threshold():
    gear = systems.simulate_switch(np.random.default_rng(0), (1, 800), 0.2)[0]
    traces = Traces.from_arrays({"gear": gear, "load": np.roll(gear, 3)}, time=np.arange(800) / 10)
    (edge,) = run_stlcd(traces, ["gear == 1", "F[0.3s, 0.3s] (load >= 1)"]).edges
    assert (edge.delay, edge.rate_with, edge.rate_without) == ((3, 3), 1, 0)


def test_describes_unbounded_effect_window():
    rules = [CAUSE, "G[5 steps, inf] (temperature < 100)"]
    (edge,) = run_stlcd(DrugTrial(n=60).load(), rules, scorer=Lift()).edges
    assert "is followed 2 steps or more later by temperature below 100 throughout" in edge.sentence


@pytest.mark.parametrize(
    ("formula", "offset", "expected"),
    [
        ("F[1, 3] (G[2, 4] (x > 0))", -3, "F[0, 2] (G[0, 2] (x > 0))"),
        ("G[2, 2] (x > 0) or F[3, 4] (x < 0)", -2, "x > 0 or F[1, 2] (x < 0)"),
        ("x > 0 U[0, 2] x > 1", 2, "F[2, 2] (x > 0 U[0, 2] x > 1)"),
    ],
)
def test_shift_formula_moves_bounds(formula, offset, expected):
    assert shift_formula(stlkit.parse(formula), offset, None) == stlkit.parse(expected)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([CAUSE], "at least two signals"),
        ([CAUSE, "F[4, 5] (temprature < 100)"], "Did you mean `temperature`"),
        ([CAUSE, "once (temperature < 100)"], "past operator `once`"),
    ],
)
def test_rejects_invalid_formulas(rules, message):
    with pytest.raises(StlkitError, match=message):
        run_stlcd(DrugTrial().load(), rules)


def test_rejects_too_few_surrogates_for_alpha():
    with pytest.raises(SpecError, match="at least 99"):
        run_stlcd(DrugTrial().load(), SHIFTED_RULES, surrogates=20)
