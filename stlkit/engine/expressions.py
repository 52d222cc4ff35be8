"""Evaluates expressions and the leaves of a plan, on numpy arrays and torch tensors alike."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from stlkit.engine.context import Array, EvaluationContext
from stlkit.engine.ir import Leaf, Margin, Plan
from stlkit.engine.native.edge_kernels import EDGE_AFTER, EDGE_AT_OR_AFTER, EDGE_STEP, UNBOUNDED_OFFSET, Edge
from stlkit.engine.native.pointers import Ints
from stlkit.engine.windows import resolve_duration
from stlkit.errors import DataError, PluginError, SpecError, StlkitError
from stlkit.language import ast, evaluate_constant
from stlkit.language.functions import ALL_FUNCTIONS, ARITHMETIC_OPERATIONS, validate_function_names
from stlkit.signals import Floats
from stlkit.signals.arrays import merge_categories, to_array
from stlkit.signals.frame import get_text_view_name

_MAX_LEAF_CACHE_BYTES = 100_000_000
_NAN_HINT = "Robustness needs real values. `check` treats NaN as unknown."


class LeafEvaluator:
    """Evaluates with the array module `xp`. With `unknown_start`, values before the trace's start are NaN."""

    def __init__(self, context: EvaluationContext, unknown_start: bool = False) -> None:
        self.context, self.unknown_start = context, unknown_start
        self.xp: Any = np
        self.called_functions: dict[str, Callable[..., Any]] = {}

    def to_array(self, values: Any) -> Array:
        """Convert `values` to the array type of the signals."""
        return np.asarray(values, np.float64)[()]

    def evaluate(self, leaf: Leaf) -> Array:
        match leaf:
            case ast.Name(name):
                return self._get_numeric_signal(name)
            case ast.Number(value, unit):
                return self.to_array(value * ast.SECONDS_PER_UNIT.get(unit or "", 1))
            case ast.Arithmetic(operation, left, right):
                return ARITHMETIC_OPERATIONS[operation](self.evaluate(left), self.evaluate(right))
            case ast.Negate(operand):
                return -self.evaluate(operand)
            case ast.Call():
                return self._evaluate_call(leaf)
            case ast.Rate(operand):
                return self._evaluate_rate(operand)
            case ast.Delay(operand):
                return self._take_earlier(self.evaluate(operand), self._get_delay_indices(leaf))
            case ast.Truth(value):
                return self.to_array(math.inf if value else -math.inf)
            case ast.Flag(name):
                return self._evaluate_flag(name)
            case ast.Updated(operand):
                values, mask = self.context.get_value(operand.name), (self.context.sample_masks or {}).get(operand.name)
                if mask is not None:  # A missing sample makes it unknown until the next.
                    latest = np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1))
                    values = np.where(latest < 0, 0.0, values[latest])
                return self._to_boolean_margin(self.to_array(True if mask is None else mask) > 0, self.to_array(values))
            case ast.Compare(_, left, right):
                return self._evaluate_not_equal(left, right)
        raise SpecError(f"Text such as {leaf} can only be compared with `==` or `!=`.", span=leaf.span)

    def count_warmup(self, node: ast.Node) -> int:
        """Return how many leading values of `node` are unknown because they precede a signal's or the log's start."""
        if isinstance(node, ast.Name | ast.Flag):
            return (self.context.first_valid_indices or {}).get(node.name, 0)
        if isinstance(node, ast.Delay):
            return int(np.searchsorted(self._get_delay_indices(node), self.count_warmup(node.operand)))
        if isinstance(node, ast.Rate):
            count, time = self.count_warmup(node.operand), self.context.get_times()
            if self.context.sample_masks or count >= len(time):
                return int(np.searchsorted(self._get_rate_indices(node.operand)[1], count))
            return int(time.searchsorted(time[count], "right"))
        return max(map(self.count_warmup, ast.get_children(node)), default=0)

    def _get_numeric_signal(self, name: str) -> Array:
        if name in (categories := self.context.categories):
            raise DataError(f"`{name}` is text.", f'Compare it with `==` or `!=`, such as "{categories[name][0]}".')
        return self.context.get_value(name)

    def _to_boolean_margin(self, truth: Array, source: Array) -> Array:
        """Return ±inf by `truth`, and NaN where `source` is NaN."""
        margin = self.xp.where(truth, self.to_array(math.inf), self.to_array(-math.inf))
        return self.xp.where(source != source, self.to_array(math.nan), margin)

    def _evaluate_flag(self, name: str) -> Array:
        values = self._get_numeric_signal(name)
        is_true = values == 1
        if (~is_true & (abs(values) > 0)).any():
            message = f"`{name}` is used as a formula, but has values other than 0 and 1."
            raise DataError(message, "Compare it with a number.")
        return self._to_boolean_margin(is_true, values)

    def _evaluate_not_equal(self, left: ast.Expr, right: ast.Expr) -> Array:
        if not (self._is_text(left) or self._is_text(right)):
            return abs(self.evaluate(left) - self.evaluate(right))
        if isinstance(left, ast.Text):
            left, right = right, left
        if isinstance(right, ast.Text):
            left = select_text_view(left, self.context, right)
        codes: dict[str, int] = {}
        difference = self._encode_text(left, codes) - self._encode_text(right, codes)
        for text, signal in ((left, right), (right, left)):
            if isinstance(text, ast.Text) and isinstance(signal, ast.Name):
                _reject_case_mismatch(text, signal.name, self.context.categories.get(signal.name, ()))
        return self._to_boolean_margin(difference != 0, difference)

    def _is_text(self, expr: ast.Expr) -> bool:
        if isinstance(expr, ast.Delay):
            return self._is_text(expr.operand)
        return isinstance(expr, ast.Text) or (isinstance(expr, ast.Name) and expr.name in self.context.categories)

    def _encode_text(self, expr: ast.Expr, codes: dict[str, int]) -> Array:
        """Return the category code of `expr` at each instant, adding new categories to `codes`."""
        match expr:
            case ast.Text(category):
                return self.to_array(codes.setdefault(category, len(codes)))
            case ast.Delay(operand):
                return self._take_earlier(self._encode_text(operand, codes), self._get_delay_indices(expr))
            case ast.Name(name) if name in (categories := self.context.categories):
                return self.to_array(merge_categories(self.context.get_value(name), categories[name], codes))
        values = self.evaluate(expr)
        if (values == values).any():  # An all-NaN signal may be of either kind.
            hint = "If its column holds words such as yes and no, read it with `--text`."
            raise DataError(f"`{expr}` is a number, so it cannot be compared with text.", hint, expr.span)
        return values

    def _evaluate_call(self, call: ast.Call) -> Array:
        name, arguments = call.function, [self.evaluate(argument) for argument in call.arguments]
        built_in, functions = ALL_FUNCTIONS.get(name), self.context.functions or {}
        if built_in and built_in.is_reserved:
            return built_in.apply(self.xp, *arguments)
        if name not in functions:
            validate_function_names(call, functions)
            result = ALL_FUNCTIONS[name].apply(self.xp, *arguments)
            return result if ALL_FUNCTIONS[name].accepts_unknowns else self._propagate_unknowns(result, arguments)
        try:
            function = self.called_functions[name] = functions[name]
            result = self._propagate_unknowns(self.to_array(function(*arguments)), arguments)
            self.xp.broadcast_to(result, self.context.shape)
        except StlkitError:
            raise
        except Exception as error:
            raise PluginError(f"The function `{name}` failed: {error}", span=call.span) from error
        return result

    def _propagate_unknowns(self, result: Array, arguments: list[Array]) -> Array:
        for argument in arguments:
            result = self.xp.where(argument != argument, self.to_array(math.nan), result)
        return result

    def _take_earlier(self, values: Array, indices: Ints) -> Array:
        """Return `values` at `indices`, each clipped to the start of its trace."""
        row_starts = self.context.get_row_starts()
        result = self.xp.broadcast_to(values, self.context.shape)[..., np.maximum(indices, row_starts)]
        if self.unknown_start:
            result[..., indices < row_starts] = math.nan
        return result

    def _get_delay_indices(self, delay: ast.Delay) -> Ints:
        duration = evaluate_constant(delay.by, self.context.get_constants(ast.get_names(delay.by)))
        amount, in_steps = resolve_duration(duration, self.context.clock)
        edge = Edge(EDGE_STEP, 1 - min(amount, UNBOUNDED_OFFSET)) if in_steps else Edge(EDGE_AFTER, -min(amount, 1e300))
        return self.context.get_edge_indices(edge, past=True) - 1

    def _get_rate_indices(self, operand: ast.Expr) -> tuple[Ints | None, Ints]:
        """Return the index of the operand's latest sample (None: the instant itself), and the last before its time."""
        context = self.context
        edge = Edge(EDGE_STEP if context.time is None else EDGE_AT_OR_AFTER, 0.0)
        previous = context.get_edge_indices(edge, past=True) - 1
        signal_names = [name for name in ast.get_names(operand) if np.ndim(context.get_value(name))]
        masks = [(context.sample_masks or {}).get(name) for name in signal_names]
        if not masks or any(mask is None for mask in masks):
            return None, previous
        latest = np.maximum.accumulate(np.where(np.logical_or.reduce(np.array(masks)), np.arange(len(previous)), 0))
        return latest, previous[latest]

    def _evaluate_rate(self, operand: ast.Expr) -> Array:
        values, context, time = self.evaluate(operand), self.context, self.context.get_times()
        if context.offsets is None and not context.sample_masks and (elapsed := time[1:] - time[:-1]).all():
            # Fast path: the previous sample is at the previous instant.
            values = self.xp.broadcast_to(values, context.shape)
            first = values[..., :1] * (math.nan if self.unknown_start else 0.0)
            return self.xp.concatenate([first, (values[..., 1:] - values[..., :-1]) / self.to_array(elapsed)], -1)
        latest, previous = self._get_rate_indices(operand)
        clipped = np.maximum(previous, context.get_row_starts())
        elapsed = time - time[clipped] if latest is None else time[latest] - time[latest[clipped]]
        change = values - self._take_earlier(values, previous)
        # Without a previous sample, the rate is 0 unless the value is unknown.
        return change / self.to_array(np.where(previous < clipped, math.inf, elapsed))


