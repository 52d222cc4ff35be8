"""Seeded simulators of labelled traces, and a system to falsify."""

from stlkit.plugin import hookimpl
from stlkit_plugins.simulators.chasing_cars import ChasingCars
from stlkit_plugins.simulators.naval import Naval
from stlkit_plugins.simulators.robot_arm import RobotArm
from stlkit_plugins.simulators.synthetic import Synthetic


@hookimpl
def stlkit_sources() -> list[type]:
    return [Naval, RobotArm, Synthetic]


@hookimpl
def stlkit_systems() -> list[type]:
    return [ChasingCars]
