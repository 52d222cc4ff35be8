"""Physical values of scaled integers, for MDF and CAN."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats

_SIGNIFICANT_DIGITS = 14


def round_scaled_values(values: Floats, offset: float) -> Floats:
    """Remove the rounding error of `raw * factor + offset`, so that 3 * 0.1 satisfies `x <= 0.3`."""
    magnitude = np.abs(values).max(initial=abs(offset), where=np.isfinite(values))
    decimals = _SIGNIFICANT_DIGITS - math.ceil(math.log10(magnitude or 1))
    return np.round(values, decimals) if 0 < decimals <= 22 else values  # Higher powers of ten are inexact.


def is_enumeration(unit: str, value_table: Mapping[float, str]) -> bool:
    """Return whether an unscaled signal's texts name states. Some databases give those a unit, such as "enum"."""
    return 1 in value_table or not unit.strip("- ")


def mask_status_codes(values: Floats, raw_values: NDArray[Any], value_table: Mapping[float, str]) -> Floats:
    """Return a measurement with NaN for codes such as 255 "not available". A text for 0, such as "off", is not one."""
    return np.where(np.isin(raw_values, list(value_table)) & (values != 0), np.nan, values)
