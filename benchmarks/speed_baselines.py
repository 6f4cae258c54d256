"""The baselines' side of speed.py: speed_baselines.py NAME. It prints seconds as one JSON line.

Each function prepares from the files in the current folder, and returns the work to be timed.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import THREADS, least_time, lines, rows
from peers import BIGGRAPH

Work = Callable[[], Any]
TEXTS, ASKED = Path("texts.txt"), Path("asked.txt")


def parse_table() -> Work:
    from pyarrow import csv

    options = csv.ReadOptions(column_names=list("hrt")), csv.ParseOptions(delimiter="\t")
    return lambda: [c.dictionary_encode() for c in csv.read_csv("train.tsv", *options).columns]


def parse_rdf() -> Work:
    import pyoxigraph

    return lambda: sum(1 for _ in pyoxigraph.parse(path="train.nt"))


def count_words() -> Work:
    return lambda: Counter(Path("labelled.txt").read_text("utf-8").split())


def sort_facts() -> Work:
    columns = [np.unique(c, return_inverse=True)[1] for c in np.transpose(rows(Path("train.tsv")))]
    return lambda: np.lexsort(columns)


def biggraph() -> Work:
    """Its import of the file, which takes as long as several epochs, is not timed."""
    from torchbiggraph.config import parse_config
    from torchbiggraph.converters.importers import TSVEdgelistReader, convert_input_data
    from torchbiggraph.train import train

    settings = BIGGRAPH | {"dimension": 256, "num_epochs": 2, "num_uniform_negs": 206}
    config, reader = parse_config(settings), TSVEdgelistReader(0, 2, 1)
    files = "entities", ["train"], [Path("train.tsv")]
    convert_input_data(config.entities, config.relations, *files, reader, dynamic_relations=True)
    folders = (f"biggraph-{i}" for i in range(1000))  # or it would resume from its checkpoint
    return lambda: train(parse_config(settings | {"checkpoint_path": next(folders)}))


def classifier() -> Work:
    from fasttext import train_supervised

    settings = {"dim": 10, "lr": 0.25, "wordNgrams": 2, "thread": THREADS, "verbose": 0}
    return partial(train_supervised, "labelled.txt", **settings)


def label() -> Work:
    return partial(classifier()().predict, lines(TEXTS)[:1])


def labels() -> Work:
    return partial(classifier()().predict, lines(ASKED))


def sentence_vectors() -> Work:
    model, texts = classifier()(), lines(ASKED)
    return lambda: [model.get_sentence_vector(text) for text in texts]


def word_vectors() -> Work:
    from gensim.models import Word2Vec

    return partial(Word2Vec, corpus_file=str(TEXTS), sg=1, epochs=1, workers=THREADS)


def deepwalk() -> Work:
    """A walk of 20 from each node. The walking is not timed."""
    import random

    from gensim.models import Word2Vec

    near: dict[str, list[str]] = {}
    for a, b in rows(Path("edges.tsv")):
        near.setdefault(a, []).append(b)
        near.setdefault(b, []).append(a)
    walks = [[node] for node in near]
    for walk in walks * 19:
        walk.append(random.choice(near[walk[-1]]))
    return partial(Word2Vec, walks, window=3, sg=1, min_count=0, epochs=1, workers=THREADS)


def _als() -> tuple[Any, Any]:
    from implicit.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    ends = [np.unique(c, return_inverse=True)[1] for c in np.transpose(rows(Path("plays.tsv"))[1:])]
    model = AlternatingLeastSquares(128, 50, 10, iterations=15, num_threads=THREADS)
    return model, csr_matrix((np.ones(len(ends[0]), "f4"), ends[:2]))


def recommender() -> Work:
    return lambda: (lambda model, liked: model.fit(liked, show_progress=False))(*_als())


def recommend(count: int | None = 1) -> Work:
    model, liked = _als()
    model.fit(liked, show_progress=False)
    return partial(model.recommend, np.arange(liked.shape[0])[:count], liked[:count])


def recommend_all() -> Work:
    return recommend(None)


def _bm25() -> tuple[Any, Callable[[list[str]], Any]]:
    import bm25s
    import Stemmer

    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    return bm25s.BM25(), partial(bm25s.tokenize, **options)


def index() -> Work:
    (searcher, tokenize), texts = _bm25(), lines(TEXTS)
    return lambda: searcher.index(tokenize(texts), show_progress=False)


def search() -> Work:
    (searcher, tokenize), texts = _bm25(), lines(TEXTS)
    searcher.index(tokenize(texts), show_progress=False)
    return lambda: searcher.retrieve(tokenize(texts[:1]), show_progress=False)


def _products(count: int) -> Work:
    """So many queries against every entity, and only the best of each."""
    table = np.load("vectors.npy")
    blocks = np.array_split(np.resize(table, (count, table.shape[1])), -(-count // 256))
    return lambda: [(block @ table.T).argmax(axis=1) for block in blocks]


def product() -> Work:
    return _products(1)


def products_of_queries() -> Work:
    return _products(len(lines(Path("queries.tsv"))))


def products_of_facts() -> Work:
    return _products(2 * len(lines(Path("test.tsv"))))


def products_of_graph() -> Work:
    """For each head and relation that the graph has."""
    return _products(len({(head, relation) for head, relation, _ in rows(Path("train.tsv"))}))


def save_array() -> Work:
    return partial(np.save, "saved.npy", np.load("vectors.npy"))


def save_text() -> Work:
    return partial(np.savetxt, "saved.txt", np.load("vectors.npy"), "%.6g")


def load_array() -> Work:
    return partial(np.load, "vectors.npy")


if __name__ == "__main__":
    print("\n" + json.dumps({"seconds": least_time(globals()[sys.argv[1]]())}))
