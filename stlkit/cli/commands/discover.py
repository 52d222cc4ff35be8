from pathlib import Path
from typing import Annotated, Literal

import typer

from stlkit.cli.flags import add_shared_flags
from stlkit.cli.invocation import Invocation
from stlkit.cli.messages import print_message
from stlkit.errors import SpecError
from stlkit.files import require_writable
from stlkit.io.options import ReadOptions
lazy from stlkit.api.discovery import create_graph_builder
lazy from stlkit.io import read_traces


@add_shared_flags(cluster=True)
def run_command(
    invocation: Invocation,
    read_options: ReadOptions,
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="One long log, or traces of the same signals.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save rules for `check` (.stl), or a .dot or .mmd graph."),
    ] = None,
    signal: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Use this signal. Repeatable.")] = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="The graph builder, such as granger or symbolic_te.")
    ] = "conditional",
    alpha: Annotated[
        float | None, typer.Option(metavar="P", help="The probability of a false edge per pair; 0.01 by default.")
    ] = None,
    max_delay: Annotated[int | None, typer.Option(metavar="N", help="The maximum delay, in samples.")] = None,
    forbid: Annotated[
        list[str] | None, typer.Option(metavar="EDGE", help='An edge that cannot exist, as "a -> b". Repeatable.')
    ] = None,
    require: Annotated[
        list[str] | None, typer.Option(metavar="EDGE", help='An edge that exists, as "a -> b". Repeatable.')
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--inputs", "--input", metavar="NAME", help="A signal with no cause. Repeatable."),
    ] = None,
    nodes: Annotated[
        Literal["signals", "formulas"] | None, typer.Option(help="Draw signals, or the acyclic graph of formulas.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of builders that draw surrogates.")] = 0,
) -> None:
    """Find causal rules between signals, with their durations and delays."""
    if output:
        if output.suffix.lower() != ".stl" and not invocation.registry.find_reporter(output):
            raise SpecError(f"A diagram cannot be saved as {output}.", "Name a .stl, .dot or .mmd file.")
        require_writable(output)
    flags = {
        "alpha": alpha,
        "max_delay": max_delay,
        "forbid": forbid,
        "require": require,
        "inputs": inputs,
        "nodes": nodes,
    }
    options = {name: value for name, value in flags.items() if value is not None}
    builder = create_graph_builder(invocation.registry, method, seed, options)
    first, *others = (read_traces(path, signal, **read_options.to_keywords()) for path in data)
    traces, runner = first.join(*others), invocation.make_runner()
    diagram = runner.run_graph("diagram", builder, traces.select(signal) if signal else traces)
    if output:
        runner.run_save("diagram", diagram, output)
        invocation.clear_progress()
        print_message(f"Saved to {output}.")
    invocation.report_and_exit(runner.results["diagram"])
