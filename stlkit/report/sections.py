"""Orders a report: for several steps, an overview of their headlines comes before their details."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stlkit.results.base import Result, Status
from stlkit.results.blocks import Block, Figure, Note, Table, VerdictMap


class Section(NamedTuple):
    name: str
    status: Status
    blocks: Sequence[Block]


def make_sections(results: Mapping[str, Result], with_figures: bool) -> list[Section]:
    """Return a section for each step, except those whose only block already appears in the overview."""
    sections = [Section(name, result.status, _collect_blocks(result, with_figures)) for name, result in results.items()]
    if len(sections) < 2:
        return sections
    overview = Table("", ("step", "result"), [(section.name, _get_headline(section)) for section in sections])
    detailed = [section for section in sections if section.blocks != [_get_headline(section)]]
    return [Section("", "pass", [overview]), *detailed]


def _collect_blocks(result: Result, with_figures: bool) -> list[Block]:
    if with_figures:
        return list(result.get_page_blocks())
    return [block for block in result.get_blocks() if not isinstance(block, Figure | VerdictMap)]


def _get_headline(section: Section) -> Note:
    first = section.blocks[0] if section.blocks else None
    return first if isinstance(first, Note) else Note("See below.", "faint")
