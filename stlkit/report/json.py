"""Renders results as strict JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stlkit.results.base import Result, combine_statuses
from stlkit.results.blocks import Note


def render_json(results: Mapping[str, Result]) -> str:
    """Render a command's single result, whose name is "", or else each step's result under its name."""
    if list(results) == [""]:
        data = results[""].to_json()
    else:
        status = combine_statuses(result.status for result in results.values())
        data = {"status": status, "steps": {name: result.to_json() for name, result in results.items()}}
    return json.dumps(to_json_value(data), allow_nan=False) + "\n"


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. Infinities and formulas become strings, and NaN becomes None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return to_json_value(value.tolist())
    return value.text if isinstance(value, Note) else str(value)
