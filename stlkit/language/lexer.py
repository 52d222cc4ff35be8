"""The Pygments lexer of formulas and specs, which is registered under the alias `stlkit`."""

import re
from collections.abc import Iterable

from pygments.lexer import RegexLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

from stlkit.language.ast import SECONDS_PER_UNIT, Formula
from stlkit.language.functions import BUILT_IN_ARITIES, FUNCTIONS
from stlkit.language.operators import OPERATORS
from stlkit.language.overridable import SIGNATURES
from stlkit.language.quoting import RESERVED_WORDS
from stlkit.language.syntax_errors import STATEMENT_FORMS

CLAUSE_KEYWORDS = ("at", "by", "hold", "in", "into", "least", "on", "scale", "seed", "step", "to")
_TEMPORAL_WORDS = {
    word
    for node_type, row in OPERATORS.items()
    if issubclass(node_type, Formula) and row.direction
    for word in (row.keyword, row.abbreviation)
    if word
} | {"initially"}


def _match_words(words: Iterable[str]) -> str:
    return rf"(?:{'|'.join(map(re.escape, sorted(words)))})(?![\w.])"


# A word that is not reserved is a keyword only before an operand, since a signal may have that name.
_BEFORE_OPERAND = rf"(?=[ \t]+(?!{_match_words(RESERVED_WORDS - {'inf'})})[\w`\"'\[])"


class StlLexer(RegexLexer):
    """Temporal operators are `Keyword`, logical ones `Operator.Word`, and statements `Keyword.Declaration`."""

    name = "Signal Temporal Logic (stlkit)"
    aliases = ["stlkit", "stl"]  # noqa: RUF012
    filenames = ["*.stl"]  # noqa: RUF012

    tokens = {  # noqa: RUF012
        "root": [
            (r"\s+", Whitespace),
            (r"#.*", Comment.Single),
            (r"`(?:[^`\n]|``)*+`?", Name),
            (r""""(?:[^"\n]|"")*+"?|'(?:[^'\n]|'')*+'?|[“„][^“”\n]*[”“]?|‘[^’\n]*’?""", String),
            (r"0[xX][0-9a-fA-F]+|inf(?![\w.])|∞", Number),
            (
                rf"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?: ?(?:%|(?:{'|'.join(SECONDS_PER_UNIT)}|[µμ]s|steps?)\b))?",
                Number,
            ),
            (_match_words(_TEMPORAL_WORDS - set(BUILT_IN_ARITIES)) + "|[□◻☐◇◊♢⋄○]", Keyword),
            (_match_words(_TEMPORAL_WORDS) + r"(?=\()", Keyword),
            (_match_words(RESERVED_WORDS) + "|<?->|&&?|\\|\\|?|!(?!=)|[¬∧∨→⇒⟹↔⇔⊤⊥]", Operator.Word),
            (_match_words(STATEMENT_FORMS) + _BEFORE_OPERAND, Keyword.Declaration),
            (_match_words(CLAUSE_KEYWORDS) + _BEFORE_OPERAND + "|(?<=hold )forever", Keyword.Pseudo),
            (_match_words({*BUILT_IN_ARITIES, *FUNCTIONS, *SIGNATURES}) + r"(?=[(\[])", Name.Builtin),
            (r"[^\W\d]\w*+(?:\.\w++)*+(?=\()", Name.Function),
            (r"\w+(?:\.\w+)*", Name),
            (r"[<>=!]=|\*\*|[-+*/^<>=≤≥≠−–×·]", Operator),
            (r"[][(){},:]", Punctuation),
            (r".", Text),
        ]
    }
