"""Prediction sets with a coverage guarantee, for any model."""

from stlkit.plugin import hookimpl
from stlkit_plugins.conformal.calibration import Conformal
from stlkit_plugins.conformal.sets import ClassSets

__all__ = ["ClassSets", "Conformal"]


@hookimpl
def stlkit_scorers() -> list[type]:
    return [Conformal]


@hookimpl
def stlkit_parts() -> list[type]:
    return [ClassSets]
