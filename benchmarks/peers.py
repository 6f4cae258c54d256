"""The peers' side of compare.py. Their own Python runs it: peers.py CONTENDER JOB.

Each reads the plain files that compare.py left in the current folder, and prints one JSON line.
"""

import json
import logging
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import THREADS, Figures, hits_at_10, lines, rows, timed

TRAIN, TEST = Path("train.txt"), Path("test.txt")
RELATION = {"name": "any", "lhs": "all", "rhs": "all", "operator": "complex_diagonal"}
BIGGRAPH = {
    "entity_path": "entities",
    "edge_paths": ["train"],
    "checkpoint_path": "model",
    "entities": {"all": {"num_partitions": 1}},
    "relations": [RELATION],
    "dynamic_relations": True,
    "global_emb": False,
    "comparator": "dot",
    "loss_fn": "softmax",
    "lr": 0.1,
    "num_batch_negs": 50,
    "regularization_coef": 0.05,
    "eval_fraction": 0,
    "workers": THREADS,
}


def pykeen(job: str) -> Figures:
    """ComplEx at dim 200, scored against all entities. One epoch is timed: it needs five."""
    import torch
    from pykeen.models import ComplEx
    from pykeen.training import LCWATrainingLoop
    from pykeen.triples import TriplesFactory

    torch.set_num_threads(THREADS)
    facts = TriplesFactory.from_path(TRAIN, create_inverse_triples=True)
    model = ComplEx(triples_factory=facts, embedding_dim=100, loss="crossentropy", random_seed=0)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)
    loop = LCWATrainingLoop(
        model=model, triples_factory=facts, optimizer=optimizer, automatic_memory_optimization=False
    )
    return {
        "epoch": timed(lambda: loop.train(facts, num_epochs=1, batch_size=1000, use_tqdm=False))[1]
    }


def biggraph(job: str) -> Figures:
    """Dim 256, 206 + 50 negatives, N3 at 0.05, five epochs."""
    from torchbiggraph.config import parse_config
    from torchbiggraph.converters.importers import TSVEdgelistReader, convert_input_data
    from torchbiggraph.eval import do_eval_and_report_stats
    from torchbiggraph.filtered_eval import FilteredRankingEvaluator
    from torchbiggraph.train import train

    splits = ["train", "valid", "test"]
    settings = BIGGRAPH | {"dimension": 256, "num_epochs": 5, "num_uniform_negs": 206}
    config, files = parse_config(settings), [Path(f"{split}.txt") for split in splits]
    convert_input_data(
        config.entities,
        config.relations,
        "entities",
        splits,
        files,
        TSVEdgelistReader(0, 2, 1),
        dynamic_relations=True,
    )
    ends: list[float] = []
    watcher = logging.Handler()
    watcher.emit = lambda r: (
        ends.append(time.perf_counter()) if "Finished epoch" in r.getMessage() else None
    )
    logging.getLogger("torchbiggraph").addHandler(watcher)
    logging.getLogger("torchbiggraph").setLevel(logging.INFO)
    seconds = timed(lambda: train(config))[1]
    ranking = {
        "edge_paths": ["test"],
        "relations": [RELATION | {"all_negs": True}],
        "num_uniform_negs": 0,
    }
    config = parse_config(settings | ranking)
    evaluator = FilteredRankingEvaluator(config, splits)
    stats, ranked = timed(lambda: list(do_eval_and_report_stats(config, evaluator=evaluator)))
    return {
        "quality": stats[-1][2].metrics["mrr"],
        "seconds": seconds,
        "epoch": min(np.diff(ends)),
        "ranking": ranked,
    }


