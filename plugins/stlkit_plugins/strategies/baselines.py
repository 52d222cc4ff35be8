"""The strategies `uniform` and `cmaes`, which know nothing of time or of the output traces."""

import warnings
from collections import deque
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval

from stlkit.plugin import Floats, SearchProblem, StlkitError, Trial, component


@component
class Uniform:
    """Samples every value of the inputs uniformly and independently."""

    def start_search(self, problem: SearchProblem, rng: np.random.Generator) -> _UniformSearch:
        return _UniformSearch(len(problem.channels), rng)


@dataclass
class _UniformSearch:
    dimension: int
    rng: np.random.Generator

    def propose_point(self) -> Floats:
        return self.rng.random(self.dimension)

    def record_trial(self, trial: Trial, is_own: bool) -> None: ...


@component
class Cmaes:
    """CMA-ES from the `cma` library, restarted from a random point when it converges. It needs `stlkit[cma]`."""

    sigma: Annotated[float, Interval(gt=0, le=1)] = 0.3
    """The initial step size, as a fraction of each range."""

    def start_search(self, problem: SearchProblem, rng: np.random.Generator) -> _CmaesSearch:
        return _CmaesSearch(len(problem.channels), self.sigma, rng)


class _CmaesSearch:
    def __init__(self, dimension: int, sigma: float, rng: np.random.Generator) -> None:
        self.dimension, self.sigma, self.rng = dimension, sigma, rng
        self._pending: deque[tuple[Any, Floats]] = deque()  # Each proposal, with the optimizer that made it.
        self._generation: list[tuple[Floats, Trial]] = []
        self._optimizer = self._create_optimizer()

    def _create_optimizer(self) -> Any:
        try:
            import cma
        except ImportError:
            raise StlkitError("`cmaes` needs the `cma` library.", "Install `stlkit[cma]`.") from None
        options = {"bounds": [0, 1], "verbose": -9, "seed": np.nan, "randn": lambda *shape: self.rng.normal(size=shape)}
        # `cma` does not support a single dimension.
        return cma.CMAEvolutionStrategy(self.rng.random(max(self.dimension, 2)), self.sigma, options)

    def propose_point(self) -> Floats:
        [point] = self._optimizer.ask(1)
        self._pending.append((self._optimizer, point))
        return np.array(point[: self.dimension])

    def record_trial(self, trial: Trial, is_own: bool) -> None:
        optimizer, point = self._pending.popleft() if is_own else (None, trial.point)
        if optimizer is not self._optimizer:
            return
        self._generation.append((point, trial))
        if len(self._generation) == optimizer.popsize:
            ranked, self._generation = sorted(self._generation, key=lambda pair: pair[1].cost), []
            costs = [trial.cost for _, trial in ranked]
            with warnings.catch_warnings(action="ignore"):  # In a batch, a point may predate the last update.
                optimizer.tell([point for point, _ in ranked], [optimizer.countevals + costs.index(c) for c in costs])
            if costs[0] == costs[-1] or optimizer.stop().keys() & {"tolx", "conditioncov", "tolfacupx"}:
                self._optimizer = self._create_optimizer()
