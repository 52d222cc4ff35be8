"""Factories shared by the checking and monitoring tests."""

from stlkit.checking.evaluator import FormulaEvaluator
from stlkit.language import ast
from stlkit.signals.alignment import align_signals


def make_evaluator(log, formula):
    return FormulaEvaluator(log, align_signals(log, ast.get_names(formula)), None)
