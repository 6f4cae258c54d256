"""The second stage: quality on graphs with no workflow of their own, honesty, and cost."""

import json
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from common import STARFLOW, WORKFLOWS, generated, main, measured, save, show, timed

import starflow
from starflow_plugins.links.discover import Discover


def source(options: Namespace, name: str) -> dict[str, Any]:
    folder = options.data / name
    if name == "air-routes":
        return {"graph": {split: folder / f"{split}.csv" for split in ("train", "valid", "test")}}
    if name == "music":
        return {"triples": {"path": folder / "music.ttl.gz"}}
    return {"triples": {"path": folder} | ({"target": "CtD"} if name == "hetionet-part" else {})}


def mrrs(read: Any, train: Any = None, rerank: Any = None, seed: int = 0) -> list[float]:
    steps = [read, {"train": train or {}}, {"rerank": rerank or {}}]
    run = starflow.run({"seed": seed, "steps": [*steps, {"evaluate": {"unseen": "miss"}}]})
    (task,) = run.metrics["tasks"].values()
    return [task["test"]["mrr"], task["test"]["vectors"]["mrr"]]


def others(options: Namespace) -> None:
    for name, seeds in {"nell-part": 1, "air-routes": 1, "wordnet": 1, "hetionet-part": 5}.items():
        means = np.mean([mrrs(source(options, name), seed=seed) for seed in range(seeds)], axis=0)
        show(name, {"mrr": means[0], "vectors": means[1]})


def variations(options: Namespace) -> None:
    read = source(options, "fb15k-237")
    words = [WORKFLOWS / "fb15k-237.yaml", "--data", options.data / "fb15k-237", "--out", "fast"]
    _, seconds, memory = measured(*STARFLOW, "run", *words, "--set", "train.preset=fast")
    metrics = json.loads(Path("fast/metrics.json").read_text())
    test, costs = metrics["tasks"]["triples"]["test"], {"seconds": seconds, "memory": memory}
    show(
        "fast", {"mrr": test["mrr"], "vectors": test["vectors"]["mrr"]} | costs | metrics["seconds"]
    )
    show("no direct links", {"mrr": mrrs(read, rerank={"direct_links": False})[0]})


def hidden(options: Namespace) -> None:
    """starflow never sees a twentieth of each graph."""
    for name in ("air-routes", "music", "fb15k-237"):
        (adapter,) = read = source(options, name)
        data: Any = starflow.run({"steps": [read]}).data[adapter]
        table = data.merged().table()
        roles = [role for role in ("head", "relation", "tail") if role in table.column_names]
        facts = np.array([table[role].to_pylist() for role in roles]).T
        is_hidden = np.random.default_rng(1).random(len(facts)) < 0.05
        for file, rows in (("given.tsv", facts[~is_hidden]), ("hidden.tsv", facts[is_hidden])):
            save(Path(file), map("\t".join, [roles, *rows]))
        measured(*STARFLOW, "train", adapter, "given.tsv", "--out", name)
        out = measured(*STARFLOW, "evaluate", name, "hidden.tsv", "--format", "json")[0]
        reports = Path(name, "metrics.json").read_text(), out[out.index("{\n") :]
        reported, real = (json.loads(each)["tasks"][adapter]["test"]["mrr"] for each in reports)
        missing = {*map(tuple, facts[is_hidden])}
        missing |= {fact[::-1] for fact in missing if data.symmetric}
        found = Discover(evidence=False).find(starflow.load(name))[0].to_pylist()
        pairs = [(r["probability"], tuple(r[role] for role in roles) in missing) for r in found]
        quarters = np.reshape(pairs, (4, -1, 2)).mean(axis=1).round(2).T.tolist()
        show(name, {"reported": reported, "hidden": real, "probability, share": quarters})


def query(options: Namespace) -> None:
    run = starflow.run({"steps": [source(options, "fb15k-237"), "train", "rerank"]})
    facts = run.data["triples"].table("test").slice(0, 300).to_pylist()
    run.model.threads = 1

    def answer() -> None:
        for fact in facts:
            run.model.predict(head=fact["head"], relation=fact["relation"])

    show("FB15k-237", {"ms": 1000 * timed(answer, 3)[1] / len(facts)})


def tenfold(options: Namespace) -> None:
    for entities in (10_000, 100_000):
        read = {"triples": {"path": generated(entities, 10 * entities)}}
        steps = [read, "split", {"train": {"dim": 64, "epochs": 1, "regularization": 0.01}}]
        starflow.run({"steps": steps}, out="run", overwrite=True)
        started = time.process_time()
        starflow.run({"steps": [read, "split", {"load": {"path": "run"}}, "rerank"]})
        show(f"{10 * entities:,} facts", {"processor seconds": time.process_time() - started})


if __name__ == "__main__":
    main(__doc__, {job.__name__: job for job in (others, variations, hidden, query, tenfold)})
