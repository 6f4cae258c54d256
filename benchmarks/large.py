"""A graph larger than memory, in parts on disk. It needs 40 GB of disk where TMPDIR points."""

import json
from argparse import Namespace
from pathlib import Path

from common import STARFLOW, generated, main, measured, reported, show

ENTITIES, FACTS, PARTS = 10**7, 5 * 10**7, 8
TRAIN = {"preset": "fast", "dim": 128, "negatives": 100, "epochs": 2, "partitions": PARTS}
TRAIN |= {"init_identity": 1, "learning_rate": 0.1}  # for so few epochs


def ours(options: Namespace) -> None:
    steps = [
        {"triples": {"path": str(generated(ENTITIES, FACTS))}},
        {"split": {"valid": 0, "test": 1000}},
        {"train": TRAIN},
        "evaluate",
        {"discover": {"relations": "3", "heads": [str(head) for head in range(100)]}},
        {"export": {"path": "vectors.parquet"}},
    ]
    Path("large.yaml").write_text(json.dumps({"steps": steps}))
    _, _, memory = measured(*STARFLOW, "run", "large.yaml", "--out", "run")
    metrics = json.loads(Path("run/metrics.json").read_text())
    epoch = metrics["seconds"]["train"] / metrics["training"]["epochs"]
    show("the run", metrics["seconds"] | {"epoch": epoch, "peak MB": memory})
    show("its ranks", metrics["tasks"]["triples"]["test"])
    _, seconds, memory = measured(*STARFLOW, "predict", "run", "--head", 1234567, "--relation", 3)
    show("one query", {"seconds": seconds, "peak MB": memory})


def biggraph(options: Namespace) -> None:
    if options.peers:
        generated(ENTITIES, FACTS)
        peers = Path(__file__).absolute().with_name("peers.py")
        show("PyTorch-BigGraph", reported(options.peers, peers, "biggraph_in_parts", PARTS))


if __name__ == "__main__":
    main(
        __doc__,
        {"starflow": ours, "biggraph": biggraph},
        peers="the Python of an environment that has the peers",
    )
