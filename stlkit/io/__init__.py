"""Reads files, directories, data frames and pipes as logs and traces.

The imports are lazy so that the command line can list the options without loading numpy or polars.
"""

from stlkit.io.options import ReadOptions
lazy from stlkit.io.directories import find_logs
lazy from stlkit.io.formats.base import LogFile, LogFormat
lazy from stlkit.io.reader import FileDataset, read_log, read_logs, read_traces
lazy from stlkit.io.stream import read_stream

__all__ = ["FileDataset", "LogFile", "LogFormat", "ReadOptions", "find_logs", "read_log", "read_logs"]
__all__ += ["read_stream", "read_traces"]
