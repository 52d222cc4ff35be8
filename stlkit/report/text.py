"""Escapes users' text, and tokenizes formulas for highlighting."""

import re
from collections.abc import Iterator

from pygments.token import Comment, Keyword, Number, Operator, String

lazy from stlkit.language.lexer import StlLexer

# Control characters could move a terminal's cursor, and bidirectional overrides could reorder a line.
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_MAX_SINGLE_LINE_LENGTH, _MAX_CLAUSES = 60, 8
_TOKEN_ROLES = {
    Keyword: "temporal",
    Operator.Word: "logic",
    Keyword.Declaration: "statement",
    Keyword.Pseudo: "comment",
    Comment.Single: "comment",
    Number: "number",
    String: "text",
}


def escape_control_characters(text: str) -> str:
    """Replace each control character in `text`, except the newline, with its escape sequence."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def tokenize_code(code: str) -> Iterator[tuple[str, str]]:
    """Yield each token of a formula or spec with its highlighting role, or "" if it has none."""
    for _, token_type, token in StlLexer().get_tokens_unprocessed(escape_control_characters(code)):
        yield token, _TOKEN_ROLES.get(token_type, "")


def split_clauses(formula: str) -> str:
    """Put each top-level operand of a long `formula` on its own line, unless there are too many."""
    lines, depth = [""], 0
    for token, _ in tokenize_code(formula) if len(formula) > _MAX_SINGLE_LINE_LENGTH else ():
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if not depth and token in ("and", "or", "->"):
            lines.append("")
        lines[-1] += token
    return "\n".join(map(str.rstrip, lines)) if 1 < len(lines) <= _MAX_CLAUSES else formula
