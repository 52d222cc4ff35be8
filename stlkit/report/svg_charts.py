"""Draws a chart as inline SVG, which is much smaller and quicker than matplotlib's. Lengths are in pixels."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup, escape

from stlkit.report.downsampling import downsample_line, find_tone_runs, rasterize_intervals, rasterize_track
from stlkit.report.text import escape_control_characters
from stlkit.report.time_axis import find_ticks, format_chart_time
from stlkit.results.blocks import Chart, Line, Plot, Track
from stlkit.signals import Floats

_LEFT, _AXIS_WIDTH, _RIGHT = 90, 880, 30
_CHARACTER_WIDTH, _LINE_HEIGHT = 7.3, 16
_PLOT_HEIGHT, _FLAT_PLOT_HEIGHT, _TRACK_HEIGHT, _INDENT = 96, 48, 12, 14
_BUCKET_COUNT = _AXIS_WIDTH // 2
_MAX_MAGNITUDE = 1e300  # The range of an axis must be finite.
_TRUTH_HEIGHTS = {"true": _TRACK_HEIGHT, "changes": _TRACK_HEIGHT, "unknown": _TRACK_HEIGHT // 2, "false": 2}


def render_chart(chart: Chart) -> Markup:
    """Return `chart`, without its title and caption, as an `<svg>` element."""
    return _ChartDrawing(chart).render()


def _format_text(text: str, max_width: float) -> Markup:
    text, max_length = escape_control_characters(text), max(int(max_width / _CHARACTER_WIDTH), 4)
    if len(text) <= max_length:
        return escape(text)
    return Markup("{}…<title>{}</title>").format(text[: max_length - 1], text[:500])


def _format_bars(runs: Iterable[tuple[int, int]], top: float, height: float) -> str:
    return "".join(f"M{_LEFT + index} {top:g}h{length}v{height:g}h-{length}z" for index, length in runs)


class _ChartDrawing:
    """Appends elements from top to bottom. Text is a separate layer, above all lines."""

    def __init__(self, chart: Chart) -> None:
        self.chart, self.top = chart, 0.0
        self.shapes: list[str] = []
        self.texts: list[str] = []

    def render(self) -> Markup:
        chart, marker_tops = self.chart, self._draw_marker_labels()
        body_top = self.top
        for plot in chart.plots:
            self._draw_plot(plot)
        if chart.plots and chart.tracks:
            self._draw_time_labels()
        for track in chart.tracks:
            self._draw_track(track)
        grid = "".join(f"M{self._get_x(time):.1f} {body_top:g}V{self.top + 4:g}" for time, _ in self._find_ticks())
        self.shapes.insert(0, f'<path class="grid" d="{grid}"/>')
        for marker, top in zip(chart.markers, marker_tops, strict=True):
            self._add_path("marker", f"M{self._get_x(marker.time):.1f} {top:g}V{self.top:g}")
        self._draw_time_labels()
        view_box = f"0 0 {_LEFT + _AXIS_WIDTH + _RIGHT} {self.top:g}"
        return Markup(f'<svg class="chart" viewBox="{view_box}">{"".join(self.shapes + self.texts)}</svg>')

    def _find_ticks(self) -> list[tuple[float, str]]:
        return find_ticks(self.chart, _AXIS_WIDTH / _CHARACTER_WIDTH)

    def _get_x[T: (float, Floats)](self, time: T) -> T:
        return _LEFT + (time - self.chart.start) * (_AXIS_WIDTH / (self.chart.end - self.chart.start))

    def _add_path(self, style: str, path: str) -> None:
        if path:
            self.shapes.append(f'<path class="{style}" d="{path}"/>')

    def _add_text(self, style: str, x: float, y: float, text: str, max_width: float = _AXIS_WIDTH) -> None:
        self.texts.append(f'<text class="{style}" x="{x:.0f}" y="{y:.0f}">{_format_text(text, max_width)}</text>')

    def _draw_marker_labels(self) -> list[float]:
        """Each label takes the first row in which it overlaps no other. Return where each marker's line starts."""
        rows: list[list[tuple[float, float]]] = []
        tops: list[float] = []
        for label, time in self.chart.markers:
            text, x = f"{label} {format_chart_time(self.chart, time)}", self._get_x(time)
            width = _CHARACTER_WIDTH * len(text)
            left = min(max(x - width / 2, 0), _LEFT + _AXIS_WIDTH + _RIGHT - width)
            is_free = [all(left > end + 8 or left + width < start - 8 for start, end in row) for row in rows]
            if (index := [*is_free, True].index(True)) == len(rows):
                rows.append([])
            rows[index].append((left, left + width))
            self._add_text("bold middle", left + width / 2, _LINE_HEIGHT * index + 12, text)
            tops.append(_LINE_HEIGHT * (index + 1))
        self.top = _LINE_HEIGHT * len(rows)
        return tops

    def _draw_time_labels(self) -> None:
        self.top += _LINE_HEIGHT + 6
        for time, label in self._find_ticks():
            x = min(self._get_x(time), _LEFT + _AXIS_WIDTH + _RIGHT - _CHARACTER_WIDTH * len(label) / 2)
            self._add_text("tick middle", x, self.top - 5, label)

    def _draw_plot(self, plot: Plot) -> None:
        self.top += _LINE_HEIGHT + 4
        x = float(_LEFT)
        for index, label in enumerate([plot.y_label, *(line.label for line in plot.lines[1:])]):
            max_width = _AXIS_WIDTH / len(plot.lines) - _LINE_HEIGHT
            self._add_text(f"bold series{index}", x, self.top - 4, label, max_width)
            x += min(_CHARACTER_WIDTH * len(label), max_width) + _LINE_HEIGHT
        points = [downsample_line(line.x, line.y, _BUCKET_COUNT) for line in plot.lines]
        values = np.concatenate([*(y for _, y in points), [one.value for one in plot.thresholds], [*plot.value_labels]])
        values = values[np.isfinite(values)].clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        height = _FLAT_PLOT_HEIGHT if 0 < len(plot.value_labels) < 3 or low == high else _PLOT_HEIGHT
        margin = max(0.14 * (high - low) or abs(high) or 1, 1 / _MAX_MAGNITUDE)
        top, scale = self.top, height / (high - low + 2 * margin)

        def get_y(values: Floats) -> Floats:
            return np.asarray(top + (high + margin - values.clip(low - margin, high + margin)) * scale)

        cells = rasterize_intervals(plot.shaded, self.chart.start, self.chart.end, _AXIS_WIDTH)
        for tone in ("warning", "bad"):
            runs = [(index, length) for index, length, run_tone in find_tone_runs(cells) if run_tone == tone]
            self._add_path(f"shade {tone}", _format_bars(runs, top, height))
        self._add_path("frame", _format_bars([(0, _AXIS_WIDTH)], top, height))
        labels = plot.value_labels or _find_value_ticks(low - margin / 2, high + margin / 2, low == high)
        for y, label in _space_labels(get_y(np.array([*labels], float)), [*labels.values()]):
            self._add_path("grid", f"M{_LEFT - 4} {y:.1f}h{_AXIS_WIDTH + 4}")
            self._add_text("tick end", _LEFT - 7, y + 4, label, _LEFT)
        for index, (line, (times, line_values)) in enumerate(zip(plot.lines, points, strict=True)):
            self._add_path(f"line series{index}", self._format_line(line, times, get_y(line_values)))
        thresholds = [threshold for threshold in plot.thresholds if math.isfinite(threshold.value)]
        heights = get_y(np.array([threshold.value for threshold in thresholds], float))
        self._add_path("threshold", "".join(f"M{_LEFT} {y:.1f}h{_AXIS_WIDTH}" for y in heights))
        for y, label in _space_labels(heights, [threshold.label for threshold in thresholds]):
            self._add_text("end", _LEFT + _AXIS_WIDTH - 4, y - 3, label, _AXIS_WIDTH / 3)
        self.top += height

    def _format_line(self, line: Line, times: Floats, heights: Floats) -> str:
        """A NaN ends the line, and the last value is held to the end of the chart."""
        parts, previous = [], math.nan
        for x, y in zip(self._get_x(times).round(1).tolist(), heights.round(1).tolist(), strict=True):
            if math.isnan(previous):
                parts.append("" if math.isnan(y) else f"M{x:g} {y:g}h0")
            elif math.isnan(y):
                parts.append(f"H{x:g}")
            else:
                parts.append(f"L{x:g} {y:g}" if line.style == "line" else f"H{x:g}V{y:g}" * (y != previous))
            previous = y
        return "".join(parts) + f"H{_LEFT + _AXIS_WIDTH}" * (not math.isnan(previous))

    def _draw_track(self, track: Track) -> None:
        indent = min(_INDENT * track.depth, _AXIS_WIDTH // 2)
        self.top += _LINE_HEIGHT + 6
        self._add_text("formula", _LEFT + indent, self.top - 5, track.label, _AXIS_WIDTH - indent)
        self._add_path("lane", _format_bars([(0, _AXIS_WIDTH)], self.top, _TRACK_HEIGHT))
        runs = find_tone_runs(rasterize_track(track, self.chart.start, self.chart.end, _AXIS_WIDTH))
        for state, height in _TRUTH_HEIGHTS.items():
            bars = [(index, length) for index, length, run_state in runs if run_state == state]
            style = f"is-{state}" + " root" * (not track.depth)
            self._add_path(style, _format_bars(bars, self.top + _TRACK_HEIGHT - height, height))
        for window in track.windows:
            left, right = self._get_x(np.clip(window, self.chart.start, self.chart.end))
            self._add_path("window", f"M{left:.1f} {self.top - 2:g}H{right:.1f}v{_TRACK_HEIGHT + 4}H{left:.1f}z")
        self.top += _TRACK_HEIGHT


def _find_value_ticks(low: float, high: float, is_constant: bool) -> dict[float, str]:
    if is_constant or high - low < 1 / _MAX_MAGNITUDE:
        return {(low + high) / 2: f"{(low + high) / 2:z.6g}"}
    exponent = math.floor(math.log10((high - low) / 5))
    step = next(factor * 10.0**exponent for factor in (1, 2, 5, 10, 20) if 5 * factor * 10.0**exponent >= high - low)
    digits = min(max(math.floor(math.log10(max(abs(low), abs(high)))) - exponent + 1, 6), 17)
    values = (index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1))
    return {value: f"{value:z.{digits}g}" for value in values}


def _space_labels(heights: Floats, labels: Sequence[str]) -> list[tuple[float, str]]:
    """Return (height, label) pairs, with the labels that would overlap joined."""
    spaced: list[tuple[float, str]] = []
    for y, label in sorted(zip(heights.tolist(), labels, strict=True)):
        if spaced and y - spaced[-1][0] < 10:
            spaced[-1] = spaced[-1][0], f"{spaced[-1][1]}, {label}"
        else:
            spaced.append((y, label))
    return spaced
