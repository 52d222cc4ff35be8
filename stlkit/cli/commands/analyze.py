from pathlib import Path
from typing import Annotated

import typer

from stlkit.cli.flags import add_shared_flags
from stlkit.cli.invocation import Invocation
lazy from stlkit.language import load_spec, parse
lazy from stlkit.results.analysis import Analysis


@add_shared_flags()
def run_command(
    invocation: Invocation,
    spec: Annotated[Path | None, typer.Argument(help="A .stl file.", show_default=False)] = None,
    formula: Annotated[list[str] | None, typer.Option("--formula", "-f", help="A formula instead. Repeatable.")] = None,
) -> None:
    """Show when each formula of a spec is decided, and which precede which."""
    if (spec is None) == (not formula):
        raise typer.BadParameter("pass either a spec or -f FORMULA.")
    if spec:
        invocation.report_and_exit(Analysis.from_spec(load_spec(spec)))
    invocation.report_and_exit(Analysis({text: parse(text) for text in formula or ()}))
