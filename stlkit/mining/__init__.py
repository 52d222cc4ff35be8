"""Finds the tightest values of a spec's parameters with which its requirements pass on every log."""

from stlkit.mining.search import mine_parameters

__all__ = ["mine_parameters"]
