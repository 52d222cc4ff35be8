"""Transient progress bars on stderr, displayed only if it is a terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from stlkit.pipeline.context import ProgressListener
from stlkit.report.text import escape_control_characters


class ProgressBars(ProgressListener):
    def __init__(self) -> None:
        self._display: Progress | None = None

    @contextmanager
    def step(self, label: str) -> Iterator[None]:
        with self._show_task(label, None):
            yield

    def track[Item](self, items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
        with self._show_task(label, total) as task:
            for item in items:
                yield item
                if self._display and task is not None:
                    self._display.advance(task)

    @contextmanager
    def _show_task(self, label: str, total: int | None) -> Iterator[TaskID | None]:
        if not sys.stderr.isatty():
            yield None
            return
        display = self._display = self._display or _make_display()
        task = display.add_task(escape_control_characters(label), total=total)
        display.start()
        try:
            yield task
        finally:
            display.remove_task(task)
            if not display.tasks:
                display.stop()
                self._display = None

    def close(self) -> None:
        """Clear the bars of unfinished iterations."""
        if self._display:
            self._display.stop()


def _make_display() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
