import math

import numpy as np
import pytest

import stlkit
from stlkit.results.verdicts import Episode
from stlkit.signals import Clock, Log, Series

NAN = math.nan
RESPONSE = "G(p > 0 -> F[0,5] q > 0)"


def make_log(**signals):
    """Return a log from a (times, values) pair for each signal."""
    series = {name: Series(*(np.array(column, float) for column in pair)) for name, pair in signals.items()}
    return Log("log", series, max(signal.time[-1] for signal in series.values()), Clock("s"))


def make_constant_signal(start, stop, value=0, step=1):
    times = np.arange(start, stop + step / 2, step)
    return times, np.full(len(times), value)


@pytest.mark.parametrize(
    ("formula", "signals", "verdict", "robustness"),
    [
        ("h < 0.5 U[0,1] h >= 0.5", {"time": [0, 0.5, 1], "h": [0, 1, 1]}, "pass", 0.5),
        ("x > 0 unless y > 0", {"x": [1, 2, 3], "y": [-1, -1, -1]}, "pass", 1),
        ("x > 0 U[2,3] y > 0", {"x": [-1, 1, 1, 1], "y": [-1, -1, 1, 1]}, "fail", -1),
        ("F(x > 0 and next(x < 1))", {"x": [9, 9, 0, 9]}, "pass", 1),
        ("G(x >= 3)", {"x": [3, 3]}, "pass", 0),
        ("G(x > 3)", {"x": [3, 3]}, "fail", 0),
        ("G[0,100](x > 0)", {"x": [1, 1, 1]}, "inconclusive", None),
        ("G[0,100](x > 0)", {"x": [1, -1, 1]}, "fail", -1),
        ("G[0,2](x > 0)", {"x": [1, 1, 1]}, "pass", 1),
        (RESPONSE, {"p": [0, 0, 1], "q": [0, 0, 0]}, "inconclusive", None),
        (RESPONSE, {"p": [1, 0, 0], "q": [0, 1, 0]}, "pass", 0),
        ("G(x < 1)", {"x": [0, NAN, 0]}, "inconclusive", None),
        ("G(x < 1)", {"x": [0, NAN, 4]}, "fail", -3),
        ("G(x < 1 or y < 1)", {"x": [0, NAN, 0], "y": [5, -1, 5]}, "pass", 1),
        ("F(x > 0)", {"x": [-1, -2]}, "fail", -1),
        ("F[0,1](x > 0)", {"time": [0, 5, 6], "x": [-1, 3, 3]}, "fail", -1),
        ("initially(x > 0)", {"x": [1, -1]}, "pass", 1),
        ('G(mode == "AUTO" -> armed)', {"mode": ["OFF", "AUTO"], "armed": [False, True]}, "pass", math.inf),
        ("G(x < 5)", {"time": [0, 1, 1, 2], "x": [0, 9, 0, 0]}, "fail", -4),
        ("G(x < top)", {"x": [0, 1], "top": 3}, "pass", 2),
    ],
)
def test_verdict_and_robustness(formula, signals, verdict, robustness):
    for _ in range(2):
        result = stlkit.check(formula, signals)
        assert (result.verdict, result.robustness) == (verdict, robustness)
        assert bool(result) == (verdict == "pass")


def test_missing_always_is_rejected():
    with pytest.raises(stlkit.StlkitError, match=r"(?s)always \(x < 5\).*initially"):
        stlkit.check("x < 5", {"x": [0, 9]})


def test_episodes_count_from_the_first_row_and_end_at_an_unknown():
    result = stlkit.check("G(x < 1)", {"x": [0, 2, 5, NAN, 3, 0, 1]}, time=np.arange(7) + 100)
    assert result.episodes == [Episode(1, 3, -4), Episode(4, 5, -2), Episode(6, 6, 0)]
    assert result.robustness == -4


def test_conjunction_of_always_has_episodes_and_warmup():
    assert stlkit.check("G(x < 1) and G(y < 1)", {"x": [0, 2, 0], "y": [0, 0, 3]}).episodes == [(1, 2, -2)]
    assert stlkit.check("G(x < 1) and G(y < 1)", {"x": [NAN, 0, 0], "y": [0, 0, 0]}).verdict == "pass"


