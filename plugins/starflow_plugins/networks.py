"""Results back to networkx."""

import networkx as nx

from starflow import Model
from starflow.api import LinkPredictor, as_names
from starflow_plugins.adapters.graph import node_names


def _task(model: Model, task: str | None) -> LinkPredictor:
    return model.tasks.links(task, "predict edges", lambda spec: spec.reverse)


def _rows(graph: nx.Graph, model: Model, task: LinkPredictor) -> dict[object, int]:
    """The nodes that have a vector."""
    names = node_names(graph)
    rows = model.vocabulary.lookup(task.namespace("head"), as_names(list(names.values())))
    return {node: row for node, row in zip(names, rows.tolist(), strict=True) if row >= 0}


def set_vectors(
    graph: nx.Graph, model: Model, name: str = "vector", task: str | None = None
) -> None:
    """Sets an attribute on each node that has a vector. A node without edges has none."""
    rows = _rows(graph, model, _task(model, task))
    vectors = model.table.vectors[list(rows.values()), : model.dim]
    nx.set_node_attributes(graph, dict(zip(rows, vectors, strict=True)), name)


def predicted_edges(graph: nx.Graph, model: Model, k: int = 1, task: str | None = None) -> nx.Graph:
    """Each node's `k` likeliest new edges of each type, with `score` and any `relation`."""
    asked = _task(model, task)
    names = node_names(graph)
    nodes = {names[node]: node for node in _rows(graph, model, asked)}
    typed = len(asked.relations) > 1
    kinds = (nx.MultiDiGraph, nx.MultiGraph) if typed else (nx.DiGraph, nx.Graph)
    found = kinds[asked.spec.symmetric]()
    relations = (
        model.vocabulary.name_column("relation", asked.relations).to_pylist() if typed else [None]
    )
    for relation in relations:
        queries = {"head": list(nodes)} | ({"relation": [relation] * len(nodes)} if typed else {})
        for row in model.predict_many(queries, k=k, task=asked.name).to_pylist():
            if row["name"] is not None:
                edge = {"key": relation, "relation": relation} if typed else {}
                ends = nodes[row["head"]], nodes.get(row["name"], row["name"])
                found.add_edge(*ends, score=row["score"], **edge)
    return found
