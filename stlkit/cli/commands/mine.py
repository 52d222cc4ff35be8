from pathlib import Path
from typing import Annotated

import typer

from stlkit.cli.flags import AllowPendingFlag, add_shared_flags
from stlkit.cli.invocation import Invocation
from stlkit.errors import SpecError
from stlkit.files import require_writable, write_atomically
from stlkit.io.options import ReadOptions
lazy from stlkit.checking import make_file_sources
lazy from stlkit.io import find_logs
lazy from stlkit.language.loader import read_spec_text
lazy from stlkit.language.syntax import SourceFile
lazy from stlkit.mining import mine_parameters


@add_shared_flags(cluster=True)
def run_command(
    invocation: Invocation,
    read_options: ReadOptions,
    spec: Annotated[Path, typer.Argument(help="A spec with `param NAME in [LOW, HIGH]`.")],
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="Files, directories or globs.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the completed spec here.")
    ] = None,
    coverage: Annotated[
        float | None, typer.Option(metavar="P", help="Find a value that a new log passes with probability P.")
    ] = None,
    allow_pending: AllowPendingFlag = False,
) -> None:
    """Find the tightest values of a spec's parameters with which all logs pass."""
    source = SourceFile(str(spec), read_spec_text(spec))
    if output:
        require_writable(output)
        # In `-o logs/*.csv`, the shell substitutes a log for the output.
        if output.is_file() and (output.samefile(spec) or output.suffix.lower() != ".stl"):
            raise SpecError(f"-o would overwrite {output}", "Pass a file name such as mined.stl.")
    result = mine_parameters(
        source,
        make_file_sources(find_logs(logs, **read_options.to_keywords()), read_options),
        invocation.make_context().map,
        coverage=coverage,
        allow_pending=allow_pending,
        functions=invocation.registry.functions,
    )
    if output:
        write_atomically(output, result.spec)
    invocation.report_and_exit(result)
