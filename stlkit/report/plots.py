"""Draws figures and diagrams with matplotlib, for HTML pages and for `.plot()`. Lengths are in inches."""

import io
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
lazy import matplotlib.pyplot as pyplot

from stlkit.errors import StlkitError
from stlkit.report.downsampling import downsample_line, find_tone_runs, rasterize_intervals
from stlkit.report.text import escape_control_characters
from stlkit.results.base import Result
from stlkit.results.blocks import Figure, Graph, Line, MarkedInterval, Plot, Threshold
lazy from stlkit.report.diagrams import GraphDrawing

MAX_FIGURES = 60
_WIDTH, _TITLE_HEIGHT = 9.6, 0.35
_MAX_LABEL_LENGTH = 24
_MAX_LINES_PER_LABEL = 30
_BUCKET_COUNT = 700
_TONE_COLORS = {"good": "#1a7f37", "bad": "#cf222e", "warning": "#bf8700", "faint": "#aab1b9"}
_PALETTE = ("#1f6fb4", "#e07b00", "#2a9d8f", "#8e5bb5", "#8c564b", "#d667ad", "#6b7a1e", "#17a2c4")
_ROTATED_LABELS = {"rotation": 90, "ha": "right", "va": "center", "rotation_mode": "anchor"}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A `$` in a user's name is literal.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "stlkit",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8c959f",
    "axes.formatter.useoffset": False,
    "axes.xmargin": 0.01,
    "axes.ymargin": 0.12,
    "legend.frameon": False,
}


@contextmanager
def _apply_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser supplies glyphs that matplotlib's fonts lack.
        yield


