"""Generates the flags that commands share from the fields of `Invocation` and `ReadOptions`."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from stlkit.cli.invocation import Invocation
from stlkit.files import reject_input_overwrite
from stlkit.io.options import ReadOptions

type Command = Callable[..., None]

AllowPendingFlag = Annotated[
    bool, typer.Option("--allow-pending", help="Count deadlines still open at the end of a log as passed.")
]


def add_shared_flags(*, cluster: bool = False, junit: bool = False) -> Callable[[Command], Command]:
    """Replace a command's parameter `invocation`, and `read_options` if it has one, by the corresponding flags."""

    def decorate_command(command: Command) -> Command:
        signature = inspect.signature(command).parameters
        is_enabled = {"cluster": cluster, "junit": junit}
        shared_flags = [_make_flag(flag, flag.type) for flag in fields(Invocation) if is_enabled.get(flag.name, True)]
        reader_flags = [_make_reader_flag(option) for option in fields(ReadOptions) if "read_options" in signature]

        @wraps(command)
        def invoke_command(**arguments: Any) -> None:
            invocation = Invocation(**{flag.name: arguments.pop(flag.name) for flag in shared_flags})
            reader_values = {flag.name: _collapse_repeated(arguments.pop(flag.name)) for flag in reader_flags}
            input_paths = list(_find_input_paths(arguments))
            with invocation.report_errors():
                invocation.validate_flags(input_paths)
                if reader_flags:
                    options = ReadOptions(**reader_values)
                    arguments["read_options"] = options.with_formats(invocation.registry.load_formats)
                if output := arguments.get("output"):
                    reject_input_overwrite(output, input_paths)
                command(invocation=invocation, **arguments)

        parameters = [parameter for name, parameter in signature.items() if name not in ("invocation", "read_options")]
        parameters += shared_flags + reader_flags
        invoke_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return invoke_command

    return decorate_command


def _make_flag(option: Field[Any], annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation)


def _make_reader_flag(option: Field[Any]) -> inspect.Parameter:
    is_repeatable = any(get_origin(member) is Sequence for member in get_args(option.type))
    flag = typer.Option(
        "--" + option.name.replace("_", "-"),
        help=option.metadata["help"],
        metavar=option.metadata["metavar"],
        rich_help_panel="Reading",
        show_default=False,
    )
    return _make_flag(option, Annotated[list[str] | None if is_repeatable else option.type, flag])


def _collapse_repeated(value: Any) -> Any:
    """Convert the values of a repeatable flag to None, a single value or a tuple."""
    if not isinstance(value, list | tuple):
        return value
    return tuple(value) if len(value) > 1 else next(iter(value), None)


def _find_input_paths(arguments: Mapping[str, Any]) -> Iterator[str | Path]:
    """Yield the `arguments` that can be paths of input files."""
    for name, value in arguments.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str | Path) and name not in ("output", "select"):
                yield item
