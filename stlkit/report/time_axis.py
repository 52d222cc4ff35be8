"""Ticks at round times of a log's own clock."""

import math
from fractions import Fraction

from stlkit.language.ast import SECONDS_PER_UNIT
from stlkit.results.blocks import Chart

_CLOCK_STEPS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_SECONDS_PER_DAY = 86400
_LABEL_GAP = 3


def format_chart_time(chart: Chart, time: float) -> str:
    """Return `time` as explanations give it, without the date if all of `chart` is on one day."""
    text = chart.clock.format_time(time)
    return text.removeprefix(f"{get_common_date(chart)} ")


def get_common_date(chart: Chart) -> str:
    """Return the date that all times of `chart` have, or ""."""
    dates = {chart.clock.format_time(time).partition(" ")[0] for time in (chart.start, chart.end)}
    return dates.pop() if chart.clock.time_format == "date" and len(dates) == 1 else ""


def find_ticks(chart: Chart, width: float) -> list[tuple[float, str]]:
    """Return (time, label) for as many ticks as fit on an axis that is `width` characters wide."""
    clock, length = chart.clock, chart.end - chart.start
    origin = Fraction(repr(float(clock.origin))) + (clock.utc_offset or 0)
    for count in (10, 7, 5, 3, 2, 1):
        step = _round_step(chart, length / count)
        first, last = ((origin + Fraction(time)) / step for time in (chart.start, chart.end))
        times = [float(index * step - origin) for index in range(math.ceil(first), math.floor(last) + 1)]
        ticks = [(time, format_chart_time(chart, time)) for time in times]
        if step >= _SECONDS_PER_DAY:
            ticks = [(time, label.removesuffix(" 00:00:00")) for time, label in ticks]
        if all(len(label) + _LABEL_GAP <= width * step / length for _, label in ticks):
            break
    return ticks


def _round_step(chart: Chart, min_step: float) -> Fraction:
    clock, unit = chart.clock, Fraction(1)
    if clock.unit == "steps":
        min_step = max(min_step, 1)
    elif clock.unit == "s" and clock.time_format in SECONDS_PER_UNIT:
        unit = Fraction(repr(SECONDS_PER_UNIT[clock.time_format]))
    elif clock.unit == "s" and min_step > _SECONDS_PER_DAY:
        unit = Fraction(_SECONDS_PER_DAY)
    elif clock.unit == "s" and min_step > 10:
        return Fraction(next(step for step in _CLOCK_STEPS if step >= min_step))
    magnitude = unit * Fraction(10) ** math.floor(math.log10(min_step / unit))
    return next(factor * magnitude for factor in (1, 2, 5, 10, 20) if factor * magnitude >= min_step)
