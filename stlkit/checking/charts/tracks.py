"""The truth of each subformula over a range of time."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from stlkit.checking.evaluator import FormulaEvaluator
from stlkit.engine import StepFunction, TimeRange
from stlkit.engine.step_function import combine_functions
from stlkit.language import ast
from stlkit.language.aliases import format_definition
from stlkit.language.operators import get_signed_operands
from stlkit.results.blocks import Track

_MAX_TRACKS, _MAX_LABEL_LENGTH = 24, 300

type Windows = Mapping[ast.Formula, Sequence[tuple[float, float]]]


def make_tracks(
    evaluator: FormulaEvaluator,
    formula: ast.Formula,
    time_range: TimeRange,
    decisive: Collection[ast.Formula],
    windows: Windows,
) -> tuple[list[Track], int]:
    """Return the tracks in preorder, and how many were omitted. `decisive` and outer subformulas are omitted last."""
    depths: dict[ast.Formula, int] = {}
    stack = [(formula, 0)]
    while stack:
        node, depth = stack.pop()
        if node not in depths and not (depth and isinstance(node, ast.Truth)):
            depths[node] = depth
            stack += [(operand, depth + 1) for operand, _ in reversed(get_signed_operands(node))]
    selected = set(sorted(depths, key=lambda node: (node not in decisive, depths[node]))[:_MAX_TRACKS])
    tracks = []
    for node in filter(selected.__contains__, depths):
        truth, label = _compute_truth(evaluator, node, time_range), format_definition(node)
        label = label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 3]}..."
        times = truth.get_boundary_times(np.arange(len(truth) + 1))
        if evaluator.frame.clock.unit == "steps" and time_range.stop.rank:  # The last step has a width too.
            times[-1] += 1
        tracks.append(Track(label, depths[node], times, truth.values, windows.get(node, ())))
    return tracks, len(depths) - len(tracks)


def _compute_truth(evaluator: FormulaEvaluator, formula: ast.Formula, time_range: TimeRange) -> StepFunction:
    bounds = (evaluator.summarize_bound(formula, side, time_range) for side in ("lower", "upper"))
    return combine_functions(lambda lower, upper: (lower > 0).astype(float) - (upper < 0), *bounds)
