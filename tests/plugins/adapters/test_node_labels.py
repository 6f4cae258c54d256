import networkx as nx
import numpy as np
import pytest

import planted
import starflow
from starflow import StarflowError
from starflow.arrays.ragged import Ragged
from starflow_plugins.adapters import neighbours

NODES = sorted({node for edge in planted.edges() for node in edge})


def papers(label=lambda node: node[:2]):
    """Only a third of the nodes have a word of their topic. Two of each group are for training."""
    splits = {"0": "train", "1": "train", "2": "val", "3": ""}
    rows = [
        (n, f"the w{n[1]}" if i % 3 == 0 else "the", label(n), splits.get(n[3:], "test"))
        for i, n in enumerate(NODES)
    ]
    return planted.table([("id", "words", "topic", "part"), *rows], ",")


def run(nodes, *steps, **options):
    graph = {"path": planted.edges(), "nodes": nodes, "label": "topic"} | options
    return starflow.run({"steps": [{"graph": graph}, *steps]})


def test_propagation_is_a_power_of_the_normalised_adjacency_matrix(monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK", 50)
    random = np.random.default_rng(0)
    features, ends = (
        random.normal(size=(20, 9)) * (random.random((20, 9)) < 0.3),
        random.integers(18, size=(2, 30)),
    )
    owners, items = features.nonzero()
    found = neighbours.propagated(
        Ragged.grouped(owners, 20, items, features[owners, items]), *ends, 2
    )
    adjacency, dense = np.eye(20), np.zeros((20, 9))
    adjacency[ends[0], ends[1]] = adjacency[ends[1], ends[0]] = 1
    adjacency /= np.sqrt(np.outer(adjacency.sum(axis=0), adjacency.sum(axis=0)))

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-30)

    dense[found.owners, found.items] = found.weights
    assert dense == pytest.approx(unit(adjacency @ adjacency @ unit(features)), abs=1e-5)


def test_neighbours_label_the_nodes_whose_words_say_nothing(write):
    nodes, steps = write("papers.csv", papers()), ["train", "evaluate", {"predict": {"k": 1}}]
    done, alone = (run(nodes, *steps, label_split="part", hops=hops) for hops in (3, 0))
    assert [len(each) for each in done.data["graph"].splits.values()] == [12, 6, 48]
    assert done.metrics["tasks"]["graph"]["test"]["hits@1"] > 0.95
    assert alone.metrics["tasks"]["graph"]["test"]["hits@1"] < 0.6
    assert sorted(done.tables["predict"]["node"].to_pylist()) == NODES
    assert done.model.predict(node="n4.3")[0].name == "n4"
    found = done.model.predict_many(["n4.3", "stray"], k=1).to_pydict()
    assert (found["name"], found["note"]) == (["n4", None], [None, "unknown entity 'stray'"])
    with pytest.raises(StarflowError, match="did you mean n4"):
        done.model.predict(node="n4.3x")


def test_a_label_is_never_a_feature(write):
    random = np.random.default_rng(0)
    nodes = write("papers.csv", papers(lambda node: f"t{random.integers(4)}"))
    done = run(nodes, {"split": {"test": 0.5}}, "train", "evaluate", hops=0)
    assert done.metrics["tasks"]["graph"]["test"]["hits@1"] < 0.5
    with pytest.raises(StarflowError, match="unknown column 'topics'; did you mean topic"):
        run(nodes, label="topics")


def test_a_label_of_the_graph_is_no_feature_where_the_table_has_it_too(write):
    graph = nx.Graph(planted.edges())
    nx.set_node_attributes(graph, {node: node[:2] for node in NODES}, "topic")
    features = run(write("papers.csv", papers()), path=graph).data["graph.neighbours"]
    assert not [name for name in features.bags.names.to_pylist() if name.startswith("topic=")]


def test_labels_without_features_are_held_out_and_measured():
    graph = nx.Graph(planted.edges())
    nx.set_node_attributes(graph, {node: node[:2] for node in NODES}, "topic")
    done = run(None, {"split": {"test": 0.2}}, {"train": {"dim": 32}}, "evaluate", path=graph)
    assert done.metrics["tasks"]["graph.labels"]["test"]["hits@1"] > 0.9
