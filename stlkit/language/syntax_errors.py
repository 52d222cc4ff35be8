"""Diagnosis of a parse failure: a message in terms of the source text, with a hint."""

import re
import unicodedata

from lark import Token

from stlkit.errors import SpecError, suggest_name
from stlkit.language import ast
from stlkit.language.aggregates import AGGREGATES
from stlkit.language.lints import DELAY_HINT
from stlkit.language.operators import NODE_TYPES
from stlkit.language.quoting import RESERVED_WORDS, quote_name, suggest_keyword, unquote_token
from stlkit.language.syntax import ParseFailure

STATEMENT_FORMS = {
    "format": "format 2",
    "include": 'include "other.stl"',
    "signal": "signal NAME = `Column name` hold 2s",
    "const": "const NAME = 3.5",
    "param": "param NAME in [0, 50] step 0.1",
    "let": "let NAME(a, b) = FORMULA",
    "require": "require NAME = always (CONDITION)",
    "expect": "expect NAME = CAUSE -> EFFECT at least 85%",
    "model": "model NAME = component(options)",
    "data": 'data NAME = table("file.csv")',
    "split": "split DATA into train 80%, test 20%",
    "learn": "learn NAME = learner(options) on DATA",
    "score": "score NAME = scorer(options) on DATA",
    "graph": "graph NAME = builder(options) on DATA",
    "falsify": "falsify NAME = input_search(system, options)",
    "evaluate": "evaluate MODEL on DATA",
    "save": 'save NAME to "file.stl"',
    "check": "check on DATA",
}
_COMMENT_HINT = "A comment starts with `#`."
_SYMBOL_HINTS = {
    "!==": "Write `!=`.",
    "===": "Write `==`.",
    "=>": "Write `->` for implies, or `>=` to compare.",
    "=<": "Write `<=`.",
    "<>": "Write `!=` to compare, or `eventually`.",
    "[]": "Write `always`.",
    "~=": "Write `!=`.",
    ":=": "Write `let NAME = ...` or `require NAME = ...`.",
    "//": _COMMENT_HINT,
    "/*": _COMMENT_HINT,
    "/\\": "Write `and`.",
    "\\/": "Write `or`.",
    "..": "Write a window as `[0, 5]`.",
    "~": "Write `not`.",
    "\\": "A statement may span several lines without it.",
    "%": _COMMENT_HINT,
}
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_NUMBER_TOKENS = ("NUMBER", "DURATION", "PERCENT")
_WINDOWED_TOKENS = {name.upper() for name, cls in NODE_TYPES.items() if issubclass(cls, ast.Windowed | ast.Spanning)}
_UNITS_HINT = "The units are ns, us, ms, s, min, h, d and steps."
_SPLIT_NUMBER = "this number contains a separator", "Write a decimal point, and no separator of thousands."
_UNIT_SPELLINGS = {
    "ns": "ns|nsec|nano|nanosec|nanosecond",
    "us": "us|[uµμ]sec|micro|microsec|microsecond",
    "ms": "ms|msec|milli|millisec|millisecond",
    "s": "s|sec|second",
    "min": "m|min|minute",
    "h": "h|hr|hour",
    "d": "d|day",
    " steps": "step|timestep|sample|tick|row|frame|cycle",
}
_WINDOW_AND_CALL = re.compile(r"\[[^\[\],]*,[^\[\]]*\]\s*\(")
_SUBSCRIPT = re.compile(r"(\[[0-9]+\](\.\w+)*)+")

_STLKIT_SPEC = re.compile(r"^[ \t]*(require|let|expect|model|data|learn|include)[ \t]+[\w`\"]", re.MULTILINE)
_BREACH_SPEC = re.compile(r"\w[ \t]*:=")
_RTAMT_SPEC = re.compile(
    r"^[ \t]*((specification|input|output|float|const[ \t]+(float|int))[ \t]+\w|[\w.]+[ \t]*=[^=]"
    r"|(always|eventually|historically|once|[GFHO])[ \t]*[(\[])",
    re.MULTILINE,
)

type _Diagnosis = tuple[str, str | None, Token]  # The message, the hint and the token to point at.


def diagnose_failure(failure: ParseFailure) -> SpecError:
    """Return the error of the first rule that matches `failure`."""
    return failure.source.make_error(*next(diagnosis for rule in _RULES if (diagnosis := rule(failure))))


