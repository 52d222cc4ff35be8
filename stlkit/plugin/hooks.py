"""The hook specifications. Each returns a list: of classes decorated with `@component`, except for formats."""

import pluggy

hookspec = pluggy.HookspecMarker("stlkit")
hookimpl = pluggy.HookimplMarker("stlkit")


@hookspec
def stlkit_sources() -> None:
    """Return `Source` classes, for `data` steps."""


@hookspec
def stlkit_learners() -> None:
    """Return `Learner` classes, for `learn` steps."""


@hookspec
def stlkit_scorers() -> None:
    """Return `Calibrator` classes, for `score` steps, and `PairScorer` classes, for options of graph builders."""


@hookspec
def stlkit_graph_builders() -> None:
    """Return `GraphBuilder` classes, for `graph` steps."""


@hookspec
def stlkit_systems() -> None:
    """Return `System` classes, which `falsify` simulates."""


@hookspec
def stlkit_strategies() -> None:
    """Return `Strategy` classes, which choose the inputs that `falsify` simulates."""


@hookspec
def stlkit_reporters() -> None:
    """Return `Reporter` classes, for `--report`."""


@hookspec
def stlkit_functions() -> None:
    """Return `Function` classes, which formulas can call."""


@hookspec
def stlkit_formats() -> None:
    """Return `LogFormat` instances, which read log files."""


@hookspec
def stlkit_parts() -> None:
    """Return model classes, so that saved models load, and components that are only options of other components."""
