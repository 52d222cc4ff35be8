"""Converts the raw values of MDF channels to physical values and texts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Samples
from stlkit_plugins.recordings.scaling import is_enumeration, mask_status_codes, round_scaled_values

# Value to text, range to text and bitfield to text; the codes of MDF 3 and 4 differ.
_TEXT_CONVERSION_TYPES = {b"CC": (11, 12), b"##CC": (7, 8, 11)}


def get_unit(channel: Any) -> str:
    """Return the unit of a channel block, which overrides that of its conversion."""
    conversion = channel.conversion
    if _yields_text(conversion):
        conversion = _get_default_conversion(conversion)
    return str(channel.unit or (conversion.unit if conversion else ""))


def convert_samples(times: NDArray[Any], raw_values: NDArray[Any], channel: Any) -> Samples:
    """Apply the conversion of a channel block. An enumeration keeps its raw values, beside its value table."""
    if not _yields_text(conversion := channel.conversion):
        return Samples(times, _convert_numbers(raw_values, conversion))
    names = (
        f"{prefix}_{index}" for prefix in ("val", "param_val", "lower") for index in range(conversion.ref_param_nr)
    )
    declared = [value for name in names if (value := getattr(conversion, name, None)) is not None]
    keys = np.union1d(raw_values, np.array(declared).astype(raw_values.dtype))
    value_table, numbers = {}, np.full(len(keys), np.nan)
    for index, result in enumerate(conversion.convert(keys, as_object=True).tolist()):
        if result != result:  # MDF 3 returns NaN for the texts of an array that also converts to numbers.
            result = conversion.convert(keys[index : index + 1], as_object=True).item()
        if not isinstance(result, bytes):
            numbers[index] = result
        elif text := result.rstrip(b"\0").decode("latin-1" if conversion.id == b"CC" else "utf-8", "replace").strip():
            value_table[keys[index].item()] = text
    is_number = ~np.isnan(numbers)
    default = _get_default_conversion(conversion)
    is_scaled = (numbers != keys)[is_number].any() or (default and (default.convert(keys) != keys).any())
    if not is_scaled and (not default or is_enumeration(get_unit(channel), value_table)):
        return Samples(times, raw_values, value_table=value_table)
    if default:
        numbers[~is_number] = default.convert(keys[~is_number])
    values = mask_status_codes(round_scaled_values(numbers, 0), keys, value_table)[keys.searchsorted(raw_values)]
    return Samples(times, values, value_table=value_table, raw_values=raw_values)


def _yields_text(conversion: Any) -> bool:
    return conversion is not None and conversion.conversion_type in _TEXT_CONVERSION_TYPES[conversion.id]


def _get_default_conversion(conversion: Any) -> Any:
    """Return the numeric conversion of the values that have no text, or None."""
    default = conversion.referenced_blocks.get("default_addr")
    return None if isinstance(default, bytes) or _yields_text(default) else default


def _convert_numbers(raw_values: NDArray[Any], conversion: Any) -> NDArray[Any]:
    values: NDArray[Any] = raw_values if conversion is None else conversion.convert(raw_values)
    if values is raw_values or values.dtype != np.float64 or raw_values.dtype.kind == "f":
        return values
    return round_scaled_values(values, getattr(conversion, "b", 0))
