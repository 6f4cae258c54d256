"""The `graph` adapter: networkx objects, edge lists and graph files."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from numbers import Real
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from starflow import Features, Labels, Source, SplitAdapter, StarflowError, Triples
from starflow.api import (
    TEXT,
    Count,
    Data,
    Names,
    NonNegative,
    Walks,
    Words,
    as_names,
    as_text,
    composed,
    only,
)
from starflow_plugins.adapters.attributes import attribute, merged
from starflow_plugins.adapters.edges import EDGES, facts_in, true_rows
from starflow_plugins.adapters.graph_files import graph_format, read_graph
from starflow_plugins.adapters.node_labels import (
    columns_named,
    labelled,
    set_apart,
    with_neighbours,
)
from starflow_plugins.adapters.nodes import beside_edges
from starflow_plugins.reading import File, TableOptions, as_cells, opened, read_tables, unpacked
from starflow_plugins.reading.times import TIMES, Clock, TimeOptions

DIRECTED = "links_to"  # the relation of directed edges without types


def node_names(graph: Any) -> dict[Any, str]:
    """A node's name is its text. Two nodes may not share one."""
    names = {node: composed(as_text(node)) for node in graph}
    if len(set(names.values())) < len(names):
        name = Counter(names.values()).most_common(1)[0][0]
        clash = " and ".join(repr(node) for node in names if names[node] == name)
        raise StarflowError(f"the nodes {clash} have the same name, {name!r}; rename one")
    return names


def _both_ways(links: Any) -> Any:
    """Among directed edges, an undirected one stands for an edge each way."""
    undirected = links.filter(pc.invert(links["directed"]))
    if 0 < len(undirected) < len(links):
        swapped = undirected.rename_columns({"head": "tail", "tail": "head"})
        links = pa.concat_tables([links, swapped.select(links.column_names)])
    return links.drop_columns("directed")


