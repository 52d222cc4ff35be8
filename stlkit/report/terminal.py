"""Renders results for a terminal. Colour never carries information that the text does not."""

import io
import re
import sys
from collections.abc import Iterator, Mapping, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from stlkit.report.downsampling import find_tone_runs, rasterize_intervals
from stlkit.report.sections import make_sections
from stlkit.report.table_layout import NO_BREAK_SPACE, layout_table, wrap_text
from stlkit.report.tables import FormattedCell, format_columns
from stlkit.report.text import escape_control_characters, tokenize_code
from stlkit.report.text_tracks import format_track_lines
from stlkit.results.base import Result
from stlkit.results.blocks import Block, Chart, Code, Graph, Heading, Note, Table, Timeline
from stlkit.results.formatting import format_count

MAX_ROWS = 60
_MAX_TEXT_WIDTH = 110
_TONE_STYLES = {"good": "green", "bad": "red", "warning": "yellow", "faint": "dim"}
_TONE_GLYPHS = {"plain": "─", "good": "━", "faint": "·", "warning": "▒", "bad": "█"}
_TOKEN_STYLES = {
    "temporal": "magenta", "logic": "blue", "statement": "bold", "number": "cyan", "text": "green", "comment": "dim",
}  # fmt: skip
_SHORT_BRACKETS = re.compile(r"\[[^][]{,30}\]|\([^()]{,40}(?:\([^()]{,24}\)[^()]{,24})?\)")
_ASCII_GLYPHS = str.maketrans("─━·▒█▶▁│├┤▲", "-=.?#>_|[]^")


def print_report(results: Mapping[str, Result], full: bool = False) -> None:
    """Write the report to stdout. Unless `full` is true, tables are truncated to `MAX_ROWS` rows."""
    console = Console(highlight=False, file=sys.stdout)
    with console.capture() as captured:  # On a closed pipe, Rich itself would exit with status 1.
        _TerminalRenderer(console, full).print_results(results)
    sys.stdout.write(captured.get())


def render_text(results: Mapping[str, Result], full: bool = False) -> str:
    """Return the report of `print_report`, 100 columns wide and without colour."""
    output = io.StringIO()
    console = Console(file=output, width=100, color_system=None, force_jupyter=False)
    _TerminalRenderer(console, full).print_results(results)
    return output.getvalue()


