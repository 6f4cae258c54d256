"""Every feature through every interface, beside a peer or a baseline, as a Markdown table.

The large inputs are FB15k-237, AG News, Last.fm and WN18RR's edges. The small ones are a hundredth
of each. A workflow's time is its step's, and a command's is the whole process's. In brackets is
starflow's time over the baseline's. A command's baseline includes starting Python with numpy, and
a request's includes a bare HTTP reply.
"""

import argparse
import http.client
import json
import logging
import os
import re
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import (
    STARFLOW,
    THREADS,
    compile_starflow,
    least_time,
    lines,
    measured,
    reported,
    rows,
    save,
    server,
)

import starflow

BASELINES = Path(__file__).absolute().with_name("speed_baselines.py")
PEERS = ("PyTorch-BigGraph", "fastText", "gensim", "implicit", "bm25s")
BARE_SERVER = """
import socket, sys, uvicorn
from starlette.responses import JSONResponse
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f":{listener.getsockname()[1]}/", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(JSONResponse({}), log_level="error", lifespan="off")).run([listener])
"""
GRAPH = {"triples": {split: f"{split}.tsv" for split in ("train", "valid", "test")}}
# For each model: its adapter, its file, the adapter's options, and those of `train`.
MODELS: dict[str, tuple[str, str, dict[str, Any], dict[str, Any]]] = {
    "links": (
        "triples",
        "train.tsv",
        {},
        {"dim": 256, "negatives": 256, "epochs": 2, "regularization": 0.05},
    ),
    "labels": ("text", "labelled.txt", {}, {}),
    "words": ("text", "texts.txt", {"pairing": "window"}, {"dim": 100, "epochs": 1}),
    "ratings": ("ratings", "plays.tsv", {}, {}),
    "network": ("graph", "edges.tsv", {}, {"dim": 100, "epochs": 1}),
    "search": ("text", "questions.csv", {}, {}),
}


class Feature(NamedTuple):
    """How each interface asks for it, where it can. In a command, MODEL is the model's file."""

    baseline: str  # as the table names it
    function: str  # in speed_baselines.py
    model: str = ""
    steps: tuple[Any, ...] = ()  # the last is timed, and the model is loaded just before it
    command: str = ""
    call: Callable[[Any], Any] | None = None  # given the model
    request: tuple[str, dict[str, Any]] | None = None


def training(name: str, baseline: str, function: str) -> Feature:
    """The command also splits, evaluates, refits and writes a report."""
    adapter, path, reading, options = MODELS[name]
    settings = [f"{adapter}.{key}={value}" for key, value in reading.items()]
    settings += [f"train.{key}={value}" for key, value in options.items()]
    return Feature(
        baseline,
        function,
        steps=({adapter: reading | {"path": path}}, {"train": options}),
        command=" --set ".join([f"train {adapter} {path} --no-rerank --overwrite", *settings]),
        call=lambda _: starflow.train(adapter, path, rerank=False, **reading, **options),
    )


def flags(options: dict[str, str]) -> str:
    return shlex.join(f"--{name}={value}" for name, value in options.items())


def one(baseline: str, function: str, model: str, **query: str) -> Feature:
    call, command = (lambda m: m.predict(**query)), f"predict MODEL {flags(query)}"
    return Feature(
        baseline, function, model, ({"predict": query},), command, call, ("predict", query)
    )


def many(baseline: str, function: str, model: str, path: str, k: int, **columns: Any) -> Feature:
    queries = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return Feature(
        baseline,
        function,
        model,
        ({"predict": {"queries": path, "k": k}},),
        f"predict MODEL --queries {path} -k {k} --format tsv",
        lambda m: m.predict_many(columns, k=k),
        ("predict_many", {"queries": queries, "k": k}) if len(queries) <= 1000 else None,
    )


