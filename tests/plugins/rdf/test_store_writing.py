"""What is written to real stores, and to files."""

import hashlib
import json
from pathlib import Path

import pyoxigraph as ox
import pytest

import starflow
from starflow import StarflowError

from .proxies import Reply
from .stored import DATA, EX, FACTS, PREDICTIONS, PROV, RDF, facts, predicted, write_rows

ASSERT = {"assert": True}
SCORES = f"GRAPH <{PREDICTIONS}> {{ ?statement <urn:starflow:score> ?score }}"
ASSERTED = f"GRAPH <{PREDICTIONS}> {{ ?s <{EX}works_at> ?o }}"
TRIPLES_EACH = 7  # the type, the three terms, the score, the run and its time


def size(store, graph=PREDICTIONS):
    return store.count(f"GRAPH <{graph}> {{ ?s ?p ?o }}")


def heads(store):
    query = f"SELECT ?s {{ GRAPH <{PREDICTIONS}> {{ ?statement <{RDF}subject> ?s }} }}"
    return sorted(row["s"] for row in store.select(query))


def heads_of(rows):
    return sorted(row["head"] for row in rows)


def test_one_workflow_reads_a_store_and_writes_back(store, read):
    steps = [
        {"triples": {"endpoint": store.endpoint, "prefixes": {"ex": EX}, "target": "ex:knows"}},
        {"train": {"preset": "fast"}},
        {"discover": {"k": 5}},
        {"write": {"update": store.update, "graph": PREDICTIONS}},
    ]
    known = store.count(f"?s <{EX}knows> ?o")
    run = starflow.run({"steps": steps})
    assert heads(store) == heads_of(run.tables["discover"].to_pylist()) != []
    assert store.count(f"?s <{EX}knows> ?o") == known
    assert facts(read("triples", store.endpoint)) == FACTS


def test_a_statement_carries_its_figures_its_reason_and_its_run(store):
    reason = 'a "b" \\u0022 \\ é\n) } } ; DROP ALL #'
    run = write_rows(predicted(1, probability=0.25, paths=[reason, "a worse one"]), store)
    query = f"SELECT ?p ?o {{ GRAPH <{PREDICTIONS}> {{ ?s a <{RDF}Statement> ; ?p ?o }} }}"
    values = {row["p"]: row["o"] for row in store.select(query)}
    assert values == {
        f"{RDF}type": f"{RDF}Statement",
        f"{RDF}subject": f"{EX}person0",
        f"{RDF}predicate": f"{EX}works_at",
        f"{RDF}object": f"{EX}startup",
        "urn:starflow:score": "1.5",
        "urn:starflow:probability": "0.25",
        "urn:starflow:reason": reason,
        f"{PROV}wasGeneratedBy": run.metrics["provenance"]["id"],
        f"{PROV}generatedAtTime": run.metrics["provenance"]["time"],
    }
    assert store.count(ASSERTED) == 0


def test_writing_again_doubles_nothing_and_only_assert_asserts(store):
    write_rows(predicted(3) * 2, store, **ASSERT)
    assert (store.count(ASSERTED), size(store)) == (3, 1 + 3 + 3 * TRIPLES_EACH)
    write_rows(predicted(3, score=2.5, paths=[]), store)
    assert (store.count(ASSERTED), size(store)) == (0, 1 + 3 * TRIPLES_EACH)
    assert {row["score"] for row in store.select(f"SELECT * {{ {SCORES} }}")} == {"2.5"}


def test_a_thousand_predictions_are_written_and_counted(store):
    run = write_rows(predicted(1000), store)
    assert store.count(SCORES) == 1000
    assert any("1,000 predictions were read back" in note for note in run.notes)


@pytest.mark.parametrize("status", [400, 413, 500])
def test_batches_shrink_on_refusal(oxigraph, proxy, status):
    def limited(longest):
        return proxy(
            oxigraph, lambda r: Reply(b"", status) if len(r.text) > longest else r.forward()
        )

    write_rows(predicted(100), limited(20_000))
    assert heads(oxigraph) == heads_of(predicted(100))
    with pytest.raises(StarflowError, match=f"HTTP {status}"):
        write_rows(predicted(100), limited(1000))


@pytest.mark.parametrize("where", ["request", "reply"])
def test_an_update_that_is_cut_loses_and_doubles_nothing(store, proxy, waits, where):
    def cutting(request):
        if not (request.is_batch and request.number % 2):
            return request.forward()
        request.forward_half() if where == "request" else request.forward()
        return None

    write_rows(predicted(250), proxy(store, cutting))
    assert waits
    assert (heads(store), size(store)) == (heads_of(predicted(250)), 1 + 250 * TRIPLES_EACH)


def test_a_write_that_fails_midway_keeps_the_earlier_predictions(store, proxy):
    def dying(request):
        if f"<{EX}person249>" in request.text:
            return request.forward_half()
        return request.forward()

    earlier, later = predicted(5, first=900) + predicted(1, first=249), predicted(250)
    write_rows(earlier, store)
    with pytest.raises(StarflowError, match="failed after"):
        write_rows(later, proxy(store, dying), replace=True)
    assert heads(store) == heads_of(earlier + later[:200])
    write_rows(later, store, replace=True)
    assert (heads(store), size(store)) == (heads_of(later), 1 + 250 * TRIPLES_EACH)


