"""The interface of tabular formats: named columns, a sample of each, and the cells of requested columns."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stlkit.errors import DataError, suggest_name
from stlkit.io.table.numbers import NUMERIC_MISSING_MARKERS, is_number, parse_number

SAMPLE_ROW_COUNT = 40
type SignalNames = Collection[str] | None  # None selects all signals.
type Indices = NDArray[np.intp]
type CellParser = Callable[[pl.Series], pl.Series]
type ErrorFactory = Callable[[int, str, str | None], DataError]  # (row, message, hint)


def make_nulls(length: int, dtype: type[pl.DataType]) -> pl.Series:
    return pl.Series(dtype=dtype).extend_constant(None, length)


def parse_floats(texts: pl.Series) -> pl.Series:
    return texts.cast(pl.Float64, strict=False)


def keep_text(texts: pl.Series) -> pl.Series:
    return make_nulls(len(texts), pl.Int8)


class ColumnRequest(NamedTuple):
    """A column, and the function that converts its text to numbers. Cells for which it returns null stay strings."""

    column: str
    parser: CellParser = parse_floats


@dataclass(frozen=True, eq=False)
class Cells:
    """A fetched column. `codes` is -1 for a numeric cell, and otherwise the cell's index in `strings`.

    An empty cell is the string "" or, if there is a mask `is_filled`, is left out of `numbers` and `codes`.
    Typed formats may supply Booleans, datetimes or timedeltas as `numbers`.
    """

    numbers: NDArray[Any]
    codes: NDArray[np.int32] | None = None
    strings: Sequence[str] = ()
    is_filled: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.numbers if self.is_filled is None else self.is_filled)

    def to_dense(self) -> Cells:
        """Return the cells without `is_filled`, as the other methods require."""
        if self.is_filled is None:
            return self
        numbers, codes = np.zeros(len(self), self.numbers.dtype), np.zeros(len(self), np.int32)
        numbers[self.is_filled], codes[self.is_filled] = self.numbers, -1 if self.codes is None else self.codes
        return Cells(numbers, codes, self.strings or [""])

    def take_rows(self, rows: Indices) -> Cells:
        return Cells(self.numbers[rows], None if self.codes is None else self.codes[rows], self.strings)

    def mask_strings(self, selected: Sequence[bool]) -> NDArray[np.bool_]:
        """Expand a mask over `strings` to a mask over the cells."""
        return np.zeros(len(self), bool) if self.codes is None else np.array([*selected, False])[self.codes]

    def mask_empty(self) -> NDArray[np.bool_]:
        return self.mask_strings([not string for string in self.strings])

    def get_string(self, row: int) -> str:
        return "" if self.codes is None else self.strings[int(self.codes[row])]

    def count_strings(self) -> dict[str, int]:
        """Return the number of cells for each string that occurs."""
        counts = [] if self.codes is None else np.bincount(self.codes[self.codes >= 0]).tolist()
        return {string: count for string, count in zip(self.strings, counts, strict=False) if count}


class SourceTable(ABC):
    """`sample` has the first cells of each column as text, and `decimal_separators` those found in the sample.

    `time_units` come from a row of units. If `is_dense`, an empty cell is a missing value, not an absent sample.
    """

    name: str
    description: str
    sample: dict[str, list[str]]
    decimal_separators: frozenset[str] = frozenset()
    time_units: Mapping[str, str] = {}
    is_dense = False

    @abstractmethod
    def fetch_cells(self, requests: Sequence[ColumnRequest]) -> dict[ColumnRequest, Cells]: ...

    def locate_row(self, row: int) -> str:
        """Describe the position of a fetched row in the format's terms, such as "line 7"."""
        return f"row {row + 1}"

    def make_error(self, row: int, message: str, hint: str | None = None) -> DataError:
        return DataError(f"{self.name}, {self.locate_row(row)}: {message}", hint)

    def find_column(self, name: str) -> str | None:
        if name not in self.sample and f"{name}#2" in self.sample:
            hint = f"Specify `{name}#1` or `{name}#2`."
            raise DataError(f"{self.name} has more than one column named `{name}`.", hint)
        return name if name in self.sample else None

    def require_column(self, name: str) -> str:
        if (column := self.find_column(name) or self.find_column(name.strip())) is None:
            raise DataError(f"{self.name} has no column `{name}`.", suggest_name(name, self.sample))
        return column

    def get_valid_sample(self, column: str) -> list[str]:
        """Return the sampled cells that are neither empty nor missing-value markers."""
        return [cell for cell in self.sample[column] if cell and cell.lower() not in NUMERIC_MISSING_MARKERS]

    def parse_sample(self, column: str) -> list[float] | None:
        """Return the valid sampled cells as numbers, or None if any is not numeric."""
        cells = self.get_valid_sample(column)
        if not all(map(is_number, cells)):
            return None
        return [parse_number(cell, self.decimal_separators or frozenset(".")) or 0.0 for cell in cells]


def deduplicate_names(raw_names: Sequence[str]) -> list[str]:
    """Normalize accents and white space, name a blank column like `column3`, and number duplicates like `x#1`."""
    names = [" ".join(normalize("NFC", name).split()) or f"column{index + 1}" for index, name in enumerate(raw_names)]
    while duplicates := {name for name, count in Counter(names).items() if count > 1}:
        seen: Counter[str] = Counter()
        for index, name in enumerate(names):
            if name in duplicates:
                seen[name] += 1
                names[index] = f"{name}#{seen[name]}"
    return names
