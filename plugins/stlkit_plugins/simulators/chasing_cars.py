"""The system `chasing_cars`: a model of the ARCH-COMP falsification competition."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from annotated_types import Interval

from stlkit.plugin import Floats, component
lazy from stlkit_plugins.simulators.chasing_cars_kernel import integrate_cars


@component
class ChasingCars:
    """Five cars in a line, from the ARCH-COMP falsification competition.

    The inputs `throttle` and `brake`, from 0 to 1, drive the first car. Each other car keeps its speed, chases or
    brakes, by its gap to the car ahead. The outputs are the positions `y1` to `y5`.
    """

    defaults: ClassVar[Mapping[str, Any]] = {
        "inputs": {"throttle": (0, 1), "brake": (0, 1)},
        "duration": 100,
        "time_step": 0.05,
        "segments": 20,
    }

    max_step: Annotated[float, Interval(ge=1e-6, le=1)] = 0.001
    """The longest integration step, in seconds. Longer steps delay mode changes, and cause spurious violations."""

    def simulate(self, time: Floats, inputs: Mapping[str, Any]) -> dict[str, Floats]:
        throttle, brake = (inputs[name] + 0.0 * time for name in ("throttle", "brake"))
        positions = integrate_cars(time, throttle, brake, self.max_step)
        return {f"y{number}": row for number, row in enumerate(positions, 1)}
