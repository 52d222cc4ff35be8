"""A pair scorer, for `stlcd(rules, scorer=risk_difference())`."""

from typing import Annotated

import numpy as np
from annotated_types import Ge
from numpy.typing import NDArray

from stlkit.plugin import component


@component
class RiskDifference:
    """The probability of the effect after the cause held, minus that after it did not."""

    lag: Annotated[int, Ge(1)] = 1
    """The delay from the cause to the effect, in steps."""

    def score(self, cause: NDArray[np.bool_], effect: NDArray[np.bool_]) -> float:
        earlier_cause, later_effect = cause[:, : -self.lag], effect[:, self.lag :]
        if earlier_cause.all() or not earlier_cause.any():
            return 0.0
        return float(later_effect[earlier_cause].mean() - later_effect[~earlier_cause].mean())
