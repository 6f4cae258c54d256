"""The protocol: retries, redirects, credentials, and the replies of other stores."""

import socket
from dataclasses import replace
from pathlib import Path

import pytest

from starflow import StarflowError

from .proxies import Reply, Request, capped
from .stored import EX, FACTS, TURTLE, facts, predicted, write_rows


def authorizations(proxy):
    return {request.headers.get("Authorization") for request in proxy.seen}


def test_retries_are_bounded_and_honour_retry_after(oxigraph, proxy, read, waits):
    down = proxy(oxigraph, lambda request: Reply(b"busy", 503, {"Retry-After": "7"}))
    with pytest.raises(StarflowError, match="failed after 3 tries: HTTP 503"):
        read("triples", down.endpoint, retries=2)
    assert waits == [7, 7]
    later = {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}
    with pytest.raises(StarflowError, match="asks for a wait of"):
        read("triples", proxy(oxigraph, lambda request: Reply(b"", 429, later)).endpoint)


def test_a_silent_server_times_out(read):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(StarflowError, match="timed out"),
    ):
        read("triples", f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.1, retries=0)


@pytest.mark.parametrize(
    "damage",
    [
        lambda reply: replace(reply, cut=True),
        lambda reply: replace(reply, body=reply.body[:-9]),
        lambda reply: replace(reply, status=503),
        lambda reply: None,
    ],
    ids=["connection cut", "body cut", "busy", "no reply"],
)
def test_a_damaged_reply_loses_and_doubles_nothing(store, proxy, read, waits, damage):
    flaky = proxy(store, lambda r: damage(capped(r)) if r.number % 2 else capped(r))
    found = read("triples", flaky.endpoint)
    assert (facts(found), found.skipped) == (FACTS, {})
    assert len(waits) > len(FACTS) // 300


@pytest.mark.parametrize(("status", "headers"), [(200, {"X-SQL-State": "S1TAT"}), (206, {})])
def test_a_partial_reply_is_never_taken_as_whole(oxigraph, proxy, read, status, headers):
    def out_of_time(request):
        """The count is low too, so the rows add up to it."""
        if "COUNT" in request.text:
            low = request.forward().body.replace(b'"%d"' % (len(FACTS) + 2), b'"300"')
            return Reply(low, status, headers)
        return capped(request)

    with pytest.raises(StarflowError, match="its reply is partial"):
        read("triples", proxy(oxigraph, out_of_time).endpoint)


def test_qlevers_meta_after_the_results_is_ignored(oxigraph, proxy, read):
    meta = {"query-time-ms": 1, "result-size-total": 2}
    qlever = proxy(oxigraph, lambda r: r.forward().edited(lambda reply: reply.update(meta=meta)))
    assert facts(read("triples", qlever.endpoint)) == FACTS


def test_a_store_that_answers_only_in_xml_gives_the_same(oxigraph, proxy, read):
    oxigraph.load(f"{EX}more", f'<{EX}firm2> <{EX}at> [ <{EX}says> "hi"@en-GB, 3, "" ] .')
    xml = proxy(oxigraph, lambda request: request.forward("application/sparql-results+xml"))
    found, usual = read("triples", xml.endpoint), read("triples", oxigraph.endpoint)
    assert facts(found) == facts(usual) > FACTS
    assert found.all["triples.names"].labels.to_pylist() == ["Firm\tOne"]


def test_blazegraph_without_named_graphs_is_read_and_told_a_contact(oxigraph, proxy, read):
    def blazegraph(request):
        refusal = Reply(b"QuadsOperationInTriplesModeException", 400)
        return refusal if "GRAPH" in request.text else request.forward()

    oxigraph.change(f"INSERT DATA {{ {TURTLE} }}")
    store = proxy(oxigraph, blazegraph)
    assert facts(read("triples", store.endpoint, contact="ops@example.org")) == FACTS
    query = f"SELECT ?s ?p ?o {{ ?s ?p ?o FILTER (?p = <{EX}speaks>) }}"
    assert (
        len(facts(read("triples", store.endpoint, query=query, contact="ops@example.org"))) == 120
    )
    assert all(r.headers["User-Agent"].endswith(" (ops@example.org)") for r in store.seen)
    with pytest.raises(StarflowError, match="in ASCII"):
        read("triples", store.endpoint, contact="ops\r\nCookie: a")