def diagnose_spec_failure(failure: ParseFailure) -> SpecError:
    """Like `diagnose_failure`, but suggest `stlkit import` if the file is in another tool's dialect."""
    error, file, code = diagnose_failure(failure), failure.source.file, re.sub(r"#.*", "", failure.source.text)
    if _STLKIT_SPEC.search(code):
        return error
    if _BREACH_SPEC.search(code):
        hint = f"Convert it with `stlkit import {file} --from breach` (or `--from stlrom`)."
        return SpecError("this looks like a spec for Breach or STLRom", hint, error.span)
    if _RTAMT_SPEC.search(code):
        hint = f"Convert it with `stlkit import {file} --from rtamt`, or write `{STATEMENT_FORMS['require']}`."
        return SpecError("this looks like a spec for RTAMT", hint, error.span)
    return error


def _starts_line(failure: ParseFailure) -> bool:
    text, start = failure.source.text, failure.token.start_pos or 0
    return bool(failure.token) and not text[text.rfind("\n", 0, start) + 1 : start].strip()


def _ends_statement(failure: ParseFailure) -> bool:
    return not failure.token or (failure.token.lower() in STATEMENT_FORMS and _starts_line(failure))


def _find_open_bracket(failure: ParseFailure) -> tuple[Token, bool] | None:
    """Return the innermost open bracket, and whether it opens a window."""
    brackets = []
    for previous, token in zip([None, *failure.consumed], failure.consumed, strict=False):
        if token in _CLOSING_BRACKETS:
            brackets.append((token, (previous in RESERVED_WORDS or previous in AGGREGATES) and token == "["))
        elif token in _CLOSING_BRACKETS.values() and brackets:
            brackets.pop()
    return brackets[-1] if brackets else None


def _find_statement_keyword(failure: ParseFailure) -> Token | None:
    return next((token for token in reversed(failure.consumed) if token.type.lower() in STATEMENT_FORMS), None)


def _format_statement_hint(failure: ParseFailure) -> str | None:
    return (keyword := _find_statement_keyword(failure)) and f"The form is: {STATEMENT_FORMS[keyword.lower()]}"


def _find_unit(word: str) -> str | None:
    return next((unit for unit, regex in _UNIT_SPELLINGS.items() if re.fullmatch(f"({regex})s?", word.lower())), None)


def _diagnose_unsupported_symbol(failure: ParseFailure) -> _Diagnosis | None:
    """A symbol of another language. Parsing may have failed at any of its characters."""
    text, position = failure.source.text, failure.token.start_pos or 0
    for symbol, hint in _SYMBOL_HINTS.items() if failure.token else ():
        if (start := text.find(symbol, max(0, position - len(symbol) + 1), position + len(symbol))) >= 0:
            is_infix_percent = symbol == "%" and failure.consumed and not _starts_line(failure)
            if is_infix_percent and (
                text[failure.token.end_pos :][:9].lstrip(" ")[:1].isdigit() or _find_open_bracket(failure)
            ):
                hint = "For a remainder, write `mod(x, n)`."
            token = Token("UNKNOWN", symbol, start_pos=start, end_pos=start + len(symbol))
            return f"`{symbol}` is not part of the language", hint, token
    return None


def _diagnose_comma_in_condition(failure: ParseFailure) -> _Diagnosis | None:
    """`always (x < 1,000)` parses as a window, so the failure comes only after it."""
    has_comparison: list[bool | None] = []  # For each open bracket. None if it follows no temporal operator.
    tokens = [*failure.consumed, failure.token]
    for previous, token, following in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token in _CLOSING_BRACKETS:
            has_comparison.append(False if token == "(" and previous.type in _WINDOWED_TOKENS else None)
        elif has_comparison and token in _CLOSING_BRACKETS.values():
            has_comparison.pop()
        elif has_comparison and token.type == "COMPARATOR" and has_comparison[-1] is not None:
            has_comparison[-1] = True
        elif has_comparison and token == "," and has_comparison[-1]:
            if previous.type == "NUMBER" and following.type in _NUMBER_TOKENS:
                return *_SPLIT_NUMBER, previous
            return "a comma does not join conditions", "Write `and` or `or`.", token
    return None


