"""Renders results as one self-contained HTML page without scripts."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stlkit.report.downsampling import find_tone_runs, rasterize_intervals
from stlkit.report.sections import Section, make_sections
from stlkit.report.svg_charts import render_chart
from stlkit.report.tables import format_columns
from stlkit.report.text import escape_control_characters, tokenize_code
from stlkit.report.time_axis import get_common_date
from stlkit.results.base import Result
from stlkit.results.blocks import Anchor, Chart, Figure, Link, Note, Table
from stlkit.results.formatting import format_count
lazy from stlkit.report.plots import MAX_FIGURES, render_svg

_MAX_TABLE_CELLS = 25_000
_MAX_CHART_BYTES = 2_000_000
_TIMELINE_CELLS = 500


def render_html_page(results: Mapping[str, Result], title: str = "stlkit report") -> str:
    return _render_template("page.html", results, title)


def render_html_fragment(results: Mapping[str, Result]) -> str:
    """Render the report without the enclosing document, for a notebook."""
    return _render_template("report.html", results, "")


def _render_template(name: str, results: Mapping[str, Result], title: str) -> str:
    sections = list(map(_limit_figures, make_sections(results, with_figures=True)))
    return _get_environment().get_template(name).render(title=title, sections=sections, page=_PageState(sections))


class _PageState:
    """The anchors of a page, and the bytes that remain for its charts."""

    def __init__(self, sections: list[Section]) -> None:
        self._anchors = {(section.name, anchor.key) for section in sections for anchor in _find_anchors(section)}
        self._free_bytes = _MAX_CHART_BYTES

    def get_id(self, section_name: str, note: object) -> str:
        """Return the element id of an anchor or of a link's target, or "". A link falls back to a prefix of its key."""
        key = note.key if isinstance(note, Anchor | Link) else ()
        while key and (section_name, key) not in self._anchors:
            key = key[:-1]
        return "a" + hashlib.blake2s(ascii((section_name, key)).encode(), digest_size=5).hexdigest() if key else ""

    def render_chart(self, chart: Chart) -> Markup:
        """Return the `<svg>` element, or nothing if the page is full."""
        element = render_chart(chart) if self._free_bytes > 0 else Markup()
        self._free_bytes -= len(element)
        return element


def _find_anchors(section: Section) -> Iterator[Anchor]:
    for block in section.blocks:
        candidates = [row[0] for row in block.rows if row] if isinstance(block, Table) else [block]
        yield from (candidate for candidate in candidates if isinstance(candidate, Anchor))


def _limit_figures(section: Section) -> Section:
    indices = [index for index, block in enumerate(section.blocks) if isinstance(block, Figure)]
    if not indices or not (omitted := set(indices[MAX_FIGURES:])):  # Without figures, matplotlib is not imported.
        return section
    blocks = [block for index, block in enumerate(section.blocks) if index not in omitted]
    note = Note(f"... and {format_count(len(omitted), 'more plot')}, not drawn.", "faint")
    return section._replace(blocks=[*blocks, note])


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("stlkit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else escape_control_characters(str(value)),
    )
    environment.globals.update(
        get_type_name=lambda block: type(block).__name__,
        tokenize_code=tokenize_code,
        format_count=format_count,
        get_common_date=get_common_date,
        render_svg=lambda block: Markup(render_svg(block)),  # matplotlib escapes the text in it.
        format_columns=lambda table: format_columns(table, _MAX_TABLE_CELLS // max(len(table.columns), 1)),
        find_tone_runs=lambda block: find_tone_runs(
            rasterize_intervals(block.stretches, 0, block.end, _TIMELINE_CELLS)
        ),
    )
    return environment