def test_a_web_page_is_no_result(oxigraph, proxy, read):
    page = proxy(oxigraph, lambda request: Reply(b"<html>", headers={"Content-Type": "text/html"}))
    with pytest.raises(StarflowError, match="answers with text/html"):
        read("triples", page.endpoint)


def test_credentials_stay_with_their_origin_and_are_never_kept(
    oxigraph, proxy, command, credentials
):
    other = proxy(oxigraph, Request.forward)
    moved = proxy(oxigraph, lambda request: Reply(b"", 302, {"Location": other.endpoint}))
    credentials(origin=moved.origin, token="sesame")
    result = command("train", "triples", moved.endpoint, "--set", "train.preset=fast", "--out", "r")
    assert (authorizations(moved), authorizations(other)) == ({"Bearer sesame"}, {None})
    assert "sesame" not in result.err
    assert not any(b"sesame" in path.read_bytes() for path in Path("r").iterdir() if path.is_file())
    assert b"127.0.0.1" not in Path("r/model.safetensors").read_bytes()


@pytest.mark.parametrize("secrets", [{"token": "sesame"}, {"user": "me", "password": "sesame"}])
def test_a_workflow_cannot_send_credentials_elsewhere(oxigraph, proxy, read, credentials, secrets):
    mine, other = proxy(oxigraph, Request.forward), proxy(oxigraph, Request.forward)
    credentials(**secrets)
    with pytest.raises(StarflowError, match="set STARFLOW_SPARQL_ORIGIN"):
        read("triples", other.endpoint)
    credentials(origin=mine.endpoint)
    assert any("credentials are for" in note for note in read("triples", other.endpoint).notes)
    write_rows(predicted(1), mine, update=other.update)
    assert authorizations(other) == {None}
    assert authorizations(mine) == {"Bearer sesame" if "token" in secrets else "Basic bWU6c2VzYW1l"}


def test_credentials_are_never_shown(oxigraph, proxy, command, credentials):
    echo = proxy(oxigraph, lambda request: Reply(b"Bearer sesame is wrong", 401))
    assert "STARFLOW_SPARQL_TOKEN" in command("train", "triples", echo.endpoint, status=2).err
    credentials(origin=echo.origin, token="sesame")
    refused = command("train", "triples", echo.endpoint, status=2)
    inline = command("train", "triples", echo.endpoint.replace("//", "//me:sesame@"), status=2)
    assert "Bearer *** is wrong" in refused.err
    assert "sesame" not in refused.err + inline.err


def test_credentials_need_https_beyond_this_machine(oxigraph, read, credentials):
    credentials(origin="http://store.example", token="sesame")
    with pytest.raises(StarflowError, match="unencrypted"):
        read("triples", oxigraph.endpoint)
    credentials(plain_http="1")
    assert facts(read("triples", oxigraph.endpoint)) == FACTS


def test_virtuoso_takes_digest(virtuoso, read, credentials):
    guarded = f"{virtuoso.endpoint}-auth"
    credentials(origin=guarded, user="dba", password="wrong")
    with pytest.raises(StarflowError, match="HTTP 401"):
        read("triples", guarded)
    credentials(password="dba")
    assert facts(read("triples", guarded)) == FACTS
    write_rows(predicted(3), virtuoso, endpoint=guarded, update=guarded)
    assert virtuoso.count("?statement <urn:starflow:score> ?score") == 3


def test_an_update_follows_no_redirect_to_another_origin(oxigraph, proxy):
    other = proxy(oxigraph, Request.forward)
    moved = proxy(oxigraph, lambda request: Reply(b"", 307, {"Location": other.update}))
    with pytest.raises(StarflowError, match="redirects to"):
        write_rows(predicted(1), oxigraph, update=moved.update)
    assert other.seen == []
