import json
import sys
from collections.abc import Iterable
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated, cast

import typer

from stlkit.cli.flags import AllowPendingFlag, add_shared_flags
from stlkit.cli.invocation import EXIT_STATUS, Invocation
from stlkit.cli.messages import print_message, print_warning
from stlkit.errors import SpecError
from stlkit.io.options import ReadOptions
from stlkit.report.text import escape_control_characters
lazy from stlkit.checking import Suite, make_spec
lazy from stlkit.io import read_log, read_stream
lazy from stlkit.io.registry import is_plugin_log
lazy from stlkit.language import load_spec, parse
lazy from stlkit.language.ast import SECONDS_PER_UNIT, Number, walk
lazy from stlkit.monitoring.watcher import SuiteWatcher
lazy from stlkit.report.json import to_json_value
lazy from stlkit.results.monitoring import Violation
lazy from stlkit.signals import Log

_STDIN_PATH = Path("/dev/stdin")


@add_shared_flags()
def run_command(
    invocation: Invocation,
    read_options: ReadOptions,
    spec: Annotated[Path | None, typer.Argument(metavar="[SPEC]", help="A spec, unless -f is given.")] = None,
    formula: Annotated[
        list[str] | None,
        typer.Option("--formula", "-f", metavar="FORMULA", help="Watch this formula instead. Repeatable."),
    ] = None,
    allow_pending: AllowPendingFlag = False,
) -> None:
    """Watch CSV or JSON Lines on stdin, and report each violation as soon as it is certain."""
    if bool(spec) == bool(formula):
        raise SpecError("pass either a spec or -f", "Use `SOURCE | stlkit watch SPEC`.")
    parsed_spec = load_spec(spec) if spec else make_spec(map(parse, formula or ()))
    suite = Suite(parsed_spec, invocation.registry.functions, allow_pending)
    watcher, stdin = SuiteWatcher(suite), cast(BufferedIOBase, sys.stdin.buffer)
    if stdin.isatty():
        print_message("Reading rows from the terminal; end with Ctrl-D.")
    nodes = (node for requirement in suite.requirements for node in walk(requirement.formula))
    needs_seconds = any(isinstance(node, Number) and node.unit in SECONDS_PER_UNIT for node in nodes)
    columns, options = suite.requested_columns, read_options.to_keywords()
    if stdin.seekable() and is_plugin_log(_STDIN_PATH, read_options):  # A recording is replayed whole.
        chunks: Iterable[Log] = [read_log(_STDIN_PATH, columns, **options)]
    else:
        chunks = read_stream(stdin, columns, needs_seconds=needs_seconds, **options)
    for index, chunk in enumerate(chunks):
        # Only a warning: in JSON Lines and long tables, a signal can first appear in a later row.
        for name in suite.find_missing_signals(chunk.signal_names) if index == 0 else ():
            print_warning(str(suite.make_unknown_signal_error(name, chunk.signal_names, "so far, the stream")))
        _print_violations(watcher.feed(chunk), invocation.json)
    _print_violations(watcher.close(), invocation.json)
    result = watcher.get_result()
    if not invocation.json or invocation.html or invocation.report:
        invocation.report_and_exit(result)
    print(json.dumps(to_json_value(result.to_json())))
    raise typer.Exit(EXIT_STATUS[result.status])


def _print_violations(violations: Iterable[Violation], as_json: bool) -> None:
    for violation in violations:
        print(json.dumps(to_json_value(violation.to_json())) if as_json else escape_control_characters(str(violation)))
    sys.stdout.flush()
