import gzip
import re
import tarfile
from pathlib import Path

import pyoxigraph as ox
import pytest

import planted
import starflow
from starflow import StarflowError

EX = "https://example.org/"
TURTLE = f"""
@prefix ex: <{EX}> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
ex:v1.1 ex:next ex:v1.2 ; rdfs:label "erste"@de, "first \\"one\\" <x> ."@en-GB ; a ex:Version .
ex:v1.2 ex:next ex:v1.3 ; ex:says "{EX}v1.3" ; ex:size 7 ; a ex:Version ; ex:by [ ex:at ex:home ] .
ex:v1.3 ex:by [ ex:at ex:work ] ; rdfs:label "first again" .
"""


def facts(found):
    return {
        tuple(n.removeprefix(EX) for n in row.values()) for row in found.data.table().to_pylist()
    }


def spelt(form):
    return ox.serialize(ox.parse(TURTLE, ox.RdfFormat.TURTLE), format=getattr(ox.RdfFormat, form))


def test_iris_are_entities_and_literals_describe_them(read, write):
    found = read("triples", write("g.ttl", "\ufeff" + TURTLE))
    assert {("v1.1", "next", "v1.2"), ("v1.2", "next", "v1.3")} < facts(found)
    assert len(facts(found)) == 8
    assert found.all["triples.names"].labels.to_pylist() == ['first "one" <x> .', "first again"]
    assert {"erste", "first", f"{EX}size=7"} < set(
        found.all["triples.features"].bags.to_arrow().flatten().to_pylist()
    )


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("g.nt", "N_TRIPLES"),
        ("g.NQ.gz", "N_QUADS"),
        ("g.trig", "TRIG"),
        ("g.rdf", "RDF_XML"),
        ("g.jsonld", "JSON_LD"),
    ],
)
def test_each_format_gives_the_same_graph_and_blank_names(read, write, name, form):
    assert facts(read("triples", write(name, spelt(form)))) == facts(
        read("triples", write("g.ttl", TURTLE))
    )


def test_a_store_is_read_and_left_alone(read, write):
    store = ox.Store("store")
    store.load(TURTLE, ox.RdfFormat.TURTLE)
    store.flush()
    del store
    before = {path: path.read_bytes() for path in Path("store").iterdir()}
    assert facts(read("triples", "store")) == facts(read("triples", write("g.ttl", TURTLE)))
    assert {path: path.read_bytes() for path in Path("store").iterdir()} == before


def test_blank_nodes_of_two_files_stay_apart(read, write):
    write("a.nt", "<urn:a> <urn:p> _:x .\n"), write("b.nt", "<urn:b> <urn:p> _:x .\n")
    assert len(read("triples", "*.nt").data.names["entity"]) == 4


def test_relations_graphs_and_features_are_chosen(read, write):
    write("g.ttl", TURTLE)
    assert len(facts(read("triples", "g.ttl", relations="ex:next"))) == 2
    found = read(
        "triples", "g.ttl", exclude=["ex:by", "ex:size"], features="rdf:type", languages="en"
    )
    assert {relation for _, relation, _ in facts(found)} == {"next", "at"}
    words = set(found.all["triples.features"].bags.to_arrow().flatten().to_pylist())
    assert any(word.endswith(f"#type={EX}Version") for word in words)
    assert not words & {"erste", f"{EX}size=7"}
    write(
        "g.nq",
        "<urn:a> <urn:p> <urn:b> .\n<urn:a> <urn:p> <urn:c> <urn:g> .\n"
        '<urn:a> <urn:p> "x <urn:h>" _:g .\n',
    )
    assert facts(read("triples", "g.nq", graphs="urn:g")) == {("urn:a", "urn:p", "urn:c")}
    assert facts(read("triples", "g.nq", graphs="default")) == {("urn:a", "urn:p", "urn:b")}
    with pytest.raises(StarflowError, match=r"no relation .*did you mean"):
        read("triples", "g.ttl", relations="ex:nxt")


