"""Inference of strftime formats from dates and times of day, and parsing with those formats."""

import re
from collections.abc import Iterable
from typing import Literal

import polars as pl

from stlkit.io.table.base import make_nulls

_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_SHORT_MONTHS = "|".join(month[:3] for month in _MONTHS.split("|"))
_WORD_START, _WORD_END = r"(?<![a-z%])", r"(?![a-z])"

# Applied in order. %1, %2 and %3 are the parts of a date whose order is not yet known.
_FORMAT_RULES = [
    (re.compile(pattern, re.IGNORECASE), directives)
    for pattern, directives in [
        (rf"{_WORD_START}(mon|tues|wednes|thurs|fri|satur|sun)day{_WORD_END}", "%A"),
        (rf"{_WORD_START}(mon|tue|wed|thu|fri|sat|sun){_WORD_END}", "%a"),
        (rf"{_WORD_START}({_SHORT_MONTHS}){_WORD_END}", "%b"),
        (rf"{_WORD_START}({_MONTHS}){_WORD_END}", "%B"),
        (rf"{_WORD_START}[ap]m{_WORD_END}", "%p"),
        (r"^(?:19|20)\d\d[01]\d[0-3]\d([T_ -]?)[0-2]\d[0-5]\d[0-5]\d", r"%Y%m%d\1%H%M%S"),
        (r"^(?:19|20)\d\d[01]\d[0-3]\d(?![\d.,])", "%Y%m%d"),
        (r"(?<![\d.])\d{4}([-/.])\d\d?\1\d\d?(?!\d)", r"%Y\1%m\1%d"),
        (r"^((?:%a,? )?)\d\d?([-/.])\d\d?\2\d{4}(?!\d)", r"\1%1\2%2\2%Y"),
        (r"^\d\d?([-/])\d\d?\1\d\d?(?!\d)|^\d\d?(\.)\d\d?\.\d\d(?=,? \d)", r"%1\1\2%2\1\2%3"),
        (r"(?<![\d%])(?<!%b-)\d\d?([:.])\d\d?\1\d\d?(?!\d)", r"%H\1%M\1%S"),
        (r"(?<=%d[T_ ])\d\d-\d\d-\d\d", "%H-%M-%S"),
        (r"^\d\d?:\d\d(?=[.,]\d)", "%M:%S"),
        (r"(?<=%S[.,:])\d{7,9}", "%n"),
        (r"(?<=%S[.,:])\d{1,6}", "%f"),
        (r"(%[Sfnp] ?(?:UTC|GMT)?)[-+]\d\d(?::?\d\d)?", r"\1%z"),
        (r"(?<![\d%])\d\d?:\d\d( ?)[-+]\d\d(?::?\d\d)?", r"%H:%M\1%z"),
        (r"(?<![\d%])\d\d?:\d\d(?!\d)", "%H:%M"),
    ]
]
_RECOGNIZED_TOKEN = re.compile(r"%[a-zA-Z123]|UTC|GMT|(?<=%[SMfnp] )[A-Z][A-Za-z/_]{2,}(?= %Y$|$)|[-/.,:_ TZ]")
_ZONE_OFFSETS = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONE_OFFSETS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONE_NAME = re.compile(rf" ({'|'.join(_ZONE_OFFSETS)})\b(?![-+%])")
_DURATION = re.compile(r"(?:(\d{1,5}) days?,? )?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_DATE_ORDERS = {"dmy": ("%d", "%m", "%y"), "mdy": ("%m", "%d", "%y"), "ymd": ("%y", "%m", "%d")}


def infer_time_format(cell: str) -> str | None:
    """Return the format of a date, a time of day or both, or None for any other text."""
    if not 4 <= len(cell) <= 64 or "%" in cell or not any(map(str.isdigit, cell)):
        return None
    if _DURATION.fullmatch(cell) and not re.match(r"\d\d?:", cell):
        return "%H:%M:%S"
    time_format = cell
    for pattern, directives in _FORMAT_RULES:
        time_format = pattern.sub(directives, time_format, count=1)
    if "%b" in time_format.lower():
        for digits, directive in ((r"\d{4}", "%Y"), (r"\d\d?", "%d"), (r"\d\d", "%y")):
            time_format = re.sub(rf"(?<!\d){digits}(?!\d)", directive, time_format, count=1)
    if _RECOGNIZED_TOKEN.sub("", time_format) or not (has_date(time_format) or has_time_of_day(time_format)):
        return None
    return time_format.replace("%H", "%I") if "%p" in time_format else time_format


def has_date(time_format: str) -> bool:
    return re.search("%-?[deYyjxFD1cs]", time_format) is not None


def has_time_of_day(time_format: str) -> bool:
    return re.search("%-?[HIMSTRXcs]", time_format) is not None


def list_date_orders(time_format: str) -> list[str]:
    """Return the orders of day, month and year that are in common use with this format."""
    if "%1" not in time_format or "%1." in time_format:
        return ["dmy"]
    return ["dmy", "mdy", "ymd"] if "-%3" in time_format else ["dmy", "mdy"]


def parse_utc_offset(cell: str, time_format: str) -> int | None:
    """Return the offset in seconds east of UTC, so that reports show times in the log's zone."""
    if "%z" in time_format and (offset := re.search(r"([-+])(\d\d):?(\d\d)?(?: \d{4})?$", cell)):
        return int(f"{offset[1]}1") * (int(offset[2]) % 24 * 3600 + int(offset[3] or 0) % 60 * 60)
    if zone := _ZONE_NAME.search(cell):
        return _ZONE_OFFSETS[zone[1]] * 3600
    return 0 if re.search("Z$|%z", time_format) else None


def parse_times(formats: Iterable[str], order: str, unit: Literal["us", "ns"], texts: pl.Series) -> pl.Series:
    """Return ticks of `unit` since 1970 or since midnight, with null where no format matches."""
    formats = list(formats)
    if any(re.search("%S[,:]%[fn]", variant) for variant in formats):
        texts = texts.str.replace(r"(\d[:.]\d\d[:.]\d\d|^\d\d?:\d\d)[,:](\d+)", "${1}.${2}")
    if formats[0].startswith("%H%M"):  # A time of day that was stored as a number has lost its leading zeros.
        digits = 6 if "%S" in formats[0] else 4
        texts = texts.str.replace(r"^\d", "00000${0}").str.replace(rf"^0*(\d{{{digits}}})", "${1}")
    if any(_ZONE_NAME.search(variant) or "%Z" in variant for variant in formats):
        texts = texts.str.replace_many({f" {name}": f" {hours:+03}00" for name, hours in _ZONE_OFFSETS.items()})
    ticks = make_nulls(len(texts), pl.Int64)
    variants = _expand_formats(formats, order)
    # polars parses a fraction of fixed width, or none, three times as fast as one of any width.
    fraction = re.search(r":\d\d(\.\d{3}|\.\d{6}|\.\d{9}|)$", str(texts.first(ignore_nulls=True)))
    if fraction and variants[0].endswith("%.f"):
        variants.insert(0, variants[0].replace("%.f", fraction[1] and f".%{len(fraction[1]) - 1}f"))
    for time_format in variants:
        unparsed = ticks.is_null() & texts.is_not_null()
        if not unparsed.any():
            return ticks
        parsed = _parse_with_format(texts if unparsed.all() else texts.filter(unparsed), time_format, unit)
        ticks = parsed if len(parsed) == len(ticks) else ticks.scatter(unparsed.arg_true(), parsed)
    return ticks if has_date(formats[0]) or not ticks.null_count() else ticks.fill_null(_parse_durations(texts, unit))


def _expand_formats(formats: list[str], order: str) -> list[str]:
    """Translate the formats to polars syntax, and add the variants with or without zero-valued trailing fields."""
    for pattern, replacement in [
        *((f"%{index}", directive) for index, directive in enumerate(_DATE_ORDERS[order], 1)),
        (r"%S([.,:]%[fn])?(?!%\.?\d?f)", "%S%.f"),
        (r"\.%f", "%.f"),
        ("%f", "%6f"),
        (_ZONE_NAME.pattern, " %z"),
        (r"%[zZ]|(?<!%)Z$", "%#z"),
        ("%b", "%B"),
    ]:
        formats = [re.sub(pattern, replacement, variant) for variant in formats]
    for pattern, replacement in [(r"%M$", "%M:%S%.f"), (r"(?<=%[HI]:%M):%S%\.f", ""), (r"(?<=%[dYy]),?[ T]%H:%M$", "")]:
        formats = list(dict.fromkeys(formats + [re.sub(pattern, replacement, variant) for variant in formats]))
    return formats


def _parse_with_format(texts: pl.Series, time_format: str, unit: Literal["us", "ns"]) -> pl.Series:
    """polars requires a complete date, and both hours and minutes, so defaults for absent fields are prepended."""
    defaults = {} if has_date(time_format) else {"%m-%d": "01-01"}
    if not re.search("%[YyFDxcs]", time_format):
        defaults["%Y"] = "1972" if has_date(time_format) else "1970"  # With no year, February 29 must still parse.
    if not re.search("%-?[TRXcs]", time_format):
        defaults |= {
            directive: "00"
            for directive, alternatives in (("%H", "[HI]"), ("%M", "M"))
            if has_time_of_day(time_format) and not re.search(f"%-?{alternatives}", time_format)
        }
    if defaults:
        texts, time_format = " ".join(defaults.values()) + " " + texts, " ".join([*defaults, time_format])
    try:
        return texts.str.to_datetime(time_format, time_unit=unit, strict=False, cache=False).to_physical()
    except pl.exceptions.PolarsError:
        return make_nulls(len(texts), pl.Int64)


def _parse_durations(texts: pl.Series, unit: Literal["us", "ns"]) -> pl.Series:
    """Parse durations of a day or more, such as 25:00:00 or `1 days 01:00:00`."""
    parts = texts.str.extract_groups(f"^{_DURATION.pattern}$").struct.unnest().cast(pl.Float64, strict=False)
    days, hours, minutes, seconds = parts.get_columns()
    total = ((days.fill_null(0) * 24 + hours) * 60 + minutes) * 60 + seconds
    return (total * (1e6 if unit == "us" else 1e9)).round().cast(pl.Int64, strict=False)
