"""Expansion of paths, glob patterns and directories into logs. Every other file of a directory is listed as ignored."""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from stlkit.errors import DataError
from stlkit.io import registry
from stlkit.io.formats.csv.header import is_data_value
from stlkit.io.formats.jsonl import is_json
from stlkit.io.options import ReadOptions
from stlkit.io.registry import get_extension, get_stem, is_plugin_log, open_source, resolve_path
from stlkit.io.table.base import SourceTable
from stlkit.io.table.names import may_be_time_name
from stlkit.io.text import TextSource, translate_read_errors

_AMBIGUOUS_EXTENSIONS = ("txt", "log", "json", "out", "")  # These are notes or settings as often as tables.
_DOCUMENT_NAME = re.compile(r"readme|licen[cs]e|notes?|changelog", re.IGNORECASE)


class FoundLogs(list[Path]):
    """The paths of logs. `ignored` are the other files of the directories that were searched."""

    ignored: list[Path]


def find_logs(patterns: Iterable[str | Path], **options: Any) -> FoundLogs:
    """Expand paths, glob patterns and directories to distinct logs. A directory of topics is one log.

    Raises `DataError` if a pattern matches no file or a directory contains no log.
    """
    logs: dict[str, Path] = {}
    ignored: dict[str, Path] = {}
    for path in (path for pattern in patterns for path in _expand_pattern(pattern)):
        search = _DirectorySearch(ReadOptions.from_keywords(options))
        for log in search.find_logs(path) if os.path.isdir(path) else [path]:
            logs.setdefault(os.path.realpath(log), log)
        ignored |= {os.path.realpath(other): other for other in search.others}
    found = FoundLogs(logs.values())
    found.ignored = _sort_naturally(path for key, path in ignored.items() if key not in logs)
    return found


def has_log_extension(path: Path, options: ReadOptions) -> bool:
    """Return whether the name of `path` is that of a log, and of nothing else."""
    extension = get_extension(path)
    return extension not in _AMBIGUOUS_EXTENSIONS and registry.find_format(extension, options) is not None


def list_directory(directory: Path, options: ReadOptions) -> tuple[list[Path], list[Path], list[Path]]:
    """Return the files that are tables by their extension, the subdirectories, and the other or hidden entries."""
    with translate_read_errors(str(directory)), os.scandir(resolve_path(directory)) as entries:
        is_directory = {directory / entry.name: entry.is_dir() for entry in entries}
    visible = _sort_naturally(path for path in is_directory if not _is_hidden(path))
    files = [path for path in visible if not is_directory[path] and registry.is_table(path, options)]
    tables = [path for path in files if get_extension(path) != "txt"]
    texts = [] if tables else [path for path in files if not _DOCUMENT_NAME.fullmatch(get_stem(path))]
    tables = texts if any(_read_schema(path, options) for path in _subsample_paths(texts)) else tables
    subdirectories = [path for path in visible if is_directory[path]]
    return tables, subdirectories, list(is_directory.keys() - {*tables, *subdirectories})


class _DirectorySearch:
    """`tables` are the tabular logs and topics of a tree, and `others` its files that are neither."""

    def __init__(self, options: ReadOptions) -> None:
        self.options, self.visited = options, set[Path]()
        self.tables: list[Path] = []
        self.others: list[Path] = []

    def find_logs(self, root: Path) -> list[Path]:
        self.visited.update(Path(os.path.realpath(resolve_path(root))).parents)  # A link may point above the root.
        logs = self._walk_directory(root)
        candidates = [path for path in self.others if not _is_hidden(path) and not resolve_path(path).is_dir()]
        if extra_logs := candidates and self._select_logs(candidates):
            logs = _sort_naturally(logs + extra_logs)
        if not logs:
            raise DataError(f"The directory {root} contains no logs.")
        return logs

    def _walk_directory(self, directory: Path) -> list[Path]:
        if (real_path := Path(os.path.realpath(resolve_path(directory)))) in self.visited:
            return []
        self.visited.add(real_path)
        try:
            if is_plugin_log(directory, self.options):
                return [directory]
            files, subdirectories, others = list_directory(directory, self.options)
        except DataError:
            return [directory] * (directory.name != "lost+found")  # It is then reported as an unreadable log.
        self.tables += files
        self.others += others
        nested = [log for path in subdirectories for log in self._walk_directory(path)]
        if not files or not _are_topics(files, self.options):
            return files + nested
        schemas = {path: _read_schema(path, self.options) for path in files}

        def has_topic(log: Path) -> bool:
            if not resolve_path(log).is_dir():
                names = _read_schema(log, self.options)
                return names is None or any(other and names >= other for other in schemas.values())
            topics = [path for path in self.tables if path.parent == log]
            return not topics or any(directory / path.name in files or has_topic(path) for path in topics)

        # A damaged topic matters only if it is read. Those of `nested` that are logs are not listed as ignored.
        self.others += [*nested, *(path for path, names in schemas.items() if names is None)]
        return [directory, *filter(has_topic, nested)]

    def _select_logs(self, candidates: list[Path]) -> list[Path]:
        """Return the files that may be logs, whether or not they can be read."""
        schemas = {names for path in _subsample_paths(self.tables) if (names := _read_schema(path, self.options))}
        tables, stems = set(self.tables), {path.with_name(get_stem(path)) for path in self.tables}
        series = set(map(_get_series_name, tables))

        def is_log(path: Path) -> bool:
            if path in tables or is_plugin_log(path, self.options):
                return path not in tables
            is_sidecar = (stem := path.with_name(get_stem(path))) in stems or stem in tables  # As run1.csv.zip is.
            if (extension := get_extension(path)) not in _AMBIGUOUS_EXTENSIONS or _DOCUMENT_NAME.fullmatch(stem.name):
                return extension in registry.BINARY_TYPES and not is_sidecar
            if not (names := _read_schema(path, self.options)):
                return names is None or (_get_series_name(path) in series and not is_sidecar)
            overlaps = (names & other for other in schemas if 2 * len(names & other) > min(len(names), len(other)))
            return any(overlap != {"time"} for overlap in overlaps) if schemas else names > {"time"}

        return list(filter(is_log, candidates))


