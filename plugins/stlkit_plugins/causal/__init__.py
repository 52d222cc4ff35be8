"""Causal discovery: graph builders, pair scorers, their reporters, and simulators of the paper's cases."""

from stlkit.plugin import hookimpl
from stlkit_plugins.causal.builders import Conditional, Granger, Stlcd, SymbolicTE
from stlkit_plugins.causal.entropy import CausationEntropy, RatioTE, TransferEntropy
from stlkit_plugins.causal.reporters import Dot, Mermaid
from stlkit_plugins.simulators.drug_trial import DrugTrial
from stlkit_plugins.simulators.vehicle import Vehicle


@hookimpl
def stlkit_sources() -> list[type]:
    return [DrugTrial, Vehicle]


@hookimpl
def stlkit_scorers() -> list[type]:
    return [RatioTE, TransferEntropy, CausationEntropy]


@hookimpl
def stlkit_graph_builders() -> list[type]:
    return [Conditional, Stlcd, Granger, SymbolicTE]


@hookimpl
def stlkit_reporters() -> list[type]:
    return [Dot, Mermaid]
