"""Generic results: one made of blocks, and one that says why there is no verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from stlkit.results.base import STATUS_TONES, Result, Status
from stlkit.results.blocks import Block, Code, Figure, Graph, Note, Table


@dataclass(frozen=True, eq=False)
class Report(Result):
    """A result that needs no class of its own.

    Attributes:
        blocks: The content. Its notes, tables and graphs also appear in JSON.
        data: Additional JSON keys.
        value: What the step produced, such as a model. Its attributes are readable from the report. If it is a
            `Result`, it is rendered before `blocks`.
    """

    blocks: Sequence[Block]
    data: Mapping[str, Any] = field(default_factory=dict)
    value: Any = field(default=None, repr=False)

    def get_blocks(self) -> Sequence[Block]:
        return [*(self._inner.get_blocks() if self._inner is not None else ()), *self.blocks]

    def get_figures(self) -> Sequence[Figure]:
        return self._inner.get_figures() if self._inner is not None else ()

    def get_page_blocks(self) -> Sequence[Block]:
        return [*(self._inner.get_page_blocks() if self._inner is not None else ()), *self.blocks]

    @property
    def _inner(self) -> Result | None:
        return self.value if isinstance(self.value, Result) else None

    @property
    def status(self) -> Status:
        return self._inner.status if self._inner is not None else "pass"

    def to_table(self) -> Table:
        return self._inner.to_table() if self._inner is not None else super().to_table()

    def to_json(self) -> dict[str, Any]:
        content = {
            "notes": [block.text for block in self.blocks if isinstance(block, Note)],
            "tables": [vars(block) for block in self.blocks if isinstance(block, Table)],
            "graphs": [vars(block) for block in self.blocks if isinstance(block, Graph)],
        }
        content = {key: items for key, items in content.items() if items}
        return {**content, **self.data, **(self._inner.to_json() if self._inner is not None else {})}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(vars(self).get("value"), name):
            raise AttributeError(f"this result has no attribute {name!r}")
        return getattr(self.value, name)


@dataclass(frozen=True)
class MissingVerdicts(Result):
    """Stands for requirements that were not checked, for the reason in `message`."""

    message: str
    severity: Literal["inconclusive", "error"]

    @property
    def status(self) -> Status:
        return self.severity

    def get_blocks(self) -> Sequence[Block]:
        headline, _, details = self.message.partition("\n")
        return [
            Note(f"{self.status.upper()}: {headline}", STATUS_TONES[self.status]),
            *([Code(details)] * bool(details)),
        ]

    def to_table(self) -> Table:
        return Table("", ["status", "message"], [[self.status, self.message]])

    def to_json(self) -> dict[str, Any]:
        return {"status": self.status, "notes": [self.message]}
