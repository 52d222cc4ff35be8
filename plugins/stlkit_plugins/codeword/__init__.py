"""Formulas for many classes: the learners `codeword` and `tighten`, and their model."""

from stlkit.plugin import hookimpl
from stlkit_plugins.codeword.learner import Codeword
from stlkit_plugins.codeword.model import Codewords
from stlkit_plugins.codeword.tightening import Tighten

__all__ = ["Codeword", "Codewords", "Tighten"]


@hookimpl
def stlkit_learners() -> list[type]:
    return [Codeword, Tighten]


@hookimpl
def stlkit_parts() -> list[type]:
    return [Codewords]
