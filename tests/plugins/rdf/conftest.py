from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from . import proxies, servers
from .stored import DATA, EX, TURTLE


@pytest.fixture(scope="session")
def running():
    """Gives a server by name, and starts it when it is first asked for."""
    starters = {
        "oxigraph": servers.oxigraph,
        "union": lambda: servers.oxigraph("--union-default-graph"),
        "virtuoso": servers.virtuoso,
    }
    started = {}

    def server(name):
        if name == "virtuoso" and not servers.has_virtuoso():
            pytest.skip("needs virtuoso-t on PATH")
        if name not in started:
            started[name] = stack.enter_context(starters[name]())
        return started[name]

    with ExitStack() as stack:
        yield server


def _with_only_the_data(server, name):
    if name == "virtuoso":  # which must keep its system graphs
        graphs = server.select("SELECT DISTINCT ?g { GRAPH ?g { ?s ?p ?o } }")
        for graph in (row["g"] for row in graphs if row["g"].startswith(EX)):
            server.change(f"CLEAR GRAPH <{graph}>")
    else:
        server.change("DROP ALL")
    server.load(DATA, TURTLE)
    return server


@pytest.fixture(params=["oxigraph", "union", "virtuoso"])
def store(running, request):
    return _with_only_the_data(running(request.param), request.param)


@pytest.fixture
def oxigraph(running):
    return _with_only_the_data(running("oxigraph"), "oxigraph")


@pytest.fixture
def virtuoso(running):
    return _with_only_the_data(running("virtuoso"), "virtuoso")


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, which are noted and not taken."""
    from starflow_plugins.rdf import endpoint

    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, time=endpoint.time.time)
    monkeypatch.setattr(endpoint, "time", clock)
    return pauses


@pytest.fixture
def proxy(waits):
    with ExitStack() as stack:
        yield lambda server, meddle: stack.enter_context(proxies.proxy(server, meddle))


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    """Sets them. Those of whoever runs the tests are never used."""
    for name in ("ORIGIN", "TOKEN", "USER", "PASSWORD", "PLAIN_HTTP"):
        monkeypatch.delenv(f"STARFLOW_SPARQL_{name}", raising=False)

    def credentials(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"STARFLOW_SPARQL_{name.upper()}", value)

    return credentials
