"""The interface between results and report formats."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from stlkit.results.blocks import Block, Figure, Table, Tone
lazy from stlkit.report.html import render_html_fragment
lazy from stlkit.report.plots import plot_result
lazy from stlkit.report.tables import to_data_frame
lazy from stlkit.report.terminal import render_text

Verdict = Literal["pass", "fail", "inconclusive"]
Status = Literal[Verdict, "error"]

STATUS_TONES: dict[Status, Tone] = {"pass": "good", "inconclusive": "warning", "fail": "bad", "error": "bad"}
"""In order of increasing severity."""


def combine_statuses(statuses: Iterable[Status]) -> Status:
    """Return the most severe of `statuses`, or "pass" if there are none."""
    order = list(STATUS_TONES)
    return max(statuses, key=order.index, default=order[0])


class Result(ABC):
    """The result of a step or a command."""

    @abstractmethod
    def get_blocks(self) -> Sequence[Block]:
        """Return the report's content: a one-line summary first, then the details."""

    def get_figures(self) -> Sequence[Figure]:
        """Return the plots. Only formats that can draw call this."""
        return ()

    def get_page_blocks(self) -> Sequence[Block]:
        """Return the content of an HTML page. Default: the blocks, then the figures."""
        return [*self.get_blocks(), *self.get_figures()]

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Return the data for `--json`. The JSON writer converts formulas, numpy values and infinities."""

    @property
    def status(self) -> Status:
        """This result's contribution to the exit status."""
        return "pass"

    def to_table(self) -> Table:
        """Return the main table, for data frames and CSV. Default: the first table in `get_blocks()`."""
        return next((block for block in self.get_blocks() if isinstance(block, Table)), Table("", (), ()))

    def to_frame(self) -> Any:
        """Return the main table as a pandas data frame. Raises `StlkitError` if pandas is not installed."""
        return to_data_frame(self.to_table())

    def plot(self) -> Any:
        """Return one matplotlib figure with all plots and diagrams. Raises `StlkitError` if there are none."""
        return plot_result(self)

    def __str__(self) -> str:
        return render_text({"": self}).rstrip()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return render_html_fragment({"": self})
