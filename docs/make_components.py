"""Writes components.md, beside this file, from the built-in components' fields and docstrings."""

from itertools import groupby
from pathlib import Path

from stlkit.plugin import Registry
from stlkit.plugin.catalogue import Catalogue, format_kind_heading
from stlkit.plugin.loading import BUILT_IN_ORIGIN

INTRODUCTION = """\
# Components

The built-in components, which a spec names as in `learn rough = codeword(seed=1) on train`. Options may be
given by position, in the order listed. `stlkit plugins NAME` prints the same help.

This page is generated from the code by `python docs/make_components.py`.
"""


def format_row(cells):
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"


def render_section(component):
    yield from (f"### {component.name}", "")
    for paragraph in component.paragraphs:
        yield from (paragraph, "")
    if component.options:
        yield from (format_row(component.to_table().columns), format_row(["---"] * 4))
        for option in component.options:
            default = "required" if option.required else f"`{option.default}`" if option.default else "none"
            yield format_row([f"`{option.name}`", option.type, default, option.help])
        yield ""


def render_reference():
    catalogue = Catalogue.from_registry(Registry())
    built_in = [component for component in catalogue.components if component.origin == BUILT_IN_ORIGIN]
    components_by_kind = {kind: list(group) for kind, group in groupby(built_in, lambda component: component.kind)}
    lines = [INTRODUCTION, format_row(["kind", "components"]), format_row(["---"] * 2)]
    lines += [
        format_row([kind, ", ".join(f"[{component.name}](#{component.name})" for component in group)])
        for kind, group in components_by_kind.items()
    ]
    lines.append("")
    for kind, group in components_by_kind.items():
        lines += [
            f"## {format_kind_heading(kind)}",
            "",
            *(line for component in group for line in render_section(component)),
        ]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("components.md").write_text(render_reference(), encoding="utf-8")
