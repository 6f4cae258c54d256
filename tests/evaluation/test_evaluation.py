import numpy as np
import pytest

import naive
import planted
import starflow
from starflow import Ranks, StarflowError
from starflow.workflow.plugins import find_plugins


def result(adapter, train=planted.QUICK, **evaluate):
    steps = [{"triples": adapter}, {"train": train}, {"evaluate": evaluate}]
    return starflow.run({"steps": steps}).metrics["tasks"]["triples"]["test"]


def test_a_planted_graph_is_learned_on_both_sides(level):
    steps = [{"triples": {"path": planted.graph()}}, "split", {"train": planted.QUICK}]
    run = starflow.run({"steps": [*steps, {"evaluate": {"by": ["side", "relation"]}}]})
    test = run.metrics["tasks"]["triples"]["test"]
    assert test["by_side"]["head"]["hits@10"] > 0.95 < test["by_side"]["tail"]["hits@10"]
    assert test["by_relation"]["lives_in"]["hits@1"] > 0.9
    assert sum(own["queries"] for own in test["by_relation"].values()) == test["queries"]


@pytest.mark.parametrize("protocol", ["filtered", "raw"])
def test_ranks_match_a_naive_evaluation(trained, protocol):
    data, model = trained.data["triples"], trained.model
    splits = {s: [tuple(r.values()) for r in data.table(s).to_pylist()] for s in data.splits}
    known = {fact for facts in splits.values() for fact in facts}
    names, table, spans = model.names(), model.table.vectors.astype(float), model.vocabulary.spans
    expected = []
    for side, relations in (("tail", "relation"), ("head", "~reverse")):
        for head, relation, tail in splits["test"]:
            given, answer = (head, tail) if side == "tail" else (tail, head)
            turn = table[spans[relations][model.names("relation").index(relation)]]
            scores = table[: len(names)] @ naive.operate("complex", table[names.index(given)], turn)
            facts = [
                (given, relation, n) if side == "tail" else (n, relation, given) for n in names
            ]
            out = [i for i, fact in enumerate(facts) if fact in known and protocol == "filtered"]
            expected.append(naive.rank(scores, names.index(answer), [*out, names.index(given)]))
    steps = [
        {"triples": splits},
        {"load": {"path": trained.folder.path}},
        {"evaluate": {"protocol": protocol}},
    ]
    assert list(starflow.run({"steps": steps}).evaluations["triples"].ranks.rank) == expected


def test_a_constant_model_scores_at_chance(level):
    graph = planted.graph()
    still = {"init_scale": 0, "epochs": 1, "dim": 8, "regularization": 0}
    found = result(
        {"train": graph[::2], "test": graph[1::2]}, still, metrics=["adjusted_mean_rank", "hits@10"]
    )
    assert found["adjusted_mean_rank"] == 1
    assert found["hits@10"] == 0


def test_unseen_names_are_skipped_or_missed(caplog):
    data = {
        "train": [("a", "r", "b"), ("b", "r", "c")],
        "test": [("a", "r", "c"), ("a", "r", "q"), ("q", "r", "b")],
    }
    skipped, missed = result(data), result(data, unseen="miss")
    assert (skipped["queries"], skipped["skipped"]) == (2, 4)
    assert "4 queries with a name that training lacks were skipped" in caplog.text
    assert (missed["queries"], missed["skipped"]) == (6, 0)
    assert missed["mrr"] == pytest.approx(skipped["mrr"] / 3)


def test_validation_never_sees_the_test_split():
    graph = planted.graph()
    runs = [
        starflow.run(
            {
                "steps": [
                    {"triples": {"train": graph[::2], "valid": graph[1::4], "test": test}},
                    {"train": {"dim": 16, "epochs": 6}},
                ]
            }
        )
        for test in (graph[3::4], graph[3:4])
    ]
    assert runs[0].metrics["training"] == runs[1].metrics["training"]
    assert runs[0].model.vectors().tobytes() == runs[1].model.vectors().tobytes()


def test_nothing_held_out_is_an_error():
    with pytest.raises(StarflowError, match="no test or valid split"):
        result({"path": planted.graph()}, {"preset": "fast", "epochs": 1})


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        ("hits@1", 2 / 4),
        ("hits@3", 3 / 4),
        ("mrr", (1 + 1 + 1 / 2) / 4),
        ("mean_rank", (1 + 1 + 2 + 9) / 4),
        ("adjusted_mean_rank", 13 / 20),
        ("precision@1", 1 / 2),
        ("precision@4", 3 / 8),
        ("recall@2", (2 / 3) / 2),
        ("ndcg@2", 1 / 2),
    ],
)
def test_evaluators(metric, value):
    """One query has three answers, at the places 1, 2 and 4 of its list; another is missed."""
    filtered, none, nines = np.array([1, 1, 2, np.inf]), np.full(4, ""), np.full(4, 9)
    ranks = Ranks(np.array([0, 0, 0, 1]), none, none, filtered, filtered, nines, nines, none != "")
    assert find_plugins().evaluator(metric).measure(None, ranks) == pytest.approx(value)
