"""Selects the format of a file, and opens the file with it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from stlkit.errors import DataError, PluginError, SpecError, suggest_name
from stlkit.io.formats import stlkit_formats
from stlkit.io.formats.base import DetectableFormat, LogFile, LogFormat, SourceData
from stlkit.io.formats.csv.reader import CsvTable
from stlkit.io.formats.dataframe import make_frame_table
from stlkit.io.formats.jsonl import is_json, make_json_table
from stlkit.io.formats.uea import has_ucr_layout, read_ucr_traces
from stlkit.io.options import ReadOptions, as_list
from stlkit.io.recordings.base import Recording
from stlkit.io.recordings.isolation import isolate_format
from stlkit.io.table.base import SignalNames, SourceTable
from stlkit.io.text import translate_read_errors
from stlkit.signals import Log, Traces
from stlkit.signals.arrays import is_data_frame
from stlkit.signals.location import working_directory

BINARY_TYPES = ("zip", "7z", "tar", "tgz", "rar", "blf", "asc", "mf4", "mdf", "tdms", "mat", "bag", "mcap", "ulg", "h5")
_STORAGE_SUFFIXES = re.compile(r"(?<=.)(?:\.\d+|(?<=\.csv|\.log)-\d{8})?(?:\.(?:gz|bz2|xz|zst))?$", re.IGNORECASE)
_BUILTIN_FORMATS = stlkit_formats()
_PATH_OPTIONS = ("dbc", "message_types")


def get_extension(path: Path) -> str:
    """Return the extension before any suffixes of compression and log rotation: `csv` for run.csv.2.gz."""
    return Path(_STORAGE_SUFFIXES.sub("", path.name)).suffix[1:].lower()


def get_stem(path: Path) -> str:
    return Path(_STORAGE_SUFFIXES.sub("", path.name)).stem


def is_table(path: Path, options: ReadOptions) -> bool:
    """Return whether a built-in format reads the file `path`, judged by its extension."""
    extension = get_extension(path)
    return bool(find_format(extension, ReadOptions())) and not (extension == "dat" and is_plugin_log(path, options))


def resolve_path(path: Path) -> Path:
    return working_directory.get() / path


def find_format(extension: str, options: ReadOptions) -> LogFormat | None:
    for log_format in _iter_formats(options) if extension else ():
        if any(known.lower().removeprefix(".") == extension for known in log_format.extensions):
            return log_format
    return None


def is_plugin_log(path: Path, options: ReadOptions) -> bool:
    """Return whether a plugin's format reads the file or directory `path`, which is then one log by itself."""
    absolute = resolve_path(path).absolute()
    with suppress(DataError, OSError):  # Reading the log reports the error.
        if absolute.is_dir() or absolute.is_file():
            log_format = _select_format(LogFile(str(path), absolute), replace(options, file_format=None))
            return log_format is not None and log_format not in _BUILTIN_FORMATS
    return False


def open_source(source: Any, signals: SignalNames, options: ReadOptions) -> SourceData:
    """Open a file or a data frame. A file of unknown format is read as JSON Lines or as delimited text."""
    if is_data_frame(source):
        return make_frame_table(source)
    file, extension = _locate_file(Path(source)), get_extension(Path(source))
    if log_format := _select_format(file, options):
        data = _read_file(log_format, file, signals, options)
    elif extension in BINARY_TYPES and extension != "asc":  # Some loggers name delimited text `.asc`.
        raise DataError(f"{file.name}: .{extension} files are not supported.", "Extract it, or export it as CSV.")
    else:
        text = file.load_text(options)
        data = make_json_table(text) if is_json(text) else CsvTable(text, options)
    return read_ucr_traces(data, options) if isinstance(data, SourceTable) and has_ucr_layout(data, options) else data


def _select_format(file: LogFile, options: ReadOptions) -> LogFormat | None:
    if isinstance(file.content, Path) and file.content.is_dir():
        extensions = {get_extension(Path(name)) for name in os.listdir(file.content)} - {""}
        has_only_tables = all(find_format(extension, ReadOptions()) for extension in extensions)
        return None if has_only_tables else _detect_format(file, options)
    if options.file_format:
        return _get_format(options.file_format, options)
    log_format = find_format(extension := get_extension(Path(file.name)), options)
    if log_format is None or (extension == "dat" and b"\0" in file.read_head()):  # `.dat` is text, or else MDF 3.
        return _detect_format(file, options) or log_format
    return log_format


def _detect_format(file: LogFile, options: ReadOptions) -> LogFormat | None:
    candidates = (candidate for candidate in options.load_plugin_formats() if isinstance(candidate, DetectableFormat))
    return next((candidate for candidate in candidates if candidate.matches(file)), None)


def _iter_formats(options: ReadOptions) -> Iterator[LogFormat]:
    """Built-in formats take precedence, so reading one of them loads no plugin."""
    yield from _BUILTIN_FORMATS
    yield from options.load_plugin_formats()


def _get_format(name: str, options: ReadOptions) -> LogFormat:
    for log_format in _iter_formats(options):
        if log_format.name == name:
            return log_format
    known_names = dict.fromkeys(log_format.name for log_format in _iter_formats(options))
    raise SpecError(f"Option `file_format` cannot be {name!r}.", suggest_name(str(name), known_names))


def _read_file(log_format: LogFormat, file: LogFile, signals: SignalNames, options: ReadOptions) -> SourceData:
    if log_format in _BUILTIN_FORMATS:
        return log_format.read(file, signals, options)
    paths: dict[str, Any] = {name: list(map(_locate_path, as_list(getattr(options, name)))) for name in _PATH_OPTIONS}
    with isolate_format(file.name, f"`{log_format.name}`"):
        data = log_format.read(file, signals, replace(options, **paths))
    if not isinstance(data, Log | Traces | Recording | SourceTable):
        expected = "a Recording, a Log or Traces"
        raise PluginError(f"The format `{log_format.name}` returned {type(data).__name__}, not {expected}.")
    return data


def _locate_path(path: str | Path) -> Path:
    absolute = resolve_path(path := Path(os.path.expanduser(path))).absolute()
    if not os.path.exists(absolute):
        similar = []
        with suppress(OSError, ValueError):
            similar = get_close_matches(path.name, os.listdir(absolute.parent)[:2000], n=1, cutoff=0.8)
        raise DataError(f"There is no file {path}.", f"Did you mean `{similar[0]}`?" if similar else None)
    return absolute


def _locate_file(path: Path) -> LogFile:
    absolute = _locate_path(path)
    with translate_read_errors(str(path)):
        return LogFile(str(path), absolute if absolute.is_file() or absolute.is_dir() else absolute.read_bytes())
