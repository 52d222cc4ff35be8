"""Selects the ranges of time that explain an outcome, and marks the trigger and the deadline in them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stlkit.checking.charts.signal_plots import make_signal_plots
from stlkit.checking.charts.tracks import make_tracks
from stlkit.checking.episodes import find_episodes
from stlkit.checking.evaluator import FormulaEvaluator
from stlkit.checking.expectations import CompiledExpectation
from stlkit.checking.explanation.builder import Reference, explain_episode, explain_violation
from stlkit.checking.requirements import CompiledRequirement
from stlkit.engine import Instant, TimeRange
from stlkit.engine.native.instants import RANK_AFTER
from stlkit.errors import DataError
from stlkit.language import ast
from stlkit.language.operators import get_directed_windows, get_operator, get_signed_operands, is_past_operator
from stlkit.results.blocks import Chart, MarkedInterval, Marker
from stlkit.results.verdicts import Episode, Outcome, coalesce_intervals

_RELATIVE_TOLERANCE = 1e-12  # Of an episode's times, which are rounded.
_PADDING_SHARE, _MIN_PADDING_ROWS = 0.3, 4
_MAX_ZOOM_OUT = 6  # How much longer than the explained range a chart may get, to show a whole episode or window.
_MAX_MARKERS = 4


def find_episode_range(evaluator: FormulaEvaluator, requirement: CompiledRequirement, episode: Episode) -> TimeRange:
    """Return the instants of `episode`. Some instants with its first or last timestamp may lie outside it."""
    start, end = (Instant(time, 0.0, _RELATIVE_TOLERANCE * time) for time in (episode.start, episode.end))
    window = evaluator.get_window(requirement.window or ast.UNBOUNDED, False, evaluator.log_range.start)
    time_range = window.intersect(TimeRange(start, end._replace(rank=2 * RANK_AFTER)))
    upper = evaluator.summarize_bound(requirement.body, "upper", time_range)
    firsts, lasts, _ = find_episodes(upper.values)
    if not len(firsts):
        raise DataError(f"{evaluator.log.name} has no such episode of `{requirement.name}`", "Has the log changed?")
    return window.intersect(upper.get_range(int(firsts[0]), int(lasts[0])))


@dataclass
class _Focus:
    """The `times` that a chart must contain, and what it marks."""

    times: list[float]
    markers: list[Marker] = field(default_factory=list)
    windows: dict[ast.Formula, list[tuple[float, float]]] = field(default_factory=dict)
    decisive: Sequence[ast.Formula] = ()

    def include_if_near(self, *times: float) -> bool:
        """Add `times`, unless the explained range would become a small part of the chart."""
        length, extended = max(self.times) - min(self.times), [*self.times, *times]
        if is_near := not length or max(extended) - min(extended) <= _MAX_ZOOM_OUT * length:
            self.times = extended
        return is_near


class ChartBuilder:
    """Builds the charts of one `outcome`. Without `with_plots`, they have only tracks."""

    def __init__(
        self,
        evaluator: FormulaEvaluator,
        item: CompiledRequirement | CompiledExpectation,
        outcome: Outcome,
        with_plots: bool,
    ) -> None:
        self.evaluator, self.item, self.outcome, self.with_plots = evaluator, item, outcome, with_plots
        self.body = item.body if isinstance(item, CompiledRequirement) else item.formula
        self.frame, self.format_time = evaluator.frame, evaluator.frame.clock.format_time
        self.step_width = float(self.frame.clock.unit == "steps")
        self.log_start, self.log_end = evaluator.log_range.start.time, evaluator.log_range.stop.time

    def make_charts(self) -> list[Chart]:
        """Return the close-ups, then the whole log unless one covers most of it. It has tracks if it is alone."""
        charts = list(self._make_close_ups())
        if not charts or (self.with_plots and all(2 * (c.end - c.start) < self.log_end for c in charts)):
            focus = _Focus([self.log_start, self.log_end])
            focus.markers = [Marker(chart.title.partition(":")[0].lower(), chart.markers[0].time) for chart in charts]
            charts.append(self._make_chart("The whole log", "", focus, with_tracks=not charts))
        return charts

    def _make_close_ups(self) -> Iterator[Chart]:
        outcome, item = self.outcome, self.item
        if not isinstance(item, CompiledRequirement):
            return
        if outcome.episodes:
            yield from self._make_episode_charts(item)
        elif outcome.verdict == "fail" and outcome.robustness is not None:
            start = self.evaluator.log_range.start
            focus = self._locate_references(explain_violation(self.evaluator, self.body, start).references, start)
            yield self._make_chart(f"The violation: at {self.format_time(start.time)}", "", focus)
        elif outcome.unknown_intervals:
            start_time, end_time = outcome.unknown_intervals[0]
            focus = _Focus([start_time, end_time], [Marker("unknown", start_time)])
            yield self._make_chart(f"First unknown interval: from {self.format_time(start_time)}", "", focus)

    def _make_episode_charts(self, requirement: CompiledRequirement) -> Iterator[Chart]:
        episodes, evaluator = self.outcome.episodes, self.evaluator
        worst_index = int(episodes.margins.argmin())
        for index in dict.fromkeys([0, worst_index]):
            episode, kind = episodes[index], "Worst" if index else "First" if worst_index else "First and worst"
            period = " to ".join(dict.fromkeys(map(self.format_time, episode[:2])))
            title = f"{kind} episode: {period} ({index + 1:,} of {len(episodes):,})"
            time_range = find_episode_range(evaluator, requirement, episode)
            text, references = explain_episode(evaluator, self.body, time_range)
            focus = self._locate_references(references, time_range.start)
            last_time = min(episode.end + max(focus.times) - episode.start, self.log_end)
            is_whole = focus.include_if_near(episode.end)
            if is_whole and any(marker.label == "deadline" for marker in focus.markers):
                focus.include_if_near(last_time)
            margins = evaluator.compute_upper_bound(requirement.margin_body, time_range)
            worst = margins.get_instant(int(margins.values.argmin()))
            is_worst_shown = worst.time <= max(focus.times)
            if is_worst_shown and worst.round_time() > episode.start:
                marker = Marker("worst", worst.round_time())
                focus.markers = [
                    *(other for other in focus.markers if other != ("counterexample", marker.time)),
                    marker,
                ]
            title = title if len(episodes) > 1 else f"The episode: {period}"
            yield self._make_chart(title, f"{text}." * bool(index), focus)
            if index == worst_index and not is_worst_shown:
                text, references = explain_violation(evaluator, self.body, worst)
                title = f"Worst instant: {evaluator.format_instant(worst)}"
                yield self._make_chart(title, f"{text}.", self._locate_references(references, worst))

    def _locate_references(self, references: Sequence[Reference], instant: Instant) -> _Focus:
        """A formula's reference precedes those of its operands, so the outermost operators are marked first."""
        times = [time for reference in references for time in (reference.start, reference.end)]
        focus = _Focus([instant.round_time(), *times], decisive=[reference.subformula for reference in references])
        edges, trigger_parts = [], set[ast.Node]()
        for formula, truth, time, end_time in references:
            if time != end_time:
                continue
            if isinstance(formula, ast.Implies) and not truth:
                focus.markers.append(Marker("trigger", time))
                trigger_parts |= set(ast.walk(formula.left)) - set(ast.walk(formula.right))
            elif isinstance(formula, ast.Windowed | ast.Spanning):
                window = self._get_window(formula.interval, is_past_operator(formula), time)
                focus.windows.setdefault(get_signed_operands(formula)[-1][0], []).append(window)
                if formula not in trigger_parts:
                    edges += self._find_far_edge(formula, truth, time)
            elif isinstance(formula, ast.Compare):
                windows = (window for node in ast.walk(formula) for window in get_directed_windows(node))
                focus.times += [edge for window in windows for edge in self._get_window(*window, time)]
        focus.markers = focus.markers or [Marker("violation", instant.round_time())]
        last = references[-1]  # An invariant's counterexample, if the sentence names one.
        if last.start == last.end != focus.markers[0].time and not any(edge.label == "deadline" for edge in edges):
            focus.markers.append(Marker("counterexample", last.start))
        focus.markers += [edge for edge in edges if focus.include_if_near(edge.time)]
        focus.markers = list(dict.fromkeys(focus.markers))[:_MAX_MARKERS]
        return focus

    def _get_window(self, interval: ast.Interval, past: bool, time: float) -> tuple[float, float]:
        start, stop, _ = self.evaluator.get_window(interval, past, Instant(time, 0.0, _RELATIVE_TOLERANCE * time))
        return start.round_time(), max(start.round_time(), stop.round_time())

    def _find_far_edge(self, formula: ast.Windowed | ast.Spanning, truth: bool, time: float) -> list[Marker]:
        """Return a marker for the far edge of the window, if the log contains that edge."""
        (length, in_steps), past = self.evaluator.resolve_duration(formula.interval.upper), is_past_operator(formula)
        edge = time + (-length if past else length)
        if in_steps and not self.step_width and length < math.inf:
            row = self.evaluator.get_row(Instant(time)) + int(-length if past else length)
            edge = self.frame.time.item(row) if 0 <= row < len(self.frame.time) else math.inf
        is_deadline = get_operator(formula).empty_value == truth
        label = "window start" if past else "deadline" if is_deadline else "window end"
        return [Marker(label, edge)] * (self.log_start <= edge <= self.log_end)

    def _make_chart(self, title: str, caption: str, focus: _Focus, with_tracks: bool = True) -> Chart:
        time_range, evaluator = self._pad_range(min(focus.times), max(focus.times)), self.evaluator
        start, end = time_range.start.time, time_range.stop.time + self.step_width
        shaded = self._find_marked_intervals(start, end)
        plots = make_signal_plots(evaluator, self.body, time_range, shaded, focus.decisive) if self.with_plots else []
        tracks, omitted_count = (
            make_tracks(evaluator, self.body, time_range, set(focus.decisive), focus.windows)
            if with_tracks
            else ([], 0)
        )
        end = end if end > start else start + 1
        return Chart(title, self.frame.clock, start, end, plots, tracks, focus.markers, caption, omitted_count)

    def _pad_range(self, start: float, end: float) -> TimeRange:
        """Return the range from `start` to `end` with context on both sides, within the log."""
        time, padding = self.frame.time, _PADDING_SHARE * (end - start)
        first_row = max(int(time.searchsorted(start)) - _MIN_PADDING_ROWS, 0)
        last_row = min(int(time.searchsorted(end)) + _MIN_PADDING_ROWS, len(time) - 1)
        start_time, end_time = min(start - padding, time.item(first_row)), max(end + padding, time.item(last_row))
        if padding:  # Rows may be far apart next to a short range.
            start_time, end_time = max(start_time, start - 10 * padding), min(end_time, end + 10 * padding)
        if self.step_width:
            start_time, end_time = float(math.floor(start_time)), float(math.ceil(end_time))
        return TimeRange(Instant(start_time), Instant(end_time, RANK_AFTER)).intersect(self.evaluator.log_range)

    def _find_marked_intervals(self, start: float, end: float) -> list[MarkedInterval]:
        starts, ends = self.outcome.episodes.rows[:, 0], self.outcome.episodes.rows[:, 1] + self.step_width
        visible = slice(ends.searchsorted(start), starts.searchsorted(end, "right"))
        violated = coalesce_intervals(starts[visible], ends[visible], end - start)
        unknown = [
            interval for interval in self.outcome.unknown_intervals if interval[1] >= start and interval[0] <= end
        ]
        intervals: list[MarkedInterval] = [(*interval, "warning") for interval in unknown]
        intervals += [(*interval, "bad") for interval in violated]
        return intervals
