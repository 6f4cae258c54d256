import json
from itertools import pairwise
from pathlib import Path

import networkx as nx
import pytest

import planted
import starflow
from starflow import StarflowError
from starflow.training.training_set import TrainingSet
from starflow_plugins.networks import predicted_edges, set_vectors


def edges(found):
    return {
        (frozenset((row.pop("head"), row.pop("tail"))), *row.values())
        for row in found.data.table().to_pylist()
    }


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("g.graphml", nx.write_graphml),
        ("g.gml", nx.write_gml),
        ("g.gexf.gz", nx.write_gexf),
        ("g.edgelist", nx.write_edgelist),
        ("g.edges", nx.write_weighted_edgelist),
        ("g.csv", lambda graph, name: nx.to_pandas_edgelist(graph).to_csv(name)),
        (
            "g.json",
            lambda graph, name: Path(name).write_text(
                json.dumps(nx.node_link_data(graph, edges="links"))
            ),
        ),
    ],
)
def test_each_format_gives_the_same_edges(read, name, save):
    graph = nx.les_miserables_graph()
    save(graph, name)
    assert edges(read("graph", name)) == edges(read("graph", graph))
    assert (frozenset(("Napoleon", "Myriel")), 1) in edges(read("graph", graph))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("typed", [False, True])
def test_each_kind_of_graph_is_learned_and_comes_back(kind, typed):
    graph = kind(
        [(a, b, {"type": f"t{i % 2}"} if typed else {}) for i, (a, b) in enumerate(planted.edges())]
    )
    graph.add_node("alone")
    model = starflow.train("graph", graph)
    set_vectors(graph, model)
    assert graph.nodes["n0.1"]["vector"].shape == (model.dim,)
    assert "vector" not in graph.nodes["alone"]
    found = predicted_edges(graph, model)
    assert found.is_directed() == graph.is_directed()
    assert sum(a[:2] == b[:2] for a, b in found.edges()) > 0.8 * len(found.edges)
    assert typed or not any(graph.has_edge(*edge) for edge in found.edges())


def test_a_name_is_never_a_position(read):
    graph = nx.Graph([(30, 10), (10, (1, 2))])
    model = starflow.train("graph", graph)
    assert sorted(model.names()) == ["(1, 2)", "10", "30"]
    assert model.predict(head=30)[0].name == "(1, 2)"
    graph.add_edge("10", 30)
    with pytest.raises(StarflowError, match="the nodes 10 and '10' have the same name"):
        read("graph", graph)


def test_a_node_without_edges_is_reported(read):
    graph = nx.path_graph(3)
    graph.add_node("alone")
    assert read("graph", graph).skipped == {"a node without edges": {"count": 1, "first": "alone"}}


def test_a_negative_weight_is_refused(read, write):
    with pytest.raises(StarflowError, match="line 2: the weight '-1' is below 0"):
        read("graph", write("g.txt", "1 2 1\n2 3 -1\n"))
    with pytest.raises(StarflowError, match=r"the edge \(1, 2\) has the weight -1"):
        read("graph", nx.Graph([(1, 2, {"weight": -1})]))


def test_edge_lists_are_undirected_unless_told(read, write):
    write("g.txt", "# Nodes: 2\n# From\tTo\n1\t2\n2\t1\n")
    assert read("graph", "g.txt").used == {"train": 1}
    assert read("graph", "g.txt", directed=True).used == {"train": 2}


def test_node_attributes_become_features_and_labels():
    graph = nx.Graph(planted.edges())
    for node, own in graph.nodes(data=True):
        own.update(
            {"colour": f"c{node[1]}"} | ({"club": f"club{node[1]}"} if node[-1] != "3" else {})
        )
    graph.add_node("new", colour="c4")
    model = starflow.train(
        "graph", graph, features="colour", label="club", add_names=True, links=True
    )
    assert model.predict(text="n2.3")[0].name == "club2"
    assert {p.name[:2] for p in model.predict(head="new", k=5)} == {"n4"}


def test_a_node_with_a_space_in_its_name_gets_its_label():
    graph = nx.relabel_nodes(nx.karate_club_graph(), "member {}".format)
    assert starflow.train("graph", graph, label="club").predict(text="member 0")[0].name == "Mr. Hi"


@pytest.mark.parametrize("loops", [1, 3])
def test_stray_self_loops_do_not_make_each_node_its_own_answer(loops):
    looped = [*planted.edges(), *((f"n{i}.0", f"n{i}.0") for i in range(loops))]
    model = starflow.train("graph", looped)
    assert all(model.predict(head=node)[0].name != node for node in model.names())


def test_a_relation_of_self_loops_answers_with_the_entity_itself():
    facts = planted.graph() + [(f"person{i}", "is", f"person{i}") for i in range(100)]
    model = starflow.train("triples", facts, **planted.QUICK)
    assert "person110" in [p.name for p in model.predict(head="person110", relation="is")]


def test_walks_use_training_edges_only():
    data = starflow.run(
        {"steps": [{"graph": {"path": planted.edges()}}, {"split": {"test": 0.3}}]}
    ).data
    training_set = TrainingSet(data)
    walks = training_set.tasks["graph/walks"].records.members.items.reshape(72, -1)
    names = training_set.vocabulary.names["entity"].to_pylist()
    steps = {frozenset((names[a], names[b])) for walk in walks for a, b in pairwise(walk)}
    assert steps <= {frozenset(row.values()) for row in data["graph"].table().to_pylist()}


def test_a_broken_file_is_refused(read, write):
    for name in ("g.graphml", "g.gml", "g.gexf", "g.json"):
        with pytest.raises(StarflowError, match=f"cannot read .*{name} as a graph"):
            read("graph", write(name, '{"nodes": [ not a graph'))


def test_real_graph_files(shared, read):
    sizes = {
        path.name: read("graph", path).used["train"]
        for path in (shared / "data/graph-formats").glob("*.g*")
    }
    assert sizes["LesMiserables.gexf"] == sizes["lesmiserables.gml"] == 254
    assert (sizes["polblogs.gml.gz"], len(sizes)) == (19025, 5)


def test_a_graphs_edges_stand_for_it(read):
    graph = nx.karate_club_graph()
    for source in (graph.edges(data=True), list(graph.edges(data=True))):
        assert edges(read("graph", source)) == edges(read("graph", graph))
    assert read("graph", graph.edges).used == {"train": 78}
