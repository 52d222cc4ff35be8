import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stlkit
from stlkit.checking import Suite
from stlkit.checking.explanation.builder import explain_violation
from stlkit.checking.requirements import find_outermost_always
from stlkit.engine import Instant, TimeRange
from stlkit.language import Spec, ast
from stlkit.language.spec import Requirement, SignalDeclaration
from stlkit.signals import Clock, Log, Series
from stlkit.signals.alignment import align_signals
from tests.checking import naive_verdicts
from tests.checking.factories import make_evaluator
from tests.engine.strategies import TIME_BOUNDS, formulas, intervals, traces

TRIPLE_EXAMPLES = settings(max_examples=3 * settings().max_examples)
REQUIREMENTS = st.one_of(
    formulas(), st.builds(ast.Always, formulas(2)), st.builds(ast.Always, formulas(2), intervals())
)


@st.composite
def logs(draw, max_size=14):
    """Three signals on separate time axes, with repeated times, gaps, NaNs, late starts and early ends."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    log, holds = {}, {}
    for name in "xyb":
        quarters = rng.choice([0, 1, 2, 4, 120], rng.integers(1, max_size), p=[0.1, 0.4, 0.3, 0.17, 0.03])
        times = np.cumsum([rng.choice([0, 0, 0, 1, 3, 40]), 1, *quarters])
        values = rng.integers(*((0, 2) if name == "b" else (-3, 4)), len(times)).astype(float)
        if rng.random() < 0.6:  # Constant signals make passes common.
            values[:] = values[0]
        values[rng.random(len(times)) < rng.choice([0, 0, 0.15])] = np.nan
        log[name] = [(Fraction(int(time), 4), value) for time, value in zip(times, values.tolist(), strict=True)]
        holds[name] = [None, None, None, math.inf, math.inf, Fraction(1)][rng.integers(6)]
    first = min(samples[0][0] for samples in log.values())
    log = {name: [(time - first, value) for time, value in samples] for name, samples in log.items()}
    return log, max(samples[-1][0] for samples in log.values()), holds


def to_log(log, end):
    signals = {name: Series(*np.array(samples, float).T.copy()) for name, samples in log.items()}
    return Log("log", signals, float(end), Clock("s"))


def check_formula(formula, log, holds=None, allow_pending=False):
    declarations = {
        name: SignalDeclaration(name, name, ast.Number(float(hold))) for name, hold in (holds or {}).items() if hold
    }
    spec = Spec(signals=declarations, requirements=(Requirement("r", formula),))
    return Suite(spec, allow_pending=allow_pending).check_log(log)[0]


@given(logs(max_size=60))
def test_alignment_matches_naive_definition(case):
    log, end, holds = case
    time, values, masks = naive_verdicts.align_naively(log, end, holds)
    frame = align_signals(to_log(log, end), log, {name: float(hold) for name, hold in holds.items() if hold})
    np.testing.assert_allclose(frame.time, np.array(time, float), rtol=1e-12)
    assert {name: frame.sample_masks.get(name, np.ones(len(time), bool)).tolist() for name in log} == masks
    np.testing.assert_equal(dict(frame.values), {name: np.array(column) for name, column in values.items()})


@TRIPLE_EXAMPLES
@given(REQUIREMENTS, logs(), st.booleans())
def test_verdicts_match_naive_definition(formula, case, allow_pending):
    log, end, holds = case
    verdict, robustness, episodes = naive_verdicts.check_naively(
        find_outermost_always(formula) or formula, log, end, holds, allow_pending
    )
    outcome = check_formula(formula, to_log(log, end), holds, allow_pending)
    assert outcome.verdict == verdict
    if robustness is not None or verdict == "inconclusive":
        assert outcome.robustness == pytest.approx(robustness)
    np.testing.assert_allclose(outcome.episodes.rows, np.reshape(episodes, (-1, 3)), atol=1e-9)
    assert bool(outcome.explanation) == (verdict != "pass")
    assert bool(outcome.causes) == (verdict == "inconclusive")


@TRIPLE_EXAMPLES
@given(REQUIREMENTS.filter(ast.get_names), traces(max_size=12, missing=True), st.integers(0, 2**32))
def test_imputing_unknown_values_never_changes_verdict(formula, trace, seed):
    (signals, time), rng = trace, np.random.default_rng(seed)
    infinite_holds = dict.fromkeys(signals, math.inf)
    outcome = check_formula(formula, Log.from_arrays(signals, time), infinite_holds)
    if outcome.verdict == "inconclusive" or outcome.left_out:  # A pass makes no claim about its warm-up.
        return
    for _ in range(4):
        imputed = {
            name: np.where(np.isnan(column), rng.integers(*((0, 2) if name == "b" else (-9, 10)), len(column)), column)
            for name, column in signals.items()
        }
        assert check_formula(formula, Log.from_arrays(imputed, time), infinite_holds).verdict == outcome.verdict
        # Truncating windows at the ends of the log is also an imputation.
        robustness = stlkit.robustness(formula, imputed, time=time, at=0)
        assert (
            robustness >= outcome.robustness >= 0
            if outcome.verdict == "pass"
            else robustness <= outcome.robustness <= 0
        )


@given(formulas().filter(ast.get_names), traces(max_size=12, missing=True))
def test_each_reference_of_an_explanation_is_true(formula, trace):
    evaluator = make_evaluator(Log.from_arrays(trace[0]), formula)  # Without times, a time is an index.
    for candidate in (formula, ast.Not(formula)):
        for index in np.flatnonzero(evaluator.compute_upper_bound(candidate, evaluator.log_range).values < 0).tolist():
            references = explain_violation(evaluator, candidate, Instant(float(index))).references
            assert references[0] == (candidate, False, index, index)
            for subformula, truth, start, end in references:
                time_range = TimeRange(Instant(start), Instant(end).get_successor())
                assert (evaluator.compute_margin(subformula, truth, time_range).values > 0).all()


def summarize_outcome(outcome):
    return outcome.verdict, outcome.robustness, outcome.episodes.rows.round(9).tolist(), outcome.triggers


def counts_samples(formula):
    nodes = list(ast.walk(formula))
    steps = any(isinstance(node, ast.Number) and node.unit == "steps" for node in nodes)
    return steps or any(isinstance(node, ast.Next | ast.Prev | ast.Rate | ast.Updated) for node in nodes)


TIME_REQUIREMENTS = REQUIREMENTS.filter(lambda formula: ast.get_names(formula) and not counts_samples(formula))


@given(TIME_REQUIREMENTS, traces(max_size=16, missing=True), st.integers(0, 2**32))
def test_repeated_values_and_true_conjuncts_change_nothing(formula, trace, seed):
    signals, time = trace
    time = np.arange(len(signals["x"])) / 2 if time is None else time
    extra = np.setdiff1d(np.random.default_rng(seed).integers(0, 1 + 20 * time[-1], 12) / 20, time)
    rows = np.argsort(np.append(time, extra), kind="stable")
    sources = np.append(np.arange(len(time)), time.searchsorted(extra) - 1)[rows]
    finer_time, finer_signals = np.append(time, extra)[rows], {name: signals[name][sources] for name in signals}
    holds, log = dict.fromkeys("xybz", math.inf), Log.from_arrays(signals, time)
    expected = summarize_outcome(check_formula(formula, log, holds))
    if not any(math.isnan(column[0]) for column in signals.values()):  # The warm-up of a late signal counts samples.
        assert summarize_outcome(check_formula(formula, Log.from_arrays(finer_signals, finer_time), holds)) == expected
    conjunct = ast.Compare("<", ast.Name("z"), ast.Number(math.inf))
    always = find_outermost_always(formula)
    extended = (
        ast.Always(ast.And((always.operand, conjunct)), always.interval) if always else ast.And((formula, conjunct))
    )
    wider_log = Log("log", {**log.signals, "z": Series(finer_time, finer_time)}, log.end, log.clock)
    assert summarize_outcome(check_formula(extended, wider_log, holds)) == expected
    known, finer_known = (
        {name: np.nan_to_num(column) for name, column in table.items()} for table in (signals, finer_signals)
    )
    finer_values = stlkit.robustness(formula, finer_known, finer_time)
    assert finer_values[rows < len(time)].tolist() == stlkit.robustness(formula, known, time).tolist()


@given(formulas(2), traces(), st.sampled_from(TIME_BOUNDS), st.sampled_from(TIME_BOUNDS))
def test_nested_windows_add_up(formula, trace, outer, inner):
    def build_always(operand, bound):
        return ast.Always(operand, ast.Interval(upper=ast.Number(bound)))

    signals, time = trace
    time = np.arange(float(len(signals["x"]))) if time is None else time
    nested, flat = build_always(build_always(formula, inner), outer), build_always(formula, outer + inner)
    assert stlkit.robustness(nested, signals, time).tolist() == stlkit.robustness(flat, signals, time).tolist()
    verdicts = {
        check_formula(negation, Log.from_arrays(signals, time)).verdict for negation in (ast.Not(nested), ast.Not(flat))
    }
    assert len(verdicts) == 1
