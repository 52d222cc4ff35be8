"""Detection of the delimiter and the decimal separator."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import polars as pl

from stlkit.errors import DataError
from stlkit.io.table.base import SAMPLE_ROW_COUNT
from stlkit.io.table.numbers import find_decimal_separators, is_ambiguous_number, is_number
from stlkit.io.table.values import DECIMAL_HINT
from stlkit.io.text import Chunk
from stlkit.io.timestamps.patterns import infer_time_format

_DELIMITERS = ",|;\t"
_CELL_CONTENT = re.compile(r'"[^"\n]*"|[^\t;|,"]+|"')
_DECIMAL_NUMBER = r'[" ]*([-+]?[0-9]+(?:\.[0-9]{3})*[.,][0-9]+)[" ]*'
_DECIMAL_CELL = re.compile(rf"(?<![^;\r\n]){_DECIMAL_NUMBER}(?![^;\r\n])")


def detect_delimiter(data_lines: Sequence[str], head: Sequence[str]) -> str:
    """Return the delimiter that splits the most `data_lines` into the same number of columns."""
    punctuation = [_CELL_CONTENT.sub("", line) for line in data_lines]
    if any(2 * sum(delimiter in line for line in punctuation) > len(data_lines) for delimiter in "\t;|"):
        punctuation = [_CELL_CONTENT.sub("", re.sub(r"(?<=\d),(?=\d)", "", line)) for line in data_lines]  # As in 1,5.
    candidates = [delimiter for delimiter in _DELIMITERS if delimiter in "".join(punctuation)]
    mostly_has_spaces = 2 * sum(len(line.split()) > 1 for line in data_lines) > len(data_lines)
    if mostly_has_spaces and _is_space_delimited(data_lines[-1].strip(), bool(candidates)):
        return " "
    if candidates == [","] and _is_decimal_comma_column(head):
        return ";"

    def score_delimiter(delimiter: str) -> tuple[int, int, int]:
        frequencies = Counter(line.count(delimiter) for line in punctuation if delimiter in line)
        return frequencies.total(), *max((frequency, count) for count, frequency in frequencies.items())

    return max(candidates, key=score_delimiter, default=",")


def _is_space_delimited(line: str, has_other_candidates: bool) -> bool:
    cells = line.split()
    if len(cells) < 2 or not any(map(is_number, cells)) or set(line) & set("\t;|"):
        return False
    is_numeric = all(is_number(cell) and cell[-1] != "," for cell in cells)
    return is_numeric or not (has_other_candidates or infer_time_format(line))


def _is_decimal_comma_column(head: Sequence[str]) -> bool:
    """Whether the text is one named column that mixes integers and numbers with decimal commas."""
    name, *cells = [line.strip() for line in head[:SAMPLE_ROW_COUNT] if line.strip()] or [","]
    return "," not in name and all(map(is_number, cells)) and not all("," in cell for cell in cells)


def detect_decimal_separator(chunks: Iterable[Chunk], name: str) -> Literal[".", ","] | None:
    """Return the separator of the first unambiguous number in semicolon-delimited text, where 2.400 may be 2400.

    Raises `DataError` if there is no such number, but an ambiguous one has a point.
    """
    ambiguity = None
    for line_offset, chunk in chunks:
        content = chunk.decode()
        # polars rules out a chunk many times faster than `re`.
        if not pl.Series([content]).str.contains(rf"(?:^|[;\r\n]){_DECIMAL_NUMBER}(?:[;\r\n]|$)").item():
            continue
        for match in _DECIMAL_CELL.finditer(content):
            if separators := find_decimal_separators([cell := match[1]]):
                return "," if "," in separators else "."
            if not ambiguity and "." in cell and is_ambiguous_number(cell):
                line = line_offset + content.count("\n", 0, match.start()) + 1
                ambiguity = f"{name}, line {line}: in {cell}, the point may be a decimal or thousands separator."
    if ambiguity:
        raise DataError(ambiguity, DECIMAL_HINT)
    return None
