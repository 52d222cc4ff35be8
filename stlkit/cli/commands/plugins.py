from typing import Annotated

import typer

from stlkit.cli.flags import add_shared_flags
from stlkit.cli.invocation import Invocation
lazy from stlkit.plugin.catalogue import Catalogue, ComponentHelp


@add_shared_flags()
def run_command(
    invocation: Invocation,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A component whose help to show.")] = None,
) -> None:
    """List all components, or show the help of one."""
    registry = invocation.registry
    result = ComponentHelp.from_entry(registry.get_entry(name)) if name else Catalogue.from_registry(registry)
    invocation.report_and_exit(result)