def biggraph_in_parts(job: str) -> Figures:
    """The graph of large.py in `job` parts, with starflow's dim and epochs and 50 + 50 negatives.

    Its own importer takes a line at a time in Python, so its files are written here, untimed.
    """
    import h5py
    from torchbiggraph.config import parse_config
    from torchbiggraph.train import train

    parts, (heads, relations, tails) = int(job), np.load("facts.npy").T
    places = np.random.default_rng(0).permutation(max(heads.max(), tails.max()) + 1).astype("i4")
    heads, tails = places[heads], places[tails]
    for folder in ("entities", "train"):
        Path(folder).mkdir()
    Path("entities/dynamic_rel_count.txt").write_text(str(relations.max() + 1))
    for left in range(parts):
        Path(f"entities/entity_count_all_{left}.txt").write_text(str(len(places[left::parts])))
        own = np.flatnonzero(heads % parts == left)
        for right in range(parts):
            at = own[tails[own] % parts == right]
            columns = {"lhs": heads[at] // parts, "rel": relations[at], "rhs": tails[at] // parts}
            with h5py.File(f"train/edges_{left}_{right}.h5", "w") as file:
                file.attrs["format_version"] = 1
                file.update({name: column.astype("i8") for name, column in columns.items()})
    del heads, relations, tails
    settings = {"dimension": 64, "num_epochs": 2, "num_uniform_negs": 50}
    settings |= {"lr": 0.03, "regularization_coef": 0.001}  # the best of six on a small copy
    config = parse_config(BIGGRAPH | settings | {"entities": {"all": {"num_partitions": parts}}})
    seconds = timed(lambda: train(config))[1]
    ranks = _biggraph_ranks(places, parts, config.num_epochs)
    return {"train": seconds, "hits@10": np.mean(ranks <= 10), "mrr": np.mean(1 / ranks)}


def _biggraph_ranks(places: Any, parts: int, version: int) -> Any:
    """Filtered, among all entities: its own evaluation ranks within one part."""
    import h5py

    def vectors(part: int) -> Any:
        with h5py.File(f"model/embeddings_all_{part}.v{version}.h5") as file:
            return file["embeddings"][:]

    with h5py.File(f"model/model.v{version}.h5") as file:
        sides = [file[f"model/relations/0/operator/{side}"] for side in ("lhs", "rhs")]
        turns = np.concatenate([side["real"][:] + 1j * side["imag"][:] for side in sides])
    stored = np.load("queries.npz")
    (entities, relations, answers), (owners, known) = stored["queries"].T, stored["known"].T
    wanted, known = places[np.append(entities, answers)], places[known]
    found = np.empty((len(wanted), 2 * turns.shape[1]), "f4")
    for part in range(parts):
        found[wanted % parts == part] = vectors(part)[wanted[wanted % parts == part] // parts]
    real, imaginary = np.split(found[: len(entities)], 2, axis=1)
    turned = (real + 1j * imaginary) * turns[relations]
    queries = np.hstack([turned.real, turned.imag]).astype("f4")
    own, ranks = (queries * found[len(entities) :]).sum(axis=1), np.ones(len(queries))
    for part in range(parts):
        table, here = vectors(part), known % parts == part
        left_out, rows = owners[here], known[here] // parts
        for first in range(0, len(table), 2**13):
            beats = queries @ table[first : first + 2**13].T > own[:, None]
            inside = (rows >= first) & (rows < first + 2**13)
            beats[left_out[inside], rows[inside] - first] = False
            ranks += [np.count_nonzero(row) for row in beats]
    return ranks


def fasttext(job: str) -> Figures:
    import fasttext as library

    own = {"ag-news": {"dim": 10, "epoch": 5, "lr": 0.25}, "cooking": {"epoch": 25, "lr": 1.0}}[job]
    model, seconds = timed(
        lambda: library.train_supervised(str(TRAIN), wordNgrams=2, thread=THREADS, verbose=0, **own)
    )
    return {"quality": model.test(str(TEST))[1], "seconds": seconds}


def _listens() -> tuple[Any, list[tuple[int, int]], list[tuple[int, int]]]:
    import scipy.sparse

    users: dict[str, int] = {}
    items: dict[str, int] = {}
    train = [
        (users.setdefault(u, len(users)), items.setdefault(i, len(items)))
        for u, i, _ in rows(TRAIN)[1:]
    ]
    test = [(users[u], items[i]) for u, i, _ in rows(TEST)[1:] if u in users and i in items]
    return (
        scipy.sparse.csr_matrix((np.ones(len(train), "f4"), tuple(np.transpose(train)))),
        test,
        train,
    )


def implicit(job: str) -> Figures:
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    def fitted() -> Any:
        als = AlternatingLeastSquares(
            128, 50, 10, iterations=15, num_threads=THREADS, random_state=0
        )
        als.fit(_listens()[0], show_progress=False)
        return als

    with threadpool_limits(1, "blas"):  # as its manual advises
        model, seconds = timed(fitted, 3)
    return {
        "quality": hits_at_10(model.user_factors @ model.item_factors.T, *_listens()[1:]),
        "seconds": seconds,
    }


def lightfm(job: str) -> Figures:
    from lightfm import LightFM

    model = LightFM(64, loss="warp", random_state=0)
    seconds = timed(lambda: model.fit(_listens()[0], epochs=20, num_threads=THREADS))[1]
    scores = model.user_embeddings @ model.item_embeddings.T + model.item_biases
    return {"quality": hits_at_10(scores, *_listens()[1:]), "seconds": seconds}


def deepwalk(job: str) -> Figures:
    """Ten walks of 80 from each node, on gensim. The walking is not timed."""
    import random

    from gensim.models import Word2Vec

    near: dict[str, list[str]] = {}
    for a, b in rows(TRAIN, None):
        near.setdefault(a, []).append(b)
        near.setdefault(b, []).append(a)
    random.seed(0)
    walks = [[node] for _ in range(10) for node in near]
    for walk in walks * 79:
        walk.append(random.choice(near[walk[-1]]))
    model, seconds = timed(
        lambda: Word2Vec(
            walks, vector_size=128, window=10, sg=1, min_count=0, epochs=1, workers=THREADS
        )
    )
    ids, units = model.wv.key_to_index, model.wv.get_normed_vectors()
    test = [
        (ids[a], ids[b])
        for ends in rows(TEST, None)
        for a, b in (ends, ends[::-1])
        if a in ids and b in ids
    ]
    known = [(ids[a], ids[b]) for a in near for b in [a, *near[a]]]
    return {"quality": hits_at_10(units @ units.T, test, known), "seconds": seconds}


def gensim(job: str) -> Figures:
    """Skip-gram at dim 100, window 5, minimum count 5, five epochs."""
    from gensim.models import Word2Vec

    model, seconds = timed(lambda: Word2Vec(corpus_file=str(TRAIN), sg=1, workers=THREADS))
    return {"quality": model.wv.evaluate_word_pairs(TEST)[1][0], "seconds": seconds}


def tfidf(job: str) -> Figures:
    from sklearn.feature_extraction.text import TfidfVectorizer

    model, seconds = timed(lambda: TfidfVectorizer(sublinear_tf=True).fit(lines(TRAIN)))
    queries, answers = (
        model.transform(side) for side in zip(*rows(Path("pairs.txt")), strict=True)
    )
    scores = (queries @ answers.T).toarray()
    return {"quality": hits_at_10(scores, [(i, i) for i in range(len(scores))]), "seconds": seconds}


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](sys.argv[2])))
