"""`stlkit.robustness`."""

from functools import lru_cache
from typing import Any

from stlkit.engine import Functions, compute_robustness
from stlkit.language import parse
from stlkit.language.ast import Formula
from stlkit.plugin import Registry

INSTALLED_FUNCTIONS = Registry().functions
_parse_cached = lru_cache(maxsize=1024)(parse)


def robustness(
    formula: Formula | str,
    signals: Any,
    time: Any = None,
    *,
    at: int | None = None,
    smooth: float | None = None,
    functions: Functions = INSTALLED_FUNCTIONS,
) -> Any:
    """Compute the margin by which a formula holds (positive) or fails (negative) at each step.

    Args:
        formula: Text, or the result of `parse`.
        signals: Arrays or tensors of shape (..., steps) by name, a data frame, or a log. A scalar is a constant,
            in a predicate or a bound.
        time: Seconds or datetimes, of shape (steps,) or that of the signals. Without it, bounds count steps.
        at: The index of the only step to compute; the result then has shape (...).
        smooth: Replace min and max by log-sum-exp of this sharpness. Larger values are closer to exact.
        functions: The functions that the formula may call besides the built-in ones; by default, those of plugins.

    Returns:
        An array or, if any input is a tensor, a differentiable tensor on the same device.

    Raises:
        SpecError: `formula`, `at` or `smooth` is invalid.
        DataError: A signal is missing, shapes do not match, `time` decreases, or the result depends on a NaN.
        PluginError: A function in `functions` raised an exception.
    """
    parsed = _parse_cached(formula) if isinstance(formula, str) else formula
    return compute_robustness(parsed, signals, time, at, smooth, functions)
