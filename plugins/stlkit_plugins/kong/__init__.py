"""Algorithms 1 and 2 of the causal discovery paper: intervals with trends, and formulas over them."""

from stlkit.plugin import hookimpl
from stlkit_plugins.kong.labelled import Labelled
from stlkit_plugins.kong.learner import Kong, Separator
from stlkit_plugins.kong.trends import Trends


@hookimpl
def stlkit_sources() -> list[type]:
    return [Labelled]


@hookimpl
def stlkit_learners() -> list[type]:
    return [Kong]


@hookimpl
def stlkit_parts() -> list[type]:
    return [Trends, Separator]