class _TerminalRenderer:
    def __init__(self, console: Console, full: bool) -> None:
        self.console, self.max_rows = console, None if full else MAX_ROWS
        self.width = min(console.width, _MAX_TEXT_WIDTH)

    def print_results(self, results: Mapping[str, Result]) -> None:
        for index, (name, _, blocks) in enumerate(make_sections(results, with_figures=False)):
            lines = [Text()] * bool(index) + [self._render_title(name)] * bool(name)
            text = Text("\n").join([*lines, *self._render_blocks(blocks)])
            text.plain = text.plain.replace(NO_BREAK_SPACE, " ")
            self.console.print(text, soft_wrap=True)

    def _encode_glyphs(self, glyphs: str) -> str:
        return glyphs.translate(_ASCII_GLYPHS) if self.console.options.ascii_only else glyphs

    def _render_title(self, name: str) -> Text:
        name, rule = escape_control_characters(name), self._encode_glyphs("━")
        padding = rule * (self.width - cell_len(name) - 4)
        return Text.assemble((rule * 2, "dim"), " ", (name, "bold"), " ", (padding, "dim"))

    def _render_blocks(self, blocks: Sequence[Block]) -> Iterator[Text]:
        for index, block in enumerate(blocks):
            if index and _needs_blank_line(blocks[index - 1], block):
                yield Text()
            match block:
                case Note(text, tone):
                    yield from self._render_paragraph(text, _TONE_STYLES.get(tone, ""))
                case Heading(text, tone):
                    yield from self._render_paragraph(text, f"bold {_TONE_STYLES.get(tone, '')}")
                case Code(text):
                    yield from self._render_code(text)
                case Table():
                    yield from self._render_table(block)
                case Timeline():
                    yield from self._render_timeline(block)
                case Chart():
                    yield from self._render_chart(block)
                case Graph():
                    yield from self._render_graph(block)

    def _wrap_indented(self, text: Text, indent: int) -> list[Text]:
        return [Text.assemble(" " * indent, line) for line in wrap_text(self.console, text, self.width - indent)]

    def _render_paragraph(self, text: str, style: str = "") -> list[Text]:
        """Continuation lines keep the indent of the first line."""
        indent = min(len(text) - len(content := text.lstrip(" ")), self.width // 2)
        return self._wrap_indented(Text(escape_control_characters(content), style.strip()), indent)

    def _render_code(self, code: str) -> Iterator[Text]:
        """Lines break between tokens, never inside a quoted name or a comment."""
        for source_line in code.split("\n"):
            line = Text()
            for word in _highlight_code(source_line).split(" ", include_separator=True):
                if line.plain.strip() and line.cell_len + cell_len(word.plain.rstrip()) > self.width:
                    line.rstrip()
                    yield line
                    line = Text("    ")
                line.append_text(word)
            yield line

    def _render_table(self, table: Table) -> Iterator[Text]:
        if table.title:
            yield from self._render_paragraph(table.title, "bold")
        if columns := format_columns(table, self.max_rows):
            header = [Text(column.title, "dim") for column in columns]
            cells = [list(map(_render_cell, column.cells)) for column in columns]
            right_aligned = [column.is_numeric for column in columns]
            yield from layout_table(self.console, header, cells, right_aligned, self._encode_glyphs("─"))
            yield from self._render_omitted(len(table.rows) - len(cells[0]), "more row")

    def _render_omitted(self, count: int, noun: str) -> list[Text]:
        return self._render_paragraph(f"... and {format_count(count, noun)}: --full shows all.", "dim") if count else []

    def _render_timeline(self, timeline: Timeline) -> Iterator[Text]:
        if timeline.title:
            yield from self._render_paragraph(timeline.title)
        cells = rasterize_intervals(timeline.stretches, 0, timeline.end, self.width)
        yield Text.assemble(*(self._render_bar(tone, length) for _, length, tone in find_tone_runs(cells)))
        start_label, end_label = map(escape_control_characters, timeline.labels)
        legend = Text("  ").join(
            Text.assemble(self._render_bar(tone, 1), " ", (escape_control_characters(label), "dim"))
            for tone, label in timeline.legend.items()
            if tone in cells
        )
        free_width = self.width - cell_len(start_label + end_label)
        if legend.cell_len + 4 <= free_width:
            legend.align("center", free_width)
            yield Text.assemble((start_label, "dim"), legend, (end_label, "dim"))
        else:
            yield from self._render_paragraph(start_label + " " * max(free_width, 1) + end_label, "dim")
            yield from wrap_text(self.console, legend, self.width) if legend else ()

    def _render_bar(self, tone: str, length: int) -> tuple[str, str]:
        return self._encode_glyphs(_TONE_GLYPHS[tone]) * length, _TONE_STYLES.get(tone, "dim")

    def _render_chart(self, chart: Chart) -> Iterator[Text]:
        yield from self._render_paragraph(chart.title, "bold")
        yield from self._render_paragraph(chart.caption) if chart.caption else ()
        for track, lines in format_track_lines(chart, self.width):
            if track:
                yield from self._wrap_indented(_highlight_code(track.label), min(2 * track.depth, self.width // 2))
            for line in lines:
                text = Text(self._encode_glyphs(line))
                for glyphs, style in (("█", "cyan"), ("▁", "dim" if track and track.depth else "red"), ("▒", "yellow")):
                    text.highlight_regex(f"[{self._encode_glyphs(glyphs)}]+", style if track else "")
                yield text

    def _render_graph(self, graph: Graph) -> Iterator[Text]:
        """One arrow per line. Labels are inline if all of them fit, else on the following line."""
        if graph.title:
            yield from self._render_paragraph(graph.title, "bold")
        arrows = [tuple(map(escape_control_characters, arrow)) for arrow in graph.edges[: self.max_rows]]
        widths = [max((cell_len(arrow[part]) for arrow in arrows), default=0) for part in range(3)]
        is_inline = sum(widths) + 9 <= self.width
        for index, (source, target, label) in enumerate(arrows):
            shaft = self._encode_glyphs(" ──▶ " if index < len(graph.arrows) else " ─── "), "magenta"
            line = Text.assemble(source, " " * (widths[0] - cell_len(source)) * is_inline, shaft, target)
            if label and is_inline:
                line.append(" " * (widths[1] - cell_len(target) + 2)).append(label, "dim")
            yield from self._wrap_indented(line, 2)
            if label and not is_inline:
                yield from self._wrap_indented(Text(label, "dim"), 6)
        yield from self._render_omitted(len(graph.edges) - len(arrows), "more arrow")
        connected = {node for arrow in graph.edges for node in arrow[:2]}
        if isolated := [node for node in graph.nodes if node not in connected]:
            yield from self._render_paragraph(f"No arrow: {', '.join(isolated)}", "dim")


def _needs_blank_line(previous: Block, block: Block) -> bool:
    is_separate = isinstance(block, Heading | Table | Graph | Chart) or isinstance(previous, Table | Graph | Chart)
    return is_separate and not isinstance(previous, Heading)


def _highlight_code(code: str) -> Text:
    """Spaces inside a token, an interval or a short predicate become `NO_BREAK_SPACE`."""
    text = Text()
    for token, role in tokenize_code(code):
        text.append(token if token.isspace() else token.replace(" ", NO_BREAK_SPACE), _TOKEN_STYLES.get(role))
    text.plain = _SHORT_BRACKETS.sub(lambda match: match[0].replace(" ", NO_BREAK_SPACE), text.plain)
    return text


def _render_cell(cell: FormattedCell) -> Text:
    return _highlight_code(cell.text) if cell.is_formula else Text(cell.text, _TONE_STYLES.get(cell.tone, ""))
