"""Conformance checks for plugin authors."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
lazy import pytest

from stlkit.plugin.components import get_component_name
from stlkit.plugin.kinds import has_type
from stlkit.signals import Traces
from stlkit.testing.checks import CHECKS_BY_TYPE, ConformanceCase

__all__ = ["check_component", "get_checks", "parametrize_with_checks", "sample_traces"]


def sample_traces(seed: int = 0, count: int = 60) -> Traces:
    """Return `count` noisy 30-step traces of classes "low" and "high". In "high", `x` has a pulse that `y` follows."""
    rng = np.random.default_rng(seed)
    is_high = np.arange(count) % 2 == 1
    x = rng.normal(0, 0.3, (count, 30))
    x[is_high, 10:20] += 3
    y = np.roll(x, 2, axis=1) + rng.normal(0, 0.3, x.shape)
    return Traces.from_arrays({"x": x, "y": y}, np.where(is_high, "high", "low"), source=f"sample {seed}")


def get_checks(component: object, traces: Traces | None = None) -> dict[str, Callable[[], None]]:
    """Return the checks that apply to `component`, by name. The parameters are those of `check_component`."""
    case = ConformanceCase(component, sample_traces() if traces is None else traces)
    checks = (check for cls, group in CHECKS_BY_TYPE.items() if has_type(component, cls) for check in group)
    return {check.__name__: partial(check, case) for check in checks}


def check_component(component: object, traces: Traces | None = None) -> None:
    """Run all conformance checks for the kind of a component.

    Args:
        component: An instance of a component class.
        traces: The input for the component; `sample_traces()` by default.

    Raises:
        StlkitError: A check failed.
    """
    for check in get_checks(component, traces).values():
        check()


def parametrize_with_checks(components: Iterable[object], traces: Traces | None = None) -> Any:
    """Return a pytest mark that passes each check of each of `components` on `traces` as the callable `check`."""
    cases = [
        pytest.param(check, id=f"{get_component_name(type(component))}-{name}")
        for component in components
        for name, check in get_checks(component, traces).items()
    ]
    return pytest.mark.parametrize("check", cases)
