"""Sources of the logs to check. A source is read only when it is checked."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stlkit.io.options import ReadOptions
from stlkit.results.provenance import InputFile
from stlkit.signals import Log
from stlkit.signals.location import working_directory
lazy from stlkit.io import read_logs
lazy from stlkit.io.directories import FoundLogs

type LogReader = Callable[[Collection[str] | None], Iterable[Log]]
_LARGE_TEXT_BYTES, _LARGE_FILE_BYTES = 1 << 27, 1 << 22  # Any format but plain text may be compressed.


class LogSource(NamedTuple):
    """A file or a data set. `read_logs(columns)` returns its logs, which `expect` rules pool. None reads all.

    If `is_large`, it may not fit in memory. `ignored_files` were found with it, but are not logs.
    """

    name: str
    read_logs: LogReader
    is_large: bool = False
    ignored_files: Sequence[Path] = ()
    file: InputFile | None = None

    def get_input_file(self) -> InputFile:
        return self.file or InputFile(self.name)


@dataclass
class _FileReader:
    path: Path
    options: ReadOptions
    use_cache: bool
    cached_logs: Sequence[Log] = ()

    def __call__(self, columns: Collection[str] | None) -> Sequence[Log]:
        logs = self.cached_logs or read_logs(self.path, columns, **self.options.to_keywords())
        if self.use_cache:
            self.cached_logs = logs
        return logs


def make_file_sources(paths: Sequence[Path], options: ReadOptions) -> list[LogSource]:
    """Return a source for each path. A single file is cached for its plots, because it may be a pipe."""
    sources = []
    for path in paths:
        file = InputFile.from_path(str(path), working_directory.get() / path)
        sources.append(LogSource(str(path), _FileReader(path, options, len(paths) == 1), _is_large(path), file=file))
    if isinstance(paths, FoundLogs):
        sources[0] = sources[0]._replace(ignored_files=paths.ignored)
    return sources


def _is_large(path: Path) -> bool:
    with suppress(OSError, ValueError):  # Reading it reports the error.
        if (path := working_directory.get() / path).is_dir():
            return any(_is_large(child) for child in path.iterdir() if child.is_file())
        return path.stat().st_size > (_LARGE_TEXT_BYTES if path.suffix in (".csv", ".jsonl") else _LARGE_FILE_BYTES)
    return False
