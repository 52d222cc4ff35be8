import os
import sys
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from stlkit.cli.flags import AllowPendingFlag, add_shared_flags
from stlkit.cli.invocation import Invocation
from stlkit.cli.messages import print_message
from stlkit.errors import PluginError, SpecError, suggest_name
from stlkit.files import require_writable
lazy from stlkit.checking import make_spec
lazy from stlkit.language import evaluate_constant, load_spec, parse
lazy from stlkit.pipeline.falsification import build_input_search
lazy from stlkit.plugin.loading import import_file, summarize_error

_DOMAIN = "NAME=DOMAIN"


@add_shared_flags(cluster=True, junit=True)
def run_command(
    invocation: Invocation,
    spec: Annotated[Path | None, typer.Argument(metavar="SPEC", help="A spec, unless -f is given.")] = None,
    formula: Annotated[
        list[str] | None,
        typer.Option("--formula", "-f", metavar="FORMULA", help="Falsify this formula instead of a spec. Repeatable."),
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="NAME", help="A system component, FILE.fmu, or FILE.py[:FUNCTION].")
    ] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar=_DOMAIN, help="A range 0:100, or levels 1,2,3. Repeatable.")
    ] = None,
    parameters: Annotated[
        list[str] | None, typer.Option("--parameter", metavar=_DOMAIN, help="Like --input, but constant in time.")
    ] = None,
    duration: Annotated[str | None, typer.Option(metavar="TIME", help="The length of a simulation, as 30s.")] = None,
    time_step: Annotated[str | None, typer.Option(metavar="TIME", help="The interval between samples.")] = None,
    segments: Annotated[int | None, typer.Option(metavar="N", help="The pieces of each input; 10 by default.")] = None,
    interpolation: Annotated[str | None, typer.Option(metavar="SHAPE", help="constant (default) or linear.")] = None,
    assume: Annotated[str | None, typer.Option(metavar="FORMULA", help="Simulate only inputs that meet it.")] = None,
    budget: Annotated[int | None, typer.Option(metavar="N", help="The simulation limit; 300 by default.")] = None,
    strategy: Annotated[str | None, typer.Option(metavar="NAME", help="guided (default), uniform or cmaes.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The random seed; 0 by default.")] = None,
    batch_size: Annotated[int | None, typer.Option(metavar="N", help="The simulations that run at once.")] = None,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="End a simulation after this time.")] = None,
    simplification_budget: Annotated[
        int | None,
        typer.Option(metavar="N", help="The simulations that may simplify each result; 20 by default."),
    ] = None,
    allow_pending: AllowPendingFlag = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the counterexample, or the closest run, as CSV."),
    ] = None,
) -> None:
    """Search for inputs with which a simulated system violates a requirement.

    Flags override the options of the spec's `falsify` step. Exit status 1 means falsified.
    """
    if bool(spec) == bool(formula):
        raise SpecError("Expected either a spec or -f FORMULA.", "Use `stlkit falsify SPEC --system NAME`.")
    if output:
        if output.suffix.lower() != ".csv":
            raise SpecError(f"A log cannot be saved as {output}.", "Name a .csv file.")
        require_writable(output)
    parsed_spec, runner = load_spec(spec) if spec else make_spec(map(parse, formula or ())), invocation.make_runner()
    with redirect_stdout(sys.stderr):  # Keeps the output of the system out of the report.
        options = {
            "system": system and _load_system(system),
            "inputs": inputs and dict(map(_parse_domain, inputs)),
            "parameters": parameters and dict(map(_parse_domain, parameters)),
            "duration": _parse_time(duration, "--duration"),
            "time_step": _parse_time(time_step, "--time-step"),
            "timeout": _parse_time(timeout, "--timeout"),
            "segments": segments,
            "interpolation": interpolation,
            "assume": assume,
            "budget": budget,
            "strategy": strategy,
            "seed": seed,
            "batch_size": batch_size,
            "simplification_budget": simplification_budget,
            "allow_pending": allow_pending or None,
        }
        search = build_input_search(parsed_spec, invocation.registry, options)
        result = runner.run_falsify("", parsed_spec, search)
    if output:
        runner.run_save("", result, output)
        print_message(f"Saved {result.log.name} to {output}.")
    invocation.report_and_exit(result)


def _load_system(text: str) -> Any:
    """Import FILE.py[:FUNCTION] or MODULE:FUNCTION. Return any other `text` unchanged."""
    location, _, name = (text, "", "simulate") if text.lower().endswith((".py", ".fmu")) else text.rpartition(":")
    if not location or location.lower().endswith(".fmu"):
        return text
    is_file = location.lower().endswith(".py")
    sys.path.append(os.path.abspath(os.path.dirname(location)))  # A model imports its sibling modules.
    try:
        module = import_file(Path(location)) if is_file else import_module(location)
    except (Exception, SystemExit) as error:
        raise PluginError(f"Cannot load {location}: {summarize_error(error, location)}") from error
    if not hasattr(module, name):
        functions = (key for key, value in vars(module).items() if callable(value))
        raise PluginError(f"{location} has no function `{name}`.", suggest_name(name, functions))
    return getattr(module, name)


def _parse_domain(text: str) -> tuple[str, dict[str, list[Any]]]:
    name, _, domain = text.partition("=")
    if not (name.strip() and domain.strip()):
        raise SpecError(f"`{text}` is not {_DOMAIN}.", "Write a range as throttle=0:100, or levels as gear=1,2,3.")
    key, separator = ("range", ":") if ":" in domain else ("levels", ",")
    return name.strip(), {key: [_parse_level(item.strip()) for item in domain.split(separator)]}


def _parse_level(text: str) -> Any:
    for convert in int, float:
        with suppress(ValueError):
            return convert(text)
    if not text[:1].isalpha():  # Such as `[0` of `[0, 100]`, or `0..100`.
        raise SpecError(f"`{text}` is not a number or a word.", "Write a range as 0:100, or levels as 1,2,3.")
    return {"true": True, "false": False}.get(text.lower(), text)


def _parse_time(text: str | None, flag: str) -> Any:
    if text is None:
        return None
    try:
        return evaluate_constant(parse(f"eventually[0, {text}] true").interval.upper)  # type: ignore[attr-defined]
    except SpecError:
        raise SpecError(f"{flag} must be a time such as 30s or 10ms, not `{text}`.") from None