def test_a_login_page_does_not_count_as_a_write(store, proxy):
    def login(request):
        page = Reply(b"<form>", headers={"Content-Type": "text/html"})
        return Reply(b"", 302, {"Location": "/login"}) if request.number % 2 else page

    with pytest.raises(StarflowError, match="shows nothing in"):
        write_rows(predicted(3), store, update=proxy(store, login).update)
    write_rows(predicted(3), store)
    with pytest.raises(StarflowError, match="shows 0 of the 3 predictions"):
        write_rows(predicted(3), store, update=proxy(store, login).update)


def test_a_graph_of_facts_is_never_written_to(store):
    with pytest.raises(StarflowError, match="holds facts that are not predictions"):
        write_rows(predicted(3), store, graph=DATA, replace=True, **ASSERT)
    assert size(store, DATA) == len(FACTS) + 2


def test_the_guard_holds_where_queries_go_to_another_store(store, proxy):
    """The other store has the graph as one of predictions, so every update is sent."""

    def other_store(request):
        request.text = request.text.replace(DATA, PREDICTIONS)
        return request.forward()

    rows = predicted(3)
    write_rows(rows, store)
    statement = f"<{statement_of(rows[0])}> <{RDF}subject> <{EX}person0>"
    store.load(DATA, f"{statement}; <{RDF}predicate> <{EX}lives_in>; <{RDF}object> <{EX}town0> .")
    other = proxy(store, other_store)
    with pytest.raises(StarflowError, match="`update` is another store"):
        write_rows(rows, store, endpoint=other.endpoint, graph=DATA, replace=True, **ASSERT)
    assert size(store, DATA) == len(FACTS) + 2 + 3


def statement_of(row):
    fact = f"<{row['head']}> <{row['relation']}> <{row['tail']}>"
    return f"urn:starflow:prediction:{hashlib.sha256(fact.encode()).hexdigest()[:32]}"


def test_replace_deletes_only_predictions(store):
    write_rows(predicted(5), store, **ASSERT)
    mine = f"<{EX}note> <{RDF}subject> <{EX}a> ; <{RDF}predicate> <{EX}b> ; <{RDF}object> 1 ."
    store.load(PREDICTIONS, f"<{EX}a> <{EX}b> 1 . {mine}")
    write_rows(predicted(2, first=4), store, replace=True, **ASSERT)
    assert (store.count(ASSERTED), size(store)) == (2, 1 + 2 + 2 * TRIPLES_EACH + 4)
    write_rows([], store, replace=True)
    assert size(store) == 1 + 4


def test_what_the_first_release_wrote_is_left_out_and_replaced(store, read):
    lines = [f"<{PREDICTIONS}> a <urn:starflow:Predictions> ."]
    for row in predicted(2):
        head, relation, tail = (f"<{row[role]}>" for role in ("head", "relation", "tail"))
        lines.append(
            f"{head} {relation} {tail} . <{statement_of(row)}> a <{RDF}Statement> ; "
            f"<{RDF}subject> {head} ; <{RDF}predicate> {relation} ; <{RDF}object> {tail} ; "
            "<urn:starflow:score> 1e0 ."
        )
    store.load(PREDICTIONS, "\n".join(lines))
    assert facts(read("triples", store.endpoint)) == FACTS
    write_rows(predicted(1), store, replace=True)
    assert (store.count(ASSERTED), size(store)) == (0, 1 + TRIPLES_EACH)


@pytest.mark.parametrize(
    ("name", "base", "iri"),
    [
        ("http://x/100%", None, "http://x/100%25"),
        ("http://x/é%20 [1]#a#b", EX, "http://x/é%20%20%5B1%5D#a%23b"),
        ("http://[::1]/a", None, "http://[::1]/a"),
        ("Note:Alien", EX, f"{EX}Note%3AAlien"),
        ("Note:Alien", None, "Note:Alien"),
        ("urn:isbn:1", EX, "urn:isbn:1"),
        ('a> } ; DROP ALL # "', EX, f"{EX}a%3E%20%7D%20%3B%20DROP%20ALL%20%23%20%22"),
    ],
)
def test_every_name_becomes_a_valid_iri(oxigraph, name, base, iri):
    write_rows(predicted(1, head=name), oxigraph, base=base, path="out.ttl")
    written = ox.parse(path="runs/written/out.ttl")
    assert [q.object.value for q in written if q.predicate.value == f"{RDF}subject"] == [iri]
    assert heads(oxigraph) == [iri]


@pytest.mark.parametrize("asserted", [False, True])
def test_quads_assert_only_if_asked_and_name_their_run(asserted):
    write_rows(predicted(2), path="out.nq", **{"assert": asserted})
    quads = list(ox.parse(path="runs/written/out.nq"))
    assert sum(q.predicate.value == f"{EX}works_at" for q in quads) == 2 * asserted
    metrics = json.loads(Path("runs/written/metrics.json").read_text())
    runs = {q.object.value for q in quads if q.predicate.value == f"{PROV}wasGeneratedBy"}
    assert runs == {metrics["provenance"]["id"]}
    assert f"assert: {json.dumps(asserted)}" in Path("runs/written/workflow.yaml").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "out.ttl", **ASSERT}, "`assert` needs a named graph"),
        ({"path": "out.nq", "graph": "http://x/100%"}, "not a valid IRI"),
        ({"path": "out.nq", "asert": True}, "did you mean assert "),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(StarflowError, match=message):
        write_rows(predicted(1), **options)
