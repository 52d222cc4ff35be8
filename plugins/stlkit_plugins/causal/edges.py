"""Converts a pair of formulas to an edge, with its rates, its sentence and its response plot."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from stlkit.plugin import (
    CausalEdge,
    Diagram,
    Figure,
    Floats,
    Line,
    Plot,
    Threshold,
    as_predicate,
    ast,
    format_list,
    measure_rate,
    timing,
)
from stlkit_plugins.causal.arrays import Mask, subsample_indices
from stlkit_plugins.causal.evaluator import TruthEvaluator
from stlkit_plugins.causal.intervals import format_duration, get_bound_unit, get_bounds, make_duration, shift_formula

_TREND_NAMES = {">": "rising", "<": "falling"}
_MAX_MEASURED_TRACES = 300
# In shorter traces, the ends bias a count of rows. `expect` counts an effect that reads before the start as false.
_MIN_COMPLETE_FRACTIONS = 0.7, 0.97
_MAX_FIGURES, _MAX_PLOT_POINTS, _MAX_PLOTTED_ONSETS = 24, 200, 2000


@dataclass(frozen=True)
class Link:
    """A builder's finding. `period` is the duration of a sample in the formulas' unit, if the builder sets it."""

    cause: str
    effect: str
    cause_formula: ast.Formula
    effect_formula: ast.Formula
    p_value: float | None
    strength: float
    kind: Literal["rule", "graded"] = "rule"
    period: float | None = None
    jitter: float = 0.0
    given: tuple[str, ...] = ()
    rates: tuple[float, float] | None = None  # With and without the cause, if they are estimated and not counted.
    is_marginal: bool = True  # Whether the rates, and not a regression, tell if the cause makes the effect likelier.


class _MeasuredRule(NamedTuple):
    cause: ast.Formula
    effect: ast.Formula
    rate_with: float
    rate_without: float
    known_fraction: float
    is_checkable: bool


def build_diagram(
    links: Iterable[Link],
    evaluator: TruthEvaluator,
    method: str,
    notes: Sequence[str],
    undirected: Sequence[tuple[str, str]] = (),
) -> Diagram:
    """Measure `links` on the original traces, and return them as a diagram in descending order of strength."""
    builders = [_EdgeBuilder(link, evaluator) for link in sorted(links, key=lambda link: -link.strength)]
    figures = [figure for builder in builders[:_MAX_FIGURES] if (figure := builder.plot_response())]
    edges = [builder.build_edge() for builder in builders]
    return Diagram(evaluator.traces.signal_names, edges, method, notes, figures, list(undirected))


class _EdgeBuilder:
    def __init__(self, link: Link, evaluator: TruthEvaluator) -> None:
        self.link, self.traces = link, evaluator.traces
        cause_true, cause_known = evaluator.evaluate_truth(link.cause_formula)
        self.effect_true, effect_known = evaluator.evaluate_truth(link.effect_formula)
        self.triggered, self.untriggered = cause_true & effect_known, ~cause_true & cause_known & effect_known
        self.evaluator = evaluator
        complete = evaluator.find_complete_windows(ast.Implies(link.cause_formula, link.effect_formula))
        looks_back = any(isinstance(node, ast.Rate | ast.Delay) for node in ast.walk(link.effect_formula))
        is_long = complete.mean() > _MIN_COMPLETE_FRACTIONS[looks_back]
        self.is_fully_known = bool(is_long and (cause_known & effect_known)[complete].all())
        can_start = np.append(True, ~self.triggered[:-1])
        can_start[self.traces.offsets[:-1]] = True
        self.onsets = np.flatnonzero(self.triggered & can_start)
        self.row_duration = evaluator.get_sample_duration(link.effect_formula)
        self.period = link.period or self.row_duration
        self.cause_timing, self.effect_timing = timing(link.cause_formula), timing(link.effect_formula)
        self.unit = get_bound_unit(link.cause_formula, link.effect_formula)

    def build_edge(self) -> CausalEdge:
        link = self.link
        cause_formula, effect_formula, rate_with, rate_without, known_fraction, is_checkable = self._measure_rule()
        duration, cause_text = self._describe_cause(link.cause_formula)
        window = self.effect_timing.first, self.effect_timing.horizon
        if isinstance(link.effect_formula, ast.Windowed) and _describe_predicate(link.effect_formula.operand):
            window = get_bounds(link.effect_formula.interval)
        first, last = (max(0.0, offset - self.cause_timing.horizon) for offset in window)
        effect_text = f"{self._describe_delay(first, last)} by {_describe_effect(link.effect_formula)}"
        if link.rates:
            names = [name if name != link.effect else f"the past of {name}" for name in link.given]
            effect_text += f", with {format_list(names)} held constant"
        polarities = _get_polarity(link.cause_formula, link.cause), _get_polarity(link.effect_formula, link.effect)
        return CausalEdge(
            link.cause,
            link.effect,
            cause_formula,
            effect_formula,
            duration=duration,
            delay=(round(first / self.period), round(min(last / self.period, int(self.traces.lengths.max())))),
            p_value=link.p_value,
            strength=link.strength,
            occurrences=len(self.onsets),
            rate_with=rate_with,
            rate_without=rate_without,
            sentence=f"{cause_text} is followed {effect_text}: {rate_with:.0%} against {rate_without:.0%}",
            kind=link.kind,
            checkable=is_checkable and (link.is_marginal or rate_with > rate_without),
            known_fraction=known_fraction,
            sign=math.prod(polarities) * (-1 if link.is_marginal and rate_with < rate_without else 1),
            given=link.given,
        )

    def _measure_rule(self) -> _MeasuredRule:
        link, traces = self.link, self.traces
        formulas = link.cause_formula, link.effect_formula
        if link.rates:
            return _MeasuredRule(*formulas, *link.rates, 1.0, False)
        if self.is_fully_known and self.evaluator.is_regular and self.triggered.any() and self.untriggered.any():
            rate_with, rate_without = (float(self.effect_true[m].mean()) for m in (self.triggered, self.untriggered))
            return _MeasuredRule(*formulas, rate_with, rate_without, 1.0, True)
        logs = list(traces.take(subsample_indices(np.arange(len(traces)), _MAX_MEASURED_TRACES)).logs())
        measure = partial(measure_rate, logs=logs, functions=self.evaluator.functions)
        (cause, effect), negation = formulas, ast.Not(link.cause_formula)
        if not (present := measure(cause, effect)).checkable and not self.evaluator.is_regular:
            # Gaps may leave the cause unknown for most of the time. A rule that triggers at samples ignores them.
            updated = ast.Updated(ast.Name(link.cause))
            sampled = ast.And((updated, cause)), shift_formula(effect, link.jitter, self.unit)
            if (at_samples := measure(*sampled)).checkable:
                absent = measure(ast.And((updated, negation)), sampled[1])
                return _MeasuredRule(*sampled, at_samples.rate, absent.rate, at_samples.known_fraction, True)
        return _MeasuredRule(*formulas, present.rate, measure(negation, effect).rate, *present[1:])

    def _describe_cause(self, formula: ast.Formula) -> tuple[int, str]:
        """Return the number of consecutive samples for which the cause must hold, and its description."""
        match formula:
            case ast.Always(operand, interval) if text := _describe_predicate(operand):
                first, last = get_bounds(interval)
                duration = round((last - first) / self.period) + 1
                return duration, f"{text} for {self._describe_duration(duration * self.period)}"
            case ast.Eventually(operand, interval):
                first, last = get_bounds(interval)
                duration, text = self._describe_cause(operand)
                suffix = f" within {self._describe_duration(last - first + self.period)}" if last > first else ""
                return duration, text + suffix
            case ast.And((ast.Rise(rising), ast.Always(operand) as sustained)) if rising == operand:
                duration, text = self._describe_cause(sustained)
                return duration, f"the start of {text}"
            case ast.Rise(operand) if text := _describe_predicate(operand):
                return 1, f"the start of {text}"
            case ast.Not(ast.Iff(left, right)):
                return self._describe_operands([left, right], "either {} or {}, but not both,")
            case ast.Iff(left, right):
                return self._describe_operands([left, right], "both or neither of {} and {}")
            case ast.And((left, right)) | ast.Or((left, right)) if ast.get_names(left) != ast.get_names(right):
                return self._describe_operands([left, right], "{} and {}" if type(formula) is ast.And else "{} or {}")
        operands = [child for child in ast.get_children(formula) if isinstance(child, ast.Formula)]
        duration = max((self._describe_cause(operand)[0] for operand in operands), default=1)
        return duration, _describe_predicate(formula) or f"`{formula}`"

    def _describe_operands(self, operands: list[ast.Formula], template: str) -> tuple[int, str]:
        durations, texts = zip(*map(self._describe_cause, operands), strict=True)
        offsets = [timing(operand).first for operand in operands]
        suffixes = [f" after {self._describe_duration(offset)}" if offset else "" for offset in offsets]
        return max(durations), template.format(*(text + suffix for text, suffix in zip(texts, suffixes, strict=True)))

    def _describe_duration(self, duration: float) -> str:
        if self.unit == "s":
            number = make_duration(duration, "s")
            return f"{format_duration(number.value)} {number.unit or 's'}"
        noun = "step" if self.unit == "steps" or self.traces.time is None else "tick"
        return f"{format_duration(duration)} {noun}{'s' * (duration != 1)}"

    def _describe_delay(self, first: float, last: float) -> str:
        if not last:
            return "in the same sample"
        if math.isinf(last):
            return f"{self._describe_duration(first)} or more later"
        earliest, latest = self._describe_duration(first), self._describe_duration(last)
        if earliest.split()[1].rstrip("s") == latest.split()[1].rstrip("s"):
            earliest = earliest.split()[0]
        return f"{earliest} to {latest} later" if last > first else f"{latest} later"

    def plot_response(self) -> Figure | None:
        """Plot the mean of each numeric signal around the onsets of the cause."""
        traces, link = self.traces, self.link
        onsets = subsample_indices(self.onsets, _MAX_PLOTTED_ONSETS)
        horizon = round(min(self.effect_timing.horizon / self.row_duration, int(traces.lengths.max()))) + 3
        offsets = np.arange(-(horizon // 2), 2 * horizon, -(-horizon * 5 // (2 * _MAX_PLOT_POINTS)))
        rows = onsets[:, None] + offsets
        next_trace = np.searchsorted(traces.offsets, onsets, "right")[:, None]
        in_trace = (rows >= traces.offsets[next_trace - 1]) & (rows < traces.offsets[next_trace])
        plots = []
        for name, formula in ((link.cause, link.cause_formula), (link.effect, link.effect_formula)):
            if name not in traces.categories and len(onsets):
                mean = _compute_masked_mean(traces.signals[name].take(rows, mode="clip"), in_trace)
                window = timing(formula)
                span = window.first / self.row_duration - 0.5, min(window.horizon / self.row_duration, horizon) + 0.5
                line = Line("mean", offsets.astype(float), mean)
                plots.append(Plot(name, [line], _find_thresholds(formula), [(*span, "faint")]))
        title = f"{link.cause} and {link.effect} around the cause, with each formula's window shaded"
        return Figure(title, "samples from the start of the cause", plots) if plots else None


def _find_thresholds(formula: ast.Formula) -> list[Threshold]:
    return [
        Threshold(str(node), node.right.value)
        for node in dict.fromkeys(ast.walk(formula))
        if isinstance(node, ast.Compare) and isinstance(node.left, ast.Name) and isinstance(node.right, ast.Number)
    ]


def _compute_masked_mean(values: Floats, mask: Mask) -> Floats:
    mask = mask & np.isfinite(values)
    counts = mask.sum(axis=0)
    return np.where(counts > 0, np.where(mask, values, 0).sum(axis=0) / np.maximum(counts, 1), np.nan)


def _describe_effect(formula: ast.Formula) -> str:
    match formula:
        case ast.Eventually(operand) | ast.Always(operand) if text := _describe_predicate(operand):
            first, last = get_bounds(formula.interval)
            return text + " throughout" * (isinstance(formula, ast.Always) and last > first)
    return _describe_predicate(formula) or f"`{formula}`"


def _get_polarity(formula: ast.Formula, signal: str) -> int:
    """Return 1 if higher values of `signal` make `formula` true, -1 if lower ones do, and 0 if neither holds."""
    if signal not in ast.get_names(formula) or isinstance(formula, ast.Connective):
        return 0
    if predicate := as_predicate(formula, True):
        return 1 if predicate.comparison in (">", ">=", "==") else -1
    operands = [child for child in ast.get_children(formula) if isinstance(child, ast.Formula)]
    polarities = {_get_polarity(operand, signal) for operand in operands if signal in ast.get_names(operand)}
    return (-1 if isinstance(formula, ast.Not | ast.Fall) else 1) * polarities.pop() if len(polarities) == 1 else 0


def _describe_predicate(formula: ast.Formula) -> str | None:
    """Describe a predicate or a band; return None for any other formula."""
    match formula:
        case ast.And((ast.Compare(">", left, low), ast.Compare("<", other, high))) if left == other:
            return f"{left.name if isinstance(left, ast.Name) else left} between {low} and {high}"
        case ast.Compare(">" | "<" as comparison, ast.Rate(ast.Name(name)), ast.Number(0)):
            return f"{name} {_TREND_NAMES[comparison]}"
        case ast.Compare(">" | "<" as comparison, ast.Name(name) as current, ast.Delay(delayed)) if delayed == current:
            return f"{name} {_TREND_NAMES[comparison]}"
    predicate = as_predicate(formula, True)
    return f"{predicate.subject} {'being ' * (predicate.comparison == '==')}{predicate.state}" if predicate else None
