"""Text representations of numbers, Booleans and missing values."""

import re
from collections.abc import Iterable
from functools import lru_cache

from stlkit.io.table.names import is_unit

MISSING_MARKERS = frozenset(
    {"nan", "na", "n/a", "n.a.", "null", "<na>", "nat", "-", "--", "---", "–", "—", "?", "#n/a", "#na"}
    | {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {"none", "nil", "missing", "."}  # In a text column these may be states.
BOOLEAN_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_GROUP_SEPARATORS = " \u00a0\u202f\u2009'’"
_NUMBER = re.compile(
    rf"[-+−]?(?:(?:\d*[.,]?\d+|\d+[.,])(?:e[-+−]?\d+)?|[1-9]\d{{0,2}}([.,{_GROUP_SEPARATORS}])\d{{3}}(?:\1\d{{3}})*"
    r"(?:(?!\1)[.,]\d*)?|inf(?:inity)?|∞)",
    re.IGNORECASE | re.ASCII,
)
_HEXADECIMAL = re.compile(r"0x[\da-f]{1,13}", re.IGNORECASE | re.ASCII)  # A float represents 13 digits exactly.
_QUANTITY = re.compile(r"(.*?\d) *((?:[^\W\d]|[%°])\S*)")
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_TO_FLOAT_SYNTAX = str.maketrans({"−": "-", "∞": "inf", **dict.fromkeys(_GROUP_SEPARATORS)})


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_ambiguous_number(cell: str) -> bool:
    """Whether the separator could be a decimal or a thousands separator, as in 1,234."""
    return _AMBIGUOUS_NUMBER.fullmatch(cell) is not None


def find_common_unit(cells: Iterable[str]) -> str:
    """Return the unit if every cell is a number followed by the same one, as in `45%` or `12.1 V`, and else ""."""
    unit = ""
    for cell in cells:
        match = _QUANTITY.fullmatch(cell)
        if not match or not is_number(match[1]) or not is_unit(match[2]) or unit not in ("", match[2]):
            return ""
        unit = match[2]
    return unit


def normalize_number(cell: str, unit: str) -> str:
    """Strip `unit` from the cell, or convert it from hexadecimal to decimal."""
    return str(int(cell, 16)) if _HEXADECIMAL.fullmatch(cell) else cell.removesuffix(unit).rstrip()


def find_decimal_separators(cells: Iterable[str]) -> frozenset[str]:
    """Return the decimal separators of the cells that are unambiguous numbers."""
    numbers = (cell for cell in cells if is_number(cell) and not is_ambiguous_number(cell))
    return frozenset(filter(None, map(_infer_decimal_separator, numbers)))


@lru_cache(maxsize=1024)
def parse_number(cell: str, decimal_separators: frozenset[str]) -> float | None:
    """Return the value, or None if it is ambiguous and the file's `decimal_separators` do not resolve it."""
    separator = _infer_decimal_separator(cell)
    if is_ambiguous_number(cell):
        if len(decimal_separators) == 1:
            (separator,) = decimal_separators
        elif separator == ",":
            return None
    thousands_separator = "." if separator == "," else ","
    return float(cell.translate(_TO_FLOAT_SYNTAX).replace(thousands_separator, "").replace(",", "."))


def format_as_category(number: object) -> str:
    """Format a number as a text value: 3.0 becomes "3"."""
    return str(number).removesuffix(".0")


def _infer_decimal_separator(number: str) -> str | None:
    last = max(".,", key=number.rfind)
    if last not in number:
        return None
    return last if number.count(last) == 1 else ".,".replace(last, "")
