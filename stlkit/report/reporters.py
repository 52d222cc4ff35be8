"""The built-in reporters, which register through the same hooks as plugins."""

from collections.abc import Mapping
from typing import ClassVar

from stlkit.plugin import Formulas, component, hookimpl
from stlkit.results.base import Result
lazy from stlkit.report.html import render_html_page
lazy from stlkit.report.json import render_json
lazy from stlkit.report.tables import render_csv
lazy from stlkit.report.terminal import render_text


@component("text")
class TextReporter:
    """The terminal's report, 100 columns wide, without colour and with every row."""

    suffix: ClassVar[str] = ".txt"

    def render(self, results: Mapping[str, Result]) -> str:
        return render_text(results, full=True)


@component("json")
class JsonReporter:
    """What `--json` prints."""

    suffix: ClassVar[str] = ".json"

    def render(self, results: Mapping[str, Result]) -> str:
        return render_json(results)


@component("html")
class HtmlReporter:
    """The page that `--html` writes."""

    suffix: ClassVar[str] = ".html"

    def render(self, results: Mapping[str, Result]) -> str:
        return render_html_page(results)


@component("csv")
class CsvReporter:
    """The main table, for a spreadsheet. Of several steps, each table stands under its step's name."""

    suffix: ClassVar[str] = ".csv"

    def render(self, results: Mapping[str, Result]) -> str:
        return render_csv({name: result.to_table() for name, result in results.items()})


@hookimpl
def stlkit_reporters() -> list[type]:
    return [TextReporter, JsonReporter, HtmlReporter, CsvReporter]


@hookimpl
def stlkit_parts() -> list[type]:
    return [Formulas]
