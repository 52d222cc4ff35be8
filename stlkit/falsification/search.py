"""The falsification loop: proposes batches, simulates them, and confirms and simplifies the violations."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple, Protocol

import numpy as np

from stlkit.checking import LogSource, Suite, check_sources
from stlkit.errors import DataError, PluginError, SpecError
from stlkit.falsification.objective import Assumption, Objective
from stlkit.falsification.protocols import Search, Strategy, Trial
from stlkit.falsification.simplification import simplify_point
from stlkit.falsification.simulation import SimulationFailure
from stlkit.falsification.space import InputSpace
from stlkit.results.falsification import FalsificationResult, Finding, FindingStatus, StopReason
from stlkit.signals import Floats, Log
from stlkit.signals.alignment import Aligner

_CONFIRMATION_ATTEMPTS = 3
_MAX_REJECTED_PROPOSALS = 5_000  # In a row, for being infeasible or already simulated.
_SEQUENTIAL_COUNT = 2  # These simulations run singly for any batch size, which may be chosen from their duration.


class BatchSimulator(Protocol):
    def choose_batch_size(self) -> int: ...

    def map(self, points: Sequence[Floats], /) -> Iterable[Log | SimulationFailure]: ...


class _Run(NamedTuple):
    trial: Trial
    log: Log
    is_violated: bool


@dataclass
class _Target:
    """The state of one requirement. `run` is its counterexample, or else its closest run."""

    objective: Objective
    search: Search
    status: FindingStatus = "not falsified"
    run: _Run | None = None
    simulation_index: int = 0
    original_switch_count: int | None = None
    is_deterministic: bool | None = None

    @property
    def needs_confirmation(self) -> bool:
        return self.status == "unconfirmed" and self.is_deterministic is None

    def evaluate_run(self, point: Floats, log: Log, aligner: Aligner) -> _Run:
        trial = self.objective.evaluate_trial(point, aligner)
        return _Run(trial, log, self.objective.is_violated(trial, aligner))

    def update_run(self, run: _Run, simulation_index: int) -> None:
        is_closest = self.run is None or run.trial.cost < self.run.trial.cost
        if not self.needs_confirmation and (run.is_violated or is_closest):
            self.run, self.simulation_index = run, simulation_index
            if run.is_violated:
                self.status, self.is_deterministic = "unconfirmed", None


class Falsifier:
    """Searches for counterexamples to all requirements of `suite`, which share every simulation."""

    def __init__(self, suite: Suite, space: InputSpace, assumption: Assumption, simulator: BatchSimulator) -> None:
        self.suite, self.space, self.assumption, self.simulator = suite, space, assumption, simulator
        self.simulation_count = self.extra_count = self.rejected_count = 0
        self.batch_size = 1
        self.failures: Counter[str] = Counter()
        self._targets: list[_Target] = []
        self._scores: dict[bytes, dict[int, tuple[float, float]]] = {}  # By point and `id` of the target.

    def run_search(
        self,
        strategy: Strategy,
        seed: int,
        budget: int,
        batch_size: int | None,
        simplification_budget: int,
        track: Callable[[Sequence[int], str], Iterator[int]],
    ) -> FalsificationResult:
        """Return the findings after at most `budget` simulations. A `KeyboardInterrupt` only ends the search."""
        for index, requirement in enumerate(self.suite.requirements):
            objective = Objective(requirement, self.suite, self.space, self.assumption)
            search = strategy.start_search(objective, np.random.default_rng([seed, index]))
            self._targets.append(_Target(objective, search))
        try:
            stop_reason = self._search_batches(budget, batch_size, track(range(budget), "simulating"))
            for target in self._targets:
                if target.status == "falsified" and target.is_deterministic:
                    self._simplify_counterexample(target, track(range(simplification_budget), "simplifying"))
        except KeyboardInterrupt:
            if not all(target.run for target in self._targets):
                raise
            stop_reason = "interrupted"
        if not self.simulation_count:
            message = (
                f"None of {self.rejected_count:,} proposed inputs meets the assumption `{self.assumption.formula}`."
            )
            raise SpecError(message, "Compare it with the ranges and segments of the inputs.")
        if self.failures.total() == self.simulation_count:
            raise DataError(f"All {self.simulation_count:,} simulations failed. {self.failures.most_common(1)[0][0]}")
        findings = {target.objective.requirement.name: self._make_finding(target) for target in self._targets}
        counts = self.simulation_count, self.extra_count, self.rejected_count
        return FalsificationResult(
            findings, *counts, dict(self.failures.most_common()), stop_reason, seed, self.batch_size
        )

    def _get_open_targets(self) -> list[_Target]:
        return [target for target in self._targets if target.status != "falsified"]

    def _search_batches(self, budget: int, batch_size: int | None, progress: Iterator[int]) -> StopReason:
        proposers = (target for target in cycle(self._targets) if target.status != "falsified")
        rejection_count = 0
        next(progress)
        while targets := self._get_open_targets():
            if self.simulation_count == budget or rejection_count >= _MAX_REJECTED_PROPOSALS:
                return "budget" if self.simulation_count == budget else "exhausted"
            if self.simulation_count == _SEQUENTIAL_COUNT:
                self.batch_size = batch_size or self.simulator.choose_batch_size()
            owners = [next(proposers) for _ in range(min(self.batch_size, budget - self.simulation_count))]
            proposals = [self._propose_trial(owner) for owner in owners]
            feasible = {trial.point.tobytes(): trial.point for trial in proposals if not trial.infeasibility}
            new_points = [point for key, point in feasible.items() if key not in self._scores]
            rejection_count = 0 if new_points else rejection_count + len(owners)
            results = iter(self.simulator.map(new_points))
            for owner, trial in zip(owners, proposals, strict=True):
                if trial.infeasibility:
                    self.rejected_count += 1
                    owner.search.record_trial(trial, True)
                elif (scores := self._scores.get(trial.point.tobytes())) is not None:
                    owner.search.record_trial(Trial(trial.point, *scores.get(id(owner), (np.inf, np.inf))), True)
                else:
                    self._record_simulation(trial.point, next(results), owner, targets)
                    next(progress, None)
            for target in targets:
                if target.needs_confirmation:
                    self._confirm_violation(target)
        return "falsified"

    def _propose_trial(self, owner: _Target) -> Trial:
        point = np.asarray(owner.search.propose_point(), float)
        if point.shape != (shape := self.space.channel_indices.shape) or np.isnan(point).any():
            raise PluginError(f"The strategy proposed a point of shape {point.shape} or with NaN; expected {shape}.")
        point = self.space.snap_points(point)
        return Trial(point, infeasibility=self.assumption.measure_infeasibility(point))

    def _record_simulation(
        self, point: Floats, result: Log | SimulationFailure, owner: _Target, targets: Sequence[_Target]
    ) -> None:
        if isinstance(result, Log) and (missing := self.suite.find_missing_signals(result.signals)):
            error = self.suite.make_unknown_signal_error(missing[0], result.signal_names, "the system")
            if self.failures.total() == self.simulation_count and len(result.signals) > len(self.space.names):
                raise error  # Probably a misspelled name, which must not cost the whole budget.
            result = SimulationFailure(f"{error.message[0].upper()}{error.message[1:]}.")
        self.simulation_count += 1
        scores = self._scores[point.tobytes()] = {}
        if isinstance(result, SimulationFailure):
            self.failures[result.message] += 1
            owner.search.record_trial(Trial(point), True)
            return
        aligner = self.suite.make_aligner(result)
        for target in targets:
            run = target.evaluate_run(point, result, aligner)
            scores[id(target)] = run.trial.margin, run.trial.robustness
            target.update_run(run, self.simulation_count)
            target.search.record_trial(run.trial, target is owner)

    def _simulate_extra(self, target: _Target, point: Floats) -> _Run | None:
        """Run a simulation outside the budget. Return it only if it violates the requirement."""
        [log] = self.simulator.map([point])
        self.extra_count += 1
        if isinstance(log, SimulationFailure) or self.suite.find_missing_signals(log.signals):
            return None
        run = target.evaluate_run(point, log, self.suite.make_aligner(log))
        return run if run.is_violated else None

    def _confirm_violation(self, target: _Target) -> None:
        assert target.run
        for attempt in range(_CONFIRMATION_ATTEMPTS):
            if violation := self._simulate_extra(target, target.run.trial.point):
                columns = [self.suite.columns[name] for name in target.objective.requirement.signals]
                pairs = ([log.signals[column].values for log in (target.run.log, violation.log)] for column in columns)
                target.status = "falsified"
                target.is_deterministic = not attempt and all(np.array_equal(old, new) for old, new in pairs)
                return
        target.is_deterministic = False

    def _simplify_counterexample(self, target: _Target, progress: Iterator[int]) -> None:
        assert target.run
        target.original_switch_count = len(self.space.find_switches(target.run.trial.point))
        candidates = simplify_point(self.space, target.run.trial.point)
        with suppress(StopIteration):
            point = next(candidates)
            for _ in progress:
                while self.assumption.measure_infeasibility(point):
                    point = candidates.send(False)
                if violation := self._simulate_extra(target, point):
                    target.run = violation
                point = candidates.send(violation is not None)

    def _make_finding(self, target: _Target) -> Finding:
        assert target.run
        name = "the closest run" if target.status == "not falsified" else "the counterexample"
        log, point, space = replace(target.run.log, name=name), target.run.trial.point, self.space
        suite = copy(self.suite)
        suite.requirements, suite.items = [target.objective.requirement], [target.objective.requirement]
        return Finding(
            target.status,
            target.simulation_index,
            space.time,
            space.decode_point(point, space.time),
            space.list_breakpoints(point),
            [channel.name for channel in space.channels if channel.is_linear],
            log,
            check_sources(suite, [LogSource(name, log.logs)]),
            len(space.find_switches(point)),
            target.original_switch_count,
            target.is_deterministic,
        )
