"""The `Context` of a component that a command or a spec runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from stlkit.pipeline.executor import ordered_map
from stlkit.plugin import PlainContext


class ProgressListener:
    """Receives progress events. This base class ignores them."""

    def step(self, label: str) -> AbstractContextManager[None]:
        return nullcontext()

    def track[T](self, items: Iterable[T], total: int, label: str) -> Iterator[T]:
        return iter(items)


class ParallelContext(PlainContext):
    """Distributes work over local processes or the Dask scheduler at `cluster`, and reports it to `progress`."""

    def __init__(self, cluster: str | None = None, progress: ProgressListener | None = None) -> None:
        super().__init__()
        self.cluster, self.progress = cluster, progress or ProgressListener()

    def map[T, R](self, work: Callable[[T], R], items: Sequence[T], label: str) -> Iterator[R]:
        return self.progress.track(ordered_map(work, items, self.cluster), len(items), label)

    def track[T](self, items: Sequence[T], label: str) -> Iterator[T]:
        return self.progress.track(items, len(items), label)
