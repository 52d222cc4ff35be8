"""The interface that every log format implements, whether built in or from a plugin."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol, runtime_checkable

from stlkit.io.options import ReadOptions
from stlkit.io.recordings.base import Recording
from stlkit.io.table.base import SignalNames, SourceTable
from stlkit.io.text import CHUNK_BYTES, TextSource, open_binary
from stlkit.signals import Log, Traces

type SourceData = Log | Traces | Recording | SourceTable

_HEAD_SIZE = 4096


@dataclass(frozen=True)
class LogFile:
    """A file to read. `name` is the path as the user wrote it, for messages.

    `content` is an absolute path, which no library mistakes for a URL, or the bytes of a pipe, which can be read once.
    """

    name: str
    content: Path | bytes

    def open(self) -> AbstractContextManager[IO[bytes]]:
        """Open the content as a seekable binary file. I/O errors inside the `with` block become `DataError`."""
        return open_binary(self.content, self.name)

    def read_head(self) -> bytes:
        """Return the first 4 kB of the content, decompressed. A directory has none."""
        if isinstance(self.content, Path) and self.content.is_dir():
            return b""
        return next(TextSource(self.content, self.name, None).iter_blocks(_HEAD_SIZE), b"")[:_HEAD_SIZE]

    @contextmanager
    def open_as_path(self, suffix: str = "") -> Iterator[Path]:
        """Yield the content's path, or that of a temporary copy if it is a pipe, is compressed or lacks `suffix`."""
        content = self.content
        if isinstance(content, Path) and (
            content.is_dir() or (content.name.endswith(suffix) and not self._is_compressed())
        ):
            yield content
            return
        with tempfile.TemporaryDirectory() as directory:
            with (path := Path(directory, f"log{suffix}")).open("wb") as copy:
                copy.writelines(TextSource(self.content, self.name, None).iter_blocks(CHUNK_BYTES))
            yield path

    def _is_compressed(self) -> bool:
        with self.open() as stream:
            return stream.read(_HEAD_SIZE) != self.read_head()

    def load_text(self, options: ReadOptions) -> TextSource:
        return TextSource(self.content, self.name, options.encoding, options.short_rows)


@runtime_checkable
class LogFormat(Protocol):
    """A file format. The `stlkit_formats` hook returns a list of instances."""

    @property
    def name(self) -> str:
        """The value of the `file_format` option that selects this format."""

    @property
    def extensions(self) -> Sequence[str]:
        """The file extensions that select this format, such as "ulg"."""

    def read(self, file: LogFile, signals: SignalNames, options: ReadOptions, /) -> SourceData:
        """Read `file`.

        Args:
            file: The file.
            signals: The names to decode, or None for all. It may be empty, or contain names that the file lacks.
            options: The user's options.

        Returns:
            A `Recording`, from which the reader decodes the channels that it needs; a `Log` whose `unread_names` lists
            the signals that were not decoded; or `Traces`. The built-in tabular formats return a `SourceTable`, whose
            time column and layout the reader then infers.

        Raises:
            DataError: The file is damaged or ambiguous.
        """


@runtime_checkable
class DetectableFormat(LogFormat, Protocol):
    """A format that is also recognized by content: in a file whose extension selects no format, or as a directory."""

    def matches(self, file: LogFile, /) -> bool:
        """Return whether `file` has this format. Its `content` may be the path of a directory."""
