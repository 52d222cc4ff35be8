"""The graph builders and their options. Their algorithms are imported on first use."""

import math
from dataclasses import replace
from typing import Annotated, Literal

from annotated_types import Ge, Interval

from stlkit.plugin import Context, Diagram, PairScorer, Rules, SpecError, Traces, component
from stlkit_plugins.causal.entropy import RatioTE
from stlkit_plugins.causal.priors import EdgeOption, PriorKnowledge
lazy from stlkit_plugins.causal.baselines import build_granger_diagram, build_symbolic_te_diagram
lazy from stlkit_plugins.causal.conditional.graph import build_conditional_diagram
lazy from stlkit_plugins.causal.stlcd_graph import build_stlcd_diagram
lazy from stlkit_plugins.causal.surrogates import SurrogateTest

SignificanceLevel = Annotated[float, Interval(gt=0, lt=1)]
SurrogateCount = Annotated[int, Interval(ge=1, le=100_000)]


def _validate_surrogate_count(alpha: float, surrogate_count: int) -> None:
    if alpha * (surrogate_count + 1) < 1:
        hint = f"Set `surrogates` to at least {math.ceil(1 / alpha) - 1}."
        raise SpecError(f"With `surrogates` = {surrogate_count}, no p-value can reach `alpha` = {alpha}.", hint)


@component
class Conditional:
    """Finds the whole graph, with thresholds, bands, durations and delays, from unlabelled data.

    Each signal is regressed on its own past and on the causes selected so far, so that chains and recorded
    common causes produce no edge. Time scales are derived from the data. The result is deterministic.
    """

    alpha: SignificanceLevel = 0.01
    """The probability of a false edge per ordered pair, and at most five times this per effect."""
    max_delay: Annotated[int, Ge(1)] | None = None
    """The maximum delay to search, in samples. By default it grows with the data."""
    forbid: tuple[EdgeOption, ...] = ()
    """Edges that cannot exist, each as "cause -> effect" or as a pair of names."""
    require: tuple[EdgeOption, ...] = ()
    """Edges that exist. They are kept whatever their p-value."""
    inputs: tuple[str, ...] = ()
    """Signals that no other signal causes."""
    nodes: Literal["signals", "formulas"] = "signals"
    """What the nodes of the drawn and exported graph are. The graph of formulas is acyclic."""

    def __post_init__(self) -> None:
        PriorKnowledge.from_options(self.forbid, self.require, self.inputs)

    def build(self, traces: Traces, context: Context) -> Diagram:
        priors = PriorKnowledge.from_options(self.forbid, self.require, self.inputs)
        return replace(build_conditional_diagram(traces, self.alpha, self.max_delay, priors, context), nodes=self.nodes)


@component
class Stlcd:
    """The paper's diagram: for each pair of signals, the best pair of formulas in the stronger direction.

    Scores are pooled over the traces, and an edge must outscore surrogates that undergo the same search.
    """

    rules: Rules
    """A learner's result, or a list of formulas that each read one signal."""
    scorer: PairScorer = RatioTE()
    """Scores a pair of formulas."""
    alpha: SignificanceLevel = 0.01
    """The probability of a false edge per ordered pair."""
    surrogates: SurrogateCount = 199
    """The number of surrogates that an edge is tested against."""
    retime: bool | None = None
    """Search the most frequent predicates over durations and delays. By default, true for a learner's result."""
    paper: bool = False
    """Follow the paper exactly: formulas as given, the maximum over traces, and no significance test."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed of the surrogates."""
    forbid: tuple[EdgeOption, ...] = ()
    """Edges that cannot exist, each as "cause -> effect" or as a pair of names."""
    require: tuple[EdgeOption, ...] = ()
    """Edges that exist. They are kept whatever their p-value."""
    inputs: tuple[str, ...] = ()
    """Signals that no other signal causes."""
    nodes: Literal["signals", "formulas"] = "formulas"
    """What the nodes of the drawn and exported graph are. The graph of formulas is acyclic."""

    def __post_init__(self) -> None:
        PriorKnowledge.from_options(self.forbid, self.require, self.inputs)
        _validate_surrogate_count(self.alpha, self.surrogates)

    def build(self, traces: Traces, context: Context) -> Diagram:
        test = None if self.paper else SurrogateTest(self.alpha, self.surrogates, self.seed)
        priors = PriorKnowledge.from_options(self.forbid, self.require, self.inputs)
        diagram = build_stlcd_diagram(traces, self.rules, self.scorer, test, self.retime, priors, context)
        return replace(diagram, nodes=self.nodes)


@component
class Granger:
    """Granger causality, a linear baseline: an F-test on each signal's lags, conditional on all other signals."""

    alpha: SignificanceLevel = 0.01
    """The significance level of each test."""
    lags: Annotated[int, Interval(ge=1, le=100)] | None = None
    """The order of the autoregression. By default, the order up to 10 with the lowest AIC."""

    def build(self, traces: Traces, context: Context) -> Diagram:
        return build_granger_diagram(traces, self.alpha, self.lags)


@component("symbolic_te")
class SymbolicTE:
    """Symbolic transfer entropy, a baseline on the ordinal patterns of successive values: one direction per pair."""

    alpha: SignificanceLevel = 0.01
    """The significance level of each test."""
    order: Annotated[int, Interval(ge=2, le=4)] = 3
    """The number of successive values in a symbol."""
    surrogates: SurrogateCount = 199
    """The number of circular shifts that an edge is tested against."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed of the shifts."""

    def __post_init__(self) -> None:
        _validate_surrogate_count(self.alpha, self.surrogates)

    def build(self, traces: Traces, context: Context) -> Diagram:
        test = SurrogateTest(self.alpha, self.surrogates, self.seed)
        return build_symbolic_te_diagram(traces, self.order, test, context)
