import pytest

import planted
import starflow
from starflow import StarflowError


@pytest.fixture(scope="module")
def models(trained):
    return {
        "triples": trained.model,
        "reranked": starflow.train("triples", planted.graph(48, 6), **planted.QUICK),
        "text": starflow.train("text", planted.texts(), epochs=10),
        "ratings": starflow.train("ratings", planted.ratings(), dim=32, epochs=30),
    }


@pytest.mark.parametrize(
    ("kind", "query"),
    [
        ("triples", {"head": "person1", "relation": "knows"}),
        ("triples", {"tail": "town1", "relation": "lives_in"}),
        ("triples", {"head": "person1", "tail": "town2"}),
        ("reranked", {"head": "person1", "relation": "knows"}),
        ("text", {"text": "t1w1 t2w2"}),
        ("ratings", {"user": "u1"}),
        ("ratings", {"items": ["i0.1", "i0.2"]}),
    ],
)
def test_among_keeps_order_scores_and_probabilities(models, kind, query):
    chosen = models[kind].predict(**query, k=1000)[1::2]
    among = [answer.name for answer in chosen[::-1]] + query.get("items", []) + ["nobody"]
    assert models[kind].predict(**query, among=among, k=5) == chosen[:5] != []
    with pytest.raises(StarflowError, match="`among` names no"):
        models[kind].predict(**query, among=["nobody"])


@pytest.mark.parametrize(
    ("kind", "plain", "columns"),
    [
        ("text", ["t1w1", "t2w2"], {"text": ["t1w1", "t2w2"]}),
        ("ratings", ("u1", "u2"), {"user": ["u1", "u2"]}),
        ("ratings", [["i0.1"], ["i1.1", "i1.2"]], {"items": [["i0.1"], ["i1.1", "i1.2"]]}),
        ("ratings", [{"user": "u1"}], {"user": ["u1"]}),
        (
            "triples",
            [("person1", "knows", None)],
            {"head": ["person1"], "relation": ["knows"], "tail": [None]},
        ),
    ],
)
def test_a_plain_list_is_what_the_task_takes(models, kind, plain, columns):
    assert models[kind].predict_many(plain) == models[kind].predict_many(columns)


def test_an_unknown_name_costs_only_its_own_row(models):
    model = models["triples"]
    queries = [("nobody", "knows", None), ("person1", "knows", None), ("person1", "eats", None)]
    found = model.predict_many(queries, k=1).to_pydict()
    assert found["name"] == [None, model.predict(head="person1", relation="knows")[0].name, None]
    assert found["note"] == ["unknown entity 'nobody'", None, "unknown relation 'eats'"]
    with pytest.raises(StarflowError, match="did you mean person1"):
        model.predict_many([("persn1", "knows", None)])


def test_the_command_takes_candidates_from_a_file(models, command, write):
    models["ratings"].save("m.safetensors")
    options = ["--queries", write("q.txt", "u1\nstray\n"), "--format", "tsv"]
    printed = command(
        "predict", "m.safetensors", "--among", write("a.txt", "i3.5\r\n\r\n"), *options
    )
    rows = [line.split("\t") for line in printed.out.splitlines()[1:]]
    assert [(row[1], row[3]) for row in rows] == [("u1", "i3.5"), ("stray", "i3.5")]
