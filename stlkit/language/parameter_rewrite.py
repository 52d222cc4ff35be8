"""Rewriting of a spec's text with mined parameter values."""

import os
from collections.abc import Mapping

from stlkit.language.ast import Number
from stlkit.language.loader import parse_statements, read_spec_text, resolve_include_path
from stlkit.language.quoting import unquote_token
from stlkit.language.syntax import SourceFile


def rewrite_parameters(source: SourceFile, values: Mapping[str, Number], visited: set[str] | None = None) -> str:
    """Return the text with each `param` as a `const` from `values`. Includes are inlined, as they may declare one."""
    visited = set() if visited is None else visited
    pieces, position = [], 0
    for statement in parse_statements(source):
        if statement.type == "param":
            replacement = f"const {statement.children[1]} = {values[unquote_token(statement.children[1])]}"
        elif statement.type == "include":
            path, replacement = resolve_include_path(source, statement), f"# From {statement.children[1]}:\n"
            if (real_path := os.path.realpath(path)) not in visited:
                visited.add(real_path)
                included = SourceFile(path, read_spec_text(path))
                replacement += rewrite_parameters(included, values, visited).rstrip() + "\n"
        else:
            continue
        pieces += [source.text[position : statement.start_pos], replacement]
        position = statement.end_pos
    return "".join(pieces) + source.text[position:]
