"""The `graph` adapter: networkx objects, edge lists and graph files."""

import io
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa

from starflow import Features, Labels, Records, SplitAdapter, StarflowError, Tokenizer, Triples
from starflow.api import (
    NUMBER,
    TEXT,
    Count,
    Data,
    NonNegative,
    Walks,
    Words,
    as_names,
    as_text,
    composed,
)
from starflow_plugins.adapters import triples
from starflow_plugins.reading import (
    Lines,
    TableOptions,
    TableSchema,
    TextFile,
    ending,
    read_lines,
    read_tables,
    read_xml,
)
from starflow_plugins.reading.layout import Row
from starflow_plugins.reading.times import TIMES, Clock, TimeOptions

GRAPH_ENDINGS = (".graphml", ".gml", ".gexf", ".json")
_TELLING_ENDINGS = (*GRAPH_ENDINGS, ".jsonl", ".ndjson", ".parquet")
DIRECTED = "links_to"  # the relation of directed edges without types


def _guess(schema: TableSchema, rows: Sequence[Row]) -> list[str]:
    """After the ends, numbers are weights; a type is the column with the fewest values."""
    columns = list(zip(*rows, strict=True))
    numeric = [
        np.mean([bool(re.fullmatch(rf"{NUMBER}|\d+,\d+|nan|inf", c)) for c in col]) >= 0.5
        for col in columns
    ]
    if len(columns) < 3 or (len(columns) == 3 and numeric[2] and (numeric[1] or not numeric[0])):
        return ["head", "tail", "weight"]
    if len(set(columns[1])) < len(set(columns[2])):
        return ["head", "relation", "tail", "weight"]
    return ["head", "tail", "relation", "weight"]


SCHEMA = TableSchema(
    {
        "head": f"{triples.HEADS} user u node nodea",
        "tail": f"{triples.TAILS} friend v neighbor neighbour nodeb",
        "relation": triples.RELATIONS,
        "weight": "value strength count",
        "time": TIMES,
    },
    ("head", "tail"),
    guess=_guess,
)


