"""A plugin's rescorer: its shortlists come first, in every prediction and metric."""

import numpy as np
import pytest

import naive
import starflow
from starflow.api import Ragged, RankingProtocol, Shortlists, evaluate


class Arbitrary:
    """Lists every seventh row, with many ties, above all the others."""

    def __init__(self, predictor):
        self.rows = len(predictor.candidates())

    def scores(self, left):
        return {row: 100.0 + row % 3 for row in range(left % 7, self.rows, 7) if row != left}

    def shortlists(self, queries):
        lists = [sorted(self.scores(h).items(), key=lambda p: -p[1]) for h in queries.sides.items]
        best = naive.lists_of(*([[pair[i] for pair in each] for each in lists] for i in (0, 1)))
        return Shortlists(Ragged(best.offsets, best.items, best.weights), np.full(len(lists), -5.0))


@starflow.hookimpl
def starflow_rescorers():
    return [Arbitrary]


@pytest.fixture
def model(trained):
    model = starflow.load(trained.folder.path)
    model.arrays["arbitrary"] = np.arange(3)
    model.save("m.safetensors")
    return starflow.load("m.safetensors", plugins=[__file__])


def naive_scores(model, left, relation):
    table = model.table.vectors.astype(float)
    scores = (
        table[: len(model.names())] @ naive.operate("complex", table[left], table[relation]) - 5
    )
    for row, score in model.tasks["triples"].rescorer.scores(left).items():
        scores[row] = score
    return scores


def test_a_plugins_arrays_and_shortlists_serve_predictions(model):
    assert list(model.arrays["arbitrary"]) == [0, 1, 2]
    left, relation = (
        model.vocabulary.row("entity", "person5"),
        model.vocabulary.row("relation", "knows"),
    )
    known = model.known.links
    hidden = [left, *known.right[(known.left == left) & (known.relation == relation)]]
    expected = np.sort(np.delete(naive_scores(model, left, relation), hidden))[::-1][:40]
    found = model.predict(head="person5", relation="knows", k=40)
    assert [each.score for each in found] == pytest.approx(expected, abs=1e-4)


def test_ranks_match_a_naive_evaluation(model, trained):
    done = evaluate(model, trained.data["triples"], RankingProtocol())
    (held,), known = done.queries, model.known.links
    for row, query, answer in zip(held.rows, held.answers.owners, held.answers.items, strict=True):
        left, relation = held.queries.sides.items[query], held.queries.relations[query]
        others = known.right[(known.left == left) & (known.relation == relation)]
        scores = naive_scores(model, left, relation)
        assert done.every.raw[row] == naive.rank(scores, answer, [left])
        assert done.every.filtered[row] == naive.rank(scores, answer, [left, *others])
    assert np.array_equal(done.ranks.candidates, done.baselines["vectors"].candidates)
