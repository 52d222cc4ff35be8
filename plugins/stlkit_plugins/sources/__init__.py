"""Data from files."""

from stlkit.plugin import hookimpl
from stlkit_plugins.sources.table import TableSource
from stlkit_plugins.sources.windows import WindowSource


@hookimpl
def stlkit_sources() -> list[type]:
    return [TableSource, WindowSource]
