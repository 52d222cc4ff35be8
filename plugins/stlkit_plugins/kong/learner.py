"""Algorithm 2: learns formulas that separate positive traces from negative ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Interval

from stlkit.plugin import Code, Context, DataError, Floats, Note, Traces, ast, component, format_count, suggest_name
from stlkit_plugins.kong.inference import Clause, HingeObjective
from stlkit_plugins.kong.rounding import find_shortest_decimal
from stlkit_plugins.kong.structures import TemporalStructure, evaluate_structures, list_structures
from stlkit_plugins.kong.trends import Trends
lazy from stlkit.plugin import initial_robustness, timing

_SEGMENTS_PER_INTERVAL, _SEGMENTS_PER_TRACE = 3, 12
_MAX_BATCH_TRACES = 10_000
_POSITIVE_LABELS = ("positive", "pos", "true", "yes", "pass", "ok", "good", "normal", "1", "+1", "1.0")


@component
class Separator:
    """A binary classifier: a trace is in the second class if `formula` holds at its first sample."""

    formula: ast.Formula
    """The classifying formula."""
    classes: tuple[str, str]
    """The negative class, then the positive class."""
    candidates: tuple[ast.Formula, ...] = ()
    """Formulas over one signal and one interval each, for `stlcd`."""
    period: Annotated[float, Gt(0)] | None = None
    """The sampling period in seconds, if the training data had timestamps."""

    def losses(self, traces: Traces) -> Floats:
        traces.validate_sampling_period(self.period)
        min_length = timing(self.formula).horizon + 1
        if timing(self.formula).unit == "steps" and (too_short := np.flatnonzero(traces.lengths < min_length)).size:
            trace_id, length = traces.ids[too_short[0]], traces.lengths[too_short[0]]
            raise DataError(f"Trace {trace_id} has {length} steps; the model requires {min_length:g}.")
        margins = initial_robustness(self.formula, traces)
        return np.stack([margins, -margins], axis=1)

    def rules(self) -> Mapping[str, ast.Formula]:
        return {"separates": self.formula} | {f"rule_{i}": formula for i, formula in enumerate(self.candidates, 1)}


@component
class Kong:
    """Learns formulas that separate two classes, for each signal and interval and for the whole trace.

    The search covers `always`, `eventually`, their two nestings, `and` and `or`. The result is both a
    binary classifier and a set of formulas for `stlcd`. Windows are limited to the shortest trace.
    """

    intervals: Trends | tuple[tuple[int, int], ...] | None = None
    """`trends(...)`, or a list of [first, last] steps. By default, the whole trace is the only interval."""
    positive: str | None = None
    """The label of the desired behaviour. By default a label such as `positive` or `1`, or else the last one."""
    predicates: Annotated[int, Interval(ge=1, le=10)] = 3
    """The maximum number of predicates in a formula."""
    penalty: Annotated[float, Ge(0)] = 0.004
    """The penalty per predicate, which is λ in the paper."""
    margin: Annotated[float, Gt(0)] = 0.25
    """The margin of the hinge loss, in standard deviations of the signal."""
    sample: Annotated[int, Ge(1)] = 500
    """The maximum number of traces to sample from each class."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed of that sample."""

    def learn(self, traces: Traces, context: Context) -> Separator:
        classes = self._order_classes(traces)
        traces = self._sample_traces(traces, classes)
        names = [name for name in traces.signals if name not in traces.categories]
        values = _stack_common_steps(traces, names)
        signs = np.where(np.array(traces.labels) == classes[1], 1.0, -1.0)
        objective = HingeObjective(signs, self.margin, self.penalty, self.predicates)
        intervals = self._resolve_intervals(values, context)
        signals = [_ScaledSignal(name, values[:, index]) for index, name in enumerate(names)]
        by_signal = context.map(partial(_infer_interval_formulas, objective, intervals), signals, "Inferring formulas")
        candidates = tuple(dict.fromkeys([*formulas for formulas in by_signal]))
        formula = _infer_trace_formula(objective, signals)
        summary = Note(f"{format_count(len(candidates), 'formula')} over {format_count(len(intervals), 'interval')}.")
        blocks = Note(f"This formula separates {classes[1]} from {classes[0]}."), Code(str(formula))
        context.show(*([summary] if self.intervals else []), *blocks)
        return Separator(formula, classes, candidates, traces.sampling_period)

    def _order_classes(self, traces: Traces) -> tuple[str, str]:
        """Return the negative and the positive label."""
        if traces.labels is None:
            raise DataError("`kong` needs labelled traces.", "Use `labelled(positive=..., negative=...)`.")
        labels = sorted(set(traces.labels))
        if len(labels) != 2:
            hint = "`codeword` supports any number of classes." if labels[2:] else None
            raise DataError(f"`kong` needs two classes, and the data has {len(labels)}.", hint)
        if self.positive is not None and self.positive not in labels:
            raise DataError(f"No trace has the label `{self.positive}`.", suggest_name(self.positive, labels))
        labels.sort(key=lambda label: (label == self.positive, label.casefold() in _POSITIVE_LABELS))
        return labels[0], labels[1]

    def _sample_traces(self, traces: Traces, classes: Sequence[str]) -> Traces:
        rng, labels = np.random.default_rng(self.seed), np.array(traces.labels)
        indices = [rng.permutation(np.flatnonzero(labels == label))[: self.sample] for label in classes]
        return traces.take(np.sort(np.concatenate(indices)))

    def _resolve_intervals(self, values: Floats, context: Context) -> Sequence[tuple[int, int]]:
        max_step = values.shape[2] - 1
        if isinstance(self.intervals, Trends):
            if not (intervals := self.intervals.find_intervals(values)):
                context.show(Note("No interval shows a trend, so the whole trace is used.", "warning"))
            return intervals or [(0, max_step)]
        for first, last in self.intervals or ():
            if not 0 <= first <= last <= max_step:
                raise DataError(f"Invalid interval [{first}, {last}]: the shortest trace has steps 0 to {max_step}.")
        return self.intervals or [(0, max_step)]


