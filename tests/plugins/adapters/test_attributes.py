import networkx as nx
import numpy as np
import pandas as pd
import pytest

import planted
import starflow


def bags(features):
    return [set(bag) for bag in features.bags.to_arrow().to_pylist()]


@pytest.mark.parametrize(
    "values",
    [
        [f"{1.1**i:.3f}" for i in range(80)],
        [str(np.datetime64("2020-01-01") + 9 * i) for i in range(80)],
    ],
)
def test_numbers_and_dates_become_a_few_features_in_order(read, write, values):
    table = write("n.csv", planted.table([("id", "size"), *enumerate(values)], ","))
    links = [(str(i), "next", str(i + 1)) for i in range(80)]
    kind = "date" if "-" in values[0] else "decimal"
    turtle = "<x:0> <x:next> <x:1> .\n" + "".join(
        f'<x:{i}> <x:size> "{value}"^^<http://www.w3.org/2001/XMLSchema#{kind}> .\n'
        for i, value in enumerate(values)
    )
    for features in (
        read("triples", links, nodes=table).all["triples.nodes"],
        read("triples", write("g.nt", turtle)).all["triples.features"],
    ):
        found = bags(features)
        assert len(set().union(*found)) == 9
        assert [len(found[0] & found[i]) for i in (5, 15, 25, 79)] == [2, 1, 0, 0]


def test_the_units_of_a_vector_do_not_matter(read):
    def weights(scale, offset):
        graph, points = nx.path_graph(20), np.random.default_rng(0).normal(size=(20, 2))
        nx.set_node_attributes(graph, dict(enumerate(points * scale + offset)), "place")
        return read("graph", graph, features="place").all["graph.features"].bags.lists.weights

    assert len(weights(1, 0)) == 40
    assert weights([1000, 0.01], [273, 0]) == pytest.approx(weights(1, 0), abs=1e-4)


@pytest.mark.parametrize("adapter", ["triples", "graph"])
def test_a_node_without_edges_is_an_answer_only_if_asked_for(write, adapter):
    write("n.csv", "id,name,kind\na,Ann,x\nb,Bob,x\nlonely,Lou,x\n")
    steps = [{adapter: {"path": {"head": ["a"], "relation": ["r"], "tail": ["b"]}}}]
    for options, expected in (({}, ["a", "b"]), ({"add_names": True}, ["a", "b", "lonely"])):
        features = {"features": {"path": "n.csv", **options}}
        model = starflow.run({"steps": [*steps, features, {"train": {"dim": 4}}]}).model
        assert model.names("entity") == expected
        assert model.predict(head="a", relation="r", keep_known=True)[0].label


def test_each_kind_of_node_may_have_its_own_file_and_ids(read, write):
    (
        write("nodes-1.csv", ":ID(User),name\n1,Ann\n"),
        write("nodes-2.csv", "title,:ID(Film),year\nUp,1,2009\n"),
    )
    write("edges.csv", ":START_ID(User),:END_ID(Film),:TYPE\n1,1,saw\n")
    shown = read("triples", "edges.csv", nodes="nodes-*.csv").all["triples.node_labels"]
    assert (shown.names.to_pylist(), shown.labels.to_pylist()) == (
        ["User:1", "Film:1"],
        ["Ann", "Up"],
    )


def test_headings_name_an_attribute_in_any_case_and_row_numbers_none(read, write):
    write("nodes-1.csv", "Unnamed: 0,id,Country\n0,a,SE\n1,c,SE\n2,d,SE\n")
    write("nodes-2.csv", "ID,COUNTRY\nb,SE\n")
    found = read("triples", [("a", "r", "b")], nodes="nodes-*.csv")
    assert bags(found.all["triples.nodes"]) == [{"country=SE"}] * 4


def test_a_node_that_no_edge_names_is_pointed_out(read, write):
    found = read("graph", [("a", "b")], nodes=write("n.csv", "id,size\na,1\nb,2\nTotal,3\n"))
    assert "1 of the names described are in no link, such as 'Total'" in found.notes


def test_nodes_as_vectors_or_as_a_mapping(read, write):
    np.savez("n.npz", names=["a", "b"], vectors=[[0.5, 1], [2, 0.25]])
    write("n.json", '{"a": {"kind": "x"}, "b": {"kind": "y"}}')
    for nodes, expected in (("n.npz", {"vector[0]", "vector[1]"}), ("n.json", {"y"})):
        features = read("triples", [("a", "r", "b")], nodes=nodes).all["triples.nodes"]
        assert (features.names.to_pylist(), bags(features)[1]) == (["a", "b"], expected)


@pytest.mark.parametrize(
    ("values", "kept"),
    [(["NO", "SE"], ["NO", "SE"]), (["no", "yes", "NA"], ["yes", "NA"]), (["0", ""], [])],
)
def test_only_a_flag_loses_its_off_value(read, values, kept):
    nodes = {"id": list("abc")[: len(values)], "x": values}
    features = read("triples", [("a", "r", "b")], nodes=nodes).all["triples.nodes"]
    assert set().union(*bags(features)) == {f"x={value}" for value in kept}


def test_lists_and_vectors_survive_a_csv_file(read):
    nodes = pd.DataFrame({"id": ["a", "b"], "tags": [["x", "it's, so"], []]})
    nodes["listed"], nodes["array"] = [[0.5, -1e-9], [2, 3]], list(np.eye(2, 40) - 0.25)
    nodes["note"] = ["[deleted]", "[1]"]
    nodes.to_csv("n.csv", index=False)
    direct, saved = (
        bags(read("triples", [("a", "r", "b")], nodes=source).all["triples.nodes"])
        for source in (nodes, "n.csv")
    )
    assert saved == direct
    assert saved[0] >= {"x", "it's, so", "listed[1]", "array[1]", "note=[deleted]"}
