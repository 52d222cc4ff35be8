"""Further systems. The search was developed on the crane and the reactor, and the other two were written afterward.

Each limit is the worst value among 2,000 uniformly sampled inputs, rounded outward.
"""

import numpy as np
from numba import njit

from benchmarks.falsification_models import Problem

SUBSTEP_COUNT = 10


@njit(cache=True)
def integrate_crane(time, command, wind, length):
    """A trolley follows a speed command with limited acceleration, and damps the sway of its load."""
    outputs, step = np.empty((3, len(time))), (time[1] - time[0]) / SUBSTEP_COUNT
    position = speed = angle = angular_speed = 0.0
    for row in range(len(time)):
        outputs[0, row], outputs[1, row], outputs[2, row] = np.degrees(angle), position + length * np.sin(angle), speed
        for _ in range(SUBSTEP_COUNT):
            acceleration = min(max(2 * (command[row] - speed) + 3 * angular_speed, -1.0), 1.0)
            angular_speed += step * ((wind[row] - acceleration) * np.cos(angle) - 9.81 * np.sin(angle)) / length
            angle, speed = angle + step * angular_speed, speed + step * acceleration
            position += step * speed
    return outputs


def simulate_crane(time, inputs):
    outputs = integrate_crane(time, inputs["command"], inputs["wind"], inputs["length"])
    return dict(zip(("sway", "load", "speed"), outputs, strict=True))


@njit(cache=True)
def integrate_reactor(time, feed_temperature, feed_concentration, flow):
    """An exothermic stirred tank, cooled by a PI controller whose valve lags and saturates."""
    outputs, step = np.empty((3, len(time))), (time[1] - time[0]) / SUBSTEP_COUNT
    concentration, temperature, coolant, integral = 0.5, 350.0, 300.0, 0.0
    for row in range(len(time)):
        outputs[0, row], outputs[1, row], outputs[2, row] = concentration, temperature, coolant
        for _ in range(SUBSTEP_COUNT):
            reaction, error = 7.2e10 * np.exp(-8750 / temperature) * concentration, 350 - temperature
            heating = flow[row] * (feed_temperature[row] - temperature) + 209 * reaction
            temperature += step * (heating + 2.09 * (coolant - temperature))
            concentration += step * (flow[row] * (feed_concentration[row] - concentration) - reaction)
            coolant += step * (min(max(300 + 5 * error + integral, 270.0), 330.0) - coolant) / 0.08
            integral += step * 5 * error
    return outputs


def simulate_reactor(time, inputs):
    outputs = integrate_reactor(time, inputs["feed_temperature"], inputs["feed_concentration"], inputs["flow"])
    return dict(zip(("concentration", "temperature", "coolant"), outputs, strict=True))


@njit(cache=True)
def integrate_glucose(time, meal, exercise, sensitivity):
    """Bergman's minimal model, in hours, with an insulin pump that a lagging sensor controls."""
    outputs, step = np.empty((2, len(time))), (time[1] - time[0]) / SUBSTEP_COUNT
    glucose, sensor, gut, insulin, action = 110.0, 110.0, 0.0, 0.0, 0.0
    for row in range(len(time)):
        outputs[0, row], outputs[1, row] = glucose, insulin
        for _ in range(SUBSTEP_COUNT):
            dose = -0.5 if sensor < 80 else min(max(0.02 * (sensor - 110) + 0.04 * (glucose - sensor), -0.5), 3.0)
            uptake = (sensitivity * action + 0.25 * exercise[row]) * glucose
            glucose += step * (0.6 * (110 - glucose) - uptake + 1.5 * gut)
            gut, sensor = gut + step * (meal[row] - 1.5 * gut), sensor + step * 4 * (glucose - sensor)
            insulin, action = insulin + step * 1.2 * (dose - insulin), action + step * (insulin - action)
    return outputs


