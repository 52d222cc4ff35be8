"""The protocol of each kind of component, and of the values that components exchange."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from stlkit.language.ast import Formula
from stlkit.results.base import Result
from stlkit.results.blocks import Block
from stlkit.results.model_protocols import Model, SetModel
from stlkit.signals import Log, Traces


class Context(Protocol):
    """The services available to a running component."""

    @property
    def functions(self) -> Mapping[str, Callable[..., Any]]:
        """The plugin functions, which the engine needs to evaluate formulas from a spec."""

    def map[T, R](self, work: Callable[[T], R], items: Sequence[T], label: str) -> Iterator[R]:
        """Apply the picklable `work` to `items` in parallel, under the progress bar `label`; yield results in order."""

    def track[T](self, items: Sequence[T], label: str) -> Iterator[T]:
        """Yield `items`, advancing the progress bar `label`."""

    def show(self, *blocks: Block) -> None:
        """Append `blocks` to this step's section of every report."""


@runtime_checkable
class Data(Protocol):
    """Recordings, readable as logs for checking or as traces for learning."""

    @property
    def signal_names(self) -> Sequence[str]: ...

    def logs(self, signals: Collection[str] | None = None) -> Iterable[Log]: ...

    def traces(self) -> Traces: ...


@runtime_checkable
class Rules(Protocol):
    def rules(self) -> Mapping[str, Formula]:
        """Return the formulas, by name."""


@runtime_checkable
class Savable(Protocol):
    def to_spec(self) -> str:
        """Return the text that a `save` step writes: a complete `.stl` file, with its `format` line."""


@runtime_checkable
class Source(Protocol):
    def load(self) -> Data: ...


@runtime_checkable
class Learner(Protocol):
    def learn(self, traces: Traces, context: Context) -> Model | Rules: ...


@runtime_checkable
class Calibrator(Protocol):
    def calibrate(self, traces: Traces, context: Context) -> SetModel: ...


@runtime_checkable
class PairScorer(Protocol):
    def score(self, cause: NDArray[np.bool_], effect: NDArray[np.bool_]) -> float:
        """Return how strongly `cause` drives `effect`. Both are truth values of shape (traces, steps)."""


@runtime_checkable
class GraphBuilder(Protocol):
    def build(self, traces: Traces, context: Context) -> Result: ...


@runtime_checkable
class Reporter(Protocol):
    def render(self, results: Mapping[str, Result]) -> str: ...


@runtime_checkable
class Function(Protocol):
    def __call__(self, *values: Any) -> Any:
        """Return the elementwise result for `values`, which are arrays or tensors."""
