"""The integrator of `chasing_cars`. It is a separate module, so that loading the plugin does not import numba."""

import math

import numpy as np

from stlkit.plugin import Floats, make_kernel_decorator

_CAR_COUNT, _INITIAL_GAP = 5, 10.0
_KEEPING, _CHASING, _BRAKING = range(3)


@make_kernel_decorator(nogil=True, error_model="numpy")
def integrate_cars(time: Floats, throttle: Floats, brake: Floats, max_step: float) -> Floats:
    """Return the positions, of shape (cars, times), by Heun's method. Modes change only between steps."""
    positions = np.empty((_CAR_COUNT, len(time)))
    y, v, modes = np.arange(_CAR_COUNT) * _INITIAL_GAP, np.zeros(_CAR_COUNT), np.full(_CAR_COUNT, _KEEPING)
    for row in range(len(time)):
        for car in range(_CAR_COUNT):
            positions[car, row] = y[car]
        interval = time[min(row + 1, len(time) - 1)] - time[row]
        step_count = math.ceil(interval / max_step - 1e-6)
        step = interval / max(step_count, 1)
        for _ in range(step_count):
            for car in range(_CAR_COUNT - 1, 0, -1):  # Backward, so that each gap is read before its cars move.
                gap, mode, speed = y[car] - y[car - 1], modes[car], v[car]
                if mode == _KEEPING:
                    mode = _CHASING if gap >= 15 else _BRAKING if gap <= 5 else mode
                elif mode == _CHASING:
                    mode = _KEEPING if gap <= 10 else mode
                elif gap >= 20:
                    mode = _CHASING
                modes[car] = mode
                if mode == _KEEPING:
                    y[car] += step * speed
                elif mode == _CHASING:
                    y[car], v[car] = y[car] - step * (speed + step / 2), speed + step
                else:
                    distance = step * speed * (1 - step / 2)
                    y[car], v[car] = y[car] - distance, speed - distance
            change = step * (-throttle[row] - brake[row] * v[0])
            y[0], v[0] = y[0] + step * (v[0] + change / 2), v[0] + change * (1 - step * brake[row] / 2)
    return positions
