import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from stlkit.cli.flags import add_shared_flags
from stlkit.cli.invocation import Invocation
lazy from stlkit.language import load_spec
lazy from stlkit.pipeline.specs import run_spec


@add_shared_flags(cluster=True)
def run_command(
    invocation: Invocation, spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A .stl file with steps.")]
) -> None:
    """Run the steps of a spec.

    The whole spec is validated before any step runs.
    """
    with redirect_stdout(sys.stderr):  # Keeps the output of plugins out of the report.
        results = run_spec(load_spec(spec), invocation.make_runner())
    invocation.report_and_exit(results)
