"""How near the hardware starflow runs, how it scales, and how it bears kills and crowding."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import STARFLOW, THREADS, generated, lines, main, measured, rows, save, show, timed

import starflow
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
PLAIN = {"regularization": 0.05, "tasks": {"triples/relations": {"weight": 0}}}


def peak(options: Namespace) -> None:
    """Whole epochs, from data to model, beside a loop of bare multiply-adds on each core."""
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
    steps, rates = (
        [{"triples": {"path": options.data / "fb15k-237/train.tsv.gz"}}, {"train": train}],
        {},
    )
    for threads in (1, THREADS):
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


def serving(options: Namespace) -> None:
    show("starflow --help", {"seconds": min(measured(*STARFLOW, "--help")[1] for _ in range(5))})
    for count, dim in ((10**5, 512), (10**7, 128)):
        small = PLAIN | {"dim": dim, "epochs": 1, "negatives": 16}
        starflow.train("triples", generated(count // 10, count), **small).save("m.safetensors")
        model, load = timed(lambda: starflow.load("m.safetensors"))
        table, names = model.vectors(), model.names()
        asked = iter(names[::7])
        query = timed(lambda m=model, a=asked: m.predict(head=next(a), relation="3"), 50)[1]
        product = timed(lambda t=table: t @ t[0], 50)[1]
        _, command, memory = measured(
            *STARFLOW, "predict", "m.safetensors", "--head", names[0], "--relation", 3
        )
        many = {
            "head": names[: 10**9 // len(names)],
            "relation": ["3"] * min(len(names), 10**9 // len(names)),
        }
        rate = len(many["head"]) / timed(lambda m=model, q=many: m.predict_many(q))[1]
        show(
            f"{len(names):,} entities, dim {dim}",
            {
                "load s": load,
                "query ms": 1e3 * query,
                "numpy ms": 1e3 * product,
                "queries a second in bulk": rate,
                "command s": command,
                "command MB": memory,
            },
        )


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
    )
