"""Prior knowledge about a causal graph: forbidden edges, required edges, and signals without causes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from stlkit.plugin import DataError, SpecError, suggest_name

type EdgeOption = tuple[str, str] | str
type SignalPair = tuple[str, str]


@dataclass(frozen=True)
class PriorKnowledge:
    forbidden: frozenset[SignalPair] = frozenset()
    required: frozenset[SignalPair] = frozenset()
    inputs: frozenset[str] = frozenset()

    @classmethod
    def from_options(cls, forbid: Iterable[EdgeOption], require: Iterable[EdgeOption], inputs: Iterable[str]) -> Self:
        """Raise `SpecError` if an edge is malformed, or is both required and ruled out."""
        forbidden = frozenset(_parse_edge(edge, "forbid") for edge in forbid)
        priors = cls(forbidden, frozenset(_parse_edge(edge, "require") for edge in require), frozenset(inputs))
        for cause, effect in sorted(priors.required):
            if not priors.allows_edge(cause, effect):
                reason = f"`{effect}` is in `inputs`" if effect in priors.inputs else "it is also in `forbid`"
                raise SpecError(f"`require` has the edge `{cause} -> {effect}`, but {reason}.")
        return priors

    def validate_names(self, signals: Collection[str]) -> None:
        """Raise `DataError` if an option names a signal that is not in `signals`."""
        forbidden, required = ({*edge for edge in edges} for edges in (self.forbidden, self.required))
        for option, names in (("forbid", forbidden), ("require", required), ("inputs", self.inputs)):
            if unknown := sorted(set(names).difference(signals)):
                message = f"`{option}` names `{unknown[0]}`, which is not among the signals."
                raise DataError(message, suggest_name(unknown[0], signals))

    def allows_edge(self, cause: str, effect: str) -> bool:
        return effect not in self.inputs and (cause, effect) not in self.forbidden

    def describe_missing_edges(self, found: Collection[SignalPair]) -> list[str]:
        """Return a note for each required edge that is not in `found`."""
        return [
            f"The required edge {cause} -> {effect} is missing, because the data cannot describe it."
            for cause, effect in sorted(self.required.difference(found))
        ]


def _parse_edge(edge: EdgeOption, option: str) -> SignalPair:
    names = [name.strip() for name in edge.split("->")] if isinstance(edge, str) else list(edge)
    if len(names) != 2 or not all(names):
        hint = 'Write "cause -> effect", with the quotes: a shell reads an unquoted `>` as a redirection.'
        raise SpecError(f"`{edge}` in `{option}` is not an edge.", hint)
    if names[0] == names[1]:
        raise SpecError(f"An edge in `{option}` must join two different signals, not `{names[0]}` to itself.")
    return names[0], names[1]
