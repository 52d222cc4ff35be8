"""Formats the tracks of a chart as lines of characters, one for each cell of its time axis."""

from collections.abc import Iterator

from stlkit.report.downsampling import rasterize_track
from stlkit.report.time_axis import find_ticks, format_chart_time, get_common_date
from stlkit.results.blocks import Chart, Track
from stlkit.results.formatting import format_count

_GLYPHS = {"true": "█", "false": "▁", "unknown": "▒", "changes": "│", "outside": " "}


def format_track_lines(chart: Chart, width: int) -> Iterator[tuple[Track | None, list[str]]]:
    """Yield each track with its lines, and then None with the lines of the axis, the markers and the legend."""
    states: set[str] = set()
    for track in chart.tracks:
        states.update(cells := rasterize_track(track, chart.start, chart.end, width))
        lines = ["".join(_GLYPHS[cell] for cell in cells).rstrip()]
        for window in track.windows[:1]:
            first, last = (_get_column(chart, time, width) for time in window)
            lines.append(" " * first + ("├" + "─" * (last - first - 1) + "┤" if last > first else "┤"))
        yield track, lines
    axis = ""
    for time, label in find_ticks(chart, width):
        if len(axis) <= (column := _get_column(chart, time, width)) < width - len(label):
            axis = f"{axis.ljust(column)}│{label}"
    lines = [axis] * bool(axis)
    for label, time in sorted(chart.markers, key=lambda marker: marker.time):
        text, column = f"{label} {format_chart_time(chart, time)}", _get_column(chart, time, width)
        lines.append(f"{' ' * column}▲ {text}" if column + len(text) + 2 <= width else f"{text} ▲".rjust(column + 1))
    legend = [f"{glyph} {state}" for state, glyph in _GLYPHS.items() if state in states and glyph != " "]
    legend += ["├┤ window"] * any(track.windows for track in chart.tracks) + [get_common_date(chart)]
    lines.append("  ".join(legend).rstrip())
    if chart.omitted_track_count:
        lines.append(f"... and {format_count(chart.omitted_track_count, 'more subformula')}, not shown.")
    yield None, lines


def _get_column(chart: Chart, time: float, width: int) -> int:
    return min(max(int(round((time - chart.start) / (chart.end - chart.start) * width, 6)), 0), width - 1)
