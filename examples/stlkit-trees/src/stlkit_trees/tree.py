"""A decision tree whose nodes test `eventually[a, b] (x > c)` or `always[a, b] (x > c)`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

# Every run of a spec loads every plugin, so slow imports are lazy.
lazy from sklearn.tree import DecisionTreeClassifier

from stlkit.plugin import Context, DataError, Floats, Formula, Note, Table, Traces, ast, component
lazy from stlkit.plugin import initial_robustness

type Template = tuple[type[ast.Windowed], str, ast.Interval]


def _make_primitive(template: Template, threshold: float) -> Formula:
    operator, signal, window = template
    return operator(ast.Compare(">", ast.Name(signal), ast.Number(threshold)), window)


def _compute_margins(formulas: Sequence[Formula], traces: Traces) -> Floats:
    margins = np.column_stack([initial_robustness(formula, traces) for formula in formulas])
    return np.clip(margins, -1e30, 1e30)  # A window beyond the end of a trace has infinite robustness.


@component("leaves")
class TreeModel:
    """One formula per class: the disjunction of the paths to its leaves. The most robust one is the prediction."""

    formulas: Mapping[str, Formula]

    @property
    def classes(self) -> list[str]:
        return list(self.formulas)

    def losses(self, traces: Traces) -> Floats:
        return -_compute_margins(list(self.formulas.values()), traces)

    def rules(self) -> Mapping[str, Formula]:
        return self.formulas


@component
class DecisionTree:
    """Learns a decision tree over STL primitives, and converts it to one formula per class."""

    depth: Annotated[int, Ge(1)] = 3
    """The maximum number of primitives on a path."""
    cuts: Annotated[int, Ge(1)] = 6
    """Windows start and end on a grid of this many equal intervals."""

    def learn(self, traces: Traces, context: Context) -> TreeModel:
        if len(set(traces.labels or ())) < 2:
            raise DataError("A decision tree needs traces of at least two classes.")
        templates = list(self._generate_templates(traces))
        # At threshold 0, a primitive's robustness is the feature that a threshold is compared with.
        features = _compute_margins([_make_primitive(template, 0) for template in templates], traces)
        classifier = DecisionTreeClassifier(max_depth=self.depth, random_state=0).fit(features, traces.labels)
        paths_by_label: dict[str, list[Formula]] = {label: [] for label in classifier.classes_.tolist()}
        for class_index, conditions in _walk_paths(classifier.tree_, 0, templates):
            paths_by_label[classifier.classes_[class_index]].append(_join_formulas(ast.And, conditions, True))
        model = TreeModel({label: _join_formulas(ast.Or, paths, False) for label, paths in paths_by_label.items()})
        context.show(
            Note(f"A tree of {classifier.get_n_leaves()} leaves, chosen from {len(templates)} primitives."),
            Table("", ("class", "formula"), list(model.formulas.items())),
        )
        return model

    def _generate_templates(self, traces: Traces) -> Iterator[Template]:
        grid = sorted({*np.linspace(0, max(traces.lengths.max() - 1, 1), self.cuts + 1).round().tolist()})
        for signal in traces.signals:
            for window in combinations(grid, 2) if signal not in traces.categories else ():
                yield ast.Eventually, signal, ast.steps(*window)
                yield ast.Always, signal, ast.steps(*window)


def _walk_paths(tree: Any, node: int, templates: Sequence[Template]) -> Iterator[tuple[int, list[Formula]]]:
    """Yield the class index of each leaf below `node`, with the conditions on the path to it."""
    if tree.feature[node] < 0:
        yield int(tree.value[node].argmax()), []
        return
    primitive = _make_primitive(templates[tree.feature[node]], float(f"{tree.threshold[node]:.6g}"))
    for child, condition in (tree.children_left[node], ast.Not(primitive)), (tree.children_right[node], primitive):
        yield from ((class_index, [condition, *rest]) for class_index, rest in _walk_paths(tree, child, templates))


def _join_formulas(junction: type[ast.Junction], operands: Sequence[Formula], empty_value: bool) -> Formula:
    return junction(tuple(operands)) if len(operands) > 1 else operands[0] if operands else ast.Truth(empty_value)
