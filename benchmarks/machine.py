"""How near the hardware starflow runs, how it scales, and how it bears kills and crowding."""

import csv
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from common import (
    STARFLOW,
    THREADS,
    generated,
    lines,
    main,
    measured,
    reported,
    rows,
    save,
    show,
    timed,
)

import starflow
from starflow.core import LEVELS
from starflow.training import checkpoint

PEAK = """
#include <stdio.h>
typedef float vec __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
int main(int count, char **words) {
    vec sums[12], half = (vec){0} + 0.5f * count;
    for (int i = 0; i < 12; i++) sums[i] = half * (float)i;
    for (long n = 0; n < 500000000; n++)
        _Pragma("GCC unroll 12") for (int i = 0; i < 12; i++) sums[i] = sums[i] * half + half;
    for (int i = 1; i < 12; i++) sums[0] += sums[i];
    printf("%g %g", 500000000.0 * 12 * 2 * sizeof(vec) / sizeof(float), sums[0][0]);
}
"""
# With bigrams, and the dimensions that peers.py gives it. Epochs have no bearing on the time.
FASTTEXT = """
import json, sys, timeit, fasttext
settings = {"wordNgrams": 2, "dim": int(sys.argv[1]), "epoch": 1, "verbose": 0}
model, seconds = fasttext.train_supervised("fasttext.txt", **settings), {}
texts = open("asked.txt", encoding="utf-8").read().splitlines()
for k in (1, 10):
    ways = {"one": "for text in texts: model.predict(text, k)", "batch": "model.predict(texts, k)"}
    for way, code in ways.items():
        times = timeit.repeat(code, "import gc; gc.enable()", repeat=7, number=1, globals=globals())
        seconds[f"{way} {k}"] = min(times) / len(texts)
print(json.dumps(seconds))
"""
PLAIN = {"regularization": 0.05, "tasks": {"triples/relations": {"weight": 0}}}


def peak(options: Namespace) -> None:
    """Whole epochs, from data to model, beside a loop of bare multiply-adds on each core.

    The loop is on floats, and the count of products has a row of scores for each example.
    """
    measured(
        "cc",
        "-O2",
        "-march=native",
        "-ffp-contract=fast",
        save(Path("peak.c"), [PEAK]),
        "-o",
        "peak",
    )
    with ThreadPoolExecutor(THREADS) as pool:
        top = sum(
            float(out.split()[0]) / s for out, s, _ in pool.map(measured, ["./peak"] * THREADS)
        )
    train = PLAIN | {"dim": 512, "negatives": 1024, "epochs": 3}
    train |= {"shared_answers": 1, "coverage": 1}
    floats = {"STARFLOW_CPU": [level for level in LEVELS if level != "bfloat16"][-1]}
    steps, rates = (
        [{"triples": {"path": options.data / "fb15k-237/train.tsv.gz"}}, {"train": train}],
        {},
    )
    for threads in (1, THREADS):
        with patch.dict(os.environ, floats):
            metrics = starflow.run({"steps": steps}, threads=threads).metrics
        rates[threads] = (
            6 * 512 * 1024 * metrics["training"]["examples"] / metrics["seconds"]["train"]
        )
    show(
        "dim 512, 1,024 negatives",
        {
            "peak GFLOP/s": top / 1e9,
            "share": rates[THREADS] / top,
            "two threads over one": rates[THREADS] / rates[1],
        },
    )


