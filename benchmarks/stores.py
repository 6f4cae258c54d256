"""Reading and writing through real servers: Oxigraph, and Virtuoso with its stock limits.

`virtuoso-t` must be on PATH. Times are processor seconds; the servers' are read from Linux's /proc.
"""

import argparse
import gzip
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from common import main, show

import starflow

sys.path.append(str(Path(__file__).parents[1] / "tests/plugins"))  # the tests' servers and proxy
from rdf.proxies import Reply, Request, proxy
from rdf.servers import Server, oxigraph, virtuoso

SERVERS = {"oxigraph": lambda: oxigraph("--location", "database"), "virtuoso": virtuoso}
EX, MUSIC = "https://example.org/", "http://stardog.com/tutorial/"
DATA, PREDICTIONS = f"{EX}data", f"{EX}predictions"
LOADED_AT_ONCE = 50_000


def read(**options: Any) -> Any:
    return starflow.run({"steps": [{"triples": options}]}).data["triples"].table()


def as_set(facts: Any) -> set[tuple[str, ...]]:
    return set(zip(*(column.to_pylist() for column in facts.columns), strict=True))


def processor_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def cutting(cuts: list[int]) -> Callable[[Request], Reply | None]:
    """Cuts every third page or batch. An update is cut on its way there or back, in turn."""

    def meddle(request: Request) -> Reply | None:
        if request.number % 3 or not (request.is_page or request.is_batch):
            return request.forward()
        cuts.append(request.number)
        if request.is_page:
            return replace(request.forward(), cut=True)
        if len(cuts) % 2:
            request.forward_half()
        else:
            request.forward()
        return None

    return meddle


def predict_writers(endpoint: str, update: str, seed: int) -> starflow.Run:
    steps = [
        {"triples": {"endpoint": endpoint, "target": f"{MUSIC}writer"}},
        {"train": {"preset": "fast"}},
        {"discover": {"k": 1000}},
        {"write": {"update": update, "graph": PREDICTIONS, "replace": True}},
    ]
    return starflow.run({"seed": seed, "steps": steps})


def music(options: argparse.Namespace) -> None:
    """Albums and songs are read; 1,000 predictions are written, then replaced over a bad line."""
    turtle = (options.data / "music/music.ttl.gz").read_bytes()
    while turtle.startswith(b"\x1f\x8b"):  # it is compressed twice
        turtle = gzip.decompress(turtle)
    Path("music.ttl").write_bytes(turtle)
    in_file = as_set(read(path="music.ttl"))
    writers = f"?song <{MUSIC}writer> ?writer"
    scores = f"GRAPH <{PREDICTIONS}> {{ ?statement <urn:starflow:score> ?score }}"
    # With a union for its default graph, Oxigraph too would show any fact that was asserted.
    servers = SERVERS | {"oxigraph": lambda: oxigraph("--union-default-graph")}
    for name, start in servers.items():
        with start() as server:
            server.load(DATA, turtle)
            facts, writers_before = read(endpoint=server.endpoint), server.count(writers)
            predict_writers(server.endpoint, server.update, seed=0)
            figures = {
                "facts": len(facts),
                "same as the file": as_set(facts) == in_file,
                "predictions": server.count(scores),
                "writer facts": [writers_before, server.count(writers)],
                "next read the same": read(endpoint=server.endpoint).equals(facts),
            }
            cuts: list[int] = []
            with proxy(server, cutting(cuts)) as line:
                run = predict_writers(server.endpoint, line.update, seed=1)
            latest = f"{scores} ?statement ?made_by <{run.metrics['provenance']['id']}>"
            after = {"cuts": len(cuts), "then": server.count(scores), "new": server.count(latest)}
            show(f"music {name}", figures | after)


def fact(number: int) -> tuple[str, str, str]:
    return f"{EX}e{number // 10}", f"{EX}r{number % 10}", f"{EX}e{number * 7919 % 99991}"


def million(options: argparse.Namespace) -> None:
    """The time to read a graph as it grows to a million triples; then that, over a bad line."""
    for name, start in SERVERS.items():
        with start() as server:
            loaded = 0
            for size in (250_000, 500_000, 1_000_000):
                for first in range(loaded, size, LOADED_AT_ONCE):
                    facts = map(fact, range(first, first + LOADED_AT_ONCE))
                    server.load(DATA, "".join(f"<{h}> <{r}> <{t}> .\n" for h, r, t in facts))
                loaded, before = size, (time.process_time(), processor_seconds(server))
                found = read(endpoint=server.endpoint)
                figures = {
                    "facts": len(found),
                    "client": time.process_time() - before[0],
                    "server": processor_seconds(server) - before[1],
                    "exact": as_set(found) == set(map(fact, range(size))),
                }
                show(f"million {name}", figures)
            cuts: list[int] = []
            with proxy(server, cutting(cuts)) as line:
                same = read(endpoint=line.endpoint).equals(found)
            show(f"million {name}", {"cuts": len(cuts), "same": same})


if __name__ == "__main__":
    main(__doc__, {"music": music, "million": million})
