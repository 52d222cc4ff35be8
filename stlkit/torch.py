"""A formula as a PyTorch module."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from stlkit.api.robustness import INSTALLED_FUNCTIONS
from stlkit.engine import Functions, compute_robustness
from stlkit.errors import DataError, SpecError, suggest_name
from stlkit.language import ast, parse
from stlkit.signals.arrays import to_array

__all__ = ["Robustness"]


@dataclass
class _Settings:
    """What `torch.compile` cannot put in a graph. A graph refers to it by `key`."""

    formula: ast.Formula
    time: Any
    numbers: dict[str, float]
    functions: Functions | None  # None for those of the installed plugins.

    def __post_init__(self) -> None:
        self.key = f"{id(self)}: {self.formula}"
        _settings_by_key[self.key] = self

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return _Settings, (self.formula, self.time, self.numbers, self.functions)


_settings_by_key: WeakValueDictionary[str, _Settings] = WeakValueDictionary()


class Robustness(nn.Module):
    """The robustness of a formula, as a layer or a loss.

    It computes what `stlkit.robustness` does, but never waits for the device, so it works in a CUDA graph and under
    `torch.compile(fullgraph=True)`. Instead of raising an error, a NaN propagates to the values that depend on it.

    Args:
        formula: Text, or the result of `parse`.
        smooth: Replace min and max by log-sum-exp of this sharpness. The attribute may change between calls.
        at: The index of the only step to compute; the result then has shape (...) instead of (..., steps).
        time: Seconds or datetimes, of shape (steps,). Without it, bounds count steps.
        constants: Values for names in the formula. A tensor becomes a parameter, in the attribute `constants`.
        functions: The functions that the formula may call besides the built-in ones; by default, those of plugins.

    Raises:
        SpecError: `formula` is invalid, or does not contain a name in `constants`.
    """

    def __init__(
        self,
        formula: ast.Formula | str,
        *,
        smooth: float | None = None,
        at: int | None = None,
        time: Any = None,
        constants: Mapping[str, float | Tensor] | None = None,
        functions: Functions | None = None,
    ) -> None:
        super().__init__()
        formula, constants = parse(formula) if isinstance(formula, str) else formula, constants or {}
        for name in constants:
            if name not in (names := ast.get_names(formula)):
                raise SpecError(f"The formula has no constant `{name}`.", suggest_name(name, names))
        self.smooth, self.at = smooth, at
        self.constants = nn.ParameterDict({name: v for name, v in constants.items() if isinstance(v, Tensor)})
        numbers = {name: value for name, value in constants.items() if not isinstance(value, Tensor)}
        self._settings = _Settings(formula, None if time is None else to_array(time, "time").copy(), numbers, functions)

    def forward(self, signals: Mapping[str, Tensor]) -> Tensor:
        """Return the robustness of `signals`, which have shape (..., steps) and take precedence over `constants`.

        Raises `DataError` if a signal is missing or shapes do not match, and `SpecError` for an invalid attribute.
        """
        if not isinstance(signals, Mapping):
            message = f"`signals` must be a mapping from names to tensors, not {type(signals).__name__}."
            raise DataError(message, 'For one tensor, write {"x": tensor}.')
        values = {**dict(self.constants.items()), **dict(signals.items())}
        result: Tensor = _compute_robustness(self._settings.key, values, self.at, self.smooth)
        return result

    def extra_repr(self) -> str:
        return f"{str(self._settings.formula)!r}, smooth={self.smooth}, at={self.at}"


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _compute_robustness(key: str, values: dict[str, Any], at: int | None, smooth: float | None) -> Tensor:
    """The compiler records the tensor operations of this call, without interpreting its Python."""
    settings = _settings_by_key[key]
    functions = INSTALLED_FUNCTIONS if settings.functions is None else settings.functions
    signals = settings.numbers | values
    return torch.as_tensor(compute_robustness(settings.formula, signals, settings.time, at, smooth, functions, False))