def select_text_view(expr: ast.Expr, context: EvaluationContext, text: ast.Text | None = None) -> ast.Expr:
    """Return `expr` as text if it is a signal with a value table. Raises `DataError` if the table lacks `text`."""
    if isinstance(expr, ast.Delay):
        return replace(expr, operand=select_text_view(expr.operand, context, text))
    if not isinstance(expr, ast.Name) or (view_name := get_text_view_name(expr.name)) not in context.categories:
        return expr
    if text and text.value not in (texts := context.categories[view_name]):
        hint = "Its texts are " + ", ".join(str(ast.Text(known)) for known in texts[:-1][:20]) + "."
        raise DataError(f"The value table of `{expr.name}` has no {text}.", hint, text.span)
    return replace(expr, name=view_name)


def _reject_case_mismatch(text: ast.Text, name: str, categories: tuple[str, ...]) -> None:
    """Otherwise `mode != "Fault"` would pass on a log that contains FAULT."""
    for category in () if text.value in categories else categories:
        if category.casefold() == text.value.casefold():
            hint = "Text comparison is case-sensitive: spell it as the data does."
            raise DataError(f'`{name}` is never {text}, but it is "{category}".', hint, text.span)


def evaluate_leaf(leaf: Leaf, context: EvaluationContext, unknown_start: bool) -> Floats:
    """Return the value of `leaf` at every instant, as the contiguous float64 array that kernels require."""
    cache, functions = context.leaf_cache, context.functions
    if cache and (entry := cache.get(leaf)) and all((functions or {}).get(name) is f for name, f in entry[1].items()):
        return entry[0]
    evaluator = LeafEvaluator(context, unknown_start)
    with np.errstate(all="ignore"):
        values = evaluator.evaluate(leaf)
    if np.shape(values) != context.shape:
        values = np.broadcast_to(values, context.shape)
    result = np.ascontiguousarray(values, np.float64)
    if cache is not None:
        while cache and len(cache) * result.nbytes > _MAX_LEAF_CACHE_BYTES:
            del cache[next(iter(cache))]
        cache[leaf] = result, evaluator.called_functions
    return result