def test_many_episodes():
    result = stlkit.check("G(x < 1)", {"x": np.tile([0.0, 2.0], 100_000)})
    assert (len(result.episodes), result.episodes[-1]) == (100_000, (199_999, 199_999, -1))
    assert len(str(result).splitlines()) < 40


def test_conjunction_of_2000_operands():
    terms = " and ".join(f"x < {limit}" for limit in range(2000, 0, -1))
    assert stlkit.check(f"G({terms})", {"x": [0, 1]}).explanation == "x had to be below 1 at step 1 and was 1"


class TestExpiry:
    def test_stale_signal_is_inconclusive_without_episodes(self):
        log = make_log(p=(range(100), np.arange(100) > 60), q=make_constant_signal(0, 20))
        result = stlkit.check(RESPONSE, log)
        assert (result.verdict, len(result.episodes)) == ("inconclusive", 0)
        assert (result.causes[0].kind, result.causes[0].signal) == ("stale", "q")
        assert stlkit.check("G(q < 1)", log).verdict == "inconclusive"

    @pytest.mark.parametrize(("gap", "verdict"), [(1.0, "pass"), (1.01, "inconclusive")])
    def test_hold_limit_is_ten_intervals(self, gap, verdict):
        time = np.append(np.arange(40) * 0.1, 3.9 + gap)
        assert stlkit.check("G(x < 1)", {"x": np.zeros(41)}, time=time).verdict == verdict

    @pytest.mark.parametrize(
        ("sample_count", "gap", "verdict"), [(8, 100, "pass"), (8, 101, "inconclusive"), (9, 11, "inconclusive")]
    )
    def test_the_first_eight_samples_hold_for_100_intervals(self, sample_count, gap, verdict):
        time = [*range(sample_count), sample_count - 1 + gap]
        assert stlkit.check("G(x < 1)", {"x": np.zeros(sample_count + 1)}, time=time).verdict == verdict

    def test_single_sample_expires_immediately(self):
        assert stlkit.check("G(x < 1)", make_log(x=([0], [0]), y=make_constant_signal(0, 9))).causes[0].kind == "stale"

    @pytest.mark.parametrize(("hold", "verdict"), [("forever", "pass"), ("80s", "pass"), ("79s", "inconclusive")])
    def test_declared_hold_overrides_limit(self, hold, verdict):
        log = make_log(x=make_constant_signal(0, 20), y=make_constant_signal(0, 100))
        for name in ("slow", "x"):
            spec = f"signal slow = x hold {hold}\nrequire r = G({name} < 1)"
            assert stlkit.check(spec, log).verdict == verdict

    def test_rate_ignores_samples_of_other_signals(self):
        log = make_log(x=(range(11), range(11)), y=make_constant_signal(0, 10, step=0.25))
        assert stlkit.check("G(0.9 < rate(x) < 1.1 and y < 1)", log).verdict == "pass"