def features() -> dict[str, Feature]:
    facts, texts = rows(Path("facts.tsv")), lines(Path("asked.txt"))
    fact = dict(zip(("head", "relation", "tail"), facts[0], strict=True))
    link = {"head": fact["head"], "relation": fact["relation"]}
    links = {"head": [f[0] for f in facts], "relation": [f[1] for f in facts]}
    users, documents = lines(Path("users.txt")), lines(Path("texts.txt"))
    product, queries = ("numpy's product", "product"), ("numpy's products", "products_of_queries")
    ends, sort = ("numpy's products", "products_of_facts"), ("numpy's sort", "sort_facts")

    def reading(adapter: str, path: str, *baseline: str) -> Feature:
        return Feature(*baseline, "", ({adapter: {"path": path}},), f"check {adapter} {path}")

    def evaluating(model: str) -> Feature:
        return Feature(*ends, model, (GRAPH, "evaluate"), "evaluate MODEL test.tsv")

    def exporting(path: str, *baseline: str) -> Feature:
        step = {"export": {"path": path}}
        return Feature(*baseline, "links", (step,), f"export MODEL {path} --overwrite")

    return {
        "read a table": reading("triples", "train.tsv", "pyarrow", "parse_table"),
        "read RDF": reading("triples", "train.nt", "pyoxigraph's parser", "parse_rdf"),
        "read text": reading("text", "labelled.txt", "Python's word count", "count_words"),
        "audit": Feature(*sort, steps=(GRAPH, "audit")),
        "split": Feature(*sort, steps=({"triples": {"path": "train.tsv"}}, "split")),
        "train links": training("links", "PyTorch-BigGraph", "biggraph"),
        "train labels": training("labels", "fastText", "classifier"),
        "train words": training("words", "gensim", "word_vectors"),
        "train ratings": training("ratings", "implicit", "recommender"),
        "train a network": training("network", "gensim", "deepwalk"),
        "rerank": Feature(*ends, "links", (GRAPH, "rerank")),
        "evaluate": evaluating("links"),
        "evaluate, reranked": evaluating("reranked"),
        "refit": Feature(*ends, steps=(GRAPH, {"train": MODELS["links"][3]}, "refit")),
        "report": Feature(*queries, "links", (GRAPH, "report")),
        "calibrate": Feature(*ends, "links", (GRAPH, "calibrate")),
        "one link": one(*product, "links", **link),
        "one link, reranked": one(*product, "reranked", **link),
        "many links": many(*queries, "links", "queries.tsv", 10, **links),
        "many links, reranked": many(*queries, "reranked", "queries.tsv", 10, **links),
        "one label": one("fastText", "label", "labels", text=texts[0]),
        "many labels": many("fastText", "labels", "labels", "asked.txt", 1, text=texts),
        "one user": one("implicit", "recommend", "ratings", user=users[0]),
        "all users": many("implicit", "recommend_all", "ratings", "users.txt", 10, user=users),
        "index": Feature(
            "bm25s",
            "index",
            "search",
            call=lambda _: starflow.load(built("search")).index(documents),
        ),
        "search": one("bm25s", "search", "indexed", text=texts[0]),
        "embed": Feature(
            "fastText",
            "sentence_vectors",
            "labels",
            command="embed MODEL --file asked.txt",
            call=lambda m: m.embed(texts),
            request=("embed", {"texts": texts}),
        ),
        "neighbors": Feature(
            *product,
            "links",
            command=f"neighbors MODEL {fact['head']}",
            call=lambda m: m.neighbors(fact["head"]),
            request=("neighbors", {"name": fact["head"]}),
        ),
        "score, reranked": Feature(
            *queries,
            "reranked",
            ({"score": {"facts": "facts.tsv"}},),
            "score MODEL facts.tsv --format tsv",
            lambda m: m.score(facts),
            ("score", {"facts": facts}),
        ),
        "explain": Feature(
            *product,
            "reranked",
            command=f"explain MODEL {flags(fact)}",
            call=lambda m: m.explain(**fact),
            request=("explain", fact),
        ),
        "rules": Feature(*sort, "reranked", command="rules MODEL", call=lambda m: m.rules()),
        "discover": Feature(
            "numpy's products",
            "products_of_graph",
            "reranked",
            ({"discover": {"k": 100}},),
            "discover MODEL -k 100 --format tsv",
        ),
        "export as text": exporting("vectors.txt", "numpy's savetxt", "save_text"),
        "export as Parquet": exporting("vectors.parquet", "numpy's save", "save_array"),
        "save": Feature("numpy's save", "save_array", "links", call=lambda m: m.save("saved")),
        "load": Feature(
            "numpy's load",
            "load_array",
            "links",
            command="info MODEL",
            call=lambda _: starflow.load(built("links")),
        ),
    }


def core_of(edges: list[list[str]], count: int) -> list[list[str]]:
    """So many edges, among the nodes that have most. A random sample would hardly be a graph."""
    degrees = Counter(node for edge in edges for node in (edge[0], edge[-1]))
    return sorted(edges, key=lambda edge: -min(degrees[edge[0]], degrees[edge[-1]]))[:count]


