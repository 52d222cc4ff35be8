"""Draws a graph. Labels are too long to place on arrows, so arrows are numbered and a legend lists the labels."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from stlkit.report.graph_layout import ROW_HEIGHT, position_nodes, route_arrows
from stlkit.report.text import escape_control_characters
from stlkit.results.blocks import Graph

_CHARACTER_WIDTH, _LINE_HEIGHT = 0.075, 0.19
_MAX_LABELS = 60
_ARROW_STYLE: dict[str, Any] = {"mutation_scale": 13, "color": "#57606a", "zorder": 4}
_BADGE_BOX = {"boxstyle": "round,pad=0.25,rounding_size=0.6", "facecolor": "white", "edgecolor": "#8c959f", "lw": 0.6}


class GraphDrawing:
    """The layout of `graph` at `width` inches, which determines `height` before anything is drawn."""

    def __init__(self, graph: Graph, width: float) -> None:
        self.graph, self.width = graph, width
        self.node_lines = {
            node: textwrap.wrap(escape_control_characters(node), 26, max_lines=3, placeholder="...")
            for node in [*graph.nodes, *(node for arrow in graph.edges for node in arrow[:2])]
        }
        self.node_widths = {
            node: 0.2 + _CHARACTER_WIDTH * max(map(len, lines), default=0) for node, lines in self.node_lines.items()
        }
        self.positions = position_nodes(graph, width, max(self.node_widths.values(), default=1))
        labelled = [index for index, arrow in enumerate(graph.edges) if arrow[2]][:_MAX_LABELS]
        self.legend = {index: _wrap_legend_entry(*graph.edges[index], index < len(graph.arrows)) for index in labelled}
        self.legend_top = max((y for _, y in self.positions.values()), default=0) + ROW_HEIGHT / 2
        self.height = self.legend_top + _LINE_HEIGHT * (sum(map(len, self.legend.values())) + 0.3 * len(self.legend))

    def draw_graph(self, canvas: Any) -> None:
        axes = canvas.add_axes((0, 0, 1, 1), xlim=(0, self.width), ylim=(self.height, 0))
        axes.set_axis_off()
        connected = {node for arrow in self.graph.edges for node in arrow[:2]}
        boxes = {node: self._draw_node(axes, node, node in connected) for node in self.positions}
        arcs = route_arrows(self.graph, self.positions, self.node_widths, self.width)
        for index, ((source, target, _), (start, end, curvature)) in enumerate(
            zip(self.graph.edges, arcs, strict=True)
        ):
            style = {"connectionstyle": f"arc3,rad={-curvature}", **_ARROW_STYLE}  # Negated: the y axis points down.
            style["arrowstyle"] = "-|>" if index < len(self.graph.arrows) else "-"
            axes.add_artist(FancyArrowPatch(start, end, patchA=boxes[source], patchB=boxes[target], **style))
        y = self.legend_top + _LINE_HEIGHT / 2
        for index, lines in self.legend.items():
            for position in arcs[index].midpoint, (0.15, y):
                axes.text(*position, str(index + 1), ha="center", va="center", fontsize=7.5, bbox=_BADGE_BOX, zorder=5)
            for line in lines:
                axes.text(0.35, y, line, va="center")
                y += _LINE_HEIGHT
            y += 0.3 * _LINE_HEIGHT

    def _draw_node(self, axes: Axes, node: str, is_connected: bool) -> Any:
        fill, border = ("#e7f0fa", "#1f6fb4") if is_connected else ("#f6f8fa", "#aab1b9")
        box = {"boxstyle": "round,pad=0.5", "facecolor": fill, "edgecolor": border}
        text = "\n".join(self.node_lines[node]) or " "
        return axes.text(*self.positions[node], text, ha="center", va="center", bbox=box).get_bbox_patch()


def _wrap_legend_entry(source: str, target: str, label: str, is_directed: bool) -> list[str]:
    named = f"{source} {'→' if is_directed else '—'} {target}: {label}"
    return textwrap.wrap(escape_control_characters(label if is_directed and source in label else named), 125)