def _diagnose_unknown_character(failure: ParseFailure) -> _Diagnosis | None:
    if (token := failure.token).type != "UNKNOWN":
        return None
    if token in "`\"'“”„‘’":
        return "this quote is not closed on its line", "Close it with the same character.", token
    if token == ";":
        return "`;` is not part of the language", "Write `,`." if _find_open_bracket(failure) else "Remove it.", token
    name = unicodedata.name(token, "control character").lower()
    label = f"`{token}`" if token.isprintable() else f"U+{ord(token):04X}"
    return f"{label} ({name}) is not allowed here", "If it is part of a name, put the name in backticks.", token


def _diagnose_incomplete_statement(failure: ParseFailure) -> _Diagnosis | None:
    """The keyword of the next statement was parsed as a signal."""
    *_, previous, last = [failure.token, failure.token, *failure.consumed]
    if last.type == "NAME" and last in STATEMENT_FORMS and failure.token.type in ("NAME", "ON", "TEXT"):
        return f"something is missing after `{previous}`", _format_statement_hint(failure), previous
    return None


def _diagnose_operator_as_name(failure: ParseFailure) -> _Diagnosis | None:
    token, last = failure.token, failure.consumed[-1] if failure.consumed else None
    if failure.expected == {"NAME"} and token in RESERVED_WORDS:
        hint = f"{_format_statement_hint(failure)}\nTo use `{token}` as the name, put it in backticks."
        return f"a name is needed here, and `{token}` is a keyword", hint, token
    if token in ("prev", "next") and "NAME" in failure.expected:
        hint = f"{DELAY_HINT} A column called {token} goes in backticks."
        return f"`{token}` applies to a condition, and has no numeric value", hint, token
    if last == "S" and token == "]":
        return "`S` is not a unit", _UNITS_HINT, failure.consumed[-1]
    follows_operand = token.type in ("COMPARATOR", "TIMES", "DIVIDE", "POWER", "RPAR", "COMMA")
    word = last if last in RESERVED_WORDS and follows_operand else token if token not in ("and", "or") else None
    if word is None or word not in RESERVED_WORDS or "NAME" not in failure.expected:
        return None
    return f"`{word}` is an operator", f"If it is a column, put it in backticks: `{word}`.", word


def _diagnose_after_number(failure: ParseFailure) -> _Diagnosis | None:
    token, consumed = failure.token, failure.consumed
    if not consumed or (number := consumed[-1]).type not in _NUMBER_TOKENS or _starts_line(failure):
        return None
    if re.match(r"[,'’_\s][0-9]", failure.source.text[number.end_pos :][:3]) or (
        token.type == "NUMBER" and token[0] == "."
    ):
        return *_SPLIT_NUMBER, number
    if token.type != "NAME" or token.lower() in (*STATEMENT_FORMS, "xor"):
        return None
    hint = f"{_UNITS_HINT} Compared values carry no unit. To multiply, write `{number} * {token}`."
    preceding_types = (earlier.type for earlier in reversed(consumed[:-1]) if earlier.type not in ("PLUS", "MINUS"))
    if (unit := _find_unit(token)) and next(preceding_types, None) != "COMPARATOR":  # In `gap < 5 m`, m is not a time.
        hint = f"Write `{number}{unit}`. {_UNITS_HINT}"
    return f"`{token}` is not a unit or an operator", hint, token


def _diagnose_after_name(failure: ParseFailure) -> _Diagnosis | None:
    if (token := failure.token).lower() == "xor":
        return "there is no `xor`", "Write `not (p <-> q)`.", token
    if not failure.consumed or (name := failure.consumed[-1]).type != "NAME" or _starts_line(failure):
        return None
    if token.type not in ("NAME", "LSQB", "NUMBER", "ALWAYS", "EVENTUALLY", "NOT") or "LPAR" not in failure.expected:
        return None
    if failure.source.text.startswith("[t", token.start_pos):
        return "a signal is written without `[t]`", DELAY_HINT, token
    if subscript := _SUBSCRIPT.match(failure.source.text, token.start_pos or 0):
        column = quote_name(unquote_token(name) + subscript[0])
        return "a signal cannot be indexed", f"If that is a column's name, put it in backticks: {column}.", token
    if name == "_":
        return "`_` is not allowed here", "The window follows its operator directly: `always[0, 5]`.", name
    if (hint := suggest_keyword(name)) and (len(name) > 1 or token.type == "LSQB"):
        return f"`{name}` is not an operator", hint, name
    bracket = _find_open_bracket(failure)
    if (unit := _find_unit(token)) and (token == unit.strip() or (bracket and bracket[1])):
        return "a unit follows a number, not a name", f"Write `{name} * 1{unit}`.", token
    hint = suggest_name(name, sorted(RESERVED_WORDS)) or ""
    if (window := _WINDOW_AND_CALL.match(failure.source.text, token.start_pos or 0)) and (
        "-" in window[0] or not hint.startswith("Did") or name.lower() in AGGREGATES
    ):
        return f"`{name}` is not an aggregate, so it takes no window", suggest_name(name, AGGREGATES), name
    if token.type == "LSQB" and hint.startswith("Did") and len(name) > 3:
        return f"`{name}` is not an operator", hint, name
    hint = "A name with spaces or symbols goes in backticks, as in `Speed [km/h]`."
    return f"an operator is missing between `{name}` and `{token}`", hint, token


