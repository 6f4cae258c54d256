"""Real SPARQL servers on loopback, each with an empty database of its own."""

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

# The limits under [SPARQL] are the stock ones, as in Debian's virtuoso.ini.
VIRTUOSO_INI = """
[Parameters]
ServerPort = 127.0.0.1:{sql_port}
DisableUnixSocket = 1
CaseMode = 2
NumberOfBuffers = 100000
MaxQueryMem = 2G
[HTTPServer]
ServerPort = 127.0.0.1:{http_port}
ServerThreads = 10
[SPARQL]
ResultSetMaxRows = 10000
MaxQueryCostEstimationTime = 400
MaxQueryExecutionTime = 60
"""
OPEN_TO_UPDATES = (
    "GRANT SPARQL_UPDATE TO \"SPARQL\"; DB.DBA.RDF_DEFAULT_USER_PERMS_SET('nobody', 7);"
)


@dataclass(frozen=True)
class Server:
    """The addresses for queries, for updates and for the Graph Store Protocol."""

    endpoint: str
    update: str
    graph_store: str
    pid: int

    def load(self, graph: str, turtle: str | bytes) -> None:
        httpx.post(
            self.graph_store,
            params={"graph": graph},
            content=turtle,
            headers={"Content-Type": "text/turtle"},
            timeout=600,
        ).raise_for_status()

    def change(self, update: str) -> None:
        httpx.post(self.update, data={"update": update}, timeout=600).raise_for_status()

    def select(self, query: str) -> list[dict[str, str]]:
        accept = {"Accept": "application/sparql-results+json"}
        reply = httpx.post(self.endpoint, data={"query": query}, headers=accept, timeout=600)
        rows = reply.raise_for_status().json()["results"]["bindings"]
        return [{name: term["value"] for name, term in row.items()} for row in rows]

    def count(self, pattern: str) -> int:
        return int(self.select(f"SELECT (COUNT(*) AS ?n) {{ {pattern} }}")[0]["n"])


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


@contextmanager
def _serving(command: list[str], port: int, folder: str) -> Iterator[int]:
    log = Path(folder, "server.log")
    with log.open("w") as file:
        process = subprocess.Popen(command, cwd=folder, stdout=file, stderr=file)
    try:
        while True:
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield process.pid
    finally:
        process.kill()
        process.wait()


@contextmanager
def oxigraph(*flags: str) -> Iterator[Server]:
    port, program = _free_port(), str(Path(sys.executable).with_name("oxigraph"))
    command = [program, "serve", "--bind", f"127.0.0.1:{port}", *flags]
    with TemporaryDirectory() as folder, _serving(command, port, folder) as pid:
        url = f"http://127.0.0.1:{port}"
        yield Server(f"{url}/query", f"{url}/update", f"{url}/store", pid)


def has_virtuoso() -> bool:
    return shutil.which("virtuoso-t") is not None


@contextmanager
def virtuoso() -> Iterator[Server]:
    """Anyone may update it. The account for /sparql-auth is dba, with the password dba."""
    sql_port, http_port = _free_port(), _free_port()
    program = Path(shutil.which("virtuoso-t") or "virtuoso-t")
    with TemporaryDirectory() as folder:
        settings = VIRTUOSO_INI.format(sql_port=sql_port, http_port=http_port)
        Path(folder, "virtuoso.ini").write_text(settings)
        with _serving([str(program), "+foreground"], http_port, folder) as pid:
            # Debian calls the client isql-vt.
            client = next(program.parent.glob("isql-vt"), program.with_name("isql"))
            login = [f"127.0.0.1:{sql_port}", "dba", "dba"]
            subprocess.run(
                [client, *login, f"exec={OPEN_TO_UPDATES}"], check=True, capture_output=True
            )
            url = f"http://127.0.0.1:{http_port}/sparql"
            yield Server(url, url, f"{url}-graph-crud", pid)
