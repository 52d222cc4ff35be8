"""A causal diagram: signals, and the timed rules that link them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

lazy import networkx

from stlkit.errors import SpecError
from stlkit.language import quote_name
from stlkit.language.ast import Arithmetic, Formula, Implies, walk
from stlkit.language.spec import FORMAT_VERSION
from stlkit.results.base import Result
from stlkit.results.blocks import Block, Code, Figure, Graph, Note, Table
from stlkit.results.evaluation import compute_wilson_interval
from stlkit.results.formatting import format_count
from stlkit.results.formula_graph import unroll_formulas

type NodeKind = Literal["signals", "formulas"]

_CONFOUNDER_WARNING = "A common cause that was not recorded can still produce an edge."
_UNCHECKABLE_COMMENT = "# Omitted: too few occurrences are fully observed to show its rate."
_CONFOUNDED_COMMENT = "# Omitted: other causes confound it, so a log would not show this rate."
_NO_LINK = "No causal link found"
_UNDIRECTED_LABEL = "in the same sample; the data does not decide the direction"
_Z_ONE_SIDED_95 = 1.645
_MAX_EFFECTIVE_OCCURRENCES = 100  # Recordings differ by more than sampling error, however long they are.


@dataclass(frozen=True)
class CausalEdge:
    """`cause_formula` is followed by `effect_formula`. Both are evaluated at the cause's first sample.

    Attributes:
        duration: The number of consecutive samples for which the cause holds.
        delay: Samples from the last of those to the start and the end of the effect's window.
        p_value: Adjusted for the whole search over this pair of signals; None if no test was run.
        strength: In the graph builder's own measure.
        occurrences: The number of onsets of the cause.
        rate_with, rate_without: The fraction of instants with, or without, the cause at which the effect followed.
        kind: "graded" if the link has no threshold, so that the formulas only illustrate it.
        checkable: False if the cause, or the effect after it, was missing more than half of the time, or if the rates
            are estimates with the signals `given` held constant.
        sign: 1 if a higher `cause` raises `effect`, given its other causes; -1 if it lowers it; 0 if that depends on
            the values, as for a band or a product.
        given: The signals that would confound a rule on the pair alone. `effect_formula` subtracts them if it can.
        known_fraction: The fraction of the cause's occurrences after which the effect was not missing.
    """

    cause: str
    effect: str
    cause_formula: Formula
    effect_formula: Formula
    duration: int
    delay: tuple[int, int]
    p_value: float | None
    strength: float
    occurrences: int
    rate_with: float
    rate_without: float
    sentence: str
    kind: Literal["rule", "graded"] = "rule"
    checkable: bool = True
    sign: int = 0
    given: tuple[str, ...] = ()
    known_fraction: float = 1.0

    @property
    def label(self) -> str:
        return f"{self.cause_formula} -> {self.effect_formula}"

    @property
    def is_estimated(self) -> bool:
        """Whether the rates hold the signals `given` constant, which `effect_formula` cannot express."""
        return bool(self.given) and not any(isinstance(node, Arithmetic) for node in walk(self.effect_formula))

    @property
    def expected_percent(self) -> int:
        """The Wilson lower bound on the rate in new data, with one trial per occurrence. A missing effect is false."""
        rate = self.rate_with * self.known_fraction
        count = min(max(self.occurrences, 1), _MAX_EFFECTIVE_OCCURRENCES)
        return math.floor(100 * compute_wilson_interval(rate * count, count, _Z_ONE_SIDED_95)[0])

    def to_json(self) -> dict[str, Any]:
        formulas = {"cause_formula": str(self.cause_formula), "effect_formula": str(self.effect_formula)}
        return vars(self) | formulas | {"delay": list(self.delay), "given": list(self.given)}


@dataclass(frozen=True)
class Diagram(Result):
    """At most one edge for each ordered pair of `signals`.

    Attributes:
        notes: Describe the preprocessing and the omitted links.
        undirected_edges: Pairs of signals that are linked within one sample, in a direction that is not decided.
        nodes: What the nodes of the drawn and exported graph are. The exports take the same argument.
    """

    signals: Sequence[str]
    edges: Sequence[CausalEdge]
    method: str
    notes: Sequence[str] = ()
    response_figures: Sequence[Figure] = field(default=(), repr=False, compare=False)
    undirected_edges: Sequence[tuple[str, str]] = ()
    nodes: NodeKind = "signals"

    def get_blocks(self) -> Sequence[Block]:
        notes, scope = [Note(text, "warning") for text in self.notes], f"{len(self.signals)} signals ({self.method})"
        if not (link_count := len(self.edges) + len(self.undirected_edges)):
            return [Note(f"{_NO_LINK} among {scope}."), *notes]
        nodes, arrows = self._get_graph(None)
        undirected = [(*pair, _UNDIRECTED_LABEL) for pair in self.undirected_edges]
        blocks: list[Block] = [
            Note(f"{format_count(link_count, 'causal link')} among {scope}.", "good"),
            Graph("Causal diagram", nodes, [(a, b, edge.sentence) for a, b, edge in arrows], undirected),
        ]
        if self.edges:
            table = self.to_table()
            # Both names go in the first column, because a table that is too wide repeats only that one.
            rows = [(f"{cause} -> {effect}", *cells) for cause, effect, *cells in table.rows]
            rules = [rule for edge, rule in self._format_expectations() if edge.checkable]
            blocks += [Table(table.title, ["edge", *table.columns[2:]], rows), *[Code("\n".join(rules))] * bool(rules)]
        return [*blocks, *notes, Note(_CONFOUNDER_WARNING, "faint")]

    def to_table(self) -> Table:
        rows = []
        for edge in self.edges:
            delay = " to ".join(map(str, dict.fromkeys(edge.delay)))
            statistics = edge.occurrences, edge.strength, edge.p_value
            rows.append((edge.cause, edge.effect, edge.sign, edge.kind, edge.duration, delay, *statistics))
        columns = ["cause", "effect", "sign", "kind", "duration", "delay", "times", "strength", "p"]
        return Table("Edges (durations and delays in samples)", columns, rows)

    def get_figures(self) -> Sequence[Figure]:
        return self.response_figures

    def to_json(self) -> dict[str, Any]:
        nodes, arrows = self._get_graph("formulas")
        return {
            "method": self.method,
            "signals": list(self.signals),
            "edges": [edge.to_json() for edge in self.edges],
            "undirected_edges": [list(pair) for pair in self.undirected_edges],
            "formula_graph": {"nodes": nodes, "edges": [[source, target] for source, target, _ in arrows]},
            "notes": list(self.notes),
        }

    def to_networkx(self, nodes: NodeKind | None = None) -> Any:
        """Return a `networkx.DiGraph` whose edge attributes are the fields of `CausalEdge`.

        The undirected links are in the graph's attribute `undirected_edges`.
        """
        names, arrows = self._get_graph(nodes)
        graph = networkx.DiGraph(undirected_edges=list(self.undirected_edges))
        graph.add_nodes_from(names)
        graph.add_edges_from((source, target, edge.to_json()) for source, target, edge in arrows)
        return graph

    def to_dot(self, nodes: NodeKind | None = None) -> str:
        """Return the diagram as Graphviz source."""
        ids, arrows = self._get_labelled_graph(nodes)
        lines = [f'{node_id} [label="{_escape_dot(name)}"]' for name, node_id in ids.items()]
        lines += [f'{ids[source]} -> {ids[target]} [label="{_escape_dot(label)}"]' for source, target, label in arrows]
        lines += [f"{ids[first]} -> {ids[second]} [dir=none]" for first, second in self.undirected_edges]
        lines += [] if arrows or self.undirected_edges else [f'label="{_NO_LINK}."']
        return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"

    def to_mermaid(self, nodes: NodeKind | None = None) -> str:
        """Return the diagram as a Mermaid flowchart."""
        ids, arrows = self._get_labelled_graph(nodes)
        lines = [f'{node_id}["{_escape_mermaid(name)}"]' for name, node_id in ids.items()]
        lines += [f'{ids[source]} -->|"{_escape_mermaid(label)}"| {ids[target]}' for source, target, label in arrows]
        lines += [f"{ids[first]} --- {ids[second]}" for first, second in self.undirected_edges]
        lines += [] if arrows or self.undirected_edges else [f'note>"{_NO_LINK}."]']
        return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)

    def to_spec(self) -> str:
        """Return the text of a `.stl` file with an `expect` rule for each checkable edge, for `stlkit check`."""
        paragraphs = []
        for edge, rule in self._format_expectations():
            reason = _CONFOUNDED_COMMENT if edge.is_estimated else _UNCHECKABLE_COMMENT
            text = rule if edge.checkable else f"{reason}\n# {_to_single_line(rule)}"
            paragraphs.append(f"# {_to_single_line(edge.sentence)}\n{text}")
        paragraphs += [
            _to_single_line(f"# {a} and {b} are linked {_UNDIRECTED_LABEL}.") for a, b in self.undirected_edges
        ]
        empty = _to_single_line(f"# {_NO_LINK} among {', '.join(self.signals)}, so there is no rule to check.")
        return "\n\n".join([f"format {FORMAT_VERSION}", *(paragraphs or [empty])]) + "\n"

    def _get_graph(self, nodes: NodeKind | None) -> tuple[list[str], list[tuple[str, str, CausalEdge]]]:
        """Return the nodes, and the (source, target, edge) of each arrow."""
        if (nodes := nodes or self.nodes) == "signals":
            return list(self.signals), [(edge.cause, edge.effect, edge) for edge in self.edges]
        if nodes != "formulas":
            raise SpecError(f'`nodes` must be "signals" or "formulas", not {nodes!r}.')
        pairs = unroll_formulas([(edge.cause_formula, edge.effect_formula) for edge in self.edges])
        arrows: dict[tuple[str, str], CausalEdge] = {}
        for (cause, effect), edge in zip(pairs, self.edges, strict=True):  # A joint cause has two edges and one arrow.
            arrows.setdefault((str(cause), str(effect)), edge)
        return list(dict.fromkeys([*pair for pair in arrows])), [(*pair, edge) for pair, edge in arrows.items()]

    def _get_labelled_graph(self, nodes: NodeKind | None) -> tuple[dict[str, str], list[tuple[str, str, str]]]:
        """Return an identifier for each node, and the (source, target, label) of each arrow."""
        names, arrows = self._get_graph(nodes)
        names = list(dict.fromkeys([*names, *[*pair for pair in self.undirected_edges]]))
        by_signal = (nodes or self.nodes) == "signals"
        labelled = [(a, b, edge.label if by_signal else f"{edge.cause} -> {edge.effect}") for a, b, edge in arrows]
        return {name: f"n{index}" for index, name in enumerate(names)}, labelled

    def _format_expectations(self) -> list[tuple[CausalEdge, str]]:
        """Return each distinct rule, with its first edge. Both edges of a joint cause have the same rule."""
        edges_by_rule: dict[Implies, list[CausalEdge]] = {}
        for edge in self.edges:
            edges_by_rule.setdefault(Implies(edge.cause_formula, edge.effect_formula), []).append(edge)
        lines, used_names = [], set(self.signals)
        for rule, (edge, *others) in edges_by_rule.items():
            subject = " and ".join(sorted(other.cause for other in (edge, *others)))
            name = re.sub(r"\W+", "_", f"{subject} {'drive' if others else 'drives'} {edge.effect}").strip("_")
            while name in used_names:
                name += "_"
            used_names.add(name)
            lines.append((edge, f"expect {quote_name(name)} = {rule} at least {edge.expected_percent}%"))
        return lines


def _to_single_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _escape_dot(text: str) -> str:
    """Graphviz interprets both backslash escapes and HTML entities in a label."""
    return re.sub(r'["\\]', r"\\\g<0>", _to_single_line(text)).replace("&", "&amp;")


def _escape_mermaid(text: str) -> str:
    return re.sub(r"[^\w ,.=+/\[\]()-]|_(?=_)", lambda match: f"#{ord(match[0])};", _to_single_line(text)) or " "