def unpack(data: Path, divisor: int) -> None:
    """Everyone reads the same plain files. A tenth of the graph's facts are held out."""

    def table(name: str, table: list[list[str]]) -> None:
        save(Path(name), map("\t".join, table))

    facts = rows(data / "fb15k-237/train.tsv.gz")
    facts = np.random.default_rng(0).permutation(core_of(facts, len(facts) // divisor)).tolist()
    held = len(facts) // 20
    train = facts[2 * held :]
    table("valid.tsv", facts[:held])
    table("test.tsv", facts[held : 2 * held])
    table("train.tsv", train)
    save(Path("train.nt"), ("<x:{}> <x:{}> <x:{}> .".format(*fact) for fact in train))
    table("facts.tsv", train[: 1000 // divisor])
    table("queries.tsv", [[head, relation, "?"] for head, relation, _ in train[: 1000 // divisor]])
    news = lines(data / "ag-news/train.txt.gz")[::divisor]
    save(Path("labelled.txt"), news)
    save(Path("texts.txt"), (line.partition(" ")[2] for line in news))
    save(Path("asked.txt"), lines(Path("texts.txt"))[: 1000 // divisor])
    save(Path("questions.csv"), lines(data / "xquad/train.csv.gz"))
    plays = rows(data / "lastfm-2k/train.tsv.gz")
    table("plays.tsv", plays := plays[: len(plays) // divisor])
    save(Path("users.txt"), dict.fromkeys(play[0] for play in plays[1:]))
    edges = [fact[::2] for fact in rows(data / "wn18rr/train.tsv.gz")]
    table("edges.tsv", core_of(edges, len(edges) // divisor))


def built(name: str) -> str:
    """The file of a model, which is trained when it is first wanted."""
    if Path(path := f"{name}.safetensors").exists():
        return path
    if name == "reranked":
        model = starflow.run({"steps": [GRAPH, {"load": {"path": built("links")}}, "rerank"]}).model
    elif name == "indexed":
        model = starflow.load(built("search"))
        model.index(lines(Path("texts.txt")))
    else:
        adapter, source, reading, options = MODELS[name]
        model = starflow.train(adapter, source, rerank=False, **reading, **options)
    if name == "links":
        np.save("vectors.npy", model.vectors())
    model.save(path, documents=True)
    return path


def request_time(command: list[Any], path: str, body: dict[str, Any]) -> float:
    def ask() -> None:
        connection.request("POST", f"/{path}", encoded)
        reply = connection.getresponse()
        if reply.read() and reply.status != 200:
            sys.exit(f"/{path} failed with status {reply.status}")

    with ExitStack() as stack:
        port, encoded = stack.enter_context(server(*command))[1], json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", port)
        stack.callback(connection.close)
        ask()
        return least_time(ask)


def command_time(*command: Any) -> float:
    return least_time(lambda: measured(*command)[1], is_self_timed=True)


@cache
def overheads() -> dict[str, float]:
    """What an interface costs any program."""
    bare = request_time([sys.executable, "-c", BARE_SERVER], "", {})
    return {"command": command_time(sys.executable, "-c", "import numpy"), "HTTP": bare}


@cache
def baseline_time(python: str, function: str) -> float:
    return reported(python, BASELINES, function)["seconds"]


def step_time(steps: list[Any]) -> float:
    seconds = starflow.run({"steps": steps}, out="run", overwrite=True).metrics["seconds"]
    name = steps[-1] if isinstance(steps[-1], str) else next(iter(steps[-1]))
    return max(seconds.get(name, seconds.get("read")), 0.001)  # a run records milliseconds


def times(feature: Feature) -> Iterator[tuple[str, float]]:
    path = feature.model and built(feature.model)
    if feature.steps:
        steps = [*feature.steps[:-1], *[{"load": {"path": path}}] * bool(path), feature.steps[-1]]
        yield "workflow", least_time(partial(step_time, steps), is_self_timed=True)
    if feature.command:
        words = shlex.split(feature.command.replace("MODEL", path))
        yield "command", command_time(*STARFLOW, *words)
    if feature.call:
        yield "Python", least_time(partial(feature.call, path and starflow.load(path)))
    if feature.request:
        yield "HTTP", request_time([*STARFLOW, "serve", path, "--port", 0], *feature.request)


def rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


def duration(seconds: float) -> str:
    return f"{rounded(seconds)} s" if seconds >= 0.1 else f"{rounded(1000 * seconds)} ms"


def cells(feature: Feature, peers: str | None) -> list[str]:
    ours = dict(times(feature))
    found = {interface: duration(seconds) for interface, seconds in ours.items()}
    if python := peers if feature.baseline in PEERS else sys.executable:
        if feature.baseline.startswith("numpy"):
            built("links")  # it works on this model's vectors
        theirs = baseline_time(python, feature.function)
        found["baseline"] = f"{feature.baseline}: {duration(theirs)}"
        for interface, seconds in ours.items():
            ratio = seconds / (theirs + overheads().get(interface, 0))
            found[interface] += f" ({rounded(ratio)}x)"
    return [found.get(key, "") for key in ("baseline", "workflow", "command", "Python", "HTTP")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a pattern for features' names")
    parser.add_argument("--data", type=Path, required=True, help="the folder of the data sets")
    parser.add_argument("--peers", type=os.path.abspath, help="a Python that has the peers")
    parser.add_argument("--input", choices=["small", "large"], help="only this one")
    options = parser.parse_args()
    data = options.data.absolute()
    compile_starflow()
    logging.getLogger("starflow").setLevel(logging.ERROR)
    if hasattr(os, "sched_setaffinity"):  # every interface and library then takes so many threads
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    for size in [options.input] if options.input else ["small", "large"]:
        print(f"| {size} input | baseline | workflow | command | Python | HTTP |")
        print("| --- " * 6 + "|")
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            baseline_time.cache_clear()
            unpack(data, 100 if size == "small" else 1)
            for name, feature in features().items():
                if re.search("|".join(options.rows), name):
                    print("|", " | ".join([name, *cells(feature, options.peers)]), "|", flush=True)
        print()
    start, reply = map(duration, overheads().values())
    print(f"Python with numpy starts in {start}, and a bare HTTP reply takes {reply}.")


if __name__ == "__main__":
    main()
