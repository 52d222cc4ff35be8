"""Decoding of a table into timed, ordered rows of signals."""
