"""The concrete syntax tree, which keeps every token and resolves no names, and the parser that builds it."""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, cast

from lark import Token, UnexpectedCharacters, UnexpectedToken

from stlkit.errors import Span, SpecError
from stlkit.language.aggregates import AGGREGATES
from stlkit.language.limits import MAX_CHARACTERS, MAX_PARSER_STACK, make_depth_error
from stlkit.language.parser_cache import load_lalr_parser
from stlkit.language.quoting import RESERVED_WORDS

type Syntax = Any  # A `Tree`, whose `type` is in lower case, or a token, whose `type` is in upper case.

_ASSIGNMENT = re.compile(r"\s*=(?!=)")
# A window that opens with `(` differs from arguments by the `(` that follows it. `[0]` and `[t]` are subscripts.
_WINDOW = re.compile(r"\s*(\[(?!\w+\](?!\s*\())|\((?:[^()\[\]]|\([^()]*+\))*+[\])]\s*\()")


class Tree:
    """A matched grammar rule. Like a token, it has a `type` and positions."""

    __slots__ = ("children", "end_pos", "start_pos", "type")

    def __init__(self, rule: str, children: list[Any]) -> None:
        self.type, self.children = str(rule), children
        self.start_pos: int = children[0].start_pos if children else 0
        self.end_pos: int = children[-1].end_pos if children else 0


@dataclass(frozen=True)
class SourceFile:
    file: str
    text: str

    def get_span(self, first: Syntax, last: Syntax = None) -> Span:
        return Span(self.file, self.text, first.start_pos, (first if last is None else last).end_pos)

    def get_snippet(self, first: Syntax, last: Syntax = None) -> str:
        """Return the text from `first` to `last`, on one line and truncated for use in a message."""
        text = " ".join(self.text[first.start_pos : (first if last is None else last).end_pos].split())
        return text if len(text) <= 70 else f"{text[:33]} ... {text[-33:]}"

    def make_error(self, message: str, hint: str | None, syntax: Syntax) -> SpecError:
        return SpecError(message, hint, self.get_span(syntax))


@dataclass(frozen=True)
class ParseFailure:
    """The parser's state at a syntax error: the `consumed` tokens, the unexpected `token` and the `expected` types."""

    source: SourceFile
    consumed: list[Token]
    token: Token
    expected: frozenset[str]


def iter_tokens(syntax: Syntax) -> Iterator[tuple[Token, Tree]]:
    """Yield each token under `syntax` in source order, with its parent rule."""
    stack = [(syntax, syntax)]
    while stack:
        node, parent = stack.pop()
        if isinstance(node, Tree):
            stack.extend((child, node) for child in reversed(node.children))
        else:
            yield node, parent


def strip_parentheses(syntax: Syntax) -> Syntax:
    while syntax.type == "group":
        syntax = syntax.children[1]
    return syntax


@contextmanager
def disable_gc() -> Iterator[None]:
    """Trees have no reference cycles, and collections over a growing tree make parsing superlinear."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Parser:
    """An LALR parser that lexes every word as a NAME, and reclassifies it as a keyword by context."""

    def __init__(self, grammars: tuple[str, ...], starts: tuple[str, ...], reserved: frozenset[str]) -> None:
        self._reserved, self._lark = reserved, load_lalr_parser(grammars, starts, Tree)
        terminals = (term for term in self._lark.terminals if term.name != "NAME" and term.pattern.max_width < 20)
        keywords = re.compile("|".join(f"(?P<{term.name}>{term.pattern.to_regexp()})" for term in terminals))
        self._find_keyword = lru_cache(4096)(lambda word: (match := keywords.fullmatch(word)) and match.lastgroup)

    def _classify_word(self, word: Token, allowed: dict[str, Any], text: str) -> str:
        if word in self._reserved:
            is_option_name = "NAME" in allowed and _ASSIGNMENT.match(text, word.end_pos or 0)
            return "NAME" if is_option_name else self._find_keyword(str(word)) or "NAME"
        if word in AGGREGATES and "AGGREGATE" in allowed and _WINDOW.match(text, word.end_pos or 0):
            return "AGGREGATE"
        # Where the grammar allows no name, keywords are case-insensitive.
        keyword = self._find_keyword(str(word) if "NAME" in allowed else word.lower())
        return keyword if keyword is not None and keyword in allowed else "NAME"

    def parse(self, source: SourceFile, start: str, diagnose: Callable[[ParseFailure], SpecError]) -> Tree:
        """Parse `source` from the rule `start`. On a syntax error, raise what `diagnose` returns."""
        if len(text := source.text) > MAX_CHARACTERS:
            raise SpecError(f"{source.file} is longer than the limit of {MAX_CHARACTERS:,} characters")
        parser: Any = self._lark.parse_interactive(text, start)
        tokens: list[Token] = []
        stack = parser.parser_state.value_stack
        try:
            for token in parser.iter_parse():
                if token.type == "NAME":
                    token.type = self._classify_word(token, parser.choices(), text)
                tokens.append(token)
                if len(stack) > MAX_PARSER_STACK:
                    raise make_depth_error(source.get_span(token))
            end = tokens[-1].end_pos if tokens else 0
            tokens.append(Token("$END", "", start_pos=end, end_pos=end))
            return cast(Tree, parser.feed_token(tokens[-1]))
        except UnexpectedCharacters as error:
            position = error.pos_in_stream or 0
            tokens.append(Token("UNKNOWN", text[position], start_pos=position, end_pos=position + 1))
        except UnexpectedToken:
            pass
        raise diagnose(ParseFailure(source, tokens[:-1], tokens[-1], frozenset(parser.choices())))


@cache
def get_parser(dialect: str | None = None) -> Parser:
    """Return the parser of another tool's `dialect`, or by default of stlkit's formulas and specs."""
    if dialect:
        return Parser((dialect,), ("start",), frozenset())
    return Parser(("formula", "spec"), ("formula", "spec"), RESERVED_WORDS)
