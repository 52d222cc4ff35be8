"""Writes the simulated logs in this directory: python specs/data/simulate.py"""

from pathlib import Path

import numpy as np

RPM_PER_KMH = {1: 110, 2: 62, 3: 41, 4: 30}


def simulate_transmission(shift_pause):
    """A car accelerates, brakes and accelerates again. Its gearbox waits `shift_pause` seconds between shifts."""
    speed, gear, last_shift_time = 0.0, 1, -9.0
    for time in np.arange(301) / 10:
        throttle = 0 if 14 <= time < 20 else 70
        rpm = max(800, speed * RPM_PER_KMH[gear])
        target_gear = gear + (rpm > 3300 and gear < 4) - (rpm < 1500 and gear > 1)
        if target_gear != gear and time - last_shift_time > shift_pause:
            gear, last_shift_time = target_gear, time
        yield time, throttle, speed, rpm, gear
        speed = max(0, speed + 0.1 * (throttle * RPM_PER_KMH[gear] / 500 - 0.03 * speed - 11 * (not throttle)))


def simulate_fuel_control():
    """The air-fuel ratio oscillates after each throttle step, and a controller restores it."""
    rng, error, drift, throttle = np.random.default_rng(0), 0.0, 0.0, 9
    for time in np.arange(501) / 10:
        step = (45 if time // 10 % 2 and time < 45 else 9) - throttle
        throttle += step
        drift += 0.1 * (-25 * error - 7 * drift)
        error += 0.1 * drift + step / 60
        yield time, throttle, 14.7 + error + rng.normal(0, 0.01), 14.7


def simulate_platoon():
    """Each follower steers towards a gap of 12 m, behind a leader whose speed varies."""
    position, speed = np.array([30.0, 15.0, 0.0]), np.full(3, 15.0)
    for time in np.arange(401) / 4:
        yield time, *position
        speed[0] = 15 + 6 * np.sin(time / 4)
        speed[1:] += 0.25 * (0.3 * (-np.diff(position) - 12) - 0.9 * np.diff(speed))
        position += 0.25 * speed


def write_csv(name, header, rows):
    lines = [",".join(f"{round(value, 2):g}" for value in row) for row in rows]
    Path(__file__).with_name(f"{name}.csv").write_text("\n".join([header, *lines, ""]))


if __name__ == "__main__":
    columns = "Time [s],Throttle [%],Speed [km/h],Engine [rpm],Gear"
    write_csv("transmission", columns, simulate_transmission(shift_pause=2.6))
    write_csv("transmission_hasty", columns, simulate_transmission(shift_pause=0.5))
    write_csv("fuel_control", "Time [s],throttle,air_fuel,reference", simulate_fuel_control())
    write_csv("platoon", "Time [s],leader,second,third", simulate_platoon())
