"""Checks of component outputs, shared by the pipeline and `stlkit.testing`. `owner` names the component."""

from collections.abc import Iterable
from numbers import Real

import numpy as np

from stlkit.errors import PluginError
from stlkit.language.ast import Formula
from stlkit.plugin.protocols import PairScorer, Rules
from stlkit.results.blocks import Block, Table
from stlkit.results.model_protocols import Model, SetModel, drop_short_traces
from stlkit.signals import Traces

_SAMPLE_TRACE_COUNT = 8


def require_contract(condition: object, owner: str, violation: str) -> None:
    if not condition:
        raise PluginError(f"{owner} {violation}.")


def validate_model(value: object, traces: Traces, owner: str) -> None:
    """Apply a new model to a few traces, so that its defects are not attributed to a later step."""
    if isinstance(value, Rules):
        rules = value.rules()
        is_valid = hasattr(rules, "items") and all(isinstance(rule, Formula) for rule in rules.values())
        require_contract(is_valid, owner, "returned `rules()` that are not a mapping from names to parsed formulas")
    if not isinstance(value, Model):
        return
    classes, sample = list(value.classes), drop_short_traces(value, traces)[0].take(slice(_SAMPLE_TRACE_COUNT))
    is_valid = all(isinstance(name, str) for name in classes) and len(set(classes)) == len(classes) > 0
    require_contract(is_valid, owner, f"returned a model whose `classes`, {classes!r:.60}, are not distinct strings")
    shape, losses = (len(sample), len(classes)), value.losses(sample)
    _validate_array(losses, shape, "fiu", owner, "`losses` must be a numeric array")
    require_contract(np.isfinite(losses).all(), owner, "returned a model whose `losses` are not all finite")
    if isinstance(value, SetModel):
        _validate_array(value.sets(sample), shape, "b", owner, "`sets` must be a Boolean array")


def _validate_array(value: object, shape: tuple[int, int], dtype_kinds: str, owner: str, requirement: str) -> None:
    is_valid = isinstance(value, np.ndarray) and value.shape == shape and value.dtype.kind in dtype_kinds
    actual = f"{value.dtype} of shape {value.shape}" if isinstance(value, np.ndarray) else type(value).__name__
    violation = f"returned a model whose {requirement} of shape (traces, classes), here {shape}, not {actual}"
    require_contract(is_valid, owner, violation)


def validate_blocks(blocks: Iterable[object], owner: str) -> None:
    """Reject malformed blocks now, so that rendering cannot fail after all steps have run."""
    for block in blocks:
        require_contract(isinstance(block, Block), owner, f"shows {block!r:.60}, which is not a block such as `Note`")
        if isinstance(block, Table):
            width = len(block.columns)
            violation = f"shows a table with {width} columns and a row of a different length"
            require_contract(all(len(row) == width for row in block.rows), owner, violation)


def validate_pair_scorer(scorer: PairScorer, owner: str) -> None:
    cause = np.random.default_rng(0).random((4, 64)) < 0.5
    score = scorer.score(cause, np.roll(cause, 1, axis=1))
    require_contract(isinstance(score, Real), owner, f"returned {type(score).__name__} from `score`; expected a number")
