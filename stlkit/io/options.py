"""The reader's options, declared once for `table(...)`, the command line and Python."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

# ruff: noqa: RUF009 (`_make_field` returns a dataclass field)
from stlkit.errors import SpecError, suggest_name

# Not `type` aliases: the command line inspects these annotations.
ColumnNames = str | Sequence[str]
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d", "ticks"]
FormatLoader = Callable[[], Iterable[Any]]


def _make_field(help_text: str, metavar: str | None = None, default: Any = None) -> Any:
    return field(default=default, metadata={"help": help_text, "metavar": metavar})


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. An omitted option is inferred from the file; if that is ambiguous, reading fails."""

    time: ColumnNames | None = _make_field(
        "The time column, date and time columns, `none` to count rows, or `header` for a ROS bag's stamps.", "COLUMN"
    )
    time_unit: TimeUnit | None = _make_field("The unit of a numeric time column.")
    time_format: str | None = _make_field("The format of the timestamps, such as `%d/%m/%Y %H:%M:%S.%f`.", "FORMAT")
    date_order: Literal["dmy", "mdy", "ymd"] | None = _make_field("The order of day, month and year.")
    sort: bool = _make_field("Sort the rows by time.", default=False)
    missing: str | float | Sequence[str | float] | None = _make_field("Missing-value markers, like -200.", "MARKER")
    text: ColumnNames | None = _make_field("Columns to read as text even if they contain numbers.", "COLUMN")
    decimal: Literal[".", ","] | None = _make_field("The decimal separator.")
    separator: str | None = _make_field("The delimiter between cells; `\\t` is a tab.", "CHARACTER")
    encoding: str | None = _make_field("The text encoding, such as `cp1252`, if it is not Unicode.", "NAME")
    header: int | None = _make_field("The line number of the column names; 0 if there is no header.", "LINE")
    columns: ColumnNames | None = _make_field("Names for all columns, replacing the header.", "A,B,...")
    short_rows: Literal["pad", "skip"] | None = _make_field("How to handle rows that have too few cells.")
    file_format: str | None = _make_field(
        "The format, overriding the file extension: csv, jsonl, parquet, xlsx, ulog, mdf, candump, ...", "NAME"
    )
    sheet: str | None = _make_field("The sheet of a workbook.", "NAME")
    layout: Literal["wide", "long", "rows"] | None = _make_field(
        "One column per signal (wide), one row per sample (long), or one row per trace (rows)."
    )
    name_column: str | None = _make_field("In a long table, the column of signal names.", "COLUMN")
    value_column: str | None = _make_field("In a long table, the column of values.", "COLUMN")
    trace: str | None = _make_field("The column of trace IDs, or `none`.", "COLUMN")
    label: str | None = _make_field("The column of class labels, or `none`.", "COLUMN")
    sample_rate: float | None = _make_field("The samples per second of data that has no time column.", "HZ")
    dbc: Path | Sequence[Path] | None = _make_field("CAN databases with which to decode raw frames.", "FILE")
    message_types: Path | Sequence[Path] | None = _make_field(
        "Directories with the `.msg` files of a ROS bag that does not contain them.", "DIRECTORY"
    )

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise SpecError(f"Option `{name}` cannot be {value!r}.", suggest_name(str(value), choices))
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n\0'):
            raise SpecError(f"Option `separator` must be one character other than a quote, not {self.separator!r}.")
        if self.header is not None and self.header < 0:
            raise SpecError(f"Option `header` must be a line number, or 0 for no header, not {self.header}.")
        if self.sample_rate is not None and not 0 < self.sample_rate < math.inf:
            raise SpecError(f"Option `sample_rate` must be a positive number of hertz, not {self.sample_rate}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError, ValueError:
            raise SpecError(f"There is no text encoding `{self.encoding}`.") from None

    @property
    def delimiter(self) -> str | None:
        return {"\\t": "\t", "tab": "\t", "space": " "}.get(self.separator or "", self.separator)

    def load_plugin_formats(self) -> Iterable[Any]:
        """Return the `LogFormat`s that `with_formats` provides."""
        return ()

    def with_formats(self, format_loader: FormatLoader) -> ReadOptions:
        """Return a copy that also reads the formats of `format_loader`, which is called only for an unknown format."""
        return self.from_keywords(self.to_keywords() | {"format_loader": format_loader})

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that are set, as keyword arguments for `read_log` and the related functions."""
        values = {name: getattr(self, name, None) for name in _PluginReadOptions.__dataclass_fields__}
        return {name: value for name, value in values.items() if value is not None and value is not False}

    @staticmethod
    def from_keywords(keywords: dict[str, Any]) -> ReadOptions:
        """Invert `to_keywords`. Raises `SpecError` for an unknown option or an invalid value."""
        for name in keywords.keys() - _PluginReadOptions.__dataclass_fields__.keys():
            raise SpecError(f"The reader has no option `{name}`.", suggest_name(name, ReadOptions.__dataclass_fields__))
        return (_PluginReadOptions if "format_loader" in keywords else ReadOptions)(**keywords)


@dataclass(frozen=True, kw_only=True)
class _PluginReadOptions(ReadOptions):
    """A subclass, because every field of `ReadOptions` becomes a flag and an option of `table(...)`."""

    format_loader: FormatLoader

    def load_plugin_formats(self) -> Iterable[Any]:
        return self.format_loader()


_CHOICES = {
    option.name: get_args(member)
    for option in fields(ReadOptions)
    for member in get_args(option.type)
    if get_origin(member) is Literal
}


def as_list(value: Any) -> list[Any]:
    """Normalize an option that accepts one value or several."""
    if value is None:
        return []
    return [value] if isinstance(value, str | int | float | os.PathLike) else list(value)


def format_option(name: str, value: str | None = None) -> str:
    """Format an option for a hint, in both command-line and spec syntax."""
    flag = "--" + name.replace("_", "-")
    if value is None:
        return f"{flag} (in a spec, {name}=true)"
    argument = value if all(char.isalnum() or char in "_-.,/:" for char in value) else f"'{value}'"
    return f'{flag} {argument} (in a spec, {name}="{value}")'
