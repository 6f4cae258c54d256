"""A generated graph larger than memory, with five facts for each entity. Run it under a cap on
memory, as by `systemd-run --scope -p MemoryMax=4G`. It needs 20 GB of disk where TMPDIR points."""

import argparse
import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from common import STARFLOW, Figures, generated, main, measured, reported, show

from starflow.api import machine

TEST = 1000  # facts
PLAIN = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")


def batches(path: Path) -> Any:
    names = pyarrow.csv.ReadOptions(column_names=list("hrt"), block_size=2**24)
    return pyarrow.csv.open_csv(path, names, pyarrow.csv.ParseOptions(delimiter="\t"))


def as_queries(facts: Any) -> Any:
    """Rows of entity, relation and answer: for the tails and then, with 20 added, for the heads."""
    return np.concatenate([facts, facts[:, ::-1] + np.int32([0, 20, 0])])


def prepare(entities: int) -> None:
    """Holds out the last facts, and their repeats. Both sides get the same facts, as text and as
    arrays. `queries.npz` has the test's queries, and the (query, entity) that ranks leave out."""
    path = generated(entities, 5 * entities)
    facts = np.concatenate([np.column_stack(batch.columns).astype("i4") for batch in batches(path)])
    path.unlink()
    queries, known = as_queries(facts[-TEST:]), []
    asked = np.zeros(entities, bool)
    asked[queries[:, 0]] = True
    near = as_queries(facts[asked[facts[:, 0]] | asked[facts[:, 2]]])
    near = near[np.argsort(near[:, 0].astype("i8") * 40 + near[:, 1])]
    keys = near[:, 0].astype("i8") * 40 + near[:, 1]
    for i, (entity, relation, answer) in enumerate(queries.tolist()):
        first, end = keys.searchsorted(entity * 40 + relation + np.arange(2))
        known += [(i, each) for each in {entity, answer, *near[first:end, 2].tolist()}]
    np.savez("queries.npz", queries=queries, known=known)
    test, held = facts[-TEST:].copy(), set(map(tuple, facts[-TEST:].tolist()))
    rows = np.flatnonzero(np.isin(facts[:, 0], test[:, 0]))
    train = np.delete(facts, [row for row in rows if tuple(facts[row].tolist()) in held], axis=0)
    del facts
    np.save("facts.npy", train)
    for name, some in (("train", train), ("test", test)):
        pyarrow.csv.write_csv(pa.table(list(some.T), list("hrt")), f"{name}.tsv", PLAIN)


def attainable(entities: int) -> float:
    """Hits@10 by the generator's own probabilities. A tail's fall with its number in its region and
    kind. All heads of the region are equally likely, so one is in the ten by chance."""
    stored = np.load("queries.npz")
    queries, (owners, known) = stored["queries"], stored["known"].T
    answers = queries[:, 2]
    before = (known % 1000 == answers[owners] % 1000) & (known < answers[owners])
    tails = answers // 1000 - np.bincount(owners, before) < 10
    heads = 10 / (entities // 100 + 1 - np.bincount(owners))
    return float(np.where(queries[:, 1] < 20, tails, heads).mean())


def workflow(*steps: Any) -> Figures:
    """The metrics of a run in a process of its own, with its peak memory."""
    Path("large.yaml").write_text(json.dumps({"steps": steps}))
    _, _, memory = measured(*STARFLOW, "run", "large.yaml", "--out", "run", "--overwrite")
    return json.loads(Path("run/metrics.json").read_text()) | {"peak MB": memory}


def ours(options: Namespace) -> None:
    """With the default settings."""
    prepare(SIZE.entities)
    metrics = workflow(
        {"triples": {"train": "train.tsv", "test": "test.tsv"}},
        "train",
        "evaluate",
        {"discover": {"relations": "3", "heads": [str(head) for head in range(100)]}},
        {"export": {"path": "vectors.parquet"}},
    )
    training = {name: metrics["training"].get(name) for name in ("epochs", "partitions")}
    memory = {"peak MB": metrics["peak MB"], "cap MB": machine.memory() / 2**20}
    show("the run", metrics["seconds"] | training | memory)
    ranks = {name: metrics["tasks"]["triples"]["test"][name] for name in ("hits@10", "mrr")}
    show("its ranks", ranks | {"attainable hits@10": attainable(SIZE.entities)})
    _, seconds, peak = measured(*STARFLOW, "predict", "run", "--head", 12345, "--relation", 3)
    show("one query", {"seconds": seconds, "peak MB": peak})


def biggraph(options: Namespace) -> None:
    if options.peers:
        prepare(SIZE.entities)
        peers = Path(__file__).absolute().with_name("peers.py")
        show("PyTorch-BigGraph", reported(options.peers, peers, "biggraph_in_parts", 4))


def blocks(options: Namespace) -> None:
    """Peak memory as the facts grow, among a hundredth of the entities."""
    train = {"preset": "fast", "dim": 16, "negatives": 16, "epochs": 1, "partitions": 16}
    for count in (SIZE.entities, 3 * SIZE.entities):
        path = generated(SIZE.entities // 100, count)
        with pyarrow.csv.CSVWriter(
            "graph.nt", pa.schema({"line": pa.string()}), write_options=PLAIN
        ) as file:
            for batch in batches(path):
                h, r, t = (column.cast(pa.string()) for column in batch.columns)
                words = "<urn:entity:", h, "> <urn:relation:", r, "> <urn:entity:", t, "> .", ""
                file.write(pa.table({"line": pc.binary_join_element_wise(*words)}))
        table = [{"triples": {"path": str(path)}}, {"split": {"valid": 0.02, "test": 0.02}}]
        runs = {
            "RDF": [{"triples": {"path": "graph.nt"}}],
            "table, split": table,
            "table, split, audit": [*table, "audit"],
            "table, split, train, calibrate": [*table, {"train": train}, "calibrate"],
        }
        show(f"peak MB for {count:,} facts", {n: workflow(*s)["peak MB"] for n, s in runs.items()})


if __name__ == "__main__":
    sizes = argparse.ArgumentParser(add_help=False)
    sizes.add_argument("--entities", type=int, default=10**7)
    SIZE, sys.argv[1:] = sizes.parse_known_args()
    main(
        f"{__doc__} --entities N sets its size, a multiple of 100,000; by default 10 million.",
        {"starflow": ours, "biggraph": biggraph, "blocks": blocks},
        peers="the Python of an environment that has the peers",
    )
