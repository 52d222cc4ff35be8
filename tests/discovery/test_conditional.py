import math

import numpy as np
import pytest
from scipy import stats

import stlkit
from benchmarks import systems
from stlkit.errors import DataError
from stlkit.plugin import PlainContext
from stlkit.signals import Clock, Log, Series, Traces
from stlkit_plugins.causal import Conditional, DrugTrial, Vehicle
from stlkit_plugins.causal.conditional.autoregression import fit_autoregression
from stlkit_plugins.causal.conditional.kernels import compute_chernoff_exponent
from stlkit_plugins.causal.conditional.search import TermSearch
from stlkit_plugins.causal.conditional.space import SearchSpace
from stlkit_plugins.causal.conditional.terms import Term, TermForm, compute_term_cost
from stlkit_plugins.causal.grid import UniformGrid

STEP_COUNT = 1500


def find_edges(data, **options):
    diagram = Conditional(**options).build(Traces.from_arrays(data), PlainContext())
    assert not diagram.undirected_edges
    return {(edge.cause, edge.effect): edge for edge in diagram.edges}


def find_links(data):
    return systems.list_links(Conditional().build(Traces.from_arrays(data), PlainContext()))


def simulate_rule(rule="O[2, 3] (H[0, 3] (x > 0.5))", seed=0, shape=(STEP_COUNT,)):
    rng = np.random.default_rng(seed)
    x = systems.simulate_ar1(rng.normal(size=shape), 0.8)
    active = stlkit.robustness(rule, {"x": x}) > 0
    return {"x": x, "y": systems.simulate_ar1(2 * active + rng.normal(size=shape), 0.5)}


def get_only_edge(data):
    ((pair, edge),) = find_edges(data).items()
    assert pair == ("x", "y")
    return edge


@pytest.mark.parametrize(
    ("rule", "duration", "delay", "expected_text"),
    [
        ("O[2, 3] (H[0, 3] (x > 0.5))", 4, (2, 3), "x above 0.5"),
        ("O[1, 1] (H[0, 1] (x < -1))", 2, (1, 1), "x below -"),
        ("O[3, 5] (H[0, 2] (-1 < x < 1))", 3, (3, 5), "x between -"),
        ("O[40, 42] (H[0, 4] (x > 0))", 5, (40, 42), "x above"),
        ("O[2, 4] (rise(H[0, 2] (x > 0)))", 3, (2, 4), "the start of x above"),
    ],
)
def test_recovers_rule_threshold_duration_and_delay(rule, duration, delay, expected_text):
    edge = get_only_edge(simulate_rule(rule))
    assert (edge.kind, edge.duration, edge.delay) == ("rule", duration, delay)
    assert edge.sentence.startswith(expected_text)
    assert edge.rate_with > edge.rate_without + 0.3
    assert stlkit.precedes(edge.cause_formula, edge.effect_formula, strict=True)


@pytest.mark.parametrize(("patient_count", "seed"), [(18, 0), (18, 1), (18, 2), (200, 0)])
def test_drug_trial_gives_one_edge_of_duration_four(patient_count, seed):
    edges = find_edges(DrugTrial(n=patient_count, seed=seed).load())
    assert {pair: edge.duration for pair, edge in edges.items()} == {("drug", "temperature"): 4}


RESPONSES = {
    "saturating": lambda z, rng: 3 * np.tanh(z),
    "rectified": lambda z, rng: np.maximum(z, 0),
    "counted": lambda z, rng: rng.poisson(np.exp(1 + 0.6 * z)),
    "low_pass": lambda z, rng: systems.simulate_ar1(1.0 * (z > 0), 0.9),
}


@pytest.mark.parametrize("response", RESPONSES)
def test_nonlinear_common_cause_does_not_link_its_effects(response):
    rng = np.random.default_rng(0)
    z = systems.simulate_ar1(rng.normal(size=3000), 0.8)
    z = 1.0 * (z > 0) if response == "low_pass" else z
    a, b = (systems.delay_values(RESPONSES[response](z, rng), steps) + rng.normal(0, 0.3, 3000) for steps in (1, 4))
    assert set(find_edges({"z": z, "a": a, "b": b})) == {("z", "a"), ("z", "b")}


