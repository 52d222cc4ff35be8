import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stlkit
from stlkit.errors import DataError, PluginError, SpecError
from stlkit.plugin import component
from tests.falsification.systems import SWING, Recorder, falsify, integrate_input


@pytest.mark.parametrize("strategy", ["guided", "uniform", "cmaes"])
def test_counterexample_replays_to_a_failure(strategy):
    result = falsify("always (y < 5)", strategy=strategy, budget=300)
    assert (result.falsified, result.status, result.stop_reason) == (True, "fail", "falsified")
    assert integrate_input(result.worst.time, result.inputs)["y"].max() >= 5
    assert stlkit.check("always (y < 5)", result.log).explanation == result.explanation


def test_guided_search_needs_fewer_simulations_than_uniform_sampling():
    def count_simulations(strategy):
        return sum(falsify(SWING, strategy=strategy, seed=seed).simulation_count for seed in range(3))

    assert 2 * count_simulations("guided") < count_simulations("uniform")


def test_requirement_that_cannot_be_violated_reports_the_closest_run():
    system = Recorder()
    result = falsify("always (y < 11)", system, budget=40)
    assert (result.falsified, result.status, result.simulation_count, len(system.calls)) == (False, "pass", 40, 40)
    assert result.margin == pytest.approx(1)
    assert str(result).startswith("No counterexample in 40 simulations. That is not a proof.")


@pytest.mark.parametrize(("comparison", "is_falsified"), [("<", True), ("<=", False)])
def test_verdict_decides_at_zero_robustness(comparison, is_falsified):
    assert falsify(f"always (u {comparison} 1)", budget=10).falsified == is_falsified


@pytest.mark.parametrize(("allow_pending", "status"), [(False, "inconclusive"), (True, "pass")])
def test_deadline_after_the_end_is_no_counterexample(allow_pending, status):
    result = falsify("eventually[0, 20] (y > 50)", budget=5, allow_pending=allow_pending)
    assert (result.falsified, result.status) == (False, status)


def test_masked_conjunct_is_falsified():
    result = falsify("always (abs(u) < 1.001) and not eventually (abs(y - 3.21) < 0.01 and abs(u) < 0.01)", budget=400)
    assert result.falsified


def test_requirements_share_simulations():
    system = Recorder()
    result = falsify({"high": "always (y < 9)", "higher": "always (y < 9.5)", "safe": "always (y < 11)"}, system)
    assert [finding.status for finding in result.findings.values()] == ["falsified", "falsified", "not falsified"]
    assert result["high"].simulation_count == result["higher"].simulation_count
    assert (result.simulation_count, len(system.calls)) == (100, 100 + result.extra_simulation_count)


def test_simplification_removes_switches_within_its_budget():
    options = {"strategy": "uniform", "segments": 20}
    original = falsify("always (y < 2)", simplification_budget=0, **options)
    simplified = falsify("always (y < 2)", simplification_budget=15, **options)
    assert (original.worst.switch_count, original.extra_simulation_count) == (19, 1)
    assert simplified.worst.switch_count <= 2
    assert (simplified.simulation_count, simplified.worst.outcome.verdict) == (original.simulation_count, "fail")
    assert simplified.extra_simulation_count <= 16


@pytest.mark.parametrize("strategy", ["guided", "cmaes"])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_seed_and_batch_size_determine_the_result(strategy, batch_size):
    def record_inputs(seed):
        falsify("always (y < 11)", system := Recorder(), seed=seed, strategy=strategy, batch_size=batch_size, budget=31)
        return [call["u"].tolist() for call in system.calls]

    assert len(inputs := record_inputs(0)) == 31
    assert record_inputs(0) == inputs != record_inputs(1)


def test_levels_linear_inputs_and_parameters():
    system = Recorder(lambda time, inputs: {"y": inputs["gain"] * inputs["u"] * (inputs["mode"] == "sport")})
    inputs = {"u": {"range": (0, 1), "interpolation": "linear"}, "gear": [1, 2, 4], "mode": ["eco", "sport"]}
    requirement = 'always (mode == "sport" and gear == 2 and rate(u) > 0.1 -> y < 0.9 * gain)'
    result = falsify(requirement, system, inputs=inputs, parameters={"gain": (2, 3)})
    assert result.falsified
    assert set(np.concatenate([call["gear"] for call in system.calls])) == {1, 2, 4}
    assert all(2 <= call["gain"] <= 3 and abs(np.diff(call["u"])).max() < 0.0501 for call in system.calls)
    times, values = zip(*result.worst.breakpoints["u"], strict=True)
    np.testing.assert_allclose(np.interp(result.worst.time, times, values), result.inputs["u"])


def test_finite_space_is_not_simulated_twice(monkeypatch):
    monkeypatch.setattr("stlkit.falsification.search._MAX_REJECTED_PROPOSALS", 100)
    result = falsify("always (y < 11)", inputs={"u": {0, 1}}, segments=2)
    assert (result.simulation_count, result.stop_reason) == (4, "exhausted")


@pytest.mark.parametrize("strategy", ["guided", "cmaes"])
def test_assumption_holds_in_every_simulation(strategy):
    system, assumption = Recorder(), "always[0, 3.9] (u < -0.2) and eventually (u > 0.5)"
    result = falsify("always (y < 2)", system, assume=assumption, strategy=strategy)
    assert result.falsified
    assert all(stlkit.check(assumption, call, result.worst.time) for call in system.calls)


