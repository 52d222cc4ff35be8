"""Fits a table to the terminal's width: long cells wrap, and columns that still do not fit continue below."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

NO_BREAK_SPACE = "\u2800"  # Unlike U+00A0, this blank does not match `\s`. It is replaced by a space on output.
_COLUMN_GAP = 2
_MIN_WRAP_WIDTH = 24


def layout_table(
    console: Console, header: list[Text], columns: list[list[Text]], right_aligned: list[bool], rule: str
) -> Iterator[Text]:
    """Yield the table's lines. `rule` is the character that underlines `header`."""
    body_widths = [max((_measure_width(cell.plain.split("\n")) for cell in column), default=0) for column in columns]
    full_widths = [max(body, title.cell_len, 1) for body, title in zip(body_widths, header, strict=True)]
    min_widths = [
        min(max(body, _measure_width(title.plain.split()), 1), _MIN_WRAP_WIDTH, console.width // 2)
        for body, title in zip(body_widths, header, strict=True)
    ]
    for group_index, group in enumerate(_group_columns(min_widths, console.width)):
        widths, alignments = [min_widths[i] for i in group], [right_aligned[i] for i in group]
        for targets in body_widths, full_widths:  # Titles wrap before cells do.
            widths = _expand_widths(widths, [max(targets[i], min_widths[i]) for i in group], console.width)
        if group_index:
            yield Text()
        yield from _layout_row(console, [header[i] for i in group], widths, alignments)
        yield Text((" " * _COLUMN_GAP).join(rule * width for width in widths), "dim")
        for row in zip(*(columns[i] for i in group), strict=True):
            yield from _layout_row(console, row, widths, alignments)


def _measure_width(lines: Sequence[str]) -> int:
    return max(map(cell_len, lines), default=0)


def _group_columns(min_widths: Sequence[int], max_width: int) -> Iterator[list[int]]:
    """Yield the indices of columns that fit side by side. Each group repeats column 0, which identifies the rows."""
    group = [0]
    for index in range(1, len(min_widths)):
        if len(group) > 1 and sum(min_widths[i] + _COLUMN_GAP for i in group) + min_widths[index] > max_width:
            yield group
            group = [0]
        group.append(index)
    yield group


def _expand_widths(min_widths: Sequence[int], targets: Sequence[int], max_width: int) -> list[int]:
    """Distribute the unused width evenly, starting with the column that is closest to its target."""
    widths, unused = list(min_widths), max(0, max_width - sum(min_widths) - _COLUMN_GAP * (len(min_widths) - 1))
    for rank, index in enumerate(sorted(range(len(widths)), key=lambda i: targets[i] - min_widths[i])):
        extra = min(max(targets[index] - min_widths[index], 0), unused // (len(widths) - rank))
        widths[index] += extra
        unused -= extra
    return widths


def _layout_row(
    console: Console, cells: Sequence[Text], widths: Sequence[int], right_aligned: Sequence[bool]
) -> Iterator[Text]:
    wrapped = [_wrap_cell(console, cell, width) for cell, width in zip(cells, widths, strict=True)]
    for parts in zip_longest(*wrapped, fillvalue=Text()):
        line = Text()
        for part, width, is_right in zip(parts, widths, right_aligned, strict=True):
            padding = " " * (width - part.cell_len)
            line.append(padding * is_right).append_text(part).append(padding * (not is_right) + " " * _COLUMN_GAP)
        line.rstrip()
        yield line


def _wrap_cell(console: Console, cell: Text, width: int) -> list[Text]:
    """In a multi-line cell, continuation lines are indented to distinguish them from new lines."""
    if "\n" not in cell.plain:
        return wrap_text(console, cell, width)
    lines = []
    for line in cell.split():
        first, *continuations = (
            [line] if line.cell_len <= width else wrap_text(console, line, max(width - _COLUMN_GAP, 1))
        )
        lines += [first, *(Text.assemble(" " * _COLUMN_GAP, continuation) for continuation in continuations)]
    return lines


def wrap_text(console: Console, text: Text, width: int) -> list[Text]:
    """Wrap `text` to `width`, breaking at `NO_BREAK_SPACE` only inside a word that is wider than that."""
    if text.cell_len <= width and "\n" not in text.plain:
        return [text]
    text = text.copy()
    text.plain = re.sub(rf"\S{{{width + 1},}}", lambda word: word[0].replace(NO_BREAK_SPACE, " "), text.plain)
    lines = list(text.wrap(console, width, overflow="fold"))
    for line in lines:
        line.rstrip()
    return lines
