from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import naive
from starflow import core
from starflow.core import ranker
from starflow.model.candidates import runs_of


def padded(vectors):
    return naive.space_of(vectors).vectors


def ranks(standings, prefix=""):
    return 1 + standings[f"{prefix}above"] + standings[f"{prefix}tied"] / 2


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 4, 5, 130]),
    st.sampled_from([2, 17, 513, 1200]),
    st.sampled_from([1, 3, 16, 37]),
    st.sampled_from([1, 3]),
)
def test_ranks_and_top_match_a_naive_ranker(level, every_thread, seed, count, size, dim, threads):
    """Small whole numbers make many ties, and scores that every arithmetic agrees on."""
    random = np.random.default_rng(seed)
    queries, candidates = (random.integers(-2, 3, (n, dim)).astype("f4") for n in (count, size))
    known = [random.permutation(size)[: random.integers(9)] for _ in range(count)]
    answers = [[*own[:2], random.integers(size)] for own in known]
    found = core.rank_vectors(
        padded(queries),
        padded(candidates),
        threads,
        known=runs_of(naive.lists_of(known)),
        answers=naive.lists_of(answers),
        k=7,
        log_sums=True,
    )
    scores = (queries @ candidates.T).astype(float)
    pairs = [(q, a) for q in range(count) for a in answers[q]]
    assert list(ranks(found.standings, "raw_")) == [naive.rank(scores[q], a) for q, a in pairs]
    assert list(ranks(found.standings)) == [naive.rank(scores[q], a, known[q]) for q, a in pairs]
    assert found.log_sums == pytest.approx(np.logaddexp.reduce(scores, axis=1), abs=1e-4)
    for q in range(count):
        best = [c for c in np.argsort(-scores[q], kind="stable") if c not in known[q]][:7]
        assert [c for c in found.top[q] if c >= 0] == best


@pytest.mark.parametrize("count", [1, 50])
def test_equal_vectors_tie_exactly(level, count):
    table = padded(np.tile(np.random.default_rng(0).normal(size=37), (50, 1)))
    found = core.rank_vectors(
        table[:count], table, 2, answers=naive.lists_of([[i] for i in range(count)])
    )
    assert set(ranks(found.standings)) == {25.5}


def test_candidates_beyond_one_slab(level, every_thread):
    random = np.random.default_rng(0)
    queries, candidates = random.normal(size=(6, 512)), random.normal(size=(5000, 512))
    found = core.rank_vectors(padded(queries), padded(candidates), 2, k=3)
    assert (found.top == np.argsort(-queries @ candidates.T)[:, :3]).all()


def test_a_barred_candidate_never_competes():
    table = padded(np.array([[3.0], [2.0], [1.0]]))
    found = core.rank_vectors(
        table[:1], table, 1, excluded=np.zeros(1, "i4"), answers=naive.lists_of([[1]]), k=3
    )
    assert list(found.top[0]) == [1, 2, -1]
    assert list(ranks(found.standings)) == [1]


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_an_error(level, fault):
    table = padded(np.array([[1.0], [fault]]))
    with pytest.raises(core.NotFiniteError):
        core.rank_vectors(table[:1], table, 1, k=1)


@pytest.mark.parametrize("log_sums", [False, True])
def test_a_query_gets_the_same_bits_alone_as_in_a_batch(level, every_thread, log_sums):
    random = np.random.default_rng(0)
    queries, candidates = (padded(random.normal(size=(n, 100))) for n in (20, 1100))
    batch = core.rank_vectors(queries, candidates, 2, k=30, log_sums=log_sums)
    for rows in (slice(0, 1), slice(1, 4)):
        alone = core.rank_vectors(queries[rows], candidates, 2, k=30, log_sums=log_sums)
        for found, expected in zip(alone, batch, strict=True):
            assert np.array_equal(found, expected[rows])


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 63, 64, 700]),
    st.sampled_from([1, 16, 100]),
    st.sampled_from([0, 1e-7, 1e-3, 1]),
    st.sampled_from([1, 3]),
)
def test_a_sketch_changes_no_answer(level, every_thread, seed, size, dim, spread, threads):
    """Candidates lie closer together than a sketch can tell, or are of very different lengths."""
    random = np.random.default_rng(seed)
    vectors = random.normal(size=dim) + spread * random.standard_cauchy((size, dim))
    vectors[random.random(size) < 0.05] = 0
    candidates, queries = padded(vectors), padded(random.normal(size=(6, dim)))
    known = [random.permutation(size)[: random.choice([0, 5, size - 1])] for _ in queries]
    batch = core.rank_vectors(queries, candidates, 1, known=runs_of(naive.lists_of(known)), k=7)
    with patch.multiple(ranker, _SKETCH_SIZE=0, _SKETCH_QUERIES=1, _SKETCH_SHARE=1):
        sketch = core.Sketch(candidates)
        for i, own in enumerate(known):
            hidden = runs_of(naive.lists_of([own]))
            alone = core.rank_vectors(
                queries[i : i + 1], candidates, threads, known=hidden, k=7, sketch=sketch
            )
            assert alone.top.tolist() == [batch.top[i].tolist()]
            assert alone.top_scores.tolist() == [batch.top_scores[i].tolist()]
    assert sketch._made is not None
