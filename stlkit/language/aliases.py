"""Formatting of formulas with the names of the `let`s and `const`s that they were expanded from."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stlkit.language import ast


def _restore_aliases(node: Any) -> Any:
    return ast.map_children(node.alias or node, _restore_aliases)


def format_with_aliases(node: ast.Node) -> str:
    """Return the alias of `node`, or else its text with the aliases of its descendants."""
    return str(_restore_aliases(node))


def format_definition(node: ast.Node) -> str:
    """Return `ALIAS = TEXT` if `node` has an alias, and otherwise its text. Descendants keep their aliases."""
    text = format_with_aliases(replace(node, alias=None))
    return f"{format_with_aliases(node)} = {text}" if node.alias else text


def iter_definitions(formula: ast.Formula) -> Iterator[str]:
    """Yield `format_definition` of each distinct alias in `formula`, outermost first."""
    seen = set()
    for node in ast.walk(formula):
        if node.alias and node.alias not in seen:
            seen.add(node.alias)
            yield format_definition(node)
