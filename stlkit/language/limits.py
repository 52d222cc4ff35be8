"""Input limits, far above real use. Input that exceeds one is rejected immediately."""

from stlkit.errors import Span, SpecError

MAX_DEPTH = 100  # Operator levels in one formula, after `let` expansion.
MAX_PARSER_STACK = 20_000  # Tokens of open constructs. Deeper text is rejected without reading the rest.
MAX_NODES = 500_000  # Operators, names and numbers in one spec, after `let` expansion.
MAX_CHARACTERS = 2_000_000  # In a spec and its includes.
MAX_OPTION_DEPTH = 25
MAX_INCLUDE_DEPTH = 32
MAX_FILES = 1_000
MAX_CHAIN_LENGTH = 32  # Operations of a sum or a product that are associated strictly to the left.


def make_depth_error(span: Span) -> SpecError:
    hint = "Flat lists of `and` and `or` count as one level."
    return SpecError(f"this is nested deeper than the limit of {MAX_DEPTH} levels", hint, span)