@pytest.mark.parametrize(("delay", "invalid_value"), [(1, np.nan), (1, -9999), (50, None)])
def test_corrupted_or_long_lag_common_cause_does_not_link_its_effects(delay, invalid_value):
    rng = np.random.default_rng(0)
    z = systems.simulate_ar1(rng.normal(size=3000), 0.8)
    a, b = (systems.delay_values(z, steps) + rng.normal(0, 0.3, 3000) for steps in (delay, delay + 3))
    if invalid_value:
        z[rng.choice(3000, 150 if np.isnan(invalid_value) else 3)] = invalid_value
    assert set(find_edges({"z": z, "a": a, "b": b})) == {("z", "a"), ("z", "b")}


@pytest.mark.parametrize("delay", [130, 150, 225])
def test_recovers_long_delay_of_white_noise(delay):
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    assert get_only_edge({"x": x, "y": systems.delay_values(x, delay) + 0.3 * noise}).delay == (delay, delay)


def test_short_traces_allow_long_delay_and_limit_is_reported():
    data = simulate_rule("O[20, 20] (H[0, 3] (x > 0))", shape=(50, 100))
    assert (get_only_edge(data).duration, get_only_edge(data).delay) == (4, (20, 20))
    assert "limit of 18 samples" in stlkit.discover(data, max_delay=18).notes[0]


@pytest.mark.parametrize("seed", range(4))
def test_outliers_in_cause_do_not_complement_rule(seed):
    data = simulate_rule("O[3, 3] (H[0, 3] (x > 0))", seed, (3000,))
    data["x"][np.random.default_rng(seed).choice(3000, 5)] = -9999
    assert (get_only_edge(data).duration, get_only_edge(data).delay) == (4, (3, 3))


def test_chain_with_idle_traces_has_no_transitive_edge():
    assert set(find_edges(Vehicle(steps=500).load())) == {
        ("pedal", "throttle"),
        ("throttle", "rpm"),
        ("rpm", "speed"),
    }


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kinds": ("linear",)},
        {"kinds": ("square", "saturating")},
        {"noise": "heavy-tailed"},
        {"shape": (50, 30)},
    ],
)
def test_random_graphs_reach_f1_threshold(options):
    predicted, expected = set(), set()
    for seed in range(3):
        system = systems.simulate_random_graph(seed, 6, **options)
        predicted |= {(seed, pair) for pair in find_edges(system.signals)}
        expected |= {(seed, pair) for pair in system.edges}
    assert systems.compute_f1(predicted, expected) >= 0.9


def test_keeps_true_feedback_and_omits_reversal_from_measurement_noise():
    system = systems.simulate_feedback(1)
    assert set(find_edges(system.signals)) == set(system.edges)
    rng = np.random.default_rng(0)
    hidden = systems.simulate_ar1(rng.normal(size=20_000), 0.9)
    diagram = stlkit.discover(
        {"x": hidden + rng.normal(0, 0.7, 20_000), "y": np.roll(hidden, 1) + rng.normal(0, 0.5, 20_000)}
    )
    assert [edge.cause for edge in diagram.edges] == ["x"]
    assert "y -> x" in diagram.notes[0]


def test_false_edge_rate_on_independent_signals():
    runs = [systems.simulate_independent(kind, seed) for kind in systems.INDEPENDENT_GENERATORS for seed in range(2)]
    assert sum(len(find_links(run.signals)) for run in runs) <= 0.02 * 12 * len(runs)


def test_common_factor_produces_few_edges():
    rng = np.random.default_rng(0)
    common_factor = systems.simulate_ar1(rng.normal(size=STEP_COUNT), 0.7)
    signals = {f"x{index}": common_factor + rng.normal(size=STEP_COUNT) for index in range(12)}
    signals["x1"] += 0.5 * np.roll(signals["x0"], 2)
    edges = find_links(signals)
    assert ("x0", "x1") in edges
    assert len(edges) <= 3


