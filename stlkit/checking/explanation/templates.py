"""Text templates for predicates, values and formulas."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, NamedTuple

from stlkit.checking.evaluator import FormulaEvaluator, zero_ties
from stlkit.engine import Instant, TimeRange
from stlkit.language import ast
from stlkit.language.aggregates import has_aggregates
from stlkit.language.constants import convert_duration
from stlkit.language.printer import format_number
from stlkit.signals.frame import get_text_view_name

_MAX_FORMULA_LENGTH = 100
_MIN_DIGITS = 6

type PhraseForm = Literal["state", "level", "goal", "onset"]
type ClauseForm = Literal["was", "stayed", "had to be", "had to stay", "had to"]


class _ComparisonTemplates(NamedTuple):
    state: str  # Follows "was" or "be".
    level: str  # Follows "stay".
    goal: str  # Follows "had to".
    onset: str  # Follows the subject.
    negated: ast.Comparison
    mirrored: ast.Comparison


_COMPARISONS = {
    ">": _ComparisonTemplates("above {}", "above {}", "exceed {}", "rose above {}", "<=", "<"),
    ">=": _ComparisonTemplates("at least {}", "at or above {}", "reach {}", "rose to {} or more", "<", "<="),
    "<": _ComparisonTemplates("below {}", "below {}", "drop below {}", "fell below {}", ">=", ">"),
    "<=": _ComparisonTemplates("at most {}", "at or below {}", "drop to {}", "fell to {} or less", ">", ">="),
    "==": _ComparisonTemplates("{}", "equal to {}", "become {}", "became {}", "!=", "=="),
    "!=": _ComparisonTemplates("other than {}", "different from {}", "differ from {}", "stopped being {}", "==", "!="),
}
# For each verb: the phrase that follows it for a predicate, and the text for any other formula if true and if false.
_CLAUSES: dict[ClauseForm, tuple[PhraseForm, str, str]] = {
    "was": ("state", "held", "was false"),
    "stayed": ("level", "held", "was false"),
    "had to be": ("state", "had to be true", "had to be false"),
    "had to stay": ("level", "had to hold", "had to be false"),
    "had to": ("goal", "had to hold", "had to become false"),
}


def quote_node(node: ast.Node) -> str:
    text = str(node)
    return f"`{text if len(text) <= _MAX_FORMULA_LENGTH else text[: _MAX_FORMULA_LENGTH - 3] + '...'}`"


def format_expression(expr: ast.Expr) -> str:
    return expr.name if isinstance(expr, ast.Name) else str(expr)


@dataclass(frozen=True)
class Predicate:
    """`left comparison right`, for rendering as text. `right` is None for a Boolean signal."""

    left: ast.Expr
    comparison: ast.Comparison
    right: ast.Expr | None

    @property
    def subject(self) -> str:
        return format_expression(self.left)

    @property
    def state(self) -> str:
        return self.format_phrase("state")

    @property
    def is_ordering(self) -> bool:
        return self.comparison not in ("==", "!=")

    def format_phrase(self, form: PhraseForm) -> str:
        if self.right is None:
            comparison, right = "==", "true" if self.comparison == "==" else "false"
        else:
            comparison, right = self.comparison, format_expression(self.right)
        if form == "level" and comparison == "==" and isinstance(self.right, ast.Number | ast.Text | None):
            return right
        return str(getattr(_COMPARISONS[comparison], form).format(right))

    def format_value(self, evaluator: FormulaEvaluator, instant: Instant) -> str:
        """Return the value of `left` at `instant`, and that of `right` unless it is constant."""
        if self.right is None:
            return "true" if evaluator.get_value(self.left, instant) else "false"
        left, right = self.format_values(evaluator, instant)
        return left if isinstance(self.right, ast.Number | ast.Text) else f"{left} (against {right})"

    def format_values(self, evaluator: FormulaEvaluator, instant: Instant) -> tuple[str, str]:
        """Return the values of both sides at `instant`. For a side that has only bounds, it is the decisive one."""
        assert self.right is not None
        sides = self.left, self.right
        left, right = (_get_value(evaluator, side, instant) for side in sides)
        if isinstance(left, str) or isinstance(right, str):
            return str(left), str(right)
        prefixes = ["", ""]
        if math.isnan(left - right) and any(map(has_aggregates, sides)):
            bounds = [_get_value_bounds(evaluator, side, instant) for side in sides]
            is_above = bounds[0][0] >= bounds[1][1]
            left, right = bounds[0][not is_above], bounds[1][is_above]
            words = ("at least ", "at most ")[:: 1 if is_above else -1]
            prefixes = [word * (lower < upper) for word, (lower, upper) in zip(words, bounds, strict=True)]
        texts = _format_distinguishably(left, right, isinstance(self.right, ast.Number))
        return prefixes[0] + texts[0], prefixes[1] + texts[1]


def _get_value_bounds(evaluator: FormulaEvaluator, expr: ast.Expr, instant: Instant) -> list[float]:
    comparison, now = ast.Compare(">", expr, ast.Number(0)), TimeRange.from_instant(instant)
    bounds = evaluator.compute_lower_bound(comparison, now), evaluator.compute_upper_bound(comparison, now)
    return [zero_ties(bound.values).item(0) for bound in bounds]


def _get_value(evaluator: FormulaEvaluator, expr: ast.Expr, instant: Instant) -> float | str:
    if isinstance(expr, ast.Number | ast.Text):
        return convert_duration(expr, "s") if isinstance(expr, ast.Number) else str(expr)
    value = evaluator.get_value(expr, instant)
    if isinstance(expr, ast.Name) and get_text_view_name(expr.name) in evaluator.frame.categories:
        view = ast.Name(get_text_view_name(expr.name))
        code = evaluator.get_value(view, instant)
        if code == code and (text := evaluator.get_categories(view)[int(code)]):
            return str(ast.Text(text)) + f" ({format_number(value)})" * (value == value)
    return str(ast.Text(categories[int(value)])) if (categories := evaluator.get_categories(expr)) else value


def _format_distinguishably(value: float, limit: float, is_constant: bool) -> tuple[str, str]:
    """Format both with the fewest digits that show their difference. A constant `limit` is shown unrounded."""
    difference, min_digits = value - limit, _MIN_DIGITS
    if is_constant and math.isclose(value, limit, rel_tol=1e-3):
        min_digits = max(min_digits, len(Decimal(repr(limit)).normalize().as_tuple().digits))
    for digits in range(min_digits, 17):
        texts = _format_rounded(value, digits), _format_rounded(limit, digits)
        shown_difference = float(texts[0]) - (limit if is_constant else float(texts[1]))
        if not math.isfinite(difference) or abs(shown_difference - difference) <= abs(difference) / 4:
            return texts
    return format_number(value), format_number(limit)


def _format_rounded(value: float, digits: int) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"


def strip_negations(formula: ast.Formula, truth: bool) -> tuple[ast.Formula, bool]:
    return strip_negations(formula.operand, not truth) if isinstance(formula, ast.Not) else (formula, truth)


def as_predicate(formula: ast.Formula, truth: bool) -> Predicate | None:
    """Return the predicate that holds when `formula` has the value `truth`, or None if `formula` is compound."""
    formula, truth = strip_negations(formula, truth)
    match formula:
        case ast.Flag(name):
            return Predicate(ast.Name(name), "==" if truth else "!=", None)
        case ast.Compare(comparison, left, right) if ast.has_names(formula):
            if isinstance(left, ast.Number | ast.Text):
                left, right, comparison = right, left, _COMPARISONS[comparison].mirrored
            return Predicate(left, comparison if truth else _COMPARISONS[comparison].negated, right)
    return None


def format_clause(formula: ast.Formula, verb: ClauseForm, truth: bool) -> str:
    """Return a clause such as "x had to stay above 3", in which `formula` has the value `truth`."""
    form, true_text, false_text = _CLAUSES[verb]
    if predicate := as_predicate(formula, truth):
        return f"{predicate.subject} {verb} {predicate.format_phrase(form)}"
    formula, truth = strip_negations(formula, truth)
    if isinstance(formula, ast.Updated) and verb == "had to" and truth:
        return f"{formula.operand.name} had to have a sample"
    return f"{quote_node(formula)} {true_text if truth else false_text}"
