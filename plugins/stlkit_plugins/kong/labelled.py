"""Joins two data sets as the two classes of one."""

from dataclasses import replace

from stlkit.plugin import Data, Traces, component


@component
class Labelled:
    """The traces of two data sets, labelled `positive` and `negative`."""

    positive: Data
    """Traces of the desired behaviour."""
    negative: Data
    """Traces of the undesired behaviour, with the same signals."""

    def load(self) -> Traces:
        return _assign_label(self.positive.traces(), "positive").join(_assign_label(self.negative.traces(), "negative"))


def _assign_label(traces: Traces, label: str) -> Traces:
    return replace(traces, labels=(label,) * len(traces))