class TestWarmup:
    @pytest.mark.parametrize(("start", "verdict"), [(10, "pass"), (11, "inconclusive")])
    def test_signal_may_start_within_ten_intervals(self, start, verdict):
        result = stlkit.check("G(x < 1)", make_log(x=make_constant_signal(start, 100), y=make_constant_signal(0, 100)))
        assert result.verdict == verdict
        assert [cause.kind for cause in result.causes] == ["late"] * (verdict != "pass")

    def test_signal_may_start_within_one_percent_of_log(self):
        assert (
            stlkit.check(
                "G(x < 1)", make_log(x=make_constant_signal(20, 2000), y=make_constant_signal(0, 2000))
            ).verdict
            == "pass"
        )

    def test_skipped_instants_are_reported(self):
        result = stlkit.check("G(H[0,2] x < 1)", {"x": np.zeros(9)})
        assert (result.verdict, result.robustness, result.worst.left_out) == ("pass", 1, 2)
        assert "Skipped 2 warm-up samples before step 2" in str(result)

    def test_violation_during_warmup_fails(self):
        assert stlkit.check("G(H[0,5] x < 1)", {"x": [2, 0, 0]}).episodes == [(0, 2, -1)]

    def test_warmup_covering_entire_log_is_inconclusive(self):
        assert stlkit.check("G(H[0,5] x < 1)", {"x": [0, 0, 0]}).causes[0].kind == "history"

    def test_warmup_does_not_shift_time_zero(self):
        log = make_log(x=(range(3, 40), np.arange(3, 40) > 6), y=make_constant_signal(0, 39))
        assert stlkit.check("F[0,5](x > 0)", log).verdict == "inconclusive"
        assert stlkit.check("G[0,6](x < 1)", log).verdict == "pass"

    @pytest.mark.parametrize("trigger", [[0, 1, 0, 0, 0], [1, 0, 0, 0, 0]])
    def test_trigger_only_during_warmup_is_inconclusive(self, trigger):
        assert stlkit.check("G(p > 0 -> O[0,3] q > 0)", {"p": trigger, "q": np.zeros(5)}).verdict == "inconclusive"

    @pytest.mark.parametrize("armed", ["O(q > 0)", "not H(q < 1)", "(p < 9 S q > 0)", "O[1, inf](q > 0)"])
    def test_warmup_does_not_satisfy_unbounded_past_operator(self, armed):
        formula, signals = f"G(p > 0 -> {armed})", {"p": [0, 0, 0, 0, 1, 0], "q": [NAN, 0, 0, 0, 0, 0]}
        assert [(cause.kind, cause.signal) for cause in stlkit.check(formula, signals).causes] == [("late", "q")]
        monitor = stlkit.Monitor(formula)
        monitor.extend(range(6), signals)
        monitor.close()
        assert monitor.verdict == "inconclusive"
        assert stlkit.check(formula, signals | {"q": [NAN, 0, 1, 0, 0, 0]}).verdict == "pass"

    @pytest.mark.parametrize("formula", ["G(O(q > 0))", "G(p > 0 -> H(q > 0))"])
    def test_unbounded_past_operator_true_after_warmup_passes(self, formula):
        assert stlkit.check(formula, {"p": [0, 0, 0, 1], "q": [NAN, 1, 1, 1]}).verdict == "pass"


class TestPending:
    def test_allow_pending_passes_open_deadline(self):
        result = stlkit.check(RESPONSE, {"p": [0, 0, 1], "q": [0, 0, 0]}, allow_pending=True)
        assert result.verdict == "pass"
        assert "counts as passed" in result.notes[0]
        assert stlkit.check("G[0,9](x > 0)", {"x": [2, 1]}, allow_pending=True).robustness == 1

    def test_allow_pending_retains_other_causes(self):
        signals = {"p": [0, NAN, 0, 0, 0, 0, 0, 0, 1], "q": np.zeros(9)}
        assert [cause.kind for cause in stlkit.check(RESPONSE, signals).causes] == ["missing", "pending"]
        assert [cause.kind for cause in stlkit.check(RESPONSE, signals, allow_pending=True).causes] == ["missing"]


class TestTriggers:
    def test_rising_edges_are_counted(self):
        result = stlkit.check(RESPONSE, {"p": [1, 1, 0, 1, 0], "q": np.ones(5)})
        assert (result.triggers, result.vacuous) == (2, False)

    def test_trigger_that_never_fires_is_vacuous(self):
        result = stlkit.check(RESPONSE, {"p": np.zeros(3), "q": np.zeros(3)})
        assert (result.verdict, result.triggers, result.vacuous) == ("pass", 0, True)
        assert "The trigger `p > 0` never fired" in str(result)

    def test_chained_triggers_must_fire_together(self):
        assert stlkit.check("G(p > 0 -> q > 0 -> x > 0)", {"p": [1, 0], "q": [0, 1], "x": [0, 0]}).vacuous

    def test_trigger_under_inner_always_is_found(self):
        assert stlkit.check("G(p > 0 -> q > 0) and F(x > 0)", {"p": [0, 0], "q": [0, 0], "x": [0, 1]}).vacuous

    def test_requirement_without_trigger_has_no_count(self):
        assert stlkit.check("G(x > 0)", {"x": [1]}).triggers is None
