"""Signal Temporal Logic: check logs, learn classifiers, discover causal rules."""

from importlib import import_module

from stlkit.errors import StlkitError

# Lazy, so that `stlkit --help` imports no numerical library.
lazy from stlkit.api.checking import check
lazy from stlkit.api.classifier import STLClassifier
lazy from stlkit.api.discovery import discover
lazy from stlkit.api.falsification import falsify
lazy from stlkit.api.mining import mine
lazy from stlkit.api.monitor import Monitor
lazy from stlkit.api.reading import read_log, read_traces, read_windows
lazy from stlkit.api.robustness import robustness
lazy from stlkit.api.running import run
lazy from stlkit.language import parse, precedes, timing

__all__ = ["Monitor", "STLClassifier", "StlkitError", "check", "discover", "falsify", "mine", "parse", "precedes"]
__all__ += ["read_log", "read_traces", "read_windows", "robustness", "run", "timing"]


def __getattr__(name: str) -> object:
    if name == "torch":  # A lazy import of a submodule cannot bind its own name.
        return import_module("stlkit.torch")
    raise AttributeError(f"module 'stlkit' has no attribute {name!r}")
