"""The `stlkit` command: discovers the subcommands, and maps every outcome to an exit status."""

import atexit
import gc
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated
lazy from importlib import metadata

import typer

from stlkit.cli import commands
from stlkit.cli.messages import announce_compilation, print_message
from stlkit.errors import StlkitError

_EPILOG = "Exit status: 0 all passed, 1 a requirement failed, 2 invalid spec, data or usage, 3 inconclusive."
_SIGPIPE_STATUS = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments`, by default `sys.argv`, and return the exit status."""
    if arguments is None:  # Garbage collection during imports and at exit dominates a short command.
        arguments = sys.argv[1:]
        gc.set_threshold(50_000, 20, 20)
        atexit.register(gc.freeze)
    _configure_stdout()
    try:
        with announce_compilation():
            status = _invoke_command(list(arguments))
        sys.stdout.flush()
        return status
    except StlkitError as error:
        print_message(f"error: {error}")
    except MemoryError:
        print_message("error: Out of memory.")
    except KeyboardInterrupt:
        print_message("Interrupted.")
        return 128 + signal.SIGINT
    except OSError as error:
        _discard_unwritable_output()
        if isinstance(error, BrokenPipeError):
            return _SIGPIPE_STATUS
        print_message(f"error: {error}")
    except Exception:  # Python's default status, 1, would mean a failed requirement.
        sys.excepthook(*sys.exc_info())
        print_message("error: This is a bug in stlkit.")
    return 2


def _configure_stdout() -> None:
    if not isinstance(stdout := sys.stdout, io.TextIOWrapper):
        return
    if isinstance(stdout.buffer, io.FileIO):  # With PYTHONUNBUFFERED, a partial write to a full disk is not an error.
        buffer = io.BufferedWriter(io.FileIO(stdout.fileno(), "w", closefd=False))
        sys.stdout = stdout = io.TextIOWrapper(buffer, stdout.encoding, line_buffering=True)
    stdout.reconfigure(errors="replace")  # A legacy code page lacks most of Unicode.


def _invoke_command(arguments: list[str]) -> int:
    """Bypass Typer's `main`, which exits with status 1 on a closed pipe."""
    group = typer.main.get_command(_build_app(arguments[0] if arguments else None))
    try:
        with group.make_context("stlkit", arguments or ["--help"]) as context:
            group.invoke(context)
    except typer.Exit as exit_request:
        return exit_request.exit_code
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]
        return 2
    return 0 if arguments else 2


def _build_app(command_name: str | None) -> typer.Typer:
    """Register only `command_name` if that command exists, and otherwise all commands."""
    settings = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings=settings)
    app.callback(epilog=_EPILOG)(_declare_global_flags)
    modules = {module.name.rstrip("_"): module.name for module in pkgutil.iter_modules(commands.__path__)}
    for name in [command_name] if command_name in modules else modules:
        app.command(name)(import_module(f"{commands.__name__}.{modules[name]}").run_command)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"stlkit {metadata.version('stlkit')}")
        raise typer.Exit


def _declare_global_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Signal Temporal Logic: check logs, learn classifiers, discover causal rules."""


def _discard_unwritable_output() -> None:
    """Prevent Python from retrying a failed flush of stdout at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
