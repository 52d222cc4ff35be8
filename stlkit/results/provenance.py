"""What produced a check's verdicts: the version, the inputs with their digests, and the options."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
lazy from importlib import metadata

from stlkit.results.blocks import Table


class InputFile(NamedTuple):
    """The file or directory `path`, reported as `name`, and its `state` before it was read."""

    name: str
    path: Path | None = None
    state: Sequence[tuple[str, int, int]] = ()

    @classmethod
    def from_path(cls, name: str, path: Path) -> InputFile:
        return cls(name, path.absolute(), _read_state(path))

    def compute_digest(self) -> str | None:
        """Return the SHA-256, or None for data in memory, a pipe, or a file that changed after it was read.

        That of a directory is the digest of one line `DIGEST  RELATIVE_PATH` for each of its files, sorted by path.
        """
        if self.path is None or not self.state:
            return None
        digests = {}
        with suppress(OSError):
            for relative_path, _, _ in self.state:
                with (self.path / relative_path).open("rb") as file:
                    digests[relative_path] = hashlib.file_digest(file, "sha256").hexdigest()
            if _read_state(self.path) == self.state:
                listing = "".join(f"{digest}  {relative_path}\n" for relative_path, digest in digests.items())
                return digests.get(".") or hashlib.sha256(os.fsencode(listing)).hexdigest()
        return None


def _read_state(path: Path) -> list[tuple[str, int, int]]:
    """Return the relative path, size and modification time of each regular file at or under `path`."""
    with suppress(OSError, ValueError):  # Reading it reports the error.
        files = (
            {child.relative_to(path).as_posix(): child for child in path.rglob("*")} if path.is_dir() else {".": path}
        )
        stats = {name: file.stat() for name, file in files.items() if file.is_file()}
        return sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
    return []


@dataclass(frozen=True)
class Provenance:
    """`spec_texts` has the text of each spec file. `options` has those that affect verdicts, by flag name.

    Logs are hashed only when a report needs their digests, as that can take longer than checking them.
    """

    spec_texts: Mapping[str, str] = field(default_factory=dict)
    log_files: Sequence[InputFile] = ()
    reference_file: InputFile | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def version(self) -> str:
        return metadata.version("stlkit")

    @cached_property
    def spec_digests(self) -> dict[str, str]:
        texts = {name: text.encode(errors="surrogatepass") for name, text in self.spec_texts.items()}
        return {name: hashlib.sha256(text).hexdigest() for name, text in texts.items()}

    @cached_property
    def log_digests(self) -> dict[str, str | None]:
        """The digests of the logs' files and of the reference, by name."""
        files = [*self.log_files, *filter(None, [self.reference_file])]
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            return dict(zip((file.name for file in files), pool.map(InputFile.compute_digest, files), strict=True))

    def format_options(self) -> str:
        """Return the options as command-line flags."""
        flags = []
        for name, value in self.options.items():
            values = [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else value
            for item in values if isinstance(values, list) else [values]:
                flags.append(f"--{name.replace('_', '-')}" + ("" if item is True else f" {item}"))
        return " ".join(flags)

    def to_table(self) -> Table:
        rows = list((self.spec_digests | self.log_digests).items())
        return Table(f"Checked by stlkit {self.version}", ["input", "SHA-256"], rows)

    def to_json(self) -> dict[str, Any]:
        return {"stlkit": self.version, "specs": self.spec_digests, "logs": self.log_digests, "options": self.options}