def scale(options: Namespace) -> None:
    """1,000 test facts meet every entity, so ranking's work grows tenfold too."""
    for count in (10**6, 10**7):
        train = PLAIN | {"preset": "fast", "dim": 64, "epochs": 1}
        steps: list[Any] = [
            {"triples": {"path": str(generated(count // 10, count))}},
            {"split": {"valid": 0, "test": 1000}},
            {"train": train},
            "evaluate",
        ]
        for size, name in enumerate(["read", "split", "train", "evaluate"], 1):
            flow = {"steps": steps[:size]}
            script = f"import starflow; print(starflow.run({flow}).metrics['seconds'][{name!r}])"
            out, _, memory = measured(sys.executable, "-c", script)
            show(
                f"{count:,} triples: {name}",
                {"seconds": float(out.split()[-1]), "peak MB so far": memory},
            )


def tenfold(options: Namespace) -> None:
    """Ten copies of each data set, with names of their own, at the same settings."""
    makers = {
        "text": lambda i: (
            f"{line} copy{i}" for line in lines(options.data / "ag-news/train.txt.gz")
        ),
        "ratings": lambda i: (
            f"{u}.{i}\t{a}.{i}" for u, a, _ in rows(options.data / "lastfm-2k/train.tsv.gz")[1:]
        ),
        "graph": lambda i: (
            f"{a}.{i} {b}.{i}" for a, b in rows(options.data / "cora/train.edgelist", None)
        ),
    }
    for adapter, make in makers.items():
        for copies in (1, 1, 10):
            path = save(Path("data.txt"), (line for i in range(copies) for line in make(i)))
            train = {"preset": "fast", "epochs": 3, "dim": 16 if adapter == "text" else 64}
            show(
                f"{adapter} x{copies}",
                starflow.run({"steps": [{adapter: {"path": path}}, {"train": train}]}).metrics[
                    "seconds"
                ],
            )


def _fasttext(options: Namespace, name: str, pairs: list[tuple[str, str]]) -> dict[str, float]:
    """Its seconds for a text of asked.txt."""
    save(Path("fasttext.txt"), (f"{labels} {text}" for labels, text in pairs))
    return reported(options.peers, "-c", FASTTEXT, 10 if name == "ag-news" else 100)


def _labelled(path: Path) -> list[tuple[str, str]]:
    """Each record's labels, as fastText spells them, and its text."""
    if ".csv" in path.suffixes:
        return [(f"__label__{label}", text) for text, label in csv.reader(lines(path)[1:])]
    return [re.match(r"((?:__label__\S+ ?)*)(.*)", line).groups() for line in lines(path)]


def _beside(name: str, ours: float, theirs: float, peer: str, target: float | None) -> None:
    figures = {"starflow us": 1e6 * ours, f"{peer} us": 1e6 * theirs}
    show(name, figures | {"ratio": ours / theirs} | ({"target": target} if target else {}))


def _command(name: str, target: float, *arguments: Any) -> None:
    runs = [measured(*STARFLOW, "predict", *arguments)[1:] for _ in range(5)]
    show(f"{name}, by command", dict(zip(["s", "MB"], min(runs), strict=True)) | {"target": target})


def _one_by_one(model: starflow.Model, texts: list[str], k: int) -> None:
    for text in texts:
        model.predict(text=text, k=k)


def _labels(options: Namespace) -> None:
    """The mean over test texts. fastText predicts on one thread, so starflow does too."""
    for name, ending in {"clinc150": "csv", "ag-news": "txt", "cooking": "txt"}.items():
        train, test = (options.data / name / f"{part}.{ending}.gz" for part in ("train", "test"))
        texts = [text for _, text in _labelled(test)]
        save(Path("asked.txt"), texts)
        starflow.train("text", train).save("m.safetensors")
        model, theirs = starflow.load("m.safetensors"), _fasttext(options, name, _labelled(train))
        model.threads = 1
        for k in (1, 10):
            one = timed(partial(_one_by_one, model, texts, k), 7)[1]
            batch = timed(partial(model.predict_many, texts, k=k), 7)[1]
            for way, seconds, target in (("one", one, 10), ("batch", batch, 0.5)):
                peer = theirs[f"{way} {k}"]
                _beside(f"{name}, {way}, k={k}", seconds / len(texts), peer, "fastText", target)
        _command(name, 0.3, "m.safetensors", "--text", texts[0])


def _against_numpy(
    name: str, ask: Callable[[Any], Any], asked: list[Any], table: Any, target: float | None = None
) -> None:
    """The least time of 50, each with another query. numpy only multiplies: it picks no answers."""
    queries = iter(asked)
    ours = timed(lambda: ask(next(queries)), 50)[1]
    _beside(name, ours, timed(lambda: table @ table[0], 50)[1], "numpy", target)
    time.sleep(0.5)  # its threads spin for a while


def _links(count: int, dim: int, target: float) -> None:
    small = PLAIN | {"dim": dim, "epochs": 1, "negatives": 16, "rerank": False}
    starflow.train("triples", generated(count, 10 * count), **small).save("m.safetensors")
    model, name = starflow.load("m.safetensors"), f"{count:,} entities, dim {dim}"
    table, names = model.vectors(), model.names()
    _against_numpy(
        f"{name}, link", lambda h: model.predict(head=h, relation="3"), names, table, 1.5
    )
    _against_numpy(f"{name}, neighbors", model.neighbors, names, table)
    _command(name, target, "m.safetensors", "--head", names[0], "--relation", 3)


def _recommendations(options: Namespace) -> None:
    model = starflow.train("ratings", options.data / "lastfm-2k/train.tsv.gz", epochs=2)
    table, items = model.vectors(namespace="item"), model.names("item")
    baskets = [items[i : i + 5] for i in range(50)]
    _against_numpy("Last.fm, a user", lambda u: model.predict(user=u), model.names("user"), table)
    _against_numpy("Last.fm, five items", lambda b: model.predict(items=b), baskets, table)


def serving(options: Namespace) -> None:
    """Single queries beside their peers, each with its target: a ratio, or a command's seconds."""
    show("starflow --help", {"seconds": min(measured(*STARFLOW, "--help")[1] for _ in range(5))})
    _labels(options)
    starflow.train("triples", options.data / "umls").save("m.safetensors")
    query = ["--head", "steroid", "--relation", "interacts_with"]
    _command("UMLS, with a second stage", 0.3, "m.safetensors", *query)
    _recommendations(options)
    _links(10**4, 512, 0.3)
    _links(10**6, 128, 1)


def _small_run(options: Namespace) -> list[Any]:
    return [
        *STARFLOW,
        "train",
        "triples",
        options.data / "codex-s",
        "--set",
        "train.dim=128",
        "--set",
        "train.epochs=8",
    ]


def crowding(options: Namespace) -> None:
    commands = [[*_small_run(options), "--out", f"run{i}", "--overwrite"] for i in range(4)]
    apart = sum(measured(*command)[1] for command in commands)
    with ThreadPoolExecutor(4) as pool:
        together = timed(lambda: list(pool.map(lambda command: measured(*command), commands)))[1]
    show("four runs", {"one after another": apart, "at once": together})


def kills(options: Namespace) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    command, moments = list(map(str, _small_run(options))), random.Random(0)
    seconds = measured(*command, "--out", "whole")[1]
    expected, same, resumed = starflow.load("whole").table.vectors.tobytes(), 0, 0
    for i in range(20):
        with subprocess.Popen(
            [*command, "--out", f"run{i}"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            time.sleep(moments.uniform(0.05, 0.95) * seconds)
            os.kill(process.pid, moments.choice([signal.SIGKILL, signal.SIGINT]))
        if not Path(f"run{i}/metrics.json").exists():
            measured(*command, "--out", f"run{i}", "--resume")
        same += starflow.load(f"run{i}").table.vectors.tobytes() == expected
        resumed += (
            json.loads(Path(f"run{i}/metrics.json").read_text())["training"]["resumed_at_epoch"]
            is not None
        )
    show("20 kills", {"same vectors": same, "went on from a checkpoint": resumed})


def checkpoints(options: Namespace) -> None:
    spent, real = [], checkpoint.Checkpoint.save
    checkpoint.Checkpoint.save = lambda *arguments: spent.append(timed(lambda: real(*arguments))[1])
    steps = [{"triples": {"path": options.data / "fb15k-237"}}, {"train": PLAIN | {"dim": 256}}]
    seconds = starflow.run({"steps": steps}, out="run").metrics["seconds"]["train"]
    show("checkpoints", {"saves": len(spent), "share of training": sum(spent) / seconds})


if __name__ == "__main__":
    main(
        __doc__,
        {
            job.__name__: job
            for job in (peak, scale, tenfold, serving, crowding, kills, checkpoints)
        },
        peers="the Python of the peers' environment, which has fastText",
    )
