"""starflow, with default settings, beside the cheap baseline that one would try first.

It needs scikit-learn, pandas, bm25s, PyStemmer and fasttext-community. Times are processor seconds
on one thread: set OMP_NUM_THREADS=1.
"""

import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import lines, main, rows, save, show
from scipy import sparse

import starflow


def spent(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    started = time.process_time()
    return work(*arguments, **options), time.process_time() - started


def firsts(model: starflow.Model, queries: Any, column: str = "name") -> Any:
    return np.array(model.predict_many(queries, k=1)[column].to_pylist())


def bm25(documents: Sequence[str]) -> Callable[[Sequence[str], int], Any]:
    import bm25s
    import Stemmer

    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    index = bm25s.BM25()
    index.index(bm25s.tokenize(list(documents), **options), show_progress=False)
    return lambda texts, k: index.retrieve(
        bm25s.tokenize(list(texts), **options), k=k, show_progress=False
    )[0]


def search(options: Namespace) -> None:
    """Known passages are asked every fifth question of train, which training then lacks."""
    folder = options.data / "xquad"
    train, new = (pd.read_csv(folder / f"{split}.csv.gz") for split in ("train", "test"))
    known, train = train[::5], train.drop(train.index[::5])
    passages = np.array(pd.concat([train, known, new]).answer.unique())
    model, theirs = starflow.train("text", train, threads=1), bm25(passages)
    model.index(passages)
    for name, asked in {"new": new, "known": known}.items():
        found = {
            "starflow": firsts(model, asked.question),
            "bm25s": passages[theirs(asked.question, 1)[:, 0]],
        }
        show(
            f"xquad hits@1, {name}",
            {n: float(np.mean(f == asked.answer)) for n, f in found.items()},
        )

    # 100,000 passages: those of xquad, and pairs of news items.
    news = [line.partition(" ")[2] for line in lines(options.data / "ag-news/train.txt.gz")]
    pairs = np.random.default_rng(0).integers(len(news), size=(100_000 - len(passages), 2))
    many, questions = [*passages, *(f"{news[a]} {news[b]}" for a, b in pairs)], list(new.question)
    theirs, their_seconds = spent(bm25, many)
    show("indexing, s", {"starflow": spent(model.index, many)[1], "bm25s": their_seconds})
    ways = {
        "starflow": lambda texts: (
            model.predict_many(texts) if texts[1:] else model.predict(text=texts[0])
        ),
        "bm25s": lambda texts: theirs(texts, 10),
    }
    for name, batches in {"at once": [questions], "singly": [[q] for q in questions]}.items():
        seconds = {n: min(spent(list, map(w, batches))[1] for _ in "ab") for n, w in ways.items()}
        show(f"a query, {name}, ms", {n: 1000 * s / len(questions) for n, s in seconds.items()})


def sentences(options: Namespace) -> None:
    data = {split: options.data / f"wikitext-2/{split}.txt.gz" for split in ("train", "test")}
    for pairing in ("one-one", "one-rest"):
        for name, settings in {"starflow": {}, "vectors alone": {"lexical": 0}}.items():
            steps = [{"text": data | {"pairing": pairing}}, {"train": settings}, "evaluate"]
            found = starflow.run({"steps": steps}, threads=1).metrics["tasks"]["text"]["test"]
            show(f"wikitext {pairing}, {name}", {m: found[m] for m in ("hits@1", "hits@10")})


def misspelt(text: str, random: np.random.Generator) -> str:
    """A letter dropped or swapped in 30% of the words of four letters or more."""
    words = text.split()
    for i, word in enumerate(words):
        if len(word) >= 4 and random.random() < 0.3:
            at = random.integers(len(word) - 1)
            words[i] = word[:at] + word[at + 1] + word[at] * random.integers(2) + word[at + 2 :]
    return " ".join(words)


def calibration_error(probabilities: Any, right: Any) -> float:
    """Over ten bins of equal width."""
    bins = (probabilities * 10).astype(int).clip(max=9)
    return float(np.abs(np.bincount(bins, probabilities - right)).sum() / len(right))


def labels(options: Namespace) -> None:
    import fasttext
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    train, valid, test = (
        pd.read_csv(options.data / f"clinc150/{split}.csv.gz")
        for split in ("train", "valid", "test")
    )
    random = np.random.default_rng(0)
    texts, typos = list(test.text), [misspelt(text, random) for text in test.text]

    def report(name: str, predict: Any, seconds: float, probabilities: Any = None) -> None:
        right = predict(texts) == test.label.to_numpy()
        figures = {"accuracy": right.mean(), "typos": np.mean(predict(typos) == test.label)}
        if probabilities is not None:
            figures["calibration"] = calibration_error(np.ravel(probabilities), right)
        show(f"clinc150 {name}", figures | {"seconds": seconds})

    for name, held in {"starflow": {"valid": valid}, "starflow without valid": {}}.items():
        model, seconds = spent(starflow.train, "text", train=train, threads=1, **held)
        probabilities = np.nan_to_num(firsts(model, texts, "probability").astype(float))
        report(name, lambda asked, model=model: firsts(model, asked), seconds, probabilities)
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    svm, seconds = spent(make_pipeline(features, LinearSVC()).fit, train.text, train.label)
    report("SVM", svm.predict, seconds)
    path = save(Path("train.txt"), "__label__" + train.label + " " + train.text)
    settings = {"epoch": 25, "lr": 1.0, "wordNgrams": 2, "thread": 1, "verbose": 0}
    fast, seconds = spent(fasttext.train_supervised, path, **settings)
    report(
        "fastText",
        lambda asked: np.char.replace(np.ravel(fast.predict(asked)[0]), "__label__", ""),
        seconds,
        fast.predict(texts)[1],
    )


def vectors(options: Namespace) -> None:
    from sklearn.linear_model import LogisticRegression

    if options.vectors is None:
        return print("vectors: left out, without --vectors")
    train, test = (np.load(options.vectors / f"{split}.npz") for split in ("train", "test"))
    model = starflow.train("text", options.vectors / "train.npz", threads=1)
    fits = [LogisticRegression(C=c).fit(train["vectors"], train["labels"]) for c in (1, 10, 100)]
    theirs = max(fit.score(test["vectors"], test["labels"]) for fit in fits)
    ours = np.mean(firsts(model, test["vectors"]) == test["labels"])
    return show("vectors, accuracy", {"starflow": ours, "logistic regression": theirs})


def ease(liked: Any, given: Any, penalty: float) -> Any:
    """Steck's EASE, through the users' Gram matrix, as there are fewer users than items."""
    gram = (liked @ liked.T).toarray() + penalty * np.eye(liked.shape[0])
    solved = np.linalg.solve(gram, liked.toarray())
    return (given @ liked.T) @ solved / (1 - np.ravel(liked.multiply(solved).sum(axis=0)))


def recall(found: Sequence[Sequence[Any]], wanted: Sequence[Sequence[Any]]) -> float:
    shares = [len({*f} & {*w}) / min(len(w), 20) for f, w in zip(found, wanted, strict=True)]
    return float(np.mean(shares))


def new_users(options: Namespace) -> None:
    """Every fifth user is new. Those with 15 items or more are asked three times each."""
    films = pd.read_csv(options.data / "ml-latest-small/ratings.csv.gz").query("rating >= 4")
    plays = [rows(options.data / f"lastfm-2k/{split}.tsv.gz")[1:] for split in ("train", "test")]
    for name, table in {
        "ml-latest-small": films,
        "Last.fm": pd.DataFrame([*plays[0], *plays[1]]),
    }.items():
        table = table.iloc[:, :2].astype(str).set_axis(["user", "item"], axis=1)
        is_new, random = table.user.astype(int) % 5 == 0, np.random.default_rng(0)
        model = starflow.train("ratings", table[~is_new], threads=1)
        (users, _), (places, items) = (pd.factorize(table[~is_new][c]) for c in table)
        liked = sparse.csr_array((np.ones(len(users)), (users, places)))
        baskets = [
            random.permutation(b) for b in table[is_new].groupby("user").item.agg(list).repeat(3)
        ]
        baskets = [basket for basket in baskets if len(basket) >= 15]
        for count in (1, 3, 10):
            given, wanted = [b[:count] for b in baskets], [b[count:] for b in baskets]
            ours = model.predict_many(given, k=20).to_pandas().groupby("query").name.agg(list)
            matrix = sparse.csr_array(np.array([items.isin(each) for each in given], float))

            def measured(
                scores: Any, matrix: Any = matrix, items: Any = items, wanted: Any = wanted
            ) -> float:
                best = np.argpartition(1e9 * matrix.toarray() - scores, 20)[:, :20]
                return recall(items.to_numpy()[best], wanted)

            likes = liked.sum(axis=0)  # these also break EASE's ties
            eased = [measured(ease(liked, matrix, p) + 1e-9 * likes) for p in (100, 400, 1500)]
            figures = {
                "starflow": recall(ours, wanted),
                "EASE": max(eased),
                "popularity": measured(likes),
            }
            show(f"{name} recall@20, given {count}", figures)


def node_labels(options: Namespace) -> None:
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import normalize

    edges, nodes = options.data / "citeseer/edges.txt", options.data / "citeseer/nodes.csv.gz"
    graph = {"path": edges, "nodes": nodes, "label": "topic", "label_split": "split"}
    steps = [{"graph": graph}, "train", "evaluate"]
    runs = [spent(starflow.run, {"seed": seed, "steps": steps}, threads=1) for seed in range(3)]
    accuracies = [run.metrics["tasks"]["graph"]["test"]["hits@1"] for run, _ in runs]
    show("citeseer starflow", {"accuracy": accuracies, "seconds": max(s for _, s in runs)})

    def convolved() -> float:
        table, ends = pd.read_csv(nodes).fillna(""), np.loadtxt(edges, int).T
        joined = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(table),) * 2)
        joined = (joined + joined.T + sparse.eye_array(len(table))).sign()
        scale = sparse.diags_array(joined.sum(axis=1) ** -0.5)
        hop = scale @ joined @ scale
        bags = hop @ (hop @ normalize(CountVectorizer().fit_transform(table.words)))
        parts = {s: (bags[rows.index], rows.topic) for s, rows in table.groupby("split")}
        fits = [LogisticRegression(C=c).fit(*parts["train"]) for c in (0.1, 1, 10, 100)]
        return max(fits, key=lambda fit: fit.score(*parts["valid"])).score(*parts["test"])

    show("citeseer SGC", dict(zip(("accuracy", "seconds"), spent(convolved), strict=True)))


if __name__ == "__main__":
    jobs = (search, sentences, labels, vectors, new_users, node_labels)
    folder = "a folder with train.npz and test.npz, each of `vectors` and `labels`"
    main(__doc__, {job.__name__: job for job in jobs}, vectors=folder)
