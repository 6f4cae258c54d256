"""`starflow starspace` beside the original, with the same flags."""

import re
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from common import STARFLOW, THREADS, lines, main, measured, rows, save, show

import starflow

GRAPH = "-adagrad false -margin 0.05 -lr 0.1 -dim 50 "
GRAPH += "-maxNegSamples 50 -negSearchLimit 50 -similarity dot"
NEWS = "-dim 10 -similarity dot -negSearchLimit 5 -lr 0.01 -initRandSd 0.01 -adagrad false"
DOCUMENTS = "-fileFormat labelDoc -dim 100 -lr 0.05 -initRandSd 0.01 -epoch 20"
OURS = [*STARFLOW, "starspace"]


def hit(out: str, k: int) -> float:
    return float(re.findall(rf"hit@{k}: (\S+)", out)[-1])


def train(program: list[Any], model: str, flags: str) -> float:
    """The original gives one of its threads over to capping norms."""
    words = f"train -trainFile train.txt -model {model} -thread {THREADS + 1} {flags}"
    return measured(*program, *words.split())[1]


def test(program: list[Any], model: str, flags: str) -> tuple[str, float]:
    return measured(
        *program, *f"test -testFile test.txt -model {model} -thread {THREADS} {flags}".split()
    )[:2]


def both(options: Namespace, name: str, flags: str, k: int, testing: str = "") -> None:
    """Each trains; one program, from the two TSV files, then measures both alike."""
    for who, program in (("starflow", OURS), ("original", [options.starspace])):
        seconds = train(program, who, flags)
        if k:
            figures = {f"hit@{k}": hit(test(OURS, f"{who}.tsv", f"{flags} {testing}")[0], k)}
        else:
            pairs = {"path": options.data / "wordsim/wordsim353.tsv", "namespace": "name"}
            steps = [{"load": {"path": f"{who}.tsv"}}, {"correlate": pairs}]
            figures = starflow.run({"steps": steps}).metrics["tasks"]["correlate"]["pairs"]
        show(f"{name}: {who}", figures | {"seconds": seconds})


def modes(options: Namespace) -> None:
    data = options.data
    for split in ("train", "test"):
        save(Path(f"{split}.txt"), lines(data / f"ag-news/{split}.txt.gz"))
    both(options, "mode 0, AG News", NEWS, 1)
    both(options, "mode 0, AG News, default flags", "", 1)
    save(Path("train.txt"), (line.partition(" ")[2] for line in lines(Path("train.txt"))))
    both(
        options,
        "mode 5, AG News and WordSim-353",
        "-trainMode 5 -dim 50 -minCount 5 -epoch 2 -lr 0.05",
        0,
    )

    baskets = defaultdict(list)
    for user, item, _ in rows(data / "lastfm-2k/train.tsv.gz")[1:]:
        baskets[user].append(f"__label__{item}")
    save(Path("train.txt"), map(" ".join, baskets.values()))
    held = rows(data / "lastfm-2k/test.tsv.gz")[1:]
    save(
        Path("test.txt"), (" ".join([*baskets[user], f"__label__{item}"]) for user, item, _ in held)
    )
    both(options, "mode 1, Last.fm", "-trainMode 1 -dim 50 -lr 0.05 -epoch 100", 50)

    for split in ("train", "test"):
        save(Path(f"{split}.txt"), lines(data / f"wikitext-2/{split}.txt.gz"))
    for mode in (2, 3, 4):
        save(
            Path("base.txt"),
            (" ".join(row[1 : None if mode == 2 else 2]) for row in rows(Path("test.txt"))),
        )
        both(
            options,
            f"mode {mode}, WikiText",
            f"{DOCUMENTS} -trainMode {mode}",
            10,
            "-basedoc base.txt",
        )


def graph(options: Namespace) -> None:
    """The original's graph example. Its own training is timed for 10 of the 100 epochs."""
    facts = {}
    for split in ("train", "valid", "test"):
        given = rows(options.data / f"fb15k/{split}.tsv.gz")
        facts[split] = [f for h, r, t in given for f in ((f"{h} {r}", t), (f"{t} reverse{r}", h))]
        save(Path(f"{split}.txt"), (f"{query} __label__{answer}" for query, answer in facts[split]))
    seconds = train(OURS, "ours", f"{GRAPH} -epoch 100")
    first, tenth = (train([options.starspace], "theirs", f"{GRAPH} -epoch {n}") for n in (1, 10))
    ours, our_seconds = test(OURS, "ours.tsv", GRAPH)
    theirs, their_seconds = test([options.starspace], "ours.tsv", GRAPH)

    model, known, ranks = starflow.load("ours"), defaultdict(list), []
    places = {name.removeprefix("__label__"): i for i, name in enumerate(model.names("label"))}
    for query, answer in (fact for own in facts.values() for fact in own if fact[1] in places):
        known[query].append(places[answer])
    answers = model.vectors(namespace="label")
    for at in range(0, len(facts["test"]), 4096):
        batch = facts["test"][at : at + 4096]
        for (query, answer), scores in zip(
            batch, model.embed([q for q, _ in batch]) @ answers.T, strict=True
        ):
            own = scores[places[answer]] if answer in places else -np.inf
            ranks.append(1 + (scores > own).sum() - (scores[known[query]] > own).sum())
    show(
        "FB15k: starflow",
        {
            "filtered hits@10": np.mean(np.array(ranks) <= 10),
            "raw hit@10": hit(ours, 10),
            "train": seconds,
            "test": our_seconds,
        },
    )
    show(
        "FB15k: original",
        {
            "raw hit@10 of starflow's TSV": hit(theirs, 10),
            "train": first + 11 * (tenth - first),
            "test": their_seconds,
        },
    )


if __name__ == "__main__":
    main(__doc__, {"modes": modes, "graph": graph}, starspace="the original StarSpace's binary")
