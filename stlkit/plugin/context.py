"""The minimal implementation of `Context`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from stlkit.results.blocks import Block


class PlainContext:
    """A `Context` that runs sequentially, displays no progress, and collects what `show` receives in `blocks`."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.functions: Mapping[str, Callable[..., Any]] = {}

    def map[T, R](self, work: Callable[[T], R], items: Sequence[T], label: str) -> Iterator[R]:
        return map(work, items)

    def track[T](self, items: Sequence[T], label: str) -> Iterator[T]:
        return iter(items)

    def show(self, *blocks: Block) -> None:
        self.blocks.extend(blocks)
