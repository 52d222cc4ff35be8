"""Conversion between offsets in a text and the protocol's positions."""

import re
from bisect import bisect_right
from itertools import accumulate

from lsprotocol.types import Position, Range
from pygls.workspace import PositionCodec


def normalize_newlines(text: str) -> str:
    """No position changes, since each of the protocol's line endings remains one."""
    return re.sub(r"\r\n?", "\n", text)


class LineIndex:
    """The lines of `text`. The documents of pygls also break lines at form feeds, and take linear time per position."""

    def __init__(self, text: str, codec: PositionCodec) -> None:
        self._lines, self._codec = text.split("\n"), codec
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines[:-1])]

    def to_position(self, offset: int) -> Position:
        line = bisect_right(self._starts, offset) - 1
        text, column = self._lines[line], offset - self._starts[line]
        return Position(line, column if text.isascii() else self._codec.client_num_units(text[:column]))

    def to_range(self, start: int, end: int) -> Range:
        return Range(self.to_position(start), self.to_position(end))

    def to_offset(self, position: Position) -> int:
        line = min(position.line, len(self._lines) - 1)
        ends = list(accumulate(map(self._codec.client_num_units, self._lines[line])))
        return self._starts[line] + (bisect_right(ends, position.character) if line == position.line else len(ends))
