"""The search's representation of formulas: trees of `and` and `or` over literals, with their margin on each row."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from stlkit_plugins.codeword.kernels import Float32Array

MAX_MARGIN = np.float32(1e4)

type Tree = Literal | Gate
type NodePath = tuple[int, ...]
type ClipBounds = tuple[Float32Array, Float32Array]


@dataclass(frozen=True, eq=False)
class Literal:
    """The margin `gain * (primitive - threshold)`. `table_parameters` is (column, gain, threshold) in table units."""

    feature_id: int
    threshold: float
    gain: float
    table_parameters: tuple[int, float, float]
    margins: Float32Array
    cost: float
    size: int  # The number of comparisons.


@dataclass(frozen=True, eq=False)
class Gate:
    is_conjunction: bool
    children: tuple[Tree, ...]

    @cached_property
    def margins(self) -> Float32Array:
        return reduce(np.minimum if self.is_conjunction else np.maximum, [child.margins for child in self.children])

    @cached_property
    def cost(self) -> float:
        return sum(child.cost for child in self.children)

    @cached_property
    def size(self) -> int:
        return sum(child.size for child in self.children)


def join_trees(is_conjunction: bool, *trees: Tree) -> Tree:
    """Join `trees` under one gate, flattening gates of the same kind."""
    children: list[Tree] = []
    for tree in trees:
        children += tree.children if isinstance(tree, Gate) and tree.is_conjunction == is_conjunction else (tree,)
    return Gate(is_conjunction, tuple(children)) if len(children) > 1 else children[0]


def iter_nodes(tree: Tree, path: NodePath = ()) -> Iterator[tuple[NodePath, Tree]]:
    yield path, tree
    if isinstance(tree, Gate):
        for index, child in enumerate(tree.children):
            yield from iter_nodes(child, (*path, index))


def list_literals(tree: Tree) -> list[tuple[NodePath, Literal]]:
    return [(path, node) for path, node in iter_nodes(tree) if isinstance(node, Literal)]


def replace_node(tree: Tree, path: NodePath, *replacement: Tree) -> Tree:
    """Replace the node at `path` with `replacement`, or remove it if none is given."""
    if isinstance(tree, Literal) or not path:
        return replacement[0]
    index, rest = path[0], path[1:]
    middle = (replace_node(tree.children[index], rest, *replacement),) if rest else replacement
    return join_trees(tree.is_conjunction, *tree.children[:index], *middle, *tree.children[index + 1 :])


def compute_clip_bounds(tree: Tree, path: NodePath) -> ClipBounds:
    """Return the floor and ceiling such that the tree's margin is that of the node at `path`, clipped to them."""
    floor, ceiling = np.full_like(tree.margins, -MAX_MARGIN), np.full_like(tree.margins, MAX_MARGIN)
    for index in path:
        assert isinstance(tree, Gate)
        siblings = Gate(tree.is_conjunction, tree.children[:index] + tree.children[index + 1 :])
        floor, ceiling = narrow_bounds(floor, ceiling, tree.is_conjunction, siblings.margins)
        tree = tree.children[index]
    return floor, ceiling


def narrow_bounds(
    floor: Float32Array, ceiling: Float32Array, is_conjunction: bool, sibling: Float32Array
) -> ClipBounds:
    """Return the clip bounds of a node that is joined to another, whose margins are `sibling`."""
    limit = np.minimum(np.maximum(sibling, floor), ceiling)
    return (floor, limit) if is_conjunction else (limit, ceiling)
