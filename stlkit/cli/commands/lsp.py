from pathlib import Path
from typing import Annotated

import typer

from stlkit.cli.invocation import Invocation
lazy from stlkit.editor.server import serve_stdio


def run_command(
    plugin: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Load a Python file as a plugin.")] = None,
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = False,  # Some clients always pass it.
) -> None:
    """Run the language server for editors, on stdin and stdout."""
    invocation = Invocation(plugin=plugin)
    invocation.validate_flags(())
    serve_stdio(invocation.registry)