def _diagnose_after_window(failure: ParseFailure) -> _Diagnosis | None:
    if failure.expected != {"LPAR"} or failure.consumed[-1] not in ("]", ")"):
        return None
    return "the operand of an aggregate goes in parentheses", "Write it as in `mean[-10s, 0](x)`.", failure.token


def _diagnose_brackets(failure: ParseFailure) -> _Diagnosis | None:
    token, is_closing = failure.token, failure.token in _CLOSING_BRACKETS.values()
    if (open_bracket := _find_open_bracket(failure)) is None:
        return (f"this `{token}` has no opening bracket", None, token) if is_closing else None
    bracket, is_window = open_bracket
    if is_window and token and "NAME" not in failure.expected:
        return f"`{token}` is not allowed in a window", "Write a window as `[0, 5s]`, with both of its bounds.", token
    if (_ends_statement(failure) or is_closing) and "NAME" not in failure.expected:
        return f"this `{bracket}` is not closed", f"Add `{_CLOSING_BRACKETS[bracket]}`.", bracket
    return None


def _diagnose_unknown_statement(failure: ParseFailure) -> _Diagnosis | None:
    if "REQUIRE" not in failure.expected or not _starts_line(failure):
        return None
    hint = suggest_name(token := failure.token, STATEMENT_FORMS) or ""
    if not (token.type == "NAME" and hint.startswith("Did") and len(token) > 2):
        hint = f"A statement starts with a keyword, as in `{STATEMENT_FORMS['require']}`. {_COMMENT_HINT}"
    return f"`{token}` does not start a statement", hint, token


def _diagnose_unexpected_token(failure: ParseFailure) -> _Diagnosis:
    token, consumed, hint = failure.token, failure.consumed, _format_statement_hint(failure)
    if not consumed and not token:
        return "the formula is empty", "Try `always (x > 0)`.", token
    if token == "=" and "COMPARATOR" in failure.expected:
        return "a single `=` does not compare", "Write `==`.", token
    if token == "|" or (consumed and consumed[-1] == "|" and token.type == "COMPARATOR"):
        hint = "For an absolute value, write `abs(x)`."
    if _ends_statement(failure):
        return f"something is missing after `{consumed[-1]}`", hint, consumed[-1]
    if {"NAME", "NUMBER"} <= failure.expected:
        return f"a signal, a number or a condition is needed before `{token}`", hint, token
    keyword = _find_statement_keyword(failure)
    if keyword and keyword in consumed[-2:] and failure.expected <= {"NAME", "EQUAL", "LPAR"}:
        hint = f"{hint}\nA name that is not a plain identifier goes in backticks."
    is_in_formula = keyword is None or keyword.type in ("LET", "REQUIRE", "EXPECT")
    if token.type in ("NAME", "LPAR", *_NUMBER_TOKENS) and "AND" in failure.expected and is_in_formula:
        return f"an operator is missing before `{token}`", "Join conditions with `and`, `or` or `->`.", token
    return f"`{token}` is not allowed here", hint, token


_RULES = (
    _diagnose_comma_in_condition,
    _diagnose_unsupported_symbol,
    _diagnose_incomplete_statement,
    _diagnose_after_number,
    _diagnose_unknown_character,
    _diagnose_operator_as_name,
    _diagnose_after_name,
    _diagnose_after_window,
    _diagnose_brackets,
    _diagnose_unknown_statement,
    _diagnose_unexpected_token,
)
