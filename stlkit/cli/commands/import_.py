import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from stlkit.cli.messages import print_warning
from stlkit.files import write_atomically
lazy from stlkit.language.dialects import import_spec
lazy from stlkit.language.loader import read_spec_text


def run_command(
    file: Annotated[Path, typer.Argument(help="The other tool's spec.")],
    dialect: Annotated[
        Literal["rtamt", "breach", "stlrom"],
        typer.Option("--from", case_sensitive=False, help="The tool that it was written for."),
    ],
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the spec here.")] = None,
    dense: Annotated[bool, typer.Option("--dense", help="RTAMT: the spec is in dense time, not discrete.")] = False,
    sampling_period: Annotated[
        str | None, typer.Option(metavar="DURATION", help="RTAMT: the period of discrete time. [default: 1s]")
    ] = None,
) -> None:
    """Print an RTAMT, Breach or STLRom spec in stlkit's language."""
    imported = import_spec(read_spec_text(file), dialect, str(file), dense=dense, sampling_period=sampling_period)
    if output and output.exists() and output.samefile(file):
        raise typer.BadParameter("--output would replace the original spec; pass another file name.")
    for warning in imported.warnings:
        print_warning(warning)
    if output:
        write_atomically(output, imported.text)
    else:
        sys.stdout.buffer.write(imported.text.encode())
