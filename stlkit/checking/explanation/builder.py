"""Explains a violation by the subformulas and samples that decided it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stlkit.checking.evaluator import FormulaEvaluator, find_nearest
from stlkit.checking.explanation.aggregates import find_limit_time, format_breach, format_measurement, is_measurement
from stlkit.checking.explanation.templates import Predicate, as_predicate, format_clause, quote_node, strip_negations
from stlkit.engine import Instant, TimeRange
from stlkit.language import ast, evaluate_constant
from stlkit.language.operators import expand_operator, get_operator, is_past_operator

MAX_CLAUSES = 3


class Reference(NamedTuple):
    """A fact that an explanation relies on: `subformula` has the value `truth` from time `start` to `end`."""

    subformula: ast.Formula
    truth: bool
    start: float
    end: float

    @property
    def signals(self) -> tuple[str, ...]:
        return ast.get_names(self.subformula)


class Explanation(NamedTuple):
    """A sentence, and the facts behind it. A formula's reference precedes those of its operands."""

    text: str
    references: list[Reference]


def explain_violation(evaluator: FormulaEvaluator, formula: ast.Formula, instant: Instant) -> Explanation:
    """Explain why `formula` is false at `instant`."""
    builder = ExplanationBuilder(evaluator)
    return Explanation(builder.explain_formula(formula, False, instant, as_obligation=True), builder.references)


def explain_episode(evaluator: FormulaEvaluator, body: ast.Formula, episode: TimeRange) -> Explanation:
    """Explain why `body`, the operand of an `always`, is false on `episode`."""
    if not as_predicate(body, True):
        return explain_violation(evaluator, body, episode.start)
    builder, obligation = ExplanationBuilder(evaluator), format_clause(body, "had to stay", True)
    obligation = "" if is_measurement(as_predicate(body, True)) else obligation
    return Explanation(builder.explain_invariant(body, True, episode, False, obligation), builder.references)


class _WindowTemplates(NamedTuple):
    """Templates for a window. All but the first apply if it starts at the current instant, and take the far edge."""

    both_edges: str
    future_closed: str = ""
    future_open: str = ""
    past_closed: str = ""


_FROM_TO, _BETWEEN = _WindowTemplates("from {} to {}"), _WindowTemplates("between {} and {}")
_UNIVERSAL = _WindowTemplates(_FROM_TO.both_edges, "until {}", "until just before {}")
_EXISTENTIAL = _WindowTemplates(_BETWEEN.both_edges, "by {}", "before {}", "at some point since {}")


