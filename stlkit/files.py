"""Validation of output paths, and atomic writes."""

import glob
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from stlkit.errors import StlkitError

_LOG_EXTENSIONS = (".csv", ".tsv", ".txt", ".json", ".jsonl")


def require_writable(path: str | Path) -> None:
    """Raise StlkitError if `path` cannot be written. Call this before the computation that produces its content."""
    target = Path(path)
    if os.path.isdir(target):
        raise StlkitError(f"Cannot write {path}: it is a directory.", "Give the name of a file.")
    if not os.path.isdir(target.parent):
        raise StlkitError(f"Cannot write {path}: there is no directory {target.parent}.", "Create it first.")
    if not os.access(target if os.path.exists(target) else target.parent, os.W_OK):
        raise StlkitError(f"Cannot write {path}: permission denied.")


def reject_input_overwrite(output: str | Path, inputs: Iterable[str | Path]) -> None:
    """Raise StlkitError if `output` exists and matches a path or glob in `inputs`, or is a log in such a directory."""
    if not os.path.isfile(output):
        return
    target = Path(output).resolve()
    protected = {target, *(target.parents if target.suffix.lower() in _LOG_EXTENSIONS else ())}
    for pattern in inputs:
        paths = [pattern] if os.path.exists(pattern) else glob.iglob(os.path.expanduser(pattern), recursive=True)
        if any(Path(path).resolve() in protected for path in paths):
            raise StlkitError(f"Writing {output} would overwrite an input file.", "Give it another name.")


def write_atomically(path: str | Path, text: str) -> None:
    """Write `text` as UTF-8, or raise StlkitError. A full disk or an interrupt leaves an existing file unchanged."""
    require_writable(path)
    content = text.encode(errors="backslashreplace")
    try:
        if Path(path).exists() and not Path(path).is_file():  # A pipe or a device cannot be replaced.
            Path(path).write_bytes(content)
        else:
            _replace_file(Path(path).resolve(), content)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StlkitError(f"Cannot write {path}: {error.strerror}.") from error


def _replace_file(target: Path, content: bytes) -> None:
    temporary = target.with_name(f".stlkit-{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
