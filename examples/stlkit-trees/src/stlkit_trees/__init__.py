"""An example plugin. Its entry point names this module, whose hooks list its components."""

from stlkit.plugin import hookimpl
from stlkit_trees.scorer import RiskDifference
from stlkit_trees.tree import DecisionTree, TreeModel


@hookimpl
def stlkit_learners() -> list[type]:
    return [DecisionTree]


@hookimpl
def stlkit_parts() -> list[type]:
    return [TreeModel]


@hookimpl
def stlkit_scorers() -> list[type]:
    return [RiskDifference]
