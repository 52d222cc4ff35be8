"""Parses a file statement by statement, so that a syntax error costs one statement and an edit reparses one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from stlkit.errors import Span, SpecError
from stlkit.language.loader import parse_statements
from stlkit.language.quoting import RESERVED_WORDS, unquote_token
from stlkit.language.syntax import SourceFile, Syntax, Tree
from stlkit.language.syntax_errors import STATEMENT_FORMS

_KEYWORD = "|".join(STATEMENT_FORMS)
# The keywords are not reserved, so a line of a formula can start with one. An operator then follows it.
_STATEMENT_START = re.compile(
    rf"^(?=[ \t]*(?i:{_KEYWORD})[ \t]+(?!(?:{'|'.join(RESERVED_WORDS)})\b(?![ \t]*=(?!=)))[\w`\"'“„‘])", re.MULTILINE
)
# `WORD NAME =` cannot continue a statement, so it starts one even if its keyword is misspelt.
_CERTAIN_START = re.compile(r"^[ \t]*\w+[ \t]+[\w.]+(?:\([\w ,]*\))?[ \t]*=(?!=)", re.MULTILINE)
_DECLARATION = re.compile(rf"\s*(?i:{_KEYWORD})[ \t]+([\w.]+|`(?:[^`\n]|``)*+`)")
_MAX_MERGED_FRAGMENTS = 4


@dataclass(frozen=True)
class Fragment(SourceFile):
    """The `text` at `offset` of `file_text`. Its trees have positions in `text`, and its spans in `file_text`."""

    file_text: str
    offset: int

    def get_span(self, first: Syntax, last: Syntax = None) -> Span:
        end = (first if last is None else last).end_pos
        return Span(self.file, self.file_text, self.offset + first.start_pos, self.offset + end)

    def find_declared_name(self) -> str | None:
        """Return the name after the keyword, which a statement with a syntax error may still have."""
        return (match := _DECLARATION.match(self.text)) and unquote_token(match[1])


class ParsedFragment(NamedTuple):
    fragment: Fragment
    trees: list[Tree]
    error: SpecError | None


@lru_cache(maxsize=1 << 16)
def _parse_cached(file: str, text: str) -> list[Tree] | SpecError:
    try:
        return parse_statements(SourceFile(file, text))
    except SpecError as error:
        return SpecError(error.message, error.hint, error.span)  # Without the traceback, which holds the parser.


def parse_fragments(source: SourceFile) -> Iterator[ParsedFragment]:
    """Yield consecutive fragments that cover `source`, each with its statements or its syntax error."""
    certain_starts = {match.start() for match in _CERTAIN_START.finditer(source.text)}
    starts = sorted({0, *certain_starts, *(match.start() for match in _STATEMENT_START.finditer(source.text))})
    start, ends = 0, [len(source.text), *starts[:0:-1]]

    def is_valid(end: int) -> bool:
        return isinstance(_parse_cached(source.file, source.text[start:end]), list)

    while ends:
        if isinstance(error := _parse_cached(source.file, source.text[start : ends[-1]]), SpecError) and error.span:
            # The statement may continue on a line that looks like another, or end before a misspelt keyword.
            line_start = start + error.span.text.rfind("\n", 0, error.span.start) + 1
            later_ends = [] if ends[-1] in certain_starts else ends[-2 : -1 - _MAX_MERGED_FRAGMENTS : -1]
            if merged_end := next(filter(is_valid, later_ends), None):
                del ends[ends.index(merged_end) + 1 :]
            elif line_start > start and not source.text[line_start].isspace() and is_valid(line_start):
                ends.append(line_start)
        text = source.text[start : ends[-1]]
        fragment, parsed = Fragment(source.file, text, source.text, start), _parse_cached(source.file, text)
        if isinstance(parsed, SpecError):
            first, last = (parsed.span.start, parsed.span.end) if parsed.span else (0, 0)
            span = Span(source.file, source.text, start + first, start + last)
            yield ParsedFragment(fragment, [], SpecError(parsed.message, parsed.hint, span))
        else:
            yield ParsedFragment(fragment, parsed, None)
        start = ends.pop()
