"""Lark grammars of formulas, spec files and other tools' dialects."""