def test_recovers_duration_with_refresh_period_of_four_rows():
    rows = np.arange(4 * STEP_COUNT)
    data = simulate_rule()
    edge = get_only_edge({"x": data["x"][rows // 4], "y": data["y"][np.maximum(rows - 1, 0) // 4]})
    assert 13 <= edge.duration <= 16


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e9])
def test_missing_values_and_outliers_preserve_duration(invalid_value):
    data = simulate_rule()
    for name, first in (("x", 100), ("y", 170)):
        data[name][first :: 400 if invalid_value == 1e9 else 40] = invalid_value
    assert get_only_edge(data).duration == 4


def test_builds_predicates_for_text_and_boolean_signals():
    data = simulate_rule()
    edge = get_only_edge(
        {"x": np.select([data["x"] > 0.5, data["x"] < -1], ["high", "low"], "mid"), "y": data["y"] > 2}
    )
    assert edge.label == 'always[0, 3 steps] (x == "high") -> eventually[5 steps, 6 steps] (y)'


def test_recovers_noiseless_effect_and_skips_constant_signal():
    x = simulate_rule()["x"]
    y = stlkit.robustness("O[1, 1] (H[0, 2] (x > 0))", {"x": np.sign(x)}) > 0
    diagram = stlkit.discover({"x": np.sign(x), "y": y, "count": np.arange(STEP_COUNT), "flat": np.ones(STEP_COUNT)})
    assert [(edge.cause, edge.duration, edge.rate_with, edge.rate_without) for edge in diagram.edges] == [
        ("x", 3, 1, 0)
    ]
    assert diagram.notes == ["Skipped `flat`: it is constant."]


def test_recovers_rule_despite_jitter_and_gap():
    data, rng = simulate_rule(), np.random.default_rng(0)
    time = np.arange(STEP_COUNT) * 0.5 + 1e6 * (np.arange(STEP_COUNT) > 700)
    signals = {"x": Series(time + rng.uniform(0, 0.02, STEP_COUNT), data["x"]), "y": Series(time + 0.1, data["y"])}
    edge = get_only_edge(Log("drive", signals, time[-1] + 0.1, Clock("s")).traces())
    assert (edge.duration, edge.delay) == (4, (2, 3))
    assert "for 2 s is followed 1 to 1.5 s later" in edge.sentence


def test_saved_onset_rule_triggers_in_multirate_log():
    data, time = simulate_rule("O[2, 2] (rise(x > 0))"), np.arange(STEP_COUNT) * 1.0
    fast_signal = Series(np.arange(2 * STEP_COUNT) / 2, np.random.default_rng(1).normal(size=2 * STEP_COUNT))
    signals = {"x": Series(time, data["x"]), "y": Series(time, data["y"]), "other": fast_signal}
    log = Log("drive", signals, STEP_COUNT - 0.5, Clock("s"))
    diagram = stlkit.discover(log)
    assert [edge.sentence.startswith("the start of x") for edge in diagram.edges] == [True]
    (outcome,) = stlkit.check(diagram.to_spec(), log).outcomes
    assert outcome.verdict == "pass"
    assert outcome.triggers > 50


def test_rule_with_mostly_missing_effect_is_saved_as_comment():
    data = simulate_rule()
    data["z"] = systems.delay_values(data["x"], 1) + np.random.default_rng(1).normal(size=STEP_COUNT)
    data["y"][STEP_COUNT // 3 :] = np.nan
    diagram = stlkit.discover(data)
    assert {edge.effect: edge.checkable for edge in diagram.edges} == {"y": False, "z": True}
    assert [outcome.verdict for outcome in stlkit.check(diagram.to_spec(), data).outcomes] == ["pass"]


def test_saved_rule_passes_although_some_effects_are_missing():
    data = simulate_rule("O[2, 2] (x > 0)")
    data["y"][::6] = np.nan
    diagram = stlkit.discover(data)
    assert diagram.edges[0].known_fraction == pytest.approx(5 / 6, abs=0.05)
    assert stlkit.check(diagram.to_spec(), data).verdict == "pass"


def test_saved_noiseless_rule_passes_under_jitter():
    rng = np.random.default_rng(0)
    x, time = rng.normal(size=STEP_COUNT), np.arange(STEP_COUNT) / 2 + rng.uniform(0, 0.05, STEP_COUNT)
    data = {"x": x, "y": systems.delay_values(x > 0, 2)}
    diagram = stlkit.discover(data, time)
    assert diagram.edges[0].rate_with > 0.95
    assert stlkit.check(diagram.to_spec(), data, time=time).verdict == "pass"


def test_max_delay_limits_search():
    data = simulate_rule("O[60, 60] (x > 1)")
    assert list(find_edges(data)) == [("x", "y")]
    assert not find_edges(data, max_delay=10)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": np.arange(99)}, "at least two signals"),
        ({"x": np.arange(20), "y": np.arange(20)}, "Too few samples"),
    ],
)
def test_rejects_too_few_signals_or_samples(data, message):
    with pytest.raises(DataError, match=message):
        find_edges(data)


