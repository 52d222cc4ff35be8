"""Formatting of spec files. It preserves comments, line breaks inside statements and the spelling of operators."""

import re

from lark import Token

from stlkit.language.loader import parse_statements
from stlkit.language.quoting import ABBREVIATIONS, quote_text, unquote_token
from stlkit.language.syntax import SourceFile, Tree, disable_gc, iter_tokens

_INDENT = 4
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
_COMMENT = re.compile(r"#.*")
_DURATION = re.compile(r"(inf|.*[0-9.])\s*(\w+)")


@disable_gc()
def format_spec(text: str, file: str = "<spec>") -> str:
    """Return the spec `text` with normalized white space. Raise SpecError, naming `file`, on a syntax error."""
    text, writer, position = re.sub(r"\r\n?", "\n", text), _LineWriter(), 0
    for statement in parse_statements(SourceFile(file, text)):
        previous = None
        for token, rule in iter_tokens(statement):
            writer.write_trivia(text[position : token.start_pos], in_statement=previous is not None)
            writer.write_token(token, previous is not None and _needs_space(*previous, token, rule), not previous)
            if token == "=" and rule is statement:
                writer.mark_equals_sign(token.column or 0)
            previous, position = (token, rule), token.end_pos or 0
    writer.write_trivia(text[position:], in_statement=False)
    formatted = writer.render_text().strip("\n")
    return formatted and formatted + "\n"


class _LineWriter:
    def __init__(self) -> None:
        self._lines: list[list[str]] = [[]]
        self._indent, self._equals_column = 0, -1
        self._alignment_groups: list[list[tuple[int, int]]] = []  # The line and piece index of each aligned `=`.
        self._bracket_indents: list[int] = []  # The indent of the line of each open bracket.

    def render_text(self) -> str:
        for group in self._alignment_groups:
            widths = [len("".join(self._lines[line][:piece])) for line, piece in group]
            max_width = max(widths)
            for (line, piece), width in zip(group, widths, strict=True):
                self._lines[line].insert(piece, " " * (max_width - width))
        return "\n".join(map("".join, self._lines))

    def mark_equals_sign(self, column: int) -> None:
        """Record the `=` that was just written. Signs that shared a `column` in the input are aligned in the output."""
        if column != self._equals_column or [] in self._lines[self._alignment_groups[-1][-1][0] :]:
            self._alignment_groups.append([])
        self._equals_column = column
        self._alignment_groups[-1].append((len(self._lines) - 1, len(self._lines[-1]) - 1))

    def write_trivia(self, trivia: str, in_statement: bool) -> None:
        """Keep the comments and line breaks between two tokens, with at most one consecutive empty line."""
        for index, line in enumerate(trivia.split("\n")):
            if index and (self._lines[-1] or (not in_statement and self._lines[-2:] != [[], []])):
                self._lines.append([])
            if comment := _COMMENT.search(line):
                padding = 2 if self._lines[-1] else self._get_inner_indent() * in_statement
                self._lines[-1].append(" " * padding + comment[0].rstrip())

    def write_token(self, token: Token, needs_space: bool, starts_statement: bool) -> None:
        if starts_statement and self._lines[-1]:
            self._lines.append([])
        indent = 0 if starts_statement else self._get_inner_indent()
        if token in _CLOSING:
            indent = self._bracket_indents.pop()
        if not self._lines[-1]:
            self._indent = indent
        self._lines[-1].append(" " * (needs_space if self._lines[-1] else indent) + _normalize_token(token))
        if token in _OPENING:
            self._bracket_indents.append(self._indent)

    def _get_inner_indent(self) -> int:
        return min((self._bracket_indents or [0])[-1] + _INDENT, 20 * _INDENT)


def _needs_space(left: Token, left_rule: Tree, right: Token, right_rule: Tree) -> bool:
    if left in _OPENING or right in (*_CLOSING, ",", ":") or left in ("!", "¬"):
        return False
    if right in _OPENING and right_rule.type in ("call", "aggregate", "parameters", "interval"):
        return False
    if left.type in ("PLUS", "MINUS"):
        return left_rule.type != "signed"
    return ("=", "option") not in ((left, left_rule.type), (right, right_rule.type))


def _normalize_token(token: Token) -> str:
    """Replace typographic quotes and dashes, and normalize the case of keywords and the space before units."""
    match token.type:
        case "NAME" | "NUMBER":
            return token
        case "TEXT":
            return token if token[0] in "\"'" else quote_text(unquote_token(token))
        case "MINUS":
            return "-"
        case "PERCENT":
            return "".join(token.split())
        case "DURATION" if match := _DURATION.fullmatch(token):
            amount, unit = match.groups()
            return f"{amount} {unit}" if unit.startswith("step") or amount == "inf" else amount + unit
    return token if token in ABBREVIATIONS else token.lower()
