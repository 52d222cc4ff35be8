"""Descriptions: the comment lines directly above a statement."""

from stlkit.errors import Span

_RULER_CHARACTERS = "#-=*_~ \t"


def find_description(span: Span | None) -> str:
    """Return the comment directly above the statement at `span` as one line, or "" if there is none.

    An empty line or a ruler such as `# ------` ends it.
    """
    if span is None:
        return ""
    text, lines = span.text, list[str]()
    start = text.rfind("\n", 0, span.start) + 1
    if text[start : span.start].strip():  # The comment belongs to an earlier statement on this line.
        return ""
    while start:
        end, start = start - 1, text.rfind("\n", 0, start - 1) + 1
        line = text[start:end].strip().removeprefix("\ufeff")
        if not line.startswith("#") or (len(line) > 3 and not line.strip(_RULER_CHARACTERS)):
            break
        lines.append(line.lstrip("#"))
    return " ".join(word for line in reversed(lines) for word in line.split())
