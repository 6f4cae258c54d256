"""Quality of the shipped workflows, and the figures of the triple-store steps."""

import json
import zlib
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from common import STARFLOW, WORKFLOWS, lines, main, measured, rows, save, show, timed

import starflow

SEEDS = {"fb15k-237": 1, "wn18rr": 1, "fb15k": 1, "codex-s": 3, "umls": 3}
RECORDS = {"fb15k-237": 1, "wn18rr": 1}
MISS = {"evaluate": {"unseen": "miss"}}


def quality(options: Namespace, folder: str = "", graphs: Mapping[str, int] = SEEDS) -> None:
    for name, seeds in graphs.items():
        results = []
        for seed in range(seeds):
            words = [
                WORKFLOWS / folder / f"{name}.yaml",
                "--data",
                options.data / name,
                "--set",
                f"seed={seed}",
            ]
            _, seconds, memory = measured(*STARFLOW, "run", *words, "--out", "run", "--overwrite")
            metrics = json.loads(Path("run/metrics.json").read_text())
            test = metrics["tasks"]["triples"]["test"]
            results.append(
                {
                    "mrr": test["mrr"],
                    "vectors": test["vectors"]["mrr"],
                    "hits@10": test["hits@10"],
                    "seconds": seconds,
                    "memory": memory,
                }
                | metrics["seconds"]
            )
        show(
            f"{folder or 'default'} {name}",
            {k: np.mean([r[k] for r in results]) for k in results[0]},
        )


def shipped(name: str, data: Path) -> starflow.Run:
    return starflow.run(yaml.safe_load((WORKFLOWS / name).read_text()), data=data)


def reviews(options: Namespace) -> None:
    """A tenth is 1,199 reviews, so its accuracy moves by a point with the seed."""
    flow = yaml.safe_load((WORKFLOWS / "waimai.yaml").read_text())
    runs = [
        starflow.run(flow | {"seed": seed}, data=options.data / "waimai_10k") for seed in range(10)
    ]
    found = [run.metrics["tasks"]["text"]["test"]["hits@1"] for run in runs]
    show("waimai_10k", {"mean": np.mean(found), "least": min(found), "most": max(found)})


def rdf(options: Namespace) -> None:
    import pyoxigraph

    facts = rows(options.data / "fb15k/train.tsv.gz")
    save(
        Path("g.nt"),
        ("".join(f"<http://rdf.example.org/ns{name}> " for name in f) + "." for f in facts),
    )
    save(Path("g.nq"), lines(options.data / "schemaorg/schemaorg-current-https.nq.gz") * 20)
    for name in ("g.nt", "g.nq"):
        count, bare = timed(lambda name=name: sum(1 for _ in pyoxigraph.parse(path=name)), 2)
        seconds = timed(
            lambda name=name: starflow.run({"steps": [{"triples": {"path": name}}]}), 2
        )[1]
        show(name, {"triples a second": count / seconds, "bare parsing": count / bare})


def calibration(options: Namespace) -> None:
    show(
        "CoDEx-S",
        shipped("calibrate.yaml", options.data / "codex-s").metrics["tasks"]["calibrate"]["test"],
    )


def discovery(options: Namespace) -> None:
    run = starflow.run(
        {
            "steps": [
                {"triples": {"path": options.data / "fb15k-237"}},
                "train",
                "rerank",
                "discover",
            ]
        }
    )
    show("FB15k-237", run.metrics["tasks"]["discover"]["held out"] | run.metrics["seconds"])


def glosses(options: Namespace) -> None:
    """Then entities that training lacks are placed by their gloss, and ask their test facts."""
    folder = options.data / "wn18rr"
    for name in ("wn18rr.yaml", "glosses.yaml"):
        run = shipped(name, folder)
        show(name, run.metrics["tasks"]["triples"]["test"] | run.metrics["seconds"])
    seen = {name for fact in rows(folder / "train.tsv.gz") for name in fact}
    texts = {name: text for name, text in rows(folder / "entity2text.tsv.gz") if name not in seen}
    model = run.model.extended(
        {name: text for name, text in texts.items() if run.model.embed([text]).any()}
    )
    placed, found = set(model.names()) - seen, []
    for head, relation, tail in rows(folder / "test.tsv.gz"):
        if (head in seen) != (tail in seen):
            role, given, answer = ("tail", tail, head) if head in seen else ("head", head, tail)
            best = model.predict(**{role: given}, relation=relation) if given in placed else []
            found.append(answer in [each.name for each in best])
    show(
        "unseen entities",
        {"queries": len(found), "hits@10": np.mean(found), "chance": 10 / len(model.names())},
    )


def growth(options: Namespace) -> None:
    """The new 5% are all the facts of 1% of the entities, and others at random."""
    folder, random = options.data / "fb15k-237", np.random.default_rng(0)
    facts = np.array(rows(folder / "train.tsv.gz"))
    names, counts = np.unique(facts[:, [0, 2]], return_counts=True)
    newcomers = random.choice(names[counts < 200], len(names) // 100, replace=False)
    order = np.argsort(random.random(len(facts)) + np.isin(facts[:, [0, 2]], newcomers).any(axis=1))
    old = {"train": save(Path("old.tsv"), map("\t".join, facts[order[: int(0.95 * len(facts))]]))}
    starflow.run({"steps": [{"triples": old}, "train"]}, out="old")
    for name, train in (("afresh", {}), ("from the old model", {"start_from": "old"})):
        run = starflow.run({"steps": [{"triples": {"path": folder}}, {"train": train}, MISS]})
        show(name, {"mrr": run.metrics["tasks"]["triples"]["test"]["mrr"]} | run.metrics["seconds"])


def partitions(options: Namespace) -> None:
    """With default settings. A worker has one thread, and the number of workers changes nothing."""
    for name, parts, workers in [
        ("wordnet", 1, 1),
        ("wordnet", 8, 2),
        ("fb15k-237", 1, 1),
        ("fb15k-237", 8, 1),
        ("fb15k-237", 8, 2),
    ]:
        train = {"train": {"partitions": parts, "workers": workers}}
        steps = [{"triples": {"path": options.data / name}}, train, MISS]
        run = starflow.run({"steps": steps}, threads=2 if parts == 1 else workers)
        figures = {
            "mrr": run.metrics["tasks"]["triples"]["test"]["mrr"],
            "checksum": zlib.crc32(run.model.vectors()),
        }
        show(f"{name}, {parts} parts, {workers} workers", figures | run.metrics["seconds"])


def audit(options: Namespace) -> None:
    for name in ("fb15k", "fb15k-237", "wn18rr"):
        steps: list[Any] = [{"triples": {"path": options.data / name}}, "audit"]
        show(name, starflow.run({"steps": steps}).metrics["tasks"]["audit"]["triples"])


if __name__ == "__main__":
    jobs = [reviews, rdf, calibration, discovery, glosses, growth, partitions, audit]
    main(
        __doc__,
        {"defaults": quality, "records": lambda o: quality(o, "records", RECORDS)}
        | {j.__name__: j for j in jobs},
    )
