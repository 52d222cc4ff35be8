"""A system that simulates a Functional Mock-up Unit through FMPy."""

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stlkit.errors import DataError, SpecError, StlkitError, suggest_name
from stlkit.signals import Floats

_CONTINUOUS_TYPES = ("Real", "Float32", "Float64")
_MAX_DEFAULT_LEVELS = 1_000


class FmuSystem:
    """Records the FMU's outputs, and any other of its variables that is in `signals`."""

    def __init__(self, path: str | os.PathLike[str], signals: Iterable[str]) -> None:
        try:
            import fmpy
        except ImportError:
            raise StlkitError("An FMU needs FMPy.", "Install `stlkit[fmu]`.") from None
        self.path, self._directory = Path(path).resolve(), tempfile.mkdtemp(prefix="stlkit-fmu-")
        weakref.finalize(self, shutil.rmtree, self._directory, ignore_errors=True)
        try:
            self._description = fmpy.read_model_description(self.path, validate=False)
            fmpy.extract(self.path, self._directory)
        except Exception as error:
            raise DataError(f"Cannot read {path} as an FMU: {error}") from error
        self._variables = {variable.name: variable for variable in self._description.modelVariables}
        requested = set(signals)
        self._output_names = [
            name
            for name, variable in self._variables.items()
            if variable.causality == "output" or (name in requested and variable.causality != "independent")
        ]

    @property
    def defaults(self) -> dict[str, Any]:
        """The FMU's default experiment, and the inputs for which it declares a domain."""
        domains = {name: _get_domain(self._variables[name]) for name in self._list_variables("input")}
        experiment = self._description.defaultExperiment
        stop_time, step_size = (getattr(experiment, name, None) for name in ("stopTime", "stepSize"))
        defaults = {
            "inputs": {name: domain for name, domain in domains.items() if domain},
            "duration": float(stop_time or 0),
            "time_step": float(step_size or 0),
        }
        return {name: value for name, value in defaults.items() if value}

    def _list_variables(self, *causalities: str) -> list[str]:
        return [name for name, variable in self._variables.items() if variable.causality in causalities]

    def select_variables(self, inputs: Iterable[str], parameters: Iterable[str]) -> None:
        """Validate the names that the search sets. They are not recorded, since the FMU reports them a step late."""
        settable = [name for name, variable in self._variables.items() if variable.start is not None]
        for kind, names, known in ("input", inputs, self._list_variables("input")), ("parameter", parameters, settable):
            for name in names:
                if name not in known:
                    raise SpecError(f"{self.path.name} has no {kind} `{name}`.", suggest_name(name, known))
                self._output_names = [output for output in self._output_names if output != name]

    def simulate(self, time: Floats, inputs: Mapping[str, Any]) -> Any:
        import fmpy

        values = {name: self._convert_values(name, value) for name, value in inputs.items()}
        signals = {"time": time} | {name: value for name, value in values.items() if value.ndim}
        return fmpy.simulate_fmu(
            self._directory if os.path.isdir(self._directory) else self.path,  # A cluster's worker lacks the directory.
            model_description=self._description,
            start_time=0.0,
            stop_time=time[-1],
            output_interval=time[1],
            start_values={name: value.item() for name, value in values.items() if not value.ndim},
            input=np.rec.fromarrays(list(signals.values()), names=list(signals)) if len(signals) > 1 else None,
            output=self._output_names,
        )

    def _convert_values(self, name: str, values: Any) -> Any:
        array, variable_type = np.asarray(values), self._variables[name].type
        if variable_type in (*_CONTINUOUS_TYPES, "String"):
            return array if variable_type == "String" else array.astype(float)
        if ((converted := array.astype(bool if variable_type == "Boolean" else int)) != array).any():
            raise DataError(f"`{name}` has type {variable_type}, so it needs `levels` of that type instead of a range.")
        return converted


def _get_domain(variable: Any) -> Any:
    if variable.type == "Boolean":
        return {"levels": [False, True]}
    bounds = [getattr(variable, key) or getattr(variable.declaredType, key, None) for key in ("min", "max")]
    low, high = (math.nan if bound is None else float(bound) for bound in bounds)
    if variable.type in _CONTINUOUS_TYPES:
        return (low, high) if math.isfinite(high - low) else None
    return {"levels": range(int(low), int(high) + 1)} if high - low < _MAX_DEFAULT_LEVELS else None
