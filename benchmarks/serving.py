"""A model at work: `starflow serve` under load, and `tune` against the default settings.

In `load`, 16 clients on loopback ask FB15k-237's test queries. The server's processor seconds and
memory are read from Linux's /proc.
"""

import argparse
import asyncio
import json
import os
import re
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from common import STARFLOW, THREADS, main, rows, server, show

import starflow
from starflow_plugins.compare.runs import FinishedRun, results

CLIENTS, ROUNDS, REQUESTS = 16, 10, 10_000
TUNED = {
    "umls": [{"triples": {"path": "."}}],
    "cora": [{"graph": {"train": "train.edgelist", "test": "test.edgelist"}}, "split"],
    "cooking": [{"text": {"path": "."}}, "split"],
    "clinc150": [{"text": {"path": "."}}],
    "ml-latest-small": [{"ratings": {"path": "ratings.csv.gz"}}, {"split": {"by": "latest"}}],
}


def usage(pid: int) -> tuple[float, float]:
    """Processor seconds, and resident MB."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20


async def client(port: int, queries: Iterator[dict[str, str]], replies: list[tuple]) -> None:
    """Plain sockets, as an HTTP library would take more of the processor than the server does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for query in queries:
        body, started = json.dumps(query), time.perf_counter()
        head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write((head + body).encode())
        length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
        replies.append(
            (query, await reader.readexactly(int(length)), time.perf_counter() - started)
        )
    writer.close()


async def clients(port: int, queries: Iterator[dict[str, str]]) -> list[tuple]:
    replies: list[tuple] = []
    await asyncio.gather(*(client(port, queries, replies) for _ in range(CLIENTS)))
    return replies


def is_same(answers: list[dict], predictions: list[starflow.Prediction]) -> bool:
    return [(a["name"], a["score"]) for a in answers] == [p[:2] for p in predictions]


def load(options: argparse.Namespace) -> None:
    model = starflow.load(options.model)
    names = set(model.names())
    queries = cycle(
        {role: name, "relation": relation}
        for head, relation, tail in rows(options.data / "fb15k-237/test.tsv.gz")
        for role, name in (("head", head), ("tail", tail))
        if name in names
    )
    words = [*STARFLOW, "serve", options.model, "--port", "0", "--threads", str(THREADS)]
    with server(*words) as (pid, port):
        for done in range(1, ROUNDS + 1):
            started, before = time.perf_counter(), usage(pid)[0]
            replies = asyncio.run(clients(port, islice(queries, REQUESTS)))
            seconds, (after, memory) = time.perf_counter() - started, usage(pid)
            figures = {
                "per second": REQUESTS / seconds,
                "per processor second": REQUESTS / (after - before),
                "median ms": 1000 * float(np.median([reply[2] for reply in replies])),
                "memory": memory,
                "like Python's, of 100": sum(
                    is_same(json.loads(body)["answers"], model.predict(**query))
                    for query, body, _ in replies[:: REQUESTS // 100]
                ),
            }
            show(f"{done * REQUESTS:,} requests", figures)


def tune(options: argparse.Namespace) -> None:
    """With five times the default's time. The test split is measured once, at the end."""
    for name, reading in TUNED.items():

        def run(step: object, out: str, reading: list = reading, name: str = name) -> dict:
            steps = [*reading, step, {"evaluate": {"metrics": "mrr"}}]
            return starflow.run(
                {"steps": steps}, data=options.data / name, out=out, threads=1
            ).metrics

        seconds = run("train", f"{name}/default")["seconds"]["train"]
        tuned = run({"tune": {"seconds": 5 * seconds}}, f"{name}/tuned")
        before, after = results([FinishedRun(Path(name, each)) for each in ("default", "tuned")])
        figures = {"default": before["value"], "tuned": after["value"], "verdict": after["verdict"]}
        figures |= {"times as long": tuned["seconds"]["tune"] / seconds}
        show(name, figures | {"interval": after["difference_interval"], **tuned["tune"]})


if __name__ == "__main__":
    main(__doc__, {"load": load, "tune": tune}, model="a run on FB15k-237, with `rerank`")
