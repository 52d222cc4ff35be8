"""Detection of the header and the first data row."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from statistics import multimode

from stlkit.errors import DataError
from stlkit.io.formats.csv.dialect import detect_delimiter
from stlkit.io.options import ReadOptions, as_list, format_option
from stlkit.io.table.base import SAMPLE_ROW_COUNT, deduplicate_names
from stlkit.io.table.names import is_short_time_name, is_time_name, is_unit, may_be_time_name, parse_time_unit_cell
from stlkit.io.table.numbers import BOOLEAN_VALUES, NUMERIC_MISSING_MARKERS, is_number
from stlkit.io.timestamps.patterns import infer_time_format

_PROBE_LINE_COUNT = 7  # The last lines of the head, which are past any preamble.
_MAX_SUBHEADERS = 4
_COMMENT_PREFIX = re.compile(r"^(#+|//) *")
_SHEET_ERRORS = tuple(marker for marker in NUMERIC_MISSING_MARKERS if marker.startswith("#") and marker != "#na")
_LABVIEW_HEADER_END = "***End_of_Header***"
type Row = list[str]
type NumberedRow = tuple[int, Row]


@dataclass(frozen=True)
class CsvLayout:
    """Data starts after `skip_lines`. Its rows have `width` cells, of which those beyond `names` are empty.

    `time_units` has the unit that the subheader rows give for each column, in case it is the time column.
    """

    delimiter: str
    skip_lines: int
    header: Row
    names: list[str]
    width: int
    sample_rows: list[Row]
    time_units: dict[str, str] = field(default_factory=dict)

    def is_skipped(self, row: Row) -> bool:
        """Whether a row is blank, a comment or a repeated header."""
        first = row[0].strip() if row else ""
        if not first:
            return not get_used_width(row)
        if _is_comment(first):
            return not self._is_data_with_hash(first, row)
        return self.header[:1] == [first] and _trim_row(row) == self.header

    def _is_data_with_hash(self, first: str, row: Row) -> bool:
        """Match `#2` in a text column, and the `#####` that a spreadsheet writes for a column that is too narrow."""
        if len(row) < len(self.names) or not any(map(is_data_value, _strip_cells(row[1:]))):
            return False
        is_text_column = bool(self.sample_rows) and not any(is_data_value(cells[0]) for cells in self.sample_rows)
        return re.fullmatch(r"#{3,}|#\d\w*" if is_text_column else "#{3,}", first) is not None


def split_rows(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[NumberedRow]:
    """Yield each row with the number of its last line. The delimiter " " matches any run of spaces and tabs."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return ((reader.line_num, row) for row in reader)


def get_used_width(row: Row) -> int:
    """Count the cells, excluding trailing ones that contain only white space or leftover delimiters."""
    width = len(row)
    while width and not row[width - 1].strip(" \t,;\u00a0\x1a"):
        width -= 1
    return width


def is_data_value(cell: str) -> bool:
    """Whether a cell is a number, a Boolean or a time, and therefore not a column name."""
    return is_number(cell) or cell.lower() in BOOLEAN_VALUES or infer_time_format(cell) is not None


def detect_layout(head: Sequence[str], options: ReadOptions, name: str) -> CsvLayout:
    probe = list(islice((line for line in reversed(head) if line.strip(' \t\r\n,;"')), _PROBE_LINE_COUNT))[::-1]
    if not probe:
        raise DataError(f"{name} is empty.")
    probe = [line for line in probe if not _is_comment(line)] or probe
    delimiter = options.delimiter or detect_delimiter(probe, head)
    body = [_strip_cells(row) for _, row in split_rows(probe, delimiter)]
    width = max(multimode(map(len, body)), default=0)
    body = [row for row in body if len(row) == width]
    data_columns = [index for index in range(width) if any(is_data_value(row[index]) for row in body[::-1])]
    rows = ((line, _strip_cells(row)) for line, row in split_rows(head, delimiter))
    skip, header = _find_header(rows, body, data_columns, options.header)
    if options.header and skip != options.header:
        raise DataError(f"{name} has no header in line {options.header}.")
    used_width = max(map(get_used_width, body))
    header, subheaders = _resplit_comment(header, used_width), {}
    if header and data_columns:
        subheaders = _find_subheaders(split_rows(head[skip:], delimiter), header, data_columns, used_width)
    skip += max(subheaders, default=0)
    is_skipped = CsvLayout(delimiter, skip, header, [], 0, []).is_skipped
    data_rows = ((line, row) for line, row in split_rows(head[skip:], delimiter) if not is_skipped(row))
    sample = [(skip + line, _strip_cells(row)) for line, row in islice(data_rows, SAMPLE_ROW_COUNT)]
    names = deduplicate_names(_resolve_names(header, sample, options, name))
    width = max([len(names), *multimode(len(row) for _, row in sample)])
    padded = [row + [""] * (len(names) - len(row)) for _, row in sample]
    return CsvLayout(delimiter, skip, header, names, width, padded, _parse_time_units(names, subheaders.values()))


def _is_comment(text: str) -> bool:
    return text.startswith(("#", "//")) and not text.lower().startswith(_SHEET_ERRORS)


def _strip_cells(row: Row) -> Row:
    return list(map(str.strip, row))


def _trim_row(row: Row) -> Row:
    return _strip_cells(row[: get_used_width(row)])


