"""What is read from real stores."""

import re

import pytest

from starflow import StarflowError

from .proxies import Request, capped
from .stored import DATA, EX, FACTS, PREDICTIONS, facts, predicted, write_rows

ANY_GRAPH = "SELECT ?a ?b ?c { GRAPH ?g { ?a ?b ?c } }"


def load_many(store, count):
    many = {(f"a{i}", "next", f"b{i % 97}") for i in range(count)}
    store.load(f"{EX}many", "".join(f"<{EX}{h}> <{EX}{r}> <{EX}{t}> .\n" for h, r, t in many))
    return many


def test_pages_give_the_same_facts_in_the_same_order(store, read):
    store.load(f"{EX}copy", f"<{EX}person0> <{EX}lives_in> <{EX}town0> .")
    whole, paged = read("triples", store.endpoint), read("triples", store.endpoint, page=100)
    assert (facts(whole), whole.skipped) == (FACTS, {})
    assert paged.data.table().equals(whole.data.table())
    assert whole.all["triples.names"].labels.to_pylist() == ["Firm\tOne"]


def test_virtuoso_is_read_past_its_cap_and_never_asked_to_sort(virtuoso, proxy, read):
    many, watched = load_many(virtuoso, 21_000), proxy(virtuoso, Request.forward)
    assert facts(read("triples", watched.endpoint)) == FACTS | many
    assert sum(request.is_page for request in watched.seen) == 3
    assert not any(re.search("ORDER BY|DISTINCT", request.text) for request in watched.seen)


def test_virtuoso_can_be_read_sorted_past_its_cap(virtuoso, proxy, read):
    def unsteady(request):
        if "ORDER BY" not in request.text:
            request.text = re.sub(r"OFFSET \d+", "OFFSET 0", request.text)
        return request.forward()

    many = load_many(virtuoso, 11_000)
    assert facts(read("triples", proxy(virtuoso, unsteady).endpoint)) == FACTS | many


def test_a_store_that_keeps_only_the_outermost_order_is_read(oxigraph, proxy, read):
    def unsteady(request):
        if not re.search(r"ORDER BY [^}]* LIMIT", request.text):
            request.text = request.text.replace("OFFSET 300", "OFFSET 299")
        return capped(request)

    assert facts(read("triples", proxy(oxigraph, unsteady).endpoint)) == FACTS


@pytest.mark.parametrize("offset", ["OFFSET 0", "OFFSET 9999"])
def test_a_graph_that_cannot_be_read_whole_is_refused(oxigraph, proxy, read, offset):
    def lost(request):
        request.text = re.sub(r"OFFSET [1-9]\d*", offset, request.text)
        return capped(request)

    with pytest.raises(StarflowError, match=r"counts 1,082 rows but gave 300"):
        read("triples", proxy(oxigraph, lost).endpoint)


def test_a_fact_that_is_deleted_between_pages_hides_no_other(store, proxy, read):
    def changing(request):
        if request.text.endswith("OFFSET 300"):
            store.change(f"DELETE WHERE {{ GRAPH <{DATA}> {{ <{EX}person0> ?p ?o }} }}")
        return capped(request)

    found = facts(read("triples", proxy(store, changing).endpoint))
    assert found == {fact for fact in FACTS if fact[0] != "person0"}


def test_virtuosos_unchecked_terms_are_read(virtuoso, read):
    virtuoso.load(
        f"{EX}odd",
        f'<{EX}100%> <{EX}by> [ <{EX}at> <{EX}é> ] ; <{EX}is> "x"@zh-classical, "\\uD83D" .',
    )
    for page in (100, 10_000):
        found = read("triples", virtuoso.endpoint, page=page)
        (head, _, blank), (same, _, tail) = sorted(facts(found) - FACTS)
        assert (head, blank[:2], same, tail) == ("100%", "_:", blank, "é")
        assert "x" in found.all["triples.features"].bags.to_arrow().flatten().to_pylist()


