import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import planted
import starflow
from starflow import StarflowError


def names(predictions):
    return [prediction.name for prediction in predictions]


@pytest.fixture
def model(trained):
    return starflow.load(trained.folder.path)


def test_each_role_is_predicted(model):
    assert names(model.predict(head="person5", relation="lives_in", k=1, keep_known=True)) == [
        "town5"
    ]
    heads = names(model.predict(relation="lives_in", tail="town5", keep_known=True))
    assert sorted(heads) == sorted(f"person{i}" for i in range(5, 120, 12))
    assert model.predict(head="person5", tail="firm5", keep_known=True)[0].name == "works_at"


def test_known_facts_of_all_splits_are_left_out(model):
    for head, relation, tail in planted.graph()[:200]:
        assert tail not in names(model.predict(head=head, relation=relation))
        assert head not in names(model.predict(tail=tail, relation=relation))
    assert "works_at" not in names(model.predict(head="person5", tail="firm5"))


def test_a_model_without_its_known_facts_says_so(model):
    model.save("shared.safetensors", known=False)
    bare = starflow.load("shared.safetensors")
    with pytest.raises(StarflowError, match="without its known facts"):
        bare.predict(head="person5", relation="lives_in")
    assert bare.predict(head="person5", relation="lives_in", keep_known=True)[0].name == "town5"


def test_scores_compare_across_queries(model):
    true = model.score([(f"person{i}", "lives_in", f"town{i % 12}") for i in range(60)])
    false = model.score([(f"person{i}", "works_at", f"firm{(i + 1) % 12}") for i in range(60)])
    assert false.max() < true.min() <= true.max() < 0


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pa.table])
def test_a_table_of_facts_is_read_by_its_headings(model, table):
    facts = [("person1", "knows", "person2"), ("person3", "lives_in", "town3")]
    heads, relations, tails = map(list, zip(*facts, strict=True))
    named = {"Tail": tails, "note": ["", ""], "relation": relations, "head": heads}
    for columns in (named, {"s": heads, "p": relations, "o": tails}):
        assert model.score(table(columns)).tolist() == model.score(facts).tolist()
    assert "new" in model.extended(facts=table(named | {"head": ["new", "new"]})).names()


def test_a_lone_value_fills_its_column_of_queries(model):
    heads = ["person1", "person2"]
    expected = model.predict_many([(head, "knows", pd.NA) for head in heads])["name"]
    assert model.predict_many({"head": heads, "relation": "knows"})["name"] == expected
    with pytest.raises(StarflowError, match="2 rows, but `relation` has 1"):
        model.predict_many({"head": heads, "relation": ["knows"]})


def test_names_vectors_and_neighbors(model):
    assert sorted(model.names("relation")) == ["knows", "lives_in", "speaks", "works_at"]
    assert np.array_equal(
        model.vectors(["town1"])[0], model.vectors()[model.names().index("town1")]
    )
    assert all(int(name[6:]) % 12 == 5 for name in names(model.neighbors("person5", k=5)))


def test_a_table_of_queries_keeps_its_order(model):
    queries = pd.DataFrame(
        {
            "head": ["person1", None, "person2"],
            "relation": ["lives_in", "lives_in", None],
            "tail": [None, "town3", "firm2"],
        }
    )
    found = model.predict_many(queries, k=2, keep_known=True).to_pandas()
    assert list(found["query"]) == [0, 0, 1, 1, 2, 2]
    assert list(found["name"][[0, 4]]) == ["town1", "works_at"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"head": "persn5", "relation": "knows"}, "unknown entity 'persn5'; did you mean person5"),
        ({"head": "person5", "relation": "Knows"}, "did you mean knows"),
        ({"head": "person5"}, "two of head, relation and tail"),
        ({"text": "hello"}, "cannot label text"),
        ({"head": "person5", "relation": "knows", "k": 0}, "1 answer or more"),
        ({"head": "person5", "relation": "knows", "threshold": 0.5}, "needs probabilities"),
    ],
)
def test_a_wrong_query_says_why(model, query, message):
    with pytest.raises(StarflowError, match=message):
        model.predict(**query)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_gives_the_same_answers(model, trained, duplicate):
    for original in (model, trained.model):
        expected = original.predict(head="person5", relation="knows")
        assert duplicate(original).predict(head="person5", relation="knows") == expected


def test_a_model_serves_threads_and_forks(model, every_thread):

    def ask(i):
        return model.predict(head=f"person{i}", relation="knows")

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(60))) == list(map(ask, range(60)))
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(ask(7)))
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert answers.get() == ask(7)
