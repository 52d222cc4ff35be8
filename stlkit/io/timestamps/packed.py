"""Dates and times of day packed into one number, such as 2024013023 or 125959.00."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.io.table.names import normalize_name, parse_time_unit

PACKED_TIME_OF_DAY = "%H%M%S"
_DATE, _HOUR = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])", r"(?:[01]\d|2[0-3])"
_PATTERNS = {
    "%Y%m%d": re.compile(_DATE),
    "%Y%m%d%H": re.compile(_DATE + _HOUR),
    "%Y%m%d%H%M": re.compile(_DATE + _HOUR + r"[0-5]\d"),
    "%Y%m%d%H%M%S": re.compile(_DATE + _HOUR + r"[0-5]\d[0-5]\d(?:\.\d+)?"),
    PACKED_TIME_OF_DAY: re.compile(_HOUR + r"[0-5]\d[0-5]\d(?:\.\d+)?"),
}


def infer_packed_formats(column: str, cells: Sequence[str]) -> list[str]:
    """Return the format that matches all cells, if any. Six digits may count seconds, so the name must confirm them."""
    # In a column that is named as a date, an invalid date after the first is an error, not a sign of ticks.
    cells = list(filter(None, cells))[: 1 if "date" in normalize_name(column) else None]
    for time_format, pattern in _PATTERNS.items():
        if cells and all(map(pattern.fullmatch, cells)):
            is_name_consistent = time_format != PACKED_TIME_OF_DAY or re.search("utc|hhmmss", normalize_name(column))
            return [time_format] if is_name_consistent and parse_time_unit(column) in (None, "ticks") else []
    return []


def may_be_packed_times(numbers: NDArray[Any]) -> bool:
    return bool(numbers.max() < 240000 and (numbers % 100 < 60).all() and (numbers % 10000 < 6000).all())


def find_packed_time_jump(numbers: NDArray[Any]) -> int | None:
    """Return the row of the largest step, if the steps are much more uniform when the numbers are read as HHMMSS."""
    raw = np.diff(numbers)
    unpacked = np.diff(numbers // 10000 * 3600 + numbers // 100 % 100 * 60 + numbers % 100)
    if not (forward := raw > 0).any():
        return None
    spreads = [steps.max() / np.quantile(steps[forward], 0.25, method="lower") for steps in (raw, unpacked)]
    return int(raw.argmax()) + 1 if spreads[0] > 1.5 * spreads[1] else None
