import sys
from pathlib import Path
from typing import Annotated

import typer

from stlkit.cli.messages import print_message
from stlkit.files import write_atomically
lazy from stlkit.language.formatter import format_spec
lazy from stlkit.language.loader import read_spec_text


def run_command(
    specs: Annotated[list[Path], typer.Argument(metavar="SPEC...", help="The .stl files.")],
    write: Annotated[bool, typer.Option("--write", "-w", help="Rewrite the files instead.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if a file would change.")] = False,
) -> None:
    """Print a spec with normalized spacing, keeping its comments."""
    if write and check:
        raise typer.BadParameter("pass --write or --check, not both.")
    originals = {path: read_spec_text(path) for path in specs}
    formatted = {path: format_spec(text, str(path)) for path, text in originals.items()}
    if not (write or check):
        sys.stdout.buffer.write("\n".join(formatted.values()).encode())  # Specs are UTF-8 on any system.
        return
    changed_paths = [path for path in originals if formatted[path] != originals[path]]
    for path in changed_paths:
        if write:
            write_atomically(path, formatted[path])
        print_message(f"{'Rewrote' if write else 'Would change'} {path}")
    raise typer.Exit(1 if check and changed_paths else 0)