def _read_file(source: Path | TextFile, encoding: str, directed: bool) -> Any:
    import networkx as nx

    path = source.path if isinstance(source, TextFile) else source
    try:
        if ending(path) in (".graphml", ".gexf"):
            return (nx.read_graphml if ending(path) == ".graphml" else nx.read_gexf)(read_xml(path))
        text = "\n".join(Lines.whole(read_lines(source, encoding)).texts.to_pylist())
        if ending(path) == ".json":
            data = json.loads(text)
            return nx.node_link_graph(data, edges="links" if "links" in data else "edges")
        if ending(path) != ".gml":  # as networkx writes edge lists, with a dict on each line
            return nx.parse_edgelist(
                io.StringIO(text), create_using=nx.MultiDiGraph if directed else nx.MultiGraph
            )
        # Many GML files repeat edges without saying so, which networkx refuses.
        text = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
        graph = nx.parse_gml(text, label=None)
        labels = nx.get_node_attributes(graph, "label")
        return nx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph
    except (
        nx.NetworkXException,
        ParseError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise StarflowError(
            f"cannot read {path} as a graph: {type(error).__name__}: {error}"
        ) from error


def node_names(graph: Any) -> dict[Any, str]:
    """A node's name is its text. Two nodes may not share one."""
    names = {node: composed(as_text(node)) for node in graph}
    if len(set(names.values())) < len(names):
        name = Counter(names.values()).most_common(1)[0][0]
        clash = " and ".join(repr(node) for node in names if names[node] == name)
        raise StarflowError(f"the nodes {clash} have the same name, {name!r}; rename one")
    return names


def _values(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | np.ndarray) else [value]


class GraphAdapter(TimeOptions, TableOptions, SplitAdapter):
    """A networkx graph, an edge list, GraphML, GML, GEXF or node-link JSON."""

    name = "graph"

    directed: bool | None = None
    """By default as the graph says. Edge lists are undirected."""
    edge_type: str | None = None
    """The edge attribute that becomes the relation; by default `relation` or `type`, if on all."""
    edge_weight: str = "weight"
    """The edge attribute that becomes the weight."""
    features: Words = []
    """Node attributes that join the nodes' bags. A list of floats is a vector of features."""
    feature_weight: NonNegative = 1.0
    """How much they count beside a node's own vector."""
    label: str | None = None
    """A node attribute to predict, as a second task."""
    walks: bool | None = None
    """Whether nodes are also learned from random walks. By default, unless edges have types."""
    walk_length: Count = 20
    """Nodes in a walk. Each epoch has one walk from each node."""
    window: Count = 3
    """How many nodes on each side, in a walk, predict a node."""
    namespace: str = "entity"
    """Where the nodes live."""

    def read(self) -> dict[str, Data]:
        graphs, splits, clock = [], {}, Clock(self.time_format, self.reading)
        for split, sources in self.sources.items():
            parts = []
            for source in sources:
                if isinstance(source, Path) and ending(source) not in _TELLING_ENDINGS:
                    source = TextFile(source, self.encoding)
                if (graph := self._graph(source)) is None:
                    tables = read_tables([source], SCHEMA, self, self.reading)
                    parts.append(triples.facts_of(tables, clock))
                else:
                    graphs.append(graph)
                    parts.append(self._edges(graph, clock))
            parts = [part for part in parts if len(part)]
            if not parts or len({tuple(sorted(part.column_names)) for part in parts}) > 1:
                fault = "edges with different columns" if parts else "no edge"
                raise StarflowError(f"{self.key}: {fault} in {self.describe(split)}")
            splits[split] = pa.concat_tables([part.select(parts[0].column_names) for part in parts])
        typed = "relation" in splits["train"].column_names
        if self.directed is None:
            self.directed = any(graph.is_directed() for graph in graphs)
        if self.directed and not typed:
            constant = pa.scalar(DIRECTED, TEXT)
            splits = {
                s: t.append_column("relation", pa.repeat(constant, len(t)))
                for s, t in splits.items()
            }
        self.walks = not typed if self.walks is None else self.walks
        data = Triples(
            **splits,
            namespaces=(self.namespace,) * 2,
            symmetric=not self.directed,
            walks=Walks(max(self.walk_length, 2), self.window) if self.walks else None,
        )
        return {"": data} | self._nodes(
            graphs, set(data.names[self.namespace].to_pylist()) if graphs else set()
        )

    def _graph(self, source: Any) -> Any:
        """None for a plain table of edges."""
        if isinstance(source, TextFile):
            first = source.first.texts[:20].to_pylist()
            if any(re.search(r"\s\{('.*)?\}\s*$", text) for text in first):
                return _read_file(source, self.encoding, bool(self.directed))
            return None
        if not isinstance(source, Path):
            if hasattr(source, "is_multigraph"):
                return source
            viewed = type(source).__module__.startswith("networkx")  # such as graph.edges
            if viewed or (
                isinstance(source, list)
                and source
                and isinstance(source[0], tuple)
                and isinstance(source[0][-1], dict)
            ):
                import networkx as nx

                directed = self.directed or type(source).__name__.startswith(("Out", "In"))
                return (nx.MultiDiGraph if directed else nx.MultiGraph)(list(source))
            return None
        return _read_file(source, self.encoding, False) if ending(source) in GRAPH_ENDINGS else None

    def _edges(self, graph: Any, clock: Clock) -> Any:
        names, edges = node_names(graph), list(graph.edges(data=True))
        columns = {
            "head": as_names([names[edge[0]] for edge in edges]),
            "tail": as_names([names[edge[1]] for edge in edges]),
        }
        usual = (key for key in ("relation", "type") if edges and all(key in e[2] for e in edges))
        if key := self.edge_type or next(usual, None):
            for head, tail, _ in (edge for edge in edges if key not in edge[2]):
                raise StarflowError(f"{self.key}: the edge ({head!r}, {tail!r}) has no {key!r}")
            columns["relation"] = as_names([edge[2][key] for edge in edges])
        if any(self.edge_weight in edge[2] for edge in edges):
            weights = [edge[2].get(self.edge_weight, 1) for edge in edges]
            for (head, tail, _), weight in zip(edges, weights, strict=True):
                if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
                    raise StarflowError(
                        f"{self.key}: the edge ({head!r}, {tail!r}) has the weight {weight!r}; "
                        "a weight is a number, 0 or more"
                    )
            columns["weight"] = pa.array(np.array(weights, float))
        timed = (key for key in ("time", *TIMES.split()) if any(key in e[2] for e in edges))
        if key := next(timed, None):
            columns["time"] = clock.times(as_names([edge[2].get(key, "") for edge in edges]))
        return pa.table(columns)

    def _nodes(self, graphs: list[Any], linked: set[str]) -> dict[str, Data]:
        nodes = {
            composed(as_text(n)): attributes
            for graph in graphs
            for n, attributes in graph.nodes(data=True)
        }
        for key in [*self.features, *filter(None, [self.label])]:
            if not any(key in attributes for attributes in nodes.values()):
                there = ", ".join(sorted(set(map(str, chain(*nodes.values()))))) or "none"
                raise StarflowError(
                    f"{self.key}: no node has the attribute {key!r}; they have {there}"
                )
        lonely = [name for name in nodes if name not in linked]
        self.reading.skip("a node without edges", len(lonely), lonely[0] if lonely else None)
        extras: dict[str, Data] = {}
        if self.features:
            bags = {name: self._bag(attributes) for name, attributes in nodes.items()}
            spaces = (self.namespace, "attribute")
            extras["features"] = Features.of(bags, namespaces=spaces, weight=self.feature_weight)
        if self.label:
            rows = [
                (name, map(as_text, _values(attributes[self.label])))
                for name, attributes in nodes.items()
                if self.label in attributes and name in linked
            ]
            extras["labels"] = Records(
                rows,
                namespaces=(self.namespace, "label"),
                tokenizer=Tokenizer(tokens="whole", normalize="compose"),
            )
        shown = {
            name: str(attributes["label"])
            for name, attributes in nodes.items()
            if str(attributes.get("label", name)) != name
        }
        if shown and self.label != "label":
            extras["names"] = Labels(as_names(list(shown)), as_names(list(shown.values())))
        return extras

    def _bag(self, attributes: dict[str, Any]) -> dict[str, float]:
        bag: dict[str, float] = {}
        for key in (key for key in self.features if key in attributes):
            values = _values(attributes[key])
            if len(values) > 1 and all(isinstance(value, float | np.floating) for value in values):
                bag |= {f"{key}[{i}]": float(value) for i, value in enumerate(values) if value}
            else:
                bag |= {f"{key}={value}": 1.0 for value in values}
        return bag
