"""Rereads a log for the data that is too large to store with its outcomes: plots and subformula values."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stlkit.checking.charts.builder import ChartBuilder, find_episode_range
from stlkit.checking.charts.signal_plots import make_signal_plots
from stlkit.checking.evaluator import FormulaEvaluator, zero_ties
from stlkit.checking.explanation.builder import explain_episode
from stlkit.checking.log_sources import LogReader
from stlkit.checking.requirements import CompiledRequirement
from stlkit.checking.suite import Suite
from stlkit.engine import StepFunction
from stlkit.engine.step_function import align_functions
from stlkit.errors import DataError
from stlkit.language import ast
from stlkit.results.blocks import Chart, Figure
from stlkit.results.verdicts import Episode, FormulaValues, Outcome
from stlkit.signals.alignment import Aligner

_UNIT_SUFFIX = re.compile(r"\[(?!\d+\])([^][]{1,16})\]$")  # `[km/h]`, but not the index in `q[0]`.
_AXIS_LABELS = {"s": "seconds", "ticks": "time", "steps": "step"}


class LogEvidence:
    """The `Evidence` of a check. `readers` maps each log's name to the function that reads it."""

    def __init__(self, suite: Suite, readers: Mapping[str, LogReader]) -> None:
        self._suite, self._readers = suite, readers
        self._items = {item.name: item for item in suite.items}
        self._aligner: Aligner | None = None  # Of the log that was read last.

    def _make_evaluator(self, outcome: Outcome) -> FormulaEvaluator:
        if self._aligner is None or self._aligner.log.name != outcome.log:
            logs = self._readers[outcome.log](self._suite.requested_columns)
            if (log := next((log for log in logs if log.name == outcome.log), None)) is None:
                raise DataError(f"`{outcome.requirement}` was evaluated on the pooled traces of {outcome.log}")
            self._aligner = self._suite.make_aligner(log)
        return self._suite.make_evaluator(self._aligner, self._items[outcome.requirement])

    def _make_plot_evaluator(self, outcome: Outcome) -> FormulaEvaluator:
        """A `signal` declaration hides the unit in its column's name, so that unit is copied to the series."""
        evaluator = self._make_evaluator(outcome)
        signals = dict(evaluator.log.signals)
        for name, column in self._suite.columns.items():
            if name in signals and not signals[name].unit and (match := _UNIT_SUFFIX.search(column)):
                signals[name] = replace(signals[name], unit=match[1])
        return FormulaEvaluator(replace(evaluator.log, signals=signals), evaluator.frame, evaluator.functions)

    def evaluate_subformulas(self, outcome: Outcome) -> dict[str, FormulaValues]:
        evaluator, values = self._make_evaluator(outcome), {}
        log_range, row_times = evaluator.log_range, evaluator.frame.time
        rows = StepFunction(row_times, row_times, log_range.stop)
        for node in ast.walk(self._items[outcome.requirement].formula):
            if isinstance(node, ast.Formula) and (text := str(node)) not in values:
                bounds = evaluator.compute_lower_bound(node, log_range), evaluator.compute_upper_bound(node, log_range)
                cells, (_, lower, upper) = align_functions(rows, *bounds)
                truth, time = (lower > 0).astype(float) - (upper < 0), cells.get_boundary_times(np.arange(len(cells)))
                values[text] = FormulaValues(time, truth, zero_ties(lower), zero_ties(upper))
        return values

    def explain_episode(self, outcome: Outcome, episode: Episode) -> str:
        evaluator, requirement = self._make_evaluator(outcome), self._items[outcome.requirement]
        assert isinstance(requirement, CompiledRequirement)
        return explain_episode(evaluator, requirement.body, find_episode_range(evaluator, requirement, episode)).text

    def make_figure(self, outcome: Outcome) -> Figure:
        evaluator, formula = self._make_plot_evaluator(outcome), self._items[outcome.requirement].formula
        plots = make_signal_plots(evaluator, formula, evaluator.log_range, outcome.get_marked_intervals())
        clock = evaluator.frame.clock
        axis_label = _AXIS_LABELS[clock.unit] + (f" from {clock.format_time(0)}" if clock.origin else "")
        return Figure(f"{outcome.requirement} on {outcome.log}: {outcome.verdict}", axis_label, plots)

    def make_charts(self, outcome: Outcome, with_plots: bool) -> list[Chart]:
        evaluator = self._make_plot_evaluator(outcome)
        return ChartBuilder(evaluator, self._items[outcome.requirement], outcome, with_plots).make_charts()
