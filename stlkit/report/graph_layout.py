"""Positions a graph's nodes, with sources above targets, and routes its arrows around them. Lengths are in inches."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from stlkit.results.blocks import Graph
from stlkit.signals import Floats

ROW_HEIGHT = 0.95
_CURVATURES = (0, 0.15, -0.15, 0.3, -0.3, 0.45, -0.45, 0.65, -0.65, 0.9, -0.9)

type Point = tuple[float, float]
type _Rows = list[list[str]]


class Arc(NamedTuple):
    """A quadratic Bézier curve, whose control point is offset sideways by `curvature` times its length."""

    start: Point
    end: Point
    curvature: float

    def sample_points(self, count: int) -> Floats:
        start, end, t = np.array(self.start), np.array(self.end), np.linspace(0, 1, count)[:, None]
        control = (start + end) / 2 + self.curvature * (end - start)[::-1] * (1, -1)
        return np.asarray((1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end)

    @property
    def midpoint(self) -> Floats:
        return np.asarray(self.sample_points(3)[1])


def position_nodes(graph: Graph, width: float, node_width: float) -> dict[str, Point]:
    """Pack the connected components side by side, tallest first, into as many horizontal bands as `width` requires."""
    max_columns, dag = max(1, int(width // (node_width + 0.3))), _make_acyclic(graph)
    components = [[node for node in dag if node in component] for component in nx.weakly_connected_components(dag)]
    bands: list[list[_Rows]] = [[]]
    for rows in sorted((_assign_rows(dag, component, max_columns) for component in components), key=len, reverse=True):
        if sum(map(_count_columns, bands[-1])) + _count_columns(rows) > max_columns:
            bands.append([])
        bands[-1].append(rows)
    positions, top = {}, 0
    for band in filter(None, bands):
        column_width, left = width / sum(map(_count_columns, band)), 0.0
        for rows in band:
            span = column_width * _count_columns(rows)
            for level, row in enumerate(rows):
                for index, node in enumerate(row):
                    positions[node] = left + span * (index + 0.5) / len(row), (top + level + 0.5) * ROW_HEIGHT
            left += span
        top += len(band[0])
    return positions


def _count_columns(rows: _Rows) -> int:
    return max(map(len, rows))


def _make_acyclic(graph: Graph) -> nx.DiGraph:
    dag = nx.DiGraph()
    dag.add_nodes_from([*graph.nodes, *(node for arrow in graph.edges for node in arrow[:2])])
    for source, target, _ in graph.edges:
        if not nx.has_path(dag, target, source):
            dag.add_edge(source, target)
    return dag


def _assign_rows(dag: nx.DiGraph, component: Sequence[str], max_columns: int) -> _Rows:
    generations = nx.topological_generations(dag.subgraph(component))
    levels = {node: level for level, nodes in enumerate(generations) for node in nodes}
    for node in component:
        if not dag.pred[node]:  # A root goes one level above its highest successor.
            levels[node] = min((levels[target] for target in dag.succ[node]), default=1) - 1
    rows: _Rows = []
    relative_x: dict[str, float] = {}

    def compute_barycenter(node: str) -> float:
        return float(np.mean([relative_x[source] for source in dag.pred[node]] or [1]))

    for level in sorted(set(levels.values())):
        nodes = sorted((node for node in component if levels[node] == level), key=compute_barycenter)
        for start in range(0, len(nodes), max_columns):
            rows.append(row := nodes[start : start + max_columns])
            relative_x |= {node: (index + 0.5) / len(row) for index, node in enumerate(row)}
    return rows


def route_arrows(graph: Graph, positions: Mapping[str, Point], widths: Mapping[str, float], width: float) -> list[Arc]:
    """For each arrow, return the flattest arc with the fewest collisions with nodes, labels and the border."""
    centers = np.array(list(positions.values())).reshape(-1, 2)
    half_sizes = np.array([(widths[node] / 2 + 0.1, 0.27) for node in positions]).reshape(-1, 2)
    canvas_size = np.array([width, centers[:, 1].max(initial=0) + ROW_HEIGHT / 2])
    arcs, midpoints = [], [np.full(2, np.inf)]
    for source, target, _ in graph.edges:
        is_obstacle = [node not in (source, target) for node in positions]
        candidates = [Arc(positions[source], positions[target], curvature) for curvature in _CURVATURES]
        collision_counts = [
            (np.abs(points[:, None] - centers[is_obstacle]) < half_sizes[is_obstacle]).all(axis=2).sum()
            + 2 * (np.abs(points[len(points) // 2] - midpoints).max(axis=1) < 0.2).any()
            + ((points < 0) | (points > canvas_size)).sum()
            for points in (arc.sample_points(41) for arc in candidates)
        ]
        arcs.append(candidates[int(np.argmin(collision_counts))])
        midpoints.append(arcs[-1].midpoint)
    return arcs
