"""Against a real Oxigraph server on loopback, at times behind a proxy that misbehaves."""

import json
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlencode

import pytest

import planted
import starflow
from starflow import StarflowError

EX = "https://example.org/"
GUESSES = f"{EX}guesses"
WITHHELD = [(f"person{i}", "works_at", f"firm{i}") for i in range(5)]
STORED = [fact for fact in planted.graph() if fact not in WITHHELD]


def post(url, **form):
    request = urllib.request.Request(
        url, urlencode(form).encode(), {"Accept": "application/sparql-results+json"}
    )
    with urllib.request.urlopen(request) as reply:
        return reply.read()


@pytest.fixture(scope="module", params=[[], ["--union-default-graph"]], ids=["plain", "union"])
def oxigraph(request):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    program = Path(sys.executable).with_name("oxigraph")
    with subprocess.Popen(
        [program, "serve", "--bind", f"127.0.0.1:{port}", *request.param]
    ) as process:
        for _ in range(200):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
        process.terminate()


@pytest.fixture
def server(oxigraph):
    triples = "".join(f"<{EX}{h}> <{EX}{r}> <{EX}{t}> .\n" for h, r, t in STORED)
    label = (
        f'<{EX}firm1> <http://www.w3.org/2000/01/rdf-schema#label> "Firm\\tOne" ; <{EX}size> 12 .'
    )
    post(
        f"{oxigraph}/update",
        update=f"DROP ALL ; INSERT DATA {{ GRAPH <{EX}facts> {{ {triples} {label} }} }}",
    )
    return oxigraph


@pytest.fixture
def proxy(server, monkeypatch):
    """Starts a proxy. `meddle(number, form, reply)` gives the body, or (status, headers, body)."""
    started, waits = [], []
    monkeypatch.setattr("starflow_plugins.rdf.endpoint.time.sleep", waits.append)

    def start(meddle):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = {
                    k: v[0]
                    for k, v in parse_qs(
                        self.rfile.read(int(self.headers["Content-Length"])).decode()
                    ).items()
                }
                own.seen.append(self.headers)
                answer = meddle(len(own.seen), form, lambda: post(server + self.path, **form))
                status, headers, body = answer if isinstance(answer, tuple) else (200, {}, answer)
                self.send_response(status)
                for header in (
                    {"Content-Type": "application/sparql-results+json"} | headers
                ).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        own = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        own.seen, own.waits, own.url = [], waits, f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, args=(0.01,)).start()
        started.append(own)
        return own

    yield start
    for each in started:
        each.shutdown()
        each.server_close()


def capped(number, form, reply):
    if "update" in form:
        return reply()
    results = json.loads(reply())
    del results.get("results", {"bindings": []})["bindings"][300:]
    return json.dumps(results).encode()


def failing(number, form, reply):
    """Caps its replies too, so that there are pages to fail between."""
    if number % 5 == 0:
        return 503, {"Retry-After": "7"}, b"busy"
    return capped(number, form, reply)[: -9 if number % 5 == 2 and "query" in form else None]


def facts(found):
    return {
        tuple(n.removeprefix(EX) for n in row.values()) for row in found.data.table().to_pylist()
    }


def select(server, query):
    return json.loads(post(f"{server}/query", query=query))["results"]["bindings"]


def whole_job(url, **write):
    return {
        "steps": [
            {
                "triples": {
                    "endpoint": f"{url}/query",
                    "prefixes": {"ex": EX},
                    "target": "ex:works_at",
                }
            },
            {"split": {"valid": 0.1, "test": 0}},
            {"train": planted.QUICK},
            "calibrate",
            "refit",
            {"discover": {"k": 5}},
            {"write": {"update": f"{url}/update", "graph": GUESSES} | write},
        ]
    }


@pytest.mark.parametrize("meddle", [None, capped, failing])
def test_one_workflow_finds_the_missing_facts_and_writes_them_back(server, proxy, read, meddle):
    url = proxy(meddle).url if meddle else server
    starflow.run(whole_job(url))
    found = select(server, f"SELECT * {{ GRAPH <{GUESSES}> {{ ?s <{EX}works_at> ?o }} }}")
    assert {(row["s"]["value"], row["o"]["value"]) for row in found} == {
        (EX + h, EX + t) for h, _, t in WITHHELD
    }
    assert (
        len(
            select(
                server, f"SELECT * {{ GRAPH <{GUESSES}> {{ ?s <urn:starflow:probability> ?p }} }}"
            )
        )
        == 5
    )

    everything = "SELECT ?g ?s ?p ?o { GRAPH ?g { ?s ?p ?o } } ORDER BY ?g ?s ?p ?o"
    before = select(server, everything)
    starflow.run(whole_job(url))
    assert select(server, everything) == before
    assert facts(read("triples", f"{url}/query")) == set(STORED)
    assert facts(
        read("triples", endpoint=f"{url}/query", query="SELECT ?a ?b ?c { GRAPH ?g { ?a ?b ?c } }")
    ) == set(STORED)


