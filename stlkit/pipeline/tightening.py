"""Decides whether `learn` tightens, without withholding any training trace from the final model."""

from stlkit.plugin import Learner, PlainContext, Registry
from stlkit.results import Note
from stlkit.signals import Traces
from stlkit.signals.groups import hold_out_validation


def find_tightening_objection(learner: Learner, traces: Traces, registry: Registry, seed: int) -> Note | None:
    """Learn and tighten a trial model on part of `traces`. Return a note if that lowers its accuracy on the rest."""
    train, validation = hold_out_validation(traces, seed)
    if validation is train:
        return Note("Not tightened: there are too few traces to validate that.")
    model, context = learner.learn(train, PlainContext()), PlainContext()
    tightener = registry.create_component("tighten", model, validation=validation, compare=(), seed=seed)
    is_rejected = tightener.learn(train, context) is model
    return next(block for block in context.blocks if isinstance(block, Note)) if is_rejected else None