def _find_header(
    rows: Iterable[NumberedRow], body: list[Row], data_columns: list[int], header: int | None
) -> NumberedRow:
    """Return (0, []) if there is no header. `data_columns` are the indices at which `body` has data values."""
    if header is not None:
        return next(((line, _trim_row(row)) for line, row in rows if line >= header > 0), (0, []))
    width = len(body[0])
    preamble: dict[int, Row] = {}
    for line, row in rows:
        if _is_data_row(row, data_columns, width) and (preamble or not _is_range_header(row)):
            break
        if row[:1] == [_LABVIEW_HEADER_END]:
            preamble.clear()
        if get_used_width(row):
            preamble[line] = _trim_row(row)
            if not data_columns and len(row) == width and not _is_comment(row[0]):
                return line, preamble[line]
    unit_lines = {line for above, line in pairwise(preamble) if _has_time_unit(preamble[line], preamble[above])}
    preamble = {line: row for line, row in preamble.items() if line not in unit_lines}
    candidates = [
        (line, row)
        for line, row in preamble.items()
        if _count_texts(row) and not (data_columns and is_data_value("".join(row[data_columns[0] :][:1])))
    ] or [(line, row) for line, row in preamble.items() if _is_range_header(row)]
    # InfluxDB reserves the first column for annotations.
    max_names = max(map(get_used_width, body)) - (not any(row[0] for row in body))
    return max(candidates, key=lambda item: (*_score_header(item[1], max_names, width), item[0]), default=(0, []))


def _score_header(row: Row, max_names: int, width: int) -> tuple[int, ...]:
    name_count, has_time_name = min(_count_texts(row), max_names), any(map(is_time_name, row))
    has_short_time_name = any(is_short_time_name(cell) or cell.lower() == "elapsed" for cell in row)
    return name_count, has_time_name, len(row) <= width, not _is_unit_row(row), has_short_time_name


def _resplit_comment(row: Row, width: int) -> Row:
    """Split a comment into `width` cells if it has that many words: `np.savetxt` writes `# time x y`."""
    if not row or len(row) == width or not _is_comment(row[0]):
        return row
    words = re.split(r"[\s,;]+", _COMMENT_PREFIX.sub("", " ".join(row)))
    return words if len(words) == width else row


def _find_subheaders(rows: Iterator[NumberedRow], header: Row, data_columns: list[int], width: int) -> dict[int, Row]:
    """Return the rows between the header and the data, such as units or descriptions, by line number."""
    subheaders: dict[int, Row] = {}
    for line, row in rows:
        if not (row := _trim_row(row)):
            continue
        is_comment, row = _is_comment(row[0]), _resplit_comment(row, width)
        if len(subheaders) == _MAX_SUBHEADERS or not (is_comment or _is_subheader(row, header, data_columns)):
            break
        if not is_comment or _is_unit_row(row) or _has_time_unit(row, header):
            subheaders[line] = row
    return subheaders


def _is_subheader(row: Row, header: Row, data_columns: list[int]) -> bool:
    """A first data row may also lack data values, but then it has missing-value markers or an unrecognized time."""
    if row[0] != "1" and is_number(row[0]):
        return False
    cells = [row[index] for index in data_columns if index < len(row)]
    if _has_time_unit(row, header) or (_is_unit_row(row) and cells[:1] != ["1"]):
        return True
    return _count_texts(cells) > 0 and not any(is_data_value(cell) or re.search(r"\d\d:|\d{4}", cell) for cell in row)


def _has_time_unit(row: Row, header: Row) -> bool:
    """Whether `row` has a time unit below a time name in `header`, which must not be a title like `Date, 1.2.2024`."""
    return len(row) <= len(header) and any(
        is_unit(cell)
        and parse_time_unit_cell(cell) not in (None, "ticks")
        and may_be_time_name(name)
        and not is_unit(name)
        and not any(map(is_data_value, header))
        for cell, name in zip(row, header, strict=False)
    )


def _parse_time_units(names: list[str], subheaders: Iterable[Row]) -> dict[str, str]:
    units: dict[str, str] = {}
    for row in subheaders:
        for name, unit in zip(names, map(parse_time_unit_cell, row), strict=False):
            if unit and units.get(name, "ticks") == "ticks":
                units[name] = unit
    return units


def _is_data_row(row: Row, data_columns: list[int], width: int) -> bool:
    if not data_columns or len(row) < width or get_used_width(row) < min(2, len(data_columns)) or _is_comment(row[0]):
        return False
    return is_data_value(row[data_columns[0]]) and not _count_texts([row[index] for index in data_columns])


def _is_range_header(row: Row) -> bool:
    """Match the header 0, 1, 2, ... that pandas writes for unnamed columns."""
    cells = row[1:] if row[:1] == [""] else row
    return len(cells) > 3 and cells == [str(index) for index in range(len(cells))]


def _count_texts(row: Row) -> int:
    return sum(bool(cell) and cell.lower() not in NUMERIC_MISSING_MARKERS and not is_data_value(cell) for cell in row)


def _is_unit_row(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    unit_count = sum(is_unit(cell) and cell.lower() != "n/a" for cell in cells)
    return 2 * unit_count >= len(cells) > 0 and not any(is_data_value(cell) for cell in cells if cell != "1")


def _resolve_names(header: Row, sample: list[NumberedRow], options: ReadOptions, name: str) -> list[str]:
    if isinstance(options.columns, str):
        return options.columns.split(",")
    if options.columns or not header:
        return as_list(options.columns) or [""] * max((get_used_width(row) for _, row in sample), default=0)
    names = [_COMMENT_PREFIX.sub("", header[0]), *header[1:]]
    long_rows = [(line, width) for line, row in sample if (width := get_used_width(row)) > len(names)]
    if 2 * len(long_rows) > len(sample):
        line, width = long_rows[0]
        example = ",".join([f"column{index + 1}" for index in range(width - len(names))] + names)
        raise DataError(
            f"{name}, line {line}: the row has {width} cells, but the header has only {len(names)} names.",
            f"Name all columns in order with {format_option('columns', example if len(example) < 60 else 'A,B,...')}.",
        )
    return names