def test_blank_nodes_that_each_reply_renames_are_kept_apart(oxigraph, proxy, read):
    def renaming(request):
        def rename(results):
            for row in results["results"]["bindings"]:
                row["o"]["value"] = "b0"

        return request.forward().edited(rename) if request.is_page else request.forward()

    oxigraph.load(f"{EX}more", f"<{EX}a> <{EX}by> [] . <{EX}b> <{EX}by> [] .")
    found = read("triples", proxy(oxigraph, renaming).endpoint, graphs=f"{EX}more", page=1)
    assert len({tail for _, _, tail in facts(found)}) == 2
    assert any("renames blank nodes" in note for note in found.notes)


@pytest.mark.parametrize("options", [{}, {"query": ANY_GRAPH}])
def test_virtuosos_system_graphs_are_left_out_with_a_note(virtuoso, read, options):
    found = read("triples", virtuoso.endpoint, **options)
    assert facts(found) == FACTS
    assert any("system graphs" in note for note in found.notes)


def test_the_default_graph_is_read_beside_the_named_ones(oxigraph, read):
    oxigraph.change(f"INSERT DATA {{ <{EX}a> <{EX}r> <{EX}b> }}")
    assert facts(read("triples", oxigraph.endpoint)) == {*FACTS, ("a", "r", "b")}
    assert facts(read("triples", oxigraph.endpoint, graphs="default")) == {("a", "r", "b")}


def test_graphs_are_chosen(store, read):
    store.load(f"{EX}more", f"<{EX}a> <{EX}r> <{EX}b> .")
    assert facts(read("triples", store.endpoint, graphs=f"{EX}more")) == {("a", "r", "b")}
    with pytest.raises(StarflowError, match="is not an IRI"):
        read("triples", store.endpoint, graphs=f"{EX}> }} #")


@pytest.mark.parametrize("asserted", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"query": ANY_GRAPH}, {"graphs": ["default", DATA, PREDICTIONS]}]
)
def test_predictions_are_never_read(store, read, asserted, options):
    before = read("triples", store.endpoint, **options).data.table()
    write_rows(predicted(5), store, **{"assert": asserted})
    assert read("triples", store.endpoint, **options).data.table().equals(before)


@pytest.mark.parametrize("options", [{}, {"query": ANY_GRAPH}])
def test_a_prediction_that_someone_accepted_is_a_fact(store, read, options):
    write_rows(predicted(5), store, **{"assert": True})
    store.load(f"{EX}accepted", f"<{EX}person0> <{EX}works_at> <{EX}startup> .")
    found = facts(read("triples", store.endpoint, **options))
    assert found == {*FACTS, ("person0", "works_at", "startup")}


def test_a_prediction_may_be_accepted_in_the_default_graph(oxigraph, read):
    write_rows(predicted(5), oxigraph, **{"assert": True})
    oxigraph.change(f"INSERT DATA {{ <{EX}person0> <{EX}works_at> <{EX}startup> }}")
    assert facts(read("triples", oxigraph.endpoint)) == {*FACTS, ("person0", "works_at", "startup")}


@pytest.mark.parametrize(("literals", "rows"), [(True, 122), (False, 121)])
def test_only_what_is_used_is_asked_for(store, proxy, read, literals, rows):
    sizes = []

    def counting(request):
        reply = request.forward()
        if request.is_page:
            reply.edited(lambda results: sizes.append(len(results["results"]["bindings"])))
        return reply

    endpoint = proxy(store, counting).endpoint
    found = read("triples", endpoint, relations=f"{EX}speaks", literals=literals)
    assert (len(facts(found)), sizes) == (120, [rows])
    assert found.all["triples.names"].labels.to_pylist() == ["Firm\tOne"]


def test_a_query_of_ones_own(store, read):
    query = f"# mine\nPREFIX ex: <{EX}>\n"
    query += "SELECT ?z (ex:home AS ?y) ?n { GRAPH ?g { ?z ex:lives_in ?n } }"
    found = facts(read("triples", endpoint=store.endpoint, query=query, page=50))
    assert found == {(h, "home", t) for h, r, t in FACTS if r == "lives_in"}
    for wrong, message in [
        ("SELECT ?s { ?s ?p ?o }", "three variables"),
        ("SELECT ?s ?p ?o {", "HTTP 400"),
        ("DROP ALL", "must be a SELECT"),
    ]:
        with pytest.raises(StarflowError, match=message):
            read("triples", endpoint=store.endpoint, query=wrong)
