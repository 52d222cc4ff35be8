"""A formula's meaning in words."""

from stlkit.language import ast
from stlkit.language.operators import get_operator

_COMPARISONS = {"<": "below", "<=": "at most", ">": "above", ">=": "at least", "==": "equal to", "!=": "not equal to"}
# `{0}` and `{1}` are the operands. An operator without a template is shown as code.
_TEMPLATES = {
    "not": "it is false that {0}",
    "implies": "if {0}, then {1}",
    "iff": "{0} exactly when {1}",
    "initially": "at the first instant, {0}",
    "always": "at every instant {window}, {0}",
    "eventually": "at some instant {window}, {0}",
    "historically": "at every instant {window}, {0}",
    "once": "at some instant {window}, {0}",
    "until": "at some instant {window}, {1}, and until then {0}",
    "since": "at some instant {window}, {1}, and since then {0}",
    "unless": "{0} until, at some instant {window}, {1}, or throughout if that never happens",
    "release": "at every instant {window}, {1}, except after an instant at which {0}",
    "next": "at the next sample, {0}",
    "prev": "at the previous sample, {0}",
    "rise": "it has just become true that {0}",
    "fall": "it has just become false that {0}",
}
_AGGREGATE_TEMPLATES = {
    "min": "the minimum of {0} {window}",
    "max": "the maximum of {0} {window}",
    "std": "the standard deviation of {0} {window}",
    "rms": "the root mean square of {0} {window}",
    "duration": "the time {window} for which {0}",
    "fraction": "the fraction of the time {window} for which {0}",
    "count": "the number of times {window} that it becomes true that {0}",
}


def describe_node(node: ast.Node) -> str:
    """Return `node` as a clause or a noun phrase in Markdown, with expressions as code."""
    operands = [child for child in ast.get_children(node) if not isinstance(child, ast.Interval)]
    operator = get_operator(node)
    match node:
        case ast.Flag():
            return f"{format_code(node)} is true"
        case ast.Compare(comparison, left, right):
            return f"{_describe_operand(left)} is {_COMPARISONS[comparison]} {_describe_operand(right)}"
        case ast.Junction():
            return f" {operator.keyword} ".join(map(_describe_operand, operands))
        case ast.Updated(signal):
            return f"{format_code(signal)} has a new sample"
        case ast.Aggregate(function, operand, window):
            template = _AGGREGATE_TEMPLATES.get(function, f"the {function} of {{0}} {{window}}")
            return template.format(_describe_operand(operand), window=_describe_offsets(window))
        case ast.TimeSince(condition):
            return f"the time since the last instant at which {_describe_operand(condition)}"
        case ast.ValueAt(operand, condition):
            return f"{_describe_operand(operand)} at the last instant at which {_describe_operand(condition)}"
    if (template := _TEMPLATES.get(operator.keyword, "")) == "":
        return format_code(node)
    clauses = list(map(_describe_operand, operands))
    if template.endswith(f"{{{len(operands) - 1}}}") and not isinstance(operands[-1], ast.Junction):
        clauses[-1] = clauses[-1].removeprefix("(").removesuffix(")")  # Nothing follows that could extend it.
    interval = getattr(node, "interval", ast.UNBOUNDED)
    return template.format(*clauses, window=_describe_window(interval, operator.direction == "past"))


def _describe_operand(node: ast.Node) -> str:
    text = describe_node(node)
    is_compound = isinstance(node, ast.Formula) and not isinstance(
        node, ast.Compare | ast.Flag | ast.Truth | ast.Updated
    )
    return f"({text})" if is_compound else text


def _describe_window(window: ast.Interval, is_past: bool) -> str:
    direction, starts_now = "earlier" if is_past else "later", _is_zero(window.lower) and not window.lower_open
    lower, upper = _describe_bound(window.lower, window.lower_open), _describe_bound(window.upper, window.upper_open)
    if ast.is_unbounded(window):
        return ("up to now" if is_past else "from now on") if starts_now else f"{lower} or more {direction}"
    return f"within the {'last' if is_past else 'next'} {upper}" if starts_now else f"{lower} to {upper} {direction}"


def _describe_offsets(window: ast.Interval) -> str:
    if isinstance(window.lower, ast.Number) and window.lower.value < 0:
        if not _is_zero(window.upper) or window.upper_open:
            return f"within {format_code(window)} of now"
        past = ast.Interval(window.upper, ast.Number(-window.lower.value, window.lower.unit), False, window.lower_open)
        return _describe_window(past, True)
    return _describe_window(window, False)


def _is_zero(bound: ast.Expr) -> bool:
    return isinstance(bound, ast.Number) and bound.value == 0


def _describe_bound(bound: ast.Expr, is_open: bool) -> str:
    return (str(bound) if isinstance(bound, ast.Number) else format_code(bound)) + " (exclusive)" * is_open


def format_code(value: object) -> str:
    """Return the text of `value` as a Markdown code span, whatever backticks it contains."""
    text, fence = " ".join(str(value).split()), "`"
    while fence in text:
        fence += "`"
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
