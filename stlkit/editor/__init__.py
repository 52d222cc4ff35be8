"""The language server of spec files. It runs no step, and imports neither numba nor torch."""