def _expand_pattern(pattern: str | Path) -> list[Path]:
    text = os.path.expanduser(pattern)
    if os.path.lexists(text) or not re.search(r"[*?\[]", text):
        return [Path(text)]
    if not (matches := glob.glob(text, recursive=True)):
        raise DataError(f"No file matches {pattern}.")
    return _sort_naturally(map(Path, matches))


def _sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort run2 before run10."""
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), path))


def _read_schema(path: Path, options: ReadOptions) -> frozenset[str] | None:
    """Return the column names, with "time" for any time column: empty for prose, and None for a damaged file."""
    if not resolve_path(path).is_file():  # Opening a named pipe would block.
        return frozenset()
    try:
        if not isinstance(table := open_source(path, (), options), SourceTable):
            return None
        names, has_data = list(table.sample), any(map(is_data_value, set().union(*table.sample.values())))
    except DataError as error:
        if isinstance(error.__cause__, UnicodeError) and not options.encoding:  # Reading it asks for the encoding.
            return _read_schema(path, replace(options, encoding="latin-1"))
        try:
            text, extension = TextSource(resolve_path(path), str(path), options.encoding), get_extension(path)
            if extension == "json" or is_json(text):
                names, has_data = list(value if isinstance(value := json.loads(text.read_text()), dict) else ()), True
            elif extension in _AMBIGUOUS_EXTENSIONS:
                names, has_data = re.split(r" *[,;\t|] *", text.read_text(1 << 12).partition("\n")[0].strip()), False
            else:
                return None
        except DataError, ValueError, RecursionError:
            return None
    keys = frozenset("time" if may_be_time_name(name) else re.sub(r"\[\d+\]$", "", name).casefold() for name in names)
    return keys if has_data or (keys > {"time"} and all(len(name.split()) < 4 for name in names)) else frozenset()


def _is_hidden(path: Path) -> bool:
    return path.name[0] in ".~"


def _subsample_paths(paths: list[Path]) -> list[Path]:
    return paths[:: len(paths) // 20 + 1]


def _get_series_name(path: Path) -> str:
    return re.sub(r"\d+", "", get_stem(path))


def _are_topics(files: list[Path], options: ReadOptions) -> bool:
    """Whether the files are the topics of one log, rather than separate logs of the same signals."""
    series = set(map(_get_series_name, files))
    if len(series) == 1:  # run1.csv, run2.csv
        return False
    schemas = []
    for path in _subsample_paths(files):
        with suppress(DataError):
            if not isinstance(table := open_source(path, (), options), SourceTable):
                return False
            if len(table.sample) > 1 and any(table.sample.values()):
                schemas.append(list(table.sample))
    if len(schemas) < 2:
        return False
    counts = Counter(name for names in schemas for name in names)
    common_names = [name.lower() for name, count in counts.items() if 4 * count >= 3 * len(schemas)]
    if len(common_names) == 2 and "value" in common_names:  # rpm.csv and speed.csv, each with time and value
        return len(series) == len(files)
    return 2 * len(common_names) <= median(map(len, schemas))
