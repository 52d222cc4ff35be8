"""PCMCI+ and VARLiNGAM as functions from traces to (cause, effect) pairs. They need `pip install tigramite lingam`."""

import numpy as np
lazy from lingam import VARLiNGAM
lazy from tigramite.data_processing import DataFrame
lazy from tigramite.independence_tests.parcorr import ParCorr
lazy from tigramite.pcmci import PCMCI

MAX_LAG = 5  # The maximum lag of the simulated linear links.
MIN_COEFFICIENT = 0.05


def _list_pairs(traces, adjacency):
    names = traces.signal_names
    return {(names[cause], names[effect]) for cause, effect in np.argwhere(adjacency) if cause != effect}


def run_pcmci(traces):
    """An unoriented or conflicting same-sample link counts in both directions."""
    arrays = np.split(np.column_stack(list(traces.signals.values())), traces.offsets[1:-1])
    frame = DataFrame(dict(enumerate(arrays)), analysis_mode="multiple") if arrays[1:] else DataFrame(arrays[0])
    graph = PCMCI(frame, ParCorr(), verbosity=0).run_pcmciplus(tau_max=MAX_LAG, pc_alpha=0.01)["graph"]
    return _list_pairs(traces, np.isin(graph, ["-->", "o-o", "x-x"]).any(axis=2))


def run_varlingam(traces):
    """It takes one trace, so the traces are concatenated. Standardizing them makes the coefficients comparable."""
    values = np.column_stack(list(traces.signals.values()))
    model = VARLiNGAM(lags=MAX_LAG, random_state=0).fit((values - values.mean(axis=0)) / values.std(axis=0))
    return _list_pairs(traces, (np.abs(model.adjacency_matrices_) > MIN_COEFFICIENT).any(axis=0).T)