def test_a_guess_that_someone_asserted_is_a_fact(server, read):
    starflow.run(whole_job(server))
    post(
        f"{server}/update",
        update=f"INSERT DATA {{ GRAPH <{EX}more> {{ <{EX}person0> <{EX}works_at> <{EX}firm0> }} }}",
    )
    assert facts(read("triples", f"{server}/query")) == {*STORED, WITHHELD[0]}


def test_a_graph_of_asserted_facts_is_never_written_to(server):
    with pytest.raises(StarflowError, match="holds facts that are not predictions"):
        starflow.run(whole_job(server, graph=f"{EX}facts", replace=True))
    assert len(select(server, "SELECT * { GRAPH ?g { ?s ?p ?o } }")) == len(STORED) + 2


def test_the_guard_holds_where_queries_go_to_another_store(server, proxy):
    empty = proxy(lambda *_: b'{"head": {}, "boolean": false}')
    with pytest.raises(StarflowError, match="`update` is another store"):
        starflow.run(whole_job(server, graph=f"{EX}facts", replace=True, endpoint=empty.url))
    assert len(select(server, "SELECT * { GRAPH ?g { ?s ?p ?o } }")) == len(STORED) + 2


def test_replace_drops_only_predictions(server):
    job = whole_job(server, replace=True)
    starflow.run(job)
    post(f"{server}/update", update=f"INSERT DATA {{ GRAPH <{GUESSES}> {{ <{EX}a> <{EX}b> 1 }} }}")
    job["steps"][-2] = {"discover": {"k": 2}}
    starflow.run(job)
    for pattern, count in [(f"?s <{EX}works_at> ?o", 2), (f"?s <{EX}b> ?o", 1)]:
        assert len(select(server, f"SELECT * {{ GRAPH <{GUESSES}> {{ {pattern} }} }}")) == count


def test_a_query_of_ones_own(server, read):
    query = f"# mine\nPREFIX ex: <{EX}>\n"
    query += "SELECT ?z (ex:home AS ?y) ?x { GRAPH ?g { ?z ex:lives_in ?x } }"
    found = facts(read("triples", endpoint=f"{server}/query", query=query, page=50))
    assert found == {(h, "home", t) for h, r, t in STORED if r == "lives_in"}
    assert read("triples", f"{server}/query").all["triples.names"].labels.to_pylist() == [
        "Firm\tOne"
    ]
    for wrong, message in [
        ("SELECT ?s { ?s ?p ?o }", "three variables"),
        ("SELECT ?s ?p ?o {", "HTTP 400"),
        ("DROP ALL", "must be a SELECT"),
    ]:
        with pytest.raises(StarflowError, match=message):
            read("triples", endpoint=f"{server}/query", query=wrong)


@pytest.mark.parametrize("offset", ["OFFSET 0", "OFFSET 9999"])
def test_a_graph_that_cannot_be_read_whole_is_refused(proxy, read, offset):
    def lost(number, form, reply):
        form["query"] = re.sub(r"OFFSET [1-9]\d*", offset, form["query"])
        return capped(number, form, reply)

    with pytest.raises(StarflowError, match=r"counts 1,077 rows but gave 300"):
        read("triples", f"{proxy(lost).url}/query")


def test_retries_are_bounded_and_honour_retry_after(proxy, read):
    down = proxy(lambda *_: (503, {"Retry-After": "7"}, b"busy"))
    with pytest.raises(StarflowError, match="failed after 3 tries: HTTP 503"):
        read("triples", f"{down.url}/query", retries=2)
    assert down.waits == [7, 7]


def test_a_silent_server_times_out(read):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(StarflowError, match="timed out"),
    ):
        read("triples", f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.1, retries=0)


def test_credentials_stay_with_their_host_and_are_never_shown(proxy, read, command, monkeypatch):
    monkeypatch.setenv("STARFLOW_SPARQL_TOKEN", "sesame")
    other = proxy(lambda number, form, reply: reply())
    moved = proxy(lambda *_: (307, {"Location": f"{other.url}/query"}, b""))
    result = command(
        "train", "triples", f"{moved.url}/query", "--set", "train.preset=fast", "--out", "run"
    )
    assert {headers["Authorization"] for headers in moved.seen} == {"Bearer sesame"}
    assert {headers["Authorization"] for headers in other.seen} == {None}
    assert not any(b"sesame" in path.read_bytes() for path in Path("run").iterdir())
    assert other.url.encode() not in Path("run/model.safetensors").read_bytes()
    assert moved.url.encode() not in Path("run/model.safetensors").read_bytes()

    echo = proxy(lambda *_: (401, {}, b"Bearer sesame is wrong"))
    refused = command("train", "triples", f"{echo.url}/query", status=2)
    inline = command("train", "triples", echo.url.replace("//", "//me:sesame@"), status=2)
    assert "STARFLOW_SPARQL_TOKEN" in refused.err
    assert "sesame" not in result.err + refused.err + inline.err