@pytest.mark.parametrize("form", TermForm.RULES)
@pytest.mark.parametrize("upper", [False, True])
def test_threshold_sweep_matches_explicit_regression(form, upper):
    data = simulate_rule(shape=(20, 30))
    space = SearchSpace.from_grid(UniformGrid.from_traces(Traces.from_arrays(data)), None)
    null_model = fit_autoregression(space, 1)
    search, term = TermSearch(space, null_model.rows, null_model.fit), Term(0, form, 2, 4, 3, 60, 200)
    for code, gain in list(zip(*search.sweep_threshold(term, upper), strict=True))[::9]:
        column = space.evaluate_term(term._replace(high=code) if upper else term._replace(low=code), search.rows)
        expected = search.fit.sum_of_squares - search.fit.add_columns(column[None]).sum_of_squares
        assert gain == pytest.approx(expected, rel=1e-5, abs=1e-9)


def test_bonferroni_weights_sum_to_at_most_one():
    windows = [(first, last) for first in range(1, 25) for last in [*range(first, first + 25), None]]
    total = sum(math.exp(-compute_term_cost(form, *window)) for form in TermForm.GRADED for window in windows)
    rules = [(form, *window, duration) for form in TermForm.RULES for window in windows for duration in range(1, 25)]
    # Five codes give eight one-sided predicates and six bands.
    total += sum(
        8 * math.exp(-compute_term_cost(*rule, 5, False)) + 6 * math.exp(-compute_term_cost(*rule, 5, True))
        for rule in rules
    )
    assert 0.8 < total <= 1


def test_chernoff_bound_holds_for_binary_residual():
    spikes, indicator = np.zeros((2, 2000))
    spikes[::50], indicator[:500:10] = 1, 1
    column, residual = ((x - x.mean()) / np.linalg.norm(x - x.mean()) for x in (indicator, spikes))
    exact = stats.hypergeom.sf(9, 2000, 40, 50)
    assert exact < math.exp(-compute_chernoff_exponent(column, residual)) < 100 * exact
    assert stats.norm.sf(column @ residual * math.sqrt(2000)) < exact / 1e6


@pytest.mark.parametrize("period", [7, 24])
def test_shared_seasonality_neither_creates_nor_masks_edges(period):
    rng = np.random.default_rng(period)
    data = {name: np.resize(2 * rng.normal(size=period), STEP_COUNT) + rng.normal(size=STEP_COUNT) for name in "abc"}
    diagram = stlkit.discover(data)
    assert not diagram.edges
    assert "a periodic component explains them" in diagram.notes[0]
    data["b"] += 0.6 * np.roll(data["a"], 2)
    assert [(edge.cause, edge.effect) for edge in stlkit.discover(data).edges] == [("a", "b")]


@pytest.mark.parametrize("shape", [(20, 50), (30, 200)])
def test_seasonality_with_random_phase_neither_creates_nor_masks_edges(shape):
    rng = np.random.default_rng(0)
    day = (np.arange(shape[1]) + rng.integers(0, 7, (shape[0], 1))) % 7
    data = {name: 2 * rng.normal(size=7)[day] + rng.normal(size=shape) for name in "abc"}
    assert not stlkit.discover(data).edges
    data["b"][:, 2:] += 0.6 * data["a"][:, :-2]
    assert [(edge.cause, edge.effect) for edge in stlkit.discover(data).edges] == [("a", "b")]


def test_single_coincidence_produces_no_edge():
    x, y = np.zeros((2, STEP_COUNT))
    x[100], y[[103, 500]] = 1, 1
    assert not stlkit.discover({"x": x, "y": y}).edges


@pytest.mark.parametrize(
    ("time", "expected_text"),
    [
        (np.arange(STEP_COUNT) * 86400.0, "for 4 d is followed 2 to 3 d later"),
        (np.arange(STEP_COUNT) / 8, "for 0.5 s is followed 0.25 to 0.375 s later"),
        ((np.arange(STEP_COUNT) / 30).round(3), "for 0.1333 s"),
        (np.append(np.arange(STEP_COUNT // 2), np.arange(STEP_COUNT // 2) + 9 * STEP_COUNT) * 1.0, "for 4 s"),
    ],
)
def test_dropped_rows_jitter_and_gaps_preserve_rule(time, expected_text):
    data = {name: np.delete(values, 300) for name, values in (simulate_rule() | {"time": time}).items()}
    diagram = stlkit.discover(data)
    (edge,), clean = diagram.edges, get_only_edge(simulate_rule())
    assert (edge.duration, edge.delay) == (clean.duration, clean.delay)
    assert edge.rate_with == pytest.approx(clean.rate_with, abs=0.04)
    assert expected_text in edge.sentence
    assert stlkit.check(diagram.to_spec(), data).verdict == "pass"
