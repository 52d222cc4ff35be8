"""The errors that a user can cause, and the source spans that they point at."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

_CONTEXT_CHARACTERS = 60


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `text[start:end]` of `file`. `line` and `column` count from 1."""

    file: str
    text: str = field(repr=False)
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.text.rfind("\n", 0, self.start)

    def format_excerpt(self) -> str:
        """Return the source line, truncated if it is long, with carets under the span."""
        before = self.text[self.start - self.column + 1 : self.start][-_CONTEXT_CHARACTERS:]
        after = self.text[self.start : self.start + _CONTEXT_CHARACTERS].partition("\n")[0].rstrip()
        carets = "^" * max(1, min(self.end - self.start, len(after)))
        return f"  {before}{after}\n  {' ' * len(before)}{carets}".replace("\t", " ")


class StlkitError(Exception):
    """The base of all user errors. `message` states the problem, `hint` the fix and `span` the source location."""

    def __init__(self, message: str, hint: str | None = None, span: Span | None = None) -> None:
        super().__init__(message, hint, span)
        self.message, self.hint, self.span = message, hint, span

    def __str__(self) -> str:
        text = self.message
        if span := self.span:
            text = f"{span.file}:{span.line}:{span.column}: {text}\n{span.format_excerpt()}"
        return f"{text}\n{self.hint}" if self.hint else text


class SpecError(StlkitError):
    """A formula, a spec or an option is invalid."""


class DataError(StlkitError, ValueError):
    """Data is unreadable, ambiguous or unsuitable for the operation."""


class PluginError(StlkitError):
    """A plugin failed or violated its contract."""


def suggest_name(name: str, known: Iterable[str]) -> str | None:
    """Return a hint with the `known` name closest to `name`, or else the first 12. Return None if `known` is empty."""
    names, folded = list(known), name.casefold()
    by_folded = {candidate.casefold(): candidate for candidate in names}
    if matches := get_close_matches(folded, by_folded, n=1) or [key for key in by_folded if folded in key]:
        return f"Did you mean `{by_folded[matches[0]]}`?"
    listed = ", ".join(f"`{candidate}`" for candidate in names[:12])
    return f"Known: {listed}{', ...' if names[12:] else '.'}" if names else None