def raise_nan_error(plan: Plan, evaluator: LeafEvaluator) -> NoReturn:
    """Raise a DataError that locates a NaN in an input or, if there is none, in a computed margin."""
    context, margins = evaluator.context, [step for step in plan.steps if isinstance(step, Margin)]
    margins = [step for step in margins if step.leaf not in plan.aggregated_leaves]
    candidates = [(name, context.values[name]) for name in plan.leaf_names]
    with np.errstate(all="ignore"):
        candidates += [(str(step.leaf), evaluator.evaluate(step.leaf) - step.threshold) for step in margins]
    name, values = next(((name, values) for name, values in candidates if (values != values).any()), ("", None))
    if values is None and not plan.aggregated_leaves:
        raise DataError("An expression with a `delay` is NaN between two samples.", _NAN_HINT)
    if values is None:
        raise DataError(f"A value in `{plan.aggregated_leaves[0]}` or another aggregate is NaN.", _NAN_HINT)
    index = np.argwhere(np.broadcast_to(to_array(values != values, name), context.shape))[0].tolist()
    if context.offsets is not None:
        row = int(np.searchsorted(context.offsets, index[0], "right")) - 1
        index = [row, index[0] - int(context.offsets[row])]
    message = f"`{name}` is NaN at index {index[0] if len(index) == 1 else tuple(index)}."
    raise DataError(message, _NAN_HINT)
