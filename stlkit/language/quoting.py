"""Validation, quoting and unquoting of names and string literals.

A backslash is an ordinary character, so that Windows paths can be pasted. The only escapes are `\\u{a}`, a code point
in hexadecimal, and a doubled quote.
"""

import re
import sys

from stlkit.language.operators import OPERATORS

ABBREVIATIONS = frozenset(row.abbreviation for row in OPERATORS.values() if row.abbreviation)
RESERVED_WORDS = ABBREVIATIONS | {row.keyword for row in OPERATORS.values() if not row.call_arity}
RESERVED_WORDS |= {"true", "True", "TRUE", "false", "False", "FALSE", "inf"}

_DIALECT_KEYWORDS = {"alw": "always", "globally": "always", "ev": "eventually", "finally": "eventually", "x": "next"}
_DIALECT_KEYWORDS |= {"hist": "historically", "y": "prev", "previous": "prev", "w": "unless", "r": "release"}
_IDENTIFIER = re.compile(r"[^\W\d]\w*(\.\w+)*")
_ESCAPE = re.compile(r"\\u\{([0-9a-fA-F]{1,6})\}")


def suggest_keyword(word: str) -> str | None:
    """Return a hint if `word` is a keyword in another letter case or in another tool's spelling."""
    stem = word.rstrip("_")
    matches = (spelling for spelling in (stem, stem.lower(), stem.upper()) if spelling in RESERVED_WORDS)
    keyword = next(matches, _DIALECT_KEYWORDS.get(stem.lower()))
    return keyword and f"Write `{keyword}`."


def is_plain_name(name: str) -> bool:
    """Return whether a spec can contain `name` without backticks."""
    return name not in RESERVED_WORDS and _IDENTIFIER.fullmatch(name) is not None


def quote_name(name: str) -> str:
    """Return `name` in spec syntax, with backticks only if it needs them."""
    return name if is_plain_name(name) else quote_text(name, "`")


def quote_text(text: str, quote: str = '"') -> str:
    """Return `text` as a literal between two `quote` characters."""
    text = text.replace("\\u{", "\\u{5c}u{").replace(quote, quote * 2)
    if not text.isprintable():
        text = "".join(char if char.isprintable() else f"\\u{{{ord(char):x}}}" for char in text)
    return quote + text + quote


def unquote_token(token: str) -> str:
    """Return the name or string that `token` denotes."""
    if (quote := token[0]) not in "`\"'“„‘":
        return str(token)
    return _ESCAPE.sub(_decode_escape, token[1:-1].replace(quote * 2, quote))


def _decode_escape(escape: re.Match[str]) -> str:
    return chr(code) if (code := int(escape[1], 16)) <= sys.maxunicode else escape[0]
