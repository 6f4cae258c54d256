import gzip
import logging
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import planted
import starflow
from starflow import core
from starflow.cli.commands import main

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=core.LEVELS)
def level(request, monkeypatch):
    monkeypatch.setenv("STARFLOW_CPU", request.param)
    return request.param


@pytest.fixture
def every_thread(monkeypatch):
    """Small jobs then use all the threads that they are given."""
    monkeypatch.setattr("starflow.core.calls._WORK_A_THREAD", 1)
    monkeypatch.setattr("starflow.core.calls._WORK_TO_START", 1)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real data sets in ../shared")
    return SHARED


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(data) if name.lower().endswith(".gz") else data)
        return name

    return write


@pytest.fixture
def read():
    """Runs one adapter, and gives its data with the account of its reading."""

    def read(adapter, source=None, **options):
        options = options if source is None else {"path": source} | options
        run = starflow.run({"steps": [{adapter: options}]})
        return SimpleNamespace(data=run.data[adapter], all=run.data, **run.metrics["read"][adapter])

    return read


@pytest.fixture
def command(capfd):
    """Runs the command line in this process."""
    log = logging.getLogger("starflow")

    def command(*arguments, status=0):
        capfd.readouterr()
        try:
            main(list(map(str, arguments)))
            code = 0
        except SystemExit as error:
            code = error.code
        finally:
            log.handlers, log.propagate = [], True
        result = capfd.readouterr()
        assert code == status, result.err
        return result

    return command


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished run on the planted graph. Tests must not change it."""
    steps = [{"triples": {"path": planted.graph()}}, "split", {"train": planted.QUICK}, "evaluate"]
    return starflow.run({"steps": steps}, out=tmp_path_factory.mktemp("trained"))