def simulate_glucose(time, inputs):
    outputs = integrate_glucose(time, inputs["meal"], inputs["exercise"], inputs["sensitivity"])
    return dict(zip(("glucose", "insulin"), outputs, strict=True))


@njit(cache=True)
def integrate_turbine(time, wind, demand):
    """A wind turbine whose rate-limited pitch controller holds the rotor speed, and whose tower bends with thrust."""
    outputs, step = np.empty((3, len(time))), (time[1] - time[0]) / SUBSTEP_COUNT
    rotor, pitch, integral, deflection, tower_speed = 1.0, 5.0, 5.0, 0.45, 0.0
    for row in range(len(time)):
        outputs[0, row], outputs[1, row], outputs[2, row] = rotor, pitch, deflection
        for _ in range(SUBSTEP_COUNT):
            relative_wind = (wind[row] - tower_speed) / 12
            efficiency = np.exp(-pitch / 12 - 1.5 * (rotor / relative_wind - 0.9) ** 2)
            rotor += step * (relative_wind**3 * efficiency / max(rotor, 0.3) - demand[row] * min(rotor, 1.0) ** 2) / 12
            integral = min(max(integral + step * 15 * (rotor - 1), 0.0), 30.0)
            pitch += step * min(max(3 * (max(integral + 60 * (rotor - 1), 0.0) - pitch), -4.0), 4.0)
            tower_speed += step * (4 * (0.55 * relative_wind**2 * efficiency - deflection) - 0.1 * tower_speed)
            deflection += step * tower_speed
    return outputs


def simulate_turbine(time, inputs):
    outputs = integrate_turbine(time, inputs["wind"], inputs["demand"])
    return dict(zip(("rotor", "pitch", "deflection"), outputs, strict=True))


CRANE = Problem(
    simulate_crane,
    {
        "inputs": {"command": (-1.5, 1.5), "wind": (-0.3, 0.3)},
        "parameters": {"length": (2, 12)},
        "duration": 30,
        "time_step": 0.02,
        "segments": 12,
        "interpolation": "linear",
    },
    {
        "sway": "G (abs(sway) < 38)",
        "settling": "G[0, 20] F[0, 8] G[0, 1] (abs(sway) < 18)",
        "parking": "G (H[0, 1.5] (abs(speed) < 0.3) -> abs(sway) < 31)",
    },
)
REACTOR = Problem(
    simulate_reactor,
    {
        "inputs": {"feed_temperature": (340, 360), "feed_concentration": (0.9, 1.1), "flow": {0.8, 1.0, 1.2}},
        "duration": 10,
        "time_step": 0.01,
        "segments": 10,
    },
    {
        "overheating": "G (temperature < 356.3)",
        "recovery": "G[0, 7] F[0, 2] G[0, 0.5] (abs(temperature - 350) < 1.8)",
        "quality": "G (coolant > 300 -> concentration < 0.6)",
    },
)
GLUCOSE = Problem(
    simulate_glucose,
    {
        "inputs": {"meal": (0, 80), "exercise": {0, 1}},
        "parameters": {"sensitivity": (0.3, 0.7)},
        "duration": 24,
        "time_step": 0.02,
        "segments": 16,
    },
    {
        "hypoglycemia": "G (glucose > 81)",
        "plateau": "G[0, 20] F[0, 4] (glucose < 153)",
        "stacking": "G (glucose < 90 -> insulin < 0.033)",
    },
)
TURBINE = Problem(
    simulate_turbine,
    {
        "inputs": {"wind": {"range": (9, 20), "interpolation": "linear"}, "demand": {"range": (0.6, 1), "segments": 4}},
        "duration": 80,
        "time_step": 0.05,
        "segments": 16,
    },
    {
        "overspeed": "G[20, 80] (rotor < 1.37)",
        "tower": "G[20, 80] (abs(deflection - 0.4) < 0.67)",
        "regulation": "G[20, 60] F[0, 15] G[0, 3] (abs(rotor - 1) < 0.15)",
    },
)
