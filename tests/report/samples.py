"""A result with every block type."""

import numpy as np

from stlkit.language.ast import Compare, Name, Number
from stlkit.results import Code, Figure, Graph, Heading, Line, Note, Plot, Report, Table, Threshold, Timeline

MARKUP_TEXT = '[red]\x1b[2J$\\oops$"></text></svg><img src=x onerror=alert(1)>'


def make_sample_report(text):
    """Return a report with `text` in every field that can hold a user's name."""
    x = np.arange(5.0)
    plot = Plot(text, [Line(text, x, x), Line("_other", x, -x)], [Threshold(text, 2, (1, 3))], [(1, 2, "bad")])
    row = [text, Note(text, "bad"), Compare(">", Name(text), Number(0)), 1.5]
    return Report(
        [
            Note(text),
            Heading(text),
            Code(text),
            Table(text, [text, "note", "formula", "number"], [row]),
            Timeline(text, 10, [(2, 3, "bad")], (text, text), {"bad": text}),
            Graph(text, [text, "b", "isolated"], [(text, "b", text), ("b", text, "reverse")]),
            Figure(text, text, [plot], categories=[text, "b", "c", "d", "e"]),
        ]
    )
