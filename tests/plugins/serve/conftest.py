import socket
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn

import planted
import starflow
from starflow_plugins.serve.app import application
from starflow_plugins.serve.served import Watched

MARKUP = "<img src=x onerror=document.title='run'>"


@contextmanager
def serving(path, token="", **options):
    """A client of a real server on loopback."""
    config = uvicorn.Config(application(Watched(path, **options), token), log_config=None)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(serving(*given, **options))


@pytest.fixture(scope="session")
def facts():
    """One town's name is markup. Some facts are missing, to be discovered."""
    whole = [tuple(MARKUP if n == "town0" else n for n in fact) for fact in planted.graph(72, 6)]
    return [fact for i, fact in enumerate(whole) if i % 10]


@pytest.fixture(scope="session")
def graph_run(facts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    starflow.train("triples", facts, **planted.QUICK).save(folder)
    return folder


@pytest.fixture(scope="session")
def plain_run(trained):
    return trained.folder.path


@pytest.fixture(scope="session")
def text_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    starflow.train("text", planted.texts(), preset="fast").save(folder)
    return folder


@pytest.fixture(scope="session")
def ratings_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ratings")
    starflow.train("ratings", planted.ratings(), preset="fast").save(folder)
    return folder


@pytest.fixture(scope="session")
def network_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    starflow.train("graph", planted.edges(), preset="fast").save(folder)
    return folder
