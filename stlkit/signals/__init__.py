"""In-memory signals: logs, traces, and their alignment on one time axis."""

lazy from stlkit.signals.arrays import Floats
lazy from stlkit.signals.clock import Clock
lazy from stlkit.signals.containers import Log, Series, Traces
lazy from stlkit.signals.frame import Frame

__all__ = ["Clock", "Floats", "Frame", "Log", "Series", "Traces"]