def _stack_common_steps(traces: Traces, names: Sequence[str]) -> Floats:
    """Return the steps that all traces have, with shape (traces, signals, steps)."""
    if not names:
        raise DataError("`kong` needs a numeric signal.")
    rows = traces.offsets[:-1, None] + np.arange(traces.lengths.min())
    values = np.stack([traces.signals[name][rows] for name in names], axis=1)
    for trace, signal, step in np.argwhere(~np.isfinite(values))[:1]:
        message = f"`{names[signal]}` has no finite value at step {step} of trace {traces.ids[trace]}."
        raise DataError(message, "Fill in the value, or drop the trace.")
    return values


class _ScaledSignal:
    """`values` has shape (traces, steps) and is divided by `scale`, its rounded standard deviation."""

    def __init__(self, name: str, values: Floats) -> None:
        self.name, self.scale = name, float(f"{values.std():.2g}") or 1.0
        self.values = values / self.scale
        self.minimum, self.maximum = self.values.min(), self.values.max()

    def build_predicate(self, sign: float, threshold: float, column: Floats, keep_scale: bool) -> ast.Compare:
        """Round `threshold` within its gap between the values of `column`, so that no truth value changes."""
        boundary = threshold + sign * 1e-9
        below, above = column[column < boundary], column[column > boundary]
        low = below.max() if len(below) else self.minimum if self.minimum < boundary else boundary - 1
        high = above.min() if len(above) else self.maximum if self.maximum > boundary else boundary + 1
        limit = ast.Number(find_shortest_decimal(low * self.scale, high * self.scale))
        return ast.Compare(">" if sign > 0 else "<", ast.Name(self.name), limit, self.scale if keep_scale else 1.0)


def _infer_interval_formulas(
    objective: HingeObjective, intervals: Sequence[tuple[int, int]], signal: _ScaledSignal
) -> list[ast.Formula]:
    """Return one formula over `signal` per interval. Intervals of equal length are solved as a batch."""
    starts_by_length = defaultdict(list)
    for first, last in intervals:
        starts_by_length[last - first + 1].append(first)
    formulas, batch_size = [], max(1, _MAX_BATCH_TRACES // len(signal.values))
    for length, all_starts in starts_by_length.items():
        structures = list_structures(length, _SEGMENTS_PER_INTERVAL)
        columns = [(signal, structure) for structure in structures]
        for starts in np.split(np.array(all_starts), range(batch_size, len(all_starts), batch_size)):
            windows = signal.values[:, starts[:, None] + np.arange(length)].swapaxes(0, 1)
            tables = evaluate_structures(windows, structures)
            for start, table, clause in zip(starts.tolist(), tables, objective.find_best_clauses(tables), strict=True):
                formulas.append(_build_formula(clause, columns, table, start))
    return formulas


def _infer_trace_formula(objective: HingeObjective, signals: Sequence[_ScaledSignal]) -> ast.Formula:
    structures = list_structures(signals[0].values.shape[1], _SEGMENTS_PER_TRACE)
    tables = np.concatenate([evaluate_structures(signal.values[None], structures) for signal in signals], axis=1)
    columns = [(signal, structure) for signal in signals for structure in structures]
    return _build_formula(objective.find_best_clauses(tables)[0], columns, tables[0], 0)


def _build_formula(
    clause: Clause, columns: Sequence[tuple[_ScaledSignal, TemporalStructure]], table: Floats, offset: int
) -> ast.Formula:
    mixes_signals = len({columns[column][0].name for column, _, _ in clause.literals}) > 1
    operands = []
    for column, sign, threshold in clause.literals:
        signal, structure = columns[column]
        predicate = signal.build_predicate(sign, threshold, table[column], mixes_signals)
        operands.append(structure.build_formula(predicate, offset))
    return operands[0] if len(operands) == 1 else (ast.And if clause.is_conjunction else ast.Or)(tuple(operands))
