"""The strategy `guided`: a local search in which predicted traces select the mutant to simulate."""

from collections import deque
from itertools import islice
from operator import attrgetter
from typing import Annotated

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from stlkit.plugin import Floats, SearchProblem, Trial, component
from stlkit_plugins.strategies.sampling import Sampler
from stlkit_plugins.strategies.surrogate import Surrogate

_EXPLORATION, _PLATEAU_EXPLORATION = 0.2, 0.9
_MAX_GENERATIONS, _ELITE_COUNT, _REFERENCE_COUNT = 3, 8, 40
_UNSCREENED_FRACTION = 0.15
_MIN_IMPROVEMENT = 0.01
_RESTART_STEPS, _RESTART_SAMPLE_COUNT = 40, 5
_HISTORY_LENGTH = 400
_MAX_FEASIBILITY_CHECKS = 24


@component
class Guided:
    """Tries simple inputs, then mutates the best one, and simulates the mutant whose predicted outputs score lowest.

    Output traces are predicted by kernel regression on earlier simulations, and scored in one batch.
    """

    candidates: Annotated[int, Interval(ge=1, le=10_000)] = 64
    """The number of mutants in each of the up to three generations that are screened for a simulation."""

    def start_search(self, problem: SearchProblem, rng: np.random.Generator) -> _GuidedSearch:
        return _GuidedSearch(problem, rng, self.candidates)


class _GuidedSearch:
    def __init__(self, problem: SearchProblem, rng: np.random.Generator, candidate_count: int) -> None:
        self.problem, self.rng, self.candidate_count = problem, rng, candidate_count
        self.sampler, self.surrogate = Sampler(problem.channels, rng), Surrogate()
        self._initial_points: deque[Floats] = deque(problem.snap_points(self.sampler.sample_initial_points()))
        self._history: deque[Trial] = deque(maxlen=_HISTORY_LENGTH)
        self._failed_points: deque[Floats] = deque(maxlen=_REFERENCE_COUNT)
        self._seen: set[bytes] = set()
        self._parent: Trial | None = None
        self._stalled_count = self._tie_count = self._trial_count = self._variant = 0

    def propose_point(self) -> Floats:
        while self._initial_points:
            if self._claim_point(point := self._initial_points.popleft()):
                return point
        candidates = self._generate_candidates()
        if self._parent is None or self._parent.infeasibility:  # The recorded distance leads toward the assumption.
            return np.asarray(candidates[0])
        for point in map(np.asarray, candidates[:_MAX_FEASIBILITY_CHECKS]):
            if self._claim_point(point) and not self.problem.measure_infeasibility(point):
                return point
        return self.rng.random(len(point))

    def _claim_point(self, point: Floats) -> bool:
        """Return whether `point` is new, and mark it as seen."""
        is_new = (key := point.tobytes()) not in self._seen
        self._seen.add(key)
        return is_new

    def _generate_candidates(self) -> Floats:
        """Return the candidates of one step, best first."""
        rng, parent, sampler, count = self.rng, self._parent, self.sampler, self.candidate_count
        is_plateau = 2 * self._tie_count > self._trial_count
        if parent is None or rng.random() < (_PLATEAU_EXPLORATION if is_plateau else _EXPLORATION):
            samplers = sampler.sample_uniform, sampler.sample_pulse_trains, sampler.sample_few_switches
            return self.problem.snap_points(samplers[rng.integers(len(samplers))](_MAX_FEASIBILITY_CHECKS))
        references = np.array([trial.point for trial in islice(reversed(self._history), _REFERENCE_COUNT)])
        candidates = self.problem.snap_points(sampler.mutate_points(np.tile(parent.point, (count, 1)), references))
        if parent.features is None or rng.random() < _UNSCREENED_FRACTION:
            return candidates
        predict_features = self.surrogate.fit_predictor(parent.point, parent.features)
        for generation in range(rng.integers(_MAX_GENERATIONS) + 1):
            if generation:
                elite = candidates[:_ELITE_COUNT]
                mutants = sampler.mutate_points(np.resize(elite, (count, elite.shape[1])), references)
                candidates = np.concatenate([elite, self.problem.snap_points(mutants)])
            margins, robustness = self.problem.score_features(predict_features(candidates), self._variant)
            candidates = candidates.take(
                np.lexsort((robustness, margins, self._predict_failures(candidates, parent))), 0
            )
        return candidates

    def _predict_failures(self, candidates: Floats, parent: Trial) -> NDArray[np.bool_]:
        """Mark the candidates that are nearer to a failed simulation than to `parent`."""
        if not self._failed_points:
            return np.zeros(len(candidates), bool)
        failed = np.array(self._failed_points) - parent.point
        return np.asarray((2 * (candidates - parent.point) @ failed.T > np.square(failed).sum(1)).any(1))

    def record_trial(self, trial: Trial, is_own: bool) -> None:
        self._seen.add(trial.point.tobytes())
        if trial.features is not None:
            self.surrogate.add_simulation(trial.point, trial.features)
        elif not trial.infeasibility and trial.robustness == np.inf:
            self._failed_points.append(trial.point)
        self._history.append(trial)
        trial = self._rescore_trial(trial)
        parent = self._parent or trial
        self._trial_count += 1
        self._stalled_count = 0 if _is_improvement(trial, parent) else self._stalled_count + is_own
        if trial.cost <= parent.cost:
            self._parent, self._tie_count = trial, self._tie_count * (trial.cost == parent.cost) + 1
        if self._stalled_count > _RESTART_STEPS + len(trial.point):
            self._restart_search()

    def _rescore_trial(self, trial: Trial) -> Trial:
        """Return `trial` with the values of the current variant of the objective."""
        if not self._variant or trial.features is None:
            return trial
        [margin], [robustness] = self.problem.score_features(trial.features[None], self._variant)
        return trial._replace(margin=margin, robustness=robustness)

    def _restart_search(self) -> None:
        """Continue with the next variant, from the best of a few earlier trials."""
        self._variant = (self._variant + 1) % self.problem.variant_count
        indices = self.rng.integers(len(self._history), size=_RESTART_SAMPLE_COUNT)
        self._parent = min((self._rescore_trial(self._history[index]) for index in indices), key=attrgetter("cost"))
        self._stalled_count = self._tie_count = self._trial_count = 0


def _is_improvement(trial: Trial, parent: Trial) -> bool:
    """Whether the first term of the cost that differs is lower by `_MIN_IMPROVEMENT`."""
    new, old = next(((new, old) for new, old in zip(trial.cost, parent.cost, strict=True) if new != old), (0.0, 0.0))
    return new < old and old - new >= _MIN_IMPROVEMENT * abs(old)
