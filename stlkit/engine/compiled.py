"""The compiled form of a formula, which is reused across evaluations."""

from collections.abc import Sequence
from functools import cached_property
from types import NoneType

from stlkit.engine.backends.array.bytecode import Program
from stlkit.engine.backends.piecewise.executor import PiecewiseEvaluator
from stlkit.engine.backends.piecewise.network import Network, Query
from stlkit.engine.context import EvaluationContext, Functions
from stlkit.engine.exactness import Exactness, analyze_exactness, remove_left_limits
from stlkit.engine.ir import Margin, Plan, Ref, UnknownPolicy
from stlkit.engine.lowering import lower_formula
from stlkit.language import ast
from stlkit.signals import Clock

_MAX_CACHED_PERIODS = 64


class CompiledFormula:
    """A plan, and what the backends derive from it for each clock."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.programs: dict[str, Program] = {}
        self._networks: dict[object, Network] = {}
        self._exactness: dict[object, Exactness] = {}
        durations = [bound for leaf in plan.leaves for node in ast.walk(leaf) for bound in ast.get_durations(node)]
        self._has_constants = bool(plan.bound_names) or any(map(ast.has_names, durations))

    @cached_property
    def between_rows(self) -> CompiledFormula:
        return CompiledFormula(remove_left_limits(self.plan))

    def get_program(self, context: EvaluationContext) -> Program:
        if self.plan.bound_names:
            return Program(self.plan, context.clock, context.get_constants(self.plan.bound_names))
        if (program := self.programs.get(context.clock.unit)) is None:
            program = self.programs[context.clock.unit] = Program(self.plan, context.clock, {})
        return program

    def get_network(
        self, context: EvaluationContext, policy: UnknownPolicy, samples_output: bool, reads_first_instant: bool
    ) -> Network:
        if (
            self._has_constants
            or (key := (context.clock.unit, policy, samples_output, reads_first_instant)) not in self._networks
        ):
            network = Network(
                [Query(self.plan, policy, reads_first_instant=reads_first_instant)],
                context.clock,
                context.get_constants,
                samples_output=samples_output,
            )
            return network if self._has_constants else self._networks.setdefault(key, network)
        return self._networks[key]

    def get_exactness(self, context: EvaluationContext, policy: UnknownPolicy) -> Exactness:
        """Finding a uniform grid reads all times, so it is skipped if the result is the best possible without it."""
        if (exactness := self._analyze_exactness(context, policy, 0.0)).held and context.time is not None:
            return self._analyze_exactness(context, policy, context.get_common_period())
        return exactness

    def _analyze_exactness(self, context: EvaluationContext, policy: UnknownPolicy, period: float) -> Exactness:
        key = context.clock.unit, policy.after_end, period
        if self._has_constants or (exactness := self._exactness.get(key)) is None:
            if len(self._exactness) > _MAX_CACHED_PERIODS:
                self._exactness.clear()
            exactness = self._exactness[key] = analyze_exactness(self.plan, context, policy, period)
        return exactness

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return NoneType, ()  # A pickled or copied formula omits its compiled form.


def compile_formula(formula: ast.Formula, polarized: bool = False) -> CompiledFormula:
    """Return the compiled form, memoized on the node: hashing a tree costs more than evaluating a short trace."""
    attribute = "_compiled_polarized" if polarized else "_compiled"
    if (compiled := getattr(formula, attribute, None)) is None:
        compiled = vars(formula)[attribute] = CompiledFormula(lower_formula(formula, polarized))
    return compiled


def compile_expression(expr: ast.Expr) -> CompiledFormula:
    """Return a plan whose value is that of `expr`, with NaN where it is unknown."""
    if (compiled := getattr(expr, "_compiled", None)) is None:
        compiled = vars(expr)["_compiled"] = CompiledFormula(Plan([Margin(expr)], [0], Ref(0)))
    return compiled


def create_stream_evaluator(
    queries: Sequence[Query], clock: Clock, functions: Functions | None, samples_output: bool = False
) -> PiecewiseEvaluator:
    """Return an evaluator in bounded memory. Raises `SpecError` if a formula needs more."""
    get_constants = EvaluationContext({}, ()).get_constants
    network = Network(
        queries, clock, get_constants, samples_output=samples_output, bounds_memory=True, splits_leaves=samples_output
    )
    return PiecewiseEvaluator(network, functions)
