"""The formats that vehicles, drones, robots and test benches record, each read by its field's library."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
lazy from pkgutil import resolve_name

from stlkit.plugin import DataError, hookimpl
lazy from stlkit.plugin import LogFile, ReadOptions, Recording


@dataclass(frozen=True)
class LibraryFormat:
    """A format whose library is imported when a file is read.

    Attributes:
        reader: The `module:name` of a callable with the parameters of `read`.
        extra: The extra of stlkit that installs the library.
        signature: A regular expression for the start of a file.
        index_file: The file that makes a directory one log.
    """

    name: str
    extensions: tuple[str, ...]
    reader: str
    extra: str = "all"
    signature: bytes | None = None
    index_file: str | None = None

    def matches(self, file: LogFile) -> bool:
        if isinstance(directory := file.content, Path) and directory.is_dir():
            index = directory / (self.index_file or "")
            return index.is_file() and b"rosbag2_bagfile_information" in LogFile(file.name, index).read_head()
        return bool(self.signature and re.match(self.signature, file.read_head()))

    def read(self, file: LogFile, signals: Collection[str] | None, options: ReadOptions) -> Recording:
        try:
            recording: Recording = resolve_name(f"{__name__}.{self.reader}")(file, signals, options)
        except ModuleNotFoundError as error:
            hint = f'Install it from the stlkit checkout with `pip install ".[{self.extra}]"`.'
            package = str(error.name).partition(".")[0]
            raise DataError(f"Reading {file.name} needs the package `{package}`.", hint) from error
        return recording


@hookimpl
def stlkit_formats() -> list[LibraryFormat]:
    # `.asc` and `.log` are also used for tables, so those traces are recognized by content alone.
    return [
        LibraryFormat("ulog", ("ulg",), "ulog:UlogRecording", signature=rb"ULog\x01"),
        LibraryFormat("mdf", ("mf4", "mdf", "mf4z"), "mdf:MdfRecording", "mdf", rb"(MDF     |UnFinMF )\d"),
        LibraryFormat(
            "rosbag", ("bag", "mcap", "db3"), "ros:BagRecording", "ros", rb"#ROSBAG|\x89MCAP", "metadata.yaml"
        ),
        LibraryFormat("blf", ("blf",), "can_traces:open_blf", "can", rb"LOGG.\0"),
        LibraryFormat("asc", (), "can_traces:open_asc", "can", rb"(?im)(.*\n){0,9}\s*base +(hex|dec)\b"),
        LibraryFormat(
            "candump", (), "can_traces:open_candump", "can", rb"(\xef\xbb\xbf)?\s*\([\d.]+\)\s+\S+\s+[\dA-Fa-f]+#"
        ),
        LibraryFormat("tdms", ("tdms",), "tdms:open_tdms", signature=rb"TDSm"),
        LibraryFormat("mat", ("mat",), "matlab:open_mat", "hdf5", rb"MATLAB \d\.\d MAT-file"),
        LibraryFormat("hdf5", ("h5", "hdf5"), "hdf5:open_hdf5", "hdf5", rb"\x89HDF\r\n"),
    ]