def test_prefixes_and_labels_serve_queries_and_blank_nodes_never_answer(command, write):
    command("train", "triples", write("g.ttl", TURTLE), "--set", "train.dim=16")
    out = command(
        "predict", "runs/g", "--head", "ex:v1.2", "--relation", "ex:by", "--keep-known"
    ).out
    assert re.search(r"ex:v1.3 +first again", out)
    assert "_:" not in out
    assert "did you mean ex:v1.2?" in command("neighbors", "runs/g", "v1.2", status=2).err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.nt", "<urn:a> <urn:p> <urn:b> .\n<urn:a> <urn:p> .\n", "g.nt, line 2: "),
        ("g.nt", '<urn:a> <urn:p> "only text" .\n', "no fact that links two nodes"),
        ("g.ttl", "", "no fact"),
        ("g.jsonld", '{"@context": "file:///context.json", "@id": "urn:a"}', "remote contexts"),
    ],
)
def test_a_file_without_usable_facts_says_why(read, write, name, content, message):
    with pytest.raises(StarflowError, match=message):
        read("triples", write(name, content))


@pytest.mark.parametrize("name", ["out.nq", "out.ttl"])
def test_written_predictions_are_never_read_back(read, write, name):
    graph = "".join(f"<{EX}{h}> <{EX}{r}> <{EX}{t}> .\n" for h, r, t in planted.graph())
    steps = [
        {"triples": {"path": write("g.nt", graph)}},
        {"train": planted.QUICK},
        {"discover": {"k": 7}},
        {"write": {"path": name}},
    ]
    starflow.run({"steps": steps}, out="run")
    written = list(ox.parse(path=f"run/{name}"))
    assert sum(quad.predicate.value == "urn:starflow:score" for quad in written) == 7
    assert facts(read("triples", ["g.nt", f"run/{name}"])) == set(planted.graph())


def test_names_that_are_no_iris_need_a_base_and_stay_text():
    odd = 'x> <urn:p> <urn:o> } ; DROP ALL # "'
    steps = [
        {"triples": {"path": [(odd, "r", "b"), ("c", "r", "d")]}},
        {"train": {"dim": 4}},
        {"predict": {"head": odd, "relation": "r"}},
    ]
    with pytest.raises(StarflowError, match="not an IRI; set `base`"):
        starflow.run({"steps": [*steps, {"write": {"path": "out.nq"}}]}, out="run")
    starflow.run(
        {"steps": [*steps, {"write": {"path": "out.nq", "base": EX, "assert": True}}]}, out="run"
    )
    subjects = {
        q.subject.value for q in ox.parse(path="run/out.nq") if q.predicate.value == f"{EX}r"
    }
    assert [s.startswith(f"{EX}x%3E%20") for s in subjects] == [True]


def test_the_w3c_suites(shared, read):
    with tarfile.open(shared / "data/w3c-rdf-tests/suites.tar.gz") as archive:
        archive.extractall(filter="data")
    outcomes = []
    for manifest in Path().glob("rdf-*/manifest.ttl"):
        store = ox.Store()
        store.load(path=manifest, base_iri="file:///")
        action = "<http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#action>"
        for kind, file in store.query(f"SELECT ?kind ?file {{ ?test a ?kind ; {action} ?file }}"):
            try:
                outcome = "read" * bool(read("triples", manifest.parent / file.value[8:]).used)
            except StarflowError as error:
                outcome = "refused" if re.search(r", line \d+: ", str(error)) else str(error)
            valid = outcome == "read" or "there is no fact" in outcome
            assert outcome == "refused" if "Negative" in kind.value else valid, file
            outcomes.append(outcome)
    assert (len(outcomes), outcomes.count("refused")) == (470, 157)


def test_schema_org_is_the_same_in_turtle_and_quads(shared, read):
    stem = shared / "data/schemaorg/schemaorg-current-https"
    turtle, quads = (facts(read("triples", f"{stem}.{form}.gz")) for form in ("ttl", "nq"))
    assert turtle == quads
    assert len(quads) == len(
        re.findall(rb"(?m)^\S+ \S+ <", gzip.decompress(Path(f"{stem}.nq.gz").read_bytes()))
    )
