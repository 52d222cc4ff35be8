"""The interface between the reader and a format of separately timed channels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from stlkit.signals import Clock


@dataclass(frozen=True, eq=False)
class Channel:
    """A signal of a `Recording`, before it is decoded.

    Attributes:
        name: The full name, such as `odom.pose.x`. Any unique dotted suffix of it selects the channel too.
        key: Whatever the format needs to decode the channel.
        unit: The unit of the values.
        sample_count: The number of samples, if the metadata has it.
        aliases: Other names. If channels share `name`, each is listed under its first alias that is unique.
    """

    name: str
    key: Any = None
    unit: str = ""
    sample_count: int | None = None
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Samples:
    """A decoded channel.

    Attributes:
        time: The timestamps; see `Recording.ticks_per_second`. Channels of one topic should share the object.
        values: Numbers, Booleans or text. NaN is unknown until the next sample.
        invalid: True for each sample that the file marks invalid, which is then unknown too.
        value_table: The text of each raw value that has one.
        raw_values: What `value_table` is looked up with, if not `values`.
        dropout_times: Times from which the channel is unknown until its next sample.
    """

    time: NDArray[Any]
    values: NDArray[Any]
    invalid: NDArray[Any] | None = None
    value_table: Mapping[float, str] | None = None
    raw_values: NDArray[Any] | None = None
    dropout_times: Sequence[float] | NDArray[Any] = ()


class Recording(ABC):
    """An open file. The reader resolves signal names, calls `decode_channels` and builds the log.

    Attributes:
        description: The format, for messages, such as "a PX4 ULog".
        channels: All of the file's signals.
        resources: Closed when the reader has finished.
        warnings: Sentences about damage or loss, which `inspect` shows.
        is_truncated: The end of the file is lost, so every signal is unknown after the last timestamp.
        clock: The unit of time, and the origin that timestamps count from.
        ticks_per_second: The resolution of integer timestamps. Floats are in the unit of `clock`.
        start_time: When logging began. Earlier samples were latched then, and move to the start of the log.
    """

    is_truncated = False
    clock = Clock("s")
    ticks_per_second = 1
    start_time: float | None = None

    def __init__(self, description: str, channels: Iterable[Channel] = ()) -> None:
        self.description, self.channels = description, list(channels)
        self.resources = ExitStack()
        self.warnings: list[str] = []

    @property
    def signal_names(self) -> Sequence[str]:
        return [channel.name for channel in self.channels]

    @abstractmethod
    def decode_channels(self, channels: Sequence[Channel]) -> Iterable[Samples]:
        """Return the samples of each of `channels`, in order. Raises `DataError` if one cannot be decoded."""

    def get_topic_times(self) -> Iterable[NDArray[Any]]:
        """Return the sorted timestamps of each topic that was not decoded: at least its first and last eight.

        They extend the log, so that a signal that stops before the others is unknown afterwards.
        """
        return ()

    def explain_missing_signal(self, name: str) -> str | None:
        """Return why the file may contain the signal `name` although no channel matches it, if there is a reason."""
        return None
