"""Reading and writing through real servers: Oxigraph, and Virtuoso with its stock limits.

`virtuoso-t` must be on PATH. Times are processor seconds; the servers' are read from Linux's /proc.
"""

import argparse
import gzip
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import networkx
from common import main, show

import starflow

sys.path.append(str(Path(__file__).parents[1] / "tests/plugins"))  # the tests' servers and proxy
from rdf.proxies import Reply, Request, proxy
from rdf.servers import Server, oxigraph, virtuoso

SERVERS = {"oxigraph": lambda: oxigraph("--location", "database"), "virtuoso": virtuoso}
EX, MUSIC = "https://example.org/", "http://stardog.com/tutorial/"
DATA, PREDICTIONS = f"{EX}data", f"{EX}predictions"
LOADED_AT_ONCE = 50_000
SUBCLASS = "http://www.w3.org/2000/01/rdf-schema#subClassOf"
WORKFLOW = Path(__file__).absolute().parents[1] / "workflows/store.yaml"
Fact = tuple[str, ...]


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


def music_file(options: argparse.Namespace) -> bytes:
    turtle = (options.data / "music/music.ttl.gz").read_bytes()
    while turtle.startswith(b"\x1f\x8b"):  # it is compressed twice
        turtle = gzip.decompress(turtle)
    Path("music.ttl").write_bytes(turtle)
    return turtle


def music(options: argparse.Namespace) -> None:
    """Albums and songs are read; 1,000 predictions are written, then replaced over a bad line."""
    turtle = music_file(options)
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


def change(server: Server, verb: str, facts: Iterable[Fact]) -> None:
    triples = " ".join(f"<{h}> <{r}> <{t}> ." for h, r, t in facts)
    server.change(f"{verb} DATA {{ GRAPH <{DATA}> {{ {triples} }} }}")


def listed(run: starflow.Run) -> list[Fact]:
    return [(r["head"], r["relation"], r["tail"]) for r in run.tables["discover"].to_pylist()]


def weekly_run(server: Server, out: str, *settings: str) -> tuple[starflow.Run, float]:
    """workflows/store.yaml, and its processor seconds."""
    options = [f"triples.endpoint={server.endpoint}", f"write.update={server.update}"]
    options += [f"triples.target={MUSIC}writer", *settings]
    started = time.process_time()
    run = starflow.run(WORKFLOW, out=out, set=options, threads=1)
    return run, time.process_time() - started


def hidden_mrr(model: str, known: Iterable[Fact], hidden: list[Fact]) -> float:
    data = {"train": sorted(known), "test": hidden}
    steps = [{"triples": data}, {"load": {"path": model}}, {"evaluate": {"unseen": "miss"}}]
    return starflow.run({"steps": steps}).metrics["tasks"]["triples"]["test"]["mrr"]


def weeks(options: argparse.Namespace) -> None:
    """Each week the store gains 2% of its facts and loses 50, and the 100 best predictions are
    reviewed: those still to come are accepted. A tenth of the `writer` facts is hidden throughout,
    and is not reviewed."""
    turtle, random = music_file(options), Random(0)
    facts = sorted(as_set(read(path="music.ttl")))
    writers = [each for each in facts if each[1] == f"{MUSIC}writer"]
    hidden = random.sample(writers, len(writers) // 10)
    unseen, week = set(hidden), len(facts) // 50
    facts = [each for each in facts if each not in unseen]
    random.shuffle(facts)
    coming, stored = facts[: 3 * week], facts[3 * week :]
    accepted: set[Fact] = set()
    rejected: set[Fact] = set()
    with oxigraph() as server:
        server.load(DATA, turtle)
        change(server, "DELETE", hidden + coming)
        run, first = weekly_run(server, "week0")
        show("weeks 0", {"seconds": first, "mrr": hidden_mrr("week0", stored, hidden)})
        for i in (1, 2, 3):
            reviewed = [each for each in listed(run) if each not in unseen][:100]
            verdicts = {each: "accepted" if each in coming else "rejected" for each in reviewed}
            rows = [f"{h}\t{r}\t{t}\t{verdict}\n" for (h, r, t), verdict in verdicts.items()]
            Path(f"decisions{i}.tsv").write_text("head\trelation\ttail\tverdict\n" + "".join(rows))
            accepted |= {each for each in reviewed if each in coming}
            rejected |= set(reviewed) - accepted
            added, removed = coming[(i - 1) * week : i * week], stored[:50]
            change(server, "INSERT", added)
            change(server, "DELETE", removed)
            stored = stored[50:] + added
            # The update gets only this week's decisions, and the fresh run all of them.
            given = f"triples.decisions={Path.cwd()}/decisions"
            start = f"train.start_from={Path.cwd()}/week{i - 1}"
            run, seconds = weekly_run(server, f"week{i}", f"{given}{i}.tsv", start)
            weekly_run(server, f"fresh{i}", f"{given}*.tsv")
            known = {*stored, *accepted}
            figures = {
                "share of the time": seconds / first,
                "mrr": hidden_mrr(f"week{i}", known, hidden),
                "fresh": hidden_mrr(f"fresh{i}", known, hidden),
                "decided": [len(accepted), len(rejected)],
                "listed again": len((accepted | rejected) & set(listed(run))),
                "new in the list": run.metrics["discover"]["new"],
            }
            show(f"weeks {i}", figures)


def schema(options: argparse.Namespace) -> None:
    """schema.org's 100 best new `subClassOf` facts, checked by networkx."""
    data = {"path": options.data / "schemaorg/schemaorg-current-https.ttl.gz", "target": SUBCLASS}
    steps = [{"triples": data}, "split", "train", "rerank", "refit", {"discover": {"k": 100}}]
    found = [(head, tail) for head, _, tail in listed(starflow.run({"steps": steps}))]
    classes = networkx.DiGraph((h, t) for h, r, t in as_set(read(**data)) if r == SUBCLASS)
    classes.add_nodes_from(name for pair in found for name in pair)
    figures = {
        "listed": len(found),
        "entailed": sum(networkx.has_path(classes, head, tail) for head, tail in found),
    }
    classes.add_edges_from(found)
    cycles = sum(networkx.has_path(classes, tail, head) for head, tail in found)
    show("schema.org", figures | {"on a cycle, with all added": cycles})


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
    main(__doc__, {"music": music, "weeks": weeks, "schema": schema, "million": million})
