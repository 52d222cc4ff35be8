"""The candidate formulas of `stlcd`, with their truth values on traces of equal length."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stlkit.plugin import DataError, SpecError, Traces, ast, suggest_name
from stlkit_plugins.causal.arrays import Indices, Mask
from stlkit_plugins.causal.evaluator import TruthEvaluator
from stlkit_plugins.causal.intervals import get_bound_unit, get_timing, shift_formula

_MAX_PREDICATES = 4
_STEP_COUNTS = (1, 2, 3, 4, 5, 6, 9, 14, 21, 32)


@dataclass(frozen=True, eq=False)
class CandidateFormulas:
    """The formulas of one signal. Offsets are in samples; `true` and `known` have shape (formulas, traces, steps)."""

    signal: str
    formulas: Sequence[ast.Formula]
    shifts: Indices  # How far each formula was moved back, so that it starts at time 0.
    first_offsets: Indices
    last_offsets: Indices
    decision_offsets: Indices  # The earliest sample at which each formula can be decided.
    true: Mask
    known: Mask

    @classmethod
    def evaluate(cls, signal: str, formulas: Sequence[ast.Formula], evaluator: TruthEvaluator, align: bool) -> Self:
        periods = np.array([evaluator.get_sample_duration(formula) for formula in formulas])
        shifts = [get_timing(formula).first if align else 0 for formula in formulas]
        formulas = [shift_formula(f, -shift, get_bound_unit(f)) for f, shift in zip(formulas, shifts, strict=True)]
        offsets = np.array([(t.first, t.horizon, min(t.bs, t.bv)) for t in map(get_timing, formulas)])
        samples = np.minimum(np.rint(np.vstack([shifts, offsets.T]) / periods), evaluator.traces.lengths[0])
        sample_shifts, first, last, decision = samples.astype(np.intp)
        return cls(signal, formulas, sample_shifts, first, last, decision, *build_truth_table(formulas, evaluator))


def build_truth_table(formulas: Sequence[ast.Formula], evaluator: TruthEvaluator) -> tuple[Mask, Mask]:
    shape = len(formulas), len(evaluator.traces), -1
    true, known = zip(*map(evaluator.evaluate_truth, formulas), strict=True)
    return np.reshape(true, shape), np.reshape(known, shape)


def group_by_signal(formulas: Iterable[ast.Formula], traces: Traces) -> tuple[dict[str, list[ast.Formula]], int]:
    """Return the single-signal formulas by signal name, and the number of other formulas."""
    groups: dict[str, list[ast.Formula]] = {name: [] for name in traces.signals}
    skipped_count = 0
    for formula in dict.fromkeys(formulas):
        names = ast.get_names(formula)
        for name in names:
            if name not in groups:
                raise DataError(f"The data has no signal `{name}`.", suggest_name(name, groups), formula.span)
        if len(names) == 1:
            groups[names[0]].append(formula)
        else:
            skipped_count += 1
    if len(groups := {name: group for name, group in groups.items() if group}) < 2:
        raise SpecError("`stlcd` needs formulas for at least two signals, each reading one signal.")
    return groups, skipped_count


def expand_durations(formulas: Sequence[ast.Formula], trace_length: int) -> list[ast.Formula]:
    """Return the most frequent predicates of `formulas` under `always` of several durations, longest first."""
    atoms = Counter(node for f in formulas for node in ast.walk(f) if isinstance(node, ast.Compare | ast.Flag))
    return [
        ast.Always(atom, ast.steps(0, duration - 1)) if duration > 1 else atom
        for duration in reversed(get_step_counts(trace_length))
        for atom, _ in atoms.most_common(_MAX_PREDICATES)
    ]


def get_step_counts(trace_length: int) -> list[int]:
    """Return the durations and delays to search in traces of `trace_length` steps."""
    return [count for count in _STEP_COUNTS if count <= max(trace_length // 4, 1)]


def truncate_traces(traces: Traces) -> Traces:
    """Truncate `traces` to the common length that retains the most samples, and drop shorter traces."""
    lengths = np.sort(traces.lengths)
    length = int(lengths[np.argmax(lengths * np.arange(len(lengths), 0, -1))])
    retained = traces.take(traces.lengths >= length)
    rows = (retained.offsets[:-1, None] + np.arange(length)).ravel()
    signals = {name: values[rows] for name, values in retained.signals.items()}
    time = None if retained.time is None else retained.time[rows]
    return replace(retained, signals=signals, offsets=np.arange(len(retained) + 1) * length, time=time)
