"""The layouts of other tools, and what they state about their edges."""

import json

import pytest

import starflow


def rows(found):
    return [tuple(row.values()) for row in found.data.table().to_pylist()]


APOC = '"_id","_labels","name","_start","_end","_type"\n"a",":X:Y","Ann",,,\n,,,"a","b","r"\n'
APOC_JSON = [
    {"type": "node", "id": "a", "labels": ["X", "Y"], "properties": {"name": "Ann"}},
    {"type": "relationship", "id": "0", "label": "r", "start": {"id": "a"}, "end": {"id": "b"}},
]
ONE_FACT = {
    "kgx.tsv": "id\tsubject\trelation\tpredicate\tobject\tsource\ne\ta\tRO:1\tr\tb\tdb\n",
    "kgtk.tsv": 'id\tnode1\tlabel\tnode2\ne\ta\tr\tb\nf\ta\tname\t"Ann"\ng\ta\tage\t7\n',
    "recbole.kg": "head_id:token\trelation_id:token\ttail_id:token\na\tr\tb\n",
    "neptune.csv": "~id,~from,~to,~label,dist:Int\ne,a,b,r,7\n",
    "neo4j.csv": ":START_ID,role,:END_ID,:TYPE\na,lead,b,r\n",
    "apoc.csv": APOC,
    "apoc.json": "\n".join(map(json.dumps, APOC_JSON)),
    "train2id.txt": "1\na b r\n",
}


@pytest.mark.parametrize("name", ONE_FACT)
def test_each_dialect_of_facts(read, write, name):
    assert rows(read("triples", write(name, ONE_FACT[name]))) == [("a", "r", "b")]


MARKET = "%%MatrixMarket matrix coordinate"
BOTH = [("1", "2"), ("2", "1")]


@pytest.mark.parametrize(
    ("content", "edges", "directed"),
    [
        ("# Directed graph: x\n# FromNodeId\tToNodeId\n1\t2\n2\t1\n", BOTH, True),
        ("# Undirected graph: x\n1\t2\n2\t1\n", BOTH[:1], False),
        ("% asym unweighted\n1 2\n2 1\n", BOTH, True),
        ("% sym posweighted\n% 1 2 2\n1\t2 3 1700000000\n", [("1", "2", 3, 1700000000)], False),
        ("% bip unweighted\n1 1\n", [("row:1", "column:1")], False),
        ("% sym signed\n1 2 1\n2 3 -1\n", BOTH[:1], False),
        (f"{MARKET} pattern general\n% a note\n2 2 2\n1 2\n2 1\n", BOTH, True),
        (f"{MARKET} real symmetric\n2 2 1\n2 1 0.5\n", [("2", "1", 0.5)], False),
        (f"{MARKET} pattern general\n2 20 1\n1 1\n", [("row:1", "column:1")], True),
        ("Source,Target,Type\n1,2,Undirected\n", BOTH[:1], False),
        (
            "Source,Target,Type\n1,2,Undirected\n2,3,Directed\n",
            [BOTH[0], ("2", "3"), BOTH[1]],
            True,
        ),
        (":START_ID(User),:END_ID(Film)\n1,1\n", [("User:1", "Film:1")], True),
    ],
)
def test_what_an_edge_list_states_is_kept(read, write, content, edges, directed):
    found = read("graph", write("g.txt", content))
    assert (rows(found), found.data.symmetric) == (edges, not directed)


def test_a_matrix_of_ratings_keeps_its_ids(read, write):
    found = read("ratings", write("r.mtx", f"{MARKET} real general\n2 3 2\n1 1 5\n1 3 2\n"))
    assert rows(found) == [("1", "1", 1), ("1", "3", 0)]


@pytest.mark.parametrize(
    ("column", "true", "false"),
    [("negated", "", "True"), ("label", "1", "-1"), ("decision", "accepted", "rejected")],
)
def test_denied_rows_become_false_facts(read, write, column, true, false):
    write("f.csv", f"subject,predicate,object,{column}\na,r,b,{true}\nb,r,a,{false}\n")
    found = read("triples", "f.csv")
    assert rows(found) == [("a", "r", "b")]
    assert (list(found.data.false_facts.head), list(found.data.false_facts.tail)) == ([1], [0])


def test_a_negation_far_down_a_file_counts(read, write):
    true = "".join(f"a{i},r,b,\n" for i in range(600))
    found = read("triples", write("f.csv", f"subject,predicate,object,negated\n{true}b,r,a0,True"))
    assert (found.used["train"], len(found.data.false_facts)) == (600, 1)


def test_decisions_add_true_and_false_facts(read, write):
    write(
        "d.csv", "head,relation,tail,score,decision\nb,r,c,1,accepted\nc,r,a,1,rejected\nx,r,y,1,\n"
    )
    found = read("triples", [("a", "r", "b")], decisions="d.csv")
    assert rows(found) == [("a", "r", "b"), ("b", "r", "c")]
    assert len(found.data.false_facts) == found.skipped["has no decision"]["count"] == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("n.csv", "~id,~label,name:String\na,X;Y,Ann\n"),
        ("n.csv", "name,key:ID,:LABEL,note:IGNORE\nAnn,a,X;Y,secret\n"),
        ("n.tsv", "name\tid\tcategory\tmore\nAnn\ta\tX|Y\n"),
        ("n.csv", "id,code,name,kind\n7,a,Ann,X|Y\n"),
        ("n.csv", APOC),
        ("n.json", ONE_FACT["apoc.json"]),
    ],
)
def test_each_dialect_of_nodes(write, name, content):
    steps = [{"triples": {"path": [("a", "r", "b"), ("a", "s", "b")]}}]
    data = starflow.run({"steps": [*steps, {"features": {"path": write(name, content)}}]}).data
    assert data["features"].names.to_pylist() == ["a"]
    assert sorted(data["features"].bags.to_arrow()[0].as_py()) == ["X", "Y", "ann"]
    assert data["features.names"].labels.to_pylist() == ["Ann"]