def test_invalid_assumptions_are_rejected(monkeypatch):
    monkeypatch.setattr("stlkit.falsification.search._MAX_REJECTED_PROPOSALS", 50)
    with pytest.raises(SpecError, match="None of 50 proposed inputs meets"):
        falsify(SWING, assume="always (u > 2)")
    with pytest.raises(SpecError, match="reads `y`, which is not an input"):
        falsify(SWING, assume="always (y > 2)")


def test_failed_simulations_are_counted_and_the_search_continues():
    def simulate(time, inputs):
        if inputs["u"][-1] == 1:
            raise RuntimeError("solver diverged")
        return {"y": np.nan * time} if inputs["u"][0] == -1 else integrate_input(time, inputs)

    result = falsify(SWING, system := Recorder(simulate), simplification_budget=0, budget=300)
    assert result.falsified
    assert result.failure_count == sum(call["u"][-1] == 1 or call["u"][0] == -1 for call in system.calls)
    assert "RuntimeError: solver diverged" in str(result)
    assert "`y` contains NaN." in result.failures


@pytest.mark.parametrize(
    ("system", "message"),
    [
        (lambda time, inputs: 1 / 0, "All 5 simulations failed. ZeroDivisionError"),
        (lambda time, inputs: None, "must return a mapping"),
        (lambda time, inputs: {"y": time[1:]}, r"`y` has shape \(100,\), but there are 101 times"),
        (lambda time, inputs: {"Y": time}, "the system has no signal `y`(.|\n)*Did you mean `Y`"),
    ],
)
def test_system_that_always_fails_is_an_error(system, message):
    with pytest.raises(DataError, match=message):
        falsify(SWING, system, budget=5)


def test_violation_that_does_not_recur_is_inconclusive():
    calls = itertools.count()
    result = falsify("always (y < 11)", lambda time, inputs: {"y": time + 5 * (next(calls) == 3)}, budget=20)
    assert (result.falsified, result.status, result.worst.status) == (False, "inconclusive", "unconfirmed")
    assert (result.simulation_count, result.worst.outcome.verdict) == (20, "fail")
    assert "not deterministic" in str(result)


def test_noisy_system_is_falsified_but_not_simplified():
    rng = np.random.default_rng(0)
    result = falsify("always (y < 5)", lambda time, inputs: {"y": 9 * inputs["u"] + rng.normal(0, 0.1, len(time))})
    assert (result.falsified, result.worst.deterministic, result.extra_simulation_count) == (True, False, 1)


def test_interrupt_keeps_the_best_run():
    def simulate(time, inputs):
        if len(system.calls) > 7:
            raise KeyboardInterrupt
        return integrate_input(time, inputs)

    result = falsify("always (y < 11)", system := Recorder(simulate))
    assert (result.stop_reason, result.status, result.simulation_count) == ("interrupted", "inconclusive", 7)
    assert result.margin == pytest.approx(1)


@pytest.mark.parametrize(
    "make_table", [dict, pd.DataFrame, pl.DataFrame, lambda columns: pd.DataFrame(columns).set_index("time")]
)
def test_outputs_may_have_their_own_times(make_table):
    def simulate(time, inputs):
        own_time = np.linspace(0.5, 10, 39)
        return make_table({"time": own_time, "y": np.interp(own_time, time, integrate_input(time, inputs)["y"])})

    result = falsify("always (y < 9.1)", simulate)
    assert "at 9.25 s" in result.explanation
    assert result.to_frame()["time"].tolist() == np.linspace(0.5, 10, 39).tolist()


def test_system_cannot_corrupt_the_log_through_its_arguments():
    def simulate(time, inputs):
        inputs["u"] *= 100
        time += 1
        return {"y": inputs["u"]}

    assert not falsify("always (u <= 1)", simulate, budget=5).falsified


def test_strategy_plugin_is_validated():
    @component
    class Constant:
        size: int = 5

        def start_search(self, problem, rng):
            return self

        def propose_point(self):
            return np.ones(self.size)

        def record_trial(self, trial, is_own): ...

    assert falsify("always (y < 9)", strategy="constant", plugins=[Constant]).simulation_count == 1
    with pytest.raises(PluginError, match=r"shape \(2,\)"):
        falsify(SWING, strategy=Constant(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"u": (1, -1)}}, "the smaller first"),
        ({"inputs": {"u": (0, np.inf)}}, "finite numbers"),
        ({"inputs": {"u": []}}, "The levels of `u`"),
        ({"inputs": {"u": {"level": [1]}}}, "Did you mean `levels`"),
        ({"inputs": {}}, "no input or parameter"),
        ({"parameters": {"u": (0, 1)}}, "distinct names"),
        ({"duration": None}, "needs the `duration`"),
        ({"duration": -1}, "positive, finite time"),
        ({"time_step": 1e-9}, "the limit is 10,000,000"),
        ({"time_step": 3}, "longer than a segment"),
        ({"budget": 0}, "`budget`"),
        ({"segment": 3}, "Did you mean `segments`"),
        ({"strategy": "cma"}, "Did you mean `cmaes`"),
        ({"system": None}, "no system"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(SpecError, match=message):
        falsify(SWING, **options)


def test_requirement_may_read_the_time_and_aggregates():
    result = falsify("always (time > 6 and mean[-2s, 0](u) < -0.9 -> y < 1)", duration=np.float32(10))
    assert result.falsified
    assert result.to_table().columns == ["time", "u", "y"]
