"""Verdicts and robustness values on streams of samples."""
