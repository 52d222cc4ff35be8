"""Explanations of violations and of unknown values. No verdict depends on them."""
