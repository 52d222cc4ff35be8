"""Evaluation of formulas: robustness, gradients, bounds for verdicts, and online monitoring."""

from stlkit.engine.bounds import Boundaries, compute_bound, make_unknown_policy
from stlkit.engine.context import EvaluationContext, Functions
from stlkit.engine.evaluation import compute_robustness, initial_robustness, trace_robustness
from stlkit.engine.ir import TIE_MARGIN, UnknownPolicy, Window
from stlkit.engine.lowering import saturate_triggers
from stlkit.engine.native.edge_kernels import is_sorted
from stlkit.engine.step_function import Instant, StepFunction, TimeRange
from stlkit.engine.windows import resolve_duration

__all__ = [
    "TIE_MARGIN",
    "Boundaries",
    "EvaluationContext",
    "Functions",
    "Instant",
    "StepFunction",
    "TimeRange",
    "UnknownPolicy",
    "Window",
    "compute_bound",
    "compute_robustness",
    "initial_robustness",
    "is_sorted",
    "make_unknown_policy",
    "resolve_duration",
    "saturate_triggers",
    "trace_robustness",
]
