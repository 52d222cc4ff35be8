"""What all backends share: the interface, the dispatch over primitives, and the propagation of instant ranges."""

from collections.abc import Callable
from typing import Any, Protocol, assert_never

from stlkit.engine.ir import Margin, Max, Step, WindowReduce, WindowUntil


class Backend[Result](Protocol):
    """One method per IR primitive, which translates the step at `index` of a plan.

    The tensor backend returns the step's values. `Program` returns an instruction, and `Network` a node.
    """

    def emit_margin(self, index: int, step: Margin) -> Result: ...
    def emit_max(self, index: int, step: Max) -> Result: ...
    def emit_window_reduce(self, index: int, step: WindowReduce) -> Result: ...
    def emit_window_until(self, index: int, step: WindowUntil) -> Result: ...


def emit_step[Result](backend: Backend[Result], index: int, step: Step) -> Result:
    match step:
        case Margin():
            return backend.emit_margin(index, step)
        case Max():
            return backend.emit_max(index, step)
        case WindowReduce():
            return backend.emit_window_reduce(index, step)
        case WindowUntil():
            return backend.emit_window_until(index, step)
    assert_never(step)


def make_range_propagator(get_reads: Callable[..., Any]) -> Callable[..., int]:
    """Return the pass that finds the instants each step must compute. It runs as Python, or compiled by numba.

    `get_reads(steps, index, context, start, stop)` returns the indices of a step's operands (-1 for none), and the
    start and stop of what it reads from them to compute the instants [start, stop).
    """

    def propagate_ranges(steps: Any, context: Any, size: int, start: int, stop: int, starts: Any, stops: Any) -> int:
        """Fill `starts` and `stops` such that the last step covers [start, stop). Return the longest range's length."""
        for index in range(len(steps)):
            starts[index], stops[index] = size, 0
        starts[len(steps) - 1], stops[len(steps) - 1], max_length = start, stop, 0
        for index in range(len(steps) - 1, -1, -1):
            if starts[index] < stops[index]:
                max_length = max(max_length, stops[index] - starts[index])
                operands, start, stop = get_reads(steps, index, context, starts[index], stops[index])
                for operand in operands:
                    if operand >= 0 and start < stop:
                        starts[operand], stops[operand] = min(starts[operand], start), max(stops[operand], stop)
        return max_length

    return propagate_ranges
