"""Applies the aliases that a spec's `signal` statements declare to traces and formulas."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from stlkit.language import Spec
from stlkit.language.ast import Flag, Name, Node, map_children
from stlkit.signals import Traces


def get_columns_by_alias(spec: Spec) -> dict[str, str]:
    return {alias: signal.column for alias, signal in spec.signals.items() if alias != signal.column}


def get_aliases_by_column(spec: Spec) -> dict[str, str]:
    """Invert `get_columns_by_alias`, except for columns whose name is itself a declared signal."""
    return {column: alias for alias, column in get_columns_by_alias(spec).items() if column not in spec.signals}


def rename_formula_signals[N: Node](node: N, new_names: Mapping[str, str]) -> N:
    if not new_names:
        return node
    if isinstance(node, Name | Flag):
        return cast(N, replace(node, name=new_names.get(node.name, node.name)))
    return map_children(node, lambda child: rename_formula_signals(child, new_names))


def rename_trace_signals(traces: Traces, columns_by_alias: Mapping[str, str]) -> Traces:
    columns: dict[str, str] = {}
    for column in traces.signals:
        for name in [alias for alias, target in columns_by_alias.items() if target == column] or [column]:
            if name != column or columns_by_alias.get(name) not in traces.signals:
                columns[name] = column
    return replace(
        traces,
        signals={name: traces.signals[column] for name, column in columns.items()},
        categories={name: traces.categories[column] for name, column in columns.items() if column in traces.categories},
        boolean_names=frozenset(name for name, column in columns.items() if column in traces.boolean_names),
    )
