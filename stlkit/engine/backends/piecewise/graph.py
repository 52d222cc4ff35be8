"""The nodes of a network and their inputs, regardless of the formulas that they evaluate."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from stlkit.engine.backends.piecewise import queues
from stlkit.engine.backends.piecewise.hosts import HostOperator
from stlkit.engine.backends.piecewise.queues import NODE_DTYPE, Node
from stlkit.engine.context import Functions
from stlkit.engine.ir import (
    Leaf,
)

CLOCK_NODE, NEVER_READ = 0, 2**62
_READS_RIGHT = queues.MERGE, queues.SAMPLE, queues.HOLD, queues.RATE, queues.LEFT_LIMIT


class Column(NamedTuple):
    """An input: a pointwise leaf's `values`, a signal's text `codes`, or the marks of its samples.

    `text_codes` are compared with a literal, and so are those of the signal's text view if it has one.
    `samples` is unknown at a missing sample, and `known_samples` wherever the signal is.
    """

    kind: Literal["values", "codes", "text_codes", "samples", "known_samples"]
    leaf: Leaf


class NodeGraph:
    """Nodes in topological order. Equal ones are shared, unless Python reads or rewrites them."""

    def __init__(self) -> None:
        self.columns: dict[Column, int] = {}
        self.hosts: list[tuple[int, list[int], Callable[[Functions | None], HostOperator]]] = []
        self.waiting: set[int] = set()
        self.taps: set[int] = set()
        self.on_row_axis: set[int] = set()  # Nodes whose time is the row index.
        self._nodes, self._indices = [Node(queues.CLOCK, retained=NEVER_READ)], dict[bytes, int]()

    def _link_nodes(self) -> tuple[Any, Any]:
        readers: list[list[int]] = [[] for _ in self._nodes]
        for index, node in enumerate(self._nodes):
            if node.kind not in (queues.CLOCK, queues.HOST):
                readers[node.left].append(2 * index)
            if node.kind in _READS_RIGHT:
                readers[node.right].append(2 * index + 1)
        nodes = np.frombuffer(bytearray().join(self._nodes), NODE_DTYPE)
        nodes["stop_reader"] = np.cumsum([len(entries) for entries in readers])
        nodes["first_reader"][1:] = nodes["stop_reader"][:-1]
        return nodes, np.array([entry for entries in readers for entry in entries], np.int64)

    def _add_node(self, kind: int, left: int, right: int | None = None, sign: float = 1.0, **fields: Any) -> int:
        operands = [left, left if right is None else right]
        if is_waiting := not self.waiting.isdisjoint(operands):
            operands = [operand if operand in self.waiting else self._add_tap(operand) for operand in operands]
        fields = {"right_sign": sign, "retained": NEVER_READ, "scale": 1.0} | fields
        node = Node(kind, left=operands[0], right=operands[1], left_sign=sign, **fields)
        # A node that Python reads or rewrites is private.
        is_private = not node.retained or ("column" in fields and kind != queues.INPUT)
        index = len(self._nodes) if is_private else self._indices.setdefault(bytes(node), len(self._nodes))
        if index == len(self._nodes):
            self._nodes.append(node)
        if is_waiting:
            self.waiting.add(index)
        if kind == queues.SAMPLE or (kind != queues.HOLD and left in self.on_row_axis):
            self.on_row_axis.add(index)
        return index

    def _add_merge(self, operation: int, left: int, right: int | None = None, **fields: Any) -> int:
        return self._add_node(queues.MERGE, left, right, operation=operation, **fields)

    def _add_tap(self, node: int, sign: float = 1.0) -> int:
        # `column` only distinguishes a tap from other copies.
        key = bytes(Node(-1, left=node, left_sign=sign))
        if key not in self._indices:
            self._indices[key] = self._add_merge(queues.COPY, node, sign=sign, column=0)
            self.taps.add(self._indices[key])
        return self._indices[key]

    def _add_input(self, column: Column, operation: int = queues.COPY, **fields: Any) -> int:
        index = self.columns.setdefault(column, len(self.columns))
        return self._add_node(queues.INPUT, CLOCK_NODE, operation=operation, column=index, **fields)

    def _add_constant(self, value: float) -> int:
        return self._add_node(queues.INPUT, CLOCK_NODE, operation=queues.CONSTANT, threshold=value)

    def add_host(self, operands: Sequence[int], create: Callable[[Functions | None], HostOperator]) -> int:
        """Return a node that Python computes from the nodes `operands`."""
        copies = [self._add_merge(queues.COPY, operand, retained=0) for operand in operands]
        node = self._add_node(queues.HOST, CLOCK_NODE, column=0)
        self.hosts.append((node, copies, create))
        return node