def render_svg(block: Figure | Graph) -> str:
    """Return `block`, without its title, as an `<svg>` element."""
    output, (height, draw) = io.StringIO(), _prepare_drawing(block)
    with _apply_style():
        draw(canvas := matplotlib.figure.Figure(figsize=(_WIDTH, height)))
        canvas.savefig(output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    element = output.getvalue()[output.getvalue().index("<svg") :]
    # Path coordinates are truncated to one decimal to reduce the page size.
    return re.sub(r'<path d="[^"]*', lambda path: re.sub(r"(\.\d)\d+| (?=\n)", r"\1", path[0]), element)


def plot_result(result: Result) -> Any:
    """Draw the figures and graphs of `result` on one pyplot figure. Raises `StlkitError` if there are none."""
    blocks = [block for block in result.get_blocks() if isinstance(block, Figure | Graph)]
    if not (blocks := [*blocks, *result.get_figures()][:MAX_FIGURES]):
        raise StlkitError("This result has nothing to plot.", "Print it, or use `.to_frame()`.")
    drawings = list(map(_prepare_drawing, blocks))
    heights = [height for body_height, _ in drawings for height in (_TITLE_HEIGHT, body_height)]
    with _apply_style():
        canvas = pyplot.figure(figsize=(_WIDTH, sum(heights)))
        subfigures: Any = canvas.subfigures(len(heights), height_ratios=heights, hspace=0)
        for title, body, block, (_, draw) in zip(subfigures[::2], subfigures[1::2], blocks, drawings, strict=True):
            title.text(0.5, 0.3, escape_control_characters(block.title)[:110], ha="center", fontweight="bold")
            draw(body)
    return canvas


def _prepare_drawing(block: Figure | Graph) -> tuple[float, Callable[[Any], None]]:
    """Return the height of `block`, and a function that draws it on a canvas of that height."""
    if isinstance(block, Graph):
        drawing = GraphDrawing(block, _WIDTH)
        return drawing.height, drawing.draw_graph
    height = _compute_bottom_margin(block) + 1.7 * max(len(block.plots), 1)
    return height, partial(_draw_figure, block, height)


def _measure_rotated_labels(figure: Figure) -> int:
    """Return the length of the longest category if the categories must be rotated to fit, else 0."""
    length = min(max(map(len, figure.categories), default=0), _MAX_LABEL_LENGTH)
    return length if length * len(figure.categories) > 80 else 0


def _compute_bottom_margin(figure: Figure) -> float:
    return 0.55 + 0.072 * _measure_rotated_labels(figure)


def _draw_figure(figure: Figure, height: float, canvas: Any) -> None:
    """Margins are fixed, because automatic layout is slower than the drawing itself and misaligns figures."""
    legend_labels = {line.label for plot in figure.plots for line in plot.lines if line.label != plot.y_label}
    legend_width = 0.5 + 0.075 * min(max(map(len, legend_labels)), _MAX_LABEL_LENGTH) if any(legend_labels) else 0
    margins = {"left": 1.05 / _WIDTH, "right": 1 - (0.2 + legend_width) / _WIDTH, "hspace": 0.12}
    margins |= {"bottom": _compute_bottom_margin(figure) / height, "top": 1 - 0.15 / height}
    panels = canvas.subplots(max(len(figure.plots), 1), sharex=True, squeeze=False, gridspec_kw=margins)[:, 0]
    labels = dict.fromkeys(line.label for plot in figure.plots for line in plot.lines if line.tone == "plain")
    colors = {label: _PALETTE[index % len(_PALETTE)] for index, label in enumerate(labels)}
    previous_legend: list[str] = []
    for axes, plot in zip(panels, figure.plots, strict=False):
        handles = _draw_lines(axes, plot, colors)
        if list(handles) not in (previous_legend, [plot.y_label]):
            previous_legend = list(handles)
            _draw_legend(axes, handles)
    panels[-1].locator_params("x", steps=[1, 2, 5, 10])
    if categories := [escape_control_characters(name)[:_MAX_LABEL_LENGTH] for name in figure.categories]:
        style = _ROTATED_LABELS if _measure_rotated_labels(figure) else {}
        panels[-1].set_xticks(range(len(categories)), categories, **style)
        panels[-1].set_xlim(-0.5, len(categories) - 0.5)
    x_limits = panels[-1].get_xlim()
    for axes, plot in zip(panels, figure.plots, strict=False):
        _shade_intervals(axes, plot.shaded, *x_limits)
        _draw_thresholds(axes, plot.thresholds, *x_limits)
    panels[-1].set(xlim=x_limits, xlabel=escape_control_characters(figure.x_label))


def _wrap_label(text: str, width: int) -> str:
    return textwrap.fill(escape_control_characters(text), width, max_lines=3, placeholder=" ...")


def _draw_lines(axes: Axes, plot: Plot, colors: dict[str, str]) -> dict[str, Any]:
    """Draw at most `_MAX_LINES_PER_LABEL` curves per label, and return a legend handle for each label."""
    counts: Counter[str] = Counter()
    lines: list[Line] = []
    for line in plot.lines:
        counts[line.label] += 1
        if counts[line.label] <= _MAX_LINES_PER_LABEL or len(line.x) <= 2:
            lines.append(line)
    bucket_count, handles = max(60, min(_BUCKET_COUNT, 2 * _BUCKET_COUNT // max(len(lines), 1))), {}
    for line in sorted(lines, key=lambda line: line.tone != "faint"):
        is_overlaid = counts[line.label] > 3 and len(line.x) > 2
        (handles[line.label],) = axes.plot(
            *downsample_line(np.asarray(line.x, float), np.asarray(line.y, float), bucket_count),
            color=_TONE_COLORS.get(line.tone) or colors[line.label],
            alpha=0.55 if is_overlaid else 1,
            linewidth=0.8 if is_overlaid else 1.3,
            linestyle="none" if line.style == "points" else "-",
            drawstyle="steps-post" if line.style == "held" else "default",
            marker="o" if line.style == "points" or len(line.x) == 1 else None,
            markersize=4 if line.tone == "plain" else 7,
            zorder=4 if line.style == "points" else 2,
        )
    if plot.value_labels:
        axes.set_yticks(list(plot.value_labels), [_wrap_label(label, 12) for label in plot.value_labels.values()])
    axes.set_ylabel(_wrap_label(plot.y_label, 22))
    return {label: handles[label] for label in counts if label}


def _draw_legend(axes: Axes, handles: dict[str, Any]) -> None:
    if labels := list(handles)[: len(_PALETTE)]:
        texts = [_wrap_label(label, _MAX_LABEL_LENGTH) for label in labels]
        axes.legend([handles[label] for label in labels], texts, loc="upper left", bbox_to_anchor=(1, 1))


def _shade_intervals(axes: Axes, intervals: Sequence[MarkedInterval], start: float, end: float) -> None:
    visible: list[MarkedInterval] = [
        (left, right, "good" if tone == "plain" else tone)
        for left, right, tone in intervals
        if right >= start and left <= end
    ]
    runs, width = find_tone_runs(rasterize_intervals(visible, start, end, _BUCKET_COUNT)), (end - start) / _BUCKET_COUNT
    for tone, color in _TONE_COLORS.items():
        if bars := [(start + index * width, length * width) for index, length, run_tone in runs if run_tone == tone]:
            transform = axes.get_xaxis_transform()
            axes.broken_barh(bars, (0, 1), transform=transform, color=color, alpha=0.2, linewidth=1.2, zorder=0)


def _draw_thresholds(axes: Axes, thresholds: Sequence[Threshold], start: float, end: float) -> None:
    for threshold in (threshold for threshold in thresholds if np.isfinite(threshold.value)):
        left, right = np.clip(threshold.window or (start, end), start, end)
        marker = "|" if threshold.window else None
        axes.plot([left, right], [threshold.value] * 2, "--", color="#24292f", linewidth=1.1, marker=marker)
        if threshold.window:
            axes.axvspan(left, right, color="#57606a", alpha=0.1 / len(thresholds), linewidth=0, zorder=0)
        in_right_half = left + right > start + end
        axes.annotate(
            escape_control_characters(threshold.label)[:70],
            (right if in_right_half else left, threshold.value),
            xytext=(-3 if in_right_half else 3, 4),
            textcoords="offset points",
            ha="right" if in_right_half else "left",
            fontsize=8,
            bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1},
        )
