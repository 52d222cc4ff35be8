from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stlkit.cli.flags import AllowPendingFlag, add_shared_flags
from stlkit.cli.invocation import Invocation
from stlkit.errors import SpecError, suggest_name
from stlkit.io.options import ReadOptions
lazy from stlkit.checking import CheckControls, LogSource, make_file_sources, make_spec
lazy from stlkit.io import find_logs
lazy from stlkit.language import load_spec, parse

_USAGE = "Use `stlkit check SPEC LOG...` or `stlkit check -f FORMULA LOG...`."


@add_shared_flags(cluster=True, junit=True)
def run_command(
    invocation: Invocation,
    read_options: ReadOptions,
    paths: Annotated[
        list[str],
        typer.Argument(metavar="[SPEC] LOG...", help="A spec, unless -f is given; then files, directories or globs."),
    ],
    formula: Annotated[
        list[str] | None,
        typer.Option("--formula", "-f", metavar="FORMULA", help="Check this formula instead of a spec. Repeatable."),
    ] = None,
    allow_pending: AllowPendingFlag = False,
    select: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Check only the matching requirements. Repeatable.")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a constant. Repeatable.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="Check from this time on: `90s`, `17:58:30` or `start+10s`.")
    ] = None,
    end: Annotated[str | None, typer.Option(metavar="TIME", help="Check up to this time, such as `end-5s`.")] = None,
    fail_on_vacuous: Annotated[
        bool, typer.Option("--fail-on-vacuous", help="Fail a requirement that no log triggered.")
    ] = False,
    reference: Annotated[
        str | None, typer.Option(metavar="LOG", help="A log whose signals formulas read as `reference.NAME`.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare with the JSON report of an earlier check.")
    ] = None,
    explain: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Show where each subformula of a requirement is true.")
    ] = None,
) -> None:
    """Check logs against requirements, and report where and why any fails."""
    if formula and (specs := [path for path in paths if path.lower().endswith(".stl")]):
        raise SpecError(f"{specs[0]} is a spec, which cannot be combined with -f", _USAGE)
    if not formula and len(paths) < 2:
        raise SpecError(f"expected a spec and at least one log, but got only {paths[0]}", _USAGE)
    if not formula and invocation.is_log_name(Path(paths[0])):
        raise SpecError(f"{paths[0]} is a log, but the first argument must be the spec", _USAGE)
    spec = make_spec(map(parse, formula)) if formula else load_spec(paths[0])

    def find_sources(patterns: list[str]) -> list[LogSource]:
        return make_file_sources(find_logs(patterns, **read_options.to_keywords()), read_options)

    controls = CheckControls(
        allow_pending=allow_pending,
        select=select or (),
        constants=_parse_assignments(assignments or []),
        start=start,
        end=end,
        fail_on_vacuous=fail_on_vacuous,
        reference=() if reference is None else find_sources([reference]),
        baseline=baseline,
    )
    suite = controls.make_suite(spec, invocation.registry.functions)
    names = [item.name for item in suite.items]
    if unknown_names := [name for name in explain or () if name not in names]:
        raise SpecError(
            f"there is no requirement `{unknown_names[0]}` to explain", suggest_name(unknown_names[0], names)
        )
    result = controls.run_check(suite, find_sources(paths if formula else paths[1:]), invocation.make_context().map)
    invocation.report_and_exit(replace(result, explained=explain or ()))


def _parse_assignments(assignments: list[str]) -> dict[str, str]:
    constants: dict[str, str] = {}
    for assignment in assignments:
        name, _, value = map(str.strip, assignment.partition("="))
        if not name or not value:
            raise SpecError(f"--set needs NAME=VALUE, not `{assignment}`", "Write it like `--set deadline=300ms`.")
        if constants.setdefault(name, value) != value:
            raise SpecError(f"--set gives `{name}` two values")
    return constants
