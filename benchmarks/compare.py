"""starflow beside its peers, one process at a time: quality, time and peak memory.

Writes figures.json, and a chart of quality against time for each job, into --out.
"""

import json
import re
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from common import THREADS, Figures, lines, main, measured, reported, rows, save, show

from starflow.core import LEVELS

HERE = Path(__file__).absolute().parent
FAST = {"preset": "fast"}
EQUAL = {"dim": 256, "epochs": 5, "negatives": 256, "regularization": 0.05}  # PyTorch-BigGraph's
EQUAL |= {"tasks": {"triples/relations": {"weight": 0}}}
SENTENCES = "-fileFormat labelDoc -dim 300 -negSearchLimit 100 -lr 0.05 -initRandSd 0.01 -epoch 30"

# For each job: its data, its peers, the original's flags, and starflow's other settings.
JOBS: dict[str, tuple[str, list[str], str, dict[str, Any]]] = {
    "fb15k-237": (
        "fb15k-237/{}.tsv.gz",
        ["biggraph", "pykeen"],
        "",
        {
            "equal settings": EQUAL,
            "equal settings, avx512": EQUAL | {"cpu": "avx512"},
            "equal settings, avx2": EQUAL | {"cpu": "avx2"},
            "fast": FAST,
            "fast, 2 epochs": FAST | {"epochs": 2},
        },
    ),
    "ag-news": (
        "ag-news/{}.txt.gz",
        ["fasttext"],
        "-dim 10 -similarity dot -negSearchLimit 5 -lr 0.01 -initRandSd 0.01 -adagrad false",
        {"fast": FAST},
    ),
    "cooking": ("cooking/{}.txt.gz", ["fasttext"], "", {"fast": FAST}),
    "lastfm": ("lastfm-2k/{}.tsv.gz", ["implicit", "lightfm"], "", {"fast": FAST}),
    "cora": ("cora/{}.edgelist", ["deepwalk"], "", {"fast": FAST}),
    "words": ("ag-news/{}.txt.gz", ["gensim"], "", {"fast": FAST}),
    "sentences": ("wikitext-2/{}.txt.gz", ["tfidf"], f"{SENTENCES} -trainMode 3", {"fast": FAST}),
    "articles": (
        "wikitext-2/{}.txt.gz",
        ["tfidf"],
        f"{SENTENCES} -trainMode 2 -dropoutRHS 0.8",
        {"fast": FAST},
    ),
}


def unpack(job: str, data: Path) -> None:
    """Everyone reads the same plain files."""
    for split in ("train", "valid", "test"):
        if (path := data / JOBS[job][0].format(split)).exists():
            save(Path(f"{split}.txt"), lines(path))
    if job == "words":
        save(Path("train.txt"), (line.partition(" ")[2] for line in lines(Path("train.txt"))))
        save(Path("test.txt"), lines(data / "wordsim/wordsim353.tsv"))
    if job in ("sentences", "articles"):
        parts = rows(Path("test.txt"))
        answers = [" ".join(own[1 : 2 if job == "sentences" else None]) for own in parts]
        save(
            Path("pairs.txt"),
            (f"{own[0]}\t{answer}" for own, answer in zip(parts, answers, strict=True)),
        )
        save(Path("base.txt"), answers)


def original(binary: Path, job: str) -> Figures:
    """Tested from its TSV, which it ranks correctly. It gives one thread over to capping norms."""
    flags = JOBS[job][2].split()
    _, seconds, memory = measured(
        binary, "train", "-trainFile", "train.txt", "-model", "m", "-thread", THREADS + 1, *flags
    )
    test = ["-testFile", "test.txt", *flags]
    if job != "ag-news":
        test = [
            "-testFile",
            "pairs.txt",
            "-fileFormat",
            "labelDoc",
            "-basedoc",
            "base.txt",
            "-dim",
            "300",
        ]
    out = measured(binary, "test", "-model", "m.tsv", *test)[0]
    quality = re.findall(rf"hit@{1 if job == 'ag-news' else 10}: (\S+)", out)[-1]
    return {"quality": float(quality), "seconds": seconds, "memory": memory}


def draw(results: dict[str, dict[str, Figures]], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(2, 4, figsize=(14, 6.5), sharex=True, layout="constrained")
    for axis, (job, contenders) in zip(axes.flat, results.items(), strict=False):
        for name, own in (item for item in contenders.items() if "quality" in item[1]):
            axis.scatter(own["seconds"], own["quality"], c="C0" if "starflow" in name else "C1")
            axis.annotate(
                name, (own["seconds"], own["quality"]), (3, 4), textcoords="offset points", size=8
            )
        axis.set(title=job, xscale="log", xlabel="seconds", xmargin=0.3, ymargin=0.2)
        axis.autoscale()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def compare(job: str, options: Namespace) -> None:
    unpack(job, options.data)
    _, peers, flags, settings = JOBS[job]
    commands = {
        f"starflow {name}".strip(): [sys.executable, HERE / "ours.py", job, json.dumps(own)]
        for name, own in ({"": {}} | settings).items()
        if own.get("cpu", "baseline") in LEVELS
    }
    commands |= {
        peer: [options.peers, HERE / "peers.py", peer, job] for peer in peers if options.peers
    }
    found = {}
    for name, command in commands.items():
        found[name] = reported(*command)
        show(f"{job}: {name}", found[name])
    if flags and options.starspace:
        found["StarSpace"] = original(options.starspace, job)
        show(f"{job}: StarSpace", found["StarSpace"])
    if options.out:
        options.out.mkdir(exist_ok=True)
        kept = options.out / "figures.json"
        results = (json.loads(kept.read_text()) if kept.exists() else {}) | {job: found}
        kept.write_text(json.dumps(results, indent=1))
        draw(results, options.out / "quality-against-time.svg")


if __name__ == "__main__":
    main(
        __doc__,
        {job: partial(compare, job) for job in JOBS},
        peers="the Python of an environment that has the peers",
        starspace="the original StarSpace's binary",
        out="a folder for the figures and the chart, which needs matplotlib",
    )
