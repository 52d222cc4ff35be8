from typing import Annotated

import typer

from stlkit.cli.flags import add_shared_flags
from stlkit.cli.invocation import Invocation
from stlkit.io.options import ReadOptions
lazy from stlkit.io import find_logs
lazy from stlkit.io.reader import SourceReader
lazy from stlkit.results.inspection import Inspection


@add_shared_flags()
def run_command(
    invocation: Invocation,
    read_options: ReadOptions,
    log: Annotated[str, typer.Argument(help="A file, or a directory with one file per topic.")],
    patterns: Annotated[
        list[str] | None,
        typer.Option("--filter", metavar="TEXT", help="Show the signals whose names contain it; `*` is any text."),
    ] = None,
) -> None:
    """Show how a log is read: its time axis, its signals with their rates, gaps and ranges, and their names."""
    path, *others = find_logs([log], **read_options.to_keywords())
    if others:
        raise typer.BadParameter(f"{log} matches {len(others) + 1} logs; name one, such as {path}.")
    reader = SourceReader(path, None, read_options, "inspecting", patterns or ())
    invocation.report_and_exit(Inspection(reader.name, reader.to_logs(), reader.tables, patterns or ()))
