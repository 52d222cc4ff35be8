"""Search strategies for falsification."""

from stlkit.plugin import hookimpl
from stlkit_plugins.strategies.baselines import Cmaes, Uniform
from stlkit_plugins.strategies.guided import Guided


@hookimpl
def stlkit_strategies() -> list[type]:
    return [Guided, Uniform, Cmaes]
