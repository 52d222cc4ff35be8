"""The systems and requirements of the falsification benchmark."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit

from stlkit_plugins.simulators.chasing_cars import ChasingCars


class Problem(NamedTuple):
    simulate: object
    options: dict
    requirements: dict


def make_chasing_cars():
    gaps = [f"G[0,50](y{car + 1} - y{car} > 7.5)" for car in range(1, 5)]
    requirements = {
        "CC1": "G[0,100](y5 - y4 <= 40)",
        "CC2": "G[0,70] F[0,30](y5 - y4 >= 15)",
        "CC3": "G[0,80](G[0,20](y2 - y1 <= 20) or F[0,20](y5 - y4 >= 40))",
        "CC4": "G[0,65] F[0,30] G[0,5](y5 - y4 >= 8)",
        "CC5": "G[0,72] F[0,8](G[0,5](y2 - y1 >= 9) -> G[5,20](y5 - y4 >= 9))",
        "CCx": " and ".join(gaps),
    }
    return Problem(ChasingCars().simulate, dict(ChasingCars.defaults), requirements)


@njit(cache=True, inline="always")
def locate_cell(axis, value):
    """Return a cell of `axis` and the position in it, which extrapolates beyond the outer cells."""
    index = 0
    while index < len(axis) - 2 and value >= axis[index + 1]:
        index += 1
    return index, (value - axis[index]) / (axis[index + 1] - axis[index])


@njit(cache=True, inline="always")
def interpolate_cell(values, cell):
    return values[cell[0]] + cell[1] * (values[cell[0] + 1] - values[cell[0]])


@njit(cache=True, error_model="numpy")
def integrate_transmission(time, throttle, brake, ratios, converter, throttle_axis, rpm_axis, torque, shift_tables):
    """Return speed, rpm and gear, by RK4 on `time`. The shift logic ticks every 0.04 s."""
    mph_per_rpm, step = 2 * np.pi * 60 / 5280, time[1] - time[0]
    outputs, torque_curve = np.empty((3, len(time))), np.empty(len(rpm_axis))
    slip_axis, k_factors, torque_ratios = converter[0], converter[1], converter[2]
    rpm, wheel, gear, pending, ticks, tick_rows = 1000.0, 0.0, 1, 0, 0, round(0.04 / step)
    for row in range(len(time)):
        speed = wheel * mph_per_rpm
        if row % tick_rows == 0:
            upper = np.inf if gear == 4 else np.interp(throttle[row], shift_tables[0], shift_tables[gear])
            lower = -np.inf if gear == 1 else np.interp(throttle[row], shift_tables[4], shift_tables[3 + gear])
            if not pending:
                pending, ticks = (1 if speed > upper else -1 if speed < lower else 0), 0
            elif speed < upper if pending > 0 else speed > lower:
                pending = 0
            elif (ticks := ticks + 1) == 2:
                gear, pending = gear + pending, 0
        outputs[0, row], outputs[1, row], outputs[2, row] = speed, rpm, gear
        if not row or throttle[row] != throttle[row - 1]:
            index, position = locate_cell(throttle_axis, throttle[row])
            torque_curve[:] = torque[index] + position * (torque[index + 1] - torque[index])
        ratio, rpm_rate, wheel_rate, rpm_change, wheel_change = 3.23 * ratios[gear - 1], 0.0, 0.0, 0.0, 0.0
        for fraction, weight in ((0.0, 1.0), (0.5, 2.0), (0.5, 2.0), (1.0, 1.0)):
            stage_rpm = min(max(rpm + fraction * step * rpm_rate, 600.0), 6000.0)
            stage_wheel = wheel + fraction * step * wheel_rate
            slip, mph = locate_cell(slip_axis, ratio * stage_wheel / stage_rpm), stage_wheel * mph_per_rpm
            impeller = (stage_rpm / interpolate_cell(k_factors, slip)) ** 2
            load = np.sign(mph) * (40 + 0.02 * mph**2 + brake[row])
            rpm_rate = (interpolate_cell(torque_curve, locate_cell(rpm_axis, stage_rpm)) - impeller) / 0.02199149
            wheel_rate = (ratio * interpolate_cell(torque_ratios, slip) * impeller - load) / 12.09414786
            rpm_change, wheel_change = rpm_change + weight * rpm_rate, wheel_change + weight * wheel_rate
        rpm, wheel = min(max(rpm + step * rpm_change / 6, 600.0), 6000.0), wheel + step * wheel_change / 6
    return outputs


def make_transmission(tables_path):
    """The tables are MathWorks', and are not distributed with stlkit."""
    tables = json.loads(Path(tables_path).read_text())
    converter = [tables[f"converter_{name}"] for name in ("speed_ratio", "k", "q")]
    shift_tables = [
        row
        for direction in ("upshift", "downshift")
        for row in (tables[f"{direction}_throttle"], *tables[f"{direction}_speed_by_gear"].values())
    ]
    engine = [tables[name] for name in ("torque_throttle", "torque_rpm", "torque")]
    arrays = [np.array(table, float) for table in (tables["gear_ratios"], converter, *engine, shift_tables)]

    def simulate(time, inputs):
        outputs = integrate_transmission(time, inputs["throttle"], inputs["brake"], *arrays)
        return dict(zip(("speed", "rpm", "gear"), outputs, strict=True))

    requirements = {"AT1": "G[0,20](speed < 120)", "AT2": "G[0,10](rpm < 4750)"}
    for gear in range(1, 5):
        p = f"(gear == {gear})"
        requirements[f"AT5{gear}"] = f"G[0,30]((not {p} and F[0.01,0.1] {p}) -> F[0.01,0.1] G[0,2.5] {p})"
    for letter, deadline, speed in ("a", 4, 35), ("b", 8, 50), ("c", 20, 65):
        requirements[f"AT6{letter}"] = f"G[0,30](rpm < 3000) -> G[0,{deadline}](speed < {speed})"
    requirements["AT6abc"] = " and ".join(f"({requirements[f'AT6{letter}']})" for letter in "abc")
    options = {"inputs": {"throttle": (0, 100), "brake": (0, 325)}, "duration": 30, "time_step": 0.01, "segments": 6}
    return Problem(simulate, options, requirements)
