"""Numeric literals, and chains of `+` and `-` or of `*` and `/`."""

import math
from decimal import Decimal
from itertools import batched
from typing import cast

from stlkit.errors import Span
from stlkit.language import ast
from stlkit.language.limits import MAX_CHAIN_LENGTH
from stlkit.language.syntax import Syntax

NUMBER_TOKENS = ("NUMBER", "HEXADECIMAL", "DURATION", "PERCENT", "INFINITY")
OPERATION_TOKENS: dict[str, ast.Operation] = {"PLUS": "+", "MINUS": "-", "TIMES": "*", "DIVIDE": "/", "POWER": "^"}

_UNIT_ALIASES = {"µs": "us", "μs": "us", "step": "steps"}
_INVERSES: dict[ast.Operation, ast.Operation] = {"+": "-", "-": "+", "*": "/", "/": "*"}

type Term = tuple[ast.Operation, ast.Expr]


def parse_number(token: Syntax, span: Span) -> ast.Number:
    match token.type:
        case "HEXADECIMAL":
            return ast.Number(float.fromhex(token), span=span)
        case "DURATION":
            amount = "inf" if token.startswith("inf") else token.rstrip("dehimnpstuµμ").rstrip()
            unit = token[len(amount) :].strip()
            return ast.Number(float(amount), cast(ast.Unit, _UNIT_ALIASES.get(unit, unit)), span=span)
        case "PERCENT":
            return ast.Number(float(Decimal(repr(float(token[:-1].rstrip()))) / 100), span=span)
    return ast.Number(math.inf if token.type == "INFINITY" else float(token), span=span)


def combine_terms(first: ast.Expr, rest: list[Term], span: Span) -> ast.Expr:
    """Associate the terms to the left. A very long chain is split into 8 groups, which keeps the tree shallow."""
    if len(rest) > MAX_CHAIN_LENGTH:
        rest = [_group_terms(group, span) for group in batched(rest, math.ceil(len(rest) / 8), strict=False)]
    for operation, operand in rest:
        first = ast.Arithmetic(operation, first, operand, span=span)
    return first


def _group_terms(terms: tuple[Term, ...], span: Span) -> Term:
    (operation, first), *rest = terms
    if operation in "-/":
        rest = [(_INVERSES[inner], operand) for inner, operand in rest]
    return operation, combine_terms(first, rest, span)


def compute_chain_depth(length: int) -> int:
    """Return an upper bound on the depth of the tree that `combine_terms` builds from `length` operations."""
    return length if length <= MAX_CHAIN_LENGTH else 8 + compute_chain_depth(math.ceil(length / 8))