class GraphAdapter(TimeOptions, TableOptions, SplitAdapter):
    """A network: a networkx graph, an edge list, GraphML, GML, GEXF, Pajek or node-link JSON."""

    name = "graph"

    format: Literal["adjacency"] | None = None
    """`adjacency` reads each line as a node and then its neighbours, as in a file named .adjlist.
    Other formats are told from the file."""
    directed: bool | None = None
    """Whether edges have a direction. By default, as the graph or the file says; a plain edge list
    is undirected. `true` also gives untyped edges the relation `links_to`, as a directed networkx
    graph has, so that an edge can score differently from its reverse."""
    nodes: Source | None = None
    """A table of nodes, such as `id,name,type`, which gives them readable labels and features. For
    more control over it, use a `features` step."""
    edge_type: str | None = None
    """The edge attribute that holds an edge's relation. By default `relation` or `type`, if every
    edge has it. For a table, use `columns`."""
    edge_weight: str = "weight"
    """The edge attribute that holds an edge's weight. For a table, use `columns`."""
    features: Words = []
    """Node attributes to learn from, such as `[country, age]`. A number or a date counts as the
    range that it falls in, and a list of floats as a vector."""
    feature_weight: NonNegative = 1.0
    """How much its features count in a node's vector, beside the part learned for it alone."""
    add_names: bool = False
    """Whether a node that has features but no edge gets a vector, and can be an answer."""
    label: str | None = None
    """A node attribute, or a column of `nodes`, to predict, such as `club`."""
    label_split: str | None = None
    """An attribute or column that says whether a node's label is for `train`, `valid` or `test`.
    Any other node's label is not used."""
    hops: Annotated[int, Field(ge=0, le=16)] = 3
    """For predicting `label`, how often a node's features are averaged with its neighbours'."""
    links: bool | None = None
    """Whether edges are learned beside a `label`. By default only if nodes have no features."""
    walks: bool | None = None
    """Whether nodes are also learned from random walks, as in DeepWalk. By default they are, unless
    edges have relations."""
    walk_length: Count = 20
    """The number of nodes in a walk. Each epoch has one walk from each node."""
    window: Count = 3
    """How many nodes on each side, in a walk, predict a node."""
    namespace: str = "entity"
    """The set of names that nodes join. With `user`, they are the users of a `ratings` step."""

    def read(self) -> dict[str, Data]:
        clock = Clock(self.time_format, self.reading)
        graphs: list[Any] = []
        false: list[Any] = []
        splits = {}
        for split, sources in unpacked(self.sources).items():
            parts = [p for each in opened(sources) for p in self._parts(each, clock, graphs, false)]
            parts = [part for part in parts if len(part)]
            if not parts or len({tuple(sorted(part.column_names)) for part in parts}) > 1:
                fault = "edges with different columns" if parts else "no edge"
                raise StarflowError(f"{self.key}: {fault} in {self.describe(split)}")
            splits[split] = pa.concat_tables([part.select(parts[0].column_names) for part in parts])
        typed = "relation" in splits["train"].column_names
        if self.directed is None and any(graph.is_directed() for graph in graphs):
            self.directed = True
        stated = any(pc.any(each["directed"]).as_py() for each in splits.values())
        directed = stated if self.directed is None else self.directed
        self.reading.note(f"the edges are {'directed' if directed else 'undirected'}")
        if directed and not self.directed and not typed:
            self.reading.note("only their tails are predicted; for heads too, set `directed: true`")
        self.walks = not typed if self.walks is None else self.walks
        data = Triples(
            **{split: self._related(_both_ways(each)) for split, each in splits.items()},
            false=[self._related(each) for each in false],
            namespaces=(self.namespace,) * 2,
            symmetric=not directed,
            walks=Walks(max(self.walk_length, 2), self.window) if self.walks else None,
        )
        linked = data.names[self.namespace]
        nodes = {
            composed(as_text(n)): attributes
            for graph in graphs
            for n, attributes in graph.nodes(data=True)
        }
        found = {"": data} | self._nodes(nodes, set(linked.to_pylist()) if graphs else set())
        labels, tables = self._labels(nodes)
        if tables:
            found |= beside_edges(tables, self, self.reading, linked, **self._settings("word"))
        return self._classifying(data, found, labels) if self.label else found

    def _labels(self, nodes: dict[str, Any]) -> tuple[list[list[Names]], list[Any]]:
        """Columns of nodes, labels and any splits; and the tables of nodes, less those."""
        if not self.label:
            return [], self.nodes or []
        if self.label in self.features:
            raise StarflowError(f"{self.key}: the label {self.label!r} cannot be a feature too")
        keys = [key for key in (self.label, self.label_split) if key]
        whole, tables = set_apart(self.nodes or [], keys, self)
        if whole and not any(self.label in attributes for attributes in nodes.values()):
            return columns_named(whole, keys), tables
        return [[as_names(list(nodes)), *(self._cells(nodes, key) for key in keys)]], tables

    def _classifying(
        self, graph: Triples, found: dict[str, Data], labels: list[list[Names]]
    ) -> dict[str, Data]:
        """Without features, labels are learned from the vectors that the edges give the nodes."""
        described = list(only(Features, found).values())
        if not described and self.links is not False:
            return found | {"labels": labelled(labels, graph.names[self.namespace], self.namespace)}
        namespace = f"labelled_{self.namespace}" if self.links else self.namespace
        features = with_neighbours(graph, described, self.hops, namespace)
        task = labelled(labels, features.names, namespace)
        if self.links:
            return found | {"labels": task, "neighbours": features}
        self.reading.note("only labels are learned; to predict edges too, set `links: true`")
        return {"": task, "neighbours": features, **only(Labels, found)}

    def _cells(self, nodes: dict[str, Any], key: str) -> Names:
        if not any(key in attributes for attributes in nodes.values()):
            there = ", ".join(sorted(set(map(str, chain(*nodes.values()))))) or "none"
            raise StarflowError(f"{self.key}: no node has the attribute {key!r}; they have {there}")
        return as_cells([attributes.get(key) for attributes in nodes.values()])

    def _settings(self, features: str) -> dict[str, Any]:
        """Of the nodes' Features, which have this namespace."""
        spaces = (self.namespace, features)
        return {"namespaces": spaces, "weight": self.feature_weight, "add_names": self.add_names}

    def _related(self, links: Any) -> Any:
        """With `directed`, a relation lets an edge score differently from its reverse."""
        if not self.directed or "relation" in links.column_names:
            return links
        return links.append_column("relation", pa.repeat(pa.scalar(DIRECTED, TEXT), len(links)))

    def _parts(
        self, source: Any, clock: Clock, graphs: list[Any], false: list[Any]
    ) -> Iterator[Any]:
        """Its edges, with the column `directed`. A networkx graph is added to `graphs`."""
        if (graph := self._graph(source)) is not None:
            graphs.append(graph)
            links = self._edges(graph, clock)
            yield links.append_column("directed", pa.repeat(graph.is_directed(), len(links)))
            return
        tables = read_tables([source], EDGES, self, self.reading)
        for table in true_rows(tables, self.reading, false):
            directed = pa.repeat(table.layout.directed, len(table))
            if "direction" in table.parts:
                directed = pc.equal(pc.ascii_lower(table.columns["direction"]), "directed")
            yield facts_in(table, clock).append_column("directed", directed)

    def _graph(self, source: Any) -> Any:
        """None for a table of edges."""
        if isinstance(source, File):
            form = ".adjlist" if self.format else graph_format(source, self.encoding)
            return read_graph(source, form, self.encoding, bool(self.directed)) if form else None
        if hasattr(source, "is_multigraph"):
            return source
        viewed = type(source).__module__.startswith("networkx")  # such as graph.edges
        first = source[0] if isinstance(source, list) and source else None
        if viewed or (isinstance(first, tuple) and isinstance(first[-1], dict)):
            import networkx as nx

            directed = self.directed or type(source).__name__.startswith(("Out", "In"))
            return (nx.MultiDiGraph if directed else nx.MultiGraph)(list(source))
        return None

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
            columns["time"] = clock.times(as_cells([edge[2].get(key) for edge in edges]))
        return pa.table(columns)

    def _nodes(self, nodes: dict[str, Any], linked: set[str]) -> dict[str, Data]:
        lonely = [name for name in nodes if name not in linked]
        self.reading.skip("a node without edges", len(lonely), lonely[0] if lonely else None)
        extras: dict[str, Data] = {}
        if self.features:
            bags = merged([attribute(key, self._cells(nodes, key)) for key in self.features])
            names = as_names(list(nodes))
            extras["features"] = Features(names, bags, **self._settings("attribute"))
        shown = {
            name: str(attributes["label"])
            for name, attributes in nodes.items()
            if str(attributes.get("label", name)) != name
        }
        if shown and self.label != "label":
            extras["names"] = Labels(as_names(list(shown)), as_names(list(shown.values())))
        return extras
