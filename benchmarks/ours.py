"""starflow's side of compare.py: ours.py JOB TRAIN_OPTIONS_AS_JSON. It prints one JSON line."""

import json
import os
import sys
import time
from typing import Any

import numpy as np
from common import THREADS, Figures, timed

import starflow
from starflow.evaluation.test_queries import Selection, test_queries
from starflow.workflow.plugins import find_plugins
from starflow.workflow.runner import perform, start
from starflow.workflow.workflow import Workflow

JOBS: dict[str, tuple[str, dict[str, Any], str]] = {  # the adapter, its options, and the metric
    "fb15k-237": ("triples", {}, "mrr"),
    "ag-news": ("text", {}, "hits@1"),
    "cooking": ("text", {}, "precision@1"),
    "lastfm": ("ratings", {}, "hits@10"),
    "cora": ("graph", {}, "hits@10"),
    "words": ("text", {"pairing": "window"}, "spearman"),
    "sentences": ("text", {"pairing": "one-one"}, "hits@10"),
    "articles": ("text", {"pairing": "one-rest"}, "hits@10"),
}


def figures(job: str, train: dict[str, Any]) -> Figures:
    """`seconds` is from file to model; on the knowledge graph, training alone, as for the peers."""
    adapter, options, metric = JOBS[job]
    if "cpu" in train:
        os.environ["STARFLOW_CPU"] = train.pop("cpu")
    reading, linked = options | {"train": "train.txt"}, adapter == "triples"
    last: dict[str, Any] = {"correlate": {"path": "test.txt"}}
    if job != "words":
        reading |= {"test": "test.txt"} | ({"valid": "valid.txt"} if linked else {})
        last = {"evaluate": {"metrics": [metric], "unseen": "miss" if linked else "skip"}}
    workflow = Workflow({"steps": [{adapter: reading}, {"train": train}, last]}, find_plugins(()))
    run = start(workflow, THREADS)
    ends: dict[str, float] = {}  # of each epoch's last round
    run.progress = lambda doing, done, detail: ends.update(
        {detail.partition("/")[0]: time.perf_counter()} if detail.startswith("epoch") else {}
    )
    for step in workflow.steps:
        perform(run, step)
    ((result,),) = (results.values() for results in run.metrics["tasks"].values())
    if not linked:
        again = timed(
            lambda: starflow.train(
                adapter, "train.txt", threads=THREADS, rerank=False, **options, **train
            ),
            repeats=3,
        )
        return {"quality": result[metric], "seconds": again[1]}
    seconds, predictor = run.metrics["seconds"], run.model.tasks[adapter]

    def rank() -> None:
        """As a peer does: without the baseline and the intervals that `evaluate` adds."""
        queries, _ = test_queries(run.data[adapter], predictor, Selection("test", run.model.known))
        for each in queries:
            each.ranks(predictor)

    return {
        "quality": result[metric],
        "seconds": seconds["train"],
        "epoch": min(np.diff(list(ends.values()))),
        "ranking": timed(rank)[1],
        "evaluate": seconds["evaluate"],
    }


if __name__ == "__main__":
    print(json.dumps(figures(sys.argv[1], json.loads(sys.argv[2]))))
