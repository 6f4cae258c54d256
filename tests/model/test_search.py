import math
from pathlib import Path

import numpy as np
import pytest

import naive
import planted
import starflow
from starflow import StarflowError
from starflow.arrays.ragged import Ragged
from starflow.model.lexical import Postings
from starflow.model.search import Collection

PAIRS = [f"{a}\t{b}" for (a, _), (b, _) in zip(planted.texts(), planted.texts(seed=1), strict=True)]
NEW = ["Ferries leave Zanzibar daily.", "t1w1 t1w2 common3", "北京的大学", "大家去北方学京剧", "?!"]


def ragged(lists):
    return Ragged.of_sizes(np.array([len(each) for each in lists]), np.concatenate(lists))


def bm25(query, documents):
    mean, scores, most = np.mean([len(each) for each in documents]), np.zeros(len(documents)), 0
    for term in query:
        if found_in := sum(term in each for each in documents):
            idf = math.log(1 + (len(documents) - found_in + 0.5) / (found_in + 0.5))
            most += idf
            for i, each in enumerate(documents):
                count = list(each).count(term)
                scores[i] += idf * count / (count + 1.2 * (0.25 + 0.75 * len(each) / mean))
    return scores / (most or 1)


def names(answers):
    return [answer.name for answer in answers]


@pytest.fixture
def model():
    return starflow.train("text", PAIRS, dim=32, epochs=5)


@pytest.mark.parametrize("lexical", [0.2, 0.9])
def test_a_growing_collection_ranks_as_the_formula_does(lexical):
    random = np.random.default_rng(0)
    documents = [random.zipf(1.3, size) % 500 for size in random.integers(1, 30, 200)]
    queries = [random.zipf(1.2, 4) % 600 for _ in range(12)]
    vectors, asked = (random.normal(0, 0.25, (n, 16)).astype("f4") for n in (200, 12))
    first, rest = (
        Collection(Postings.of(ragged(documents[part])), vectors[part])
        for part in (slice(50), slice(50, None))
    )
    collection, right = first.followed_by(rest), [np.array([i, 199 - i]) for i in range(12)]
    top, scores = collection.best(ragged(queries), asked, lexical, 5)
    (found,) = collection.standings(ragged(queries), asked, ragged(right), np.array([lexical]), 0)
    for i, query in enumerate(queries):
        expected = lexical * bm25(query, documents) + (1 - lexical) * vectors @ asked[i]
        assert list(top[i]) == list(np.argsort(-expected)[:5])
        assert scores[i] == pytest.approx(expected[top[i]], abs=1e-5)
        for answer, standing in zip(right[i], found[2 * i :], strict=False):
            assert 1 + standing["raw_above"] + standing["raw_tied"] == naive.rank(expected, answer)
            assert 1 + standing["above"] == naive.rank(expected, answer, right[i])


def test_unknown_words_match_themselves_and_known_ones_their_kin(model):
    for query, place in {"ZANZIBAR": 0, "a ferry": 0, "t1w7 t1w8": 1, "北京大学": 2}.items():
        assert names(model.predict(text=query, documents=NEW, k=1)) == [NEW[place]]
    assert model.predict(text="unheard", documents=NEW) == []


def test_an_index_grows_and_is_saved_only_if_asked(model):
    model.index(NEW[:2])
    model.index(NEW[1:])
    expected = model.predict(text="Zanzibar t1w1", documents=NEW)
    assert model.predict(text="Zanzibar t1w1") == expected
    assert model.predict(text="Zanzibar t1w1", among=NEW[1:]) == [
        answer for answer in expected if answer.name != NEW[0]
    ]
    model.save("with.safetensors", documents=True)
    loaded = starflow.load("with.safetensors")
    assert loaded.predict(text="Zanzibar t1w1") == expected
    loaded.save("without.safetensors", known=False)
    assert b"Zanzibar" not in Path("without.safetensors").read_bytes()
    with pytest.raises(StarflowError, match="give the documents"):
        starflow.load("without.safetensors").predict(text="Zanzibar")


def test_held_out_documents_choose_between_words_and_vectors():
    def measured(pairs):
        steps = [{"text": {"path": pairs}}, {"split": {"valid": 0.2, "test": 0.2}}]
        run = starflow.run({"steps": [*steps, {"train": {"dim": 64, "epochs": 30}}, "evaluate"]})
        return run.model.tasks["text"].lexical, run.metrics["tasks"]["text"]["test"]

    words = np.random.default_rng(0).integers(30, size=(500, 4))
    # A translation shares only a misleading word with its query, and a code is never seen twice.
    share, metrics = measured([f"q{a} q{b} q{c} x{d}\td{a} d{b} d{c} x{a}" for a, b, c, d in words])
    assert share < 0.5 and metrics["hits@1"] > 0.7
    share, metrics = measured([f"{i} q{a}\t{i} d{b}" for i, (a, b, _, _) in enumerate(words)])
    assert share > 0.5 and metrics["hits@1"] > 0.95 and metrics["candidates"] == 400
