"""The second stage, as users meet it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import planted
import starflow
from starflow import StarflowError
from starflow_plugins.links.discover import Discover

PEOPLE = [f"person{i}" for i in range(300)]


def families(seed=0):
    """Parents are random, so only paths tell who a grandparent is."""
    random = np.random.default_rng(seed)
    parents = [random.choice(300, 2, replace=False) for _ in PEOPLE]
    facts = {(PEOPLE[i], "parent", PEOPLE[j]) for i in range(300) for j in parents[i]}
    facts |= {
        (PEOPLE[i], "grandparent", PEOPLE[k])
        for i in range(300)
        for j in parents[i]
        for k in parents[j]
    }
    facts |= {(person, "lives_in", f"town{random.integers(5)}") for person in PEOPLE}
    return sorted(fact for fact in facts if fact[0] != fact[2])


FACTS = families()
SHUFFLED = [FACTS[i] for i in np.random.default_rng(1).permutation(len(FACTS))]
SPLITS = {"train": SHUFFLED[400:], "valid": SHUFFLED[:200], "test": SHUFFLED[200:400]}


def run(*steps, data=SPLITS, rerank=None, **options):
    steps = [{"triples": data}, {"train": planted.QUICK}, {"rerank": rerank or {}}, *steps]
    return starflow.run({"steps": steps}, **options)


@pytest.fixture(scope="module")
def done():
    return run("evaluate")


def test_paths_beat_the_vectors_which_are_shown_beside_them(done):
    test = done.metrics["tasks"]["triples"]["test"]
    assert test["mrr"] > test["vectors"]["mrr"] + 0.15


def test_evaluate_predict_and_score_rank_alike(done):
    model, facts = done.model, [f for f in SPLITS["test"] if f[1] == "grandparent"]
    ranks = done.evaluations["triples"].ranks
    ranks = ranks.rank[(ranks.side == "tail") & (ranks.relation == "grandparent")]
    for (head, relation, tail), rank in list(zip(facts, ranks, strict=True))[:25]:
        answers = model.predict(head=head, relation=relation, k=300, keep_known=True)
        scores = model.score([(head, relation, each.name) for each in answers])
        assert scores == pytest.approx([each.score for each in answers], abs=1e-4)
        assert (np.diff(scores) <= 1e-5).all()
        assert np.exp(scores) == pytest.approx([each.probability for each in answers], abs=1e-5)
        new = [a.name for a in answers if a.name == tail or (head, relation, a.name) not in FACTS]
        assert rank > 20 or new.index(tail) + 1 == rank


def test_it_survives_refit_saving_and_pickling():
    model = run("refit", out="run").model
    query = {"head": "person1", "relation": "grandparent", "k": 150}
    assert model.predict(**query)[0].probability is not None
    for copy in (starflow.load("run"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(**query) == model.predict(**query)


def test_without_its_known_facts_a_model_ranks_by_its_vectors_and_says_so(done, caplog):
    done.model.save("bare.safetensors", known=False)
    bare = starflow.load("bare.safetensors")
    assert bare.predict(head="person1", relation="parent", keep_known=True)[0].probability is None
    assert "ranking by the vectors alone" in caplog.text


def test_neither_threads_nor_test_facts_change_the_model(done, every_thread):
    other = run(data=SPLITS | {"test": SPLITS["test"][:50]}, threads=3).model
    assert other.notes == done.model.notes
    assert other.arrays.keys() == done.model.arrays.keys()
    assert all(
        np.array_equal(array, other.arrays[name]) for name, array in done.model.arrays.items()
    )


def test_facts_that_it_was_fitted_to_are_not_measured_with_it():
    done = run({"evaluate": {"split": "valid"}})
    alone = {
        "steps": [{"triples": SPLITS}, {"train": planted.QUICK}, {"evaluate": {"split": "valid"}}]
    }
    assert done.metrics["tasks"] == starflow.run(alone).metrics["tasks"]
    assert any("the vectors rank alone" in note for note in done.notes)
    repeating = run("evaluate", data=SPLITS | {"test": SHUFFLED[190:400]})
    test = repeating.metrics["tasks"]["triples"]["test"]
    assert (test["queries"], "vectors" in test) == (400, True)


def test_it_steps_aside_where_it_does_not_help_or_cannot_learn():
    noise = np.random.default_rng(0).permutation(planted.noise()).tolist()
    done = run(
        "evaluate", data={"train": noise[300:], "valid": noise[:200], "test": noise[200:300]}
    )
    test = done.metrics["tasks"]["triples"]["test"]
    assert test["mrr"] == pytest.approx(test["vectors"]["mrr"], abs=1e-3)
    assert any("did not help" in note for note in done.notes)
    assert "needs 20 validation facts" in run(data=SPLITS | {"valid": SHUFFLED[:5]}).notes[-1]
    for late in ("refit", "calibrate"):
        with pytest.raises(StarflowError, match="rerank before it"):
            run(late, {"rerank": {"id": "again"}})


def test_a_graph_in_parts_is_reranked():
    steps = [
        {"triples": SPLITS},
        {"train": planted.QUICK | {"partitions": 2}},
        "rerank",
        "evaluate",
    ]
    test = starflow.run({"steps": steps}).metrics["tasks"]["triples"]["test"]
    assert test["mrr"] > test["vectors"]["mrr"] + 0.15


def test_only_the_right_type_is_offered_and_may_be_ranked_among(done):
    towns = done.model.predict(head="person1", relation="lives_in", k=50, keep_known=True)
    assert sorted(each.name for each in towns) == [f"town{i}" for i in range(5)]
    typed = run({"evaluate": {"candidates": "typed"}}).evaluations["triples"].ranks
    assert set(typed.raw_candidates[(typed.relation == "lives_in") & (typed.side == "tail")]) == {5}
    every = done.evaluations["triples"].ranks
    assert len(typed) == len(every)
    assert 0 <= np.mean(1 / typed.rank) - np.mean(1 / every.rank) < 0.05


def test_reasons_and_rules_are_readable(done, command):
    head, _, tail = next(f for f in SPLITS["test"] if f[1] == "grandparent")
    found = done.model.explain(head=head, relation="grandparent", tail=tail)
    rule = "X -grandparent-> Y if X -parent-> A -parent-> Y"
    best = found.reasons[0]
    assert (best.rule, best.steps) == (rule, [("parent", True)] * 2)
    assert best.path == f"{head} -parent-> {best.entities[1]} -parent-> {tail}"
    assert best.confidence > 0.7
    assert best.support > 300
    assert all(each.startswith(f"{head} ") or each.endswith(f" {tail}") for each in found.similar)
    assert rule in done.model.rules("grandparent")["rule"].to_pylist()[:5]
    done.model.save("model.safetensors")
    fact = ["--head", head, "--relation", "grandparent", "--tail", tail]
    assert best.path in command("explain", "model.safetensors", *fact).out
    shown = json.loads(command("explain", "model.safetensors", *fact, "--format", "json").out)
    assert shown["reasons"][0]["support"] == best.support
    assert rule in command("rules", "model.safetensors", "--format", "tsv").out


def test_supplied_facts_get_probabilities(done, command, write):
    done.model.save("model.safetensors")
    facts = [SPLITS["train"][0], ("nobody", "parent", "person1"), ("town1", "parent", "person1")]
    path = write("claims.csv", planted.table([("head", "relation", "tail"), *facts], ","))
    lines = command("score", "model.safetensors", path, "--format", "jsonl").out.splitlines()
    true, unknown, false = (json.loads(line).get("probability") for line in lines)
    assert (true, unknown) == (1, None)
    assert false == pytest.approx(done.model.probabilities(facts[2:])[0])
    assert false < 0.01


def test_a_new_entity_is_answered_from_its_paths(done):
    parent = SPLITS["train"][0][0]
    expected = {t for h, r, t in SPLITS["train"] if (h, r) == (parent, "parent")}
    grown = done.model.extended(facts=[("baby", "parent", parent)])
    answers = grown.predict(head="baby", relation="grandparent", k=len(expected))
    assert {each.name for each in answers} == expected != set()


def test_discovery_lists_what_is_plainly_missing_before_second_answers():
    missing = {f"person{i}" for i in range(200)}
    every = planted.birthplaces()
    hidden = {fact for fact in every if fact[1] == "lives_in" and fact[0] in missing}
    model = starflow.train("triples", [fact for fact in every if fact not in hidden], preset="fast")
    rows = Discover(k=200, evidence=False).find(model)[0].to_pylist()
    assert len(hidden & {(row["head"], row["relation"], row["tail"]) for row in rows}) >= 140
    assert model.predict(head="person500", relation="born_in")[0].probability < 0.02


def test_rejected_facts_make_others_like_them_less_likely():
    missing = {f"person{i}" for i in range(200)}
    every = planted.birthplaces(1000, 20)
    facts = [fact for fact in every if fact[1] == "born_in" or fact[0] not in missing]
    guesses = [(h, "lives_in", t) for h, r, t in every if r == "born_in" and h in missing]
    Path("no.csv").write_text(planted.table([(*fact, "rejected") for fact in guesses[:100]], ","))
    plain, taught = (
        starflow.train("triples", facts, preset="fast", **options).probabilities(guesses[100:])
        for options in ({}, {"decisions": "no.csv"})
    )
    assert taught.mean() < 0.7 * plain.mean()


def test_doubtful_facts_are_those_against_the_paths():
    facts = planted.graph()
    wrong = [(f"person{i}", "works_at", f"firm{i + 1}") for i in range(3)]
    facts = [f for f in facts if f[:2] not in [each[:2] for each in wrong]] + wrong
    model = starflow.train("triples", facts, **planted.QUICK)
    rows = Discover(k=3, doubtful=True).find(model)[0].to_pylist()
    assert {(row["head"], row["relation"], row["tail"]) for row in rows} == set(wrong)


def test_a_network_is_reranked_and_lists_each_edge_once():
    edges = planted.edges(12, 20)
    model = starflow.train("graph", edges, preset="fast")
    rows = Discover(k=100).find(model)[0].to_pylist()
    assert len({frozenset((row["head"], row["tail"])) for row in rows}) == 100
    assert 0 < rows[-1]["probability"] <= rows[0]["probability"] < 1
    ends = rows[0]["head"], rows[0]["tail"]
    assert rows[0]["score"] == pytest.approx(model.score([ends, ends[::-1]]).min(), abs=1e-4)
    assert model.explain(head=rows[0]["head"], tail=rows[0]["tail"]).reasons
    assert not starflow.train("graph", edges, preset="fast", rerank=False).arrays
