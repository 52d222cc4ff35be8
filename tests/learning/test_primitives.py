"""Holds the aggregate kernel, and the matching of formulas to it, to the engine and to `check`."""

from dataclasses import replace

import numpy as np
import pytest

import stlkit
from stlkit.engine import initial_robustness
from stlkit.signals import Clock, Traces
from stlkit_plugins.codeword import Codewords, candidates, margins
from stlkit_plugins.codeword.grid import TimeGrid

TIMINGS = ["steps", "seconds", "30 Hz", "ticks", "dropped rows", "jitter"]


def make_random_walks(timing, ragged):
    """The values are rounded, so that they tie with the levels of `fraction` and `count`."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(24, 40, 8) if ragged else np.full(8, 24)
    traces = Traces.from_arrays([rng.normal(size=(2, n)).cumsum(axis=1).round(1) for n in lengths])
    if timing == "steps":
        return traces
    if timing in ("jitter", "dropped rows"):
        intervals = np.linspace(0.05, 0.2, 999) if timing == "jitter" else [0.5, 0.5, 0.5, 1]
        time = np.concatenate([np.r_[0, rng.choice(intervals, n - 1).cumsum()] for n in lengths])
        return replace(traces, time=time, clock=Clock("s"))
    step, unit = {"seconds": (0.1, "s"), "30 Hz": (1 / 30, "s"), "ticks": (5, "ticks")}[timing]
    return replace(traces, time=traces.axis() * step, clock=Clock(unit))


def make_model(formulas, **options):
    return Codewords(formulas, {"a": [1] * len(formulas), "b": [-1] * len(formulas)}, **options)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("timing", TIMINGS)
def test_candidates_match_robustness_and_check(timing, ragged, monkeypatch):
    traces, rng = make_random_walks(timing, ragged), np.random.default_rng(0)
    grid, names = TimeGrid.from_traces(traces), traces.signal_names
    samples = grid.resample(traces)
    horizon = candidates.choose_horizon(grid.count_points(traces))
    choices = candidates.list_basic_channels(names, grid.allows_rate(traces))
    choices += candidates.list_nested_channels(names, horizon)
    choices += candidates.list_derived_channels(names, samples, horizon, candidates.FILTERS, rng)
    table = candidates.tabulate_candidates(
        candidates.generate_candidates(choices, samples, horizon, 3000, rng), samples
    )
    # A few of each function, with and without an inner operator, from each end.
    primitives = table.candidates.primitives
    widths = np.array([bool(channel.inner_width) for channel in table.candidates.channels])
    kinds = primitives["function"] + 10 * primitives["from_end"] + 20 * widths[table.candidates.channel_indices]
    rows = np.concatenate([rng.choice(np.flatnonzero(kinds == kind), 3) for kind in np.unique(kinds)])
    gains = rng.choice([-2.0, 2.0], len(rows))
    formulas = [table.make_formula(row, 0.123, gain) for row, gain in zip(rows, gains.tolist(), strict=True)]
    assert [stlkit.parse(str(formula)) for formula in formulas] == formulas
    expected = np.column_stack([initial_robustness(formula, traces) for formula in formulas])
    if timing != "jitter":
        monkeypatch.setattr(margins, "initial_robustness", None)  # The kernel must cover every candidate.
        assert expected == pytest.approx(gains * (table.values[rows].T - 0.123), rel=0.06, abs=1e-4)
    assert make_model(formulas).compute_margins(traces) == pytest.approx(expected, abs=1e-7)
    log = traces.get_log(index := traces.durations.argmin())
    verdicts = [stlkit.check(formula, log).verdict for formula in formulas]
    assert verdicts == ["pass" if margin > 0 else "fail" for margin in expected[index]]


@pytest.mark.parametrize("timing", ["steps", "seconds", "dropped rows"])
def test_similar_formulas_match_robustness(timing):
    texts = [
        "always[0, 3 steps] (x0 - delay(x0, 5 steps) > 0)",
        "always(0, 3 steps) (x0 >= 0)",
        "always[1 steps, 3 steps] (always[0, 2 steps] (x0 > 0))",
        "always[1 steps, 3 steps] (eventually[1 steps, 2 steps] (x0 > 0))",
        "eventually[2 steps, inf] (always[0, 2 steps] (x0 < 0))",
        "eventually (always (x0 <= 1 scale 3))",
        "eventually (always (once[0, inf] (x0 > 1)))",
        "always (0 < x0)",
        "always[0, 4 steps] (x0 - (x1 - x0) > 0)",
        "always[0, 4 steps] (abs(x0) + x1 > 0)",
        "always[1, 2] (rate(x0) > 0)",
        "mean(x0) > 0",
        "mean[0, 2](x0) > 0",
        "mean[2, 2](x0) > 0",
        "mean[-2 steps, 2 steps](x0) > 0",
        "std[0, inf steps](-2 * x0) > 1",
        "count[0, 9 steps](x0 > -9) > 0",
        "fraction[0, 9 steps](x0 >= 0) > 0.5",
        "always[0, 2 steps] (mean[0, 2 steps](x0) > 0)",
        "x0 > 0 and (always[1, 2] (x1 > 0) or not x1 > 1)",
    ]
    traces, formulas = make_random_walks(timing, True), list(map(stlkit.parse, texts))
    for ordered in (formulas, formulas[12:] + formulas):  # The first bound decides whether the grid counts steps.
        expected = np.column_stack([initial_robustness(formula, traces) for formula in ordered])
        assert make_model(ordered).compute_margins(traces) == pytest.approx(expected, abs=1e-9)


def test_predicate_abstains_where_its_window_overruns_the_trace():
    formulas = [stlkit.parse("always[4 steps, 6 steps] (x0 > 0)"), stlkit.parse("rms[0, 6 steps](x0) > 1")]
    traces = Traces.from_arrays([np.full(7, 3.0), np.full(4, 3.0)])
    assert make_model(formulas, ragged=True, abstain=True).compute_margins(traces).tolist() == [[3, 2], [0, 0]]
    assert make_model(formulas, ragged=True).compute_margins(traces).tolist() == [[3, 2], [1e9, 2]]
