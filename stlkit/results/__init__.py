"""The results of steps and commands: plain data that every report format can render."""

from stlkit.results.base import Result
from stlkit.results.blocks import Code, Figure, Graph, Heading, Line, Note, Plot, Table, Threshold, Timeline
from stlkit.results.report import Report

__all__ = [
    "Code", "Figure", "Graph", "Heading", "Line", "Note", "Plot", "Report", "Result", "Table", "Threshold", "Timeline",
]  # fmt: skip