@dataclass
class ExplanationBuilder:
    """Each method takes the `truth` value that a formula certainly has at `instant`.

    With `as_obligation`, the opposite value was required, and the text says what had to happen. Otherwise it says
    what happened: as an event ("x rose above 3") or, with `show_values`, as a measurement.
    """

    evaluator: FormulaEvaluator
    show_values: bool = False
    references: list[Reference] = field(default_factory=list)

    def explain_formula(self, formula: ast.Formula, truth: bool, instant: Instant, as_obligation: bool = False) -> str:
        self._add_reference(formula, truth, instant, instant)
        match formula:
            case ast.Not(operand):
                return self.explain_formula(operand, not truth, instant, as_obligation)
            case ast.Next(operand) | ast.Prev(operand):
                neighbour = self.evaluator.get_window(ast.steps(1, 1), is_past_operator(formula), instant).start
                return self.explain_formula(operand, truth, neighbour, as_obligation)
            case ast.Updated(signal):
                event = (
                    f"{signal.name} {'had a' if truth else 'had no'} sample at {self.evaluator.format_instant(instant)}"
                )
                return f"{event}, which was {'not allowed' if truth else 'required'}" if as_obligation else event
            case ast.Rise() | ast.Fall():
                return self._explain_edge(formula, truth, instant, as_obligation)
            case ast.And() | ast.Or():
                return self._explain_junction(formula, truth, instant, as_obligation)
            case ast.Implies() | ast.Iff():
                return self._explain_connective(formula, truth, instant, as_obligation)
            case ast.Always() | ast.Eventually() | ast.Historically() | ast.Once():
                return self._explain_windowed(formula, truth, instant, as_obligation)
            case ast.Until() | ast.Since() | ast.Unless() | ast.Release():
                return self._explain_spanning(formula, truth, instant, as_obligation)
        if definition := expand_operator(formula):
            return self.explain_formula(definition, truth, instant, as_obligation)
        if not (predicate := as_predicate(formula, truth != as_obligation)):
            return f"{quote_node(formula)} {'always' if truth else 'never'} holds"
        if is_measurement(predicate) and (as_obligation or self.show_values):
            return (format_breach if as_obligation else format_measurement)(self.evaluator, predicate, instant)
        time, value = self.evaluator.format_instant(instant), predicate.format_value(self.evaluator, instant)
        if as_obligation:
            return f"{predicate.subject} had to be {predicate.state} at {time} and was {value}"
        has_onset = predicate.comparison != "!=" or predicate.right is None
        if not self.show_values and has_onset and self._find_left_limit(formula, not truth, instant):
            return f"{predicate.subject} {predicate.format_phrase('onset')} at {time}"
        has_threshold = predicate.is_ordering and isinstance(predicate.right, ast.Number)
        return f"{predicate.subject} was {value} at {time}" + (f" ({predicate.state})" if has_threshold else "")

    def explain_invariant(
        self, formula: ast.Formula, required: bool, window: TimeRange, past: bool, prefix: str
    ) -> str:
        """Explain where in `window` `formula` lacked the value `required`. `prefix` states the obligation."""
        margins = self.evaluator.compute_margin(formula, not required, window)
        nearest = find_nearest(margins.values > 0, past) or 0
        first = margins.get_instant(nearest)
        if not (predicate := as_predicate(formula, not required)):
            return f"{prefix}, but {self._explain_with_values(formula, not required, first)}"
        self._add_reference(formula, not required, first, first)
        if is_measurement(predicate) and (demand := as_predicate(formula, required)):
            worst = margins.get_instant(index := int(margins.values.argmax()))
            self._add_reference(formula, not required, worst, worst)
            shown = find_limit_time(margins, index)
            if prefix:
                return f"{prefix}, but {format_measurement(self.evaluator, predicate, worst, shown)}"
            return format_breach(self.evaluator, demand, worst, shown)
        text = f"{prefix}, but was {self._format_sample(predicate, first)}"
        if margins.values.max() == margins.values[nearest] or past or not predicate.is_ordering:
            return text
        worst = margins.get_instant(int(margins.values.argmax()))
        self._add_reference(formula, not required, worst, worst)
        return f"{text} and reached {self._format_sample(predicate, worst)}"

    def _add_reference(self, formula: ast.Formula, truth: bool, start: Instant, end: Instant) -> None:
        self.references.append(Reference(formula, truth, start.round_time(), end.round_time()))

    def _find_left_limit(self, formula: ast.Formula, truth: bool, instant: Instant) -> Instant | None:
        """Return an instant from which `formula` has the value `truth` until just before `instant`, if it has."""
        margins = self.evaluator.compute_margin(formula, truth, self.evaluator.get_lead_up(instant))
        return margins.get_instant(len(margins) - 1) if len(margins) and margins.values[-1] > 0 else None

    def _format_sample(self, predicate: Predicate, instant: Instant) -> str:
        return f"{predicate.format_value(self.evaluator, instant)} at {self.evaluator.format_instant(instant)}"

    def _explain_with_values(self, formula: ast.Formula, truth: bool, instant: Instant) -> str:
        return replace(self, show_values=True).explain_formula(formula, truth, instant)

    def _prefix_obligation(self, formula: ast.Formula, truth: bool, instant: Instant, event: str) -> str:
        obligation = format_clause(formula, "had to stay", not truth)
        return f"{obligation} at {self.evaluator.format_instant(instant)}, but {event}"

    def _explain_edge(self, formula: ast.Rise | ast.Fall, truth: bool, instant: Instant, as_obligation: bool) -> str:
        operand, level = formula.operand, isinstance(formula, ast.Rise)
        if truth or self.evaluator.has_truth_value(operand, not level, instant):
            event = self.explain_formula(operand, level == truth, instant)
        else:
            before = self._find_left_limit(operand, level, instant) or instant
            self._add_reference(operand, level, before, before)
            event = f"{format_clause(operand, 'was', level)} already at {self.evaluator.format_instant(before)}"
        return self._prefix_obligation(formula, truth, instant, event) if as_obligation else event

    def _explain_junction(self, formula: ast.Junction, truth: bool, instant: Instant, as_obligation: bool) -> str:
        operands = formula.operands
        if isinstance(formula, ast.And) != truth:
            decisive = next(operand for operand in operands if self.evaluator.has_truth_value(operand, truth, instant))
            return self.explain_formula(decisive, truth, instant, as_obligation)
        clauses = [self.explain_formula(operand, truth, instant, as_obligation) for operand in operands[:MAX_CLAUSES]]
        text = ("; failing that, " if as_obligation else " and ").join(clauses)
        return f"{text} (and likewise {len(operands) - MAX_CLAUSES:,} more)" if operands[MAX_CLAUSES:] else text

    def _explain_connective(self, formula: ast.Connective, truth: bool, instant: Instant, as_obligation: bool) -> str:
        left, right = formula.left, formula.right
        if isinstance(formula, ast.Implies) and truth:
            is_vacuous = self.evaluator.has_truth_value(left, False, instant)
            return self.explain_formula(left if is_vacuous else right, not is_vacuous, instant, as_obligation)
        left_truth = isinstance(formula, ast.Implies) or self.evaluator.has_truth_value(left, True, instant)
        premise = self.explain_formula(left, left_truth, instant) + ("; " if as_obligation else ", and ")
        return premise + self.explain_formula(right, left_truth == truth, instant, as_obligation)

    def _explain_windowed(self, formula: ast.Windowed, truth: bool, instant: Instant, as_obligation: bool) -> str:
        operand, interval, past = formula.operand, formula.interval, is_past_operator(formula)
        if get_operator(formula).empty_value == truth:
            return self._explain_constant(operand, truth, interval, past, instant, as_obligation)
        window = self.evaluator.get_window(interval, past, instant)
        if not as_obligation:
            return self.explain_formula(operand, truth, self._find_witness(operand, truth, window, past))
        period = self._format_window(interval, past, instant, _UNIVERSAL)
        obligation = f"{format_clause(operand, 'had to stay', not truth)} {period}"
        return self.explain_invariant(operand, not truth, window, past, obligation)

    def _find_witness(self, formula: ast.Formula, truth: bool, window: TimeRange, past: bool) -> Instant:
        margins = self.evaluator.compute_margin(formula, truth, window)
        return margins.get_instant(find_nearest(margins.values > 0, past) or 0)

    def _explain_constant(
        self,
        formula: ast.Formula,
        truth: bool,
        interval: ast.Interval,
        past: bool,
        instant: Instant,
        as_obligation: bool,
    ) -> str:
        """Explain that `formula` has the value `truth` throughout the window."""
        window = self.evaluator.get_window(interval, past, instant)
        if not window:
            empty = f"the log has no instant {self._format_window(interval, past, instant, _BETWEEN)}"
            if not as_obligation or isinstance(formula, ast.Truth):
                return empty
            return f"{format_clause(formula, 'had to', not truth)} at some point, but {empty}"
        is_on_rows = window.is_discrete or self.evaluator.frame.clock.unit == "steps"
        self._add_reference(
            formula, truth, window.start, self.evaluator.get_lead_up(window.stop).start if is_on_rows else window.stop
        )
        if not as_obligation:
            return f"{format_clause(formula, 'stayed', truth)} {self._format_window(interval, past, instant, _FROM_TO)}"
        period = self._format_window(interval, past, instant, _EXISTENTIAL)
        goal = f"{format_clause(formula, 'had to', not truth)} {period}"
        inner, level = strip_negations(formula, not truth)
        if isinstance(inner, ast.Windowed) and _is_invariant_from_now(inner, level):
            if ast.is_unbounded(inner.interval):
                return self._explain_persistence(inner, level, window, period)
            duration = self._format_duration(inner.interval.upper)
            goal = f"{format_clause(inner.operand, 'had to stay', level)} for {duration}"
            edge = "ending" if is_past_operator(inner) else "starting"
            goal += " at some point" if interval == ast.UNBOUNDED and not past else f", {edge} {period}"
        margins = self.evaluator.compute_margin(formula, truth, window)
        closest = margins.get_instant(int(margins.values.argmin()))
        if predicate := as_predicate(formula, not truth):
            if predicate.is_ordering:
                return f"{goal} and reached {predicate.format_value(self.evaluator, closest)}"
            return f"{goal} and never did"
        reason = self._explain_with_values(formula, truth, closest)
        if margins.values.min() < margins.values.max():
            return f"{goal}; it came closest at {self.evaluator.format_instant(closest)}, but {reason}"
        return (
            f"{goal}, but {reason}"
            if interval.lower == interval.upper
            else f"{goal}, but never did: for example, {reason}"
        )

    def _explain_persistence(self, inner: ast.Windowed, level: bool, window: TimeRange, period: str) -> str:
        """Explain `eventually (always p)` and its duals from the instant whose inner window is shortest."""
        past = is_past_operator(inner)
        last = self.evaluator.get_lead_up(window.stop).start
        if not window.is_discrete and self.evaluator.frame.clock.unit != "steps":
            margins = self.evaluator.compute_margin(inner, not level, window)
            last = max(margins.get_instant(len(margins) - 1), last)
        inner_window = self.evaluator.get_window(inner.interval, past, window.start if past else last)
        obligation = format_clause(inner.operand, "had to be", level)
        obligation += " from the start of the log" if past else f" {period} and stay so"
        return self.explain_invariant(inner.operand, level, inner_window, past, obligation)

    def _format_duration(self, bound: ast.Expr) -> str:
        number, clock_unit = evaluate_constant(bound), self.evaluator.frame.clock.unit
        unit = number.unit or (None if clock_unit == "ticks" else clock_unit)
        return "1 step" if (number.value, unit) == (1, "steps") else str(ast.Number(number.value, unit))

    def _format_window(self, interval: ast.Interval, past: bool, instant: Instant, templates: _WindowTemplates) -> str:
        near, far = (
            self.evaluator.format_window_edge(edge, past, instant) for edge in (interval.lower, interval.upper)
        )
        if interval.lower == interval.upper:
            return f"at {far}"
        if not self.evaluator.resolve_duration(interval.lower)[0] and not interval.lower_open:
            if past and templates.past_closed and not interval.upper_open:
                return templates.past_closed.format(far)
            if not past and templates.future_closed:
                return (templates.future_open if interval.upper_open else templates.future_closed).format(far)
        first, last = [(near, interval.lower_open), (far, interval.upper_open)][:: -1 if past else 1]
        return templates.both_edges.format("just after " * first[1] + first[0], "just before " * last[1] + last[0])

    def _explain_spanning(self, formula: ast.Spanning, truth: bool, instant: Instant, as_obligation: bool) -> str:
        evaluator, left, right, interval = self.evaluator, formula.left, formula.right, formula.interval
        # `release` is the dual of `until`. `level` is the value that the operands need for the `until` to hold.
        level, is_weak = not isinstance(formula, ast.Release), isinstance(formula, ast.Unless)
        past = is_past_operator(formula)
        window, link = evaluator.get_window(interval, past, instant), "ever since" if past else "until"
        if truth == level:
            event = f"{format_clause(left, 'stayed', level)} {link} "
            if is_weak and not evaluator.has_truth_value(ast.Until(left, right, interval), True, instant):
                event += evaluator.format_window_edge(interval.upper, False, instant)
            else:
                witness = self._find_witness(right, level, window, past)
                event = ("" if witness == instant else event) + self.explain_formula(right, level, witness)
            return self._prefix_obligation(formula, truth, instant, event) if as_obligation else event
        from_zero = ast.Interval(upper=interval.upper, upper_open=interval.upper_open)
        left_window = evaluator.get_window(from_zero, past, instant)
        is_never_reached = not is_weak and (evaluator.compute_margin(right, not level, window).values > 0).all()
        is_broken = evaluator.compute_margin(left, not level, left_window).values > 0
        if not is_broken.any() or (is_never_reached and not (is_broken[1:] if past else is_broken[:-1]).any()):
            return self._explain_constant(right, not level, interval, past, instant, as_obligation)
        violation = self._find_witness(left, not level, left_window, past)
        condition = f" {link} {format_clause(right, 'was', level)}"
        if evaluator.resolve_duration(interval.lower)[0]:
            condition += " " + self._format_window(interval, past, instant, _BETWEEN)
        if as_obligation:
            obligation = format_clause(left, "had to stay", level) + condition
            return self.explain_invariant(left, level, TimeRange.from_instant(violation), past, obligation)
        return f"{self.explain_formula(left, not level, violation)}, when it had to last{condition}"


def _is_invariant_from_now(formula: ast.Windowed, truth: bool) -> bool:
    """Whether the value `truth` requires a constant operand on a window that starts at the current instant."""
    window = formula.interval
    return get_operator(formula).empty_value == truth and window.lower == ast.Number(0) and not window.lower_open
